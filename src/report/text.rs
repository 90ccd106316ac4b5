//! Small pieces of text that every renderer and command shares.

use crate::measure::words;
use crate::tensor::shape_text;

/// Indented JSON with a final newline.
pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have string keys") + "\n"
}

/// A size to three significant digits, in scientific form where it is large or small.
pub fn number(x: f64) -> String {
    match x.abs() {
        0.0 => "0".into(),
        size if !size.is_finite() => x.to_string().to_lowercase(),
        size if (0.01..1e5).contains(&size) => {
            // Rounding may carry into another digit, as from 0.9999 to 1.00.
            let leading = (size * 1.0005).log10().floor() as i32;
            let decimals = if size.fract() == 0.0 { 0 } else { (2 - leading).max(0) };
            format!("{x:.*}", decimals as usize)
        }
        _ => format!("{x:.2e}"),
    }
}

/// A duration in the unit that suits it.
pub fn seconds(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{} s", number(seconds)),
        1e-3.. => format!("{} ms", number(seconds * 1e3)),
        _ => format!("{} us", number(seconds * 1e6)),
    }
}

/// A count with its noun: `1 case`, `2,000 cases`.
pub fn count(count: usize, noun: &str) -> String {
    words::counted(count as u64, noun)
}

/// Names joined as in a sentence: `a, b and c`. Past four, the rest are counted.
pub fn list(names: &[&str]) -> String {
    let mut shown: Vec<String> =
        names.iter().take(if names.len() > 4 { 3 } else { 4 }).map(ToString::to_string).collect();
    shown.extend((names.len() > 4).then(|| format!("{} others", names.len() - 3)));
    words::listed(&shown)
}

/// A shape or an index with no spaces, so that a table keeps it on one line.
pub fn compact(shape: &[usize]) -> String {
    shape_text(shape).replace(' ', "")
}

/// By how much one side is nearer, as an aside. Nothing is said where it has no error at all.
pub fn margin(ratio: f64) -> String {
    match ratio {
        ..1.005 => " (by a hair)".into(),
        _ if ratio.is_finite() => format!(" ({}x less error)", words::significant(ratio, 3)),
        _ => String::new(),
    }
}

/// A user's text with control characters made visible, so that it cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut shown = 0;
    for (at, control) in text.match_indices(|c: char| c.is_control() && c != '\n') {
        out += &text[shown..at];
        out.extend(control.escape_default());
        shown = at + control.len();
    }
    out + &text[shown..]
}
