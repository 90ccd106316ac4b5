//! The difference along the steps or the tensors, over the band of sound runs.

use crate::measure::{SoundSpread, SpreadReading};
use crate::report::{Case, Report};

use super::Figure;
use super::chart::{LogScale, clipped};
use super::drawing::Drawing;

const SIZE: (f64, f64) = (900.0, 290.0);
const LEFT: f64 = 50.0;
const RIGHT: f64 = SIZE.0 - 12.0;
const TOP: f64 = 24.0;
const BASE: f64 = SIZE.1 - 46.0;

/// One place along the horizontal axis.
struct Station {
    at: usize,
    label: String,
    difference: f64,
    /// The nearest sound run, the furthest, and the limit.
    sound: Option<[f64; 3]>,
    leaves: bool,
}

impl Station {
    fn new(
        at: usize,
        label: String,
        spread: &SoundSpread,
        reading: &SpreadReading,
        unit: f64,
    ) -> Self {
        let sound = [reading.nearest, reading.furthest, reading.limit].map(|size| size.0 / unit);
        let (sound, difference) = ((spread.runs > 0).then_some(sound), reading.rms.0 / unit);
        Self { at, label, difference, sound, leaves: sound.is_some() && reading.standing.leaves() }
    }
}

/// The steps of one tensor.
pub fn along_steps(case: &Case) -> Option<Figure> {
    let (spread, along) = case.spread().and_then(|it| Some((it, it.along.as_ref()?)))?;
    let station = |it: &SpreadReading| {
        Station::new(it.step, format!("{} {}", along.name, it.step), spread, it, 1.0)
    };
    let stations: Vec<Station> = along.readings.iter().map(station).collect();
    figure("Rms difference along the steps", &stations, along.first, along.horizon)
}

/// The tensors of a comparison, in their order.
pub fn along_tensors(report: &Report) -> Option<Figure> {
    let compared = report.cases.iter().filter_map(|case| {
        Some((case, case.pairs.first().filter(|pair| pair.comparison.is_some())?))
    });
    let (first, mut marked) = (report.first_to_leave().map(|case| &case.name), None);
    let mut stations = Vec::new();
    for (at, (case, pair)) in compared.enumerate() {
        marked = marked.or((first == Some(&case.name)).then_some(at));
        let label = case.name.clone();
        stations.push(match case.spread().filter(|it| it.runs > 0 && it.scale.0 > 0.0) {
            Some(spread) => Station::new(at, label, spread, &spread.deciding, spread.scale.0),
            None => {
                let (difference, leaves) = (pair.diff.relative_rms.0, case.leaves_spread());
                Station { at, label, difference, sound: None, leaves }
            }
        });
    }
    figure("Relative rms difference along the tensors", &stations, marked, None)
}

/// Nothing is drawn of one place, or where nothing differs.
fn figure(
    title: &'static str,
    stations: &[Station],
    first: Option<usize>,
    horizon: Option<usize>,
) -> Option<Figure> {
    /// Past this many places, dots would hide the line.
    const DOTTED: usize = 80;
    let last = stations.last().filter(|last| last.at > 0)?.at;
    let x = |at: usize| LEFT + at as f64 / last as f64 * (RIGHT - LEFT);
    let sizes =
        stations.iter().flat_map(|it| it.sound.into_iter().flatten().chain([it.difference]));
    let scale = LogScale::over(sizes, TOP, BASE)?;
    let mut drawing = Drawing::new(SIZE.0, SIZE.1, title);
    let mut keys = vec![("curve series0", "left - right")];
    if let Some(horizon) = horizon {
        drawing.path("saturated").rectangle((x(horizon), TOP), (RIGHT, BASE));
        keys.push(("swatch saturated", "sound runs saturated"));
    }
    scale.draw(&mut drawing, LEFT, RIGHT);

    let edge = |which: usize| {
        let scale = &scale;
        stations.iter().filter_map(move |it| Some((x(it.at), scale.y(it.sound?[which]))))
    };
    if edge(0).next().is_some() {
        drawing.path("band").line(edge(1).chain(edge(0).rev()));
        drawing.path("limit").line(edge(2));
        keys.splice(1..1, [("swatch band", "sound runs"), ("limit", "limit")]);
    }
    let point = |it: &Station| (x(it.at), scale.y(it.difference));
    drawing.path("curve series0").line(stations.iter().map(point));
    for station in stations.iter().filter(|it| it.leaves || stations.len() <= DOTTED) {
        let dot = drawing.path(if station.leaves { "dots beyond" } else { "dots series0" });
        dot.dot(point(station)).hint.clone_from(&station.label);
    }
    if stations.iter().any(|it| it.leaves) {
        keys.push(("dots beyond", "beyond the limit"));
    }
    if let Some(station) = stations.iter().find(|it| Some(it.at) == first) {
        let (at, is_early) = (x(station.at), 2 * station.at < last);
        drawing.path("link").line([(at, TOP - 18.0), (at, BASE)]);
        let (shift, class) = if is_early { (5.0, "start strong") } else { (-5.0, "end strong") };
        drawing.text(
            (at + shift, TOP - 13.0),
            class,
            format!("first: {}", clipped(&station.label, 60)),
        );
    }

    let mut taken = f64::MIN;
    for station in stations {
        let label = clipped(&station.label, 36);
        let half = 3.1 * label.chars().count() as f64;
        let middle = x(station.at).clamp(half, SIZE.0 - half);
        if middle - half >= taken {
            taken = middle + half + 24.0;
            drawing.path("rule").line([(x(station.at), BASE), (x(station.at), BASE + 4.0)]);
            drawing.text((middle, BASE + 13.0), "middle", label);
        }
    }
    drawing.path("rule").line([(LEFT, BASE), (RIGHT, BASE)]);
    let (mut left, height) = (LEFT, SIZE.1 - 9.0);
    for (class, key) in keys {
        let start = if class.starts_with("dots") { left + 18.0 } else { left };
        drawing.path(class).line([(start, height), (left + 18.0, height)]);
        drawing.text((left + 26.0, height), "start strong", key);
        left += 50.0 + 6.2 * key.len() as f64;
    }
    let caption = "Zero is drawn at the bottom, and a NaN or an infinity at the top.";
    Some(Figure { title, drawing, caption: caption.into() })
}
