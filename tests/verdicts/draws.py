"""The inputs of one case: a format, a kind of data, and the generator that decides all else."""

import math
from dataclasses import dataclass

import numpy as np
from captures import captures
from formats import FORMATS, is_float, limits

RANDOM = ["normal", "uniform", "offset", "far", "big", "tiny", "huge", "lognormal", "sparse"]
OUTLIERS = ["outlier-channels", "outlier-tokens", "row-scales"]
PATTERNS = ["constant", "ramp", "periodic", "integers"]
LIFELIKE = ["model", "normal", "model", *OUTLIERS]
ANY = [*RANDOM, *PATTERNS, *LIFELIKE, "model"]


@dataclass
class Draw:
    kind: str
    format: str
    data: str
    rng: np.random.Generator

    @property
    def is_narrow(self):
        return self.format in ("f16", "bf16")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def gain(self, *shape):
        """A norm's weight."""
        return 1 + 0.3 * self.normal(*shape)

    def captured(self, layer):
        return self.pick(*captures()[layer])

    def tokens(self, x, count):
        """Some rows of a capture. Half the time they start with the first token, the odd one."""
        start = self.pick(0, self.rng.integers(len(x) - count + 1))
        return x[start : start + count]

    def stored(self, inputs):
        top = float(limits(self.format).max)
        return {
            name: np.where(np.isfinite(x), np.clip(x, -top, top), x).astype(FORMATS[self.format])
            if is_float(x)
            else x
            for name, x in inputs.items()
        }

    def values(self, *shape, layer="rms_norm"):
        """Data of this draw's kind. A model's are the inputs of `layer`, repeated to fill the shape."""
        rng, normal, rows, width = self.rng, self.normal(*shape), (*shape[:-1], 1), shape[-1]
        # Powers of ten whose squares stay in range, and an offset that leaves the data some digits.
        reach = {"f64": 100, "f32": 12, "f16": 1, "bf16": 12}[self.format] * rng.uniform(0.5, 1)
        far = {"f64": 1e6, "f32": 1e3, "f16": 30, "bf16": 10}[self.format] * rng.uniform(1, 5)
        steps = np.arange(normal.size).reshape(shape)

        def few(count):
            return rng.permutation(count) <= count // 100

        def model():
            x = next(iter(self.captured(layer).values()))
            x = self.tokens(x, min(len(x), math.prod(rows)))
            return np.resize(x[:, :width], shape)

        return {
            "normal": lambda: normal,
            "uniform": lambda: rng.random(shape),
            "offset": lambda: normal + rng.uniform(2, 10),
            "far": lambda: normal + far,
            "big": lambda: normal * rng.uniform(5, 40),
            "tiny": lambda: normal * 10 ** -(reach + 1.5),
            "small": lambda: normal * 10 ** rng.uniform(-2.7, -1.5),
            "huge": lambda: normal * 10**reach,
            "lognormal": lambda: np.exp(normal),
            "sparse": lambda: normal * (rng.random(shape) < 0.1),
            "outlier-channels": lambda: normal + few(width) * (5 * normal + rng.uniform(20, 200)),
            "outlier-tokens": lambda: normal * (1 + 100 * few(math.prod(rows)).reshape(rows)),
            "row-scales": lambda: normal * 10 ** rng.uniform(-2.5, 1, rows),
            "constant": lambda: np.full(shape, rng.uniform(0.1, 3)),
            "ramp": lambda: steps % max(shape) / max(shape) * rng.uniform(1, 4) + rng.integers(2),
            "periodic": lambda: np.sin(steps * self.pick(math.pi / 8, 0.1, 1.0)) + rng.integers(2),
            "integers": lambda: rng.integers(-3, 5, shape) * 1.0,
            "nan": lambda: np.where(steps == rng.integers(normal.size), np.nan, normal),
            "model": model,
        }[self.data]()


