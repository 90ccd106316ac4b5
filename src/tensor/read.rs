//! Reading elements in row-major order, a chunk at a time, from any storage.

use std::borrow::Cow;

use bytemuck::Pod;
use rayon::prelude::*;

use crate::number::Format;
use crate::vectorized;

use super::{CHUNK, Csr, Dtype, Storage, Strided, Tensor, stored_row};

/// Defines the readers that convert to one of the processor's floating-point types.
macro_rules! float_readers {
    ($type:ty, $format:ident, $read:ident, $to:ident) => {
        #[doc = concat!("Fills `out` with the elements from `start` on, rounded if `", stringify!($type), "` cannot hold them.")]
        pub fn $read(&self, start: usize, out: &mut [$type]) {
            if let Some(entries) = self.sparse() {
                out.fill(0.0);
                return for_each_entry(entries, start, out.len(), |at, value| out[at] = value as $type);
            }
            if let Storage::Converted(converted) = &self.storage
                && self.dtype == converted.format.into()
                && Format::$format == Format::F64
            {
                return converted.read(start, bytemuck::cast_slice_mut(out));
            }
            if self.dtype == Format::$format.into() {
                return self.copy_bytes(start, bytemuck::cast_slice_mut(out));
            }
            self.read_converted(start, out, |bytes, out| match self.dtype {
                Dtype::Float(Format::F32 | Format::Tf32) => decode!(bytes, out, $type, F32, u32),
                Dtype::Float(Format::F16) => decode!(bytes, out, $type, F16, u16),
                Dtype::Float(Format::Bf16) => decode!(bytes, out, $type, Bf16, u16),
                Dtype::Float(Format::E4m3) => decode!(bytes, out, $type, E4m3, u8),
                Dtype::Float(Format::E5m2) => decode!(bytes, out, $type, E5m2, u8),
                Dtype::Float(Format::F64) => decode!(bytes, out, $type, F64, u64),
                Dtype::Float(format) => {
                    let values = format.byte_values();
                    out.iter_mut().zip(bytes).for_each(|(x, &byte)| *x = values[usize::from(byte)] as $type);
                }
                Dtype::Int4 => out.iter_mut().zip(bytes).for_each(|(x, &byte)| *x = ((byte << 4) as i8 >> 4).into()),
                Dtype::Int(1) => convert!(bytes, out, $type, i8),
                Dtype::Int(2) => convert!(bytes, out, $type, i16),
                Dtype::Int(4) => convert!(bytes, out, $type, i32),
                Dtype::Int(8) => convert!(bytes, out, $type, i64),
                Dtype::Uint(1) | Dtype::Uint4 => convert!(bytes, out, $type, u8),
                Dtype::Uint(2) => convert!(bytes, out, $type, u16),
                Dtype::Uint(4) => convert!(bytes, out, $type, u32),
                Dtype::Bool => vectorized!(for (x, &byte) in out.iter_mut().zip(bytes.iter()) {
                    *x = byte.min(1).into();
                }),
                _ => convert!(bytes, out, $type, u64),
            })
        }

        #[doc = concat!("Every element as `", stringify!($type), "`, borrowed where the storage allows.")]
        pub fn $to(&self) -> Cow<'_, [$type]> {
            if let Some(values) = self.as_slice().filter(|_| self.dtype == Format::$format.into()) {
                return Cow::Borrowed(values);
            }
            let mut values = vec![0.0; self.len()];
            values.par_chunks_mut(CHUNK).enumerate().for_each(|(index, out)| self.$read(index * CHUNK, out));
            Cow::Owned(values)
        }
    };
}

macro_rules! decode {
    ($bytes:ident, $out:ident, $type:ty, $format:ident, $word:ty) => {
        vectorized!(for (x, word) in $out.iter_mut().zip($bytes.as_chunks().0) {
            *x = Format::$format.decode(<$word>::from_le_bytes(*word).into()) as $type;
        })
    };
}

macro_rules! convert {
    ($bytes:ident, $out:ident, $type:ty, $integer:ty) => {
        vectorized!(for (x, word) in $out.iter_mut().zip($bytes.as_chunks().0) {
            *x = <$integer>::from_le_bytes(*word) as f64 as $type;
        })
    };
}

