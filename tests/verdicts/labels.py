"""Chooses a case's results and labels them, from their making and their distance from the truth.

A fault is plain where its largest or RMS error is 4 times that of every sound result. It is subtle
where it is not plain but could still be told from them. Any other is dropped.
"""

from dataclasses import dataclass, field

import mishaps
import numpy as np
import torch
from cases import PASSING, REDUCED, UNSTABLE, WRONG, Case
from formats import convert, device, limits, on_torch, spacing, to_torch
from language import Unlucky

PLAIN = 4
# Standard deviations that chance does not reach in a million elements.
BEYOND_CHANCE = 6
# The different elements that it takes to name a format, and to show a tendency.
FEW, MANY = 16, 64
# `unstable` needs 100 times a standard algorithm's error, and half the digits lost. Within these
# factors of those two lines, the label would turn on how they are measured.
UNSTABLE_RATIO, RATIO_DOUBT, DIGITS_DOUBT = 100, 4, 4
# A case of more elements than this keeps fewer results.
LARGE = 100_000


@dataclass
class Result:
    name: str
    values: np.ndarray
    label: str
    verdicts: tuple
    flags: list = field(default_factory=list)


def rms(x):
    top = x.max()
    return top * np.sqrt(np.mean((x / top) ** 2)) if 0 < top < np.inf else top


def row_sizes(x):
    return np.hypot.reduce(x, -1) if x.ndim > 1 else abs(x)


