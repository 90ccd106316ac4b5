//! The solution of a dense linear system far beyond f64's accuracy, and its condition number.
//!
//! An LU factorisation in f64 is refined with exact residuals, which converges while the condition
//! number is under about 1e15.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Tensor, memory};

use super::residual::{embedded, residual, sides};
use super::wide::{Double, Wide};

/// Below this many rows or columns, plain loops beat a matrix product.
const LEAF: usize = 8;

/// A square matrix, factored with partial pivoting. A complex one acts on interleaved parts.
pub struct Factored {
    matrix: Tensor,
    is_complex: bool,
    factors: Array2<f64>,
    /// The row of the matrix that each row of the factors stands for.
    rows: Vec<usize>,
}

/// A refined solution.
pub struct Solution {
    /// The elements in row-major order, with the parts of complex ones side by side.
    pub values: Vec<Double>,
    /// An estimate of their error, relative to each column's largest.
    pub error: f64,
    /// The same for the solution that f64 alone gave.
    pub unrefined_error: f64,
}

/// Overwrites `b` with the solution of a system with the lower triangle of `t`.
fn substitute(t: ArrayView2<f64>, is_unit: bool, b: ArrayViewMut2<f64>) {
    let order = t.nrows();
    if order == 1 {
        let mut b = b;
        return b.mapv_inplace(|x| if is_unit { x } else { x / t[[0, 0]] });
    }
    let half = order / 2;
    let (mut top, mut bottom) = b.split_at(Axis(0), half);
    substitute(t.slice(s![..half, ..half]), is_unit, top.view_mut());
    subtract_product(t.slice(s![half.., ..half]), top.view(), &mut bottom);
    substitute(t.slice(s![half.., half..]), is_unit, bottom);
}

fn subtract_product(a: ArrayView2<f64>, b: ArrayView2<f64>, out: &mut ArrayViewMut2<f64>) {
    if b.ncols() < LEAF {
        for (line, mut out) in a.rows().into_iter().zip(out.rows_mut()) {
            out.iter_mut().zip(b.columns()).for_each(|(x, column)| *x -= line.dot(&column));
        }
    } else {
        general_mat_mul(-1.0, &a, &b, 1.0, out);
    }
}

/// The same for the upper triangle, which is a lower one when read backwards.
fn substitute_back(t: ArrayView2<f64>, is_unit: bool, b: &mut Array2<f64>) {
    substitute(t.slice(s![..;-1, ..;-1]), is_unit, b.slice_mut(s![..;-1, ..]));
}

/// Factors some columns, once those before them have been eliminated.
fn eliminate(a: &mut Array2<f64>, rows: &mut [usize], Range { start, end }: Range<usize>) {
    if end - start > LEAF {
        let middle = start.midpoint(end);
        eliminate(a, rows, start..middle);
        let (left, right) = a.slice_mut(s![start.., start..end]).split_at(Axis(1), middle - start);
        let (corner, below) = left.split_at(Axis(0), middle - start);
        let (mut top, mut rest) = right.split_at(Axis(0), middle - start);
        substitute(corner.view(), true, top.view_mut());
        subtract_product(below.view(), top.view(), &mut rest);
        return eliminate(a, rows, middle..end);
    }
    let (order, all) = (rows.len(), a.as_slice_mut().expect("it is in row-major order"));
    for at in start..end {
        let size = |row: &usize| all[row * order + at].abs();
        let largest = (at..order).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(at);
        rows.swap(at, largest);
        let (pivots, others) = all[at * order..].split_at_mut(order);
        if largest > at {
            pivots.swap_with_slice(&mut others[(largest - at - 1) * order..][..order]);
        }
        for line in others.chunks_mut(order) {
            line[at] /= pivots[at];
            (at + 1..end).for_each(|column| line[column] -= line[at] * pivots[column]);
        }
    }
}

fn array(matrix: &Tensor) -> Array2<f64> {
    Array2::from_shape_vec(sides(matrix), matrix.to_f64().into_owned()).expect("the sizes agree")
}

