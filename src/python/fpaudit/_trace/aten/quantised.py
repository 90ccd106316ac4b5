"""Products of codes and scales."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch

from .table import Context, Operand, require, rule

# PyTorch's `ScalingType` and `SwizzleType`.
BY_TENSOR, BY_ROW, BY_32, BY_128, BY_SQUARE = 0, 1, 3, 4, 5
UNSWIZZLED, SWIZZLED = 0, 1
BLOCK = 128


def scaled_matmul(a: object, b: object, **given: object) -> str:
    named = "".join(f", {name}={value}" for name, value in given.items() if value is not None)
    return f"scaled_matmul({a}, {b}{named})"


@rule("_scaled_mm")
def scaled_mm(
    c: Context, a: Operand, b: Operand, scale_a: Operand, scale_b: Operand, bias: Any = None,
    scale_result: Any = None, *_: Any,
) -> str:  # fmt: skip
    require(scale_result is None, "it has no definition with a scale of the result")
    if scale_a.dtype != "float32":
        require(not torch.version.hip, "it has no definition for this layout of scales")
        mx = [BY_32], [SWIZZLED]
        return scaled_mm_v2(c, a, b, [scale_a], *mx, [scale_b], *mx, bias)
    return scaled_matmul(a, b, a_scale=scale_a, b_scale=scale_b, bias=bias, block=BLOCK)


@rule("_scaled_mm_v2")
def scaled_mm_v2(
    c: Context, a: Operand, b: Operand, scale_a: list[Operand], recipe_a: list[int],
    swizzle_a: list[int], scale_b: list[Operand], recipe_b: list[int], swizzle_b: list[int],
    bias: Any, out_dtype: Any = None, contraction_dim: Any = (), *_: Any,
) -> str:  # fmt: skip
    require(list(contraction_dim) in ([], [1, 0], [-1, -2]), "it sums along other axes")
    require(len(scale_a) == len(scale_b) == 1, "it has no definition for two levels of scales")
    layouts = {*swizzle_a, *swizzle_b} or {UNSWIZZLED}
    if layouts == {SWIZZLED} and recipe_a == recipe_b == [BY_32]:
        scales = {"a_scale": scale_a[0], "b_scale": scale_b[0]}
        return scaled_matmul(a, b, **scales, bias=bias, block=32, swizzled=True)
    require(layouts == {UNSWIZZLED}, "it has no definition for this layout of scales")

    def by_rows(scale: Operand, recipe: int, rows: int) -> str:
        """The scales with a row for each row of `a` or column of `b`, or for each block of them."""
        if recipe == BY_SQUARE:
            # These are stored transposed, and padded along k.
            return f"{scale}[:{-(-a.shape[1] // BLOCK)}].T"
        require(recipe in (BY_TENSOR, BY_ROW, BY_128), "it has no definition for its scales")
        return f"reshape({scale}, ({1 if recipe == BY_TENSOR else rows}, -1))"

    left = by_rows(scale_a[0], recipe_a[0], c.shape[0])
    right = by_rows(scale_b[0], recipe_b[0], c.shape[1])
    return scaled_matmul(a, b, a_scale=left, b_scale=f"{right}.T", bias=bias, block=BLOCK)


@rule("_weight_int8pack_mm")
def int8_weights(c: Context, x: Operand, codes: Operand, scales: Operand) -> str:
    return scaled_matmul(x, codes, b_scale=scales, transpose_b=True)


@rule("_weight_int4pack_mm _weight_int4pack_mm_for_cpu")
def int4_weights(c: Context, x: Operand, packed: Operand, block: int, both: Operand) -> str:
    c.graph.reveal(packed.term)
    places = _places(c.shape[1], x.shape[1], packed.shape[-1], packed.tensor.device)
    codes = c.graph.constant(_nibbles(packed.tensor)[places])
    scales, offsets = f"{both}[:, :, 0].T", f"{both}[:, :, 1].T"
    return scaled_matmul(
        x, codes, b_scale=scales, b_zero=8, b_offset=offsets, block=block, transpose_b=True
    )


def _nibbles(packed: Any) -> Any:
    whole = packed.cpu().contiguous().view(torch.uint8).flatten()
    return torch.stack([whole & 15, whole >> 4], 1).flatten()


# A decoder layer has up to four shapes of weight.
@lru_cache(maxsize=4)
def _places(rows: int, length: int, last_axis: int, device: Any) -> Any:
    """Where each code lies among the packed nibbles.

    That depends on the processor and is not documented, so PyTorch is given the codes' own
    positions to pack, one hexadecimal digit at a time.
    """

    def pack(codes: Any) -> Any:
        if device.type == "cpu":
            return torch._convert_weight_to_int4pack_for_cpu(codes, 1)
        pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).to(device, torch.uint8)
        return torch._convert_weight_to_int4pack(pairs, 2 * last_axis)

    own = torch.arange(rows * length, dtype=torch.int32, device="cpu")
    digits = range(0, len(own).bit_length(), 4)
    sources = sum(_nibbles(pack((own >> at & 15).view(rows, length))).int() << at for at in digits)
    ordered, places = torch.as_tensor(sources).sort()
    require(ordered.equal(own), "its codes are padded, or not merely reordered, when packed")
    return places.int().view(rows, length)
