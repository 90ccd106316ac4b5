//! Paths and labels, which become inline SVG. The style sheet gives each class its look.

use std::fmt::Write;

use askama::Template;

/// A picture in its own units, with the origin at the top left.
#[derive(Template)]
#[template(path = "drawing.html", config = "src/report/html/askama.toml")]
pub struct Drawing {
    width: f64,
    height: f64,
    /// What it shows, for those who cannot see it.
    label: String,
    paths: Vec<SvgPath>,
    texts: Vec<Text>,
}

impl askama::filters::HtmlSafe for Drawing {}

pub struct SvgPath {
    class: String,
    data: String,
    /// Shown on hovering, unless it is empty.
    pub hint: String,
}

struct Text {
    x: String,
    y: String,
    class: &'static str,
    text: String,
}

/// A tenth of a unit is finer than a pixel.
fn short(x: f64) -> f64 {
    (x * 10.0).round() / 10.0
}

impl Drawing {
    pub fn new(width: f64, height: f64, label: impl Into<String>) -> Self {
        Self {
            width,
            height: short(height),
            label: label.into(),
            paths: Vec::new(),
            texts: Vec::new(),
        }
    }

    /// Starts a path.
    pub fn path(&mut self, class: impl Into<String>) -> &mut SvgPath {
        self.paths.push_mut(SvgPath {
            class: class.into(),
            data: String::new(),
            hint: String::new(),
        })
    }

    /// Writes text with its middle at height `y`. The class says which end of it is at `x`.
    pub fn text(&mut self, (x, y): (f64, f64), class: &'static str, text: impl Into<String>) {
        let [x, y] = [x, y + 3.5].map(|at| short(at).to_string());
        self.texts.push(Text { x, y, class, text: text.into() });
    }
}

impl SvgPath {
    /// Adds a line through the points.
    pub fn line(&mut self, points: impl IntoIterator<Item = (f64, f64)>) -> &mut Self {
        for (position, (x, y)) in points.into_iter().enumerate() {
            let command = if position == 0 { 'M' } else { 'L' };
            let _ = write!(self.data, "{command}{} {}", short(x), short(y));
        }
        self
    }

    /// Adds a dot, as wide as the class's stroke.
    pub fn dot(&mut self, point: (f64, f64)) -> &mut Self {
        self.line([point]).data.push_str("h0");
        self
    }

    /// Adds the rectangle between two corners.
    pub fn rectangle(&mut self, from: (f64, f64), to: (f64, f64)) -> &mut Self {
        let [left, right, bottom] = [from.0, to.0, to.1].map(short);
        let _ = write!(self.line([from]).data, "H{right}V{bottom}H{left}z");
        self
    }
}
