//! A coarse picture of a tensor, for terminals and pages.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::exact::Reference;
use crate::number::Real;
use crate::tensor::Tensor;

use super::block::Block;
use super::sides::{Sides, map_ranges};

/// A grid of cells over a tensor's last axis (across) and its other axes folded together (down).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Map {
    /// Cells down.
    pub rows: usize,
    /// Cells across.
    pub columns: usize,
    /// The elements that a cell covers, down and across. The last ones may cover fewer.
    pub cell_shape: [usize; 2],
    /// One figure for each cell, row by row.
    pub cells: Vec<Real>,
}

impl Map {
    /// The largest absolute error in each cell: infinite for a NaN or infinity mismatch.
    pub fn of_error(result: &Tensor, reference: &Reference) -> Self {
        let sides = Sides::against(result, reference);
        let grid = MapGeometry::new(&sides.shape, [32, 64]);
        let cells = std::sync::Mutex::new(vec![0.0f64; grid.len()]);
        map_ranges(sides.len(), |range| {
            let (mut own, mut gaps) = (vec![0.0f64; grid.len()], [0.0; Block::SIZE]);
            sides.piece(range).for_each_block(|block| {
                block.gaps(&mut gaps);
                let mut raise = |cell: usize, run: Range<usize>| {
                    let largest = gaps[run].iter().map(|gap| gap.to_bits()).max().unwrap_or(0);
                    own[cell] = own[cell].max(f64::from_bits(largest));
                };
                let Some(support) = sides.support() else {
                    return grid.for_each_run(block.range.clone(), raise);
                };
                for (at, (row, column)) in support.places(block.range.clone()).enumerate() {
                    raise(grid.cell_of(row, column), at..at + 1);
                }
            });
            let mut cells = cells.lock().expect("no holder panics");
            cells.iter_mut().zip(own).for_each(|(cell, own)| *cell = cell.max(own));
        });
        grid.map(cells.into_inner().expect("no holder panics"))
    }

    /// The largest finite figure.
    pub fn largest(&self) -> f64 {
        self.cells.iter().map(|cell| cell.0).filter(|x| x.is_finite()).fold(0.0, f64::max)
    }

    /// A line of shades for each row: `·` for zero, `░` to `█` up to the largest figure, and `!`
    /// for an infinite one.
    pub fn lines(&self) -> Vec<String> {
        let largest = self.largest();
        let shade = |cell: &Real| match cell.0 {
            0.0 => '·',
            x if x.is_finite() => ['░', '▒', '▓', '█'][((x / largest * 4.0) as usize).min(3)],
            _ => '!',
        };
        self.cells.chunks(self.columns.max(1)).map(|row| row.iter().map(shade).collect()).collect()
    }
}

/// The geometry of a [`Map`].
pub(super) struct MapGeometry {
    /// The tensor's rows and columns.
    pub extent: [usize; 2],
    pub cell: [usize; 2],
}

impl MapGeometry {
    /// A grid of at most `most` cells down and across.
    pub fn new(shape: &[usize], most: [usize; 2]) -> Self {
        let extent: [usize; 2] = Tensor::folded(shape).into();
        // Powers of two line up with the tiles of kernels, whose faults then show sharply.
        let side = |axis: usize| extent[axis].div_ceil(most[axis]).next_power_of_two();
        Self { extent, cell: [0, 1].map(side) }
    }

    /// The number of cells down (0) or across (1).
    pub fn cells_along(&self, axis: usize) -> usize {
        (self.extent[axis] + self.cell[axis] - 1) >> self.cell[axis].ilog2()
    }

    /// The number of cells.
    pub fn len(&self) -> usize {
        self.cells_along(0) * self.cells_along(1)
    }

    fn cell_of(&self, row: usize, column: usize) -> usize {
        (row >> self.cell[0].ilog2()) * self.cells_along(1) + (column >> self.cell[1].ilog2())
    }

    /// Visits the runs of `range` that lie in one cell, with positions counted from its start.
    pub fn for_each_run(&self, range: Range<usize>, mut visit: impl FnMut(usize, Range<usize>)) {
        let mut at = range.start;
        while at < range.end {
            let (row, mut column) = (at / self.extent[1], at % self.extent[1]);
            let mut across = column / self.cell[1];
            let first_cell = row / self.cell[0] * self.cells_along(1);
            while column < self.extent[1] && at < range.end {
                let edge = self.extent[1].min((across + 1) * self.cell[1]);
                let length = (edge - column).min(range.end - at);
                visit(first_cell + across, at - range.start..at - range.start + length);
                (at, column, across) = (at + length, edge, across + 1);
            }
        }
    }

    /// How many elements a cell covers.
    pub fn area(&self, cell: usize) -> usize {
        let at = [cell / self.cells_along(1), cell % self.cells_along(1)];
        let side =
            |axis: usize| self.cell[axis].min(self.extent[axis] - at[axis] * self.cell[axis]);
        side(0) * side(1)
    }

    /// Adds to each cell's count the elements of `run` that it covers.
    pub fn add_run(&self, run: &Range<usize>, counts: &mut [u64]) {
        let width = self.extent[1];
        let mut at = run.start;
        while at < run.end {
            // One rectangle: part of a row, or whole rows down to the edge of their cells.
            let (row, first) = (at / width, at % width);
            let (band, end) = (row / self.cell[0], width.min(first + run.end - at));
            let height = match end - first == width {
                true => ((run.end - at) / width).min((band + 1) * self.cell[0] - row),
                false => 1,
            };
            self.add_rectangle(row, height, first..end, counts);
            at += height * (end - first);
        }
    }

    /// Adds to each cell's count its share of `columns` in `height` rows that lie in the same cells.
    #[inline]
    pub fn add_rectangle(
        &self,
        row: usize,
        height: usize,
        columns: Range<usize>,
        counts: &mut [u64],
    ) {
        let mut column = columns.start;
        while column < columns.end {
            let edge = columns.end.min((column | (self.cell[1] - 1)) + 1);
            counts[self.cell_of(row, column)] += (height * (edge - column)) as u64;
            column = edge;
        }
    }

    /// A map with these figures.
    pub fn map(&self, cells: impl IntoIterator<Item = f64>) -> Map {
        let cells = cells.into_iter().map(Real).collect();
        Map {
            rows: self.cells_along(0),
            columns: self.cells_along(1),
            cell_shape: self.cell,
            cells,
        }
    }
}
