"""Times odd cases beside a well-behaved neighbour with about as much work, on one thread.

    python tests/bench/cliffs.py target/release/fpaudit [PATTERN] [--against OTHER_BUILD]

A case is `fpaudit exact`, or `fpaudit run` with one variant. `job` is the CPU time of the whole
process and `variant` that of the recipe alone; each ratio is to the first case of the family.
The peak memory has a floor of this script's own. Exits with 1 if a job takes over ten times its
neighbour's time, or if the other build gives other bits.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
CLIFF = 10.0
MILLION = 1 << 20
TYPES: dict[str, Any] = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
DATA = [
    "wide",
    "constant",
    "zero",
    "mostly-zero",
    "subnormal",
    "nan",
    "some-inf",
    "ties",
]
CANCELLING = ["cancelling", "nearly-cancelling", "wide-cancelling"]
NUMPY = "halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))"
TORCH = "lanes(8, inner=lanes(4, inner=cascade, tail=first), tail=before)"
ORDERS = [
    "pairwise",
    "fold",
    "kahan",
    "reversed",
    "shuffle(1)",
    "lanes(8)",
    "warp",
    "cascade",
]
ORDERS += [
    "blocks(2)",
    "blocks(64)",
    "split-k(4)",
    "fused(4)",
    "wide(16)",
    NUMPY,
    TORCH,
]
ARITHMETICS: list[dict[str, Any]] = [
    {"fma": True},
    {"rounding": "toward-zero"},
    {"rounding": "down", "fma": True},
    {"subnormals": "flush"},
    {"accumulate": "f64"},
    {"accumulate": "f16"},
    {"accumulate": "bf16", "fma": True},
    {"accumulate": "bf16", "order": "kahan"},
    {"round_inputs": "tf32"},
    {"order": "split-k(4)", "partials": "f16"},
    {"order": "blocks(4)", "combine_in": "f64"},
    {"order": "warp", "partials": "bf16"},
]


@dataclass(frozen=True)
class Case:
    """An operation on generated inputs. Without a recipe, its exact result is what is timed."""

    op: str
    shapes: dict[str, Shape]
    parameters: dict[str, Any] = field(default_factory=dict)
    dtype: str = "f32"
    data: str = "normal"
    recipe: dict[str, Any] | None = None

    def __str__(self) -> str:
        shapes = ("x".join(map(str, shape)) for shape in self.shapes.values())
        keys = (
            f"{key}={x}"
            for key, x in {**self.parameters, **(self.recipe or {})}.items()
        )
        text = " ".join([self.op, *shapes, self.dtype, self.data, *keys])
        return text.replace(NUMPY, "numpy's").replace(TORCH, "torch's")


@dataclass(frozen=True)
class Cost:
    job: float
    variant: float | None
    megabytes: float
    digest: str


def matmul(m: int, k: int, n: int, batch: Shape = ()) -> Case:
    return Case("matmul", {"a": (*batch, m, k), "b": (*batch, k, n)})


def dot(k: int) -> Case:
    return Case("dot", {"a": (k,), "b": (k,)})


def of_x(op: str, *shape: int, **parameters: Any) -> Case:
    return Case(op, {"x": shape}, parameters)


def attention(
    heads: int, queries: int, keys: int, width: int, **parameters: Any
) -> Case:
    own = (heads, keys, width)
    return Case(
        "attention", {"q": (heads, queries, width), "k": own, "v": own}, parameters
    )


def conv(x: Shape, weight: Shape, **parameters: Any) -> Case:
    return Case("conv2d", {"x": x, "weight": weight}, parameters)


def scatter(places: int) -> Case:
    return Case(
        "scatter_add",
        {"x": (places,), "index": (MILLION // 2,), "src": (MILLION // 2,)},
    )


def shape_families() -> Iterator[list[Case]]:
    yield [
        matmul(256, 256, 256),
        matmul(32, 16384, 32),
        matmul(8192, 64, 32),
        matmul(32, 64, 8192),
    ]
    yield [matmul(1024, 16, 1024), matmul(1024, 1, 1024), matmul(MILLION // 2, 2, 2)]
    thin = [
        matmul(1, 1024, 2048),
        matmul(2, MILLION // 2, 2),
        matmul(8, MILLION // 8, 8),
    ]
    tiny = [matmul(n, n, n, (MILLION // n**2,)) for n in (2, 3, 4, 8, 16)]
    yield [
        matmul(2048, 1024, 1),
        *thin,
        *tiny,
        matmul(1, 8, 1, (MILLION // 8,)),
        dot(MILLION),
    ]
    yield [matmul(2048, 10240, 1), dot(10 * MILLION)]
    sums = [
        (2048, 1024),
        (MILLION, 2),
        (2, MILLION),
        (128, 128, 128),
        (MILLION // 2, 2, 2),
    ]
    yield [
        *(of_x("sum", *shape, axis=axis) for shape in sums for axis in (1, 0)),
        of_x("sum", 2 * MILLION),
        of_x("mean", 2048, 1024, axis=1),
    ]
    rows = [(512, 1024), (MILLION // 4, 2), (MILLION // 32, 16), (1, MILLION // 2)]
    for op in ("softmax", "log_softmax", "cumsum", "var", "std"):
        columns = [of_x(op, *shape, axis=0) for shape in rows[:2]]
        yield [*(of_x(op, *shape, axis=1) for shape in rows), *columns]
    for op in ("layer_norm", "rms_norm"):
        yield [of_x(op, *shape) for shape in rows]
    yield [attention(4, 256, 256, 64), attention(4, 256, 256, 64, causal=True)]
    yield [
        attention(32, 64, 64, 64),
        attention(4, 1, 2048, 64),
        attention(2048, 8, 8, 8),
    ]
    yield [
        conv((4, 16, 64, 64), (16, 16, 3, 3), padding=1),
        conv((4, 16, 64, 64), (16, 1, 3, 3), padding=1, groups=16),
        conv((4, 256, 16, 16), (256, 1, 7, 7), padding=3, groups=256),
        conv((4, 16, 64, 64), (16, 16, 1, 1)),
        conv((1, 1, 512, 512), (1, 1, 5, 5)),
        conv((1, 4, 1, 65536), (4, 4, 1, 9)),
        conv((4096, 16, 3, 3), (64, 16, 3, 3)),
    ]
    yield [scatter(4096), scatter(1), scatter(MILLION // 2)]


def usual_cases() -> Iterator[Case]:
    yield from (matmul(384, 384, 384), dot(MILLION), of_x("sum", 1024, 1024, axis=0))
    yield from (
        of_x(op, 256, 1024, axis=1)
        for op in ("softmax", "log_softmax", "cumsum", "var")
    )
    yield from (of_x(op, 256, 1024) for op in ("layer_norm", "exp", "log", "tanh"))
    yield from (
        attention(2, 256, 256, 64),
        conv((2, 16, 64, 64), (16, 16, 3, 3)),
        scatter(4096),
    )


def recipe_families() -> Iterator[tuple[Case, list[dict[str, Any]]]]:
    every = [*({"order": order} for order in ORDERS), *ARITHMETICS]
    cores = [{"tensor_core": gpu} for gpu in ("v100", "a100", "ada", "h100", "b200")]
    products = [matmul(256, 256, 256), matmul(1024, 1024, 1), dot(MILLION)]
    for case in (
        *products,
        matmul(4, 4, 4, (MILLION // 32,)),
        matmul(8, MILLION // 16, 8),
    ):
        yield case, every
        yield replace(case, dtype="f16"), cores
        yield (
            replace(case, dtype="e4m3"),
            [{**core, "output": "f32"} for core in cores[2:]],
        )
        yield replace(case, dtype="f64"), ARITHMETICS[:4]
    yield of_x("sum", MILLION), [recipe for recipe in every if "fma" not in recipe]
    formulas = {
        "softmax": ["naive", "online"],
        "var": ["one-pass", "welford"],
        "cumsum": ["brent-kung", "sklansky"],
    }
    others = [{"intermediate": "bf16"}, {"rounding": "up"}]
    for op, names in formulas.items():
        own = [*({"formula": name} for name in names), {"order": "lanes(32)"}, *others]
        for shape in ((256, 1024), (1, MILLION // 4)):
            yield of_x(op, *shape, axis=1), own
    tiled = [{"formula": "tiled"}, {"formula": "eager"}, *others]
    for case in (attention(2, 256, 256, 64), attention(2, 1, 4096, 64)):
        yield case, tiled


def families() -> Iterator[tuple[str, list[Case]]]:
    recipes: dict[str, dict[str, Any] | None] = {"exact": None, "run": {}}
    for command, recipe in recipes.items():
        for cases in shape_families():
            yield f"{command} shapes", [replace(case, recipe=recipe) for case in cases]
        for usual in usual_cases():
            case = replace(usual, recipe=recipe)
            yield (
                f"{command} formats",
                [case, *(replace(case, dtype=name) for name in TYPES)],
            )
            for dtype in ("f32", "f64"):
                kinds = ["normal", *DATA, *CANCELLING]
                yield (
                    f"{command} data",
                    [replace(case, dtype=dtype, data=kind) for kind in kinds],
                )
    for case, own in recipe_families():
        yield "run recipes", [replace(case, recipe=recipe) for recipe in [{}, *own]]


def draw(case: Case, name: str) -> NDArray[Any]:
    shape, limits = case.shapes[name], ml_dtypes.finfo(TYPES[case.dtype])
    random = np.random.default_rng(list(case.shapes).index(name))
    if name == "index":
        return random.integers(case.shapes["x"][0], size=shape)
    x = random.standard_normal(shape)
    if case.data.startswith("wide"):
        x *= np.exp2(random.uniform(-30, 30, shape))
    if case.data.endswith("cancelling"):
        is_right = name == "b"
        terms = np.moveaxis(x, 0 if is_right else case.parameters.get("axis", -1), 0)
        half, noise = (
            len(terms) // 2,
            4 * float(limits.eps) * case.data.startswith("nearly"),
        )
        terms[half : 2 * half] = terms[:half] * (1 + noise * terms[half : 2 * half])
        terms[half : 2 * half] *= 1 if is_right else -1
    match case.data:
        case "constant" | "zero" | "nan":
            x.fill({"constant": 0.1, "zero": 0.0, "nan": np.nan}[case.data])
        case "mostly-zero":
            x *= random.random(shape) < 0.03
        case "subnormal":
            x *= float(limits.smallest_normal) / 8
        case "some-inf":
            x[random.random(shape) < 0.002] = np.inf
        case "ties":
            x = np.round(x) + np.round(x[::-1] / 3) * float(limits.eps)
    rounded = (np.abs(x) if case.op == "log" else x).astype(TYPES[case.dtype])
    if case.dtype == "tf32":
        rounded.view(np.uint32)[...] &= 0xFFFFE000
    return rounded if case.dtype in ("f64", "f16") else rounded.astype(np.float32)


def write_inputs(case: Case, folder: Path) -> None:
    for name in case.shapes:
        np.save(folder / f"{name}.npy", draw(case, name))


def arguments(case: Case, folder: Path) -> list[str]:
    if case.recipe is None:
        flags = (
            f"--{key}" if x is True else f"--{key}={x}"
            for key, x in case.parameters.items()
        )
        files = (f"{name}.npy" for name in case.shapes)
        return [
            "exact",
            case.op,
            *files,
            *flags,
            f"--dtype={case.dtype}",
            "--out=out.npy",
        ]
    keys = {"op": case.op, "dtype": case.dtype, **case.parameters}
    keys |= {f"inputs.{name}.file": f"{name}.npy" for name in case.shapes}
    keys |= {
        f"variants.it.{key}": x for key, x in {"backend": "cpu", **case.recipe}.items()
    }
    lines = (f"{key} = {json.dumps(x)}\n" for key, x in keys.items())
    (folder / "case.toml").write_text("".join(lines))
    return ["run", "case.toml", "--export=out.json"]


def measure(binary: Path, case: Case, folder: Path) -> Cost:
    command = [str(binary), *arguments(case, folder), "--threads=1"]
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        said = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    wall, job = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise RuntimeError(f"{case}: {said}")
    megabytes = usage.ru_maxrss / 1024
    if case.recipe is None:
        with (folder / "out.npy").open("rb") as file:
            return Cost(
                job, None, megabytes, hashlib.file_digest(file, "sha1").hexdigest()
            )
    variant = json.loads((folder / "out.json").read_text())["cases"][0]["variants"][0]
    # The report has wall time, which other work on the machine stretches as it does the job's.
    seconds = variant["timing"]["median_seconds"] * min(1.0, job / wall)
    return Cost(job, seconds, megabytes, variant["digest"])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary", type=Path, help="a release build of fpaudit")
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regex on 'FAMILY: CASE'"
    )
    parser.add_argument(
        "--against", type=Path, help="another build, to compare bits and time"
    )
    parser.add_argument(
        "--above", type=float, default=0.0, help="hide cases below this ratio"
    )
    options = parser.parse_args()
    print(f"{'job ms':>8} {'ratio':>6} {'variant':>8} {'ratio':>6} {'MB':>5}")
    failed, written = False, None
    # Inputs are made in another process, as a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as writer:
        folder = Path(name)
        for family, (neighbour, *others) in families():
            chosen = [
                x
                for x in (neighbour, *others)
                if re.search(options.pattern, f"{family}: {x}")
            ]
            usual = None
            for case in chosen and [neighbour, *(x for x in chosen if x != neighbour)]:
                if written != (written := replace(case, recipe=None)):
                    writer.submit(write_inputs, case, folder).result()
                cost = measure(options.binary.resolve(), case, folder)
                usual = usual or cost
                ratio = cost.job / usual.job
                own = (cost.variant or 0.0) / (usual.variant or 1.0)
                variant = (
                    f"{1e3 * cost.variant:8.1f} {own:6.1f}" if cost.variant else ""
                )
                notes = ["CLIFF"] if ratio > CLIFF else []
                if options.against:
                    other = measure(options.against.resolve(), case, folder)
                    variant = f"{variant:15} (other {1e3 * other.job:6.1f})"
                    notes += ["OTHER BITS"] if other.digest != cost.digest else []
                failed |= bool(notes)
                if case is neighbour or notes or max(ratio, own) >= options.above:
                    label = f"{family}:" if case is neighbour else " "
                    figures = f"{1e3 * cost.job:8.1f} {ratio:6.1f} {variant:15}"
                    print(figures, f"{cost.megabytes:5.0f}", label, case, *notes, flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
