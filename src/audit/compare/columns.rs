//! Makes the columns of two tables meet by name.

use std::collections::HashMap;

use crate::files::{ColumnNames, Contents, TextLine, excerpt};
use crate::report::text::list;
use crate::tensor::Tensor;

use super::labels::Remarks;

/// Cuts the sides, and the other runs, to the columns that both name, in the right side's order.
/// The headers that were used are taken out of the labels.
pub fn meet<'a>(
    [left, right]: [&mut Contents; 2],
    others: impl Iterator<Item = &'a mut Contents>,
    remarks: &mut Remarks,
) {
    let (common, own) = (shared_headers(left, right), unlike_headers(left, right));
    let mut order = common.last().cloned();
    if let Some([at_left, at_right]) = own {
        let [from, to] = [(&mut *left, at_left), (&mut *right, at_right)]
            .map(|(side, at)| side.labels.lines.remove(at).header.expect("it was chosen").names);
        let (in_left, in_right): (Vec<usize>, Vec<usize>) = pairs(&from, &to).into_iter().unzip();
        if in_left.is_empty() {
            let [from, to] = [&from, &to].map(|names| quoted(names.iter()));
            remarks.findings.push(format!(
                "The columns have other names, {from} in left and {to} in right, so they were \
                 compared by position. If they are the same columns, give --skip-rows N."
            ));
        } else {
            for (side, names, kept) in [("left", &from, &in_left), ("right", &to, &in_right)] {
                let mut lone: Vec<Option<&String>> = names.iter().map(Some).collect();
                kept.iter().for_each(|&column| lone[column] = None);
                if kept.len() < names.len() {
                    let lone = quoted(lone.into_iter().flatten());
                    remarks.findings.push(format!("Columns that only {side} has: {lone}."));
                }
            }
            left.tensor = columns(&left.tensor, from.len(), &in_left);
            right.tensor = columns(&right.tensor, to.len(), &in_right);
            let names: Vec<String> = in_right.iter().map(|&column| to[column].clone()).collect();
            let shown = quoted(names.iter());
            remarks.notes.push(format!("The columns met by name, in the order {shown}."));
            order = Some(names);
        }
    }
    for side in [left, right] {
        let is_common = |header: &ColumnNames| common.contains(&header.names);
        side.labels.lines.retain(|line| !line.header.as_ref().is_some_and(is_common));
    }
    let Some(order) = order else { return };
    others.for_each(|other| reorder(other, &order));
}

fn reorder(reference: &mut Contents, order: &[String]) {
    let found = |(_, header): (usize, &ColumnNames)| {
        let kept: Vec<usize> = pairs(&header.names, order).iter().map(|pair| pair.0).collect();
        (kept.len() == order.len()).then(|| columns(&reference.tensor, header.names.len(), &kept))
    };
    let reordered = headers(&reference.labels.lines).find_map(found);
    reference.tensor = reordered.unwrap_or(reference.tensor.clone());
}

fn headers(lines: &[TextLine]) -> impl Iterator<Item = (usize, &ColumnNames)> {
    lines.iter().enumerate().filter_map(|(at, line)| Some((at, line.header.as_ref()?)))
}

fn has(side: &Contents, header: &ColumnNames) -> bool {
    headers(&side.labels.lines).any(|(_, other)| other.names == header.names)
}

fn shared_headers(left: &Contents, right: &Contents) -> Vec<Vec<String>> {
    let shared = headers(&left.labels.lines).filter(|(_, header)| has(right, header));
    shared.map(|(_, header)| header.names.clone()).collect()
}

/// The most alike of the lines, one from each side, that name the columns in different ways.
fn unlike_headers(left: &Contents, right: &Contents) -> Option<[usize; 2]> {
    let [own_left, own_right] = [(left, right), (right, left)].map(|(side, other)| {
        let last = headers(&side.labels.lines).last().map(|(at, _)| at);
        let own = headers(&side.labels.lines).filter(|(_, header)| !has(other, header));
        own.map(|(at, header)| (at, header, Some(at) == last)).collect::<Vec<_>>()
    });
    let both = own_left.iter().flat_map(|a| own_right.iter().map(move |b| (a, b)));
    let credible = both.filter_map(|(&(at_a, a, a_is_last), &(at_b, b, b_is_last))| {
        let shared = pairs(&a.names, &b.names).len();
        let is_reordered = shared == a.names.len() && shared == b.names.len();
        (is_reordered || a.is_certain && b.is_certain || shared > 0 && a_is_last && b_is_last)
            .then_some((shared, [at_a, at_b]))
    });
    credible.max().map(|(_, lines)| lines)
}

/// The positions in both lists of each name that they share, in the order of the second. Case counts
/// only where it tells two columns apart, and names that repeat meet in turn.
fn pairs(from: &[String], to: &[String]) -> Vec<(usize, usize)> {
    let by = |key: fn(&str) -> String| {
        let mut places = HashMap::<String, Vec<usize>>::new();
        from.iter()
            .enumerate()
            .rev()
            .for_each(|(at, it)| places.entry(key(it)).or_default().push(at));
        let place = |(at, name): (usize, &String)| Some((places.get_mut(&key(name))?.pop()?, at));
        to.iter().enumerate().filter_map(place).collect::<Vec<_>>()
    };
    let (exact, folded) = (by(str::to_string), by(str::to_lowercase));
    if folded.len() > exact.len() { folded } else { exact }
}

fn quoted<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: Vec<String> = names.map(|name| format!("`{}`", excerpt(name))).collect();
    list(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Some columns of a table of this width. One row or one column has one axis, as when it is read.
fn columns(table: &Tensor, width: usize, kept: &[usize]) -> Tensor {
    fn picked<T: Copy>(all: &[T], size: usize, width: usize, kept: &[usize]) -> Vec<T> {
        let mut picked = Vec::with_capacity(all.len() / width * kept.len());
        for row in all.chunks(size * width) {
            kept.iter().for_each(|column| picked.extend(&row[column * size..][..size]));
        }
        picked
    }
    if kept.iter().copied().eq(0..width) {
        return table.clone();
    }
    let parts = 1 + usize::from(table.is_complex());
    let mut shape = match [table.len() / parts / width, kept.len()] {
        [1, length] | [length, 1] => vec![length],
        shape => shape.to_vec(),
    };
    shape.extend(table.is_complex().then_some(parts));
    let size = parts * table.dtype().bytes();
    let bytes = picked(&table.read_bytes(0, table.len()), size, width, kept);
    let tensor = Tensor::from_stored(&shape, table.dtype(), bytes).with_complex(table.is_complex());
    match table.last_places() {
        Some(places) => tensor.printed(picked(places.stored(), parts, width, kept)),
        None => tensor,
    }
}
