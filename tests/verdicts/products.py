"""Matrix products and dot products."""

import numpy as np
import scipy.sparse
import summation
import torch
import torch.nn.functional as F
from cases import ALL_FORMATS, REDUCED, UNSTABLE, WRONG, Case, Form, kind
from draws import FACTORS, OUTLIERS, factors
from formats import chop, device, on_torch, through


def operands(draw, m, k, n):
    if draw.data == "model":
        layer = draw.captured("linear")
        rows = draw.rng.choice(len(layer["weight"]), n, replace=False)
        return draw.tokens(layer["x"], m), layer["weight"][rows].T
    if draw.data in FACTORS:
        a, b = factors(draw, m, k, n)[draw.data]()
    else:
        a, b = draw.values(m, k), draw.normal(k, n) * draw.pick(1, 0.02)
    if draw.format == "f16":
        # Keeps every partial sum finite.
        a = a / 2 ** np.ceil(np.log2(max(1, np.nanmax(abs(a) @ abs(b)) / 3e4)))
    return a, b


def length(draw, most):
    """From 8 to 2^most, half the time a power of two."""
    exponent = draw.rng.uniform(3, most)
    return round(2 ** draw.pick(exponent, round(exponent)))


def in_pieces(a, b, format):
    """Three products of the high and low parts: 3xTF32 or bf16x3."""
    high_a, high_b = through(a, format), through(b, format)
    low_a, low_b = through(a - high_a, format), through(b - high_b, format)
    return low_a @ high_b + high_a @ low_b + high_a @ high_b


def strassen(a, b):
    """One level."""
    (m, _), n = a.shape, b.shape[1]
    padded = [np.pad(x, [(0, size % 2) for size in x.shape]) for x in (a, b)]
    (p, q, r, s), (t, u, v, w) = (
        [c for h in np.vsplit(x, 2) for c in np.hsplit(h, 2)] for x in padded
    )
    m1, m2, m3, m4 = (p + s) @ (t + w), (r + s) @ t, p @ (u - w), s @ (v - t)
    m5, m6, m7 = (p + q) @ w, (r - p) @ (t + u), (q - s) @ (v + w)
    return np.block([[m1 + m4 - m5 + m7, m3 + m5], [m2 + m4, m1 - m2 + m3 + m6]])[:m, :n]


def flushing(function):
    torch.set_flush_denormal(True)
    try:
        return function()
    finally:
        torch.set_flush_denormal(False)


