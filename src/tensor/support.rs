//! The places at which sparse tensors store something, and values packed in that order.

use std::ops::Range;

use super::{Csr, Tensor, row_major_strides};

/// Some places of a shape, in row-major order. A packed vector has one element for each.
#[derive(Debug, Clone)]
pub struct SparsityPattern(Tensor);

/// The columns and values of the entries that one row stores.
#[inline(always)]
pub fn stored_row(matrix: &Csr, row: usize) -> (&[usize], &[f64]) {
    let stored = matrix.indptr().outer_inds_sz(row);
    (&matrix.indices()[stored.clone()], &matrix.data()[stored])
}

fn same_places(left: &Csr, right: &Csr) -> bool {
    left.indptr() == right.indptr() && left.indices() == right.indices()
}

impl SparsityPattern {
    /// Where any of these tensors of one shape stores an entry, if all of them are sparse.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Option<Self> {
        let tensors: Vec<&Tensor> = tensors.into_iter().collect();
        if tensors.iter().any(|tensor| tensor.sparse().is_none()) {
            return None;
        }
        let (&first, others) = tensors.split_first()?;
        let united = |so_far: Self, other: &&Tensor| so_far.with(&other.reshaped(first.shape()));
        Some(others.iter().fold(Self(first.clone()), united))
    }

    fn with(self, other: &Tensor) -> Self {
        let (own, other) = (self.pattern(), other.sparse().expect("it was checked"));
        if same_places(own, other) {
            return self;
        }
        let (mut starts, mut columns) = (vec![0], Vec::with_capacity(own.nnz() + other.nnz()));
        for row in 0..own.rows() {
            let (left, right) = (stored_row(own, row).0, stored_row(other, row).0);
            let (mut i, mut j) = (0, 0);
            while let (Some(&a), Some(&b)) = (left.get(i), right.get(j)) {
                columns.push(a.min(b));
                (i, j) = (i + usize::from(a <= b), j + usize::from(b <= a));
            }
            columns.extend(left[i..].iter().chain(&right[j..]));
            starts.push(columns.len());
        }
        Self::from_rows(self.shape(), starts, columns)
    }

    /// The places with these ascending columns; `starts` cuts them into rows, as in CSR.
    pub fn from_rows(shape: &[usize], starts: Vec<usize>, columns: Vec<usize>) -> Self {
        let (sides, zeros) = (Tensor::folded(shape), vec![0.0; columns.len()]);
        Self(Tensor::from_sparse(
            shape,
            super::Dtype::Bool,
            Csr::new(sides, starts, columns, zeros),
        ))
    }

    fn pattern(&self) -> &Csr {
        self.0.sparse().expect("a support is made of sparse tensors")
    }

    /// The shape that the places lie in.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The number of places.
    pub fn count(&self) -> usize {
        self.pattern().nnz()
    }

    /// The row and column, with the leading axes folded, of the places in `range`.
    pub fn places(&self, range: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let starts = self.pattern().indptr().into_raw_storage();
        let mut row = starts.partition_point(|&start| start <= range.start) - 1;
        range.map(move |at| {
            while starts[row + 1] <= at {
                row += 1;
            }
            (row, self.pattern().indices()[at])
        })
    }

    /// The row-major indices of the places in `range`.
    pub fn indices(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        self.places(range).map(|(row, column)| row * self.pattern().cols() + column)
    }

    /// The row-major index of one place.
    pub fn index(&self, at: usize) -> usize {
        self.indices(at..at + 1).next().expect("the range has one place")
    }

    /// Where each entry of a sparse tensor comes among the places, which must include them all.
    fn slots(&self, tensor: &Tensor) -> Vec<usize> {
        let (own, tensor) = (self.pattern(), tensor.reshaped(self.shape()));
        let entries = tensor.sparse().expect("the tensor is sparse");
        let mut slots = Vec::with_capacity(entries.nnz());
        for row in 0..own.rows() {
            let mut at = own.indptr().index(row);
            slots.extend(stored_row(entries, row).0.iter().map(|&column| {
                while own.indices()[at] < column {
                    at += 1;
                }
                at
            }));
        }
        slots
    }

    /// `values`, one for each entry of a sparse tensor, packed with `absent` at the other places.
    pub fn align<T: Copy>(&self, tensor: &Tensor, values: &[T], absent: T) -> Vec<T> {
        if values.len() == self.count() {
            return values.to_vec();
        }
        let mut packed = vec![absent; self.count()];
        self.slots(tensor).into_iter().zip(values).for_each(|(at, &value)| packed[at] = value);
        packed
    }

    /// The packed elements of a sparse tensor that lies within the places, or of a smaller tensor
    /// that broadcasts to their shape. A sparse one that was text stays marked as such.
    pub fn pack(&self, tensor: &Tensor) -> Tensor {
        let (shape, dtype) = ([self.count()], tensor.dtype());
        let Some(entries) = tensor.sparse().filter(|_| tensor.len() == self.0.len()) else {
            return self.pack_broadcast(tensor);
        };
        let packed = match entries.nnz() == self.count() {
            true => Tensor::from_values(&shape, dtype, entries.data()),
            false => Tensor::from_values(&shape, dtype, &self.align(tensor, entries.data(), 0.0)),
        };
        match tensor.last_places() {
            Some(own) => packed.printed(self.align(tensor, own.stored(), Tensor::PRINTED_EXACTLY)),
            None => packed,
        }
    }

    fn pack_broadcast(&self, tensor: &Tensor) -> Tensor {
        let values = tensor.to_f64();
        let own = tensor.shape().iter().zip(row_major_strides(tensor.shape())).rev();
        let whole = row_major_strides(self.shape()).into_iter().rev();
        let axes: Vec<_> = own.zip(whole).filter(|((length, _), _)| **length > 1).collect();
        Tensor::from_chunks(&[self.count()], tensor.dtype(), |start, out| {
            for (index, x) in self.indices(start..start + out.len()).zip(out) {
                let step = |&((length, stride), whole)| index / whole % length * stride;
                *x = values[axes.iter().map(step).sum::<usize>()];
            }
        })
    }

    /// Like [`Self::pack`], but what a sparse tensor of the whole shape leaves unstored stays so.
    pub fn pack_stored(&self, tensor: &Tensor) -> Tensor {
        let Some(entries) = tensor.sparse().filter(|_| tensor.len() == self.0.len()) else {
            return self.pack(tensor);
        };
        let (starts, values) = (vec![0, entries.nnz()], entries.data().to_vec());
        let row = Csr::new((1, self.count()), starts, self.slots(tensor), values);
        Tensor::from_sparse(&[self.count()], tensor.dtype(), row)
    }

    /// The sparse tensor that stores a packed vector at the places.
    pub fn unpack(&self, packed: &Tensor) -> Tensor {
        let own = self.pattern();
        let (starts, columns) = (own.indptr().raw_storage().to_vec(), own.indices().to_vec());
        let entries = Csr::new(own.shape(), starts, columns, packed.to_f64().into_owned());
        Tensor::from_sparse(self.shape(), packed.dtype(), entries)
    }
}
