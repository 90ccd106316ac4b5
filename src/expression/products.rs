//! The values and errors of matrix products.

use crate::exact::Matrix;
use crate::exact::wide::{self, Double, Wide};
use crate::recipe::Magnitudes;
use crate::tensor::{Product, Tensor};
use crate::vectorized;

use super::ball::{Ball, plane};
use super::enclose::{Evaluation, NodeValue};
use super::function::{each, finite};
use super::graph::Node;
use super::maps::UNDERFLOW;
use super::model::{Model, RADIUS, StoredValue};
use super::sums::{sum_radius, typical_energy};

type ChangeRef<'a> = &'a (dyn Fn(&mut [f64]) + Sync);

/// With at most this many rows, packing the right factor for the matrix kernel does not repay.
const THIN: usize = 3;

/// The product of two factors whose leading axes broadcast to those of `shape`.
pub fn batched(a: &Tensor, b: &Tensor, shape: &[usize]) -> Product {
    Product::new(spread(a, shape), spread(b, shape))
}

/// The sum of the products of each pair of rows.
pub fn dots(a: &Tensor, b: &Tensor) -> Product {
    let (count, length) = Tensor::folded(a.shape());
    Product::new(a.reshaped(&[count, 1, length]), b.reshaped(&[count, length, 1]))
}

/// A factor with the leading axes of `shape`.
pub fn spread(factor: &Tensor, shape: &[usize]) -> Tensor {
    let matrix = &factor.shape()[factor.shape().len() - 2..];
    factor.broadcast_to(&[&shape[..shape.len() - 2], matrix].concat())
}

/// Calls `visit` with each line of a matrix and its number, following the storage. True if the
/// lines are columns.
fn for_each_line(b: &Tensor, mut visit: impl FnMut(bool, usize, &mut [f64])) {
    let by_columns = b.is_column_major() || b.shape()[1] == 1;
    let lines = if by_columns { b.transposed() } else { b.clone() };
    let (count, length) = Tensor::folded(lines.shape());
    let at_once = (4096 / length).clamp(1, count);
    let mut buffer = vec![0.0; at_once * length];
    for first in (0..count).step_by(at_once) {
        let buffer = &mut buffer[..at_once.min(count - first) * length];
        lines.read_f64(first * length, buffer);
        (first..).zip(buffer.chunks_mut(length)).for_each(|(at, line)| visit(by_columns, at, line));
    }
}

#[inline(always)]
fn dot(a: &[f64], b: &[f64]) -> f64 {
    const LANES: usize = 16;
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [-0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] = a[lane].mul_add(b[lane], sums[lane]));
    }
    let half = |at: usize| (sums[at] + sums[at + 4]) + (sums[at + 8] + sums[at + 12]);
    let lanes = (half(0) + half(2)) + (half(1) + half(3));
    a_rest.iter().zip(b_rest).fold(lanes, |sum, (a, b)| a.mul_add(*b, sum))
}

/// `a @ change(b)`, where `a` is in row-major order and `b` has terms.
pub fn multiply(a: &[f64], b: &Tensor, change: Option<ChangeRef>) -> Vec<f64> {
    let (k, n) = Tensor::folded(b.shape());
    let mut out = vec![-0.0; a.len() / k * n];
    if a.len() / k > THIN {
        let b = change
            .map_or_else(|| Matrix::readable(b), |change| b.mapped(crate::Format::F64, change));
        f64::multiply(a, Matrix::of(&b, 0), &mut out, &mut Vec::new());
        return out;
    }
    for_each_line(b, |is_column, at, line| {
        change.inspect(|change| change(line));
        vectorized!(for (a, out) in a.chunks(k).zip(out.chunks_mut(n)) {
            if is_column {
                out[at] = dot(a, line);
            } else {
                let factor = a[at];
                out.iter_mut().zip(&*line).for_each(|(sum, x)| *sum = factor.mul_add(*x, *sum));
            }
        });
    });
    out
}

/// `weights @ square(b)`, as if the squares were a row's sum times a column's share. That is exact
/// for channels of different sizes, and takes one pass over each factor.
fn against_squares(weights: &[f64], b: &Tensor, square: Option<ChangeRef>) -> Vec<f64> {
    let (k, n) = Tensor::folded(b.shape());
    let (mut of_rows, mut of_columns) = (vec![0.0; k], vec![0.0; n]);
    for_each_line(b, |is_column, at, line| {
        let (own, across) = if is_column {
            (&mut of_columns, &mut of_rows)
        } else {
            (&mut of_rows, &mut of_columns)
        };
        square.inspect(|square| square(line));
        vectorized!(across.iter_mut().zip(&*line).for_each(|(sum, x)| *sum += x));
        own[at] = vectorized!(wide::fold(line, 0.0, |x| x, |a, b| a + b));
    });
    let total = wide::sum(&of_rows).max(f64::MIN_POSITIVE);
    if !total.is_finite() {
        return multiply(weights, b, square);
    }
    let mut out = vec![0.0; weights.len() / k * n];
    for (weights, out) in weights.chunks(k).zip(out.chunks_mut(n)) {
        let share = vectorized!(dot(weights, &of_rows)) / total;
        each!(out, |of_columns| share * of_columns);
    }
    out
}

