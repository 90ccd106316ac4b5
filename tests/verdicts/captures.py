"""Activations and weights of trained models, captured once and kept in the cache folder."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

CACHE = Path(os.environ.get("FPAUDIT_CACHE", Path.home() / ".cache" / "fpaudit"))
# Any prose will do, and this never changes.
TEXT = Path(__file__).parents[2] / "LICENSE-APACHE"
TOKENS = 192
# Enough of a weight's rows to choose from, and few enough to load at once.
ROWS = 96
# The order in which operations take them, which a safetensors file does not keep.
ARGUMENTS = ("x", "weight", "bias", "mean", "var", "target", "g", "u", "q", "k", "v")


def watch(model, *inputs):
    """Runs the model, and gives each module's first argument and its output."""
    seen = {}
    for module in model.modules():
        module.register_forward_hook(
            lambda module, args, output: seen.update({module: (args[0] if args else None, output)})
        )
    return model.float().eval()(*inputs), seen


def language_model(name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = " ".join(TEXT.read_text().split())[:4000]
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(name)
    output, seen = watch(model, tokens[:, :TOKENS])
    return model, seen, {"x": output.logits[0, :16], "target": tokens[0, 1:17]}


def heads(x):
    return x.unflatten(-1, (-1, 64)).transpose(1, 2)


def smollm():
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    model, seen, logits = language_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    yield "logits", logits
    # The first token's activations leap to tens of thousands in layer 11, and fall back in 28.
    for layer in (model.model.layers[i] for i in (0, 2, 11, 20, 28)):
        norm, attention, mlp = layer.post_attention_layernorm, layer.self_attn, layer.mlp
        yield "rms_norm", {"x": seen[norm][0][0], "weight": norm.weight}
        yield "gated", {"g": seen[mlp.gate_proj][1][0], "u": seen[mlp.up_proj][1][0]}
        for linear in (attention.q_proj, mlp.down_proj):
            yield "linear", {"x": seen[linear][0][0], "weight": linear.weight[:ROWS]}
        q, k, v = (heads(seen[getattr(attention, f"{name}_proj")][1]) for name in "qkv")
        q, k = apply_rotary_pos_emb(q, k, *seen[model.model.rotary_emb][1])
        yield "attention", {"q": q, "k": k, "v": v}


def gpt2():
    model, seen, logits = language_model("distilbert/distilgpt2")
    yield "logits", logits
    for block in (model.transformer.h[i] for i in (0, 2, 5)):
        norm = block.ln_2
        yield "layer_norm", {"x": seen[norm][0][0], "weight": norm.weight, "bias": norm.bias}
        for linear in (block.mlp.c_fc, block.mlp.c_proj):
            weight, bias = linear.weight.T[:ROWS], linear.bias[:ROWS]
            yield "linear", {"x": seen[linear][0][0], "weight": weight, "bias": bias}
        yield "attention", dict(zip("qkv", map(heads, seen[block.attn.c_attn][1].chunk(3, -1))))


def resnet():
    from transformers import ResNetModel

    # Noise whose amplitude falls as 1/f, as a photograph's does.
    noise = np.fft.fft2(np.random.default_rng(0).normal(size=(2, 3, 128, 128)))
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(128), np.fft.fftfreq(128)))
    image = np.fft.ifft2(noise / (frequency + 0.01)).real
    model = ResNetModel.from_pretrained("microsoft/resnet-50")
    _, seen = watch(model, torch.from_numpy(image / image.std()).float())
    for stage in model.encoder.stages[:3]:
        for layer in stage.layers[1].layer[:2]:
            conv, norm = layer.convolution, layer.normalization
            yield "conv", {"x": seen[conv][0][..., :8, :8], "weight": conv.weight[:32]}
            statistics = {"mean": norm.running_mean, "var": norm.running_var}
            affine = {"weight": norm.weight, "bias": norm.bias}
            yield "batch_norm", {"x": seen[norm][0][..., :8, :8], **affine, **statistics}


@cache
def captures() -> dict[str, list[dict[str, np.ndarray]]]:
    """For each kind of layer, the inputs of several."""
    file = CACHE / "captures-1.safetensors"
    if not file.exists():
        with torch.no_grad():
            tensors = {
                f"{kind}.{number:03}.{name}": tensor.detach().contiguous().numpy()
                for number, (kind, layer) in enumerate([*smollm(), *gpt2(), *resnet()])
                for name, tensor in layer.items()
            }
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        save_file(tensors, partial)
        partial.replace(file)
    kinds: dict = {}
    arrays = {tuple(key.split(".")): array for key, array in load_file(file).items()}
    for kind, number, name in sorted(arrays, key=lambda key: (key[1], ARGUMENTS.index(key[2]))):
        kinds.setdefault(kind, {}).setdefault(number, {})[name] = arrays[kind, number, name]
    return {kind: list(layers.values()) for kind, layers in kinds.items()}
