//! One element of a product with its terms, scaled so that no statistic overflows or underflows.

use std::sync::OnceLock;

use crate::exact::Reference;
use crate::number::{binade, power_of_two};
use crate::tensor::{Product, Tensor};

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

/// A product, a result for it, and the true one.
pub struct Source<'a> {
    pub product: &'a Product,
    pub result: &'a Tensor,
    pub reference: &'a Reference,
    /// The right factors with each column as a row.
    columns: OnceLock<Option<Tensor>>,
}

/// One element of a result.
pub struct Element {
    /// Its position in row-major order.
    pub index: usize,
    /// What was computed.
    pub value: f64,
    /// The true value, correctly rounded.
    pub truth: f64,
    /// The computed value less the true one.
    pub error: f64,
    /// How far printing may have moved the value.
    pub printing: f64,
    /// Its left and right factors.
    pub factors: [Vec<f64>; 2],
    /// `beta * c`.
    pub addend: f64,
}

impl<'a> Source<'a> {
    pub fn new(product: &'a Product, result: &'a Tensor, reference: &'a Reference) -> Self {
        Self { product, result, reference, columns: OnceLock::new() }
    }

    /// The row of `a` and the column of `b` that an element comes from, counted across batches.
    pub fn lines(&self, index: usize) -> (usize, usize) {
        let (m, _, n) = self.product.sizes();
        (index / n, index / (m * n) * n + index % n)
    }

    pub fn element(&self, index: usize) -> Element {
        let (product, k) = (self.product, self.product.sizes().1);
        let (row, column) = self.lines(index);
        let mut factors = [vec![0.0; k], vec![1.0; k]];
        product.a.read_f64(row * k, &mut factors[0]);
        if let Some(columns) =
            self.columns.get_or_init(|| product.b.as_ref().map(Tensor::transposed))
        {
            columns.read_f64(column * k, &mut factors[1]);
        }
        let (value, truth) = (self.result.get(index), self.reference.rounded.get(index));
        Element {
            index,
            value,
            truth,
            error: (value - truth) - self.reference.remainder_at(index),
            printing: self.result.half_last_place(index),
            factors,
            addend: product.addend().map_or(0.0, |c| product.beta * c.get(index)),
        }
    }
}

/// The finite terms of an element's sum, in units of `2^shift`.
pub struct Terms {
    /// Padded with zeros to a whole number of [`Self::ROUND`]s.
    pub values: Vec<f64>,
    pub shift: i32,
    /// How many are not zero.
    pub count: f64,
}

impl Terms {
    /// The most lanes that an order is walked with.
    pub const ROUND: usize = 64;

    /// The products of the factors, then `addend`. The unit is at least `2^least_shift`.
    pub fn new([a, b]: &[Vec<f64>; 2], addend: f64, least_shift: i32) -> Self {
        let finite = |x: &f64, y: &f64| x.is_finite() & y.is_finite();
        let products = |multiply: fn(f64, f64) -> f64| {
            let mut values = Vec::with_capacity((a.len() + 1).next_multiple_of(Self::ROUND));
            values.extend(
                a.iter().zip(b).map(|(x, y)| if finite(x, y) { multiply(*x, *y) } else { 0.0 }),
            );
            values.extend((addend != 0.0 && addend.is_finite()).then(|| multiply(addend, 1.0)));
            let largest = values
                .iter()
                .fold(0.0, |largest: f64, x| if x.abs() > largest { x.abs() } else { largest });
            (values, largest)
        };
        // Only f64 factors can leave the range. Scaling the one that is nearer the edge loses nothing that matters.
        let ((mut values, largest), shift) = match products(|x, y| x * y) {
            (_, f64::INFINITY) => (
                products(|x, y| {
                    if x.abs() > y.abs() { scaled(x, -1100) * y } else { x * scaled(y, -1100) }
                }),
                1100,
            ),
            (_, ..1e-250) => (
                products(
                    |x, y| if x.abs() < y.abs() { scaled(x, 600) * y } else { x * scaled(y, 600) },
                ),
                -600,
            ),
            plain => (plain, 0),
        };
        let unit = (exponent(largest) + shift).max(least_shift);
        let factor = scaled(1.0, shift - unit);
        values.iter_mut().for_each(|x| *x *= factor);
        let count = a.iter().zip(b).filter(|(x, y)| (**x != 0.0) & (**y != 0.0)).count()
            + usize::from(addend != 0.0);
        values.resize(values.len().next_multiple_of(Self::ROUND), 0.0);
        Self { values, shift: unit, count: count as f64 }
    }
}