pub fn product(how: &Evaluation, node: &Node, factors: [&Ball; 2], masks: bool) -> NodeValue {
    let shape = &node.shape;
    let [a, b] = factors.map(|factor| factor.map(|plane| spread(plane, shape)));
    if a.high.is_empty() {
        return (Ball::exact(plane(shape, vec![0.0; node.len()])), None);
    }
    let mut planes: [Vec<f64>; 4] = Default::default();
    for batch in 0..shape[..shape.len() - 2].iter().product() {
        let [a, b] = [&a, &b].map(|factor| factor.map(|plane| plane.matrix(batch)));
        for (all, own) in planes.iter_mut().zip(matrix_product(how, node, &a, &b, masks)) {
            if all.is_empty() { *all = own } else { all.extend(own) }
        }
    }
    let [high, low, error, own] = planes.map(|values| (!values.is_empty()).then_some(values));
    let [high, low, error] = [high, low, error].map(|values| Some(plane(shape, values?)));
    (Ball { low, error, ..Ball::exact(high.expect("there are elements")) }, own)
}

/// The high and low halves of one product, its errors and its own radii; each empty if not kept.
fn matrix_product(how: &Evaluation, node: &Node, a: &Ball, b: &Ball, masks: bool) -> [Vec<f64>; 4] {
    let (left, (k, n)) = (a.high.to_f64(), Tensor::folded(b.high.shape()));
    let (mut highs, mut lows) = match how.paired {
        false => (multiply(&left, &b.high, None), Vec::new()),
        true => {
            let (mut sums, right) =
                (vec![Double::of(0.0); left.len() / k * n], Matrix::readable(&b.high));
            Double::multiply(&a.pairs(), Matrix::of(&right, 0), &mut sums, &mut Vec::new());
            let small = b.low.as_ref().map(|low| multiply(&left, low, None)).unwrap_or_default();
            sums.iter_mut()
                .zip(small)
                .for_each(|(sum, small)| *sum = *sum + Double::of(finite(small)));
            sums.iter().map(|sum| (sum.high, sum.low)).unzip()
        }
    };
    let mut overflows = Vec::new();
    if !wide::largest(&highs).is_finite() {
        let columns = b.high.transposed().to_f64().into_owned();
        let are_finite = |lines: &[f64]| -> Vec<bool> {
            lines.chunks(k).map(|line| wide::largest(line).is_finite()).collect()
        };
        let (rows_are_finite, columns_are_finite) = (are_finite(&left), are_finite(&columns));
        for (at, high) in highs.iter_mut().enumerate().filter(|(_, high)| !high.is_finite()) {
            let (row, column) = (&left[at / n * k..][..k], &columns[at % n * k..][..k]);
            if rows_are_finite[at / n] && columns_are_finite[at % n] {
                overflows.push(at);
            } else if masks && rows_are_finite[at / n] {
                let seen = row.iter().zip(column).filter(|(weight, _)| **weight != 0.0);
                let sum =
                    seen.fold(Double::of(0.0), |sum, (&x, &y)| sum + Double::of(x) * Double::of(y));
                *high = sum.high;
                lows.get_mut(at).into_iter().for_each(|low| *low = sum.low);
            }
        }
    }
    let (mut errors, owns) = match how.model() {
        Some(model) => radii(how, model, node.site, [a, b], &left, &highs),
        None if how.has_errors() => (bounds(how, a, b, &left), Vec::new()),
        None => return [highs, lows, Vec::new(), Vec::new()],
    };
    overflows.into_iter().filter(|_| !how.is_traced()).for_each(|at| errors[at] = f64::INFINITY);
    [highs, lows, errors, if how.is_traced() { owns } else { Vec::new() }]
}

