"""One forward pass, in which each tensor that enters or leaves a module can be replaced."""

import contextlib
import copy
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Slot(NamedTuple):
    """An argument or an output of a module."""

    module: str
    is_output: bool
    path: str


class Passage(NamedTuple):
    """One tensor that passes through a slot."""

    slot: Slot
    call: int
    # The module whose own code made it: the caller, for an argument. None for the model's inputs.
    maker: str | None


Visitor = Callable[[Passage, Tensor], Tensor]


def map_tensors(
    value: Any, change: Callable[[str, Tensor], Tensor], in_place: bool, path: str = ""
) -> Any:
    """Changes the tensors in nested tuples, and if `in_place` in lists, dicts and dataclasses too.

    Those three are never rebuilt, since they may be a cache that the model goes on to fill.
    """

    def below(key: Any, item: Any) -> Any:
        return map_tensors(item, change, in_place, f"{path}.{key}" if path else str(key))

    if isinstance(value, Tensor):
        return change(path, value)
    if isinstance(value, tuple):
        items = [below(key, item) for key, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if in_place and isinstance(value, (list, dict)):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            value[key] = below(key, item)
    elif in_place and dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, below(field.name, getattr(value, field.name)))
    return value


def fresh(arguments: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A deep copy, so that no pass sees what another has done to a tensor or a cache."""
    copies: dict[int, Any] = {}

    def note(_: str, tensor: Tensor) -> Tensor:
        copies[id(tensor)] = change(tensor.detach()).clone()
        return tensor

    map_tensors(arguments, note, True)
    return copy.deepcopy(arguments, copies)


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and the buffers."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


@contextlib.contextmanager
def holding(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Gives the model these weights, and copies of its other buffers, for a while."""
    tensors = weights_of(model)
    given = {name: it.clone() for name, it in model.named_buffers()} | dict(weights)
    kept = {name: tensors[name].data for name in given}
    try:
        for name, tensor in given.items():
            tensors[name].data = tensor
        yield
    finally:
        for name, tensor in kept.items():
            tensors[name].data = tensor


def run(
    model: nn.Module, modules: Mapping[str, nn.Module], args: Any, kwargs: Any, visit: Visitor
) -> None:
    """Calls the model. What `visit` returns for a tensor takes its place."""
    calls: Counter[Slot] = Counter()
    # The running modules, each with its arguments, their replacements and the versions of those.
    stack: list[tuple[str, list[tuple[Tensor, Tensor, int]]]] = []

    def pass_through(slot: Slot, maker: str | None, tensor: Tensor) -> Tensor:
        if tensor.layout != torch.strided or tensor.is_nested or not tensor.numel():
            return tensor
        calls[slot] += 1
        return visit(Passage(slot, calls[slot] - 1, maker), tensor)

    def enter(name: str, _: Any, args: Any, kwargs: Any) -> Any:
        caller = stack[-1][0] if stack else None
        stack.append((name, []))

        def change(path: str, tensor: Tensor) -> Tensor:
            replacement = pass_through(Slot(name, False, path), caller, tensor)
            if replacement is not tensor and not replacement.is_inference():
                stack[-1][1].append((tensor, replacement, replacement._version))
            return replacement

        args = map_tensors(args, change, False)
        return args, {key: map_tensors(it, change, False, key) for key, it in kwargs.items()}

    def leave(name: str, _: Any, __: Any, output: Any) -> Any:
        for tensor, replacement, version in stack.pop()[1]:
            # The caller may rely on what a module does to its argument in place.
            if replacement._version != version:
                tensor.copy_(replacement)
        return map_tensors(
            output, lambda path, it: pass_through(Slot(name, True, path), name, it), True
        )

    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():
            before, after = functools.partial(enter, name), functools.partial(leave, name)
            hooks.enter_context(
                module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
            )
            hooks.enter_context(module.register_forward_hook(after))
        args, kwargs = enter("", model, args, kwargs)
        leave("", model, args, model(*args, **kwargs))
