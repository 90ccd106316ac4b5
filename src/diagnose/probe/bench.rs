//! The black box, and the packing of many probes into one call of it.

use crate::error::Result;
use crate::number::Format;
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Product, Tensor};

/// Gives the `m * n` results of one product whose factors are in the declared format.
pub type ProbedProduct<'a> = &'a mut dyn FnMut(&Product) -> Result<Tensor>;

/// A routine that sums `k` terms for each of `m * n` results.
pub struct BlackBox<'a> {
    /// `(m, k, n)`, none of them 0.
    pub sizes: (usize, usize, usize),
    /// Whether the terms are products. If not there is no `b`, and `n` is 1.
    pub multiplies: bool,
    /// The format of its inputs.
    pub declared: Format,
    /// Calls it.
    pub call: ProbedProduct<'a>,
}

/// Outputs that can each carry a probe in the same call: no two share a row, or no two a column.
pub struct ProbeOutputs {
    /// Whether the probes go in the rows of `a`, and not in the columns of `b`.
    pub in_rows: bool,
    /// The row and column of each output.
    pub outputs: Vec<(usize, usize)>,
}

impl ProbeOutputs {
    pub fn len(&self) -> usize {
        self.outputs.len()
    }
}

/// A black box with a count of its calls.
pub struct Bench<'a> {
    subject: BlackBox<'a>,
    pub calls: usize,
    draws: u64,
}

impl<'a> Bench<'a> {
    pub fn new(subject: BlackBox<'a>) -> Self {
        Self { subject, calls: 0, draws: 0 }
    }

    pub fn sizes(&self) -> (usize, usize, usize) {
        self.subject.sizes
    }

    pub fn declared(&self) -> Format {
        self.subject.declared
    }

    pub fn multiplies(&self) -> bool {
        self.subject.multiplies
    }

    /// The product of `a` and, if the black box multiplies, `b`.
    pub fn product(&self, a: Tensor, b: impl FnOnce() -> Tensor) -> Product {
        if self.multiplies() { Product::new(a, b()) } else { Product::row_sums(a) }
    }

    pub fn call(&mut self, product: &Product) -> Result<Tensor> {
        self.calls += 1;
        Ok((self.subject.call)(product)?.reshaped(&product.shape()))
    }

    /// Values in the declared format that no earlier draw gave.
    pub fn draw(&mut self, distribution: Distribution, shape: &[usize]) -> Tensor {
        self.draws += 1;
        Generator::new(distribution, self.draws, "probe").draw(shape).to_format(self.declared())
    }

    /// Whether this many more probes keep the calls to a minute or so of a library's time.
    pub fn affords(&self, probes: usize, lines: &ProbeOutputs) -> bool {
        let (m, k, n) = self.sizes();
        let cost = k as f64 * (m as f64 * n as f64 + 100.0 * (m + n) as f64);
        (self.calls + probes.div_ceil(lines.len())) as f64 <= (1e12 / cost).clamp(300.0, 50_000.0)
    }

    /// The results of `count` probes. `fill(probe, terms)` sets one factor of each term, from
    /// zeros. Every other factor is `partner`.
    pub fn measure(
        &mut self,
        lines: &ProbeOutputs,
        count: usize,
        partner: f64,
        fill: &dyn Fn(usize, &mut [f64]),
    ) -> Result<Vec<f64>> {
        let ((m, k, n), declared) = (self.sizes(), self.declared());
        let (own, others) = if lines.in_rows { (m, [k, n]) } else { (n, [m, k]) };
        let partners = Tensor::from_chunks(&others, declared, |_, out| out.fill(partner));
        let mut results = Vec::with_capacity(count);
        while results.len() < count {
            let outputs = &lines.outputs[..lines.len().min(count - results.len())];
            let mut values = vec![0.0; own * k];
            for (&(row, column), probe) in outputs.iter().zip(results.len()..) {
                let line = if lines.in_rows { row } else { column };
                fill(probe, &mut values[line * k..][..k]);
            }
            let probes = Tensor::from_values(&[own, k], declared, &values);
            let result = self.call(&match lines.in_rows {
                true => self.product(probes, || partners.clone()),
                false => Product::new(partners.clone(), probes.transposed().to_row_major()),
            })?;
            results.extend(outputs.iter().map(|&(row, column)| result.get(row * n + column)));
        }
        Ok(results)
    }
}
