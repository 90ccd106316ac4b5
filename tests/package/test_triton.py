"""`fuzz` on Triton kernels, which its interpreter runs on the CPU."""

import os

import fpaudit
import pytest
import torch

os.environ["TRITON_INTERPRET"] = "1"
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

# The interpreter takes milliseconds for each program.
FEW_ROWS = {"m": [1, 2, 5]}


@triton.jit
def softmax_rows(x, y, row_stride, column_stride, width, padding, BLOCK: tl.constexpr):  # type: ignore[name-defined]
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    scores = tl.load(x + row * row_stride + columns * column_stride, mask=inside, other=padding)
    weights = tl.exp(scores - tl.max(scores, 0))
    tl.store(y + row * width + columns, weights / tl.sum(weights, 0), mask=inside)


def softmax(x, padding=float("-inf"), honours_strides=True):
    y, (rows, width) = torch.empty(x.shape), x.shape
    strides = x.stride() if honours_strides else (x.stride(0), 1)
    softmax_rows[(rows,)](x, y, *strides, width, padding, triton.next_power_of_2(width))
    return y


@triton.jit
def product_tile(a, b, c, m, k, n, MASKS_K: tl.constexpr):  # type: ignore[name-defined]
    rows, columns, terms = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :], tl.arange(0, 16)
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, k, 16):
        at = start + terms
        is_term = at < k if MASKS_K else at >= 0
        left = tl.load(a + rows * k + at[None, :], mask=(rows < m) & is_term[None, :], other=0.0)
        right = tl.load(
            b + at[:, None] * n + columns, mask=is_term[:, None] & (columns < n), other=0.0
        )
        total += tl.dot(left, right, input_precision="ieee")
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


def matmul(a, b, masks_k=True):
    c = torch.empty(a.shape[0], b.shape[1], dtype=a.dtype)
    product_tile[(1,)](a.contiguous(), b.contiguous(), c, *a.shape, b.shape[1], masks_k)
    return c


def test_a_sound_softmax_passes():
    fpaudit.fuzz(softmax, "softmax", [("m", "n")], sizes=FEW_ROWS, trials=26)


def test_padding_with_zero_is_found_at_the_first_width_that_needs_padding():
    with pytest.raises(fpaudit.AuditFailure) as caught:
        fpaudit.fuzz(lambda x: softmax(x, padding=0.0), "softmax", [("m", "n")], sizes=FEW_ROWS)
    assert caught.value.inputs[0].shape == (1, 3)


def test_an_ignored_stride_is_found():
    with pytest.raises(fpaudit.AuditFailure) as caught:
        fpaudit.fuzz(
            lambda x: softmax(x, honours_strides=False), "softmax", [("m", "n")], sizes=FEW_ROWS
        )
    assert caught.value.inputs[0].stride(1) != 1


def test_a_product_passes_with_the_mask_on_its_last_block_and_fails_without():
    shapes, sizes = [("m", "k"), ("k", "n")], {"m": [1, 7, 16], "n": [1, 7, 16], "k": range(1, 70)}
    fpaudit.fuzz(matmul, "matmul", shapes, "f16", sizes=sizes, trials=13)
    with pytest.raises(fpaudit.AuditFailure):
        fpaudit.fuzz(
            lambda a, b: matmul(a, b, False), "matmul", shapes, sizes=sizes, layouts="contiguous"
        )
