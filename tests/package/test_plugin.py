"""The pytest plugin, in runs of its own."""

import json
import os
import subprocess
import sys

import pytest

SUITE = """
import fpaudit, numpy as np, pytest

x = np.arange(1, 41, dtype=np.float32)

def test_good():
    fpaudit.check(x.sum(), "sum", x)
    fpaudit.check(x[1:].sum(), "sum", x[1:])

def test_bad():
    fpaudit.check(x[:-1].sum(), "sum", x)

def test_caught():
    with pytest.raises(AssertionError):
        fpaudit.check(x[:-1].sum(), "sum", x)
"""


def run_suite(folder, *flags):
    (folder / "test_suite.py").write_text(SUITE)
    # Loaded by name, so that this also works where the package is not installed.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "fpaudit._pytest_plugin",
        "-p",
        "xdist.plugin",
        *flags,
    ]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def test_a_failure_shows_the_verdict_and_the_line_and_none_of_the_package(tmp_path):
    shown = run_suite(tmp_path).stdout
    assert "result is wrong" in shown and "test_suite.py:11: AuditFailure" in shown
    assert "_judge.py" not in shown and "_audit.py" not in shown


@pytest.mark.parametrize("workers", ["0", "2"])
def test_one_report_holds_the_checks_of_the_whole_run(tmp_path, workers):
    done = run_suite(
        tmp_path, "-n", workers, "--fpaudit-report=out/all.json", "--fpaudit-report=html=page"
    )
    assert done.returncode == 1
    cases = json.loads((tmp_path / "out/all.json").read_text())["cases"]
    assert [(case["name"], case["passed"]) for case in cases] == [
        ("test_suite.py::test_bad: sum", False),
        ("test_suite.py::test_good: sum", True),
        ("test_suite.py::test_good: sum (2)", True),
    ]
    assert "test_bad" in (tmp_path / "page").read_text()


def test_an_unknown_format_is_refused_before_any_test_runs(tmp_path):
    done = run_suite(tmp_path, "--fpaudit-report=test_suite.py")
    assert (
        done.returncode == pytest.ExitCode.USAGE_ERROR
        and "unknown report format `py`" in done.stderr
    )
