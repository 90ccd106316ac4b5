//! The verdict that sound runs give the left side, and the difference along an axis.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use crate::diagnose::{Basis, Diagnosis, Verdict};
use crate::error::Result;
use crate::files::Contents;
use crate::measure::{self, Logits, SoundSpread, SpreadStanding};
use crate::report::text::{count, number};
use crate::report::{Case, Report};
use crate::tensor::{Tensor, shape_text};
use crate::{bail, error};

use super::Criteria;

/// The axis to follow a difference along.
#[derive(Debug, Clone)]
pub enum StepAxis {
    /// Counted from the last if it is negative.
    Position(isize),
    /// The name of a dimension.
    Name(String),
}

impl FromStr for StepAxis {
    type Err = Infallible;

    fn from_str(text: &str) -> std::result::Result<Self, Infallible> {
        Ok(text.parse().map_or_else(|_| Self::Name(text.into()), Self::Position))
    }
}

impl fmt::Display for StepAxis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Position(axis) => axis.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// The position and the name of the axis to follow in a tensor of this rank, if it has one. Sound
/// runs are followed along a file's unlimited dimension unless another is asked for.
fn axis(criteria: &Criteria, sides: [&Contents; 2], rank: usize) -> Option<(usize, String)> {
    let labels = || sides.iter().rev().map(|side| &side.labels);
    let axis = match &criteria.along {
        Some(StepAxis::Position(axis @ 0..)) => axis.unsigned_abs(),
        Some(StepAxis::Position(axis)) => rank.checked_add_signed(*axis)?,
        Some(StepAxis::Name(name)) => {
            labels().find_map(|it| it.dimensions.iter().position(|own| own == name))?
        }
        None if criteria.sound.is_empty() => return None,
        None => labels().find_map(|it| it.unlimited)?,
    };
    let name = labels().find_map(|it| it.dimensions.get(axis).filter(|name| !name.is_empty()));
    (axis < rank).then(|| (axis, name.map_or("step".into(), |name| format!("{name} index"))))
}

/// Adds to the case of two tensors what the sound runs, the axis and the logits tell.
pub fn judge(
    case: &mut Case,
    sides: [&Contents; 2],
    sound: &[(String, Contents)],
    criteria: &Criteria,
) -> Result<()> {
    let is_judged = !criteria.sound.is_empty();
    let is_asked = case.checked && (is_judged || criteria.along.is_some() || criteria.logits);
    let found = case.pairs.first_mut().and_then(|pair| pair.comparison.as_mut());
    let Some(found) = found.filter(|_| is_asked) else { return Ok(()) };
    let [left, right] = measure::aligned(&sides[0].tensor, &sides[1].tensor).expect("they met");
    right.require_dense()?;
    let shaped = |(place, run): &(String, Contents)| -> Result<Tensor> {
        let Some([own, _]) = measure::aligned(&run.tensor, &right) else {
            let [own, theirs] =
                [&run.tensor, &right].map(|tensor| shape_text(tensor.value_shape()));
            bail!("the sound run {place} has the shape {own}, but the two sides have {theirs}");
        };
        if own.len() != right.len() {
            bail!("the sound run {place} is complex, but the two sides are real");
        }
        Ok(own.reshaped(right.shape()).with_complex(false))
    };
    let sound = sound.iter().map(shaped).collect::<Result<Vec<_>>>()?;
    let (axis, is_real) = (axis(criteria, sides, right.value_shape().len()), !right.is_complex());
    // The spread is norm-wise, and so the same over parts as over moduli.
    let [left, right] = [left, right].map(|side| side.with_complex(false));
    if criteria.logits && is_real && right.format().is_some() && right.shape().last() > Some(&1) {
        let logits = Logits::of([&left, &right], &sound);
        found.findings.splice(0..0, logits.sentences());
        found.logits = Some(logits);
    }
    if !is_judged && axis.is_none() {
        return Ok(());
    }
    let spread = found.spread.insert(SoundSpread::of([&left, &right], &sound, axis)).clone();
    if !is_judged {
        let first = spread.along.and_then(|along| Some((along.name, along.first?)));
        case.summary.extend(first.map(|(name, step)| format!(" They part at {name} {step}.")));
        return Ok(());
    }
    let diagnosis = diagnosis(&spread, case.pairs[0].diff.differing == 0);
    let cause = diagnosis.cause.as_ref().map_or("", |cause| &cause.summary);
    case.summary = match diagnosis.verdict {
        Some(Verdict::Rounding) => format!("rounding only: {cause}."),
        Some(Verdict::Wrong) => format!("left is wrong: {cause}."),
        _ => format!("undecided: {cause}."),
    };
    if criteria.tolerance.is_none() {
        case.findings.clear();
    }
    case.notes.extend(spread.along.and_then(|along| {
        let (name, horizon) = (along.name, along.horizon?);
        Some(format!(
            "From {name} {horizon} on, the sound runs are as far apart as unrelated ones, so only \
             a blow-up would show there."
        ))
    }));
    let left = &mut case.variants[0];
    left.passed = diagnosis.verdict == Some(Verdict::Rounding);
    left.diagnosis = diagnosis;
    if !case.findings.is_empty() {
        case.summary += " The tolerance is broken.";
    }
    case.passed = left.passed && case.findings.is_empty();
    Ok(())
}

