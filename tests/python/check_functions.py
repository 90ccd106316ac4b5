"""Holds `fpaudit exact` of every function of the language against PyTorch in f64, and has
`fpaudit judge` pass PyTorch's result in f32.

Usage: check_functions.py BINARY
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

# The functions that PyTorch spells the same way.
SAME = """abs sign square reciprocal exp exp2 expm1 sin cos tan atan tanh sinh cosh sigmoid erf erfc
floor ceil trunc round F.relu F.leaky_relu F.elu F.gelu F.silu F.mish F.softplus"""
POSITIVE = "sqrt rsqrt log log2 log10 log1p"
# An expression, and the same in PyTorch.
OTHERS = [
    ("gelu(x, approximate='tanh')", "F.gelu(x, approximate='tanh')"),
    ("abs(x) ** y + x ** 3", "x.abs() ** y + x ** 3"),
    ("maximum(x, y) - minimum(x, 0.5)", "T.maximum(x, y) - x.clamp(max=0.5)"),
    ("where(x > y, x % 0.75, clamp(y, -1, 1))", "T.where(x > y, x % 0.75, y.clamp(-1, 1))"),
    ("sum(x, axis=0) * mean(y, axis=0)", "x.sum(0) * y.mean(0)"),
    ("max(x, axis=1) / min(y, axis=-1)", "x.amax(1) / y.amin(-1)"),
    ("var(x, axis=1, correction=0) + std(y, axis=1)", "x.var(1, correction=0) + y.std(1)"),
    ("norm(x, axis=1) + norm(y, axis=1, ord=1)", "x.norm(dim=1) + y.norm(1, dim=1)"),
    ("logsumexp(x, axis=0, keepdims=True) - y", "x.logsumexp(0, True) - y"),
    ("cumsum(x * y, axis=0)", "(x * y).cumsum(0)"),
    ("silu(x @ y.T) @ x", "F.silu(x @ y.T) @ x"),
    ("linear(x, y, x[:, 0])", "F.linear(x, y, x[:, 0])"),
    ("einsum('ij,kj,kl->il', x, y, x)", "T.einsum('ij,kj,kl->il', x, y, x)"),
    ("concat([x[::-1, 1::2], y[:, :3]], axis=1)", "T.cat([x.flip(0)[:, 1::2], y[:, :3]], 1)"),
    ("stack([tril(x), triu(y, 1)], axis=1)", "T.stack([x.tril(), y.triu(1)], 1)"),
    ("pad(x, ((1, 0), (0, 2)), 7)", "F.pad(x, (0, 2, 1, 0), value=7)"),
    ("repeat(reshape(x.T, (4, -1)), 2, 0)", "x.T.reshape(4, -1).repeat_interleave(2, 0)"),
    ("take(x, t, axis=1) + y[t][:, :6]", "x[:, t] + y[t][:, :6]"),
    ("take_along_axis(x, t[:, None], axis=1)", "x.gather(1, t[:, None])"),
    ("scatter_add(x, t, y)", "x.index_add(0, t, y)"),
    ("windows(x, 1, 3, 2)", "x.unfold(1, 3, 2)"),
    ("softmax(x, axis=0) + log_softmax(y)", "x.softmax(0) + y.log_softmax(-1)"),
    ("cross_entropy(x, t, ignore_index=2)", "F.cross_entropy(x, t, ignore_index=2)"),
    ("cross_entropy(x, softmax(y), 'none')", "F.cross_entropy(x, y.softmax(1), reduction='none')"),
    ("layer_norm(x, y[0], y[1])", "F.layer_norm(x, (8,), y[0], y[1])"),
    ("rms_norm(x, y[0], eps=0.01)", "F.rms_norm(x, (8,), y[0], 0.01)"),
    ("group_norm(q, y[0, :4], groups=2)", "F.group_norm(q, 2, y[0, :4])"),
    ("batch_norm(q, y[0, :4])", "F.batch_norm(q, None, None, y[0, :4], training=True)"),
    (
        "batch_norm(q, mean=x[0, :4], var=abs(y[0, :4]))",
        "F.batch_norm(q, x[0, :4], y[0, :4].abs())",
    ),
    ("rope(q, x, y)", "q * x + T.cat([-q[..., 4:], q[..., :4]], -1) * y"),
    (
        "rope(q, x[:, :4], y[:, :4], interleaved=True)",
        (
            "T.view_as_real(T.view_as_complex(q.reshape(2, 4, 6, 4, 2)) * T.complex(x, y)[:, :4])"
            ".flatten(-2)"
        ),
    ),
    (
        "attention(q, q[:, :2], -q[:, 2:], causal=True)",
        "F.scaled_dot_product_attention(q, q[:, :2], -q[:, 2:], is_causal=True, enable_gqa=True)",
    ),
    (
        "attention(q[:, :, 3:], q, q, causal=True, align='end', window=2, softcap=1.5, scale=0.5)",
        (
            "(1.5 * T.tanh(q[:, :, 3:] @ q.mT / 3))"
            ".masked_fill(T.ones(3, 6).tril(3).triu(2) == 0, -T.inf).softmax(-1) @ q"
        ),
    ),
    (
        "conv1d(q[0], w[..., 0].mT[:, :, :2], groups=2)",
        "F.conv1d(q[0], w[..., 0].mT[..., :2], groups=2)",
    ),
    ("conv2d(q, w, x[:, 0], 2, 1, groups=2)", "F.conv2d(q, w, x[:, 0], 2, 1, groups=2)"),
    (
        "conv2d(q[:, :2], w, stride=2, padding='same')",
        "F.conv2d(F.pad(q[:, :2], (0, 1, 0, 1)), w, stride=2)",
    ),
    ("conv2d(q[:, :2], w, dilation=(2, 1))", "F.conv2d(q[:, :2], w, dilation=(2, 1))"),
    ("conv3d(q[:, None], w[:, None], padding=1)", "F.conv3d(q[:, None], w[:, None], padding=1)"),
    (
        "conv_transpose2d(q, w[:4], x[0, :4], 2, 1, groups=2, output_padding=1)",
        "F.conv_transpose2d(q, w[:4], x[0, :4], 2, 1, 1, 2)",
    ),
    ("max_pool2d(q, 3, 2, 1)", "F.max_pool2d(q, 3, 2, 1)"),
    ("avg_pool2d(q, (2, 3), padding=1)", "F.avg_pool2d(q, (2, 3), padding=1)"),
    (
        "avg_pool1d(q[0], 3, 1) + max_pool1d(q[1], 3, 1)",
        "F.avg_pool1d(q[0], 3, 1) + F.max_pool1d(q[1], 3, 1)",
    ),
]
SHAPES = {"x": (6, 8), "y": (6, 8), "q": (2, 4, 6, 8), "w": (6, 2, 3, 3)}


def pairs() -> list[tuple[str, str]]:
    same = [(name, name if "." in name else f"T.{name}") for name in SAME.split()]
    return (
        [(f"{name.removeprefix('F.')}(4 * x)", f"{theirs}(4 * x)") for name, theirs in same]
        + [(f"{name}(abs(x))", f"T.{name}(x.abs())") for name in POSITIVE.split()]
        + OTHERS
    )


def main() -> None:
    torch.manual_seed(1)
    inputs = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    inputs["t"] = torch.tensor([3, 0, 2, 5, 3, 1])
    wide = {name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}
    binary, failures = str(Path(sys.argv[1]).resolve()), []
    with tempfile.TemporaryDirectory() as folder:
        for name, tensor in inputs.items():
            np.save(f"{folder}/{name}.npy", tensor.numpy())
        for text, theirs in pairs():
            truth, single = (
                eval(theirs, {"T": torch, "F": functional, **own}).numpy() for own in (wide, inputs)
            )
            np.save(f"{folder}/single.npy", single)
            used = compile(text, "", "eval").co_names
            given = [text, *(f"{name}={name}.npy" for name in inputs if name in used)]
            for command in (["exact", "-o", "exact.npy"], ["judge", "-r", "single.npy"]):
                line = [binary, *command, "--", *given]
                done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
                if done.returncode:
                    failures.append(f"{text}: {done.stdout}{done.stderr}")
                    break
            else:
                exact = np.load(f"{folder}/exact.npy")
                # Half an ULP of f32, and what f64 itself loses where a formula cancels.
                reach = np.spacing(abs(exact)).astype(float) / 2 + 1e-14
                if exact.shape != truth.shape or not (abs(exact - truth) <= reach).all():
                    failures.append(f"{text} is not {theirs}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
