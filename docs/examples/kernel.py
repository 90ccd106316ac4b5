"""A matrix product in f64 for fpaudit's `command` backend, with only the standard library.

Put a call to your own kernel in `multiply`. With NumPy, `np.load` and `np.save` do the rest.
"""

import json
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path


def multiply(a: Sequence[float], b: Sequence[float], m: int, k: int, n: int) -> list[float]:
    """Sums the even and the odd terms apart, as a loop unrolled by two does."""
    result = []
    for row in range(m):
        for column in range(n):
            sums = [0.0, 0.0]
            for term in range(k):
                sums[term % 2] += a[row * k + term] * b[term * n + column]
            result.append(sums[0] + sums[1])
    return result


def load(path: Path, count: int) -> Sequence[float]:
    """The elements are the end of the file, in row-major order."""
    data = path.read_bytes()
    return array("d", data[len(data) - 8 * count :])


def main() -> None:
    folder = Path(sys.argv[-1])
    job = json.loads((folder / "job.json").read_text())
    if (job["op"], job["dtype"]) != ("matmul", "f64"):
        sys.exit("this kernel has only matmul in f64")
    (m, k), (_, n) = job["inputs"]["a"]["shape"], job["inputs"]["b"]["shape"]
    result = multiply(load(folder / "a.npy", m * k), load(folder / "b.npy", k * n), m, k, n)
    (folder / "result.bin").write_bytes(array("d", result).tobytes())


main()
