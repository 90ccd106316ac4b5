//! The exceptions of IEEE 754, as return values.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Elementwise, Fpu, Scaled};

/// The exceptions that some operations raised.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    /// A NaN came from operands that were not NaN.
    pub invalid: bool,
    /// A finite, nonzero number was divided by zero.
    pub divide_by_zero: bool,
    /// A result was too large for its format.
    pub overflow: bool,
    /// A result was tiny after rounding, and inexact.
    pub underflow: bool,
}

impl Fpu {
    /// [`Self::apply`], adding the exceptions that it raises to `flags`.
    #[inline]
    pub fn apply_flagged(
        &self,
        operation: Elementwise,
        operands: [f64; 3],
        flags: &mut Flags,
    ) -> f64 {
        let (result, format) = (self.apply(operation, operands), self.format());
        if result.abs() > format.min_normal() && result.abs() < format.max_finite() {
            return result;
        }
        let operands = operands.map(|x| self.read(x));
        let used = &operands[..operation.arity()];
        if used.iter().any(|x| x.is_nan()) {
            return result;
        }
        if operation.unrounded(operands).0.is_nan() {
            flags.invalid = true;
        } else if used.iter().any(|x| x.is_infinite()) {
            flags.invalid |= result.is_nan();
        } else if operation == Elementwise::Div && used[1] == 0.0 {
            flags.divide_by_zero = true;
        } else {
            let exact = Scaled::of(operation, operands);
            flags.overflow |= exact.overflows(self.rounder);
            flags.underflow |= exact.is_tiny(self.rounder) && !exact.equals(result);
        }
        result
    }
}

/// Where one exception was raised.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Raised {
    /// The number of output elements whose computation raised it.
    pub count: u64,
    /// The row-major index of the first of them.
    pub first: Option<usize>,
}

impl Raised {
    fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            first: self.first.into_iter().chain(other.first).min(),
        }
    }
}

/// The floating-point exceptions raised in computing a result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exceptions {
    /// A NaN came from operands that were not NaN.
    pub invalid: Raised,
    /// A finite, nonzero number was divided by zero.
    pub divide_by_zero: Raised,
    /// A result was too large for its format.
    pub overflow: Raised,
    /// A result was tiny after rounding, and inexact.
    pub underflow: Raised,
}

impl Exceptions {
    /// The exceptions of the one output element at `index`.
    pub fn of_element(index: usize, flags: Flags) -> Self {
        let raised = |set: bool| Raised { count: set.into(), first: set.then_some(index) };
        Self {
            invalid: raised(flags.invalid),
            divide_by_zero: raised(flags.divide_by_zero),
            overflow: raised(flags.overflow),
            underflow: raised(flags.underflow),
        }
    }

    /// The exceptions of two disjoint sets of elements.
    pub fn merge(self, other: Self) -> Self {
        Self {
            invalid: self.invalid.merge(other.invalid),
            divide_by_zero: self.divide_by_zero.merge(other.divide_by_zero),
            overflow: self.overflow.merge(other.overflow),
            underflow: self.underflow.merge(other.underflow),
        }
    }

    /// Each exception with its name in words.
    pub fn named(&self) -> [(&'static str, Raised); 4] {
        [
            ("invalid", self.invalid),
            ("divide by zero", self.divide_by_zero),
            ("overflow", self.overflow),
            ("underflow", self.underflow),
        ]
    }
}
