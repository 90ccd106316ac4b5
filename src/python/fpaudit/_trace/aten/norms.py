"""Normalisation layers, with the statistics that they save for their backward."""

from __future__ import annotations

from typing import Any

import torch

from ..graph import rounded
from .table import SCRATCH, Context, Operand, rule


def _given(**operands: Any) -> str:
    return "".join(f", {name}={value}" for name, value in operands.items() if value is not None)


def _statistics(x: object, axes: object, eps: float, shape: Any) -> list[str]:
    """The mean and the reciprocal of the deviation."""
    spread = f"rsqrt(var({x}, axis={axes}, correction=0) + {eps})"
    return [f"reshape({it}, {tuple(shape)})" for it in (f"mean({x}, axis={axes})", spread)]


@rule("native_layer_norm")
def layer_norm(c: Context, x: Operand, shape: Any, weight: Any, bias: Any, eps: float) -> list[str]:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    layer = f"layer_norm({x}{_given(weight=weight, bias=bias, eps=eps, axis=axes[0])})"
    return [layer, *_statistics(x, axes, eps, c.outputs[1].shape)]


@rule("_fused_rms_norm")
def rms_norm(c: Context, x: Operand, shape: Any, weight: Any, eps: float | None) -> list[str]:
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.tensor.dtype, torch.float32)).eps
    scale = f"rsqrt(mean(square({x}), axis={axes}) + {eps})"
    layer = f"rms_norm({x}{_given(weight=weight, eps=eps, axis=axes[0])})"
    return [layer, f"reshape({scale}, {tuple(c.outputs[1].shape)})"]


@rule("native_group_norm")
def group_norm(
    c: Context,
    x: Operand,
    weight: Any,
    bias: Any,
    batch: int,
    _: int,
    __: int,
    groups: int,
    eps: float,
) -> list[str]:
    grouped = f"reshape({x}, {(batch, groups, x.size // max(batch * groups, 1))})"
    layer = f"group_norm({x}{_given(weight=weight, bias=bias, groups=groups, eps=eps)})"
    return [layer, *_statistics(grouped, 2, eps, (batch, groups))]


@rule("_weight_norm_interface_backward")
def weight_norm_backward(
    c: Context, grad: Operand, v: Operand, g: Operand, norms: Operand, dim: int
) -> list[str]:
    axes = tuple(axis for axis in range(v.ndim) if axis != v.axis(dim))
    along = c.let(f"sum({grad} * {v}, axis={axes}, keepdims=True)", norms.dtype)
    by_v = f"{g} / {norms} * ({grad} - {v} * {along} / square({norms}))"
    return [by_v, f"{along} / {norms}"]


@rule("native_batch_norm _native_batch_norm_legit.default cudnn_batch_norm miopen_batch_norm")
def batch_norm(
    c: Context, x: Operand, weight: Any, bias: Any, mean: Any, var: Any, training: bool,
    momentum: float, eps: float,
) -> list[Any]:  # fmt: skip
    running = [it for it in (mean, var) if it is not None]
    workspace = [SCRATCH] * (len(c.outputs) - 3 - len(running))
    if not training:
        layer = f"batch_norm({x}{_given(weight=weight, bias=bias, mean=mean, var=var, eps=eps)})"
        return [layer, SCRATCH, SCRATCH, *workspace, *(it.term for it in running)]
    axes = (0, *range(2, x.ndim))
    seen = [(mean, f"mean({x}, axis={axes})"), (var, f"var({x}, axis={axes}, correction=1)")]
    updated = [f"{momentum} * {new} + (1 - {momentum}) * {old}" for old, new in seen if old]
    layer = f"batch_norm({x}{_given(weight=weight, bias=bias, eps=eps)})"
    statistics = _statistics(x, axes, eps, x.shape[1:2])
    if c.outputs[1].element_size() == 2:
        # The kernel normalises with its statistics as it saves them, in 16 bits.
        along = f"[:{', None' * (x.ndim - 2)}]"
        centre, scale = (rounded(it, x.dtype) + along for it in statistics)
        layer = f"({x} - {centre}) * {scale}" + (f" * {weight}{along}" if weight else "")
        layer += f" + {bias}{along}" if bias else ""
    return [layer, *statistics, *workspace, *updated]
