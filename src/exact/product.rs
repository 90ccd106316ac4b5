//! The exact value of a [`Product`]: chooses how to compute it from its shape and storage.

use std::sync::Arc;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Strided, Tensor, memory, shape_text};

use super::matrix::Matrix;
use super::settle::{Finish, ResultRun};
use super::{Reference, sparse, streamed, tiled};

/// Terms below which a piece of work is not worth another thread.
const TERMS_PER_TASK: usize = 1 << 20;

/// Every element of `product`, correctly rounded to `format`, with its remainder.
///
/// Infinities, NaN and zeros follow IEEE 754, an unstored entry being +0. The bits depend on
/// neither the number of threads nor the vector width. Fails if memory is short, and for e8m0.
pub fn product(product: &Product, format: Format) -> Result<Reference> {
    super::require_zero(format)?;
    let shape = product.shape();
    let len: f64 = shape.iter().map(|&length| length as f64).product();
    let what = format_args!("the exact result, of shape {},", shape_text(&shape));
    let stays_sparse = |tensor: &Tensor| {
        // Beyond this density the dense form is little larger, and a GEMM on it is quicker.
        tensor.sparse().is_some_and(|entries| entries.nnz() < tensor.len() / 8)
    };
    let flips = !stays_sparse(&product.a) && product.b.as_ref().is_some_and(stays_sparse);
    let copies = if flips { 2.0 } else { 1.0 };
    memory::require(copies * len * (8 + format.bytes()) as f64, what)?;

    let (len, (m, k, n)) = (len as usize, product.sizes());
    let (mut rounded, mut remainder) =
        (vec![0.0; (len * format.bytes()).div_ceil(8)], vec![0.0; len]);
    let bytes = &mut bytemuck::cast_slice_mut(&mut rounded)[..len * format.bytes()];
    let out = ResultRun { format, first: 0, pending: 0, rounded: bytes, remainder: &mut remainder };
    let finish = Finish::new(product, format);
    let least_batches = TERMS_PER_TASK / (m * n).saturating_mul(k + 64).max(1) + 1;
    match &product.b {
        _ if len == 0 => {}
        _ if flips => {
            let batches = out.par_chunks(m * n).enumerate().with_min_len(least_batches);
            batches.for_each(|(index, out)| flipped(&product.batch(index), out));
        }
        b if stays_sparse(&product.a) => {
            let batches = out.par_chunks(m * n).enumerate().with_min_len(least_batches);
            batches.for_each(|(index, out)| {
                let b = b.as_ref().map(|b| b.matrix(index));
                sparse::multiply(&product.a.matrix(index), b.as_ref(), &finish, out);
            });
        }
        Some(b) if m.min(n) >= 2 && m * n >= 16 && (m * n).saturating_mul(k) >= 2048 => {
            let (a, b) = (Matrix::readable(&product.a), Matrix::readable(b));
            let batches = out.par_chunks(m * n).enumerate().with_min_len(least_batches);
            batches.for_each(|(index, out)| {
                tiled::multiply(Matrix::of(&a, index), Matrix::of(&b, index), &finish, out);
            });
        }
        b if let Some(slab) = product.slabs().and_then(|mut slabs| slabs.next())
            && ![&product.a].into_iter().chain(b).all(Matrix::is_readable) =>
        {
            streamed::sum_in_slabs(product, slab.len(), &finish, out)
        }
        b => {
            let (a, b) = (Matrix::readable(&product.a), b.as_ref().map(Matrix::readable));
            streamed::sum(&a, b.as_ref(), &finish, out);
        }
    }
    let dense = Strided::row_major(Arc::new(Words(rounded)), 0, &shape);
    Ok(Reference::new(Tensor::from_strided(&shape, format.into(), dense)?, remainder))
}

/// Stored elements of any size, aligned for all of them.
struct Words(Vec<f64>);

impl AsRef<[u8]> for Words {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// Fills `out` with one product whose right factor is sparse, by way of its transpose.
fn flipped(product: &Product, out: ResultRun) {
    let (format, (m, _, n)) = (out.format, product.sizes());
    let a = product.b.as_ref().expect("there is a right factor").transposed();
    let (b, c) = (product.a.transposed(), product.addend().map(Tensor::transposed));
    let product = Product { a, b: Some(b), c, ..*product };
    let (mut rounded, mut remainder) = (vec![0; out.rounded.len()], vec![0.0; out.len()]);
    let transposed = ResultRun {
        format,
        first: 0,
        pending: 0,
        rounded: &mut rounded,
        remainder: &mut remainder,
    };
    sparse::multiply(&product.a, product.b.as_ref(), &Finish::new(&product, format), transposed);
    let rounded = Tensor::from_stored(&[n, m], format, rounded).transposed();
    out.rounded.copy_from_slice(&rounded.read_bytes(0, m * n));
    Tensor::from_stored(&[n, m], Format::F64, remainder).transposed().read_f64(0, out.remainder);
}
