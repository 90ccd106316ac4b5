"""The dispatch mode that runs each call untouched, and then has it judged."""

from __future__ import annotations

import math
import os
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._native import Ledger
from .._trace.aten.operator import (
    OVERWRITING,
    Call,
    flat,
    is_dense,
    operator_of,
    written_by,
)
from .._trace.graph import FORMATS, TraceError, dtype_name
from .outside import Outside
from .plans import Plans, has_values
from .settings import FAMILIES, accumulator, allowances
from .sites import Site, Sites

PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__


class Judging(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, ledger: Ledger, model: Any, definitions: Any) -> None:
        super().__init__()
        self.ledger, self.sites, self.plans = ledger, Sites(model), Plans(definitions)
        self.outside = Outside(ledger, self.sites)
        self.environment = {"torch": str(torch.__version__)}
        self.process = os.getpid()
        self.seeks_non_finite = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Otherwise `torch.compile` falls back to eager, and another program would be audited.
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            self.ledger.skip(f"higher_order.{func}", self.sites.now(), "it has no definition")
            return func(*args, **kwargs)
        # A subclass such as DTensor turns the call into calls on plain tensors, which come back here.
        if types and any(kind.__torch_dispatch__ is not PLAIN_DISPATCH for kind in types):
            return NotImplemented
        operator = operator_of(func)
        if operator.is_composite:
            return operator.run_parts(self, args, kwargs)
        # A forked loader of data has nobody to report to.
        if operator.is_view or os.getpid() != self.process:
            return func(*args, **kwargs)
        if operator.is_allocation or operator.is_random:
            result = func(*args, **kwargs)
            self.outside.written(written_by(operator, args, kwargs))
            if operator.is_uninitialised and _is_real(result):
                self.outside.allocated(result, self.sites.now())
            return result
        call = Call(operator, args, kwargs)
        self.outside.written(call.written)
        outputs = [output for output in call.outputs if has_values(output)]
        if outputs and _is_real(outputs[0]):
            self._audit(call, outputs, self.sites.now())
        elif operator.stem == "_int_mm" and _is_real(call.result):
            self._audit_integer_product(call, self.sites.now())
        return call.result

    def _audit(self, call: Call, outputs: list[Any], site: Site) -> None:
        name, inputs = call.operator.name, call.inputs()
        if outputs[0].is_cuda and torch.cuda.is_current_stream_capturing():
            return self.ledger.skip(name, site, "it was captured for a CUDA graph, and did not run")
        try:
            checks = self.plans.checks(call)
        except TraceError as error:
            self.ledger.skip(name, site, str(error))
        else:
            family = FAMILIES.get(call.operator.stem)
            allowed = allowances(family, inputs[0], self.environment) if family else {}
            described = []
            for at, text, sources in checks:
                given = {k: inputs[it] if isinstance(it, int) else it for k, it in sources.items()}
                declared = {"output": FORMATS[dtype_name(call.outputs[at])], **allowed}
                declared |= accumulator(call.operator.stem, at, call.outputs[at], self.environment)
                described.append((at, text, given, call.outputs[at], declared))
            try:
                self.ledger.judge(name, site, described)
            except TypeError as error:
                self.ledger.skip(name, site, str(error))
            outputs = [call.outputs[check.output] for check in checks]
        if self.seeks_non_finite and not all(map(_is_finite, outputs)):
            self._note_non_finite(call, outputs, site)

    def _audit_integer_product(self, call: Call, site: Site) -> None:
        """It is all of an int8 layer's product, and f64 holds its sums exactly."""
        a, b, result = (x.double() for x in (*call.args[:2], call.result))
        described = [(0, "a @ b", {"a": a, "b": b}, result, {"output": "f64"})]
        self.ledger.judge(call.operator.name, site, described)

    def _note_non_finite(self, call: Call, outputs: list[Any], site: Site) -> None:
        read = call.args[1:] if call.operator.stem in OVERWRITING else call.args
        given = flat([read, list(call.kwargs.values())])
        makes_nan, is_fresh = any(map(_has_nan, outputs)), all(map(_is_finite, given))
        # A mask's -inf is deliberate, but a NaN that comes of it is not.
        if is_fresh or makes_nan and not any(map(_has_nan, given)):
            self.ledger.non_finite(call.operator.name, site, makes_nan, is_fresh)
            self.seeks_non_finite = False


def _is_real(tensor: Any) -> bool:
    """Whether it has data, unlike the tensors that a compiler infers shapes with."""
    return type(tensor).__torch_dispatch__ is PLAIN_DISPATCH and not tensor.is_meta


def _readable(value: Any) -> Any:
    """A tensor of a value's numbers that PyTorch can reduce, or None if all are surely finite."""
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    if isinstance(value, torch.Tensor) and is_dense(value) and dtype_name(value) in FORMATS:
        return value if value.element_size() > 1 else value.float()
    return None


def _is_finite(value: Any) -> bool:
    x = _readable(value)
    # A finite sum settles it in one pass.
    return x is None or math.isfinite(x.sum().item()) or bool(x.isfinite().all())


def _has_nan(value: Any) -> bool:
    x = _readable(value)
    return x is not None and bool(x.isnan().any())
