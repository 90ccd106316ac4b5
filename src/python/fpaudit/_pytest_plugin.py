"""The pytest plugin: `--fpaudit-report FILE` writes one report of a run's assertions."""

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ._audit import Audit, listeners


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("fpaudit").addoption(
        "--fpaudit-report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a report of every check to a .json, .html, .md, .xml, .csv or .txt file, "
        "or to FORMAT=FILE; may be repeated",
    )


def pytest_configure(config: pytest.Config) -> None:
    if requests := config.getoption("--fpaudit-report"):
        files = [_destination(request, config.invocation_params.dir) for request in requests]
        collector = Collector(files)
        config.pluginmanager.register(collector)
        listeners.append(collector.hear)
        config.add_cleanup(lambda: listeners.remove(collector.hear))


def _destination(request: str, folder: Path) -> tuple[Path, str]:
    """The file and its format. A mistake in either is refused before any test runs."""
    format, _, name = request.partition("=")
    if not (name and format.isalpha()):
        format, name = Path(request).suffix[1:], request
    file = folder / name
    try:
        Audit.merge([]).render(format)
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.is_dir():
            raise ValueError("it is a folder")
    except (ValueError, OSError) as error:
        raise pytest.UsageError(f"--fpaudit-report {request}: {error}") from None
    return file, format


class Collector:
    """Sends each test's reports along with its outcome, which is how they leave an xdist worker."""

    def __init__(self, files: list[tuple[Path, str]]) -> None:
        self.files = files
        self.pending: list[dict[str, Any]] = []
        self.by_test: dict[str, list[dict[str, Any]]] = {}
        self.written: list[Path] = []

    def hear(self, audit: Audit) -> None:
        self.pending.append(audit.report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = (yield).get_result()
        # A failure that the test caught, or that is marked xfail, was meant.
        outcome.fpaudit = [report for report in self.pending if report["passed"] or outcome.failed]
        self.pending = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.by_test.setdefault(report.nodeid, []).extend(getattr(report, "fpaudit", []))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workerinput"):
            return
        seen: Counter[str] = Counter()

        def named(test: str, case: dict[str, Any]) -> dict[str, Any]:
            name = f"{test}: {case['name']}"
            seen[name] += 1
            return {**case, "name": name if seen[name] == 1 else f"{name} ({seen[name]})"}

        # Sorted, so that the order in which workers finish changes nothing.
        merged = Audit.merge(
            {**report, "cases": [named(test, case) for case in report["cases"]]}
            for test, reports in sorted(self.by_test.items())
            for report in reports
        )
        for file, format in self.files:
            merged.save(file, format)
            self.written.append(file)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for file in self.written:
            terminalreporter.write_sep("-", f"fpaudit report: {file}")
