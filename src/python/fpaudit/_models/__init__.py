"""`compare_models`: the first module of a port that adds more error than its formats explain."""

from collections.abc import Mapping
from typing import Any

from .. import _native
from .._audit import Audit

# What the report calls the module whose name is "".
_WHOLE = "(model)"


class ModelComparison(Audit):
    """A port against its original, with a case for each module."""

    @property
    def first(self) -> str | None:
        """The first module that fails, by its name in the port, or None. The model itself is ""."""
        failing = (case["name"] for case in self.report["cases"] if not case["passed"])
        name = next(failing, None)
        return "" if name == _WHOLE else name


def compare_models(
    port: Any,
    original: Any,
    /,
    *args: Any,
    mapping: Mapping[str, str | None] | None = None,
    **kwargs: Any,
) -> ModelComparison:
    """Calls two PyTorch modules with the same arguments, and judges the error that each part adds.

    Submodules meet by name. `mapping` takes a name in the port, with all below it, to its name in
    the original, or to None if it has no counterpart and is to be judged as part of its caller.
    """
    import torch

    from . import widened
    from .study import Study

    def judged(made: list[tuple[str, str, list[Any]]]) -> Audit:
        return Audit(_native.compare_checkpoints([(it[0] or _WHOLE, *it[1:]) for it in made]))

    study = Study(port, original, args, kwargs, mapping or {})
    with torch.inference_mode(False), torch.no_grad():
        audit = judged(study.checkpoints())
        if audit.passed and (made := widened.checkpoints(study)):
            second = judged(made)
            audit = audit if second.passed else second
    report = audit.report
    for case in report["cases"]:
        case["title"] = "The port against the original"
    if unmatched := len(study.called - {case["name"] for case in report["cases"]} - {""}):
        report["left_out"] = {"unmatched module": unmatched}
    return ModelComparison(report)
