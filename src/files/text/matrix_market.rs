//! Matrix Market, in every form that holds real numbers.

use crate::error::Result;
use crate::files::{ReadOptions, excerpt, sparse};
use crate::number::Format;
use crate::tensor::Tensor;
use crate::{bail, error};

use super::rows::{BLANKS, Dialect, Rows};
use super::scan::EXACTLY;
use super::{at_line, content_lines, style};

const BANNER: &str = "%%MatrixMarket";

/// Printed places are kept for every element, stored or not, so only up to this many.
const MAX_WITH_PLACES: usize = 1 << 24;

pub fn recognises(text: &str) -> bool {
    let name = text.trim_start().strip_prefix('%').map(|rest| rest.trim_start_matches('%'));
    name.and_then(|name| name.get(..BANNER.len() - 2))
        .is_some_and(|name| name.eq_ignore_ascii_case(&BANNER[2..]))
}

pub fn read(text: &str) -> Result<Tensor> {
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
        ("complex", _) => return Err(crate::files::complex_refusal()),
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
    let elements = Tensor::checked_len(&shape)?;
    if mirror.is_some() && shape[0] != shape[1] {
        bail!("a {symmetry} matrix must be square, and this is {} by {}", shape[0], shape[1]);
    }
    let count = declared.unwrap_or_else(|| match mirror {
        None => elements,
        Some(1.0) => (elements + shape[0]) / 2,
        Some(_) => (elements - shape[0]) / 2,
    });

    let (style, indices) = (style(&ReadOptions::default()), if declared.is_some() { 2 } else { 0 });
    let dialect =
        Dialect { delimiter: BLANKS, style, skipped: 0, indices, ragged: declared.is_none() };
    let rows = Rows::read(text, at + line.len(), dialect)
        .map_err(|error| crate::error::Error { help: None, ..error })?;
    let found = if declared.is_some() { rows.count } else { rows.numbers.len() };
    if found != count {
        bail!(
            "{}: the header promises {count} entries, and {found} are there",
            if found < count { "truncated" } else { "corrupt" }
        );
    }
    if rows.indices.len() != indices * count
        || rows.numbers.len() != usize::from(has_values) * count
    {
        bail!(
            "each entry of a {field} matrix should have {} numbers",
            indices + usize::from(has_values)
        );
    }
    let values = if has_values {
        rows.numbers.into_tensor(&[count], None, style)?
    } else {
        Tensor::from_stored(&[count], Format::F64, vec![1.0; count])
    };
    if declared.is_some() {
        from_entries(shape, mirror, &rows.indices, &values)
    } else {
        from_columns(shape, mirror, &values)
    }
}

/// `mirror` is the factor by which an entry also stands across the diagonal.
fn from_entries(
    shape: [usize; 2],
    mirror: Option<f64>,
    indices: &[usize],
    values: &Tensor,
) -> Result<Tensor> {
    let [rows, columns] = shape;
    let keeps_places = values.last_places().filter(|_| rows * columns <= MAX_WITH_PLACES);
    let mut places = keeps_places.map(|_| vec![EXACTLY; rows * columns]);
    let (mut stored, mut above, mut below) = (Vec::with_capacity(values.len()), false, false);
    for (entry, (&[row, column], &value)) in
        indices.as_chunks().0.iter().zip(&*values.to_f64()).enumerate()
    {
        if !(1..=rows).contains(&row) || !(1..=columns).contains(&column) {
            bail!(
                "entry {} is at ({row}, {column}), outside a {rows} by {columns} matrix counted from 1",
                entry + 1
            );
        }
        if mirror == Some(-1.0) && row == column && value != 0.0 {
            bail!("entry {} is on the diagonal of a skew-symmetric matrix", entry + 1);
        }
        (above, below) = (above || row < column, below || row > column);
        let mirrored =
            mirror.filter(|_| row != column).map(|factor| (column, row, reflected(value, factor)));
        for (row, column, value) in [(row, column, value)].into_iter().chain(mirrored) {
            let index = (row - 1) * columns + column - 1;
            stored.push((index, value));
            if let Some((places, printed)) = places.as_mut().zip(keeps_places) {
                places[index] = places[index].max(printed[entry]);
            }
        }
    }
    let listed = stored.len();
    let tensor = sparse::assemble(&shape, values.dtype(), stored)?;
    if mirror.is_some()
        && above
        && below
        && tensor.sparse().is_some_and(|entries| entries.nnz() < listed)
    {
        return Err(error!("it is marked as symmetric, but lists both triangles")
            .help("mark it as `general`"));
    }
    Ok(places.into_iter().fold(tensor, Tensor::printed))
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
    let source = |index: usize| {
        let (row, column) = (index / columns, index % columns);
        let Some(factor) = mirror else { return Some((column * rows + row, 1.0)) };
        let (low, high, gap) = (row.min(column), row.max(column), usize::from(factor < 0.0));
        let earlier = low * (rows - gap) - low * low.saturating_sub(1) / 2;
        Some((earlier + (high - low).checked_sub(gap)?, if row < column { factor } else { 1.0 }))
    };
    let tensor = match mirror {
        None => values.reshaped(&[columns, rows]).transposed(),
        Some(_) if values.format().is_none() => {
            bail!("a symmetric array of integers beyond 2^53 is not supported")
        }
        Some(_) => {
            let listed = values.to_f64();
            let value =
                |index| source(index).map_or(0.0, |(at, factor)| reflected(listed[at], factor));
            Tensor::from_stored(
                &[rows, columns],
                Format::F64,
                (0..rows * columns).map(value).collect(),
            )
        }
    };
    let places = values.last_places().map(|printed| {
        (0..rows * columns)
            .map(|index| source(index).map_or(EXACTLY, |(at, _)| printed[at]))
            .collect()
    });
    Ok(places.into_iter().fold(tensor, Tensor::printed))
}
