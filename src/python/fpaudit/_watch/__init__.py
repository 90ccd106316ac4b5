"""`watch`: a verdict on every operator call that PyTorch makes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from .._audit import Audit, listeners
from .._native import Ledger

Definitions = Mapping[Any, str | Callable[..., Any]]


class Watch(Audit):
    """Judges the calls made inside its `with` block, and is then their report."""

    def __init__(self, model: Any, definitions: Definitions, save: Any) -> None:
        from .judging import Judging

        self._ledger = Ledger(save)
        self._judging = Judging(self._ledger, model, definitions)
        self._stack: ExitStack | None = None
        self._settle()

    def __enter__(self) -> Watch:  # noqa: PYI034, as Python 3.10 has no Self
        if self._stack is not None:
            raise RuntimeError("this watch is already running")
        with ExitStack() as stack:
            stack.callback(self._settle)
            stack.enter_context(self._judging.outside.watched())
            stack.enter_context(self._judging)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            stack.close()
        for listener in listeners:
            listener(self)

    def _settle(self) -> None:
        self._findings = self._ledger.findings([*self._judging.environment.items()])
        vars(self).pop("report", None)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return Audit, (self.report,)


def watch(
    model: Any = None,
    *,
    definitions: Definitions | None = None,
    save: str | os.PathLike[str] | None = None,
) -> Watch:
    """Judges every operator call in a `with` block against the exact result of its own inputs.

    `model` gives modules their names. `definitions` maps operators to the functions or expressions
    that they should equal. `save` is a folder for a scenario of each failure, with its real inputs.
    """
    return Watch(model, definitions or {}, save)
