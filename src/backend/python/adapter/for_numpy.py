"""NumPy, and the BLAS that it was linked with."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import basic, layers, linalg
from .library import (
    Array,
    Library,
    Options,
    Refusal,
    Tensor,
    result,
    threads_text,
)


def strided(tensor: Tensor) -> Array:
    flat = np.frombuffer(tensor.values, tensor.element)
    return np.lib.stride_tricks.as_strided(
        flat, tensor.shape, [step * flat.itemsize for step in tensor.strides or []]
    )


def raw(array: Array) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def dense(values: Array) -> Tensor:
    array = np.asarray(values)
    return result(array.dtype, array.shape, raw(array))


def blas_function(openblas: str, *others: str) -> Any:
    """A function of NumPy's BLAS, or None. Wheels rename OpenBLAS's."""
    core = (
        sys.modules.get("numpy._core._multiarray_umath")
        or sys.modules["numpy.core._multiarray_umath"]
    )
    linked = ctypes.CDLL(core.__file__)
    names = [
        f"{prefix}openblas_{openblas}{suffix}"
        for prefix in ("scipy_", "")
        for suffix in ("64_", "")
    ]
    return next(
        (getattr(linked, name) for name in [*names, *others] if hasattr(linked, name)), None
    )


def blas_name() -> str:
    if configuration := blas_function("get_config"):
        configuration.restype = ctypes.c_char_p
        return " ".join(configuration().decode().split())
    built = getattr(np.__config__, "CONFIG", {}).get("Build Dependencies", {}).get("blas", {})
    return f"{built.get('name', 'unknown BLAS')} {built.get('version', '')}".strip()


class Adapter(Library):
    module = np
    operations = basic.NUMPY | layers.NUMPY | linalg.NUMPY

    def __init__(self, device: str, flushing: bool) -> None:
        np.seterr(all="ignore")
        self.get_threads = blas_function("get_num_threads", "MKL_Get_Max_Threads")
        self.set_threads = blas_function("set_num_threads", "MKL_Set_Num_Threads")
        self.facts = {"version": np.__version__, "blas": blas_name(), "device": "CPU"}

    def upload(self, tensor: Tensor) -> Array:
        return strided(tensor)

    def download(self, array: Array) -> Tensor:
        return dense(array)

    @contextmanager
    def configured(self, options: Options) -> Iterator[None]:
        if not options["threads"]:
            yield
            return
        if not self.set_threads:
            raise Refusal(
                f"the thread count of {self.facts['blas']} cannot be set", "remove `threads`"
            )
        before = self.get_threads()
        self.set_threads(options["threads"])
        try:
            if self.get_threads() != options["threads"]:
                raise Refusal(
                    f"NumPy's BLAS takes {self.get_threads()} threads, not {options['threads']}"
                )
            yield
        finally:
            self.set_threads(before)

    def place(self) -> str:
        return threads_text(self.get_threads()) if self.get_threads else "CPU"
