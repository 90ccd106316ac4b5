"""References that are functions. The oracle for a trace is the function itself, run in f64."""

import subprocess
import sys

import fpaudit
import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from torch import nn


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def with_gradients(function):
    def both(*inputs):
        inputs = tuple(x.detach().requires_grad_() for x in inputs)
        y = function(*inputs)
        weights = (torch.arange(y.numel()) % 5 - 2).view(y.shape).to(y.dtype)
        return y, *torch.autograd.grad(y, inputs, weights)

    return both


def fill_by_slices(x, w):
    y = torch.empty_like(x)
    y[:, ::2], y[:, 1::2] = x[:, 1::2] * w[0, 0], -x[:, ::2]
    y.T[1:3].mul_(3)
    return y


def recurrence(x, w):
    y, state = torch.zeros_like(x), x[0]
    for step in range(len(x)):
        y[step] = state = 0.9 * state + x[step] * w[:, 0]
    return y


def routed(x, w):
    weights, experts = (x @ w).softmax(-1).topk(2)
    return x.index_add(0, experts[:, 0], x * weights[:, :1])


def heads(x):
    return x.view(1, 2, 3, 8)


TORCH = {
    "gate": lambda x, w: F.silu(x @ w) * F.gelu(x @ w, approximate="tanh"),
    "norms": lambda x, w: (
        F.layer_norm(x, (8,), w[:, 0], w[:, 1]) + F.rms_norm(x, (8,), w[:, 2], 1e-5)
    ),
    "batch norm": lambda x, w: F.batch_norm(x, None, None, w[:, 0] + 1, w[:, 1] + 1, training=True),
    "loss": lambda x, w: F.cross_entropy(x @ w, torch.tensor([0, 4, -100, 2, 1, 3])),
    "attention": lambda x, w: F.scaled_dot_product_attention(
        heads(x), w.T[None, None, :3], w.T[None, None, 2:], is_causal=True, enable_gqa=True
    ),
    "convolution": lambda x, w: F.conv2d(
        x.view(1, 2, 4, 6), w[:4, :4].reshape(4, 1, 2, 2), None, 2, 1, 1, 2
    ),
    "transposed": lambda x, w: F.conv_transpose1d(x[None], w[:6, None], stride=2, output_padding=1),
    "pooling": lambda x, w: F.max_pool2d(x[None], 3, 2, 1) * F.avg_pool2d(w[None, 2:, :4], (2, 1)),
    "resampling": lambda x, w: F.interpolate((x @ w)[None, None], (9, 7), mode="bilinear"),
    "decomposed": lambda x, w: F.hardswish(x @ w).roll(1, 1) + F.glu(x)[:, :1],
    "gathers": lambda x, w: x[[0, 2, 2], [1, 1, 7]] + w.gather(0, torch.tensor([[7, 0, 3]]))[0],
    "slices": fill_by_slices,
    "recurrence": recurrence,
    "routing": routed,
}


@pytest.mark.parametrize("name", TORCH)
def test_a_torch_function_and_its_gradients_mean_what_torch_computes_in_f64(name):
    function, inputs = with_gradients(TORCH[name]), (normal(6, 8), normal(8, 5, seed=1))
    wide = function(*(x.double() for x in inputs))
    for ours, theirs in zip(fpaudit.exact(function, *inputs), wide, strict=True):
        torch.testing.assert_close(ours.double(), theirs, rtol=1e-6, atol=1e-6)
    fpaudit.check(function(*inputs), function, *inputs)


def numpy_loops(x, w):
    y = np.empty((len(x), w.shape[1]), x.dtype)
    for row in range(len(x)):
        total = np.zeros(w.shape[1], x.dtype)
        for k in range(len(w)):
            total += x[row, k] * w[k]
        y[row] = total
    y[y < 0] *= 0.5
    return y


NUMPY = {
    "norm": lambda x, w: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
    "scipy": lambda x, w: scipy.special.softmax(x @ w, axis=-1) + scipy.special.erf(x[:, :5]),
    "moves": lambda x, w: np.roll(np.concatenate([x, w.T]), 2, 0)[[0, 3, 9], ::-1],
    "einsum": lambda x, w: np.einsum("ij,jk->ki", np.asarray(x), np.clip(w, -1, 1)),
    "loops": numpy_loops,
}


