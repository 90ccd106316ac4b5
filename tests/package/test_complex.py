"""Complex numbers, as real libraries compute and save them."""

import pickle
import subprocess
import sys

import fpaudit
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from safetensors.torch import save_file


def draw(seed, shape, dtype=np.complex64):
    random = np.random.default_rng(seed)
    return (random.normal(size=shape) + 1j * random.normal(size=shape)).astype(dtype)


def command(folder, *arguments):
    line = [sys.executable, "-m", "fpaudit", *arguments]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)


FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh abs angle square"
EXPRESSIONS = [
    *(f"{name}(a)" for name in FUNCTIONS.split()),
    *("a * b", "a / b", "a - b.real * 2j", "conj(a) * b + a", "a ** b", "a ** 3", "1 / a"),
    *("a @ b.T", "a.real * b", "sum(a * conj(b), 1)", "mean(a, 0)", "cumsum(a, 1)", "var(a)"),
    *("einsum('ik,jk->ji', a, b)", "where(a.real > 0, a, b)", "exp(1j * a.real) * b"),
]


def evaluate(text, library, a, b):
    names = {**vars(library), "a": a, "b": b}
    return eval(text.replace("var(a)", "var(a, correction=1)"), names)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_stock_results_pass_and_a_small_slip_in_one_does_not(text):
    for dtype in (np.complex64, np.complex128):
        a, b = draw(1, (24, 40), dtype), draw(2, (24, 40), dtype)
        inputs = {
            name: x
            for name, x in (("a", a), ("b", b))
            if name in compile(text, "", "eval").co_names
        }
        fpaudit.check(evaluate(text, torch, torch.from_numpy(a), torch.from_numpy(b)), text, inputs)
        found = np.array(evaluate(text, np, a, b))
        fpaudit.check(found, text, inputs)
        found.flat[np.abs(found).argmax()] *= 1 + 3000 * np.finfo(dtype).eps
        assert not fpaudit.judge(found, text, inputs).passed


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_the_exact_result_is_that_of_wider_arithmetic(text):
    a, b = draw(3, (6, 9)), draw(4, (6, 9))
    inputs = {
        name: x for name, x in (("a", a), ("b", b)) if name in compile(text, "", "eval").co_names
    }
    wide = evaluate(text, np, a.astype(np.clongdouble), b.astype(np.clongdouble))
    exact = fpaudit.exact(text, inputs)
    assert np.array_equal(exact, wide.astype(exact.dtype))
    assert exact.dtype == (np.complex64 if np.iscomplexobj(wide) else np.float32)


def test_named_operations_take_complex_inputs_and_their_mistakes_fail():
    a, b = draw(1, (30, 50)), draw(2, (50, 20))
    fpaudit.check(a @ b, "matmul", a, b)
    fpaudit.check(a[0] @ b[:, 0], "dot", a[0], b[:, 0])
    fpaudit.check(a.sum(1), "sum", a, axis=1)
    fpaudit.check(np.linalg.norm(a), "norm", a)
    fpaudit.check(a * (1 + 2j), "mul", a, 1 + 2j)
    view = torch.from_numpy(a).conj()
    fpaudit.check(view @ torch.from_numpy(b), "matmul", view, b)
    assert fpaudit.judge(a.conj() @ b, "matmul", a, b).verdict == "wrong"
    assert "last 1 of 50 terms" in str(fpaudit.judge(a[:, :-1] @ b[:-1], "matmul", a, b).cause)
    wide = [x.astype(np.complex128) for x in (a @ b, a, b)]
    assert fpaudit.judge(wide[0], "matmul", *wide[1:]).verdict == "reduced-precision"
    for name in ("max", "relu", "softmax", "sort"):
        with pytest.raises(ValueError, match="complex"):
            fpaudit.judge(a, name, a)
    with pytest.raises(ValueError, match="real .30, 20., but these inputs give complex"):
        fpaudit.judge((a @ b).real, "matmul", a, b)


def test_an_error_in_a_small_part_is_measured_against_the_modulus():
    a = (draw(1, 200).real + 1e-4j * draw(2, 200).real).astype(np.complex64)
    found = (a.astype(complex) ** 2 + 5e-8j * a.real**2).astype(np.complex64)
    judged = fpaudit.check(found, "a * a", {"a": a})
    assert judged.report["cases"][0]["variants"][0]["error"]["max_rel"] < 2e-7


