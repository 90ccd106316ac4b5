"""Attention: filling a context, under masks, and decoding against a long cache."""

import math
from contextlib import suppress
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from cases import ALL_FORMATS, MODEL_FORMATS, REDUCED, Case, kind
from formats import device, limits, through
from language import mask_scores, visible
from norms import upcast
from torch.nn.attention import SDPBackend, sdpa_kernel

DATA = [
    "model",
    "model",
    "normal",
    "sink",
    "key-bias",
    "value-offset",
    "peaked",
    "outlier-channels",
]
PAGE = 16


def projections(draw, heads, shared, queries, keys):
    if draw.data == "model":
        layer, rng = draw.captured("attention"), draw.rng
        group, head = (
            layer["q"].shape[1] // layer["k"].shape[1],
            rng.integers(layer["k"].shape[1] - shared + 1),
        )
        kept = np.arange(shared) + head
        asking = kept.repeat(heads // shared) * group + np.arange(heads) % (heads // shared) % group
        length = min(keys, layer["k"].shape[2])
        # A longer cache is the real one, then its tokens again at random, slightly changed.
        tokens = np.concatenate([np.arange(length), rng.integers(1, length, keys - length)])
        jitter = 1 + 0.05 * draw.normal(keys, 64) * (np.arange(keys) >= length)[:, None]
        k, v = (layer[name][:, kept][:, :, tokens] * jitter for name in "kv")
        return {"q": layer["q"][:, asking, length - queries : length], "k": k, "v": v}
    width = draw.pick(32, 48, 64)
    q = draw.normal(1, heads, queries, width)
    k, v = draw.normal(2, 1, shared, keys, width)
    if draw.data == "sink":
        # The first key takes most of every query's weight, and its value is nearly nothing.
        q[..., 0], k[..., 0] = 4, 0
        k[:, :, 0, 0], v[:, :, 0] = (math.log(keys) + 2) * width**0.5 / 4, v[:, :, 0] / 50
    elif draw.data == "key-bias":
        k += draw.normal(width) * draw.pick(5, 30)
    elif draw.data == "value-offset":
        v += draw.pick(3, 30)
    elif draw.data == "peaked":
        q *= draw.pick(3, 8)
    elif draw.data == "outlier-channels":
        k[..., :2] *= 12
        v[..., 3] *= 50
    return {"q": q, "k": k, "v": v}


def torch_mask(q, k, mask, reach):
    seen = torch.from_numpy(visible(q.shape[2], k.shape[2], **reach)).to(q.device)
    if mask is None:
        return seen
    return mask & seen if mask.dtype == torch.bool else mask.masked_fill(~seen, -math.inf)


def eager(q, k, v, mask=None, scale=None, softcap=None, **reach):
    """As Hugging Face's models have it."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores, mask = q @ k.mT * (scale or q.shape[-1] ** -0.5), torch_mask(q, k, mask, reach)
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return upcast(scores).softmax(-1).to(q.dtype) @ v


def fused(q, k, v, mask=None, scale=None, **reach):
    is_causal = reach == {"causal": True} and mask is None
    if reach and not is_causal:
        mask = torch_mask(q, k, mask, reach)
    return F.scaled_dot_product_attention(q, k, v, mask, 0, is_causal, scale=scale, enable_gqa=True)


def in_jax(jax, *qkv, is_causal):
    by_token = (x.swapaxes(1, 2) for x in qkv)
    return jax.nn.dot_product_attention(*by_token, is_causal=is_causal).swapaxes(1, 2)


def flash(case, scores, v, tile, rescales=True):
    """FlashAttention's loop. Gives the result and the logarithm to base 2 of each row's sum."""
    gpu, log2e = case.gpu, 1 / np.log(scores.dtype.type(2))
    top = np.full((*scores.shape[:-1], 1), -np.inf, scores.dtype)
    total, result = np.zeros_like(top), 0
    for start in range(0, scores.shape[-1], tile):
        block = scores[..., start : start + tile] * log2e
        new = np.maximum(top, block.max(-1, keepdims=True))
        shift = np.where(new == -np.inf, 0, new)
        weights, decay = gpu.exp2(block - shift), gpu.exp2(top - shift)
        added = gpu.narrow(weights) @ v[:, :, start : start + tile]
        top, total = new, total * decay + weights.sum(-1, keepdims=True)
        result = (result * decay if rescales else result) + added
    return result * gpu.reciprocal(np.where(total == 0, 1, total)), top + np.log2(total)


def split_keys(case, scores, v, parts, is_weighted=True):
    """Flash-decoding: parts of the cache are done apart, then merged by their sums."""
    cuts = zip(np.array_split(scores, parts, -1), np.array_split(v, parts, 2))
    results, logs = map(np.array, zip(*(flash(case, *cut, 128) for cut in cuts)))
    weights = (
        np.nan_to_num(case.gpu.exp2(logs - logs.max(0))) if is_weighted else np.ones_like(logs)
    )
    return (results * weights).sum(0) / np.maximum(weights.sum(0), 1)


def attention(draw, inputs, **options):
    stock = eager if "softcap" in options else fused
    case = Case(draw, "attention", inputs, partial(stock, **options), **options)
    case.add_torch("eager", partial(eager, **options))
    with sdpa_kernel(SDPBackend.MATH):
        case.add_torch("torch-math", case.kernel)
    if device() == "cuda":
        for name in ("FLASH", "EFFICIENT", "CUDNN"):
            # Each refuses some formats and masks.
            with sdpa_kernel(getattr(SDPBackend, f"{name}_ATTENTION")), suppress(RuntimeError):
                case.add_torch(f"torch-{name.lower()}", case.kernel)
    q, k, v, *mask = case.wide.values()
    keys, width, group = k.shape[2], q.shape[3], q.shape[1] // k.shape[1]
    scores, repeated = case.gpu.scores(q, k, *mask, **options), v.repeat(group, 1)
    tile = draw.pick(32, 64) if keys < 1000 else 128
    case.prefer(
        flash=flash(case, scores, repeated, tile)[0],
        split_kv=split_keys(case, scores, repeated, draw.pick(2, 8)),
    )
    # Many kernels scale the queries once, in their own format, and not every score.
    scale = options.get("scale", width**-0.5)
    case.other["scaled-queries"] = case.run(q=case.plain.narrow(q * scale), scale=1.0)

    def without(hidden):
        return lambda: flash(case, mask_scores(scores, ~hidden), repeated, tile)[0]

    key, page = np.arange(keys), draw.rng.integers(keys // PAGE)
    case.add_fault("dropped-page", without(key // PAGE == page))
    case.add_fault("dropped-last-key", without(key == keys - 1))
    case.add_fault("dropped-tail", without(key >= (keys - 1) // tile * tile))
    case.add_fault("stale-page", v=np.where((key // PAGE == page)[:, None], np.roll(v, PAGE, 2), v))
    case.add_fault("other-scale", scale=draw.pick(1 / width, 1.08 * scale, (width - 1) ** -0.5))
    case.add_fault("no-rescale", lambda: flash(case, scores, repeated, tile, False)[0])
    case.add_fault("splits-averaged", lambda: split_keys(case, scores, repeated, 2, False))
    case.add_fault("fp8-cache", verdicts=REDUCED, k=through(k, "e4m3"), v=through(v, "e4m3"))
    if 1 < group < q.shape[1]:
        case.add_fault(
            "heads-in-turn", k=np.tile(k, (1, group, 1, 1)), v=np.tile(v, (1, group, 1, 1))
        )
    if not draw.is_narrow:
        narrow = "f32" if draw.format == "f64" else draw.pick("f16", "bf16")
        weights = np.nan_to_num(case.plain.softmax(scores))
        case.add_fault(f"{narrow}-weights", lambda: through(weights, narrow) @ repeated, REDUCED)
    if options.get("causal"):
        for shift in (-1, 1):
            edge = (
                np.arange(q.shape[2])[:, None] + shift + (keys - q.shape[2]) * ("align" in options)
            )
            seen = (key <= edge) & (key > edge - options.get("window", keys + 1))
            if not mask:
                free = {
                    name: value for name, value in options.items() if name in ("scale", "softcap")
                }
                case.add_fault(
                    f"diagonal{shift:+}", partial(case.plain.attention, q, k, v, seen, **free)
                )
    return case


@kind("attention", "attention", 12, DATA)
def prefill(draw):
    causal, (heads, shared) = draw.chance(0.6), draw.pick((2, 2), (4, 2))
    queries, keys = (40, 40) if causal else (12, 150)
    case = attention(
        draw, projections(draw, heads, shared, queries, keys), **{"causal": True} if causal else {}
    )
    # JAX's takes its softmax in f32 whatever the format, and does not compile for f16 on a CPU.
    if draw.format in ("f32", "bf16"):
        case.add_jax(partial(in_jax, is_causal=causal))
    if not causal and heads == shared:
        case.add_form(f"softmax(q @ k.mT / sqrt({case.wide['q'].shape[-1]})) @ v")
    return case


@kind("attention-padded", "attention", 9, DATA, MODEL_FORMATS)
def padded(draw):
    """A batch padded on the left, whose first queries see no key at all, or on the right."""
    inputs, padding = projections(draw, 2, 2, 40, 40), draw.rng.integers(3, 12)
    is_real = np.arange(40) >= padding if draw.chance(0.6) else np.arange(40) < 40 - padding
    seen = is_real & visible(40, 40, causal=draw.chance(0.7))
    lowest = float(limits(draw.format).min)
    hidden = draw.pick(None, -np.inf, lowest, lowest if draw.format == "f16" else -1e9)
    case = attention(draw, inputs | {"mask": seen if hidden is None else np.where(seen, 0, hidden)})
    case.excused |= ~seen.any(1)[:, None]
    mask = case.wide["mask"]
    case.add_fault("mask-off-by-one", mask=np.roll(mask, 1, 1))
    case.add_fault("no-mask", mask=np.ones_like(seen))
    return case


@kind("attention-variants", "attention", 6, DATA, MODEL_FORMATS)
def variants(draw):
    options = draw.pick(
        {"window": 24}, {"softcap": 20.0}, {"window": 33, "softcap": 30.0}, {"scale": 0.1}
    )
    case = attention(draw, projections(draw, 4, 2, 12, 80), causal=True, align="end", **options)
    case.add_fault("aligned-at-start", align="start")
    if "window" in options:
        case.add_fault("window-off-by-one", window=options["window"] + 1)
    if "softcap" in options:
        case.add_fault("no-softcap", softcap=None)
    return case


@kind("decode", "attention", 6, DATA, ALL_FORMATS)
def decode(draw):
    return attention(draw, projections(draw, 4, 2, 1, int(draw.rng.integers(300, 1500))))


@kind("decode-16k", "attention", 3, DATA, MODEL_FORMATS)
def decode_long(draw):
    return attention(draw, projections(draw, 2, 1, 1, 16384 + draw.pick(0, 37)))
