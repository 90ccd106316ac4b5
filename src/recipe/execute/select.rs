//! Some rows or columns of a tensor of matrices.

use rayon::prelude::*;

use crate::tensor::{CHUNK, Csr, Product, Tensor};

use super::parts::PartTerms;
use super::unread::LONG;

/// The rows with these ascending indices, of every matrix.
pub fn rows(tensor: &Tensor, indices: &[usize]) -> Tensor {
    let axis = tensor.shape().len() - 2;
    let (height, width) = (tensor.shape()[axis], tensor.shape()[axis + 1]);
    let mut shape = tensor.shape().to_vec();
    shape[axis] = indices.len();
    let source = |row: usize| row / indices.len() * height + indices[row % indices.len()];
    match tensor.sparse() {
        _ if indices.len() == height => tensor.clone(),
        Some(entries) => {
            let stored = |row| entries.indptr().outer_inds_sz(source(row));
            sparse(tensor, &shape, |row| stored(row).map(|at| (entries.indices()[at], at)))
        }
        None if is_range(indices) => tensor.sliced(axis, indices[0]..indices[0] + indices.len()),
        None if tensor.is_column_major() => columns(&tensor.transposed(), indices).transposed(),
        None => dense(tensor, &shape, |row, out| {
            out.copy_from_slice(&tensor.read_bytes(source(row) * width, width))
        }),
    }
}

/// The columns with these ascending indices, of every matrix.
pub fn columns(tensor: &Tensor, indices: &[usize]) -> Tensor {
    let axis = tensor.shape().len() - 1;
    let width = tensor.shape()[axis];
    let mut shape = tensor.shape().to_vec();
    shape[axis] = indices.len();
    match tensor.sparse() {
        _ if indices.len() == width => tensor.clone(),
        Some(entries) => sparse(tensor, &shape, |row| {
            let stored = entries.indptr().outer_inds_sz(row);
            stored.filter_map(|at| Some((indices.binary_search(&entries.indices()[at]).ok()?, at)))
        }),
        None if is_range(indices) => tensor.sliced(axis, indices[0]..indices[0] + indices.len()),
        None if tensor.is_column_major() => rows(&tensor.transposed(), indices).transposed(),
        None => dense(tensor, &shape, |row, out| {
            let whole = tensor.read_bytes(row * width, width);
            match tensor.dtype().bytes() {
                1 => pick::<1>(&whole, indices, out),
                2 => pick::<2>(&whole, indices, out),
                4 => pick::<4>(&whole, indices, out),
                _ => pick::<8>(&whole, indices, out),
            }
        }),
    }
}

/// The plain product of some of the terms of each sum.
pub fn terms(product: &Product, terms: PartTerms) -> Product {
    let (first, last) = (terms.clone().next(), terms.clone().next_back());
    let (a, b, axis) = (&product.a, product.b.as_ref(), product.a.shape().len() - 1);
    let (a, b) = match first.zip(last) {
        Some((first, last)) if last - first + 1 == terms.len() && terms.len() > LONG => {
            (a.sliced(axis, first..last + 1), b.map(|b| b.sliced(axis - 1, first..last + 1)))
        }
        _ => {
            let terms: Vec<usize> = terms.collect();
            (columns(a, &terms), b.map(|b| rows(b, &terms)))
        }
    };
    Product { b, ..Product::row_sums(a) }
}

fn is_range(indices: &[usize]) -> bool {
    indices.last().is_some_and(|last| last + 1 - indices[0] == indices.len())
}

fn pick<const SIZE: usize>(whole: &[u8], indices: &[usize], out: &mut [u8]) {
    let whole = whole.as_chunks::<SIZE>().0;
    out.as_chunks_mut().0.iter_mut().zip(indices).for_each(|(word, &index)| *word = whole[index]);
}

/// A tensor like `like`, whose rows of bytes `fill` writes.
fn dense(like: &Tensor, shape: &[usize], fill: impl Fn(usize, &mut [u8]) + Sync) -> Tensor {
    let row_bytes = (shape[shape.len() - 1] * like.dtype().bytes()).max(1);
    let mut bytes = vec![0u8; shape.iter().product::<usize>() * like.dtype().bytes()];
    bytes
        .par_chunks_mut(row_bytes)
        .enumerate()
        .with_min_len(CHUNK / row_bytes)
        .for_each(|(row, out)| fill(row, out));
    Tensor::from_stored(shape, like.dtype(), bytes)
}

/// A tensor of `source`'s entries. `row` gives the new column and the old position of each.
fn sparse<I: Iterator<Item = (usize, usize)>>(
    source: &Tensor,
    shape: &[usize],
    row: impl Fn(usize) -> I,
) -> Tensor {
    let old = source.sparse().expect("the source is sparse").data();
    let (&width, leading) = shape.split_last().expect("a matrix has axes");
    let (mut starts, mut indices, mut data) = (vec![0], Vec::new(), Vec::new());
    for index in 0..leading.iter().product() {
        for (column, at) in row(index) {
            indices.push(column);
            data.push(old[at]);
        }
        starts.push(data.len());
    }
    Tensor::from_sparse(
        shape,
        source.dtype(),
        Csr::new((starts.len() - 1, width), starts, indices, data),
    )
}
