//! The few scalar operations around a sum, as data, so that every executor runs the same ones.

use crate::number::arithmetic::{Elementwise, Flags, Fpu};

/// What an [`RoundedOperation`] reads or writes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StageOperand {
    /// The value being worked on, which holds the result at the end.
    Value,
    /// A second value: an element of `c`, or a partial sum.
    Other,
    /// A constant. It is never written.
    Constant(f64),
}

/// One correctly rounded operation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RoundedOperation {
    /// The arithmetic.
    pub unit: Fpu,
    /// The operation.
    pub kind: Elementwise,
    /// The operands. Those beyond the arity are ignored.
    pub operands: [StageOperand; 3],
    /// Where the result goes.
    pub target: StageOperand,
}

/// Operations in sequence.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stage(pub Vec<RoundedOperation>);

impl Stage {
    pub(super) fn push(
        &mut self,
        target: StageOperand,
        unit: Fpu,
        kind: Elementwise,
        operands: &[StageOperand],
    ) {
        let operands = std::array::from_fn(|at| operands[at % operands.len()]);
        self.0.push(RoundedOperation { unit, kind, operands, target });
    }

    /// The result for one element, adding the exceptions raised to `flags`.
    pub fn apply(&self, value: f64, other: f64, flags: &mut Flags) -> f64 {
        let mut values = [value, other];
        for RoundedOperation { unit, kind, operands, target } in &self.0 {
            let operands = operands.map(|operand| match operand {
                StageOperand::Value => values[0],
                StageOperand::Other => values[1],
                StageOperand::Constant(x) => x,
            });
            values[usize::from(*target == StageOperand::Other)] =
                unit.apply_flagged(*kind, operands, flags);
        }
        values[0]
    }

    /// [`Self::apply`] in place, vectorised. `others` may be empty if the stage does not use it.
    pub fn apply_all(&self, values: &mut [f64], others: &[f64]) {
        const BLOCK: usize = 128;
        if self.0.is_empty() {
            return;
        }
        let [mut other, mut constant, mut result] = [[0.0; BLOCK]; 3];
        for (block, value) in values.chunks_mut(BLOCK).enumerate() {
            let (other, result) = (&mut other[..value.len()], &mut result[..value.len()]);
            if !others.is_empty() {
                other.copy_from_slice(&others[block * BLOCK..][..value.len()]);
            }
            for RoundedOperation { unit, kind, operands, target } in &self.0 {
                if *kind == Elementwise::Cast
                    && operands[0] == StageOperand::Value
                    && !unit.flushes_inputs()
                {
                    unit.rounder().round_all(value);
                    continue;
                }
                // No operation has two different constants.
                for operand in operands {
                    if let StageOperand::Constant(x) = operand {
                        constant[..value.len()].fill(*x);
                    }
                }
                let operands = operands.map(|operand| match operand {
                    StageOperand::Value => &*value,
                    StageOperand::Other => &*other,
                    StageOperand::Constant(_) => &constant[..],
                });
                unit.apply_all(*kind, operands, result);
                if *target == StageOperand::Other { &mut *other } else { &mut *value }
                    .copy_from_slice(result);
            }
        }
    }
}
