"""`fuzz` finds planted bugs, shrinks them, and leaves stock operations alone."""

import itertools

import fpaudit
import numpy as np
import pytest
import torch

PRODUCT, ROWS = [("m", "k"), ("k", "n")], [("m", "n")]


def failure(*arguments, **options):
    with pytest.raises(fpaudit.AuditFailure) as caught:
        fpaudit.fuzz(*arguments, **options)
    return caught.value


def said(error):
    return " ".join(str(error).split())


@pytest.mark.parametrize(
    "kernel, reference, shapes, options",
    [
        (torch.matmul, "matmul", PRODUCT, {}),
        (np.matmul, "matmul", PRODUCT, {"library": "numpy", "dtype": "f64"}),
        (lambda x: x.softmax(-1), "softmax", ROWS, {"dtype": torch.bfloat16}),
        (lambda x: x.amax(-1), "max", ROWS, {"axis": -1}),
        (lambda x: x.topk(3), "topk", ROWS, {"k": 3}),
    ],
)
def test_stock_operations_pass(kernel, reference, shapes, options):
    assert "trials passed" in said(fpaudit.fuzz(kernel, reference, shapes, trials=26, **options))


def drops_tail(a, b):
    whole = a.shape[1] if a.shape[1] <= 32 else a.shape[1] // 32 * 32
    return a[:, :whole] @ b[:whole]


def test_a_dropped_tail_shrinks_to_one_past_the_tile_and_its_line_reruns_it():
    error = failure(drops_tail, "matmul", PRODUCT)
    assert [tuple(x.shape) for x in error.inputs] == [(1, 33), (33, 1)]
    assert not fpaudit.judge(drops_tail(*error.inputs), "matmul", *error.inputs)
    with pytest.raises(fpaudit.AuditFailure) as again:
        eval(str(error).split("Rerun: ")[1].splitlines()[0])
    assert all(map(torch.equal, again.value.inputs, error.inputs))
    assert str(failure(drops_tail, "matmul", PRODUCT)) == str(error)
    fpaudit.fuzz(drops_tail, "matmul", PRODUCT, sizes={"k": range(32, 200, 32), "m": 4}, trials=8)


def test_a_maximum_that_starts_from_zero_fails_on_negative_rows():
    (x,) = failure(lambda x: x.amax(-1).clamp(min=0), "max", ROWS, axis=-1).inputs
    assert x.amax(-1).min() < 0 and x.numel() <= 8


def test_a_softmax_that_keeps_the_maximum_fails_on_large_values():
    (x,) = failure(lambda x: x.exp() / x.exp().sum(-1, keepdim=True), "softmax", ROWS).inputs
    assert x.abs().max() > 80


@pytest.mark.parametrize("library", ["torch", "numpy"])
def test_a_kernel_that_ignores_strides_fails_on_a_strided_input(library):
    def kernel(x):
        return torch.as_tensor(x).as_strided(x.shape, (x.shape[1], 1)).sum(-1)

    (x,) = failure(kernel, "sum", ROWS, axis=-1, library=library).inputs
    assert not torch.as_tensor(x).is_contiguous()
    fpaudit.fuzz(kernel, "sum", ROWS, axis=-1, library=library, layouts="contiguous", trials=5)


def writes_past_the_end(a, b):
    a.as_strided([1], [1], a.untyped_storage().nbytes() // 4 - 1).zero_()
    return a + b


def caches(a, b, cache={}):  # noqa: B006
    return cache.setdefault((a.shape, a.data_ptr()), a + b)


def reuses_a_buffer(a, b, buffers={}):  # noqa: B006
    return torch.add(a, b, out=buffers.setdefault(a.shape, torch.empty(a.shape)))


def races(a, b, calls=itertools.count(1)):  # noqa: B008
    return a + b * (next(calls) % 3 != 0)


@pytest.mark.parametrize(
    "kernel, cause",
    [
        (lambda a, b: b.add_(a), "changes its input b"),
        (writes_past_the_end, "writes outside its input a"),
        (caches, "stale buffer"),
        (reuses_a_buffer, "overwrites the result of the call before"),
        (races, "points to a race"),
        (lambda a, b: (a + b).squeeze(), "shape mismatch"),
        (lambda a, b: None, "not NoneType"),
        (lambda a, b: a + b + 0 * a[1], "IndexError"),
    ],
)
def test_a_kernel_that_misbehaves_is_named_for_it(kernel, cause):
    assert cause in said(failure(kernel, "add", ROWS * 2, values="normal"))


def test_a_sum_whose_order_varies_passes():
    def shuffled(x):
        return x[:, torch.randperm(x.shape[1])].sum(-1)

    fpaudit.fuzz(shuffled, "sum", ROWS, axis=-1, trials=13)


def test_inputs_have_the_types_lengths_and_bounds_that_are_asked_for():
    seen = []

    def kernel(a, b):
        seen.append(
            (a.dtype, b.dtype, len(a) % 2, b.min().item() >= 0, b.max().item() < len(a) // 2)
        )
        return a + b

    fpaudit.fuzz(kernel, "add", [("2*n",), ("2 * n",)], ["f64", "i32"], below="n", trials=8)
    assert set(seen) == {(torch.float64, torch.int32, 0, True, True)}


def test_ctrl_c_in_a_kernel_is_no_finding():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fpaudit.fuzz(interrupted, "sum", ROWS)


@pytest.mark.parametrize(
    "shapes, options, cause",
    [
        ([("m", 3), (4, "n")], {}, r"\[4, "),
        ([("m", "k")], {}, "b is missing"),
        (("m", "k"), {}, "a tuple for each input"),
        ([("m", "k+1"), ("k", "n")], {}, "not a length"),
        (PRODUCT, {"sizes": {"j": 4}}, "unknown size `j`"),
        (PRODUCT, {"sizes": {"k": []}}, "no length"),
        (PRODUCT, {"sizes": {"m": 0}}, "empty"),
        (PRODUCT, {"values": "negativ"}, "did you mean `negative`"),
        (PRODUCT, {"dtype": ["f32"]}, "1 types for 2 inputs"),
        (PRODUCT, {"dtype": "i32"}, "below"),
        (PRODUCT, {"trials": 0}, "no trials"),
        (PRODUCT, {"trails": 5}, "trails"),
    ],
)
def test_bad_arguments_raise_with_the_cause_and_blame_no_kernel(shapes, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fpaudit.fuzz(torch.matmul, "matmul", shapes, **options)
