//! The legitimate error of one element of a sum of products.

use crate::diagnose::subject::{Flushing, Hypothesis};
use crate::number::{Format, binade, power_of_two};
use crate::tensor::Product;

use super::grain;
use super::orders::{self, Path};
use super::terms::{Element, Terms, scaled};

/// The nominal probability of a false alarm for a whole result.
const FALSE_ALARMS: f64 = 1e-6;
/// The safety factor on the systematic error that is predicted.
const GRID_WEIGHT: f64 = 1.25;
/// The safety factor on the error that real orders were seen to make.
const DRIFT_WEIGHT: f64 = 2.0;
/// The bits that the fp8 tensor cores of Ada and Hopper keep in their sums.
const FP8_SUM_BITS: i32 = 14;

/// How closely the terms are examined. Each step costs more, and can only raise the tolerance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Moments,
    Prefixes,
    Lanes,
    Grid,
    Drift,
}

/// How an element stands against its tolerance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub enum Standing {
    /// Within its tolerance, or not finite where some order overflows on the way.
    Inside,
    Outside,
    /// No order of summation gives it.
    Impossible,
}

/// What the arithmetic of a product is allowed to do.
#[derive(Clone)]
pub struct Model {
    pub accumulator: Format,
    pub output: Format,
    /// The significant bits of a partial sum.
    pub bits: i32,
    pub truncating: bool,
    pub flushing: Flushing,
    /// How many standard deviations an element may be out by.
    pub sigmas: f64,
    /// `alpha / divisor`.
    pub scale: f64,
    divisor: f64,
    /// The largest sum of magnitudes at which no step rounds, or 0 if that is not known.
    pub exact_up_to: f64,
    /// The relative error that scaling and adding `c` may put on the sum, and on `beta * c`.
    epilogue: [f64; 2],
    terms: f64,
}

/// The two parts of an element's error, in the units of its terms.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    /// The standard deviation of the roundings that are independent.
    pub noise: f64,
    /// The size of those that add up.
    pub bias: f64,
    /// The most that any order can err by.
    pub worst: f64,
}

/// What is known so far of an element's terms.
struct Walk {
    terms: Terms,
    sum: f64,
    magnitudes: f64,
    norm: f64,
    path: Path,
    bias: f64,
}

/// A scale that is not a power of two may be applied to each term, which then rounds.
fn exact_up_to(product: &Product, accumulator: Format, bits: i32, truncating: bool) -> f64 {
    /// A tensor core aligns a subnormal factor as if it were normal, which loses bits.
    const NEVER_SUBNORMAL: f64 = 1.0 / 64.0;
    let scale = (product.alpha / product.divisor).abs();
    let grains = [Some(&product.a), product.b.as_ref()]
        .map(|factors| factors.map_or(1.0, |factors| grain::finest(factors, bits)));
    if scale != binade(scale)
        || grains.contains(&0.0)
        || truncating && grains.iter().any(|&grain| grain < NEVER_SUBNORMAL)
    {
        return 0.0;
    }
    let of_addend = product
        .addend()
        .map_or(f64::INFINITY, |c| grain::finest(c, bits) * grain::grain(product.beta));
    let of_terms = grains[0] * grains[1];
    let finest = (scale * of_terms).min(of_addend);
    if finest.min(of_terms) >= accumulator.min_normal() {
        finest * power_of_two(bits - i32::from(truncating))
    } else {
        0.0
    }
}

