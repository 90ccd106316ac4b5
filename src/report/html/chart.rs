//! Heat maps, histograms and the curves of a sweep.

use crate::measure::words::{counted, grouped};
use crate::measure::{Bin, Diff, Map};
use crate::number::Real;
use crate::report::GrowthCurve;
use crate::report::text::number;

use super::Figure;
use super::drawing::Drawing;

/// The size of the small charts.
pub const WIDTH: f64 = 320.0;
pub const HEIGHT: f64 = 164.0;

/// The style sheet has this many shades, and as many colours of curve.
const SHADES: usize = 8;

/// Shades that step evenly up to the largest figure. Nothing is drawn if all are zero.
pub fn heat_map(map: &Map, title: &'static str) -> Option<Figure> {
    const KEY: f64 = 20.0;
    if map.columns == 0 || map.cells.iter().all(|cell| cell.0 == 0.0) {
        return None;
    }
    let largest = map.largest();
    let shade = |cell: &Real| match cell.0 {
        0.0 => 0,
        x if x.is_finite() => ((x / largest * SHADES as f64).ceil() as usize).clamp(1, SHADES),
        _ => SHADES + 1,
    };
    let rows = map.cells.chunks(map.columns);
    let (across, down) = (WIDTH / map.columns as f64, (HEIGHT - KEY) / rows.len() as f64);
    let mut drawing = Drawing::new(WIDTH, HEIGHT, title);
    drawing.path("cell heat0").rectangle((0.0, 0.0), (WIDTH, HEIGHT - KEY));
    for level in 1..=SHADES + 1 {
        let path = drawing.path(format!("cell heat{level}"));
        for (row, cells) in rows.clone().enumerate() {
            let (top, mut left) = (row as f64 * down, 0.0);
            for run in cells.chunk_by(|a, b| shade(a) == shade(b)) {
                let right = left + run.len() as f64 * across;
                if shade(&run[0]) == level {
                    path.rectangle((left, top), (right, top + down));
                }
                left = right;
            }
        }
        if level <= SHADES && largest > 0.0 {
            let left = level as f64 * 12.0;
            path.rectangle((left, HEIGHT - 11.0), (left + 12.0, HEIGHT - 3.0));
        }
    }
    if largest > 0.0 {
        drawing.text((0.0, HEIGHT - 7.0), "start", "0");
        drawing.text((18.0 + 12.0 * SHADES as f64, HEIGHT - 7.0), "start", number(largest));
    }
    if map.cells.iter().any(|cell| !cell.0.is_finite()) {
        drawing
            .path("cell heat9")
            .rectangle((WIDTH - 92.0, HEIGHT - 11.0), (WIDTH - 80.0, HEIGHT - 3.0));
        drawing.text((WIDTH - 75.0, HEIGHT - 7.0), "start", "NaN or infinity");
    }
    let caption = match map.cell_shape {
        [1, 1] => "A cell is one element of the result.".into(),
        [down, across] => format!("A cell covers {down} × {across} elements of the result."),
    };
    Some(Figure { title, drawing, caption })
}

/// A bar for each power of two, the empty ones included. Nothing is drawn if all are equal.
pub fn histogram(diff: &Diff, title: &'static str) -> Option<Figure> {
    const TOP: f64 = 14.0;
    const BASE: f64 = HEIGHT - 20.0;
    let seen = &diff.ulp_histogram;
    let highest =
        seen.iter().map(|bin| bin.0.0).filter(|bound| bound.is_finite()).fold(8.0, f64::max);
    let powers = std::iter::successors(Some(0.5), |bound| Some(bound * 2.0)).take(66);
    let bounds = std::iter::once(0.0).chain(powers.take_while(|&bound| bound <= highest));
    let count = |bound| seen.iter().find(|bin| bin.0.0 == bound).map_or(0, |bin| bin.1);
    let beyond = seen.iter().filter(|bin| bin.0.0.is_infinite()).take(1).copied();
    let bins: Vec<Bin> = bounds.map(|bound| Bin(Real(bound), count(bound))).chain(beyond).collect();
    bins[1..].iter().find(|bin| bin.1 > 0)?;

    let total: f64 = bins.iter().map(|bin| bin.1 as f64).sum();
    let tallest = bins.iter().map(|bin| bin.1).max()?;
    let (step, every) = (WIDTH / bins.len() as f64, bins.len().div_ceil(7));
    let mut drawing = Drawing::new(WIDTH, HEIGHT, title);
    let (mut below, mut median, mut marked) = (0.0, None, false);
    for (position, bin) in bins.iter().enumerate() {
        let (left, middle) = (position as f64 * step, (position as f64 + 0.5) * step);
        let top = BASE - (bin.1 as f64 / tallest as f64 * (BASE - TOP)).max(1.5);
        let share = format!("{:.0}%", 100.0 * bin.1 as f64 / total);
        if bin.1 > 0 {
            let bar = drawing.path(if bin.0.0 <= 0.5 { "bar best" } else { "bar" });
            bar.rectangle((left + 0.08 * step, top), (left + 0.92 * step, BASE));
            bar.hint = format!("{}: {} ({share})", bin.label(), counted(bin.1, "element"));
        }
        if bin.1 == tallest && !std::mem::replace(&mut marked, true) {
            drawing.text((middle.clamp(14.0, WIDTH - 14.0), top - 7.0), "middle", share);
        }
        if position % every == 0 {
            drawing.text((middle.min(WIDTH - 17.0), BASE + 11.0), "middle", bin.label());
        }
        below += bin.1 as f64;
        median = median.or((below >= total / 2.0).then(|| bin.label()));
    }
    drawing.path("rule").line([(0.0, BASE), (WIDTH, BASE)]);
    let near = grouped(bins[0].1.saturating_add(bins[1].1));
    let caption =
        format!("Median {}; {near} of {} within half an ULP.", median?, grouped(total as u64));
    Some(Figure { title, drawing, caption })
}

