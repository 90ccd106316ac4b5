"""Time `fpaudit judge matmul` beside the check that people do by hand in NumPy, one thread each.

Usage: judge.py BINARY [--size N]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from timing import time_call, time_command

Case = tuple[np.ndarray, np.ndarray, np.ndarray]


def cases(size: int) -> dict[str, Case]:
    rng = np.random.default_rng()
    a, b = rng.standard_normal((2, size, size), dtype=np.float32)
    order = rng.permutation(size)
    holed = a @ b
    holed[128:192, 64:96] = 0
    short_a, short_b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
    constant = np.full((size, size), 0.1, np.float32)
    return {
        "correct, replayed": (a, b, a @ b),
        "correct, unknown order": (a, b, a[:, order] @ b[order]),
        "dropped tail": (a, b, a[:, :-3] @ b[:-3]),
        "zero tile": (a, b, holed),
        "tf32, unknown order": (a, b, short_a[:, order] @ short_b[order]),
        "transposed": (a, b, np.ascontiguousarray((a @ b).T)),
        "all NaN": (a, b, np.full_like(holed, np.nan)),
        "constant inputs": (constant, constant, constant @ constant),
    }


def by_hand(files: list[Path]) -> float:
    a, b, c = (np.load(file) for file in files)
    return np.abs(a.astype(np.float64) @ b.astype(np.float64) - c).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--size", type=int, default=2048)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        files = [Path(folder, f"{name}.npy") for name in ("a", "b", "result")]
        command = [args.binary, "judge", "matmul", *files[:2], "-r", files[2], "--threads", "1"]
        for name, tensors in cases(args.size).items():
            for file, tensor in zip(files, tensors):
                np.save(file, tensor)
            ours = time_command(command, statuses=(0, 1)).cpu
            peer = time_call(partial(by_hand, files)).cpu
            print(f"{name:24} {ours:6.2f} s, by hand {peer:5.2f} s: {ours / peer:4.1f}x its time")


if __name__ == "__main__":
    main()
