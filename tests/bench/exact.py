"""Times `fpaudit exact matmul` beside FLINT's exact integer product, both on one thread.

    python tests/bench/exact.py target/release/fpaudit

fpaudit is timed as a whole process, files included; FLINT without its conversions. FLINT's
product also checks a sample of fpaudit's results. Exits with 1 if a ratio misses its floor.
"""

import argparse
import sys
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

import flint
import numpy as np
from numpy.typing import NDArray
from timing import time_call, time_command

Matrix = NDArray[Any]

KINDS = ("normal", "wide-range", "cancelling", "exactly-cancelling")
NORMAL_FLOORS = {"float32": 8.0, "float64": 4.0}


def factors(kind: str, dtype: str, size: int) -> tuple[Matrix, Matrix]:
    random = np.random.default_rng(1)
    a, b = random.standard_normal((2, size, size))
    if kind == "wide-range":
        a, b = (x * np.exp2(random.uniform(-30, 30, x.shape)) for x in (a, b))
    if kind.endswith("cancelling"):
        half = size // 2
        noise = 0.0 if kind == "exactly-cancelling" else 4 * float(np.finfo(dtype).eps)
        a[:, half : 2 * half] = -a[:, :half] * (1 + noise * random.standard_normal((size, half)))
        b[half : 2 * half] = b[:half]
    return a.astype(dtype), b.astype(dtype)


def as_integers(matrix: Matrix) -> tuple[flint.fmpz_mat, Fraction]:
    """An integer matrix, and the unit that it counts in."""
    precision = np.finfo(matrix.dtype).nmant + 1
    fractions, exponents = np.frexp(matrix.astype(np.float64))
    digits = np.ldexp(fractions, precision).astype(np.int64).ravel().tolist()
    least = int(exponents.min())
    shifts = (exponents - least).ravel().tolist()
    entries = [digit << shift for digit, shift in zip(digits, shifts, strict=True)]
    rows, columns = matrix.shape
    return flint.fmpz_mat(rows, columns, entries), Fraction(2) ** (least - precision)


def check_sample(result: Matrix, exact: flint.fmpz_mat, unit: Fraction) -> None:
    """Fails unless each sampled element is as near the exact value as its neighbours are."""
    for row, column in np.random.default_rng(2).integers(len(result), size=(2000, 2)).tolist():
        value, true = result[row, column], int(exact[row, column]) * unit
        candidates = (value, np.nextafter(value, -np.inf), np.nextafter(value, np.inf))
        errors = [abs(Fraction(float(x)) - true) for x in candidates]
        if errors[0] > min(errors):
            sys.exit(f"element [{row}, {column}] is {value}, but should be {float(true)}")


def measure(binary: Path, a: Matrix, b: Matrix) -> tuple[float, float]:
    """The CPU seconds of fpaudit and of FLINT."""
    with tempfile.TemporaryDirectory() as folder:
        left, right, out = (Path(folder, name) for name in ("a.npy", "b.npy", "out.npy"))
        np.save(left, a)
        np.save(right, b)
        ours = time_command([binary, "exact", "matmul", left, right, "-o", out, "--threads", "1"])
        result = np.load(out)
    (whole_a, unit_a), (whole_b, unit_b) = as_integers(a), as_integers(b)
    products: list[flint.fmpz_mat] = []
    theirs = time_call(lambda: products.append(whole_a * whole_b), runs=2)
    check_sample(result, products[0], unit_a * unit_b)
    return ours.cpu, theirs.cpu


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="a release build of fpaudit")
    parser.add_argument("--size", type=int, default=1024, help="rows, terms and columns")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    print(f"{'format':8} {'data':19} {'fpaudit':>9} {'FLINT':>9} {'ratio':>6} {'floor':>6}")
    missed = False
    for dtype, normal_floor in NORMAL_FLOORS.items():
        for kind in options.kinds:
            ours, theirs = measure(options.binary.resolve(), *factors(kind, dtype, options.size))
            ratio, floor = theirs / ours, normal_floor if kind == "normal" else 1.0
            missed |= ratio < floor
            print(f"{dtype:8} {kind:19} {ours:7.3f} s {theirs:7.3f} s {ratio:5.1f}x {floor:5.0f}x")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
