//! Tells when no addition can round: all terms are multiples of one power of two, their quantum, and
//! the sum of their magnitudes fits the accumulator's significand. Small integers are the usual case.
use crate::number::binade;
use crate::tensor::Tensor;

/// The value of the lowest set bit of a finite number; infinity for zero.
#[inline(always)]
pub fn quantum(x: f64) -> f64 {
    let (size, bits) = (x.abs(), x.abs().to_bits());
    match size {
        0.0 => f64::INFINITY,
        _ if size == binade(size) => size,
        _ => size - f64::from_bits(bits & (bits - 1)),
    }
}

/// The finest quantum among a tensor's finite values, or zero once one of them has `bits` or more
/// bits above it. For most data that shows in the first few.
pub fn finest(tensor: &Tensor, bits: i32) -> f64 {
    const BLOCK: usize = 1024;
    let (mut finest, mut largest, reach) = (f64::INFINITY, 0f64, 2f64.powi(bits));
    let mut is_coarse = |values: &[f64]| {
        for x in values.iter().filter(|x| x.is_finite()) {
            (finest, largest) = (finest.min(quantum(*x)), largest.max(x.abs()));
        }
        largest < finest * reach
    };
    let holds = match tensor.sparse() {
        Some(entries) => entries.data().chunks(BLOCK).all(is_coarse),
        None => (0..tensor.len()).step_by(BLOCK).all(|start| {
            let values = &mut [0.0; BLOCK][..BLOCK.min(tensor.len() - start)];
            tensor.read_f64(start, values);
            is_coarse(values)
        }),
    };
    if holds { finest } else { 0.0 }
}
