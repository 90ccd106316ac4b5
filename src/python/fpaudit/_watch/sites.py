"""Where a call comes from: its module and the user's line."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._trace.source import source_line

# A call's module, its source line, and whether it belongs to their backward.
Site = tuple[str | None, str | None, bool]

# Modules are found on the stack, since hooks would change which kernels some of them choose.
MODULE_CALL = torch.nn.Module._call_impl.__code__
# How many autograd nodes back a site is remembered. A fixed number keeps memory from growing.
NODES = 1 << 18


class Sites:
    def __init__(self, model: Any) -> None:
        if model is not None and not isinstance(model, torch.nn.Module):
            raise TypeError(f"the model is a torch.nn.Module, not {type(model).__name__}")
        self.names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        if model is not None:
            self.names.update((module, name) for name, module in model.named_modules())
        self.known: dict[Any, Site] = {}
        self.forward: list[Site | None] = [None] * NODES
        self.newest = torch.autograd._get_sequence_nr() - 1

    def now(self) -> Site:
        frame, node = _module_frame(sys._getframe(1)), torch._C._current_autograd_node()
        if node is not None and (frame is None or _is_before_backward(frame)):
            number = node._sequence_nr()
            origin = self.forward[number % NODES] if 0 <= self.newest - number < NODES else None
            module, source, _ = origin or self._site(None)
            is_users = isinstance(node, torch.autograd.function.BackwardCFunction)
            return module, self._site(None)[1] if is_users else source, True
        site = self._site(frame)
        number = torch.autograd._get_sequence_nr() - 1
        if node is None and number != self.newest:
            self.forward[number % NODES], self.newest = site, number
        return site

    def _site(self, frame: FrameType | None) -> Site:
        key = module, line = frame and self._name(frame), source_line()
        if key not in self.known:
            self.known[key] = module, line and f"{line[0]}:{line[1]}", False
        return self.known[key]

    def _name(self, frame: FrameType) -> str:
        module = frame.f_locals["self"]
        if module not in self.names:
            outer, own = _module_frame(frame.f_back), type(module).__name__
            prefix = f"{self._name(outer)}.{own}".lstrip(".") if outer else own
            # Naming an outer module may have named this one.
            for name, inner in module.named_modules(prefix=prefix):
                self.names.setdefault(inner, name)
        return self.names[module]


def _module_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and frame.f_code is not MODULE_CALL:
        frame = frame.f_back
    return frame


def _is_before_backward(module_frame: FrameType) -> bool:
    """Whether the module started this backward pass, as against being recomputed within it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not module_frame:
        if frame.f_code.co_name == "_engine_run_backward":
            return True
        frame = frame.f_back
    return False
