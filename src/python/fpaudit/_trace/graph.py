"""The steps that tracing records, and their text in the expression language."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# The formats that the language can name, by the name that NumPy and PyTorch share.
FORMATS = {
    "float64": "f64",
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e4m3fnuz": "e4m3fnuz",
    "float8_e5m2fnuz": "e5m2fnuz",
    "float8_e8m0fnu": "e8m0",
}
# Significand bits of those that arithmetic runs in. Rounding to any other is part of the definition.
PRECISION = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}
# The least value and the period of the integers that wrap within the range that the language holds.
WRAPPING = {
    f"{prefix}int{bits}": (0 if prefix else -(1 << bits - 1), 1 << bits)
    for prefix in ("", "u")
    for bits in (8, 16, 32)
}
RESERVED = {"inf", "nan", "pi", "exact", "result", *keyword.kwlist}
REFERENCE = re.compile(r"\$(\d+)")


class TraceError(ValueError):
    """A function, or one operator of it, cannot be written as an expression."""


@dataclass(eq=False)
class Term:
    """One value. In `text`, and in an f-string, it stands as `$` and its position in the graph."""

    position: int
    dtype: str
    # Of a leaf, its name.
    text: str
    operands: list[Term] = field(default_factory=list)
    label: str = ""
    # What a leaf stands for: an array, or the position of an argument.
    source: Any = None
    # Whether this step rounds, and whether any step up to it does.
    rounds: bool = False
    inexact: bool = False
    # Whether it may have other values in another call with the same shapes.
    varies: bool = False
    # Why it has no expression. That is an error only if a result depends on it.
    problem: str | None = None

    def __str__(self) -> str:
        return f"${self.position}"


@dataclass(frozen=True)
class Expression:
    """The text for one output, and the leaf that each of its free names stands for."""

    text: str
    leaves: dict[str, Term]
    # The narrowest format that the traced code itself gives the output.
    output: str


class Graph:
    """Steps in the order that they ran."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        # The source line of the steps being added.
        self.label = ""
        # Whether the steps depend on the inputs' values, and so serve for this call alone.
        self.specific = False

    def _add(self, dtype: str, text: str, **fields: Any) -> Term:
        self.terms.append(Term(len(self.terms), dtype, text, label=self.label, **fields))
        return self.terms[-1]

    def leaf(self, name: str, dtype: str, source: Any) -> Term:
        return self._add(dtype, name, source=source, varies=True)

    def constant(self, array: Any) -> Term:
        if array.ndim == 0:
            return self.step(repr(array.item()), dtype_name(array), rounds=False)
        return self._add(dtype_name(array), "constant", source=array)

    def undefined(self, problem: str) -> Term:
        return self._add("", "", problem=problem, varies=True)

    def step(self, text: object, dtype: str, rounds: bool = True) -> Term:
        text = str(text)
        operands = [self.terms[int(position)] for position in REFERENCE.findall(text)]
        if REFERENCE.fullmatch(text) and operands[0].dtype == dtype:
            return operands[0]
        if rounds and dtype in WRAPPING:
            least, period = WRAPPING[dtype]
            text = f"(({text}) + {-least}) % {period} - {-least}"
        rounds = rounds and dtype in FORMATS
        return self._add(
            dtype,
            text,
            operands=operands,
            rounds=rounds,
            inexact=rounds or any(operand.inexact for operand in operands),
            varies=any(operand.varies for operand in operands),
            problem=next((operand.problem for operand in operands if operand.problem), None),
        )

    def convert(self, term: Term, dtype: str) -> Term:
        """`term` in another type."""
        if term.dtype == dtype or term.problem:
            return term
        if dtype == "bool":
            return self.step(f"{term} != 0", dtype)
        if dtype not in FORMATS:
            if "int" not in dtype:
                raise TraceError(f"expressions have no {dtype} values")
            return self.step(f"trunc({term})" if term.dtype in FORMATS else f"{term} + 0", dtype)
        if term.dtype in FORMATS and holds(dtype, term.dtype):
            return self.step(term, dtype, rounds=False)
        return self.step(rounded(term, dtype), dtype, rounds=False)

    def reveal(self, term: Term) -> None:
        """Notes that the steps from here on rest on the values of `term`."""
        if term.problem:
            raise TraceError(term.problem)
        self.specific |= term.varies

    def release(self, term: Term, how: str) -> None:
        """Lets the values of `term` leave as Python numbers, if no rounding error leaves with them."""
        self.reveal(term)
        if term.varies and term.inexact and term.dtype in FORMATS:
            raise TraceError(
                f"cannot trace {how} at {self.label}: it turns a computed value into a Python "
                "number, whose own error could not be checked; keep the value in an array"
            )

    def expression(self, result: Term) -> Expression:
        """The steps that `result` needs, a line for each."""
        if result.problem:
            raise TraceError(result.problem)
        needed = _ancestors(result)
        leaves = [term for term in needed if term.source is not None]
        steps = [term for term in needed if term.source is None]
        # The arguments set the standard: a wide constant does not make the whole computation wide.
        declared = _widest(leaves)
        standard = _widest(leaf for leaf in leaves if leaf.varies) or declared
        if declared != "float64":
            standard = declared

        def held(term: Term) -> str:
            return standard if standard and term.dtype == "float64" else term.dtype

        taken = RESERVED | {name for step in steps for name in re.findall(r"(\w+)\(", step.text)}
        names = {leaf.position: _fresh(leaf.text, taken) for leaf in leaves}
        free = {names[leaf.position]: leaf for leaf in leaves}
        for leaf in leaves:
            if held(leaf) != leaf.dtype:
                names[leaf.position] = rounded(names[leaf.position], held(leaf))
        lines = []
        for count, step in enumerate(steps, 1):
            text = REFERENCE.sub(lambda found: names[int(found[1])], step.text)
            if step.rounds and not holds(held(step), declared or "float64"):
                text = rounded(text, held(step))
            if step is not result:
                names[step.position] = _fresh(f"v{count}", taken)
                text = f"{names[step.position]} = {text}"
            lines.append(f"{text}  # {step.label}" if step.label else text)
        text = "\n".join(lines) or names[result.position]
        if not free:
            # An expression needs an input, even if its value depends on none.
            free = {"unused": self.leaf("unused", "int8", np.zeros((), np.int8))}
            text = f"ignored = unused\n{text}"
        # A bare name would be taken for an operation's.
        text = f"({text})" if text.isidentifier() else text
        return Expression(text, free, FORMATS.get(held(result), result.dtype))


def dtype_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def holds(wide: str, narrow: str) -> bool:
    """Whether the format `wide` has every value of `narrow`."""
    return wide == narrow or PRECISION.get(wide, 0) >= max(24, PRECISION.get(narrow, 0))


def rounded(value: object, dtype: str) -> str:
    return f'{"stored" if dtype in PRECISION else "cast"}({value}, "{FORMATS[dtype]}")'


def listed(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _widest(leaves: Iterable[Term]) -> str | None:
    dtypes = {leaf.dtype for leaf in leaves if leaf.dtype in FORMATS}
    return max(sorted(dtypes), key=lambda dtype: PRECISION.get(dtype, 0), default=None)


def _ancestors(result: Term) -> list[Term]:
    seen, pending = {result}, [result]
    while pending:
        new = set(pending.pop().operands) - seen
        seen |= new
        pending += new
    return sorted(seen, key=lambda term: term.position)


def _fresh(wanted: str, taken: set[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_]", "_", wanted)
    name = stem = stem if stem[:1].isalpha() else f"x{stem}"
    count = 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    taken.add(name)
    return name
