//! Sums of dense factors: chooses which sums go side by side.

use rayon::prelude::*;

use crate::error::Result;
use crate::recipe::{Order, ResolvedRecipe};
use crate::tensor::{Product, Tensor};

use super::adder::{Adder, Carrier, RowFactors, TermRows};
use super::batched::BatchedSums;
use super::lines::{BatchLines, Compact, MatrixLines, WIDEST, side_by_side};
use super::tiles::Tiles;
use super::unread::{LONG, Unread};

/// A side of the output that is at most this long would leave most of a tile empty.
pub const THIN: usize = 4;

/// Terms that are worth another thread.
const THREAD_TERMS: usize = 1 << 17;

/// Replaces `out`, which holds the addends if the sums start from them, by the sums. No size is
/// zero. `native` says that the adder is the processor's own.
pub fn sum<V: Carrier>(
    product: &Product,
    settled: &ResolvedRecipe,
    adder: &dyn Adder<V>,
    native: bool,
    out: &mut [V],
) -> Result<()> {
    let (m, k, n) = product.sizes();
    if let Some(slabs) = product.slabs() {
        let Product { a, b, .. } = product.batch(0);
        let is_in_place = |factor: &Tensor| V::in_place(factor).is_some();
        // Sums across the storage are taken side by side from where they lie.
        let is_across = m > 1 && is_in_place(&a.transposed()) && b.as_ref().is_none_or(is_in_place);
        if k > LONG && !is_across {
            out.par_chunks_mut(1).enumerate().for_each(|(row, out)| {
                let line = Unread { a: &a.sliced(0, row..row + 1), b: b.as_ref() };
                BatchedSums(adder).sum(
                    &settled.order,
                    line.rows(),
                    out,
                    settled.starting.is_some(),
                );
            });
            return Ok(());
        }
        if m > 1 && !is_across && !is_in_place(&a) {
            for rows in slabs {
                let slab = Product { b: b.clone(), ..Product::row_sums(a.sliced(0, rows.clone())) };
                sum(&slab, settled, adder, native, &mut out[rows])?;
            }
            return Ok(());
        }
    }
    let (a, b) =
        (Compact::new(&product.a), product.b.as_ref().map(|b| Compact::new(&b.transposed())));
    let (a, b) = (a.read::<V>(), b.as_ref().map(Compact::read::<V>));
    let (order, started) = (&settled.order, settled.starting.is_some());
    let sums = OrderedSums {
        strands: BatchedSums(adder),
        order,
        started,
        a: &a,
        b: b.as_ref(),
        sizes: (m, k, n),
    };
    match &b {
        _ if m * n < 32 && m < 8 && k < 256 && product.batches() >= 4 => sums.across_batches(out),
        Some(b) if native && n > THIN && !order.compensates() && !order.widens() => {
            Tiles::new(&a, b, (m, k, n), &settled.plan(k)?, settled.fma).run(out);
        }
        _ => sums.across_rows(native, out),
    }
    Ok(())
}

struct OrderedSums<'a, V: Clone> {
    strands: BatchedSums<'a, V>,
    order: &'a Order,
    started: bool,
    a: &'a BatchLines<'a, V>,
    b: Option<&'a BatchLines<'a, V>>,
    sizes: (usize, usize, usize),
}

