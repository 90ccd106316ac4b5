"""Runs docs/walkthrough.md on a small random model, so that nothing is downloaded."""

import re
import subprocess
import sys
from pathlib import Path

import transformers
from test_models import IDS, llama


def assert_shows(shown, printed):
    excerpts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    assert re.search(".*".join(excerpts), " ".join(printed.split())), printed


def test_the_walkthrough_runs_and_prints_what_is_shown(monkeypatch, tmp_path, capsys):
    def model(_, dtype, attn_implementation):
        return llama(dtype, attn_implementation, initializer_range=0.15)

    def tokenizer(_):
        return lambda text, return_tensors: {"input_ids": IDS[:1]}

    pages = (folder / "docs/walkthrough.md" for folder in Path(__file__).parents)
    page = next(filter(Path.exists, pages)).read_text()
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", tokenizer)
    monkeypatch.chdir(tmp_path)
    variables: dict = {}
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "text", "console"}
    for language, text in blocks:
        if language == "python":
            exec(text, variables)  # noqa: S102
        elif language == "text":
            assert_shows(text, capsys.readouterr().out)
        else:
            command, shown = text.removeprefix("$ ").split("\n", 1)
            words = [sys.executable, "-m", *command.split()]
            assert_shows(
                shown, subprocess.run(words, capture_output=True, text=True, check=False).stdout
            )
