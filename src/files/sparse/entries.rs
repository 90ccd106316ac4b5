//! Puts entries that come in any order into sorted rows.

use bytemuck::Pod;

use crate::bail;
use crate::error::Result;
use crate::files::room;
use crate::tensor::{Csr, Dtype, Tensor, memory, shape_text};

/// The most bytes that an entry takes while it is read and sorted.
pub const ENTRY_BYTES: usize = 32;

/// Every row costs memory, even an empty one, so a small file may claim only this many.
const MAX_EMPTY_ROWS: usize = 1 << 25;

/// With the empty rows, few enough to be counted in 32 bits.
const MAX_ENTRIES: usize = 4_000_000_000;

/// Fails unless a tensor of this shape, with `count` entries, can be held. Gives its rows and its
/// columns, with every axis but the last folded into the rows.
pub fn check_shape(shape: &[usize], count: usize) -> Result<[usize; 2]> {
    let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
    let rows = leading.iter().fold(1, |rows: usize, &length| rows.saturating_mul(length));
    if count > MAX_ENTRIES {
        bail!("it is past the limit of {MAX_ENTRIES} sparse entries");
    }
    if rows > MAX_EMPTY_ROWS + count && shape.len() <= Tensor::MAX_AXES {
        let shape = shape_text(shape);
        bail!("the sparse shape {shape} is past the limit of {MAX_EMPTY_ROWS} empty rows");
    }
    Tensor::checked_len(shape)?;
    memory::require((8 * rows + ENTRY_BYTES * count) as f64, "the sparse tensor")?;
    Ok([rows, columns])
}

/// Entries inside a shape that has passed [`check_shape`], in the order of their file.
#[derive(Default)]
pub struct Entries {
    pub rows: Vec<u32>,
    pub columns: Vec<usize>,
    pub values: Vec<f64>,
    /// The last printed place of each value, if they come from text.
    pub places: Option<Vec<i16>>,
}

impl Entries {
    /// Makes room for `more`.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        room::reserve(&mut self.rows, more, ENTRY_BYTES)?;
        room::reserve(&mut self.columns, more, ENTRY_BYTES)?;
        room::reserve(&mut self.values, more, ENTRY_BYTES)?;
        self.places.iter_mut().try_for_each(|places| room::reserve(places, more, ENTRY_BYTES))
    }

    /// Adds an entry that was not printed.
    pub fn push(&mut self, row: usize, column: usize, value: f64) {
        self.rows.push(row as u32);
        self.columns.push(column);
        self.values.push(value);
    }

    /// Explicit zeros stay stored. Values at one place are summed in file order, in their own type.
    pub fn into_tensor(mut self, shape: &[usize], dtype: Dtype) -> Result<Tensor> {
        let [height, _] = check_shape(shape, self.values.len())?;
        let (mut rows, mut starts) = (std::mem::take(&mut self.rows), room::zeroed(height + 1)?);
        if rows.is_sorted() {
            (1..).zip(&rows).for_each(|(end, &row)| starts[row as usize + 1] = end);
            (0..height).for_each(|row| starts[row + 1] = usize::max(starts[row + 1], starts[row]));
        } else {
            rows.iter().for_each(|&row| starts[row as usize + 1] += 1);
            // Each row's end begins at its start, and moves on with each entry that it is given.
            let mut start = 0;
            starts[1..].iter_mut().for_each(|count| (*count, start) = (start, start + *count));
            for row in &mut rows {
                let end = &mut starts[*row as usize + 1];
                (*row, *end) = (*end as u32, *end + 1);
            }
            let (columns, values) =
                rayon::join(|| moved(self.columns, &rows), || moved(self.values, &rows));
            (self.columns, self.values) = (columns?, values?);
            self.places = self.places.map(|places| moved(places, &rows)).transpose()?;
        }
        self.in_rows(starts, shape, dtype)
    }

    /// As [`Self::into_tensor`], for entries whose rows begin at `starts` and are not listed.
    pub fn in_rows(
        mut self,
        mut starts: Vec<usize>,
        shape: &[usize],
        dtype: Dtype,
    ) -> Result<Tensor> {
        let [height, width] = check_shape(shape, self.values.len())?;
        self.sort_each_row(&mut starts, width, dtype);
        if dtype.format().is_none() && self.values.iter().any(|x| x.abs() >= 2f64.powi(53)) {
            bail!("sparse integers of 2^53 or more are not supported");
        }
        let entries = Csr::new((height, width), starts, self.columns, self.values);
        let tensor = Tensor::from_sparse(shape, dtype, entries);
        Ok(self.places.into_iter().fold(tensor, Tensor::printed))
    }

    /// Sorts by column, and merges the entries that share one.
    fn sort_each_row(&mut self, starts: &mut [usize], width: usize, dtype: Dtype) {
        let sum = |a: f64, b: f64| match dtype {
            Dtype::Float(format) => format.round(a + b),
            _ => dtype.decode(dtype.encode(a + b)),
        };
        let (mut first, mut kept, mut row, mut order) = (0, 0, Vec::new(), Vec::new());
        for end in &mut starts[1..] {
            let span = std::mem::replace(&mut first, *end)..*end;
            if span.start == kept && self.columns[span.clone()].is_sorted_by(|a, b| a < b) {
                kept = *end;
                continue;
            }
            let place = |at: usize| self.places.as_ref().map_or(0, |places| places[at]);
            row.extend(span.map(|at| (self.columns[at], self.values[at], place(at))));
            // One word with the column above the position sorts twice as fast as an entry.
            let bits = usize::BITS - row.len().leading_zeros();
            order.clear();
            if width.leading_zeros() >= bits {
                order.extend(row.iter().zip(0..).map(|(entry, at)| entry.0 << bits | at));
                order.sort_unstable();
            } else {
                order.extend(0..row.len());
                order.sort_by_key(|&at| row[at].0);
            }
            let mut last = None;
            for word in &order {
                let (column, mut value, mut place) = row[word & ((1 << bits) - 1)];
                if let Some((_, earlier, its_place)) = last.filter(|(other, _, _)| *other == column)
                {
                    (value, place, kept) = (sum(earlier, value), place.max(its_place), kept - 1);
                }
                (self.columns[kept], self.values[kept]) = (column, value);
                self.places.iter_mut().for_each(|places| places[kept] = place);
                (last, kept) = (Some((column, value, place)), kept + 1);
            }
            row.clear();
            *end = kept;
        }
        self.columns.truncate(kept);
        self.values.truncate(kept);
        self.places.iter_mut().for_each(|places| places.truncate(kept));
    }
}

/// Each item at its new position.
fn moved<T: Pod>(items: Vec<T>, positions: &[u32]) -> Result<Vec<T>> {
    let mut moved = room::zeroed(items.len())?;
    items.iter().zip(positions).for_each(|(&item, &at)| moved[at as usize] = item);
    Ok(moved)
}
