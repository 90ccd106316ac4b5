//! The true value of each element of a result.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::number::{Format, Rounder, Rounding, round_to_odd};
use crate::tensor::{SparsityPattern, Tensor};

use super::wide::Double;

/// A result's true value, as `rounded + remainder`.
#[derive(Debug, Clone)]
pub struct Reference {
    /// The true value rounded to nearest, ties to even.
    pub rounded: Tensor,
    /// The true value less `rounded`, to a small fraction of an ULP, for each element that
    /// `rounded` stores, in row-major order.
    ///
    /// An element's remainder is zero exactly when rounding lost nothing, when `rounded` is not
    /// finite, or when it is below f64's range.
    remainder: Remainder,
    /// Where `rounded` is not proven correctly rounded, the certified bound on the error of
    /// `rounded + remainder`, in ULPs. Read it by [`Self::bound`], which knows of pages too.
    pub bound: Option<f64>,
    /// What its operation noted in the same pass, for judging results. Mostly empty.
    pub statistics: Arc<Vec<f64>>,
}

#[derive(Debug, Clone)]
enum Remainder {
    /// It may be empty if all are zero.
    Stored(Arc<Vec<f64>>),
    /// With the largest bound of the pages that have been computed.
    Paged(Tensor, Arc<Mutex<Option<f64>>>),
}

fn larger(bounds: [Option<f64>; 2]) -> Option<f64> {
    bounds.into_iter().flatten().reduce(f64::max)
}

impl Reference {
    /// A proven result with its remainder, which may be empty if it is all zero.
    pub fn new(rounded: Tensor, remainder: Vec<f64>) -> Self {
        assert!(remainder.is_empty() || remainder.len() == rounded.len());
        let remainder = Remainder::Stored(Arc::new(remainder));
        Self { rounded, remainder, bound: None, statistics: Arc::default() }
    }

    /// Values in row-major order, whose error is at most `error` of the largest in their row.
    pub fn of_pairs(shape: &[usize], format: Format, values: &[Double], error: f64) -> Self {
        let mut rounded: Vec<f64> = match format {
            Format::F64 => values.iter().map(|x| x.high).collect(),
            _ => values.iter().map(|x| round_to_odd(x.high, x.low)).collect(),
        };
        Rounder::new(format, Rounding::NearestEven).round_all(&mut rounded);
        let rest = |(x, rounded): (&Double, &f64)| match rounded.is_finite() {
            true => (x.high - rounded) + x.low,
            false => 0.0,
        };
        let remainder = values.iter().zip(&rounded).map(rest).collect();
        let bound = (error > 0.0).then(|| error / format.unit_roundoff());
        Self::new(Tensor::from_values(shape, format, &rounded), remainder).with_bound(bound)
    }

    /// A reference that is computed as it is read, as in [`Tensor::paged`].
    ///
    /// `page(i)` gives the `Reference` (dense, stored, any shape) of the elements in row-major order
    /// from `starts[i]` to `starts[i + 1]`.
    pub fn paged(
        shape: &[usize],
        format: Format,
        starts: Vec<usize>,
        page: impl Fn(usize) -> Reference + Send + Sync + 'static,
    ) -> Reference {
        let bound = Arc::new(Mutex::new(None));
        let (so_far, dtypes) = (bound.clone(), [format.into(), Format::F64.into()]);
        let [rounded, remainder] = Tensor::paged_together(shape, dtypes, starts, move |index| {
            let page = page(index).to_dense();
            let mut so_far = so_far.lock().expect("no holder panics");
            *so_far = larger([*so_far, page.bound()]);
            drop(so_far);
            let (rounded, mut remainder) = (page.rounded.clone(), page.into_remainders());
            remainder.resize(rounded.len(), 0.0);
            [rounded, Tensor::from_stored(&[remainder.len()], Format::F64, remainder)]
        });
        Self { remainder: Remainder::Paged(remainder, bound), ..Self::unrounded(rounded) }
    }

    /// The same reference with this bound on its error, in ULPs.
    pub fn with_bound(self, bound: Option<f64>) -> Self {
        Self { bound, ..self }
    }

    /// The bound on the error in ULPs, where rounding is not proven. A paged reference knows only of
    /// the elements that have been read.
    pub fn bound(&self) -> Option<f64> {
        let Remainder::Paged(_, of_pages) = &self.remainder else { return self.bound };
        larger([self.bound, *of_pages.lock().expect("no holder panics")])
    }

    /// Whether any remainder may be other than zero.
    pub fn has_remainder(&self) -> bool {
        !matches!(&self.remainder, Remainder::Stored(stored) if stored.is_empty())
    }

