"""Reductions, scans, selections and softmax."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..formulas import product, sliced
from ..graph import FORMATS
from .table import Context, Operand, host, require, rule


def _axes(x: Operand, dim: Any) -> tuple[int, ...]:
    """No axes means all of them."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted(map(x.axis, dims)))


def reduced(name: str, x: Operand, value: object, dim: Any, keepdim: bool, more: str = "") -> str:
    if not x.ndim:
        return f"{name}(reshape({value}, (1,)){more})"
    axes = _axes(x, dim)
    is_whole = len(axes) == x.ndim
    axis = "" if is_whole else f", axis={axes[0] if len(axes) == 1 else axes}"
    return f"{name}({value}{axis}{', keepdims=True' if keepdim else ''}{more})"


def _summed(
    name: str, c: Context, x: Operand, dim: Any = None, keepdim: bool = False, **_: Any
) -> str:
    return reduced(name, x, c.converted(x), dim, keepdim)


def _picked(name: str, c: Context, x: Operand, dim: Any = None, keepdim: bool = False) -> str:
    return reduced(name, x, f"{x} != 0" if name in ("any", "all") else x, dim, keepdim)


def _extreme(name: str, c: Context, x: Operand, *args: Any) -> list[str]:
    return [_picked(name, c, x, *args), _picked(f"arg{name}", c, x, *args)]


for _name in ("sum", "mean", "logsumexp"):
    rule(_name)(partial(_summed, _name))
for _name in ("any", "all", "argmax", "argmin"):
    rule(_name, rounds=False)(partial(_picked, _name))
for _name in ("max", "min"):
    rule(f"a{_name}", rounds=False)(partial(_picked, _name))
    rule(_name, rounds=False)(partial(_extreme, _name))
rule("_foreach_max", rounds=False)(lambda c, xs: [_picked("max", c, x) for x in xs])


@rule("aminmax", rounds=False)
def aminmax(c: Context, x: Operand, *, dim: Any = None, keepdim: bool = False) -> list[str]:
    return [_picked(name, c, x, dim, keepdim) for name in ("min", "max")]


def _spread(
    name: str,
    c: Context,
    x: Operand,
    dim: Any = None,
    *,
    correction: Any = None,
    keepdim: bool = False,
) -> list[str]:
    more = f", correction={1 if correction is None else correction}"
    return [reduced(name, x, x, dim, keepdim, more), reduced("mean", x, x, dim, keepdim)]


for _name in ("var", "std"):
    rule(f"{_name} {_name}_mean")(partial(_spread, _name))