def add_products(case, a, b, finish):
    """The ways to get a @ b right and wrong. `finish` makes the case's result of that product."""
    draw, format, (k, terms) = case.draw, case.format, (len(b), summation.products(a, b))
    sound = summation.orders(terms, draw.rng)
    if format == "f32" and k <= 8192:
        sound["fma"] = summation.accumulate(a, b, "f32", 1)
    if draw.is_narrow and k <= 8192:
        core = draw.pick("a100", "h100", "v100" if format == "f16" else "a100")
        sound[f"tensor-core-{core}"] = summation.tensor_core(a, b, core)
    if draw.data == "near-underflow":
        sound["flushed"] = flushing(lambda: summation.running(summation.products(a, b)))
    case.other |= {name: finish(product) for name, product in sound.items()}
    libraries = {
        "numpy-transposed": (b.T.copy() @ a.T.copy()).T,
        "numpy-einsum": np.einsum("ik,jk->ij", a, b.T.copy()),
        "scipy-sparse": scipy.sparse.csr_array(a) @ b,
    }
    (case.other if draw.is_narrow else case.stock).update(
        {n: finish(y) for n, y in libraries.items()}
    )
    case.unusual["sorted-terms"] = lambda: finish(summation.running(np.sort(terms)))
    if min(terms.shape) > 1:
        case.unusual["strassen"] = lambda: finish(strassen(a, b))

    def add(name, make, verdicts=WRONG):
        case.add_fault(name, lambda: finish(make()), verdicts)

    tile, term = min(32, k // 2), draw.rng.integers(k)
    whole = (k - 1) // tile * tile
    add("dropped-last-term", lambda: a[:, :-1] @ b[:-1])
    add("dropped-tail", lambda: a[:, :whole] @ b[:whole])
    add("doubled-term", lambda: a @ b + terms[..., term])
    add("leading-dimension", lambda: np.resize(a, (len(a), k + 1))[:, :k] @ b)
    add(
        "wrong-stride",
        lambda: a @ b.T.reshape(b.shape) if b.size > k else a @ b[np.arange(k) * 2 % k],
    )
    add("transposed-output", lambda: (a @ b).T.reshape(len(a), -1))
    narrow = format if draw.is_narrow else "f32" if format == "f64" else draw.pick("f16", "bf16")
    left, right = through(a, narrow), through(b, narrow)
    step, parts = max(draw.pick(1, 4, 8, 16, 64), k // 4096), draw.pick(2, 4, 7)

    def narrow_parts():
        cuts = zip(np.array_split(left, parts, 1), np.array_split(right, parts))
        return through(sum(through(x @ y, narrow) for x, y in cuts), narrow)

    def narrow_total():
        return summation.accumulate(left, right, narrow, step).astype(a.dtype)

    add(f"{narrow}-accumulator", narrow_total, REDUCED + UNSTABLE)
    add(f"{narrow}-split-k", narrow_parts, REDUCED)
    if format == "f32":
        add("tf32", lambda: through(a, "tf32") @ through(b, "tf32"), REDUCED)
        add(
            "tf32-chopped",
            lambda: summation.tensor_core(chop(a, "f32", 13), chop(b, "f32", 13), "a100"),
            REDUCED,
        )
        add("bf16x3", lambda: in_pieces(a, b, "bf16"), REDUCED)
        add("3xtf32", lambda: in_pieces(a, b, "tf32"), REDUCED)


@kind("matmul", "matmul", 44, [*FACTORS, *OUTLIERS, "normal", "nan", *["normal", "model"] * 3])
def matmul(draw):
    k = length(draw, 14)
    m, n = (
        int(size) for size in draw.rng.integers(8, 49 if k <= 512 else 21 if k <= 4096 else 10, 2)
    )
    a, b = operands(draw, m, k, draw.pick(n, n, n, n, n, 1))
    case = Case(draw, "matmul", {"a": a, "b": b}, torch.matmul)
    case.add_torch("torch-transposed", lambda a, b: a.T.contiguous().T @ b)
    case.add_jax(lambda jax, a, b: a @ b)
    a, b = case.wide.values()
    add_products(case, a, b, lambda product: product)
    if not draw.is_narrow:
        case.add_torch("torch-sparse", lambda a, b: a.to_sparse_csr() @ b)
    if draw.format == "f32" and draw.data != "near-underflow":
        case.declared["declared-tf32"] = (
            through(a, "tf32") @ through(b, "tf32"),
            ["--round-inputs=tf32"],
        )
    if draw.is_narrow:
        case.declared["declared-f32-output"] = a @ b, ["--output=f32"]
    case.add_form('einsum("ik,kj->ij", a, b)', is_spelt_out=False)
    case.add_form("a @ b", is_spelt_out=False)
    a, b = case.inputs.values()
    case.forms.append(Form("conv2d", {"x": b[None, :, None], "weight": a[..., None, None]}))
    return case


@kind("dot", "matmul", 8, [*FACTORS, "normal", "normal", "model", "model"])
def dot(draw):
    a, b = operands(draw, 2, length(draw, 16), 2)
    case = Case(draw, "dot", {"a": a[1], "b": b[:, 1]}, torch.dot)
    a, b = case.wide.values()
    add_products(case, a[None], b[:, None], np.squeeze)
    # In 16 bits the expression may store its products, and so is held to a looser standard.
    if case.format in ("f32", "f64"):
        case.add_form("sum(a * b)")
    return case


@kind("linear", "matmul", 12, ["model", "model", "normal", *OUTLIERS], (*ALL_FORMATS, "f32"))
def linear(draw):
    x, weight = operands(draw, draw.pick(1, 16, 24), draw.pick(64, 576, 1000), 32)
    bias = draw.normal(32) * np.std(x @ weight) * draw.pick(0.1, 1, 3)
    inputs = {"a": x, "b": weight.T, "c": np.clip(bias, -1e4, 1e4)}
    case = Case(draw, "matmul", inputs, F.linear, transpose_b=True)
    case.add_torch("eager", lambda x, weight, bias: x @ weight.T + bias)
    a, b, c = case.wide.values()
    add_products(case, a, b.T, lambda product: product + c)
    case.add_fault("no-bias", "a @ b.T")
    case.add_fault("bias-in-each-split", "a @ b.T + 2 * c")
    case.add_fault("bias-stride", c=c[np.arange(32) * 2 % 32])
    if draw.format == "f32":
        with torch.autocast(device(), torch.bfloat16):
            mixed = on_torch(F.linear, case.inputs)
        case.declared["autocast"] = mixed, ["--round-inputs=bf16", "--output=bf16"]
        case.add_fault("undeclared-autocast", lambda: mixed, REDUCED)
    case.add_form("a @ b.T + c")
    return case


@kind(
    "gemm",
    "matmul",
    9,
    ["normal", "model", "positive", "ramps", "cancelling"],
    (*ALL_FORMATS, "f64"),
)
def gemm(draw):
    a, b = operands(draw, 20, length(draw, 10), 24)
    alpha, beta = draw.pick(0.1, 1 / 3, -0.7), draw.pick(1.0, 0.9, -0.3)
    inputs = {
        "a": a,
        "b": b,
        "c": draw.normal(20, 24) * min(1e3, np.std(a @ b) * draw.pick(0.1, 3)),
    }
    options = {"alpha": alpha, "beta": beta}
    case = Case(draw, "matmul", inputs, lambda a, b, c: c.addmm(a, b, **options), **options)
    case.add_torch("eager", lambda a, b, c: alpha * (a @ b) + beta * c)
    a, b, c = case.wide.values()
    add_products(case, a, b, lambda product: alpha * product + beta * c)
    case.other["scaled-factor"] = (alpha * a) @ b + beta * c
    case.other["c-first"] = summation.running(
        np.dstack([beta * c, summation.products(alpha * a, b)])
    )
    case.add_fault("beta-ignored", beta=1.0)
    case.add_fault("alpha-on-c", beta=alpha * beta)
    if draw.format == "f64":
        case.faults = {name: case.faults[name] for name in ("dropped-tail", "alpha-on-c")}
        case.add_fault("f32-literal", verdicts=WRONG + REDUCED, alpha=float(np.float32(alpha)))
        case.add_fault("c-narrowed", verdicts=REDUCED, c=through(c, "f32"))
    case.add_form(f"{alpha} * (a @ b) + {beta} * c")
    return case


@kind("batched", "matmul", 3, ["normal", "offset", *OUTLIERS])
def batched(draw):
    inputs = {"a": draw.values(3, 4, 9, 80), "b": draw.normal(4, 80, 12)}
    case = Case(draw, "matmul", inputs, torch.matmul)
    case.add_fault("batch-stride-zero", "a @ b[:1]")
    case.add_fault("dropped-tail", "a[..., :64] @ b[:, :64]")
    case.add_form('einsum("bhik,hkj->bhij", a, b)')
    return case


@kind("matmul-4096-rows", "matmul", 2, ["normal", "row-scales", "outlier-tokens"])
def many_rows(draw):
    return Case(draw, "matmul", dict(zip("ab", operands(draw, 4096, 32, 16))), torch.matmul)
