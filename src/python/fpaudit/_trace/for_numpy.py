"""Tracing a NumPy function, with arrays that note what is done to them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import numpy_rules
from .graph import Graph, Term, TraceError, dtype_name
from .memory import Buffer, Layout, gathered
from .source import is_library, label
from .state import names_in

ARRAY = "array"

ALLOCATIONS = {"empty", "zeros", "ones", "full"}
# NumPy and SciPy do not ask an argument how to do these, so the traced code is given wrappers.
UNASKED = ALLOCATIONS | {"array", "asarray", "asanyarray", "ascontiguousarray"}
UNASKED |= {"softmax", "log_softmax", "logsumexp"}
# These read only shapes and types.
QUERIES = {"shape", "ndim", "size", "result_type", "iscomplexobj", "isrealobj"}


def adopt(array: Any) -> np.ndarray:
    return np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)


def signature(x: np.ndarray) -> object:
    return x.shape, x.dtype


def modes() -> object:
    return None


def is_floating(value: object) -> bool:
    is_array = isinstance(value, (Array, np.ndarray, np.generic))
    return is_array and dtype_name(value).startswith(("float", "bfloat", "complex"))


@contextmanager
def recording(
    graph: Graph, function: Any, inputs: dict[str, np.ndarray]
) -> Iterator[tuple[Any, list[Array], Callable[[Any], Term]]]:
    """Gives the function to call, stand-ins for its inputs, and the way to an array's term."""
    tape = Tape(graph)
    leaves = [
        (x, graph.leaf(name, dtype_name(x), at)) for at, (name, x) in enumerate(inputs.items())
    ]
    with ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        # NumPy itself is left alone: compiled code that got a stand-in from it would crash.
        for scope in _scopes(function, {}).values():
            for name, value in list(scope.items()):
                if (substitute := tape.substitute(value)) is not value:
                    stack.callback(scope.__setitem__, name, value)
                    scope[name] = substitute
        stack.callback(setattr, tape, "thread", None)
        yield tape.substitute(function), [tape.array(x.copy(), it) for x, it in leaves], tape.read


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_mapped(change, it) for it in value)
    if isinstance(value, dict):
        return {name: _mapped(change, item) for name, item in value.items()}
    return change(value)


def _plain(value: Any) -> Any:
    return _mapped(lambda it: it.value if isinstance(it, Array) else it, value)


def _arrays(value: Any) -> list[Array]:
    found: list[Array] = []
    _mapped(lambda it: found.append(it) if isinstance(it, Array) else None, value)
    return found


