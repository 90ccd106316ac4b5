"""PyTorch's quantised products under `watch` and as references."""

import fpaudit
import pytest
import torch
import torch.nn.functional as F
from test_watch import Faulty

aten = torch.ops.aten
M, K, N = 16, 256, 80


def int8_weights(dtype):
    codes = torch.randint(-127, 128, (N, K), dtype=torch.int8)
    return torch.randn(M, K).to(dtype), codes, torch.rand(N).to(dtype)


def int4_weights(dtype):
    codes = torch.randint(0, 16, (N, K), dtype=torch.int32)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    return torch.randn(M, K).to(dtype), packed, 32, (torch.randn(K // 32, N, 2) / 8).to(dtype)


def fp8_factors():
    return torch.randn(M, K).to(torch.float8_e4m3fn), torch.randn(N, K).to(torch.float8_e4m3fn).T


def fp8_by_tensor(dtype):
    return *fp8_factors(), torch.rand(()), torch.rand(()), torch.randn(N).to(dtype), None, dtype


def fp8_by_row(dtype):
    return *fp8_factors(), torch.rand(M, 1), torch.rand(1, N), None, None, dtype


def fp8_by_recipe(dtype):
    recipe = [F.ScalingType.RowWise.value]
    rows, columns = torch.rand(M, 1), torch.rand(1, N)
    return *fp8_factors(), [rows], recipe, [], [columns], recipe, [], None, dtype


KERNELS = [
    (aten._weight_int8pack_mm.default, int8_weights),
    (aten._weight_int4pack_mm_for_cpu.default, int4_weights),
    (aten._scaled_mm.default, fp8_by_tensor),
    (aten._scaled_mm.default, fp8_by_row),
    (aten._scaled_mm_v2.default, fp8_by_recipe),
]


def last_column_scaled(result):
    result[:, -1] *= 1.1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("operator, make", KERNELS)
def test_a_quantised_kernel_passes_and_a_fault_in_it_fails(operator, make, dtype):
    torch.manual_seed(0)
    # The second round has the same shapes and other values.
    for arguments in (make(dtype), make(dtype)):
        with fpaudit.watch() as audit:
            result = operator(*arguments)
        assert audit.passed and not audit.report["unjudged"], audit
        with Faulty(operator, last_column_scaled), fpaudit.watch() as audit:
            faulty = operator(*arguments)
        assert not audit.passed

        def reference(first, rest=arguments[1:]):
            return operator(first, *rest)

        fpaudit.check(result, reference, arguments[0])
        assert fpaudit.judge(faulty, reference, arguments[0]).verdict == "wrong"


def test_pairs_of_fp4_values_lie_along_the_contiguous_axis():
    pairs = torch.tensor([[0x21, 0xF7], [0x03, 0x9C]], dtype=torch.uint8)
    values = torch.tensor([[0.5, 1, 6, -6], [1.5, 0, -2, -0.5]])
    packed = pairs.view(torch.float4_e2m1fn_x2)
    assert fpaudit.compare(packed, values).passed and fpaudit.compare(packed.T, values.T).passed
    assert not fpaudit.compare(packed, values.flip(1)).passed


def test_an_integer_product_is_judged():
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((32, K), (K, N)))
    with fpaudit.watch() as audit:
        torch._int_mm(a, b)
    assert audit.passed
    with Faulty(aten._int_mm.default, lambda y: y[3, 5].add_(1)), fpaudit.watch() as audit:
        torch._int_mm(a, b)
    assert audit.report["cases"] and not audit.passed


def test_saturating_to_fp8_is_a_convention_and_clipping_early_is_wrong():
    torch.manual_seed(0)
    (a, b), scale, fp8 = fp8_factors(), torch.tensor(16.0), torch.float8_e4m3fn
    exact = a.float() @ b.float() * scale
    for top, verdict in (448, "convention"), (240, "wrong"):
        y = exact.clamp(-top, top).to(fp8)
        assert fpaudit.judge(y, "scaled_matmul", a, b, scale, output=fp8).verdict == verdict
        assert fpaudit.judge(y, lambda x: x.to(fp8), exact).verdict == verdict


def test_short_sums_allow_no_gross_fault_beside_a_narrow_bias():
    torch.manual_seed(0)
    a, b, a_scale, b_scale, bias, *_ = arguments = fp8_by_tensor(torch.bfloat16)
    good = torch._scaled_mm(*arguments)
    for y, passes in (good, True), (good * 1.05, False):
        options = {"bias": bias, "accumulate": "tf32"}
        assert fpaudit.judge(y, "scaled_matmul", a, b, a_scale, b_scale, **options).passed == passes


def test_weights_that_were_never_quantised_fail_their_scheme():
    torch.manual_seed(0)
    x, weight = torch.randn(M, K).bfloat16(), torch.randn(N, K).bfloat16()
    judged = fpaudit.judge(F.linear(x, weight), "linear", x, weight, round_inputs="none,q8_0")
    assert judged.verdict == "wrong" and "original values" in str(judged.cause)


@pytest.mark.parametrize(
    "words, decode",
    [
        ("offsets of b are left out", lambda codes, scales, offsets: codes * scales),
        ("offsets of b are subtracted", lambda codes, scales, offsets: codes * scales - offsets),
        ("read as signed", lambda codes, s, o: ((codes ^ 8) - 8) * s + o),
        ("b and its offsets is used", lambda codes, s, o: codes * s[:, :1] + o[:, :1]),
    ],
)
def test_mistakes_with_offsets_are_named(words, decode):
    torch.manual_seed(0)
    x, codes = torch.randn(M, K), torch.randint(0, 16, (N, K), dtype=torch.int8)
    scales, offsets = torch.rand(N, K // 32), torch.randn(N, K // 32)
    y = x @ decode(codes.view(N, -1, 32), scales[..., None], offsets[..., None]).view(N, K).T
    given = {"b_scale": scales, "b_offset": offsets, "transpose_b": True}
    assert words in str(fpaudit.judge(y, "scaled_matmul", x, codes, **given).cause)


def test_one_factors_scales_on_the_wrong_axis_are_named():
    torch.manual_seed(0)
    a, b = (torch.randn(shape).to(torch.float8_e4m3fn) for shape in ((M, K), (K, M)))
    rows, columns = torch.rand(M), torch.rand(M)
    y = (a.float() @ b.float()) * (rows * columns)[:, None]
    judged = fpaudit.judge(y, "scaled_matmul", a, b, rows, columns)
    assert "of columns go to rows" in str(judged.cause)


@pytest.mark.parametrize("scheme", ["int4-g32-half", "uint4-g32"])
def test_a_quantiser_that_works_in_16_bits_passes_its_scheme(scheme):
    ao = pytest.importorskip("torchao.quantization")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(K, N, bias=False, dtype=torch.bfloat16))
    x, weight = torch.randn(M, K).bfloat16(), model[0].weight.detach().clone()
    mapping = ao.MappingType.ASYMMETRIC if "uint" in scheme else ao.MappingType.SYMMETRIC
    ao.quantize_(model, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), mapping_type=mapping))
    y = model(x).detach()
    fpaudit.check(y, "linear", x, weight, round_inputs=f"none,{scheme}")
    y[:, -1] *= 1.3
    assert not fpaudit.judge(y, "linear", x, weight, round_inputs=f"none,{scheme}")


