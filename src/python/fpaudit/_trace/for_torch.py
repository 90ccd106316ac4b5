"""Tracing a PyTorch function, so that nothing it can reach is changed."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from .aten.recorder import Recorder
from .graph import Graph, Term, TraceError, dtype_name
from .source import label, replaced

ARRAY = "tensor"

# These give Python a tensor's values, or its memory, without the dispatcher.
TO_NUMBERS = ("tolist", "item", "__float__", "__int__", "__index__", "__bool__")
TO_MEMORY = ("numpy", "__array__", "__dlpack__", "data_ptr")


def adopt(array: Any) -> Any:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))


def signature(x: Any) -> object:
    return (tuple(x.shape), x.stride() if x.layout == torch.strided else (), x.dtype, x.device,
            x.requires_grad)  # fmt: skip


def modes() -> object:
    """PyTorch's own state that changes which operators run."""
    devices = [it for it in ("cpu", "cuda", "mps", "xpu") if torch.is_autocast_enabled(it)]
    autocast = [(device, torch.get_autocast_dtype(device)) for device in devices]
    return autocast, torch.is_grad_enabled(), torch.get_default_dtype()


def is_floating(value: object) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


@contextmanager
def recording(
    graph: Graph, function: Any, inputs: dict[str, Any]
) -> Iterator[tuple[Any, list[Any], Callable[[Any], Term]]]:
    """Gives the function to call, copies of its inputs, and the way to a tensor's term."""
    module = getattr(function, "func", function)
    module = getattr(module, "__self__", module)
    is_module = isinstance(module, torch.nn.Module)
    named = [*module.named_parameters(), *module.named_buffers()] if is_module else []
    recorder = _Guarded(graph, {id(tensor): name for name, tensor in named})
    copies = []
    for position, (name, x) in enumerate(inputs.items()):
        copy = x.detach().clone() if x.layout == torch.strided else x.detach().to_dense()
        copies.append(copy.requires_grad_(x.requires_grad))
        recorder.write(copy, graph.leaf(name, dtype_name(x), position))
    with ExitStack() as stack:
        stack.callback(recorder.restore)
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        stack.enter_context(torch.random.fork_rng(gpus))
        # oneDNN's LSTM has an opaque backward, where PyTorch's own is made of plain operators.
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        if "torch._dynamo" in sys.modules:
            # As a reference, a compiled function means what its source says.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for name in TO_NUMBERS + TO_MEMORY:
            stack.enter_context(replaced(torch.Tensor, name, partial(recorder.guarded, name)))
        stack.enter_context(recorder)
        yield function, copies, recorder.read


class _Guarded(Recorder):
    """Also follows the tensors that a function captures, and undoes what it does to them."""

    def __init__(self, graph: Graph, names: dict[int, str]) -> None:
        super().__init__(graph)
        self.names = names
        self.thread = threading.get_ident()
        self.is_busy = False
        # Each captured tensor's version and gradient, and each captured storage's bytes.
        self.captured: dict[int, tuple[Any, int | None, Any]] = {}
        self.backups: dict[Any, Any] = {}
        self.generators: list[tuple[Any, Any]] = []
        self.foreign: set[Any] = set()
        # The line that made each autograd node, for the steps of its backward.
        self.lines: dict[int, str] = {}

    def read(self, tensor: Any) -> Term:
        if tensor.layout != torch.strided or tensor.is_nested:
            return super().read(tensor)
        storage = tensor.untyped_storage()
        if storage not in self.buffers:
            self.foreign.add(storage)
        if storage in self.foreign:
            grad = tensor.grad if tensor.is_leaf else None
            version = None if tensor.is_inference() else tensor._version
            self.captured.setdefault(id(tensor), (tensor, version, grad))
            buffer, layout = self.locate(tensor)
            if not buffer.writes and layout not in buffer.views:
                name = self.names.get(id(tensor), "captured")
                buffer.views[layout] = self.graph.leaf(name, layout.dtype, tensor)
        return super().read(tensor)

    def before_write(self, tensor: Any) -> None:
        storage = tensor.untyped_storage()
        if storage in self.foreign and storage not in self.backups:
            self.backups[storage] = storage.clone()
            whole = tensor.new_empty(0).set_(storage)
            self.write(whole, self.graph.leaf("captured", dtype_name(whole), whole))

    def restore(self) -> None:
        for generator, state in reversed(self.generators):
            generator.set_state(state)
        for storage, backup in self.backups.items():
            storage.copy_(backup)
        for tensor, version, grad in self.captured.values():
            if version is not None and tensor._version != version:
                torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
            if tensor.is_leaf and tensor.grad is not grad:
                tensor.grad = grad

    def record(self, func: Any, args: Any, kwargs: Any) -> Any:
        line, node = label(), torch._C._current_autograd_node()
        if node is None:
            self.lines.setdefault(torch.autograd._get_sequence_nr() - 1, line)
        elif not isinstance(node, torch.autograd.function.BackwardCFunction):
            line = f"backward of {self.lines.get(node._sequence_nr(), line)}"
        self.graph.label, self.is_busy = line, True
        for generator in (
            it for it in (*args, *kwargs.values()) if isinstance(it, torch.Generator)
        ):
            self.generators.append((generator, generator.get_state()))
        try:
            if func is torch.ops.aten.lift_fresh.default:
                # It may share the memory of a NumPy array.
                self.foreign.add(args[0].untyped_storage())
            return super().record(func, args, kwargs)
        finally:
            self.is_busy = False

    def guarded(self, name: str, method: Any) -> Any:
        def guard(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == self.thread and not self.is_busy:
                self.graph.label = label()
                term = self.read(tensor)
                if name in TO_MEMORY and term.varies:
                    raise TraceError(
                        f"cannot trace Tensor.{name} at {self.graph.label}: what is computed "
                        "outside PyTorch's operators cannot be followed"
                    )
                self.graph.release(term, f"Tensor.{name}")
            return method(tensor, *args, **kwargs)

        return guard
