//! The examination of one element, term by term.

use crate::diagnose::hypothesis::Flushing;
use crate::number::{Format, binade, power_of_two};

use super::orders::{self, WorstPartialSums};
use super::source::{JudgedProduct, ResultElement};
use super::terms::{ScaledTerms, scaled};
use super::tolerance::{ErrorParts, ProductModel};

/// The safety factor on the systematic error that is predicted.
const GRID_WEIGHT: f64 = 1.25;
/// The safety factor on the error that real orders were seen to make.
const DRIFT_WEIGHT: f64 = 2.0;

/// How closely the terms are examined. Each step costs more, and can only raise the tolerance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Moments,
    Prefixes,
    Lanes,
    Grid,
    Drift,
}

impl Depth {
    const ALL: [Self; 5] = [Self::Moments, Self::Prefixes, Self::Lanes, Self::Grid, Self::Drift];

    /// The work of a walk this deep, in readings of the terms.
    pub fn cost(self) -> usize {
        match self {
            Self::Moments | Self::Prefixes => 1,
            Self::Lanes | Self::Grid => 2,
            Self::Drift => 4,
        }
    }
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

/// What is known so far of an element's terms. Private figures are in the units of those.
pub struct TermWalk<'a> {
    model: &'a ProductModel,
    element: ResultElement,
    terms: ScaledTerms<'a>,
    path: WorstPartialSums,
    bias: f64,
    pub depth: Depth,
}

impl<'a> TermWalk<'a> {
    pub fn new(
        model: &'a ProductModel,
        source: &'a JudgedProduct<'a>,
        element: ResultElement,
    ) -> Self {
        // c may start the sum, so it is one more term. With alpha zero there is no sum.
        let addend = if model.scale == 0.0 { 0.0 } else { element.addend / model.scale };
        let addend = if addend.is_finite() { addend } else { 0.0 };
        let terms = ScaledTerms::new(source, &element, addend, model.accumulator.min_exponent());
        let path = ProductModel::typical_path(terms.count, terms.sum, terms.magnitudes, terms.norm);
        Self { model, element, terms, path, bias: 0.0, depth: Depth::Moments }
    }

    /// The same, examined at least this closely.
    pub fn to(mut self, depth: Depth) -> Self {
        self.deepen(depth);
        self
    }

    fn deepen(&mut self, depth: Depth) {
        let (values, bits) = (&self.terms, self.model.bits);
        for &step in Depth::ALL.iter().filter(|&&step| step > self.depth && step <= depth) {
            match step {
                Depth::Moments => {}
                Depth::Prefixes => self.path = self.path.max(orders::prefixes(values)),
                Depth::Lanes => self.path = self.path.max(orders::lanes(values)),
                Depth::Grid => {
                    let spacing = |x: f64| x * power_of_two(1 - bits);
                    let at = |peak: f64, truncating| {
                        let (top, finest) = (spacing(binade(peak)), spacing(self.tiny()));
                        orders::grid_bias(values, top, finest, truncating)
                    };
                    let cut = self.model.truncating.then(|| at(self.path.running_peak, true));
                    self.bias = GRID_WEIGHT * at(self.path.peak, false).max(cut.unwrap_or(0.0));
                }
                // A 16-bit sum drifts so far that allowing for it would let anything through.
                Depth::Drift if bits < Format::F32.precision() => {}
                Depth::Drift => self.bias = self.bias.max(DRIFT_WEIGHT * self.drift()),
            }
        }
        self.depth = self.depth.max(depth);
    }

    fn tiny(&self) -> f64 {
        scaled(1.0, self.model.accumulator.min_exponent() - self.terms.shift)
    }

    /// The scale may be applied to each term, which moves them against the grid.
    fn drift(&self) -> f64 {
        let with = |factor: f64| orders::drift(&self.terms, factor, self.model.bits) / factor;
        let factor = self.model.scale.abs() / binade(self.model.scale);
        if factor > 1.0 { with(1.0).max(with(factor)) } else { with(1.0) }
    }

    fn own_spread(&self) -> ErrorParts {
        let ScaledTerms { count, magnitudes, norm, .. } = self.terms;
        if self.in_result_units(magnitudes) < self.model.exact_up_to {
            return ErrorParts::default();
        }
        let spread = self.model.spread(count, magnitudes, norm, self.path, self.tiny());
        ErrorParts { bias: spread.bias + self.bias, ..spread }
    }

    fn in_result_units(&self, size: f64) -> f64 {
        scaled(size * self.model.scale.abs(), self.terms.shift)
    }

    /// The element's spread, in the units of the result.
    pub fn spread(&self) -> ErrorParts {
        let ErrorParts { noise, bias, worst } = self.own_spread();
        let [noise, bias, worst] = [noise, bias, worst].map(|size| self.in_result_units(size));
        ErrorParts { noise, bias, worst }
    }