def by_halves(weight, codes=lambda steps: steps.round()):
    """int4-g32-half, in the weight's own format."""
    blocks = weight.view(-1, 32)
    scales = blocks.abs().amax(1, keepdim=True) / 7.5
    return (codes(blocks * (1 / scales)).clamp(-8, 7) * scales).view(weight.shape)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tie_in_every_block_hides_no_fault(dtype):
    torch.manual_seed(0)
    x, weight = torch.randn(M, K).to(dtype), torch.randn(N, K).to(dtype)

    def judged(y):
        return fpaudit.judge(y, "linear", x, weight, round_inputs="none,int4-g32-half")

    sound = F.linear(x, by_halves(weight))
    assert judged(sound).verdict == ("rounding" if dtype == torch.float32 else "convention")
    assert not judged(sound * 1.03)
    assert not judged(F.linear(x, by_halves(weight, lambda steps: steps.round().clamp(max=6))))


def test_ties_that_no_usual_quantiser_predicts_leave_a_product_undecided():
    torch.manual_seed(0)
    x, weight = torch.randn(M, K), torch.randn(N, K)
    quantised = by_halves(weight, lambda steps: (steps + 1e-6 * torch.randn_like(steps)).round())
    fpaudit.check(quantised, "quantize", weight, scheme="int4-g32-half")
    y = F.linear(x, quantised)
    judged = fpaudit.judge(y, "linear", x, weight, round_inputs="none,int4-g32-half")
    assert judged.verdict == "undecided"


def test_row_scales_may_be_applied_after_the_sum_is_rounded():
    torch.manual_seed(0)
    x, weight = torch.randn(M, K).half(), torch.randn(N, K).half()
    weight[:, 0] = x[:, 0] = 6
    (a, rows), (b, columns) = (
        ((it.float() / scale).round(), scale)
        for it in (x, weight)
        for scale in [(it.abs().amax(1, keepdim=True) / 127).float()]
    )
    y = (a @ b.T * rows).half() * columns.T.half()
    fpaudit.check(y, "linear", x, weight, round_inputs="int8-row")
    assert not fpaudit.judge(y * 1.01, "linear", x, weight, round_inputs="int8-row")


def test_zero_points_may_be_summed_apart_from_the_codes():
    torch.manual_seed(0)
    x, codes = torch.randn(M, K), torch.randint(0, 16, (N, K), dtype=torch.int8)
    # A huge activation meets weights of zero, so the two sums cancel.
    x[0, 5], codes[:, 5] = 1e3, 8
    scales, zeros = torch.rand(N, 1), torch.full((N, 1), 8)
    y = (x @ codes.float().T - 8 * x.sum(1, keepdim=True)) * scales.T
    given = {"b_scale": scales, "b_zero": zeros, "transpose_b": True}
    assert "summed apart" in str(fpaudit.check(y, "scaled_matmul", x, codes, **given).cause)
    y[3] *= 1.001
    assert not fpaudit.judge(y, "scaled_matmul", x, codes, **given)
