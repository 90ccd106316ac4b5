//! The terms of one element, scaled so that no statistic overflows or underflows.

use std::ops::Range;

use crate::number::{binade, power_of_two};
use crate::recipe::Magnitudes;
use crate::vectorized;

use super::orders::{BlockVisitor, ROUND, TermBlocks};
use super::source::{JudgedProduct, ResultElement};

/// `x * 2^exponent`, for any exponent.
pub fn scaled(x: f64, exponent: i32) -> f64 {
    let third = (exponent / 3).clamp(-1000, 1000);
    x * power_of_two(third)
        * power_of_two(third)
        * power_of_two((exponent - 2 * third).clamp(-1000, 1000))
}

/// The exponent of a positive number, or -1023 for a subnormal.
pub fn exponent(x: f64) -> i32 {
    (binade(x).to_bits() >> 52) as i32 - 1023
}

/// A sum of more terms is read again for each pass, in blocks.
const MOST_HELD: usize = if cfg!(test) { 1 << 10 } else { 1 << 24 };
/// Blocks from both ends, and their rounded copies, fit the second-level cache.
const BLOCK: usize = if cfg!(test) { 1 << 7 } else { 1 << 13 };

/// The finite terms of an element's sum, in units of `2^shift`, and zeros to end the last [`ROUND`].
pub struct ScaledTerms<'a> {
    source: &'a JudgedProduct<'a>,
    element: ResultElement,
    addend: f64,
    /// Empty if there are too many.
    held: Vec<f64>,
    /// How many there are with the padding, if they are not held.
    streamed: Option<usize>,
    /// The unit in which factors are multiplied, and what brings their product to the final one.
    scaling: (i32, f64),
    pub shift: i32,
    /// How many are not zero.
    pub count: f64,
    /// Whether a factor is not finite.
    pub has_special: bool,
    pub sum: f64,
    /// The sum of their magnitudes.
    pub magnitudes: f64,
    /// The root of the sum of their squares.
    pub norm: f64,
}

/// What multiplying shows of the terms.
#[derive(Default)]
struct TermSurvey {
    count: usize,
    has_special: bool,
    largest: f64,
}

impl TermSurvey {
    /// Adds products to `terms`, in units of `2^shift`.
    fn multiply(&mut self, a: &[f64], b: &[f64], shift: i32, terms: &mut Vec<f64>) {
        let first = terms.len();
        terms.resize(first + a.len(), 0.0);
        let out = &mut terms[first..];
        let (count, finite) = vectorized!({
            let (mut count, mut finite) = (0usize, 0usize);
            for ((out, x), y) in out.iter_mut().zip(a).zip(b) {
                let is_finite = x.is_finite() & y.is_finite();
                *out = if is_finite { x * y } else { 0.0 };
                count += usize::from((*x != 0.0) & (*y != 0.0));
                finite += usize::from(is_finite);
            }
            (count, finite)
        });
        if shift != 0 {
            let pairs = out.iter_mut().zip(a.iter().zip(b));
            for (out, (&x, &y)) in pairs.filter(|(_, (x, y))| x.is_finite() && y.is_finite()) {
                // Scaling the factor that is nearer the edge loses nothing that matters.
                let (near, far) = if (x.abs() > y.abs()) == (shift > 0) { (x, y) } else { (y, x) };
                *out = scaled(near, -shift) * far;
            }
        }
        self.largest = self.largest.max(Magnitudes::of(out).greatest);
        self.count += count;
        self.has_special |= finite < a.len();
    }
}

