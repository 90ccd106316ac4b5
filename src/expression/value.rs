//! What a term stands for while an expression is lowered.

use std::fmt;

use crate::error;
use crate::error::Result;
use crate::exact::wide::{Double, Wide};

use super::graph::{NodeId, NumberClass};

/// A tensor to be computed, or something that is known already.
#[derive(Debug, Clone)]
pub enum Value {
    /// `None`.
    None,
    /// A number, with the name of the parameter that it came from.
    Number(Double, NumberClass, Option<String>),
    /// A string.
    Text(String),
    /// A tuple or a list.
    List(Vec<Value>),
    /// `start:stop:step`.
    Slice([Option<i64>; 3]),
    /// `...`.
    Ellipsis,
    /// A node of the graph.
    Tensor(NodeId),
    /// A real and an imaginary part: two numbers, or two tensors of one shape.
    Complex(Box<[Value; 2]>),
}

impl From<f64> for Value {
    fn from(x: f64) -> Self {
        Self::Number(Double::of(x), NumberClass::Real, None)
    }
}

impl From<i64> for Value {
    fn from(x: i64) -> Self {
        Self::Number(Double::of(x as f64), NumberClass::Integer, None)
    }
}

impl From<bool> for Value {
    fn from(x: bool) -> Self {
        Self::Number(Double::of(f64::from(x)), NumberClass::Boolean, None)
    }
}

impl From<&[usize]> for Value {
    fn from(shape: &[usize]) -> Self {
        Self::List(shape.iter().map(|&length| (length as i64).into()).collect())
    }
}

impl Value {
    /// The number that it is.
    pub fn number(&self) -> Result<f64> {
        match self {
            Self::Number(x, ..) => Ok(x.high),
            _ => Err(error!("expected a number, not {self}")),
        }
    }

    /// The whole number that it is, alone or as a list of one.
    pub fn integer(&self) -> Result<i64> {
        match self {
            Self::Number(x, ..) if x.high.fract() == 0.0 && x.high.abs() <= 2f64.powi(53) => {
                Ok(x.high as i64)
            }
            Self::List(items) if items.len() == 1 => items[0].integer(),
            _ => Err(error!("expected a whole number, not {self}")),
        }
    }

    /// The length or the count that it is.
    pub fn size(&self) -> Result<usize> {
        usize::try_from(self.integer()?).map_err(|_| error!("expected a size, not {self}"))
    }

    /// The items of a list, or else the value alone.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// How many values it is made of.
    pub(super) fn leaves(&self) -> usize {
        if let Self::List(items) = self {
            1 + items.iter().map(Self::leaves).sum::<usize>()
        } else {
            1
        }
    }

    /// One whole number, or a list of them.
    pub fn integers(&self) -> Result<Vec<i64>> {
        self.items().iter().map(Self::integer).collect()
    }

    /// The string that it is.
    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(error!("expected a quoted name, not {self}")),
        }
    }

    /// Whether it counts as true.
    pub fn is_true(&self) -> Result<bool> {
        match self {
            Self::None => Ok(false),
            Self::Number(x, ..) => Ok(x.high != 0.0),
            Self::Tensor(_) => {
                Err(error!("a tensor is neither true nor false").help("use where(condition, a, b)"))
            }
            _ => Err(error!("expected True or False, not {self}")),
        }
    }

    /// Whether it is complex.
    pub fn is_complex(&self) -> bool {
        matches!(self, Self::Complex(_))
    }

    /// The value, unless it is `None`.
    pub fn given(&self) -> Option<&Self> {
        Some(self).filter(|value| !matches!(value, Self::None))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Number(x, ..) if x.high.fract() == 0.0 && x.high.abs() < 1e15 => {
                write!(f, "{}", x.high)
            }
            Self::Number(x, ..) if x.low == 0.0 => write!(f, "{:?}", x.high),
            Self::Number(x, ..) => write!(f, "{:?}", x.high as f32),
            Self::Text(text) => write!(f, "\"{text}\""),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Slice(_) | Self::Ellipsis => f.write_str("a slice"),
            Self::Tensor(_) => f.write_str("a tensor"),
            Self::Complex(_) => f.write_str("a complex value"),
        }
    }
}
