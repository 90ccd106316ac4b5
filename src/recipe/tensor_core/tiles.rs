//! Runs the blocks of a whole product: in tiles that fit the cache, and on every thread.

use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;
use std::ops::Range;

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Product, Tensor, memory};
use crate::vectorized;

use super::block::{BlockFma, StepFactors, VECTOR, Workspace, decode};

/// The side of a tile of the result.
const TILE: usize = 256;
/// How much of k is packed at a time: a multiple of every step.
const DEPTH: usize = 128;
/// Sums that are rounded together.
const GROUP: usize = 16 * VECTOR;
/// The fewest products that are worth handing to another thread.
const QUANTUM: usize = 1 << 16;

/// The one NaN that tensor cores return. Narrowed to f16 it is 0x7fff.
fn canonical(value: f32) -> f32 {
    if value.is_nan() { f32::from_bits(0x7fff_ffff) } else { value }
}

pub(super) fn dot(arithmetic: &BlockFma, a: &[f64], b: &[f64], c: f64) -> f64 {
    let step = arithmetic.step();
    let mut sum = [arithmetic.accumulate.round(c) as f32];
    vectorized!(simd => for (a, b) in a.chunks(step).zip(b.chunks(step)) {
        let mut values = [[0.0; BlockFma::LONGEST_STEP]; 2];
        let mut exponents = [[0; BlockFma::LONGEST_STEP]; 2];
        for (side, factors) in [a, b].into_iter().enumerate() {
            for (k, &factor) in factors.iter().enumerate() {
                values[side][arithmetic.position(k)] = factor as f32;
            }
            decode(arithmetic.decoded_as[side], &mut values[side][..step], &mut exponents[side]);
        }
        let side = |side: usize| StepFactors {
            values: values[side].as_chunks().0,
            exponents: exponents[side].as_chunks().0,
        };
        let workspace = &mut Workspace::<1>::default();
        arithmetic.advance::<1, _>(simd, (side(0), side(1)), false, &mut sum, workspace);
    });
    canonical(sum[0]).into()
}

pub(super) fn product(arithmetic: &BlockFma, product: &Product) -> Result<Tensor> {
    let (shape, (m, k, n)) = (product.shape(), product.sizes());
    let sparse = [Some(&product.a), product.b.as_ref()].into_iter().flatten();
    let dense_bytes = sparse.filter(|x| x.sparse().is_some()).map(|x| x.len() as f64 * 4.0);
    let result_bytes = product.batches() as f64 * m as f64 * n as f64 * 10.0;
    memory::require(result_bytes + dense_bytes.sum::<f64>(), "the emulated tensor-core product")?;

    let ones = || {
        let shape = [&shape[..shape.len() - 2], &[k, 1]].concat();
        Tensor::from_stored(&[], Format::F32, vec![1f32]).broadcast_to(&shape)
    };
    let (a, b) = (product.a.to_dense(), product.b.as_ref().map_or_else(ones, Tensor::to_dense));
    let c = product.addend().map(|c| c.to_dense().to_format(arithmetic.accumulate));
    let result = if n < VECTOR && m > n {
        // Lanes run along rows of the result, so a tall one is computed as its transpose.
        let [left, right] = arithmetic.decoded_as;
        let swapped = BlockFma { decoded_as: [right, left], ..*arithmetic };
        let c = c.as_ref().map(Tensor::transposed);
        multiply(&swapped, &Product { c, ..Product::new(b.transposed(), a.transposed()) })
            .transposed()
    } else {
        multiply(arithmetic, &Product { c, ..Product::new(a, b) })
    };
    Ok(result.to_format(arithmetic.accumulate).to_row_major())
}

fn multiply(arithmetic: &BlockFma, product: &Product) -> Tensor {
    let (shape, (m, k, n)) = (product.shape(), product.sizes());
    let zeros = || vec![0.0; shape.iter().product()];
    let mut sums = product.c.as_ref().map_or_else(zeros, |c| c.to_f32().into_owned());
    let quantum = QUANTUM.div_ceil((m * n).saturating_mul(k).max(1));
    let matrices = sums.par_chunks_mut((m * n).max(1)).with_min_len(quantum).enumerate();
    matrices.for_each_init(TileScratch::default, |scratch, (batch, sums)| {
        let mut sums = ArrayViewMut2::from_shape((m, n), sums).expect("a chunk is one matrix");
        if quantum > 1 {
            return ResultTile { arithmetic, product, batch, row: 0, column: 0 }.run(sums, scratch);
        }
        // A small result is cut finer, so that a long k still uses several threads.
        let side = if m.max(n) > 2 * TILE { TILE } else { TILE / 4 };
        let mut bands: Vec<_> = sums.axis_chunks_iter_mut(Axis(0), side).collect();
        let mut tiles = Vec::new();
        for (down, band) in bands.iter_mut().enumerate() {
            for (across, sums) in band.axis_chunks_iter_mut(Axis(1), side).enumerate() {
                let (row, column) = (down * side, across * side);
                tiles.push((ResultTile { arithmetic, product, batch, row, column }, sums));
            }
        }
        let tiles = tiles.into_par_iter();
        tiles.for_each_init(TileScratch::default, |scratch, (tile, sums)| tile.run(sums, scratch));
    });
    Tensor::from_stored(&shape, Format::F32, sums)
}

