"""Normalisation: the norms, softmax and cross-entropy."""

from functools import partial

import numpy as np
import scipy.special
import summation
import torch
import torch.nn.functional as F
from cases import MODEL_FORMATS, REDUCED, UNSTABLE, Case, kind
from draws import ANY, LIFELIKE

DATA = [*ANY, "small", "small", "far", "nan"]
SHAPES = [(48, 64), (8, 768), (2, 4096), (12, 333)]
MANY_ROWS = [(4096, 64)]


def upcast(x):
    return x if x.dtype == torch.float64 else x.float()


def norm_inputs(draw, op, shapes):
    rows, width = draw.pick(*shapes)
    if draw.data == "model" and shapes is SHAPES:
        layer = draw.captured(op)
        return layer | {"x": draw.tokens(layer["x"], 8)}
    inputs = {"x": draw.values(rows, width), "weight": draw.gain(width)}
    return inputs | ({"bias": draw.normal(width) * 0.3} if op == "layer_norm" else {})


def hugging_face_rms_norm(x, weight, eps):
    wide = upcast(x)
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def add_norm_faults(case, text, eps):
    width = case.truth.shape[-1]
    case.add_form(text)
    case.add_fault("other-eps", eps=case.draw.pick(1e-12, 1.1e-5 - eps, 1e-3))
    case.add_edits(
        text,
        eps_outside=(f"rsqrt(v + {eps})", f"reciprocal(sqrt(v) + {eps})"),
        unbiased=("rsqrt(v", f"rsqrt(v * {width / (width - 1)}"),
        padded_count=("rsqrt(v", f"rsqrt(v * {width / (1 << (width - 1).bit_length())}"),
        dropped_tail=(
            "mean(d * d",
            f"mean(pad((d * d)[:, :{(width - 1) // 32 * 32}], ((0, 0), (0, {(width - 1) % 32 + 1})))",
        ),
        one_plus_weight=("* weight", "* (1 + weight)"),
    )


def rms_norm(draw, shapes=SHAPES):
    inputs, eps = norm_inputs(draw, "rms_norm", shapes), draw.pick(1e-5, 1e-6)
    case = Case(draw, "rms_norm", inputs, lambda x, w: F.rms_norm(x, w.shape, w, eps), eps=eps)
    case.add_torch("eager", partial(hugging_face_rms_norm, eps=eps))
    text = f"d = x; v = mean(d * d, axis=-1, keepdims=True); d * rsqrt(v + {eps}) * weight"
    case.prefer(
        rounded_scale=case.run(text.replace("rsqrt(", "narrow(rsqrt(").replace(") * w", ")) * w"))
    )
    add_norm_faults(case, text, eps)
    case.add_edits(text, centred=("d = x", "d = x - mean(x, axis=-1, keepdims=True)"))
    if draw.format == "f16" and np.nanmax(abs(case.wide["x"])) > 256:
        case.add_fault(
            "squares-overflow", text.replace("d * d", "narrow(d * d)"), UNSTABLE + REDUCED
        )
    return case


def layer_norm(draw, shapes=SHAPES):
    inputs, eps = norm_inputs(draw, "layer_norm", shapes), draw.pick(1e-5, 1e-6)
    case = Case(
        draw, "layer_norm", inputs, lambda x, w, b: F.layer_norm(x, w.shape, w, b, eps), eps=eps
    )

    def eager(x, weight, bias):
        spread = x.var(-1, correction=0, keepdim=True)
        return (x - x.mean(-1, keepdim=True)) / torch.sqrt(spread + eps) * weight + bias

    x, weight, bias = case.wide.values()
    # Code that keeps the variance in f16 is only sound while that holds it.
    if draw.format != "f16" or 1e-3 < np.nanmin(x.var(-1)) <= np.nanmax(x.var(-1)) < 6e4:
        case.add_torch("eager", eager)
        case.add_jax(
            lambda jax, x, w, b: (
                (x - x.mean(-1)[:, None]) / (x.var(-1)[:, None] + eps) ** 0.5 * w + b
            )
        )
    mean, squares = summation.welford(x, 32)
    scale = case.gpu.rsqrt(squares / x.shape[-1] + eps)
    case.prefer(welford=(x - mean) * scale * weight + bias)
    text = (
        "m = mean(x, axis=-1, keepdims=True); d = x - m; v = mean(d * d, axis=-1, keepdims=True); "
    )
    text += f"d * rsqrt(v + {eps}) * weight + bias"
    case.add_fragile(
        "one-pass", text.replace("d * d, axis=-1, keepdims=True)", "x * x, -1, True) - m * m")
    )
    add_norm_faults(case, text, eps)
    case.add_edits(
        text, no_mean=("x - m", "x"), bias_first=("* weight + bias", "* weight + bias * weight")
    )
    return case


