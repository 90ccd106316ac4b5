"""Each library's arrays, described to the extension module and made from its tensors.

Only bits move here, since the host's floating-point mode could change a conversion.
A library is looked for among the loaded modules, since nobody can hold its arrays otherwise.
"""

import functools
import importlib.util
import sys
from typing import Any

import numpy as np

from ._native import OwnedArray

# The owner, the address and size of its memory, the first element's offset in that, the type's
# name, whether it is big-endian, the shape, and the strides in elements.
View = tuple[object, int, int, int, str, bool, tuple[int, ...], tuple[int, ...]]
# The layout, the shape, and any index arrays followed by the values.
Description = tuple[str, tuple[int, ...], list[View]]
# Complex numbers whose parts are narrower than f32 are handed over in f32.
NARROW_PAIRS = ("c8", "c12", "c16", "c32")


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch(value: object) -> bool:
    """Whether it is a PyTorch tensor."""
    return _is(value, "torch", "Tensor")


def is_scipy(value: object) -> bool:
    """Whether it is one of SciPy's sparse arrays or matrices."""
    return _is(value, "scipy.sparse", "sparray") or _is(value, "scipy.sparse", "spmatrix")


def describe(array: Any) -> Description:
    """Where an array's elements lie. One that is not on the host is copied there."""
    if is_torch(array):
        return _describe_torch(array)
    if type(array) is not np.ndarray:
        if is_scipy(array):
            return _describe_scipy(array)
        if _is(array, "jax.experimental.sparse", "JAXSparse"):
            return _describe_jax_sparse(array)
        array = _as_numpy(array)
    return "dense", array.shape, [_numpy_view(array)]


def _as_numpy(array: Any) -> np.ndarray:
    if _is(array, "numpy.ma", "MaskedArray") and array.mask.any():
        raise TypeError("a masked array has no values where it is masked; pass array.filled(...)")
    if _is(array, "cupy", "ndarray"):
        return array.get(order="A")
    converted = np.asarray(array)
    if converted.dtype.kind in "OSU":
        found = converted.dtype.name if converted is array else type(array).__name__
        raise TypeError(f"expected an array of numbers, not {found}")
    return converted


# `dtype.name` is computed in Python, and costs more than the rest of a description.
@functools.lru_cache(maxsize=64)
def _numpy_name(dtype: np.dtype) -> str:
    return dtype.name


def _numpy_view(array: np.ndarray) -> View:
    size = array.itemsize or 1
    if any(stride < 0 or stride % size for stride in array.strides):
        array = array.copy()
    reach = sum((length - 1) * stride for length, stride in zip(array.shape, array.strides)) + size
    return (
        array,
        array.__array_interface__["data"][0],
        reach if array.size else 0,
        0,
        _numpy_name(array.dtype),
        array.dtype.byteorder == ">",
        array.shape,
        tuple(stride // size for stride in array.strides),
    )


def _describe_scipy(array: Any) -> Description:
    if array.format in ("csr", "csc", "bsr") and array.ndim == 2:
        count = array.indptr[-1]
        layout, parts = array.format, [array.indptr, array.indices[:count], array.data[:count]]
    else:
        entries = array.tocoo(copy=False)
        axes = entries.coords if hasattr(entries, "coords") else (entries.row, entries.col)
        layout, parts = "coo", [*axes, entries.data]
    return layout, array.shape, [_numpy_view(part) for part in parts]


def _describe_jax_sparse(array: Any) -> Description:
    entries = array.to_bcoo() if hasattr(array, "to_bcoo") else array
    if not hasattr(entries, "n_batch"):
        raise TypeError(f"JAX's {type(array).__name__} is not supported; use BCOO or BCSR")
    entries = entries.update_layout(n_batch=0)
    indices, values = np.asarray(entries.indices), np.asarray(entries.data)
    # JAX pads with entries that lie outside the shape.
    inside = (indices < array.shape[: indices.shape[1]]).all(axis=1)
    return "coo", array.shape, [_numpy_view(part) for part in (*indices[inside].T, values[inside])]


def _describe_torch(tensor: Any) -> Description:
    if tensor.is_nested or tensor.is_meta:
        raise TypeError(f"a {'meta' if tensor.is_meta else 'nested'} tensor cannot be audited")
    layout = str(tensor.layout).removeprefix("torch.").removeprefix("sparse_")
    if layout == "coo":
        parts = [*tensor._indices(), tensor._values()]
    elif layout in ("csr", "bsr"):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.detach().values()]
    elif layout in ("csc", "bsc"):
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.detach().values()]
    else:
        layout, parts = "dense", [tensor if layout == "strided" else tensor.detach().to_dense()]
    return layout, tensor.shape, [_torch_view(part) for part in parts]


