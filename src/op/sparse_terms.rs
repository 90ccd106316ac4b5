//! The terms of a product of two sparse matrices, listed by the place that they add to.

use rayon::prelude::*;

use crate::error::Result;
use crate::recipe::Magnitudes;
use crate::tensor::{Csr, Product, SparsityPattern, Tensor, memory, stored_row};

use super::packing::is_worthwhile;

/// A sparse product as a sparse matrix times a vector: a row for each place of the result, which
/// holds the left factors of its terms, and a vector of the right factors.
pub struct SparseTerms {
    /// The places of the result.
    pub support: SparsityPattern,
    /// The left factors.
    pub left: Tensor,
    /// The right factors.
    pub right: Tensor,
}

impl SparseTerms {
    /// The terms of a product of two sparse factors, unless it is better left dense. The support
    /// includes the places of `others`, which are sparse and have the result's shape.
    pub fn of(product: &Product, shape: &[usize], others: &[&Tensor]) -> Result<Option<Self>> {
        let (m, k, _) = product.sizes();
        let Some((a, right)) = product.a.sparse().zip(product.b.as_ref()) else { return Ok(None) };
        let Some(b) = right.sparse() else { return Ok(None) };
        // Against an unstored zero, such a factor makes a whole row or column NaN.
        if [a, b].iter().any(|factor| !Magnitudes::of(factor.data()).greatest.is_finite()) {
            return Ok(None);
        }
        let others: Vec<&Csr> = others.iter().filter_map(|other| other.sparse()).collect();
        let partners = |row: usize, term: usize| b.indptr().outer_inds_sz(row / m * k + term);
        let count = a.iter().map(|(_, (row, term))| partners(row, term).len()).sum::<usize>()
            + others.iter().map(|other| other.nnz()).sum::<usize>();
        if !is_worthwhile(count as f64, shape.iter().product()) {
            return Ok(None);
        }
        memory::require(64.0 * count as f64, "listing the terms of the sparse product")?;

        let band = |mut band: RowBand, row: usize| {
            let (terms, values) = stored_row(a, row);
            for (&term, &value) in terms.iter().zip(values) {
                band.row.extend(partners(row, term).map(|at| (b.indices()[at], at, value)));
            }
            let places = others.iter().flat_map(|other| stored_row(other, row).0);
            band.row.extend(places.map(|&column| (column, RowBand::NO_TERM, 0.0)));
            band.finish_row()
        };
        let bands: Vec<RowBand> =
            (0..a.rows()).into_par_iter().fold(RowBand::default, band).collect();
        let starts = |lengths: fn(&RowBand) -> &Vec<usize>| {
            let ends = bands.iter().flat_map(lengths).scan(0, |end, length| {
                *end += length;
                Some(*end)
            });
            [0].into_iter().chain(ends).collect::<Vec<_>>()
        };
        fn joined<T: Copy>(bands: &[RowBand], field: fn(&RowBand) -> &[T]) -> Vec<T> {
            bands.iter().map(field).collect::<Vec<_>>().concat()
        }
        let columns = joined(&bands, |band| &band.columns);
        // A last factor that no row meets stands for the terms that are +0 * +0.
        let (sides, factors) = ((columns.len(), b.nnz() + 1), [b.data(), &[0.0]].concat());
        let left = Csr::new(
            sides,
            starts(|band| &band.terms_of_places),
            joined(&bands, |band| &band.partners),
            joined(&bands, |band| &band.factors),
        );
        Ok(Some(Self {
            support: SparsityPattern::from_rows(
                shape,
                starts(|band| &band.places_of_rows),
                columns,
            ),
            left: Tensor::from_sparse(&[sides.0, sides.1], product.a.dtype(), left),
            right: Tensor::from_values(&[sides.1], right.dtype(), &factors),
        }))
    }
}

/// The terms of consecutive rows of a product.
#[derive(Default)]
struct RowBand {
    /// The row in hand: each term's column, its right factor's position, and its left factor.
    row: Vec<(usize, usize, f64)>,
    places_of_rows: Vec<usize>,
    columns: Vec<usize>,
    terms_of_places: Vec<usize>,
    partners: Vec<usize>,
    factors: Vec<f64>,
}

impl RowBand {
    /// In place of a right factor's position, marks a place that only another tensor stores.
    const NO_TERM: usize = usize::MAX;

    fn finish_row(mut self) -> Self {
        // The terms come in sorted runs and in the order of k, which a stable sort keeps.
        self.row.sort_by_key(|term| term.0);
        let places = self.columns.len();
        for terms in self.row.chunk_by(|left, right| left.0 == right.0) {
            let real = &terms[..terms.partition_point(|term| term.1 != Self::NO_TERM)];
            self.columns.push(terms[0].0);
            self.terms_of_places.push(real.len());
            self.partners.extend(real.iter().map(|term| term.1));
            self.factors.extend(real.iter().map(|term| term.2));
        }
        self.places_of_rows.push(self.columns.len() - places);
        self.row.clear();
        self
    }
}
