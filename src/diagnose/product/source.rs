//! A product beside a result for it, read one element at a time.

use std::ops::Range;
use std::sync::OnceLock;

use crate::error::Result;
use crate::exact::{self, Reference};
use crate::recipe;
use crate::tensor::{Product, Tensor};

use super::orders::ROUND;

/// The product of one element's row and column.
pub fn isolated(product: &Product, index: usize) -> Product {
    let (m, _, n) = product.sizes();
    recipe::submatrix(&product.batch(index / (m * n)), &[index / n % m], &[index % n])
}

/// A product, a result for it, and the true one. If the reference has a `bound` it is only an
/// estimate, and an element's true value is worked out when the element is asked for.
pub struct JudgedProduct<'a> {
    pub product: &'a Product,
    pub result: &'a Tensor,
    pub reference: &'a Reference,
    /// The right factors with each column as a row.
    columns: OnceLock<Option<Tensor>>,
}

/// One element of a result.
#[derive(Clone, Copy)]
pub struct ResultElement {
    /// Its position in row-major order.
    pub index: usize,
    /// What was computed.
    pub value: f64,
    /// The true value, correctly rounded.
    pub truth: f64,
    /// The computed value less the true one.
    pub error: f64,
    /// How far printing may have moved the value.
    pub printing: f64,
    /// `beta * c`.
    pub addend: f64,
}

/// Takes the position along k of a stretch of terms, and their left and right factors.
pub type TermVisitor<'a> = &'a mut dyn FnMut(usize, &[f64], &[f64]);

impl<'a> JudgedProduct<'a> {
    pub fn new(product: &'a Product, result: &'a Tensor, reference: &'a Reference) -> Self {
        Self { product, result, reference, columns: OnceLock::new() }
    }

    /// An element against the reference as it is.
    pub fn element(&self, index: usize) -> ResultElement {
        self.element_against(index, self.reference, index)
    }

    /// An element against its true value, even if the reference is an estimate.
    pub fn exact_element(&self, index: usize) -> Result<ResultElement> {
        let Some(format) = self.result.format().filter(|_| self.reference.bound().is_some()) else {
            return Ok(self.element(index));
        };
        Ok(self.element_against(index, &exact::product(&isolated(self.product, index), format)?, 0))
    }

    fn element_against(&self, index: usize, reference: &Reference, at: usize) -> ResultElement {
        let (value, truth) = (self.result.get(index), reference.rounded.get(at));
        ResultElement {
            index,
            value,
            truth,
            error: (value - truth) - reference.remainder_at(at),
            printing: self.result.half_last_place(index),
            addend: self.product.addend().map_or(0.0, |c| self.product.beta * c.get(index)),
        }
    }

    /// Each factor with its terms along the rows, and the row that an element takes from it.
    fn lines(&self, index: usize) -> [Option<(&Tensor, usize)>; 2] {
        let (m, _, n) = self.product.sizes();
        let columns = self.columns.get_or_init(|| self.product.b.as_ref().map(Tensor::transposed));
        let column = index / (m * n) * n + index % n;
        [Some((&self.product.a, index / n)), columns.as_ref().map(|columns| (columns, column))]
    }

    /// The product of the factors of one of an element's terms.
    pub fn term(&self, element: &ResultElement, term: usize) -> f64 {
        let k = self.product.sizes().1;
        let lines = self.lines(element.index).into_iter().flatten();
        lines.map(|(factors, line)| factors.get(line * k + term)).product()
    }

    /// The stretches of k that hold an element's terms. Whole rounds of lanes in which a sparse
    /// factor stores nothing are left out, unless its zeros may have met an infinity or a NaN.
    pub fn stretches(&self, element: &ResultElement) -> Vec<Range<usize>> {
        let k = self.product.sizes().1;
        let stored =
            self.lines(element.index).into_iter().flatten().filter_map(|(factors, line)| {
                let entries = factors.sparse()?;
                Some(&entries.indices()[entries.indptr().outer_inds_sz(line)])
            });
        let fewest = stored.min_by_key(|terms| terms.len()).filter(|_| element.truth.is_finite());
        let Some(terms) = fewest else { return std::iter::once(0..k).collect() };
        let mut stretches: Vec<Range<usize>> = Vec::new();
        for start in terms.iter().map(|term| term / ROUND * ROUND) {
            let end = k.min(start + ROUND);
            match stretches.last_mut() {
                Some(last) if last.end >= start => last.end = end,
                _ => stretches.push(start..end),
            }
        }
        stretches
    }

    /// Reads the factors of an element's [stretches](Self::stretches), a block at a time.
    pub fn read(&self, element: &ResultElement, reader: TermVisitor) {
        self.read_among(element, self.stretches(element), reader);
    }

    /// The same for other stretches of k.
    pub fn read_among(
        &self,
        element: &ResultElement,
        stretches: impl IntoIterator<Item = Range<usize>>,
        reader: TermVisitor,
    ) {
        const BLOCK: usize = 2048;
        let (k, lines) = (self.product.sizes().1, self.lines(element.index));
        let mut blocks = [(); 2].map(|()| vec![1.0; k.min(BLOCK)]);
        for stretch in stretches {
            for start in stretch.clone().step_by(BLOCK) {
                let count = BLOCK.min(stretch.end - start);
                for (&(factors, line), block) in lines.iter().flatten().zip(&mut blocks) {
                    factors.read_f64(line * k + start, &mut block[..count]);
                }
                reader(start, &blocks[0][..count], &blocks[1][..count]);
            }
        }
    }

    /// About how many terms are read for an element; at least a round of lanes.
    pub fn terms_each(&self) -> usize {
        let (k, lines) = (self.product.sizes().1, self.lines(0).into_iter().flatten());
        let stored = lines.filter_map(|(factors, _)| factors.sparse());
        let rounds = stored.map(|entries| entries.nnz() / entries.rows().max(1));
        rounds.fold(k, |fewest, rounds| fewest.min(rounds * ROUND)).max(ROUND)
    }
}
