"""Every library's arrays are read as their library reads them."""

import tracemalloc

import fpaudit
import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import sparse

VALUES = np.random.default_rng(1).normal(size=(6, 8)).astype(np.float32)
PATTERNED = np.where(np.abs(VALUES) > 0.7, VALUES, 0)


def equal(array, expected):
    """Compares with a plain f64 copy, and shows that one changed element would be seen."""
    expected = np.array(expected, dtype=np.float64, order="C")
    changed = expected.copy()
    changed.flat[-1] += 1
    return fpaudit.compare(array, expected).passed and not fpaudit.compare(array, changed).passed


def fields():
    records = np.zeros(48, dtype=[("tag", "u1"), ("value", "f4")])
    records["value"] = VALUES.ravel()
    return records["value"]


@pytest.mark.parametrize(
    "array",
    [
        VALUES,
        VALUES.T,
        VALUES[1::2, 2::3],
        VALUES[::-1, ::-2],
        np.broadcast_to(VALUES[0], (3, 8)),
        VALUES.astype(">f8"),
        VALUES.astype(np.float16),
        VALUES.astype(ml_dtypes.bfloat16),
        VALUES.astype(ml_dtypes.float8_e4m3fn),
        VALUES.astype(ml_dtypes.float8_e5m2),
        (VALUES * 50).astype(np.int16),
        VALUES > 0,
        VALUES[2, 3],
        fields(),
        np.frombuffer(b"." + VALUES.tobytes(), np.float32, offset=1),
    ],
)
def test_numpy_arrays_are_read_with_their_strides_and_formats(array):
    assert equal(array, array)


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        torch.float32,
        torch.float16,
        torch.bfloat16,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
    ],
)
def test_torch_tensors_are_read_with_their_strides_and_formats(dtype):
    whole = torch.from_numpy(VALUES).to(dtype)
    for tensor in whole, whole.T, whole[1::2, 3:], whole[2].expand(4, 8), whole[1, 1]:
        assert equal(tensor, tensor.double().tolist())


def test_parameters_and_lazily_negated_tensors_are_read_and_left_resizable():
    weight = torch.nn.Parameter(torch.tensor(VALUES))
    assert equal(weight, VALUES)
    assert equal(torch.complex(weight, weight).conj().imag, -VALUES)
    assert weight.untyped_storage().resizable()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_scipy_arrays_are_read_in_every_layout(layout, kind):
    assert equal(kind(PATTERNED).asformat(layout), PATTERNED)


def test_repeated_sparse_entries_add_up():
    assert equal(sparse.coo_array(([1.0, 2.0, 4.0], ([0, 1, 0], [1, 0, 1]))), [[0, 5], [2, 0]])


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_sparse_tensors_are_read_in_every_layout():
    dense = torch.from_numpy(PATTERNED)
    blocked = [dense.to_sparse_bsr((2, 2)), dense.to_sparse_bsc((3, 4))]
    for tensor in (
        dense.to_sparse(),
        dense.to_sparse(1),
        dense.to_sparse_csr(),
        dense.to_sparse_csc(),
        *blocked,
    ):
        assert equal(tensor, PATTERNED)


def test_jax_arrays_are_read_dense_and_sparse():
    import jax.numpy as jnp
    from jax.experimental.sparse import BCOO, BCSR

    assert equal(jnp.asarray(VALUES), VALUES)
    assert equal(jnp.asarray(VALUES, jnp.bfloat16), VALUES.astype(ml_dtypes.bfloat16))
    for array in (
        BCOO.fromdense(PATTERNED, nse=60),
        BCOO.fromdense(PATTERNED, n_batch=1),
        BCSR.fromdense(PATTERNED),
    ):
        assert equal(array, PATTERNED)


def test_a_vast_sparse_product_stays_sparse():
    a = sparse.coo_array(([1.5, 2.5], ([0, 99_999], [99_999, 0])), shape=(100_000, 100_000)).tocsr()
    assert fpaudit.check(a @ a, "matmul", a, a).verdict == "exact"
    assert (fpaudit.exact("matmul", a, a) != a @ a).nnz == 0


def test_a_strided_array_is_not_copied():
    wide = np.ones((1000, 1000), np.float32).T[::2]
    tracemalloc.start()
    passed = fpaudit.compare(wide, wide).passed
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert passed and peak < wide.nbytes / 10


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(8)
    return tensor


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: "1.0", "not str"),
        (lambda: object(), "not object"),
        (lambda: np.ones(2, "datetime64[s]"), "datetime64"),
        (lambda: np.ma.masked_less(VALUES, 0), "masked"),
        (lambda: torch.ones(2, device="meta"), "meta"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(2)), "holds no data"),
        (freed, "only 8 are there"),
    ],
)
def test_what_holds_no_numbers_is_refused_with_the_cause(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        fpaudit.judge(np.float32(1), "sum", make())
