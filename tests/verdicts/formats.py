"""Floating-point formats, the ways of rounding to them, and the way to PyTorch and JAX and back."""

import os

import ml_dtypes
import numpy as np
import torch

FORMATS: dict = {
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f64": np.float64,
}
FP8: dict = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
DEVICE = "cpu"


def limits(format):
    return ml_dtypes.finfo(FORMATS[format])


def is_float(x):
    return x.dtype.kind not in "biu"


def convert(inputs, dtype):
    """Masks and indices are left alone."""
    return {name: x.astype(dtype) if is_float(x) else x for name, x in inputs.items()}


def through(x, format):
    """x after a spell in another format."""
    if format == "tf32":
        step = spacing(x, "f32") * 2**13
        return (np.rint(x / step) * step).astype(x.dtype)
    return x.astype((FORMATS | FP8)[format]).astype(x.dtype)


def spacing(x, format):
    info = limits(format)
    size = np.clip(np.nan_to_num(abs(x.astype(np.float64))), float(info.tiny), float(info.max))
    return np.ldexp(float(info.eps), np.frexp(size)[1] - 1)


def chop(x, format, lost_bits=0):
    """Rounds towards zero."""
    step = spacing(x, format) * 2**lost_bits
    return (np.trunc(x / step) * step).astype(x.dtype)


def round_stochastically(x, format, rng):
    step = spacing(x, format)
    return np.floor(x / step + rng.random(x.shape)) * step


def to_torch(x):
    x = np.array(x, order="C")
    if x.dtype == FORMATS["bf16"]:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def use_gpu():
    """Moves the libraries' results to a GPU, with none of the lesser precision that they default to."""
    global DEVICE
    DEVICE = "cuda"
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def device():
    return DEVICE


def compiled(function):
    """The function as Triton kernels. Without the reset, PyTorch stops compiling after a few shapes."""
    torch.compiler.reset()
    return torch.compile(lambda *inputs: function(*inputs), dynamic=False)


def on_torch(function, inputs):
    with torch.device(DEVICE):
        result = function(*(to_torch(x).to(DEVICE) for x in inputs.values())).detach().cpu()
    if result.dtype == torch.bfloat16:
        return result.float().numpy().astype(FORMATS["bf16"])
    return result.numpy()


def on_jax(function, inputs):
    """`function` takes the module first: importing it is slow, and most cases do without."""
    os.environ["JAX_PLATFORMS"] = DEVICE
    import jax

    jax.config.update("jax_enable_x64", True)
    return np.asarray(jax.jit(lambda *arrays: function(jax, *arrays))(*inputs.values()))