impl<'a> ScaledTerms<'a> {
    /// The products of an element's factors, then `addend`. The unit is at least `2^least_shift`.
    pub fn new(
        source: &'a JudgedProduct<'a>,
        element: &ResultElement,
        addend: f64,
        least_shift: i32,
    ) -> Self {
        let len: usize = source.stretches(element).iter().map(|stretch| stretch.len()).sum();
        let is_held = len <= MOST_HELD || len < source.product.sizes().1;
        let products = |shift| {
            let mut held = Vec::with_capacity(if is_held { len + ROUND } else { 0 });
            let mut survey = TermSurvey::default();
            let mut multiply = |_, a: &[f64], b: &[f64]| {
                survey.multiply(a, b, shift, &mut held);
                held.truncate(if is_held { usize::MAX } else { 0 });
            };
            source.read(element, &mut multiply);
            if addend != 0.0 {
                multiply(0, &[addend], &[1.0]);
            }
            (survey, held, shift)
        };
        // Only f64 factors can leave the range.
        let (survey, mut held, shift) = match products(0) {
            (TermSurvey { largest: f64::INFINITY, .. }, ..) => products(1100),
            (TermSurvey { largest: ..1e-250, count: 1.., .. }, ..) => products(-600),
            plain => plain,
        };
        let unit = (exponent(survey.largest) + shift).max(least_shift);
        let factor = scaled(1.0, shift - unit);
        held.resize(held.len().next_multiple_of(ROUND), 0.0);
        let mut moments = add_moments([[0.0; 8]; 3], &mut held, factor);
        let terms = Self {
            source,
            element: *element,
            addend,
            held,
            streamed: (!is_held)
                .then(|| (len + usize::from(addend != 0.0)).next_multiple_of(ROUND)),
            scaling: (shift, factor),
            shift: unit,
            count: survey.count as f64,
            has_special: survey.has_special,
            sum: 0.0,
            magnitudes: 0.0,
            norm: 0.0,
        };
        for range in terms.blocks() {
            moments = add_moments(moments, &mut terms.block(range), 1.0);
        }
        let [sum, magnitudes, squares] = moments.map(|lanes| lanes.iter().sum::<f64>());
        let norm = squares.sqrt().max(magnitudes / terms.count.max(1.0).sqrt());
        Self { sum, magnitudes, norm, ..terms }
    }

    /// The blocks of terms that are not held.
    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.streamed.unwrap_or(0);
        (0..len).step_by(BLOCK).map(move |start| start..len.min(start + BLOCK))
    }

    fn block(&self, range: Range<usize>) -> Vec<f64> {
        let (k, (shift, factor)) = (self.source.product.sizes().1, self.scaling);
        let mut terms = Vec::with_capacity(range.len());
        let mut multiply =
            |_, a: &[f64], b: &[f64]| TermSurvey::default().multiply(a, b, shift, &mut terms);
        self.source.read_among(&self.element, Some(range.start..range.end.min(k)), &mut multiply);
        if range.contains(&k) {
            multiply(k, &[self.addend], &[1.0]);
        }
        terms.resize(range.len(), 0.0);
        vectorized!(terms.iter_mut().for_each(|x| *x *= factor));
        terms
    }
}

/// Scales `values`, and adds them, their magnitudes and their squares to the lanes of `moments`.
fn add_moments(moments: [[f64; 8]; 3], values: &mut [f64], factor: f64) -> [[f64; 8]; 3] {
    vectorized!({
        let [mut sums, mut magnitudes, mut squares] = moments;
        for values in values.as_chunks_mut::<8>().0 {
            for (lane, x) in values.iter_mut().enumerate() {
                *x *= factor;
                sums[lane] += *x;
                magnitudes[lane] += x.abs();
                squares[lane] += *x * *x;
            }
        }
        [sums, magnitudes, squares]
    })
}

impl TermBlocks for ScaledTerms<'_> {
    fn for_each_pair(&self, visit: BlockVisitor) {
        let Some(len) = self.streamed else { return visit([&self.held; 2]) };
        for range in self.blocks() {
            visit([&self.block(range.clone()), &self.block(len - range.end..len - range.start)]);
        }
    }

    fn for_each(&self, visit: &mut dyn FnMut(&[f64])) {
        visit(&self.held);
        self.blocks().for_each(|range| visit(&self.block(range)));
    }
}

#[cfg(test)]
mod tests {
    use crate::exact;
    use crate::number::Format;
    use crate::tensor::{Product, Tensor};

    use super::*;

    #[test]
    fn terms_that_are_too_many_to_hold_are_read_the_same_both_ways() {
        let k = MOST_HELD + 3 * ROUND;
        let values: Vec<f64> = (1..=k).map(|term| term as f64).collect();
        let product = Product::row_sums(Tensor::from_values(&[1, k], Format::F32, &values));
        let reference = exact::product(&product, Format::F32).unwrap();
        let source = JudgedProduct::new(&product, &reference.rounded, &reference);
        let terms = ScaledTerms::new(&source, &source.element(0), 0.5, -126);
        let [mut forward, mut backward] = [Vec::new(), Vec::new()];
        terms.for_each_pair(&mut |[first, last]| {
            forward.extend(first.iter().map(|&x| scaled(x, terms.shift)));
            backward.extend(last.iter().rev().map(|&x| scaled(x, terms.shift)));
        });
        backward.reverse();
        let expected = [values, vec![0.5], vec![0.0; ROUND - 1]].concat();
        assert!(terms.held.is_empty() && forward == expected && backward == expected);
        assert_eq!(scaled(terms.sum, terms.shift), (k * (k + 1) / 2) as f64 + 0.5);
    }
}