impl<V: Carrier> OrderedSums<'_, V> {
    /// Consecutive elements of a batch of tiny products go side by side.
    fn across_batches(&self, out: &mut [V]) {
        let (m, k, n) = self.sizes;
        let matrices = (4096 / (m * k * n)).clamp(4, 64);
        let chunks = out
            .par_chunks_mut(matrices * m * n)
            .enumerate()
            .with_min_len(THREAD_TERMS / (matrices * m * k * n));
        // Where the line of each element of one matrix starts, in each factor.
        let pattern = |batch: &BatchLines<V>, line: fn(usize, usize) -> usize| -> Vec<usize> {
            (0..m * n).map(|element| batch.matrix(0).across * line(element, n)).collect()
        };
        let of_rows = pattern(self.a, |element, n| element / n);
        let of_columns = self.b.map_or(Vec::new(), |b| pattern(b, |element, n| element % n));
        chunks.for_each_init(<(Vec<V>, Vec<usize>)>::default, |(room, offsets), (chunk, out)| {
            let width = out.len();
            room.resize(2 * k * width, V::default());
            offsets.resize(width, 0);
            let (values, factors) = room.split_at_mut(k * width);
            let mut gather = |batch: &BatchLines<V>, pattern: &[usize], out: &mut [V]| {
                for (matrix, offsets) in (chunk * matrices..).zip(offsets.chunks_mut(m * n)) {
                    let start = batch.offset(matrix);
                    offsets.iter_mut().zip(pattern).for_each(|(at, line)| *at = start + line);
                }
                let lines = batch.matrix(0);
                side_by_side(lines.values, offsets, lines.along, width, out);
            };
            gather(self.a, &of_rows, values);
            self.b.inspect(|b| gather(b, &of_columns, factors));
            let factors =
                if self.b.is_some() { RowFactors::Each(factors) } else { RowFactors::One };
            self.strands.sum(
                self.order,
                TermRows::packed(values, factors, width),
                out,
                self.started,
            );
        });
    }

    /// The rows of `a` go side by side against each column of `b`, unless one fills a vector alone.
    fn across_rows(&self, native: bool, out: &mut [V]) {
        let (m, k, n) = self.sizes;
        let first = self.a.matrix(0);
        let in_place = first.across == 1 && n <= THIN;
        let alone = first.along == 1
            && n <= THIN
            && (m < 4 && native || k >= 512 && self.order.has_lanes());
        let height = match () {
            _ if m == 1 || alone => 1,
            _ if in_place => {
                m.div_ceil(rayon::current_num_threads()).clamp(64, 1024).next_multiple_of(64)
            }
            _ if native && k > 1 << 14 => 8,
            _ if native && k > 64 => 32,
            _ => WIDEST,
        };
        let matrices =
            out.par_chunks_mut(m * n).enumerate().with_min_len(THREAD_TERMS / (m * k * n));
        matrices.for_each(|(index, out)| {
            let (a, b) = (self.a.matrix(index), self.b.map(|b| b.matrix(index)));
            let bands = out
                .par_chunks_mut(height * n)
                .enumerate()
                .with_min_len(THREAD_TERMS / (height * k * n));
            bands.for_each_init(Vec::new, |room, (band, out)| {
                self.band(a, b, band * height, in_place, out, room)
            });
        });
    }

    fn band(
        &self,
        a: MatrixLines<V>,
        b: Option<MatrixLines<V>>,
        first: usize,
        in_place: bool,
        out: &mut [V],
        room: &mut Vec<V>,
    ) {
        let (_, k, n) = self.sizes;
        let width = out.len() / n;
        let packs = !in_place && width > 1;
        let gathers = width > 1 && b.is_some_and(|b| b.along > 1);
        let [for_b, for_a] = [gathers, packs].map(|needed| k * usize::from(needed));
        room.resize(width + for_b + for_a * width, V::default());
        let (sums, room) = room.split_at_mut(width);
        let (gathered, packed) = room.split_at_mut(for_b);
        let mut rows = TermRows {
            values: a.line(first),
            factors: RowFactors::One,
            stride: a.along,
            count: k,
            picks: None,
        };
        if packs {
            a.pack(first..first + width, None, width, packed);
            rows = TermRows::packed(packed, RowFactors::One, width);
        }
        for column in 0..n {
            let factors = match b {
                Some(b) if gathers => {
                    b.pack(column..column + 1, None, 1, gathered);
                    RowFactors::Shared(gathered, 1)
                }
                Some(b) if width == 1 && b.along == rows.stride => RowFactors::Each(b.line(column)),
                Some(b) => RowFactors::Shared(b.line(column), b.along),
                None => RowFactors::One,
            };
            if self.started {
                sums.iter_mut().zip(out.chunks(n)).for_each(|(sum, row)| *sum = row[column]);
            }
            self.strands.sum(self.order, TermRows { factors, ..rows }, sums, self.started);
            sums.iter().zip(out.chunks_mut(n)).for_each(|(sum, row)| row[column] = *sum);
        }
    }
}
