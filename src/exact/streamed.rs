//! Sums that reuse too little for a GEMM: reductions, products with vectors, tiny batches.

use std::ops::Range;

use rayon::prelude::*;

use crate::number::Format;
use crate::tensor::{CHUNK, Product, Tensor};

use super::Accumulator;
use super::estimate::{Estimate, Estimates, Method};
use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;
use super::settle::{Finish, ResultRun};

/// The most results that are worked on side by side.
const WIDTH: usize = 512;
/// Partial sums of a result that is summed alone.
const LANES: usize = 32;
/// Fewer evenly spaced results than this are not worth reading as a matrix.
const SHORT_RUN: usize = 16;
/// Terms read at a time.
const BLOCK: usize = 2048;

/// Fills `out` with the products of readable tensors, or the row sums of `a`. They may be a part
/// of the whole that starts where `out` does.
pub(super) fn sum(a: &Tensor, b: Option<&Tensor>, finish: &Finish, out: ResultRun) {
    let origin = out.first;
    let streams = Streams::new(a, b);
    let formats = || [Some(streams.a), streams.b].into_iter().flatten().map(|m| m.format);
    let is_narrow = formats().all(|format| format != Format::F64);
    let quickest = Method::quickest(formats().chain([finish.format]));
    let width = if streams.alone { (CHUNK / streams.a.rows).clamp(1, WIDTH) } else { WIDTH };
    let least = CHUNK / (width * (streams.a.rows + 8)) + 1;
    out.par_chunks(width).with_min_len(least).for_each(|mut out| {
        let (first, many) = (out.first - origin, out.len() / 8);
        let results = first..first + out.len();
        let mut attempt = |method| {
            let mut sums = streams.estimate(results.clone(), 0..streams.a.rows, method);
            if is_narrow {
                sums.trust_specials();
            } else if sums.fields()[0].iter().filter(|high| !high.is_finite()).count() > many {
                let specials =
                    streams.estimate(results.clone(), 0..streams.a.rows, Method::Specials);
                sums.update(0, specials.len(), |index, sum| {
                    let special = specials.get(index).high;
                    sum.or_if(special != 0.0, Estimate::exactly(special))
                });
            }
            finish.settle(&sums, None, &mut out)
        };
        let mut pending = attempt(quickest);
        if pending > many && quickest == Method::Quick && !streams.alone {
            pending = attempt(Method::Careful);
        }
        if pending > 0 {
            let mut sum = Accumulator::new();
            for index in results.clone() {
                if out.is_pending(index - results.start) {
                    let (a, b) = streams.run(index..index + 1, 0..streams.a.rows);
                    sum.add_columns(a, b);
                    out.set(index - results.start, finish.exactly(&mut sum, origin + index));
                }
            }
        }
    });
}

/// [`sum`] for one column of results, from factors that are made readable a slab at a time.
pub(super) fn sum_in_slabs(product: &Product, height: usize, finish: &Finish, out: ResultRun) {
    let (Product { a, b, .. }, (_, k, _)) = (product.batch(0), product.sizes());
    if height > 1 {
        let b = b.as_ref().map(Matrix::readable);
        for out in out.chunks(height) {
            let slab = Matrix::readable(&a.sliced(0, out.first..out.first + out.len()));
            sum(&slab, b.as_ref(), finish, out);
        }
        return;
    }
    out.par_chunks(1).for_each(|mut out| {
        let (mut total, row) = (Accumulator::new(), out.first);
        let [mut left, mut right] = [(); 2].map(|()| vec![1.0; CHUNK.min(k)]);
        for terms in pieces(k, CHUNK) {
            let (left, right) = (&mut left[..terms.len()], &mut right[..terms.len()]);
            a.read_f64(row * k + terms.start, left);
            b.as_ref().inspect(|b| b.read_f64(terms.start, right));
            total.add_columns(
                Matrix::new(left, terms.len(), 1),
                Some(Matrix::new(right, terms.len(), 1)),
            );
        }
        out.set(0, finish.exactly(&mut total, row));
    });
}

/// An axis of the result, and how far a step along it moves in each factor.
#[derive(Clone, Copy)]
struct StridedAxis {
    len: usize,
    strides: [usize; 2],
}

impl StridedAxis {
    fn moved(&self, offsets: [usize; 2], steps: usize) -> [usize; 2] {
        [0, 1].map(|side| offsets[side] + steps * self.strides[side])
    }
}

/// The offsets in each factor of the place with this index along `axes`.
fn locate(axes: &[StridedAxis], index: usize) -> [usize; 2] {
    let Some((outermost, inner)) = axes.split_last() else { return [0, 0] };
    let step = |(offsets, rest): ([usize; 2], usize), axis: &StridedAxis| {
        (axis.moved(offsets, rest % axis.len), rest / axis.len)
    };
    let (offsets, rest) = inner.iter().fold(([0, 0], index), step);
    outermost.moved(offsets, rest)
}

/// The factors, each as a matrix with a row for each term, and where each result's terms start.
struct Streams<'a> {
    a: Matrix<'a>,
    b: Option<Matrix<'a>>,
    /// Innermost first. There is at least one.
    axes: Vec<StridedAxis>,
    /// Whether vectors run along the terms of one result, rather than across results.
    alone: bool,
}

