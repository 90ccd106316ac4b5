"""Matrix products."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ..graph import listed
from .table import Context, Operand, require, rule


@rule("mm bmm mv _int_mm")
def mm(c: Context, a: Operand, b: Operand, out_dtype: Any = None) -> str:
    return f"{a} @ {b}"


@rule("dot vdot")
def dot(c: Context, a: Operand, b: Operand) -> str:
    return f"dot({a}, {b})"


@rule("addmm baddbmm addmv")
def addmm(
    c: Context, bias: Operand, a: Operand, b: Operand, out_dtype: Any = None, *, beta: Any = 1,
    alpha: Any = 1,
) -> str:  # fmt: skip
    scale = "" if alpha == 1 else f", alpha={alpha}"
    if beta == 0:
        return f"matmul({a}, {b}{scale})"
    return f"matmul({a}, {b}, c={bias}{scale}{'' if beta == 1 else f', beta={beta}'})"


@rule("addbmm")
def addbmm(
    c: Context, bias: Operand, a: Operand, b: Operand, *, beta: Any = 1, alpha: Any = 1
) -> str:
    # PyTorch stores the running total after each matrix of the batch.
    total: Any = c.let(f"{beta} * {bias}") if beta else f"full({c.shape}, 0.0)"
    for at in range(a.shape[0]):
        total = c.let(f"matmul({a}[{at}], {b}[{at}], c={total}, alpha={alpha})")
    return f"broadcast_to({total}, {c.shape})"


@rule("_grouped_mm")
def grouped_mm(
    c: Context, a: Operand, b: Operand, offsets: Any = None, bias: Any = None, out_dtype: Any = None
) -> str:
    """The offsets cut the axis that the matrices do not share with a stack, or else the summed one."""
    require(bias is None, "it has no definition with a bias")
    if offsets is None:
        return f"{a} @ {b}"
    ends = [0, *c.values(offsets).tolist()]
    groups = [(at, f"{start}:{end}") for at, (start, end) in enumerate(pairwise(ends))]
    filled = [(at, span) for at, span in groups if ends[at] < ends[at + 1]]
    if a.ndim == b.ndim:
        products = {at: f"{a}[:, {span}] @ {b}[{span}]" for at, span in filled}
        return f"stack({listed(products.get(at, f'full({c.shape[1:]}, 0.0)') for at, _ in groups)})"
    axis = 0 if a.ndim == 2 else 1
    require(ends[-1] == c.shape[axis], "its offsets leave part of the result unwritten")
    form = "{a}[{span}] @ {b}[{at}]" if axis == 0 else "{a}[{at}] @ {b}[:, {span}]"
    parts = (form.format(a=a, b=b, at=at, span=span) for at, span in filled)
    return f"concat({listed(parts)}, axis={axis})"
