"""From calls to terms: by a rule, by a decomposition, or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..graph import FORMATS, Graph, Term, TraceError, dtype_name
from ..memory import Buffer, Layout
from .operator import (
    Call,
    Operator,
    flat,
    is_dense,
    mapped,
    operator_of,
    tensors,
    written_by,
)
from .table import SCRATCH, Context, Operand, require

# A decomposition may call its own operator, once for each axis or in a circle through a primitive.
DEEPEST = 6


def define(
    graph: Graph,
    call: Call,
    terms: list[Term],
    definition: Callable[..., Any] | None = None,
    within: tuple[Operator, ...] = (),
) -> list[Any]:
    """A term for each output of a call, given one for each input. None stands for an unknown.

    `definition` is a function of other operators that overrides the table. `within` has the
    operators whose decompositions led here.
    """
    operator = call.operator
    for tensor in (*call.inputs(), *tensors(call.outputs)):
        require(is_dense(tensor), "it has a sparse, nested or quantised tensor")
        dtype = dtype_name(tensor)
        require(dtype in FORMATS or "int" in dtype or dtype == "bool", f"it has {dtype} values")
    remaining = iter(terms)
    args, kwargs = mapped(lambda x: Operand(next(remaining), x), [call.args, call.kwargs])
    if definition is None and operator.rule is not None:
        defined = _by_rule(graph, call, args, kwargs)
    else:
        require(not operator.is_random, "it draws random numbers")
        definition = definition or operator.decomposition()
        if definition is None or within.count(operator) > DEEPEST:
            raise TraceError("it has no definition")
        defined = _by_function(Recorder(graph, (*within, operator)), definition, call, args, kwargs)
    return defined + [None] * (len(call.outputs) - len(defined))


@contextmanager
def _as_refusal() -> Iterator[None]:
    """The kernel has already run, so a definition that cannot follow it must not end the program."""
    try:
        yield
    except TraceError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise TraceError(f"its definition raised {type(error).__name__}: {reason}") from error


def _by_rule(graph: Graph, call: Call, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    operator, context = call.operator, Context(graph, call.outputs)
    rule = operator.rule
    assert rule is not None
    if torch.Tag.pointwise in operator.func.tags and context.dtype in FORMATS:
        args = [_promoted(context, it) for it in args]
    if rule.by_name:
        args, kwargs = [], operator.defaults() | operator.named(args, kwargs)
    with _as_refusal():
        texts = flat(rule.write(context, *args, **kwargs))

    def step(text: Any, output: Any) -> Any:
        if text is None or text is SCRATCH or output is None:
            return text
        return graph.step(text, dtype_name(output), rule.rounds and not isinstance(text, Term))

    return [step(text, output) for text, output in zip(texts, call.outputs)]


def _promoted(context: Context, x: Any) -> Any:
    """An operand of another type may be converted before the arithmetic."""
    if isinstance(x, Operand) and x.dtype != "bool":
        x.term = context.converted(x)
    return x


def _by_function(
    recorder: Recorder, function: Any, call: Call, args: list[Any], kwargs: dict[str, Any]
) -> list[Any]:
    def copy(x: Operand) -> Any:
        tensor = x.tensor.detach().clone(memory_format=torch.contiguous_format)
        recorder.write(tensor, x.term)
        return tensor

    args, kwargs = mapped(copy, [args, kwargs], Operand)
    with _as_refusal(), recorder:
        result = function(*args, **kwargs)
    require(result is not NotImplemented, "it has no definition for these arguments")
    results = flat(result) if call.operator.func._schema.returns else []
    results += [it for it in written_by(call.operator, args, kwargs) if not _among(it, results)]

    def term(value: Any, output: Any) -> Term | None:
        if output is None or not isinstance(value, torch.Tensor) or value.shape != output.shape:
            return None
        return recorder.graph.convert(recorder.read(value), dtype_name(output))

    return [term(value, output) for value, output in zip(results, call.outputs)]


def _among(tensor: Any, others: list[Any]) -> bool:
    return any(tensor is other for other in others)


class Recorder(TorchDispatchMode):
    """Runs operators, and keeps a term for what each tensor holds."""

    supports_higher_order_operators = True

    def __init__(self, graph: Graph, within: tuple[Operator, ...] = ()) -> None:
        super().__init__()
        self.graph, self.within = graph, within
        self.buffers: dict[Any, Buffer] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Nothing is compiled while tracing, and the default would import the compiler, for seconds.
        return False

    def locate(self, tensor: Any) -> tuple[Buffer, Layout]:
        storage = tensor.untyped_storage()
        if storage not in self.buffers:
            self.buffers[storage] = Buffer(self.graph, storage)
        place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return self.buffers[storage], Layout(dtype_name(tensor), *place)

    def read(self, tensor: Any) -> Term:
        if not is_dense(tensor):
            return self._undefined("a step", "it has a sparse, nested or quantised tensor")
        buffer, layout = self.locate(tensor)
        return buffer.read(layout)

    def write(self, tensor: Any, term: Term) -> None:
        buffer, layout = self.locate(tensor)
        buffer.write(layout, term)

    def before_write(self, tensor: Any) -> None:
        """Called while a tensor that is about to be written still has its old values."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            raise TraceError(self._problem(func, "it has no definition"))
        operator = operator_of(func)
        if operator.is_composite:
            return operator.run_parts(self, args, kwargs or {})
        return self.record(func, args, kwargs or {})

    def record(self, func: Any, args: Any, kwargs: Any) -> Any:
        operator = operator_of(func)
        if func is torch.ops.aten.lift_fresh.default:
            buffer, layout = self.locate(args[0])
            buffer.views[layout] = self.graph.constant(args[0].clone())
        given = [args, [value for name, value in kwargs.items() if name not in operator.outs]]
        terms = [self.read(tensor) for tensor in tensors(given)]
        for tensor in filter(is_dense, written_by(operator, args, kwargs)):
            self.read(tensor)
            self.before_write(tensor)
        call = Call(operator, args, kwargs)
        if any(isinstance(it, (bool, int, float)) for it in flat(call.result)) and not any(
            output is not None for output in call.outputs
        ):
            for term in terms:
                self.graph.release(term, operator.name)
        outputs = [it if it is not None and is_dense(it) else None for it in call.outputs]
        # The buffer knows what any view of it holds. A rule only says it more plainly.
        is_plain = operator.rule is not None and not operator.written
        if operator.is_uninitialised or operator.is_view and not is_plain:
            for output in tensors(outputs):
                self.locate(output)
        elif any(output is not None for output in outputs):
            self._store(call, outputs, terms)
        return call.result

    def _store(self, call: Call, outputs: list[Any], terms: list[Term]) -> None:
        operator, reason = call.operator, "one of its results has no definition"
        try:
            defined = define(self.graph, call, terms, within=self.within)
        except TraceError as error:
            defined, reason = [None] * len(outputs), str(error)
        inherited = {term.problem for term in terms}
        for output, term in zip(outputs, defined):
            if output is None:
                continue
            if not isinstance(term, Term):
                is_old = reason in inherited
                term = self.graph.undefined(
                    reason if is_old else self._problem(operator.name, reason)
                )
            elif term.problem not in inherited and term.problem:
                term = self._undefined(operator.name, term.problem)
            elif term.inexact and not term.varies and term.dtype not in FORMATS:
                # Positions worked out from constants are meant as they come out, rounding and all.
                term = self.graph.constant(output.clone())
            buffer, layout = self.locate(output)
            if operator.is_view:
                buffer.views.setdefault(layout, term)
            else:
                buffer.write(layout, term)

    def _problem(self, what: object, reason: str) -> str:
        """Inside a decomposition, only the operator that the user called is named."""
        return reason if self.within else f"cannot trace {what} at {self.graph.label}: {reason}"

    def _undefined(self, what: str, reason: str) -> Term:
        return self.graph.undefined(self._problem(what, reason))
