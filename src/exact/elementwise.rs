//! The exact reference of the elementwise operations.

use std::sync::Mutex;

use crate::error::Result;
use crate::number::Format;
use crate::number::arithmetic::{Elementwise, Fpu};
use crate::tensor::{CHUNK, Tensor, memory};

use super::Reference;

/// Elements worked on at a time, so that every pass over them stays in the first cache.
const BLOCK: usize = 512;

/// Calls `visit(offset, values)` for consecutive blocks of `count` elements from `start` on.
/// `values` holds a block of each operand; the first stands in for those that are absent.
pub fn for_each_block(
    operands: &[Tensor],
    start: usize,
    count: usize,
    mut visit: impl FnMut(usize, [&[f64]; 3]),
) {
    // A strided tensor is read many rows at a time, to use each cache line that is loaded.
    let contiguous = operands.iter().all(|operand| operand.contiguous_bytes().is_some());
    let stretch = count.clamp(1, if contiguous { BLOCK } else { CHUNK });
    let mut values = vec![0.0; stretch * operands.len()];
    for done in (0..count).step_by(stretch) {
        let length = stretch.min(count - done);
        for (operand, values) in operands.iter().zip(values.chunks_mut(stretch)) {
            operand.read_f64(start + done, &mut values[..length]);
        }
        for at in (0..length).step_by(BLOCK) {
            let block =
                |which| &values[which % operands.len() * stretch..][at..length.min(at + BLOCK)];
            visit(done + at, [block(0), block(1), block(2)]);
        }
    }
}

/// The correctly rounded result in `format`. The operands share one shape, and an unstored entry
/// is +0.
pub fn reference(operation: Elementwise, operands: &[Tensor], format: Format) -> Result<Reference> {
    assert_eq!(operands.len(), operation.arity());
    let (shape, count) = (operands[0].shape(), operands[0].len());
    memory::require(count as f64 * (8 + format.bytes()) as f64, "the exact result")?;
    let mut remainder = vec![0.0; count];
    let chunks: Vec<Mutex<&mut [f64]>> = remainder.chunks_mut(CHUNK).map(Mutex::new).collect();
    let rounded = Tensor::from_chunks(shape, format, |start, out| {
        let mut remainder = chunks[start / CHUNK].lock().expect("each chunk has one user");
        for_each_block(operands, start, out.len(), |at, values| {
            let rounded = &mut out[at..][..values[0].len()];
            Fpu::nearest(format).apply_all(operation, values, rounded);
            rounded.iter_mut().for_each(|x| *x = if x.is_nan() { f64::NAN } else { *x });
            operation.remainders(values, rounded, &mut remainder[at..][..rounded.len()]);
        });
    });
    Ok(Reference::new(rounded, remainder))
}
