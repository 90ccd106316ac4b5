//! The true value of each element of a result.

use std::sync::Arc;

use crate::tensor::Tensor;

/// A result's true value, as `rounded + remainder`.
#[derive(Debug, Clone)]
pub struct Reference {
    /// The true value rounded to nearest, ties to even.
    pub rounded: Tensor,
    /// The true value less `rounded`, in row-major order, to a small fraction of an ULP.
    ///
    /// An element's remainder is zero exactly when rounding lost nothing, when `rounded` is not
    /// finite, or when it is below f64's range. The vector may be empty if all are zero.
    pub remainder: Arc<Vec<f64>>,
    /// Where `rounded` is not proven correctly rounded, the certified bound on the error of
    /// `rounded + remainder`, in ULPs.
    pub bound: Option<f64>,
    /// What its operation noted in the same pass, for judging results. Mostly empty.
    pub statistics: Arc<Vec<f64>>,
}

impl Reference {
    /// A proven result with its remainder.
    pub fn new(rounded: Tensor, remainder: Vec<f64>) -> Self {
        assert!(remainder.is_empty() || remainder.len() == rounded.len());
        Self { rounded, remainder: Arc::new(remainder), bound: None, statistics: Arc::default() }
    }

    /// A result that needed no rounding.
    pub fn unrounded(values: Tensor) -> Self {
        Self::new(values, Vec::new())
    }

    /// The same elements in another shape.
    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { rounded: self.rounded.reshaped(shape), ..self }
    }

    /// Fills `out` with the nearest f64 to each true value from `start` on.
    pub fn read_unrounded(&self, start: usize, out: &mut [f64]) {
        self.rounded.read_f64(start, out);
        let remainder = self.remainder.get(start..).unwrap_or_default();
        out.iter_mut().zip(remainder).for_each(|(value, rest)| *value += rest);
    }

    /// The remainder of one element.
    #[inline]
    pub fn remainder_at(&self, index: usize) -> f64 {
        self.remainder.get(index).copied().unwrap_or(0.0)
    }
}
