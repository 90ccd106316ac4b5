"""Times reading each file format with `fpaudit inspect`, and writing with `fpaudit exact cast`.

The peer only loads or saves, in a Python that has already started; fpaudit is the whole process,
with its census or its cast. Both have one thread, and times are CPU seconds.

Usage: python tests/bench/files.py [PATH_TO_FPAUDIT [SIZE,... [CASE...]]]
Files are kept between runs in $FPAUDIT_BENCH_FILES, if it is set.
"""

import gzip
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import scipy.io
import scipy.sparse
import torch
from threadpoolctl import threadpool_limits
from timing import time_call, time_command

Writer = Callable[[Path, int], object]
Reader = Callable[[Path], object]


def dense(count: int) -> Any:
    """A matrix of `count` f32 values, 100 to a row."""
    return np.random.default_rng(1).standard_normal((count // 100, 100), dtype=np.float32)


def sparse(count: int) -> Any:
    """A square matrix with `count` entries in no order, about 100 to a row."""
    side, random = max(count // 100, 1000), np.random.default_rng(1)
    places = random.integers(side, size=(2, count), dtype=np.int32)
    return scipy.sparse.coo_array((random.standard_normal(count), places), shape=(side, side))


def tiny(count: int) -> dict[str, Any]:
    """A tensor of 100 values under each of many names."""
    return {f"layer{index}": row for index, row in enumerate(dense(count))}


def text(form: str, between: str, after: str = "\n", scale: float = 1.0) -> Writer:
    """Writes a table. Its rows repeat, since formatting is slow."""

    def write(path: Path, count: int) -> None:
        block = dense(min(count, 100_000)).astype(np.float64) * scale
        rows = "".join(between.join(form % x for x in row) + after for row in block)
        data = (rows * (count // block.size)).encode()
        path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)

    return write


def folder(path: Path, count: int) -> None:
    """Writes a file for each tiny tensor."""
    path.mkdir()
    for name, row in tiny(count).items():
        np.save(path / name, row)


def layout(name: str) -> Writer:
    """Writes SciPy's file for a layout, uncompressed."""
    return lambda path, n: scipy.sparse.save_npz(path, sparse(n).asformat(name), compressed=False)


def market(arrange: Callable[[Any], Any], symmetry: str = "general") -> Writer:
    """Writes Matrix Market."""
    return lambda path, n: scipy.io.mmwrite(path, arrange(sparse(n)), symmetry=symmetry)


def load_all(path: Path) -> object:
    """Reads every member of an .npz."""
    return dict(np.load(path))


def market_rows(path: Path) -> object:
    """Reads Matrix Market into sorted rows, as fpaudit does."""
    return scipy.io.mmread(path).tocsr()


CSV = partial(np.loadtxt, delimiter=",", quotechar='"')
READS: dict[str, tuple[Writer, Reader]] = {
    "x.npy": (lambda path, n: np.save(path, dense(n)), np.load),
    "x.npz": (lambda path, n: np.savez(path, dense(n)), load_all),
    "compressed.npz": (lambda path, n: np.savez_compressed(path, dense(n)), load_all),
    "x.safetensors": (
        lambda path, n: safetensors.numpy.save_file({"x": dense(n)}, path),
        safetensors.numpy.load_file,
    ),
    "x.pt": (lambda path, n: torch.save(torch.from_numpy(dense(n)), path), torch.load),
    "many.npz": (lambda path, n: np.savez(path, **tiny(n)), load_all),
    "many-compressed.npz": (lambda path, n: np.savez_compressed(path, **tiny(n)), load_all),
    "many.safetensors": (
        lambda path, n: safetensors.numpy.save_file(tiny(n), path),
        safetensors.numpy.load_file,
    ),
    "many.pt": (
        lambda path, n: torch.save({k: torch.tensor(x) for k, x in tiny(n).items()}, path),
        torch.load,
    ),
    "folder": (folder, lambda path: [np.load(file) for file in path.iterdir()]),
    "savetxt.txt": (text("%.18e", " "), np.loadtxt),
    "savetxt.txt.gz": (text("%.18e", " "), np.loadtxt),
    "short.csv": (text("%g", ","), CSV),
    "quoted.csv": (text('"%g"', ","), CSV),
    "digits.txt": (text("%.25f", " "), np.loadtxt),
    "nans.txt": (text("%g", " ", scale=np.nan), np.loadtxt),
    "column.txt": (text("%g", "\n"), np.loadtxt),
    "line.txt": (text("%g", " ", " "), np.loadtxt),
    "list.txt": (
        lambda path, n: path.write_text(json.dumps(dense(n).tolist())),
        lambda path: np.array(json.loads(path.read_text())),
    ),
    "by-rows.mtx": (market(lambda x: x.tocsr()), scipy.io.mmread),
    "by-columns.mtx": (market(lambda x: x.tocsc()), market_rows),
    "shuffled.mtx": (market(lambda x: x), market_rows),
    "symmetric.mtx": (market(lambda x: (x + x.T).tocsc(), "symmetric"), market_rows),
    "array.mtx": (lambda path, n: scipy.io.mmwrite(path, dense(n)), scipy.io.mmread),
    "csr.npz": (layout("csr"), scipy.sparse.load_npz),
    "csc.npz": (layout("csc"), lambda path: scipy.sparse.load_npz(path).tocsr()),
    "coo.npz": (layout("coo"), lambda path: scipy.sparse.load_npz(path).tocsr()),
}
WRITES: dict[str, Callable[[Path, Any], object]] = {
    "out.npy": np.save,
    "out.npz": np.savez,
    "out.safetensors": lambda path, x: safetensors.numpy.save_file({"x": x}, path),
}


def show(name: str, count: int, command: list[str | Path], peer: Callable[[], object]) -> None:
    """Times both, and prints a row of the table."""
    runs = 3 if count < 5e6 else 1
    ours, theirs = time_command([*command, "--threads", "1"], runs).cpu, time_call(peer, runs).cpu
    print(f"{name:20} {count:9} {ours:7.3f} {theirs:7.3f} {theirs / ours:6.1f}x", flush=True)


def run(binary: str, count: int, chosen: list[str], place: Path) -> None:
    """Runs the chosen cases, or all, at one size."""
    place.mkdir(parents=True, exist_ok=True)
    for name, (write, read) in READS.items():
        if not chosen or name in chosen:
            if not (place / name).exists():
                write(place / name, count)
            show(name, count, [binary, "inspect", place / name], partial(read, place / name))
    for name, save in WRITES.items():
        if not chosen or name in chosen:
            source, out = place / "source.npy", place / name
            np.save(source, values := dense(count))
            command: list[str | Path] = [binary, "exact", "cast", source, "--to", "f32", "-o", out]
            show(name, count, command, partial(save, out, values))


def main() -> None:
    """Runs the sizes and cases named on the command line, or all."""
    binary = sys.argv[1] if len(sys.argv) > 1 else "target/release/fpaudit"
    sizes = sys.argv[2] if len(sys.argv) > 2 else "1e3,1e6,1e7"
    print(f"{'case':20} {'numbers':>9} {'cpu':>7} {'peer':>7} {'ratio':>7}")
    scipy.io.mmwrite(io.BytesIO(), np.eye(1))  # Loads the library whose threads are limited next.
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        for size in sizes.split(","):
            place = Path(os.environ.get("FPAUDIT_BENCH_FILES", scratch), size)
            run(binary, int(float(size)), sys.argv[3:], place)


if __name__ == "__main__":
    main()
