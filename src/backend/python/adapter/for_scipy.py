"""SciPy: its sparse arrays, and its functions of dense ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
import scipy.sparse

from . import basic, layers, linalg
from .for_numpy import dense, raw, strided
from .library import Array, Library, Options, Refusal, Tensor, result


def sparse_layout(tensor: Tensor) -> str:
    """Unless the variant says otherwise, CSR; SciPy has only COO for more than two axes."""
    return tensor.layout or ("csr" if len(tensor.shape) <= 2 else "coo")


class Adapter(Library):
    module = scipy
    operations = basic.SCIPY | layers.SCIPY | linalg.SCIPY

    def __init__(self, device: str, flushing: bool) -> None:
        np.seterr(all="ignore")
        built = (
            getattr(scipy.__config__, "CONFIG", {}).get("Build Dependencies", {}).get("blas", {})
        )
        blas = f"{built.get('name', 'unknown BLAS')} {built.get('version', '')}".strip()
        self.facts = {"version": scipy.__version__, "blas": blas, "device": "CPU"}

    def upload(self, tensor: Tensor) -> Array:
        if tensor.positions is None:
            return strided(tensor)
        coordinates = np.unravel_index(np.frombuffer(tensor.positions, np.int64), tensor.shape)
        values = np.frombuffer(tensor.values, tensor.element)
        return scipy.sparse.coo_array((values, coordinates), tuple(tensor.shape)).asformat(
            sparse_layout(tensor)
        )

    def download(self, array: Array) -> Tensor:
        if not scipy.sparse.issparse(array):
            return dense(array)
        entries = array.tocoo()
        coordinates = getattr(entries, "coords", None) or (entries.row, entries.col)
        positions: Array = np.ravel_multi_index(coordinates, entries.shape).astype(np.int64)
        return result(entries.dtype, entries.shape, raw(entries.data), raw(positions))

    def prepare(
        self, op: str, inputs: dict[str, Tensor | None], parameters: Options
    ) -> Callable[[], Any]:
        given = {name: tensor for name, tensor in inputs.items() if tensor}
        arrays = {name: self.upload(tensor) for name, tensor in given.items()}
        sparse = [name for name, tensor in given.items() if tensor.positions is not None]
        if op == "solve":
            sparse = []
        if op not in basic.SCIPY:
            if any(given[name].layout for name in sparse):
                raise Refusal(f"SciPy has no sparse `{op}`", "remove `layout`")
            arrays |= {name: arrays[name].toarray() for name in sparse}
        elif not sparse:
            free = next(
                (name for name, tensor in given.items() if not tensor.layout and name != "c"), None
            )
            if not free:
                remedy = "lay an input out as csr, csc or coo, or use the numpy backend"
                raise Refusal(f"the scipy backend needs a sparse operand for `{op}`", remedy)
            arrays[free] = scipy.sparse.coo_array(arrays[free]).asformat(sparse_layout(given[free]))
        self.stored = [
            f"{name} as {array.format}"
            for name, array in arrays.items()
            if scipy.sparse.issparse(array)
        ]
        return lambda: self.operations[op](scipy, **dict.fromkeys(inputs) | arrays, **parameters)

    def place(self) -> str:
        return ", ".join(["CPU", *self.stored])
