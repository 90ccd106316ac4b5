"""Convolution, pooling and resampling, forward and backward."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from ..graph import listed
from .table import Context, Operand, rule


def _each(value: Any, rank: int) -> tuple[int, ...]:
    values = (value,) if isinstance(value, int) else tuple(value)
    return values * rank if len(values) == 1 else values


def _windows(
    x: object, shape: Any, counts: Any, kernel: Any, stride: Any, padding: Any, dilation: Any,
    fill: float = 0.0,
) -> str:  # fmt: skip
    """`counts` windows along each of the last axes, with the kernel's axes after them."""
    lead = len(shape) - len(counts)
    widths, cuts = [(0, 0)] * lead, []
    for length, count, size, step, before, gap in zip(
        shape[lead:], counts, kernel, stride, padding, dilation
    ):
        span = (count - 1) * step + (size - 1) * gap + 1
        widths.append((before, max(span - before - length, 0)))
        cuts.append(f":{span}")
    text = f"pad({x}, {tuple(widths)}, value={fill}){listed(['...', *cuts])}"
    for axis, (size, step, gap) in enumerate(zip(kernel, stride, dilation), lead):
        text = f"windows({text}, {axis}, {size}, step={step}, dilation={gap})"
    return text


@rule("convolution _convolution")
def convolution(
    c: Context, x: Operand, weight: Operand, bias: Any, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int, *_: Any,
) -> str:  # fmt: skip
    rank = weight.ndim - 2
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    options |= {"output_padding": output_padding} if transposed else {}
    text = "".join(f", {name}={_each(value, rank)}" for name, value in options.items())
    text += f", groups={groups}" + (f", bias={bias}" if bias else "")
    return f"conv{'_transpose' if transposed else ''}{rank}d({x}, {weight}{text})"


