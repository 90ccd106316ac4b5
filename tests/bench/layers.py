"""Times judging a sound result at the shapes of real models, against the check by hand: widen to
f64, compute in PyTorch, take the largest error. Each has one thread.

RAYON_NUM_THREADS=1 python tests/bench/layers.py target/release/fpaudit [NAME...]

`check` is timed too if the package is installed. Give `-` for the binary to time only that.
"""

import importlib
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from timing import time_call, time_command

Shape = tuple[int, ...]
attend, convolve = F.scaled_dot_product_attention, partial(F.conv2d, padding=1)


class Job(NamedTuple):
    op: str
    shapes: list[Shape]
    function: Callable[..., torch.Tensor]
    parameters: dict[str, Any] | None = None
    dtype: torch.dtype = torch.float32


ROWS: list[Shape] = [(4096, 1024)]
PADDED = {"padding": 1}
CAUSAL = (partial(attend, is_causal=True), {"causal": True})
DECODING: list[Shape] = [(1, 8, 1, 64), (1, 8, 8192, 64), (1, 8, 8192, 64)]
JOBS = {
    "attention": Job("attention", [(1, 8, 2048, 64)] * 3, attend),
    "causal": Job("attention", [(1, 8, 2048, 64)] * 3, *CAUSAL),
    "prompt": Job("attention", [(1, 9, 128, 64)] * 3, *CAUSAL),
    "prompt-bf16": Job("attention", [(1, 9, 128, 64)] * 3, *CAUSAL, torch.bfloat16),
    "decode": Job("attention", DECODING, attend),
    "linear": Job("linear", [(128, 576), (1536, 576)], F.linear),
    "linear-bf16": Job("linear", [(128, 576), (1536, 576)], F.linear, None, torch.bfloat16),
    "linear-token": Job("linear", [(1, 576), (1536, 576)], F.linear),
    "linear-large": Job("linear", [(512, 2048), (2048, 2048)], F.linear),
    "conv-56": Job("conv2d", [(8, 64, 56, 56), (64, 64, 3, 3)], convolve, PADDED),
    "conv-14": Job("conv2d", [(8, 256, 14, 14), (256, 256, 3, 3)], convolve, PADDED),
    "conv-stem": Job(
        "conv2d",
        [(4, 3, 224, 224), (64, 3, 7, 7)],
        partial(F.conv2d, padding=3, stride=2),
        {"padding": 3, "stride": 2},
    ),
    "softmax": Job("softmax", ROWS, partial(torch.softmax, dim=-1)),
    "layer_norm": Job("layer_norm", ROWS, partial(F.layer_norm, normalized_shape=[1024])),
    "rms_norm": Job("rms_norm", [(128, 576)], partial(F.rms_norm, normalized_shape=[576])),
    "silu": Job("silu", [(128, 1536)], F.silu),
    "tanh": Job("tanh", ROWS, torch.tanh),
    "add": Job("add", ROWS * 2, torch.add),
    "cumsum": Job("cumsum", ROWS, partial(torch.cumsum, dim=-1)),
}


def through_binary(binary: str, job: Job, inputs: list[torch.Tensor], result: Any) -> float:
    """The seconds of `judge`, less those of starting the program."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "job.safetensors"
        named = {f"input{at}": x for at, x in enumerate(inputs)}
        save_file({**named, "result": result.contiguous()}, file)
        flags = [f"--{key}={str(it).lower()}" for key, it in (job.parameters or {}).items()]
        command = [binary, "judge", job.op, *flags, *(f"{file}:{key}" for key in named)]
        whole = time_command([*command, f"--result={file}:result", "--threads=1"], 5).wall
    return whole - time_command([binary, "--version"], 5).wall


def row(binary: str, job: Job) -> list[float]:
    """The seconds of the check by hand, of `judge` and of `check`."""
    inputs = [torch.randn(shape).to(job.dtype) for shape in job.shapes]
    result = job.function(*inputs)

    def by_hand() -> float:
        return (job.function(*(x.double() for x in inputs)) - result).abs().max().item()

    times = [time_call(by_hand, 5).wall, torch.nan, torch.nan]
    if binary != "-":
        times[1] = through_binary(binary, job, inputs, result)
    if importlib.util.find_spec("fpaudit"):
        check = importlib.import_module("fpaudit").check
        times[2] = time_call(partial(check, result, job.op, *inputs, **job.parameters or {}), 5).wall
    return times


def main() -> None:
    binary, *names = sys.argv[1:]
    torch.set_num_threads(1)
    torch.manual_seed(1)
    print(f"{'milliseconds':13} {'by hand':>8} {'judge':>8} {'ratio':>6} {'check':>8} {'ratio':>6}")
    for name in names or JOBS:
        hand, *ours = (1000 * seconds for seconds in row(binary, JOBS[name]))
        print(f"{name:13} {hand:8.2f}", *(f"{own:8.2f} {own / hand:6.1f}" for own in ours))


if __name__ == "__main__":
    main()
