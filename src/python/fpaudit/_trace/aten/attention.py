"""The fused kernels behind `scaled_dot_product_attention`, forward and backward."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ..graph import Term
from .table import SCRATCH, Context, Operand, require, rule


class _Attention:
    """One call's arguments, under the names that the kernels share."""

    def __init__(self, c: Context, align: str, named: dict[str, Any]) -> None:
        require(not named["dropout_p"], "it draws random numbers for its dropout")
        require("q_descale" not in named, "it has no definition for quantised operands")
        self.c, self.align, self.is_causal = c, align, named["is_causal"]
        self.q, self.k, self.v = named["query"], named["key"], named["value"]
        self.mask = named.get("attn_mask") or named.get("attn_bias")
        self.scale = (
            named["scale"] if named["scale"] is not None else 1 / math.sqrt(self.q.shape[-1])
        )
        self.group = self.q.shape[-3] // self.k.shape[-3]
        # The kernels keep scores in at least f32.
        self.wide = "float64" if self.q.dtype == "float64" else "float32"
        # For 16-bit inputs they take a cheap exponential, so the log-sum-exp that they save has
        # fewer digits than its format. It is then checked through the gradients alone.
        self.is_wide = self.q.dtype == self.wide

    def for_each_head(self, x: Operand) -> str:
        return f"{x}" if self.group == 1 else f"repeat({x}, {self.group}, -3)"

    def for_each_group(self, text: str, like: Operand) -> str:
        shape = (*like.shape[:-2], self.group, *like.shape[-2:])
        return text if self.group == 1 else f"sum(reshape({self.c.let(text)}, {shape}), axis=-3)"

    def scores(self) -> Term:
        text = f"({self.q} @ {self.for_each_head(self.k)}.mT) * {self.scale}"
        text += f" + {self.mask}" if self.mask else ""
        if self.is_causal:
            queries, keys = self.q.shape[-2], self.k.shape[-2]
            shift = keys - queries if self.align == "end" else 0
            text = f"where(arange({queries})[:, None] + {shift} >= arange({keys}), {text}, -inf)"
        return self.c.let(text, self.wide)

    def unless_hidden(self, text: str, keepdims: bool) -> str:
        """PyTorch gives zeros for a query that its mask hides every key from."""
        if not self.mask:
            return text
        return f"where(all({self.mask} == -inf, axis=-1, keepdims={keepdims}), 0.0, {text})"


def _forward(align: str, saves: bool, c: Context, **named: Any) -> list[Any]:
    it = _Attention(c, align, named)
    options = f", mask={it.mask}" if it.mask else ""
    options += f', causal=True, align="{align}"' if it.is_causal else ""
    layer = f"attention({it.q}, {it.k}, {it.v}, scale={it.scale}{options})"
    total = it.unless_hidden(f"logsumexp({it.scores()}, axis=-1)", False)
    saved = total if saves and it.is_wide else SCRATCH
    return [it.unless_hidden(layer, True), saved, *[SCRATCH] * len(c.outputs)]


def _backward(align: str, saves: bool, c: Context, **named: Any) -> list[Any]:
    it, grad = _Attention(c, align, named), named.get("grad_out") or named["grad_out_"]
    scores = it.scores()
    weights = f"exp({scores} - {named['logsumexp']}[..., None])"
    p = c.let(weights if saves and it.is_wide else it.unless_hidden(f"softmax({scores})", True))
    centre = c.let(f"sum({grad} * {named['out']}, axis=-1, keepdims=True)", it.wide)
    slope = c.let(f"{grad} @ {it.for_each_head(it.v)}.mT", it.wide)
    ds = c.let(f"{p} * ({slope} - {centre})")
    return [
        f"({ds} @ {it.for_each_head(it.k)}) * {it.scale}",
        it.for_each_group(f"({ds}.mT @ {it.q}) * {it.scale}", it.k),
        it.for_each_group(f"{p}.mT @ {grad}", it.v),
        ds,
    ]


# Each kernel's alignment of a causal mask, and whether it saves a plain log-sum-exp for each query.
# The others pad theirs, so their backward is defined without it.
KERNELS = {
    "flash_attention_for_cpu": ("start", True),
    "flash_attention": ("end", True),
    "efficient_attention": ("start", False),
    "cudnn_attention": ("start", False),
    "attention_math_for_mps": ("start", False),
}
for _name, _traits in KERNELS.items():
    rule(f"_scaled_dot_product_{_name}", by_name=True)(partial(_forward, *_traits))
    rule(f"_scaled_dot_product_{_name}_backward", by_name=True)(partial(_backward, *_traits))
