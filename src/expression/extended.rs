//! Evaluation in pairs of f64 with an exponent beside them, for the few elements whose steps leave
//! f64's range: the square of 1e200, or the exponential of 1000.
//!
//! Each step brings its arguments to a convenient exponent, and is then done as usual.

use crate::exact::elementary::{Elementary, LN_2};
use crate::exact::wide::{Double, Wide};
use crate::number::{binade, power_of_two};
use crate::tensor::Tensor;

use super::ball::{Ball, plane};
use super::enclose::{Errors, Evaluation};
use super::function::Function;
use super::graph::{Graph, Node, Primitive};
use super::maps::UNDERFLOW;
use super::products::spread;
use super::sums::{greatest, only};

const PAIRS: Evaluation = Evaluation { paired: true, errors: Errors::Bounds, edits: &[] };
/// The exponent of zero, which is below that of any other number.
const NONE: f64 = -1e15;

/// `x * 2^power`, for any whole power.
pub fn scaled(x: f64, power: f64) -> f64 {
    let power = power.clamp(-3000.0, 3000.0) as i32;
    x * power_of_two(power / 3) * power_of_two(power / 3) * power_of_two(power - power / 3 * 2)
}

/// The result, with an exponent for each element.
pub fn evaluate(graph: &Graph) -> Ball {
    let mut balls: Vec<Ball> = Vec::new();
    for node in &graph.nodes {
        let arguments: Vec<&Ball> = node.arguments.iter().map(|&at| &balls[at]).collect();
        balls.push(normalised(&step(graph, node, &arguments)));
    }
    balls.pop().expect("a graph has a result")
}

/// The same values, in units of these exponents.
fn in_units(x: &Ball, exponents: &Tensor) -> Ball {
    let (shape, own) = (x.high.shape(), x.or_zeros(&x.exponent));
    let exponents = exponents.broadcast_to(shape);
    let shifts: Vec<f64> =
        own.iter().zip(exponents.to_f64().iter()).map(|(own, new)| own - new).collect();
    let shifted = |values: &[f64]| {
        values.iter().zip(&shifts).map(|(&x, &by)| scaled(x, by)).collect::<Vec<_>>()
    };
    let (before, given) = (x.high.to_f64(), x.or_zeros(&x.error));
    let (highs, mut errors) = (shifted(&before), shifted(&given));
    for (at, error) in errors.iter_mut().enumerate() {
        if highs[at].is_infinite() && before[at].is_finite() {
            *error = f64::INFINITY;
        } else if (before[at] != 0.0 || given[at] != 0.0)
            && highs[at].abs() < UNDERFLOW * power_of_two(60)
        {
            *error += UNDERFLOW;
        }
    }
    Ball {
        high: plane(shape, highs),
        low: Some(plane(shape, shifted(&x.or_zeros(&x.low)))),
        error: Some(plane(shape, errors)),
        exponent: Some(exponents),
    }
}

/// Each value, or else its error, between 1 and 2.
fn normalised(x: &Ball) -> Ball {
    let (highs, errors, own) = (x.high.to_f64(), x.or_zeros(&x.error), x.or_zeros(&x.exponent));
    let exponent = |at: usize| match if highs[at] == 0.0 { errors[at] } else { highs[at].abs() } {
        size if size == 0.0 || !size.is_finite() => NONE,
        size => own[at] + (binade(size.max(f64::MIN_POSITIVE)).to_bits() >> 52) as f64 - 1023.0,
    };
    in_units(x, &plane(x.high.shape(), (0..highs.len()).map(exponent).collect()))
}

fn exponents(x: &Ball) -> &Tensor {
    x.exponent.as_ref().expect("every node is normalised")
}

/// A function of the exponents of some arguments, in a shape that they broadcast to.
fn combined(arguments: &[&Tensor], shape: &[usize], combine: impl Fn(f64, f64) -> f64) -> Tensor {
    let each = arguments.iter().map(|x| x.broadcast_to(shape).to_f64().into_owned());
    let merged = each.reduce(|a, b| a.iter().zip(b).map(|(&a, b)| combine(a, b)).collect());
    plane(shape, merged.expect("there is an argument"))
}

