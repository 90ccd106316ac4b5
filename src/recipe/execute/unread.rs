//! One very long sum whose terms are read, and converted, a piece at a time.

use crate::tensor::Tensor;

use super::adder::{Carrier, RowFactors, TermRows};

/// The most terms that are read at once: what the second-level cache holds.
pub const PIECE: usize = if cfg!(test) { 1 << 6 } else { 1 << 16 };

/// A sum of more terms is never copied whole.
pub const LONG: usize = if cfg!(test) { 1 << 9 } else { 1 << 22 };

/// The factors of one sum, each with its terms in row-major order.
pub struct Unread<'a> {
    pub a: &'a Tensor,
    pub b: Option<&'a Tensor>,
}

impl Unread<'_> {
    /// Its terms, one to a row: in place if they are stored as `V`, and otherwise still unread.
    pub fn rows<V: Carrier>(&self) -> TermRows<'_, V> {
        match (V::in_place(self.a), self.b.map(V::in_place)) {
            (Some(a), None) => TermRows::packed(a, RowFactors::One, 1),
            (Some(a), Some(Some(b))) => TermRows::packed(a, RowFactors::Each(b), 1),
            _ => TermRows {
                count: self.a.len(),
                ..TermRows::packed(&[], RowFactors::Unread(self, 0), 1)
            },
        }
    }
}

impl<V: Carrier> TermRows<'_, V> {
    #[inline(always)]
    pub fn is_unread(&self) -> bool {
        matches!(self.factors, RowFactors::Unread(..))
    }

    /// The terms from the first row's first to the last row's last.
    pub fn span(&self, width: usize) -> usize {
        (self.count - 1) * self.stride + width
    }

    /// Calls `job` with the same rows, of which there are some, in memory.
    pub fn with_read(self, width: usize, job: &mut dyn FnMut(TermRows<V>)) {
        let RowFactors::Unread(line, start) = self.factors else { return job(self) };
        let read = |factor: &Tensor| {
            let mut values = vec![V::default(); self.span(width)];
            V::read(factor, start, &mut values);
            values
        };
        let (a, b) = (read(line.a), line.b.map(read));
        job(TermRows {
            values: &a,
            factors: b.as_deref().map_or(RowFactors::One, RowFactors::Each),
            ..self
        })
    }
}