fn diagnosis(spread: &SoundSpread, is_equal: bool) -> Diagnosis {
    let (runs, reading) = (count(spread.runs, "sound run"), &spread.deciding);
    let place = spread.along.as_ref().map(|along| format!(" at {} {}", along.name, reading.step));
    let place = place.unwrap_or_default();
    let size = match (reading.rms.0, reading.furthest.0) {
        (f64::INFINITY, _) => "with a NaN or an infinity on one side only".into(),
        (rms, 0.0) => format!("with an rms difference of {} where they have none", number(rms)),
        (rms, furthest) => format!("with {} times their difference", number(rms / furthest)),
    };
    let leaves = format!("it leaves the spread of {runs}{place}, {size}");
    let (verdict, cause, next_step) = match spread.standing {
        _ if is_equal => (Verdict::Rounding, "left equals right".into(), None),
        _ if spread.runs == 0 => (
            Verdict::Undecided,
            "no sound run has this tensor".into(),
            Some("save it in the sound runs too."),
        ),
        SpreadStanding::Within => {
            (Verdict::Rounding, format!("left stays within the spread of {runs}"), None)
        }
        SpreadStanding::Saturated => (
            Verdict::Undecided,
            "the sound runs are as far from right as an unrelated result would be".into(),
            Some("save earlier steps, before the runs have drifted apart, and give --along."),
        ),
        SpreadStanding::Doubtful => (
            Verdict::Undecided,
            leaves,
            Some("give three sound runs that differ from right, such as from perturbed starts."),
        ),
        SpreadStanding::Beyond => (Verdict::Wrong, leaves, None),
    };
    Diagnosis {
        verdict: Some(verdict),
        cause: Some(cause.into()),
        basis: Some(Basis::Statistical),
        next_step: next_step.map(Into::into),
        ..Diagnosis::default()
    }
}

/// Late snapshots of a chaotic run, and residuals that are all noise, can show nothing. They count
/// as not checked, and fail nothing, where another tensor has shown a difference to be rounding.
pub fn excuse_saturated(cases: &mut [Case]) {
    let stands = |case: &Case, standing| {
        case.spread().is_some_and(|it| it.runs > 0 && it.standing == standing)
            && case.pairs[0].diff.differing > 0
    };
    if cases.iter().any(|case| stands(case, SpreadStanding::Within)) {
        for case in cases.iter_mut().filter(|case| stands(case, SpreadStanding::Saturated)) {
            (case.checked, case.variants[0].passed) = (false, true);
            case.passed = case.findings.is_empty();
        }
    }
}

/// Refuses `--along` and `--logits` where tensors were compared and none had the axis for them.
pub fn refuse_unapplied(report: &Report, criteria: &Criteria) -> Result<()> {
    let measured = report.cases.iter().flat_map(|case| &case.pairs).filter(|it| it.diff.count > 0);
    let found: Vec<_> = measured.flat_map(|pair| &pair.comparison).collect();
    let is_followed = found.iter().flat_map(|it| &it.spread).any(|it| it.along.is_some());
    if let Some(along) = criteria.along.as_ref().filter(|_| !found.is_empty() && !is_followed) {
        return Err(error!("--along {along} has no effect, since no tensor has that axis")
            .help("axes count from 0, or back from -1; only HDF5 and NetCDF files name them"));
    }
    if criteria.logits && !found.is_empty() && found.iter().all(|it| it.logits.is_none()) {
        bail!("--logits has no effect, since no tensor has rows of several floating-point values");
    }
    Ok(())
}