fn step(graph: &Graph, node: &Node, arguments: &[&Ball]) -> Ball {
    let shape = &node.shape[..];
    let run = |operands: &[Ball], exponent: Option<Tensor>| {
        let bare: Vec<Ball> =
            operands.iter().map(|x| Ball { exponent: None, ..x.clone() }).collect();
        let result = PAIRS.step(graph, node, &bare.iter().collect::<Vec<_>>()).0;
        Ball { exponent: exponent.map(|exponent| exponent.broadcast_to(shape)), ..result }
    };
    let full: Vec<Ball> = match node.primitive {
        Primitive::Map(_) => {
            arguments.iter().map(|x| x.map(|plane| plane.broadcast_to(shape))).collect()
        }
        _ => arguments.iter().map(|&x| x.clone()).collect(),
    };
    let all_in = |unit: &Tensor| full.iter().map(|x| in_units(x, unit)).collect::<Vec<_>>();
    let own: Vec<&Tensor> = full.iter().map(exponents).collect();
    let largest = |x: &Ball, axes: &[bool]| {
        let kept: Vec<usize> =
            x.high.shape().iter().zip(axes).map(|(&n, &is)| if is { 1 } else { n }).collect();
        greatest(&Evaluation::VALUES, &Ball::exact(exponents(x).clone()), axes, &kept).high
    };
    let zero = plane(&[], vec![0.0]);
    match node.primitive {
        Primitive::Given(_) | Primitive::Constant(_) | Primitive::Move(_) => {
            PAIRS.step(graph, node, arguments).0
        }
        _ if full.iter().any(|x| x.high.is_empty()) => run(&all_in(&zero), None),
        Primitive::Map(function) => match function {
            Function::Neg
            | Function::Abs
            | Function::Keep(_)
            | Function::Beside
            | Function::Inexact
            | Function::Arbitrary => run(&full, Some(own[0].clone())),
            Function::Add
            | Function::Sub
            | Function::Mask
            | Function::Maximum
            | Function::Less
            | Function::Equal => {
                let unit = combined(&own, shape, f64::max);
                let compares = matches!(function, Function::Less | Function::Equal);
                run(&all_in(&unit), (!compares).then(|| unit.clone()))
            }
            Function::Where => {
                let (choice, [b, c]) = (full[0].high.to_f64(), [1, 2].map(|at| own[at].to_f64()));
                let unit = plane(
                    shape,
                    (0..choice.len())
                        .map(|at| if choice[at] != 0.0 { b[at] } else { c[at] })
                        .collect(),
                );
                run(
                    &[
                        in_units(&full[0], &zero),
                        in_units(&full[1], &unit),
                        in_units(&full[2], &unit),
                    ],
                    Some(unit),
                )
            }
            Function::Mul => run(&full, Some(combined(&own, shape, |a, b| a + b))),
            Function::Div => run(&full, Some(combined(&own, shape, |a, b| a - b))),
            Function::Sqrt => {
                let halves = combined(&[own[0]; 2], shape, |a, _| (a / 2.0).floor());
                run(&all_in(&combined(&[&halves; 2], shape, |a, b| a + b)), Some(halves))
            }
            Function::Elementary(Elementary::Exp) => {
                // Past 2^40 the exponent's own error would matter, and no format is near.
                let (x, limit) = (in_units(&full[0], &zero), power_of_two(40));
                let whole = |x: &f64| if x.abs() < limit { (x / LN_2[0]).round() } else { 0.0 };
                let steps = plane(shape, x.high.to_f64().iter().map(whole).collect());
                let far = x
                    .high
                    .to_f64()
                    .iter()
                    .zip(steps.to_f64().iter())
                    .map(|(&x, &steps)| if x <= -limit { -limit } else { steps })
                    .collect();
                run(&[plus_ln_2(&x, &steps, -1.0)], Some(plane(shape, far)))
            }
            Function::Elementary(Elementary::Log) => {
                // Near 1 the two parts would cancel.
                let far = combined(&[own[0]; 2], shape, |a, _| {
                    if a.abs() < 900.0 || a == NONE { 0.0 } else { a }
                });
                plus_ln_2(&run(&all_in(&far), None), &far, 1.0)
            }
            _ => run(&all_in(&zero), None),
        },
        Primitive::Sum(ref axes, _) | Primitive::Greatest(ref axes) => {
            let unit = largest(&full[0], axes);
            run(&all_in(&unit), Some(unit.clone()))
        }
        Primitive::Product { .. } => {
            let along = |x: &Ball, back: usize| {
                largest(x, &only(x.high.shape().len() - back, x.high.shape().len()))
            };
            let units = [along(&full[0], 1), along(&full[1], 2)];
            let both = units.each_ref().map(|unit| spread(unit, shape));
            run(
                &[0, 1].map(|at| in_units(&full[at], &units[at])),
                Some(combined(&both.each_ref(), shape, |a, b| a + b)),
            )
        }
        Primitive::Scan(..) | Primitive::Scatter(..) => run(&all_in(&zero), None),
    }
}

/// `x + sign * counts * ln 2`.
fn plus_ln_2(x: &Ball, counts: &Tensor, sign: f64) -> Ball {
    let (mut values, mut errors) = (x.pairs(), x.or_zeros(&x.error).into_owned());
    for ((value, error), &count) in values.iter_mut().zip(&mut errors).zip(counts.to_f64().iter()) {
        for part in LN_2.into_iter().filter(|_| count != 0.0) {
            *value = *value + Double::of(sign * count) * Double::of(part);
            *error += Double::UNIT * value.high.abs() + power_of_two(-150) * count.abs();
        }
    }
    Ball { error: Some(plane(x.high.shape(), errors)), ..Ball::of_pairs(x.high.shape(), &values) }
}
