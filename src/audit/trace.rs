//! `--trace`: one element, from its terms to each variant's value.

use crate::error::Result;
use crate::exact::{self, Reference};
use crate::expression::{Choice, StepTrace};
use crate::number::Format;
use crate::number::print::{self, shortest};
use crate::op::{Form, Output};
use crate::recipe::{self, Recipe, Trace};
use crate::report::text::number;
use crate::tensor::{Product, Tensor, row_major_strides, shape_text};

use super::PreparedVariant;

/// One variant's way to the element.
pub struct Route<'a> {
    pub prepared: &'a PreparedVariant<'a>,
    pub result: &'a Tensor,
    pub reference: Reference,
    /// The recipe that it is known to follow.
    pub recipe: Option<&'a Recipe>,
}

/// The row-major index of the element with these coordinates.
pub fn index(coordinates: &[usize], output: &Output) -> Result<usize> {
    let shape = &output.shape[..];
    if output.is_complex && coordinates.len() < shape.len() {
        return Err(crate::error!("--trace follows one part of a complex number")
            .help("add a last coordinate: 0 for the real part, or 1 for the imaginary one"));
    }
    let is_scalar = shape.is_empty() && coordinates == [0];
    if !is_scalar
        && (coordinates.len() != shape.len()
            || coordinates.iter().zip(shape).any(|(at, length)| at >= length))
    {
        let error = crate::error!(
            "--trace: there is no element {} in a result of shape {}",
            shape_text(coordinates),
            shape_text(shape)
        );
        return Err(error
            .help("give one coordinate for each axis, counting from 0; for a single number, 0"));
    }
    Ok(coordinates.iter().zip(row_major_strides(shape)).map(|(at, stride)| at * stride).sum())
}

/// Sentences on the element's terms, each variant's value, and where recipes part from the first.
pub fn follow(coordinates: &[usize], index: usize, routes: &[Route]) -> Result<Vec<String>> {
    let Some(first) = routes.first() else { return Ok(Vec::new()) };
    let product = |route: &Route| match route.prepared.case.op.form(&route.prepared.inputs) {
        Form::Product(product) => Some(product),
        _ => None,
    };
    let truth = first.reference.rounded.get(index) + first.reference.remainder_at(index);
    let (truth, terms) = match product(first) {
        Some(product) => describe_terms(&product, index)?,
        None => (shortest(truth, Format::F64), String::new()),
    };
    let mut lines =
        vec![format!("Trace of {}: the exact value is {truth}{terms}.", shape_text(coordinates))];
    let graph = first.prepared.case.op.graph(&first.prepared.inputs, Choice::AsWritten);
    if let Some(graph) = graph.filter(|_| product(first).is_none()) {
        lines.extend(graph.steps(index).iter().map(describe_step));
    }
    let mut traces: Vec<(&str, Format, Trace)> = Vec::new();
    for route in routes {
        let (name, value) = (route.prepared.variant.name.as_str(), route.result.get(index));
        let Some(format) = route.result.format() else {
            lines.push(format!("{name} gives {value}."));
            continue;
        };
        let rounded = route.reference.rounded.get(index);
        let ulps = ((value - rounded) - route.reference.remainder_at(index))
            / route.reference.rounded.format().unwrap_or(format).ulp(rounded);
        let bits = print::bits(route.result.bits(index), format.bytes());
        lines.push(format!(
            "{name} gives {} ({bits}), {} ULP from its exact value.",
            shortest(value, format),
            number(ulps)
        ));
        if let (Some(product), Some(recipe)) = (product(route), route.recipe) {
            let trace = recipe::trace(&product, recipe, route.prepared.declared, index)?;
            if trace.result == value {
                traces.push((
                    name,
                    recipe.accumulate.unwrap_or(route.prepared.declared.accumulator()),
                    trace,
                ));
            }
        }
    }
    match &traces[..] {
        [first, others @ ..] if !others.is_empty() => {
            lines.extend(others.iter().map(|other| parting(first, other)))
        }
        _ if routes.len() > 1 => {
            lines.push("Where two results part can be shown only if recipes reproduce both.".into())
        }
        _ => {}
    }
    Ok(lines)
}

fn describe_step(StepTrace { name, values, gain }: &StepTrace) -> String {
    let [least, greatest] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick));
    let held = match values[..] {
        [value] => format!("is {}", shortest(value, Format::F64)),
        _ => {
            let [least, greatest] = [least, greatest].map(|x| number(x.unwrap_or(f64::NAN)));
            format!("has {} values from {least} to {greatest}", values.len())
        }
    };
    match gain.is_finite() {
        true => format!("{name} {held}; 1% more would move the element by {gain:.2}%."),
        false => format!("{name} {held}."),
    }
}

/// The element's exact value to f64's precision, and a clause on its terms' condition.
fn describe_terms(product: &Product, index: usize) -> Result<(String, String)> {
    let (m, k, n) = product.sizes();
    let (one, row, column) = (product.batch(index / (m * n)), index / n % m, index % n);
    let element = Product {
        a: one.a.sliced(0, row..row + 1),
        b: one.b.as_ref().map(|b| b.transposed().sliced(0, column..column + 1).transposed()),
        c: one.c.as_ref().map(|c| c.sliced(0, row..row + 1).sliced(1, column..column + 1)),
        ..one
    };
    let absolute = |tensor: &Tensor| {
        tensor.mapped(Format::F64, &|values| values.iter_mut().for_each(|x| *x = x.abs()))
    };
    let sizes = Product {
        c: element.c.as_ref().map(absolute),
        alpha: element.alpha.abs(),
        beta: element.beta.abs(),
        ..element.map_factors(absolute)
    };
    let (sum, magnitudes) = (
        exact::product(&element, Format::F64)?.rounded.get(0),
        exact::product(&sizes, Format::F64)?.rounded.get(0),
    );
    let condition = number(if magnitudes == 0.0 { 1.0 } else { magnitudes / sum.abs() });
    Ok((
        shortest(sum, Format::F64),
        format!(
            ", from {k} terms whose magnitudes add up to {} (condition number {condition})",
            number(magnitudes)
        ),
    ))
}

fn parting(
    (left_name, left_format, left): &(&str, Format, Trace),
    (right_name, right_format, right): &(&str, Format, Trace),
) -> String {
    let grouping = |name: &str, own: &Trace, other_name: &str, other: &Trace| {
        let step = own.parting(other).grouping?;
        Some((
            own.steps[step].count,
            format!(
                "{name} sums the terms {} on their own, which {other_name} never does",
                own.indices(step)
            ),
        ))
    };
    let groupings = [
        grouping(left_name, left, right_name, right),
        grouping(right_name, right, left_name, left),
    ];
    let grouping =
        groupings.into_iter().flatten().min_by_key(|(count, _)| *count).map(|(_, clause)| clause);
    let value = left.parting(right).value.map(|(mine, theirs)| {
        let shown = |x: f64, format: Format| {
            shortest(x, if format.holds(x) { format } else { Format::F64 })
        };
        let values = [
            shown(left.steps[mine].value, *left_format),
            shown(right.steps[theirs].value, *right_format),
        ];
        format!(
            "their sums of the terms {} are the first to differ: {} against {}",
            left.indices(mine),
            values[0],
            values[1]
        )
    });
    match [grouping, value].into_iter().flatten().collect::<Vec<_>>() {
        clauses if clauses.is_empty() => {
            format!("{left_name} and {right_name} agree in every partial sum.")
        }
        clauses => format!("{left_name} and {right_name} part: {}.", clauses.join("; ")),
    }
}
