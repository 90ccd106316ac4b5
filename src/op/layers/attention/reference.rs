//! The true result, a band of queries at a time, and with it the sizes that errors scale with.

use crate::error::Result;
use crate::exact::certified::{self, Estimates, Estimator};
use crate::exact::elementary::exp;
use crate::exact::wide::{Double, Wide, fold, greatest, sum, unit_near};
use crate::exact::{Matrix, Reference};
use crate::number::Format;
use crate::tensor::{Tensor, memory};
use crate::vectorized;

use super::allowance::{Scales, score_size};
use super::{Heads, read_bias};

/// The queries of one task, which prepares the keys anew.
const BLOCK: usize = 1024;
const LANES: usize = 8;

/// The gap below the greatest score past which a weight counts as zero. In f64, its square stays
/// normal.
#[inline(always)]
fn cutoff<T: Wide>() -> f64 {
    if T::PAIRED { -660.0 } else { -280.0 }
}

/// One column of the values, in a unit of its own.
#[derive(Clone, Copy)]
struct Column {
    unit: f64,
    mean: f64,
    /// The root mean square.
    size: f64,
    range: f64,
}

/// A head's keys and values, laid out for products.
struct Context {
    /// `[width, keys]`.
    keys: Vec<f64>,
    /// The mean square of each line of `keys`.
    key_energies: Vec<f64>,
    longest_key: f64,
    has_special_keys: bool,
    /// `[keys, value_width]`, in the columns' units and with zeros for what is not finite.
    values: Vec<f64>,
    /// The key, column and value of each of those.
    specials: Vec<(usize, usize, f64)>,
    columns: Vec<Column>,
    /// For each key, the largest and the mean square of its values over their columns' sizes.
    reaches: Vec<f64>,
    energies: Vec<f64>,
}

#[inline(always)]
fn finite(x: f64) -> f64 {
    if x.is_finite() { x } else { 0.0 }
}

fn has_special(values: &[f64]) -> bool {
    vectorized!(values.iter().fold(false, |found, x| found | !x.is_finite()))
}

/// Puts each column of `values` in a unit of its own, and measures it.
fn scale_columns(values: &mut [f64], width: usize) -> Vec<Column> {
    let count = (values.len() / width) as f64;
    let (mut lows, mut highs) = (values[..width].to_vec(), values[..width].to_vec());
    vectorized!(for row in values.chunks_exact(width) {
        for ((low, high), &x) in lows.iter_mut().zip(highs.iter_mut()).zip(row) {
            (*low, *high) = (if x < *low { x } else { *low }, if x > *high { x } else { *high });
        }
    });
    let scales: Vec<f64> =
        lows.iter().zip(&highs).map(|(low, high)| 1.0 / unit_near(high.max(-low))).collect();
    let [mut sums, mut squares] = [(); 2].map(|()| vec![0.0; width]);
    vectorized!(for row in values.chunks_exact_mut(width) {
        for (((sum, square), x), scale) in
            sums.iter_mut().zip(squares.iter_mut()).zip(row).zip(&scales)
        {
            *x *= scale;
            (*sum, *square) = (*sum + *x, *square + *x * *x);
        }
    });
    let column = |at: usize| Column {
        unit: 1.0 / scales[at],
        mean: sums[at] / count,
        size: (squares[at] / count).sqrt(),
        range: highs[at] * scales[at] - lows[at] * scales[at],
    };
    (0..width).map(column).collect()
}

impl Context {
    fn new(heads: &Heads, head: usize) -> Self {
        let (count, width) = (heads.keys, heads.value_width);
        let keys = heads.matrix("k", head).transposed().to_f64().into_owned();
        let mut values = heads.matrix("v", head).to_f64().into_owned();
        let (mut lengths, mut specials) = (vec![0.0; count], Vec::new());
        let key_energy = |line: &[f64]| {
            vectorized!({
                lengths
                    .iter_mut()
                    .zip(line)
                    .for_each(|(length, &k)| *length += finite(k) * finite(k));
                fold(line, 0.0, |k| finite(k) * finite(k), |a, b| a + b) / count as f64
            })
        };
        let key_energies = keys.chunks(count).map(key_energy).collect();
        if has_special(&values) {
            let odd = values.iter_mut().enumerate().filter(|(_, value)| !value.is_finite());
            specials.extend(odd.map(|(at, value)| (at / width, at % width, std::mem::take(value))));
        }
        let columns = scale_columns(&mut values, width);
        let inverses: Vec<f64> = columns.iter().map(|column| finite(1.0 / column.size)).collect();
        let used = inverses.iter().filter(|inverse| **inverse > 0.0).count().max(1) as f64;
        let (mut reaches, mut energies, mut squares) =
            (vec![0.0; count], vec![0.0; count], vec![0.0; width]);
        vectorized!(for ((row, reach), energy) in
            values.chunks_exact(width).zip(&mut reaches).zip(&mut energies)
        {
            for ((square, x), inverse) in squares.iter_mut().zip(row).zip(&inverses) {
                *square = (x * inverse) * (x * inverse);
            }
            *reach = fold(&squares, 0.0, |x| x, |a, b| if b > a { b } else { a }).sqrt();
            *energy = fold(&squares, 0.0, |x| x, |a, b| a + b) / used;
        });
        let (longest_key, has_special_keys) = (greatest(&lengths).sqrt(), has_special(&keys));
        Self {
            keys,
            key_energies,
            longest_key,
            has_special_keys,
            values,
            specials,
            columns,
            reaches,
            energies,
        }
    }
}