def factors(draw, m, k, n):
    """Makers of a (m x k) and b (k x n). In the patterns, rounding errors are not independent."""
    rng, a, b = draw.rng, draw.normal(m, k), draw.normal(k, n)
    (row, across), (down, column) = np.indices((m, k)), np.indices((k, n))
    size, period = rng.uniform(0.1, 2), draw.pick(2, 3, 5, 7, 8, 12, 16, 48, 100)
    in_a, in_b = row * k + across, down * n + column
    angle_a, angle_b = 2 * np.pi * row * across / k, 2 * np.pi * down * column / k
    spread = 1.5 if draw.format == "f16" else rng.uniform(2, 4)
    faint = float(limits(draw.format).tiny) ** 0.5 * 2 ** rng.uniform(-3, 8)
    half, halves = np.arange(k) % (k // 2), np.where(across < k // 2, 1, -1)

    def parity(bits):
        return (-1.0) ** np.bitwise_count(bits)

    def gram():
        vectors = draw.normal(max(m, n), k)
        return vectors[:m], vectors[:n].T

    def probabilities():
        weights = np.exp(3 * a)
        return weights / weights.sum(1, keepdims=True), b + 1

    return {
        "positive": lambda: (rng.random((m, k)), rng.random((k, n))),
        "large-mean": lambda: (50 + size * a, 20 + size * b),
        "wide-range": lambda: (
            np.exp(spread * a) * rng.choice([-1, 1], a.shape),
            np.exp(spread * b),
        ),
        "wide-positive": lambda: (np.exp(spread * a), np.exp(spread * b)),
        "cancelling": lambda: (abs(a[:, half]) * halves + a / 1000, abs(b[half])),
        "alternating": lambda: ((a + 4) * parity(across & draw.pick(1, 2, 4)), b + 4),
        "relu": lambda: (a * (rng.random((m, k)) < draw.pick(0.02, 0.1)), b * (b > 0)),
        "few-values": lambda: (
            rng.choice([0.3, -0.1, 0.9], (m, k)),
            rng.choice([0, 0.7, 1], (k, n)),
        ),
        "probabilities": probabilities,
        "near-underflow": lambda: (a * faint, b * faint),
        "ramps": lambda: (in_a / (m * k), in_b / (k * n)),
        "centred-ramp": lambda: ((across - k / 2 + row) * size / k, (down + column + 1) / k),
        "sawtooth": lambda: (
            ((across + row) % period - period / 2) * 0.1 * size,
            (down + 2 * column) % (period + 1) * 0.3,
        ),
        "dft": lambda: (np.cos(angle_a), np.cos(angle_b)),
        "dft-against-sines": lambda: (np.cos(angle_a), np.sin(angle_b)),
        "hilbert": lambda: (1 / (row + across + 1), 1 / (down + column + 1)),
        "constants": lambda: (size + row * draw.pick(0, 0.37), np.full((k, n), 0.1)),
        "sine": lambda: (np.sin(in_a), np.cos(in_b)),
        "counting": lambda: (in_a % 97.0, in_b % 13 - 6.0),
        "gram": gram,
        "step": lambda: (halves * (size + row * 0.1), 1 + column / 7),
        "geometric": lambda: (0.99**across * (row + 1), 1 + column * 0.1),
        "hadamard": lambda: (parity(row & across) * size, parity(down & column) * 0.1),
        "sorted": lambda: (np.sort(rng.random((m, k)), 1), np.sort(rng.random((k, n)), 0)),
        "linspace": lambda: (in_a * 2 / (m * k - 1) - 1, in_b * 2 / (k * n - 1) - 1),
        "vandermonde": lambda: ((0.5 + row / m / 2) ** (across % 30), np.cos(down * column * 0.01)),
        "triangular": lambda: ((across <= row * k / m) * size, rng.random((k, n))),
    }


FACTORS = list(factors(Draw("", "f32", "", np.random.default_rng(0)), 2, 2, 2))
