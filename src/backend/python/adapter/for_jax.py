"""JAX. Each operation is compiled with its inputs as arguments, so that nothing is folded away."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from . import basic, layers, linalg
from .for_numpy import dense, strided
from .library import Array, Library, Options, Refusal, Tensor

PRECISIONS = {"highest": "float32", "high": "tensorfloat32", "medium": "bfloat16"}
OPERATIONS = basic.JAX | layers.JAX | linalg.JAX


def storage_order(tensor: Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    strides = tensor.strides or []
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


@lru_cache(maxsize=64)
def traced(description: str) -> Any:
    """JAX has no strides. An input goes in as it lies in memory, and XLA is shown the transposition."""
    op, orders, parameters = json.loads(description)

    def function(arrays: dict[str, Array]) -> Any:
        views = {
            name: x if x is None else x.transpose(np.argsort(orders[name]).tolist())
            for name, x in arrays.items()
        }
        return OPERATIONS[op](jax, **views, **parameters)

    return jax.jit(function)


class Adapter(Library):
    module = jax
    operations = OPERATIONS

    def __init__(self, device: str, flushing: bool) -> None:
        # Other backends of the same run may need the GPU's memory too.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        # Without this, f64 is silently cut to f32.
        jax.config.update("jax_enable_x64", True)
        platform, _, index = device.partition(":")
        try:
            self.device = jax.devices(platform)[int(index or 0)]
        except (IndexError, RuntimeError, ValueError) as error:
            raise Refusal(
                f"JAX has no device `{device}` here: {error}", 'use `device = "cpu"`'
            ) from error
        kind = "CPU" if platform == "cpu" else self.device.device_kind
        self.facts = {
            "version": jax.__version__,
            "blas": f"XLA of jaxlib {jax.lib.__version__}",
            "device": kind,
        }

    def upload(self, tensor: Tensor) -> Array:
        return jax.device_put(
            strided(tensor).transpose(storage_order(tensor)), self.device
        ).block_until_ready()

    def download(self, array: Array) -> Tensor:
        return dense(array)

    def prepare(
        self, op: str, inputs: dict[str, Tensor | None], parameters: Options
    ) -> Callable[[], Any]:
        arrays = {name: tensor and self.upload(tensor) for name, tensor in inputs.items()}
        orders = {name: storage_order(tensor) for name, tensor in inputs.items() if tensor}
        compiled = traced(json.dumps([op, orders, parameters])).lower(arrays).compile()
        return lambda: compiled(arrays)

    def configured(self, options: Options) -> AbstractContextManager[Any]:
        precision = options["matmul_precision"]
        return jax.default_matmul_precision(PRECISIONS[precision]) if precision else nullcontext()

    def wait(self, results: Any) -> None:
        jax.block_until_ready(results)
