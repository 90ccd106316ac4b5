"""Faults that any kernel can have: in writing its output, or in the formats that it uses."""

import numpy as np
from cases import REDUCED, WRONG
from formats import chop, is_float, limits, round_stochastically, through


def local_faults(case):
    """Those that strike a few elements, and leave the rest as they should be."""
    draw, good, info = case.draw, case.good, limits(case.format)
    rows = good.reshape(-1, good.shape[-1] if good.ndim > 1 else 1)
    i, j = (int(draw.rng.integers(n)) for n in rows.shape)
    tile = np.s_[i // 8 * 8 : i // 8 * 8 + 8, j // 8 * 8 : j // 8 * 8 + 8]
    # From 4 ULPs to a quarter, evenly in the logarithm.
    off = 1 + draw.pick(-1, 1) * np.exp(draw.rng.uniform(np.log(4 * float(info.eps)), np.log(0.25)))

    def write(place, values):
        changed = rows.copy()
        changed[place] = values
        return changed.reshape(good.shape)

    def flip_bit():
        result = case.stored(rows)
        result.view(f"u{result.itemsize}")[i, j] ^= 1 << int(draw.rng.integers(2, info.nmant))
        return result.reshape(good.shape)

    faults = {
        "bad-element": lambda: write((i, j), rows[i, j] * off),
        "flipped-bit": flip_bit,
        "nan-element": lambda: write((i, j), np.nan),
        "zeroed-row": lambda: write(i, 0),
        "scaled-row": lambda: write(i, rows[i] * draw.pick(off, 1.08, 1.2)),
        "swapped-rows": lambda: write([i, i - 1], rows[[i - 1, i]]),
        "stale-tile": lambda: write(tile, np.roll(rows, (1, 8), (0, 1))[tile]),
        "zeroed-tile": lambda: write(tile, 0),
        "unwritten-tail": lambda: write(np.s_[-1, -3:], 0),
    }
    return {name: (make, WRONG) for name, make in faults.items()}


def format_faults(case):
    draw, good = case.draw, case.good
    operands = [name for name, x in case.wide.items() if is_float(x) and name != "mask"]
    narrower = draw.pick(
        *{"f64": ["f32"], "f32": ["f16", "bf16"]}.get(case.format, ["e4m3", "e5m2"])
    )
    one = draw.pick(*operands)
    factor = 1 + draw.pick(-1, 1) * min(
        0.05, float(limits(case.format).eps) * draw.pick(3 if draw.is_narrow else 10, 100, 1e4)
    )

    def rounded(names):
        return lambda: case.run(**{name: through(case.wide[name], narrower) for name in names})

    faults = {
        "scaled": (lambda: good * factor, WRONG),
        f"{narrower}-inputs": (rounded(operands), REDUCED),
    }
    if len(operands) > 1:
        faults[f"{narrower}-{one}"] = rounded([one]), REDUCED
    if draw.is_narrow:
        faults["stochastic"] = (
            lambda: case.stored(round_stochastically(good, case.format, draw.rng)),
            REDUCED,
        )
    else:
        faults[f"{narrower}-output"] = lambda: through(good, narrower), REDUCED
    return faults


def swallow_nan(case):
    return case.run(
        **{name: np.where(np.isnan(x), x.dtype.type(0), x) for name, x in case.wide.items()}
    )


def truncate(case):
    return chop(case.good, case.format)
