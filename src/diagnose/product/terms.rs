//! The terms of one element, scaled so that no statistic overflows or underflows.

use crate::number::{binade, power_of_two};
use crate::recipe::Magnitudes;
use crate::vectorized;

use super::orders::ROUND;
use super::source::{Element, Source};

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

/// The finite terms of an element's sum, in units of `2^shift`.
#[derive(Default)]
pub struct Terms {
    /// Padded with zeros to a whole number of [`ROUND`]s.
    pub values: Vec<f64>,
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

impl Terms {
    /// The products of an element's factors, then `addend`. The unit is at least `2^least_shift`.
    pub fn new(source: &Source, element: &Element, addend: f64, least_shift: i32) -> Self {
        let products = |shift| Self::products(source, element, addend, shift);
        // Only f64 factors can leave the range.
        let (mut terms, largest) = match products(0) {
            (_, f64::INFINITY) => products(1100),
            (terms, ..1e-250) if terms.count > 0.0 => products(-600),
            plain => plain,
        };
        let unit = (exponent(largest) + terms.shift).max(least_shift);
        let factor = scaled(1.0, terms.shift - unit);
        terms.values.resize(terms.values.len().next_multiple_of(ROUND), 0.0);
        let moments = vectorized!({
            let [mut sums, mut magnitudes, mut squares] = [[0.0; 8]; 3];
            for values in terms.values.as_chunks_mut::<8>().0 {
                for (lane, x) in values.iter_mut().enumerate() {
                    *x *= factor;
                    sums[lane] += *x;
                    magnitudes[lane] += x.abs();
                    squares[lane] += *x * *x;
                }
            }
            [sums, magnitudes, squares]
        });
        let [sum, magnitudes, squares] = moments.map(|lanes| lanes.iter().sum::<f64>());
        let norm = squares.sqrt().max(magnitudes / terms.count.max(1.0).sqrt());
        Self { shift: unit, sum, magnitudes, norm, ..terms }
    }

    /// The terms in units of `2^shift`, without their moments, and the largest.
    fn products(source: &Source, element: &Element, addend: f64, shift: i32) -> (Self, f64) {
        let len: usize = source.stretches(element).iter().map(|stretch| stretch.len()).sum();
        let values = Vec::with_capacity(len + ROUND);
        let (mut terms, mut largest) = (Self { values, shift, ..Self::default() }, 0f64);
        let mut multiply = |_, a: &[f64], b: &[f64]| {
            let first = terms.values.len();
            terms.values.resize(first + a.len(), 0.0);
            let out = &mut terms.values[first..];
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
                    let (near, far) =
                        if (x.abs() > y.abs()) == (shift > 0) { (x, y) } else { (y, x) };
                    *out = scaled(near, -shift) * far;
                }
            }
            largest = largest.max(Magnitudes::of(out).greatest);
            terms.count += count as f64;
            terms.has_special |= finite < a.len();
        };
        source.read(element, &mut multiply);
        if addend != 0.0 {
            multiply(0, &[addend], &[1.0]);
        }
        (terms, largest)
    }
}