    /// The norm of its terms, in the units of the result.
    pub fn norm(&self) -> f64 {
        self.in_result_units(self.terms.norm)
    }

    /// Its tolerance, in the units of the result.
    pub fn tolerance(&self) -> f64 {
        let rounding = self.model.limit(self.own_spread());
        self.in_result_units(rounding) + self.model.last_steps(&self.element)
    }

    /// Whether it errs by far more than any of the usual orders does at any step.
    pub fn is_beyond_real_orders(&self) -> bool {
        let products = 2.0 * self.terms.norm * power_of_two(-self.model.bits);
        let reach = || self.in_result_units(DRIFT_WEIGHT * self.drift() + products);
        !self.model.truncating
            && self.element.error.abs() > reach() + self.model.last_steps(&self.element)
    }

    /// Examines the element until it passes or nothing more can be allowed.
    pub fn standing(&mut self) -> Standing {
        let (model, element) = (self.model, self.element);
        let possible = |is| if is { Standing::Inside } else { Standing::Impossible };
        if self.terms.has_special || !element.addend.is_finite() {
            // Finite terms can only turn an infinity into a NaN, by overflowing the other way.
            let against = -element.truth.signum() * model.scale.signum();
            let is_nan_for_infinity = element.truth.is_infinite() && element.value.is_nan();
            return possible(is_nan_for_infinity && self.can_overflow(against));
        }
        if model.scale == 0.0 {
            return possible(element.error.abs() <= model.last_steps(&element));
        }
        let excess = self.excess();
        for depth in Depth::ALL {
            self.deepen(depth);
            let spread = self.own_spread();
            if excess <= model.limit(spread) {
                return Standing::Inside;
            } else if excess > spread.worst || excess.is_nan() {
                return possible(self.may_have_overflowed());
            } else if depth == Depth::Lanes && excess > self.ceiling(spread) {
                break;
            }
        }
        Standing::Outside
    }

    /// The error that is left for the sum itself to explain.
    fn excess(&self) -> f64 {
        let (model, element) = (self.model, &self.element);
        let to_terms = |x: f64| scaled(x, -self.terms.shift) / model.scale;
        let largest = model.output.max_finite();
        let value = match element.value.is_nan() && !model.output.has_infinity() {
            true => largest.copysign(self.terms.sum * model.scale),
            false => element.value.clamp(-largest, largest),
        };
        let truth = element.truth.clamp(-largest, largest).max(-largest);
        let finishing = to_terms(model.finishing(value, truth, element.addend) + element.printing);
        let error = match element.error.is_finite() {
            true => to_terms(element.error),
            false => to_terms(value) - self.terms.sum,
        };
        // Flushing every product and partial sum could lose this much.
        let flushes = model.flushing == Flushing::Steps;
        let flushed = if flushes { 2.0 * self.terms.count * self.tiny() } else { 0.0 };
        error.abs() - finishing.abs() - flushed
    }

    /// More than any deeper look could allow: no step loses more than a last place of the peak.
    fn ceiling(&self, spread: ErrorParts) -> f64 {
        let steps = self.terms.count * power_of_two(-self.model.bits);
        let lost = 2.0 * DRIFT_WEIGHT * steps * self.path.peak.max(self.tiny());
        let bias = if steps <= 0.5 { spread.bias + lost } else { f64::INFINITY };
        self.model.limit(ErrorParts { bias, ..spread })
    }

    /// Whether the value is not finite in a way that an overflow on the way would give.
    fn may_have_overflowed(&self) -> bool {
        let [up, down] = [1.0, -1.0].map(|sign| self.can_overflow(sign));
        match self.element.value * self.model.scale {
            // A mean's count may overflow along with its sum.
            x if x.is_nan() && self.model.divisor > self.model.accumulator.max_finite() => {
                up || down
            }
            x if x.is_nan() => up && down || !self.model.output.has_infinity() && (up || down),
            x => self.element.value.is_infinite() && if x > 0.0 { up } else { down },
        }
    }

    /// Whether the terms of one sign can overflow the accumulator, or a mean's sum its output.
    fn can_overflow(&self, sign: f64) -> bool {
        let model = self.model;
        let growth = (1.0 + model.terms * power_of_two(-model.bits)).min(2.0);
        let side = (self.terms.magnitudes + sign * self.terms.sum) / 2.0 * growth;
        let is_plain = model.divisor == 1.0 && model.scale == 1.0;
        let format = if is_plain { model.accumulator } else { model.output.wider(Format::F16) };
        let limit = format.max_finite().min(model.accumulator.max_finite());
        side * model.scale.abs().max(1.0) >= scaled(limit, -self.terms.shift)
    }
}