/// What the weights of one query came to. The greatest is 1.
#[derive(Clone, Copy)]
struct Weighed<T> {
    /// The greatest score, mask included: -inf if no key is seen.
    top: f64,
    /// Whose score that is.
    top_key: usize,
    /// The sum of all the weights.
    total: T,
    /// Bounds the relative error of a weight, apart from the rounding of its gap.
    error: f64,
    /// The typical norm of the terms of a score.
    terms: f64,
    /// Over the other keys, the sums of `weight * reach`, of that times the gap, of
    /// `weight^2 * energy`, and of that times the score's squared size.
    sums: [f64; 4],
}

/// The queries of one head that are being worked on.
struct Band<'a> {
    heads: &'a Heads<'a>,
    context: &'a Context,
    mask: Option<&'a Tensor>,
    scale: Double,
    /// Room for a row of the mask, and then for the gaps.
    line: Vec<f64>,
}

impl Band<'_> {
    /// Turns a query's products with the keys into weights.
    fn weigh<T: Wide>(&mut self, query: usize, q: &[f64], products: &mut [T]) -> Weighed<T> {
        let (heads, context, scale) = (self.heads, self.context, T::near(self.scale));
        let (scores, hidden) = products.split_at_mut(heads.visible(query));
        hidden.fill(T::of(0.0));
        let (line, mut shift) = (&mut self.line[..scores.len()], 0.0);
        vectorized!(scores.iter_mut().for_each(|score| *score = *score * scale));
        if let Some(mask) = self.mask {
            read_bias(mask, query * heads.keys, line);
            // A huge bias on every key would otherwise swallow the scores.
            shift = finite(greatest(line));
            vectorized!(for (score, &bias) in scores.iter_mut().zip(&*line) {
                *score = if bias == f64::NEG_INFINITY {
                    T::of(bias)
                } else {
                    *score + (T::of(bias) - T::of(shift))
                };
            });
        }
        let squares = q.iter().map(|&q| finite(q) * finite(q));
        let largest =
            squares.clone().sum::<f64>().sqrt() * context.longest_key * scale.high().abs();
        let terms = squares.zip(&context.key_energies).map(|(q, k)| q * k).sum::<f64>().sqrt()
            * scale.high().abs();
        let error = T::FUNCTION + (T::product_error(q.len()) + 12.0 * T::UNIT) * largest;
        let top = greatest(scores);
        let mut weighed = Weighed {
            top: top + shift,
            top_key: 0,
            total: T::of(1.0),
            error,
            terms,
            sums: [0.0; 4],
        };
        if !top.is_finite() {
            scores.fill(T::of(0.0));
            return weighed;
        }
        weighed.top_key = position(scores, top);
        let best = scores[weighed.top_key];
        vectorized!(for (score, gap) in scores.iter_mut().zip(line.iter_mut()) {
            let difference = *score - best;
            *gap =
                if difference.high() > cutoff::<T>() { difference.high() } else { cutoff::<T>() };
            // Huge pairs with the same nearest f64 may differ by this much.
            let is_past = T::PAIRED && difference.high() > 300.0;
            *score = exp(if is_past { T::of(300.0) } else { difference }, 0.0, cutoff::<T>());
        });
        weighed.total = sum(scores);
        scores[weighed.top_key] = T::of(0.0);
        weighed.sums = vectorized!(moments(scores, line, context, weighed.top, terms));
        scores[weighed.top_key] = T::of(1.0);
        weighed
    }

    /// Turns a query's weighted sums of the values into its results, with their bounds and scales.
    fn finish<T: Wide>(
        &self,
        query: usize,
        weighed: &Weighed<T>,
        sizes: &[f64],
        mut out: Estimates<T>,
        statistics: &mut [f64],
    ) {
        let (Self { heads, context, .. }, Weighed { top, top_key, total, error, terms, sums }) =
            (self, *weighed);
        let (count, inverse) = (heads.visible(query) as f64, 1.0 / total.high());
        let (header, elements) = statistics.split_at_mut(Scales::HEADER);
        header.copy_from_slice(&[top, score_size(top, 0.0, terms).sqrt()]);
        // A gap is rounded three times, and the weights' mean gap is under the logarithm of their
        // number.
        let per_term = error
            + T::product_error(heads.keys)
            + 3.0 * T::UNIT * if T::PAIRED { -cutoff::<T>() } else { 0.0 };
        let per_result = error + T::SUM + (4.0 + 3.0 * count.ln()) * T::UNIT;
        let mass =
            (per_term * (sums[0] + context.reaches[top_key]) + 3.0 * T::UNIT * sums[1]) * inverse;
        let dropped = 4.0 * count * pxfm::f_exp(cutoff::<T>());
        let best = &context.values[top_key * heads.value_width..];
        for (at, (column, scales)) in
            context.columns.iter().zip(elements.as_chunks_mut().0).enumerate()
        {
            out.values[at] = out.values[at] / total;
            let value = out.values[at].high();
            let of_terms =
                if T::PAIRED { per_term * sizes[at] * inverse } else { mass * column.size };
            let bound = of_terms + per_result * value.abs() + dropped * column.size;
            out.errors[at] = if error < 1e-3 { bound } else { column.range };
            out.rescale(at, [column.unit, 1.0]);
            // A column whose mean stands out varies about that; any other may owe it to a few keys.
            let centre =
                if 2.0 * column.mean.powi(2) > column.size.powi(2) { column.mean } else { 0.0 };
            let variance =
                (column.size.powi(2) - centre * centre).max(0.0) + (value - centre).powi(2);
            let spread =
                (sums[3] * variance + (header[1] * (best[at] - value)).powi(2)).sqrt() * inverse;
            let norm = (sums[2] * column.size.powi(2) + best[at].powi(2)).sqrt() * inverse;
            let own =
                if top == f64::NEG_INFINITY { [column.mean, column.size] } else { [spread, norm] };
            *scales = [
                own[0] * column.unit,
                own[1] * column.unit,
                (column.range * column.unit).min(f64::MAX),
            ];
        }
        if !top.is_finite() {
            out.fill(if top == f64::NEG_INFINITY { 0.0 } else { f64::NAN });
            out.errors.fill(if error.is_finite() { 0.0 } else { f64::INFINITY });
        }
        if context.has_special_keys || !context.specials.is_empty() {
            self.add_specials(query, out, elements.as_chunks_mut().0);
        }
    }

    /// Brings in the values that are not finite. Whether a hidden one, or a hidden key that is not
    /// finite, spoils the result depends on which tiles a kernel skips, so there anything is
    /// allowed.
    fn add_specials<T: Wide>(&self, query: usize, out: Estimates<T>, scales: &mut [[f64; 3]]) {
        let mut biases = vec![0.0; self.heads.keys];
        self.mask.inspect(|mask| read_bias(mask, query * biases.len(), &mut biases));
        biases[self.heads.visible(query)..].fill(f64::NEG_INFINITY);
        if self.context.has_special_keys && biases.contains(&f64::NEG_INFINITY) {
            scales.fill([f64::INFINITY; 3]);
        }
        for &(key, column, value) in &self.context.specials {
            if biases[key] > f64::NEG_INFINITY {
                (out.values[column], out.errors[column]) =
                    (T::of(out.values[column].high() + value), 0.0);
            }
            if biases[key] == f64::NEG_INFINITY || value.is_infinite() {
                scales[column] = [f64::INFINITY; 3];
            }
        }
    }
}

