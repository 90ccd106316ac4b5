"""Scores `fpaudit judge` on the labelled cases of the layer operations.

    python tests/python/score_layers.py target/release/fpaudit --seed 2

Fails on any false alarm, or if over 2% of the detectable faults pass.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from layer_cases import DATA, DTYPES, MAKERS, make
from safetensors.torch import save_file

PASSING = ("exact", "rounding", "convention")


def judge(binary, case, results, folder):
    file = Path(folder) / "case.safetensors"
    save_file({name: x.contiguous().clone() for name, x in (case.inputs | results).items()}, file)
    command = [binary, "judge", case.op, *(f"{file}:{name}" for name in case.inputs)]
    command += [*map(str, case.flags), "--format=json", "--threads=1"]
    command += [f"--result={file}:{name}" for name in results]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"{command}: {done.stderr}")
    return {variant["name"]: variant for variant in json.loads(done.stdout)["cases"][0]["variants"]}


def errors(result, truth):
    """Infinite where only one of the two is finite in the result's format."""
    is_lost = ~result.isfinite() & truth.to(result.dtype).isfinite()
    return (result.double() - truth).abs().nan_to_num(0, 0).masked_fill(is_lost, torch.inf)


def is_broken(result, truth):
    """Whether a library overflowed or lost half its digits, which `unstable` is there to say."""
    truth = truth.where(truth.to(result.dtype).isfinite(), torch.nan)
    size = truth.nan_to_num(0).norm()
    return errors(result, truth).norm() > size * (torch.finfo(result.dtype).eps / 2) ** 0.5


def noise(case, truth):
    """For each element the largest legitimate error, raised to the median and to a rounding."""
    each = [errors(result, truth).nan_to_num(0, 0) for result in case.legitimate.values()]
    largest, limits = torch.stack(each).amax(0), torch.finfo(case.legitimate["torch"].dtype)
    rounding = (truth.abs().nan_to_num(0, 0) + limits.tiny) * limits.eps
    return torch.maximum(largest.clamp(min=largest.median()), rounding)


def score(binary, key, folder, tally):
    case, truth = make(*key)
    level = noise(case, truth)
    margins = {name: (errors(fault[0], truth) / level).max() for name, fault in case.faults.items()}
    faults = {name: fault for name, fault in case.faults.items() if margins[name] >= 4}
    if "one-pass" in faults and not is_broken(faults["one-pass"][0], truth):
        case.legitimate["one-pass"] = faults.pop("one-pass")[0]
    results = case.legitimate | {name: fault[0] for name, fault in faults.items()}
    for name, variant in judge(binary, case, results, folder).items():
        verdict, cause = variant["verdict"], (variant["cause"] or {}).get("summary", "")
        if name in faults:
            _, expected, word = faults[name]
            named = verdict == expected and word in cause
            outcome = "missed" if verdict in PASSING else "named" if named else "caught"
        elif verdict == "unstable" and is_broken(results[name], truth):
            outcome = "rightly unstable"
        else:
            outcome = "passed" if verdict in PASSING else "false alarm"
        tally[outcome] += 1
        if outcome not in ("passed", "named"):
            margin = f" (margin {margins[name]:.3g})" if name in faults else ""
            print(f"{outcome}: {' '.join(map(str, key))} {name}{margin}: {verdict}: {cause[:90]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("--op", nargs="+", default=list(MAKERS))
    parser.add_argument("--data", nargs="+", default=DATA)
    parser.add_argument("--dtype", nargs="+", default=list(DTYPES))
    options, tally = parser.parse_args(), Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for key in itertools.product(options.op, options.data, options.dtype, options.seed):
            score(options.binary, key, folder, tally)
    print(dict(tally))
    faults = tally["missed"] + tally["named"] + tally["caught"]
    sys.exit(tally["false alarm"] > 0 or tally["missed"] > 0.02 * faults)


if __name__ == "__main__":
    main()
