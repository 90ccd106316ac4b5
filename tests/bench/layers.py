"""Times `fpaudit judge` on layers against PyTorch's f64 run of the same operation, one thread each.

python tests/bench/layers.py target/release/fpaudit [NAME...]
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from timing import time_call, time_command

Shape = tuple[int, ...]
HEADS: list[Shape] = [(1, 8, 2048, 64)] * 3
ROWS: list[Shape] = [(4096, 1024)]
attend, convolve = F.scaled_dot_product_attention, partial(F.conv2d, padding=1)

# Each job's operation with its flags, its inputs' shapes, and PyTorch's version.
JOBS: dict[str, tuple[str, list[Shape], Callable[..., torch.Tensor]]] = {
    "attention": ("attention", HEADS, attend),
    "causal": ("attention --causal", HEADS, partial(attend, is_causal=True)),
    "conv-56": ("conv2d --padding=1", [(8, 64, 56, 56), (64, 64, 3, 3)], convolve),
    "conv-14": ("conv2d --padding=1", [(8, 256, 14, 14), (256, 256, 3, 3)], convolve),
    "conv-stem": (
        "conv2d --padding=3 --stride=2",
        [(4, 3, 224, 224), (64, 3, 7, 7)],
        partial(F.conv2d, padding=3, stride=2),
    ),
    "softmax": ("softmax", ROWS, partial(torch.softmax, dim=-1)),
    "layer_norm": ("layer_norm", ROWS, partial(F.layer_norm, normalized_shape=[1024])),
    "tanh": ("tanh", ROWS, torch.tanh),
    "cumsum": ("cumsum", ROWS, partial(torch.cumsum, dim=-1)),
}


def main() -> None:
    binary, *names = sys.argv[1:]
    torch.set_num_threads(1)
    torch.manual_seed(1)
    print(f"{'CPU seconds':12} {'judge':>7} {'f64':>7} {'ratio':>6}")
    for name in names or JOBS:
        words, shapes, function = JOBS[name]
        inputs = [torch.randn(shape) for shape in shapes]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "job.safetensors"
            named = {f"input{at}": x for at, x in enumerate(inputs)}
            save_file({**named, "result": function(*inputs)}, file)
            command = [binary, "judge", *words.split(), *(f"{file}:{key}" for key in named)]
            ours = time_command([*command, f"--result={file}:result", "--threads=1"]).cpu
        theirs = time_call(partial(function, *(x.double() for x in inputs))).cpu
        print(f"{name:12} {ours:7.3f} {theirs:7.3f} {ours / theirs:6.1f}")


if __name__ == "__main__":
    main()
