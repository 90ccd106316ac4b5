"""Check that `fpaudit judge` replays what NumPy, SciPy and PyTorch compute on this machine.

Usage: replay_libraries.py FPAUDIT [--seed N]

Prints each result that is not replayed in full, and fails if more than one in twenty is replayed
in under 95% of its elements. Set OPENBLAS_CORETYPE or a thread count to try other kernels.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

SHAPES = [
    (32, 32, 32),
    (31, 23, 31),
    (13, 300, 13),
    (70, 203, 61),
    (131, 777, 159),
    (99, 1001, 1),
    (1, 1003, 99),
    (1, 111, 1),
]
BAR = 0.95


def dense(a: Array, b: Array) -> Array:
    return np.asarray(torch.from_numpy(a) @ torch.from_numpy(b))


def dots(a: Array, b: Array) -> Array:
    columns = np.ascontiguousarray(b.T)
    return np.array([[np.dot(row, column) for column in columns] for row in a])


def in_bf16(a: Array, b: Array) -> Array:
    return np.asarray((torch.from_numpy(a).bfloat16() @ torch.from_numpy(b).bfloat16()).float())


Libraries = dict[str, Callable[[Array, Array], Array]]

LIBRARIES: Libraries = {
    "numpy": lambda a, b: a @ b,
    "numpy-transposed": lambda a, b: a @ np.asfortranarray(b),
    "numpy-dot": dots,
    "scipy": lambda a, b: scipy.sparse.csr_array(a) @ b,
    "torch": dense,
    "torch-transposed": lambda a, b: dense(a, np.asfortranarray(b)),
    "torch-coo": lambda a, b: np.asarray(torch.from_numpy(a).to_sparse() @ torch.from_numpy(b)),
    "torch-csr": lambda a, b: np.asarray(torch.from_numpy(a).to_sparse_csr() @ torch.from_numpy(b)),
}
BF16_LIBRARIES: Libraries = {
    "torch": in_bf16,
    "torch-transposed": lambda a, b: in_bf16(a, np.asfortranarray(b)),
}


def replayed_shares(fpaudit: Path, a: Array, b: Array, dtype: str) -> dict[str, float]:
    """For each library, the share of its result that the recipe found reproduces."""
    libraries = BF16_LIBRARIES if dtype == "bfloat16" else LIBRARIES
    tensors = {"a": a, "b": b} | {name: multiply(a, b) for name, multiply in libraries.items()}
    command = [str(fpaudit), "judge", "matmul", "a.npy", "b.npy", "--format", "json"]
    command += [f"--dtype={dtype}", *(f"--result={name}.npy" for name in libraries)]
    with tempfile.TemporaryDirectory() as folder:
        for name, tensor in tensors.items():
            np.save(Path(folder, name), tensor)
        output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=False).stdout
    variants = json.loads(output)["cases"][0]["variants"]
    return {
        name: 1.0 if variant["verdict"] == "exact" else (variant["cause"] or {}).get("matched", 0.0)
        for name, variant in zip(libraries, variants, strict=True)
    }


def rounded(values: Array, dtype: str) -> Array:
    """The nearest values of `dtype`. NumPy lacks bf16, so those are held in f32."""
    if dtype == "bfloat16":
        return np.asarray(torch.from_numpy(values).bfloat16().float())
    return values.astype(dtype)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fpaudit", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    random = np.random.default_rng(arguments.seed)
    shares = []
    for dtype, (m, k, n) in itertools.product(["float32", "float64", "bfloat16"], SHAPES):
        a, b = rounded(random.normal(size=(m, k)), dtype), rounded(random.random((k, n)), dtype)
        for name, share in replayed_shares(arguments.fpaudit.resolve(), a, b, dtype).items():
            shares.append(share)
            if share < 1:
                print(f"{name} {dtype} {m}x{k}x{n}: {share:.1%}")
    below = sum(share < BAR for share in shares)
    print(f"{shares.count(1)} of {len(shares)} replayed in full, {below} below {BAR:.0%}")
    return int(below * 20 > len(shares))


if __name__ == "__main__":
    sys.exit(main())
