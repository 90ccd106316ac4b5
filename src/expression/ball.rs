//! A tensor of values with their errors.

use std::borrow::Cow;

use crate::exact::wide::Double;
use crate::number::Format;
use crate::tensor::Tensor;

use super::moves::Move;

/// Planes of one shape. One that is absent is all zeros.
#[derive(Clone)]
pub struct Ball {
    /// The nearest f64 to each value. An input stays in its own format.
    pub high: Tensor,
    /// The rest of each value.
    pub low: Option<Tensor>,
    /// A bound on each value's error, or under a model the square of its radius. It is not finite
    /// where nothing is known.
    pub error: Option<Tensor>,
    /// The power of two that the other planes are in units of.
    pub(super) exponent: Option<Tensor>,
}

/// Values in row-major order, as a tensor.
pub fn plane(shape: &[usize], values: Vec<f64>) -> Tensor {
    Tensor::from_stored(shape, Format::F64, values)
}

/// One value throughout a shape.
pub fn filled(shape: &[usize], value: f64) -> Tensor {
    plane(&[], vec![value]).broadcast_to(shape)
}

impl Ball {
    /// Values without error.
    pub fn exact(high: Tensor) -> Self {
        Self { high, low: None, error: None, exponent: None }
    }

    pub(super) fn of_pairs(shape: &[usize], values: &[Double]) -> Self {
        let (highs, lows) = values.iter().map(|x| (x.high, x.low)).unzip();
        Self { low: Some(plane(shape, lows)), ..Self::exact(plane(shape, highs)) }
    }

    /// The values as pairs, in row-major order.
    pub fn pairs(&self) -> Vec<Double> {
        let (highs, lows) = (self.high.to_f64(), self.or_zeros(&self.low));
        highs.iter().zip(&*lows).map(|(&high, &low)| Double { high, low }).collect()
    }

    /// The elements of one of its planes, in row-major order.
    pub fn or_zeros<'a>(&self, plane: &'a Option<Tensor>) -> Cow<'a, [f64]> {
        plane.as_ref().map_or_else(|| vec![0.0; self.high.len()].into(), Tensor::to_f64)
    }

    /// `change` of each plane.
    pub(super) fn map(&self, change: impl Fn(&Tensor) -> Tensor) -> Self {
        Self::combine(&[self], |planes| change(planes[0]))
    }

    /// `join` of the like planes of several balls.
    pub(super) fn combine(balls: &[&Self], join: impl Fn(&[&Tensor]) -> Tensor) -> Self {
        let joined = |pick: fn(&Self) -> Option<&Tensor>| {
            balls.iter().any(|ball| pick(ball).is_some()).then(|| {
                let or_zeros = |ball: &&Self| {
                    pick(ball).map_or_else(|| filled(ball.high.shape(), 0.0), Tensor::clone)
                };
                let planes: Vec<Tensor> = balls.iter().map(or_zeros).collect();
                join(&planes.iter().collect::<Vec<_>>())
            })
        };
        Self {
            high: join(&balls.iter().map(|ball| &ball.high).collect::<Vec<_>>()),
            low: joined(|ball| ball.low.as_ref()),
            error: joined(|ball| ball.error.as_ref()),
            exponent: joined(|ball| ball.exponent.as_ref()),
        }
    }

    pub(super) fn moved(how: &Move, balls: &[&Self], shape: &[usize]) -> Self {
        Self::combine(balls, |planes| how.apply(planes, shape))
    }
}