impl Tensor {
    float_readers!(f64, F64, read_f64, to_f64);
    float_readers!(f32, F32, read_f32, to_f32);

    /// The row-major index and value of each entry that a sparse tensor stores; none of a dense one.
    pub fn entries(&self) -> impl Iterator<Item = (usize, f64)> {
        self.sparse().into_iter().flat_map(|entries| {
            (0..entries.rows()).flat_map(move |row| {
                let (columns, values) = stored_row(entries, row);
                columns.iter().zip(values).map(move |(at, &x)| (row * entries.cols() + at, x))
            })
        })
    }

    /// The value of one element.
    pub fn get(&self, index: usize) -> f64 {
        self.dtype.decode(self.bits(index))
    }

    /// The stored bits of one element.
    pub fn bits(&self, index: usize) -> u64 {
        let mut bits = [0];
        self.read_bits(index, &mut bits);
        bits[0]
    }

    /// Fills `out` with the stored bits of the elements from `start` on.
    pub fn read_bits(&self, start: usize, out: &mut [u64]) {
        macro_rules! widen {
            ($word:ty) => {
                self.read_converted(start, out, |bytes, out| {
                    for (x, word) in out.iter_mut().zip(bytes.as_chunks().0) {
                        *x = <$word>::from_le_bytes(*word).into();
                    }
                })
            };
        }
        match self.dtype.bytes() {
            1 => widen!(u8),
            2 => widen!(u16),
            4 => widen!(u32),
            _ => self.copy_bytes(start, bytemuck::cast_slice_mut(out)),
        }
    }

    /// Fills `out` by `convert` from the stored bytes, allocating only where they are the wider.
    fn read_converted<T: Pod>(
        &self,
        start: usize,
        out: &mut [T],
        convert: impl Fn(&[u8], &mut [T]),
    ) {
        /// Small enough to clear for a single element, and long enough for vectors.
        const STAGED: usize = 1024;
        let size = self.dtype.bytes();
        if let Some(bytes) = self.contiguous_bytes() {
            return convert(&bytes[start * size..][..out.len() * size], out);
        }
        let Some(gain) = size_of::<T>().checked_sub(size) else {
            return convert(&self.read_bytes(start, out.len()), out);
        };
        // The bytes go to the end of `out`, where the values never overtake them.
        let (len, mut staged) = (out.len(), [0; STAGED]);
        self.copy_bytes(start, &mut bytemuck::cast_slice_mut(out)[len * gain..]);
        for at in (0..len).step_by(STAGED / size) {
            let count = (STAGED / size).min(len - at);
            let staged = &mut staged[..count * size];
            staged.copy_from_slice(
                &bytemuck::cast_slice(out)[len * gain + at * size..][..count * size],
            );
            convert(staged, &mut out[at..][..count]);
        }
    }

    /// The stored elements, if they lie in row-major order and aligned. `T` must have their size.
    pub fn as_slice<T: Pod>(&self) -> Option<&[T]> {
        bytemuck::try_cast_slice(self.contiguous_bytes()?)
            .ok()
            .filter(|_| size_of::<T>() == self.dtype.bytes())
    }

    /// The little-endian bytes of all elements, if they are held in row-major order.
    pub fn contiguous_bytes(&self) -> Option<&[u8]> {
        let Storage::Dense(dense) = &self.storage else { return None };
        let len = self.len() * self.dtype.bytes();
        if len == 0 {
            return Some(&[]);
        }
        self.is_row_major().then(|| &(*dense.buffer).as_ref()[dense.offset..][..len])
    }

    /// The storage from the first element on, if it is held, dense and little-endian. See [`Self::strides`].
    pub fn strided_bytes(&self) -> Option<&[u8]> {
        let Storage::Dense(dense) = &self.storage else { return None };
        (!dense.big_endian).then(|| (*dense.buffer).as_ref().get(dense.offset..).unwrap_or(&[]))
    }

