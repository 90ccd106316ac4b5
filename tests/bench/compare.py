"""Times `fpaudit compare` against NumPy on 128 MB files, and against numdiff on text.

Usage: python tests/bench/compare.py [PATH_TO_FPAUDIT [CASE...]]
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from timing import Timing, time_call, time_command

Array = NDArray[np.floating]
SIDE = 5792
RANDOM = np.random.default_rng(1)


def noisy(values: Array) -> Array:
    """Moves most elements by a few ULPs, as another order of summation does."""
    noise = RANDOM.standard_normal(values.shape, dtype=np.float32) * np.finfo(values.dtype).eps
    return np.asarray(values + noise, dtype=values.dtype)


def with_tile(values: Array) -> Array:
    """Adds rounding noise and one tile that was never written."""
    broken = noisy(values)
    broken[4096:4160, 128:192] = 0
    return broken


def cases(x: Array) -> dict[str, Callable[[], tuple[Array, Array]]]:
    """Each case makes its left and right sides."""
    double, half = x[: SIDE // 2].astype(np.float64), np.vstack([x, x]).astype(np.float16)
    return {
        "identical": lambda: (x, x),
        "rounding": lambda: (noisy(x), x),
        "wild": lambda: (x[::-1].copy(), x),
        "bad-tile": lambda: (with_tile(x), x),
        "half-zeros": lambda: (noisy(x) * (x > 0), x * (x > 0)),
        "all-nan": lambda: (x * np.nan, x),
        "fortran": lambda: (noisy(x).T, x.T),
        "one-fortran": lambda: (np.asfortranarray(noisy(x)), x),
        "f64": lambda: (noisy(double), double),
        "f16": lambda: (noisy(half), half),
        "f32-f64": lambda: (x, noisy(x).astype(np.float64)),
    }


def allclose(left: Path, right: Path) -> bool:
    """The peer, without Python's start-up."""
    return bool(np.allclose(np.load(left), np.load(right)))


def show(name: str, ours: Timing, peer: Timing) -> None:
    """Prints a row of the table."""
    ratios = f"{peer.wall / ours.wall:6.1f}x {peer.cpu / ours.cpu:6.1f}x"
    print(f"{name:12} {ours.wall:7.3f} {ours.cpu:7.3f} {peer.wall:7.3f} {ratios}", flush=True)


def main() -> None:
    """Runs the cases named on the command line, or all."""
    binary = sys.argv[1] if len(sys.argv) > 1 else "target/release/fpaudit"
    chosen = sys.argv[2:]
    x = RANDOM.standard_normal((SIDE, SIDE), dtype=np.float32)
    print(f"{'case':12} {'wall':>7} {'cpu':>7} {'peer':>7} {'by wall':>7} {'by cpu':>7}")
    with tempfile.TemporaryDirectory() as folder:
        left, right = Path(folder, "left.npy"), Path(folder, "right.npy")
        for name, make in cases(x).items():
            if chosen and name not in chosen:
                continue
            for path, values in zip((left, right), make(), strict=True):
                np.save(path, values)
            ours = time_command([binary, "compare", left, right], runs=5, statuses=(0, 1))
            show(name, ours, time_call(partial(allclose, left, right), runs=2))
        if shutil.which("numdiff") and (not chosen or "text" in chosen):
            left, right = left.with_suffix(".txt"), right.with_suffix(".txt")
            np.savetxt(left, noisy(x[:1000, :1000]))
            np.savetxt(right, x[:1000, :1000])
            ours = time_command([binary, "compare", left, right], statuses=(1,))
            show("text", ours, time_command(["numdiff", "-q", "-a", "1e-5", left, right], runs=1))


if __name__ == "__main__":
    main()
