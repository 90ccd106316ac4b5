//! Finds the rows and columns in which a second recipe holds.

/// How the two recipes do on one place of the output matrices, summed over the batch.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cell {
    /// Elements that only the second reproduces.
    pub gained: u32,
    /// Elements that only the first reproduces.
    pub lost: u32,
    /// Elements that neither reproduces.
    pub missed: u32,
}

impl Cell {
    fn add(self, other: Self) -> Self {
        Self {
            gained: self.gained + other.gained,
            lost: self.lost + other.lost,
            missed: self.missed + other.missed,
        }
    }

    /// A miss weighs little, because a later region can take it over.
    fn worth(self) -> i64 {
        4 * i64::from(self.gained) - 8 * i64::from(self.lost) - i64::from(self.missed)
    }
}

/// Some rows and columns of a grid of cells, and the sum of the cells in both.
pub struct Rectangle {
    pub rows: Vec<usize>,
    pub columns: Vec<usize>,
    pub total: Cell,
}

/// A matrix of cells.
pub struct CellGrid {
    pub cells: Vec<Cell>,
    pub width: usize,
}

impl CellGrid {
    /// The sum of each row over `lines`, which are columns; or if not `of_rows`, the reverse.
    fn sums(&self, lines: &[usize], of_rows: bool) -> Vec<Cell> {
        let rows = self.cells.chunks(self.width);
        if of_rows {
            return rows
                .map(|row| lines.iter().fold(Cell::default(), |sum, &column| sum.add(row[column])))
                .collect();
        }
        let mut sums = vec![Cell::default(); self.width];
        for &row in lines {
            sums.iter_mut()
                .zip(&self.cells[row * self.width..])
                .for_each(|(sum, &cell)| *sum = sum.add(cell));
        }
        sums
    }

    /// The rectangle that gains most, as far as growing one from the best row or column finds it.
    pub fn fit(&self) -> Rectangle {
        let [by_row, by_column] = [true, false].map(|from_row| self.grow(from_row));
        std::cmp::max_by_key(by_column, by_row, |rectangle| rectangle.total.worth())
    }

    fn grow(&self, from_row: bool) -> Rectangle {
        let all: Vec<usize> =
            (0..if from_row { self.width } else { self.cells.len() / self.width }).collect();
        let sums = self.sums(&all, from_row);
        let mut lines: Vec<usize> =
            (0..sums.len()).max_by_key(|&at| sums[at].gained).into_iter().collect();
        let mut crossing = Vec::new();
        for last in [false, false, true] {
            crossing = choose(&self.sums(&lines, !from_row), last);
            lines = choose(&self.sums(&crossing, from_row), last);
        }
        let sums = self.sums(&crossing, from_row);
        let total = lines.iter().fold(Cell::default(), |sum, &line| sum.add(sums[line]));
        let (rows, columns) = if from_row { (lines, crossing) } else { (crossing, lines) };
        Rectangle { rows, columns, total }
    }
}

/// The lines that gain. If `tidy`, also those on which nothing is lost that lie between them.
fn choose(sums: &[Cell], tidy: bool) -> Vec<usize> {
    let gains = |at: usize| sums[at].worth() > 0;
    let (mut chosen, mut at) = (Vec::new(), 0);
    while at < sums.len() {
        let harmless =
            sums[at..].iter().take_while(|sum| sum.worth() <= 0 && sum.lost == 0).count();
        if harmless == 0 {
            chosen.extend(gains(at).then_some(at));
            at += 1;
            continue;
        }
        let end = at + harmless;
        if tidy
            && (at == 0 || gains(at - 1))
            && (end == sums.len() || gains(end))
            && harmless < sums.len()
        {
            chosen.extend(at..end);
        }
        at = end;
    }
    chosen
}
