//! Gathers marked elements, a run at a time, into summaries of bounded size.

use std::ops::Range;
use std::sync::Mutex;

use crate::measure::map::{Grid, Map};
use crate::measure::sides::map_ranges;
use crate::tensor::{Tensor, row_major_strides};

use super::Marker;
use super::axis::Axis;

/// Up to this many marks are listed one by one.
const FEW: usize = 3;

/// What is known of the marked elements.
pub struct Marks {
    pub count: u64,
    /// From the first to the last, in row-major order.
    pub span: Range<usize>,
    pub first_few: Vec<usize>,
    pub axes: Vec<Axis>,
    /// For each tensor, the bits that it has at every mark.
    pub fills: Vec<Option<u64>>,
    grid: Grid,
    cells: Vec<u64>,
}

/// The share of [`Marks`] that one piece adds and that depends on order.
struct Found {
    end: usize,
    first_few: Vec<usize>,
    fills: Vec<Option<u64>>,
}

impl Marks {
    /// Asks `mark` about every element. Gives nothing if none is marked.
    pub fn gather(shape: &[usize], mark: Marker, tensors: &[&Tensor]) -> Option<Self> {
        let grid = Grid::new(shape, [16, 64]);
        let axes: Vec<Axis> =
            shape.iter().zip(row_major_strides(shape)).map(|(&n, by)| Axis::new(n, by)).collect();
        let cells = Mutex::new(vec![0; grid.len()]);
        let found = map_ranges(shape.iter().product(), |range| {
            let mut marks = vec![false; range.len()];
            mark(range.start, &mut marks);
            let placed = |run: Range<usize>| range.start + run.start..range.start + run.end;
            let first_few: Vec<usize> = runs(&marks).flat_map(placed).take(FEW).collect();
            let first = *first_few.first()?;
            let (mut own, mut end) = (vec![0; grid.len()], first);
            for run in runs(&marks).map(placed) {
                axes.iter().for_each(|axis| axis.touch(&run));
                grid.add_run(&run, &mut own);
                end = run.end;
            }
            let mut cells = cells.lock().expect("no holder panics");
            cells.iter_mut().zip(own).for_each(|(cell, own)| *cell += own);
            drop(cells);
            let marked = &marks[first - range.start..end - range.start];
            let fills = tensors.iter().map(|tensor| fill(tensor, &first_few, marked)).collect();
            Some(Found { end, first_few, fills })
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

/// The bits that `tensor` has wherever `marks`, which begin at the first of `first_few`, are set.
fn fill(tensor: &Tensor, first_few: &[usize], marks: &[bool]) -> Option<u64> {
    let bits = tensor.bits(first_few[0]);
    if first_few.iter().any(|&index| tensor.bits(index) != bits) {
        return None;
    }
    let (bytes, size) = (tensor.read_bytes(first_few[0], marks.len()), tensor.dtype().bytes());
    let is_filled = |run: Range<usize>| {
        let run = &bytes[run.start * size..run.end * size];
        run[..size] == bytes[..size] && run[size..] == run[..run.len() - size]
    };
    runs(marks).all(is_filled).then_some(bits)
}

/// The runs of `true`.
fn runs(marks: &[bool]) -> impl Iterator<Item = Range<usize>> {
    let bytes: &[u8] = bytemuck::cast_slice(marks);
    let skip = move |from: usize, value: u8| {
        let rest = &bytes[from..];
        let whole = 32 * rest.as_chunks().0.iter().take_while(|x| **x == [value; 32]).count();
        from + whole + rest[whole..].iter().take_while(|&&byte| byte == value).count()
    };
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = skip(end, 0);
        end = skip(start, 1);
        (start < end).then_some(start..end)
    })
}
