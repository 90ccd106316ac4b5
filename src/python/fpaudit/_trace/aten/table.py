"""The table from an operator's name to its rule, and what a rule works with.

A rule takes a `Context` and then the operator's arguments, with an `Operand` for each tensor. It
gives the text of each output: the results, then any other tensors that the operator writes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..graph import Graph, Term, TraceError, dtype_name


@dataclass(frozen=True)
class Rule:
    write: Callable[..., Any]
    # False if it only moves or selects values.
    rounds: bool
    # Whether it takes every argument by its name in the schema.
    by_name: bool


RULES: dict[str, Rule] = {}

# In place of an output that is a kernel's workspace, with no documented contents.
SCRATCH = object()


def rule(names: str, rounds: bool = True, by_name: bool = False) -> Callable[[Any], Any]:
    """Enters a rule for each `name` or `name.overload`, and so for its in-place and out forms."""

    def enter(write: Any) -> Any:
        RULES.update(dict.fromkeys(names.split(), Rule(write, rounds, by_name)))
        return write

    return enter


class Operand:
    """A tensor argument, which an f-string writes as its term."""

    def __init__(self, term: Term, tensor: Any) -> None:
        self.term, self.tensor = term, tensor
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.ndim, self.size, self.dtype = len(self.shape), tensor.numel(), dtype_name(tensor)

    def __str__(self) -> str:
        return str(self.term)

    def axis(self, dim: int) -> int:
        return dim % max(self.ndim, 1)


class Context:
    """The call that a rule is writing."""

    def __init__(self, graph: Graph, outputs: list[Any]) -> None:
        self.graph, self.outputs = graph, outputs
        first = next((output for output in outputs if output is not None), torch.empty(0))
        self.dtype, self.shape = dtype_name(first), tuple(first.shape)

    def let(self, text: object, dtype: str | None = None, rounds: bool = True) -> Term:
        """A step of its own, by default in the first output's type."""
        return self.graph.step(text, dtype or self.dtype, rounds)

    def converted(self, x: Any, dtype: str | None = None) -> Any:
        """A tensor or a number as the operator reads it, by default in the output's type."""
        dtype = dtype or self.dtype
        if isinstance(x, Operand):
            return self.graph.convert(x.term, dtype)
        return torch.tensor(x, dtype=torch.float64, device="cpu").to(getattr(torch, dtype)).item()

    def values(self, x: Operand) -> np.ndarray:
        """The values of an operand, for a rule whose text depends on them."""
        self.graph.reveal(x.term)
        return host(x.tensor)

    def positions(self, output: int) -> Term:
        """An output that holds positions, as the kernel chose them."""
        self.graph.specific = True
        return self.graph.constant(self.outputs[output].clone())


def host(tensor: Any) -> np.ndarray:
    tensor = tensor.detach().cpu()
    return np.from_dlpack(tensor.double() if tensor.is_floating_point() else tensor)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise TraceError(reason)
