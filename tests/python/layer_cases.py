"""Labelled results of the layer operations: what libraries give, and seeded faults.

The labels come from how each result was made, never from fpaudit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

jax.config.update("jax_enable_x64", True)
torch.set_num_threads(1)
np.seterr(all="ignore")

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
DATA = ["normal", "uniform", "mean", "far", "big", "tiny", "huge", "lognormal", "outliers"]
DATA += ["sparse", "constant", "ramp", "periodic", "integers"]


@dataclass
class Case:
    """`stock` takes the inputs. A fault is its result, its verdict and a word of its cause."""

    op: str
    inputs: dict
    flags: list
    stock: Callable
    legitimate: dict = field(default_factory=dict)
    faults: dict = field(default_factory=dict)


def draw(rng, kind, shape, dtype):
    """Values of one kind, at sizes whose squares stay in the format's range."""
    normal, count = rng.standard_normal(shape), math.prod(shape)
    reach = {"f64": 100, "f32": 12, "f16": 1, "bf16": 12}[dtype] * rng.uniform(0.5, 1)
    far = {"f64": 1e6, "f32": 1e3, "f16": 30, "bf16": 20}[dtype] * rng.uniform(1, 5)
    steps = np.arange(count).reshape(shape)
    values = {
        "normal": lambda: normal,
        "uniform": lambda: rng.random(shape),
        "mean": lambda: normal + rng.uniform(2, 10),
        "far": lambda: normal + far,
        "big": lambda: normal * rng.uniform(5, 30),
        "tiny": lambda: normal * 10 ** -(reach + 1.5),
        "huge": lambda: normal * 10**reach,
        "lognormal": lambda: np.exp(normal),
        "outliers": lambda: normal * np.where(rng.random(shape[-1]) < 0.03, 30, 1),
        "sparse": lambda: normal * (rng.random(shape) < 0.1),
        "constant": lambda: np.full(shape, rng.uniform(0.1, 3)),
        "ramp": lambda: steps % max(shape) / max(shape) * rng.uniform(1, 4) + rng.integers(2),
        "periodic": lambda: np.sin(steps * rng.choice([math.pi / 8, 0.1, 1.0])) + rng.integers(2),
        "integers": lambda: rng.integers(-3, 5, shape) * 1.0,
    }[kind]()
    return torch.from_numpy(np.asarray(values, np.float64)).to(DTYPES[dtype])


@cache
def jitted(function, options):
    return jax.jit(partial(function, **dict(options)))


def in_jax(function, *tensors, **options):
    def upload(x):
        if x is None or x.dtype != torch.bfloat16:
            return x if x is None else x.numpy()
        return x.view(torch.int16).numpy().view(jnp.bfloat16)

    result = jitted(function, tuple(options.items()))(*map(upload, tensors))
    return torch.from_numpy(np.array(result, np.float64)).to(tensors[0].dtype)


def in_numpy(case, function):
    if next(iter(case.inputs.values())).dtype in (torch.float32, torch.float64):
        arrays = [x.numpy() for x in case.inputs.values()]
        case.legitimate["numpy"] = torch.from_numpy(np.array(function(*arrays)))


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def elementary(op, rng, kind, dtype):
    x = draw(rng, kind, (32, 257), dtype)
    case = Case(op, {"x": x.abs() if op == "log" else x}, [], getattr(torch, op))
    case.legitimate["jax"] = in_jax(getattr(jnp, op), case.inputs["x"])
    in_numpy(case, getattr(np, op))
    return case


def rows(rng):
    return [((48, 64), -1), ((16, 768), -1), ((1000, 16), 0), ((2, 40000), -1)][rng.integers(4)]


def one_pass(x, axis):
    x = wide(x)
    return (x * x).mean(axis, keepdim=True) - x.mean(axis, keepdim=True) ** 2


def variance(op, rng, kind, dtype):
    (shape, axis), correction = rows(rng), int(rng.integers(2))
    x, function = draw(rng, kind, shape, dtype), getattr(torch, op)
    flags = ["--axis", axis, "--correction", correction]
    case = Case(op, {"x": x}, flags, lambda x: function(x, axis, correction=correction))
    case.legitimate["jax"] = in_jax(getattr(jnp, op), x, axis=axis, ddof=correction)
    in_numpy(case, lambda x: getattr(np, op)(x, axis, ddof=correction))
    case.faults["correction"] = function(x, axis, correction=1 - correction), "wrong", "n-1"
    if kind == "far" and dtype in ("f32", "f64"):
        result = one_pass(x, axis).squeeze(axis) * (shape[axis] / (shape[axis] - correction))
        case.faults["one-pass"] = result.sqrt() if op == "std" else result, "unstable", "one-pass"
    return case


def jax_norm(x, weight, bias=None, *, eps):
    """As model code writes it, with every step in the inputs' format but the statistics."""
    if bias is None:
        scale = jax.lax.rsqrt(jnp.mean(jnp.square(x.astype(jnp.result_type(x, "f4"))), -1) + eps)
        return x * scale[..., None].astype(x.dtype) * weight
    mean, spread = x.mean(-1, keepdims=True), x.var(-1, keepdims=True)
    return (x - mean) / jnp.sqrt(spread + eps) * weight + bias


