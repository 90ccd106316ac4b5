//! A borrowed, strided matrix of any format, read a block at a time as f64.

use std::ops::Range;

use crate::number::Format;
use crate::number::vector::prefetch;
use crate::tensor::Tensor;
use crate::vectorized;

/// Compiles `body` for each format, with `decode` turning an array of bytes into its value.
macro_rules! with_decoder {
    ($format:expr, $decode:ident => $body:expr) => {
        with_decoder!($format, $decode => $body;
            F64: u64, F32 | Tf32: u32, F16: u16, Bf16: u16, E4m3: u8, E5m2: u8)
    };
    ($format:expr, $decode:ident => $body:expr;
        $($name:ident $(| $alike:ident)?: $word:ty),*) => {
        match $format {
            $(Format::$name $(| Format::$alike)? => {
                #[inline(always)]
                fn $decode(word: [u8; size_of::<$word>()]) -> f64 {
                    Format::$name.decode(<$word>::from_le_bytes(word).into())
                }
                $body
            })*
            quantised => {
                let values = quantised.byte_values();
                let $decode = |[byte]: [u8; 1]| f64::from(values[usize::from(byte)]);
                $body
            }
        }
    };
}

/// A view of stored numbers. Making and slicing one allocates nothing.
#[derive(Debug, Clone, Copy)]
pub struct Matrix<'a> {
    bytes: &'a [u8],
    pub(super) format: Format,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// The distance in elements to the next row, and to the next column.
    pub(super) strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// Values in row-major order.
    pub fn new(values: &'a [f64], rows: usize, columns: usize) -> Self {
        assert_eq!(values.len(), rows * columns);
        let bytes = bytemuck::cast_slice(values);
        Self { bytes, format: Format::F64, rows, columns, strides: [columns, 1] }
    }

    /// One matrix of a tensor that [`Self::readable`] gave, by its place among the leading axes.
    pub fn of(tensor: &'a Tensor, batch: usize) -> Self {
        let (Some(bytes), Some(format), Some([outer @ .., down, across]), [leading @ .., m, n]) =
            (tensor.strided_bytes(), tensor.format(), tensor.strides(), tensor.shape())
        else {
            unreachable!("the tensor is readable and has two axes")
        };
        let step = |(offset, rest): (usize, usize), (&length, &stride): (&usize, &usize)| {
            (offset + rest % length * stride, rest / length)
        };
        let offset = leading.iter().zip(outer).rev().fold((0, batch), step).0;
        Self { bytes, format, rows: *m, columns: *n, strides: [*down, *across] }.advanced(offset)
    }

    /// The same values, dense, little-endian and floating point. Copies only if they are not.
    pub fn readable(tensor: &Tensor) -> Tensor {
        // bf16 holds every integer of one byte, as the codes of a quantised weight are.
        let holding = if tensor.dtype().bytes() == 1 { Format::Bf16 } else { Format::F64 };
        let floats = tensor.to_format(tensor.format().unwrap_or(holding)).to_held();
        if Self::is_readable(&floats) { floats } else { floats.to_row_major() }
    }

    /// Whether [`Self::readable`] would copy nothing.
    pub fn is_readable(tensor: &Tensor) -> bool {
        tensor.format().is_some() && tensor.strided_bytes().is_some()
    }

    /// Rows and columns swapped.
    pub fn transposed(self) -> Self {
        let [down, across] = self.strides;
        Self { rows: self.columns, columns: self.rows, strides: [across, down], ..self }
    }

    /// The rows in `range`.
    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.end <= self.rows);
        Self { rows: range.len(), ..self }.advanced(range.start * self.strides[0])
    }

    /// The columns in `range`.
    pub fn columns(self, range: Range<usize>) -> Self {
        self.transposed().rows(range).transposed()
    }

    /// Another view of the same storage, starting `offset` elements further on.
    pub(super) fn restrided(self, offset: usize, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { rows: shape[0], columns: shape[1], strides, ..self }.advanced(offset)
    }

    fn advanced(self, elements: usize) -> Self {
        Self { bytes: self.bytes.get(elements * self.format.bytes()..).unwrap_or(&[]), ..self }
    }

    /// The elements in row-major order: borrowed if they are stored so, or else read into `buffer`.
    pub(super) fn values<'b>(self, buffer: &'b mut [f64]) -> &'b [f64]
    where
        'a: 'b,
    {
        let len = self.rows * self.columns;
        if self.format == Format::F64
            && self.is_contiguous()
            && let Ok(values) = bytemuck::try_cast_slice(&self.bytes[..8 * len])
        {
            return values;
        }
        self.read(buffer, self.columns);
        &buffer[..len]
    }

    fn is_contiguous(self) -> bool {
        (self.columns <= 1 || self.strides[1] == 1)
            && (self.rows <= 1 || self.strides[0] == self.columns)
    }

    /// Writes the rows to `out`, `stride` apart.
    pub(super) fn read(self, out: &mut [f64], stride: usize) {
        let len = self.rows * self.columns;
        let (source, stride) = match stride == self.columns {
            _ if len == 0 => return,
            true if self.is_contiguous() => (self.restrided(0, [1, len], [0, 1]), len),
            true if stride == 1 => (self.transposed(), len),
            _ => (self, stride),
        };
        with_decoder!(self.format, decode => vectorized!(source.decode(out, stride, decode)));
    }

    /// Writes the chosen columns to `out`, each as a run of its own, `stride` apart.
    pub(super) fn read_columns(self, chosen: &[usize], out: &mut [f64], stride: usize) {
        /// Rows read together: enough to fill cache lines, too few to crowd a cache set.
        const BAND: usize = 8;
        let [down, across] = self.strides;
        with_decoder!(self.format, decode => {
            let words = self.bytes.as_chunks().0;
            for rows in pieces(self.rows, if down == 1 { self.rows } else { BAND }) {
                for (column, out) in chosen.iter().zip(out.chunks_mut(stride)) {
                    for (row, x) in rows.clone().zip(&mut out[rows.clone()]) {
                        *x = decode(words[row * down + column * across]);
                    }
                }
            }
        });
    }

    /// Writes the rows to `out`, taking the columns that start at these `offsets` in the storage.
    pub(super) fn gather(self, offsets: &[usize], out: &mut [f64]) {
        with_decoder!(self.format, decode => {
            for (row, out) in out.chunks_mut(offsets.len()).take(self.rows).enumerate() {
                let words = &self.bytes.as_chunks().0[row * self.strides[0]..];
                out.iter_mut().zip(offsets).for_each(|(x, &offset)| *x = decode(words[offset]));
            }
        });
    }

    #[inline(always)]
    fn decode<const SIZE: usize>(
        self,
        out: &mut [f64],
        stride: usize,
        decode: impl Fn([u8; SIZE]) -> f64,
    ) {
        const PIECE: usize = 128;
        let (words, [down, across]) = (self.bytes.as_chunks::<SIZE>().0, self.strides);
        if down == 1 && across > 1 && self.rows >= 8 {
            // Follows the storage, so that each cache line is loaded once.
            for column in 0..self.columns {
                let (out, words) = (out[column..].chunks_mut(stride), &words[column * across..]);
                for (out, &word) in out.zip(&words[..self.rows]) {
                    out[0] = decode(word);
                }
            }
            return;
        }
        for row in 0..self.rows {
            let (out, words) = (&mut out[row * stride..][..self.columns], &words[row * down..]);
            match across {
                0 => out.fill(decode(words[0])),
                1 => {
                    // Later calls go on where this one ends, and their data arrives in the
                    // meantime.
                    let ahead = if self.rows > 1 { 4 * down } else { self.columns };
                    for (piece, out) in out.chunks_mut(PIECE).enumerate() {
                        let words = &words[piece * PIECE..][..out.len()];
                        for line in (0..words.len()).step_by(64 / SIZE) {
                            prefetch(words, ahead + line);
                        }
                        for (x, &word) in out.iter_mut().zip(words) {
                            *x = decode(word);
                        }
                    }
                }
                _ => {
                    for (column, x) in out.iter_mut().enumerate() {
                        *x = decode(words[column * across]);
                    }
                }
            }
        }
    }
}

/// `0..len` in pieces of `step`, the last of which may be shorter.
pub(super) fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}
