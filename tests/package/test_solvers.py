"""Solvers, factorisations and transforms, as OpenBLAS, MKL and pocketfft compute them."""

import fpaudit
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import torch

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def draw(seed, shape, dtype=np.float64):
    random = np.random.default_rng(seed)
    imaginary = 1j * random.normal(size=shape) if np.dtype(dtype).kind == "c" else 0
    return (random.normal(size=shape) + imaginary).astype(dtype)


def conditioned(order, condition, dtype=np.float64, is_hermitian=False):
    wide = np.result_type(dtype, np.float64)
    left, right = (np.linalg.qr(draw(seed, (order, order), wide))[0] for seed in (1, 2))
    values = np.geomspace(1, 1 / condition, order)
    a = (left * values) @ (left if is_hermitian else right).conj().T
    return ((a + a.conj().T) / 2 if is_hermitian else a).astype(dtype)


def results(name, *inputs):
    keywords = {"lower": True} if name == "cholesky" else {}
    yield getattr(scipy.linalg, name)(*inputs, **keywords)
    yield getattr(torch.linalg, name)(*map(torch.from_numpy, inputs))
    if name != "lu":
        yield getattr(np.linalg, name)(*inputs)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "lu", "qr", "eigh", "svd"])
def test_libraries_pass_up_to_the_worst_conditioning(name, dtype):
    eps = np.finfo(dtype).eps
    worst = (0.01 if name == "cholesky" else 0.5) / eps
    for order, condition in [(1, 1), (3, 10), (40, 10), (40, worst)]:
        a = conditioned(order, condition, dtype, name in ("cholesky", "eigh"))
        inputs = [a, draw(3, (order, 2), dtype)] if name == "solve" else [a]
        for result in results(name, *inputs):
            fpaudit.check(result, name, *inputs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "lu", "qr", "eigh", "svd"])
def test_a_thousand_times_the_backward_error_fails(name, dtype):
    a = conditioned(40, 100, dtype, name in ("cholesky", "eigh"))
    rest = [draw(3, 40, dtype)] if name == "solve" else []
    *_, result = results(name, a, *rest)
    ratio = lambda x: fpaudit.judge(x, name, a, *rest).report["cases"][0]["variants"][0][
        "normwise_ratio"
    ]
    noise = draw(4, a.shape, dtype)
    noise = (noise + noise.conj().T) * np.abs(a).mean() * np.finfo(dtype).eps
    for size in np.geomspace(100, 1e6, 20):
        *_, moved = results(name, (a + size * noise).astype(dtype), *rest)
        if ratio(moved) > 1000 * ratio(result):
            break
    assert 1000 < ratio(moved) / ratio(result) < 2500
    assert not fpaudit.judge(moved, name, a, *rest).passed


def test_the_ratio_is_lapacks_and_the_exact_solution_is_known():
    a, b = conditioned(30, 1e4, np.float32), draw(3, 30, np.float32)
    x = scipy.linalg.solve(a, b)
    wide = a.astype(float)
    expected = np.abs(b - wide @ x).sum() / np.linalg.norm(wide, 1) / np.abs(x).sum() / 2.0**-24
    found = fpaudit.judge(x, "solve", a, b).report["cases"][0]["variants"][0]
    assert found["normwise_ratio"] == pytest.approx(expected, rel=1e-5)
    assert found["error"]["max_abs"] == pytest.approx(
        np.abs(x - np.linalg.solve(wide, b)).max(), rel=1e-4
    )


@pytest.mark.filterwarnings("ignore:the result is")
def test_exact_inverts_the_pascal_matrix_and_solves_a_complex_system():
    pascal = scipy.linalg.pascal(12).astype(float)
    assert np.array_equal(fpaudit.exact("inv", pascal), scipy.linalg.invpascal(12))
    a, x = (
        np.round(8 * draw(1, (20, 20), complex)),
        np.round(8 * draw(2, (20, 3), complex)) + 99 + 99j,
    )
    assert np.array_equal(fpaudit.exact("solve", a, a @ x), x)
    with pytest.raises(ValueError, match="singular"):
        fpaudit.exact("inv", np.ones((3, 3)))


