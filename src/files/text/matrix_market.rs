//! Matrix Market, in every form.

use crate::error::{Error, Result};
use crate::files::sparse::Entries;
use crate::files::{Contents, Labels, ReadOptions, excerpt, room};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::coordinates::Coordinates;
use super::rows::{BLANKS, Dialect, TextRows};
use super::scan::EXACTLY;
use super::{at_line, content_lines, labels, pieces, span, style};

const BANNER: &str = "%%MatrixMarket";

pub fn recognises(text: &str) -> bool {
    let name = text.trim_start().strip_prefix('%').map(|rest| rest.trim_start_matches('%'));
    name.and_then(|name| name.get(..BANNER.len() - 2))
        .is_some_and(|name| name.eq_ignore_ascii_case(&BANNER[2..]))
}

pub fn read(text: &str) -> Result<Contents> {
    let tensor = matrix(text)?;
    // The matrix was read, so these marks are found only in comments.
    let mut end = pieces::next_line(text, span(text, text.trim_start()).start);
    let comments = std::iter::from_fn(|| {
        let start = end + memchr::memchr3(b'%', b'#', b'/', &text.as_bytes()[end..])?;
        end = pieces::next_line(text, start);
        Some(start..end)
    });
    let lines = labels::lines(text, comments, b'.');
    Ok(Contents { tensor, labels: Labels { lines, ..Labels::default() } })
}

fn matrix(text: &str) -> Result<Tensor> {
    let banner = text.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let words = banner.to_lowercase();
    let unknown = || {
        error!("`{}` is no Matrix Market banner", excerpt(banner)).help(format!(
            "the first line should be like `{BANNER} matrix coordinate real general`"
        ))
    };
    let [_, "matrix", layout @ ("coordinate" | "array"), field, symmetry] =
        words.split_whitespace().take(6).collect::<Vec<_>>()[..]
    else {
        return Err(unknown());
    };
    let has_values = match (field, layout) {
        ("real" | "double" | "integer" | "unsigned-integer", _) => true,
        ("pattern", "coordinate") => false,
        ("complex", _) => return complex(text, layout, symmetry),
        _ => return Err(unknown()),
    };
    let mirror = match symmetry {
        "general" => None,
        "symmetric" | "hermitian" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        _ => return Err(unknown()),
    };

    let (at, line) = content_lines(text, 0)
        .next()
        .ok_or_else(|| error!("truncated: it has no line of sizes"))?;
    let sizes: Option<Vec<usize>> =
        line.split_whitespace().take(4).map(|size| size.parse().ok()).collect();
    let (shape, declared) = match (layout, sizes.as_deref()) {
        ("coordinate", Some(&[rows, columns, count])) => ([rows, columns], Some(count)),
        ("array", Some(&[rows, columns])) => ([rows, columns], None),
        _ => {
            return Err(at_line(
                text,
                at,
                error!("`{}` does not give the sizes of a matrix in {layout} form", excerpt(line)),
            ));
        }
    };
    if mirror.is_some() && shape[0] != shape[1] {
        bail!("a {symmetry} matrix must be square, and this is {} by {}", shape[0], shape[1]);
    }
    let body = at + line.len();
    if let Some(count) = declared {
        let entries = Coordinates::read(text, body, shape, count, has_values)?;
        check_count(entries.len(), count)?;
        return from_entries(shape, mirror, entries.into_entries()?);
    }
    let elements = Tensor::checked_len(&shape)?;
    let count = match mirror {
        None => elements,
        Some(1.0) => (elements + shape[0]) / 2,
        Some(_) => (elements - shape[0]) / 2,
    };
    let style = style(&ReadOptions::default());
    let dialect = Dialect { delimiter: BLANKS, style, skipped: 0, has_index: false, ragged: true };
    let rows =
        TextRows::read(text, body, dialect).map_err(|error| Error { help: None, ..error })?;
    check_count(rows.numbers.len(), count)?;
    from_columns(shape, mirror, &rows.numbers.into_tensor(&[count], None, style)?)
}

