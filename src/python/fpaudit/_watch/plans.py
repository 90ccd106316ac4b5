"""The expressions that a call's outputs are held to, worked out once for each shape of call."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from .._native import input_names
from .._trace.aten.operator import Call, Operator
from .._trace.aten.recorder import define
from .._trace.aten.table import SCRATCH
from .._trace.graph import FORMATS, Graph, TraceError, dtype_name

# More than the distinct calls in a step of a large model. Calls whose shapes or scalars change with
# each step push out the oldest, so memory stays level.
KEPT_PLANS = 512


class Check(NamedTuple):
    """One output's expression."""

    output: int
    text: str
    # Each name's tensor, or its position among the call's inputs.
    sources: dict[str, Any]


class Plans:
    def __init__(self, definitions: Any) -> None:
        self.definitions = {_name(key): value for key, value in definitions.items()}
        for name, value in self.definitions.items():
            if not (isinstance(value, str) or callable(value)):
                raise TypeError(f"the definition of {name} is neither an expression nor a function")
        self.kept: dict[Hashable, list[Check]] = {}
        # Autograd has a thread for each device.
        self.lock = threading.Lock()

    def definition(self, operator: Operator) -> Any:
        known = self.definitions
        return known.get(operator.name) or known.get(operator.name.rpartition(".")[0])

    def checks(self, call: Call) -> list[Check]:
        """Raises TraceError, with the reason, unless every floating-point output has one."""
        kinds = [None if output is None else output.dtype for output in call.outputs]
        key = (call.operator, _signature(call.args), _signature([*call.kwargs.items()]), *kinds)
        if (checks := self.kept.get(key)) is None:
            graph, definition = Graph(), self.definition(call.operator)
            is_text = isinstance(definition, str)
            checks = _written(call, definition) if is_text else _traced(graph, call, definition)
            sources = (source for check in checks for source in check.sources.values())
            if not graph.specific and all(isinstance(source, int) for source in sources):
                with self.lock:
                    if len(self.kept) == KEPT_PLANS:
                        del self.kept[next(iter(self.kept))]
                    self.kept[key] = checks
        return checks


def has_values(output: Any) -> bool:
    is_floating = output is not None and (output.is_floating_point() or output.is_complex())
    return is_floating and output.numel() > 0


def _name(key: Any) -> str:
    """`aten.mm` or `aten.mm.default`, from that, from `aten::mm`, or from the operator itself."""
    name = str(getattr(key, "_opoverload", key)).replace("::", ".")
    if name.count(".") not in (1, 2):
        raise ValueError(f"{name!r} names no operator; write it as in `aten.mm` or `mylib::op`")
    return name


def _signature(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return (value.shape, value.dtype, value.layout) if not value.is_nested else None
    if isinstance(value, (list, tuple)):
        return tuple(map(_signature, value))
    # Unlike equality, this tells 1 from True and 0.0 from -0.0.
    return repr(value)


def _input_names(call: Call) -> list[str]:
    """The schema's name for each of `call.inputs()`."""
    names = []
    for name, value in call.operator.named(call.args, call.kwargs).items():
        if isinstance(value, (list, tuple)):
            names += [f"{name}_{at}" for at, it in enumerate(value) if isinstance(it, torch.Tensor)]
        elif isinstance(value, torch.Tensor):
            names.append(name)
    return names


def _traced(graph: Graph, call: Call, definition: Any) -> list[Check]:
    inputs = enumerate(zip(_input_names(call), call.inputs()))
    leaves = [graph.leaf(name, dtype_name(tensor), at) for at, (name, tensor) in inputs]
    checks = []
    for at, term in enumerate(define(graph, call, leaves, definition)):
        if term is SCRATCH or not has_values(call.outputs[at]):
            continue
        if term is None:
            raise TraceError("one of its results has no definition")
        expression = graph.expression(term)
        sources = {name: leaf.source for name, leaf in expression.leaves.items()}
        checks.append(Check(at, expression.text, sources))
    return checks


def _written(call: Call, text: str) -> list[Check]:
    """An expression over the names in the operator's schema."""
    outputs = [at for at, output in enumerate(call.outputs) if has_values(output)]
    if len(outputs) > 1 or dtype_name(call.outputs[outputs[0]]) not in FORMATS:
        raise TraceError("an expression can define only an operator with one real result")
    given = call.operator.defaults() | call.operator.named(call.args, call.kwargs)
    numbers = (f"{name} = {it!r}\n" for name, it in given.items() if isinstance(it, (int, float)))
    text, names = "".join(numbers) + text, _input_names(call)
    wanted = input_names(text)
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(
            f"the definition of {call.operator.name} uses `{unknown[0]}`, which is none of its arguments"
        )
    return [Check(outputs[0], text, {name: names.index(name) for name in wanted})]
