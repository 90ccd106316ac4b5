//! The report as one page that needs no other file and no script. The templates escape all text.

mod band;
mod chart;
mod drawing;
mod tree;

use std::io::{self, Write};

use askama::Template;
use indexmap::IndexMap;

use crate::measure::words::{capitalised, counted, grouped};
use crate::tensor::shape_text;

use super::outline::TableRows;
use super::text::printable;
use super::{Case, Report, SweepSummary, Variant};

use drawing::Drawing;

/// The most cases that get charts, and the most that get a line, unless `verbose`.
const CHARTED: usize = 100;
const LISTED: usize = 1000;

#[derive(Template)]
#[template(path = "page.html", config = "src/report/html/askama.toml")]
struct HtmlPage<'a> {
    report: &'a Report,
    /// How many results have each verdict or status.
    outcomes: Vec<(String, String)>,
    /// The difference along the tensors of a comparison.
    band: Option<Figure>,
    sweeps: Vec<SweepView<'a>>,
    /// The cases that get a line, of which the first `cards.len()` get a card too.
    listed: Vec<&'a Case>,
    cards: Vec<Card<'a>>,
    /// What was left out, in a sentence.
    omitted: Option<String>,
}

struct SweepView<'a> {
    sweep: &'a SweepSummary,
    tally: TableRows,
    /// Each axis's caption, chart and table.
    axes: Vec<(String, Option<Drawing>, TableRows)>,
}

struct Card<'a> {
    case: &'a Case,
    subject: String,
    /// The difference along its steps.
    band: Option<Figure>,
    /// Each variant's or pair's name, with its figures.
    panels: Vec<(String, Vec<Figure>)>,
}

struct Figure {
    title: &'static str,
    drawing: Drawing,
    caption: String,
}

pub fn write(report: &Report, verbose: bool, out: &mut dyn Write) -> io::Result<()> {
    let mut listed = report.notable(verbose);
    listed.truncate(if verbose { usize::MAX } else { LISTED });
    let cards = listed.iter().take(if verbose { usize::MAX } else { CHARTED });
    let cards = cards.map(|case| Card::new(case)).collect();
    let omitted = (listed.len() < report.cases.len()).then(|| {
        let rest = counted((report.cases.len() - listed.len()) as u64, "more case");
        format!("Not listed: {rest}. The JSON and CSV forms have them all, and so does --verbose.")
    });
    let sweeps = report.swept().into_values().map(|(sweep, cases)| {
        let axes = sweep.axes.iter().filter(|axis| !axis.curves.is_empty());
        let axes = axes.map(|axis| (axis.caption(), chart::curves(axis), axis.rows())).collect();
        SweepView { sweep, tally: SweepSummary::tally(&cases), axes }
    });
    let (outcomes, sweeps) = (outcomes(report), sweeps.collect());
    let band = band::along_tensors(report);
    let page = HtmlPage { report, outcomes, band, sweeps, listed, cards, omitted };
    out.write_all(printable(&page.render().map_err(io::Error::other)?).as_bytes())
}

fn outcomes(report: &Report) -> Vec<(String, String)> {
    let mut counts = IndexMap::<_, (&Variant, u64)>::new();
    let cases = report.cases.iter().filter(|case| !case.is_bare());
    for variant in cases.flat_map(|case| case.with_outcomes()) {
        counts
            .entry((variant.status as u8, variant.diagnosis.verdict))
            .or_insert((variant, 0))
            .1 += 1;
    }
    counts.sort_keys();
    counts.values().map(|(variant, count)| (variant.outcome(), grouped(*count))).collect()
}

impl Case {
    /// Its variants, less a side of a comparison that only stands for the other to be judged by.
    fn with_outcomes(&self) -> impl Iterator<Item = &Variant> {
        let is_judged = self.has_sound_runs();
        let has_outcome = move |it: &&Variant| it.diagnosis.verdict.is_some() || it.error.is_some();
        self.variants.iter().filter(move |it| !is_judged || has_outcome(it))
    }
}

impl<'a> Card<'a> {
    fn new(case: &'a Case) -> Self {
        let inputs =
            case.inputs.iter().map(|(name, shape)| format!("{name} {}", shape_text(shape)));
        let subject = match &case.op {
            Some(op) => format!("{op} of {}", inputs.collect::<Vec<_>>().join(", ")),
            None => format!("shape {}", shape_text(&case.shape)),
        };
        let of_variant = |variant: &Variant| {
            let sized = variant.error.as_ref().filter(|_| variant.values.is_empty());
            let figures = [
                variant.map.as_ref().and_then(|map| chart::heat_map(map, "Where the error is")),
                sized.and_then(|error| chart::histogram(error, "Error in ULPs")),
                tree::of(case, variant),
            ];
            (variant.name.clone(), figures.into_iter().flatten().collect::<Vec<_>>())
        };
        let compared = case.pairs.iter().filter_map(|pair| {
            let map = pair.comparison.as_ref()?.location.as_ref().map(|location| &location.map);
            let figures = [
                map.and_then(|map| chart::heat_map(map, "How many elements differ")),
                chart::histogram(&pair.diff, "Distance in ULPs"),
            ];
            Some((
                format!("{} vs {}", pair.left, pair.right),
                figures.into_iter().flatten().collect(),
            ))
        });
        let panels = compared.chain(case.ran().map(of_variant));
        Self {
            case,
            subject,
            band: band::along_steps(case),
            panels: panels.filter(|panel: &(_, Vec<_>)| !panel.1.is_empty()).collect(),
        }
    }

    fn title(&self) -> String {
        self.case.title.clone().unwrap_or_else(|| capitalised(&self.subject))
    }
}
