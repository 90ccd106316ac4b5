//! Executes a recipe on an elementwise operation.

use rayon::prelude::*;

use crate::error::Result;
use crate::exact::elementwise::for_each_block;
use crate::number::Format;
use crate::number::arithmetic::{Elementwise, Exceptions, Flags, Fpu};
use crate::tensor::{CHUNK, Tensor, memory};
use crate::vectorized;

use super::{Recipe, Unstored};

impl Recipe {
    /// The arithmetic of an elementwise operation whose first operand is in the format `operand`.
    pub fn elementwise_unit(&self, operand: Format, output: Format) -> Fpu {
        let unit = self.unit(self.accumulate.unwrap_or(output));
        // With no conversion before the operation, operands are subnormal in their own format.
        let reads_own = unit.flushes_inputs() && self.accumulate.is_none();
        if reads_own { unit.flushing_inputs(operand) } else { unit }
    }
}

/// A recipe checked against one elementwise operation.
struct ElementwiseRecipe<'a> {
    operation: Elementwise,
    /// Whether an FMA is a multiplication and then an addition.
    unfused: bool,
    inputs: Option<Fpu>,
    unit: Fpu,
    output: Fpu,
    /// The operands whose unstored entries make the result +0.
    masks: Vec<&'a Tensor>,
}

impl<'a> ElementwiseRecipe<'a> {
    fn new(
        operation: Elementwise,
        operands: &'a [Tensor],
        recipe: &Recipe,
        declared: Format,
    ) -> Result<Self> {
        assert_eq!(operands.len(), operation.arity());
        if recipe.tensor_core.is_some() {
            return Err(
                crate::error!("a tensor core has no {}", operation.name()).at("tensor_core")
            );
        }
        let output = recipe.output.unwrap_or(declared);
        let unit = recipe.elementwise_unit(operands[0].format().unwrap_or(Format::F64), output);
        let masking = match (recipe.unstored, operation) {
            (Some(Unstored::Skip), Elementwise::Mul) => 2,
            (Some(Unstored::Skip), Elementwise::Div) => 1,
            _ => 0,
        };
        Ok(Self {
            operation,
            unfused: operation == Elementwise::Fma && recipe.fma == Some(false),
            inputs: recipe.round_inputs.map(|inputs| Fpu::new(inputs.rounder())),
            unit,
            output: recipe.conversion(output),
            masks: operands[..masking]
                .iter()
                .filter(|operand| operand.sparse().is_some())
                .collect(),
        })
    }

    fn is_masked(&self, index: usize) -> bool {
        let mut masks = self.masks.iter().filter_map(|mask| mask.sparse());
        masks.any(|entries| entries.get(index / entries.cols(), index % entries.cols()).is_none())
    }

    /// Whether this is the processor's own arithmetic in `format`, from operands to result.
    fn is_native(&self, operands: &[Tensor], format: Format) -> bool {
        [self.unit, self.output] == [Fpu::nearest(format); 2]
            && self.inputs.is_none()
            && self.masks.is_empty()
            && operands.iter().all(|operand| operand.format() == Some(format))
    }

    fn apply(&self, operands: [f64; 3], flags: &mut Flags) -> f64 {
        let mut operands = operands;
        if let Some(inputs) = self.inputs {
            for x in &mut operands[..self.operation.arity()] {
                *x = inputs.apply_flagged(Elementwise::Cast, [*x; 3], flags);
            }
        }
        let result = if self.unfused {
            let product = self.unit.apply_flagged(Elementwise::Mul, operands, flags);
            self.unit.apply_flagged(Elementwise::Add, [product, operands[2], 0.0], flags)
        } else {
            self.unit.apply_flagged(self.operation, operands, flags)
        };
        self.output.apply_flagged(Elementwise::Cast, [result; 3], flags)
    }

    fn apply_all(&self, operands: [&[f64]; 3], out: &mut [f64]) {
        self.unit.apply_all(
            if self.unfused { Elementwise::Mul } else { self.operation },
            operands,
            out,
        );
        if self.unfused {
            let products = out.to_vec();
            self.unit.apply_all(Elementwise::Add, [&products, operands[2], operands[2]], out);
        }
        if self.output.format() != self.unit.format() {
            self.output.rounder().round_all(out);
        }
        vectorized!(out.iter_mut().for_each(|x| *x = if x.is_nan() { f64::NAN } else { *x }));
    }
}

