"""Seeds a parser's corpus, or checks that fpaudit reads it as the format's own library does.

Usage: python corpus.py seed PARSER | python corpus.py check PARSER PATH_TO_FPAUDIT
The corpus is the folder PARSER, in the current one.
"""

import ast
import io
import multiprocessing
import random
import re
import subprocess
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import scipy.io
import scipy.sparse
import torch

ROOT = Path(__file__).resolve().parents[2]
ALIKE, UNLIKE = 10, 11


def rezipped(data: bytes, checksums: bool) -> bytes:
    """An archive with its members stored whole. Without checksums, damage reaches the parsers."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out, "w") as new:
        members = []
        for info in old.infolist():
            del info.CRC
            members.append(old.read(info))
            new.writestr(info.filename, members[-1])
    data = out.getvalue()
    for member in [] if checksums else members:
        data = data.replace(zlib.crc32(member).to_bytes(4, "little"), bytes(4))
    return data


def seeds(parser: str) -> Iterator[bytes]:
    """The project's own fixtures, scenarios and examples."""
    for path in ROOT.glob(f"tests/fixtures/*.{'p[tk]*' if parser == 'pt' else parser}"):
        data = path.read_bytes()
        yield rezipped(data, checksums=False) if data.startswith(b"PK") else data
    if parser == "txt":
        tests = (ROOT / "src/files/text/tests.rs").read_text()
        for text in re.findall(r'^    \(?("[^{\n]*?[^\\]"),', tests, re.MULTILINE):
            yield ast.literal_eval(text).encode()
        # The vector path needs some text on both sides of a number.
        yield b"0.1234567890123456789e-5 -12.5 1e22 7\n" * 4
    elif parser == "toml":
        for path in ROOT.glob("scenarios/**/*.toml"):
            text = re.sub(r'description = """.*?"""', "", path.read_text(), flags=re.DOTALL)
            yield re.sub(r"(?<=[ \[])\d[\d_]+(?=[,\]])", "4", text).encode()
        for page in ROOT.glob("docs/*.md"):
            for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL):
                start = "op = 'sum'\ninputs.x.values = [1, 2]\n" * ("op =" not in block)
                yield re.sub(r"(?<=[ \[])\d[\d_]+(?=[,\]])", "4", start + block).encode()
    elif parser in ("order", "number", "expression"):
        pages = {"order": "recipes.md", "number": "inspect.md", "expression": "expressions.md"}
        page = ROOT / "docs" / pages[parser]
        yield from re.findall(rb"`([^`\n]+)`", page.read_bytes())
        yield from [b"0x1.8p-3", b"0x3f800000", b"1.00000005960464477539e0", b"-inf"]


def flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The tensors in what torch.load gave, with dotted names."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(item, f"{name}.{key}" if name else str(key))
    elif hasattr(value, "to_dense") and value.numel() < 1e6:
        yield name, value.detach().to_dense().double().numpy()


def expected(parser: str, path: Path) -> dict[str, Any]:
    """What the library reads, by name."""
    if parser == "npy":
        return {"": np.load(path)}
    if parser == "gguf":
        return {
            own.name: gguf.dequantize(own.data, own.tensor_type)
            if own.data.dtype == np.uint8
            else own.data
            for own in gguf.GGUFReader(path).tensors
        }
    if parser == "mtx":
        # SciPy drops an exponent that is written with Fortran's D.
        return {} if re.search(rb"[\d.][dD]", path.read_bytes()) else {"": scipy.io.mmread(path)}
    if parser == "txt":
        text = path.read_text()
        if text.startswith("["):
            return {"": np.array(ast.literal_eval(text), dtype=np.float64)}
        return {"": np.loadtxt(path, delimiter="," if "," in text else None)}
    if path.read_bytes().startswith(b"PK"):
        path.write_bytes(rezipped(path.read_bytes(), checksums=True))
    if parser == "npz":
        arrays = np.load(path)
        return {"": scipy.sparse.load_npz(path)} if "format" in arrays else dict(arrays)
    with torch.sparse.check_sparse_tensor_invariants():
        return dict(flattened(torch.load(path, weights_only=True), ""))


def samples(parser: str) -> Iterator[bytes]:
    """The corpus, most of which is invalid, then seeds with one byte changed, of which less is."""
    yield from (path.read_bytes() for path in Path(parser).iterdir())
    originals, draw = list(seeds(parser)), random.Random(1)
    for _ in range(1000):
        data = bytearray(draw.choice(originals))
        at = draw.randrange(len(data))
        data[at] = draw.choice([draw.choice(data), data[at] ^ 1, draw.choice(b"0123456789")])
        yield bytes(data)


def status(binary: str, *arguments: str) -> int:
    """How fpaudit exits."""
    return subprocess.run([binary, *arguments], capture_output=True, check=False).returncode


def compare(parser: str, binary: str, path: Path) -> None:
    """Exits with ALIKE or UNLIKE if both read a tensor of the file."""
    try:
        tensors = expected(parser, path)
    except Exception:  # noqa: BLE001
        return
    statuses = []
    for name, value in tensors.items():
        if scipy.sparse.issparse(value):
            scipy.sparse.save_npz(peer := f"peer-{parser}.npz", value)
        # Empty tensors never pass, and NumPy rounds the long integers of text.
        elif value.size > 0 and not (parser == "txt" and np.any(abs(value) >= 2**53)):
            np.save(peer := f"peer-{parser}.npy", value)
        else:
            continue
        statuses.append(status(binary, "compare", f"{path}:{name}" if name else path.name, peer))
    sys.exit(UNLIKE if set(statuses) - {0, 2} else ALIKE if 0 in statuses else 0)


def check(parser: str, binary: str) -> int:
    """Counts the files that crash fpaudit, or that both read but not alike."""
    outcomes, copy = [], Path(f"checked.{parser}")
    for index, data in enumerate(samples(parser)):
        copy.write_bytes(data)
        inspected = status(binary, "inspect", copy.name)
        if inspected == 0:
            # A damaged file can crash the library.
            child = multiprocessing.get_context("fork").Process(
                target=compare, args=(parser, binary, copy)
            )
            child.start()
            child.join()
            outcomes.append(child.exitcode)
        else:
            outcomes.append(0 if inspected == 2 else UNLIKE)
        if outcomes[-1] == UNLIKE:
            Path(f"unlike-{index}.{parser}").write_bytes(data)
    print(f"{parser}: {outcomes.count(ALIKE)} files read alike, {outcomes.count(UNLIKE)} not")
    return outcomes.count(UNLIKE)


def main() -> None:
    """Runs the command."""
    command, parser = sys.argv[1:3]
    warnings.simplefilter("ignore")
    if command == "seed":
        Path(parser).mkdir(exist_ok=True)
        for index, data in enumerate(seeds(parser)):
            Path(parser, f"seed-{index}").write_bytes(data)
    elif parser not in ("order", "number", "toml", "expression"):
        sys.exit(check(parser, sys.argv[3]) > 0)


if __name__ == "__main__":
    main()
