//! Two-dimensional convolution, as products of the filters with a few rows of patches at a time.

use std::ops::Range;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
use crate::tensor::{Product, Tensor, memory, shape_text, unravel};
use crate::{error, vectorized};

use super::precision::Precision;
use super::window::Window;
use super::{X, mistake};

pub const KINDS: &[Kind] = &[Kind::new::<Convolution>(
    "conv2d",
    &[X, Input::operand("weight"), Input::operand("bias").optional()],
)];

/// The positions whose patches are laid out at a time.
const POSITIONS: usize = 512;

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

/// How the filter moves along one axis of an image.
#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    /// The first position that is wanted, and how many are.
    first: usize,
    positions: usize,
}

impl Axis {
    /// Where a tap falls at a position, unless in the padding.
    fn source(&self, position: usize, tap: usize) -> Option<usize> {
        let padded = (self.first + position) * self.stride + tap * self.dilation;
        padded.checked_sub(self.before).filter(|&at| at < self.length)
    }

    /// The positions at which a tap falls inside the image.
    fn inside(&self, tap: usize) -> Range<usize> {
        let reaching = |edge: usize| {
            edge.saturating_sub(tap * self.dilation).div_ceil(self.stride).min(self.positions)
        };
        reaching(self.before)..reaching(self.before + self.length)
    }
}

/// The sizes of a convolution.
struct Geometry {
    images: usize,
    channels: usize,
    filters: usize,
    groups: usize,
    down: Axis,
    across: Axis,
}

impl Geometry {
    /// The terms of one element.
    fn terms(&self) -> usize {
        self.channels / self.groups * self.down.taps * self.across.taps
    }

    fn shape(&self) -> [usize; 4] {
        [self.images, self.filters, self.down.positions, self.across.positions]
    }

    /// The rows of all images' results, cut into pieces.
    fn pieces(&self) -> Vec<Range<usize>> {
        let (rows, step) =
            (self.images * self.down.positions, (POSITIONS / self.across.positions).max(1));
        (0..rows).step_by(step).map(|start| start..rows.min(start + step)).collect()
    }

    /// The patches for some rows of the result: a line for each channel and tap.
    fn patches<T: Copy + Default>(&self, x: &[T], rows: &Range<usize>) -> Vec<T> {
        let Self { down, across, .. } = self;
        let taps = down.taps * across.taps;
        let mut patches = vec![T::default(); self.channels * taps * rows.len() * across.positions];
        for (line, out) in patches.chunks_mut(rows.len() * across.positions).enumerate() {
            let (channel, tap) = (line / taps, [line % taps / across.taps, line % across.taps]);
            let inside = across.inside(tap[1]);
            let Some(left) = across.source(inside.start, tap[1]).filter(|_| !inside.is_empty())
            else {
                continue;
            };
            for (row, out) in rows.clone().zip(out.chunks_mut(across.positions)) {
                let Some(top) = down.source(row % down.positions, tap[0]) else { continue };
                let plane = row / down.positions * self.channels + channel;
                let (source, out) = (
                    &x[(plane * down.length + top) * across.length + left..],
                    &mut out[inside.clone()],
                );
                match across.stride {
                    1 => out.copy_from_slice(&source[..out.len()]),
                    stride => out
                        .iter_mut()
                        .zip(source.iter().step_by(stride))
                        .for_each(|(out, &x)| *out = x),
                }
            }
        }
        patches
    }

    /// The product that gives some rows of the result, as `[groups, filters, positions]`.
    fn product(&self, inputs: &Inputs, rows: &Range<usize>) -> Product {
        let (x, positions) = (&inputs["x"], rows.len() * self.across.positions);
        let (shape, filters) = ([self.groups, self.terms(), positions], self.filters / self.groups);
        let bytes = x.contiguous_bytes().expect("the images were laid out");
        macro_rules! sizes {
            ($($size:literal)*) => {
                match x.dtype().bytes() {
                    $($size => Tensor::from_stored(&shape, x.dtype(), self.patches(bytes.as_chunks::<$size>().0, rows)),)*
                    _ => unreachable!("formats have these sizes"),
                }
            };
        }
        let spread = |bias: &Tensor| {
            bias.reshaped(&[self.groups, filters, 1]).broadcast_to(&[
                self.groups,
                filters,
                positions,
            ])
        };
        let weight = inputs["weight"].reshaped(&[self.groups, filters, self.terms()]);
        Product { c: inputs.get("bias").map(spread), ..Product::new(weight, sizes!(1 2 4 8)) }
    }

    /// Puts what each piece gave for each of `planes` planes in the order of the result, with `size`
    /// items for each element.
    fn assemble<T: Copy>(&self, pieces: &[&[T]], planes: usize, size: usize) -> Vec<T> {
        let (ranges, width) = (self.pieces(), self.across.positions * size);
        let mut whole = Vec::with_capacity(self.images * planes * self.down.positions * width);
        for plane in 0..self.images * planes {
            let first = plane / planes * self.down.positions;
            for row in first..first + self.down.positions {
                let piece = row / ranges[0].len();
                let line = plane % planes * ranges[piece].len() + row - ranges[piece].start;
                whole.extend_from_slice(&pieces[piece][line * width..][..width]);
            }
        }
        whole
    }

    fn assemble_tensors(&self, pieces: &[&Tensor], format: Format, shape: &[usize]) -> Tensor {
        let bytes: Vec<_> = pieces.iter().map(|piece| piece.read_bytes(0, piece.len())).collect();
        let bytes: Vec<&[u8]> = bytes.iter().map(|bytes| &bytes[..]).collect();
        Tensor::from_stored(shape, format, self.assemble(&bytes, self.filters, format.bytes()))
    }
}

