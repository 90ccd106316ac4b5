//! Two-dimensional convolution, as products of the filters with a few rows of patches at a time.

mod allowance;
mod geometry;

use std::ops::Range;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::exact::wide::{largest, unit_near};
use crate::exact::{self, Reference};
use crate::keys::OneOrMany;
use crate::number::Format;
use crate::op::{
    Anatomy, Arithmetic, Evidence, Explanation, Input, Inputs, Kind, Lookalike, Operation, Output,
    Part, Work, lookalikes,
};
use crate::recipe::{self, Epilogue, Recipe};
use crate::tensor::{Tensor, memory, shape_text, unravel};

use super::precision::Precision;
use super::window::Window;
use super::{X, mistake};
use allowance::{filter_energies, patch_sizes};
use geometry::{Axis, Geometry, POSITIONS};

pub const KINDS: &[Kind] = &[Kind::new::<Convolution>(
    "conv2d",
    &[X, Input::operand("weight"), Input::operand("bias").optional()],
)];

/// The cross-correlation of images `[batch, channels, height, width]` with filters
/// `[outputs, channels / groups, height, width]`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Convolution {
    /// The step between patches: one number, or down and across
    stride: OneOrMany<usize>,
    /// The zeros on each side: one number, or above and beside, or `same` or `valid`
    padding: Padding,
    /// The step between a filter's taps: one number, or down and across
    dilation: OneOrMany<usize>,
    /// The number of groups that the channels are split into
    groups: usize,
    /// For a part of the result, the rows of it that are wanted.
    #[serde(skip)]
    band: Option<Range<usize>>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected one or two whole numbers, `same` or `valid`")]
enum Padding {
    Named(NamedPadding),
    Sizes(OneOrMany<usize>),
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NamedPadding {
    Same,
    Valid,
}

impl Default for Convolution {
    fn default() -> Self {
        let (one, padding) = (OneOrMany(vec![1]), Padding::Sizes(OneOrMany(vec![0])));
        Self { stride: one.clone(), padding, dilation: one, groups: 1, band: None }
    }
}

impl Convolution {
    fn geometry(&self, inputs: &Inputs) -> Result<Geometry> {
        let (x, weight) = (inputs["x"].shape(), inputs["weight"].shape());
        let mismatch = |input: &str, help: &str| {
            let error = error!(
                "shape mismatch: x is {} and {input} is {}",
                shape_text(x),
                shape_text(inputs[input].shape())
            );
            error.help(help).at(input).at("inputs")
        };
        let (&[ref batch @ .., channels, height, width], &[filters, per_group, tall, wide]) =
            (x, weight)
        else {
            return Err(mismatch("weight", LAYOUT));
        };
        if batch.len() > 1 || tall == 0 || wide == 0 {
            return Err(mismatch("weight", LAYOUT));
        }
        if self.groups == 0
            || filters % self.groups != 0
            || per_group.checked_mul(self.groups) != Some(channels)
        {
            let help = format!(
                "with {} groups, the filters must divide evenly among them, and each must have \
                 its share of x's {channels} channels",
                self.groups
            );
            return Err(mismatch("weight", &help));
        }
        if inputs.get("bias").is_some_and(|bias| bias.shape() != [filters]) {
            return Err(mismatch("bias", "the bias has one element for each filter"));
        }
        let (stride, dilation) =
            (pair(&self.stride, "stride", 1)?, pair(&self.dilation, "dilation", 1)?);
        let axis = |at: usize, length: usize, taps: usize| {
            let span = (taps - 1).saturating_mul(dilation[at]);
            let padding = match &self.padding {
                Padding::Named(NamedPadding::Same) if stride != [1, 1] => {
                    return Err(error!("`same` padding needs a stride of 1")
                        .help("give the padding as numbers")
                        .at("padding"));
                }
                Padding::Named(NamedPadding::Same) => span,
                Padding::Named(NamedPadding::Valid) => 0,
                Padding::Sizes(sizes) => 2 * pair(sizes, "padding", 0)?[at],
            };
            let room = length.saturating_add(padding).checked_sub(span.saturating_add(1));
            let room = room.ok_or_else(|| {
                mismatch("weight", "the dilated filter is larger than the padded image")
            })?;
            let wanted = self.band.clone().filter(|_| at == 0).unwrap_or(0..room / stride[at] + 1);
            let (stride, dilation, before) = (stride[at], dilation[at], padding / 2);
            Ok(Axis {
                length,
                taps,
                stride,
                dilation,
                before,
                first: wanted.start,
                positions: wanted.len(),
            })
        };
        let (down, across) = (axis(0, height, tall)?, axis(1, width, wide)?);
        let geometry = Geometry {
            images: batch.iter().product(),
            channels,
            filters,
            groups: self.groups,
            down,
            across,
        };
        Tensor::checked_len(&geometry.shape())?;
        Ok(geometry)
    }

