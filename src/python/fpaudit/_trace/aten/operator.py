"""What an operator's schema says, and one call of it with its inputs kept as they were."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch.overrides import enable_reentrant_dispatch

from .fused import DECOMPOSITIONS
from .table import RULES

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
OWN_KERNELS = ("CPU", "CUDA", "CompositeExplicitAutograd")
AUTOCAST = [getattr(torch._C.DispatchKey, f"Autocast{it}") for it in ("CPU", "CUDA", "MPS", "XPU")]
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted"}
UNINITIALISED |= {"new_empty", "new_empty_strided"}
FILLED = {"zeros", "ones", "full", "scalar_tensor", "_efficientzerotensor"}
FILLED |= {form.format(it) for it in ("zeros", "ones", "full") for form in ("{}_like", "new_{}")}
# Views and changes of shape that their schemas do not mark as such.
UNMARKED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set", "resize"}
# They update running statistics, which their schemas do not mark as written.
BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}
# They do not read the tensor that they write.
OVERWRITING = {"copy", "fill", "zero"}


class Operator:
    """One overload of an operator."""

    def __init__(self, func: Any) -> None:
        schema = func._schema
        self.func, self.name = func, str(func)
        self.parameters = schema.arguments
        written = [it for it in self.parameters if it.alias_info and it.alias_info.is_write]
        self.written = [it.name for it in written]
        self.outs = {it.name for it in written if it.is_out}
        stem = schema.name.partition("::")[2]
        if stem.startswith("__i") and written:
            stem = "__" + stem[3:]
        elif not stem.endswith("__"):
            stem = stem.removesuffix("_")
        is_aten = func.namespace == "aten"
        # The name of its form that writes nothing.
        self.stem = stem if is_aten else f"{func.namespace}.{stem}"
        if self.stem in BATCH_NORMS:
            self.written += ["running_mean", "running_var"]
        self.rule = RULES.get(f"{self.stem}.{schema.overload_name}") or RULES.get(self.stem)
        self.is_view = func.is_view or torch.Tag.inplace_view in func.tags
        self.is_view |= self.stem in UNMARKED_VIEWS
        self.is_uninitialised = self.stem in UNINITIALISED
        self.is_allocation = self.is_uninitialised or self.stem in FILLED
        # Attention and recurrent layers have the tag for the sake of their dropout.
        self.is_random = torch.Tag.nondeterministic_seeded in func.tags and not any(
            word in self.stem for word in ("attention", "rnn", "lstm")
        )
        is_dispatched = torch._C._dispatch_has_kernel(func.name())

        def has_kernel(key: Any) -> bool:
            return is_dispatched and torch._C._dispatch_has_kernel_for_dispatch_key(
                func.name(), key
            )

        # Autocast is off inside the operators that it casts for, and stays on inside the others.
        self.casts = [key for key in AUTOCAST if has_kernel(key)]
        # Autograd takes these apart, so they arrive whole only in inference mode.
        self.is_composite = has_kernel(COMPOSITE) and not any(map(has_kernel, OWN_KERNELS))

    def run(self, args: Any, kwargs: Any) -> Any:
        """Runs it as it would run under no dispatch mode, which turns autocast off."""
        # Those with rules are plain kernels, which call nothing that autocast would change.
        if self.rule is not None:
            return self.func(*args, **kwargs)
        with enable_reentrant_dispatch():
            on = [
                key for key in AUTOCAST if not torch._C._dispatch_tls_is_dispatch_key_excluded(key)
            ]
        with _excluded([key for key in on if key not in self.casts], False):
            return self.func(*args, **kwargs)

    def run_parts(self, mode: Any, args: Any, kwargs: Any) -> Any:
        """Runs a composite operator by PyTorch's own kernel, with `mode` seeing its parts."""
        with enable_reentrant_dispatch(), _excluded(self.casts, True), mode:
            return self.func._op_dk(COMPOSITE, *args, **kwargs)

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """The arguments that were given, by name."""
        return {it.name: value for it, value in zip(self.parameters, args)} | kwargs

    def defaults(self) -> dict[str, Any]:
        return {it.name: it.default_value for it in self.parameters if it.has_default_value()}

    def decomposition(self) -> Callable[..., Any] | None:
        """A definition of it by other operators, which as a rule is PyTorch's own."""
        if self.func.namespace == "prims":
            return getattr(self.func, "impl_aten", None)
        # These depend on strides, which a definition does not see.
        if "as_strided" in self.stem:
            return None
        return DECOMPOSITIONS.get(self.stem) or torch._decomp.decomposition_table.get(self.func)


@contextmanager
def _excluded(keys: list[Any], is_excluded: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for key in keys:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, is_excluded))
        yield


operator_of = cache(Operator)


def tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors(item)


def mapped(change: Callable[[Any], Any], value: Any, kind: type = torch.Tensor) -> Any:
    """An argument, or a list or a dictionary of them, with each tensor changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, (list, tuple)):
        return [mapped(change, item, kind) for item in value]
    if isinstance(value, dict):
        return {name: mapped(change, item, kind) for name, item in value.items()}
    return value


def flat(value: Any) -> list[Any]:
    """Nested results in order, with a place for each that is absent."""
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in flat(item)]
    return [value]


def is_dense(tensor: Any) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


class Call:
    """Runs an operator. `args` and `kwargs` then hold the values that it was given."""

    def __init__(self, operator: Operator, args: Any, kwargs: Any) -> None:
        self.operator = operator
        written = self.written = written_by(operator, args, kwargs)
        self.args, self.kwargs = args, kwargs
        if written:
            self._keep_inputs()
        self.result = operator.run(args, kwargs)
        results = flat(self.result) if operator.func._schema.returns else []
        self.outputs = [it if isinstance(it, torch.Tensor) else None for it in results]
        if written:
            returned = set(map(id, results))
            self.outputs += [tensor for tensor in written if id(tensor) not in returned]

    def _keep_inputs(self) -> None:
        changed = {tensor.untyped_storage() for tensor in self.written if is_dense(tensor)}

        def kept(tensor: Any) -> Any:
            is_changed = is_dense(tensor) and tensor.untyped_storage() in changed
            return tensor.clone() if is_changed else tensor

        unread = 1 if self.operator.stem in OVERWRITING else 0
        self.args = [*self.args[:unread], *mapped(kept, self.args[unread:])]
        outs = self.operator.outs
        self.kwargs = mapped(kept, {k: v for k, v in self.kwargs.items() if k not in outs})

    def inputs(self) -> list[Any]:
        return list(tensors([self.args, list(self.kwargs.values())]))


def written_by(operator: Operator, args: Any, kwargs: Any) -> list[Any]:
    if not operator.written or operator.is_view:
        return []
    named = operator.named(args, kwargs)
    return list(tensors([named.get(name) for name in operator.written]))
