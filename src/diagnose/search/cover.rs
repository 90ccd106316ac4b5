//! A recipe replayed on every element, and its improvement from the elements that it misses.

use crate::recipe::{self, Indices, Recipe, Region};
use crate::tensor::{LARGEST_COPY, Tensor};

use super::Replay;
use super::arithmetics::{search_orders, siblings, survey};
use super::catalogue::Catalogue;
use super::evidence::{SearchEvidence, differences, same, stratified};
use super::rectangle::{Cell, CellGrid, Rectangle};
use super::screen::RecipeScreen;

/// The most times that the missed elements are screened.
const ROUNDS: usize = 10;

/// A region that gains fewer elements could be chance.
const CONVINCING: u32 = 6;

/// A product with fewer multiplications is replayed whole without a thought.
const CHEAP: usize = 1 << 22;

/// A recipe with what it gives.
#[derive(Clone)]
pub struct Cover<'a> {
    evidence: &'a SearchEvidence<'a>,
    recipe: Recipe,
    replayed: Tensor,
    /// For each element, whether it is missed. Empty if none is.
    missed: Vec<bool>,
    misses: usize,
}

/// What a candidate gives on some rows and columns of every matrix.
struct Patch {
    rows: Vec<usize>,
    columns: Vec<usize>,
    values: Tensor,
}

impl<'a> Cover<'a> {
    /// Replays a recipe. `None` if it does not fit in memory.
    pub fn replay(evidence: &'a SearchEvidence<'a>, recipe: Recipe) -> Option<Self> {
        let replayed = recipe::product(evidence.product, &recipe, evidence.declared).ok()?;
        Some(Self::new(evidence, recipe, replayed))
    }

    fn new(evidence: &'a SearchEvidence<'a>, recipe: Recipe, replayed: Tensor) -> Self {
        let result = &evidence.result;
        let equal = replayed.dtype() == result.dtype()
            && replayed.contiguous_bytes() == result.contiguous_bytes();
        let missed = if equal { Vec::new() } else { differences(result, &replayed) };
        let misses = missed.iter().map(|&missed| usize::from(missed)).sum();
        Self { evidence, recipe, replayed, missed, misses }
    }

    /// `other` if it misses fewer elements.
    pub fn or_better(self, other: Self) -> Self {
        if other.misses < self.misses { other } else { self }
    }

    /// Whether every element is reproduced.
    pub fn is_complete(&self) -> bool {
        self.misses == 0
    }

    /// Whether the recipe's own rounding errors are found in the result far more often than those
    /// of a wrong recipe, which has the given `chance`.
    pub fn beats_chance(&self, chance: f64) -> bool {
        let errs = differences(&self.replayed, &self.evidence.rounded);
        let count = |(errors, hits): (u64, u64), (&errs, &missed): (&bool, &bool)| {
            (errors + u64::from(errs), hits + u64::from(errs & !missed))
        };
        let (errors, hits) = errs.iter().zip(&self.missed).fold((0, 0), count);
        let share = hits as f64 / errors as f64;
        // Coarse roundings have few outcomes, so they agree with a fault or one another easily.
        let Recipe { accumulate, partials, rounding, output, .. } = self.recipe;
        let is_coarse = accumulate.or(partials).is_some()
            || rounding.is_some()
            || output != self.evidence.base.output;
        hits >= 12 && share >= 0.8
            || !is_coarse && hits >= 40 && share >= (4.0 * chance).clamp(0.4, 0.8)
    }

    /// The outcome of the search.
    pub fn into_replay(self, rivals: usize, decisive: bool) -> Replay {
        let count = self.replayed.len();
        let matched = (count - self.misses) as f64 / count as f64;
        Replay { recipe: self.recipe, matched, rivals, decisive, replayed: self.replayed }
    }

    /// Looks for a better recipe, or regions, among the missed elements.
    pub fn improve(&mut self) {
        // Regions too small to convince are kept only if they leave nothing unexplained.
        let (mut convincing, mut doubtful) = (None, 0);
        for _ in 0..ROUNDS {
            if self.is_complete() {
                break;
            }
            let Some((better, gained)) = self.round() else { break };
            if gained < CONVINCING {
                doubtful += 1;
                convincing.get_or_insert_with(|| self.clone());
            }
            *self = better;
            if doubtful == 4 {
                break;
            }
        }
        if let Some(convincing) = convincing.filter(|_| !self.is_complete()) {
            *self = convincing;
        }
    }

    /// One screening of the missed elements: a better cover, and how convincing its gain is.
    fn round(&self) -> Option<(Self, u32)> {
        let missed: Vec<usize> =
            (0..self.missed.len()).filter(|&index| self.missed[index]).collect();
        let main = self.recipe.within(None);
        if (self.recipe.regions.is_none() || self.is_cheap())
            && let Some(better) = self.better_sibling(&main, &missed)
        {
            return Some((better, CONVINCING));
        }
        if main.tensor_core.is_some() || main.partials.is_some() || self.evidence.is_lone() {
            return None;
        }
        // Elements of one line, or else near one another, are likely to share their order.
        let ((m, _, n), last) = (self.evidence.product.sizes(), missed[missed.len() - 1]);
        let near = |reach: usize| {
            let is_near = |index: &usize| {
                (index / n % m).abs_diff(last / n % m).max((index % n).abs_diff(last % n)) < reach
            };
            missed.iter().copied().filter(is_near).collect::<Vec<_>>()
        };
        let mut groups = vec![self.worst_lines(&missed)];
        if self.is_cheap() && self.misses * 3 < self.missed.len().max(48) {
            groups.extend([near(4), near(1)]);
            groups.dedup();
        }
        groups.iter().find_map(|group| self.region_among(&main, group))
    }

