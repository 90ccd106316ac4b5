//! Products whose left factor is sparse, in time proportional to the stored terms and the result.
//!
//! An unstored entry is +0: it makes NaN against an infinity, and has a say in the sign of a zero.

use std::borrow::Cow;

use rayon::prelude::*;

use crate::number::Format;
use crate::tensor::{CHUNK, Csr, Tensor, stored_row};
use crate::vectorized;

use super::Accumulator;
use super::estimate::{Estimate, Estimates, Method};
use super::settle::{Finish, ResultRun};

/// Results that are settled together, unless one row has more.
const WIDTH: usize = 512;

/// Fills `out` with the product of a sparse matrix and any matrix, or with its row sums.
pub(super) fn multiply(a: &Tensor, b: Option<&Tensor>, finish: &Finish, out: ResultRun) {
    let formats = || [Some(a), b].into_iter().flatten().map(|x| x.format().unwrap_or(Format::F64));
    let is_narrow = formats().all(|format| format != Format::F64);
    let method = Method::quickest(formats().chain([finish.format]));
    let (left, right) = (a.sparse().expect("the left factor is sparse"), Right::new(b));
    let (terms, n) = (left.cols(), right.columns.len());
    let height = (WIDTH / n).max(1);
    let least = CHUNK / (height * n * (left.nnz() / left.rows() + 8)) + 1;
    out.par_chunks(height * n).enumerate().with_min_len(least).for_each(|(block, mut out)| {
        let rows = || (0..height).map(|row| stored_row(left, block * height + row));
        let count = out.len() / n;
        let mut sums = Estimates::started(out.len());
        for (row, entries) in rows().take(count).enumerate() {
            vectorized!(match method {
                Method::Quick => right.add(Method::Quick, entries, &mut sums, row * n),
                _ => right.add(Method::Careful, entries, &mut sums, row * n),
            });
        }
        sums.close(method, rows().take(count).map(|row| row.0.len()).max().unwrap_or(0));
        if is_narrow {
            sums.trust_specials();
        }
        for (row, (_, values)) in rows().take(count).enumerate() {
            right.allow_for_unstored(values, terms, &mut sums, row * n);
        }
        if finish.settle(&sums, None, &mut out) > 0 {
            let (mut sum, mut factors) = (Accumulator::new(), Vec::new());
            for index in 0..out.len() {
                if out.is_pending(index) {
                    let entries = stored_row(left, block * height + index / n);
                    right.add_exactly(entries, terms, index % n, &mut factors, &mut sum);
                    out.set(index, finish.exactly(&mut sum, out.first + index));
                }
            }
        }
    });
}

/// The places and values of a row's stored entries.
type RowEntries<'a> = (&'a [usize], &'a [f64]);

/// How many values of a line are of the kinds that a zero factor does not silence.
#[derive(Clone, Copy, Default)]
struct NonFiniteCounts {
    negative: usize,
    not_finite: usize,
    has_nan: bool,
}

impl NonFiniteCounts {
    #[inline(always)]
    fn with(self, x: &f64) -> Self {
        Self {
            negative: self.negative + usize::from(x.is_sign_negative()),
            not_finite: self.not_finite + usize::from(!x.is_finite()),
            has_nan: self.has_nan | x.is_nan(),
        }
    }

    fn of(values: &[f64]) -> Self {
        vectorized!(values.iter().fold(Self::default(), Self::with))
    }
}

enum FactorValues<'a> {
    Ones,
    Dense(Cow<'a, [f64]>),
    Sparse(&'a Csr),
}

/// The right factor.
struct Right<'a> {
    values: FactorValues<'a>,
    columns: Vec<NonFiniteCounts>,
}

