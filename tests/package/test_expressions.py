"""Expressions as references, and Python's numbers as inputs."""

import fpaudit
import numpy as np
import pytest
import torch
from torch.nn import functional

G, U = torch.randn(2, 16, 33, generator=torch.Generator().manual_seed(3))


def test_an_expression_takes_its_inputs_by_name_in_order_or_as_keywords():
    y = functional.silu(G) * U
    fpaudit.check(y, "silu(g) * u", {"u": U, "g": G})
    fpaudit.check(y, "silu(g) * u", G, U)
    fpaudit.check(y, "silu(g) * u", g=G, u=U)
    assert fpaudit.judge(y, "silu(g) * u", U, G).verdict == "wrong"
    assert torch.equal(fpaudit.exact("g * u", G, U), G * U)


def test_a_python_number_declares_no_format():
    fpaudit.check(G * 0.1, "mul", G, 0.1)
    fpaudit.check(G * 0.1 + U, "g * scale + u", {"g": G, "u": U}, scale=0.1)
    fpaudit.check(torch.addmm(torch.tensor(1.0), G, U.T), "matmul", G, U, 1.0, transpose_b=True)
    assert fpaudit.judge(G * 0.2, "mul", G, 0.1).verdict == "wrong"


@pytest.mark.parametrize("extra", [{"scael": 2.0}, {"scael": U}])
def test_an_input_that_the_expression_lacks_is_refused(extra):
    with pytest.raises(ValueError, match="scael"):
        fpaudit.check(G + U, "g + u", {"g": G, "u": U, **extra})


def test_a_truncated_result_passes_only_once_declared():
    y = ((G * U).view(torch.int32) & -65536).view(torch.float32).bfloat16()
    assert not fpaudit.judge(y, "g * u", G, U, output="bf16")
    fpaudit.check(y, "g * u", G, U, output="bf16", rounding="toward-zero")


def test_fuzz_takes_an_expression_and_shapes_by_name():
    shapes = {"u": ("m", "n"), "g": ("m", "n")}
    fpaudit.fuzz(lambda u, g: functional.silu(g) * u, "silu(g) * u", shapes, trials=26)
    with pytest.raises(fpaudit.AuditFailure) as caught:
        fpaudit.fuzz(lambda u, g: g * g.exp() / (1 + g.exp()) * u, "silu(g) * u", shapes)
    assert np.abs(caught.value.inputs[1].numpy()).max() > 80