def _torch_view(tensor: Any) -> View:
    # `Tensor.numpy` lacks the narrow formats, and would forbid resizing the storage ever after.
    if tensor.is_neg() or tensor.is_conj() or not tensor.is_cpu:
        tensor = tensor.detach().cpu().resolve_neg().resolve_conj()
    try:
        storage = tensor.untyped_storage()
        address = storage.data_ptr() if storage.device.type == "cpu" else 0
    except RuntimeError:
        address = 0
        storage = None
    if not address and tensor.numel():
        raise TypeError(
            f"this {type(tensor).__name__} holds no data of its own; pass a plain tensor, or if it "
            "is a weight of the reference, use `watch`"
        )
    return (
        storage,
        address,
        storage.nbytes() if address else 0,
        tensor.storage_offset() * tensor.element_size(),
        str(tensor.dtype).removeprefix("torch."),
        False,
        tensor.shape,
        tensor.stride(),
    )


def dtype_name(dtype: Any) -> str:
    """The name of a format, or of any library's type."""
    return (
        str(dtype)
        if isinstance(dtype, str) or _is(dtype, "torch", "dtype")
        else np.dtype(dtype).name
    )


def library_name(dtype: str) -> str:
    """What NumPy, ml_dtypes and PyTorch all call one of fpaudit's types."""
    special = {"bool": "bool", "bf16": "bfloat16", "tf32": "float32", "int4": "int4"}
    special |= {"uint4": "uint4", "e4m3": "float8_e4m3fn", "e8m0": "float8_e8m0fnu"}
    special |= {"e3m2": "float6_e3m2fn", "e2m3": "float6_e2m3fn", "e2m1": "float4_e2m1fn"}
    kinds = {"f": "float", "i": "int", "u": "uint", "e": "float8_e", "c": "complex"}
    return special.get(dtype) or kinds[dtype[0]] + dtype[1:]


def to_numpy(tensor: OwnedArray, widen: bool = True) -> Any:
    """A NumPy array, or SciPy's if it is sparse. Without ml_dtypes, its formats become f32."""
    if entries := tensor.entries():
        from scipy import sparse

        indices, values = entries
        values = values.widened() if values.dtype not in ("f32", "f64") else values
        axes = np.unravel_index(to_numpy(indices), tensor.shape)
        array = sparse.coo_array((to_numpy(values), axes), shape=tensor.shape)
        return array.tocsr() if array.ndim == 2 else array
    if tensor.dtype in NARROW_PAIRS:
        tensor = tensor.widened()
    name: Any = library_name(tensor.dtype)
    if not hasattr(np, name + "_" * (name == "bool")):
        if widen and not importlib.util.find_spec("ml_dtypes"):
            return to_numpy(tensor.widened())
        name = getattr(importlib.import_module("ml_dtypes"), name)
    return np.frombuffer(tensor.bytes(), name).reshape(tensor.shape)


def to_torch(tensor: OwnedArray, device: Any) -> Any:
    """A PyTorch tensor on `device`."""
    import torch

    if entries := tensor.entries():
        axes = torch.tensor(
            np.array(np.unravel_index(to_numpy(entries[0]), tensor.shape)), device=device
        )
        values = to_torch(entries[1], device)
        return torch.sparse_coo_tensor(
            axes, values, tensor.shape, is_coalesced=True, check_invariants=False
        )
    if tensor.dtype in NARROW_PAIRS or not hasattr(torch, library_name(tensor.dtype)):
        tensor = tensor.widened()
    dtype, stored = getattr(torch, library_name(tensor.dtype)), tensor.bytes()
    # The copy has storage that PyTorch owns and has aligned, which some kernels rely on.
    made = torch.empty(tensor.shape, dtype=dtype, device=device)
    return made.copy_(torch.frombuffer(stored, dtype=dtype).view(tensor.shape)) if stored else made
