"""What a block of memory holds, so that views and writes in place become pure steps."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .graph import Graph, Term, listed


class Layout(NamedTuple):
    """Where an array lies in its buffer, in elements."""

    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def addresses(self) -> np.ndarray:
        grids = np.indices(self.shape, sparse=True)
        steps = (grid * stride for grid, stride in zip(grids, self.strides))
        return np.asarray(sum(steps, self.offset))


class Buffer:
    """The writes to one allocation, in order."""

    def __init__(self, graph: Graph, allocation: Any) -> None:
        self.graph = graph
        # Kept alive, so that its identity passes to no other.
        self.allocation = allocation
        self.views: dict[Layout, Term] = {}
        self.writes: list[tuple[Layout, Term]] = []
        # For each address, its place among all the elements of the first `replayed` writes.
        self.owners = np.empty(0, np.int64)
        self.replayed = self.count = 0

    def write(self, layout: Layout, term: Term) -> None:
        self.writes.append((layout, term))
        self.views = {layout: term}

    def read(self, layout: Layout) -> Term:
        if layout not in self.views:
            self.views[layout] = self._gather(layout)
        return self.views[layout]

    def _reach(self, addresses: np.ndarray) -> np.ndarray:
        lacking = addresses.max(initial=0) + 1 - self.owners.size
        if lacking > 0:
            self.owners = np.pad(self.owners, (0, lacking), constant_values=-1)
        return addresses

    def _gather(self, layout: Layout) -> Term:
        for written, _ in self.writes[self.replayed :]:
            if written.dtype != layout.dtype:
                return self.graph.undefined(
                    f"cannot trace a view at {self.graph.label}: it reads the bits of "
                    f"{written.dtype} as {layout.dtype}"
                )
            addresses = self._reach(written.addresses()).ravel()
            self.owners[addresses] = self.count + np.arange(addresses.size)
            self.replayed, self.count = self.replayed + 1, self.count + addresses.size
        addresses = self._reach(layout.addresses())
        owners = np.asarray(self.owners[addresses])
        if (owners < 0).any() or any(it.dtype != layout.dtype for it, _ in self.writes):
            return self.graph.undefined(
                f"cannot trace the step at {self.graph.label}: it reads memory that no traced "
                f"operator wrote as {layout.dtype}"
            )
        parts = [(term, math.prod(written.shape)) for written, term in self.writes]
        return self.graph.step(gathered(self.graph, parts, owners), layout.dtype, rounds=False)


def gathered(graph: Graph, parts: list[tuple[Any, int]], positions: np.ndarray) -> str:
    """The elements at `positions` among those of `parts`, each a value and its size, end to end."""
    if positions.size == 0:
        return f"full({positions.shape}, 0)"
    sizes = np.array([size for _, size in parts])
    owners = np.searchsorted(sizes.cumsum(), positions.ravel(), side="right")
    used = np.bincount(owners, minlength=len(parts)) > 0
    index = positions.ravel() - (sizes * ~used).cumsum()[owners]
    flat = [f"reshape({value}, ({size},))" for (value, size), on in zip(parts, used) if on]
    text = flat[0] if len(flat) == 1 else f"concat({listed(flat)})"
    if index.size != sizes[used].sum() or (index != np.arange(index.size)).any():
        text = f"take({text}, {graph.constant(index)})"
    return f"reshape({text}, {positions.shape})"
