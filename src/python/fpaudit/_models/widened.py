"""A second look at a 16-bit port, in the original's format, where its rounding hides nothing.

Attention that is nearly uniform moves by only twice bf16's rounding when its scale is doubled. That
cannot be told from noise while the noise is there, yet it is no part of the noise.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from . import names, passes
from .study import Checkpoint, Study

# The noise of the sound runs, in epsilons of the port's format. Four times this is about the error
# of one rounding, so an approximation that the format hides in every element still passes.
_NOISE = 1 / 32


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype.itemsize < 4


class _StaysWide(TorchFunctionMode):
    """Stops a port that has its format written into its code."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if any(map(_is_narrow, tree_leaves((args, kwargs, result)))):
            raise TypeError("the port cannot be widened")
        return result


def checkpoints(study: Study) -> list[Checkpoint]:
    """Nothing, unless the port's weights are the original's, rounded, and it runs widened."""
    theirs = {names.plain(name): name for name in passes.weights_of(study.original)}
    originals, own, shared, epsilon = passes.weights_of(study.original), {}, {}, 0.0
    for name, weight in passes.weights_of(study.port).items():
        if _is_narrow(weight):
            partner = theirs.get(names.renamed(names.plain(name), study.mapping) or "")
            if partner is None or _is_narrow(source := originals[partner].data):
                return []
            if not torch.equal(source.to(weight), weight.data):
                return []
            own[name] = weight.data.to(source.dtype)
            shared[partner] = own[name].to(source.device)
            epsilon = max(epsilon, torch.finfo(weight.dtype).eps)
    if not own:
        return []
    study.arguments = passes.fresh(study.arguments, lambda it: it.float() if _is_narrow(it) else it)
    study.noise, study.notes = _NOISE * epsilon, ", with the port run in the original's format"
    with passes.holding(study.port, own), passes.holding(study.original, shared), study.eagerly():
        try:
            with _StaysWide():
                recorded = study.record_port(study.port_modules)
        # Kernels for 16 bits refuse other formats in every way there is.
        except Exception:  # noqa: BLE001
            return []
        return study.compare(recorded, is_forced=True)
