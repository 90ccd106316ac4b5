"""Times `fpaudit compare` against h5diff on HDF5 and NetCDF-4 files, and against numdiff on a log.

It needs h5py, netCDF4, h5diff and numdiff. Every pair differs by rounding and passes, so that each
program must read all of it.

Usage: python tests/bench/simulation.py [PATH_TO_FPAUDIT [MEGABYTES]]
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
from compare import Array, noisy, show
from timing import time_command

# One step of f32 takes a megabyte.
GRID = (500, 500)
TOLERANCE = "1e-3"


def steps(count: int, is_noisy: bool) -> Iterator[Array]:
    """A smooth field that moves."""
    y, x = np.indices(GRID) / 50
    for step in range(count):
        field = (280 + 20 * np.sin(x + step / 9) * np.cos(y)).astype(np.float32)
        yield noisy(field) if is_noisy else field


def write_hdf5(path: Path, count: int, is_noisy: bool, **options: Any) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("heat", (count, *GRID), "f4", **options)
        for step, field in enumerate(steps(count, is_noisy)):
            dataset[step] = field


def write_masked(path: Path, count: int, is_noisy: bool) -> None:
    land = np.add.outer(*map(np.arange, GRID)) < 400
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(("time", "lat", "lon"), (None, *GRID), strict=True):
            file.createDimension(name, length)
        heat = file.createVariable("heat", "f4", tuple(file.dimensions), fill_value=1e20)
        for step, field in enumerate(steps(count, is_noisy)):
            heat[step] = np.ma.array(field, mask=land)


def write_log(path: Path, _count: int, is_noisy: bool) -> None:
    rows = next(steps(1, is_noisy)).reshape(-1, 2)
    lines = (f"step {at} energy {a:.8e} residual {b:.8e}\n" for at, (a, b) in enumerate(rows))
    path.write_text("".join(lines))


def main() -> None:
    """Runs every case."""
    binary = sys.argv[1] if len(sys.argv) > 1 else "target/release/fpaudit"
    count = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    h5diff, numdiff = ["h5diff", "-d", TOLERANCE], ["numdiff", "-q", "-a", TOLERANCE]
    gzip = partial(write_hdf5, chunks=(1, *GRID), compression="gzip", shuffle=True)
    cases: list[tuple[str, Callable[[Path, int, bool], None], list[str]]] = [
        ("plain.h5", write_hdf5, h5diff),
        ("gzip.h5", gzip, h5diff),
        ("masked.nc", write_masked, h5diff),
        ("run.log", write_log, numdiff),
    ]
    print(f"{'case':12} {'wall':>7} {'cpu':>7} {'peer':>7} {'by wall':>7} {'by cpu':>7}")
    for name, write, peer in cases:
        with tempfile.TemporaryDirectory() as folder:
            left, right = Path(folder, f"left-{name}"), Path(folder, f"right-{name}")
            write(left, count, True)
            write(right, count, False)
            ours = time_command([binary, "compare", left, right, "--atol", TOLERANCE])
            show(name, ours, time_command([*peer, left, right], runs=1))


if __name__ == "__main__":
    main()