impl Model {
    pub fn new(product: &Product, hypothesis: &Hypothesis) -> Self {
        let Hypothesis { arithmetic, flushing, .. } = *hypothesis;
        let truncating = hypothesis.truncating && product.b.is_some();
        let bits =
            if hypothesis.short_sums { FP8_SUM_BITS } else { arithmetic.accumulator.precision() };
        // A scale that is not a power of two is rounded, and so is the product with it.
        let roundings = |scale: f64| if scale.abs() == binade(scale) { 0.0 } else { 2.0 };
        let added = f64::from(product.addend().is_some());
        let unit = arithmetic
            .output
            .narrower(arithmetic.declared)
            .narrower(arithmetic.accumulator)
            .unit_roundoff();
        let elements = product.shape().iter().product::<usize>() as f64;
        Self {
            accumulator: arithmetic.accumulator,
            output: arithmetic.output,
            bits,
            truncating,
            flushing,
            sigmas: (2.0 * (2.0 * elements / FALSE_ALARMS).ln()).sqrt(),
            scale: product.alpha / product.divisor,
            divisor: product.divisor,
            exact_up_to: exact_up_to(product, arithmetic.accumulator, bits, truncating),
            epilogue: [
                roundings(product.alpha) + roundings(product.divisor) + added,
                roundings(product.beta),
            ]
            .map(|count| count * unit),
            terms: product.sizes().1 as f64,
        }
    }

    /// Whether the result is narrower than the sums, which hides their order.
    pub fn rounds_output(&self) -> bool {
        self.output.precision() < self.bits
    }

    /// The allowance that does not depend on the terms: for the epilogue, the last rounding and printing.
    #[inline(always)]
    pub fn finishing(&self, value: f64, truth: f64, addend: f64) -> f64 {
        let flushed = if self.flushing != Flushing::Nothing && value == 0.0 {
            self.accumulator.min_normal()
        } else {
            0.0
        };
        let epilogue = self.epilogue[0] * ((truth - addend).abs() + self.output.min_normal())
            + self.epilogue[1] * addend.abs();
        self.output.ulp(value) / 2.0 + epilogue + flushed
    }

    /// The spread of a sum of `count` terms, from their sum, the sum of their magnitudes, their
    /// norm, the path of their partial sums, and the smallest normal number in the same units.
    #[inline(always)]
    pub fn spread(&self, count: f64, magnitudes: f64, norm: f64, path: Path, tiny: f64) -> Spread {
        let unit = power_of_two(-self.bits);
        let noise = unit * ((path.energy + norm * norm + count * tiny * tiny) / 3.0).sqrt();
        // A tensor core truncates once for each block of four or more terms.
        let blocks = if self.truncating { count.min((self.terms / 4.0).ceil()) } else { 0.0 };
        let steps = count * unit * if self.truncating { 4.0 } else { 1.0 };
        // This bounds exp(steps) - 1 while steps is at most 1; past that nothing is claimed.
        let growth = if steps <= 1.0 { steps * (1.0 + steps) } else { 1e30 };
        Spread {
            noise,
            bias: blocks * binade(path.running_peak).max(tiny) * unit,
            worst: growth * magnitudes + count * unit * tiny * 2.0,
        }
    }

    /// The partial sums to expect of terms in no particular order.
    #[inline(always)]
    pub fn typical_path(count: f64, sum: f64, magnitudes: f64, norm: f64) -> Path {
        let peak = (sum.abs() + norm).min((magnitudes + sum.abs()) / 2.0);
        Path { energy: count * (sum * sum / 3.0 + norm * norm / 2.0), peak, running_peak: peak }
    }

    #[inline(always)]
    pub fn limit(&self, spread: Spread) -> f64 {
        let noise = self.sigmas * spread.noise;
        (noise * noise + spread.bias * spread.bias).sqrt().min(spread.worst)
    }

    fn start(&self, element: &Element) -> Walk {
        // c may start the sum, so it is one more term. With alpha zero it is the only one.
        let nothing = [Vec::new(), Vec::new()];
        let (factors, addend) = if self.scale == 0.0 {
            (&nothing, 0.0)
        } else {
            (&element.factors, element.addend / self.scale)
        };
        let terms = Terms::new(factors, addend, self.accumulator.min_exponent());
        let (sum, magnitudes, squares) = terms
            .values
            .iter()
            .fold((0.0, 0.0, 0.0), |(s, t, q), x| (s + x, t + x.abs(), q + x * x));
        let norm = f64::sqrt(squares).max(magnitudes / terms.count.max(1.0).sqrt());
        Walk {
            path: Self::typical_path(terms.count, sum, magnitudes, norm),
            terms,
            sum,
            magnitudes,
            norm,
            bias: 0.0,
        }
    }

