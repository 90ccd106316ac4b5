"""`judge`, `check`, `exact`, `compare` and `run`, and what they return."""

import json
import pickle
import subprocess
import sys
from fractions import Fraction
from xml.etree import ElementTree

import fpaudit
import numpy as np
import pytest
import torch

RANDOM = np.random.default_rng(2)
A, B = (
    RANDOM.normal(size=(24, 40)).astype(np.float32),
    RANDOM.normal(size=(40, 16)).astype(np.float32),
)
SHORT = A[:, :-1] @ B[:-1]


def running_sum(a, b):
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for k in range(len(b)):
        total += a[:, k, None] * b[k]
    return total


def test_a_sound_product_passes_and_its_recipe_is_named_when_asked_for():
    judgement = fpaudit.check(running_sum(A, B), "matmul", A, B)
    assert judgement and (judgement.verdict, judgement.basis) == ("rounding", "proven")
    assert "one running sum" in str(judgement.cause)
    assert judgement.report["cases"][0]["variants"][0]["cause"]["matched"] == 1


def test_a_check_keeps_its_verdict_when_the_arrays_change_afterwards(monkeypatch):
    # Where a report is being gathered, the cause is searched for at once.
    for module in "_judge", "_audit":
        monkeypatch.setattr(f"fpaudit.{module}.listeners", [])
    a = A.copy()
    judgement = fpaudit.check(running_sum(a, B), "matmul", a, B)
    a += 1
    assert judgement.report["passed"] and "arrays changed" in str(judgement)


def test_a_dropped_term_raises_with_the_verdict_and_the_inputs():
    with pytest.raises(fpaudit.AuditFailure, match="wrong") as caught:
        fpaudit.check(SHORT, "matmul", A, B)
    assert caught.value.inputs[0] is A
    assert caught.value.judgement.verdict == "wrong"
    assert pickle.loads(pickle.dumps(caught.value)).judgement.cause == caught.value.judgement.cause
    assert not fpaudit.judge(SHORT, "matmul", A, B)


def test_the_report_is_the_one_that_the_command_prints(tmp_path):
    for name, array in {"a": A, "b": B, "result": SHORT}.items():
        np.save(tmp_path / name, array)
    files = [tmp_path / "a.npy", tmp_path / "b.npy", "--result", tmp_path / "result.npy"]
    command = [sys.executable, "-m", "fpaudit", "judge", "matmul", *files, "--format", "json"]
    done = subprocess.run(command, capture_output=True, check=False)
    assert done.returncode == 1
    assert json.loads(done.stdout) == fpaudit.judge(SHORT, "matmul", A, B).report


def test_inputs_come_in_order_by_name_or_as_keywords():
    c = np.ones((24, 16), np.float32)
    y = 2 * (A @ B) + c
    fpaudit.check(y, "matmul", A, B.T, c, transpose_b=True, alpha=np.float32(2))
    fpaudit.check(y, "matmul", {"c": c, "b": B, "a": A}, alpha=2)
    fpaudit.check(y, "matmul", A, B, c=c, alpha=2.0)
    assert not fpaudit.judge(y, "matmul", A, B, None, alpha=2)


def test_a_narrow_result_passes_only_once_declared_and_the_advice_is_in_python():
    y = torch.from_numpy(A @ B).bfloat16()
    judgement = fpaudit.judge(y, "matmul", A, B)
    assert judgement.verdict == "reduced-precision" and 'output="bf16"' in str(judgement)
    fpaudit.check(y, "matmul", A, B, output=torch.bfloat16)
    fpaudit.check(y, "matmul", A, B, expect="reduced-precision")


def test_values_and_indices_are_judged_together():
    x = torch.from_numpy(A)
    values, indices = x.topk(3)
    assert fpaudit.check(x.topk(3), "topk", x, k=3).verdict == "exact"
    assert fpaudit.judge((values, indices.flip(1)), "topk", x, k=3).verdict == "wrong"


def test_an_empty_result_does_not_pass():
    with pytest.raises(AssertionError, match="nothing checked"):
        fpaudit.check(A[:0] @ B, "matmul", A[:0], B)