def _root(array: Any) -> np.ndarray:
    """The array that owns the memory. `as_strided` puts a plain object between the two."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        owner = array if isinstance(array, np.ndarray) else owner
    return owner


class Tape:
    """The memory of the arrays in one trace."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.thread = graph, threading.get_ident()
        self.buffers: dict[int, Buffer] = {}

    def locate(self, value: np.ndarray) -> tuple[Buffer, Layout]:
        root, size = _root(value), value.itemsize
        if id(root) not in self.buffers:
            self.buffers[id(root)] = Buffer(self.graph, root)
        offset = (value.ctypes.data - root.ctypes.data) // size
        strides = tuple(stride // size for stride in value.strides)
        return self.buffers[id(root)], Layout(dtype_name(value), offset, value.shape, strides)

    def read(self, x: Any) -> Term:
        if not isinstance(x, Array):
            return self.graph.constant(np.array(x))
        buffer, layout = self.locate(x.value)
        return buffer.read(layout)

    def array(self, value: Any, term: Term | None) -> Array:
        """A result. One in known memory is a view, which needs no term."""
        array = Array(self, value)
        is_view = id(_root(array.value)) in self.buffers
        buffer, layout = self.locate(array.value)
        if term is not None and is_view:
            buffer.views.setdefault(layout, term)
        elif term is not None:
            buffer.write(layout, term)
        return array

    def refusal(self, what: str, reason: object) -> TraceError:
        return TraceError(f"cannot trace {what} at {label()}: {reason}")

    def apply(self, name: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs a function of NumPy, and notes its result."""
        self.graph.label = label()
        if name in QUERIES:
            return function(*_plain(args), **_plain(kwargs))
        out = kwargs.pop("out", None)
        out = out[0] if isinstance(out, tuple) else out
        if out is not None and not isinstance(out, Array):
            raise self.refusal(f"numpy.{name}", "it writes to an array made outside the function")
        result = function(*_plain(args), **_plain(kwargs))
        try:
            traced = numpy_rules.define(self, name, function, args, kwargs, result)
        except TraceError as error:
            problem = self.refusal(f"numpy.{name}", error)
            if not isinstance(result, (np.ndarray, np.generic)):
                raise problem from None
            traced = self.array(result.copy(), self.graph.undefined(str(problem)))
        # NumPy's scalars cannot be written to, so `s += 1` makes a new one.
        if out is None or out.is_scalar:
            return traced
        out[...] = traced
        return out

    def moved(self, function: Any, data: Any, result: Any) -> Any:
        """The result of a function that only moves `data`, found by moving positions instead."""
        parts: list[tuple[Any, int]] = [("full((1,), 0)", 1)]

        def numbered(x: Any) -> np.ndarray:
            start = sum(size for _, size in parts)
            parts.append((self.read(x), np.size(_plain(x))))
            return np.arange(start, start + parts[-1][1]).reshape(np.shape(_plain(x)))

        def traced(value: Any, positions: Any) -> Array:
            text = gathered(self.graph, parts, np.asarray(positions))
            return self.array(value, self.graph.step(text, dtype_name(value), rounds=False))

        positions = function(_mapped(numbered, data))
        if isinstance(result, (list, tuple)):
            return type(result)(map(traced, result, positions))
        return traced(result, positions)

    def revealed(self, value: Any) -> Any:
        """Arguments with the values in place of their arrays, which the trace then depends on."""
        for array in _arrays(value):
            self.graph.release(self.read(array), "an index or an option")
        return _plain(value)

    def substitute(self, value: Any) -> Any:
        """What the traced code should find in place of a module or a function of NumPy's."""
        if isinstance(value, ModuleType) and value.__name__ in ("numpy", "scipy", "scipy.special"):
            return _Module(self, value)
        if isinstance(value, partial) and (inner := self.substitute(value.func)) is not value.func:
            return partial(inner, *value.args, **value.keywords)
        is_function = isinstance(value, (FunctionType, BuiltinFunctionType))
        if not (is_function and value.__name__ in UNASKED and is_library(value.__module__)):
            return value

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            is_ours = value.__name__ in ALLOCATIONS or _arrays([args, kwargs])
            if is_ours and threading.get_ident() == self.thread:
                return self.apply(value.__name__, value, args, kwargs)
            return value(*args, **kwargs)

        return wrapper


class _Module:
    def __init__(self, tape: Tape, module: ModuleType) -> None:
        self.__tape, self.__module = tape, module

    def __getattr__(self, name: str) -> Any:
        return self.__tape.substitute(getattr(self.__module, name))


def _scopes(function: Any, found: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """The globals of a user's function, and of those that it names."""
    function = getattr(function, "func", function)
    if not hasattr(function, "__globals__"):
        function = type(function).__call__
    scope = getattr(function, "__globals__", None)
    if scope is not None and id(scope) not in found and not is_library(scope.get("__name__")):
        found[id(scope)] = scope
        for name in names_in(function.__code__):
            if isinstance(scope.get(name), FunctionType):
                _scopes(scope[name], found)
    return found


class Array(NDArrayOperatorsMixin):
    """Stands in for an `ndarray`."""

    def __init__(self, tape: Tape, value: Any) -> None:
        self.tape, self.is_scalar = tape, isinstance(value, np.generic)
        self.value: np.ndarray = np.asarray(value)
        self.shape, self.dtype = self.value.shape, self.value.dtype
        self.ndim, self.size = self.value.ndim, self.value.size

    def __repr__(self) -> str:
        return f"traced {self.value!r}"

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "at":
            raise self.tape.refusal(f"numpy.{ufunc.__name__}.at", "it has no definition")
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.tape.apply(name, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.tape.apply(function.__name__, function, args, dict(kwargs))

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        if self.tape.read(self).varies:
            reason = "what is computed from it could not be followed"
            raise self.tape.refusal("a conversion to a plain ndarray", reason)
        return self.value.__array__(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self.tape.apply("getitem", np.ndarray.__getitem__, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        tape, graph = self.tape, self.tape.graph
        graph.label, key = label(), tape.revealed(key)
        source = value if isinstance(value, Array) else tape.apply("array", np.array, (value,), {})
        term = graph.convert(tape.read(source), dtype_name(self))
        if numpy_rules.is_basic(key):
            parts = key if isinstance(key, tuple) else (key,)
            target = self.value[parts if ... in parts else (*parts, ...)]
            if target.shape != source.shape:
                shape = source.shape[max(source.ndim - target.ndim, 0) :]
                text = f"broadcast_to(reshape({term}, {shape}), {target.shape})"
                term = graph.step(text, term.dtype, rounds=False)
        else:
            target, positions = self.value, np.arange(self.size).reshape(self.shape)
            positions[key] = self.size + np.arange(source.size).reshape(source.shape)
            text = gathered(graph, [(tape.read(self), self.size), (term, source.size)], positions)
            term = graph.step(text, dtype_name(self), rounds=False)
        self.value[key] = source.value
        buffer, layout = tape.locate(target)
        buffer.write(layout, term)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def _release(self, name: str, *args: Any) -> Any:
        self.tape.graph.label = label()
        self.tape.graph.release(self.tape.read(self), f"ndarray.{name}")
        return getattr(self.value, name)(*args)

    __bool__ = partialmethod(_release, "__bool__")
    __int__ = partialmethod(_release, "__int__")
    __float__ = partialmethod(_release, "__float__")
    __index__ = partialmethod(_release, "__index__")
    item = partialmethod(_release, "item")
    tolist = partialmethod(_release, "tolist")

    @property
    def T(self) -> Any:
        return np.transpose(self)

    @property
    def mT(self) -> Any:
        return np.swapaxes(self, -1, -2)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        return self.tape.apply("array", np.ndarray.astype, (self, *args), kwargs)

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.copy(np.ravel(self, order))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getattr__(self, name: str) -> Any:
        if name in METHODS:
            return partial(getattr(np, name), self)
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(name)
        raise self.tape.refusal(f"ndarray.{name}", "it has no definition")


# The methods that mean the same as NumPy's functions of their names.
METHODS = {
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "clip",
    "copy",
    "cumsum",
    "diagonal",
    "dot",
    "max",
    "mean",
    "min",
    "nonzero",
    "prod",
    "ravel",
    "repeat",
    "round",
    "squeeze",
    "std",
    "sum",
    "swapaxes",
    "take",
    "trace",
    "var",
}
