//! Sides of different shapes, and the rearrangement that would make them match.

use crate::measure::sides::{Sides, read_text};
use crate::tensor::{Tensor, long_axes, shape_text};

use super::sample;
use super::sample::ValuePairs;

/// The two sides in one shape, if they have one, and both complex if one is. Text cannot show axes
/// of length one.
pub fn aligned(left: &Tensor, right: &Tensor) -> Option<[Tensor; 2]> {
    let (own, other) = (left.value_shape(), right.value_shape());
    let sides = if own == other {
        [left.clone(), right.clone()]
    } else if long_axes(own) != long_axes(other) {
        return None;
    } else if left.last_places().is_some() {
        [left.with_value_shape(other), right.clone()]
    } else {
        right.last_places().map(|_| [left.clone(), right.with_value_shape(own)])?
    };
    let is_complex = left.is_complex() || right.is_complex();
    Some(sides.map(|side| if is_complex { side.to_complex() } else { side }))
}

/// A way to line the sides up: what to call it, and the two sides that it gives.
type Realignment = (String, Tensor, Tensor);

/// The transpose, reshape or slice under which the sides are most alike, and how alike that is.
pub fn suggestion(left: &Tensor, right: &Tensor) -> Option<String> {
    if left.is_complex() || right.is_complex() {
        let are_pairs = left.shape() == right.shape();
        return are_pairs.then(|| "One side is complex, and the other may hold its parts.".into());
    }
    let [left, right] = read_text(left, right);
    let distance = |(_, left, right): &Realignment| {
        let sample = ValuePairs::of(&Sides::between(left, right).packed());
        let is_equal = sample.pairs.iter().all(|[x, y]| x == y);
        if is_equal { 0.0 } else { sample.relative_rms(f64::INFINITY).min(f64::MAX) }
    };
    let attempts = attempts(&left, &right).into_iter().filter(|attempt| !attempt.1.is_empty());
    let ranked = attempts.map(|attempt| (distance(&attempt), attempt));
    let (_, (how, left, right)) = ranked.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let found = super::measured(&Sides::between(&left, &right).compacted(), &[]).0;
    let mismatches = found.nan_mismatches + found.inf_mismatches;
    let outcome = match left.format().or(right.format()) {
        _ if found.differing == 0 => "the values would match exactly".into(),
        Some(format) if found.relative_rms.0 < 0.1 && mismatches == 0 => {
            let bits = sample::agreeing_bits(found.relative_rms.0, format).round();
            format!("the values would match to about {bits} bits")
        }
        _ => "the sizes would agree, but the values still differ".into(),
    };
    Some(format!("With {how}, {outcome}."))
}

fn attempts(left: &Tensor, right: &Tensor) -> Vec<Realignment> {
    let target = shape_text(right.shape());
    let mut attempts = Vec::new();
    if left.len() != right.len() {
        if left.shape().len() == right.shape().len() {
            let common: Vec<usize> =
                left.shape().iter().zip(right.shape()).map(|(a, b)| *a.min(b)).collect();
            let [left, right] = [left, right].map(|side| {
                let slice = |side: Tensor, (axis, &length)| side.sliced(axis, 0..length);
                common.iter().enumerate().fold(side.clone(), slice)
            });
            attempts.push((
                format!("both cut to their first {}", shape_text(&common)),
                left,
                right,
            ));
        }
        return attempts;
    }
    let has_same_axes = long_axes(left.shape()) == long_axes(right.shape());
    for axes in permutations(left.shape(), right.shape(), &[]) {
        let how = match axes.len() {
            2 => "left transposed".into(),
            _ => format!("left transposed to the axis order {}", shape_text(&axes)),
        };
        attempts.push((how, left.permuted(&axes), right.clone()));
    }
    // Sparse storage costs memory for every row, and a reshape may make far more of them.
    if !left.is_vast() && !right.is_vast() {
        let reshape = (format!("left reshaped to {target}"), left.clone(), right.clone());
        attempts.insert(if has_same_axes { 0 } else { attempts.len() }, reshape);
        let reversed =
            |side: &Tensor| side.permuted(&(0..side.shape().len()).rev().collect::<Vec<_>>());
        let how = format!("left reshaped to {target} in column-major (Fortran) order");
        attempts.push((how, reversed(left), reversed(right)));
    }
    attempts
}

/// The first few orders of the axes of `from` that give the shape `to`, each beginning as `chosen`.
fn permutations(from: &[usize], to: &[usize], chosen: &[usize]) -> Vec<Vec<usize>> {
    if from.len() != to.len() || from.len() > 6 {
        return Vec::new();
    }
    let Some(&length) = to.get(chosen.len()) else { return vec![chosen.to_vec()] };
    (0..from.len())
        .filter(|axis| from[*axis] == length && !chosen.contains(axis))
        .flat_map(|axis| permutations(from, to, &[chosen, &[axis]].concat()))
        .take(24)
        .collect()
}
