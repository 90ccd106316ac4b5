"""Times `fpaudit.check` on solvers, transforms and complex work, beside the check by hand in NumPy.

By hand, the residual or the reference is computed one precision up. Both have one thread.

Usage: python tests/bench/solvers.py
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ["RAYON_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import fpaudit
import numpy as np
from timing import time_call

Job = tuple[str, Any, tuple[np.ndarray, ...], Callable[[], Any]]


def wide(x: np.ndarray) -> np.ndarray:
    return x.astype(np.result_type(x, np.float64))


def jobs(order: int) -> Iterator[Job]:
    random = np.random.default_rng(order)
    a, other = random.standard_normal((2, order, order), np.float32)
    b, z = other[0], a + 1j * other
    x, (q, r), spectrum, square = np.linalg.solve(a, b), np.linalg.qr(a), np.fft.fft(z), z @ z
    identity, product = np.eye(order), z * z

    def factors() -> Any:
        return abs(wide(q) @ wide(r) - a).max(), abs(wide(q).T @ wide(q) - identity).max()

    yield "solve", x, (a, b), lambda: abs(x - np.linalg.solve(wide(a), wide(b))).max()
    yield "qr", (q, r), (a,), factors
    yield "fft", spectrum, (z,), lambda: abs(spectrum - np.fft.fft(wide(z))).max()
    yield "matmul", square, (z, z), lambda: abs(square - wide(z) @ wide(z)).max()
    yield "mul", product, (z, z), lambda: abs(product - wide(z) * wide(z)).max()


def main() -> None:
    print(f"{'':8}{'order':>6}{'by hand':>12}{'check':>12}  ratio")
    for order in 100, 1024:
        for name, result, inputs, by_hand in jobs(order):
            check = partial(fpaudit.check, result, name, *inputs)
            peer, ours = (1000 * time_call(job).cpu for job in (by_hand, check))
            print(f"{name:8}{order:6}{peer:9.2f} ms{ours:9.2f} ms{ours / peer:7.1f}")


if __name__ == "__main__":
    main()
