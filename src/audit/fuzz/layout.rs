//! The ways that an input may lie in memory.

use clap::ValueEnum;
use serde::Deserialize;

use crate::tensor::{Tensor, row_major_strides};

/// How an input's elements are spaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Strides {
    /// Row-major.
    #[default]
    Contiguous,
    /// The last two axes are stored column by column.
    Transposed,
    /// A slice of longer rows, which begins at an odd place.
    Sliced,
    /// Every second element of the last axis.
    Stepped,
}

/// A tensor inside a longer vector. The rest is NaN, so that a read outside it shows in the result.
pub struct Placed {
    /// The vector.
    pub storage: Tensor,
    /// Where the first element is.
    pub offset: usize,
    /// The distance between neighbours along each axis.
    pub strides: Vec<usize>,
}

impl Strides {
    /// Lays out a dense tensor.
    pub fn place(self, tensor: &Tensor) -> Placed {
        /// As much as a block without its mask usually runs past the end.
        const GUARD: usize = 4096;
        let (shape, mut outer) = (tensor.shape(), tensor.shape().to_vec());
        let (axes, mut offset) = (shape.len(), 0);
        let strides = match (self, &mut outer[..]) {
            (Self::Transposed, [.., rows, columns]) => {
                std::mem::swap(rows, columns);
                let mut strides = row_major_strides(&outer);
                strides.swap(axes - 2, axes - 1);
                strides
            }
            (Self::Sliced, [.., width]) => {
                (*width, offset) = (*width + 3, 1);
                row_major_strides(&outer)
            }
            (Self::Stepped, _) => {
                outer.push(2);
                row_major_strides(&outer)[..axes].to_vec()
            }
            _ => row_major_strides(shape),
        };
        let filler = tensor.format().map_or(0.0, |format| format.round(f64::NAN));
        let mut storage = vec![filler; outer.iter().product::<usize>() + GUARD];
        let dense = row_major_strides(shape);
        for (index, &value) in tensor.to_f64().iter().enumerate() {
            let along = |axis: usize| index / dense[axis] % shape[axis] * strides[axis];
            storage[offset + (0..axes).map(along).sum::<usize>()] = value;
        }
        let storage = Tensor::from_values(&[storage.len()], tensor.dtype(), &storage);
        Placed { storage, offset, strides }
    }
}
