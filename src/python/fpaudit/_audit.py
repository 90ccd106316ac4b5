"""What the package's functions return and raise."""

import html
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ._native import Findings


class Audit:
    """A report. It is true if it passed, prints as a table, and shows as a page in a notebook."""

    def __init__(self, report: Mapping[str, Any] | Findings) -> None:
        """Takes a JSON report as a dict."""
        self._findings = report if isinstance(report, Findings) else Findings(json.dumps(report))

    @staticmethod
    def merge(parts: Iterable["Audit | Mapping[str, Any]"]) -> "Audit":
        """One report of several, whose cases must have different names."""
        audits = (part if isinstance(part, Audit) else Audit(part) for part in parts)
        return Audit(Findings.merge([audit._in_full() for audit in audits]))

    @property
    def passed(self) -> bool:
        """Whether something was checked and nothing failed."""
        return self._findings.passed

    @cached_property
    def report(self) -> dict[str, Any]:
        """The JSON report as a dict."""
        return json.loads(self.render("json"))

    def render(self, format: str = "table", *, verbose: bool = False) -> str:
        """The report as "table", "json", "markdown", "junit", "html" or "csv"."""
        return self._in_full().render(format, verbose).decode()

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes the report to a file, by default in the format that its extension names."""
        file = Path(path)
        file.write_bytes(self._in_full().render(format or file.suffix[1:], False))

    def _in_full(self) -> Findings:
        return self._findings

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return self.render().rstrip()

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return type(self), (self.report,)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 36em; border: 0; resize: vertical"
        page = html.escape(self.render("html"))
        return f'<iframe sandbox title="fpaudit report" style="{style}" srcdoc="{page}"></iframe>'


class Judgement(Audit):
    """The verdict on a result. Of one with several outputs, it is the worst of theirs."""

    # Judges again, this time searching for the cause of a pass.
    _explain: Callable[[], Findings] | None = None

    @property
    def verdict(self) -> str | None:
        """Such as "rounding" or "wrong"; None if the result is empty."""
        return self._findings.worst()[0]

    @property
    def basis(self) -> str | None:
        """How sure the verdict is: "proven" or "statistical"."""
        return self._in_full().worst()[1]

    @property
    def cause(self) -> str | None:
        """The mechanism behind the result, in a phrase; None if there is nothing to explain."""
        return self._in_full().worst()[2]

    def _in_full(self) -> Findings:
        if self._explain:
            try:
                explained = self._explain()
            except (TypeError, ValueError):
                explained = None
            # The arrays were not copied, so they may no longer be those that were checked.
            if explained and explained.has_figures_of(self._findings):
                self._findings = explained
            else:
                note = "The arrays changed after the check, so no cause was searched for."
                self._findings = Findings.merge([self._findings], note)
            self._explain = None
        return self._findings


class AuditFailure(AssertionError):
    """A result did not pass."""

    judgement: Judgement
    """The verdict and the report."""
    inputs: tuple[Any, ...]
    """The inputs that it failed on."""


AuditFailure.__module__ = "fpaudit"

# Each is told of every assertion's outcome. The pytest plugin adds one to write its report.
listeners: list[Callable[[Audit], None]] = []


def require(judgement: Judgement, inputs: tuple[Any, ...]) -> Judgement:
    """Raises unless the judgement passed."""
    __tracebackhide__ = True
    for listener in listeners:
        listener(judgement)
    if not judgement.passed:
        failure = AuditFailure(repr(judgement))
        failure.judgement, failure.inputs = judgement, inputs
        raise failure
    return judgement
