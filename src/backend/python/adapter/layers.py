"""Each library's entries for the layers of a model. `library.Entry` gives their form.

No library is imported here, since any may be missing: an entry is handed its own.
"""

from __future__ import annotations

import importlib
import math
from typing import Any

from .library import Array, Entry, Refusal, Table

Pair = list[int]


def function(name: str, within: str | None = None) -> Entry:
    """A function that takes `x`, then the operation's parameters in their order."""

    def entry(module: Any, x: Array, **parameters: Any) -> Array:
        home = importlib.import_module(within) if within else module
        return getattr(home, name)(x, *parameters.values())

    return entry


def spread(method: str, keyword: str) -> Entry:
    """An array's `var` or `std`, whose correction has this keyword."""

    def entry(_: Any, x: Array, axis: list[int] | None, keepdims: bool, correction: float) -> Array:
        if axis == []:
            x, axis = x[..., None], [-1]
        whole = int(correction) if correction == int(correction) else correction
        return getattr(x, method)(axis and tuple(axis), **{keyword: whole})

    return entry


def normalised_axes(x: Array, axis: int | None, *affine: Array) -> tuple[int, ...]:
    """Those from `axis` on; by default the weight's, or the last."""
    own = next((array.ndim for array in affine if array is not None), 1)
    return tuple(range((-own if axis is None else axis) % x.ndim, x.ndim))


def pair(values: Pair) -> Pair:
    return values * 2 if len(values) == 1 else values


def coordinates(np: Any, x: Array, index: Array, src: Array, axis: int) -> tuple[Any, Array]:
    """Where each element of `src` goes, and the part of it that the index covers."""
    if index.ndim < src.ndim:
        return (slice(None),) * (axis % x.ndim) + (index.astype("int64"),), src
    places = list(np.indices(index.shape, sparse=True))
    places[axis] = index.astype("int64")
    return tuple(places), src[tuple(map(slice, index.shape))]


def numpy_scatter_add(np: Any, x: Array, index: Array, src: Array, axis: int) -> Array:
    result = x.copy()
    np.add.at(result, *coordinates(np, x, index, src, axis))
    return result


