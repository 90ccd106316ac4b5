//! The exact value of a [`Product`].

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor, memory};

use super::{Accumulator, Reference};

/// `Σ a[i] * b[i]` rounded to nearest in `format`, and the remainder.
pub fn dot(a: &[f64], b: &[f64], format: Format) -> (f64, f64) {
    let mut sum = Accumulator::new();
    a.iter().zip(b).for_each(|(&a, &b)| sum.add_product(a, b));
    sum.round(format)
}

/// Every element of `product`, correctly rounded to `format`.
pub fn product(product: &Product, format: Format) -> Result<Reference> {
    let (m, k, n) = product.sizes();
    let len = product.batches() as f64 * m as f64 * n as f64;
    memory::require(16.0 * (len + product.a.len() as f64), "the exact result")?;
    let a = product.a.to_f64();
    let b = product.b.as_ref().map(|b| b.transposed().to_f64().into_owned());
    let mut sum = Accumulator::new();
    let element = |index: usize| {
        sum.clear();
        let column = index / (m * n) * n + index % n;
        for term in 0..k {
            let factor = b.as_ref().map_or(1.0, |b| b[column * k + term]);
            sum.add_product(a[index / n * k + term], factor);
        }
        sum.scale(product.alpha);
        if let Some(c) = product.addend() {
            sum.add_product(product.beta, c.get(index));
        }
        sum.round_quotient(product.divisor, format)
    };
    let (rounded, remainder): (Vec<f64>, _) = (0..len as usize).map(element).unzip();
    Ok(Reference::new(Tensor::from_values(&product.shape(), format, &rounded), remainder))
}
