//! Two tensors lined up element by element, and read a piece at a time.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use crate::exact::Reference;
use crate::number::Format;
use crate::tensor::{CHUNK, Dtype, SparsityPattern, Tensor, unravel};

use super::block::Block;
use super::modulus;

/// What one ULP is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UlpUnit {
    /// Both sides have this format: a step to the next value.
    Step(Format),
    /// The spacing of this format at the right side's value.
    Spacing(Format),
    /// One, for integers.
    One,
}

impl UlpUnit {
    /// The format whose ULPs are counted.
    pub fn format(self) -> Option<Format> {
        match self {
            Self::Step(format) | Self::Spacing(format) => Some(format),
            Self::One => None,
        }
    }

    /// Its significant bits.
    pub fn precision(self) -> i32 {
        self.format().unwrap_or(Format::F64).precision()
    }
}

/// How the elements that are walked map to those of the tensors as given.
#[derive(Clone)]
enum WalkOrder {
    Same,
    /// Axis `k` is the given axis `axes[k]`.
    Permuted(Vec<usize>),
    /// Only these places; both sides are +0 elsewhere.
    Stored(SparsityPattern),
}

/// The two sides of a difference. The right one's true value is `right + remainder`.
#[derive(Clone)]
pub struct Sides {
    pub left: Tensor,
    pub right: Tensor,
    /// Of complex sides, the imaginary parts. `left` and `right` are then the real ones.
    pub imaginary: Option<[Tensor; 2]>,
    /// The right side's reference, if that has a remainder.
    remainder: Option<Reference>,
    pub unit: UlpUnit,
    /// Whether the right side is an exact reference.
    pub is_error: bool,
    /// How many of the two were read from text.
    pub text_sides: usize,
    /// The shape as given.
    pub shape: Vec<usize>,
    order: WalkOrder,
}

impl Sides {
    /// Two results. Text is read in the format of a binary side.
    pub fn between(left: &Tensor, right: &Tensor) -> Self {
        if left.is_complex() && right.is_complex() {
            let ([a, b], [c, d]) = (left.parts(), right.parts());
            let real = Self::between(&a, &c);
            let unit = real.unit.format().map_or(UlpUnit::One, UlpUnit::Spacing);
            return Self { imaginary: Some(read_text(&b, &d)), unit, ..real };
        }
        let text_sides = [left, right].iter().filter(|side| side.last_places().is_some()).count();
        let [left, right] = read_text(left, right);
        let unit = match (left.format(), right.format()) {
            (Some(a), Some(b)) if a == b => UlpUnit::Step(a),
            (Some(a), Some(b)) => UlpUnit::Spacing(a.narrower(b)),
            (a, b) => a.or(b).map_or(UlpUnit::One, UlpUnit::Spacing),
        };
        Self { text_sides, ..Self::new(left, right, unit) }
    }

    /// A result and its true value. Text is read in the reference's format.
    pub fn against(result: &Tensor, reference: &Reference) -> Self {
        let left = match reference.rounded.format() {
            Some(format) if result.last_places().is_some() => result.to_format(format),
            _ => result.clone(),
        };
        let unit = left.format().map_or(UlpUnit::One, UlpUnit::Spacing);
        if left.is_complex() && reference.rounded.is_complex() {
            let ([a, b], [c, d]) = (left.parts(), reference.rounded.parts());
            let remainder = Some(reference.clone()).filter(Reference::has_remainder);
            return Self {
                imaginary: Some([b, d]),
                remainder,
                is_error: true,
                ..Self::new(a, c, unit)
            };
        }
        let shape = left.shape().to_vec();
        let (left, reference, order) = match SparsityPattern::of([&left, &reference.rounded]) {
            Some(at) => (at.pack(&left), reference.packed(&at), WalkOrder::Stored(at)),
            None => (left, reference.to_dense(), WalkOrder::Same),
        };
        let (rounded, remainder) =
            (reference.rounded.clone(), Some(reference).filter(Reference::has_remainder));
        Self { remainder, is_error: true, shape, order, ..Self::new(left, rounded, unit) }
    }

    fn new(left: Tensor, right: Tensor, unit: UlpUnit) -> Self {
        assert_eq!(left.len(), right.len());
        let (shape, order) = (left.shape().to_vec(), WalkOrder::Same);
        Self {
            left,
            right,
            imaginary: None,
            remainder: None,
            unit,
            is_error: false,
            text_sides: 0,
            shape,
            order,
        }
    }

