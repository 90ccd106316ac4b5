"""Sums, means, variances, scans and scatters."""

import numpy as np
import summation
import torch
from cases import REDUCED, UNSTABLE, Case, kind
from draws import ANY

SHAPES = [((96, 64), -1), ((64, 768), -1), ((1000, 16), 0), ((2, 40000), -1), ((70, 333), -1)]


def rows(draw, shapes=SHAPES):
    """Values whose sums are finite, and the axis to sum."""
    shape, axis = draw.pick(*shapes)
    x = draw.values(*shape)
    if draw.format == "f16":
        x = x / max(1, np.nanmax(abs(x).sum(axis)) / 3e4)
    return x, axis


def total(draw, op, shapes):
    x, axis = rows(draw, shapes)
    case = Case(draw, op, {"x": x}, lambda x: getattr(x, op)(axis), axis=axis)
    case.add_jax(lambda jax, x: getattr(x, op)(axis))
    terms = np.moveaxis(case.wide["x"], axis, -1)
    count, whole = terms.shape[-1], (terms.shape[-1] - 1) // 32 * 32
    divisor = count if op == "mean" else 1
    case.other |= {name: y / divisor for name, y in summation.orders(terms, draw.rng).items()}
    if not draw.is_narrow:
        case.stock["numpy"] = getattr(case.wide["x"], op)(axis)
    case.unusual["sorted-terms"] = lambda: summation.running(np.sort(terms)) / divisor
    case.add_fault("dropped-last-term", lambda: terms[..., :-1].sum(-1) / divisor)
    case.add_fault("dropped-tail", lambda: terms[..., :whole].sum(-1) / divisor)
    case.add_fault("doubled-term", lambda: (terms.sum(-1) + terms[..., 0]) / divisor)
    if op == "mean":
        case.other["welford"] = summation.welford(terms, 128)[0][..., 0]
        case.other["divided-first"] = summation.running(terms / count)
        case.add_fault("n-1", lambda: terms.sum(-1) / (count - 1))
        case.add_fault("padded-count", lambda: terms.sum(-1) / (whole + 32))
    if draw.is_narrow:
        narrow, threads = case.stored(terms), draw.pick(1, 32)
        case.add_fault(
            "narrow-accumulator",
            lambda: summation.lanes(narrow, threads).astype(np.float32) / divisor,
            REDUCED + UNSTABLE,
        )
    case.add_form(f"sum(x, axis={axis})" + f" / {count}" * (op == "mean"))
    return case


kind("sum", "reduction", 10, [*ANY, "nan"])(lambda draw: total(draw, "sum", SHAPES))
kind("mean", "reduction", 6, ANY)(lambda draw: total(draw, "mean", SHAPES))
kind("sum-128k", "reduction", 2, ANY)(lambda draw: total(draw, "sum", [((3, 131072), -1)]))


@kind("var", "reduction", 10, [*ANY, "far", "far", "far"])
def variance(draw):
    (x, axis), op, correction = rows(draw), draw.pick("var", "std"), draw.pick(0, 1)
    options = {"axis": axis, "correction": correction}
    case = Case(
        draw, op, {"x": x}, lambda x: getattr(x, op)(axis, correction=correction), **options
    )
    case.add_jax(lambda jax, x: getattr(x, op)(axis, ddof=correction))
    count, root = x.shape[axis], "sqrt" if op == "std" else ""
    if not draw.is_narrow:
        case.stock["numpy"] = getattr(case.wide["x"], op)(axis, ddof=correction)
    terms = np.moveaxis(case.wide["x"], axis, -1)
    spread = summation.welford(terms, 32 if count > 800 else draw.pick(1, 32))[1][..., 0] / (
        count - correction
    )
    case.prefer(welford=np.sqrt(spread) if root else spread)
    one_pass = f"sum(x * x, axis={axis}) - sum(x, axis={axis}) ** 2 / {count}"
    case.add_fragile("one-pass", f"{root}(({one_pass}) / {count - correction})")
    case.add_fault("other-correction", correction=1 - correction)
    case.add_fault("other-root", "std" if op == "var" else "var")
    text = f"d = x - mean(x, axis={axis}, keepdims=True); {root}(sum(d * d, axis={axis}) / {count - correction})"
    case.add_edits(text, no_mean=("d * d", "x * x"))
    case.add_form(text)
    return case


@kind("cumsum", "reduction", 7, ANY)
def cumsum(draw):
    x, axis = rows(draw, [((24, 64), -1), ((6, 768), -1), ((500, 8), 0), ((1, 20000), -1)])
    case = Case(draw, "cumsum", {"x": x}, lambda x: x.cumsum(axis), axis=axis)
    case.add_jax(lambda jax, x: x.cumsum(axis))
    terms = np.moveaxis(case.wide["x"], axis, -1)
    blocks = summation.in_blocks(terms, 32).cumsum(-1)
    before = np.pad(blocks[:, :-1, -1:], [(0, 0), (1, 0), (0, 0)])

    def joined(carries):
        return np.moveaxis(
            (blocks + carries).reshape(len(terms), -1)[:, : terms.shape[-1]], -1, axis
        )

    case.prefer(blocked=joined(before.cumsum(1)))
    case.add_fault("carry-not-summed", lambda: joined(before))
    case.add_fault("exclusive", lambda: case.good - case.wide["x"])
    case.add_fault("other-axis", axis=-1 - axis)
    return case


@kind("scatter_add", "reduction", 6, ANY)
def scatter_add(draw):
    slots, count = draw.pick((32, 200), (12, 2000))
    src, _ = rows(draw, [((count, 8), 0)])
    # A few slots take most of the terms, as common tokens do in an embedding's gradient.
    index = (slots * draw.rng.random((count, 8)) ** draw.pick(1, 4)).astype(np.int64)
    inputs = {"x": src[-slots:] * draw.pick(0, 1), "index": index, "src": src}
    case = Case(draw, "scatter_add", inputs, lambda x, index, src: x.scatter_add(0, index, src))
    case.add_jax(lambda jax, x, index, src: x.at[index, np.arange(8)].add(src))
    x, _, src = case.inputs.values()
    for turn in range(4):
        order = draw.rng.permutation(count)
        # Atomic additions round to the tensor's own format each time.
        case.other[f"atomic-{turn}"] = case.plain.scatter_add(x, index[order], src[order])
    x, _, src = case.wide.values()
    case.add_fault("lost-update", index=index[1:], src=src[1:])
    case.add_fault("races", src=src * (draw.rng.random(src.shape) > 0.02))
    case.add_fault("x-left-out", x=x * 0)
    last = torch.zeros(x.shape, dtype=torch.float64).scatter(
        0, torch.tensor(index), torch.tensor(src).double()
    )
    case.add_fault("last-wins", lambda: x + last.numpy().astype(x.dtype))
    return case