def test_batches_shapes_and_conventions_pass():
    tall, wide = draw(1, (2, 3, 7, 4)), draw(2, (4, 7), np.complex64)
    for x in (tall, wide):
        fpaudit.check(np.linalg.qr(x, "complete"), "qr", x)
        fpaudit.check(np.linalg.svd(x), "svd", x)
        fpaudit.check(torch.linalg.lu(torch.from_numpy(x)), "lu", x)
    a, b = draw(1, (5, 6, 6)), draw(2, (5, 6))
    x = torch.linalg.solve(torch.from_numpy(a), torch.from_numpy(b))
    fpaudit.check(x, "solve", a, b)
    x[3, 0] += 1e-9
    assert "in matrix [3]" in str(fpaudit.judge(x, "solve", a, b).cause)
    h = conditioned(8, 10, complex, True)
    values, vectors = np.linalg.eigh(h)
    assert fpaudit.judge((values, vectors * np.exp(1j * np.arange(8))), "eigh", h).passed
    assert fpaudit.judge((values[::-1], vectors[:, ::-1]), "eigh", h).verdict == "convention"
    fpaudit.check((np.ones(8), vectors), "eigh", np.eye(8, dtype=complex))
    fpaudit.check(scipy.linalg.cholesky(h), "cholesky", h, upper=True)
    p, lower, upper = scipy.linalg.lu(a[0])
    assert fpaudit.judge((p.T, lower, upper), "lu", a[0]).passed
    fpaudit.check(scipy.linalg.lu(a[0], p_indices=True), "lu", a[0])


def gram_schmidt(a):
    q, r = a.copy(), np.zeros_like(a)
    for k in range(len(a)):
        r[:k, k] = q[:, :k].T @ a[:, k]
        q[:, k] -= q[:, :k] @ r[:k, k]
        r[k, k] = np.linalg.norm(q[:, k])
        q[:, k] /= r[k, k]
    return q, r


def test_the_usual_mistakes_are_named():
    a, h = conditioned(30, 1e10), conditioned(30, 10, is_hermitian=True)
    easy, b = draw(1, (30, 30)), a @ draw(2, 30)
    single = scipy.linalg.solve(easy.astype(np.float32), b.astype(np.float32)).astype(float)
    (values, vectors), (u, s, vh) = np.linalg.eigh(h), np.linalg.svd(easy)
    cases = [
        (np.linalg.solve(easy.T, b), "solve", [easy, b], "wrong", "transpose of the matrix"),
        (np.linalg.inv(a) @ b, "solve", [a, b], "unstable", "inverse is multiplied out"),
        (single, "solve", [easy, b], "reduced-precision", "in f32"),
        (0 * b, "solve", [easy, b], "wrong", "backward error"),
        (np.nan * b, "solve", [easy, b], "wrong", "NaN"),
        (b, "solve", [easy * np.inf, b], "undecided", "infinity"),
        (scipy.linalg.cholesky(h), "cholesky", [h], "wrong", "other triangle"),
        (gram_schmidt(a), "qr", [a], "unstable", "Gram-Schmidt"),
        ((np.eye(30), easy), "qr", [easy], "wrong", "not upper triangular"),
        ((np.eye(30), np.eye(30), easy), "lu", [easy], "wrong", "not triangular"),
        ((values, vectors.T), "eigh", [h], "wrong", "transpose of the vectors"),
        ((u, s, vh.T), "svd", [easy], "wrong", "transpose of vh"),
        ((2 * u, s / 2, vh), "svd", [easy], "wrong", "orthogonality"),
    ]
    for result, name, inputs, verdict, words in cases:
        judged = fpaudit.judge(result, name, *inputs)
        assert (judged.verdict, words in str(judged.cause)) == (verdict, True), str(judged)
    with pytest.raises(ValueError, match="values, vectors"):
        fpaudit.judge(values, "eigh", h)


@pytest.mark.parametrize("shift", [0.1, 0.1 + 1j])
def test_a_vast_sparse_system_is_judged_with_the_tolerance_that_it_declares(shift):
    order = 50_000
    a = scipy.sparse.diags_array(
        [-1, 2 + shift, -1], offsets=[-1, 0, 1], shape=(order, order)
    ).tocsr()
    b = draw(1, order)
    fpaudit.check(scipy.sparse.linalg.spsolve(a, b), "solve", a, b)
    x, _ = scipy.sparse.linalg.bicgstab(a, b, rtol=1e-8)
    fpaudit.check(x, "solve", a, b, tolerance=1e-8)
    assert not fpaudit.judge(x, "solve", a, b).passed
    assert not fpaudit.judge(x, "solve", a, b, tolerance=1e-11).passed