    fn screen(&self, among: &[usize]) -> (RecipeScreen<'a>, Vec<usize>) {
        let probes: Vec<usize> =
            stratified(among.len(), self.evidence.sample_size()).map(|at| among[at]).collect();
        (RecipeScreen::new(self.evidence, &probes).for_region(), probes)
    }

    fn better_sibling(&self, main: &Recipe, missed: &[usize]) -> Option<Self> {
        let size = self.evidence.sample_size();
        let is_few = missed.len() < size && self.recipe.regions.is_none();
        let mut among = missed.to_vec();
        if is_few {
            // Many recipes match a few elements, but a better one also keeps the informative ones.
            let kept = self.evidence.probes.iter().filter(|&&index| !self.missed[index]);
            among.extend(kept.take(size - missed.len()));
        }
        let (mut screen, probes) = self.screen(&among);
        for sibling in siblings(&screen, main) {
            screen.attempt(&sibling);
        }
        if is_few && main.tensor_core.is_none() && main.partials.is_none() {
            survey(&mut screen, std::slice::from_ref(main));
        }
        let (sibling, matched) = screen.best()?;
        if 3 * (probes.len() - matched.count_ones() as usize) >= missed.len().min(size) {
            return None;
        }
        Self::replay(
            self.evidence,
            Recipe { regions: self.recipe.regions.clone(), ..sibling.clone() },
        )
        .filter(|other| other.misses < self.misses)
    }

    /// The missed elements of the rows, or the columns, that are most thickly missed.
    fn worst_lines(&self, missed: &[usize]) -> Vec<usize> {
        let (m, _, n) = self.evidence.product.sizes();
        let (mut rows, mut columns) = (vec![0usize; m], vec![0usize; n]);
        for index in missed {
            rows[index / n % m] += 1;
            columns[index % n] += 1;
        }
        let [in_row, in_column] =
            [&rows, &columns].map(|counts| counts.iter().copied().max().unwrap_or(0));
        let by_rows = (in_row as f64).powi(2) / n as f64 > (in_column as f64).powi(2) / m as f64;
        let is_worst = |index: &usize| match by_rows {
            true => rows[index / n % m] * 4 >= in_row * 3,
            false => columns[index % n] * 4 >= in_column * 3,
        };
        missed.iter().copied().filter(is_worst).collect()
    }

    fn region_among(&self, main: &Recipe, missed: &[usize]) -> Option<(Self, u32)> {
        let ((mut screen, probes), bases) = (self.screen(missed), std::slice::from_ref(main));
        if survey(&mut screen, bases).within > 0.1 {
            search_orders(
                &mut screen,
                bases,
                &Catalogue::new(self.evidence.product, main.order.as_ref()),
                1.0,
            );
        }
        let (candidate, matched) = screen.best()?;
        let seeds: Vec<usize> =
            (0..probes.len()).filter(|at| matched >> at & 1 == 1).map(|at| probes[at]).collect();
        let needed = if self.is_cheap() { 1 } else { probes.len().div_ceil(2) };
        // A few probes leave several candidates, which their neighbours tell apart.
        let others = screen.equals().iter().take((CHEAP / self.evidence.work().max(1)).min(48));
        let candidates = [candidate].into_iter().chain(others).filter(|_| seeds.len() >= needed);
        candidates
            .filter_map(|candidate| self.with_patch(candidate, self.patch(candidate, &seeds)?))
            .min_by_key(|(cover, _)| cover.misses)
    }

    fn is_cheap(&self) -> bool {
        self.evidence.work() < CHEAP
    }

    /// Replays a candidate on the rows and columns that are missed where it matched at `seeds`.
    fn patch(&self, candidate: &Recipe, seeds: &[usize]) -> Option<Patch> {
        let (product, (m, _, n)) = (self.evidence.product, self.evidence.product.sizes());
        let lines = |count: usize, element: &dyn Fn(usize, usize) -> usize| -> Vec<usize> {
            let is_missed =
                |line: &usize| seeds.iter().any(|&seed| self.missed[element(seed, *line)]);
            let missed: Vec<usize> =
                if self.is_cheap() { Vec::new() } else { (0..count).filter(is_missed).collect() };
            // Chosen lines are copied, and all of them are not.
            let is_large = missed.len() * product.batches() * product.sizes().1 > LARGEST_COPY / 8;
            if missed.is_empty() || missed.len() * 2 > count || is_large {
                (0..count).collect()
            } else {
                missed
            }
        };
        let rows = lines(m, &|seed, row| (seed / (m * n) * m + row) * n + seed % n);
        let columns = lines(n, &|seed, column| seed / n * n + column);
        let values = recipe::product(
            &recipe::submatrix(product, &rows, &columns),
            candidate,
            self.evidence.declared,
        )
        .ok()?;
        Some(Patch { rows, columns, values })
    }

