//! SciPy's sparse `.npz`: the arrays of one matrix, beside its format's name and its shape.

use std::io::{self, Write};

use crate::bail;
use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Dtype, Tensor, row_major_strides};

use super::archive::Archive;
use super::{ReadOptions, excerpt, npy, npz, sparse};

/// The name of the sparse format, if this is such a file.
pub fn layout(archive: &Archive) -> Option<String> {
    let head = archive.head("format.npy", 1024).ok()?;
    let header = npy::NpyHeader::parse(&head).ok().filter(npy::NpyHeader::holds_text)?;
    let name =
        head[header.length..].iter().filter(|&&byte| byte != 0).map(|&byte| char::from(byte));
    (archive.has("shape.npy") && archive.has("data.npy")).then(|| name.collect())
}

pub fn read(archive: &Archive, layout: &str) -> Result<Tensor> {
    let array = |name: &str| npz::array(archive, &format!("{name}.npy"), &ReadOptions::default());
    let (shape, data) = (sparse::indices::<usize>(&array("shape")?, 1 << 56)?, array("data")?);
    match (layout, &shape[..]) {
        ("coo", _) if archive.has("coords.npy") => {
            sparse::from_coordinates(&shape, &sparse::axes_of(&array("coords")?)?, &data)
        }
        ("coo", _) => sparse::from_coordinates(&shape, &[array("row")?, array("col")?], &data),
        ("csr", &[length]) => {
            let arrays = [&array("indptr")?, &array("indices")?, &data];
            Ok(sparse::from_compressed(layout, &[1, length], arrays)?.with_value_shape(&shape))
        }
        ("csr" | "csc" | "bsr", _) => {
            sparse::from_compressed(layout, &shape, [&array("indptr")?, &array("indices")?, &data])
        }
        ("dia", &[rows, columns]) => from_diagonals(rows, columns, &array("offsets")?, &data),
        _ => bail!("unknown sparse format `{}` of {} axes", excerpt(layout), shape.len()),
    }
}

/// Zeros along a diagonal are padding, as in SciPy's own conversions.
fn from_diagonals(rows: usize, columns: usize, offsets: &Tensor, data: &Tensor) -> Result<Tensor> {
    if data.is_complex() {
        return sparse::by_parts(data, |part| from_diagonals(rows, columns, offsets, part));
    }
    sparse::check_shape(&[rows, columns], data.len())?;
    let length = match *data.shape() {
        [count, length] if count == offsets.len() && offsets.format().is_none() => length,
        _ => bail!("corrupt sparse data: its diagonals do not fit their offsets"),
    };
    let mut entries = sparse::Entries::default();
    entries.reserve(data.len())?;
    for (diagonal, offset) in
        sparse::values(data)?.chunks(length.max(1)).zip(sparse::values(offsets)?)
    {
        for (column, &value) in diagonal.iter().enumerate().take(columns) {
            let row = column as f64 - offset;
            if value != 0.0 && (0.0..rows as f64).contains(&row) {
                entries.push(row as usize, column, value);
            }
        }
    }
    entries.into_tensor(&[rows, columns], data.dtype())
}

/// Writes a sparse tensor as CSR if it is a matrix, and otherwise as COO.
pub fn write(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let (entries, shape) = (tensor.sparse().expect("the tensor is sparse"), tensor.shape());
    let indices = |shape: &[usize], values: &[usize]| {
        Tensor::from_stored(shape, Dtype::INDEX, values.iter().map(|&at| at as u64).collect())
    };
    let list = |values: &[usize]| indices(&[values.len()], values);
    // SciPy has nothing narrower than f32.
    let dtype = tensor.format().map_or(tensor.dtype(), |own| own.wider(Format::F32).into());
    let data = Tensor::from_values(&[entries.nnz()], dtype, entries.data());
    let mut arrays = vec![("shape", list(shape)), ("data", data)];
    if shape.len() == 2 {
        arrays.push(("indptr", list(entries.indptr().raw_storage())));
        arrays.push(("indices", list(entries.indices())));
    } else {
        let along = |(&length, stride): (&usize, usize)| {
            tensor.entries().map(move |(index, _)| index / stride % length)
        };
        let all: Vec<usize> = shape.iter().zip(row_major_strides(shape)).flat_map(along).collect();
        arrays.push(("coords", indices(&[shape.len(), entries.nnz()], &all)));
    }
    let arrays: Vec<_> = arrays.iter().map(|(name, array)| (*name, array)).collect();
    npz::write(out, &arrays, &[("format", if shape.len() == 2 { "csr" } else { "coo" })])
}