/// Each variant's error on a logarithmic scale. Nothing is drawn if there is no error.
pub fn curves(axis: &GrowthCurve) -> Option<Drawing> {
    const SIZE: (f64, f64) = (440.0, 220.0);
    const LEFT: f64 = 46.0;
    const RIGHT: f64 = SIZE.0 - 24.0;
    const TOP: f64 = 10.0;
    const BASE: f64 = SIZE.1 - 36.0;
    /// More points than this are thinned out.
    const POINTS: usize = 200;

    let count = axis.values.len();
    let sizes = axis.sizes.as_ref().filter(|sizes| sizes.first() != sizes.last());
    let along: Vec<f64> = match sizes {
        Some(sizes) if sizes[0] > 0.0 => sizes.iter().map(|size| size.ln()).collect(),
        Some(sizes) => sizes.clone(),
        None => (0..count).map(|position| position as f64).collect(),
    };
    let margin = if sizes.is_some() { 0.0 } else { 0.5 };
    let (first, last) = (along.first()? - margin, along.last()? + margin);
    let x = |position: usize| LEFT + (along[position] - first) / (last - first) * (RIGHT - LEFT);

    let size = |error: &Option<Real>| Some(error.as_ref()?.0).filter(|it| it.log10().is_finite());
    let errors = axis.curves.iter().flat_map(|curve| &curve.relative_rms).filter_map(size);
    let scale = LogScale::over(errors, TOP, BASE)?;

    let legend = 18.0 * axis.curves.len().div_ceil(2) as f64;
    let mut drawing = Drawing::new(SIZE.0, SIZE.1 + legend, axis.caption());
    scale.draw(&mut drawing, LEFT, RIGHT);
    let mut taken = f64::MIN;
    for (position, value) in axis.values.iter().enumerate() {
        let label = clipped(value, 16);
        let half = 3.1 * label.chars().count() as f64 + 6.0;
        if x(position) - half >= taken {
            taken = x(position) + half;
            drawing.path("rule").line([(x(position), BASE), (x(position), BASE + 4.0)]);
            drawing.text((x(position).min(SIZE.0 - half + 6.0), BASE + 12.0), "middle", label);
        }
    }
    drawing.path("rule").line([(LEFT, BASE), (RIGHT, BASE)]);
    drawing.text(((LEFT + RIGHT) / 2.0, BASE + 27.0), "middle strong", clipped(&axis.key, 60));
    for (index, curve) in axis.curves.iter().enumerate() {
        let errors =
            curve.relative_rms.iter().take(count).enumerate().step_by(count.div_ceil(POINTS));
        let points: Vec<_> =
            errors.filter_map(|(at, error)| Some((x(at), scale.y(size(error)?)))).collect();
        let colour = format!("series{}", index % SHADES);
        if sizes.is_some() {
            drawing.path(format!("curve {colour}")).line(points.iter().copied());
        }
        let key = (LEFT + (index % 2) as f64 * 200.0, SIZE.1 + 9.0 + 18.0 * (index / 2) as f64);
        let dots = drawing.path(format!("dots {colour}"));
        dots.hint.clone_from(&curve.variant);
        let marked = points.iter().filter(|_| sizes.is_none() || count <= 40);
        marked.chain([&key]).for_each(|&point| _ = dots.dot(point));
        let trend = match curve.exponent {
            Some(exponent) => format!(", exponent {exponent:.2}"),
            None if points.is_empty() => ", no error".into(),
            None => String::new(),
        };
        drawing.text((key.0 + 9.0, key.1), "start strong", clipped(&curve.variant, 18) + &trend);
    }
    Some(drawing)
}

/// A vertical scale of whole decades.
pub struct LogScale {
    low: f64,
    high: f64,
    top: f64,
    base: f64,
}

impl LogScale {
    /// The scale that holds the sizes that are finite and above zero, if any are.
    pub fn over(sizes: impl Iterator<Item = f64>, top: f64, base: f64) -> Option<Self> {
        let levels: Vec<f64> = sizes.map(f64::log10).filter(|level| level.is_finite()).collect();
        let low = levels.iter().copied().reduce(f64::min)?.floor();
        Some(Self { low, high: levels.into_iter().fold(low + 1.0, f64::max).ceil(), top, base })
    }

    /// The height of a size. Those off the scale are at its ends.
    pub fn y(&self, size: f64) -> f64 {
        self.height(size.log10().min(self.high).max(self.low))
    }

    fn height(&self, level: f64) -> f64 {
        self.base - (level - self.low) / (self.high - self.low) * (self.base - self.top)
    }

    /// Draws a line and a label for about seven of the decades.
    pub fn draw(&self, drawing: &mut Drawing, left: f64, right: f64) {
        let every = ((self.high - self.low) / 7.0).ceil() as usize;
        for decade in (self.low as i32..=self.high as i32).step_by(every) {
            let height = self.height(decade.into());
            drawing.path("grid").line([(left, height), (right, height)]);
            drawing.text((left - 7.0, height), "end", format!("1e{decade}"));
        }
    }
}

pub fn clipped(text: &str, most: usize) -> String {
    match text.chars().nth(most) {
        Some(_) => text.chars().take(most - 1).chain(['…']).collect(),
        None => text.into(),
    }
}
