"""Times judging a quantised product, against decoding and multiplying in f64 in NumPy. Each has one
thread.

python tests/bench/scaled.py target/release/fpaudit
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits
from timing import time_call, time_command

SHAPES = [(1, 4096, 4096), (128, 4096, 4096), (128, 576, 1536), (16, 2048, 5632)]


def row(binary: str, m: int, k: int, n: int, block: int, is_packed: bool) -> tuple[float, float]:
    """The seconds by hand, and those of `judge` less those of starting the program."""
    rng = np.random.default_rng(0)
    x, scales = rng.standard_normal((m, k), np.float32), rng.random((n, k // block), np.float32)
    stored = rng.integers(-128, 128, (n, k // (1 + is_packed)), np.int8)

    def decoded(kind: type) -> np.ndarray:
        codes = np.stack([stored << 4 >> 4, stored >> 4], -1) if is_packed else stored
        return (codes.reshape(n, -1, block) * scales.astype(kind)[..., None]).reshape(n, k)

    y = x @ decoded(np.float32).T
    hand = time_call(lambda: abs(x.astype(np.float64) @ decoded(np.float64).T - y).max(), 5).wall
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "job.safetensors"
        save_file({"a": x, "b": stored, "b_scale": scales, "y": y}, file)
        inputs = [f"{name}={file}:{name}" for name in ("a", "b", "b_scale")]
        flags = ["--transpose-b", "--threads=1", *["--nibbles=int4"] * is_packed]
        command = [binary, "judge", "scaled_matmul", *inputs, *flags, f"--result={file}:y"]
        return hand, time_command(command, 3).wall - time_command([binary, "--version"], 5).wall


def main() -> None:
    threadpool_limits(1)
    print(f"{'milliseconds':32} {'by hand':>8} {'judge':>8} {'ratio':>6}")
    for m, k, n in SHAPES:
        for scheme, block in ("int8-row", k), ("int8-g32", 32), ("int4-g32", 32):
            hand, own = row(sys.argv[1], m, k, n, block, "int4" in scheme)
            name = f"{m} x {k} x {n}, {scheme}"
            print(f"{name:32} {1000 * hand:8.1f} {1000 * own:8.1f} {own / hand:6.1f}")


if __name__ == "__main__":
    main()
