"""Times sweeps of 32-cubed products with three variants, and gives their peak memory.

Usage: python tests/bench/sweep.py [FPAUDIT]
"""

import resource
import sys
import tempfile
from pathlib import Path

from timing import time_command

SCENARIO = """
op = "matmul"
dtype = "f32"

[inputs]
a = { shape = [32, 32], random = "normal" }
b = { shape = [32, 32], random = "normal" }

[variants.dense]
backend = "ndarray"

[variants.sparse]
backend = "sprs"

[variants.pairwise]
order = "pairwise"
"""


def main() -> None:
    program = sys.argv[1] if len(sys.argv) > 1 else "target/release/fpaudit"
    print(" cases  form    wall s   CPU s  CPU us a case  peak MB so far")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sweep.toml")
        for cases, form in [(1_000, "json"), (10_000, "table"), (10_000, "json")]:
            path.write_text(f"{SCENARIO}\n[sweep]\nseed = {{ from = 1, to = {cases} }}\n")
            timing = time_command([program, "run", path, "--threads=2", f"--format={form}"], runs=1)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            each = timing.cpu / cases * 1e6
            times = f"{timing.wall:7.2f} {timing.cpu:7.2f} {each:14.0f}"
            print(f"{cases:6}  {form:6} {times} {peak:15.0f}")


if __name__ == "__main__":
    main()
