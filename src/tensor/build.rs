//! Making tensors, and converting them to other formats.

use std::sync::Arc;

use bytemuck::Pod;
use rayon::prelude::*;

use crate::error::Result;
use crate::number::{Format, Rounder, Rounding};
use crate::{bail, vectorized};

use super::{Buffer, CHUNK, Csr, Dtype, Storage, Strided, Tensor, row_major_strides, shape_text};

struct OwnedBytes<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for OwnedBytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Strided {
    /// Little-endian elements in row-major order, starting `offset` bytes into `buffer`.
    pub fn row_major(buffer: Buffer, offset: usize, shape: &[usize]) -> Self {
        Self { buffer, offset, strides: row_major_strides(shape), big_endian: false }
    }
}

impl Tensor {
    /// The most axes that a tensor may have, as in NumPy.
    pub const MAX_AXES: usize = 64;

    /// The number of elements of a shape that came from outside, if a tensor can have it.
    pub fn checked_len(shape: &[usize]) -> Result<usize> {
        if shape.len() > Self::MAX_AXES {
            bail!("a shape of {} axes is past the limit of {}", shape.len(), Self::MAX_AXES);
        }
        if shape.iter().map(|&length| length.max(1) as f64).product::<f64>() > 2f64.powi(56) {
            bail!("the shape {} is too large", shape_text(shape));
        }
        Ok(shape.iter().product())
    }

    /// A view of existing bytes. Fails unless every element lies inside the buffer.
    pub fn from_strided(shape: &[usize], dtype: Dtype, dense: Strided) -> Result<Self> {
        if dense.strides.len() != shape.len() {
            bail!("{} strides were given for {} axes", dense.strides.len(), shape.len());
        }
        if Self::checked_len(shape)? > 0 {
            let reach = shape
                .iter()
                .zip(&dense.strides)
                .map(|(&n, &stride)| (n as u128 - 1) * stride as u128);
            let needed = (reach.sum::<u128>() + 1) * dtype.bytes() as u128;
            let held = (*dense.buffer).as_ref().len().saturating_sub(dense.offset);
            if needed > held as u128 {
                bail!(
                    "{dtype} data of shape {} needs {needed} bytes, but only {held} are there",
                    shape_text(shape)
                );
            }
        }
        Ok(Self {
            shape: shape.to_vec(),
            dtype,
            storage: Storage::Dense(dense),
            last_places: None,
            field: Default::default(),
        })
    }

    /// Takes over a vector of stored elements in row-major order.
    pub fn from_stored<T: Pod + Send + Sync>(
        shape: &[usize],
        dtype: impl Into<Dtype>,
        stored: Vec<T>,
    ) -> Self {
        let dtype = dtype.into();
        assert_eq!(size_of_val(&stored[..]), shape.iter().product::<usize>() * dtype.bytes());
        let storage = Storage::Dense(Strided::row_major(Arc::new(OwnedBytes(stored)), 0, shape));
        Self { shape: shape.to_vec(), dtype, storage, last_places: None, field: Default::default() }
    }

    /// Encodes values in row-major order. Each must be a value of `dtype`.
    pub fn from_values(shape: &[usize], dtype: impl Into<Dtype>, values: &[f64]) -> Self {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self::from_chunks(shape, dtype, |start, out| {
            out.copy_from_slice(&values[start..][..out.len()])
        })
    }

    /// Builds a tensor in parallel. `fill(start, out)` gives the values from index `start` on, and
    /// each must be a value of `dtype`. `start` is always a multiple of [`CHUNK`].
    pub fn from_chunks(
        shape: &[usize],
        dtype: impl Into<Dtype>,
        fill: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Self {
        Self::build(shape, dtype.into(), &fill)
    }

    fn build(shape: &[usize], dtype: Dtype, fill: &(dyn Fn(usize, &mut [f64]) + Sync)) -> Self {
        let len = shape.iter().product::<usize>();
        let mut words = vec![0u64; (len * dtype.bytes()).div_ceil(8)];
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..len * dtype.bytes()];
        bytes.par_chunks_mut(CHUNK * dtype.bytes()).enumerate().for_each_init(
            Vec::new,
            |values, (index, out)| {
                if dtype == Format::F64.into() {
                    return fill(index * CHUNK, bytemuck::cast_slice_mut(out));
                }
                values.resize(out.len() / dtype.bytes(), 0.0);
                fill(index * CHUNK, values);
                dtype.encode_all(values, out);
            },
        );
        let storage = Storage::Dense(Strided::row_major(Arc::new(OwnedBytes(words)), 0, shape));
        Self { shape: shape.to_vec(), dtype, storage, last_places: None, field: Default::default() }
    }

    /// A sparse tensor. Every axis but the last is folded into the rows of `entries`, whose values
    /// must be values of `dtype`.
    pub fn from_sparse(shape: &[usize], dtype: impl Into<Dtype>, entries: Csr) -> Self {
        assert_eq!(entries.shape(), Self::folded(shape));
        let storage = Storage::Sparse(Arc::new(entries.into_csr()));
        Self {
            shape: shape.to_vec(),
            dtype: dtype.into(),
            storage,
            last_places: None,
            field: Default::default(),
        }
    }

