"""A summary of all that a function can read besides its arguments, to tell when a trace is stale."""

from __future__ import annotations

import builtins
import enum
import functools
import hashlib
import sys
from collections.abc import Hashable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .source import is_library

# Past this many objects, the summary would cost more than the trace.
MOST_OBJECTS = 20_000
PLAIN = (bool, int, str, bytes, type(None), type(...), range, enum.Enum, np.dtype)
# Their functions give the same result for the same arguments.
PURE = {"builtins", "math", "operator", "_operator", "itertools", "typing", "collections", "abc"}
# Builtins that reach state by a name that the code need not hold.
IMPURE = {"open", "input", "eval", "exec", "globals", "vars", "__import__"}


class Opaque(Exception):
    """Something that the function reads cannot be summarised."""


def state(*roots: object) -> list[Hashable] | None:
    """Equal for two calls only if they would take the same steps. None where that is unknown."""
    summary: list[Any] = []
    # The objects are kept, so that no two share an id.
    seen: dict[Hashable, tuple[int, object]] = {}
    pending = list(roots)
    try:
        while pending:
            item = pending.pop()
            if isinstance(item, PLAIN):
                summary.append((type(item), item))
            elif id(item) in seen:
                summary.append(seen[id(item)][0])
            else:
                seen[id(item)] = len(seen), item
                mark, parts = _describe(item)
                summary.append((type(item), mark, len(parts)))
                pending += parts
            if len(summary) > MOST_OBJECTS:
                raise Opaque
    except Opaque:
        return None
    return summary


def _is_trusted(module: str | None) -> bool:
    return (is_library(module) or module in PURE) and "random" not in (module or "")


def _describe(item: Any) -> tuple[Hashable, list[Any]]:
    """What identifies an object, and the objects that it leads to."""
    torch = sys.modules.get("torch")
    if isinstance(item, (float, complex, np.generic)):
        return repr(item), []
    if isinstance(item, (list, tuple, set, frozenset)):
        return None, list(item)
    if isinstance(item, dict):
        return None, [*item, *item.values()]
    if isinstance(item, slice):
        return None, [item.start, item.stop, item.step]
    if isinstance(item, np.ndarray) and not item.dtype.hasobject:
        return (item.dtype, item.shape, hashlib.sha256(item.tobytes()).digest()), []
    if torch and isinstance(item, torch.Tensor) and item.layout == torch.strided:
        # A trace refers to the tensor itself, so new values in it need no new trace.
        place = (id(item), item.data_ptr(), item.shape, item.stride(), item.dtype)
        return (*place, item.requires_grad), [item.grad if item.is_leaf else None]
    if torch and isinstance(item, (torch.dtype, torch.device)):
        return item, []
    if isinstance(item, FunctionType):
        cells = [cell.cell_contents for cell in item.__closure__ or () if _is_filled(cell)]
        if _is_trusted(item.__globals__.get("__name__")):
            # A library's decorator may hold the user's function.
            return item.__code__, [cell for cell in cells if callable(cell)]
        defaults = [item.__defaults__, item.__kwdefaults__, vars(item)]
        return item.__code__, [*cells, *defaults, *_globals_read(item)]
    if isinstance(item, (MethodType, staticmethod, classmethod)):
        return None, [item.__func__, getattr(item, "__self__", None)]
    if isinstance(item, property):
        return None, [item.fget]
    if isinstance(item, functools.partial):
        return None, [item.func, item.args, item.keywords]
    if isinstance(item, np.ufunc) or isinstance(item, ModuleType) and _is_trusted(item.__name__):
        return item, []
    if isinstance(item, (type, BuiltinFunctionType)) and _is_trusted(item.__module__):
        return item, []
    if isinstance(item, type):
        own = [value for name, value in vars(item).items() if name not in _BOOKKEEPING]
        return item, [*item.__bases__, *own]
    # Only an object of Python's own making keeps all of its state in its dictionary.
    if type(item).__new__ is object.__new__ and hasattr(item, "__dict__"):
        return None, [type(item), vars(item)]
    raise Opaque


_BOOKKEEPING = {"__dict__", "__weakref__", "__annotations__", "__dataclass_fields__"}
_BOOKKEEPING |= {"__dataclass_params__", "_abc_impl"}


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    inner = (name for it in code.co_consts if isinstance(it, CodeType) for name in names_in(it))
    return (*code.co_names, *inner)


def _globals_read(function: FunctionType) -> Iterator[object]:
    names, scope = names_in(function.__code__), function.__globals__
    for name in names:
        if name in scope:
            yield scope[name]
        elif name in IMPURE and hasattr(builtins, name):
            raise Opaque
        elif name in sys.modules and not _is_trusted(name):
            # It may be imported inside the function.
            raise Opaque
    if "random" in names:
        raise Opaque
