"""What the adapter needs of each library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

Array = Any
Options = dict[str, Any]

# An entry takes the library's top module, then the operation's inputs and parameters by name (None
# for an absent one). It gives an array, or a tuple of them. Axes of length 1 need not be kept.
Entry = Callable[..., Any]
Table = dict[str, Entry]

# What NumPy, PyTorch and JAX all call each element type.
DTYPES = {
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}

PAIRS = {"f32": "complex64", "f64": "complex128"}


class Refusal(Exception):
    """The library lacks what was asked for."""

    def __init__(self, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause)
        self.remedy = remedy


@dataclass
class Tensor:
    """A tensor's bits: dense with strides in elements, or sparse with row-major i64 positions."""

    dtype: str
    shape: list[int]
    strides: list[int] | None
    values: Any
    positions: Any = None
    layout: str | None = None
    # Whether each element is two of `dtype`.
    is_complex: bool = False

    @property
    def element(self) -> str:
        """What the libraries call the type of its elements."""
        if self.is_complex and self.dtype not in PAIRS:
            raise Refusal(f"it has no complex numbers with parts in {self.dtype}")
        return (PAIRS if self.is_complex else DTYPES)[self.dtype]


def result(dtype: object, shape: Sequence[int], values: Any, positions: Any = None) -> Tensor:
    """A result of a library's element type: dense in row-major order, or else with positions."""
    strides: list[int] | None = [] if positions is None else None
    for short, long in (*DTYPES.items(), *PAIRS.items()):
        if long == str(dtype).removeprefix("torch."):
            return Tensor(short, list(shape), strides, values, positions, None, "complex" in long)
    raise Refusal(f"the result has the type {dtype}, which fpaudit cannot read")


class Library(ABC):
    """One library on one device."""

    module: Any
    operations: Table
    # Its version, BLAS and device, for the report.
    facts: dict[str, str]

    @abstractmethod
    def __init__(self, device: str, flushing: bool) -> None: ...

    @abstractmethod
    def upload(self, tensor: Tensor) -> Array:
        """The library's array with the same bits, strides and stored pattern."""

    @abstractmethod
    def download(self, array: Array) -> Tensor:
        """The bits of a result; if dense, in row-major order."""

    def prepare(
        self, op: str, inputs: dict[str, Tensor | None], parameters: Options
    ) -> Callable[[], Any]:
        """Uploads the inputs, and gives the computation alone."""
        arrays = {name: tensor and self.upload(tensor) for name, tensor in inputs.items()}
        return lambda: self.operations[op](self.module, **arrays, **parameters)

    def configured(self, options: Options) -> AbstractContextManager[Any]:
        """Applies a variant's options for one computation."""
        return nullcontext()

    def wait(self, results: Any) -> None:
        """Returns once the device has finished."""

    def place(self) -> str:
        """Where a computation runs, in a few words."""
        return self.facts["device"]


def threads_text(count: int) -> str:
    return "CPU, one thread" if count == 1 else f"CPU, {count} threads"
