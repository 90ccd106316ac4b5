"""Scores `fpaudit judge` on the cases that generate.py wrote, beside two checks in common use.

A sound result that is `undecided` does not pass, so it counts as a false alarm too.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PASSING = {"exact", "rounding", "convention"}
FAULTS = ("plain", "subtle")
# The checks that generate.py ran on each result.
RIVALS = {"assert_close": "assert_close", "twice_eager": "twice eager's"}
HEADINGS = {
    "stock": "alarms: stock",
    "other": "other sound",
    "plain": "passed: plain",
    "subtle": "subtle",
    "truncated": "trunc. named",
    "named": "cause named",
    "undecided": "undecided",
    "misnamed": "wrong verdict",
    "refused": "refused",
    "forms": "forms differ",
}
TARGETS = {
    "stock": ("no false alarm on stock libraries", lambda share: share == 0),
    "other": ("under 0.5% false alarms on other sound algorithms", lambda share: share < 0.005),
    "plain": ("under 0.5% of plain faults passed", lambda share: share < 0.005),
    "subtle": ("under 40% of subtle faults passed", lambda share: share < 0.4),
    "truncated": ("truncated outputs named 9 times in 10", lambda share: share >= 0.9),
    "named": ("80% of quantised kernels' usual mistakes named", lambda share: share >= 0.8),
    "undecided": ("under 2% undecided", lambda share: share < 0.02),
    "refused": ("nothing refused", lambda share: share == 0),
    # A named layer knows formulas and mistakes that its spelled-out form does not.
    "forms": ("under 2% of equivalent forms differ", lambda share: share < 0.02),
}


def command(args, case, form, results):
    at = f"{args.folder / case['file']}:{form['prefix']}"
    is_named = form["op"].isidentifier() and case["family"] != "quantised"
    inputs = [at + name if is_named else f"{name}={at}{name}" for name in form["inputs"]]
    given = [word for result in results for word in ("--result", f"{at}y.{result['name']}")]
    return [args.binary, "judge", form["op"], *inputs, *form["flags"], *results[0]["flags"], *given]


def judge(args, case, form, results):
    """Each result's verdict and cause. `refused` stands for no verdict, whatever the reason."""
    line = [*command(args, case, form, results), "--format=json", "--threads=1"]
    try:
        done = subprocess.run(
            line, capture_output=True, text=True, timeout=args.timeout, check=False
        )
    except subprocess.TimeoutExpired:
        return [("refused", f"no answer in {args.timeout} s")] * len(results)
    if not done.stdout or done.returncode not in (0, 1, 2):
        return [("refused", f"exit {done.returncode}: {' '.join(done.stderr.split())}")] * len(
            results
        )
    return [
        (
            it.get("verdict") or "refused",
            (it.get("cause") or {}).get("summary") or it.get("reason") or "",
        )
        for it in json.loads(done.stdout)["cases"][0]["variants"]
    ]


def judge_case(args, case):
    """For each form, the answers by the results' names. Also the seconds that all that took."""
    start, answers = time.monotonic(), []
    for form in case["forms"]:
        groups = defaultdict(list)
        for result in case["results"]:
            if result["name"] in form["results"]:
                groups[tuple(result["flags"])].append(result)
        answers.append(
            {
                result["name"]: answer
                for results in groups.values()
                for result, answer in zip(results, judge(args, case, form, results), strict=True)
            }
        )
    return answers, time.monotonic() - start


def outcomes(result, verdict):
    """The columns in which a result is counted, each with whether it adds to that column's score."""
    label, is_right = result["label"], verdict in result["verdicts"]
    if verdict == "refused":
        return {"refused": True}
    columns = {"refused": False, "undecided": verdict == "undecided"}
    if label == "truncated":
        return columns | {label: is_right}
    if label not in FAULTS:
        return columns | {label: not is_right}
    is_misnamed = not is_right and verdict not in (*PASSING, "undecided")
    return columns | {label: verdict in PASSING, "misnamed": is_misnamed}