    fn tiny(&self, walk: &Walk) -> f64 {
        scaled(1.0, self.accumulator.min_exponent() - walk.terms.shift)
    }

    fn deepen(&self, walk: &mut Walk, depth: Depth) {
        let values = &walk.terms.values;
        match depth {
            Depth::Moments => {}
            Depth::Prefixes => walk.path = walk.path.max(orders::prefixes(values)),
            Depth::Lanes => walk.path = walk.path.max(orders::lanes(values)),
            Depth::Grid => {
                let spacing = |x: f64| x * power_of_two(1 - self.bits);
                let at = |peak: f64, truncating| {
                    orders::grid_bias(
                        values,
                        spacing(binade(peak)),
                        spacing(self.tiny(walk)),
                        truncating,
                    )
                };
                let cut = if self.truncating { at(walk.path.running_peak, true) } else { 0.0 };
                walk.bias = GRID_WEIGHT * at(walk.path.peak, false).max(cut);
            }
            // A 16-bit sum drifts so far that allowing for it would let anything through.
            Depth::Drift if self.bits < Format::F32.precision() => {}
            Depth::Drift => walk.bias = walk.bias.max(DRIFT_WEIGHT * self.drift(walk)),
        }
    }

    /// The scale may be applied to each term, which moves them against the grid.
    fn drift(&self, walk: &Walk) -> f64 {
        let with = |factor: f64| {
            orders::drift(walk.terms.values.iter().map(|term| term * factor), self.bits) / factor
        };
        let factor = self.scale.abs() / binade(self.scale);
        if factor > 1.0 { with(1.0).max(with(factor)) } else { with(1.0) }
    }

    fn spread_of(&self, walk: &Walk) -> Spread {
        if self.in_result_units(walk, walk.magnitudes) < self.exact_up_to {
            return Spread::default();
        }
        let spread =
            self.spread(walk.terms.count, walk.magnitudes, walk.norm, walk.path, self.tiny(walk));
        Spread { bias: spread.bias + walk.bias, ..spread }
    }

    /// What flushing every product and partial sum could lose.
    fn flushed(&self, walk: &Walk) -> f64 {
        if self.flushing == Flushing::Steps {
            2.0 * walk.terms.count * self.tiny(walk)
        } else {
            0.0
        }
    }

    fn in_result_units(&self, walk: &Walk, size: f64) -> f64 {
        scaled(size * self.scale.abs(), walk.terms.shift)
    }

    fn walked(&self, element: &Element, depth: Depth) -> Walk {
        let mut walk = self.start(element);
        Self::STEPS
            .into_iter()
            .filter(|step| *step <= depth)
            .for_each(|step| self.deepen(&mut walk, step));
        walk
    }

    const STEPS: [Depth; 5] =
        [Depth::Moments, Depth::Prefixes, Depth::Lanes, Depth::Grid, Depth::Drift];

    /// The allowance of [`Self::finishing`] for an element.
    pub fn last_steps(&self, element: &Element) -> f64 {
        self.finishing(element.value, element.truth, element.addend) + element.printing
    }

    /// An element's spread, in the units of the result.
    pub fn spread_at(&self, element: &Element, depth: Depth) -> Spread {
        let walk = self.walked(element, depth);
        let Spread { noise, bias, worst } = self.spread_of(&walk);
        let [noise, bias, worst] =
            [noise, bias, worst].map(|size| self.in_result_units(&walk, size));
        Spread { noise, bias, worst }
    }

