//! Gathers marked elements, a run at a time, into summaries of bounded size.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::measure::map::{Map, MapGeometry};
use crate::measure::sides::map_ranges;
use crate::tensor::{Tensor, row_major_strides};

use super::Marker;
use super::axis::AxisMarks;

/// Up to this many marks are listed one by one.
const FEW: usize = 3;

/// Up to this many runs are kept: enough for the faces of a cube 512 on a side, in 8 MB.
const KEPT_RUNS: usize = 1 << 19;

/// What is known of the marked elements.
pub struct Marks {
    pub count: u64,
    /// From the first to the last, in row-major order.
    pub span: Range<usize>,
    pub first_few: Vec<usize>,
    /// All of them, unless there are too many runs.
    pub runs: Option<Vec<Range<usize>>>,
    pub axes: Vec<AxisMarks>,
    /// For each tensor, the bits that it has at every mark.
    pub fills: Vec<Option<u64>>,
    grid: MapGeometry,
    cells: Vec<u64>,
}

/// The share of [`Marks`] that one piece adds and that depends on order.
struct Found {
    end: usize,
    runs: Vec<Range<usize>>,
    first_few: Vec<usize>,
    fills: Vec<Option<u64>>,
}

impl Marks {
    /// Asks `mark` about every element. Gives nothing if none is marked.
    pub fn gather(shape: &[usize], mark: Marker, tensors: &[&Tensor]) -> Option<Self> {
        Self::from_pieces(shape, shape.iter().product(), tensors, &|range| {
            let mut marks = vec![false; range.len()];
            mark(range.start, &mut marks);
            if bytemuck::cast_slice::<_, u8>(&marks).iter().fold(0, |any, mark| any | mark) == 0 {
                return Vec::new();
            }
            runs(&marks).map(|run| range.start + run.start..range.start + run.end).collect()
        })
    }

    /// The marks at these ascending row-major indices, unless there are none.
    pub fn listed(shape: &[usize], indices: &[usize], tensors: &[&Tensor]) -> Option<Self> {
        Self::from_pieces(shape, indices.len(), tensors, &|range| {
            let runs = indices[range].chunk_by(|left, right| left + 1 == *right);
            runs.map(|run| run[0]..run[0] + run.len()).collect()
        })
    }

    /// `runs_of` gives the runs of marked elements that each piece of `0..len` stands for.
    fn from_pieces(
        shape: &[usize],
        len: usize,
        tensors: &[&Tensor],
        runs_of: &(dyn Fn(Range<usize>) -> Vec<Range<usize>> + Sync),
    ) -> Option<Self> {
        let grid = MapGeometry::new(shape, [16, 64]);
        let axes: Vec<AxisMarks> = shape
            .iter()
            .zip(row_major_strides(shape))
            .map(|(&n, by)| AxisMarks::new(n, by))
            .collect();
        let cells = Mutex::new(vec![0; grid.len()]);
        let seen = AtomicUsize::new(0);
        let found = map_ranges(len, |range| {
            let runs = runs_of(range);
            let (end, mut own) = (runs.last()?.end, vec![0; grid.len()]);
            let first_few: Vec<usize> = runs.iter().cloned().flatten().take(FEW).collect();
            let (mut row, mut within) = (0, 0..0);
            for run in &runs {
                // Another run in the same row has only its columns to add.
                if let Some(last) = axes.last().filter(|_| run.end <= within.end) {
                    let columns = run.start - within.start..run.end - within.start;
                    grid.add_rectangle(row, 1, columns.clone(), &mut own);
                    last.set(columns);
                    continue;
                }
                axes.iter().for_each(|axis| axis.touch(run));
                grid.add_run(run, &mut own);
                row = (run.end - 1) / grid.extent[1];
                within = row * grid.extent[1]..(row + 1) * grid.extent[1];
            }
            let mut cells = cells.lock().expect("no holder panics");
            cells.iter_mut().zip(own).for_each(|(cell, own)| *cell += own);
            drop(cells);
            let fills = tensors.iter().map(|tensor| fill(tensor, &runs)).collect();
            let is_kept = seen.fetch_add(runs.len(), Relaxed) + runs.len() <= KEPT_RUNS;
            Some(Found { end, runs: if is_kept { runs } else { Vec::new() }, first_few, fills })
        });
        let found: Vec<Found> = found.into_iter().flatten().collect();
        let (first, last) = (found.first()?, found.last()?);
        let cells: Vec<u64> = cells.into_inner().expect("no holder panics");
        let shared = |(at, bits): (usize, &Option<u64>)| {
            bits.filter(|_| found.iter().all(|part| part.fills[at] == *bits))
        };
        Some(Self {
            count: cells.iter().sum(),
            span: first.first_few[0]..last.end,
            first_few: found.iter().flat_map(|part| &part.first_few).copied().take(FEW).collect(),
            fills: first.fills.iter().enumerate().map(shared).collect(),
            runs: (seen.into_inner() <= KEPT_RUNS)
                .then(|| found.iter().flat_map(|part| part.runs.iter().cloned()).collect()),
            axes,
            grid,
            cells,
        })
    }

    /// The share of each cell that is marked.
    pub fn map(&self) -> Map {
        let share = |(cell, &count): (usize, &u64)| count as f64 / self.grid.area(cell) as f64;
        self.grid.map(self.cells.iter().enumerate().map(share))
    }

    /// Whether a good part of the tensor is bare, where an even spread would have put many marks.
    pub fn has_bare_patches(&self) -> bool {
        let len = (self.grid.extent[0] * self.grid.extent[1]) as f64;
        let bare = self.cells.iter().enumerate().filter(|cell| *cell.1 == 0);
        let bare = bare.map(|(cell, _)| self.grid.area(cell)).sum::<usize>() as f64;
        bare > 0.1 * len && self.count as f64 / len * self.grid.area(0) as f64 > 6.0
    }
}

/// The bits that `tensor` has throughout some runs, of which there is at least one.
fn fill(tensor: &Tensor, runs: &[Range<usize>]) -> Option<u64> {
    let (first, size) = (tensor.read_bytes(runs[0].start, 1), tensor.dtype().bytes());
    let is_filled = |run: &Range<usize>| {
        let run = tensor.read_bytes(run.start, run.len());
        run[..size] == *first && run[size..] == run[..run.len() - size]
    };
    runs.iter().all(is_filled).then(|| tensor.bits(runs[0].start))
}

/// The runs of `true`.
fn runs(marks: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let bytes: &[u8] = bytemuck::cast_slice(marks);
    let skip = move |from: usize, value: u8| {
        let (words, tail) = bytes[from..].as_chunks::<8>();
        let others = |word: &[u8; 8]| u64::from_le_bytes(*word) ^ u64::from_le_bytes([value; 8]);
        match words.iter().map(others).enumerate().find(|word| word.1 != 0) {
            Some((at, word)) => from + 8 * at + word.trailing_zeros() as usize / 8,
            None => from + 8 * words.len() + tail.iter().take_while(|&&x| x == value).count(),
        }
    };
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = skip(end, 0);
        end = skip(start, 1);
        (start < end).then_some(start..end)
    })
}