def norm(op, rng, kind, dtype):
    shape, eps = [(48, 64), (16, 768), (8, 4096)][rng.integers(3)], [1e-5, 1e-6][rng.integers(2)]
    x, centred, n = draw(rng, kind, shape, dtype), op == "layer_norm", shape[1]
    affine = [draw(rng, "normal", (n,), dtype) for _ in range(1 + centred)]
    inputs = dict(zip(["x", "weight", "bias"], [x, *affine]))

    def stock(x, *affine, eps=eps):
        return getattr(F, op)(x, (n,), *affine, eps=eps)

    def divided(divisor):
        scaled = (wide(x) - centred * wide(x).mean(-1, keepdim=True)) / divisor * affine[0]
        return (scaled + affine[1] if centred else scaled).to(x.dtype)

    case = Case(op, inputs, ["--eps", eps], stock)
    squares = (
        wide(x).var(-1, correction=0, keepdim=True) if centred else (wide(x) ** 2).mean(-1, True)
    )
    case.legitimate["two-pass"] = divided((squares + eps).sqrt())
    case.legitimate["jax"] = in_jax(jax_norm, x, *affine, eps=eps)
    other = [1e-12, 1.1e-5 - eps, 1e-3, 3e-4][rng.integers(4)]
    case.faults["eps"] = stock(x, *affine, eps=other), "wrong", "epsilon"
    case.faults["eps-outside"] = divided(squares.sqrt() + eps), "wrong", "epsilon"
    case.faults["unbiased"] = divided((squares * (n / (n - 1)) + eps).sqrt()), "wrong", "n-1"
    if centred and kind == "far" and dtype in ("f32", "f64"):
        case.faults["one-pass"] = divided((one_pass(x, -1) + eps).sqrt()), "unstable", "one-pass"
    return case


def softmax(op, rng, kind, dtype):
    shape, axis = rows(rng)
    x, function = draw(rng, kind, shape, dtype), getattr(torch, op)
    if rng.random() < 0.3:
        x[torch.from_numpy(rng.random(shape) < 0.3)] = -math.inf
        x.movedim(axis, -1)[0] = -math.inf
    case = Case(op, {"x": x}, ["--axis", axis], lambda x: function(x, axis))
    case.legitimate["jax"] = in_jax(getattr(jax.nn, op), x, axis=axis)
    in_numpy(case, lambda x: getattr(scipy.special, op)(x, axis))
    gaps = wide(x) - wide(x).amax(axis, True)
    short = gaps - gaps.narrow(axis, 0, shape[axis] - 1).logsumexp(axis, True)
    case.faults["short"] = (short.exp() if op == "softmax" else short).to(x.dtype), "wrong", "last"
    case.faults["scale"] = function(x.double() * 1.05, axis).to(x.dtype), "wrong", "scale"
    return case


def cumsum(op, rng, kind, dtype):
    shape, axis = rows(rng)
    x = draw(rng, kind, shape, dtype)
    case = Case(op, {"x": x}, ["--axis", axis], lambda x: x.cumsum(axis))
    case.legitimate["jax"] = in_jax(jnp.cumsum, x, axis=axis)
    in_numpy(case, lambda x: x.cumsum(axis))
    case.faults["exclusive"] = (x.double().cumsum(axis) - x).to(x.dtype), "wrong", "exclusive"
    return case


