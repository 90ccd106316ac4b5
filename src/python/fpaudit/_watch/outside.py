"""Work that never reaches the dispatcher, which can be listed but not judged."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._inductor.output_code import CompiledFxGraph

from .._native import Ledger
from .._trace.aten.operator import is_dense, tensors
from .._trace.source import replaced
from .sites import Site, Sites

COMPILED = "its kernels run outside the dispatcher"
LAUNCHED = "it is launched outside the dispatcher"
UNWRITTEN = "no operator wrote it, so any kernel that did ran outside the dispatcher"


class Outside:
    def __init__(self, ledger: Ledger, sites: Sites) -> None:
        self.ledger, self.sites = ledger, sites
        # The uninitialised allocations that no operator has written, alive and in all.
        self.unwritten: WeakKeyDictionary[Any, Site] = WeakKeyDictionary()
        self.counts: Counter[Site] = Counter()

    def allocated(self, tensor: Any, site: Site) -> None:
        if (
            is_dense(tensor)
            and tensor.is_floating_point()
            and tensor.numel()
            and not tensor.is_meta
        ):
            self.unwritten[tensor.untyped_storage()] = site
            self.counts[site] += 1

    def written(self, written: list[Any]) -> None:
        for tensor in filter(is_dense, written) if self.unwritten else ():
            if site := self.unwritten.pop(tensor.untyped_storage(), None):
                self.counts[site] -= 1

    @contextmanager
    def watched(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._list_unwritten)
            regions = [
                (CompiledFxGraph, "__call__", "compiled region"),
                (torch.cuda.CUDAGraph, "replay", "CUDA graph"),
            ]
            for owner, method, name in regions:
                stack.enter_context(replaced(owner, method, partial(self._noted, name, COMPILED)))
            # PyTorch's compiler has imported Triton, if it is installed.
            if triton := sys.modules.get("triton.runtime.jit"):
                stack.enter_context(replaced(triton.KernelInterface, "__getitem__", self._launcher))
            yield

    def _noted(self, name: str, reason: str, function: Any) -> Any:
        @wraps(function)
        def noted(*args: Any, **kwargs: Any) -> Any:
            self.ledger.unseen(name, self.sites.now(), reason, 1)
            self.written(list(tensors([args, list(kwargs.values())])))
            return function(*args, **kwargs)

        return torch._disable_dynamo(noted)

    def _launcher(self, for_grid: Any) -> Any:
        def launcher(kernel: Any, grid: Any) -> Any:
            function = kernel
            while hasattr(function, "fn"):
                function = function.fn
            name = f"Triton kernel {getattr(function, '__name__', '')}"
            return self._noted(name, LAUNCHED, for_grid(kernel, grid))

        return launcher

    def _list_unwritten(self) -> None:
        for site, count in (+self.counts).items():
            self.ledger.unseen("empty tensor", site, UNWRITTEN, count)
        self.unwritten.clear()
        self.counts.clear()
