"""Fused kernels, each as an expression, as eager PyTorch, and as edits that make it faulty.

The held-out kinds are for scoring a finished rule. Do not tune on them.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from cases import MODEL_FORMATS, Case, kind
from draws import LIFELIKE
from elementwise import angles, rotate
from language import visible
from norms import hugging_face_rms_norm, logits, upcast
from torch.optim.adamw import adamw as step_adamw

ROW = "axis=-1, keepdims=True"


def fused(held_out=False, data=(*LIFELIKE, "offset", "small")):
    """Registers a function that gives an expression, its inputs, its eager code and its faults."""

    def register(describe):
        def make(draw):
            text, inputs, eager, edits = describe(draw)
            case = Case(draw, text, inputs, eager)
            case.add_edits(text, **edits)
            return case

        kind(
            describe.__name__, "held-out" if held_out else "fused", 3, data, MODEL_FORMATS, held_out
        )(make)

    return register


def gate_and_up(draw):
    if draw.data == "model":
        layer = draw.captured("gated")
        return dict(
            zip(
                "gu", np.hsplit(draw.tokens(np.hstack([x[:, :256] for x in layer.values()]), 12), 2)
            )
        )
    return {"g": draw.values(12, 256), "u": draw.normal(12, 256)}


def gradient(function, dy, x, *rest):
    x = x.requires_grad_()
    return torch.autograd.grad(function(x, *rest), x, dy)[0]


@fused()
def swiglu(draw):
    edits = {
        "swapped": ("silu(g) * u", "silu(u) * g"),
        "gelu": ("silu", "gelu"),
        "clamped": ("silu(g)", "silu(clamp(g, -3, 7))"),
    }
    return "silu(g) * u", gate_and_up(draw), lambda g, u: F.silu(g) * u, edits


@fused(held_out=True)
def geglu(draw):
    edits = {
        "erf_gelu": (', approximate="tanh"', ""),
        "quick_gelu": ('gelu(g, approximate="tanh")', "g * sigmoid(1.702 * g)"),
    }
    text = 'gelu(g, approximate="tanh") * u'
    return text, gate_and_up(draw), lambda g, u: F.gelu(g, approximate="tanh") * u, edits


@fused()
def swiglu_backward(draw):
    inputs = {"dy": draw.normal(12, 256) / 8, **gate_and_up(draw)}
    edits = {
        "no_second_term": (" * (1 + g * (1 - s))", ""),
        "sign": ("(1 - s)", "(s - 1)"),
        "s": ("(1 - s)", "s"),
    }
    text = "s = sigmoid(g); dy * u * s * (1 + g * (1 - s))"
    return text, inputs, lambda *args: gradient(lambda g, u: F.silu(g) * u, *args), edits


@fused()
def linear_gelu(draw):
    inputs = {"x": draw.values(12, 192), "w": draw.normal(48, 192) / 14, "b": draw.normal(48) / 2}
    edits = {
        "tanh_gelu": ("+ b)", '+ b, approximate="tanh")'),
        "bias_after": (" + b)", ") + b"),
        "dropped_term": ("x @ w.T", "x[:, :-1] @ w[:, :-1].T"),
    }
    return "gelu(x @ w.T + b)", inputs, lambda x, w, b: F.gelu(F.linear(x, w, b)), edits


@fused(held_out=True)
def lora(draw):
    inputs = {"x": draw.values(12, 160), "w": draw.normal(40, 160) / 12}
    inputs |= {"a": draw.normal(8, 160) / 12, "b": draw.normal(40, 8) / 30}
    edits = {"scale": ("2 *", "1.8 *"), "dropped_rank": ("a.T) @ b.T", "a[:-1].T) @ b[:, :-1].T")}
    text = "x @ w.T + 2 * ((x @ a.T) @ b.T)"
    return text, inputs, lambda x, w, a, b: F.linear(x, w) + 2 * F.linear(F.linear(x, a), b), edits


@fused()
def add_rms_norm(draw):
    x = draw.values(8, 576)
    inputs = {"x": x, "r": draw.normal(8, 576) * np.median(abs(x)), "w": draw.gain(576)}
    edits = {
        "other_eps": ("1e-6", "1e-5"),
        "statistics_of_x": ("h * h", "x * x"),
        "padded_count": ("rsqrt(", "rsqrt(0.9 * "),
        "unbiased": ("rsqrt(", f"rsqrt({576 / 575} * "),
    }
    text = f"h = x + r; h * rsqrt(mean(h * h, {ROW}) + 1e-6) * w"
    return text, inputs, lambda x, r, w: hugging_face_rms_norm(x + r, w, 1e-6), edits


@fused(held_out=True)
def dropout_add_layer_norm(draw):
    x = draw.values(8, 384)
    inputs = {
        "x": x,
        "keep": draw.rng.random((8, 384)) > 0.1,
        "r": draw.normal(8, 384) * np.median(abs(x)),
    }
    inputs |= {"w": draw.gain(384), "b": draw.normal(384) / 4}
    edits = {
        "not_rescaled": (" / 0.9", ""),
        "times_1_1": ("/ 0.9", "* 1.1"),
        "other_eps": ("1e-5", "1e-12"),
    }
    text = "layer_norm(where(keep, x / 0.9, 0) + r, w, b, eps=1e-5)"
    return (
        text,
        inputs,
        lambda x, keep, r, w, b: F.layer_norm(x * keep / 0.9 + r, (384,), w, b),
        edits,
    )


@fused()
def rms_norm_backward(draw):
    inputs = {"dy": draw.normal(8, 320) / 8, "x": draw.values(8, 320), "w": draw.gain(320)}
    text = f"r = rsqrt(mean(x * x, {ROW}) + 1e-6); g = dy * w; r * (g - x * r * r * mean(g * x, {ROW}))"
    edits = {
        "other_eps": ("1e-6", "1e-5"),
        "weight_left_out": ("mean(g * x", "mean(dy * x"),
        "sign": ("g - x", "g + x"),
    }
    return (
        text,
        inputs,
        lambda *args: gradient(lambda x, w: hugging_face_rms_norm(x, w, 1e-6), *args),
        edits,
    )


@fused(held_out=True)
def layer_norm_backward(draw):
    inputs = {"dy": draw.normal(8, 256) / 8, "x": draw.values(8, 256), "w": draw.gain(256)}
    text = f"d = x - mean(x, {ROW}); r = rsqrt(mean(d * d, {ROW}) + 1e-5); h = d * r; g = dy * w; "
    text += f"r * (g - mean(g, {ROW}) - h * mean(g * h, {ROW}))"
    edits = {
        "no_mean_term": (f" - mean(g, {ROW})", ""),
        "unbiased": ("rsqrt(", f"rsqrt({256 / 255} * "),
        "other_eps": ("1e-5", "1e-6"),
    }
    return (
        text,
        inputs,
        lambda *args: gradient(lambda x, w: F.layer_norm(x, (256,), w), *args),
        edits,
    )


@fused()
def norm_weight_gradient(draw):
    inputs = {"dy": draw.normal(300, 96) / 8, "x": draw.values(300, 96)}
    text = f"h = x * rsqrt(mean(x * x, {ROW}) + 1e-6); sum(dy * h, axis=0)"
    edits = {
        "dropped_row": ("dy * h", "(dy * h)[:-1]"),
        "dropped_block": ("dy * h", "(dy * h)[:288]"),
    }
    return text, inputs, lambda dy, x: (dy * hugging_face_rms_norm(x, 1, 1e-6)).sum(0), edits


@fused()
def softmax_backward(draw):
    inputs = {
        "dy": draw.values(12, 200),
        "p": torch.tensor(draw.normal(12, 200) * 3).softmax(-1).numpy(),
    }
    edits = {
        "dropped_tail": ("sum(dy * p", "sum((dy * p)[:, :192]"),
        "mean": ("sum(dy * p", "mean(dy"),
    }
    text = f"p * (dy - sum(dy * p, {ROW}))"
    return text, inputs, lambda dy, p: p * (dy - (dy * p).sum(-1, keepdim=True)), edits


@fused()
def norm_and_rope(draw):
    inputs = {"x": draw.values(2, 20, 64), "w": draw.gain(64), **angles(draw, 20, 64)}
    inputs |= {"c": inputs.pop("cos"), "s": inputs.pop("sin")}
    text = "h = rms_norm(x, w, eps=1e-6); a = h[..., :32]; b = h[..., 32:]; "
    text += "concat([a * c - b * s, b * c + a * s], axis=-1)"
    edits = {
        "interleaved": ("h[..., :32]; b = h[..., 32:]", "h[..., ::2]; b = h[..., 1::2]"),
        "in_place": ("+ a * s", "+ (a * c - b * s) * s"),
        "other_eps": ("1e-6", "1e-5"),
    }
    return text, inputs, lambda x, w, c, s: rotate(hugging_face_rms_norm(x, w, 1e-6), c, s), edits


@fused(data=("normal", "offset", "uniform"))
def windowed_attention(draw):
    inputs = {
        "q": draw.normal(2, 40, 32) * 2,
        "k": draw.values(2, 40, 32),
        "v": draw.values(2, 40, 32),
    }
    inputs["seen"] = visible(40, 40, causal=True, window=16)
    text = "s = 30 * tanh(q @ k.mT * 0.17 / 30); softmax(where(seen, s, -inf), axis=-1) @ v"
    edits = {
        "no_cap": ("30 * tanh(", "30 * ("),
        "scale": ("0.17", "0.18"),
        "window_off_by_one": ("where(seen", "where(seen | pad(seen[:, 1:], ((0, 0), (0, 1)))"),
    }

    def eager(q, k, v, seen):
        return (30 * (q @ k.mT * 0.17 / 30).tanh()).masked_fill(~seen, -math.inf).softmax(-1) @ v

    return text, inputs, eager, edits


@fused(held_out=True, data=("normal", "offset", "uniform"))
def linear_attention(draw):
    inputs = {"q": draw.normal(2, 48, 16), "k": draw.normal(2, 48, 16), "v": draw.values(2, 48, 24)}
    text = (
        "f = softplus(q); g = softplus(k); f @ (g.mT @ v) / (f @ sum(g, axis=1)[..., None] + 1e-6)"
    )
    edits = {
        "dropped_key": ("g.mT @ v", "g[:, 1:].mT @ v[:, 1:]"),
        "relu": ("softplus(k)", "relu(k)"),
    }

    def eager(q, k, v):
        f, g = F.softplus(q), F.softplus(k)
        return f @ (g.mT @ v) / (f @ g.sum(1)[..., None] + 1e-6)

    return text, inputs, eager, edits


@fused(data=("model", "normal", "big"))
def smoothed_loss(draw):
    inputs = {"x": logits(draw, (16, 2000)), "t": draw.rng.integers(2000, size=(16, 1))}
    text = "p = log_softmax(x, axis=-1); -0.9 * take_along_axis(p, t, axis=-1)[:, 0] - 0.1 * mean(p, axis=-1)"
    edits = {
        "not_reweighted": ("-0.9 *", "-1 *"),
        "dropped_tail": ("mean(p", "0.992 * mean(p[:, :1984]"),
    }
    return (
        text,
        inputs,
        lambda x, t: F.cross_entropy(x, t[:, 0], reduction="none", label_smoothing=0.1),
        edits,
    )


@fused(held_out=True, data=("model", "normal", "offset"))
def distillation_loss(draw):
    teacher = logits(draw, (16, 1000))
    inputs = {"s": teacher + draw.normal(16, 1000), "t": teacher}
    text = "p = log_softmax(t / 2, axis=-1); q = log_softmax(s / 2, axis=-1); 4 * sum(exp(p) * (p - q), axis=-1)"
    edits = {
        "reversed": ("exp(p) * (p - q)", "exp(q) * (q - p)"),
        "one_temperature": ("s / 2", "s"),
    }

    def eager(s, t):
        p, q = (t / 2).log_softmax(-1), (s / 2).log_softmax(-1)
        return 4 * F.kl_div(q, p, reduction="none", log_target=True).sum(-1)

    return text, inputs, eager, edits


@fused(data=("normal", "big", "outlier-channels"))
def logistic_loss(draw):
    inputs = {"x": draw.values(80, 50), "y": (draw.rng.random((80, 50)) < 0.3) * 1.0}
    text = "mean(maximum(x, 0) - x * y + log1p(exp(-abs(x))), axis=-1)"
    edits = {"no_abs": ("-abs(x)", "-maximum(x, 0)"), "count": ("mean(", f"{50 / 49} * mean(")}
    return (
        text,
        inputs,
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none").mean(-1),
        edits,
    )


@fused(data=("model", "normal"))
def adamw(draw):
    # f16 cannot hold the square of a real gradient.
    size, shape = 1 if draw.format == "f16" else 10 ** draw.rng.uniform(-6, -2), (16, 192)
    p = (
        draw.captured("linear")["weight"][:16, :192]
        if draw.data == "model"
        else draw.normal(*shape) / 50
    )
    inputs = {"p": p, "g": draw.normal(*shape) * size, "m": draw.normal(*shape) * size / 3}
    inputs["v"] = draw.rng.uniform(0.1, 1, shape) * size**2 / 100
    first, second = 1 - 0.9**10, 1 - 0.999**10
    text = "a = 0.9 * m + 0.1 * g; b = 0.999 * v + 0.001 * g * g; "
    text += f"p * 0.999 - 0.01 * (a / {first}) / (sqrt(b / {second}) + 1e-8)"
    edits = {
        "eps_in_root": (") + 1e-8)", " + 1e-8))"),
        "step_off_by_one": (str(first), str(1 - 0.9**9)),
        "no_decay": ("p * 0.999", "p"),
        "stale_v": ("sqrt(b", "sqrt(v"),
    }

    def eager(p, g, m, v):
        rates = {"beta1": 0.9, "beta2": 0.999, "lr": 0.01, "weight_decay": 0.1, "eps": 1e-8}
        steps = [torch.tensor(9.0, device="cpu")]
        step_adamw([p], [g], [m], [v], [], steps, amsgrad=False, maximize=False, **rates)
        return p

    return text, inputs, eager, edits


@fused()
def decaying_scan(draw):
    """h[t] = exp(-a[t]) * h[t - 1] + x[t] over one chunk, as state-space models do it."""
    inputs = {"a": draw.rng.uniform(0, 0.1, (32, 64)), "x": draw.values(32, 64) / 64}
    text = "c = cumsum(a, axis=-1); exp(-c) * cumsum(x * exp(c), axis=-1)"
    edits = {"exclusive": ("x * exp(c)", "x * exp(c - a)"), "base_two": ("c = ", "c = 0.6931 * ")}
    return (
        text,
        inputs,
        lambda a, x: (-a.cumsum(-1)).exp() * (x * a.cumsum(-1).exp()).cumsum(-1),
        edits,
    )


@fused(held_out=True)
def running_norm(draw):
    inputs = {"x": draw.values(12, 200), "n": np.arange(1.0, 201)}
    text = "x * rsqrt(cumsum(x * x, axis=-1) / n + 1e-5)"
    edits = {"count": ("/ n", "/ (n + 1)"), "other_eps": ("1e-5", "1e-6")}
    return (
        text,
        inputs,
        lambda x, n: x * (upcast(x).square().cumsum(-1) / n + 1e-5).rsqrt().to(x.dtype),
        edits,
    )


@fused()
def pooled_embedding(draw):
    inputs = {
        "x": draw.values(4, 40, 96),
        "real": np.arange(40)[:, None] < draw.rng.integers(5, 40, (4, 1, 1)),
    }
    text = f"h = sum(where(real, x, 0), axis=1) / 64; h / maximum(norm(h, {ROW}), 1e-12)"
    edits = {"padding_counts": ("where(real, x, 0)", "x"), "eps_added": (", 1e-12)", " + 1e-3, 0)")}
    return text, inputs, lambda x, real: F.normalize((x * real / 64).sum(1)), edits


@fused(held_out=True)
def causal_conv_silu(draw):
    inputs = {
        "x": draw.values(2, 40, 24).mT,
        "w": draw.normal(24, 1, 4) / 2,
        "b": draw.normal(24) / 4,
    }
    text = "silu(conv1d(pad(x, ((0, 0), (0, 0), (3, 0))), w, b, groups=24))"
    edits = {"sees_ahead": ("(3, 0)", "(2, 1)"), "flipped": (" w,", " w[..., ::-1],")}
    return (
        text,
        inputs,
        lambda x, w, b: F.silu(F.conv1d(x, w, b, padding=3, groups=24)[..., :40]),
        edits,
    )


@fused()
def dequantize_matmul(draw):
    inputs = {"x": draw.values(8, 256), "q": draw.rng.integers(16, size=(32, 4, 64)) * 1.0}
    inputs["s"] = draw.rng.uniform(0.002, 0.01, (32, 4, 1))
    text = "x @ reshape((q - 8) * s, (32, -1)).T"
    edits = {"zero_point": ("q - 8", "q - 7.5"), "first_scale": ("* s", "* s[:, :1]")}
    return text, inputs, lambda x, q, s: F.linear(x, ((q - 8) * s).flatten(1)), edits
