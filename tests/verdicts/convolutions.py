"""Convolution and pooling."""

from functools import partial

import numpy as np
import scipy.signal
import torch
import torch.nn.functional as F
from cases import MODEL_FORMATS, REDUCED, Case, kind
from draws import ANY
from formats import through
from language import per_channel, windows

# Winograd's F(2, 3), as the transforms of the input, the filter and the output.
WINOGRAD = (
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
)
DATA = [data for data in ANY if data != "huge"]


def winograd(x, weight, bias):
    """A 3x3 filter over an image of even sides, padded by one."""
    data, taps, out = (np.array(matrix, x.dtype) for matrix in WINOGRAD)
    tiles = data @ windows(x, (4, 4), 2, 1) @ data.T
    summed = np.einsum("nchwij,ocij->nohwij", tiles, taps @ weight @ taps.T)
    result = (out @ summed @ out.T).swapaxes(3, 4).reshape(len(x), len(weight), *x.shape[2:])
    return result + per_channel(bias, x)


def by_fft(x, weight, bias):
    each = scipy.signal.fftconvolve(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])[:, None],
        np.flip(weight, (2, 3))[None],
        "valid",
        (3, 4),
    )
    return each.sum(2) + per_channel(bias, x)


def convolution(draw, op, x, weight, **options):
    outputs = weight.shape[1] if "transpose" in op else len(weight)
    inputs = {"x": x, "weight": weight, "bias": draw.normal(outputs) * np.std(x) * 0.1}
    case = Case(draw, op, inputs, partial(getattr(F, op), **options), **options)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        case.add_torch("torch-native", case.kernel)
    case.add_torch("eager", lambda x, weight, bias: case.kernel(x, weight) + per_channel(bias, x))
    x, weight, bias = case.wide.values()
    case.add_fault("flipped", weight=np.flip(weight, tuple(range(2, x.ndim))))
    case.add_fault("no-bias", bias=bias * 0)
    case.add_fault("shifted", x=np.roll(x, 1, -1))
    case.add_fault("dropped-channel", x=x * per_channel(np.arange(x.shape[1]) < x.shape[1] - 1, x))
    if draw.format == "f32":
        case.add_fault(
            "tf32", verdicts=REDUCED, x=through(x, "tf32"), weight=through(weight, "tf32")
        )
    return case


def image_and_filter(draw, channels, taps, groups=1):
    if draw.data == "model":
        while (layer := draw.captured("conv"))["weight"].shape[-1] != min(taps, 3):
            pass
        if taps <= 3 and groups == 1:
            return layer["x"][:1], layer["weight"][:8]
        return layer["x"][:, :channels], draw.normal(16, channels // groups, taps, taps) / 16
    x = np.moveaxis(draw.values(2, 8, 10, channels), -1, 1)
    shape = (16, channels // groups, taps, taps)
    # A box filter on a pattern makes every rounding error alike.
    return x, np.full(shape, 0.01) if draw.chance(0.15) else draw.normal(*shape) / 16


@kind("conv2d", "conv", 8, DATA)
def conv2d(draw):
    choices = [(3, 7, 2, 3, 1, 1), (16, 3, 1, 2, 2, 16), (48, 1, 1, 0, 1, 1), (16, 3, 2, 1, 1, 2)]
    channels, taps, stride, padding, dilation, groups = draw.pick(*choices)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    case = convolution(draw, "conv2d", *image_and_filter(draw, channels, taps, groups), **options)
    sizes = (stride,) * 2, [(padding,) * 2] * 2, None, (dilation,) * 2, None, groups
    case.add_jax(lambda jax, x, w, b: jax.lax.conv_general_dilated(x, w, *sizes) + b[:, None, None])
    if taps == 1:
        case.add_form('einsum("nchw,oc->nohw", x, weight[:, :, 0, 0]) + bias[:, None, None]')
    return case


@kind("conv2d-3x3", "conv", 8, DATA)
def three_by_three(draw):
    case = convolution(draw, "conv2d", *image_and_filter(draw, 24, 3), padding=1)
    x, weight, bias = case.wide.values()
    case.prefer(winograd=winograd(x, weight, bias), fft=by_fft(x, weight, bias))
    case.add_fault("edge-padding", x=np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge"), padding=0)
    case.add_form("conv2d(pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), weight, bias)")
    return case


@kind("conv-other", "conv", 6, DATA, MODEL_FORMATS)
def other_ranks(draw):
    op, image, taps = draw.pick(
        ("conv1d", (2, 50), (5,)),
        ("conv3d", (1, 5, 6, 6), (3, 3, 3)),
        ("conv_transpose1d", (2, 20), (4,)),
        ("conv_transpose2d", (1, 5, 6), (4, 4)),
    )
    x, weight = np.moveaxis(draw.values(*image, 12), -1, 1), draw.normal(12, 12, *taps) / 16
    return convolution(draw, op, x, weight, stride=2, padding=1)


@kind("pool", "conv", 4, DATA, MODEL_FORMATS)
def pool(draw):
    op, x = draw.pick("max_pool2d", "avg_pool2d"), draw.values(2, 6, 15, 16)
    case = Case(
        draw, op, {"x": x}, lambda x: getattr(F, op)(x, 3, 2, 1), kernel=3, stride=2, padding=1
    )
    padded = "pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))"
    if op == "max_pool2d":
        case.add_fault("zero-padding", f"max_pool2d({padded}, kernel=3, stride=2, padding=0)")
    else:
        case.add_fault(
            "padding-not-counted", "avg_pool2d(x, 3, 2, 1) / avg_pool2d(x * 0 + 1, 3, 2, 1)"
        )
    case.add_fault("shifted", x=np.roll(case.wide["x"], 1, -1))
    return case
