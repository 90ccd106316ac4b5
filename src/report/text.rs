//! Small pieces of text that every renderer and command shares.

use comfy_table::{ContentArrangement, Table, presets};

use crate::measure::words;

/// The most columns that a line takes in a terminal.
pub const WIDTH: usize = 100;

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
            let decimals =
                if size.fract() == 0.0 { 0 } else { (2 - size.log10().floor() as i32).max(0) };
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

/// A user's text with control characters made visible, so that it cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let shown = |c: char| {
        if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() }
    };
    if text.contains(char::is_control) { text.chars().map(shown).collect() } else { text.into() }
}

/// A paragraph wrapped to [`WIDTH`], each line indented, with a final newline.
pub fn paragraph(text: &str, indent: usize) -> String {
    let (mut out, mut column) = (String::new(), 0);
    for word in printable(&text.replace(['\t', '\r'], " ")).split_whitespace() {
        let length = word.chars().count();
        if column == 0 || column + 1 + length > WIDTH {
            out += if column == 0 { "" } else { "\n" };
            out += &" ".repeat(indent);
            column = indent;
        } else {
            out.push(' ');
            column += 1;
        }
        out += word;
        column += length;
    }
    out + "\n"
}

/// Rows in aligned columns that wrap to [`WIDTH`], each line indented. The first row may be a header.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>, indent: usize) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width((WIDTH - indent) as u16);
    table.add_rows(
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().map(|line| format!("{:indent$}{}\n", "", line.trim_end())).collect()
}