def scipy_conv2d(
    _: Any,
    x: Array,
    weight: Array,
    bias: Array,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
) -> Array:
    """`signal.correlate` of each image with each filter, summed directly."""
    np, signal = (importlib.import_module("numpy"), importlib.import_module("scipy.signal"))
    if pair(dilation) != [1, 1]:
        raise Refusal("SciPy's correlate has no dilation")
    margins = [(0, 0), *padding_of(padding, x, weight, stride, dilation)]
    (down, across), channels = pair(stride), weight.shape[1]

    def plane(image: Array, number: int) -> Array:
        group = image[number // (len(weight) // groups) * channels :][:channels]
        return signal.correlate(group, weight[number], "valid", "direct")[0, ::down, ::across]

    images = [np.pad(image, margins) for image in x.reshape(-1, *x.shape[-3:])]
    result = np.array([[plane(image, n) for n in range(len(weight))] for image in images])
    result = result if bias is None else result + bias[:, None, None]
    return result if x.ndim == 4 else result[0]


def padding_of(
    padding: Pair | str, x: Array, weight: Array, stride: Pair, dilation: Pair
) -> list[tuple[int, int]]:
    """What goes before and after each axis of an image."""
    if not isinstance(padding, str):
        ends = padding if len(padding) == 4 else [end for end in pair(padding) for _ in "ab"]
        return [(ends[0], ends[1]), (ends[2], ends[3])]
    axes = zip(x.shape[-2:], weight.shape[2:], pair(stride), pair(dilation), strict=True)
    spans = [max((taps - 1) * gap - (size - 1) % step, 0) for size, taps, step, gap in axes]
    return [(span // 2, span - span // 2) if padding == "same" else (0, 0) for span in spans]


def plain(attention: Entry) -> Entry:
    """Attention without the parameters that the libraries' functions lack."""

    def entry(
        module: Any, align: str, window: int | None, softcap: float | None, **rest: Any
    ) -> Any:
        if (align, window, softcap) != ("start", None, None):
            raise Refusal("this library's attention has no `align`, `window` or `softcap`")
        return attention(module, **rest)

    return entry


def torch_norm(name: str) -> Entry:
    def entry(torch: Any, x: Array, eps: float | None, axis: int | None, **affine: Array) -> Array:
        shape = [x.shape[one] for one in normalised_axes(x, axis, *affine.values())]
        given = {} if eps is None else {"eps": eps}
        return getattr(torch.nn.functional, name)(x, shape, **affine, **given)

    return entry


def torch_attention(
    torch: Any, q: Array, k: Array, v: Array, mask: Array, scale: float | None, causal: bool
) -> Array:
    if mask is not None:
        is_bias = mask.is_floating_point()
        mask = torch.atleast_2d(mask.to(q.dtype if is_bias else torch.bool))
        if causal:
            # Not every kernel takes both.
            seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
            mask, causal = (mask.where(seen, -math.inf) if is_bias else mask & seen, False)
    grouped = min(q.ndim, k.ndim) > 2 and q.shape[-3] > k.shape[-3]
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=scale, **{"enable_gqa": True} if grouped else {}
    )


def torch_conv2d(torch: Any, x: Array, padding: Pair | str, **rest: Any) -> Array:
    rest |= {key: pair(rest[key]) for key in ("stride", "dilation")}
    rows, columns = padding_of(padding, x, rest["weight"], rest["stride"], rest["dilation"])
    if (rows[0], columns[0]) != (rows[1], columns[1]):
        x, rows, columns = torch.nn.functional.pad(x, (*columns, *rows)), (0, 0), (0, 0)
    return torch.nn.functional.conv2d(x, padding=(rows[0], columns[0]), **rest)


def torch_scatter_add(_: Any, x: Array, index: Array, src: Array, axis: int) -> Array:
    return (x.index_add if index.ndim < src.ndim else x.scatter_add)(axis, index.long(), src)


def jax_layer_norm(
    jax: Any, x: Array, weight: Array, bias: Array, eps: float | None, axis: int | None
) -> Array:
    """`standardize` is given the variance, since its own default is the one-pass formula."""
    axes = normalised_axes(x, axis, weight, bias)
    given = {} if eps is None else {"epsilon": eps}
    result = jax.nn.standardize(x, axes, variance=x.var(axes, keepdims=True), **given)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def jax_attention(
    jax: Any, q: Array, k: Array, v: Array, mask: Array, scale: float | None, causal: bool
) -> Array:
    np = jax.numpy
    if max(q.ndim, k.ndim, v.ndim) > 4:
        raise Refusal("JAX's attention takes one batch axis")
    is_bias = mask is not None and np.issubdtype(mask.dtype, np.floating)
    bias, seen = (mask, None) if is_bias or mask is None else (None, mask != 0)
    rank, (q, k, v) = (max(q.ndim, k.ndim, v.ndim), (x[(None,) * (4 - x.ndim)] for x in (q, k, v)))
    if q.dtype in (np.float32, np.bfloat16) and k.shape == v.shape and len(q) == len(k):
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        result = jax.nn.dot_product_attention(q, k, v, bias, seen, scale=scale, is_causal=causal)
        return result.swapaxes(1, 2)[(0,) * (4 - rank)]
    # That function takes its softmax in f32 even for f64, cannot be compiled for f16 on a CPU, and
    # needs k and v of one shape.
    k, v = (x.repeat(max(q.shape[1] // x.shape[1], 1), 1) for x in (k, v))
    wide = np.promote_types(q.dtype, np.float32)
    scores = np.matmul(q, k.swapaxes(2, 3), preferred_element_type=wide)
    scores *= q.shape[3] ** -0.5 if scale is None else scale
    scores = scores if bias is None else scores + bias.astype(scores.dtype)
    for visible in (seen, np.tri(*scores.shape[2:], dtype=bool) if causal else None):
        scores = scores if visible is None else np.where(visible, scores, -math.inf)
    return (jax.nn.softmax(scores).astype(v.dtype) @ v)[(0,) * (4 - rank)]


def jax_conv2d(
    jax: Any,
    x: Array,
    weight: Array,
    bias: Array,
    stride: Pair,
    padding: Pair | str,
    dilation: Pair,
    groups: int,
) -> Array:
    result = jax.lax.conv_general_dilated(
        x.reshape(-1, *x.shape[-3:]),
        weight,
        pair(stride),
        padding_of(padding, x, weight, stride, dilation),
        rhs_dilation=pair(dilation),
        feature_group_count=groups,
    )
    result = result if bias is None else result + bias[:, None, None]
    return result if x.ndim == 4 else result[0]


def jax_scatter_add(jax: Any, x: Array, index: Array, src: Array, axis: int) -> Array:
    places, values = coordinates(jax.numpy, x, index, src, axis)
    return x.at[places].add(values)


ELEMENTARY = ("exp", "log", "tanh", "cumsum")
SOFTMAXES = ("softmax", "log_softmax")

NUMPY: Table = {
    **{name: function(name) for name in ELEMENTARY},
    **{name: spread(name, "ddof") for name in ("var", "std")},
    "scatter_add": numpy_scatter_add,
}

# These take dense NumPy arrays.
SCIPY: Table = {
    **{name: function(name, "scipy.special") for name in SOFTMAXES},
    "conv2d": scipy_conv2d,
}

TORCH: Table = {
    **{name: function(name) for name in ELEMENTARY + SOFTMAXES},
    **{name: spread(name, "correction") for name in ("var", "std")},
    **{name: torch_norm(name) for name in ("layer_norm", "rms_norm")},
    "attention": plain(torch_attention),
    "conv2d": torch_conv2d,
    "scatter_add": torch_scatter_add,
}

# These run under `jax.jit`, with the inputs traced and the parameters fixed.
JAX: Table = {
    **{name: function(name, "jax.numpy") for name in ELEMENTARY},
    **{name: function(name, "jax.nn") for name in SOFTMAXES},
    **{name: spread(name, "ddof") for name in ("var", "std")},
    "layer_norm": jax_layer_norm,
    "attention": plain(jax_attention),
    "conv2d": jax_conv2d,
    "scatter_add": jax_scatter_add,
}
