//! The sizes of a convolution, its patches, and the order of its result.

use std::ops::Range;

use crate::number::Format;
use crate::op::Inputs;
use crate::tensor::{Product, Tensor};

/// The positions whose patches are laid out at a time.
pub const POSITIONS: usize = 512;

/// How the filter moves along one axis of an image.
#[derive(Clone, Copy)]
pub struct Axis {
    pub length: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    /// The first position that is wanted, and how many are.
    pub first: usize,
    pub positions: usize,
}

impl Axis {
    /// Where a tap falls at a position, unless in the padding.
    pub fn source(&self, position: usize, tap: usize) -> Option<usize> {
        let padded = (self.first + position) * self.stride + tap * self.dilation;
        padded.checked_sub(self.before).filter(|&at| at < self.length)
    }

    /// The positions at which a tap falls inside the image.
    fn inside(&self, tap: usize) -> Range<usize> {
        let reaching = |edge: usize| {
            edge.saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.positions)
        };
        reaching(self.before)..reaching(self.before + self.length)
    }
}

/// The sizes of a convolution.
pub struct Geometry {
    pub images: usize,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub down: Axis,
    pub across: Axis,
}

impl Geometry {
    /// The terms of one element.
    pub fn terms(&self) -> usize {
        self.channels / self.groups * self.down.taps * self.across.taps
    }

    pub fn shape(&self) -> [usize; 4] {
        [self.images, self.filters, self.down.positions, self.across.positions]
    }

    /// The rows of all images' results, cut into pieces.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        let (rows, step) =
            (self.images * self.down.positions, (POSITIONS / self.across.positions).max(1));
        (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect()
    }

    /// The patches for some rows of the result: a line for each channel and tap.
    fn patches<T: Copy + Default>(&self, x: &[T], rows: &Range<usize>) -> Vec<T> {
        let Self { down, across, .. } = self;
        let taps = down.taps * across.taps;
        let mut patches = vec![T::default(); self.channels * taps * rows.len() * across.positions];
        for (line, out) in patches.chunks_mut(rows.len() * across.positions).enumerate() {
            let (channel, tap) = (line / taps, [line % taps / across.taps, line % across.taps]);
            let inside = across.inside(tap[1]);
            let Some(left) = across.source(inside.start, tap[1]).filter(|_| !inside.is_empty())
            else {
                continue;
            };
            for (row, out) in rows.clone().zip(out.chunks_mut(across.positions)) {
                let Some(top) = down.source(row % down.positions, tap[0]) else { continue };
                let plane = row / down.positions * self.channels + channel;
                let (source, out) = (
                    &x[(plane * down.length + top) * across.length + left..],
                    &mut out[inside.clone()],
                );
                match across.stride {
                    1 => out.copy_from_slice(&source[..out.len()]),
                    stride => out
                        .iter_mut()
                        .zip(source.iter().step_by(stride))
                        .for_each(|(out, &x)| *out = x),
                }
            }
        }
        patches
    }

    /// The product that gives some rows of the result, as `[groups, filters, positions]`.
    pub fn product(&self, inputs: &Inputs, rows: &Range<usize>) -> Product {
        let (x, positions) = (&inputs["x"], rows.len() * self.across.positions);
        let (shape, filters) = ([self.groups, self.terms(), positions], self.filters / self.groups);
        let bytes = x.contiguous_bytes().expect("the images were laid out");
        macro_rules! sizes {
            ($($size:literal)*) => {
                match x.dtype().bytes() {
                    $($size => {
                        let patches = self.patches(bytes.as_chunks::<$size>().0, rows);
                        Tensor::from_stored(&shape, x.dtype(), patches)
                    })*
                    _ => unreachable!("formats have these sizes"),
                }
            };
        }
        let spread = |bias: &Tensor| {
            bias.reshaped(&[self.groups, filters, 1]).broadcast_to(&[
                self.groups,
                filters,
                positions,
            ])
        };
        let weight = inputs["weight"].reshaped(&[self.groups, filters, self.terms()]);
        Product { c: inputs.get("bias").map(spread), ..Product::new(weight, sizes!(1 2 4 8)) }
    }

    /// Puts what each piece gave for each of `planes` planes in the order of the result, with
    /// `size` items for each element.
    pub fn assemble<T: Copy>(&self, pieces: &[&[T]], planes: usize, size: usize) -> Vec<T> {
        let (ranges, width) = (self.pieces(), self.across.positions * size);
        let mut whole = Vec::with_capacity(self.images * planes * self.down.positions * width);
        for plane in 0..self.images * planes {
            let first = plane / planes * self.down.positions;
            for row in first..first + self.down.positions {
                let piece = row / ranges[0].len();
                let line = plane % planes * ranges[piece].len() + row - ranges[piece].start;
                whole.extend_from_slice(&pieces[piece][line * width..][..width]);
            }
        }
        whole
    }

    pub fn assemble_tensors(&self, pieces: &[&Tensor], format: Format, shape: &[usize]) -> Tensor {
        let bytes: Vec<_> = pieces.iter().map(|piece| piece.read_bytes(0, piece.len())).collect();
        let bytes: Vec<&[u8]> = bytes.iter().map(|bytes| &bytes[..]).collect();
        Tensor::from_stored(shape, format, self.assemble(&bytes, self.filters, format.bytes()))
    }
}
