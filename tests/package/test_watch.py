"""`watch`. A dispatch mode beneath it stands in for a faulty kernel."""

import json
import os
import subprocess
import sys
import textwrap
import tracemalloc
from contextlib import nullcontext

import fpaudit
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten


class Faulty(TorchDispatchMode):
    def __init__(self, operator, spoil):
        super().__init__()
        self.operator, self.spoil = operator, spoil

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is self.operator:
            self.spoil(result)
        return result


def last_row_scaled(result):
    result[-1] *= 1.01


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.places, self.norm = nn.Embedding(9, 8), nn.LayerNorm(8)
        self.qkv, self.head = nn.Linear(8, 24, bias=False), nn.Linear(8, 5)

    def forward(self, image):
        x = self.stem(image).flatten(2).mT + self.places(torch.arange(9))
        q, k, v = self.qkv(self.norm(x)).view(-1, 9, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.dropout(mixed.transpose(1, 2).flatten(2), 0.1, self.training)
        return self.head(F.gelu(x).mean(1))


def made(dtype=torch.float32):
    torch.manual_seed(0)
    return Model().to(dtype), torch.randn(4, 3, 6, 6).to(dtype)


def train(model, image, context=None, **options):
    optimiser = torch.optim.AdamW(model.parameters(), **options)
    with context or nullcontext():
        loss = F.cross_entropy(model(image), torch.tensor([0, 4, 2, 1]))
    loss.backward()
    optimiser.step()
    return [loss, *model.state_dict().values(), *(it.grad for it in model.parameters())]


def counts(audit, operator):
    (row,) = (row for row in audit.report["operators"] if row["operator"] == operator)
    return row["calls"], row["judged"], row["failed"]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (torch.float32, {"fused": True, "context": torch.autocast("cpu")}),
        (torch.bfloat16, {"foreach": True}),
        (torch.float16, {"eps": 1e-3}),
    ],
)
def test_a_sound_training_step_is_all_judged_and_keeps_its_bits(dtype, options):
    unwatched, random_state = train(*made(dtype), **options), torch.get_rng_state()
    model, image = made(dtype)
    with fpaudit.watch(model) as audit:
        watched = train(model, image, **options)
    assert audit.passed, audit
    assert audit.report["unjudged"] == audit.report["non_finite"] == []
    assert counts(audit, "aten.convolution_backward.default") == (1, 1, 0)
    assert all(map(torch.equal, watched, unwatched))
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("autocast", [False, True])
def test_inference_mode_is_judged_by_its_parts_and_keeps_its_bits(autocast):
    model, image = made()

    def run():
        with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
            y = model.eval()(image)
            return F.cosine_similarity(y, torch.inner(image[:, 0, 0], image[0, 0, :5]))

    with fpaudit.watch(model) as audit:
        y = run()
    assert audit.passed and audit.report["unjudged"] == [], audit
    assert counts(audit, "aten.addmm.default") == (1, 1, 0)
    assert torch.equal(y, run())


def test_a_faulty_kernel_is_named_with_its_module_and_line_and_nothing_after_it_is_blamed():
    model, image = made()
    with Faulty(aten.mm.default, last_row_scaled), fpaudit.watch(model) as audit:
        model(image)
    (case,) = audit.report["cases"]
    line = Model.forward.__code__.co_firstlineno + 2
    assert not audit.passed and counts(audit, "aten.mm.default") == (1, 1, 1)
    assert (case["operator"], case["module"]) == ("aten.mm.default", "qkv")
    assert case["source"] == f"{__file__}:{line}"
    for format in ("table", "markdown", "html", "junit"):
        assert "qkv" in audit.render(format) and "aten.gelu.default" in audit.render(format)


def test_a_fault_in_the_backward_is_traced_to_the_module_of_its_forward():
    model, image = made()
    spoil = Faulty(aten.native_layer_norm_backward.default, lambda it: last_row_scaled(it[1]))
    with spoil, fpaudit.watch(model) as audit:
        model(image).square().sum().backward()
    assert [(it["module"], it["backward"]) for it in audit.report["cases"]] == [("norm", True)]


def one_step_up(result):
    result.view(-1)[0] = result.view(-1)[0].nextafter(torch.tensor(torch.inf))


@pytest.mark.parametrize(
    ("operator", "run", "spoil"),
    [
        (aten.clone.default, torch.clone, one_step_up),
        (aten.copy_.default, lambda x: torch.empty(8, 8).copy_(x.T), one_step_up),
        (aten.index.Tensor, lambda x: x[[1, 5], [2, 3]], one_step_up),
        (aten.add_.Tensor, lambda x: x.add_(x), last_row_scaled),
        (aten.mul.out, lambda x: torch.mul(x, 3, out=x), last_row_scaled),
        (aten.topk.default, lambda x: x.topk(2), lambda it: it[1].copy_(it[1].flip(1))),
    ],
)
def test_copies_gathers_and_writes_in_place_are_held_to_their_inputs(operator, run, spoil):
    with fpaudit.watch() as sound:
        run(torch.randn(8, 8))
    with Faulty(operator, spoil), fpaudit.watch() as spoilt:
        run(torch.randn(8, 8))
    assert sound.passed and counts(spoilt, str(operator)) == (1, 1, 1)


def command(*words, cwd, **variables):
    line = [sys.executable, "-m", "fpaudit", *map(str, words)]
    environment = {**os.environ, **variables}
    return subprocess.run(
        line, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )


def test_a_saved_failure_is_replayed_by_run(tmp_path):
    model, image = made(torch.bfloat16)
    with Faulty(aten.addmm.default, torch.neg_), fpaudit.watch(model, save=tmp_path) as audit:
        model(image)
    (scenario,) = tmp_path.glob("*/*.toml")
    live, replayed = (it.report["cases"][0] for it in (audit, fpaudit.run(scenario)))
    assert str(scenario) in live["rerun"]
    assert replayed["variants"][0]["verdict"] == "wrong"
    assert replayed["variants"][0]["error"] == live["variants"][0]["error"]


@torch.library.custom_op("fpaudit_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    return x * factor


def test_an_operator_with_no_definition_is_listed_until_it_is_given_one():
    def watched(definitions):
        with fpaudit.watch(definitions=definitions) as audit:
            scaled(torch.randn(8, 8), 1.5)
        return audit

    unknown = watched({})
    assert not unknown.passed and counts(unknown, "fpaudit_tests.scaled.default") == (1, 0, 0)
    assert unknown.report["unjudged"][0]["reason"] == "it has no definition"
    assert watched({scaled: lambda x, factor: factor * x}).passed
    assert watched({"fpaudit_tests::scaled": "x * factor"}).passed
    assert counts(watched({scaled: "x / factor"}), "fpaudit_tests.scaled.default") == (1, 1, 1)


@torch.library.custom_op("fpaudit_tests::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def test_autocast_still_reaches_inside_a_custom_operator():
    with torch.autocast("cpu"), fpaudit.watch():
        assert gram(torch.randn(4, 4)).dtype == torch.bfloat16


def test_compiled_code_stays_compiled_and_is_listed():
    compiled, x = torch.compile(lambda x: (x.sin() + 1).cos()), torch.randn(64)
    with fpaudit.watch() as audit:
        y = compiled(x)
    assert [it["operator"] for it in audit.report["unjudged"]] == ["compiled region"]
    assert audit.report["operators"] == [] and not audit.passed
    assert torch.equal(y, compiled(x))


def test_memory_that_was_filled_outside_the_dispatcher_is_listed():
    with fpaudit.watch() as audit:
        torch.empty(4).fill_(2)
        filled = torch.empty(4)
        filled.numpy()[:] = 2
    assert [(it["operator"], it["calls"]) for it in audit.report["unjudged"]] == [
        ("empty tensor", 1)
    ]
    assert "not judged" in str(audit).replace("\n", " ")


def test_the_first_call_to_make_an_infinity_is_named_and_a_mask_is_not():
    x = torch.tensor([1.0, 12.0], dtype=torch.float16)
    with fpaudit.watch() as audit:
        x.masked_fill(x > 2, -torch.inf).softmax(0)
        x.exp() - x.exp()
    (first,) = audit.report["non_finite"]
    assert (first["operator"], first["nan"], first["finite_inputs"]) == (
        "aten.exp.default",
        False,
        True,
    )


def test_precision_that_the_user_allowed_is_declared():
    a, b = torch.randn(2, 32, 32)

    def in_bf16(result):
        result.copy_(a.bfloat16().float() @ b.bfloat16().float())

    def watched():
        with Faulty(aten.mm.default, in_bf16), fpaudit.watch() as audit:
            a @ b
        return audit

    assert watched().report["cases"][0]["variants"][0]["verdict"] == "reduced-precision"
    torch.set_float32_matmul_precision("medium")
    try:
        audit = watched()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert audit.passed
    assert audit.report["environment"]["torch.backends.mkldnn.matmul.fp32_precision"] == "bf16"


def test_memory_does_not_grow_with_the_number_of_calls():
    x, sizes = torch.randn(2, requires_grad=True), []
    tracemalloc.start()
    with fpaudit.watch() as audit:
        for round in range(3):
            for step in range(600):
                x * (round + step / 600)
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert counts(audit, "aten.mul.Tensor") == (1800, 1800, 0)
    assert sizes[2] - sizes[1] < 50_000


SCRIPT = """
    import sys, torch
    assert __name__ == "__main__"
    print("arguments:", sys.argv[1:])
    torch.nn.Sequential(torch.nn.Linear(4, 4))(torch.randn(2, 4))
    sys.exit(int(sys.argv[1]))
"""


def test_the_command_passes_arguments_on_and_reports_even_if_the_script_fails(tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    done = command("watch", "--format", "json", "script.py", 3, "--format", "-5", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert "arguments: ['3', '--format', '-5']" in done.stderr
    assert done.returncode == 2 and not report["passed"] and "3" in report["stopped"]
    assert [(it["module"], it["judged"]) for it in report["modules"]] == [("Sequential.0", 1)]


def test_each_rank_writes_its_part_and_report_merges_them(tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    for rank in "01":
        words = ("watch", "--export", "audit.json", "script.py", 0)
        assert command(*words, cwd=tmp_path, RANK=rank, WORLD_SIZE="2").returncode == 0
    lone = command("report", "audit.rank0.json", cwd=tmp_path)
    assert lone.returncode == 2 and "1 of 2 ranks" in lone.stderr
    parts = ("report", "audit.rank0.json", "audit.rank1.json")
    merged = json.loads(command(*parts, "--format", "json", cwd=tmp_path).stdout)
    assert merged["passed"] and [it["calls"] for it in merged["operators"]] == [2]
    assert command(*parts, "--fail-on", "rounding", cwd=tmp_path).returncode == 1
