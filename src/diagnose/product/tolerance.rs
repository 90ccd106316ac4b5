//! The legitimate error of one element of a sum of products.

use crate::diagnose::hypothesis::{Flushing, Hypothesis};
use crate::number::{Format, binade, power_of_two};
use crate::recipe::Magnitudes;
use crate::tensor::{Product, Tensor};

use super::super::hypothesis::unbroadcast;
use super::orders::WorstPartialSums;
use super::quantum;
use super::source::ResultElement;

/// The nominal probability of a false alarm for a whole result.
const FALSE_ALARMS: f64 = 1e-6;
/// The bits that the fp8 tensor cores of Ada and Hopper keep in their sums.
const FP8_SUM_BITS: i32 = 14;

/// What the arithmetic of a product is allowed to do.
#[derive(Clone, Copy)]
pub struct ProductModel {
    pub accumulator: Format,
    pub output: Format,
    /// The significant bits of a partial sum.
    pub bits: i32,
    pub truncating: bool,
    pub flushing: Flushing,
    /// How many standard deviations an element may be out by.
    sigmas: f64,
    /// `alpha / divisor`.
    pub scale: f64,
    pub divisor: f64,
    /// The largest sum of magnitudes at which no step rounds, or 0 if that is not known.
    pub exact_up_to: f64,
    /// The relative error that scaling and adding `c` may put on the sum, and on `beta * c`.
    epilogue: [f64; 2],
    /// The ULPs that the last rounding may err by.
    last_rounding: f64,
    /// The length of each sum.
    pub terms: f64,
}

/// The two parts of an element's error, in the units of its terms.
#[derive(Clone, Copy, Default)]
pub struct ErrorParts {
    /// The standard deviation of the roundings that are independent.
    pub noise: f64,
    /// The size of those that add up.
    pub bias: f64,
    /// The most that any order can err by.
    pub worst: f64,
}

/// A scale that is not a power of two may be applied to each term, which then rounds.
fn exact_up_to(product: &Product, accumulator: Format, bits: i32, truncating: bool) -> f64 {
    let scale = (product.alpha / product.divisor).abs();
    let factors = [Some(&product.a), product.b.as_ref()].map(|factor| factor.map(unbroadcast));
    let quanta =
        factors.each_ref().map(|own| own.as_ref().map_or(1.0, |x| quantum::finest(x, bits)));
    // A tensor core aligns a subnormal factor as if it were normal, which loses bits.
    let has_subnormals = |factor: &Tensor| {
        let least = Magnitudes::of_tensor(factor).least;
        factor.format().is_some_and(|format| least < format.min_normal())
    };
    if scale != binade(scale)
        || quanta.contains(&0.0)
        || truncating && factors.iter().flatten().any(has_subnormals)
    {
        return 0.0;
    }
    let of_addend = product
        .addend()
        .map_or(f64::INFINITY, |c| quantum::finest(c, bits) * quantum::quantum(product.beta));
    let of_terms = quanta[0] * quanta[1];
    let finest = (scale * of_terms).min(of_addend);
    if finest.min(of_terms) >= accumulator.min_normal() {
        finest * power_of_two(bits - i32::from(truncating))
    } else {
        0.0
    }
}

