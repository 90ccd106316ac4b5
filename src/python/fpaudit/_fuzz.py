"""`fuzz`: calls a kernel on each trial that the extension module plans, and watches it."""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _native
from ._audit import Judgement, require
from ._judge import Reference, leaves, outputs_of, prepare, split_options
from ._native import Findings, OwnedArray

Shape = Sequence[int | str]
# An input's storage, shape, strides and offset.
Laid = tuple[OwnedArray, list[int], list[int], int]
# The name of what was seen, its detail, and the report of each run that gave other bits.
Observation = tuple[str, str, list[Findings]]


def fuzz(
    kernel: Callable[..., Any],
    reference: Reference,
    shapes: Sequence[Shape] | Mapping[str, Shape],
    dtype: Any = "f32",
    *,
    trials: int | None = None,
    seed: int | None = None,
    sizes: Mapping[str, int | Iterable[int]] | None = None,
    values: str | Sequence[str] | None = None,
    layouts: str | Sequence[str] | None = None,
    below: int | str | None = None,
    runs: int = 2,
    library: Literal["torch", "numpy"] = "torch",
    device: Any = "cpu",
    trial: str | None = None,
    **options: Any,
) -> Judgement:
    """Checks `kernel(*inputs)` on the shapes and values that break kernels.

    `shapes` has one shape for each input, such as `("m", "2*k", 64)`, in which names vary. `dtype`
    is one type, or a list with one for each input; integers lie from zero to under `below`.
    `sizes`, `values` and `layouts` narrow what is tried. Each trial is run `runs` times. The other
    options are those of `check`.

    A failure is shrunk, and raised as an `AuditFailure` whose `inputs` show it.
    """
    __tracebackhide__ = True
    from ._arrays import dtype_name

    if not callable(kernel):
        raise TypeError(f"the kernel is a function, not {type(kernel).__name__}")
    if library not in ("torch", "numpy") or library == "numpy" and device != "cpu":
        raise ValueError('library is "torch", or "numpy" with no device')
    if runs < 1:
        raise ValueError("runs is at least 1")
    named = dict(
        shapes if isinstance(shapes, Mapping) else zip(_names(kernel, len(shapes)), shapes)
    )
    if not all(isinstance(shape, (tuple, list)) for shape in named.values()):
        raise TypeError('shapes holds a tuple for each input, as in [("m", "k"), ("k",)]')
    dtypes = dtype if isinstance(dtype, (tuple, list)) else [dtype] * len(named)
    if len(dtypes) != len(named):
        raise ValueError(f"dtype lists {len(dtypes)} types for {len(named)} inputs")
    dtypes = [dtype_name(it) for it in dtypes]
    inputs = [(name, [*map(str, named[name])], it) for name, it in zip(named, dtypes)]
    lengths = [(name, [it] if isinstance(it, int) else [*it]) for name, it in (sizes or {}).items()]
    if any(length < 0 for _, allowed in lengths for length in allowed):
        raise ValueError("a size cannot be negative")
    plan = {
        "trials": trials,
        "seed": seed,
        "values": [values] if isinstance(values, str) else values,
        "layouts": [layouts] if isinstance(layouts, str) else layouts,
        "below": None if below is None else str(below),
        "trial": trial,
    }

    arguments = [_written(kernel, "kernel"), _written(reference, "reference"), repr(shapes)]
    defaults = {"below": None, "runs": 2, "library": "torch", "device": "cpu"}
    chosen = {"below": below, "runs": runs, "library": library, "device": str(device)}
    keywords = {"dtype": dtypes if len({*dtypes}) != 1 else dtypes[0], **options}
    keywords |= {key: value for key, value in chosen.items() if value != defaults[key]}
    arguments += [f"{key}={value!r}" for key, value in keywords.items()]
    rerun = f"fpaudit.fuzz({', '.join(arguments)}"

    options.setdefault("name", _written(kernel, "kernel"))
    by_name = isinstance(shapes, Mapping) and isinstance(reference, str)
    place = functools.partial(_Input, device=device if library == "torch" else None)
    harness = _Harness(kernel, reference, options, [*named], by_name, runs, place)
    findings, failing = _native.fuzz(options["name"], inputs, lengths, plan, rerun, harness.observe)
    return require(Judgement(findings), tuple(place(laid).array for laid in failing or ()))


