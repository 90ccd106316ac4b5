"""Writes labelled results of many operations, sound and faulty, for score.py to judge.

DIR gets a safetensors file for each set of inputs with its results, and index.json.
"""

import argparse
import importlib
import json
import re
import warnings
from pathlib import Path

import numpy as np
import torch
from cases import KINDS, Case
from draws import Draw
from formats import use_gpu
from labels import LARGE, label
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits

MAKERS = ["products", "convolutions", "reductions", "elementwise", "norms", "attention", "fused"]
SCALES = {"small": 1, "full": 8}


def plan(seed, scale, held_out):
    """Each kind goes round its formats and, in an order that the seed sets, its kinds of data."""
    for kind in KINDS:
        if kind.is_held_out and not held_out:
            continue
        rng = np.random.default_rng([seed, *kind.name.encode()])
        first = int(rng.integers(len(kind.formats)))
        data: list[str] = []
        for number in range(kind.count * SCALES[scale]):
            data = data or rng.permutation(kind.data).tolist()
            format = kind.formats[(first + number) % len(kind.formats)]
            own = np.random.default_rng([seed, number, *kind.name.encode()])
            draw = Draw(kind.name, format, data.pop(), own)
            yield f"{kind.name}.{format}.{draw.data}.{number}", kind, draw


def flags(options):
    names = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    return [
        name if value is True else f"{name}={value}"
        for name, value in names.items()
        if value is not False
    ]


def write(case: Case, file: Path) -> dict:
    if len(case.forms) == 1 and case.op.isidentifier():
        case.add_call_form()
    results, yardstick = label(case)
    formulas = case.fragile | case.unusual
    # Judging a form costs as much as judging the case.
    has_forms = sum(x.size for x in case.inputs.values()) < LARGE and case.draw.chance(0.4)
    tensors: dict = {}
    forms = []
    for number, form in enumerate(case.forms if has_forms else case.forms[:1]):
        # Only a form that shapes its inputs otherwise needs its own copy of the tensors.
        prefix = "" if form.inputs is case.inputs else f"form{number}."
        shape = case.exact(form).shape if prefix else case.truth.shape
        tensors |= {prefix + name: x for name, x in form.inputs.items()}
        tensors |= {f"{prefix}y.{it.name}": it.values.reshape(shape) for it in results}
        names = [it.name for it in results if not (form.is_spelt_out and it.name in formulas)]
        asked = {"op": form.op, "inputs": list(form.inputs), "flags": flags(form.options)}
        forms.append(asked | {"prefix": prefix, "results": names})
    assert len({it.name for it in results}) == len(results), "two results share a name"
    save_file({name: np.array(x, order="C") for name, x in tensors.items()}, file)
    described = [
        {"name": it.name, "label": it.label, "verdicts": it.verdicts, "flags": it.flags}
        | yardstick.rivals(it.values)
        for it in results
    ]
    return {"file": file.name, "forms": forms, "results": described}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", metavar="REGEX", default="", help="of FAMILY/KIND.FORMAT.DATA.N")
    parser.add_argument("--scale", choices=SCALES, default="small")
    parser.add_argument("--held-out", action="store_true", help="add the kinds not to be tuned on")
    parser.add_argument("--gpu", action="store_true", help="run the libraries on a CUDA GPU")
    args = parser.parse_args()
    if args.gpu:
        use_gpu()
    np.seterr(all="ignore")
    warnings.filterwarnings("ignore", message="Sparse")
    for module in MAKERS:
        importlib.import_module(module)
    torch.set_num_threads(1)
    threadpool_limits(1)
    args.folder.mkdir(parents=True, exist_ok=True)
    cases = []
    for name, kind, draw in plan(args.seed, args.scale, args.held_out):
        if re.search(args.only, f"{kind.family}/{name}"):
            try:
                entry = write(kind.make(draw), args.folder / f"{name}.safetensors")
            except Exception as error:
                raise RuntimeError(f"could not make {name}") from error
            cases.append({"name": name, "family": kind.family} | entry)
    # These are the kernels that PyTorch and torchao have for a CPU.
    if not args.gpu:
        make = importlib.import_module("quantised").cases
        cases += make(args.folder, args.seed, SCALES[args.scale], re.compile(args.only).search)
    if not cases:
        parser.error(f"no case matches {args.only}")
    index = {"seed": args.seed, "scale": args.scale, "cases": cases}
    (args.folder / "index.json").write_text(json.dumps(index, indent=1) + "\n")
    print(f"{len(cases)} cases, {sum(len(case['results']) for case in cases)} results")


if __name__ == "__main__":
    main()