    /// The cover with the candidate as a region, or instead of its recipe; and the elements gained.
    fn with_patch(&self, candidate: &Recipe, patch: Patch) -> Option<(Self, u32)> {
        let ((m, _, n), width) = (self.evidence.product.sizes(), patch.columns.len());
        let mut grid = CellGrid { cells: vec![Cell::default(); patch.rows.len() * width], width };
        let (mut found, mut wanted, mut misses) = (vec![0.0; width], vec![0.0; n], 0);
        for line in 0..patch.values.len() / width {
            let (row, first) = (line % patch.rows.len(), patch.first_of(line, m, n));
            patch.values.read_f64(line * width, &mut found);
            self.evidence.result.read_f64(first, &mut wanted);
            for ((cell, &found), &column) in
                grid.cells[row * width..].iter_mut().zip(&found).zip(&patch.columns)
            {
                let (matches, missed) = (same(found, wanted[column]), self.missed[first + column]);
                cell.gained += u32::from(matches & missed);
                cell.lost += u32::from(!matches & !missed);
                cell.missed += u32::from(!matches & missed);
                misses += usize::from(!matches);
            }
        }
        if patch.values.len() == self.replayed.len() && misses < self.misses {
            return Some((Self::new(self.evidence, candidate.clone(), patch.values), CONVINCING));
        }
        let rectangle = grid.fit();
        let own =
            |chosen: &[usize], all: &[usize]| chosen.iter().map(|&at| all[at]).collect::<Vec<_>>();
        let (rows, columns) =
            (own(&rectangle.rows, &patch.rows), own(&rectangle.columns, &patch.columns));
        if !is_plausible(rectangle.total, [(&rows, m), (&columns, n)]) {
            return None;
        }
        let indices =
            |lines: &[usize], count| (lines.len() < count).then(|| Indices::from_sorted(lines));
        let region = Region {
            rows: indices(&rows, m),
            columns: indices(&columns, n),
            order: candidate.order.clone(),
            fma: candidate.fma.filter(|_| candidate.fma != self.recipe.fma),
        };
        Some((self.with_region(region, &patch, &rectangle), rectangle.total.gained))
    }

    fn with_region(&self, region: Region, patch: &Patch, rectangle: &Rectangle) -> Self {
        let ((m, _, n), size) = (self.evidence.product.sizes(), self.replayed.dtype().bytes());
        let mut bytes = self.replayed.read_bytes(0, self.replayed.len()).into_owned();
        let (mut missed, mut wanted) = (self.missed.clone(), vec![0.0; n]);
        let (height, width) = (patch.rows.len(), patch.columns.len());
        let mut found = vec![0.0; width];
        for line in (0..self.evidence.product.batches())
            .flat_map(|batch| rectangle.rows.iter().map(move |row| batch * height + row))
        {
            let (first, words) =
                (patch.first_of(line, m, n), patch.values.read_bytes(line * width, width));
            patch.values.read_f64(line * width, &mut found);
            self.evidence.result.read_f64(first, &mut wanted);
            for &at in &rectangle.columns {
                let column = patch.columns[at];
                bytes[(first + column) * size..][..size]
                    .copy_from_slice(&words[at * size..][..size]);
                missed[first + column] = !same(found[at], wanted[column]);
            }
        }
        let mut recipe = self.recipe.clone();
        recipe.regions.get_or_insert_default().push(region);
        let replayed = Tensor::from_stored(self.replayed.shape(), self.replayed.dtype(), bytes);
        let misses = self.misses + rectangle.total.lost as usize - rectangle.total.gained as usize;
        Self { evidence: self.evidence, recipe, replayed, missed, misses }
    }
}

impl Patch {
    /// The index in the whole result of the first element of the row that a line of the patch is
    /// in.
    fn first_of(&self, line: usize, m: usize, n: usize) -> usize {
        (line / self.rows.len() * m + self.rows[line % self.rows.len()]) * n
    }
}

/// Whether a rectangle looks like the tiles of a kernel, not like matches picked out from chance.
/// Each side is its lines and the length of the output along it.
fn is_plausible(total: Cell, sides: [(&[usize], usize); 2]) -> bool {
    const EDGE: usize = 16;
    let pieces: usize = sides.iter().map(|(lines, _)| Indices::from_sorted(lines).pieces()).sum();
    if total.gained >= CONVINCING {
        return 8 * total.lost + 2 * total.missed <= total.gained
            && pieces <= 2 + total.gained as usize / 6;
    }
    let is_vector = sides.iter().any(|side| side.1 == 1);
    let at_edge = |(lines, count): &(&[usize], usize)| {
        lines.iter().all(|&line| line + EDGE >= *count) || is_vector
    };
    total.gained > 0 && total.lost == 0 && pieces <= 3 && sides.iter().any(at_edge)
}
