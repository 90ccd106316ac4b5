"""Runs a script for `fpaudit watch`, given REPORT SAVE SCRIPT ARGS. An empty SAVE saves nothing."""

import os
import runpy
import sys

from . import watch


def main() -> None:
    report, save, *sys.argv = sys.argv[1:]
    sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
    # The script may change the folder, or fork.
    audit, process = watch(save=os.path.abspath(save) if save else None), os.getpid()
    try:
        with audit:
            runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
    finally:
        if os.getpid() == process:
            audit.save(report, "json")