def _written(function: Any, otherwise: str) -> str:
    if isinstance(function, str):
        return repr(function)
    name = getattr(function, "__name__", "")
    module = getattr(function, "__module__", None) or ""
    if module.partition(".")[0] in ("torch", "numpy") and "._" not in module:
        return f"{module}.{name}" if name else otherwise
    return name if name.isidentifier() else otherwise


def _names(kernel: Callable[..., Any], count: int) -> list[str]:
    """What the kernel calls its inputs, where it says."""
    try:
        parameters = inspect.signature(kernel).parameters.values()
        names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return names[:count] if len(names) >= count else [f"x{position}" for position in range(count)]


class _Input:
    """An array, and the longer vector that it lies in. With no device, they are NumPy's."""

    def __init__(self, laid: Laid, device: Any) -> None:
        from numpy.lib.stride_tricks import as_strided

        from ._arrays import to_numpy, to_torch

        tensor, shape, strides, offset = laid
        if device is None:
            self.storage = to_numpy(tensor, widen=False)
            size = self.storage.itemsize
            bits = as_strided(
                self.storage[offset:].view(f"u{size}"), shape, [size * it for it in strides]
            )
            self.array = bits.view(self.storage.dtype)
        else:
            self.storage = to_torch(tensor, device)
            self.array = self.storage.as_strided(shape, strides, offset)


def _bits(result: Any) -> list[str]:
    return [_native.digest(leaf) for _, leaf in leaves(result)]


class _Harness:
    """Runs a kernel on one trial after another."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        reference: Reference,
        options: dict[str, Any],
        names: list[str],
        by_name: bool,
        runs: int,
        place: Callable[[Laid], _Input],
    ) -> None:
        self.kernel, self.reference, self.options = kernel, reference, options
        self.names, self.by_name, self.runs, self.place = names, by_name, runs, place

    def observe(self, laid: list[Laid], decoys: list[Laid]) -> Observation:
        originals = [self.place(it) for it in laid]
        arrays = [it.array for it in originals]
        inputs = [dict(zip(self.names, arrays))] if self.by_name else arrays
        own, rest = split_options(self.options)
        try:
            for output in outputs_of(self.reference, inputs, rest):
                _native.accept(output.text, output.parameters, output.inputs, own)
        except (ValueError, RuntimeError, IndexError) as error:
            return "refused", str(error), []
        try:
            return self._run(originals, [self.place(it) for it in decoys], inputs)
        except _KernelError as error:
            return "failed", str(error), []

    def _run(self, originals: list[_Input], given: list[_Input], inputs: list[Any]) -> Observation:
        # The first call has other values at the same addresses, which a stale result would be of.
        earlier = self._call(given)
        decoy_bits = self._attempt(_bits, earlier)
        for used, original in zip(given, originals):
            used.storage[...] = original.storage
        earlier_bits = _bits(earlier)
        # Results are kept, lest a later run find the right values in memory that it never wrote.
        results, reports = [], {}
        for _ in range(self.runs):
            results.append(self._call(given))
            for name, used, original in zip(self.names, given, originals):
                if _bits(used.array) != _bits(original.array):
                    return "changed", name, []
                if _bits(used.storage) != _bits(original.storage):
                    return "outside", name, []
            if _bits(earlier) != earlier_bits:
                return "overwrote", "", []
            bits = tuple(self._attempt(_bits, results[-1]))
            if bits not in reports:
                audit = self._attempt(prepare, results[-1], self.reference, inputs, self.options)
                reports[bits] = self._attempt(audit, False)
        return "stale" if tuple(decoy_bits) in reports else "judged", "", [*reports.values()]

    def _call(self, given: list[_Input]) -> Any:
        import numpy as np

        try:
            # Overflows are meant, and a test suite may turn NumPy's warnings of them into errors.
            with np.errstate(all="ignore"):
                return self.kernel(*(it.array for it in given))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = (
                ""
                if place.filename == __file__
                else f"\nRaised at {place.filename}:{place.lineno}."
            )
            raise _KernelError(f"{type(error).__name__}: {error}{where}") from error

    @staticmethod
    def _attempt(step: Callable[..., Any], *arguments: Any) -> Any:
        """Takes a step that only a malformed result can fail, the inputs having been accepted."""
        try:
            return step(*arguments)
        except (TypeError, ValueError) as error:
            raise _KernelError(str(error)) from error


class _KernelError(Exception):
    """The kernel gave no result that could be judged."""