    /// The same elements in the order that is quickest to walk, less the zeros that neither stores.
    pub fn compacted(self) -> Self {
        self.packed().in_storage_order()
    }

    /// The same elements in the same order, less the zeros that neither stores.
    pub fn packed(self) -> Self {
        let all = [&self.left, &self.right].into_iter().chain(self.imaginary.iter().flatten());
        let Some(support) = SparsityPattern::of(all) else { return self };
        let imaginary = self.imaginary.map(|sides| sides.map(|side| support.pack(&side)));
        let (left, right) = (support.pack(&self.left), support.pack(&self.right));
        Self { left, right, imaginary, order: WalkOrder::Stored(support), ..self }
    }

    /// Whether the elements are walked in row-major order.
    pub fn is_in_order(&self) -> bool {
        !matches!(self.order, WalkOrder::Permuted(_))
    }

    /// The places that are walked, if not all are.
    pub fn support(&self) -> Option<&SparsityPattern> {
        match &self.order {
            WalkOrder::Stored(support) => Some(support),
            _ => None,
        }
    }

    /// Where both sides are stored with their axes in one other order, a view in that order.
    fn in_storage_order(self) -> Self {
        let reorderable = !self.left.is_row_major()
            && self.remainder.is_none()
            && self.imaginary.is_none()
            && self.left.shape() == self.right.shape();
        let Some(strides) = self.left.strides().filter(|_| reorderable) else { return self };
        let mut axes: Vec<usize> = (0..strides.len()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
        let (left, right) = (self.left.permuted(&axes), || self.right.permuted(&axes));
        if self.right.sparse().is_some() || !right().is_row_major() {
            return self;
        }
        Self { left, right: right(), order: WalkOrder::Permuted(axes), ..self }
    }

    /// Whether the bits of a NaN mean something on both sides.
    pub fn has_payloads(&self) -> bool {
        self.text_sides == 0 && !self.is_error && self.imaginary.is_none()
    }

    /// Whether both sides are f32, which has a kernel of its own.
    pub fn is_single(&self) -> bool {
        self.unit == UlpUnit::Step(Format::F32)
    }

    /// The number of elements that are walked.
    pub fn len(&self) -> usize {
        self.left.len()
    }

    /// The coordinates, in the shape as given, of the element walked at `index`.
    pub fn coordinates(&self, index: usize) -> Vec<usize> {
        match &self.order {
            WalkOrder::Same => unravel(index, &self.shape),
            WalkOrder::Stored(support) => unravel(support.index(index), &self.shape),
            WalkOrder::Permuted(axes) => {
                let mut given = vec![0; axes.len()];
                for (&axis, at) in axes.iter().zip(unravel(index, self.left.shape())) {
                    given[axis] = at;
                }
                given
            }
        }
    }

    /// Makes the elements in `range` quick to read.
    pub fn piece(&self, range: Range<usize>) -> Piece<'_> {
        let windows = [&self.left, &self.right].map(|side| Window::new(side, range.clone()));
        let Some(imaginary) = &self.imaginary else {
            let remainder = self.remainder.as_ref().map(|own| own.remainders(range.clone()));
            return Piece {
                windows,
                remainder: remainder.unwrap_or_default(),
                range,
                imaginary: None,
            };
        };
        let pairs =
            self.remainder.as_ref().map(|own| own.remainders(2 * range.start..2 * range.end));
        let remainder =
            |part: usize| pairs.iter().flat_map(|all| all.chunks(2)).map(|it| it[part]).collect();
        let imaginary = Piece {
            windows: imaginary.each_ref().map(|side| Window::new(side, range.clone())),
            remainder: remainder(1),
            range: range.clone(),
            imaginary: None,
        };
        Piece { windows, remainder: remainder(0), range, imaginary: Some(Box::new(imaginary)) }
    }
}

/// Both sides, with text that faces binary values parsed in their format.
pub fn read_text(left: &Tensor, right: &Tensor) -> [Tensor; 2] {
    let is_text = |side: &Tensor| side.last_places().is_some();
    [(left, right), (right, left)].map(|(side, other)| match other.format() {
        Some(format) if is_text(side) && !is_text(other) => side.to_format(format),
        _ => side.clone(),
    })
}