    /// The remainders of a range of the stored elements; empty unless [`Self::has_remainder`].
    pub fn remainders(&self, range: Range<usize>) -> Cow<'_, [f64]> {
        match &self.remainder {
            Remainder::Stored(stored) if stored.is_empty() => Cow::Borrowed(&[]),
            Remainder::Stored(stored) => Cow::Borrowed(&stored[range]),
            Remainder::Paged(..) => {
                let mut values = vec![0.0; range.len()];
                self.read_remainders(range.start, &mut values);
                Cow::Owned(values)
            }
        }
    }

    /// All of [`Self::remainders`], without a copy where nothing shares them.
    pub fn into_remainders(self) -> Vec<f64> {
        match self.remainder {
            Remainder::Stored(stored) => Arc::unwrap_or_clone(stored),
            Remainder::Paged(paged, _) => paged.to_f64().into_owned(),
        }
    }

    /// Fills `out` with the remainders of the stored elements from `start` on.
    pub fn read_remainders(&self, start: usize, out: &mut [f64]) {
        match &self.remainder {
            Remainder::Stored(stored) if stored.is_empty() => out.fill(0.0),
            Remainder::Stored(stored) => out.copy_from_slice(&stored[start..][..out.len()]),
            Remainder::Paged(paged, _) => paged.read_f64(start, out),
        }
    }

    /// A result that needed no rounding.
    pub fn unrounded(values: Tensor) -> Self {
        Self::new(values, Vec::new())
    }

    /// The same elements in another shape.
    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { rounded: self.rounded.reshaped(shape), ..self }
    }

    /// The same elements, taken as complex numbers or as real ones.
    pub fn with_complex(mut self, is_complex: bool) -> Self {
        self.rounded = self.rounded.with_complex(is_complex);
        self
    }

    /// The elements of a sparse reference at places that include all that it stores.
    pub fn packed(&self, support: &SparsityPattern) -> Self {
        let remainder = match self.remainders(0..self.rounded.stored()) {
            own if own.is_empty() || own.len() == support.count() => self.remainder.clone(),
            own => Remainder::Stored(Arc::new(support.align(&self.rounded, &own, 0.0))),
        };
        Self { rounded: support.pack(&self.rounded), remainder, ..self.clone() }
    }

    /// The sparse reference that stores this packed one.
    pub fn unpacked(self, support: &SparsityPattern) -> Self {
        Self { rounded: support.unpack(&self.rounded), ..self }
    }

    /// The same reference with every element stored.
    pub fn to_dense(&self) -> Self {
        if self.rounded.sparse().is_none() {
            return self.clone();
        }
        let mut remainder = vec![0.0; self.rounded.len()];
        let own = self.remainders(0..self.rounded.stored());
        self.rounded.entries().zip(&*own).for_each(|((index, _), &rest)| remainder[index] = rest);
        let remainder = Remainder::Stored(Arc::new(remainder));
        Self { rounded: self.rounded.to_dense(), remainder, ..self.clone() }
    }

    /// The nearest f64 to each true value.
    pub fn nearest_f64(&self) -> Tensor {
        if let Some(support) = SparsityPattern::of([&self.rounded]) {
            return support.unpack(&self.packed(&support).nearest_f64());
        }
        if self.rounded.is_paged() {
            let whole = self.clone();
            return Tensor::paged_from_chunks(
                self.rounded.shape(),
                Format::F64,
                move |start, out| whole.read_unrounded(start, out),
            );
        }
        Tensor::from_chunks(self.rounded.shape(), Format::F64, |start, out| {
            self.read_unrounded(start, out)
        })
        .with_complex(self.rounded.is_complex())
    }

    /// Fills `out` with the nearest f64 to each true value of a dense reference, from `start` on.
    pub fn read_unrounded(&self, start: usize, out: &mut [f64]) {
        self.rounded.read_f64(start, out);
        let remainder = self.remainders(start..start + out.len());
        out.iter_mut().zip(&*remainder).for_each(|(value, rest)| *value += rest);
    }

    /// The remainder of one element.
    #[inline]
    pub fn remainder_at(&self, index: usize) -> f64 {
        let at = match self.rounded.sparse() {
            Some(rows) => rows.nnz_index(index / rows.cols(), index % rows.cols()).map(|at| at.0),
            None => Some(index),
        };
        match &self.remainder {
            Remainder::Stored(stored) => at.and_then(|at| stored.get(at)).copied().unwrap_or(0.0),
            Remainder::Paged(paged, _) => at.map_or(0.0, |at| paged.get(at)),
        }
    }
}