    /// The little-endian bytes of `count` elements from `start` on, borrowed where the storage allows.
    pub fn read_bytes(&self, start: usize, count: usize) -> Cow<'_, [u8]> {
        let size = self.dtype.bytes();
        if let Some(bytes) = self.contiguous_bytes() {
            return Cow::Borrowed(&bytes[start * size..][..count * size]);
        }
        let mut out = vec![0; count * size];
        self.copy_bytes(start, &mut out);
        Cow::Owned(out)
    }

    /// Fills `out` with the little-endian bytes of the elements from `start` on.
    pub(super) fn copy_bytes(&self, start: usize, out: &mut [u8]) {
        let size = self.dtype.bytes();
        if let Some(bytes) = self.contiguous_bytes() {
            return out.copy_from_slice(&bytes[start * size..][..out.len()]);
        }
        let count = out.len() / size;
        assert!(start + count <= self.len());
        match &self.storage {
            Storage::Sparse(entries) => {
                out.fill(0);
                for_each_entry(entries, start, count, |at, value| {
                    out[at * size..][..size]
                        .copy_from_slice(&self.dtype.encode(value).to_le_bytes()[..size]);
                })
            }
            Storage::Paged(paged) => paged.read(self, start, out),
            Storage::Converted(converted) => converted.copy_bytes(start, out),
            Storage::Dense(dense) => match size {
                1 => gather::<1>(&self.shape, dense, start, out),
                2 => gather::<2>(&self.shape, dense, start, out),
                4 => gather::<4>(&self.shape, dense, start, out),
                _ => gather::<8>(&self.shape, dense, start, out),
            },
        }
    }
}

/// Visits the stored entries among `count` elements from `start` on, with positions from `start`.
fn for_each_entry(entries: &Csr, start: usize, count: usize, mut visit: impl FnMut(usize, f64)) {
    let columns = entries.cols().max(1);
    for row in start / columns..(start + count).div_ceil(columns) {
        let (indices, values) = stored_row(entries, row);
        let position = |column: usize| row * columns + column;
        let first = indices.partition_point(|&column| position(column) < start);
        for (&column, &value) in indices[first..].iter().zip(&values[first..]) {
            if position(column) >= start + count {
                break;
            }
            visit(position(column) - start, value);
        }
    }
}

fn gather<const SIZE: usize>(shape: &[usize], dense: &Strided, start: usize, out: &mut [u8]) {
    /// Rows copied together, so that a transposed matrix uses each cache line that it loads.
    const BAND: usize = 16;
    if out.is_empty() {
        return;
    }
    let source = (*dense.buffer).as_ref()[dense.offset..].as_chunks::<SIZE>().0;
    let out = out.as_chunks_mut::<SIZE>().0;
    let axes =
        || shape.iter().copied().zip(dense.strides.iter().copied()).rev().filter(|axis| axis.0 > 1);
    let (columns, column_stride) = axes().next().unwrap_or((1, 0));
    let (rows, row_stride) = axes().nth(1).unwrap_or((1, 0));
    let mut done = 0;
    while done < out.len() {
        let (index, left) = (start + done, out.len() - done);
        let first =
            axes().fold((0, index), |(at, rest), (n, stride)| (at + rest % n * stride, rest / n)).0;
        let width = left.min(columns - index % columns);
        let height = if width < columns {
            1
        } else {
            let most = if column_stride > 1 { BAND } else { rows };
            (left / columns).min(rows - index / columns % rows).min(most)
        };
        let band = &mut out[done..][..height * width];
        if column_stride == 1 {
            for (row, target) in band.chunks_exact_mut(width).enumerate() {
                target.copy_from_slice(&source[first + row * row_stride..][..width]);
            }
        } else if column_stride == 0 {
            for (row, target) in band.chunks_exact_mut(width).enumerate() {
                target.fill(source[first + row * row_stride]);
            }
        } else {
            for left_edge in (0..width).step_by(BAND) {
                for (row, target) in band.chunks_exact_mut(width).enumerate() {
                    let origin = first + row * row_stride + left_edge * column_stride;
                    for (column, word) in target[left_edge..].iter_mut().take(BAND).enumerate() {
                        *word = source[origin + column * column_stride];
                    }
                }
            }
        }
        done += height * width;
    }
    if dense.big_endian {
        out.iter_mut().for_each(|word| word.reverse());
    }
}
