//! Lays a tensor out as rows along chosen axes, and back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::keys::OneOrMany;
use crate::tensor::Tensor;

/// The parameters of a reduction.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Along {
    /// The axis or axes to work along
    #[serde(alias = "axes", alias = "dim")]
    pub axis: Option<OneOrMany<i64>>,
    /// Keep the reduced axes, with length 1
    #[serde(alias = "keepdim")]
    pub keepdims: bool,
}

impl Along {
    /// Splits a shape at the axes, or at all of them if none were named.
    pub fn split(&self, shape: &[usize]) -> Result<Split> {
        Split::new(shape, self.axis.as_ref().map(|axes| &axes.0[..]))
    }
}

/// A shape split into the axes that an operation works along and the rest.
#[derive(Debug, Clone)]
pub struct Split {
    shape: Vec<usize>,
    /// The kept axes, then the chosen ones.
    order: Vec<usize>,
    kept: usize,
}

impl Split {
    /// Splits at `axes`; `None` chooses them all.
    pub fn new(shape: &[usize], axes: Option<&[i64]>) -> Result<Self> {
        let chosen = crate::expression::mark_axes(axes, shape)?;
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| chosen[axis]);
        Ok(Self {
            shape: shape.to_vec(),
            order,
            kept: chosen.iter().filter(|chosen| !**chosen).count(),
        })
    }

    fn lengths(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.shape[axis]).collect()
    }

    /// The number of elements along the chosen axes.
    pub fn row_length(&self) -> usize {
        self.lengths(&self.order[self.kept..]).iter().product()
    }

    /// The shape with the chosen axes dropped, or kept with length 1.
    pub fn reduced_shape(&self, keep_axes: bool) -> Vec<usize> {
        if keep_axes { self.shape_with(1) } else { self.lengths(&self.order[..self.kept]) }
    }

    /// The shape with `length` elements along each chosen axis.
    pub fn shape_with(&self, length: usize) -> Vec<usize> {
        let mut shape = self.shape.clone();
        self.order[self.kept..].iter().for_each(|&axis| shape[axis] = length);
        shape
    }

    /// `x` as a matrix with one row for each position along the kept axes. Its chosen axes may have
    /// other lengths than those that were split.
    pub fn rows(&self, x: &Tensor) -> Tensor {
        let count = self.reduced_shape(false).iter().product();
        x.permuted(&self.order)
            .reshaped(&[count, x.len().checked_div(count).unwrap_or(self.row_length())])
    }

    /// Undoes [`Self::rows`] for one chosen axis, whose length may have changed.
    pub fn unrows(&self, rows: &Tensor) -> Tensor {
        let shape = [self.reduced_shape(false), vec![rows.shape()[1]]].concat();
        let mut inverse: Vec<usize> = (0..self.order.len()).collect();
        inverse.sort_by_key(|&position| self.order[position]);
        rows.reshaped(&shape).permuted(&inverse)
    }
}