impl<'a> Streams<'a> {
    fn new(left: &'a Tensor, right: Option<&'a Tensor>) -> Self {
        let (a, b) = (Matrix::of(left, 0).transposed(), right.map(|b| Matrix::of(b, 0)));
        let stride = |tensor: &Tensor, axis: usize| tensor.strides().map_or(0, |all| all[axis]);
        let batches = (0..left.shape().len() - 2).rev().map(|axis| StridedAxis {
            len: left.shape()[axis],
            strides: [stride(left, axis), right.map_or(0, |b| stride(b, axis))],
        });
        let columns = b.map(|b| StridedAxis { len: b.columns, strides: [0, b.strides[1]] });
        let rows = StridedAxis { len: a.columns, strides: [a.strides[1], 0] };
        let mut axes: Vec<StridedAxis> = Vec::new();
        for axis in columns.into_iter().chain([rows]).chain(batches).filter(|axis| axis.len > 1) {
            match axes.last_mut() {
                Some(inner) if inner.strides.map(|s| s * inner.len) == axis.strides => {
                    inner.len *= axis.len;
                }
                _ => axes.push(axis),
            }
        }
        if axes.is_empty() {
            axes.push(StridedAxis { len: 1, strides: [0, 0] });
        }
        let reach = |strides: [usize; 2]| strides[0].max(strides[1]);
        let along = reach([a.strides[0], b.map_or(0, |b| b.strides[0])]);
        let across_is_nearer = axes[0].len >= 8 && reach(axes[0].strides) < along;
        Self { a, b, axes, alone: a.rows >= 4 * LANES && !across_is_nearer }
    }

    /// The factors of as many of `results` as lie evenly spaced, with a column for each.
    fn run(&self, results: Range<usize>, terms: Range<usize>) -> (Matrix<'a>, Option<Matrix<'a>>) {
        let (offsets, inner) = (locate(&self.axes, results.start), self.axes[0]);
        let shape = [terms.len(), results.len().min(inner.len - results.start % inner.len)];
        let part = |matrix: Matrix<'a>, side: usize| {
            let down = matrix.strides[0];
            matrix.restrided(offsets[side] + terms.start * down, shape, [down, inner.strides[side]])
        };
        (part(self.a, 0), self.b.map(|b| part(b, 1)))
    }

    /// Where the terms of each of `results` start, in each factor.
    fn offsets(&self, results: Range<usize>) -> [Vec<usize>; 2] {
        // The inner axes are laid out whole, and then repeated for each step of the outer ones.
        let (mut pattern, mut outer) = (vec![[0, 0]], &self.axes[..]);
        while let [axis, others @ ..] = outer
            && pattern.len() * axis.len <= WIDTH / 4
        {
            let moved = |step: usize| pattern.iter().map(move |&offsets| axis.moved(offsets, step));
            (pattern, outer) = ((0..axis.len).flat_map(moved).collect(), others);
        }
        let mut all = [(); 2].map(|()| Vec::with_capacity(results.len() + 2 * pattern.len()));
        for repeat in results.start / pattern.len()..results.end.div_ceil(pattern.len()) {
            let start = locate(outer, repeat);
            let first = repeat * pattern.len();
            let own = results.start.saturating_sub(first)..pattern.len().min(results.end - first);
            for (side, all) in all.iter_mut().enumerate() {
                all.extend(pattern[own.clone()].iter().map(|offsets| start[side] + offsets[side]));
            }
        }
        all
    }

    fn estimate(&self, results: Range<usize>, terms: Range<usize>, method: Method) -> Estimates {
        if terms.len() > 256 && terms.len() * results.len() > 2 * CHUNK {
            let middle = terms.start + terms.len() / 2;
            let (mut sums, rest) = rayon::join(
                || self.estimate(results.clone(), terms.start..middle, method),
                || self.estimate(results.clone(), middle..terms.end, method),
            );
            sums.update(0, rest.len(), |index, sum| sum.merged(rest.get(index)));
            return sums;
        }
        let mut sums = Estimates::started(results.len());
        let mut buffers = Scratch::new(2 * BLOCK);
        let (for_a, for_b) = buffers.split_at_mut(BLOCK);
        if self.alone {
            let mut lanes = Estimates::new(LANES);
            sums.update(0, results.len(), |index, _| {
                let index = results.start + index;
                let (a, b) = self.run(index..index + 1, terms.clone());
                lanes.restart(LANES);
                for part in pieces(a.rows, BLOCK / 2) {
                    let b = b.map(|b| b.rows(part.clone()).values(for_b));
                    lanes.add_rows(method, a.rows(part).values(for_a), b);
                }
                lanes.close(method, a.rows.div_ceil(LANES));
                lanes.total()
            });
            return sums;
        }
        let width = results.len();
        let is_scattered = self.axes[0].len < SHORT_RUN && self.axes.len() > 1;
        let offsets = is_scattered.then(|| self.offsets(results.clone()));
        for part in pieces(terms.len(), BLOCK / width) {
            let (part, mut done) = (terms.start + part.start..terms.start + part.end, 0);
            if let Some([left, right]) = &offsets {
                self.a.rows(part.clone()).gather(left, for_a);
                self.b.inspect(|b| b.rows(part.clone()).gather(right, for_b));
                done = width;
            }
            while done < width {
                let (a, b) = self.run(results.start + done..results.end, part.clone());
                a.read(&mut for_a[done..], width);
                b.inspect(|b| b.read(&mut for_b[done..], width));
                done += a.columns;
            }
            let len = part.len() * width;
            sums.add_rows(method, &for_a[..len], self.b.map(|_| &for_b[..len]));
        }
        sums.close(method, terms.len());
        if self.a.rows == 0 {
            sums.update(0, width, |_, _| Estimate::exactly(0.0));
        }
        sums
    }
}
