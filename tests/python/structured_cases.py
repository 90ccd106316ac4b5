"""Write labelled matmul results for structured inputs, on which rounding errors are correlated.

Usage: structured_cases.py GENERATOR FOLDER --seed N [--count N]

GENERATOR is the script that makes labelled results for random inputs. This gives it other inputs,
and leaves the legitimate orders, the faults and the labels to it. Score with score_verdicts.py.
"""

import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Factors = tuple[np.ndarray, np.ndarray]


def families(rng: np.random.Generator, m: int, k: int, n: int) -> dict[str, Callable[[], Factors]]:
    """Makers of a (m x k) and b (k x n). A term's position is `across` in a and `down` in b."""
    row, across = np.indices((m, k))
    down, column = np.indices((k, n))
    size, period = rng.uniform(0.1, 2), int(rng.choice([2, 3, 5, 7, 8, 12, 16, 48, 100]))
    in_a, in_b = row * k + across, down * n + column
    angle_a, angle_b = 2 * np.pi * row * across / k, 2 * np.pi * down * column / k

    def gram() -> Factors:
        vectors = rng.normal(size=(max(m, n), k))
        return vectors[:m], vectors[:n].T

    def parity(bits: np.ndarray) -> np.ndarray:
        return (-1.0) ** np.bitwise_count(bits)

    def span(rows: int, columns: int) -> np.ndarray:
        return np.linspace(-1, 1, rows * columns).reshape(rows, columns)

    return {
        "ramp": lambda: (in_a / (m * k), in_b / (k * n)),
        "centred_ramp": lambda: ((across - k / 2 + row) * size / k, (down + column + 1) / k),
        "periodic": lambda: (
            ((across + row) % period - period / 2) * 0.1 * size,
            (down + 2 * column) % (period + 1) * 0.3,
        ),
        "dft": lambda: (np.cos(angle_a), np.cos(angle_b)),
        "dft_against_sines": lambda: (np.cos(angle_a), np.sin(angle_b)),
        "hilbert": lambda: (1 / (row + across + 1), 1 / (down + column + 1)),
        "constant": lambda: (np.full((m, k), size), np.full((k, n), 0.1)),
        "sine": lambda: (np.sin(in_a), np.cos(in_b)),
        "integers": lambda: (in_a % 97.0, in_b % 13 - 6.0),
        "gram": gram,
        "step": lambda: (np.where(across < k / 2, 1, -1) * (size + row * 0.1), 1 + column / 7),
        "geometric": lambda: (0.99**across * (row + 1), 1 + column * 0.1),
        "hadamard": lambda: (parity(row & across) * size, parity(down & column) * 0.1),
        "sorted": lambda: (np.sort(rng.random((m, k)), 1), np.sort(rng.random((k, n)), 0)),
        "linspace": lambda: (span(m, k), span(k, n)),
        "vandermonde": lambda: (
            np.linspace(0.5, 1, m)[:, None] ** (across % 30),
            np.cos(down * column * 0.01),
        ),
        "triangular": lambda: ((across <= row * k / m) * size, rng.random((k, n))),
    }


def main() -> None:
    if len(sys.argv) < 2 or not sys.argv[1].endswith(".py"):
        sys.exit(__doc__)
    script = Path(sys.argv.pop(1))
    sys.path.insert(0, str(script.parent))
    sys.dont_write_bytecode = True
    generator: Any = importlib.import_module(script.stem)

    def draw(rng: np.random.Generator, name: str, dtype: str, m: int, k: int, n: int) -> Factors:
        a, b = families(rng, m, k, n)[name]()
        if dtype == "f16":  # Keep the result finite.
            a = a / 2 ** max(0, np.ceil(np.log2((abs(a) @ abs(b)).max() / 3e4 + 1e-9)))
        return a.astype(generator.DTYPES[dtype]), b.astype(generator.DTYPES[dtype])

    def cases(rng: np.random.Generator) -> Iterator[Any]:
        for problem in generator.problems(rng):
            if problem.a.nbytes <= 1 << 21:
                yield from itertools.islice(generator.benign_cases(problem), 5)
                for label in ("reduced precision", "unexplained"):
                    yield from itertools.islice(generator.faulty_cases(problem, label), 1)

    generator.DISTRIBUTIONS = list(families(np.random.default_rng(), 1, 1, 1))
    generator.draw_inputs, generator.cases = draw, cases
    generator.main()


if __name__ == "__main__":
    main()