/// The norm of each filter, and for each group, the mean share of each term in its filters' squares.
fn filter_energies(weight: &Tensor, geometry: &Geometry) -> (Vec<f64>, Vec<f64>) {
    let (weight, terms, per_group) =
        (weight.to_f64(), geometry.terms(), geometry.filters / geometry.groups);
    let mut shares = vec![0.0; geometry.groups * terms];
    let norm = |filter: usize| {
        let taps = &weight[filter * terms..][..terms];
        let scale = 1.0 / unit_near(largest(taps));
        let squares =
            vectorized!(exact::wide::fold(taps, 0.0, |w| (w * scale).powi(2), |a, b| a + b));
        if squares > 0.0 {
            let (shares, portion) =
                (&mut shares[filter / per_group * terms..], 1.0 / squares / per_group as f64);
            vectorized!(
                shares
                    .iter_mut()
                    .zip(taps)
                    .for_each(|(share, w)| *share += (w * scale).powi(2) * portion)
            );
        }
        squares.sqrt() / scale
    };
    ((0..geometry.filters).map(norm).collect(), shares)
}

/// For each group and position, the root mean square of its patch, weighted by `shares`. Times a
/// filter's norm, that is about the norm of an element's terms.
fn patch_sizes(patches: &Tensor, shares: &[f64], unit: f64) -> Vec<f64> {
    let &[groups, terms, positions] = patches.shape() else {
        unreachable!("patches have three axes")
    };
    let (mut sizes, mut line, scale) =
        (vec![0.0; groups * positions], vec![0.0; positions], 1.0 / unit);
    for (term, share) in shares.iter().enumerate() {
        patches.read_f64(term * positions, &mut line);
        let sizes = &mut sizes[term / terms * positions..];
        vectorized!(
            sizes.iter_mut().zip(&line).for_each(|(size, x)| *size += (x * scale).powi(2) * share)
        );
    }
    sizes.iter_mut().for_each(|size| *size = size.sqrt() * unit);
    sizes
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
        let remainders: Vec<_> = pieces.iter().map(|(piece, _)| &piece.remainder[..]).collect();
        let sizes: Vec<_> = pieces.iter().map(|(_, sizes)| &sizes[..]).collect();
        let statistics = geometry.assemble(&sizes, geometry.groups, 1).into();
        let reference = Reference::new(
            geometry.assemble_tensors(&rounded, format, &shape),
            geometry.assemble(&remainders, geometry.filters, 1),
        );
        Ok(vec![Reference { statistics, ..reference }])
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
        let (geometry, precision) = (self.geometry(inputs)?, Precision::of(arithmetic));
        let sizes = &reference.statistics;
        let (norms, _) = filter_energies(&inputs["weight"], &geometry);
        let (count, area) =
            (geometry.terms() as f64 + 1.0, geometry.down.positions * geometry.across.positions);
        let (of_sum, of_norm) = precision.sum_factors(count);
        // Tensor cores truncate each sum of four terms, and a bias may be added to a stored result.
        let truncation = if precision.is_mixed() { count / 4.0 * precision.summed } else { 0.0 };
        let stored = precision.last
            + if inputs.get("bias").is_some() { 1.01 * precision.stored } else { 0.0 };
        let mut allowance = vec![0.0; reference.rounded.len()];
        allowance.par_chunks_mut(area).enumerate().with_min_len(4096 / area + 1).for_each(
            |(plane, out)| {
                let (filter, group) =
                    (plane % geometry.filters, plane / (geometry.filters / geometry.groups));
                let bias = inputs.get("bias").map_or(0.0, |bias| bias.get(filter));
                let (per_sum, per_size) =
                    (of_sum + truncation + stored, (of_norm + truncation) * norms[filter]);
                let fixed = 2.0 * (of_sum + precision.last) * bias.abs()
                    + count * precision.flushed
                    + precision.floor;
                reference.read_unrounded(plane * area, out);
                vectorized!(for (out, size) in out.iter_mut().zip(&sizes[group * area..]) {
                    let error = per_sum * (*out - bias).abs() + per_size * size + fixed;
                    *out = if error.is_finite() { error } else { 0.0 };
                });
            },
        );
        Ok(allowance)
    }

    fn anatomy(&self, inputs: &Inputs, index: usize, _arithmetic: Arithmetic) -> Anatomy {
        let geometry = self.geometry(inputs).expect("the shapes were checked");
        let (Geometry { down, across, channels, filters, groups, .. }, count) =
            (&geometry, geometry.terms());
        let (place, taps) = (unravel(index, &geometry.shape()), down.taps * across.taps);
        let first_plane = place[0] * channels + place[1] / (filters / groups) * (channels / groups);
        let term = |term: usize| {
            let (top, left) = (
                down.source(place[2], term % taps / across.taps)?,
                across.source(place[3], term % across.taps)?,
            );
            let x = inputs["x"]
                .get(((first_plane + term / taps) * down.length + top) * across.length + left);
            Some(x * inputs["weight"].get(place[1] * count + term))
        };
        let terms: Vec<f64> = (0..count).map(|at| term(at).unwrap_or(0.0)).collect();
        let channels_last =
            (0..taps).flat_map(|tap| terms.iter().skip(tap).step_by(taps)).copied().collect();
        let with_bias = |terms: Vec<f64>| {
            inputs.get("bias").map(|bias| bias.get(place[1])).into_iter().chain(terms).collect()
        };
        Anatomy { extra: 0.0, sums: vec![(1.0, with_bias(channels_last)), (1.0, with_bias(terms))] }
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