impl ProductModel {
    pub fn new(product: &Product, hypothesis: Hypothesis) -> Self {
        let Hypothesis { arithmetic, flushing, .. } = hypothesis;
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
            last_rounding: if hypothesis.directed { 1.0 } else { 0.5 },
            terms: product.sizes().1 as f64,
        }
    }

    /// Whether the result is narrower than the sums, which hides their order.
    pub fn rounds_output(&self) -> bool {
        self.output.precision() < self.bits
    }

    /// Whether scaling or adding `c` may round.
    pub fn has_epilogue(&self) -> bool {
        self.epilogue != [0.0; 2]
    }

    /// The allowance that does not depend on the terms: for the epilogue and the last rounding.
    #[inline(always)]
    pub fn finishing(&self, value: f64, truth: f64, addend: f64) -> f64 {
        let flushed = if self.flushing != Flushing::Nothing && value == 0.0 {
            self.accumulator.min_normal()
        } else {
            0.0
        };
        let epilogue = self.epilogue[0] * ((truth - addend).abs() + self.output.min_normal())
            + self.epilogue[1] * addend.abs();
        self.output.ulp(value) * self.last_rounding + epilogue + flushed
    }

    /// The spread of a sum of `count` terms, from their sum, the sum of their magnitudes, their
    /// norm, the path of their partial sums, and the smallest normal number in the same units.
    #[inline(always)]
    pub fn spread(
        &self,
        count: f64,
        magnitudes: f64,
        norm: f64,
        path: WorstPartialSums,
        tiny: f64,
    ) -> ErrorParts {
        let unit = power_of_two(-self.bits);
        let noise = unit * ((path.energy + norm * norm + count * tiny * tiny) / 3.0).sqrt();
        // A tensor core truncates once for each block of four or more terms.
        let blocks = if self.truncating { count.min((self.terms / 4.0).ceil()) } else { 0.0 };
        let steps = count * unit * if self.truncating { 4.0 } else { 1.0 };
        // This bounds exp(steps) - 1 while steps is at most 1; past that nothing is claimed.
        let growth = if steps <= 1.0 { steps * (1.0 + steps) } else { 1e30 };
        ErrorParts {
            noise,
            bias: blocks * binade(path.running_peak).max(tiny) * unit,
            worst: growth * magnitudes + count * unit * tiny * 2.0,
        }
    }

    /// The partial sums to expect of terms in no particular order.
    #[inline(always)]
    pub fn typical_path(count: f64, sum: f64, magnitudes: f64, norm: f64) -> WorstPartialSums {
        let peak = (sum.abs() + norm).min((magnitudes + sum.abs()) / 2.0);
        WorstPartialSums {
            energy: count * (sum * sum / 3.0 + norm * norm / 2.0),
            peak,
            running_peak: peak,
        }
    }

    #[inline(always)]
    pub fn limit(&self, spread: ErrorParts) -> f64 {
        let noise = self.sigmas * spread.noise;
        (noise * noise + spread.bias * spread.bias).sqrt().min(spread.worst)
    }

    /// A quick test that an error is within the tolerance of terms in no particular order. It takes
    /// the value and its error, then the count of the terms, their sum and the sum of their squares
    /// in units of `unit`. It may fail where the tolerance itself would not.
    #[inline(always)]
    pub fn quick_test(&self, unit: f64) -> impl Fn([f64; 2], [f64; 3]) -> bool + Copy + use<> {
        let (roundoff, half_ulp) = (power_of_two(-self.bits), self.output.epsilon() / 2.0);
        let (variance, inverse) = ((self.sigmas * roundoff).powi(2) / 3.0, unit.recip());
        let least = (self.exact_up_to * inverse).powi(2);
        #[inline(always)]
        move |[value, error], [count, sum, squares]| {
            let excess = (error.abs() - binade(value) * half_ulp) * inverse;
            let magnitudes = if sum * sum > squares { sum * sum } else { squares };
            let noise = variance * (count * (sum * sum / 3.0 + squares / 2.0) + squares);
            let worst = (count * roundoff) * (count * roundoff) * magnitudes;
            let is_inside =
                (excess * excess < noise) & (excess * excess < worst) & (magnitudes >= least);
            (error.abs() < f64::INFINITY) & (noise < f64::INFINITY) & ((excess < 0.0) | is_inside)
        }
    }

    /// The allowance of [`Self::finishing`] for an element.
    pub fn last_steps(&self, element: &ResultElement) -> f64 {
        self.finishing(element.value, element.truth, element.addend) + element.printing
    }
}
