"""Score `fpaudit judge` on a folder of labelled matmul results.

Usage: score_verdicts.py BINARY FOLDER [--show]

FOLDER holds safetensors files with tensors a, b and c, and labels.json, which maps each file name
to its `label` (rounding, reduced precision or unexplained) and `cause`. Exits 1 below the bar.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

PASSING = {"exact", "rounding", "convention"}


def judge(binary: str, file: Path) -> dict[str, Any]:
    command = [binary, "judge", "matmul", f"{file}:a", f"{file}:b", "--result", f"{file}:c"]
    done = subprocess.run([*command, "--format", "json", "--threads", "1"], capture_output=True, check=False)
    if done.returncode > 1:
        sys.exit(f"{file}: {done.stderr.decode()}")
    return json.loads(done.stdout)["cases"][0]["variants"][0]


def outcome(label: str, verdict: str) -> str:
    if label == "rounding":
        if verdict in ("unstable", "undecided"):
            return verdict
        return "right" if verdict in PASSING else "false alarm"
    if verdict in PASSING:
        return "missed"
    expected = "wrong" if label == "unexplained" else "reduced-precision"
    return "right" if verdict == expected else "undecided" if verdict == "undecided" else "misnamed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="list each case that is not right")
    args = parser.parse_args()
    legitimate: Counter[str] = Counter()
    faulty: Counter[str] = Counter()
    for name, case in json.loads((args.folder / "labels.json").read_text()).items():
        variant = judge(args.binary, args.folder / name)
        scored = outcome(case["label"], variant["verdict"])
        (legitimate if case["label"] == "rounding" else faulty)[scored] += 1
        if args.show and scored != "right":
            facts = " ".join(f"{case[key]:.3g}" if key == "margin" and case[key] else str(case[key]) for key in case)
            print(scored, name, facts, "->", variant["verdict"], (variant["cause"] or {}).get("summary"))
    print(f"{legitimate.total()} legitimate: {dict(legitimate)}")
    print(f"{faulty.total()} faulty: {dict(faulty)}")
    below_bar = (
        legitimate["false alarm"] > 0
        # On some processors PyTorch's bf16 flushes every step, which only a replay could show.
        or legitimate["undecided"] > 0.005 * legitimate.total()
        or legitimate["unstable"] >= 0.01 * legitimate.total()
        or faulty["missed"] > 0.01 * faulty.total()
        or faulty["undecided"] > 0.05 * faulty.total()
    )
    sys.exit(below_bar)


if __name__ == "__main__":
    main()