/// Where the first score with this nearest f64 is.
fn position<T: Wide>(scores: &[T], wanted: f64) -> usize {
    const RUN: usize = 32;
    let (runs, mut first) = (scores.as_chunks::<RUN>().0, 0);
    vectorized!(for run in runs {
        if run.iter().fold(false, |found, score| found | (score.high() == wanted)) {
            break;
        }
        first += RUN;
    });
    first + scores[first..].iter().position(|score| score.high() == wanted).unwrap_or(0)
}

/// See [`Weighed::sums`].
#[inline(always)]
fn moments<T: Wide>(
    weights: &[T],
    gaps: &[f64],
    context: &Context,
    top: f64,
    terms: f64,
) -> [f64; 4] {
    let [mut masses, mut gapped, mut squares, mut spreads] = [[0.0; LANES]; 4];
    let mut add = |lane: usize, weight: T, gap: f64, reach: f64, energy: f64| {
        let (mass, square) = (weight.high() * reach, weight.high() * weight.high() * energy);
        masses[lane] += mass;
        gapped[lane] -= mass * gap;
        squares[lane] += square;
        spreads[lane] += square * score_size(top + gap, gap, terms);
    };
    let [gap_runs, reaches, energies] =
        [gaps, &context.reaches, &context.energies].map(|x| x.as_chunks::<LANES>().0);
    for (((weights, gaps), reaches), energies) in
        weights.as_chunks::<LANES>().0.iter().zip(gap_runs).zip(reaches).zip(energies)
    {
        for lane in 0..LANES {
            add(lane, weights[lane], gaps[lane], reaches[lane], energies[lane]);
        }
    }
    for key in weights.len() / LANES * LANES..weights.len() {
        add(0, weights[key], gaps[key], context.reaches[key], context.energies[key]);
    }
    [masses, gapped, squares, spreads].map(|lanes| lanes.iter().sum())
}

