"""Runs the guides that use Python, and the README's assertion.

A `text` block is what the `python` block before it prints or raises, and `...` stands for anything.
A command whose output shows `Failed` must exit with status 1.
"""

import re
import subprocess
import sys
import traceback
from importlib.metadata import metadata
from pathlib import Path

import fpaudit
import pytest
import transformers
from test_models import IDS, llama

ROOT = next(folder for folder in Path(__file__).parents if (folder / "docs").exists())


def assert_shows(shown, printed):
    excerpts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.search(".*".join(excerpts), " ".join(printed.split())), printed


def run_commands(transcript):
    for step in f"\n{transcript}".split("\n$ ")[1:]:
        command, shown = step.split("\n", 1)
        words = [sys.executable, "-m", *command.split()]
        finished = subprocess.run(words, capture_output=True, text=True, check=False)
        assert finished.returncode == int("Failed" in shown), finished
        assert_shows(shown, finished.stdout)


def run_page(page, capsys, commands=True):
    variables: dict = {}
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    assert any(language == "python" for language, _ in blocks)
    for (language, text), (after, shown) in zip(blocks, [*blocks[1:], ("", "")], strict=True):
        if language == "python" and shown.startswith("fpaudit.AuditFailure"):
            with pytest.raises(fpaudit.AuditFailure) as caught:
                exec(text, variables)  # noqa: S102
            assert_shows(shown, "".join(traceback.format_exception_only(caught.value)))
        elif language == "python":
            exec(text, variables)  # noqa: S102
            assert_shows(shown if after == "text" else "", capsys.readouterr().out)
        elif language == "console" and commands:
            run_commands(text)


@pytest.mark.parametrize("name", ["check-a-kernel.md", "compare-runs.md", "walkthrough.md"])
def test_a_guide_runs_and_prints_what_is_shown(name, monkeypatch, tmp_path, capsys):
    # A small random model stands in for the walkthrough's, so that nothing is downloaded.
    def model(_, dtype, attn_implementation):
        return llama(dtype, attn_implementation, initializer_range=0.15)

    def tokenizer(_):
        return lambda text, return_tensors: {"input_ids": IDS[:1]}

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", tokenizer)
    monkeypatch.chdir(tmp_path)
    run_page((ROOT / "docs" / name).read_text(), capsys)


def test_the_assertion_in_the_readme_raises_what_is_shown(capsys):
    # Outside a checkout, the README is the wheel's description. `cargo test` runs its commands.
    path = ROOT / "README.md"
    page = path.read_text() if path.exists() else metadata("fpaudit")["Description"]
    run_page(page, capsys, commands=False)
