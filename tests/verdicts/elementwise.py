"""Functions of one element, and RoPE."""

from functools import partial

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F
from cases import MODEL_FORMATS, REDUCED, UNSTABLE, WRONG, Case, kind
from draws import LIFELIKE
from formats import chop
from language import approximately

DATA = ["normal", "model", "big", "tiny", "offset", "lognormal", "outlier-channels", "ramp"]
POSITIVE = ("log", "log1p", "sqrt", "rsqrt")
# Formulas that are right in real arithmetic, but cancel or overflow for some x.
FRAGILE = {
    "expm1": "exp(x) - 1",
    "log1p": "log(1 + x)",
    "softplus": "log(1 + exp(x))",
    "sigmoid": "exp(x) / (1 + exp(x))",
    "silu": "x * exp(x) / (1 + exp(x))",
}
MISTAKES = {
    "exp": {"short-log2e": "exp2(x * 1.4427)", "clamped": "exp(clamp(x, -10, 10))"},
    "expm1": {"series": "where(abs(x) < 0.1, x + x * x / 2, expm1(x))"},
    "log": {"short-ln2": "log2(x) * 0.693", "guarded": "log(x + 1e-6)"},
    "log1p": {"series": "where(x < 0.1, x - x * x / 2, log1p(x))"},
    "tanh": {
        "saturates-early": "tanh(clamp(x, -3, 3))",
        "pade": "clamp(x * (27 + x * x) / (27 + 9 * x * x), -1, 1)",
    },
    "sigmoid": {"hard": "clamp(x / 6 + 0.5, 0, 1)", "clamped": "sigmoid(clamp(x, -6, 6))"},
    "silu": {"quick-gelu": "x * sigmoid(1.702 * x)", "hard": "x * clamp(x / 6 + 0.5, 0, 1)"},
    "softplus": {"low-threshold": "where(x > 3, x, softplus(x))"},
    "erf": {"through-tanh": "tanh(1.1283792 * x + 0.1009 * x ** 3)"},
    "rsqrt": {"guarded": "rsqrt(x + 1e-5)"},
    "sqrt": {"guarded": "sqrt(x + 1e-5)"},
    "sin": {"short-pi": "sin(x - 6.2832 * floor(x / 6.2832 + 0.5))"},
}
SPELLINGS = {"sigmoid": "1 / (1 + exp(-x))", "silu": "x * sigmoid(x)", "rsqrt": "1 / sqrt(x)"}


def function(op, draw):
    x = draw.values(8, 129, layer="gated")
    x = abs(x) + 1e-4 * np.std(x) if op in POSITIVE else x
    # PyTorch's own threshold of 20 costs f64 seven digits.
    stock = partial(F.softplus, threshold=40) if op == "softplus" else getattr(torch, op, F.silu)
    case = Case(draw, op, {"x": x}, stock)
    case.is_elementwise = True
    case.add_jax(
        lambda jax, x: next(getattr(it, op) for it in (jax.nn, jax.lax) if hasattr(it, op))(x)
    )
    x = case.wide["x"]
    if op == "sigmoid" and not draw.is_narrow:
        case.stock["scipy"] = scipy.special.expit(x)
    if op != "sqrt":
        case.other["libm"] = approximately(lambda x: case.plain.evaluate(op, {"x": x}), x, 2)
    if op in FRAGILE:
        case.add_fragile("naive", FRAGILE[op])
    if op == "tanh":
        case.unusual["through-exp"] = lambda: case.run("2 * sigmoid(2 * x) - 1", case.gpu)
        case.add_fault(
            "overflow", lambda: overflowing(case, "(exp(2 * x) - 1) / (exp(2 * x) + 1)"), UNSTABLE
        )
    if draw.format == "f32":
        case.add_fault("11-bits", lambda: chop(case.good, "f32", 12), REDUCED + WRONG)
    for name, text in MISTAKES[op].items():
        case.add_fault(name, text, WRONG + REDUCED * name.startswith("short"))
    if op in SPELLINGS:
        case.add_form(SPELLINGS[op])
    return case


def overflowing(case, text):
    """Good but for where the formula gives NaN."""
    return np.where(np.isnan(case.run(text)), np.nan, case.good)


for name in MISTAKES:
    kind(name, "elementwise", 2, DATA)(partial(function, name))


@kind("gelu", "elementwise", 8, ["normal", "model", "model", "big", "outlier-channels"])
def gelu(draw):
    x, (form, other) = (
        draw.values(8, 257, layer="gated"),
        draw.pick(("none", "tanh"), ("tanh", "none")),
    )
    options = {"approximate": form} if form == "tanh" else {}
    case = Case(draw, "gelu", {"x": x}, partial(F.gelu, approximate=form), **options)
    case.add_jax(lambda jax, x: jax.nn.gelu(x, form == "tanh"))
    curve = "erf(x / 1.4142135623730951)"
    if form == "tanh":
        curve = "tanh(0.7978845608028654 * (x + 0.044715 * x ** 3))"
        case.add_edits(
            f"0.5 * x * (1 + {curve})", typo=("0.044715", "0.04715"), square=("** 3", "** 2")
        )
    text = f"0.5 * x * (1 + {curve})"
    case.add_torch("eager", lambda x: eval(text, {"x": x, "erf": torch.erf, "tanh": torch.tanh}))
    case.add_fault("other-gelu", approximate=other)
    case.add_fault("quick-gelu", "x * sigmoid(1.702 * x)")
    if draw.format != "f64":
        case.add_form(text)
    return case


def angles(draw, tokens, width):
    positions = np.arange(tokens) + draw.pick(0, 30000)
    turns = positions[:, None] * 1e4 ** -(np.arange(width // 2) * 2 / width)
    return {"cos": np.cos(turns), "sin": np.sin(turns)}


def rotate(x, cos, sin, interleaved=False):
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2).flatten(
        -2
    )


@kind("rope", "elementwise", 4, LIFELIKE, MODEL_FORMATS)
def rope(draw):
    inputs, interleaved = {"x": draw.values(1, 2, 24, 64), **angles(draw, 24, 64)}, draw.chance(0.5)
    case = Case(
        draw, "rope", inputs, partial(rotate, interleaved=interleaved), interleaved=interleaved
    )
    _, cos, sin = case.wide.values()
    case.add_fault("other-pairing", interleaved=not interleaved)
    case.add_fault("backwards", sin=-sin)
    case.add_fault("position-off-by-one", cos=np.roll(cos, 1, 0), sin=np.roll(sin, 1, 0))
    return case