impl Estimator for Heads<'_> {
    fn statistics(&self) -> usize {
        Scales::HEADER + 3 * self.value_width
    }

    fn estimate<T: Wide>(&self, rows: &[usize], mut out: Estimates<T>, statistics: &mut [f64]) {
        let (width, height) = (self.value_width, ((1 << 21) / self.keys).clamp(24, 144));
        let (mut done, mut products, mut sizes) = (0, Vec::new(), Vec::new());
        for rows in rows.chunk_by(|a, b| a / self.queries == b / self.queries) {
            let head = rows[0] / self.queries;
            let (context, queries, mask) =
                (Context::new(self, head), self.matrix("q", head), self.mask(head));
            let (scale, line) = (self.scale(), vec![0.0; self.keys]);
            let mut band =
                Band { heads: self, context: &context, mask: mask.as_ref(), scale, line };
            for rows in rows.chunks(height) {
                let mut q = vec![0.0; rows.len() * self.width];
                let part = |place: usize| place * self.width..(place + 1) * self.width;
                for (place, row) in rows.iter().enumerate() {
                    queries.read_f64(row % self.queries * self.width, &mut q[part(place)]);
                }
                let seen = self.visible(rows[rows.len() - 1] % self.queries).max(1);
                products.resize(rows.len() * seen, T::of(0.0));
                let keys = Matrix::new(&context.keys, self.width, self.keys).columns(0..seen);
                T::multiply(
                    &q.iter().map(|&q| T::of(q)).collect::<Vec<_>>(),
                    keys,
                    &mut products,
                    &mut sizes,
                );
                let weigh =
                    |(place, line)| band.weigh(rows[place] % self.queries, &q[part(place)], line);
                let weighed: Vec<Weighed<T>> =
                    products.chunks_mut(seen).enumerate().map(weigh).collect();
                let values = Matrix::new(&context.values, self.keys, width).rows(0..seen);
                T::multiply(
                    &products,
                    values,
                    &mut out.values[done * width..][..rows.len() * width],
                    &mut sizes,
                );
                for (place, (row, weighed)) in rows.iter().zip(&weighed).enumerate() {
                    let (sizes, kept) =
                        (sizes.get(place * width..).unwrap_or(&[]), self.statistics());
                    band.finish(
                        row % self.queries,
                        weighed,
                        sizes,
                        out.row(done, width),
                        &mut statistics[done * kept..][..kept],
                    );
                    done += 1;
                }
            }
        }
    }
}

impl Heads<'_> {
    pub(super) fn reference(&self, format: Format) -> Result<Reference> {
        let shape = self.shape();
        memory::require(64.0 * Tensor::checked_len(&shape)? as f64, "the exact result")?;
        if self.keys == 0 {
            return Ok(Reference::unrounded(Tensor::from_chunks(&shape, format, |_, out| {
                out.fill(0.0)
            })));
        }
        let rows = self.count() * self.queries;
        let block = self.queries.clamp(1, BLOCK).min(rows.div_ceil(8).max(288));
        Ok(certified::reference(self, [rows, self.value_width], block, format)?.reshaped(&shape))
    }
}
