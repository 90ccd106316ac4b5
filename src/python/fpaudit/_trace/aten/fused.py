"""Decompositions that PyTorch lacks, of the kernels that run a whole layer of `torch.nn`."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

# The `mask_type` of a mask over (batch, keys). The others broadcast against the scores as they are.
PADDING = 1


def multi_head_attention(
    query: Any, key: Any, value: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any,
    weight: Any, bias: Any, mask: Any = None, need_weights: bool = True, average: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:  # fmt: skip
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (F.linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = (q * (width // heads) ** -0.5) @ k.mT
    if mask is not None:
        mask = mask[:, None, None] if mask_type == PADDING and mask.ndim == 2 else mask
        scores = scores.masked_fill(mask != 0, -torch.inf)
    weights = scores.softmax(-1)
    mixed = F.linear((weights @ v).transpose(1, 2).flatten(2), weight, bias)
    return mixed, weights.mean(1) if average else weights


def encoder_layer(
    x: Any, width: int, heads: int, qkv_weight: Any, qkv_bias: Any, weight: Any, bias: Any,
    use_gelu: bool, norm_first: bool, eps: float, *rest: Any,
) -> Any:  # fmt: skip
    first_norm, second_norm, up, down = rest[0:2], rest[2:4], rest[4:6], rest[6:8]
    mask, mask_type = (*rest[8:], None, None)[:2]

    def attend(x: Any) -> Any:
        weights = (qkv_weight, qkv_bias, weight, bias)
        return multi_head_attention(x, x, x, width, heads, *weights, mask, mask_type=mask_type)[0]

    def feed(x: Any) -> Any:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *up)), *down)

    for block, (gain, shift) in ((attend, first_norm), (feed, second_norm)):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), gain, shift, eps))
        else:
            x = F.layer_norm(x + block(x), (width,), gain, shift, eps)
    return x


def lstm_layer(
    x: Any, weight: Any, recurrent: Any, bias: Any, second_bias: Any, h: Any, c: Any, reverse: bool,
    _batch_sizes: Any, _mode: int, _width: int, _layers: int, has_biases: bool, *_: Any,
) -> tuple[Any, Any, Any]:  # fmt: skip
    """oneDNN's layer, which PyTorch uses for LSTMs alone, with time first."""
    inflows, states = F.linear(x, weight, bias + second_bias if has_biases else None).unbind(), []
    for inflow in inflows[::-1] if reverse else inflows:
        admit, forget, cell, emit = (inflow + F.linear(h, recurrent)).chunk(4, -1)
        c = forget.sigmoid() * c + admit.sigmoid() * cell.tanh()
        h = emit.sigmoid() * c.tanh()
        states.append(h)
    return torch.stack(states[::-1] if reverse else states), h, c


DECOMPOSITIONS: dict[str, Any] = {
    "mkldnn_rnn_layer": lstm_layer,
    "_native_multi_head_attention": multi_head_attention,
    "_transformer_encoder_layer_fwd": encoder_layer,
}
