//! The values and errors of sums along axes, scans, scattered sums and maxima.

use crate::exact::wide::{self, Double, Wide, fold};
use crate::exact::{running_sums, total};
use crate::number::{Format, power_of_two};
use crate::tensor::{Csr, Product, Tensor, row_major_strides};
use crate::vectorized;

use super::ball::{Ball, plane};
use super::enclose::{Evaluation, NodeValue};
use super::function::{each, finite};
use super::graph::{Node, Primitive, ScanOrder};
use super::maps::UNDERFLOW;
use super::model::{Model, RADIUS, StoredValue};

/// The order of axes that puts the marked ones last.
pub fn marked_last(axes: &[bool]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..axes.len()).collect();
    order.sort_by_key(|&axis| axes[axis]);
    order
}

/// `x` as a matrix whose rows run along the marked axes.
pub fn rows(x: &Tensor, axes: &[bool]) -> Tensor {
    let size = |marked: bool| {
        x.shape().iter().zip(axes).filter(|axis| *axis.1 == marked).map(|axis| axis.0).product()
    };
    x.permuted(&marked_last(axes)).reshaped(&[size(false), size(true)])
}

/// Undoes [`rows`].
pub fn unrows(rows: &Tensor, axes: &[bool], shape: &[usize]) -> Tensor {
    let order = marked_last(axes);
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    rows.reshaped(&order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>()).permuted(&inverse)
}

/// Marks one of `rank` axes.
pub fn only(axis: usize, rank: usize) -> Vec<bool> {
    (0..rank).map(|other| other == axis).collect()
}

/// For each element of a scatter's index, the place in the result that it adds to, if any.
pub fn targets(shape: &[usize], axis: usize, index: &Tensor) -> Vec<Option<usize>> {
    let (strides, mut bases) = (row_major_strides(shape), vec![0]);
    for (at, &length) in index.shape().iter().enumerate() {
        let stride = if at == axis { 0 } else { strides[at] };
        let along = |base: usize| (0..length).map(move |step| base + step * stride);
        bases = bases.into_iter().flat_map(along).collect();
    }
    let place = |(base, &position): (usize, &f64)| {
        (position >= 0.0).then(|| base + position as usize * strides[axis])
    };
    bases.into_iter().zip(index.to_f64().iter()).map(place).collect()
}

/// Where each element's terms start among [`Segments::arranged`], and last where they all end.
pub struct Segments {
    pub starts: Vec<usize>,
    targets: Vec<Option<usize>>,
}

impl Segments {
    pub fn new(shape: &[usize], axis: usize, index: &Tensor) -> Self {
        let (targets, len) = (targets(shape, axis, index), shape.iter().product::<usize>());
        let mut starts = vec![1; len + 1];
        targets.iter().flatten().for_each(|&target| starts[target] += 1);
        starts.iter_mut().fold(0, |taken, count| taken + std::mem::replace(count, taken));
        Self { starts, targets }
    }

    /// The terms of each element in turn: that of `x`, then those of `src` in their own order.
    pub fn arranged(&self, x: &Tensor, src: &Tensor) -> Vec<f64> {
        let (mut terms, mut ends) = (vec![0.0; self.starts[x.len()]], self.starts.clone());
        let mut push = |target: usize, term: f64| {
            terms[ends[target]] = term;
            ends[target] += 1;
        };
        x.to_f64().iter().enumerate().for_each(|(target, &term)| push(target, term));
        for (target, &term) in self.targets.iter().zip(src.to_f64().iter()) {
            target.inspect(|&target| push(target, term));
        }
        terms
    }
}

/// A scatter as the sums of the rows of a sparse matrix, each of which holds one element's terms.
pub fn scatter_product(given: &[Tensor], axis: usize, index: &Tensor) -> Product {
    let ([x, src], segments) =
        ([&given[0], &given[1]], Segments::new(given[0].shape(), axis, index));
    let lengths = || segments.starts.windows(2).map(|ends| ends[1] - ends[0]);
    let shape = [x.len(), lengths().max().unwrap_or(1)];
    let (columns, terms) =
        (lengths().flat_map(|length| 0..length).collect(), segments.arranged(x, src));
    let format = x.format().zip(src.format()).map_or(Format::F64, |(x, src)| x.wider(src));
    let entries = Csr::new((shape[0], shape[1]), segments.starts.clone(), columns, terms);
    Product::row_sums(Tensor::from_sparse(&shape, format, entries))
}