kind("rms_norm", "norm", 14, DATA)(rms_norm)
kind("layer_norm", "norm", 14, DATA)(layer_norm)
kind("rms_norm-4096-rows", "norm", 2, LIFELIKE, MODEL_FORMATS)(partial(rms_norm, shapes=MANY_ROWS))
kind("layer_norm-4096-rows", "norm", 1, LIFELIKE, MODEL_FORMATS)(
    partial(layer_norm, shapes=MANY_ROWS)
)


def feature_maps(draw):
    if draw.data == "model":
        return {
            name: x[:, :16] if x.ndim > 1 else x[:16]
            for name, x in draw.captured("batch_norm").items()
        }
    x = np.moveaxis(draw.values(2, 8, 8, 16), -1, 1)
    statistics = {"mean": x.mean((0, 2, 3)), "var": x.var((0, 2, 3)) * draw.rng.uniform(0.5, 2, 16)}
    return {"x": x, "weight": draw.gain(16), "bias": draw.normal(16), **statistics}


@kind("group_norm", "norm", 3, [*LIFELIKE, "small", "offset"], MODEL_FORMATS)
def group_norm(draw):
    inputs = dict(list(feature_maps(draw).items())[:3])
    case = Case(
        draw, "group_norm", inputs, lambda x, *affine: F.group_norm(x, 4, *affine), groups=4
    )
    case.add_fault("other-groups", groups=8)
    case.add_fault("other-eps", eps=draw.pick(1e-6, 1e-3))
    return case


@kind("batch_norm", "norm", 3, [*LIFELIKE, "small", "offset"], MODEL_FORMATS)
def batch_norm(draw):
    def stock(x, weight, bias, mean=None, var=None):
        return F.batch_norm(x, mean, var, weight, bias, training=mean is None)

    case = Case(
        draw, "batch_norm", dict(list(feature_maps(draw).items())[: draw.pick(3, 5)]), stock
    )
    case.add_fault("other-eps", eps=1e-3)
    case.add_fault("instance-norm", "group_norm(x, weight, bias, groups=16)")
    return case


def logits(draw, shape):
    if draw.data == "model":
        return np.resize(
            draw.tokens(draw.captured("logits")["x"], min(16, shape[0]))[:, : shape[1]], shape
        )
    return draw.values(*shape)


def online(case, x, tile):
    """The running maximum and sum that a kernel keeps over tiles."""
    top, total = np.full((len(x), 1), -np.inf, x.dtype), np.zeros((len(x), 1), x.dtype)
    for start in range(0, x.shape[1], tile):
        block = x[:, start : start + tile]
        new = np.maximum(top, block.max(1, keepdims=True))
        shift = np.where(new == -np.inf, 0, new)
        added = case.gpu.sum(case.gpu.exp(block - shift), 1, True)
        top, total = new, total * case.gpu.exp(top - shift) + added
    return top, total


