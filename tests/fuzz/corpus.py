"""Seeds a parser's corpus, or checks that fpaudit reads it as the format's own library does.

Usage: python corpus.py seed PARSER | python corpus.py check PARSER PATH_TO_FPAUDIT
The corpus is the folder PARSER, in the current one.
"""

import ast
import io
import re
import subprocess
import sys
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

ROOT = Path(__file__).resolve().parents[2]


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
    if parser in ("txt", "mtx"):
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
    elif parser in ("order", "number"):
        page = ROOT / "docs" / ("recipes.md" if parser == "order" else "inspect.md")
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
    if parser == "mtx":
        return {"": scipy.io.mmread(path)}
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
    import torch

    with torch.sparse.check_sparse_tensor_invariants():
        return dict(flattened(torch.load(path, weights_only=True), ""))


def check(parser: str, binary: str) -> int:
    """Counts the tensors that both read, but not alike."""

    def status(*arguments: str) -> int:
        return subprocess.run([binary, *arguments], capture_output=True, check=False).returncode

    statuses, copy = [], Path(f"checked.{parser}")
    for path in Path(parser).iterdir():
        copy.write_bytes(path.read_bytes())
        if status("inspect", copy.name) != 0:
            continue
        try:
            tensors = expected(parser, copy)
        except Exception:  # noqa: BLE001, S112
            continue
        for name, value in tensors.items():
            if scipy.sparse.issparse(value):
                scipy.sparse.save_npz(peer := "peer.npz", value)
            else:
                np.save(peer := "peer.npy", value.copy())
            statuses.append(status("compare", f"{copy}:{name}" if name else copy.name, peer))
            if statuses[-1] not in (0, 2):
                print(f"{path}:{name} is read differently")
    print(f"{parser}: {statuses.count(0)} tensors are read alike")
    return sum(found not in (0, 2) for found in statuses)


def main() -> None:
    """Runs the command."""
    command, parser = sys.argv[1:3]
    warnings.simplefilter("ignore")
    if command == "seed":
        Path(parser).mkdir(exist_ok=True)
        for index, data in enumerate(seeds(parser)):
            Path(parser, f"seed-{index}").write_bytes(data)
    elif parser not in ("order", "number", "toml"):
        sys.exit(check(parser, sys.argv[3]) > 0)


if __name__ == "__main__":
    main()