@pytest.mark.parametrize("name", NUMPY)
def test_a_numpy_function_means_what_numpy_computes_in_f64(name):
    function, inputs = NUMPY[name], (normal(6, 8).numpy(), normal(8, 5, seed=1).numpy())
    wide = function(*(x.astype(np.float64) for x in inputs))
    np.testing.assert_allclose(fpaudit.exact(function, *inputs), wide, rtol=1e-6, atol=1e-7)
    result = function(*inputs)
    fpaudit.check(result, function, *inputs)
    assert not fpaudit.judge(result * np.float32(1.001), function, *inputs).passed


def test_tracing_a_numpy_function_does_not_import_torch():
    script = """
import sys, fpaudit, numpy as np
x = np.linspace(-2, 2, 9, dtype="f4")
fpaudit.check(np.tanh(x) * x, lambda x: np.tanh(x) * x, x)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_custom_backward_is_checked_against_autograds():
    x, grad = normal(16, 32), normal(16, 32, seed=1)

    def autograds(x, grad):
        return torch.autograd.grad(F.silu(x.requires_grad_()), x, grad)

    gate = x.sigmoid()
    fpaudit.check(grad * gate * (1 + x * (1 - gate)), autograds, x, grad)
    assert fpaudit.judge(grad * gate, autograds, x, grad).verdict == "wrong"


def test_a_cause_points_at_the_users_line():
    def reference(x):
        scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
        return x * scale

    x = normal(32, 64) * 0.05
    judgement = fpaudit.judge(F.rms_norm(x, (64,), eps=1e-5), reference, x)
    assert not judgement.passed
    assert f"test_trace.py:{reference.__code__.co_firstlineno + 1}" in str(judgement.cause)


def test_a_module_under_autocast_is_held_to_the_formats_that_it_ran_in():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 8)), normal(16, 32)
    with torch.autocast("cpu"):
        y = model(x)
        fpaudit.check(y, model, x)
        assert not fpaudit.judge(y * 1.1, model, x).passed
    assert not fpaudit.judge(y.float(), model, x).passed


def unwritten(x):
    y = torch.empty_like(x)
    y[0] = x[0]
    return y


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: torch.lgamma(x) + 1, "aten.lgamma"),
        (lambda x: F.dropout(x), "aten.bernoulli"),
        (lambda x: x - x.mean().item(), "Tensor.item"),
        (lambda x: torch.tensor([x.sum()]), "Tensor.__float__"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "Tensor.numpy"),
        (lambda x: (x.view(torch.int32) >> 1).float(), "bits"),
        (unwritten, "no traced operator wrote"),
    ],
)
def test_what_cannot_be_traced_is_an_error_that_names_the_operator_and_the_line(function, named):
    x = normal(4, 4)
    with pytest.raises(ValueError, match=r"test_trace\.py:\d+") as caught:
        fpaudit.check(function(x), function, x)
    assert named in str(caught.value)


def test_a_numpy_function_with_no_definition_is_an_error_too():
    x = normal(4, 4).numpy()
    with pytest.raises(ValueError, match=r"numpy\.median at test_trace\.py:\d+"):
        fpaudit.check(x - np.median(x), lambda x: x - np.median(x), x)


def test_tracing_changes_no_input_no_module_and_no_random_state():
    layer, x = nn.BatchNorm1d(8), normal(16, 8)
    y = F.batch_norm(x * 2, None, None, training=True)

    def reference(x):
        torch.rand(3), np.random.rand()
        y = layer(x.mul_(2))
        y.sum().backward()
        return y

    def everything():
        tensors = [x, torch.get_rng_state(), *layer.state_dict().values()]
        return [it.tolist() for it in tensors], str(np.random.get_state()), layer.weight.grad

    before = everything()
    fpaudit.check(y, reference, x)
    assert everything() == before


def test_a_function_is_traced_again_only_for_new_shapes_or_new_state():
    calls, settings, weight = [], {"scale": 2.0}, normal(8)

    def reference(x):
        calls.append(1)
        return x * settings["scale"] * weight

    for seed in range(3):
        x = normal(4, 8, seed=seed)
        weight.add_(1)
        fpaudit.check(x * 2 * weight, reference, x)
    assert len(calls) == 1
    fpaudit.check(x[1:] * 2 * weight, reference, x[1:])
    assert len(calls) == 2
    settings["scale"] = 3.0
    assert not fpaudit.judge(x * 2 * weight, reference, x).passed


def test_a_branch_on_the_values_is_taken_afresh_each_time():
    def reference(x):
        return x * 2 if x.sum() > 0 else x * 3

    x = normal(8).abs()
    fpaudit.check(x * 2, reference, x)
    fpaudit.check(-x * 3, reference, -x)