impl<'a> Right<'a> {
    fn new(b: Option<&'a Tensor>) -> Self {
        let mut columns = vec![NonFiniteCounts::default(); b.map_or(1, |b| b.shape()[1])];
        let values = match b.map(|b| (b, b.sparse())) {
            None => FactorValues::Ones,
            Some((_, Some(entries))) => {
                for (&column, x) in entries.indices().iter().zip(entries.data()) {
                    columns[column] = columns[column].with(x);
                }
                FactorValues::Sparse(entries)
            }
            Some((b, None)) => {
                let values = b.to_f64();
                for row in values.chunks(columns.len()) {
                    columns.iter_mut().zip(row).for_each(|(counts, x)| *counts = counts.with(x));
                }
                FactorValues::Dense(values)
            }
        };
        Self { values, columns }
    }

    /// Adds the stored terms of one row of results to the sums from `first` on.
    #[inline(always)]
    fn add(
        &self,
        method: Method,
        (places, values): RowEntries,
        sums: &mut Estimates,
        first: usize,
    ) {
        let (n, mut sum) = (self.columns.len(), Estimate::START);
        match &self.values {
            FactorValues::Ones => {
                for &a in values {
                    sum = method.add(sum, a);
                }
                sums.update(first, 1, |_, _| sum);
            }
            FactorValues::Dense(b) if n < 8 => {
                for column in 0..n {
                    sum = Estimate::START;
                    for (&term, &a) in places.iter().zip(values) {
                        sum = method.add_product(sum, a, b[term * n + column]);
                    }
                    sums.update(first + column, 1, |_, _| sum);
                }
            }
            FactorValues::Dense(b) => {
                for (&term, &a) in places.iter().zip(values) {
                    let b = &b[term * n..][..n];
                    sums.update(
                        first,
                        n,
                        #[inline(always)]
                        move |j, sum| method.add_product(sum, a, b[j]),
                    );
                }
            }
            FactorValues::Sparse(b) => {
                for (&term, &a) in places.iter().zip(values) {
                    let (columns, values) = stored_row(b, term);
                    for (&j, &b) in columns.iter().zip(values) {
                        sums.update(
                            first + j,
                            1,
                            #[inline(always)]
                            move |_, sum| method.add_product(sum, a, b),
                        );
                    }
                }
            }
        }
    }

    /// Corrects the sums of one row where counting tells what unstored terms do, and withdraws
    /// them where it does not.
    fn allow_for_unstored(&self, stored: &[f64], terms: usize, sums: &mut Estimates, first: usize) {
        let row = NonFiniteCounts::of(stored);
        let may_meet_unstored =
            row.not_finite > 0 && matches!(self.values, FactorValues::Sparse(_));
        sums.update(first, self.columns.len(), |j, sum| {
            let column = self.columns[j];
            let is_negative_zero = sum.high.to_bits() == (-0f64).to_bits();
            if row.has_nan || column.has_nan || column.not_finite > stored.len() {
                Estimate::exactly(f64::NAN)
            } else if may_meet_unstored || column.not_finite > 0 {
                Estimate::UNKNOWN
            } else if is_negative_zero && (terms == 0 || row.negative + column.negative != terms) {
                Estimate { high: 0.0, ..sum }
            } else if is_negative_zero && row.negative * column.negative != 0 {
                Estimate::UNKNOWN
            } else {
                sum
            }
        });
    }

    fn add_exactly(
        &self,
        (places, values): RowEntries,
        terms: usize,
        column: usize,
        factors: &mut Vec<f64>,
        sum: &mut Accumulator,
    ) {
        factors.clear();
        factors.extend(places.iter().map(|&term| match &self.values {
            FactorValues::Ones => 1.0,
            FactorValues::Dense(b) => b[term * self.columns.len() + column],
            FactorValues::Sparse(b) => b.get(term, column).copied().unwrap_or(0.0),
        }));
        sum.add_products(values, factors);
        let (all, met, unstored) =
            (self.columns[column], NonFiniteCounts::of(factors), terms - places.len());
        if all.not_finite > met.not_finite {
            sum.add(f64::NAN);
        } else if all.negative - met.negative < unstored {
            sum.add(0.0);
        } else if unstored > 0 {
            sum.add(-0.0);
        }
    }
}