def softmax(op, shapes, draw):
    x = logits(draw, draw.pick(*shapes))
    if draw.chance(0.3):
        lowest = draw.pick(-np.inf, -1e4 if draw.format == "f16" else -1e9)
        x = np.where(
            np.arange(x.shape[1]) > draw.rng.integers(x.shape[1], size=(len(x), 1)), lowest, x
        )
        if lowest == -np.inf and len(x) > 2:
            x[1] = lowest
    case = Case(draw, op, {"x": x}, lambda x: getattr(x, op)(-1))
    case.excused |= (x == -np.inf).all(1, keepdims=True)
    case.add_jax(lambda jax, x: getattr(jax.nn, op)(x))
    x, width, is_log = case.wide["x"], x.shape[1], op == "log_softmax"
    if not draw.is_narrow:
        case.stock["scipy"] = getattr(scipy.special, op)(x, -1)
    top, total = online(case, x, max(32, width // 64))
    case.prefer(online=x - top - np.log(total) if is_log else case.gpu.exp(x - top) / total)
    text = "d = x - max(x, axis=-1, keepdims=True); s = sum(exp(d), axis=-1, keepdims=True); "
    text += "d - log(s)" if is_log else "exp(d) / s"
    if draw.format != "f16" or width < 6e4:
        case.add_torch("eager", partial(eager_softmax, is_log=is_log))
    if not is_log:
        scaled = text.replace("d = x", "x = x * 1.4426950408889634; d = x").replace("exp(", "exp2(")
        case.unusual["scaled-first"] = lambda: case.run(scaled, case.gpu)
    case.add_form(text)
    case.add_fragile("no-maximum", text.replace(" - max(x, axis=-1, keepdims=True)", ""))
    case.add_edits(
        text,
        dropped_last=("sum(exp(d)", "sum(exp(d[:, :-1])"),
        dropped_tail=("sum(exp(d)", f"sum(exp(d[:, :{width - max(1, width // 16)}])"),
        zero_padding=("; s = ", "; s = 7 * exp(-max(x, axis=-1, keepdims=True)) + "),
        guarded=("; s = ", "; s = 1e-3 + "),
    )
    case.add_fault("temperature", x=x * draw.pick(1.01, 1.05, float(np.log(2))))
    case.add_fault("other-axis", axis=0)
    return case


def eager_softmax(x, is_log):
    gaps = x - x.amax(-1, keepdim=True)
    total = gaps.exp().sum(-1, keepdim=True)
    return gaps - total.log() if is_log else gaps.exp() / total


LOGITS = [*[data for data in ANY if data != "huge"], "big", "far", "nan"]
kind("softmax", "softmax", 12, LOGITS)(partial(softmax, "softmax", SHAPES))
kind("log_softmax", "softmax", 6, LOGITS)(partial(softmax, "log_softmax", SHAPES))
WIDE = ["model", "normal", "big"]
kind("softmax-128k", "softmax", 3, WIDE, MODEL_FORMATS)(partial(softmax, "softmax", [(2, 131072)]))
kind("log_softmax-128k", "softmax", 1, WIDE, MODEL_FORMATS)(
    partial(softmax, "log_softmax", [(2, 131072)])
)
kind("softmax-4096-rows", "softmax", 2, ["normal", "big"], MODEL_FORMATS)(
    partial(softmax, "softmax", MANY_ROWS)
)


@kind("softmax-columns", "softmax", 2, LOGITS)
def softmax_columns(draw):
    case = Case(draw, "softmax", {"x": draw.values(300, 16)}, lambda x: x.softmax(0), axis=0)
    case.add_fault("other-axis", axis=-1)
    case.add_fault("dropped-last", "d = exp(x - max(x, axis=0)); d / sum(d[:-1], axis=0)")
    return case


@kind("cross_entropy", "softmax", 6, ["model", "model", "normal", "big", "offset"], MODEL_FORMATS)
def cross_entropy(draw):
    if draw.data == "model":
        x, target = (array[:8].copy() for array in draw.captured("logits").values())
    else:
        x, target = draw.values(80, 500), draw.rng.integers(500, size=80)
    target[2:4] = -100
    reduction = draw.pick("none", "none", "mean")
    stock = partial(F.cross_entropy, reduction=reduction)
    case = Case(draw, "cross_entropy", {"x": x, "target": target}, stock, reduction=reduction)
    case.add_fault("ignored-rows-count", target=np.maximum(target, 0))
    case.add_fault("labels-not-shifted", target=np.roll(target, 1))
    case.add_fault("temperature", x=case.wide["x"] * 1.02)
    if reduction == "mean":
        case.add_fault("divides-by-all-rows", 'mean(cross_entropy(x, target, reduction="none"))')
    return case
