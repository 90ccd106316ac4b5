"""Views, copies, conversions and new tensors."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

from ..formulas import sliced
from ..graph import FORMATS, listed
from .table import Context, Operand, rule


@rule("alias detach clone lift_fresh lift_fresh_copy alias_copy detach_copy _to_copy", rounds=False)
def same(c: Context, x: Operand, **_: Any) -> Any:
    return c.converted(x)


@rule("copy", rounds=False)
def copy(c: Context, _: Operand, source: Any, non_blocking: bool = False) -> Any:
    if isinstance(source, Operand) and source.shape == c.shape:
        return c.converted(source)
    return fill(c, _, source)


@rule("fill full full_like", rounds=False)
def fill(c: Context, _: Any, value: Any, **__: Any) -> str:
    if isinstance(value, Operand):
        return f"broadcast_to({c.converted(value)}, {c.shape})"
    return f"full({c.shape}, {c.converted(value)})"


@rule("new_full", rounds=False)
def new_full(c: Context, _: Operand, size: Any, value: Any, **__: Any) -> str:
    return fill(c, size, value)


@rule("scalar_tensor", rounds=False)
def scalar_tensor(c: Context, value: Any, **_: Any) -> str:
    return f"{c.converted(value)}"


@rule("zero zeros zeros_like new_zeros _efficientzerotensor", rounds=False)
def zeros(c: Context, *_: Any, **__: Any) -> str:
    return fill(c, None, 0)


@rule("ones ones_like new_ones", rounds=False)
def ones(c: Context, *_: Any, **__: Any) -> str:
    return fill(c, None, 1)


@rule("arange", by_name=True)
def arange(c: Context, start: Any = 0, step: Any = 1, **_: Any) -> Any:
    text = f"arange({c.shape[0]})"
    text = text if (start, step) == (0, 1) else f"{start} + {step} * {text}"
    if c.dtype in FORMATS and isinstance(start + step, int):
        return c.graph.convert(c.let(text, "int64"), c.dtype)
    return text


@rule("view.default _unsafe_view _reshape_alias squeeze unsqueeze", rounds=False)
def reshape(c: Context, x: Operand, *_: Any) -> Any:
    return x if x.shape == c.shape else f"reshape({x}, {c.shape})"


@rule("expand", rounds=False)
def expand(c: Context, x: Operand, *_: Any, **__: Any) -> Any:
    return x if x.shape == c.shape else f"broadcast_to({x}, {c.shape})"


@rule("t", rounds=False)
def t(c: Context, x: Operand) -> Any:
    return f"{x}.T" if x.ndim == 2 else x


@rule("transpose", rounds=False)
def transpose(c: Context, x: Operand, a: int, b: int) -> Any:
    return f"swapaxes({x}, {x.axis(a)}, {x.axis(b)})" if x.ndim else x


@rule("permute", rounds=False)
def permute(c: Context, x: Operand, dims: list[int]) -> Any:
    return f"transpose({x}, {tuple(map(x.axis, dims))})" if x.ndim else x


@rule("select", rounds=False)
def select(c: Context, x: Operand, dim: int, index: int) -> str:
    return sliced(x, x.axis(dim), index)


@rule("slice", rounds=False)
def part(
    c: Context, x: Operand, dim: int = 0, start: Any = 0, end: Any = None, step: int = 1
) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    text = f"{start}:{end}" if step == 1 else f"{start}:{end}:{step}"
    return x if x.shape == c.shape else sliced(x, x.axis(dim), text)


@rule("split split_with_sizes unsafe_split unsafe_split_with_sizes", rounds=False)
def split(c: Context, x: Operand, _: Any, dim: int = 0) -> list[str]:
    ends = [0, *accumulate(output.shape[dim] for output in c.outputs)]
    return [sliced(x, x.axis(dim), f"{start}:{end}") for start, end in pairwise(ends)]


@rule("unbind", rounds=False)
def unbind(c: Context, x: Operand, dim: int = 0) -> list[str]:
    return [select(c, x, dim, index) for index in range(x.shape[dim])]


@rule("unfold", rounds=False)
def unfold(c: Context, x: Operand, dim: int, size: int, step: int) -> str:
    return f"windows({x}, {x.axis(dim)}, {size}, step={step})" if x.ndim else reshape(c, x)


@rule("cat", rounds=False)
def cat(c: Context, parts: list[Operand], dim: int = 0) -> str:
    parts = [part for part in parts if part.size]
    return f"concat({listed(map(c.converted, parts))}, axis={dim})" if parts else zeros(c)


@rule("stack", rounds=False)
def stack(c: Context, parts: list[Operand], dim: int = 0) -> str:
    return f"stack({listed(map(c.converted, parts))}, axis={dim})"


@rule("flip", rounds=False)
def flip(c: Context, x: Operand, dims: list[int]) -> str:
    text = f"{x}"
    for dim in dims if x.ndim else ():
        text = f"flip({text}, {dim})"
    return text


@rule("repeat", rounds=False)
def repeat(c: Context, x: Operand, counts: list[int]) -> str:
    shape = (1,) * (len(counts) - x.ndim) + x.shape
    thin = tuple(length for it in shape for length in (1, it))
    wide = tuple(length for pair in zip(counts, shape) for length in pair)
    return f"reshape(broadcast_to(reshape({x}, {thin}), {wide}), {c.shape})"


@rule("constant_pad_nd", rounds=False)
def pad(c: Context, x: Operand, widths: list[int], value: Any = 0) -> str:
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[-2::-2], widths[::-2]))
    grown = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    text = f"pad({x}, {grown}, value={c.converted(value)})"
    if min(widths, default=0) < 0:
        cuts = [(max(-before, 0), length) for (before, _), length in zip(pairs, c.shape)]
        text += listed(f"{start}:{start + length}" for start, length in cuts)
    return text


@rule("slice_backward", rounds=False)
def slice_backward(
    c: Context, grad: Operand, _: Any, dim: int, start: int, end: int, step: int
) -> str:
    kept, widths = range(c.shape[dim])[start:end:step], [(0, 0)] * len(c.shape)
    if not kept:
        return zeros(c)
    axis, text = grad.axis(dim), f"{grad}"
    if step > 1:
        gaps = (*widths[: axis + 1], (0, step - 1), *widths[axis + 1 :])
        spread = (*c.shape[:axis], len(kept) * step, *c.shape[axis + 1 :])
        text = f"reshape(pad({sliced(grad, axis + 1, None)}, {gaps}), {spread})"
        text = sliced(text, axis, f":{kept[-1] - kept[0] + 1}")
    widths[axis] = (kept[0], c.shape[dim] - kept[-1] - 1)
    return f"pad({text}, {tuple(widths)})"


@rule("select_backward", rounds=False)
def select_backward(c: Context, grad: Operand, _: Any, dim: int, index: int) -> str:
    axis, index, widths = dim % len(c.shape), index % c.shape[dim], [(0, 0)] * len(c.shape)
    widths[axis] = (index, c.shape[dim] - index - 1)
    return f"pad({sliced(grad, axis, None)}, {tuple(widths)})"


@rule("tril", rounds=False)
def tril(c: Context, x: Operand, diagonal: int = 0) -> str:
    return f"tril({x}, k={diagonal})"


@rule("triu", rounds=False)
def triu(c: Context, x: Operand, diagonal: int = 0) -> str:
    return f"triu({x}, k={diagonal})"
