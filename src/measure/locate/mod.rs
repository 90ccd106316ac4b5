//! Where in a tensor some marked elements sit.

mod axis;
mod marks;
#[cfg(test)]
mod tests;
mod union;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::{Format, print};
use crate::tensor::{Tensor, shape_text, unravel};

use super::map::Map;
use super::words::{counted, listed};

use axis::AxisPart;
use marks::Marks;

/// Says which elements from a row-major index on are marked. The slice comes in all false.
pub type Marker<'a> = &'a (dyn Fn(usize, &mut [bool]) + Sync);

/// Where the marked elements of a tensor sit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    /// How many are marked.
    pub marked: u64,
    /// A phrase to follow "they are": `in rows 64 to 127`, `in the last 40 elements (60 to 99)`.
    pub place: String,
    /// Whether they form a pattern, rather than being a few, scattered or everywhere.
    pub patterned: bool,
    /// The share of each cell's elements that is marked.
    pub map: Map,
}

/// Describes where the marked elements sit, unless there are none.
///
/// With `result`, the phrase also tells if that tensor is zero, NaN or constant at all of them.
pub fn locate(shape: &[usize], mark: Marker, result: Option<&Tensor>) -> Option<Location> {
    locate_among(shape, Marked::By(mark), result.map(|result| ("the result", result)).as_slice())
}

/// Like [`locate`], for the elements of `result` at these ascending row-major indices.
pub fn locate_at(indices: &[usize], result: &Tensor) -> Option<Location> {
    locate_among(result.shape(), Marked::At(indices), &[("the result", result)])
}

/// Which elements are marked.
pub(super) enum Marked<'a> {
    /// Those that a function picks.
    By(Marker<'a>),
    /// Those at these ascending row-major indices.
    At(&'a [usize]),
}

/// Like [`locate`], for any number of named tensors.
pub(super) fn locate_among(
    shape: &[usize],
    marked: Marked,
    named: &[(&str, &Tensor)],
) -> Option<Location> {
    let tensors: Vec<&Tensor> = named.iter().map(|(_, tensor)| *tensor).collect();
    let marks = match marked {
        Marked::By(mark) => Marks::gather(shape, mark, &tensors),
        Marked::At(indices) => Marks::listed(shape, indices, &tensors),
    }?;
    let (mut place, patterned) = describe(shape, &marks);
    let fills = named.iter().zip(&marks.fills).filter_map(|((name, tensor), bits)| {
        let value = match tensor.dtype().decode((*bits)?) {
            0.0 => "zero".into(),
            x if x.is_nan() => "NaN".into(),
            _ if marks.count < 4 => return None,
            x => format!("always {}", print::shortest(x, tensor.format().unwrap_or(Format::F64))),
        };
        Some(format!("{name} is {value}"))
    });
    let fills: Vec<String> = fills.collect();
    if !fills.is_empty() {
        place = format!("{place}, where {}", listed(&fills));
    }
    Some(Location { marked: marks.count, place, patterned, map: marks.map() })
}

/// The phrase, and whether it names a pattern.
fn describe(shape: &[usize], marks: &Marks) -> (String, bool) {
    let len: usize = shape.iter().product();
    let at = |index: usize| shape_text(&unravel(index, shape));
    let count = marks.count as f64;
    if marks.count == len as u64 {
        return ("everywhere".into(), false);
    }
    if marks.count == marks.first_few.len() as u64 {
        let places: Vec<String> = marks.first_few.iter().map(|&index| at(index)).collect();
        return (format!("at {}", listed(&places)), false);
    }

    let long_axes = shape.iter().filter(|&&length| length > 1).count();
    let touched: f64 = marks.axes.iter().map(|axis| axis.count() as f64).product();
    let fills_box = count >= 0.9 * touched;
    let parts: Vec<Option<AxisPart>> =
        marks.axes.iter().map(|axis| axis.describe(count, fills_box, long_axes > 1)).collect();
    let covered: f64 = (parts.iter().zip(shape))
        .map(|(part, &length)| part.as_ref().map_or(length, |part| part.size) as f64)
        .product();

    // A stretch of memory that begins or ends in the middle of a row.
    let span = marks.span.len() as f64;
    let is_solid = count == span && span + 3.0 <= covered;
    if long_axes > 1 && (is_solid || count * (covered / span).ln() > 16.0 + (len as f64).ln()) {
        let elements = counted(marks.span.len() as u64, "element");
        let (first, last) = (at(marks.span.start), at(marks.span.end - 1));
        let near = |distance: usize| distance as f64 <= 4.0 * (span / count - 1.0);
        return match (marks.span.start, len - marks.span.end) {
            (_, after) if near(after) => {
                let tail = counted((len - marks.span.start) as u64, "element");
                (format!("in a tail: the last {tail}, from {first} on"), true)
            }
            (0, _) => (format!("in the first {elements}, up to {last}"), true),
            _ => (format!("in a run of {elements}, from {first} to {last}"), true),
        };
    }

    if let Some(phrase) = (!fills_box).then(|| union::describe(shape, marks, covered)).flatten() {
        return (phrase, true);
    }
    let phrases: Vec<String> = (parts.iter().enumerate())
        .filter_map(|(axis, part)| Some(part.as_ref()?.phrase(axis, shape)))
        .collect();
    let tile = match &parts[..] {
        [.., Some(rows), Some(columns)] if rows.is_block() && columns.is_block() => {
            format!("a {}x{} tile: ", rows.size, columns.size)
        }
        _ => String::new(),
    };
    match phrases.is_empty() {
        false => (format!("in {tile}{}", phrases.join(", ")), true),
        true if marks.has_bare_patches() => ("in patches".into(), true),
        true => (SCATTERED.into(), false),
    }
}

/// The phrase for marks that chance could have placed.
pub(super) const SCATTERED: &str = "scattered, in no pattern of rows, columns or tiles";