@pytest.mark.parametrize(
    "arguments, options, error, cause",
    [
        (("matmul", A), {}, ValueError, "b is missing"),
        (("matmul", A, B, SHORT, A), {}, ValueError, "one too many"),
        (("matmul", {"a": A, "w": B}), {}, ValueError, "no input `w`"),
        (("matmul", A, B), {"a": A}, ValueError, "given twice"),
        (("matmul", A, A), {}, ValueError, r"\[24, 40\]"),
        (("matmul", A[1:], B), {}, ValueError, "shape mismatch"),
        (("matmul", A, B), {"transpose": True}, ValueError, "did you mean"),
        (("matmul", A, B), {"alpha": "two"}, ValueError, "alpha"),
        (("matmul", A, B), {"alpha": {}}, TypeError, "alpha"),
        (("matmul", A, B), {"dtype": "bf16"}, ValueError, "bf16 cannot hold"),
        (("matmul", A, B), {"output": "f33"}, ValueError, "f33"),
        (("matmul", A, B), {"expect": []}, ValueError, "no verdict"),
        ((SHORT,), {}, TypeError, "fpaudit.compare"),
    ],
)
def test_bad_arguments_raise_with_the_cause(arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        fpaudit.check(SHORT, *arguments, **options)


def test_exact_agrees_with_rational_arithmetic():
    a, b = RANDOM.normal(size=(3, 30)), RANDOM.normal(size=(30, 2))
    expected = [
        [float(sum(Fraction(x) * Fraction(y) for x, y in zip(row, column))) for column in b.T]
        for row in a
    ]
    assert fpaudit.exact("matmul", a, b).tolist() == expected


def test_exact_gives_arrays_of_the_library_and_format_of_its_inputs():
    x = torch.tensor([[256.0, 1.0, 1.0]], dtype=torch.bfloat16)
    total = fpaudit.exact("sum", x)
    assert (total.dtype, total.item()) == (torch.bfloat16, 258)
    values, indices = fpaudit.exact("topk", x, k=1)
    assert (values.tolist(), indices.tolist()) == ([[256]], [[0]])
    assert fpaudit.exact("sum", A, output="bf16").dtype.name == "bfloat16"


def test_compare_agrees_with_numpy_and_matches_dicts_by_name():
    near = A * np.float32(1 + 1e-6)
    diff = fpaudit.compare(near, A).report["cases"][0]["pairs"][0]["diff"]
    assert (diff["differing"], diff["max_abs"]) == ((near != A).sum(), np.abs(near - A).max())
    assert fpaudit.compare(near, A, rtol=1e-5) and not fpaudit.compare(near, A, rtol=1e-7)
    audit = fpaudit.compare({"w": near, "b": B}, {"b": B, "w": A}, reference={"w": A.astype(float)})
    assert {case["name"]: case["passed"] for case in audit.report["cases"]} == {
        "b": True,
        "w": False,
    }
    assert audit.report["cases"][1]["pairs"][0]["nearer"] == "right"
    with pytest.raises(ValueError, match="tolerance"):
        fpaudit.compare(A, A, atol=-1)


def test_run_takes_built_ins_and_files_and_runs_no_command_unasked(tmp_path):
    assert fpaudit.run("associativity").report["cases"][0]["pairs"][0]["nearer"] == "right-to-left"
    scenario = tmp_path / "mine.toml"
    scenario.write_text('op = "sum"\ninputs.x.values = [1, 2]\nvariants.mine.command = ["true"]\n')
    with pytest.raises(ValueError, match="would run"):
        fpaudit.run(scenario)
    assert fpaudit.run(scenario, set="variants.mine={}").passed


def test_reports_merge_and_render_in_every_format(tmp_path):
    good = fpaudit.judge(A @ B, "matmul", A, B, name="<good>")
    merged = fpaudit.Audit.merge([good, fpaudit.judge(SHORT, "matmul", A, B, name="bad").report])
    assert not merged and [case["name"] for case in merged.report["cases"]] == ["<good>", "bad"]
    merged.save(tmp_path / "all.xml")
    assert len(ElementTree.parse(tmp_path / "all.xml").findall(".//failure")) == 1
    assert "&amp;" in merged._repr_html_() and "<good>" not in merged._repr_html_()
    with pytest.raises(ValueError, match="did you mean `markdown`"):
        merged.render("markdwon")


def test_a_scalar_keyword_may_be_an_input():
    a, b = np.arange(6, dtype=np.int8).reshape(2, 3), np.arange(12, dtype=np.int8).reshape(3, 4)
    half = np.float32(0.5)
    result = (a @ b).astype(np.float32) / 4
    fpaudit.check(result, "scaled_matmul", a=a, b=b, a_scale=half, b_scale=half)
    assert not fpaudit.judge(2 * result, "scaled_matmul", a=a, b=b, a_scale=half, b_scale=half).passed


def test_a_term_that_the_last_rounding_absorbs_is_no_pattern():
    x = (torch.randn(110592, generator=torch.Generator().manual_seed(0)).abs() * 3e-5).bfloat16()
    fpaudit.check(x + torch.tensor(1e-8).bfloat16(), "x + 1e-8", x=x)
    assert not fpaudit.judge((x.double() * 0.999 + 1e-8).bfloat16(), "x + 1e-8", x=x).passed