/// Buffers that one thread reuses from tile to tile.
#[derive(Default)]
struct TileScratch {
    unpacked: Vec<f32>,
    values: [Vec<f32>; 2],
    exponents: [Vec<i16>; 2],
    sums: Vec<f32>,
    workspace: Workspace<GROUP>,
}

/// A rectangle of one matrix of the result, by its first row and column.
struct ResultTile<'a> {
    arithmetic: &'a BlockFma,
    product: &'a Product,
    batch: usize,
    row: usize,
    column: usize,
}

impl ResultTile<'_> {
    fn run(&self, sums: ArrayViewMut2<f32>, scratch: &mut TileScratch) {
        if sums.ncols() < 3 {
            self.run_lanes::<1>(sums, scratch)
        } else {
            self.run_lanes::<VECTOR>(sums, scratch)
        }
    }

    fn run_lanes<const L: usize>(&self, mut out: ArrayViewMut2<f32>, scratch: &mut TileScratch) {
        let (arithmetic, (rows, columns)) = (self.arithmetic, out.dim());
        let slot = |row: usize, column: usize| (column / L * rows + row) * L + column % L;
        scratch.sums.clear();
        scratch.sums.resize(rows * columns.next_multiple_of(L), 0.0);
        for ((row, column), &sum) in out.indexed_iter() {
            scratch.sums[slot(row, column)] = sum;
        }
        let (k, step) = (self.product.sizes().1, arithmetic.step());
        // A thin tile packs more of k at a time, to spread the cost of reading.
        let longest = DEPTH * (TILE / rows.max(columns.next_multiple_of(L))).max(1);
        for start in (0..k).step_by(longest) {
            let terms = start..k.min(start + longest);
            let depth = terms.len().next_multiple_of(step);
            let narrow = self.pack::<L>(rows, terms, columns, scratch) && arithmetic.sums_fit_i32();
            let TileScratch { values, exponents, sums, workspace, .. } = &mut *scratch;
            let a = StepFactors {
                values: values[0].as_chunks().0,
                exponents: exponents[0].as_chunks().0,
            };
            let b = StepFactors {
                values: values[1].as_chunks().0,
                exponents: exponents[1].as_chunks().0,
            };
            let panels = sums.chunks_exact_mut(rows * L).enumerate();
            let arithmetic = *arithmetic;
            // Rows are innermost because successive steps of one row wait for each other.
            vectorized!(simd => for (panel, sums) in panels {
                for first in (0..depth).step_by(step) {
                    let b = b.part(panel * depth + first, step);
                    for (group, sums) in sums.chunks_mut(GROUP).enumerate() {
                        let start = first * rows + group * (GROUP / L) * step;
                        let a = a.part(start, sums.len() / L * step);
                        arithmetic.advance::<L, _>(simd, (a, b), narrow, sums, workspace);
                    }
                }
            });
        }
        for ((row, column), sum) in out.indexed_iter_mut() {
            *sum = canonical(scratch.sums[slot(row, column)]);
        }
    }

    /// Lays the left factors out by step and row, and the right ones by panel of `L` columns and k,
    /// padded with zeros. Returns whether all are moderate.
    fn pack<const L: usize>(
        &self,
        rows: usize,
        terms: Range<usize>,
        columns: usize,
        scratch: &mut TileScratch,
    ) -> bool {
        let TileScratch { unpacked, values: [a, b], exponents, .. } = scratch;
        let (arithmetic, step) = (self.arithmetic, self.arithmetic.step());
        let depth = terms.len().next_multiple_of(step);

        self.read(&self.product.a, self.row..self.row + rows, terms.clone(), unpacked);
        a.clear();
        a.resize(rows * depth, 0.0);
        for (row, factors) in unpacked.chunks_exact(terms.len()).enumerate() {
            for (index, factors) in factors.chunks(step).enumerate() {
                let packed = &mut a[(index * rows + row) * step..][..step];
                for (k, &factor) in factors.iter().enumerate() {
                    packed[arithmetic.position(k)] = factor;
                }
            }
        }

        let right = self.product.b.as_ref().expect("row sums were given a column of ones");
        self.read(right, terms, self.column..self.column + columns, unpacked);
        b.clear();
        b.resize(columns.next_multiple_of(L) * depth, 0.0);
        let b_panels = b.as_chunks_mut::<L>().0;
        for (k, factors) in unpacked.chunks_exact(columns).enumerate() {
            let ((whole, rest), k) = (factors.as_chunks::<L>(), arithmetic.position(k));
            for (panel, factors) in whole.iter().enumerate() {
                b_panels[panel * depth + k] = *factors;
            }
            if !rest.is_empty() {
                b_panels[whole.len() * depth + k][..rest.len()].copy_from_slice(rest);
            }
        }

        let mut moderate = true;
        for ((values, exponents), format) in
            [a, b].into_iter().zip(exponents).zip(arithmetic.decoded_as)
        {
            exponents.resize(values.len(), 0);
            moderate &= vectorized!(decode(format, values, exponents));
        }
        moderate
    }

    fn read(&self, factor: &Tensor, rows: Range<usize>, columns: Range<usize>, out: &mut Vec<f32>) {
        let [.., height, width] = *factor.shape() else { unreachable!("factors have two axes") };
        out.resize(rows.len() * columns.len(), 0.0);
        if columns.len() == width {
            factor.read_f32((self.batch * height + rows.start) * width, out);
        } else {
            factor.matrix(self.batch).sliced(0, rows).sliced(1, columns).read_f32(0, out);
        }
    }
}
