//! The true value of each element of a result.

use std::sync::Arc;

use crate::number::Format;
use crate::tensor::{Support, Tensor};

/// A result's true value, as `rounded + remainder`.
#[derive(Debug, Clone)]
pub struct Reference {
    /// The true value rounded to nearest, ties to even.
    pub rounded: Tensor,
    /// The true value less `rounded`, to a small fraction of an ULP, for each element that
    /// `rounded` stores, in row-major order.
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

    /// The elements of a sparse reference at places that include all that it stores.
    pub fn packed(&self, support: &Support) -> Self {
        let remainder = match self.remainder.len() {
            len if len == 0 || len == support.count() => self.remainder.clone(),
            _ => Arc::new(support.align(&self.rounded, &self.remainder, 0.0)),
        };
        Self { rounded: support.pack(&self.rounded), remainder, ..self.clone() }
    }

    /// The sparse reference that stores this packed one.
    pub fn unpacked(self, support: &Support) -> Self {
        Self { rounded: support.unpack(&self.rounded), ..self }
    }

    /// The same reference with every element stored.
    pub fn to_dense(&self) -> Self {
        if self.rounded.sparse().is_none() {
            return self.clone();
        }
        let mut remainder = vec![0.0; self.rounded.len()];
        let stored = self.rounded.entries().zip(self.remainder.iter());
        stored.for_each(|((index, _), &rest)| remainder[index] = rest);
        Self { rounded: self.rounded.to_dense(), remainder: Arc::new(remainder), ..self.clone() }
    }

    /// The nearest f64 to each true value.
    pub fn nearest_f64(&self) -> Tensor {
        if let Some(support) = Support::of([&self.rounded]) {
            return support.unpack(&self.packed(&support).nearest_f64());
        }
        Tensor::from_chunks(self.rounded.shape(), Format::F64, |start, out| {
            self.read_unrounded(start, out)
        })
    }

    /// Fills `out` with the nearest f64 to each true value of a dense reference, from `start` on.
    pub fn read_unrounded(&self, start: usize, out: &mut [f64]) {
        self.rounded.read_f64(start, out);
        let remainder = self.remainder.get(start..).unwrap_or_default();
        out.iter_mut().zip(remainder).for_each(|(value, rest)| *value += rest);
    }

    /// The remainder of one element.
    #[inline]
    pub fn remainder_at(&self, index: usize) -> f64 {
        let at = match self.rounded.sparse() {
            Some(rows) => rows.nnz_index(index / rows.cols(), index % rows.cols()).map(|at| at.0),
            None => Some(index),
        };
        at.and_then(|at| self.remainder.get(at)).copied().unwrap_or(0.0)
    }
}
