//! A box of whole rows around one element of a result.

use std::ops::Range;

use crate::op::{Inputs, Operation, Part};
use crate::tensor::{Tensor, row_major_strides, unravel};

/// A range along each axis of a shape.
pub struct Window {
    shape: Vec<usize>,
    whole: Vec<bool>,
    pub ranges: Vec<Range<usize>>,
}

impl Window {
    /// A box that holds the element at `index` and all of each `whole` axis, with at least `rows`
    /// rows if there are that many.
    pub fn around(index: usize, shape: &[usize], whole: &[bool], rows: usize) -> Self {
        let mut wanted = rows;
        let mut ranges = Vec::new();
        for ((&length, &whole), at) in shape.iter().zip(whole).zip(unravel(index, shape)).rev() {
            let count = if whole { length } else { wanted.min(length) };
            wanted = if whole { wanted } else { wanted.div_ceil(count) };
            let start = at.saturating_sub(count / 2).min(length - count);
            ranges.insert(0, start..start + count);
        }
        Self { shape: shape.to_vec(), whole: whole.to_vec(), ranges }
    }

    /// The part of `tensor` within the ranges, along the axes that are not whole.
    pub fn cut(&self, tensor: &Tensor) -> Tensor {
        let axes = self.ranges.iter().enumerate().filter(|(axis, _)| !self.whole[*axis]);
        axes.fold(tensor.clone(), |tensor, (axis, range)| tensor.sliced(axis, range.clone()))
    }

    /// The part whose result fills this window.
    pub fn part(&self, operation: impl Operation + 'static, inputs: Inputs) -> Part {
        let mut places = vec![(0, 0)];
        for (axis, stride) in row_major_strides(&self.shape).into_iter().enumerate() {
            let row_stride = if self.whole[axis] { 0 } else { stride };
            let within = |(element, row): (usize, usize)| {
                self.ranges[axis]
                    .clone()
                    .map(move |at| (element + at * stride, row + at * row_stride))
            };
            places = places.into_iter().flat_map(within).collect();
        }
        let (elements, rows) = places.into_iter().unzip();
        Part { operation: Box::new(operation), inputs, elements, rows }
    }
}