impl Factored {
    /// Factors a matrix of at least one row, for right sides that are complex if `is_complex`.
    pub fn new(matrix: &Tensor, is_complex: bool) -> Result<Self> {
        memory::require(80.0 * matrix.len() as f64, "factoring the matrix")?;
        let matrix = if is_complex { embedded(&matrix.to_complex()) } else { matrix.clone() };
        let (mut factors, order) = (array(&matrix), sides(&matrix)[0]);
        let mut rows: Vec<usize> = (0..order).collect();
        eliminate(&mut factors, &mut rows, 0..order);
        Ok(Self { matrix, is_complex, factors, rows })
    }

    fn solved(&self, b: &Array2<f64>) -> Array2<f64> {
        let mut x = Array2::from_shape_fn(b.dim(), |(row, column)| b[[self.rows[row], column]]);
        substitute(self.factors.view(), true, x.view_mut());
        substitute_back(self.factors.view(), false, &mut x);
        x
    }

    /// Hager's estimate of the inverse's 1-norm, which is seldom three times too small. It is infinite
    /// for a matrix that f64 finds singular.
    pub fn inverse_norm(&self) -> f64 {
        const STEPS: usize = 4;
        let order = self.rows.len();
        // Unequal entries are not orthogonal to the vectors that structured matrices amplify.
        let mut probe = Array2::from_shape_fn((order, 1), |(at, _)| 1.0 + (at % 7) as f64);
        probe /= probe.sum();
        let mut largest: f64 = 0.0;
        for _ in 0..STEPS {
            let image = self.solved(&probe);
            largest = largest.max(image.mapv(f64::abs).sum().min(f64::INFINITY));
            let mut slopes = image.mapv(f64::signum);
            substitute(self.factors.t(), false, slopes.view_mut());
            substitute_back(self.factors.t(), true, &mut slopes);
            let size = |at: &usize| slopes[[*at, 0]].abs();
            let steepest = (0..order).max_by(|a, b| size(a).total_cmp(&size(b))).unwrap_or(0);
            probe.fill(0.0);
            probe[[self.rows[steepest], 0]] = 1.0;
        }
        largest
    }

    /// The solution for each column of `b`, to a small fraction of an ULP of `format`, unless the
    /// refinement does not converge.
    pub fn solve(&self, b: &Tensor, format: Format) -> Result<Option<Solution>> {
        /// Enough to gain 60 bits at the slowest rate that is accepted.
        const STEPS: usize = 60;
        let (goal, [order, columns]) = (format.unit_roundoff() / 65536.0, sides(b));
        // A complex system has a row for each part.
        let mut rest = match self.is_complex {
            true => b
                .to_complex()
                .permuted(&[0, 2, 1])
                .reshaped(&[2 * order, columns])
                .with_complex(false),
            false => b.clone(),
        };
        let mut x = Array2::from_elem(sides(&rest), Double::of(0.0));
        let (mut error, mut unrefined_error) = (f64::INFINITY, 0.0);
        for step in 0..STEPS {
            let change = self.solved(&array(&rest));
            x.zip_mut_with(&change, |x, &change| *x = *x + Double::of(change));
            let moved = change.columns().into_iter().zip(x.columns()).map(|(change, x)| {
                let most = change.fold(0.0, |most, x| super::wide::greater(most, x.abs()));
                if most == 0.0 { 0.0 } else { most / x.fold(0.0, |most, x| x.high.abs().max(most)) }
            });
            let moved = moved.fold(0.0, super::wide::greater);
            if moved.is_nan() || moved > error / 2.0 {
                return Ok(None);
            }
            (error, unrefined_error) = (moved, if step == 1 { moved } else { unrefined_error });
            if error <= goal {
                break;
            }
            let change: Vec<f64> = change.into_iter().collect();
            rest = residual(
                &rest,
                &self.matrix,
                &Tensor::from_stored(rest.shape(), Format::F64, change),
            )?;
        }
        let parts = 1 + usize::from(self.is_complex);
        let element =
            |at: usize| x[[at / parts / columns * parts + at % parts, at / parts % columns]];
        // Rounding the first residual leaves an error that no later step sees.
        let error = error + 4.0 * f64::EPSILON * unrefined_error;
        Ok(Some(Solution { values: (0..x.len()).map(element).collect(), error, unrefined_error }))
    }
}
