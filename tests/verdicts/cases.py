"""A case is one set of inputs, with results whose labels follow from how they were made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from draws import Draw
from formats import FORMATS, compiled, convert, device, on_jax, on_torch
from language import Gpu, Loop, Plain

PASSING = ("exact", "rounding", "convention")
WRONG, REDUCED, UNSTABLE = ("wrong",), ("reduced-precision",), ("unstable",)


@dataclass
class Form:
    """A way to ask for a case's result: a name with its parameters, or an expression."""

    op: str
    inputs: dict
    options: dict = field(default_factory=dict)
    # A function written out in steps no longer says which other formulas stand for it.
    is_spelt_out: bool = False


class Case:
    """Results may be given in a wider format than the case's. They are rounded when labelled.

    `kernel` is the stock PyTorch code, whose arguments are the inputs in order.
    """

    def __init__(self, draw: Draw, op: str, inputs: dict, kernel: Callable, /, **options):
        self.draw, self.format, self.op, self.options = draw, draw.format, op, options
        self.inputs, self.kernel = draw.stored(inputs), kernel
        self.wide = convert(self.inputs, np.float64 if self.format == "f64" else np.float32)
        self.plain, self.gpu = Plain(self.format), Gpu(self.format)
        self.forms = [Form(op, self.inputs, options)]
        self.truth = self.exact(self.forms[0])
        # The elements that a convention leaves open.
        self.excused = np.zeros(self.truth.shape, bool)
        self.is_elementwise = False
        # What the faults that strike the output start from.
        self.good = self.run()
        # What libraries give, and other algorithms that must pass. Faults are measured against both.
        self.stock = {"torch": on_torch(kernel, self.inputs)}
        if device() == "cuda":
            self.stock["compiled"] = on_torch(compiled(kernel), self.inputs)
        self.other = {
            "loop": self.run(library=Loop(self.format)),
            "gpu": self.run(library=self.gpu),
        }
        (self.other if draw.is_narrow else self.stock)["numpy"] = self.good
        if draw.is_narrow:
            self.other["upcast"] = on_torch(kernel, self.wide)
        # The names in `other` that are particular to this kind of case, and so are chosen first.
        self.preferred: list = []
        # Stock results that pass given their flags, as (result, flags).
        self.declared: dict = {}
        # The rest are functions, since only a few are used. These must only not be called wrong.
        self.unusual: dict = {}
        # Formulas that are sound on some data and `unstable` on other.
        self.fragile: dict = {}
        # As (function, the verdicts that are right for it).
        self.faults: dict = {}

    def exact(self, form):
        widest = np.longdouble if self.format == "f64" else np.float64
        return Plain().evaluate(form.op, convert(form.inputs, widest), **form.options)

    def run(self, text=None, library=None, **changes):
        """Evaluates in f32, or f64 for f64, after changing some inputs or parameters."""
        inputs = self.wide | {name: x for name, x in changes.items() if name in self.wide}
        options = self.options | {name: x for name, x in changes.items() if name not in inputs}
        return (library or self.plain).evaluate(text or self.op, inputs, **options)

    def stored(self, result):
        return np.asarray(result).astype(FORMATS[self.format])

    def add_torch(self, name, kernel):
        self.stock[name] = on_torch(kernel, self.inputs)

    def add_jax(self, function):
        # Compiling takes longer than all the rest of a case.
        if self.draw.chance(0.25):
            self.stock["jax"] = on_jax(function, self.inputs)

    def prefer(self, **results):
        self.other |= results
        self.preferred += results

    def add_form(self, text, is_spelt_out=True):
        self.forms.append(Form(text, self.inputs, is_spelt_out=is_spelt_out))

    def add_call_form(self):
        arguments = [*self.inputs, *(f"{name}={value!r}" for name, value in self.options.items())]
        self.add_form(f"{self.op}({', '.join(arguments)})".replace("'", '"'), is_spelt_out=False)

    def add_fault(self, name, source=None, verdicts=WRONG, **changes):
        """`source` is a function or an expression. Without it the case's own is run with `changes`."""
        make = source if callable(source) else lambda: self.run(source, **changes)
        self.faults[name] = make, verdicts

    def add_edits(self, text, **edits):
        """Faults that each replace a piece of an expression."""
        for name, (old, new) in edits.items():
            assert old in text, f"{name}: no `{old}` in `{text}`"
            self.add_fault(name.replace("_", "-"), text.replace(old, new))

    def add_fragile(self, name, text):
        self.fragile[name] = lambda: self.run(text)


@dataclass
class Kind:
    """`count` is the number of its cases in a small set."""

    name: str
    family: str
    make: Callable[[Draw], Case]
    count: int
    data: Sequence[str]
    formats: Sequence[str]
    is_held_out: bool


KINDS: list[Kind] = []
ALL_FORMATS = ("f32", "bf16", "f16", "f64", "f32", "bf16")
MODEL_FORMATS = ("f32", "bf16", "f16")


def kind(name, family, count, data, formats=ALL_FORMATS, held_out=False):
    """Registers a maker of cases."""

    def register(make):
        KINDS.append(Kind(name, family, make, count, data, formats, held_out))
        return make

    return register