@rule("convolution_backward")
def convolution_backward(
    c: Context, grad: Operand, x: Operand, weight: Operand, _: Any, stride: Any, padding: Any,
    dilation: Any, transposed: bool, __: Any, groups: int, wanted: Any,
) -> list[str]:  # fmt: skip
    rank, kernel = weight.ndim - 2, weight.shape[2:]
    stride, padding, dilation = (_each(it, rank) for it in (stride, padding, dilation))
    # A window slides over `large`, and `small` has an element for each.
    large, small = (grad, x) if transposed else (x, grad)
    geometry = zip(large.shape[2:], small.shape[2:], kernel, stride, padding, dilation)
    left_over = [n + 2 * p - (m - 1) * s - (k - 1) * d - 1 for n, m, k, s, p, d in geometry]
    by_x = convolution(
        c, grad, weight, None, stride, padding, dilation, not transposed, left_over, groups
    )
    if transposed:
        by_x += listed(f":{length}" for length in x.shape)

    def grouped(it: Operand) -> tuple[int, ...]:
        return (it.shape[0], groups, it.shape[1] // groups, *it.shape[2:])

    patches = f"reshape({large}, {grouped(large)})"
    patches = _windows(patches, grouped(large), small.shape[2:], kernel, stride, padding, dilation)
    at, tap = "xyz"[:rank], "uvw"[:rank]
    sums = f'"ngo{at},ngi{at}{tap}->goi{tap}", reshape({small}, {grouped(small)}), {patches}'
    by_bias = f"sum({grad}, axis={(0, *range(2, grad.ndim))})"
    return [by_x, f"reshape(einsum({sums}), {weight.shape})", by_bias]


def _max_pool(
    rank: int, c: Context, x: Operand, kernel: Any, stride: Any = (), padding: Any = 0,
    dilation: Any = 1, ceil_mode: bool = False,
) -> list[Any]:  # fmt: skip
    geometry = [_each(it, rank) for it in (kernel, stride or kernel, padding, dilation)]
    kernel, stride, padding, dilation = geometry
    patches = _windows(x, x.shape, c.shape[-rank:], kernel, stride, padding, dilation, -math.inf)
    return [f"max({patches}, axis={tuple(range(x.ndim, x.ndim + rank))})", c.positions(1)]


def _max_pool_backward(rank: int, c: Context, grad: Operand, x: Operand, *args: Any) -> str:
    planes = math.prod(x.shape[:-rank])
    index, source = (f"reshape({it}, {(planes, grad.size // planes)})" for it in (args[-1], grad))
    zeros = f"full({(planes, x.size // planes)}, 0.0)"
    return f"reshape(scatter_add({zeros}, {index}, {source}, axis=1), {x.shape})"


def _separable(c: Context, x: object, shape: Any, taps: list[Any]) -> str:
    """A linear map along each last axis in turn, given as sources, targets and any weights."""
    text, shape = f"{x}", list(shape)
    for axis, (sources, targets, weights) in enumerate(taps, len(shape) - len(taps)):
        terms = f"take({text}, {c.graph.constant(sources)}, axis={axis})"
        if weights is not None:
            terms += f" * {c.graph.constant(weights)}[:{', None' * (len(shape) - axis - 1)}]"
        shape[axis] = c.shape[axis]
        zeros = f"full({tuple(shape)}, 0.0)"
        text = f"scatter_add({zeros}, {c.graph.constant(targets)}, {terms}, axis={axis})"
    return text


def _boxes(c: Context, x: Operand, spans: list[Any], divisors: Any, is_backward: bool) -> str:
    """Averages over boxes, or their gradient. `spans` has each box's range on each last axis."""
    pairs = [np.array([(box, at) for box, span in enumerate(it) for at in span]).T for it in spans]
    divisor = c.graph.constant(divisors)
    if is_backward:
        return _separable(c, f"{x} / {divisor}", x.shape, [(box, at, None) for box, at in pairs])
    return f"{_separable(c, x, x.shape, [(at, box, None) for box, at in pairs])} / {divisor}"


def _volumes(spans: list[Any]) -> np.ndarray:
    return math.prod(
        np.ix_(*([len(span) for span in ranges] for ranges in spans)), start=np.array(1)
    )


def _avg_pool(rank: int, c: Context, **named: Any) -> str:
    x, grad = named["self"], named.get("grad_output")
    sizes = (named["kernel_size"], named["stride"] or named["kernel_size"], named["padding"])
    kernel, stride, padding = (_each(it, rank) for it in sizes)
    is_usual = named["count_include_pad"] and not (named["ceil_mode"] or named["divisor_override"])
    if is_usual and not grad and x.ndim == rank + 2:
        return f"avg_pool{rank}d({x}, kernel={kernel}, stride={stride}, padding={padding})"
    padded, inside = [], []
    counts = (grad or c).shape[-rank:]
    for length, count, size, step, pad in zip(x.shape[-rank:], counts, kernel, stride, padding):
        starts = range(-pad, count * step - pad, step)
        padded.append([range(at, min(at + size, length + pad)) for at in starts])
        inside.append([range(max(at, 0), min(at + size, length)) for at in starts])
    divisors = _volumes(padded if named["count_include_pad"] else inside)
    divisors = np.array(named["divisor_override"]) if named["divisor_override"] else divisors
    return _boxes(c, grad or x, inside, divisors, grad is not None)


def _adaptive_avg_pool(rank: int, c: Context, **named: Any) -> str:
    x, grad = named["self"], named.get("grad_output")
    spans = [
        [range(at * length // count, -(-(at + 1) * length // count)) for at in range(count)]
        for length, count in zip(x.shape[-rank:], (grad or c).shape[-rank:])
    ]
    return _boxes(c, grad or x, spans, _volumes(spans), grad is not None)


for _rank in (2, 3):
    _max, _avg = f"max_pool{_rank}d_with_indices", f"avg_pool{_rank}d"
    rule(_max, rounds=False)(partial(_max_pool, _rank))
    rule(f"{_max}_backward adaptive_max_pool{_rank}d_backward")(partial(_max_pool_backward, _rank))
    rule(f"{_avg} {_avg}_backward", by_name=True)(partial(_avg_pool, _rank))
    _names = f"_adaptive_{_avg} _adaptive_{_avg}_backward"
    rule(_names, by_name=True)(partial(_adaptive_avg_pool, _rank))


def _transposed(c: Context, grad: Operand, rank: int, forward: Any) -> str:
    """The gradient of a separable linear map, read off what `forward` makes of the unit vectors."""
    taps, dtype = [], torch.promote_types(grad.tensor.dtype, torch.float32)
    for axis, length in enumerate(c.shape[-rank:]):
        lengths = [length if other == axis else 1 for other in range(rank)]
        units = torch.eye(length, dtype=dtype, device="cpu").view(length, 1, *lengths)
        matrix = forward(units, axis).reshape(length, -1)
        targets, sources = matrix.nonzero().T
        weights = matrix[targets, sources]
        taps.append((sources, targets, None if (weights == 1).all() else weights))
    return _separable(c, grad, grad.shape, taps)


def _upsample_backward(name: str, c: Context, **named: Any) -> str:
    sizes = named["output_size"]
    scales = [named[it] for it in ("scales", "scales_d", "scales_h", "scales_w") if it in named]
    corners = [named["align_corners"]] if "align_corners" in named else []

    def forward(units: Any, axis: int) -> Any:
        size = [it if other == axis else 1 for other, it in enumerate(sizes)]
        scale = [it if other == axis else None for other, it in enumerate(scales)]
        return getattr(torch.ops.aten, name).default(units, size, *corners, *scale)

    return _transposed(c, named["grad_output"], len(sizes), forward)


def _replication_backward(c: Context, grad: Operand, _: Operand, widths: list[int]) -> str:
    rank = len(widths) // 2

    def forward(units: Any, axis: int) -> Any:
        own = [it if at // 2 == rank - 1 - axis else 0 for at, it in enumerate(widths)]
        return torch.nn.functional.pad(units, own, "replicate")

    return _transposed(c, grad, rank, forward)


_resamplers = [
    "upsample_linear1d",
    "upsample_bilinear2d",
    "upsample_bicubic2d",
    "upsample_trilinear3d",
]
for _rank in (1, 2, 3):
    rule(f"replication_pad{_rank}d_backward")(_replication_backward)
    _resamplers += [f"upsample_nearest{_rank}d", f"_upsample_nearest_exact{_rank}d"]
for _name in _resamplers:
    rule(f"{_name}_backward", by_name=True)(partial(_upsample_backward, _name))
