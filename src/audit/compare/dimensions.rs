//! What the names of axes, and masks, add to a comparison.

use rayon::prelude::*;

use crate::files::{Contents, excerpt};
use crate::measure::Masks;
use crate::measure::words::{counted, listed};
use crate::report::Case;
use crate::tensor::CHUNK;

use super::SIDES;

/// Puts a side's axes in the order of `names`, if it has the same ones in another. Tells if it did.
pub fn reorder(side: &mut Contents, names: &[String]) -> bool {
    let own = &side.labels.dimensions;
    let axes: Vec<usize> =
        names.iter().filter_map(|name| own.iter().position(|it| it == name)).collect();
    let is_order = (0..own.len()).all(|axis| axes.contains(&axis)) && names.len() == own.len();
    if !is_order || axes.is_sorted() || side.tensor.last_places().is_some() {
        return false;
    }
    let labels = &mut side.labels;
    side.tensor = side.tensor.permuted(&axes);
    labels.mask = labels.mask.as_ref().map(|mask| {
        mask.permuted(
            &axes.iter().copied().chain(axes.len()..mask.shape().len()).collect::<Vec<_>>(),
        )
    });
    labels.unlimited = axes.iter().position(|&axis| Some(axis) == labels.unlimited);
    labels.dimensions = names.to_vec();
    true
}

/// The index of the largest difference between two finite values, if it is among the worst.
pub fn largest(case: &Case) -> Option<&[usize]> {
    let mut worst = case.pairs.first()?.diff.worst.iter();
    worst.find(|it| it.left.0.is_finite() && it.right.0.is_finite()).map(|it| &it.index[..])
}

/// Says where the largest difference is, by the names of the axes.
pub fn place(case: &Case, sides: [&Contents; 2]) -> Option<String> {
    let (subject, index) = match largest(case) {
        Some(index) => ("The largest difference", index),
        None => ("One mismatch", &case.pairs.first()?.diff.worst.first()?.index[..]),
    };
    let mut named = sides.iter().rev().map(|side| &side.labels.dimensions);
    let names = named.find(|names| !names.is_empty() && names.len() == index.len())?;
    let part = |(axis, (name, at)): (usize, (&String, &usize))| match name.as_str() {
        "" => format!("{at} along axis {axis}"),
        name => format!("{} {at}", excerpt(name)),
    };
    let parts: Vec<String> = names.iter().zip(index).enumerate().map(part).collect();
    Some(format!("{subject} is at {}, counted from 0.", listed(&parts)))
}

/// Counts the masked elements. A side that can have no mask has NaN in place of one.
pub fn masks(sides: [&Contents; 2]) -> Masks {
    let [left, right] = sides.map(|side| &side.tensor);
    // A mask that is set nowhere is one element, repeated.
    let is_set = |side: &&Contents| {
        side.labels.mask.as_ref().is_some_and(|mask| {
            mask.is_paged()
                || mask.strides().is_some_and(|all| all.iter().any(|&step| step > 0))
                || !mask.is_empty() && mask.get(0) != 0.0
        })
    };
    // Beside complex numbers, a real side's masked elements are compared as the NaNs that they hold.
    let is_mixed = left.is_complex() != right.is_complex();
    if is_mixed || !sides.iter().any(is_set) || crate::measure::aligned(left, right).is_none() {
        return Masks::default();
    }
    let count = |piece: usize| {
        let (start, length) = (piece * CHUNK, CHUNK.min(left.len() - piece * CHUNK));
        let is_nan = |side: &Contents| {
            let mut values = vec![0.0; length];
            side.tensor.read_f64(start, &mut values);
            values.into_iter().map(|x| u8::from(x.is_nan())).collect::<Vec<u8>>()
        };
        let flags = sides.map(|side| match &side.labels.mask {
            Some(mask) => mask.read_bytes(start, length).into_owned(),
            None => is_nan(side),
        });
        let pairs = || flags[0].iter().zip(&flags[1]).map(|(&a, &b)| [a != 0, b != 0]);
        let mut found =
            Masks { both: pairs().filter(|it| it[0] & it[1]).count() as u64, ..Masks::default() };
        for side in (0..2).filter(|&side| sides[side].labels.mask.is_some() && flags[0] != flags[1])
        {
            for (pair, other) in pairs().zip(is_nan(sides[1 - side])) {
                let is_lone = pair[side] && !pair[1 - side];
                found.lone[side] += u64::from(is_lone);
                found.against_nan[side] += u64::from(is_lone && other != 0);
            }
        }
        found
    };
    let sum = |a: Masks, b: Masks| Masks {
        both: a.both + b.both,
        lone: [0, 1].map(|side| a.lone[side] + b.lone[side]),
        against_nan: [0, 1].map(|side| a.against_nan[side] + b.against_nan[side]),
    };
    let Masks { both, lone, against_nan } =
        (0..left.len().div_ceil(CHUNK)).into_par_iter().map(count).reduce(Masks::default, sum);
    let numbers = |parts: u64| parts >> u8::from(left.is_complex());
    Masks { both: numbers(both), lone: lone.map(numbers), against_nan: against_nan.map(numbers) }
}

/// A finding for each side that masks what the other does not.
pub fn mask_findings(masks: Masks) -> Vec<String> {
    let sentence = |side: usize| {
        let elements = counted(masks.lone[side], "element");
        format!("Only {} masks {elements}.", SIDES[side])
    };
    (0..2).filter(|&side| masks.lone[side] > 0).map(sentence).collect()
}
