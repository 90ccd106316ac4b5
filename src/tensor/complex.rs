//! Complex tensors: real ones whose last axis holds a real and an imaginary part.

use std::sync::Arc;

use crate::number::Format;

use super::{LARGEST_COPY, Tensor};

/// Whether a tensor's numbers are real or complex.
#[derive(Clone, Default)]
pub(super) enum Field {
    #[default]
    Real,
    Complex,
    /// Complex, and made of these two sparse tensors.
    SparseComplex(Arc<[Tensor; 2]>),
}

impl Field {
    /// The field of a view, or a dense copy, of this shape.
    pub fn viewed(&self, shape: &[usize]) -> Self {
        match (self, shape) {
            (Self::Complex | Self::SparseComplex(_), [.., 2]) => Self::Complex,
            _ => Self::Real,
        }
    }
}

impl Tensor {
    /// Whether each two elements along the last axis are one complex number.
    pub fn is_complex(&self) -> bool {
        !matches!(self.field, Field::Real)
    }

    /// The same elements, taken as complex numbers or as real ones.
    pub fn with_complex(self, is_complex: bool) -> Self {
        assert!(!is_complex || self.shape.last() == Some(&2));
        match is_complex {
            true if self.is_complex() => self,
            true => Self { field: Field::Complex, ..self.to_dense() },
            false => Self { field: Field::Real, ..self },
        }
    }

    /// The shape that its numbers have, where a complex one counts once.
    pub fn value_shape(&self) -> &[usize] {
        &self.shape[..self.shape.len() - usize::from(self.is_complex())]
    }

    /// The same numbers in another such shape.
    pub fn with_value_shape(&self, shape: &[usize]) -> Self {
        match self.sparse_parts() {
            Some(parts) => Self::from_parts(parts.each_ref().map(|part| part.reshaped(shape))),
            None => self.reshaped(&[shape, &self.shape[self.value_shape().len()..]].concat()),
        }
    }

    /// The real and imaginary parts of a sparse complex tensor.
    pub(super) fn sparse_parts(&self) -> Option<&[Self; 2]> {
        if let Field::SparseComplex(parts) = &self.field { Some(parts) } else { None }
    }

    /// The real and the imaginary part. That of a real tensor is zero.
    pub fn parts(&self) -> [Self; 2] {
        if let Some(parts) = self.sparse_parts() {
            return parts.clone();
        }
        let shape = self.value_shape();
        if !self.is_complex() {
            let zeros = match self.sparse() {
                Some(_) => Self::from_entries(shape, self.dtype, []),
                None => Self::from_values(&[], self.dtype, &[0.0]).broadcast_to(shape),
            };
            return [self.clone(), zeros];
        }
        [0, 1].map(|at| {
            let pairs = self.clone().with_complex(false);
            let part = pairs.sliced(shape.len(), at..at + 1).reshaped(shape);
            match self.last_places() {
                Some(all) => {
                    part.printed(all.stored().iter().skip(at).step_by(2).copied().collect())
                }
                None => part,
            }
        })
    }

    /// The complex tensor with these parts, which have one shape. Integers become f64.
    pub fn from_parts(parts: [Self; 2]) -> Self {
        let format = |part: &Self| part.format().unwrap_or(Format::F64);
        let format = format(&parts[0]).wider(format(&parts[1]));
        let shape = [parts[0].shape(), &[2]].concat();
        let parts = Arc::new(parts.map(|part| part.read_as(format)));
        let source = parts.clone();
        let interleave = move |start: usize, out: &mut [f64]| {
            let mut values = vec![0.0; out.len() / 2];
            for (at, part) in source.iter().enumerate() {
                part.read_f64(start / 2, &mut values);
                out.chunks_mut(2).zip(&values).for_each(|(pair, &x)| pair[at] = x);
            }
        };
        if parts.iter().all(|part| part.sparse().is_some()) {
            let whole = Self::paged_from_chunks(&shape, format, interleave);
            return Self { field: Field::SparseComplex(parts), ..whole };
        }
        let whole = match 2 * parts[0].len() * format.bytes() > LARGEST_COPY {
            true => Self::paged_from_chunks(&shape, format, interleave),
            false => Self::from_chunks(&shape, format, interleave),
        };
        if parts.iter().all(|part| part.last_places().is_none()) {
            return whole.with_complex(true);
        }
        let place = |at: usize| {
            parts[at % 2].last_places().map_or(Self::PRINTED_EXACTLY, |places| places[at / 2])
        };
        let places = (0..whole.len()).map(place).collect();
        whole.printed(places).with_complex(true)
    }

    /// The same numbers as complex ones.
    pub fn to_complex(&self) -> Self {
        if self.is_complex() { self.clone() } else { Self::from_parts(self.parts()) }
    }

    /// `change` of a real tensor, or of each part of a complex one.
    pub fn map_parts(&self, change: impl Fn(&Self) -> Self) -> Self {
        match self.is_complex() {
            true => Self::from_parts(self.parts().each_ref().map(change)),
            false => change(self),
        }
    }
}
