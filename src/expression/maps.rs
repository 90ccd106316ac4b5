//! The values and errors of a function of each element.

use crate::exact::elementary::Elementary;
use crate::exact::wide::{Double, Wide};
use crate::number::power_of_two;
use crate::tensor::Tensor;
use crate::vectorized;

use super::ball::{Ball, plane};
use super::enclose::{Evaluation, NodeValue};
use super::function::{Function, each, finite};
use super::model::RADIUS;
use super::moves::repeated;

/// Elements worked on at a time, so that every pass over them stays in the first cache.
const STRETCH: usize = 512;
/// Bounds what a step loses near underflow, where even a pair has no more precision.
pub const UNDERFLOW: f64 = power_of_two(-1000);

/// A plane that is read a stretch at a time, as if it had the result's shape.
struct PlaneReader {
    plane: Tensor,
    buffer: Vec<f64>,
    source: PlaneSource,
}

enum PlaneSource {
    InPlace,
    /// The buffer already holds its one value.
    Repeated,
    Buffered,
}

impl PlaneReader {
    fn new(plane: &Tensor, shape: &[usize]) -> Self {
        let size = STRETCH.min(shape.iter().product());
        if let Some(value) = repeated(plane) {
            return Self {
                plane: plane.clone(),
                buffer: vec![value; size],
                source: PlaneSource::Repeated,
            };
        }
        let plane = if plane.shape() == shape { plane.clone() } else { plane.broadcast_to(shape) };
        match plane.as_slice::<f64>().filter(|_| plane.format().is_some()) {
            Some(_) => Self { plane, buffer: Vec::new(), source: PlaneSource::InPlace },
            None => Self { plane, buffer: vec![0.0; size], source: PlaneSource::Buffered },
        }
    }

    fn read(&mut self, start: usize, count: usize) -> &[f64] {
        match self.source {
            PlaneSource::InPlace => {
                return &self.plane.as_slice().expect("it was seen")[start..][..count];
            }
            PlaneSource::Repeated => {}
            PlaneSource::Buffered => self.plane.read_f64(start, &mut self.buffer[..count]),
        }
        &self.buffer[..count]
    }
}

type Planes<'a> = [Option<&'a [f64]>; 3];

/// A stretch of the arguments. The first stands in for those that the function lacks.
#[derive(Clone, Copy)]
struct ArgumentStretch<'a> {
    step: MapStep,
    function: Function,
    arity: usize,
    highs: [&'a [f64]; 3],
    lows: Planes<'a>,
    errors: Planes<'a>,
}

/// A function at one site.
#[derive(Clone, Copy)]
pub struct MapStep {
    pub function: Function,
    /// False for integers, whose arithmetic is exact.
    pub rounds: bool,
    /// Whether the terms of a sum may each have been rounded once more.
    pub is_rearranged: bool,
    /// Whether no rounding can make an argument negative.
    pub is_nonnegative: bool,
}

pub fn map(how: &Evaluation, step: MapStep, arguments: &[&Ball], shape: &[usize]) -> NodeValue {
    let MapStep { function, rounds, .. } = step;
    let len: usize = shape.iter().product();
    let rounds = rounds && function.roundoffs() > 0.0 || function == Function::Inexact;
    let readers = |pick: fn(&Ball) -> Option<&Tensor>| -> [Option<PlaneReader>; 3] {
        std::array::from_fn(|at| Some(PlaneReader::new(pick(arguments.get(at)?)?, shape)))
    };
    let mut readers = [
        readers(|ball| Some(&ball.high)),
        readers(|ball| ball.low.as_ref()),
        readers(|ball| ball.error.as_ref()),
    ];
    let has_errors = how.has_errors() && (rounds || readers[2].iter().any(Option::is_some));
    let mut highs = Vec::with_capacity(len);
    let [mut lows, mut errors, mut owns] = [how.paired, has_errors, has_errors && how.is_traced()]
        .map(|is_kept| is_kept.then(|| Vec::with_capacity(len)));
    let mut buffers = vec![0.0; 5 * STRETCH.min(len)];
    for start in (0..len).step_by(STRETCH) {
        let count = STRETCH.min(len - start);
        let [values, low_halves, given_errors] = (readers.each_mut())
            .map(|planes| planes.each_mut().map(|plane| Some(plane.as_mut()?.read(start, count))));
        let stretch = ArgumentStretch {
            step,
            function,
            arity: arguments.len(),
            highs: values.map(|own| own.or(values[0]).expect("there is an argument")),
            lows: low_halves,
            errors: given_errors,
        };
        let mut buffers = buffers.chunks_exact_mut(count);
        let [y, low, error, own, slope] = [(); 5].map(|()| buffers.next().expect("there are five"));
        stretch.values(how.paired, [0.0; 3], None, y, low);
        highs.extend_from_slice(y);
        lows.iter_mut().for_each(|lows| lows.extend_from_slice(low));
        if let Some(errors) = &mut errors {
            match rounds {
                true => stretch.own_errors(how, y, low, slope, own),
                false => own.fill(0.0),
            }
            stretch.add_nonlinear(how, y, low, slope, own);
            stretch.propagate(how, y, own, slope, error);
            errors.extend_from_slice(error);
            owns.iter_mut().for_each(|owns| owns.extend_from_slice(own));
        }
    }
    let [low, error] = [lows, errors].map(|values| values.map(|values| plane(shape, values)));
    (Ball { low, error, ..Ball::exact(plane(shape, highs)) }, owns)
}