class Yardstick:
    """How far from the truth the sound results of a case are."""

    def __init__(self, case: Case):
        self.case, self.sound = case, case.stock | case.other
        self.nearest = case.stored(case.truth).astype(np.float64)
        self.counts = np.isfinite(self.nearest) & ~case.excused
        self.size = np.where(self.counts, abs(self.nearest), 0)
        self.half_ulp = np.where(self.counts, spacing(self.size, case.format) / 2, 0)
        self.half_digits = float(limits(case.format).eps / 2) ** 0.5
        self.errors = {name: self.error(case.stored(y)) for name, y in self.sound.items()}
        finite = {name: np.nan_to_num(abs(e), posinf=0) for name, e in self.errors.items()}
        # However lucky they all were, the next one may be off by a rounding, and so may its sums.
        unlucky = np.nan_to_num(abs(self.error(case.run(library=Unlucky(case.format)))), posinf=0)
        self.floor = np.maximum(unlucky, self.half_ulp)
        self.largest = max(e.max() for e in (*finite.values(), self.floor))
        self.rms = max(rms(e) for e in (*finite.values(), unlucky, self.half_ulp / 3**0.5))
        self.noise = self.envelope(finite.values())
        is_wide = [y.dtype == case.good.dtype for y in self.sound.values()]
        self.fused_noise = self.envelope(e for e, keep in zip(finite.values(), is_wide) if keep)
        self.best_rows = np.min([row_sizes(abs(e)) for e in self.errors.values()], 0)
        self.distinct = np.unique(self.size, return_index=True)[1]

    def envelope(self, errors):
        """Each element's worst error, raised to its row's median lest all were lucky there."""
        worst = np.atleast_1d(np.max([*errors, self.floor], 0))
        raised = np.maximum(worst, np.median(worst, -1, keepdims=True))
        return np.maximum(raised, 5e-324).reshape(self.size.shape)

    def error(self, result):
        """Infinite where the result and the truth are not finite alike."""
        result = result.astype(np.float64)
        gap = np.where(self.counts, result - self.case.truth, 0).astype(np.float64)
        agrees = (result == self.nearest) | (np.isnan(result) & np.isnan(self.nearest))
        is_lost = ~(np.isfinite(result) & np.isfinite(self.nearest)) & ~agrees & ~self.case.excused
        return np.where(is_lost, np.inf, gap)

    def ruins_a_row(self, error, digits, others):
        rows = row_sizes(abs(error))
        return bool(np.any((rows > digits * row_sizes(self.size)) & (rows > others)))

    def sound_verdicts(self, name):
        """A library that really loses half the digits may be told so."""
        others = self.best_rows * UNSTABLE_RATIO / RATIO_DOUBT
        is_ruined = self.ruins_a_row(self.errors[name], self.half_digits / DIGITS_DOUBT, others)
        return PASSING + UNSTABLE * is_ruined

    def is_sound_bits(self, stored):
        error = self.error(stored)
        return any(np.array_equal(error, other) for other in self.errors.values())

    def grade(self, result):
        """`plain`, `subtle` or None."""
        stored = self.case.stored(result)
        error = abs(self.error(stored))
        if self.is_sound_bits(stored) or not error.any():
            return None
        if error.max() >= PLAIN * self.largest or rms(error) >= PLAIN * self.rms:
            return "plain"
        stands_out = (error / self.noise).max() >= PLAIN
        # An RMS over n elements strays by about 1/sqrt(2n). A few large ones may outweigh the rest.
        weights = (error.ravel()[self.distinct] / error.max()) ** 2
        count = weights.sum() ** 2 / max(weights @ weights, 5e-324)
        is_noisier = rms(error) / self.rms >= 1.1 + BEYOND_CHANCE / np.sqrt(2 * count)
        # Eager code errs as much, but all over: this is a fused kernel's result but for a few places.
        fused = error / self.fused_noise
        breaks_ranks = fused.max() >= 2 * PLAIN and np.mean(fused <= 1) >= 0.75
        follows = result.itemsize > stored.itemsize and self.follows_own_curve(result, stored)
        return "subtle" if stands_out or is_noisier or breaks_ranks or follows else None

    def follows_own_curve(self, result, stored):
        """Whether one who guessed the fault would find it in this result, and in no sound one."""

        def scaled(error):
            return np.nan_to_num(error / self.noise, posinf=0).ravel()[self.distinct]

        curve = scaled(self.error(result))
        length = curve @ curve
        if length < BEYOND_CHANCE**2 or scaled(self.error(stored)) @ curve < 0.75 * length:
            return False
        return all(abs(scaled(error) @ curve) < 0.25 * length for error in self.errors.values())

    def fault(self, name, result, verdicts):
        result = np.asarray(result)
        assert result.shape == self.size.shape, f"{name} has the shape {result.shape}"
        stored = self.case.stored(result)
        # A narrow format cannot be known by a few results, or by ones that it has ruined.
        is_ruined = rms(abs(self.error(stored))) > rms(self.size) / 2
        if "reduced-precision" in verdicts and (is_ruined or len(self.distinct) < FEW):
            verdicts += WRONG + UNSTABLE
        grade = self.grade(result)
        return grade and Result(name, stored, grade, verdicts)

    def fragile(self, name, result):
        stored = self.case.stored(result)
        error, others = self.error(stored), row_sizes(self.noise) * UNSTABLE_RATIO * RATIO_DOUBT
        if self.ruins_a_row(error, self.half_digits * DIGITS_DOUBT, others):
            grade = self.grade(stored)
            return grade and Result(name, stored, grade, UNSTABLE)
        if self.ruins_a_row(error, self.half_digits / DIGITS_DOUBT, 0):
            return None
        # An elementwise function has no rows, so there one ruined element may be reason enough.
        is_ruined = np.any(abs(error) > self.size * self.half_digits / DIGITS_DOUBT)
        return Result(
            name, stored, "other", PASSING + UNSTABLE * bool(self.case.is_elementwise and is_ruined)
        )

    def truncated(self):
        """Only where many different elements show it, above the noise of the sums."""
        stored = self.case.stored(mishaps.truncate(self.case))
        changed = (self.error(stored) != self.error(self.case.stored(self.case.good))).ravel()
        changed &= (abs(self.error(self.case.good)) < self.half_ulp / 4).ravel()
        is_shown = changed[self.distinct].sum() >= MANY and not self.is_sound_bits(stored)
        return Result("truncated", stored, "truncated", REDUCED) if is_shown else None

    def rivals(self, result):
        """Whether the usual checks pass a result. Their reference is eager PyTorch."""
        name = "eager" if "eager" in self.sound else "torch"
        eager, counted = self.case.stored(self.sound[name]), ~self.case.excused
        try:
            sides = (to_torch(y.astype(result.dtype)[counted]) for y in (result, eager))
            torch.testing.assert_close(*sides, equal_nan=True)
            is_close = True
        except AssertionError:
            is_close = False
        is_within = abs(self.error(result)).max() <= 2 * abs(self.errors[name]).max()
        return {"assert_close": is_close, "twice_eager": bool(is_within)}

    def check(self):
        """Raises unless the truth, PyTorch's code, each form and each algorithm mean the same."""
        case = self.case
        meanings = {"torch": on_torch(case.kernel, convert(case.inputs, np.float64))}
        meanings |= {form.op: case.exact(form).reshape(self.size.shape) for form in case.forms[1:]}
        allowed = 1e-9 * self.size.max() + self.largest * (PLAIN if case.format == "f64" else 0.01)
        # A sum that cancels by symmetry may be exact in every order but that of the f64 check.
        allowed += 1e-15
        for name, values in meanings.items():
            gap = np.where(self.counts, abs(values - case.truth), 0).max()
            assert gap <= allowed, f"`{name}` is {gap} from the truth"
        if case.draw.data in ("normal", "model") and self.size.size >= MANY:
            for name, error in self.errors.items():
                share = rms(np.nan_to_num(abs(error), posinf=0)) / rms(self.size)
                assert share < max(2 * self.half_digits, 1e-6), f"{name} is off by {share:.2g}"