class Scores:
    def __init__(self):
        self.hits: dict = defaultdict(Counter)
        self.counts: dict = defaultdict(Counter)

    def add(self, rows, columns):
        for row in rows:
            self.counts[row].update(columns.keys())
            self.hits[row].update(column for column, is_hit in columns.items() if is_hit)

    def table(self, rows):
        lines = [["", *HEADINGS.values()]]
        for row in rows:
            counts, hits = self.counts[row], self.hits[row]
            lines.append(
                [row, *(f"{hits[it]}/{counts[it]}" if counts[it] else "-" for it in HEADINGS)]
            )
            if row == "total":
                lines.append(
                    ["", *(f"{hits[it] / counts[it]:.2%}" if counts[it] else "" for it in HEADINGS)]
                )
        widths = [max(map(len, column)) for column in zip(*lines)]
        return "\n".join(
            "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])
            for line in lines
        )

    def missed_targets(self):
        counts, hits = self.counts["total"], self.hits["total"]
        return [
            words
            for it, (words, is_met) in TARGETS.items()
            if counts[it] and not is_met(hits[it] / counts[it])
        ]


def score_case(args, case, answers, scores):
    """Adds a case to the scores, and yields a line for each miss."""

    def line(miss, number, result):
        verdict, cause = answers[number][result["name"]]
        rerun = shlex.join(command(args, case, case["forms"][number], [result]))
        return f"{miss}: {case['name']} {result['name']} [{result['label']}]: {verdict}: {cause[:160]}  $ {rerun}"

    rows = case["family"], "total"
    for result in case["results"]:
        name, label = result["name"], result["label"]
        verdicts = {number: it[name][0] for number, it in enumerate(answers) if name in it}
        verdict = verdicts.pop(0)
        scores.add(rows, outcomes(result, verdict))
        if verdict not in result["verdicts"]:
            names = {"stock": "false-alarm", "other": "false-alarm", "truncated": "unnamed"}
            miss = (
                "passed"
                if verdict in PASSING
                else "undecided"
                if verdict == "undecided"
                else "misnamed"
            )
            yield line("refused" if verdict == "refused" else names.get(label, miss), 0, result)
        if verdict == "refused":
            continue
        if result.get("words"):
            is_named = bool(re.search(result["words"], answers[0][name][1]))
            scores.add(rows, {"named": is_named})
            if not is_named:
                yield line(f"unnamed ({result['words']})", 0, result)
        for rival, row in RIVALS.items():
            # They cannot name anything, and know nothing of what a result declares.
            if label != "truncated" and not result["flags"] and rival in result:
                scores.add([row], {label: result[rival] == (label in FAULTS)})
        for number, other in verdicts.items():
            scores.add(
                rows,
                {"refused": True}
                if other == "refused"
                else {"refused": False, "forms": other != verdict},
            )
            if other != verdict:
                yield line(
                    "refused" if other == "refused" else f"form-differs (from {verdict})",
                    number,
                    result,
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--only", metavar="REGEX", default="", help="of FAMILY/KIND.FORMAT.DATA.N")
    parser.add_argument("--show", action="store_true", help="list each miss, and the slowest cases")
    parser.add_argument("--gate", action="store_true", help="exit 1 unless every target is met")
    parser.add_argument("--jobs", type=int, default=1, help="cases to judge at once")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one command")
    args = parser.parse_args()
    cases = json.loads((args.folder / "index.json").read_text())["cases"]
    cases = [case for case in cases if re.search(args.only, f"{case['family']}/{case['name']}")]
    if not cases:
        parser.error(f"no case matches {args.only}")
    scores, seconds = Scores(), Counter[str]()
    with ThreadPoolExecutor(args.jobs) as pool:
        for case, (answers, taken) in zip(cases, pool.map(lambda it: judge_case(args, it), cases)):
            seconds[case["name"]] = taken
            for miss in score_case(args, case, answers, scores):
                if args.show:
                    print(miss, flush=True)
    if args.show:
        print(
            "slowest:", ", ".join(f"{name} {taken:.1f} s" for name, taken in seconds.most_common(8))
        )
    print(
        scores.table([*dict.fromkeys(case["family"] for case in cases), "total", *RIVALS.values()])
    )
    print(f"{len(cases)} cases judged in {sum(seconds.values()):.0f} s")
    missed = scores.missed_targets()
    for words in missed:
        print("target missed:", words)
    sys.exit(args.gate and bool(missed))


if __name__ == "__main__":
    main()
