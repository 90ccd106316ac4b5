"""PyTorch, dense and sparse, on any of its devices."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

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


def flat(buffer: bytearray, dtype: Any) -> Array:
    """A copy in PyTorch's own memory, since MKL picks its kernel by alignment."""
    return torch.frombuffer(buffer, dtype=dtype).clone() if buffer else torch.empty(0, dtype=dtype)


def raw(array: Array) -> bytearray:
    buffer = bytearray(array.numel() * array.element_size())
    if buffer:
        torch.frombuffer(buffer, dtype=array.dtype).view(array.shape).copy_(array)
    return buffer


def place_values(shape: list[int]) -> Array:
    """How far a step along each axis moves a row-major position, as a column."""
    return torch.tensor(
        [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], dtype=torch.int64
    )[:, None]


def attribute(owner: Any, name: str) -> tuple[Any, Any]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


# Each option's switches, as functions that get and set them.
SWITCHES = {
    "threads": [(torch.get_num_threads, torch.set_num_threads)],
    "tf32": [
        attribute(owner, "allow_tf32")
        for owner in (torch.backends.cuda.matmul, torch.backends.cudnn)
    ],
    "matmul_precision": [(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)],
    "reduced_precision_reduction": [
        attribute(torch.backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction")
        for name in ("fp16", "bf16")
    ],
    "deterministic_algorithms": [
        (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms)
    ],
}


class Adapter(Library):
    module = torch
    operations = basic.TORCH | layers.TORCH | linalg.TORCH

    def __init__(self, device: str, flushing: bool) -> None:
        if flushing and not torch.set_flush_denormal(True):
            raise Refusal("PyTorch cannot flush subnormals on this processor")
        try:
            self.device = torch.empty(1, device=device).device
        except (AssertionError, RuntimeError) as error:
            cause = str(error).strip().split("\n")[0][:200]
            raise Refusal(
                f"PyTorch has no device `{device}` here: {cause}", 'use `device = "cpu"`'
            ) from error
        self.facts = {"version": str(torch.__version__)}
        if self.device.type == "cuda":
            self.facts["blas"] = (
                f"cuBLAS of CUDA {torch.version.cuda}" if torch.version.cuda else "rocBLAS"
            )
            self.facts["device"] = torch.cuda.get_device_name(self.device)
            if "CUBLAS_WORKSPACE_CONFIG" in os.environ:
                self.facts["cublas_workspace"] = os.environ["CUBLAS_WORKSPACE_CONFIG"]
        elif self.device.type == "cpu":
            build = torch.__config__.show()
            mkl, other = (
                re.search(r"Math Kernel Library Version (\S+)", build),
                re.search(r"BLAS_INFO=(\w+)", build),
            )
            self.facts["blas"] = f"MKL {mkl[1]}" if mkl else other[1] if other else "unknown BLAS"
            self.facts["device"] = f"CPU ({torch.backends.cpu.get_cpu_capability()})"
        else:
            self.facts |= {"blas": "the device's own", "device": str(self.device)}

    def upload(self, tensor: Tensor) -> Array:
        values = flat(tensor.values, getattr(torch, tensor.element)).to(self.device)
        if tensor.positions is None:
            return values.as_strided(tensor.shape, tensor.strides or [])
        lengths = torch.tensor(tensor.shape, dtype=torch.int64)[:, None]
        indices = flat(tensor.positions, torch.int64) // place_values(tensor.shape) % lengths
        entries = torch.sparse_coo_tensor(indices.to(self.device), values, tensor.shape).coalesce()
        return (
            entries if tensor.layout == "coo" else getattr(entries, f"to_sparse_{tensor.layout}")()
        )

    def download(self, array: Array) -> Tensor:
        dtype, shape = array.dtype, list(array.shape)
        if array.layout == torch.strided:
            return result(dtype, shape, raw(array))
        entries = array.cpu().to_sparse_coo().coalesce()
        if entries.dense_dim() or not shape:
            return result(dtype, shape, raw(entries.to_dense()))
        positions = (entries.indices() * place_values(shape)).sum(0)
        return result(dtype, shape, raw(entries.values()), raw(positions))

    @contextmanager
    def configured(self, options: Options) -> Iterator[None]:
        with ExitStack() as undo:
            for key, switches in SWITCHES.items():
                for get, put in switches if options[key] is not None else []:
                    undo.callback(put, get())
                    put(options[key])
            yield

    def wait(self, results: Any) -> None:
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize(
                *[self.device] * (self.device.type == "cuda")
            )

    def place(self) -> str:
        return (
            threads_text(torch.get_num_threads())
            if self.device.type == "cpu"
            else self.facts["device"]
        )
