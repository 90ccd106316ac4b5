//! What the error bounds of a blocked product need to know of each row or column of a factor.

use rayon::prelude::*;

use crate::number::vector::fearless_simd::{f64x8, prelude::*, u64x8};
use crate::number::{Format, binade, power_of_two};
use crate::vectorized;

use super::matrix::{Matrix, pieces};
use super::scratch::Scratch;

/// The least magnitude of a scaled factor. No bit of a product of two such underflows.
pub(super) const FLOOR: f64 = power_of_two(-450);

/// `x * scale`, raised to [`FLOOR`] if it is smaller and `x` is not zero.
#[inline(always)]
pub(super) fn scaled(x: f64, scale: f64) -> f64 {
    let product = x * scale;
    if (product.abs() < FLOOR) & (x != 0.0) { FLOOR.copysign(x) } else { product }
}

/// Facts about each column of a matrix. The last three describe the scaled values.
pub(super) struct ColumnFacts {
    /// Powers of two that bring the largest finite values near 1. Empty for formats narrower than
    /// f64, whose products stay within its range anyway.
    pub scales: Vec<f64>,
    /// Upper bounds on the Euclidean norms.
    pub norms: Vec<f64>,
    /// No more than the largest power of two that divides every value; infinite for zeros alone.
    pub quanta: Vec<f64>,
    /// How many values have their sign bit set.
    pub negatives: Vec<f64>,
}

/// Eight columns side by side, or eight interleaved parts of one.
type ColumnGroup = [f64; 8];

/// The most columns that are read together.
const WIDTH: usize = 256;
/// Values read at a time.
const BLOCK: usize = 4096;

impl ColumnFacts {
    pub fn of_columns(matrix: Matrix) -> Self {
        let zeros = || vec![0.0; matrix.columns];
        let (mut scales, mut norms, mut quanta, mut negatives) =
            (zeros(), zeros(), zeros(), zeros());
        let width = match matrix.strides {
            [_, 0 | 1] => WIDTH,
            _ if matrix.rows < 128 => 32,
            _ => 1,
        };
        let parts = [&mut scales, &mut norms, &mut quanta, &mut negatives];
        let [first, second, third, fourth] = parts.map(|part| part.par_chunks_mut(width));
        let pieces = (first, second, third, fourth).into_par_iter().enumerate();
        pieces.with_min_len((1 << 16) / (width * matrix.rows) + 1).for_each(
            |(piece, (scales, norms, quanta, negatives))| {
                let matrix = matrix.columns(piece * width..piece * width + norms.len());
                if matrix.format == Format::F64 {
                    choose_scales(matrix, scales);
                }
                measure(matrix, scales, [norms, quanta, negatives]);
            },
        );
        if matrix.format != Format::F64 {
            scales.clear();
        }
        Self { scales, norms, quanta, negatives }
    }
}

/// Visits blocks of rows as whole groups, padded with +0.
fn for_each_block(matrix: Matrix, mut visit: impl FnMut(&[ColumnGroup])) {
    let stride = if matrix.columns == 1 { 1 } else { matrix.columns.next_multiple_of(8) };
    let mut buffer = Scratch::new(BLOCK.min(stride * matrix.rows + 8));
    if stride != matrix.columns {
        buffer.fill(0.0);
    }
    for rows in pieces(matrix.rows, BLOCK / stride) {
        let (len, block) = (rows.len() * stride, matrix.rows(rows));
        if stride == matrix.columns && len % 8 == 0 {
            visit(block.values(&mut buffer).as_chunks().0);
        } else {
            block.read(&mut buffer, stride);
            buffer[len..len.next_multiple_of(8)].fill(0.0);
            visit(buffer[..len.next_multiple_of(8)].as_chunks().0);
        }
    }
}

/// Gives each column its lane of `groups`, or a single column all eight lanes combined.
fn deal(groups: &[ColumnGroup], columns: &mut [f64], combine: impl Fn(f64, f64) -> f64) {
    match columns {
        [only] => *only = groups[0][1..].iter().copied().fold(groups[0][0], combine),
        _ => columns.copy_from_slice(&groups.as_flattened()[..columns.len()]),
    }
}

fn choose_scales(matrix: Matrix, scales: &mut [f64]) {
    let mut state = Scratch::filled(scales.len().next_multiple_of(8), 0.0);
    let groups = state.as_chunks_mut::<8>().0;
    let count = groups.len();
    for_each_block(matrix, |block| {
        vectorized!(simd => for (index, group) in groups.iter_mut().enumerate() {
            let mut largest = f64x8::load_array_ref(simd, group);
            for values in block[index..].iter().step_by(count) {
                let size = f64x8::load_array_ref(simd, values).abs();
                largest = largest.max(size.simd_lt(f64::INFINITY).select(size, largest));
            }
            largest.store_array(group);
        })
    });
    deal(groups, scales, f64::max);
    for scale in scales {
        let largest = if *scale == 0.0 { 1.0 } else { binade(*scale) };
        *scale = 1.0 / largest.clamp(f64::MIN_POSITIVE, power_of_two(1022));
    }
}

fn measure(matrix: Matrix, scales: &[f64], [norms, quanta, negatives]: [&mut [f64]; 3]) {
    let count = scales.len().div_ceil(8);
    let mut state = Scratch::filled(4 * 8 * count, 0.0);
    let (factors, state) = state.split_at_mut(8 * count);
    factors.fill(scales[0]);
    factors[..scales.len()].copy_from_slice(scales);
    let (factors, state) = (factors.as_chunks::<8>().0, state.as_chunks_mut::<8>().0);
    state[count..2 * count].fill([f64::INFINITY; 8]);
    for_each_block(matrix, |block| {
        vectorized!(simd => for (index, scales) in factors.iter().enumerate() {
            let places = [index, count + index, 2 * count + index];
            let mut squares = f64x8::load_array(simd, state[places[0]]);
            let mut quantum = f64x8::load_array(simd, state[places[1]]);
            let mut signs = u64x8::splat(simd, 0);
            let scales = f64x8::load_array_ref(simd, scales);
            for values in block[index..].iter().step_by(count) {
                let x = f64x8::load_array_ref(simd, values);
                let (is_zero, mut size) = (x.simd_eq(0.0), x.abs());
                if matrix.format == Format::F64 {
                    let product = size * scales;
                    let is_tiny = product.simd_lt(FLOOR) & !is_zero;
                    size = is_tiny.select(f64x8::splat(simd, FLOOR), product);
                }
                squares += size * size;
                signs += x.bitcast::<u64x8<_>>() >> 63;
                // Clearing the lowest set bit takes that much away, or of a power of two, most.
                let bits: u64x8<_> = size.bitcast();
                let bit = size - (bits & (bits - 1)).bitcast::<f64x8<_>>();
                quantum = (bit.simd_lt(quantum) & !is_zero).select(bit, quantum);
            }
            squares.store_array(&mut state[places[0]]);
            quantum.store_array(&mut state[places[1]]);
            for (total, more) in state[places[2]].iter_mut().zip(signs.to_array()) {
                *total += f64::from(more as i32);
            }
        })
    });
    deal(state, norms, |a, b| a + b);
    deal(&state[count..], quanta, f64::min);
    deal(&state[2 * count..], negatives, |a, b| a + b);
    let margin = 1.0 + (matrix.rows + 8) as f64 * f64::EPSILON;
    norms.iter_mut().for_each(|squares| *squares = squares.sqrt() * margin);
}
