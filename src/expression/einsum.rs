//! Einstein summation, as moves around matrix products.

use crate::bail;
use crate::error::Result;

use super::builder::Builder;
use super::definition::Arguments;
use super::value::Value;

/// A tensor with a label for each axis. The axes of `...` are labelled by their distance from its end.
type Labelled = (Value, Vec<char>);

pub fn einsum(builder: &mut Builder, arguments: &Arguments) -> Result<Value> {
    let equation: String = arguments["equation"].text()?.split_whitespace().collect();
    let (terms, wanted) = equation
        .split_once("->")
        .map_or((&*equation, None), |(terms, wanted)| (terms, Some(wanted)));
    let operands: Vec<&Value> =
        ["a", "b", "c", "d"].iter().filter_map(|name| arguments[name].given()).collect();
    if terms.split(',').count() != operands.len()
        || equation.contains(|c: char| !c.is_ascii_alphabetic() && !",.->".contains(c))
    {
        bail!("\"{equation}\" is not an equation for {} operands", operands.len());
    }
    let labels = |term: &str, unnamed: usize| -> Vec<char> {
        term.replace(
            "...",
            &(0..unnamed as u8).rev().map(|at| char::from(128 + at)).collect::<String>(),
        )
        .chars()
        .collect()
    };
    let (mut factors, mut most_unnamed) = (Vec::<Labelled>::new(), 0);
    for (term, operand) in terms.split(',').zip(operands) {
        let rank = builder.shape(operand)?.len();
        let unnamed = rank.saturating_sub(term.replace("...", "").len());
        let own = labels(term, unnamed);
        if own.len() != rank || !are_distinct(&own) {
            bail!("\"{term}\" does not name each of {rank} axes once");
        }
        most_unnamed = most_unnamed.max(unnamed);
        factors.push((operand.clone(), own));
    }
    let all: Vec<char> = factors.iter().flat_map(|factor| factor.1.clone()).collect();
    let mut once: Vec<char> =
        terms.chars().filter(|&c| c.is_alphabetic() && terms.matches(c).count() == 1).collect();
    once.sort_unstable();
    let wanted = wanted.map_or_else(
        || [labels("...", most_unnamed), once].concat(),
        |term| labels(term, most_unnamed),
    );
    if !are_distinct(&wanted) || wanted.iter().any(|label| !all.contains(label)) {
        bail!("the result of \"{equation}\" must name the operands' axes, each at most once");
    }
    let mut so_far = factors.remove(0);
    while !factors.is_empty() {
        let next = factors.remove(0);
        let mut kept = wanted.clone();
        for label in factors.iter().flat_map(|factor| &factor.1) {
            kept.extend(Some(*label).filter(|label| !kept.contains(label)));
        }
        kept.retain(|label| so_far.1.contains(label) || next.1.contains(label));
        so_far = (contracted(builder, [so_far, next], &kept)?, kept);
    }
    let summed = summed_except(builder, so_far, &wanted)?;
    arranged(builder, &summed, &wanted)
}

fn are_distinct(labels: &[char]) -> bool {
    labels
        .iter()
        .enumerate()
        .all(|(at, label)| !labels[..at].contains(label) && !".->".contains(*label))
}

fn summed_except(builder: &mut Builder, (x, labels): Labelled, kept: &[char]) -> Result<Labelled> {
    let axes: Vec<usize> = (0..labels.len()).filter(|&at| !kept.contains(&labels[at])).collect();
    let x = if axes.is_empty() { x } else { builder.call("sum", &[x, axes[..].into()])? };
    Ok((x, labels.into_iter().filter(|label| kept.contains(label)).collect()))
}

/// A tensor with an axis for each of `order`, which includes its own labels. The rest have length 1.
fn arranged(builder: &mut Builder, (x, labels): &Labelled, order: &[char]) -> Result<Value> {
    let (shape, places) =
        (builder.shape(x)?, order.iter().map(|label| labels.iter().position(|own| own == label)));
    let x = builder.permute(x, &places.clone().flatten().collect::<Vec<_>>())?;
    builder
        .reshape(&x, &places.map(|place| place.map_or(1, |axis| shape[axis])).collect::<Vec<_>>())
}

/// One batched product whose elements already lie in the order of `kept`, so that it is judged as
/// any other: the columns are the last axes that only one factor has, and the rows those before
/// them that only the other has.
fn contracted(
    builder: &mut Builder,
    [mut a, mut b]: [Labelled; 2],
    kept: &[char],
) -> Result<Value> {
    if kept.last().is_some_and(|last| !b.1.contains(last)) {
        std::mem::swap(&mut a, &mut b);
    }
    let a = summed_except(builder, a, &[kept, &b.1].concat())?;
    let b = summed_except(builder, b, &[kept, &a.1].concat())?;
    let terms: Vec<char> = a.1.iter().copied().filter(|label| !kept.contains(label)).collect();
    let before = |end: usize, other: &Labelled| {
        end - kept[..end].iter().rev().take_while(|label| !other.1.contains(label)).count()
    };
    let columns = before(kept.len(), &a);
    let rows = before(columns, &b);
    let mut factor = |x: &Labelled, sides: [&[char]; 2]| -> Result<(Value, Vec<usize>)> {
        let x = arranged(builder, x, &[&kept[..rows], sides[0], sides[1]].concat())?;
        let (shape, middle) = (builder.shape(&x)?, rows + sides[0].len());
        let matrix = [&shape[rows..middle], &shape[middle..]].map(|side| side.iter().product());
        Ok((builder.reshape(&x, &[&shape[..rows], &matrix].concat())?, shape))
    };
    let (left, left_shape) = factor(&a, [&kept[rows..columns], &terms])?;
    let (right, right_shape) = factor(&b, [&terms, &kept[columns..]])?;
    if left_shape[columns..] != right_shape[rows..rows + terms.len()] {
        bail!("shape mismatch: the axes that are summed have other lengths in each operand");
    }
    let product = builder.product(&left, &right, false)?;
    let shape = [
        &builder.shape(&product)?[..rows],
        &left_shape[rows..columns],
        &right_shape[rows + terms.len()..],
    ]
    .concat();
    builder.reshape(&product, &shape)
}