    /// An element's tolerance, in the units of the result.
    pub fn tolerance(&self, element: &Element, depth: Depth) -> f64 {
        let walk = self.walked(element, depth);
        self.in_result_units(&walk, self.limit(self.spread_of(&walk))) + self.last_steps(element)
    }

    /// Whether an element errs by far more than any of the usual orders does at any step.
    pub fn is_beyond_real_orders(&self, element: &Element) -> bool {
        let walk = self.start(element);
        let products = 2.0 * walk.norm * power_of_two(-self.bits);
        !self.truncating
            && element.error.abs()
                > self.in_result_units(&walk, DRIFT_WEIGHT * self.drift(&walk) + products)
                    + self.last_steps(element)
    }

    /// Examines an element until it passes or nothing more can be allowed, and says how deep that was.
    pub fn examine(&self, element: &Element) -> (Standing, Depth) {
        let mut walk = self.start(element);
        let to_terms = |x: f64| {
            if self.scale == 0.0 {
                x * f64::INFINITY
            } else {
                scaled(x, -walk.terms.shift) / self.scale
            }
        };
        let has_special =
            element.factors.iter().flatten().chain([&element.addend]).any(|x| !x.is_finite());
        if has_special {
            // Finite terms can only turn an infinity into a NaN, by overflowing the other way.
            let cancels = element.truth.is_infinite()
                && element.value.is_nan()
                && self.can_overflow(&walk, -element.truth.signum() * self.scale.signum());
            return (if cancels { Standing::Inside } else { Standing::Impossible }, Depth::Moments);
        }
        let largest = self.output.max_finite();
        let value = if element.value.is_nan() && !self.output.has_infinity() {
            largest.copysign(walk.sum * self.scale)
        } else {
            element.value.clamp(-largest, largest)
        };
        let finishing = to_terms(
            self.finishing(
                value,
                element.truth.clamp(-largest, largest).max(-largest),
                element.addend,
            ) + element.printing,
        )
        .abs();
        let error = match (element.value.is_finite(), element.truth.is_finite()) {
            _ if self.scale == 0.0 => {
                return (
                    if element.error.abs() <= self.last_steps(element) {
                        Standing::Inside
                    } else {
                        Standing::Impossible
                    },
                    Depth::Moments,
                );
            }
            (true, true) if element.error.is_finite() => to_terms(element.error).abs(),
            _ => (to_terms(value) - walk.sum).abs(),
        };
        let excess = error - finishing - self.flushed(&walk);
        for depth in Self::STEPS {
            self.deepen(&mut walk, depth);
            let spread = self.spread_of(&walk);
            if excess <= self.limit(spread) {
                return (Standing::Inside, depth);
            } else if excess > spread.worst || excess.is_nan() {
                let overflowed = match element.value * self.scale {
                    x if x.is_nan() => {
                        !self.output.has_infinity()
                            && self.can_overflow(&walk, 1.0) | self.can_overflow(&walk, -1.0)
                            || self.can_overflow(&walk, 1.0) && self.can_overflow(&walk, -1.0)
                    }
                    x => element.value.is_infinite() && self.can_overflow(&walk, x.signum()),
                };
                return (if overflowed { Standing::Inside } else { Standing::Impossible }, depth);
            }
        }
        (Standing::Outside, Depth::Drift)
    }

    /// Whether the terms of one sign can overflow the accumulator, or a mean's sum its output.
    fn can_overflow(&self, walk: &Walk, sign: f64) -> bool {
        let side = (walk.magnitudes + sign * walk.sum) / 2.0
            * (1.0 + self.terms * power_of_two(-self.bits)).min(2.0);
        let format = if self.divisor == 1.0 && self.scale == 1.0 {
            self.accumulator
        } else {
            self.output.wider(Format::F16)
        };
        side * self.scale.abs().max(1.0)
            >= scaled(format.max_finite().min(self.accumulator.max_finite()), -walk.terms.shift)
    }
}