/// Reads each part as a real matrix, from the same lines less the other part.
fn complex(text: &str, layout: &str, symmetry: &str) -> Result<Tensor> {
    crate::tensor::memory::require(4.0 * text.len() as f64, "reading it")?;
    let width = if layout == "array" { 2 } else { 4 };
    let read = |part: usize| {
        let own = match (symmetry, part, layout) {
            ("hermitian", 1, "coordinate") => "skew-symmetric",
            _ => symmetry,
        };
        let mut real = format!("{BANNER} matrix {layout} real {own}\n");
        for (number, (at, line)) in content_lines(text, 0).enumerate() {
            let mut words: Vec<&str> = line.split_whitespace().collect();
            if number > 0 && words.len() != width {
                let refusal = error!("an entry of a complex matrix has {width} numbers");
                return Err(at_line(text, at, refusal));
            } else if number > 0 {
                words.remove(width - 1 - part);
            }
            real.extend([&*words.join(" "), "\n"]);
        }
        matrix(&real).map_err(|error| error.about("with its comments left out"))
    };
    let [real, mut imaginary] = [read(0)?, read(1)?];
    // An array lists its diagonal, which a skew-symmetric one would not.
    if (symmetry, layout) == ("hermitian", "array") {
        let (side, mut values) = (real.shape()[0], imaginary.to_f64().into_owned());
        let above = values.iter_mut().enumerate().filter(|(at, _)| at / side < at % side);
        above.for_each(|(_, x)| *x = reflected(*x, -1.0));
        let places = imaginary.last_places().map_or(Vec::new(), |it| it.stored().to_vec());
        imaginary = Tensor::from_stored(real.shape(), Format::F64, values).printed(places);
    }
    crate::files::sparse::joined([real, imaginary])
}

fn check_count(found: usize, promised: usize) -> Result<()> {
    if found != promised {
        let fault = if found < promised { "truncated" } else { "corrupt" };
        bail!("{fault}: the header promises {promised} entries, and {found} are there");
    }
    Ok(())
}

/// `mirror` is the factor by which an entry also stands across the diagonal.
fn from_entries(shape: [usize; 2], mirror: Option<f64>, mut entries: Entries) -> Result<Tensor> {
    let (mut above, mut below) = (false, false);
    if let Some(factor) = mirror {
        entries.reserve(entries.values.len())?;
        for at in 0..entries.values.len() {
            let Entries { rows, columns, values, places } = &mut entries;
            let (row, column, value) = (rows[at] as usize, columns[at], values[at]);
            (above, below) = (above | (row < column), below | (row > column));
            if row != column {
                rows.push(column as u32);
                columns.push(row);
                values.push(reflected(value, factor));
                places.iter_mut().for_each(|places| places.push(places[at]));
            } else if factor < 0.0 && value != 0.0 {
                bail!("entry {} is on the diagonal of a skew-symmetric matrix", at + 1);
            }
        }
    }
    let listed = entries.values.len();
    let tensor = entries.into_tensor(&shape, Format::F64.into())?;
    if above && below && tensor.sparse().is_some_and(|entries| entries.nnz() < listed) {
        return Err(error!("it is marked as symmetric, but lists both triangles")
            .help("mark it as `general`"));
    }
    Ok(tensor)
}

/// A zero does not change its sign across the diagonal.
fn reflected(value: f64, factor: f64) -> f64 {
    if value == 0.0 { value } else { factor * value }
}

/// The values run down the columns, from the diagonal or from just below it if there is a `mirror`.
fn from_columns(
    [rows, columns]: [usize; 2],
    mirror: Option<f64>,
    values: &Tensor,
) -> Result<Tensor> {
    let Some(factor) = mirror else {
        let by_rows = |listed: &Tensor| listed.reshaped(&[columns, rows]).transposed();
        let Some(places) = values.last_places() else { return Ok(by_rows(values)) };
        let places = Tensor::from_stored(values.shape(), Dtype::Int(2), places.stored().to_vec());
        let places = bytemuck::pod_collect_to_vec(&by_rows(&places).read_bytes(0, values.len()));
        return Ok(by_rows(values).printed(places));
    };
    let Some(printed) = values.last_places() else {
        bail!("a symmetric array must hold numbers that f64 leaves unchanged");
    };
    let (mut square, mut places) = (room::zeroed(rows * rows)?, vec![EXACTLY; rows * rows]);
    let gap = usize::from(factor < 0.0);
    let lower = (0..rows).flat_map(|column| (column + gap..rows).map(move |row| (row, column)));
    for (((row, column), &value), &place) in lower.zip(&*values.to_f64()).zip(printed.stored()) {
        let (below, above) = (row * rows + column, column * rows + row);
        (square[above], square[below]) = (reflected(value, factor), value);
        (places[above], places[below]) = (place, place);
    }
    Ok(Tensor::from_stored::<f64>(&[rows, rows], Format::F64, square).printed(places))
}
