"""`compare_models`, on small models with random weights and one known fault each."""

import copy
import pickle

import fpaudit
import numpy as np
import pytest
import torch
import transformers
from torch import nn

BF16 = torch.bfloat16
IDS = torch.randint(100, (2, 12), generator=torch.Generator().manual_seed(0))
ATTENTION = "model.layers.1.self_attn"


def llama(dtype=torch.float32, attention="sdpa", **changes):
    sizes: dict = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3}
    heads: dict = {"num_attention_heads": 4, "num_key_value_heads": 2, "attention_bias": True}
    config = transformers.LlamaConfig(vocab_size=100, **sizes, **heads, **changes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(weight, std=0.02)
    return model.to(dtype).eval()


class Decoding(nn.Module):
    """A prompt of nine tokens, and then one at a time with the cache."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, ids):
        cache = transformers.DynamicCache(config=self.inner.config)
        pieces = ids.split([9, 1, 1, 1], 1)
        return torch.cat([self.inner(it, cache=cache, use_cache=True).logits for it in pieces], 1)


def wrong_activation(port):
    port.model.layers[1].mlp.act_fn = nn.GELU()
    return "model.layers.1.mlp.act_fn"


def wrong_rope_base(port):
    port.model.rotary_emb.inv_freq **= 1.25
    return "model.rotary_emb"


def wrong_rope_pairing(port):
    # Reordering within a head, unseen by the hooks, pairs neighbours instead of halves.
    def interleaved(attention, forward):
        def call(hidden_states, position_embeddings, **rest):
            tables = tuple(it[..., :8].repeat_interleave(2, -1) for it in position_embeddings)
            llama_code = transformers.models.llama.modeling_llama
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(llama_code, "rotate_half", rotate_pairs)
                return forward(hidden_states, position_embeddings=tables, **rest)

        attention.forward = call

    def rotate_pairs(x):
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)

    attention = port.get_submodule(ATTENTION)
    interleaved(attention, attention.forward)
    return ATTENTION


def wrong_scale(port):
    port.get_submodule(ATTENTION).scaling *= 2
    return ATTENTION


def transposed_weight(port):
    weight = port.get_submodule(ATTENTION).q_proj.weight
    weight.data = weight.data.T.contiguous()
    return ATTENTION + ".q_proj"


def dropped_bias(port):
    port.get_submodule(ATTENTION).k_proj.bias = None
    return ATTENTION + ".k_proj"


@pytest.mark.parametrize(
    "fault",
    [
        wrong_activation,
        wrong_rope_base,
        wrong_rope_pairing,
        wrong_scale,
        transposed_weight,
        dropped_bias,
    ],
)
def test_a_fault_in_a_bf16_port_is_blamed_on_its_module_alone(fault):
    port = llama(BF16)
    module = fault(port)
    result = fpaudit.compare_models(port, llama(), IDS)
    assert (result.passed, result.first) == (False, module), result
    assert [case["name"] for case in result.report["cases"] if not case["passed"]] == [module]


def test_a_wrong_epsilon_is_found_in_f32():
    result = fpaudit.compare_models(llama(rms_norm_eps=1e-5), llama(), IDS)
    assert result.first == "model.layers.0.input_layernorm", result
    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    result = fpaudit.compare_models(nn.LayerNorm(64, eps=1e-6), nn.LayerNorm(64), x)
    assert (result.passed, result.first) == (False, "")
    assert pickle.loads(pickle.dumps(result)).first == ""


@pytest.mark.parametrize("dtype", [torch.float32, BF16, torch.float16])
@pytest.mark.parametrize("attention", [("eager", "sdpa"), ("sdpa", "eager")])
def test_eager_and_fused_attention_are_the_same_model(dtype, attention):
    port, original = llama(dtype, attention[0]), llama(attention=attention[1])
    mask = torch.arange(12) < torch.tensor([[12], [9]])
    result = fpaudit.compare_models(port, original, IDS, attention_mask=mask.long())
    assert result.passed and result.first is None and len(result.report["cases"]) > 40, result


def test_decoding_with_a_cache_meets_one_pass_module_by_module():
    port, original = llama(BF16), llama(use_cache=False)
    assert (result := fpaudit.compare_models(Decoding(port), original, IDS)).passed, result
    assert (result := fpaudit.compare_models(port, Decoding(llama()), IDS)).passed, result
    module = wrong_scale(port)
    assert fpaudit.compare_models(Decoding(port), original, IDS).first == "inner." + module


def test_a_port_with_bf16_written_into_it_passes_and_so_does_an_approximation_that_bf16_hides():
    class Narrow(nn.GELU):
        def forward(self, x):
            return super().forward(x.bfloat16()).to(x.dtype)

    original, x = perceptron()
    original[2] = nn.GELU()
    for activation in Narrow(), nn.GELU(approximate="tanh"):
        port = copy.deepcopy(original).to(BF16)
        port[2] = activation
        assert (result := fpaudit.compare_models(port, original, x)).passed, result


def perceptron():
    torch.manual_seed(0)
    layers = nn.Linear(32, 64), nn.BatchNorm1d(64), nn.ReLU(inplace=True), nn.Linear(64, 8)
    return nn.Sequential(*layers), torch.randn(16, 32)


def test_compiled_code_is_judged_and_not_its_eager_source_alone():
    def compiled(factor):
        def backend(graph, _):
            return lambda *inputs: [it * factor for it in graph(*inputs)]

        torch.compiler.reset()
        return torch.compile(copy.deepcopy(original), backend=backend)

    original, x = perceptron()
    assert fpaudit.compare_models(compiled(1 + 2**-23), original, x).passed
    result = fpaudit.compare_models(compiled(1.001), original, x)
    assert (result.passed, result.first) == (False, "") and "compiled" in repr(result)


def test_renamed_modules_meet_by_a_mapping_and_nothing_is_left_changed():
    original, x = perceptron()
    port = nn.Sequential()
    for name, layer in zip(["up", "norm", "act", "down"], copy.deepcopy(original).to(BF16)):
        port.add_module(name, layer)
    before = copy.deepcopy(original.state_dict())
    result = fpaudit.compare_models(port, original, x)
    assert result.passed and result.report["left_out"] == {"unmatched module": 4}
    port.down.bias.data += 0.1
    assert (
        fpaudit.compare_models(port, original, x, mapping={"up": "0", "down": "3"}).first == "down"
    )
    assert fpaudit.compare(original.state_dict(), before).passed
    assert all(not it._forward_hooks and not it._forward_pre_hooks for it in original.modules())
    with pytest.raises(ValueError, match="the port has no module 'side'"):
        fpaudit.compare_models(port, original, x, mapping={"side": "0"})


def test_dropout_is_refused_and_another_shape_fails():
    original, x = perceptron()
    with pytest.raises(ValueError, match="the port draws random numbers"):
        fpaudit.compare_models(nn.Sequential(*original, nn.Dropout()), original, x)
    assert fpaudit.compare_models(nn.Sequential(*original, nn.Flatten(0)), original, x).first == ""


def test_compare_takes_sound_runs_an_axis_and_logits():
    random = np.random.default_rng(0)
    old = random.normal(size=(6, 500))
    new, *sound = old + 1e-6 * random.normal(size=(4, 6, 500))
    assert fpaudit.compare(new, old, sound=sound, along=0).passed
    new[4:] *= 1.001
    result = fpaudit.compare(new, old, sound=sound, along=0, logits=True)
    found = result.report["cases"][0]["pairs"][0]["comparison"]
    assert not result.passed and found["spread"]["along"]["first"] == 4
    logs = torch.tensor(new).log_softmax(-1), torch.tensor(old).log_softmax(-1)
    expected = nn.functional.kl_div(*logs, log_target=True, reduction="batchmean")
    assert found["logits"]["mean_kl"] == pytest.approx(expected.item(), rel=1e-6)
