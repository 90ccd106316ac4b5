//! A guess at how a result was computed, and its test.

use crate::error::Result;
use crate::exact::Reference;
use crate::number::{Format, Rounding};
use crate::op::{Arithmetic, Inputs, Role};
use crate::recipe::InputRounding;
use crate::tensor::Tensor;

use super::fit::{Extent, Fit};
use super::subject::Subject;
use super::{general, product};

/// A guess at how a result was computed, which it fits or does not.
#[derive(Clone, Copy)]
pub struct Hypothesis {
    pub reading: Reading,
    pub arithmetic: Arithmetic,
    /// Whether sums may truncate, as on tensor cores.
    pub truncating: bool,
    /// Whether sums may keep only the few bits of an fp8 tensor core.
    pub short_sums: bool,
    pub flushing: Flushing,
}

/// What became of the inputs before they were used.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    AsGiven,
    /// The operands were rounded.
    Rounded(InputRounding),
    /// What is subnormal in this format was read as zero.
    Flushed(Format),
    /// What is not finite was left out.
    Finite,
}

/// How much of a computation may have been flushed to zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flushing {
    Nothing,
    /// A subnormal result.
    Output,
    /// Every product and partial sum too. This only widens the tolerance, so a fit is no evidence.
    Steps,
}

impl Reading {
    /// The operands rounded to nearest.
    pub fn nearest(format: Format) -> Self {
        Self::Rounded(InputRounding { format, direction: Rounding::NearestEven })
    }

    /// One input as it is read.
    pub fn of(self, role: Role, input: &Tensor) -> Tensor {
        let zeroing = |own, is_lost: &(dyn Fn(f64) -> bool + Sync)| {
            input.mapped(own, &|values| {
                values.iter_mut().filter(|x| is_lost(**x)).for_each(|x| *x = 0f64.copysign(*x))
            })
        };
        match (self, input.format()) {
            (Self::Rounded(to), _) if role == Role::Operand => input.rounded(to.rounder()),
            (Self::Flushed(format), Some(own)) => zeroing(own, &|x| x.abs() < format.min_normal()),
            (Self::Finite, Some(own)) => zeroing(own, &|x| !x.is_finite()),
            _ => input.clone(),
        }
    }

    /// Every input as it is read.
    pub fn of_all(self, inputs: &Inputs) -> Inputs {
        inputs.map(|input, tensor| self.of(input.role, tensor))
    }
}

impl Subject<'_> {
    /// The hypothesis that it was computed as it declares.
    pub(super) fn as_declared(&self) -> Hypothesis {
        let mut factors = self.inputs.numbers().filter_map(Tensor::format).take(2);
        let narrow_factors = factors.all(|format| Format::Tf32.contains(format));
        let accumulator = self.accumulator();
        Hypothesis {
            reading: Reading::AsGiven,
            arithmetic: Arithmetic { declared: self.declared, accumulator, output: self.output() },
            truncating: narrow_factors && accumulator == Format::F32
                || self.standard.tensor_core.is_some(),
            short_sums: false,
            flushing: Flushing::Nothing,
        }
    }

    /// The hypothesis that its operands were rounded first. Under a product that means tensor
    /// cores too.
    pub(super) fn with_rounded_inputs(&self, rounding: InputRounding) -> Hypothesis {
        let mut hypothesis =
            Hypothesis { reading: Reading::Rounded(rounding), ..self.as_declared() };
        if self.main().result.first_not_held_by(Format::F32).is_none() {
            let Arithmetic { accumulator, output, .. } = &mut hypothesis.arithmetic;
            *accumulator = accumulator.narrower(Format::F32);
            *output = output.narrower(Format::F32);
            hypothesis.truncating = rounding.format != Format::F32;
        }
        hypothesis
    }

    /// The true value of the main output for other inputs.
    pub(super) fn reference_for(&self, inputs: &Inputs) -> Result<Reference> {
        Ok(self.op.reference(inputs, self.output())?.swap_remove(self.main().position))
    }

    /// Tests a hypothesis on the main output. Elements equal to those of `replayed` need no test.
    pub(super) fn fit(
        &self,
        hypothesis: Hypothesis,
        replayed: Option<&Tensor>,
        extent: Extent,
    ) -> Result<Fit> {
        let inputs = hypothesis.reading.of_all(self.inputs);
        let reference = || match hypothesis.reading {
            Reading::AsGiven => Ok(self.main().reference.clone()),
            _ => self.reference_for(&inputs),
        };
        match self.product(&inputs) {
            Some(product) => {
                let estimate = product::estimate(&product, hypothesis)?;
                let reference = estimate.map_or_else(reference, Ok)?;
                let source = product::Source::new(&product, &self.main().result, &reference);
                product::fit(&source, hypothesis, replayed, extent)
            }
            None => general::fit(self, hypothesis, &inputs, &reference()?, replayed),
        }
    }

    /// Whether a hypothesis explains every element. The surest outliers of another go first, each
    /// on its own, since one of them refutes most hypotheses at no cost.
    pub(super) fn admits(&self, hypothesis: Hypothesis, other: &Fit) -> Result<bool> {
        let product = self.product(self.inputs);
        for &index in other.surest().iter().take(2) {
            let refutes = match &product {
                Some(product) => product::refutes(self, product, hypothesis, index)?,
                None => general::refutes(self, hypothesis, index)?,
            };
            if refutes {
                return Ok(false);
            }
        }
        Ok(self.fit(hypothesis, None, Extent::FirstOutlier)?.holds())
    }
}
