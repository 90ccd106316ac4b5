//! Builds sparse tensors from the index arrays that files hold, trusting none of them.

mod entries;

pub use entries::{ENTRY_BYTES, Entries, check_shape};

use bytemuck::Pod;
use rayon::prelude::*;

use crate::error::Result;
use crate::tensor::{CHUNK, Dtype, Tensor, shape_text};
use crate::{bail, vectorized};

use super::room;

/// The elements of one of a sparse tensor's arrays.
pub fn values(array: &Tensor) -> Result<Vec<f64>> {
    let mut values = room::zeroed(array.len())?;
    values.par_chunks_mut(CHUNK).enumerate().for_each(|(at, out)| array.read_f64(at * CHUNK, out));
    Ok(values)
}

/// The elements of an index array, each of which must be below `limit`, as every `T` can be.
pub fn indices<T: Pod + Send + TryFrom<u64>>(array: &Tensor, limit: usize) -> Result<Vec<T>> {
    const BLOCK: usize = 2048;
    let dtype = array.dtype();
    let bound = match dtype {
        Dtype::Int(bytes) => u64::min(limit as u64, 1 << (8 * bytes - 1)),
        Dtype::Uint(_) => limit as u64,
        _ => bail!("corrupt sparse data: its indices are {dtype}"),
    };
    let mut indices = room::zeroed(array.len())?;
    let convert = |(block, out): (usize, &mut [T])| {
        let bits = &mut [0; BLOCK][..out.len()];
        array.read_bits(block * BLOCK, bits);
        vectorized!(for (index, &bits) in out.iter_mut().zip(&*bits) {
            *index = bits.try_into().unwrap_or(T::zeroed());
        });
        let is_inside = vectorized!(bits.iter().fold(true, |all, &index| all & (index < bound)));
        if is_inside { None } else { bits.iter().copied().find(|&index| index >= bound) }
    };
    let blocks = indices.par_chunks_mut(BLOCK).enumerate().with_min_len(CHUNK / BLOCK);
    match blocks.find_map_first(convert).map(|bits| dtype.integer(bits)) {
        Some(index) => bail!("corrupt sparse data: the index {index} is outside 0..{limit}"),
        None => Ok(indices),
    }
}

/// The complex tensor that `build` makes of each part of these values.
pub fn by_parts(data: &Tensor, build: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let [real, imaginary] = data.parts().each_ref().map(build);
    joined([real?, imaginary?])
}

/// The complex tensor with these parts, if there is the memory for it.
pub fn joined(parts: [Tensor; 2]) -> Result<Tensor> {
    // Its elements are read by pages, of which even a sparse tensor has a list.
    crate::tensor::memory::require(64.0 * (parts[0].len() / CHUNK) as f64, "a complex matrix")?;
    Tensor::checked_len(&[parts[0].shape(), &[2]].concat())?;
    Ok(Tensor::from_parts(parts))
}

fn mismatch<T>(shape: &[usize]) -> Result<T> {
    bail!(
        "corrupt sparse data: its arrays do not fit each other and the shape {}",
        shape_text(shape)
    )
}

/// COO: an index array for each of the first axes. Any axes after those are dense in `data`.
pub fn from_coordinates(shape: &[usize], axes: &[Tensor], data: &Tensor) -> Result<Tensor> {
    if data.is_complex() {
        return by_parts(data, |part| from_coordinates(shape, axes, part));
    }
    let [_, width] = check_shape(shape, data.len())?;
    let Some((&count, dense)) = data.shape().split_first() else { return mismatch(shape) };
    if shape.get(axes.len()..) != Some(dense) || axes.iter().any(|axis| axis.len() != count) {
        return mismatch(shape);
    }
    let mut entries = Entries { values: values(data)?, ..Entries::default() };
    if let ([rows, columns], &[height, _]) = (axes, shape) {
        (entries.rows, entries.columns) = (indices(rows, height)?, indices(columns, width)?);
        return entries.into_tensor(shape, data.dtype());
    }
    let run: usize = dense.iter().product();
    let mut runs: Vec<usize> = room::zeroed(if run > 0 { count } else { 0 })?;
    for (axis, &length) in axes.iter().zip(shape) {
        let along = runs.iter_mut().zip(indices::<usize>(axis, length)?);
        along.for_each(|(run, index)| *run = *run * length + index);
    }
    (entries.rows, entries.columns) = (room::zeroed(data.len())?, room::zeroed(data.len())?);
    for (at, index) in runs.iter().flat_map(|first| first * run..(first + 1) * run).enumerate() {
        (entries.rows[at], entries.columns[at]) = ((index / width) as u32, index % width);
    }
    entries.into_tensor(shape, data.dtype())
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
    if data.is_complex() {
        return by_parts(data, |part| from_compressed(layout, shape, [starts, others, part]));
    }
    let [_, last_length] = check_shape(shape, data.len())?;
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
    let starts: Vec<usize> = indices(starts, count + 1)?;
    let rises = |starts: &[usize]| starts[0] == 0 && starts[outer] == count && starts.is_sorted();
    if !starts.chunks(pointers).all(rises) {
        bail!("corrupt sparse data: its pointers do not rise from 0 to {count}");
    }
    let mut entries = Entries { values: values(data)?, ..Entries::default() };
    if layout == "csr" && shape.len() == 2 {
        entries.columns = indices(others, inner)?;
        return entries.in_rows(starts, shape, data.dtype());
    }
    entries.columns = room::zeroed(data.len())?;
    if layout == "csc" && shape.len() == 2 {
        entries.rows = indices(others, inner)?;
        for (column, span) in starts.windows(2).enumerate() {
            entries.columns[span[0]..span[1]].fill(column);
        }
        return entries.into_tensor(shape, data.dtype());
    }
    entries.rows = room::zeroed(data.len())?;
    let (others, run) = (indices::<usize>(others, inner)?, dense.iter().product::<usize>());
    let mut places = entries.rows.iter_mut().zip(&mut entries.columns);
    for (matrix, starts) in starts.chunks(pointers).enumerate().filter(|_| run > 0) {
        for (line, span) in starts.windows(2).enumerate() {
            for &other in &others[matrix * count..][span[0]..span[1]] {
                let (top, left) = if by_rows { (line, other) } else { (other, line) };
                for row in top * height..(top + 1) * height {
                    let first = ((matrix * rows + row) * columns + left * width) * run;
                    for (index, place) in (first..first + width * run).zip(&mut places) {
                        (*place.0, *place.1) = ((index / last_length) as u32, index % last_length);
                    }
                }
            }
        }
    }
    entries.into_tensor(shape, data.dtype())
}
