//! Chooses which differences are worth locating: those that fail, all of them, or the outliers.

use crate::measure::locate::{Marked, SCATTERED, locate_among};
use crate::measure::sides::{Sides, map_ranges};
use crate::measure::tally::Tally;
use crate::measure::words::counted;
use crate::measure::{Diff, Location, Tolerance, general, single};
use crate::tensor::CHUNK;

use super::SIDES;
use super::sample::{ValuePairs, quantile};

/// Two sides, and the pass that was made over their compacted form.
#[derive(Clone, Copy)]
pub struct DiffPass<'a> {
    pub sides: &'a Sides,
    pub compact: &'a Sides,
    pub tally: &'a Tally,
}

/// Where some of the differences sit.
pub struct DifferencePlace {
    pub sentence: String,
    /// Absent where only the start of the tensor was searched.
    pub location: Option<Location>,
    /// The score above which differences were marked, if the rest are far smaller.
    pub outliers_beyond: Option<f64>,
}

impl DifferencePlace {
    pub fn is_patterned(&self) -> bool {
        self.location.as_ref().is_some_and(|location| location.patterned)
    }
}

/// The first choice that shows a pattern, or else the outliers, or else all the differences.
/// `differing` is their count, or zero if they are not to be searched.
pub fn find(
    pass: DiffPass,
    diff: &Diff,
    differing: u64,
    sample: &ValuePairs,
    gate: Option<(Tolerance, u64)>,
) -> Option<DifferencePlace> {
    let all = known(pass, Tolerance::default(), differing, "difference");
    if all.as_ref().is_some_and(DifferencePlace::is_patterned) {
        return all;
    }
    let outliers = outliers(pass, diff, sample);
    let failures = || match gate? {
        (tolerance, count) if tolerance.max_ulp.is_none() && count < diff.differing => {
            known(pass, tolerance, count, "failing element").filter(DifferencePlace::is_patterned)
        }
        _ => None,
    };
    outliers.or_else(failures).or(all)
}

fn sentence(count: u64, noun: &str, place: &str) -> String {
    match count {
        1 => format!("The {noun} is {place}."),
        _ => format!("The {noun}s are {place}."),
    }
}

/// Locates the `count` elements beyond a tolerance.
pub fn known(
    pass: DiffPass,
    tolerance: Tolerance,
    count: u64,
    noun: &str,
) -> Option<DifferencePlace> {
    let sides = pass.sides;
    let share = count as f64 / sides.len() as f64;
    if count == 0 || share == 1.0 {
        return None;
    }
    // If the start has its fair share, scattered, then a second pass over the rest is not worth it.
    let start = leading_shape(&sides.shape);
    let start_len = start.iter().product::<usize>();
    let expected = share * start_len as f64;
    if 8 * start_len < sides.len()
        && pass.compact.support().is_none()
        && expected > 50.0
        && let Some(found) = search(pass, &start, tolerance)
        && !found.patterned
        && (found.marked as f64 / expected - 1.0).abs() < (0.25 * (1.0 - share)).max(0.02)
    {
        let searched = counted(start_len as u64, "element");
        let place = format!("{SCATTERED} (first {searched} searched)");
        let sentence = sentence(count, noun, &place);
        return Some(DifferencePlace { sentence, location: None, outliers_beyond: None });
    }
    let location = search(pass, &pass.sides.shape, tolerance)?;
    let sentence = sentence(count, noun, &location.place);
    Some(DifferencePlace { sentence, location: Some(location), outliers_beyond: None })
}

/// The shape of a tensor's first few tens of thousands of elements.
fn leading_shape(shape: &[usize]) -> Vec<usize> {
    let mut room = CHUNK / 2;
    let mut leading = shape.to_vec();
    for length in leading.iter_mut().rev() {
        *length = room.min(*length).max(1);
        room /= *length;
    }
    leading
}

/// Locates the differences that stand far above a background of small ones.
fn outliers(pass: DiffPass, diff: &Diff, sample: &ValuePairs) -> Option<DifferencePlace> {
    // A low quantile still lies in the background when most of a tensor is broken.
    let noise = quantile(sample.pairs.iter().map(|&pair| sample.score(pair)), 0.1);
    let limit = match noise {
        Some(noise) if noise < 0.01 => (512.0 * noise).min((32.0 * noise).max(0.05)),
        _ => f64::MAX,
    };
    let atol = (limit * sample.scale).min(f64::MAX);
    let has_large = limit < 1.0 && diff.max_abs.0 > 4.0 * atol && diff.max_rel.0 > 4.0 * limit;
    if !has_large {
        let count = diff.nan_mismatches + diff.inf_mismatches;
        let finite = Tolerance::close(f64::INFINITY, 0.0);
        return known(pass, finite, count, "mismatched NaN or infinite value")
            .filter(|_| count < diff.differing);
    }
    let location = search(pass, &pass.sides.shape, Tolerance::close(atol, limit))?;
    // A tail of one distribution is not a separate population.
    let is_apart = location.patterned || diff.max_abs.0 > 64.0 * atol;
    if !is_apart || location.marked == diff.differing {
        return None;
    }
    let verb = if location.marked == 1 { "is" } else { "are" };
    let sentence = format!(
        "{} {verb} far larger than the rest, {}.",
        counted(location.marked, "difference"),
        location.place
    );
    Some(DifferencePlace { sentence, location: Some(location), outliers_beyond: Some(limit) })
}

fn search(pass: DiffPass, shape: &[usize], tolerance: Tolerance) -> Option<Location> {
    let (DiffPass { sides, compact, tally }, bounds) = (pass, tolerance.bounds());
    let packed = if compact.is_in_order() { compact } else { sides };
    let mark = |start: usize, marks: &mut [bool]| {
        let range = start..start + marks.len();
        let parts = match compact.is_in_order() {
            true => tally.parts_reaching(bounds.atol, range),
            false => vec![range],
        };
        for part in parts {
            let marks = &mut marks[part.start - start..part.end - start];
            match packed.piece(part) {
                piece if sides.is_single() => single::mark(&piece, &bounds, marks),
                piece => general::mark(&piece, &bounds, marks),
            }
        }
    };
    let named = [(SIDES[0], &sides.left), (SIDES[1], &sides.right)];
    // What a real part is at those places says nothing of a complex number.
    let named = if sides.imaginary.is_some() { &[] } else { &named[..] };
    let Some(support) = packed.support() else {
        return locate_among(shape, Marked::By(&mark), named);
    };
    let indices = map_ranges(packed.len(), |range| {
        let mut marks = vec![false; range.len()];
        mark(range.start, &mut marks);
        support
            .indices(range)
            .zip(marks)
            .filter_map(|(index, mark)| mark.then_some(index))
            .collect::<Vec<_>>()
    });
    locate_among(shape, Marked::At(&indices.concat()), named)
}
