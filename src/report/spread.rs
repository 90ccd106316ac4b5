//! What every renderer says of a comparison with sound runs, along an axis, or of logits.

use crate::measure::{Comparison, SoundSpread, SpreadReading, SpreadStanding};

use super::outline::{TableRows, rows};
use super::text::{compact, count, list, number};
use super::{Case, Report};

impl Report {
    /// The case that leaves the spread of the sound runs at the earliest step, and of those the first.
    pub(super) fn first_to_leave(&self) -> Option<&Case> {
        let step = |case: &&Case| case.spread().and_then(|it| it.along.as_ref()?.first);
        let leaving = self.cases.iter().filter(|case| case.leaves_spread());
        leaving.min_by_key(|case| step(case).unwrap_or(usize::MAX))
    }

    /// Of several tensors with sound runs, the first that leaves their spread.
    pub(super) fn spread_sentences(&self) -> Vec<String> {
        let judged: Vec<&Case> = self.cases.iter().filter(|case| case.has_sound_runs()).collect();
        if judged.is_empty() || self.cases.len() == 1 {
            return Vec::new();
        }
        let names = |is_chosen: fn(&Case) -> bool| -> Vec<&str> {
            judged.iter().filter(|case| is_chosen(case)).map(|case| &*case.name).collect()
        };
        let (leaving, all) = (names(Case::leaves_spread).len(), count(judged.len(), "tensor"));
        let answer = match self.first_to_leave() {
            Some(case) => {
                let along = case.spread().and_then(|spread| spread.along.as_ref());
                let step = along.and_then(|it| Some(format!(", at {} {}", it.name, it.first?)));
                format!(
                    "The first to leave the spread of the sound runs is {}{}. In all, {leaving} of \
                     {all} {}.",
                    case.name,
                    step.unwrap_or_default(),
                    if leaving == 1 { "does" } else { "do" }
                )
            }
            None => format!("None of {all} leaves the spread of the sound runs."),
        };
        let saturated =
            names(|case| case.spread().is_some_and(|it| it.standing == SpreadStanding::Saturated));
        let saturated = (!saturated.is_empty())
            .then(|| format!("The sound runs are too far apart to check {}.", list(&saturated)));
        [answer].into_iter().chain(saturated).collect()
    }
}

impl Case {
    fn comparison(&self) -> Option<&Comparison> {
        self.pairs.first()?.comparison.as_ref()
    }

    /// Its difference against sound runs or along an axis, if that was asked for.
    pub(crate) fn spread(&self) -> Option<&SoundSpread> {
        self.comparison()?.spread.as_ref()
    }

    /// Whether it was compared with `--sound`, and so has a verdict.
    pub(super) fn has_sound_runs(&self) -> bool {
        self.spread().is_some() && !self.variants.iter().all(|it| it.diagnosis.verdict.is_none())
    }

    pub(super) fn leaves_spread(&self) -> bool {
        self.spread().is_some_and(|spread| spread.runs > 0 && spread.standing.leaves())
    }

    /// The difference beside the sound runs': at a few steps, with those around the deciding one.
    pub(super) fn spread_rows(&self) -> TableRows {
        const SHOWN: usize = 6;
        let Some(spread) = self.spread() else { return TableRows::new() };
        let (name, readings) = match &spread.along {
            Some(along) => (&*along.name, &along.readings[..]),
            None => ("", std::slice::from_ref(&spread.deciding)),
        };
        let is_shown = |(at, reading): &(usize, &SpreadReading)| {
            at.is_multiple_of(readings.len().div_ceil(SHOWN))
                || at + 1 == readings.len()
                || (reading.step..=reading.step + 1).contains(&spread.deciding.step)
        };
        let width = if spread.runs == 0 { 2 } else { 6 };
        let row = |(_, it): (usize, &SpreadReading)| {
            let step = if name.is_empty() { "all".into() } else { it.step.to_string() };
            let figures = [it.rms, it.nearest, it.furthest, it.limit].map(|size| number(size.0));
            let remark = match it.standing {
                SpreadStanding::Within => "",
                SpreadStanding::Saturated => "saturated",
                SpreadStanding::Doubtful | SpreadStanding::Beyond => "beyond",
            };
            [step].into_iter().chain(figures).chain([remark.into()]).take(width).collect()
        };
        let header = [name, "rms difference", "nearest sound run", "furthest", "limit", ""];
        rows(&header[..width], readings.iter().enumerate().filter(is_shown).map(row))
    }

    /// The first rows of logits in which the top choice flips.
    pub(super) fn flip_rows(&self) -> TableRows {
        const SHOWN: usize = 8;
        let logits = self.comparison().and_then(|found| found.logits.as_ref());
        let body = logits.iter().flat_map(|it| &it.listed).take(SHOWN).map(|flip| {
            let remark = if flip.within_noise { "within noise" } else { "beyond noise" };
            let [left, right] = [flip.left, flip.right].map(|choice| choice.to_string());
            let [margin, noise] = [flip.margin, flip.noise].map(|size| number(size.0));
            vec![compact(&flip.row), left, right, margin, noise, remark.into()]
        });
        rows(
            &["flip in row", "left's choice", "right's", "margin", "noise", ""],
            body.collect::<Vec<_>>(),
        )
    }
}
