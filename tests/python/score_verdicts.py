"""Score `fpaudit judge` on a folder of labelled matmul results.

Usage: score_verdicts.py BINARY FOLDER [--show]

FOLDER holds safetensors files with tensors a, b and c, and labels.json, which maps each file name
to its `label` (rounding, reduced precision or unexplained) and `cause`. Exits 1 below the bar.

A fault is labelled where its error is 4 times that of the generator's legitimate orders. Those may
all cancel by symmetry, so each fault that passes is measured against more orders, and is listed as
`indistinct` if that margin is gone. It still counts against the bar.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (lets NumPy read bf16)
import numpy as np
from safetensors.numpy import load_file

PASSING = {"exact", "rounding", "convention"}
MARGIN = 4


def judge(binary: str, file: Path) -> dict[str, Any]:
    command = [binary, "judge", "matmul", f"{file}:a", f"{file}:b", "--result", f"{file}:c"]
    command += ["--format", "json", "--threads", "1"]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode > 1:
        sys.exit(f"{file}: {done.stderr.decode()}")
    return json.loads(done.stdout)["cases"][0]["variants"][0]


def more_orders(terms: np.ndarray) -> Iterator[np.ndarray]:
    """Sums along axis 0 in blocks of many sizes, in 1 to 16 lanes, and shuffled."""

    def in_turn(parts: np.ndarray | list[np.ndarray]) -> np.ndarray:
        return np.cumsum(parts, axis=0)[-1]

    k, rng = len(terms), np.random.default_rng(0)
    for size in np.unique(np.geomspace(2, k, 32).astype(int)):
        yield in_turn([in_turn(terms[start : start + size]) for start in range(0, k, size)])
    for lanes in range(1, min(k, 16) + 1):
        yield in_turn([in_turn(terms[lane::lanes]) for lane in range(lanes)])
    for _ in range(16):
        yield in_turn(rng.permutation(terms))


def wider_margin(file: Path) -> float:
    """The largest ratio of an element's error to the most that `more_orders` errs there."""
    a, b, c = (load_file(file)[name] for name in "abc")
    sums: Any = np.float64 if c.dtype == np.float64 else np.float32
    left, right, result = (x.astype(sums).astype(np.longdouble) for x in (a, b, c))
    exact = np.array([(row * right.T).sum(1) for row in left])
    terms = np.ascontiguousarray(a.T, sums)[:, :, None] * b.astype(sums)[:, None, :]
    errors = [abs(total - exact) for total in more_orders(terms)]
    # A narrow result is rounded once more, which is no part of the sum's error.
    last_step = 0 if c.dtype == sums else np.spacing(abs(c)).astype(sums) / 2
    excess = abs(result - exact) - last_step
    with np.errstate(all="ignore"):
        return float(np.max(excess / np.max(errors, 0), initial=0, where=excess > 0))


def outcome(label: str, verdict: str) -> str:
    if label == "rounding":
        if verdict in ("unstable", "undecided"):
            return verdict
        return "right" if verdict in PASSING else "false alarm"
    if verdict in PASSING:
        return "missed"
    expected = "wrong" if label == "unexplained" else "reduced-precision"
    return {expected: "right", "undecided": "undecided"}.get(verdict, "misnamed")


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
        if scored == "missed":
            case["wider_margin"] = wider_margin(args.folder / name)
            scored = "indistinct" if case["wider_margin"] < MARGIN else scored
        (legitimate if case["label"] == "rounding" else faulty)[scored] += 1
        if args.show and scored != "right":
            facts = (f"{fact:.3g}" if isinstance(fact, float) else fact for fact in case.values())
            cause = (variant["cause"] or {}).get("summary")
            print(scored, name, *facts, "->", variant["verdict"], cause)
    print(f"{legitimate.total()} legitimate: {dict(legitimate)}")
    print(f"{faulty.total()} faulty: {dict(faulty)}")
    below_bar = (
        legitimate["false alarm"] > 0
        # On some processors PyTorch's bf16 flushes every step, which only a replay could show.
        or legitimate["undecided"] > 0.005 * legitimate.total()
        or legitimate["unstable"] >= 0.01 * legitimate.total()
        or faulty["missed"] + faulty["indistinct"] > 0.01 * faulty.total()
        or faulty["undecided"] > 0.05 * faulty.total()
    )
    sys.exit(below_bar)


if __name__ == "__main__":
    main()