def test_compare_gives_the_figures_of_numpy():
    left, right = draw(1, (300, 301)), draw(1, (300, 301))
    left[100:140] += 1e-3 * draw(2, (40, 301))
    gaps = np.abs(left.astype(complex) - right)
    case = fpaudit.compare(left, right, rtol=1e-3).report["cases"][0]
    diff, found = case["pairs"][0]["diff"], case["pairs"][0]["comparison"]
    assert (case["shape"], diff["count"], diff["differing"]) == ([300, 301], 90300, 40 * 301)
    expected = [gaps.max(), gaps.sum(), (gaps / np.abs(right.astype(complex))).max()]
    assert [diff[key] for key in ("max_abs", "sum_abs", "max_rel")] == pytest.approx(expected)
    assert found["tolerances"]["gate"]["failing"] == (gaps > 1e-3 * np.abs(right)).sum()
    assert diff["worst"][0]["index"] == [*np.unravel_index(gaps.argmax(), gaps.shape)]
    assert "rows 100 to 139" in str(fpaudit.compare(left, right))
    assert "conjugate of right" in str(fpaudit.compare(right.conj(), right))
    assert "phase 90" in str(fpaudit.compare(right * 1j, right))
    assert fpaudit.compare(right.real, right.real + 0j).passed
    assert not fpaudit.compare(right.real, right).passed
    tiny = np.array([1 + 1e-300j, np.inf + 1j, 2])
    assert (
        fpaudit.compare(tiny, np.array([1, np.inf, 2 + 0j])).report["cases"][0]["pairs"][0]["diff"][
            "differing"
        ]
        == 2
    )


Z = draw(5, (4, 4), np.complex128)
HERMITIAN = Z + Z.conj().T
WRITERS = {
    "z.npy": lambda path, z: np.save(path, np.asfortranarray(z).astype(">c16")),
    "z.npz": lambda path, z: np.savez_compressed(path, z=z),
    "fields.npy": lambda path, z: np.save(path, z.view([("z", z.dtype)])),
    "z.pkl": lambda path, z: path.write_bytes(pickle.dumps(np.ma.array(z))),
    "z.pt": lambda path, z: torch.save(torch.from_numpy(z.T.conj().copy()).mH, path),
    "view.pt": lambda path, z: torch.save(torch.from_numpy(np.r_[z, z])[4:], path),
    "coo.pt": lambda path, z: torch.save(torch.from_numpy(z).to_sparse(), path),
    "z.mat": lambda path, z: scipy.io.savemat(path, {"z": z}, do_compression=True),
    "sparse.mat": lambda path, z: scipy.io.savemat(path, {"z": scipy.sparse.csc_array(z)}),
    "csr.npz": lambda path, z: scipy.sparse.save_npz(path, scipy.sparse.csr_array(z)),
    "dia.npz": lambda path, z: scipy.sparse.save_npz(path, scipy.sparse.dia_array(z)),
    "array.mtx": lambda path, z: scipy.io.mmwrite(path, z),
    "entries.mtx": lambda path, z: scipy.io.mmwrite(path, scipy.sparse.coo_array(z)),
    "z.txt": lambda path, z: np.savetxt(path, z),
    "z.csv": lambda path, z: np.savetxt(path, z, delimiter=",", header="a,b,c,d", comments=""),
    "repr.txt": lambda path, z: path.write_text(np.array_repr(z, precision=20)),
    "list.txt": lambda path, z: path.write_text(str(z.tolist())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_file_holds_the_numbers_that_were_saved(name, tmp_path):
    for z in (Z, HERMITIAN):
        WRITERS[name](tmp_path / name, z)
        other = z.copy()
        other[0, 3] = other[0, 3].conj()
        np.savez(tmp_path / "expected.npz", same=z, other=other)
        same = command(tmp_path, "compare", name, "expected.npz:same")
        assert same.returncode == 0, same
        assert (
            "1 of 16 elements differs"
            in command(tmp_path, "compare", name, "expected.npz:other").stdout
        )


def test_exact_writes_files_that_the_libraries_read(tmp_path):
    z = Z.astype(np.complex64)
    save_file({"z": torch.from_numpy(z)}, tmp_path / "z.safetensors")
    for out in ("y.npy", "y.safetensors"):
        assert command(tmp_path, "exact", "conj", "z.safetensors", "-o", out).returncode == 0
    assert np.array_equal(np.load(tmp_path / "y.npy"), z.conj())
    assert command(tmp_path, "compare", "y.npy", "y.safetensors").returncode == 0


@pytest.mark.parametrize("size", [1e-25, 1e25, 1e-200, 1e200])
@pytest.mark.parametrize("text", ["abs(z)", "1 / z", "sqrt(z)", "log(z)"])
def test_a_modulus_whose_square_is_out_of_range_is_judged_like_any_other(text, size):
    dtype = np.complex64 if 1e-30 < size < 1e30 else np.complex128
    z = (draw(1, 200, np.complex128) * size).astype(dtype)
    result = eval(text, {**vars(np), "z": z})
    fpaudit.check(result, text, z=z)
    scaled = fpaudit.judge(result * dtype(1.001).real, text, z=z)
    # The textbook root loses so much here that a small slip cannot be told from it.
    assert scaled.verdict in ({"wrong", "unstable"} if text == "sqrt(z)" else {"wrong"})
    if text in ("log(z)", "sqrt(z)") and dtype == np.complex128:
        assert not fpaudit.judge(result.conj(), text, z=z).passed
        assert not fpaudit.judge(result.real + 1.001j * result.imag, text, z=z).passed
