"""NumPy's functions as expressions. The language is NumPy's, so most keep their names."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .formulas import COMPARISONS, EXACT, FORMULAS, formula, product
from .graph import FORMATS, Term, TraceError, dtype_name, listed

if TYPE_CHECKING:
    from .for_numpy import Tape

_RENAMED = (
    "absolute:abs fabs:abs negative:neg subtract:sub multiply:mul divide:div power:pow "
    "float_power:pow rint:round arctan:atan arcsin:asin arccos:acos arctanh:atanh arcsinh:asinh "
    "arccosh:acosh arctan2:atan2 expit:sigmoid equal:eq not_equal:ne less:lt less_equal:le "
    "greater:gt greater_equal:ge invert:bitwise_not left_shift:bitwise_left_shift "
    "right_shift:bitwise_right_shift"
)
RENAMED = dict(pair.split(":") for pair in _RENAMED.split())
# These only move the elements of their first argument, and fill with zeros.
MOVES = {
    "array_split",
    "atleast_1d",
    "atleast_2d",
    "block",
    "column_stack",
    "diag",
    "diagonal",
    "dstack",
    "flip",
    "fliplr",
    "flipud",
    "hsplit",
    "hstack",
    "moveaxis",
    "pad",
    "ravel",
    "repeat",
    "reshape",
    "roll",
    "rot90",
    "sliding_window_view",
    "split",
    "take",
    "take_along_axis",
    "tile",
    "tril",
    "triu",
    "unstack",
    "vsplit",
    "vstack",
    "getitem",
}
# These give positions, which involve no rounding.
POSITIONS = {"argsort", "argpartition", "nonzero", "flatnonzero", "searchsorted"}


class Call:
    """The call that a rule is writing. A rule gives text, or None to leave a move to `MOVES`."""

    def __init__(self, tape: Tape, result: Any) -> None:
        self.tape, self.graph, self.result = tape, tape.graph, result
        self.dtype = dtype_name(result) if hasattr(result, "dtype") else ""
        self.shape = getattr(result, "shape", ())

    def __call__(self, x: Any) -> Any:
        """An operand, as the text writes it."""
        if isinstance(x, (list, tuple)) and x:
            return self.exact(
                f"stack({listed(f'reshape({self(it)}, {self.shape_of(it)})' for it in x)})"
            )
        return x if type(x) in (bool, int, float) else self.tape.read(x)

    def shape_of(self, x: Any) -> tuple[int, ...]:
        return (len(x), *self.shape_of(x[0])) if isinstance(x, (list, tuple)) else np.shape(x)

    def converted(self, x: Any) -> Term:
        return self.graph.convert(self.tape.read(x) if np.isscalar(x) else self(x), self.dtype)

    def exact(self, text: str) -> Term:
        return self.graph.step(text, self.dtype, rounds=False)


def define(tape: Tape, name: str, function: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """The traced form of `result`."""
    c, name = Call(tape, result), RENAMED.get(name, name)
    if c.dtype and c.dtype not in FORMATS and "int" not in c.dtype and c.dtype != "bool":
        raise TraceError(f"it has {c.dtype} values")
    if name in ("empty", "empty_like"):
        return tape.array(result, None)
    if name in POSITIONS or name == "where" and len(args) == 1:
        tape.graph.reveal(tape.read(args[0]))
        tape.graph.specific = True
        return result
    text = None
    if rule := RULES.get(name):
        try:
            inspect.signature(rule).bind(c, *args, **kwargs)
        except TypeError:
            if name not in MOVES:
                raise TraceError("it has no definition for these arguments") from None
        else:
            text = rule(c, *args, **kwargs)
    if text is not None:
        return tape.array(result, text if isinstance(text, Term) else c.graph.step(text, c.dtype))
    if name not in MOVES or not args:
        raise TraceError("it has no definition")
    rest, kwargs = tape.revealed([args[1:], kwargs])
    return tape.moved(lambda data: function(data, *rest, **kwargs), args[0], result)


def is_basic(key: Any) -> bool:
    """Whether an index makes a view."""

    def is_whole(it: Any) -> bool:
        return it is None or isinstance(it, (int, np.integer)) and not isinstance(it, bool)

    return all(
        all(map(is_whole, (it.start, it.stop, it.step))) if isinstance(it, slice)
        else it is ... or is_whole(it)
        for it in (key if isinstance(key, tuple) else (key,))
    )  # fmt: skip


def _getitem(c: Call, x: Any, key: Any) -> Term | None:
    def part(it: Any) -> str:
        if isinstance(it, slice):
            ends = ("" if end is None else str(end) for end in (it.start, it.stop, it.step))
            return ":".join(ends).removesuffix(":")
        return "..." if it is ... else str(it)

    if is_basic(key):
        return c.exact(
            f"{c(x)}{listed(map(part, (key if isinstance(key, tuple) else [key]) or [...]))}"
        )
    if "int" in str(getattr(key, "dtype", "")):
        return c.exact(f"take({c(x)}, {c(key)})")
    return None


def _elementwise(name: str, c: Call, *operands: Any, dtype: Any = None) -> Any:
    if name in COMPARISONS:
        # A Python number meets an array in the array's type.
        common = np.result_type(*(getattr(it, "dtype", it) for it in operands))
        operands = tuple(common.type(it) if type(it) is float else it for it in operands)
    terms = [c(it) if dtype is None else c.converted(it) for it in operands]
    return c.graph.step(formula(name, c.dtype, *terms), c.dtype, rounds=name not in EXACT)


def _reduction(
    name: str, c: Call, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False,
    ddof: Any = 0,
) -> Any:  # fmt: skip
    more = f", correction={ddof}" if name in ("var", "std") else ""
    value = f"{c(a)} != 0" if name in ("any", "all") else c.converted(a) if dtype else c(a)
    text = f"{name}({value}, axis={axis}, keepdims={bool(keepdims)}{more})"
    return c.exact(text) if name in ("max", "min") else text


def _norm(c: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> str:
    is_vector = isinstance(axis, int) or x.ndim == 1
    if ord not in (None, "fro") and not is_vector:
        raise TraceError(f"it has no definition for the matrix norm {ord}")
    order = 2 if ord in (None, "fro") else ord
    return f"norm({c(x)}, axis={axis}, keepdims={keepdims}, ord={order})"


def _flat(c: Call, x: Any, axis: int | None) -> tuple[Any, int]:
    """With no axis, NumPy works along the flattened array."""
    if axis is None:
        return c.graph.step(f"reshape({c(x)}, ({np.size(x)},))", dtype_name(x), rounds=False), 0
    return c(x), axis % np.ndim(x)


def _softmax(name: str, c: Call, x: Any, axis: int | None = None) -> str:
    value, along = _flat(c, x, axis)
    text = f"{name}({value}, axis={along})"
    return f"reshape({text}, {c.shape})" if axis is None else text


def _prod(c: Call, a: Any, axis: Any = None, *, keepdims: bool = False) -> str:
    factors, along = _flat(c, a, axis)
    return (
        f"reshape({product(factors, a.size if axis is None else a.shape[axis], along)}, {c.shape})"
    )


def _sort(c: Call, a: Any, axis: int = -1, kind: Any = None) -> Term:
    c.graph.reveal(c(a))
    order = c.graph.constant(a.value.argsort(axis, kind="stable"))
    return c.exact(f"take_along_axis({c(a)}, {order}, axis={axis})")


def _dot(c: Call, a: Any, b: Any) -> str:
    if np.ndim(b) > 2:
        raise TraceError("it has no definition for a second factor with more than two axes")
    return f"{c(a)} {'@' if np.ndim(a) and np.ndim(b) else '*'} {c(b)}"


def _tensordot(c: Call, a: Any, b: Any, axes: Any = 2) -> str:
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.atleast_1d, axes)
    left, right = list("abcdefgh"[: a.ndim]), list("ijklmnop"[: b.ndim])
    for first, second in zip(*summed):
        right[second] = left[first]
    kept = [letter for letter in left + right if (left + right).count(letter) == 1]
    return f'einsum("{"".join(left)},{"".join(right)}->{"".join(kept)}", {c(a)}, {c(b)})'


def _einsum(c: Call, subscripts: Any, *operands: Any, optimize: Any = False) -> str:
    if not isinstance(subscripts, str):
        raise TraceError("it has no definition for subscripts in lists")
    return f'einsum("{subscripts.replace(" ", "")}", {", ".join(str(c(it)) for it in operands)})'


def _pad(c: Call, x: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Term | None:
    if mode in ("edge", "reflect", "symmetric", "wrap") and not options:
        return None
    value = options.get("constant_values", 0)
    if mode != "constant" or not np.isscalar(value):
        raise TraceError("it has no definition for these arguments")
    widths = tuple(map(tuple, np.broadcast_to(pad_width, (x.ndim, 2)).tolist()))
    return c.exact(f"pad({c(x)}, {widths}, value={c.result.dtype.type(value).item()})")


def _reshaped(c: Call, x: Any, *_: Any, **__: Any) -> Term:
    return c.exact(f"reshape({c.converted(x)}, {c.shape})")


def _filled(c: Call, value: Any) -> Term:
    return c.exact(f"broadcast_to({c.converted(value)}, {c.shape})")


def _clip(
    c: Call, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> str:
    low, high = (old if new is None else new for old, new in ((a_min, min), (a_max, max)))
    low, high = (None if it is None else c(it) for it in (low, high))
    return f"clamp({c(a)}, min={low}, max={high})"


def _round(c: Call, a: Any, decimals: int = 0) -> Any:
    scale = 10.0**decimals
    return f"round({c(a)} * {scale}) / {scale}" if decimals else c.exact(f"round({c(a)})")


def _joined(name: str, c: Call, arrays: Any, axis: int = 0) -> Term:
    return c.exact(f"{name}({listed(map(c, arrays))}, axis={axis})")


RULES: dict[str, Callable[..., Any]] = {name: partial(_elementwise, name) for name in FORMULAS}
for _name in [
    "sum",
    "mean",
    "max",
    "min",
    "any",
    "all",
    "argmax",
    "argmin",
    "var",
    "std",
    "logsumexp",
]:
    RULES[_name] = partial(_reduction, _name)
for _name in [
    "array",
    "asarray",
    "asanyarray",
    "ascontiguousarray",
    "astype",
    "copy",
    "expand_dims",
    "squeeze",
]:
    RULES[_name] = _reshaped
for _name, _value in (("zeros", 0), ("ones", 1)):
    RULES[_name] = RULES[f"{_name}_like"] = partial(lambda it, c, *_, **__: _filled(c, it), _value)
RULES["full"] = RULES["full_like"] = lambda c, _, fill_value, *__, **___: _filled(c, fill_value)
RULES |= {
    "amax": RULES["max"],
    "amin": RULES["min"],
    "getitem": _getitem,
    "norm": _norm,
    "prod": _prod,
    "sort": _sort,
    "dot": _dot,
    "tensordot": _tensordot,
    "einsum": _einsum,
    "pad": _pad,
    "clip": _clip,
    "round": _round,
    "around": _round,
    "concatenate": partial(_joined, "concat"),
    "stack": partial(_joined, "stack"),
    "positive": lambda c, x: c(x),
    "reshape": lambda c, a, shape: _reshaped(c, a),
    "ravel": lambda c, a, order="C": _reshaped(c, a) if order == "C" else None,
    "broadcast_to": lambda c, array, shape: _filled(c, array),
    "transpose": lambda c, a, axes=None: c.exact(f"transpose({c(a)}, {axes and tuple(axes)})"),
    "swapaxes": lambda c, a, axis1, axis2: c.exact(f"swapaxes({c(a)}, {axis1}, {axis2})"),
    "softmax": partial(_softmax, "softmax"),
    "log_softmax": partial(_softmax, "log_softmax"),
    "matmul": lambda c, a, b: f"{c(a)} @ {c(b)}",
    "outer": lambda c, a, b: f"{_flat(c, a, None)[0]}[:, None] * {_flat(c, b, None)[0]}",
    "cumsum": lambda c, a, axis=None, dtype=None: "cumsum({}, axis={})".format(*_flat(c, a, axis)),
    "trace": lambda c, a: f"sum({c(np.diagonal(a))}, axis=-1)",
    "diff": lambda c, a, *, axis=-1: "{0}[{1}1:] - {0}[{1}:-1]".format(
        c(a), ":, " * (axis % a.ndim)
    ),
    "add.reduce": lambda c, a, axis=0, **options: _reduction("sum", c, a, axis, **options),
    "maximum.reduce": lambda c, a, axis=0, **options: _reduction("max", c, a, axis, **options),
}
