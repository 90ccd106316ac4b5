"""Each library's entries for solvers, factorisations and Fourier transforms."""

from __future__ import annotations

import importlib
from typing import Any

from .library import Array, Entry, Refusal, Table


def call(module: str, name: str, **fixed: Any) -> Entry:
    """A function of the inputs in their order, with the parameters as keywords."""

    def entry(_: Any, x: Array, **parameters: Any) -> Any:
        found = getattr(importlib.import_module(module), name)(x, **fixed, **parameters)
        return tuple(found) if isinstance(found, (tuple, list)) else found

    return entry


def solve(module: str) -> Entry:
    def entry(_: Any, a: Array, b: Array, tolerance: float | None) -> Array:
        if hasattr(a, "tocsc"):
            dense = b.toarray() if hasattr(b, "toarray") else b
            return importlib.import_module("scipy.sparse.linalg").spsolve(a, dense)
        # PyTorch does not mix real and complex operands itself.
        if hasattr(a, "is_complex") and a.is_complex() != b.is_complex():
            a, b = (a, b.to(a.dtype)) if a.is_complex() else (a.to(b.dtype), b)
        # Only PyTorch takes a batch of vectors as such.
        is_batch = b.ndim > 1 and tuple(b.shape) == tuple(a.shape[:-1])
        found = importlib.import_module(module).solve(a, b[..., None] if is_batch else b)
        return found[..., 0] if is_batch else found

    return entry


def triangle(module: str) -> Entry:
    """SciPy's Cholesky factor, which is asked for by the other name."""
    return lambda library, x, upper: call(module, "cholesky")(library, x, lower=not upper)


def no_lu(*_: Any, **__: Any) -> Array:
    raise Refusal("NumPy has no `lu`", "use the scipy backend")


def table(linalg: str, fft: str) -> Table:
    return {
        "solve": solve(linalg),
        **{name: call(linalg, name) for name in ("inv", "cholesky", "lu", "qr", "eigh")},
        "svd": call(linalg, "svd", full_matrices=False),
        **{name: call(fft, name) for name in ("fft", "ifft", "rfft")},
    }


NUMPY: Table = {**table("numpy.linalg", "numpy.fft"), "lu": no_lu}
SCIPY: Table = {**table("scipy.linalg", "scipy.fft"), "cholesky": triangle("scipy.linalg")}
TORCH: Table = table("torch.linalg", "torch.fft")
JAX: Table = {**table("jax.numpy.linalg", "jax.numpy.fft"), "lu": call("jax.scipy.linalg", "lu")}
