//! Where, along a sequence of tensors, the difference rises at a stroke.

use crate::number::Real;
use crate::report::Case;

/// Sound models vary about fourfold from one tensor to the next, and twice that now and then. So a
/// rise of `FAINT` is marked only if it is the largest, and one of `CLEAR` always.
const FAINT: f64 = 8.0;
const CLEAR: f64 = 16.0;

/// A rise is measured from the higher of this many tensors, since two kinds often alternate.
const JUST_BEFORE: usize = 2;

/// A peak that falls back at once must clear this many, or it may recur in every block of a model.
const BLOCK: usize = 16;

/// How many times the rises around it a rise must be, not to be steady growth.
const ABOVE_TREND: f64 = 4.0;

/// One tensor's relative difference, and the machine epsilon of its coarser side.
#[derive(Clone, Copy)]
struct Level {
    relative: f64,
    epsilon: f64,
}

/// Notes each tensor at which the difference jumps.
pub fn mark(cases: &mut [Case]) {
    let level = |case: &Case| {
        let diff = &case.pairs[0].diff;
        let is_finite = diff.nan_mismatches + diff.inf_mismatches == 0;
        let formats = case.variants.iter().filter_map(|variant| variant.output?.format());
        Level {
            relative: if is_finite { diff.relative_rms.0 } else { f64::INFINITY },
            epsilon: formats.map(|format| format.epsilon()).fold(1e-18, f64::max),
        }
    };
    let mut measured: Vec<&mut Case> =
        cases.iter_mut().filter(|case| case.checked && !case.pairs.is_empty()).collect();
    let levels: Vec<Level> = measured.iter().map(|case| level(case)).collect();
    for (index, rise) in jumps(&levels) {
        let case = &mut measured[index];
        case.notes.push("The difference jumps at this tensor.".into());
        case.pairs[0].comparison.iter_mut().for_each(|found| found.jump = Some(Real(rise)));
    }
}

/// The position of each jump, and how many times the tensors just before it it is.
fn jumps(all: &[Level]) -> Vec<(usize, f64)> {
    // Equal tensors, such as weights among activations, say nothing of how the difference grows.
    let (positions, levels): (Vec<usize>, Vec<Level>) =
        all.iter().enumerate().filter(|(at, level)| *at == 0 || level.relative > 0.0).unzip();
    let highest = |at: usize, span: usize| {
        levels[at.saturating_sub(span)..at].iter().map(|level| level.relative).fold(0.0, f64::max)
    };
    // From no difference at all to a few roundings is no rise.
    let over = |at: usize, base: f64, roundings: f64| {
        (levels[at].relative / base.max(roundings * levels[at].epsilon)).max(0.0)
    };
    let trend = |at: usize| {
        let around = (at.saturating_sub(2).max(1)..levels.len().min(at + 3)).filter(|&it| it != at);
        let mut rises: Vec<f64> =
            around.map(|it| over(it, highest(it, JUST_BEFORE), 0.25)).collect();
        rises.sort_by(f64::total_cmp);
        rises.get(rises.len() / 2).copied().unwrap_or(1.0)
    };
    let rise = |at: usize| {
        let base = highest(at, JUST_BEFORE);
        let lasts = at + 1 < levels.len() && over(at + 1, base, 2.0) >= FAINT / 2.0;
        let is_new = levels[at].relative > 2.0 * highest(at, BLOCK);
        let rise = over(at, base, 2.0);
        ((lasts || is_new) && rise >= ABOVE_TREND * trend(at)).then_some((positions[at], rise))
    };
    let mut rises: Vec<(usize, f64)> = (1..levels.len()).filter_map(rise).collect();
    let bar = rises.iter().map(|rise| rise.1).fold(FAINT, f64::max).min(CLEAR);
    rises.retain(|rise| rise.1 >= bar);
    rises
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marked(relatives: &[f64]) -> Vec<usize> {
        let level = |&relative| Level { relative, epsilon: f32::EPSILON.into() };
        jumps(&relatives.iter().map(level).collect::<Vec<_>>()).iter().map(|jump| jump.0).collect()
    }

    #[test]
    fn a_jump_is_measured_from_the_tensors_just_before_it() {
        assert_eq!(marked(&[1e-4, 2e-4, 4e-4, 1.3e-3, 6e-4, 4e-4, 9e-3, 1e-2]), [6]);
        assert_eq!(marked(&[0.5, 1e-4, 1e-4, 1e-4, 0.1, 0.1]), [4]);
        assert_eq!(marked(&[1e-6, 1e-6, 1e-6, 1e-4, 1e-2, 1e-2, 1e-2]), [3, 4]);
        assert_eq!(marked(&[0.0, 0.0, 1e-3, 2e-3, 3e-3]), [2]);
        assert_eq!(marked(&[1e-6, 1e-6, f64::INFINITY, f64::INFINITY]), [2]);
        assert_eq!(marked(&[1e-4, 1e-4, 8.1e-4, 8e-4]), [2]);
        assert_eq!(marked(&[1e-4, 1e-4, 7.9e-4, 8e-4]), [0; 0]);
    }

    #[test]
    fn steady_growth_and_recurring_peaks_are_no_jumps() {
        for factor in [2f64, 10.0, 40.0] {
            let growth = (0..12).map(|step| (1e-7 * factor.powi(step)).min(1.0));
            assert_eq!(marked(&growth.collect::<Vec<_>>()), [0; 0], "{factor}");
        }
        assert_eq!(marked(&[0.0, 0.0, 1e-7, 9e-7]), [0; 0]);
        assert_eq!(marked(&[1e-3, 0.0, 0.0, 0.0, 1e-3, 0.0, 2e-3]), [0; 0]);
        assert_eq!(marked(&[1e-3, 1e-5, 1e-5, 1e-5].repeat(5)), [0; 0]);
    }
}