/// The radius of a sum whose squared partial sums add up to `energy`, in units of its terms.
///
/// Each addition errs by a rounding of its partial sum, and each term may be a rounded product.
#[inline(always)]
pub fn sum_radius(format: Format, energy: f64, squares: f64) -> f64 {
    RADIUS * format.unit_roundoff() * (energy + squares).sqrt()
}

/// The squared partial sums to expect of `count` terms in no particular order, from their sum and
/// the sum of their squares: a drift toward the sum, and a random walk about it.
#[inline(always)]
pub fn typical_energy(count: f64, sum: f64, squares: f64) -> f64 {
    count * (sum * sum / 3.0 + squares / 2.0) + sum * sum
}

/// The finite ones among some terms, in a unit that keeps their squares within range.
struct Moments {
    unit: f64,
    count: f64,
    squares: f64,
}

impl Moments {
    fn of(how: &Evaluation, terms: &[f64]) -> Self {
        let add = |a: f64, b: f64| a + b;
        let unit = if how.paired { wide::unit_near(finite(wide::largest(terms))) } else { 1.0 };
        let scale = unit.recip();
        vectorized!(Self {
            unit,
            count: fold(terms, 0.0, |x| f64::from(u8::from(x != 0.0)), add),
            squares: fold(terms, 0.0, |x| finite(x * scale) * finite(x * scale), add),
        })
    }
}

/// The format that a node's partial sums are kept in. Those of a scan or a scatter are its result.
fn partial_sums(model: &Model, node: &Node) -> Format {
    let stored = model.stores(StoredValue::Result(node.site));
    let stored = stored.filter(|_| !matches!(node.primitive, Primitive::Sum(..)));
    stored.map_or(model.accumulator, |format| format.narrower(model.accumulator))
}

/// One sum, and its own error.
fn one_sum(how: &Evaluation, node: &Node, terms: &[f64], lows: &[f64]) -> (Double, f64) {
    let magnitudes =
        |terms: &[f64]| vectorized!(fold(terms, 0.0, |x| finite(x).abs(), |a, b| a + b));
    let (value, bound) = if how.paired {
        let ((high, low), rest) = (total(terms, Format::F64), wide::sum(lows));
        let is_whole = low == 0.0 || Double { high, low }.is_sum_of(terms);
        let lost = if is_whole { 0.0 } else { low.abs() } + magnitudes(lows);
        // Only the two lesser parts are rounded together, so 1 + 1e-22 keeps all its digits.
        let merged = if rest == 0.0 { 0.0 } else { f64::EPSILON * finite(low + rest).abs() };
        let value = if rest == 0.0 || !high.is_finite() {
            Double { high, low }
        } else {
            Double::of(high) + Double::of(low + rest)
        };
        (value, 2.0 * f64::SUM * lost + merged)
    } else {
        let is_bounded = how.has_errors() && how.model().is_none();
        let value = wide::sum(terms);
        // A sum of -0 alone is -0.
        let is_negative = || terms.iter().all(|term| term.is_sign_negative()) && !terms.is_empty();
        let value = if value == 0.0 && is_negative() { -0.0 } else { value };
        (Double::of(value), if is_bounded { f64::SUM * magnitudes(terms) } else { 0.0 })
    };
    if !value.high.is_finite() {
        return (
            value,
            if !how.is_traced() && terms.iter().all(|term| term.is_finite()) {
                f64::INFINITY
            } else {
                0.0
            },
        );
    }
    let Some(model) = how.model() else { return (value, bound) };
    let Moments { unit, count, squares } = Moments::of(how, terms);
    let mut energy = typical_energy(count - 1.0, value.high / unit, squares);
    if how.is_traced() {
        // Terms in order, such as a ramp, have larger partial sums than chance gives.
        let walk = |(sum, energy): (f64, f64), term: &f64| {
            let sum = sum + term / unit;
            (sum, energy + if *term == 0.0 { 0.0 } else { sum * sum })
        };
        energy = energy.max(terms.iter().fold((0.0, 0.0), walk).1);
    }
    let format = partial_sums(model, node);
    (
        value,
        if count < 1.0 {
            0.0
        } else {
            sum_radius(format, energy, squares) * unit + format.ulp(0.0)
        },
    )
}

impl Double {
    /// Whether the terms add up to exactly this.
    fn is_sum_of(self, terms: &[f64]) -> bool {
        total(&[terms, &[-self.high, -self.low]].concat(), Format::F64) == (0.0, 0.0)
    }
}

