//! Builds sparse tensors from the index arrays that files hold, trusting none of them.

use rayon::prelude::*;

use crate::bail;
use crate::error::Result;
use crate::tensor::{Csr, Dtype, Tensor, memory, row_major_strides, shape_text};

/// Every row costs memory, even an empty one, so a small file may claim only this many.
const MAX_EMPTY_ROWS: usize = 1 << 25;

/// A stored value and its index in row-major order.
pub type Stored = (usize, f64);

/// Explicit zeros stay stored. Values at one place are summed in file order, in their own type.
pub fn assemble(shape: &[usize], dtype: Dtype, mut stored: Vec<Stored>) -> Result<Tensor> {
    Tensor::checked_len(shape)?;
    let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
    let rows: usize = leading.iter().product();
    if rows > MAX_EMPTY_ROWS + stored.len() {
        bail!(
            "the sparse shape {} is past the limit of {MAX_EMPTY_ROWS} empty rows",
            shape_text(shape)
        );
    }
    memory::require(8.0 * rows as f64 + 32.0 * stored.len() as f64, "the sparse tensor")?;
    if !stored.is_sorted_by_key(|entry| entry.0) {
        stored.par_sort_by_key(|entry| entry.0);
    }
    stored.dedup_by(|later, kept| {
        if later.0 == kept.0 {
            kept.1 = match dtype {
                Dtype::Float(format) => format.round(kept.1 + later.1),
                _ => dtype.decode(dtype.encode(kept.1 + later.1)),
            };
        }
        later.0 == kept.0
    });
    if dtype.format().is_none() && stored.iter().any(|entry| entry.1.abs() >= 2f64.powi(53)) {
        bail!("sparse integers of 2^53 or more are not supported");
    }
    let mut starts = vec![0; rows + 1];
    let place = |&(index, value): &Stored| {
        starts[index / columns + 1] += 1;
        (index % columns, value)
    };
    let (indices, values) = stored.iter().map(place).unzip();
    (0..rows).for_each(|row| starts[row + 1] += starts[row]);
    Ok(Tensor::from_sparse(shape, dtype, Csr::new((rows, columns), starts, indices, values)))
}

/// The elements of one of a sparse tensor's arrays.
pub fn values(array: &Tensor) -> Result<std::borrow::Cow<'_, [f64]>> {
    memory::require(48.0 * array.len() as f64, "the sparse tensor")?;
    Ok(array.to_f64())
}

/// The elements of an index array, each of which must be below `limit`.
pub fn indices(array: &Tensor, limit: usize) -> Result<Vec<usize>> {
    if array.format().is_some() {
        bail!("corrupt sparse data: its indices are {}", array.dtype());
    }
    let values = values(array)?;
    if let Some(index) = values.iter().find(|&&index| index < 0.0 || index >= limit as f64) {
        bail!("corrupt sparse data: the index {index} is outside 0..{limit}");
    }
    Ok(values.iter().map(|&index| index as usize).collect())
}

fn mismatch<T>(shape: &[usize]) -> Result<T> {
    bail!(
        "corrupt sparse data: its arrays do not fit each other and the shape {}",
        shape_text(shape)
    )
}

/// COO: an index array for each of the first axes. Any axes after those are dense in `data`.
pub fn from_coordinates(shape: &[usize], axes: &[Tensor], data: &Tensor) -> Result<Tensor> {
    Tensor::checked_len(shape)?;
    let Some((&count, dense)) = data.shape().split_first() else { return mismatch(shape) };
    if shape.get(axes.len()..) != Some(dense) || axes.iter().any(|axis| axis.len() != count) {
        return mismatch(shape);
    }
    let run: usize = dense.iter().product();
    let mut stored: Vec<Stored> =
        values(data)?.iter().enumerate().map(|(at, &value)| (at % run, value)).collect();
    for ((axis, &length), stride) in axes.iter().zip(shape).zip(row_major_strides(shape)) {
        for (entries, index) in stored.chunks_mut(run.max(1)).zip(indices(axis, length)?) {
            entries.iter_mut().for_each(|entry| entry.0 += index * stride);
        }
    }
    assemble(shape, data.dtype(), stored)
}

/// The rows of a two-dimensional index array, one for each axis.
pub fn axes_of(coordinates: &Tensor) -> Result<Vec<Tensor>> {
    match *coordinates.shape() {
        [axes @ ..=Tensor::MAX_AXES, _] => {
            Ok((0..axes).map(|axis| coordinates.sliced(0, axis..axis + 1)).collect())
        }
        _ => bail!(
            "corrupt sparse data: its coordinates have the shape {}",
            shape_text(coordinates.shape())
        ),
    }
}

/// CSR, CSC, BSR or BSC, as `layout` names it. Leading axes of `starts` are a batch, and the axes
/// of `data` after its block are dense.
pub fn from_compressed(
    layout: &str,
    shape: &[usize],
    [starts, others, data]: [&Tensor; 3],
) -> Result<Tensor> {
    Tensor::checked_len(shape)?;
    let (Some((&pointers, batch)), Some(&count)) =
        (starts.shape().split_last(), others.shape().last())
    else {
        return mismatch(shape);
    };
    let (Some(&[rows, columns, ref dense @ ..]), Some(each)) =
        (shape.strip_prefix(batch), data.shape().strip_prefix(others.shape()))
    else {
        return mismatch(shape);
    };
    let (height, width) = match (layout.starts_with('b'), each.strip_suffix(dense)) {
        (false, Some([])) => (1, 1),
        (true, Some(&[height @ 1..=usize::MAX, width @ 1..=usize::MAX])) => (height, width),
        _ => return mismatch(shape),
    };
    let by_rows = layout.ends_with('r');
    let (outer, inner) =
        if by_rows { (rows / height, columns / width) } else { (columns / width, rows / height) };
    if pointers != outer + 1 || others.shape() != [batch, &[count]].concat() {
        return mismatch(shape);
    }
    let (starts, others, values) =
        (indices(starts, count + 1)?, indices(others, inner)?, values(data)?);
    let run: usize = dense.iter().product();
    let mut stored = Vec::with_capacity(values.len());
    for (matrix, starts) in starts.chunks(pointers).enumerate() {
        if starts[0] != 0 || starts[outer] != count || !starts.is_sorted() {
            bail!("corrupt sparse data: its pointers do not rise from 0 to {count}");
        }
        for (line, span) in starts.windows(2).enumerate() {
            for &other in &others[matrix * count..][span[0]..span[1]] {
                let (top, left) = if by_rows { (line, other) } else { (other, line) };
                for row in (top * height..).take(if run > 0 { height } else { 0 }) {
                    let first = ((matrix * rows + row) * columns + left * width) * run;
                    stored.extend(
                        (first..).zip(values[stored.len()..][..width * run].iter().copied()),
                    );
                }
            }
        }
    }
    assemble(shape, data.dtype(), stored)
}