/// The operation in the processor's own arithmetic.
macro_rules! native {
    ($steps:ident, $operands:ident, $type:ty, $format:expr, $values:ident) => {{
        let values: Vec<_> = $operands.iter().map(Tensor::$values).collect();
        let mut results: Vec<$type> = vec![0.0; $operands[0].len()];
        results.par_chunks_mut(CHUNK).enumerate().for_each(|(chunk, out)| {
            let [a, b, c] = [0, 1, 2].map(|which| &values[which % values.len()][chunk * CHUNK..]);
            let each = a.iter().zip(b).zip(c).map(|((&a, &b), &c)| (a, b, c)).zip(out);
            let canonical = |x: $type| if x.is_nan() { <$type>::NAN } else { x };
            vectorized!(match $steps.operation {
                Elementwise::Add => each.for_each(|((a, b, _), x)| *x = canonical(a + b)),
                Elementwise::Sub => each.for_each(|((a, b, _), x)| *x = canonical(a - b)),
                Elementwise::Mul => each.for_each(|((a, b, _), x)| *x = canonical(a * b)),
                Elementwise::Div => each.for_each(|((a, b, _), x)| *x = canonical(a / b)),
                // The compiler takes the root's own NaN for as good as ours, unless it cannot see one.
                Elementwise::Sqrt => {
                    let invalid = std::hint::black_box(<$type>::NAN);
                    each.for_each(|((a, _, _), x)| *x = if a >= 0.0 { a.sqrt() } else { invalid })
                }
                Elementwise::Cast => each.for_each(|((a, _, _), x)| *x = canonical(a)),
                Elementwise::Fma if $steps.unfused =>
                    each.for_each(|((a, b, c), x)| *x = canonical(a * b + c)),
                Elementwise::Fma => each.for_each(|((a, b, c), x)| *x = canonical(a.mul_add(b, c))),
            })
        });
        Tensor::from_stored($operands[0].shape(), $format, results)
    }};
}

/// The operation as the recipe computes it, on operands of one shape. The arithmetic is in
/// `accumulate` if that is set, and otherwise rounds straight to the output's format.
pub fn elementwise(
    operation: Elementwise,
    operands: &[Tensor],
    recipe: &Recipe,
    declared: Format,
) -> Result<Tensor> {
    let steps = ElementwiseRecipe::new(operation, operands, recipe, declared)?;
    let output = steps.output.format();
    memory::require(operands[0].len() as f64 * output.bytes() as f64, "the result")?;
    let in_place = operands.iter().all(|operand| operand.contiguous_bytes().is_some());
    if in_place && steps.is_native(operands, Format::F32) {
        return Ok(native!(steps, operands, f32, Format::F32, to_f32));
    }
    if in_place && steps.is_native(operands, Format::F64) {
        return Ok(native!(steps, operands, f64, Format::F64, to_f64));
    }
    let rounded = |operand: &Tensor| {
        steps.inputs.map_or(operand.clone(), |unit| operand.rounded(unit.rounder()))
    };
    let operands: Vec<Tensor> = operands.iter().map(rounded).collect();
    let patterns: Vec<Tensor> =
        steps.masks.iter().map(|mask| mask.mapped(Format::F64, &|x| x.fill(1.0))).collect();
    Ok(Tensor::from_chunks(operands[0].shape(), output, |start, out| {
        for_each_block(&operands, start, out.len(), |at, values| {
            steps.apply_all(values, &mut out[at..][..values[0].len()]);
        });
        for pattern in &patterns {
            for_each_block(std::slice::from_ref(pattern), start, out.len(), |at, [stored, ..]| {
                out[at..]
                    .iter_mut()
                    .zip(stored)
                    .for_each(|(x, &stored)| *x = if stored == 0.0 { 0.0 } else { *x });
            });
        }
    }))
}

/// The exceptions of [`elementwise`] on the same arguments.
pub fn elementwise_exceptions(
    operation: Elementwise,
    operands: &[Tensor],
    recipe: &Recipe,
    declared: Format,
) -> Result<Exceptions> {
    let (steps, count) =
        (ElementwiseRecipe::new(operation, operands, recipe, declared)?, operands[0].len());
    let of_chunk = |start: usize| {
        let mut found = Exceptions::default();
        for_each_block(operands, start, CHUNK.min(count - start), |offset, [a, b, c]| {
            for at in 0..a.len() {
                let (index, mut flags) = (start + offset + at, Flags::default());
                steps.apply([a[at], b[at], c[at]], &mut flags);
                if flags != Flags::default() && !steps.is_masked(index) {
                    found = found.merge(Exceptions::of_element(index, flags));
                }
            }
        });
        found
    };
    Ok((0..count)
        .into_par_iter()
        .step_by(CHUNK)
        .map(of_chunk)
        .reduce(Exceptions::default, Exceptions::merge))
}
