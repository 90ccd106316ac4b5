//! A guess at how a result was computed, and its test.

use crate::number::{Format, Rounding};
use crate::op::{Arithmetic, Inputs};
use crate::recipe::InputRounding;
use crate::tensor::{Product, Tensor};

use super::subject::Subject;

/// A guess at how a result was computed, which it fits or does not.
#[derive(Clone, Copy)]
pub struct Hypothesis {
    pub reading: InputReading,
    pub arithmetic: Arithmetic,
    /// Whether sums may truncate, as on tensor cores.
    pub truncating: bool,
    /// Whether sums may keep only the few bits of an fp8 tensor core.
    pub short_sums: bool,
    pub flushing: Flushing,
    /// Whether the last rounding may err by a whole ULP.
    pub directed: bool,
}

/// What became of the inputs before they were used.
#[derive(Clone, Copy, PartialEq)]
pub enum InputReading {
    AsGiven,
    /// Some operands were rounded.
    Rounded(InputRounding, Operands),
    /// What is subnormal in this format was read as zero.
    Flushed(Format),
    /// What is not finite was left out.
    Finite,
}

/// A choice among a product's left factors, right factors and addend. Any other operation has only
/// left factors.
#[derive(Clone, Copy, PartialEq)]
pub struct Operands([bool; 3]);

impl Operands {
    pub const FACTORS: Self = Self([true, true, false]);
    pub const ALL: Self = Self([true; 3]);
    /// The choices that are tried, the likeliest first.
    pub const EVERY: [Self; 5] = [
        Self::FACTORS,
        Self::ALL,
        Self([false, true, false]),
        Self([true, false, false]),
        Self([false, false, true]),
    ];

    pub fn has_factors(self) -> bool {
        self.0[0] && self.0[1]
    }

    /// Whether it differs from the choices before it, for this result.
    pub fn apply_to(self, subject: &Subject) -> bool {
        let has_each = |product: &Product| {
            (!self.0[2] || product.addend().is_some()) && (self.0[2] || product.b.is_some())
        };
        self == Self::FACTORS || subject.product().is_some_and(has_each)
    }

    pub fn name(self, subject: &Subject) -> &'static str {
        let only = self.0.iter().position(|&is| is).filter(|_| !self.has_factors());
        match (only, subject.graph()) {
            (None, _) => "inputs",
            (Some(at), None) => ["a", "b", "c"][at],
            (Some(at), Some(_)) => ["the left factor", "the right factor", "the addend"][at],
        }
    }
}

/// The roundings of inputs that libraries apply, among those narrower than `format`.
pub fn input_roundings(format: Format) -> impl Iterator<Item = InputRounding> {
    use {Format::*, Rounding::*};
    let all = [
        (F32, NearestEven),
        (Tf32, NearestEven),
        (Tf32, NearestAway),
        (Tf32, TowardZero),
        (F16, NearestEven),
        (Bf16, NearestEven),
        (Bf16, TowardZero),
        (E4m3, NearestEven),
        (E5m2, NearestEven),
    ];
    let narrower =
        all.into_iter().filter(move |(narrow, _)| narrow.precision() < format.precision());
    narrower.map(|(format, direction)| InputRounding { format, direction })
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

impl InputReading {
    /// The operands rounded to nearest.
    pub fn nearest(format: Format) -> Self {
        Self::Rounded(InputRounding { format, direction: Rounding::NearestEven }, Operands::FACTORS)
    }

    /// An input at one of the three places of [`Operands`], as it is read.
    fn of(self, place: usize, input: &Tensor) -> Tensor {
        let zeroing = |own, least: f64, only_finite: bool| {
            let is_lost = move |x: f64| x.abs() < least || only_finite && !x.is_finite();
            input.converted(own, move |values| {
                values.iter_mut().filter(|x| is_lost(**x)).for_each(|x| *x = 0f64.copysign(*x))
            })
        };
        match (self, input.format()) {
            (Self::Rounded(to, operands), _) if operands.0[place] => input.rounded(to.rounder()),
            (Self::Flushed(format), Some(own)) => zeroing(own, format.min_normal(), false),
            (Self::Finite, Some(own)) => zeroing(own, 0.0, true),
            _ => input.clone(),
        }
    }

    /// Every input as it is read.
    pub fn of_all(self, inputs: &Inputs) -> Inputs {
        inputs.map(|input, tensor| self.of(if input.role.rounds(tensor) { 0 } else { 2 }, tensor))
    }

    /// A product with its operands as they are read.
    pub fn of_product(self, product: &Product) -> Product {
        let read =
            |place: usize, x: &Tensor| self.of(place, &unbroadcast(x)).broadcast_to(x.shape());
        let [b, c] =
            [(1, &product.b), (2, &product.c)].map(|(place, x)| x.as_ref().map(|x| read(place, x)));
        Product { a: read(0, &product.a), b, c, ..*product }
    }
}

impl Subject<'_> {
    /// The hypothesis that it was computed as it declares.
    pub(super) fn as_declared(&self) -> Hypothesis {
        let mut factors = self.factors().into_iter().filter_map(Tensor::format);
        let narrow_factors = factors.all(|format| Format::Tf32.contains(format));
        let accumulator = self.accumulator();
        Hypothesis {
            reading: InputReading::AsGiven,
            arithmetic: Arithmetic { declared: self.declared, accumulator, output: self.output() },
            truncating: narrow_factors && accumulator == Format::F32
                || self.standard.tensor_core.is_some(),
            short_sums: false,
            flushing: Flushing::Nothing,
            directed: self.is_directed(),
        }
    }

    /// The hypothesis that its operands were rounded first. Under a product that means tensor
    /// cores too.
    pub(super) fn with_rounded_inputs(
        &self,
        rounding: InputRounding,
        operands: Operands,
    ) -> Hypothesis {
        let mut hypothesis =
            Hypothesis { reading: InputReading::Rounded(rounding, operands), ..self.as_declared() };
        if self.main().result.first_not_held_by(Format::F32).is_none() {
            let Arithmetic { accumulator, output, .. } = &mut hypothesis.arithmetic;
            *accumulator = accumulator.narrower(Format::F32);
            *output = output.narrower(Format::F32);
            hypothesis.truncating = rounding.format != Format::F32;
        }
        hypothesis
    }
}

/// The same tensor with each axis that only repeats it cut to length 1.
pub fn unbroadcast(tensor: &Tensor) -> Tensor {
    let strides = tensor.strides().unwrap_or_default().iter().zip(tensor.shape()).enumerate();
    let repeating = strides.filter(|(_, (stride, length))| **stride == 0 && **length > 1);
    repeating.fold(tensor.clone(), |tensor, (axis, _)| tensor.sliced(axis, 0..1))
}