    /// The geometry, the shape of the result, and the inputs in row-major order.
    fn laid_out(&self, inputs: &Inputs) -> Result<(Geometry, Vec<usize>, Inputs)> {
        let (geometry, shape) =
            (self.geometry(inputs)?, self.outputs(inputs)?.swap_remove(0).shape);
        memory::require(32.0 * shape.iter().product::<usize>() as f64, "the result")?;
        let line = geometry.across.positions.max(POSITIONS) * rayon::current_num_threads();
        memory::require(
            8.0 * (geometry.terms() * geometry.groups) as f64 * line as f64,
            "laying out the patches",
        )?;
        Ok((geometry, shape, inputs.map(|_, input| input.to_row_major())))
    }
}

const LAYOUT: &str = "x is [batch, channels, height, width] or one image, and weight is [filters, \
                      channels / groups, height, width]";

/// A parameter's value down and across.
fn pair(values: &OneOrMany<usize>, key: &str, least: usize) -> Result<[usize; 2]> {
    const MOST: usize = 1 << 24;
    match values.0[..] {
        [down, .., across] | [down @ across]
            if values.0.len() <= 2 && down.min(across) >= least && down.max(across) <= MOST =>
        {
            Ok([down, across])
        }
        _ => Err(error!("the {key} must be one or two numbers from {least} to {MOST}").at(key)),
    }
}

impl Operation for Convolution {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(
            self.geometry(inputs)?.shape()[4 - inputs["x"].shape().len()..].to_vec(),
        )])
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &[
            "order",
            "fma",
            "accumulate",
            "output",
            "round_inputs",
            "rounding",
            "subnormals",
            "tensor_core",
            "instruction",
            "partials",
            "combine_in",
            "epilogue",
        ]
    }

    fn work(&self, inputs: &Inputs) -> Work {
        let geometry = self.geometry(inputs).expect("the shapes were checked");
        Work::Flops(
            2.0 * geometry.terms() as f64 * geometry.shape().iter().product::<usize>() as f64,
        )
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let (geometry, shape, inputs) = self.laid_out(inputs)?;
        let (_, shares) = filter_energies(&inputs["weight"], &geometry);
        let unit = inputs["x"].as_slice::<f64>().map_or(1.0, |x| unit_near(largest(x)));
        let piece = |rows: &Range<usize>| {
            let product = geometry.product(&inputs, rows);
            let sizes =
                patch_sizes(product.b.as_ref().expect("the patches are a factor"), &shares, unit);
            let reference = exact::product(&product, format)?;
            Ok((reference, sizes))
        };
        let pieces: Vec<_> = geometry.pieces().par_iter().map(piece).collect::<Result<_>>()?;
        let rounded: Vec<_> = pieces.iter().map(|(piece, _)| &piece.rounded).collect();
        let remainders: Vec<_> =
            pieces.iter().map(|(piece, _)| piece.remainders(0..piece.rounded.len())).collect();
        let remainders: Vec<_> = remainders.iter().map(|piece| &piece[..]).collect();
        let sizes: Vec<_> = pieces.iter().map(|(_, sizes)| &sizes[..]).collect();
        let statistics = geometry.assemble(&sizes, geometry.groups, 1).into();
        let mut reference = Reference::new(
            geometry.assemble_tensors(&rounded, format, &shape),
            geometry.assemble(&remainders, geometry.filters, 1),
        );
        reference.statistics = statistics;
        Ok(vec![reference])
    }

    /// The terms are in the filter's own order: channels, then rows, then columns.
    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let (geometry, shape, inputs) = self.laid_out(inputs)?;
        let piece = |rows: &Range<usize>| {
            recipe::product(&geometry.product(&inputs, rows), recipe, declared)
        };
        let pieces: Vec<_> = geometry.pieces().par_iter().map(piece).collect::<Result<_>>()?;
        let pieces: Vec<_> = pieces.iter().collect();
        Ok(vec![geometry.assemble_tensors(&pieces, recipe.output.unwrap_or(declared), &shape)])
    }

    fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        Ok(self.geometry(inputs)?.allowance(inputs, reference, Precision::of(arithmetic)))
    }

    fn anatomy(&self, inputs: &Inputs, index: usize, _arithmetic: Arithmetic) -> Anatomy {
        self.geometry(inputs).expect("the shapes were checked").anatomy(inputs, index)
    }

    fn explanations<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        lookalikes::explanations(self, evidence)
    }

    fn part(&self, inputs: &Inputs, index: usize, rows: usize) -> Option<Part> {
        let geometry = self.geometry(inputs).ok()?;
        let mut window = Window::around(index, &geometry.shape(), &[false, true, false, true], 1);
        let place = unravel(index, &geometry.shape());
        let rows = rows.div_ceil(geometry.across.positions).min(geometry.down.positions);
        let top = place[2].min(geometry.down.positions - rows);
        (window.ranges[0], window.ranges[2]) = (place[0]..place[0] + 1, top..top + rows);
        let image = |x: &Tensor| {
            if x.shape().len() == 4 { x.sliced(0, window.ranges[0].clone()) } else { x.clone() }
        };
        let band = Some(geometry.down.first + top..geometry.down.first + top + rows);
        let part = window.part(Self { band, ..self.clone() }, inputs.changing("x", image));
        Some(Part { rows: part.elements.clone(), ..part })
    }

    fn candidates(&self, inputs: &Inputs, _declared: Format) -> Vec<Recipe> {
        let starts = inputs.get("bias").map(|_| Some(Epilogue::Start));
        let with =
            |epilogue| [Some(true), None].map(|fma| Recipe { fma, epilogue, ..Recipe::default() });
        [None].into_iter().chain(starts).flat_map(with).collect()
    }

    fn lookalikes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let &[.., tall, wide] = inputs["weight"].shape() else {
            unreachable!("filters have four axes")
        };
        let flipped = |run: usize| {
            inputs.changing("weight", |weight| {
                let mut taps = weight.to_f64().into_owned();
                taps.chunks_mut(run).for_each(<[f64]>::reverse);
                Tensor::from_values(weight.shape(), weight.dtype(), &taps)
            })
        };
        let mut mistakes = Vec::new();
        let mut add = |inputs: Inputs, summary, next_step| {
            mistakes.push(mistake(self.clone(), &inputs, summary, next_step))
        };
        if tall * wide > 1 {
            add(
                flipped(tall * wide),
                "the filter is flipped: a true convolution, where conv2d is a cross-correlation",
                "flip the filter along both axes, or use scipy.signal.correlate in place of \
                 convolve.",
            );
        }
        if tall.min(wide) > 1 {
            add(
                flipped(wide),
                "the filter is flipped from left to right",
                "check the direction of the loop over its columns.",
            );
        }
        if tall == wide && tall > 1 {
            add(
                inputs.changing("weight", Tensor::transposed),
                "the filter is transposed",
                "check the order of its last two axes.",
            );
        }
        if inputs.get("bias").is_some() {
            add(
                inputs.without("bias"),
                "the bias is not added",
                "check that the bias is loaded and used.",
            );
        }
        mistakes
    }
}
