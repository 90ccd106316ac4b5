"""Gathers and scatters. Where the language has no word for one, NumPy works out its positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph import listed
from ..memory import gathered
from .elementwise import scaled
from .table import Context, Operand, require, rule


def _numbered(x: Operand) -> np.ndarray:
    return np.arange(x.size).reshape(x.shape)


def _key(c: Context, indices: list[Operand | None]) -> tuple[Any, ...]:
    def part(index: Operand | None) -> Any:
        if index is None:
            return slice(None)
        return c.values(index).astype(bool if index.dtype in ("bool", "uint8") else np.int64)

    return tuple(map(part, indices))


def _lone(indices: list[Operand | None]) -> tuple[int, Operand] | None:
    """The axis and the index, if one tensor of integers does all the indexing."""
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    return given[0] if len(given) == 1 and given[0][1].dtype in ("int32", "int64") else None


def _along(c: Context, x: Operand, dim: int, index: Operand) -> np.ndarray:
    """The positions in `x` that `gather` reads and `scatter` writes."""
    key = list(np.indices(index.shape or (1,), sparse=True))
    key[dim] = c.values(index)
    return np.atleast_1d(_numbered(x))[tuple(key)].reshape(index.shape)


def _corner(x: object, shape: tuple[int, ...]) -> str:
    return f"{x}{listed(f':{length}' for length in shape)}"


def _replaced(c: Context, x: Operand, targets: np.ndarray, source: Any, picks: Any) -> str:
    """`x`, with the elements `picks` of `source` put at `targets`."""
    if not isinstance(source, Operand):
        source, size = f"full((1,), {c.converted(source)})", 1
    else:
        size = source.size
    picks = np.broadcast_to(picks, targets.shape).ravel()
    positions = np.arange(x.size)
    positions[targets.ravel()] = x.size + picks
    winners = positions[targets.ravel()] - x.size
    if (winners != picks).any():
        values = c.values(source).ravel()
        is_settled = np.array_equal(values[winners], values[picks], equal_nan=True)
        require(is_settled, "it writes different values to one place, in no defined order")
    return gathered(c.graph, [(x, x.size), (source, size)], positions.reshape(x.shape))


def _added(c: Context, x: Operand, targets: np.ndarray, source: str) -> str:
    index = c.graph.constant(targets.ravel())
    flat = f"reshape({x}, ({x.size},)), {index}, reshape({source}, ({targets.size},))"
    return f"reshape(scatter_add({flat}), {x.shape})"


@rule("embedding", rounds=False)
def embedding(c: Context, weight: Operand, index: Operand, *_: Any) -> str:
    return f"take({weight}, {index})"


@rule("index_select", rounds=False)
def index_select(c: Context, x: Operand, dim: int, index: Operand) -> Any:
    return f"take({x}, reshape({index}, ({index.size},)), axis={dim})" if x.ndim else x


@rule("take", rounds=False)
def take(c: Context, x: Operand, index: Operand) -> str:
    return f"take(reshape({x}, ({x.size},)), {index})"


@rule("gather", rounds=False)
def gather(c: Context, x: Operand, dim: int, index: Operand, **_: Any) -> str:
    if x.ndim and x.ndim == index.ndim:
        shape = (*index.shape[: x.axis(dim)], x.shape[dim], *index.shape[x.axis(dim) + 1 :])
        return (
            f"take_along_axis({x if shape == x.shape else _corner(x, shape)}, {index}, axis={dim})"
        )
    return gathered(c.graph, [(x, x.size)], _along(c, x, dim, index))


@rule("index _unsafe_index", rounds=False)
def index(c: Context, x: Operand, indices: list[Operand | None]) -> str:
    if lone := _lone(indices):
        return f"take({x}, {lone[1]}, axis={lone[0]})"
    return gathered(c.graph, [(x, x.size)], np.asarray(_numbered(x)[_key(c, indices)]))


@rule("masked_select", rounds=False)
def masked_select(c: Context, x: Operand, mask: Operand) -> str:
    positions, chosen = np.broadcast_arrays(_numbered(x), c.values(mask))
    return gathered(c.graph, [(x, x.size)], positions[chosen])


@rule("nonzero unique_dim _unique2 unique_consecutive bincount", rounds=False)
@rule("searchsorted bucketize repeat_interleave.Tensor", rounds=False)
def discrete(c: Context, *args: Any, **kwargs: Any) -> list[Any]:
    """Positions and counts involve no rounding, so those that the reference found will do."""
    for operand in (*args, *kwargs.values()):
        if isinstance(operand, Operand):
            c.graph.reveal(operand.term)
    return [None if it.is_floating_point() else c.positions(at) for at, it in enumerate(c.outputs)]


@rule("index_put _index_put_impl _unsafe_index_put", rounds=False)
def index_put(
    c: Context, x: Operand, indices: list[Any], values: Operand, accumulate: bool = False, *_: Any
) -> Any:
    if accumulate and (lone := _lone(indices)):
        axis, at = lone
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        source = f"broadcast_to({values}, {(*before, *at.shape, *after)})"
        source = f"reshape({source}, {(*before, at.size, *after)})"
        flat = f"reshape({at}, ({at.size},)) % {x.shape[axis]}"
        return c.let(f"scatter_add({x}, {flat}, {source}, axis={axis})")
    targets = np.asarray(_numbered(x)[_key(c, indices)])
    shape = values.shape[max(values.ndim - targets.ndim, 0) :]
    if accumulate:
        source = f"broadcast_to(reshape({values}, {shape}), {targets.shape})"
        return c.let(_added(c, x, targets, source))
    return _replaced(c, x, targets, values, _numbered(values).reshape(shape))


@rule("index_copy", rounds=False)
def index_copy(c: Context, x: Operand, dim: int, index: Operand, source: Operand) -> str:
    targets = np.atleast_1d(_numbered(x)).take(c.values(index).ravel(), dim)
    return _replaced(c, x, targets, source, _numbered(source).reshape(targets.shape))


@rule("index_add")
def index_add(
    c: Context, x: Operand, dim: int, index: Operand, source: Operand, *, alpha: Any = 1
) -> str:
    if not x.ndim:
        return f"{x} + {scaled(alpha, source)}"
    flat = f"reshape({index}, ({index.size},))"
    return f"scatter_add({x}, {flat}, {scaled(alpha, source)}, axis={dim})"


@rule("masked_scatter", rounds=False)
def masked_scatter(c: Context, x: Operand, mask: Operand, source: Operand) -> str:
    require(x.shape == c.shape, "it has no definition for a mask larger than its tensor")
    targets = np.flatnonzero(np.broadcast_to(c.values(mask), x.shape))
    return _replaced(c, x, targets, source, np.arange(targets.size))


@rule("masked_scatter_backward", rounds=False)
def masked_scatter_backward(c: Context, grad: Operand, mask: Operand, _: Any) -> str:
    chosen = np.flatnonzero(np.broadcast_to(c.values(mask), grad.shape))
    positions = np.full(c.shape, grad.size)
    positions.flat[: chosen.size] = chosen
    return gathered(c.graph, [(grad, grad.size), ("0.0", 1)], positions)


@rule("scatter", rounds=False)
def scatter(
    c: Context, x: Operand, dim: int, index: Operand, source: Any, *, reduce: str | None = None
) -> Any:
    if reduce:
        require(reduce == "add", f"it has no definition for the reduction {reduce}")
        return c.let(scatter_add(c, x, dim, index, source))
    if not index.size:
        return x
    is_tensor = isinstance(source, Operand) and source.ndim
    picks = _numbered(source)[tuple(map(slice, index.shape))] if is_tensor else 0
    return _replaced(c, x, _along(c, x, dim, index), source, picks)


@rule("scatter_add")
def scatter_add(c: Context, x: Operand, dim: int, index: Operand, source: Any) -> Any:
    if not index.size:
        return x
    if not isinstance(source, Operand) or not source.ndim:
        source = f"broadcast_to({source}, {index.shape})"
    elif source.shape != index.shape:
        source = _corner(source, index.shape)
    others = [axis for axis in range(x.ndim) if axis != x.axis(dim)]
    if x.ndim == index.ndim > 0 and all(x.shape[axis] == index.shape[axis] for axis in others):
        return f"scatter_add({x}, {index}, {source}, axis={dim})"
    return _added(c, x, _along(c, x, dim, index), source)


@rule("scatter_reduce")
def scatter_reduce(
    c: Context, x: Operand, dim: int, index: Operand, source: Operand, reduce: str, *,
    include_self: bool = True,
) -> Any:  # fmt: skip
    require(reduce == "sum" and include_self, f"it has no definition for the reduction {reduce}")
    return scatter_add(c, x, dim, index, source)