@rule("linalg_vector_norm")
def norm(
    c: Context, x: Operand, ord: Any = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    if ord == 2:
        return reduced("norm", x, x, dim, keepdim)
    if math.isinf(ord):
        return c.let(
            reduced("max" if ord > 0 else "min", x, f"abs({x})", dim, keepdim), rounds=False
        )
    if ord in (0, 1):
        return reduced("sum", x, f"abs({x})" if ord else f"where({x} != 0, 1.0, 0.0)", dim, keepdim)
    return f"pow({reduced('sum', x, f'pow(abs({x}), {ord})', dim, keepdim)}, 1 / {ord})"


@rule("_foreach_norm")
def norms(c: Context, xs: list[Operand], ord: Any = 2, dtype: Any = None) -> list[Any]:
    return [norm(Context(c.graph, [output]), x, ord) for x, output in zip(xs, c.outputs)]


# The language has no product of many factors, so one is written out, up to this length.
LONGEST_PRODUCT = 256


@rule("prod")
def prod(c: Context, x: Operand, dim: int | None = None, keepdim: bool = False, **_: Any) -> str:
    is_whole = dim is None or not x.ndim
    length, axis = (x.size, 0) if is_whole else (x.shape[dim or 0], x.axis(dim or 0))
    require(0 < length <= LONGEST_PRODUCT, f"it has no definition for {length} factors")
    factors = c.let(f"reshape({x}, ({x.size},))", x.dtype, rounds=False) if is_whole else x
    return f"reshape({product(factors, length, axis)}, {c.shape})"


@rule("cumsum")
def cumsum(c: Context, x: Operand, dim: int, **_: Any) -> Any:
    return f"cumsum({c.converted(x)}, axis={dim})" if x.ndim else c.converted(x)


def _ranked(c: Context, x: Operand, dim: int, descending: bool, is_sorted: bool) -> list[Any]:
    """The values at the positions that NumPy's stable sort finds, with NaN as the largest."""
    if not x.ndim:
        return [x, c.positions(1)]

    def order(values: np.ndarray) -> np.ndarray:
        signed = -values.astype(np.float64) if descending else values
        return np.lexsort((signed, np.isnan(values) != descending), axis=dim)

    values, found, claimed = c.values(x), *map(host, c.outputs)
    chosen = order(values).take(range(c.shape[dim]), dim)
    if not is_sorted:
        chosen = np.take_along_axis(chosen, order(found).argsort(dim), dim)
    # Where the kernel's own position holds another value than it gave, that shows as a difference.
    claimed = claimed.clip(0, x.shape[dim] - 1)
    is_belied = (np.take_along_axis(values, claimed, dim) != found) & ~np.isnan(found)
    chosen = np.where(is_belied, claimed, chosen)
    return [f"take_along_axis({x}, {c.graph.constant(chosen)}, axis={dim})", c.positions(1)]


@rule("topk", rounds=False)
def topk(
    c: Context, x: Operand, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Any]:
    return _ranked(c, x, dim, largest, sorted)


@rule("sort", rounds=False)
def sort(c: Context, x: Operand, dim: int = -1, descending: bool = False, **_: Any) -> list[Any]:
    return _ranked(c, x, dim, descending, True)


@rule("histc")
def histc(c: Context, x: Operand, bins: int = 100, low: Any = 0, high: Any = 0) -> str:
    require(low != high, "it has no definition without a range")
    flat = c.let(f"reshape({x}, ({x.size},))", rounds=False)
    place = f"minimum(floor(({flat} - {low}) * {bins} / {high - low}), {bins - 1})"
    is_in = f"({flat} >= {low}) & ({flat} <= {high}) & ({place} == arange({bins})[:, None])"
    return f"sum(where({is_in}, {'1.0, 0.0' if c.dtype in FORMATS else '1, 0'}), axis=1)"


def _softmax(name: str, c: Context, x: Operand, dim: int, *_: Any) -> str:
    if not x.ndim:
        return f"{name}(reshape({x}, (1,)))[0]"
    return f"{name}({c.converted(x)}, axis={dim})"


rule("_softmax")(partial(_softmax, "softmax"))
rule("_log_softmax")(partial(_softmax, "log_softmax"))


@rule("_safe_softmax")
def safe_softmax(c: Context, x: Operand, dim: int, dtype: Any = None) -> str:
    is_hidden = reduced("all", x, f"{x} == -inf", dim, True)
    return f"where({is_hidden}, 0.0, {_softmax('softmax', c, x, dim)})"


@rule("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(
    c: Context, grad: Operand, x: Operand, target: Operand, weight: Operand | None, reduction: int,
    ignore_index: int, total_weight: Operand,
) -> str:  # fmt: skip
    axis, trailing = min(x.ndim - 1, 1), ", None" * max(x.ndim - 2, 0)
    wanted = sliced(target, axis, None) if x.ndim > 1 else target
    size = sliced(grad, axis, None) if grad.ndim else f"{grad}"
    size += f" / {total_weight}" if reduction == 1 else ""
    size += f" * {weight}[:{trailing}]" if weight else ""
    is_target = f"({wanted} == arange({x.shape[axis]})[:{trailing}]) & ({wanted} != {ignore_index})"
    return f"where({is_target}, -{size}, 0.0)"
