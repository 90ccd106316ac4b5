"""Each library's entries for products, reductions, elementwise operations and selections."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .library import DTYPES, Array, Entry, Refusal, Table


def transposed(x: Array, wanted: bool) -> Array:
    return x.swapaxes(-1, -2) if wanted and x.ndim > 1 else x


def scaled(product: Array, c: Array, alpha: float, beta: float) -> Array:
    """As in BLAS, c is not read when beta is 0."""
    product = product if alpha == 1 else alpha * product
    return product if c is None or beta == 0 else product + (c if beta == 1 else beta * c)


def matmul(
    _: Any,
    a: Array,
    b: Array,
    c: Array,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> Array:
    return scaled(transposed(a, transpose_a) @ transposed(b, transpose_b), c, alpha, beta)


def torch_matmul(
    torch: Any,
    a: Array,
    b: Array,
    c: Array,
    alpha: float,
    beta: float,
    transpose_a: bool,
    transpose_b: bool,
) -> Array:
    a, b = transposed(a, transpose_a), transposed(b, transpose_b)
    if c is not None and a.ndim == b.ndim and a.shape[:-2] == b.shape[:-2] and a.ndim in (2, 3):
        return (torch.addmm if a.ndim == 2 else torch.baddbmm)(c, a, b, alpha=alpha, beta=beta)
    return scaled(a @ b, c, alpha, beta)


def binary(function: Callable[[Array, Array], Array]) -> Entry:
    return lambda _, a, b: function(a, b)


def reduction(method: str) -> Entry:
    """An array's method that takes one axis, or a tuple of them."""

    def entry(_: Any, x: Array, axis: list[int] | None, keepdims: bool) -> Array:
        if axis is None:
            return getattr(x, method)()
        if not axis:
            x, axis = x[..., None], [-1]
        return getattr(x, method)(axis[0] if len(axis) == 1 else tuple(axis))

    return entry


def position(method: str) -> Entry:
    """An array's method that takes only one axis, so several are first merged."""

    def entry(module: Any, x: Array, axis: list[int] | None, keepdims: bool) -> Array:
        if axis is not None and len(axis) > 1:
            if module.__name__ == "scipy":
                raise Refusal(f"SciPy's {method} takes one axis or all of them")
            kept = x.ndim - len(axis)
            chosen = sorted(one % x.ndim for one in axis)
            x = getattr(module, "numpy", module).moveaxis(x, chosen, list(range(kept, x.ndim)))
            x, axis = x.reshape(*x.shape[:kept], -1), [-1]
        return reduction(method)(module, x, axis, keepdims)

    return entry


def numpy_sort(np: Any, x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    indices = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, indices, axis), indices


def numpy_topk(np: Any, x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    first = x.shape[axis] - k if largest else 0
    chosen = np.argpartition(x, first if largest and k else k - 1, axis).take(
        range(first, first + k), axis
    )
    order = np.argsort(np.take_along_axis(x, chosen, axis), axis, kind="stable")
    indices = np.take_along_axis(chosen, np.flip(order, axis) if largest else order, axis)
    return np.take_along_axis(x, indices, axis), indices


def jax_sort(jax: Any, x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    return jax.numpy.sort(x, axis, descending=descending), jax.numpy.argsort(
        x, axis, descending=descending
    )


def jax_topk(jax: Any, x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    values, indices = jax.lax.top_k((x if largest else -x).swapaxes(axis, -1), k)
    return (values if largest else -values).swapaxes(axis, -1), indices.swapaxes(axis, -1)


def scipy_matmul(
    scipy: Any, a: Array, b: Array, transpose_a: bool, transpose_b: bool, **scales: Any
) -> Array:
    if (transpose_a and a.ndim > 2) or (transpose_b and b.ndim > 2):
        raise Refusal("the scipy backend cannot transpose a batch of matrices")
    return scaled((a.T if transpose_a else a) @ (b.T if transpose_b else b), **scales)


COMMON: Table = {
    "matmul": matmul,
    "dot": lambda _, a, b: a.dot(b),
    "sum": reduction("sum"),
    "mean": reduction("mean"),
    "add": binary(operator.add),
    "sub": binary(operator.sub),
    "mul": binary(operator.mul),
    "div": binary(operator.truediv),
    "sqrt": lambda module, x: module.sqrt(x),
    "cast": lambda _, x, to: x.astype(DTYPES[to]) if to else x,
    "max": reduction("max"),
    "min": reduction("min"),
    "argmax": position("argmax"),
    "argmin": position("argmin"),
}

NUMPY: Table = {**COMMON, "topk": numpy_topk, "sort": numpy_sort}

# These take at least one sparse array.
SCIPY: Table = {
    **COMMON,
    "matmul": scipy_matmul,
    "dot": binary(operator.matmul),
    "sqrt": lambda _, x: x.sqrt(),
}

TORCH: Table = {
    **COMMON,
    "matmul": torch_matmul,
    "cast": lambda torch, x, to: x.to(getattr(torch, DTYPES[to])) if to else x,
    "max": reduction("amax"),
    "min": reduction("amin"),
    "topk": lambda _, x, k, axis, largest: x.topk(k, axis, largest),
    "sort": lambda _, x, axis, descending: x.sort(dim=axis, descending=descending),
}

JAX: Table = {
    **COMMON,
    "sqrt": lambda jax, x: jax.numpy.sqrt(x),
    "topk": jax_topk,
    "sort": jax_sort,
}
