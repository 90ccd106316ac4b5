"""The precision that the user's settings allow a call, read when it is made."""

from __future__ import annotations

from typing import Any

import torch

from .._trace.graph import FORMATS, dtype_name

FAMILIES = dict.fromkeys(
    ["mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "addbmm", "_grouped_mm"], "matmul"
)
FAMILIES |= dict.fromkeys(("convolution", "_convolution", "convolution_backward"), "conv")
FAMILIES["_addmm_activation"] = "matmul"
# The owner, under `torch.backends`, of each family's `fp32_precision`.
BACKENDS = {
    ("cpu", "matmul"): "mkldnn",
    ("cpu", "conv"): "mkldnn",
    ("cuda", "matmul"): "cuda",
    ("cuda", "conv"): "cudnn",
}

# The outputs that PyTorch's CPU kernels build up in place, so that a 16-bit one has 16-bit sums.
SUMMED_IN_PLACE = {"native_layer_norm_backward": (1, 2), "convolution_backward": (0, 1)}


def accumulator(stem: str, at: int, output: Any, environment: dict[str, str]) -> dict[str, str]:
    """The format to declare for one output's sums, which also goes in `environment`."""
    if at not in SUMMED_IN_PLACE.get(stem, ()) or not output.is_cpu or output.element_size() != 2:
        return {}
    environment[f"aten.{stem} on the CPU"] = "sums in 16 bits allowed"
    return {"accumulate": FORMATS[dtype_name(output)]}


def allowances(family: str, operand: Any, environment: dict[str, str]) -> dict[str, Any]:
    """The formats to declare for a product. Each setting that allows one goes in `environment`."""
    backend = BACKENDS.get((operand.device.type, family))
    if backend is None:
        return {}
    owner, declared = getattr(getattr(torch.backends, backend), family), {}
    own = FORMATS.get(dtype_name(operand))
    settings = {"f32": [("fp32_precision", "round_inputs")]}
    if backend == "cuda":
        settings["bf16"] = [("allow_bf16_reduced_precision_reduction", "partials")]
        settings["f16"] = [
            ("allow_fp16_reduced_precision_reduction", "partials"),
            ("allow_fp16_accumulation", "accumulate"),
        ]
    for setting, key in settings.get(own or "", []):
        value = getattr(owner, setting)
        if value in (True, "tf32", "bf16"):
            declared[key] = own if value is True else value
            environment[f"torch.backends.{backend}.{family}.{setting}"] = str(value)
    return declared