    /// A sparse tensor of values at ascending row-major indices.
    pub fn from_entries(
        shape: &[usize],
        dtype: impl Into<Dtype>,
        entries: impl IntoIterator<Item = (usize, f64)>,
    ) -> Self {
        let (rows, columns) = Self::folded(shape);
        let (mut starts, mut row_end) = (Vec::with_capacity(rows + 1), 0);
        let (mut indices, mut values) = (Vec::new(), Vec::new());
        for (index, value) in entries {
            while index >= row_end {
                starts.push(indices.len());
                row_end += columns;
            }
            indices.push(index + columns - row_end);
            values.push(value);
        }
        starts.resize(rows + 1, indices.len());
        Self::from_sparse(shape, dtype, Csr::new((rows, columns), starts, indices, values))
    }

    /// The same bytes read as another type of the same size.
    pub fn reinterpreted(&self, dtype: Dtype) -> Self {
        assert_eq!(dtype.bytes(), self.dtype.bytes());
        Self { dtype, last_places: None, ..self.to_dense() }
    }

    /// The values rounded to nearest in `format`, keeping the stored pattern and a transposed layout.
    pub fn to_format(&self, format: Format) -> Self {
        self.rounded(Rounder::new(format, Rounding::NearestEven))
    }

    /// The values rounded, keeping the stored pattern and a transposed layout.
    pub fn rounded(&self, rounder: Rounder) -> Self {
        if self.format() == Some(rounder.format()) && !rounder.flushes() {
            return Self { last_places: None, ..self.clone() };
        }
        // An unstored entry is a zero, which e8m0 lacks.
        if self.sparse().is_some() && !rounder.format().holds(0.0) {
            let whole = self.clone();
            return Self::paged_from_chunks(&self.shape, rounder.format(), move |start, out| {
                whole.read_f64(start, out);
                rounder.round_all(out);
            });
        }
        self.converted(rounder.format(), move |values| rounder.round_all(values))
    }

    /// Applies `change` to the stored values, keeping the stored pattern and a transposed layout.
    /// It must leave values of `format`.
    pub fn mapped(&self, format: Format, change: &(dyn Fn(&mut [f64]) + Sync)) -> Self {
        if let Some(entries) = self.sparse() {
            let mut entries = entries.clone();
            change(entries.data_mut());
            return Self::from_sparse(&self.shape, format, entries);
        }
        if self.sparse_parts().is_some() {
            return self.map_parts(|part| part.mapped(format, change));
        }
        if self.is_column_major() {
            return self.transposed().mapped(format, change).transposed();
        }
        let changed = Self::from_chunks(&self.shape, format, |start, out| {
            self.read_f64(start, out);
            change(out);
        });
        changed.with_complex(self.is_complex())
    }

    /// The same values with every element stored. A dense tensor keeps its strides.
    pub fn to_dense(&self) -> Self {
        match self.storage {
            Storage::Sparse(_) => {
                Self::from_chunks(&self.shape, self.dtype, |start, out| self.read_f64(start, out))
            }
            _ => Self { field: self.field.viewed(&self.shape), ..self.clone() },
        }
    }

    /// Fails if the tensor is sparse and [`Self::to_dense`] would not fit in memory.
    pub fn require_dense(&self) -> Result<()> {
        let is_sparse = self.sparse().is_some() || self.sparse_parts().is_some();
        let bytes = if is_sparse { self.len() as f64 * self.dtype.bytes() as f64 } else { 0.0 };
        super::memory::require(bytes, format_args!("the dense form of a sparse {self:?}"))
    }

    /// The same bits, all held in memory, little-endian and in row-major order.
    pub fn to_row_major(&self) -> Self {
        if self.sparse().is_some() || self.contiguous_bytes().is_some() {
            return self.to_dense();
        }
        let size = self.dtype.bytes();
        let mut bytes = vec![0; self.len() * size];
        if self.is_row_major() {
            let chunks = bytes.par_chunks_mut(CHUNK * size).enumerate();
            chunks.for_each(|(index, out)| self.copy_bytes(index * CHUNK, out));
        } else {
            self.copy_bytes(0, &mut bytes);
        }
        let copy = Self::from_stored(&self.shape, self.dtype, bytes);
        Self { last_places: self.last_places.clone(), ..copy.with_complex(self.is_complex()) }
    }

    /// The same values as a sparse tensor. Of a dense one, the zeros of either sign are left unstored.
    pub fn to_sparse(&self) -> Self {
        if self.sparse().is_some() {
            return self.clone();
        }
        if self.is_complex() {
            return self.map_parts(Self::to_sparse);
        }
        let nonzero = |start: usize| {
            let mut values = vec![0.0; CHUNK.min(self.len() - start)];
            self.read_f64(start, &mut values);
            (start..).zip(values).filter(|entry| entry.1 != 0.0)
        };
        Self::from_entries(
            &self.shape,
            self.dtype,
            (0..self.len()).step_by(CHUNK).flat_map(nonzero),
        )
    }
}

impl Dtype {
    /// Writes the little-endian bytes of `values`, each of which must be a value of this type.
    pub fn encode_all(self, values: &[f64], out: &mut [u8]) {
        macro_rules! formats {
            ($($format:ident $word:ty),*) => {
                match self {
                    $(Dtype::Float(Format::$format) => vectorized!(for (word, &x) in out.as_chunks_mut().0.iter_mut().zip(values) {
                        *word = (Format::$format.encode(x) as $word).to_le_bytes();
                    }),)*
                    _ => for (word, &x) in out.chunks_exact_mut(self.bytes()).zip(values) {
                        word.copy_from_slice(&self.encode(x).to_le_bytes()[..self.bytes()]);
                    },
                }
            };
        }
        formats!(F64 u64, F32 u32, Tf32 u32, F16 u16, Bf16 u16, E4m3 u8, E5m2 u8);
    }
}