fn bounds(how: &Evaluation, a: &Ball, b: &Ball, left: &[f64]) -> Vec<f64> {
    let k = b.high.shape()[0];
    let relative = match how.paired {
        true => {
            Double::product_error(k)
                + if b.low.is_some() { (k + 4) as f64 * 2.0 * f64::UNIT * f64::UNIT } else { 0.0 }
        }
        false if left.len() / k > THIN => f64::product_error(k),
        false => (k + 2) as f64 * f64::UNIT,
    };
    let magnitudes: ChangeRef = &|line| line.iter_mut().for_each(|x| *x = finite(*x).abs());
    let (given, mut sizes) = (a.or_zeros(&a.error), vec![0.0; left.len()]);
    each!(sizes, |left, given| 1.001 * (relative * finite(left).abs() + given));
    let mut errors = multiply(&sizes, &b.high, Some(magnitudes));
    if let Some(of_b) = &b.error {
        each!(sizes, |left, given| 1.001 * (finite(left).abs() + given));
        errors
            .iter_mut()
            .zip(multiply(&sizes, of_b, None))
            .for_each(|(error, more)| *error += more);
    }
    // Every term is a multiple of the product of the factors' finest spacings.
    let least = [a, b].map(|x| Magnitudes::of_tensor(&x.high).least);
    let quantum = |x: &Ball, least: f64| match x.high.format() {
        _ if x.low.is_some() || x.error.is_some() => 0.0,
        format => format.map_or(1.0, |format| format.ulp(least)),
    };
    let exact_below = quantum(a, least[0]) * quantum(b, least[1]) / f64::EPSILON * relative;
    let floor = if least[0] * least[1] * relative < UNDERFLOW { k as f64 * UNDERFLOW } else { 0.0 };
    errors
        .iter_mut()
        .for_each(|error| *error = if *error < exact_below { 0.0 } else { *error } + floor);
    errors
}

/// The squared radii of a product's errors, and the radii of its own.
fn radii(
    how: &Evaluation,
    model: &Model,
    site: usize,
    [a, b]: [&Ball; 2],
    left: &[f64],
    sums: &[f64],
) -> (Vec<f64>, Vec<f64>) {
    let (k, n) = Tensor::folded(b.high.shape());
    let unit = |x: &Ball| match how.paired {
        true => wide::unit_near(finite(Magnitudes::of_tensor(&x.high).greatest)),
        false => 1.0,
    };
    let (a_scale, b_scale) = (unit(a).recip(), unit(b).recip());
    let mut weights = Vec::with_capacity(left.len() * (1 + usize::from(a.error.is_some())));
    weights.resize(left.len(), 0.0);
    each!(weights, |left| finite(left * a_scale) * finite(left * a_scale));
    let counts: Vec<f64> = (weights.chunks(k))
        .map(|row| {
            vectorized!(wide::fold(row, 0.0, |x| if x != 0.0 { 1.0 } else { 0.0 }, |a, b| a + b))
        })
        .collect();
    let is_estimated = |weights: &[f64]| !how.is_traced() && weights.len() / k > THIN;
    // What storing adds may be most of the error, and follow no channel.
    let of_b =
        b.error.as_ref().map(|errors| match is_estimated(&weights) && model.stored.is_empty() {
            true => against_squares(&weights, errors, None),
            false => multiply(&weights, errors, None),
        });
    a.error.iter().for_each(|errors| weights.extend_from_slice(&errors.to_f64()));
    let square = |line: &mut [f64]| {
        vectorized!(line.iter_mut().for_each(|x| *x = finite(*x * b_scale).powi(2)))
    };
    let products = match is_estimated(&weights) {
        true => against_squares(&weights, &b.high, Some(&square)),
        false => multiply(&weights, &b.high, Some(&square)),
    };
    let (squares, of_a) = products.split_at(sums.len());
    let (format, scale) = (model.accumulator, a_scale * b_scale);
    let copies = model
        .stores(StoredValue::Operands(site))
        .map_or(0.0, |format| RADIUS * format.unit_roundoff());
    let (mut owns, mut errors) = (vec![0.0; sums.len()], vec![0.0; sums.len()]);
    for (row, out) in owns.chunks_mut(n).enumerate() {
        let (count, sums, squares) = (counts[row], &sums[row * n..], &squares[row * n..]);
        // A tensor core truncates once for each four terms, and those errors all lean one way.
        let blocks = if model.truncating { count / 4.0 } else { 0.0 };
        let extra = 2.0 * (copies / (RADIUS * format.unit_roundoff())).powi(2);
        let floor = if count == 0.0 { 0.0 } else { format.ulp(0.0) * count.sqrt() };
        // The energy is linear in the squared sum and in the sum of squares.
        let of_sum = typical_energy(count, 1.0, 0.0) + blocks * blocks;
        let of_squares = typical_energy(count, 0.0, 1.0) + blocks * blocks + 1.0 + extra;
        let radius = sum_radius(format, 1.0, 0.0) / scale;
        each!(out, |sums, squares| {
            let sum = finite(sums * scale);
            radius * (of_sum * sum * sum + of_squares * squares).sqrt() + floor
        });
    }
    let own = &owns[..];
    each!(errors, |own| own * own);
    for (inherited, scale) in [(of_a, b_scale), (of_b.as_deref().unwrap_or_default(), a_scale)] {
        let (errors, unit) = (&mut errors[..inherited.len()], scale.recip());
        each!(errors += |inherited| inherited * unit * unit);
    }
    (errors, owns)
}