impl ArgumentStretch<'_> {
    /// The function's values, with each argument moved by its radius times its sign.
    fn values(
        &self,
        paired: bool,
        signs: [f64; 3],
        radii: Option<&[Vec<f64>; 3]>,
        highs: &mut [f64],
        lows: &mut [f64],
    ) {
        if !paired && radii.is_none() {
            return self.function.apply(self.highs, highs);
        }
        let argument = |which: usize| {
            let value = |at: usize| {
                let low = self.lows[which].map_or(0.0, |lows| lows[at]);
                let value = Double { high: self.highs[which][at], low };
                match radii.map(|radii| signs[which] * radii[which][at]) {
                    None | Some(0.0) => value,
                    Some(shift) if self.step.is_nonnegative && value.high + shift < 0.0 => {
                        Double::of(0.0)
                    }
                    Some(shift) => value + Double::of(shift),
                }
            };
            (0..highs.len()).map(value).collect::<Vec<_>>()
        };
        let arguments: Vec<Vec<Double>> = (0..self.arity).map(argument).collect();
        let mut out = vec![Double::of(0.0); highs.len()];
        self.function.apply([0, 1, 2].map(|at| &arguments[at % self.arity][..]), &mut out);
        for ((value, high), low) in out.iter().zip(highs).zip(lows) {
            (*high, *low) = (value.high, value.low);
        }
    }

    /// The bound on this step's own error, or its radius under a model.
    fn own_errors(
        &self,
        how: &Evaluation,
        y: &[f64],
        low: &[f64],
        slope: &mut [f64],
        own: &mut [f64],
    ) {
        let Self { function, highs: [a, b, _], .. } = *self;
        let Some(model) = how.model() else { return self.bound(how, y, low, own) };
        let unit = RADIUS * model.accumulator.unit_roundoff();
        let (relative, floor) = (unit * function.roundoffs(), model.accumulator.ulp(0.0));
        match function {
            Function::Beside => each!(own, |b, y| finite(4.0 * unit * larger(b.abs(), y.abs()))),
            _ if self.step.is_rearranged => each!(own, |a, b| finite(unit * (a.abs() + b.abs()))),
            Function::Add | Function::Sub | Function::Mask => {
                each!(own, |y| finite(unit * y.abs()))
            }
            Function::Fma => each!(own, |a, b, y| finite(unit * ((a * b).abs() + y.abs()))),
            // Its argument may be scaled first, as in exp2(x * log2(e)), and that is rounded.
            Function::Elementary(_) => {
                function.slopes(0, self.highs, y, slope);
                each!(own, |a, y, slope| finite(
                    relative * y.abs() + unit * (a * slope).abs() + floor
                ));
            }
            _ => each!(own, |y| finite(relative * y.abs() + floor)),
        }
    }

    fn bound(&self, how: &Evaluation, y: &[f64], low: &[f64], own: &mut [f64]) {
        let Self { function, highs: [a, b, _], .. } = *self;
        let relative = match function {
            Function::Beside | Function::Inexact => return own.fill(0.0),
            Function::Elementary(which) if how.paired => which.error::<Double>(),
            Function::Elementary(which) => which.error::<f64>(),
            _ => 2.0 * how.unit(),
        };
        let is_fma = function == Function::Fma;
        let is_sum = matches!(function, Function::Add | Function::Sub | Function::Mask);
        /// What an f64 errs by, in the errors of a pair, with room to spare.
        const APART: f64 = power_of_two(54);
        let is_whole = |lows: &[f64]| lows.iter().all(|&low| low == 0.0);
        let is_apart =
            function == Function::Mask && how.paired && self.lows[1].is_none_or(is_whole);
        let vanishes = matches!(
            function,
            Function::Elementary(Elementary::Exp | Elementary::Exp2 | Elementary::Erfc)
        );
        let is_product = is_fma || matches!(function, Function::Mul | Function::Div);
        each!(own, |a, b, y| {
            let are_ordinary = (finite(a) != 0.0) & (finite(b) != 0.0);
            let underflows = (y.abs() < UNDERFLOW * power_of_two(60))
                & !is_sum
                & ((y != 0.0) | are_ordinary & (vanishes | is_product));
            let size = if is_fma { y.abs() + (a * b).abs() } else { y.abs() };
            // A pair holds a vast mask and a small score apart, and rounds only the score.
            let size = if is_apart && a.abs() * APART < size { a.abs() * APART } else { size };
            finite(relative * size) + if underflows { UNDERFLOW } else { 0.0 }
        });
        if !how.paired {
            return;
        }
        // Exact steps must be known as such, or no result that lies on a tie could be proven.
        for (at, own) in own.iter_mut().enumerate().filter(|(_, own)| **own != UNDERFLOW) {
            let are_single = self.lows.iter().flatten().all(|lows| lows[at] == 0.0);
            let is_exact = match function {
                Function::Add | Function::Sub | Function::Mask | Function::Mul => true,
                Function::Div | Function::Sqrt => low[at] == 0.0,
                Function::Fma => a[at].mul_add(b[at], -(a[at] * b[at])) == 0.0,
                Function::Elementary(Elementary::Exp2) => a[at].fract() == 0.0,
                Function::Elementary(Elementary::Log2) => a[at] == crate::number::binade(a[at]),
                _ => a[at] == 0.0 || a[at].is_infinite(),
            };
            if are_single && is_exact && (y[at].abs() >= UNDERFLOW * power_of_two(60) || is_sum) {
                *own = 0.0;
            }
        }
    }

    /// Whether slopes alone may misjudge the function within its arguments' errors.
    fn bends(&self, how: &Evaluation) -> bool {
        let (function, last) = (self.function, self.arity - 1);
        if function.straight_span(1.0) == 0.0 {
            let judged = if function == Function::Where { 1 } else { 3 };
            return self.errors[..judged].iter().flatten().any(|e| e.iter().any(|&e| e != 0.0));
        }
        let (x, Some(errors)) = (self.highs[last], self.errors[last]) else { return false };
        // For a bound, what is left after the first order must be under the step's own error.
        let (share, squares) = match how.model() {
            Some(_) if !how.is_traced() => return false,
            Some(_) => (1.0 / 8.0, true),
            None => (how.unit().sqrt() / 2.0, false),
        };
        function.straight_span(1.0) < f64::INFINITY
            && vectorized!(x.iter().zip(errors).fold(false, |any, (&x, &error)| {
                let span = share * function.straight_span(x);
                any | (error > if squares { span * span } else { span })
            }))
    }

    /// Adds what the slopes miss, as found at the corners of the arguments' ranges: a jump within
    /// reach, or a pole, which allows anything.
    fn add_nonlinear(
        &self,
        how: &Evaluation,
        y: &[f64],
        low: &[f64],
        slope: &mut [f64],
        own: &mut [f64],
    ) {
        if !self.bends(how) {
            return;
        }
        let (function, [a, b, c], is_model) = (self.function, self.highs, how.model().is_some());
        let radii = self.errors.map(|errors| match errors {
            Some(errors) if is_model => errors.iter().map(|error| error.sqrt()).collect(),
            Some(errors) => errors.to_vec(),
            None => vec![0.0; y.len()],
        });
        let mut reach = vec![0.0; y.len()];
        // A square beyond f64's range must not open both sides of a comparison.
        let known = |radius: f64| if is_model { super::finite(radius) } else { radius };
        let is_near = |at: usize| (a[at] - b[at]).abs() <= known(radii[0][at] + radii[1][at]);
        let is_open = |at: usize| radii[0][at] + radii[1][at] != 0.0;
        match function {
            Function::Less | Function::Equal => (reach.iter_mut().enumerate())
                .for_each(|(at, reach)| *reach = f64::from(is_open(at) && is_near(at))),
            Function::And | Function::Xor => {
                reach
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, reach)| *reach = radii[0][at].max(radii[1][at]) / RADIUS);
            }
            Function::Where => (reach.iter_mut().enumerate())
                .filter(|(at, _)| known(radii[0][*at]) != 0.0 && b[*at] != c[*at])
                .for_each(|(at, reach)| {
                    *reach = (b[at] - c[at]).abs() + radii[1][at] + radii[2][at]
                }),
            Function::Maximum => (reach.iter_mut().enumerate())
                .filter(|(at, _)| is_near(*at))
                .for_each(|(at, reach)| *reach = radii[0][at] + radii[1][at]),
            _ => {
                let [mut highs, mut lows] = [(); 2].map(|()| vec![0.0; y.len()]);
                let corners = [[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0]];
                for [first, second] in corners.into_iter().take(2 * self.arity) {
                    self.values(true, [first, second, 0.0], Some(&radii), &mut highs, &mut lows);
                    for at in (0..y.len()).filter(|&at| is_open(at)) {
                        let is_same = highs[at] == y[at] || highs[at].is_nan() && y[at].is_nan();
                        let low = if how.paired { low[at] } else { 0.0 };
                        let moved =
                            if is_same { 0.0 } else { highs[at] - y[at] } + (lows[at] - low);
                        reach[at] = reach[at].max(moved.abs().min(f64::INFINITY));
                    }
                }
            }
        }
        for which in (0..self.arity).filter(|&which| self.errors[which].is_some()) {
            function.slopes(which, self.highs, y, slope);
            let each = reach.iter_mut().zip(&*slope).zip(&radii[which]);
            each.for_each(|((reach, slope), radius)| *reach -= finite(slope.abs() * radius));
        }
        let weight = if is_model { RADIUS } else { 1.0 };
        for (at, own) in own.iter_mut().enumerate() {
            let has_pole =
                function == Function::Div && radii[1][at] >= b[at].abs().max(f64::from_bits(1));
            // A model foresees what is not finite just as it is.
            if is_model && !y[at].is_finite() {
                continue;
            }
            *own += if has_pole || reach[at].is_nan() {
                f64::INFINITY
            } else {
                weight * reach[at].max(0.0)
            };
        }
    }

    /// The step's own error, with those of its arguments along its slopes.
    fn propagate(
        &self,
        how: &Evaluation,
        y: &[f64],
        own: &[f64],
        slope: &mut [f64],
        out: &mut [f64],
    ) {
        let (Self { function, highs: [a, b, c], .. }, squares) = (*self, how.model().is_some());
        let is_pole = matches!(function, Function::Elementary(Elementary::Log | Elementary::Log2))
            || matches!(function, Function::Elementary(Elementary::Log1p) | Function::Cast(_));
        // An overflow in f64 matters only to the reference, which looks again.
        let is_pole = is_pole || how.is_traced();
        let divides = function == Function::Div;
        each!(out, |a, b, c, y, own| {
            let are_finite = a.is_finite() & b.is_finite() & c.is_finite();
            let overflows = y.is_infinite() & are_finite & !is_pole & !(divides & (b == 0.0));
            if overflows {
                f64::INFINITY
            } else if squares {
                own * own
            } else {
                own
            }
        });
        // An argument that is not selected has no say, even if nothing is known of it.
        let selects = matches!(function, Function::Where | Function::Mask | Function::Maximum);
        for (which, errors) in self.errors.into_iter().enumerate() {
            let Some(errors) = errors else { continue };
            function.slopes(which, self.highs, y, slope);
            each!(
                out += |slope, errors| {
                    // Bounds get a margin for the slope's own error, and its change within them.
                    let moved =
                        if squares { slope * errors * slope } else { 1.001 * slope.abs() * errors };
                    if selects & (slope == 0.0) { 0.0 } else { moved }
                }
            );
        }
        if let (Function::Mul | Function::Fma, [Some(left), Some(right), _]) =
            (function, self.errors)
        {
            each!(out += |left, right| left * right);
        }
    }
}

#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
