//! The form that every sum-like operation is lowered to.

use std::ops::Range;

use super::Tensor;

/// `(alpha * Σ a[.., i, k] * b[.., k, j] + beta * c[.., i, j]) / divisor`, over `k`.
///
/// The tensors are floating point, have at least two axes, and share their leading (batch) axes;
/// a broadcast operand is a view with zero strides.
#[derive(Debug, Clone)]
pub struct Product {
    /// The left factors, `[.., m, k]`.
    pub a: Tensor,
    /// The right factors, `[.., k, n]`. Without them the rows of `a` are summed, and n is 1.
    pub b: Option<Tensor>,
    /// The addend, `[.., m, n]`. As in BLAS, it is not read when `beta` is zero.
    pub c: Option<Tensor>,
    /// The scale of the sum.
    pub alpha: f64,
    /// The scale of the addend.
    pub beta: f64,
    /// The number of terms for a mean, otherwise 1.
    pub divisor: f64,
}

impl Product {
    /// The plain product `a @ b`.
    pub fn new(a: Tensor, b: Tensor) -> Self {
        Self { b: Some(b), ..Self::row_sums(a) }
    }

    /// The sum of each row of `a`.
    pub fn row_sums(a: Tensor) -> Self {
        Self { a, b: None, c: None, alpha: 1.0, beta: 1.0, divisor: 1.0 }
    }

    /// The rows, terms and columns of each matrix product: `(m, k, n)`.
    pub fn sizes(&self) -> (usize, usize, usize) {
        let [.., m, k] = *self.a.shape() else { unreachable!("factors have two axes") };
        (m, k, self.b.as_ref().map_or(1, |b| b.shape()[b.shape().len() - 1]))
    }

    /// The number of matrix products.
    pub fn batches(&self) -> usize {
        self.a.shape().iter().rev().skip(2).product()
    }

    /// The shape of the result: `[.., m, n]`.
    pub fn shape(&self) -> Vec<usize> {
        let leading = &self.a.shape()[..self.a.shape().len() - 1];
        [leading, &[self.sizes().2]].concat()
    }

    /// The addend, if it takes part.
    pub fn addend(&self) -> Option<&Tensor> {
        self.c.as_ref().filter(|_| self.beta != 0.0)
    }

    /// One matrix product of the batch.
    pub fn batch(&self, index: usize) -> Self {
        let matrix = |tensor: &Tensor| tensor.matrix(index);
        Self {
            a: matrix(&self.a),
            b: self.b.as_ref().map(matrix),
            c: self.c.as_ref().map(matrix),
            ..*self
        }
    }

    /// If there is one column of results and `a` is large, runs of its rows that are small enough to
    /// copy, unless one row alone is not.
    pub fn slabs(&self) -> Option<impl Iterator<Item = Range<usize>> + use<>> {
        /// In f64, the [largest copy](super::LARGEST_COPY).
        const ELEMENTS: usize = if cfg!(test) { 1 << 9 } else { super::LARGEST_COPY / 8 };
        let ((m, k, n), is_dense) = (self.sizes(), self.a.sparse().is_none());
        let is_dense = is_dense && self.b.as_ref().is_none_or(|b| b.sparse().is_none());
        (is_dense && n == 1 && self.batches() == 1 && m * k > ELEMENTS).then(|| {
            let height = (ELEMENTS / k).max(1);
            (0..m).step_by(height).map(move |first| first..m.min(first + height))
        })
    }

    /// The same product with `change` applied to its factors.
    pub fn map_factors(&self, change: impl Fn(&Tensor) -> Tensor) -> Self {
        Self { a: change(&self.a), b: self.b.as_ref().map(&change), c: self.c.clone(), ..*self }
    }
}