def jax_attention(q, k, v, mask, *, causal):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    if q.dtype != jnp.float16:
        return jax.nn.dot_product_attention(q, k, v, mask=mask, is_causal=causal).swapaxes(1, 2)
    # That function cannot be compiled for f16 on a CPU.
    k, v = (x.repeat(q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[3] ** -0.5
    seen = jnp.tri(q.shape[1], k.shape[1], dtype=bool) if causal else mask
    return jnp.einsum("bhqk,bkhd->bhqd", jax.nn.softmax(scores, where=seen), v)


def attention(op, rng, kind, dtype):
    queries, keys, width, shared = [(48, 48, 32, 4), (24, 600, 48, 2)][rng.integers(2)]
    style = ["plain", "causal", "mask"][rng.integers(3)]
    kinds = [kind if kind not in ("far", "huge") and rng.random() < 0.7 else "normal"] * 2 + [kind]
    shapes = [(1, 4, queries, width), (1, shared, keys, width), (1, shared, keys, width)]
    q, k, v = (draw(rng, kind, shape, dtype) for kind, shape in zip(kinds, shapes))
    everything = torch.ones(queries, keys, dtype=torch.bool)
    seen = everything.tril() if style == "causal" else everything
    inputs = {"q": q, "k": k, "v": v}
    if style == "mask":
        inputs["mask"] = seen = torch.from_numpy(rng.random((queries, keys)) < 0.6)
        seen[3] = False

    def stock(q, k, v, mask=None, causal=style == "causal", scale=None):
        return F.scaled_dot_product_attention(
            q, k, v, mask, 0, causal, scale=scale, enable_gqa=True
        )

    case = Case(op, inputs, ["--causal"] * (style == "causal"), stock)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        case.legitimate["math"] = stock(*inputs.values())
    repeated = [x.repeat_interleave(4 // shared, 1) for x in (k, v)]
    scores = (q @ repeated[0].mT * width**-0.5).masked_fill(~seen, -math.inf)
    case.legitimate["eager"] = scores.softmax(-1) @ repeated[1]
    in_jax_too = in_jax(jax_attention, q, k, v, inputs.get("mask"), causal=style == "causal")
    if dtype == "f64":
        case.faults["f32-softmax"] = in_jax_too, "reduced-precision", "f32"
    else:
        case.legitimate["jax"] = in_jax_too
    scale = [1 / width, 1.1 * width**-0.5, (width - 1) ** -0.5][rng.integers(3)]
    case.faults["scale"] = stock(q, k, v, seen, False, scale), "wrong", "scale"
    dropped = stock(q, k[:, :, :-1], v[:, :, :-1], seen[:, :-1], False)
    case.faults["last-key"] = dropped, "wrong", "last key"
    for shift in (1, -1) if style == "causal" else ():
        shifted = stock(q, k, v, everything.tril(shift), False)
        case.faults[f"diagonal{shift}"] = shifted, "wrong", "off by one"
    return case


def jax_conv2d(x, weight, bias, *, stride, padding, dilation, groups):
    sizes = (stride,) * 2, [(padding,) * 2] * 2, None, (dilation,) * 2, None, groups
    return jax.lax.conv_general_dilated(x, weight, *sizes) + bias[:, None, None]


def conv2d(op, rng, kind, dtype):
    choices = [(64, 3, 1, 1, 1, 1), (16, 3, 1, 2, 2, 16), (3, 7, 2, 3, 1, 1)]
    channels, taps, *sizes = choices[rng.integers(3)]
    options = dict(zip(["stride", "padding", "dilation", "groups"], sizes))
    x = draw(rng, kind, (2, channels, 10, 11), dtype)
    shape = (16, channels // options["groups"], taps, taps)
    weight = draw(rng, kind if rng.random() < 0.4 else "normal", shape, dtype) / 64
    bias = draw(rng, "normal", (16,), dtype)
    flags = [item for key, value in options.items() for item in (f"--{key}", value)]
    case = Case(op, {"x": x, "weight": weight, "bias": bias}, flags, partial(F.conv2d, **options))
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        case.legitimate["native"] = case.stock(x, weight, bias)
    case.legitimate["jax"] = in_jax(jax_conv2d, x, weight, bias, **options)
    case.faults["flipped"] = case.stock(x, weight.flip(2, 3), bias), "wrong", "flipped"
    case.faults["no-bias"] = case.stock(x, weight), "wrong", "bias"
    return case


def jax_scatter(x, index, src):
    return x.at[index, jnp.arange(x.shape[1])].add(src)


def scatter_add(op, rng, kind, dtype):
    slots, count = [(32, 200), (4, 2000)][rng.integers(2)]
    x, src = draw(rng, kind, (slots, 8), dtype), draw(rng, kind, (count, 8), dtype)
    index = torch.from_numpy(rng.integers(slots, size=(count, 8)))
    case = Case(
        op, {"x": x, "index": index, "src": src}, [], lambda x, *rest: x.scatter_add(0, *rest)
    )
    case.legitimate["jax"] = in_jax(jax_scatter, x, index, src)
    order = torch.from_numpy(rng.permutation(count))
    case.legitimate["shuffled"] = case.stock(x, index[order], src[order])
    case.faults["last-wins"] = x + torch.zeros_like(x).scatter(0, index, src), "wrong", "last"
    case.faults["lost-update"] = case.stock(x, index[1:], src[1:]), "wrong", ""
    return case


MAKERS = {
    **dict.fromkeys(["exp", "log", "tanh"], elementary),
    **dict.fromkeys(["var", "std"], variance),
    **dict.fromkeys(["layer_norm", "rms_norm"], norm),
    **dict.fromkeys(["softmax", "log_softmax"], softmax),
    **{maker.__name__: maker for maker in (cumsum, attention, conv2d, scatter_add)},
}


def converted(case, change):
    return [change(x) if x.is_floating_point() else x for x in case.inputs.values()]


def make(op, kind, dtype, seed):
    """A case with its faults, and its result in f64."""
    rng = np.random.default_rng([seed, *f"{op} {kind} {dtype}".encode()])
    case = MAKERS[op](op, rng, kind, dtype)
    result = case.legitimate["torch"] = case.stock(*case.inputs.values())
    if narrow := {"f32": "f16", "f64": "f32"}.get(dtype):
        passed = case.stock(*converted(case, lambda x: x.to(DTYPES[narrow]).to(x.dtype)))
        case.faults["narrow-inputs"] = passed, "reduced-precision", narrow
    case.faults["factor"] = (result.double() * 1.05).to(result.dtype), "wrong", ""
    stale = result.clone()
    stale.view(-1)[rng.integers(stale.numel()) :][:4] = 0
    case.faults["zeroed"] = stale, "wrong", ""
    return case, case.stock(*converted(case, torch.Tensor.double))