/// A scan of one line: the two halves of its values, and their own errors.
fn one_scan(how: &Evaluation, node: &Node, terms: &[f64], lows: &[f64]) -> [Vec<f64>; 3] {
    /// Libraries that keep a scan in 16 bits run one sum only from tile to tile, of this many.
    const TILE: f64 = 32.0;
    let [mut highs, mut rests, mut owns] = [(); 3].map(|()| vec![0.0; terms.len()]);
    running_sums(terms, terms.len(), Format::F64, &mut highs, &mut rests);
    if let Some(model) = how.model() {
        let unit = if how.paired { wide::unit_near(finite(wide::largest(terms))) } else { 1.0 };
        let (scale, mut trees) = (unit.recip(), vec![0.0; terms.len()]);
        let [mut energy, mut squares, mut peak] = [0f64; 3];
        for (at, (own, tree)) in owns.iter_mut().zip(&mut trees).enumerate() {
            let (term, sum) = (finite(terms[at]) * scale, finite(highs[at]) * scale);
            energy += if term == 0.0 { 0.0 } else { sum * sum };
            (squares, peak) = (squares + term * term, wide::greater(peak, sum * sum));
            // Each level of a tree rounds sums of blocks, at most twice.
            (*own, *tree) = (energy, f64::from((at + 1).ilog2() + 1) * (squares + peak));
        }
        let (energies, wide, stored) = (owns.clone(), model.accumulator, partial_sums(model, node));
        each!(owns, |energies, trees| sum_radius(wide, energies, trees) * unit);
        if stored != wide {
            each!(owns += |energies, trees| sum_radius(stored, energies / TILE, trees) * unit);
        }
    } else if !how.paired {
        each!(owns, |rests| rests.abs());
    } else {
        let mut low_sizes = 0.0;
        for (at, own) in owns.iter_mut().enumerate() {
            low_sizes += lows.get(at).map_or(0.0, |low| low.abs());
            *own = f64::EPSILON * (rests[at].abs() * 64.0 + (at + 2) as f64 * low_sizes);
        }
    }
    if !wide::largest(&highs).is_finite() {
        // A sum of finite terms that is not finite has overflowed, and is unknown.
        let ordinary = terms.iter().take_while(|term| term.is_finite()).count();
        for at in (0..terms.len()).filter(|&at| !highs[at].is_finite()) {
            owns[at] = if at < ordinary && !how.is_traced() { f64::INFINITY } else { 0.0 };
        }
    }
    let mut low = 0.0;
    for (at, own) in lows.iter().enumerate() {
        low += own;
        if low != 0.0 {
            let sum = Double { high: highs[at], low: rests[at] } + Double::of(low);
            (highs[at], rests[at]) = (sum.high, sum.low);
        }
    }
    [highs, rests, owns]
}

/// A sum, a scan or a scatter. `rounds` is false for integers, whose arithmetic is exact.
pub fn sum(how: &Evaluation, node: &Node, arguments: &[&Ball], rounds: bool) -> NodeValue {
    let (rank, len) = (node.shape.len(), node.len());
    let (terms, starts, axes) = match &node.primitive {
        Primitive::Scatter(axis, index) => {
            let segments = Segments::new(&node.shape, *axis, index);
            let arranged = |planes: &[&Tensor]| {
                plane(&[segments.starts[len]], segments.arranged(planes[0], planes[1]))
            };
            (Ball::combine(arguments, arranged), segments.starts.clone(), None)
        }
        other => {
            let (axes, is_scan) = match other {
                Primitive::Sum(axes, _) => (axes.clone(), false),
                Primitive::Scan(axis, _) => (only(*axis, rank), true),
                _ => unreachable!("it is a sum"),
            };
            let terms = arguments[0].map(|x| rows(x, &axes));
            let (count, length) = Tensor::folded(terms.high.shape());
            (terms, (0..=count).map(|row| row * length).collect(), is_scan.then_some(axes))
        }
    };
    let [lows, given] = [&terms.low, &terms.error].map(|plane| plane.as_ref().map(Tensor::to_f64));
    let (highs, squares) = (terms.high.to_f64(), how.model().is_some());
    let [mut values, mut rests, mut owns, mut errors] = [(); 4].map(|()| Vec::with_capacity(len));
    for range in starts.windows(2).map(|ends| ends[0]..ends[1]) {
        let [lows, given] =
            [&lows, &given].map(|plane| plane.as_ref().map_or(&[][..], |all| &all[range.clone()]));
        let first = values.len();
        if let Primitive::Scan(..) = node.primitive {
            let line = one_scan(how, node, &highs[range], lows);
            let all = [&mut values, &mut rests, &mut owns];
            all.into_iter().zip(line).for_each(|(all, line)| all.extend(line));
            let running = |sum: &mut f64, error: &f64| {
                *sum += error;
                Some(*sum)
            };
            errors.extend(given.iter().scan(0.0, running));
            errors.resize(values.len(), 0.0);
        } else {
            let (value, own) = one_sum(how, node, &highs[range], lows);
            let all = [&mut values, &mut rests, &mut owns, &mut errors];
            let own = [value.high, value.low, own, wide::sum(given)];
            all.into_iter().zip(own).for_each(|(all, own)| all.push(own));
        }
        if !rounds {
            owns[first..].fill(0.0);
        }
        for at in first..values.len() {
            let divisor = match node.primitive {
                Primitive::Scan(_, ScanOrder::Welford) => (at - first + 1) as f64,
                Primitive::Sum(_, divisor) => divisor,
                _ => break,
            };
            if divisor != 1.0 {
                let sum = Double { high: values[at], low: rests[at] };
                let (value, own) = divided(how, sum, owns[at], divisor);
                (values[at], rests[at], owns[at]) = (value.high, value.low, own);
                // Over zero, only the sum's sign counts.
                errors[at] *= finite(divisor.recip()).powi(1 + i32::from(squares));
            }
        }
    }
    each!(errors += |owns| if squares { owns * owns } else { owns });
    let shaped = |values: Vec<f64>| match &axes {
        Some(axes) => unrows(&plane(&[len], values), axes, &node.shape),
        None => plane(&node.shape, values),
    };
    let ball = Ball {
        low: how.paired.then(|| shaped(rests)),
        error: (how.has_errors() && (rounds || given.is_some())).then(|| shaped(errors)),
        ..Ball::exact(shaped(values))
    };
    (ball, how.is_traced().then(|| shaped(owns).to_f64().into_owned()))
}