/// Runs `job` on consecutive ranges, in parallel. The cuts depend on `len` alone.
pub fn map_ranges<R: Send>(len: usize, job: impl Fn(Range<usize>) -> R + Sync) -> Vec<R> {
    if len <= CHUNK {
        return vec![job(0..len)];
    }
    let size = (len / 16 / CHUNK).clamp(1, 4) * CHUNK;
    let range = |index| index * size..len.min((index + 1) * size);
    (0..len.div_ceil(size)).into_par_iter().map(|index| job(range(index))).collect()
}

/// `range` cut into parts of `size`.
pub fn cut(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Part of a tensor in row-major order: the tensor itself, or a copy that begins at `origin`.
struct Window<'a> {
    tensor: Cow<'a, Tensor>,
    origin: usize,
}

impl<'a> Window<'a> {
    fn new(tensor: &'a Tensor, range: Range<usize>) -> Self {
        if tensor.contiguous_bytes().is_some() {
            return Self { tensor: Cow::Borrowed(tensor), origin: 0 };
        }
        let bytes = tensor.read_bytes(range.start, range.len()).into_owned();
        let copy = Tensor::from_stored(&[range.len()], tensor.dtype(), bytes);
        Self { tensor: Cow::Owned(copy), origin: range.start }
    }

    /// Adds to `rest`, times `sign`, what converting 64-bit integers to `values` lost.
    fn add_lost(&self, start: usize, values: &[f64], sign: f64, rest: &mut [f64]) -> bool {
        const ALL_EXACT_BELOW: f64 = (1u64 << 53) as f64;
        let dtype = self.tensor.dtype();
        let lossy = matches!(dtype, Dtype::Int(8) | Dtype::Uint(8))
            && values.iter().fold(false, |any, x| any | (x.abs() >= ALL_EXACT_BELOW));
        if lossy {
            let bytes = self.tensor.read_bytes(start - self.origin, values.len());
            for ((word, &value), rest) in bytes.as_chunks().0.iter().zip(values).zip(rest) {
                let lost = dtype.integer(u64::from_le_bytes(*word)) - value as i128;
                *rest += sign * lost as i64 as f64;
            }
        }
        lossy
    }
}

/// A range of both sides, ready to be read in blocks.
pub struct Piece<'a> {
    windows: [Window<'a>; 2],
    /// Of the range alone, or empty.
    remainder: Cow<'a, [f64]>,
    pub range: Range<usize>,
    /// Of complex sides, the same range of their imaginary parts.
    imaginary: Option<Box<Self>>,
}

impl Piece<'_> {
    /// The bytes of both sides.
    pub fn bytes(&self) -> [&[u8]; 2] {
        self.windows.each_ref().map(|Window { tensor, origin }| {
            let size = tensor.dtype().bytes();
            let bytes = tensor.contiguous_bytes().expect("a window is contiguous");
            &bytes[(self.range.start - origin) * size..][..self.range.len() * size]
        })
    }

    /// Calls `visit` with each block in turn.
    pub fn for_each_block(&self, mut visit: impl FnMut(&mut Block)) {
        let mut block = Block::new();
        for range in cut(self.range.clone(), Block::SIZE) {
            self.load(range, &mut block);
            visit(&mut block);
        }
    }

    /// Reads at most [`Block::SIZE`] elements.
    pub fn load(&self, range: Range<usize>, block: &mut Block) {
        let (start, count) = (range.start, range.len());
        if !self.remainder.is_empty() {
            block.rest[..count]
                .copy_from_slice(&self.remainder[start - self.range.start..][..count]);
        } else if block.has_rest {
            block.rest.fill(0.0);
        }
        block.has_rest = !self.remainder.is_empty();
        let targets = [(&mut block.left, -1.0), (&mut block.right, 1.0)];
        for (window, (values, sign)) in self.windows.iter().zip(targets) {
            window.tensor.read_f64(start - window.origin, &mut values[..count]);
            block.has_rest |= window.add_lost(start, &values[..count], sign, &mut block.rest);
        }
        if count < Block::SIZE {
            for values in [&mut block.left, &mut block.right, &mut block.rest] {
                values[count..].fill(0.0);
            }
        }
        if let Some(imaginary) = &self.imaginary {
            let mut other = Block::new();
            imaginary.load(range.clone(), &mut other);
            (block.parts, block.has_rest) = (Some(modulus::combine(block, &other)), true);
        }
        block.range = range;
    }
}
