"""Make the constants of src/exact/elementary, and the values that test it, with mpmath.

python tests/python/elementary.py constants > src/exact/elementary/constants.rs; cargo fmt
python tests/python/elementary.py values 40 > tests/fixtures/elementary.txt
"""

import math
import random
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

import mpmath as mp

Function = Callable[[Any], Any]


def split(x: Any, parts: int = 2) -> list[float]:
    """The nearest f64, then the nearest to what is left, and so on."""
    found: list[float] = []
    for _ in range(parts):
        found.append(float(x))
        x = x - found[-1] if math.isfinite(found[-1]) else 0
    return found


def pair(x: Any) -> str:
    high, low = split(x)
    return f"Double {{ high: {high!r}, low: {low!r} }}"


def series(name: str, about: str, single: list[Any], full: list[Any], head: int) -> None:
    print(f"\n/// {about}\npub const {name}: Series = Series {{")
    print(f"single: &{[float(c) for c in single]},")
    print(f"head: &{[split(c) for c in full[:head]]},")
    print(f"tail: &{[float(c) for c in full[head:]]},")
    print(f"decreases: {str(name != 'SCALED_ERFC').lower()},\n}};")


def fitted(name: str, about: str, f: Function, start: float, end: float) -> None:
    """Print the shortest Chebyshev interpolants that are within 2^-54 and 2^-94 of `f`."""
    points = [mp.mpf(start) + (mp.mpf(end) - start) * n / 200 for n in range(1, 201)]
    truths = [f(x) for x in points]

    def fit(terms: int) -> list[Any]:
        if start != 0:
            return list(mp.chebyfit(f, [start, end], terms))[::-1]
        # The value at 0 is kept, so that cos(0) is 1.
        first = f(mp.mpf(2) ** -400)
        rest = mp.chebyfit(lambda x: (f(x) - first) / x, [0, end], terms - 1)
        return [first, *rest[::-1]]

    def shortest(bits: int, terms: int) -> list[Any]:
        while True:
            found = fit(terms)
            errors = (mp.polyval(found[::-1], x) / y - 1 for x, y in zip(points, truths))
            if max(map(abs, errors)) < 2.0**-bits:
                return found
            terms += 1

    single = shortest(54, 6)
    full = shortest(94, len(single) * 3 // 2)
    sizes = [abs(c) * end**n / min(truths) for n, c in enumerate(full)]
    head = 1 + max(n for n, size in enumerate(sizes) if size > 2.0**-42)
    series(name, about, single, full, head)


def constants() -> None:
    print("//! Written by tests/python/elementary.py.\n")
    print("#![allow(clippy::approx_constant)]\n")
    print("use super::{Double, Series};\n")
    for name, about, x in [("LN_2", "ln 2", mp.ln2), ("HALF_PI", "pi / 2", mp.pi / 2)]:
        print(f"/// {about}, as a sum.\npub const {name}: [f64; 3] = {split(x, 3)};")
    print(f"/// 1 / ln 2.\npub const LOG2_E: Double = {pair(1 / mp.ln2)};")
    with mp.workprec(1500):
        digits = f"{int(mp.ldexp(2 / mp.pi, 1408)):x}"
    lines = "\\\n    ".join(digits[at : at + 88] for at in range(0, len(digits), 88))
    print("/// The hexadecimal digits of 2 / pi after the point.")
    print(f'pub const TWO_OVER_PI: &str = "\\\n    {lines}";')

    # Recipes take their bits from these two, so they never change.
    terms = [1 / mp.factorial(n + 1) for n in range(20)]
    series("EXPONENTIAL", "`(exp(r) - 1) / r` for `|r| < 0.35`.", terms[:13], terms, 11)
    terms = [mp.mpf(1) / (2 * n + 1) for n in range(20)]
    series("INVERSE_TANH", "`atanh(s) / s` in `s^2 < 0.03`.", terms[:10], terms, 9)

    def odd(f: Function) -> Function:
        return lambda square: f(mp.sqrt(square)) / mp.sqrt(square)

    def scaled_erfc(t: Any) -> Any:
        x = 3.75 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (x + 3.75)

    fitted("SINE", "`sin(r) / r` in `r^2 < 0.62`.", odd(mp.sin), 0, 0.62)
    fitted("COSINE", "`cos(r)` in `r^2 < 0.62`.", lambda z: mp.cos(mp.sqrt(z)), 0, 0.62)
    fitted("INVERSE_TAN", "`atan(s) / s` in `s^2 < 0.172`.", odd(mp.atan), 0, 0.172)
    fitted("ERF", "`erf(x) / x` in `x^2 <= 0.25`.", odd(mp.erf), 0, 0.25)
    about = "`erfc(x) exp(x^2) (x + 3.75)` in `(x - 3.75) / (x + 3.75)`, from 0.5 to 28."
    fitted("SCALED_ERFC", about, scaled_erfc, -0.765, 0.765)


def clamped(f: Function) -> Function:
    """The same to any f64 pair, without the time that mpmath takes over vast arguments."""
    return lambda x: f(2000 * mp.sign(x) if abs(x) > 2000 else x)


ROOT = math.sqrt(2)
# Each function, the reach of its ordinary arguments, and where its method or its range ends.
FUNCTIONS: dict[str, tuple[Function, float, list[float]]] = {
    "Exp": (clamped(mp.exp), 750, [0.34657, 709.78, 709.79, -708.5, -745.1, -745.2]),
    "Exp2": (clamped(lambda x: 2**x), 1080, [0.5, -0.5, 1023.999, -1022.5, -1074.9]),
    "Expm1": (clamped(mp.expm1), 120, [0.34658, -0.34658, 100, 709.78, -700, 1e-33]),
    "Log": (mp.log, 100, [1, ROOT, ROOT / 2, 5e-324, 1e-310, sys.float_info.max]),
    "Log2": (lambda x: mp.log(x, 2), 100, [1, 2, ROOT, ROOT / 2, 1.5e-323, 1.7e308]),
    "Log1p": (mp.log1p, 1, [-1 + 2**-53, ROOT - 1, ROOT / 2 - 1, 1e-33, 1.7e308]),
    "Sin": (mp.sin, 1000, [math.pi / 4, 2**40, 2**40 - 1, 1e-18, 1.7e308]),
    "Cos": (mp.cos, 1000, [math.pi / 4, 2**40, 1e-9, 6381956970095103 * 2.0**797]),
    "Atan": (mp.atan, 30, [ROOT - 1, ROOT + 1, 0.4142, 2.4142, 1, 1e-18, 1.7e308]),
    "Tanh": (clamped(mp.tanh), 50, [0.17329, 19, 45, 1e-18]),
    "Erf": (clamped(mp.erf), 7, [0.5, 0.4999, -0.5, 28, 1e-280, 1e-310]),
    "Erfc": (clamped(mp.erfc), 28, [0.5, 0.4999, -0.5, 25.5, 26.6, 27.2, 27.3, -9]),
}


def arguments(name: str, count: int) -> Iterator[Any]:
    rng = random.Random(name)
    _, reach, edges = FUNCTIONS[name]

    def blurred(x: float) -> Any:
        return x + mp.mpf(math.ulp(x)) * rng.uniform(-0.49, 0.49)

    for edge in edges:
        yield from (mp.mpf(edge), blurred(edge))
    for index in range(count):
        sign = rng.choice([-1, 1])
        x = [
            rng.uniform(-2.5, 2.5),
            rng.uniform(-reach, reach),
            sign * 2 ** rng.uniform(-70, 45),
            sign * 2 ** rng.uniform(-1074, 1023),
        ][index % 4]
        if name in ("Log", "Log2") or (name == "Log1p" and x <= -1):
            x = abs(x)
        yield blurred(x) if index // 4 % 2 else mp.mpf(x)
    if name in ("Sin", "Cos"):
        for index in range(count // 2):
            turns = 2 * int(2 ** rng.uniform(0, 50)) + (name == "Cos")
            zero = rng.choice([-1, 1]) * turns * mp.pi / 2
            beside = zero * (1 + mp.mpf(2) ** rng.uniform(-90, -55))
            yield [mp.mpf(float(zero)), zero, beside][index % 3]


def values(count: int) -> None:
    """Print each function's name, an argument and the result, as the bits of pairs."""
    for name, (f, _, _) in FUNCTIONS.items():
        for x in arguments(name, count):
            high, low = split(x)
            result = split(f(mp.fadd(high, low, exact=True)))
            print(name, *(struct.pack(">d", part).hex() for part in [high, low, *result]))


if __name__ == "__main__":
    mp.mp.prec = 256
    if sys.argv[1] == "constants":
        constants()
    else:
        values(int(sys.argv[2]))
