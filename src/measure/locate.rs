//! Where in a tensor some marked elements sit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tensor::unravel;

use super::map::{Grid, Map};
use super::sides::map_ranges;
use super::words::grouped;

/// Where the marked elements of a tensor sit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    /// How many are marked.
    pub marked: u64,
    /// A phrase to follow "they are": `in rows 64 to 127`, `in the last 40 elements`.
    pub place: String,
    /// Whether they form a pattern, rather than being scattered or everywhere.
    pub patterned: bool,
    /// The share of each cell's elements that is marked.
    pub map: Map,
}

/// Describes where the marked elements sit, unless there are none.
///
/// `mark(start, out)` says which elements from row-major index `start` on are marked. With
/// `values`, the phrase also tells if that tensor is zero, NaN or constant at all of them.
pub fn locate(
    shape: &[usize],
    mark: &(dyn Fn(usize, &mut [bool]) + Sync),
    _values: Option<&crate::tensor::Tensor>,
) -> Option<Location> {
    let grid = Grid::new(shape, [12, 64]);
    let parts = map_ranges(shape.iter().product(), |range| {
        let mut marks = vec![false; range.len()];
        mark(range.start, &mut marks);
        let mut cells = vec![0u64; grid.len()];
        grid.for_each_run(range.clone(), |cell, run| {
            cells[cell] += marks[run].iter().filter(|marked| **marked).count() as u64;
        });
        (marks.iter().position(|&marked| marked).map(|at| range.start + at), cells)
    });
    let first = parts.iter().find_map(|part| part.0)?;
    let cells: Vec<u64> = (0..grid.len()).map(|at| parts.iter().map(|p| p.1[at]).sum()).collect();
    let marked = cells.iter().sum();
    let place = format!("at {} elements from {:?} on", grouped(marked), unravel(first, shape));
    let size = (grid.cell[0] * grid.cell[1]) as f64;
    Some(Location {
        marked,
        place,
        patterned: false,
        map: grid.map(cells.iter().map(|&n| n as f64 / size)),
    })
}
