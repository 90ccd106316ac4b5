"""Timing helpers shared by the benchmarks."""

import resource
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike


@dataclass(frozen=True)
class Timing:
    """The least seconds over several runs. `cpu` is user plus system time, on all threads."""

    wall: float
    cpu: float


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_call(job: Callable[[], object], runs: int = 3) -> Timing:
    """Times a function, with any processes that it waits for."""
    walls, cpus = [], []
    for _ in range(runs):
        wall, cpu = time.perf_counter(), _cpu_seconds()
        job()
        walls.append(time.perf_counter() - wall)
        cpus.append(_cpu_seconds() - cpu)
    return Timing(min(walls), min(cpus))


def time_command(
    command: Sequence[str | PathLike[str]], runs: int = 3, statuses: Sequence[int] = (0,)
) -> Timing:
    """Times a whole process, which must exit with one of `statuses`."""

    def run() -> None:
        done = subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False
        )
        if done.returncode not in statuses:
            raise RuntimeError(f"{command} exited with {done.returncode}: {done.stderr}")

    return time_call(run, runs)
