"""Quantised products. Codes and sound results come from PyTorch, torchao and gguf.

Their inputs have no one format and their faults are nearly all plain, so they are labelled here.
Each fault has the words that its cause should hold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from cases import PASSING, REDUCED, WRONG
from labels import PLAIN
from safetensors.torch import save_file
from torch import Tensor
from torchao import quantization as ao
from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.utils import from_blocked, to_blocked

E4M3, E2M1, BF16 = torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.bfloat16
FORMATS = {"f32": torch.float32, "bf16": BF16, "f16": torch.float16}


@dataclass
class Factor:
    """Rows along k, with a scale for each block of `block` codes."""

    codes: Tensor
    scales: Tensor
    block: int
    zeros: Tensor | None = None
    offsets: Tensor | None = None
    whole: float = 1.0

    def values(self) -> Tensor:
        def spread(x):
            return 0 if x is None else x.float().repeat_interleave(self.block, 1)

        values = (self.codes.float() - spread(self.zeros)) * spread(self.scales)
        return (values + spread(self.offsets)) * self.whole

    def mistakes(self, has_nibbles: bool) -> dict:
        codes, scales = self.codes.float(), self.scales.float()
        (rows, blocks), k = scales.shape, codes.shape[1]

        def scaled(x):
            return replace(self, scales=x)

        def with_block(at, column):
            return scaled(torch.cat([scales[:, :at], column, scales[:, at + 1 :]], 1))

        found = {}
        if blocks > 1:
            flat = to_blocked(scales).flatten()
            padded = torch.cat([scales.flatten(), torch.zeros(flat.numel() - scales.numel())])
            found = {
                "transposed": scaled(scales.T.reshape(rows, blocks)),
                "read as swizzled": scaled(from_blocked(padded, rows, blocks)),
                "are swizzled": scaled(flat[: scales.numel()].reshape(rows, blocks)),
                "last block's scale.*missing": with_block(blocks - 1, torch.ones(rows, 1)),
                "last block's scale.*stale": with_block(blocks - 1, scales[:, -2:-1]),
                "block 1 .*stale": with_block(1, scales[:, :1]),
                "block 0 .*missing": with_block(0, torch.ones(rows, 1)),
            }
        elif rows > 1:
            found["wrong axis"] = replace(self, scales=scales[torch.arange(k) % rows].T, block=1)
        if has_nibbles:
            found["nibbles"] = replace(self, codes=codes[:, torch.arange(k) ^ 1])
        if self.zeros is not None:
            found["zero point.*too high"] = replace(self, zeros=self.zeros + 1)
        if self.codes.dtype == E4M3:
            found["fnuz"] = replace(self, codes=self.codes.view(torch.float8_e4m3fnuz))
        if self.whole != 1:
            found["global scale"] = replace(self, whole=1.0)
        return found


@dataclass
class Problem:
    op: str
    inputs: dict
    flags: list
    # Each result's values, label, verdicts, the words for its cause, and its own flags.
    results: dict = field(default_factory=dict)

    def add(self, name, y, label, verdicts, words=None, flags=()):
        self.results[name] = y, label, verdicts, words, list(flags)

    def add_fault(self, y, good, noise, words, flags=()):
        """One that hardly changes the result is dropped."""
        if not (y.float() - good).abs().max() < PLAIN * noise:
            self.add(f"fault{len(self.results)}", y, "plain", WRONG, words, flags)


def factors(rng, dtype):
    """Activations with outlier channels, and weights whose rows and columns differ in size."""
    m, n = rng.choice([1, 4, 8]), rng.choice([32, 64])
    k = rng.choice([128, 256, 512], p=[0.5, 0.4, 0.1])
    a = rng.standard_normal((m, k)) * np.where(rng.random(k) < 0.02, 8, 1)
    w = (
        0.05
        * rng.standard_normal((n, k))
        * rng.lognormal(0, 0.5, (n, 1))
        * rng.lognormal(0, 0.5, k)
    )
    return torch.tensor(a).to(dtype), torch.tensor(w).to(dtype)


def scaled_product(a, b: Factor, stock, inputs, flags, has_nibbles=False) -> Problem:
    left, dtype = a.values() if isinstance(a, Factor) else a.float(), stock.dtype
    name = next(name for name, own in FORMATS.items() if own == dtype)
    problem = Problem("scaled_matmul", inputs, [*flags, f"--output={name}"])
    good = left @ b.values().T
    problem.add("stock", stock, "stock", PASSING)
    problem.add("decoded", good.to(dtype), "other", PASSING)
    noise = max((y.float() - good).abs().max() for y in (stock, good.to(dtype)))
    for words, wrong in b.mistakes(has_nibbles).items():
        problem.add_fault((left @ wrong.values().T).to(dtype), good, noise, words)
    short = left[:, :-32] @ b.values()[:, :-32].T
    problem.add_fault(short.to(dtype), good, noise, "last 32 of")
    return problem


def by_row(x, top, dtype) -> Factor:
    scales = x.float().abs().amax(1, keepdim=True) / top
    codes = x / scales
    return Factor((codes if dtype == E4M3 else codes.round()).to(dtype), scales, x.shape[1])


def fp8(rng, dtype):
    a, w = factors(rng, dtype)
    a, b = by_row(a, 448, E4M3), by_row(w, 448, E4M3)
    y = torch._scaled_mm(a.codes, b.codes.T, a.scales, b.scales.T, out_dtype=dtype)
    inputs = {"a": a.codes, "b": b.codes.T, "a_scale": a.scales, "b_scale": b.scales.T}
    return scaled_product(a, b, y, inputs, [])


def int8(rng, dtype):
    a, w = factors(rng, dtype)
    a, b = by_row(a, 127, torch.int8), by_row(w, 127, torch.int8)
    y = (torch._int_mm(a.codes, b.codes.T) * a.scales * b.scales.T).to(dtype)
    inputs = {"a": a.codes, "b": b.codes, "a_scale": a.scales, "b_scale": b.scales}
    return scaled_product(a, b, y, inputs, ["--transpose-b"])


def int8_weights(rng, dtype):
    a, w = factors(rng, dtype)
    b = by_row(w, 127, torch.int8)
    b.scales = b.scales.to(dtype)
    y = torch._weight_int8pack_mm(a, b.codes, b.scales[:, 0])
    inputs = {"a": a, "b": b.codes, "b_scale": b.scales[:, 0]}
    return scaled_product(a, b, y, inputs, ["--transpose-b"])


def int4_weights(rng, dtype):
    (a, w), block = factors(rng, dtype), int(rng.choice([32, 64]))
    groups = w.float().reshape(len(w), -1, block)
    low, scales = groups.amin(2), (groups.amax(2) - groups.amin(2)) / 15
    codes = ((groups - low[..., None]) / scales[..., None]).round().reshape(w.shape).int()
    b = Factor(codes, scales.to(dtype), block, torch.full((1, 1), 8).expand(low.shape))
    b.offsets = offsets = (low + 8 * scales).to(dtype)
    both = torch.stack([b.scales.T, offsets.T], 2).contiguous()
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    y = torch._weight_int4pack_mm_for_cpu(a, packed, block, both)
    inputs = {"a": a, "b": (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8)}
    inputs |= {"b_scale": b.scales, "b_zero": torch.tensor([8]), "b_offset": b.offsets}
    return scaled_product(a, b, y, inputs, ["--transpose-b", "--nibbles=uint4"], True)


def e2m1(packed):
    return mx_tensor.f4_unpacked_to_f32(mx_tensor.unpack_uint4(packed))


def mxfp4(rng, dtype):
    x = [mx_tensor.MXTensor.to_mx(x, E2M1, 32) for x in factors(rng, BF16)]
    a, b = (Factor(e2m1(it.qdata), it.scale, 32) for it in x)
    y = x[0].dequantize(dtype) @ x[1].dequantize(dtype).T
    inputs = {"a": x[0].qdata.view(E2M1), "b": x[1].qdata.view(E2M1)}
    inputs |= {"a_scale": a.scales, "b_scale": b.scales}
    return scaled_product(a, b, y, inputs, ["--transpose-b"], True)


def to_nvfp4(x, **options):
    whole = nvfp4_tensor.per_tensor_amax_to_scale(x.float().abs().max())
    return nvfp4_tensor.NVFP4Tensor.to_nvfp4(x, per_tensor_scale=whole, **options)


def nvfp4(rng, dtype):
    originals = factors(rng, BF16)
    x = [to_nvfp4(x) for x in originals]
    a, b = (Factor(e2m1(it.qdata), it.scale, 16, whole=it.per_tensor_scale.item()) for it in x)
    y = (x[0].dequantize(torch.float32) @ x[1].dequantize(torch.float32).T).to(dtype)
    inputs: dict = {}
    for name, original in zip("ab", originals):
        it = to_nvfp4(original, is_swizzled_scales=True)
        inputs |= {name: it.qdata, f"{name}_scale": it.scale, f"{name}_original": original}
        inputs[f"{name}_global"] = it.per_tensor_scale
    flags = ["--transpose-b", "--nibbles=e2m1", "--swizzled", "--block=16"]
    return scaled_product(a, b, y, inputs, flags, True)


def mx(element, rule="floor"):
    mode = ScaleCalculationMode[rule.upper()]
    return lambda x: mx_tensor.MXTensor.to_mx(x, element, 32, mode).dequantize(torch.float32)


def ggml(name):
    kind = gguf.GGMLQuantizationType[name]
    return lambda x: torch.tensor(gguf.dequantize(gguf.quantize(x.float().numpy(), kind), kind))


def affine(mapping, low, high, block=None):
    def through(x):
        x, size = x.float(), (1, block or x.shape[1])
        how = torch.int32, low, high
        scale, zero = ao.choose_qparams_affine(x, ao.MappingType[mapping], size, *how)
        codes = ao.quantize_affine(x, size, scale, zero, *how)
        return ao.dequantize_affine(codes, size, scale, zero, *how)

    return through


# Each scheme, as another library has it.
SCHEMES: dict[str, Callable] = {
    "none": lambda x: x.float(),
    "mxfp8": mx(E4M3),
    "mxfp6": mx("fp6_e2m3"),
    "mxfp4": mx(E2M1),
    **{f"mxfp4-{rule}": mx(E2M1, rule) for rule in ("ceil", "even", "rceil")},
    "nvfp4": lambda x: to_nvfp4(x).dequantize(torch.float32),
    "q8_0": ggml("Q8_0"),
    "q4_0": ggml("Q4_0"),
    "fp8-row": lambda x: ao.Float8Tensor.from_hp(x.float(), granularity=ao.PerRow()).dequantize(),
    "int8-row": affine("SYMMETRIC", -127, 127),
    "int8-row-half": affine("SYMMETRIC", -128, 127),
    "uint4-g64": affine("ASYMMETRIC", 0, 15, 64),
}


def quantiser(scheme):
    def make(rng, dtype):
        x = factors(rng, dtype)[1]
        problem = Problem("quantize", {"x": x}, [f"--scheme={scheme}"])
        good = SCHEMES[scheme](x)
        problem.add("stock", good.to(dtype), "stock", PASSING)
        for rule in ("ceil", "even", "rceil") if scheme == "mxfp4" else ():
            problem.add_fault(SCHEMES[f"mxfp4-{rule}"](x).to(dtype), good, 0, f"rule `{rule}`")
        return problem

    return make


def undeclared(left, right, is_fused=False):
    def make(rng, dtype):
        a, w = factors(rng, dtype)
        finish: Any = torch.nn.functional.silu if is_fused else lambda y: y
        good = finish(SCHEMES[left](a) @ SCHEMES[right](w).T)
        problem = Problem("silu(a @ b.T)" if is_fused else "linear", {"a": a, "b": w}, [])
        if not is_fused:
            problem.inputs = {"x": a, "weight": w}
        y, declared = good.to(dtype), [f"--round-inputs={left},{right}"]
        problem.add("undeclared", y, "plain", REDUCED, rf" {right}(?![-\w])")
        problem.add("declared", y.clone(), "stock", PASSING, flags=declared)
        # It is as large as the result, and so beyond any scheme's loss.
        broken = y.clone()
        broken[-1, -4:] += good.abs().max()
        problem.add("broken", broken, "plain", WRONG)
        problem.add("declared-broken", broken.clone(), "plain", WRONG, flags=declared)
        short = finish(SCHEMES[left](a)[:, :-32] @ SCHEMES[right](w)[:, :-32].T)
        problem.add("short", short.to(dtype), "plain", WRONG, "last 32 of", declared)
        if right == "mxfp4":
            other = finish(SCHEMES["mxfp4-rceil"](a) @ SCHEMES["mxfp4-rceil"](w).T)
            problem.add("rule", other.to(dtype), "plain", WRONG, "rceil", declared)
        return problem

    return make


KINDS: dict[str, Callable] = {
    **{it.__name__: it for it in (fp8, int8, int8_weights, int4_weights, mxfp4, nvfp4)},
    **{f"quantize-{name}": quantiser(name) for name in list(SCHEMES)[1:]},
    "ggml": undeclared("q8_0", "q4_0"),
    "weights": undeclared("none", "uint4-g64"),
    "fused": undeclared("mxfp8", "mxfp4-even", is_fused=True),
    **{f"both-{it}": undeclared(it, it) for it in ("mxfp4", "nvfp4", "fp8-row", "int8-row")},
}


def describe(problem: Problem, file: Path) -> dict:
    tensors = problem.inputs | {f"y.{name}": it[0] for name, it in problem.results.items()}
    save_file({name: x.contiguous().clone() for name, x in tensors.items()}, file)
    form = {"op": problem.op, "inputs": list(problem.inputs), "flags": problem.flags}
    results = [
        {"name": name, "label": label, "verdicts": verdicts, "words": words, "flags": flags}
        for name, (_, label, verdicts, words, flags) in problem.results.items()
    ]
    forms = [form | {"prefix": "", "results": list(problem.results)}]
    return {"family": "quantised", "file": file.name, "forms": forms, "results": results}


def cases(folder: Path, seed: int, count: int, is_wanted: Callable) -> Iterator[dict]:
    """Writes `count` cases of each kind in each of f32 and bf16, and gives their index entries."""
    for kind, make in KINDS.items():
        for number in range(2 * count):
            format = ("f32", "bf16")[number % 2]
            name = f"{kind}.{format}.outlier-channels.{number}"
            if is_wanted(f"quantised/{name}"):
                rng = np.random.default_rng([seed, number, *kind.encode()])
                problem = make(rng, FORMATS[format])
                yield {"name": name} | describe(problem, folder / f"{name}.safetensors")
