"""The user's line behind a step, and stand-ins for calls that no dispatcher reports."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

LIBRARIES = {"fpaudit", "torch", "numpy", "scipy", "triton", "contextlib", "functools", "runpy"}


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in LIBRARIES


def source_line() -> tuple[str, int] | None:
    """The file and line of the innermost frame outside the libraries."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_library(frame.f_globals.get("__name__")):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def label() -> str:
    """`model.py:12`. A function that is the library's own has the line that passed it."""
    file, line = source_line() or ("?", 0)
    return " ".join(f"{os.path.basename(file)}:{line}".split())


@contextmanager
def replaced(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Wraps an attribute of a class or a module for a while."""
    was_own, original = name in vars(owner), getattr(owner, name)
    setattr(owner, name, wrap(original))
    try:
        yield
    finally:
        if was_own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)