def label(case: Case) -> tuple[list[Result], Yardstick]:
    """A sample of the case's results, of every sort."""
    draw, yardstick = case.draw, Yardstick(case)
    yardstick.check()
    is_large = max(x.size for x in (case.truth, *case.inputs.values())) > LARGE

    def some(count, choices, make):
        found: list[Result] = []
        for name in draw.rng.permutation(list(choices)).tolist():
            if len(found) < count and (result := make(name, choices[name])):
                found.append(result)
        return found

    def sound(sort):
        return lambda name, y: Result(name, case.stored(y), sort, yardstick.sound_verdicts(name))

    def unusual(name, make):
        return Result(
            name, case.stored(make()), "other", (*PASSING, *UNSTABLE, *REDUCED, "undecided")
        )

    def fault(name, entry):
        return yardstick.fault(name, entry[0](), entry[1])

    # A GPU's results are the point of running on one, so all are kept.
    stock = len(case.stock) if device() == "cuda" else 2 if is_large else 3
    results = some(stock, case.stock, sound("stock"))
    preferred = {name: y for name, y in case.other.items() if name in case.preferred}
    usual = {name: y for name, y in case.other.items() if name not in preferred}
    results += some(2, preferred, sound("other"))
    results += some(1 if is_large or preferred else 2, usual, sound("other"))
    results += some(1, case.declared, lambda name, it: Result(name, it[0], "stock", PASSING, it[1]))
    results += some(draw.chance(0.3), case.unusual, unusual)
    results += some(1, case.fragile, lambda name, make: yardstick.fragile(name, make()))

    def subtle_fault(name, entry):
        result = None if any(it.name == name for it in results) else fault(name, entry)
        return result if result and result.label == "subtle" else None

    local, of_format = mishaps.local_faults(case), mishaps.format_faults(case)
    results += some(2, case.faults, fault)
    results += some(2 if is_large else 1, local, fault)
    results += some(not is_large, of_format, fault)
    # Most faults are plain, so the others have to be looked for.
    results += some(not is_large, case.faults | local | of_format, subtle_fault)
    if draw.data == "nan":
        results.append(yardstick.fault("swallowed-nan", mishaps.swallow_nan(case), WRONG))
    if draw.is_narrow and not is_large:
        results.append(yardstick.truncated())
    return [result for result in results if result], yardstick