@pytest.mark.parametrize("dtype", DTYPES)
def test_transforms_of_any_length_pass(dtype):
    for length in (1, 2, 7, 64, 97, 1000, 10007):
        x = draw(length, (2, length), dtype)
        x[1] = np.cos(2 * np.pi * 3 * np.arange(length) / length)
        for name in ("fft", "ifft", "rfft")[: 2 + np.isrealobj(x)]:
            fpaudit.check(getattr(scipy.fft, name)(x), name, x)
            found = getattr(torch.fft, name)(torch.from_numpy(x), norm="ortho")
            fpaudit.check(found, name, x, norm="ortho")
    x = draw(1, (3, 60), dtype)
    fpaudit.check(np.abs(scipy.fft.fft(x)) ** 2, "abs(fft(x)) ** 2", {"x": x})
    assert not fpaudit.judge(scipy.fft.fft(x) * x, "ifft(x) * x", {"x": x}).passed


@pytest.mark.filterwarnings("ignore:the result is")
@pytest.mark.parametrize("length", [16, 45])
def test_the_exact_transform_is_that_of_wider_arithmetic(length):
    x = draw(1, length, complex)
    wide = scipy.fft.fft(x.astype(np.clongdouble))
    exact = fpaudit.exact("fft", x)
    assert np.abs(exact - wide).max() < 0.72 * np.spacing(np.abs(exact).max())
    assert (exact == wide.astype(complex)).mean() > 0.85


def radix_two(x, twiddle):
    if len(x) == 1:
        return x
    even, odd = radix_two(x[::2], twiddle), radix_two(x[1::2], twiddle)
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(x)).astype(twiddle)
    return np.r_[even + odd, even - odd]


def test_the_mistakes_of_transforms_are_named():
    x = draw(1, 256, complex)
    y = np.fft.fft(x)
    fpaudit.check(radix_two(x, complex), "fft", x)
    cases = [
        (np.fft.ifft(x) * 256, "fft", x, "wrong", "wrong sign"),
        (np.fft.rfft(x.real).conj(), "rfft", x.real, "wrong", "wrong sign"),
        (np.fft.ifft(x) * 256, "ifft", x, "wrong", "n times"),
        (y / 16, "fft", x, "wrong", "1/sqrt(n) times"),
        (np.fft.fftshift(y), "fft", x, "wrong", "fftshift"),
        (radix_two(x, np.complex64), "fft", x, "reduced-precision", "twiddle factors:"),
        (y * (1 + 2e-13 * draw(2, 256)), "fft", x, "wrong", "norm-wise error"),
    ]
    for result, name, given, verdict, words in cases:
        judged = fpaudit.judge(result, name, given)
        assert (judged.verdict, words in str(judged.cause)) == (verdict, True), str(judged)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", [5, 40, 200])
def test_bad_scaling_neither_hides_a_fault_nor_raises_an_alarm(order, dtype):
    scales = np.geomspace(1, np.finfo(dtype).eps ** 0.7, order)
    plain, b = conditioned(order, 10, dtype, is_hermitian=True), draw(3, order, dtype)
    both = (scales[:, None] * plain * scales).astype(dtype)
    both = (both + both.conj().T) / 2
    for a in both, (plain * scales).astype(dtype), (scales[:, None] * plain).astype(dtype):
        for name, inputs in {"solve": (a, b), "inv": (a,), "lu": (a,), "qr": (a,)}.items():
            for result in results(name, *inputs):
                fpaudit.check(result, name, *inputs)
        for factor in -1, 2:
            assert not fpaudit.judge(factor * np.linalg.solve(a, b), "solve", a, b).passed
            assert not fpaudit.judge(factor * np.linalg.inv(a), "inv", a).passed
    for lower in results("cholesky", both):
        fpaudit.check(lower, "cholesky", both)
        lower[-1, -1] *= 2
        assert fpaudit.judge(lower, "cholesky", both).verdict == "wrong"


def test_a_mirrored_inverse_and_the_factors_of_a_constant_matrix_pass():
    x = np.linspace(0, 1, 100)
    kernel = np.exp(-((x[:, None] - x) ** 2) / 0.1) + 1e-8 * np.eye(100)
    fpaudit.check(scipy.linalg.inv(kernel), "inv", kernel)
    off = scipy.linalg.inv(kernel) + np.eye(100) * 1e5
    assert fpaudit.judge(off, "inv", kernel).verdict == "wrong"
    constant = np.full((400, 400), 0.1)
    for result in results("qr", constant):
        fpaudit.check(result, "qr", constant)
