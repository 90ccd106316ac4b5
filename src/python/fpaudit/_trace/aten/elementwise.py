"""Elementwise operators, and their forms over lists of tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from ..formulas import COMPARISONS, EXACT, FORMULAS, formula
from ..graph import FORMATS, dtype_name
from .table import RULES, Context, Operand, require, rule


def _plain(name: str, c: Context, *operands: Any) -> str:
    require(not any(isinstance(it, complex) for it in operands), "it has complex values")
    return formula(name, c.dtype, *operands)


def _compare(name: str, c: Context, a: Operand, b: Any) -> str:
    """The two sides meet in one type, which decides `x == 0.1`."""
    dtype = str(torch.result_type(a.tensor, getattr(b, "tensor", b))).removeprefix("torch.")
    sides = [c.converted(it, dtype) for it in (a, b)] if dtype in FORMATS else [a, b]
    return formula(name, c.dtype, *sides)


for _name in FORMULAS:
    _write = _compare if _name in COMPARISONS else _plain
    rule(_name, rounds=_name not in EXACT)(partial(_write, _name))
RULES["__lshift__"], RULES["__rshift__"] = RULES["bitwise_left_shift"], RULES["bitwise_right_shift"]


def scaled(factor: Any, x: object) -> str:
    return f"{x}" if factor == 1 else f"{factor} * {x}"


@rule("add")
def add(c: Context, a: Any, b: Any, alpha: Any = 1) -> str:
    return _plain("add", c, a, b) if alpha == 1 else f"{a} + {alpha} * {b}"


@rule("sub")
def sub(c: Context, a: Any, b: Any, alpha: Any = 1) -> str:
    return f"{a} - {scaled(alpha, b)}"


@rule("rsub")
def rsub(c: Context, a: Any, b: Any, alpha: Any = 1) -> str:
    return sub(c, b, a, alpha)


@rule("div")
def div(c: Context, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode == "trunc" and c.dtype not in FORMATS:
        return f"sign({a}) * sign({b}) * (abs({a}) // abs({b}))"
    return {None: "{} / {}", "floor": "{} // {}", "trunc": "trunc({} / {})"}[rounding_mode].format(
        a, b
    )


@rule("pow")
def power(c: Context, a: Any, b: Any) -> str:
    # For these exponents PyTorch takes the other function's road, and its special values.
    roads = {2: "square({})", 3: "{0} * {0} * {0}", 0.5: "sqrt({})", -0.5: "rsqrt({})"}
    return roads[b].format(a) if b in roads else f"pow({a}, {b})"


@rule("sign sgn", rounds=False)
def sign(c: Context, x: Operand) -> str:
    return f"where(isnan({x}), 0, sign({x}))"


@rule("round")
def round_to(c: Context, x: Operand, *, decimals: int = 0) -> Any:
    scale = 10.0**decimals
    return f"round({x} * {scale}) / {scale}" if decimals else c.let(f"round({x})", rounds=False)


@rule("addcmul")
def addcmul(c: Context, x: Any, a: Any, b: Any, value: Any = 1) -> str:
    return f"{x} + {scaled(value, a)} * {b}"


@rule("addcdiv")
def addcdiv(c: Context, x: Any, a: Any, b: Any, value: Any = 1) -> str:
    return f"{x} + {scaled(value, a)} / {b}"


@rule("lerp")
def lerp(c: Context, start: Any, end: Any, weight: Any) -> str:
    """PyTorch starts from the nearer end."""
    rising = f"{start} + {weight} * ({end} - {start})"
    falling = f"{end} - ({end} - {start}) * (1 - {weight})"
    if isinstance(weight, Operand):
        return f"where(abs({weight}) < 0.5, {rising}, {falling})"
    return rising if abs(weight) < 0.5 else falling


@rule("clamp", rounds=False)
def clamp(c: Context, x: Operand, min: Any = None, max: Any = None) -> str:
    low, high = (None if it is None else c.converted(it) for it in (min, max))
    return f"clamp({x}, min={low}, max={high})"


@rule("clamp_min", rounds=False)
def clamp_min(c: Context, x: Operand, min: Any) -> str:
    return clamp(c, x, min)


@rule("clamp_max", rounds=False)
def clamp_max(c: Context, x: Operand, max: Any) -> str:
    return clamp(c, x, None, max)


@rule("hardtanh", rounds=False)
def hardtanh(c: Context, x: Operand, low: Any = -1, high: Any = 1) -> str:
    return clamp(c, x, low, high)


@rule("masked_fill", rounds=False)
def masked_fill(c: Context, x: Operand, mask: Operand, value: Any) -> str:
    return f"where({mask}, {c.converted(value)}, {x})"


@rule("threshold_backward", rounds=False)
def threshold_backward(c: Context, grad: Operand, x: Operand, threshold: Any) -> str:
    return f"where({x} <= {c.converted(threshold)}, 0.0, {grad})"


@rule("gelu")
def gelu(c: Context, x: Operand, *, approximate: str = "none") -> str:
    return f'gelu({x}, approximate="{approximate}")'


@rule("leaky_relu")
def leaky_relu(c: Context, x: Operand, slope: float = 0.01) -> str:
    return f"leaky_relu({x}, slope={slope})"


@rule("elu")
def elu(c: Context, x: Operand, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> str:
    if input_scale == 1:
        return scaled(scale, f"elu({x}, alpha={alpha})")
    return scaled(scale, f"where({x} > 0, {x}, {alpha} * expm1({input_scale} * {x}))")


@rule("softplus")
def softplus(c: Context, x: Operand, beta: Any = 1, threshold: Any = 20) -> str:
    return f"softplus({x}, beta={beta}, threshold={threshold})"


@rule("log_sigmoid_forward")
def log_sigmoid(c: Context, x: Operand) -> list[Any]:
    tail = c.let(f"exp(-abs({x}))")
    return [f"minimum({x}, 0.0) - log1p({tail})", tail]


def each(name: str, c: Context, *args: Any, **kwargs: Any) -> list[Any]:
    """A `_foreach_` operator: the rule of `name` for each tensor of its lists."""
    single, terms = RULES[name], []
    if name in ("addcmul", "addcdiv") and isinstance(args[-1], Operand):
        args = (*args[:-1], c.values(args[-1]).tolist())
    for at, output in enumerate(c.outputs):
        own = Context(c.graph, [output])
        text = single.write(own, *(it[at] if isinstance(it, list) else it for it in args), **kwargs)
        terms.append(c.let(text, dtype_name(output), single.rounds))
    return terms


for _name in [*FORMULAS, "addcmul", "addcdiv", "lerp", "clamp_min", "clamp_max", "copy", "zero"]:
    rule(f"_foreach_{_name}")(partial(each, _name))
