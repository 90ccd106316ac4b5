//! Dense and sparse values that keep their format, strides and stored pattern.

mod build;
mod cache;
mod complex;
mod converted;
mod dtype;
pub mod generate;
pub mod memory;
mod narrow;
mod paged;
mod product;
mod read;
mod support;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

pub use converted::LARGEST_COPY;
pub use dtype::Dtype;
pub use product::Product;
pub use support::{SparsityPattern, stored_row};
pub use view::{broadcast_shapes, long_axes, row_major_strides, shape_text, unravel};

use crate::number::Format;

/// Bytes that tensors share: a mapped file or an owned vector.
pub type Buffer = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A sparse tensor's entries: CSR, with every axis but the last folded into the rows.
pub type Csr = sprs::CsMat<f64>;

/// How many elements one piece of parallel or streamed work covers.
pub const CHUNK: usize = 1 << 16;

/// Where the elements of a dense tensor lie.
#[derive(Clone)]
pub struct Strided {
    /// The storage.
    pub buffer: Buffer,
    /// The first element's position, in bytes. It need not be aligned.
    pub offset: usize,
    /// The distance between neighbours along each axis, in elements.
    pub strides: Vec<usize>,
    /// Whether the most significant byte comes first.
    pub big_endian: bool,
}

#[derive(Clone)]
enum Storage {
    Dense(Strided),
    Paged(paged::Paged),
    Converted(converted::Converted),
    Sparse(Arc<Csr>),
}

/// An immutable n-dimensional array. Clones and views share their storage.
///
/// Elements are always addressed by their index in row-major order, whatever the storage.
#[derive(Clone)]
pub struct Tensor {
    shape: Vec<usize>,
    dtype: Dtype,
    storage: Storage,
    last_places: Option<Arc<Places>>,
    field: complex::Field,
}

/// The power of ten of each printed element's last digit, indexed in row-major order.
pub struct Places {
    stored: Vec<i16>,
    /// The entries that the places belong to, if the text left the other elements out.
    pattern: Option<Arc<Csr>>,
}

impl Places {
    /// The places of the elements that the text gave: of a sparse tensor, its entries.
    pub fn stored(&self) -> &[i16] {
        &self.stored
    }
}

impl std::ops::Index<usize> for Places {
    type Output = i16;

    fn index(&self, index: usize) -> &i16 {
        let Some(pattern) = &self.pattern else { return &self.stored[index] };
        let entry = pattern.nnz_index(index / pattern.cols(), index % pattern.cols());
        entry.map_or(&Tensor::PRINTED_EXACTLY, |entry| &self.stored[entry.0])
    }
}

impl Tensor {
    /// In [`Self::last_places`], an element that its text gives exactly: a hex float, NaN, infinity.
    pub const PRINTED_EXACTLY: i16 = i16::MIN;

    /// Past this many elements, a sparse tensor is hashed and, where there is a choice, saved as such.
    pub const VAST: usize = 1 << 28;

    /// The rows and columns of a shape, with every axis but the last folded into the rows.
    pub fn folded(shape: &[usize]) -> (usize, usize) {
        let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
        (leading.iter().product(), columns)
    }

    /// Whether it is sparse and has over [`Self::VAST`] elements.
    pub fn is_vast(&self) -> bool {
        self.sparse().is_some() && self.len() > Self::VAST
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements, stored or not.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements that are stored.
    pub fn stored(&self) -> usize {
        self.sparse().map_or(self.len(), Csr::nnz)
    }

    /// The share of the elements that are stored: 1 for a dense tensor.
    pub fn density(&self) -> f64 {
        self.sparse().map_or(1.0, |entries| entries.nnz() as f64 / self.len() as f64)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The format of the elements, unless they are integers or booleans.
    pub fn format(&self) -> Option<Format> {
        self.dtype.format()
    }

    /// The stored entries, if the tensor is sparse.
    pub fn sparse(&self) -> Option<&Csr> {
        match &self.storage {
            Storage::Sparse(entries) => Some(entries),
            _ => None,
        }
    }

    /// The strides in elements, if the tensor is dense.
    pub fn strides(&self) -> Option<&[usize]> {
        match &self.storage {
            Storage::Dense(dense) => Some(&dense.strides),
            Storage::Paged(paged) => Some(&paged.strides),
            Storage::Converted(converted) => converted.source.strides(),
            Storage::Sparse(_) => None,
        }
    }

    /// For values that came from text, the power of ten of each one's last printed digit.
    pub fn last_places(&self) -> Option<&Places> {
        self.last_places.as_deref()
    }

    /// Marks the values as printed, with one place for each stored element in row-major order.
    pub fn printed(self, stored: Vec<i16>) -> Self {
        let pattern = match &self.storage {
            Storage::Sparse(entries) => Some(entries.clone()),
            _ => None,
        };
        assert_eq!(stored.len(), pattern.as_ref().map_or(self.len(), |entries| entries.nnz()));
        Self { last_places: Some(Arc::new(Places { stored, pattern })), ..self }
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.is_complex() { "complex " } else { "" };
        write!(f, "{kind}{} {}", self.dtype, shape_text(self.value_shape()))
    }
}
