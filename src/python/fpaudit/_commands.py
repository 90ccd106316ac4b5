"""`exact`, `compare` and `run`, which do on arrays what the commands of those names do on files."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

from . import _native
from ._audit import Audit
from ._judge import Reference, leaves, outputs_of, split_options


def exact(reference: Reference, /, *inputs: Any, **options: Any) -> Any:
    """The correctly rounded result, or a tuple of them if there are several outputs.

    It is a PyTorch tensor if an input is, and otherwise a NumPy or SciPy array. Its format is the
    widest input's or the function's own, unless `output` names another.
    """
    from ._arrays import is_torch, to_numpy, to_torch

    own, rest = split_options(options)
    for key in own.keys() - {"dtype", "output"}:
        raise TypeError(f"exact has no option {key}")
    arrays = []
    for output in outputs_of(reference, inputs, rest):
        devices = [array.device for array in (*inputs, *output.inputs.values()) if is_torch(array)]
        formats = {"output": output.format, **own}
        for tensor, bound in _native.exact(output.text, output.parameters, output.inputs, formats):
            if bound is not None:
                message = (
                    f"the result is accurate to {bound:.2g} ULP, and not proven correctly rounded"
                )
                warnings.warn(message, stacklevel=2)
            arrays.append(to_torch(tensor, devices[0]) if devices else to_numpy(tensor))
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def compare(
    left: Any,
    right: Any,
    *,
    reference: Any = None,
    sound: list[Any] | tuple[Any, ...] = (),
    along: int | None = None,
    logits: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    max_ulp: float | None = None,
    dtype: Any = None,
) -> Audit:
    """How two arrays differ. Without a tolerance, only equal values pass.

    Dicts, tuples and lists of arrays are matched by name. `reference` holds more accurate values,
    and tells which side is nearer. `sound` lists runs that differ from `right` by rounding alone,
    whose spread gives `left` a verdict.
    """
    if not isinstance(sound, (list, tuple)):
        raise TypeError("sound takes a list of runs; for one run, write sound=[run]")
    options, _ = split_options({"dtype": dtype})
    limits = {"atol": atol, "rtol": rtol, "max_ulp": max_ulp}
    options |= {key: float(limit) for key, limit in limits.items() if limit is not None}
    options |= {"sound": len(sound), "along": along, "logits": logits}
    sides = [left, right, *([] if reference is None else [reference]), *sound]
    return Audit(_native.compare([_by_name(side) for side in sides], options))


def _by_name(side: Any) -> dict[str, Any]:
    found = list(leaves(side))
    if isinstance(side, list) and all(type(leaf) in (bool, int, float, complex) for _, leaf in found):
        return {"": side}
    if not found:
        raise ValueError("one side holds no arrays")
    if len(dict(found)) < len(found):
        raise ValueError("two arrays on one side have the same dotted name")
    return dict(found)


def run(
    *scenarios: str | os.PathLike[str],
    set: str | Iterable[str] = (),
    filter: str | Iterable[str] = (),
    save: str | os.PathLike[str] | None = None,
    allow_exec: bool = False,
) -> Audit:
    """Runs scenario files, folders of them or built-ins; with none, all the built-ins.

    The options are the flags of `fpaudit run`, so `set` takes strings such as "seed=7".
    """
    assignments, filters = (
        [given] if isinstance(given, str) else list(given) for given in (set, filter)
    )
    return Audit(
        _native.run([os.fspath(it) for it in scenarios], assignments, filters, save, allow_exec)
    )