/// A sum and its own error, after a division.
fn divided(how: &Evaluation, sum: Double, own: f64, divisor: f64) -> (Double, f64) {
    let value = if how.paired { sum / Double::of(divisor) } else { Double::of(sum.high / divisor) };
    // The mean of equal terms must be known to be exact, or their variance is not known to be 0.
    let back = Double::of(value.high) * Double::of(divisor);
    let is_exact = how.paired && (back.high, back.low) == (sum.high, sum.low);
    let (value, size) =
        (if is_exact { Double::of(value.high) } else { value }, finite(value.high).abs());
    let last = match how.model() {
        // It may be a product with the rounded reciprocal.
        Some(model) => RADIUS * model.accumulator.epsilon() * size,
        None if sum.high != 0.0 && size < UNDERFLOW * power_of_two(60) => UNDERFLOW,
        None if is_exact => 0.0,
        None => how.unit() * size,
    };
    (value, if divisor == 0.0 { 0.0 } else { own / divisor.abs() + last })
}

/// The greatest along some axes, with the largest error among the elements that might be it.
pub fn greatest(how: &Evaluation, x: &Ball, axes: &[bool], shape: &[usize]) -> Ball {
    let x = x.map(|x| rows(x, axes));
    let (length, highs) = (x.high.shape()[1], x.high.to_f64());
    let tops: Vec<f64> = highs.chunks(length).map(wide::greatest).collect();
    // The greatest in each row of what `pick` makes of each gap to the top and each of `own`.
    fn over_rows(
        (highs, tops): (&[f64], &[f64]),
        own: &Tensor,
        pick: impl Fn(f64, f64) -> f64 + Copy,
    ) -> Vec<f64> {
        let (own, mut picked) = (own.to_f64(), vec![0.0; own.shape()[1]]);
        let lines = highs.chunks(picked.len()).zip(own.chunks(picked.len()));
        let of_row = |((highs, own), &top): ((&[f64], &[f64]), &f64)| {
            each!(picked, |highs, own| pick(top - highs, own));
            wide::greatest(&picked)
        };
        lines.zip(tops).map(of_row).collect()
    }
    let lows = |low: &Tensor| {
        let of_top = |gap, low| if gap == 0.0 { low } else { f64::NEG_INFINITY };
        plane(shape, over_rows((&highs, &tops), low, of_top).into_iter().map(finite).collect())
    };
    let squares = how.model().is_some();
    let of_rival = move |gap: f64, error: f64| {
        let is_rival = error.is_nan() | (if squares { gap * gap } else { gap / 2.0 } <= error);
        if is_rival { error } else { 0.0 }
    };
    Ball {
        low: x.low.as_ref().map(lows),
        error: x
            .error
            .as_ref()
            .map(|error| plane(shape, over_rows((&highs, &tops), error, of_rival))),
        ..Ball::exact(plane(shape, tops.clone()))
    }
}
