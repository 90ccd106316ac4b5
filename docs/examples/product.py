"""Writes the files that the README's first example judges."""

import numpy as np

rng = np.random.default_rng(0)
a = rng.standard_normal((8, 100), dtype=np.float32)
b = rng.standard_normal((100, 8), dtype=np.float32)

tiled = np.zeros((8, 8), dtype=np.float32)
for tile in range(100 // 32):  # The bug: this rounds down, so the last, partial tile is skipped.
    terms = slice(32 * tile, 32 * (tile + 1))
    tiled += a[:, terms] @ b[terms]

for name, array in {"a": a, "b": b, "blas": a @ b, "tiled": tiled}.items():
    np.save(f"{name}.npy", array)
