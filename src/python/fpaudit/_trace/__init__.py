"""Turns a PyTorch or NumPy function into an expression for each of its outputs."""

from __future__ import annotations

import functools
import inspect
import random
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._judge import leaves
from .graph import FORMATS, Expression, Graph, TraceError
from .source import label
from .state import state

__all__ = ["TraceError", "Traced", "trace"]

# Each holds on to the tensors that its function captured, so only a few are kept.
KEPT_TRACES = 32

_traces: list[tuple[list[Hashable], dict[str, Expression]]] = []
# Tracing wraps attributes of NumPy and PyTorch, which two threads could not undo in order.
_lock = threading.RLock()


@dataclass(frozen=True)
class Traced:
    """One floating-point output of a function."""

    name: str
    expression: str
    inputs: dict[str, Any]
    # The format that the function itself gives it.
    output: str


def trace(function: Callable[..., Any], inputs: Sequence[object]) -> list[Traced]:
    """An expression for each floating-point output of `function(*inputs)`, in flattened order."""
    inner = (
        function.func if isinstance(function, functools.partial) and not function.args else function
    )
    arrays = {
        path: leaf
        for name, value in zip(_parameters(inner, len(inputs)), inputs)
        for path, leaf in leaves(value, name)
        if _is_array(leaf)
    }
    tracer = _tracer(inner, list(arrays.values()))
    values = [tracer.adopt(array) for array in arrays.values()]

    def arguments(stand_ins: Sequence[object]) -> Any:
        return _replaced(list(inputs), iter(stand_ins))

    def summary() -> list[Hashable] | None:
        return state(function, arguments([tracer.signature(x) for x in values]), tracer.modes())

    with _lock:
        now = summary()
        expressions = next((known for then, known in _traces if then == now), None)
        if expressions is None:
            graph = Graph()
            recording = tracer.recording(graph, function, dict(zip(arrays, values)))
            with _random_state_kept(), recording as (traced, stand_ins, read):
                outputs = leaves(traced(*arguments(stand_ins)), "result")
                graph.label = label()
                terms = {name: read(x) for name, x in outputs if tracer.is_floating(x)}
            expressions = {name: graph.expression(term) for name, term in terms.items()}
            if not expressions:
                raise TraceError(f"the reference returned no floating-point {tracer.ARRAY}")
            # Taken afterwards, since a function may count its calls or fill a cache of its own.
            if not graph.specific and (now := summary()) is not None:
                _traces[:] = [(now, expressions), *_traces[: KEPT_TRACES - 1]]
    return [_bound(name, expression, values) for name, expression in expressions.items()]


@contextmanager
def _random_state_kept() -> Iterator[None]:
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def _bound(name: str, expression: Expression, values: list[Any]) -> Traced:
    sources = {name: leaf.source for name, leaf in expression.leaves.items()}
    inputs = {name: values[it] if isinstance(it, int) else it for name, it in sources.items()}
    if expression.output not in FORMATS.values():
        raise TraceError(f"the reference's {name} is {expression.output}, which cannot be judged")
    return Traced(name, expression.text, inputs, expression.output)


def _replaced(value: Any, stand_ins: Iterator[object]) -> Any:
    if isinstance(value, Mapping):
        return {key: _replaced(item, stand_ins) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([_replaced(it, stand_ins) for it in value])
    return next(stand_ins) if _is_array(value) else value


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def _parameters(function: Callable[..., Any], count: int) -> list[str]:
    try:
        known = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [it.name for it in known if it.kind <= it.POSITIONAL_OR_KEYWORD]
    except (TypeError, ValueError):
        names = []
    return names[:count] + [f"x{position}" for position in range(len(names), count)]


def _tracer(function: Callable[..., Any], arrays: list[Any]) -> Any:
    torch = sys.modules.get("torch")
    home = (getattr(function, "__module__", None) or "").partition(".")[0]
    is_numpy = isinstance(function, np.ufunc) or home in ("numpy", "scipy")
    if torch and not is_numpy:
        owners = [function, getattr(function, "__self__", None), *arrays]
        is_torch = any(isinstance(it, (torch.Tensor, torch.nn.Module)) for it in owners)
        if is_torch or home == "torch" or not arrays:
            from . import for_torch

            return for_torch
    from . import for_numpy

    return for_numpy
