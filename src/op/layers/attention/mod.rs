//! Scaled dot-product attention.

mod allowance;
mod formulas;
mod reference;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error;
use crate::error::Result;
use crate::exact::Reference;
use crate::exact::wide::{Double, Wide};
use crate::number::{Format, Real};
use crate::op::{
    Anatomy, Arithmetic, Evidence, Explanation, Input, Inputs, Kind, Knob, Lookalike, Operation,
    Output, Part, Role, Work, lookalikes,
};
use crate::recipe::Recipe;
use crate::tensor::{Dtype, Tensor, broadcast_shapes, shape_text};

use super::mistake;
use super::steps::joined;
use super::window::Window;

pub const KINDS: &[Kind] = &[Kind::new::<Attention>(
    "attention",
    &[
        Input::operand("q"),
        Input::operand("k"),
        Input::operand("v"),
        Input::new("mask", Role::Selector).optional(),
    ],
)];

/// `softmax(scale * q @ k^T + mask) @ v` for each head, of `[batch, heads, tokens, width]`.
#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Attention {
    /// The factor on the scores; 1 / sqrt(width) by default
    scale: Option<Real>,
    /// Query i sees only the keys 0 to i
    #[serde(alias = "is_causal")]
    causal: bool,
    /// How many keys past its own position a causal query sees. Not 0 in a part or a mistake.
    #[serde(skip)]
    diagonal: i64,
    /// A mistake: the heads of k and v are repeated in turn, not each for a group.
    #[serde(skip)]
    cyclic: bool,
    /// In a mistake, a query that sees no key or whose scores are lost to rounding is no evidence.
    #[serde(skip)]
    is_mistaken: bool,
}

/// An attention and inputs whose shapes suit it.
struct Heads<'a> {
    attention: Attention,
    inputs: &'a Inputs,
    /// The result's axes before the tokens, the last being the heads.
    leading: Vec<usize>,
    queries: usize,
    keys: usize,
    width: usize,
    value_width: usize,
}

/// The number of heads in q, k or v.
fn heads_in(shape: &[usize]) -> usize {
    shape.iter().rev().nth(2).copied().unwrap_or(1)
}

impl<'a> Heads<'a> {
    fn new(attention: Attention, inputs: &'a Inputs) -> Result<Self> {
        let shapes = ["q", "k", "v"].map(|name| inputs[name].shape());
        let mismatch = |input: &str, help: &str| {
            let [q, k, v] = shapes.map(shape_text);
            error!("shape mismatch: q is {q}, k is {k} and v is {v}")
                .help(help)
                .at(input)
                .at("inputs")
        };
        let [&[.., queries, width], &[.., keys, key_width], &[.., values, value_width]] = shapes
        else {
            return Err(mismatch(
                "q",
                "each is [batch, heads, tokens, width], with or without the first two",
            ));
        };
        if key_width != width || values != keys {
            return Err(mismatch(
                "k",
                "in [batch, heads, tokens, width], q and k need one width, and k and v as many \
                 tokens",
            ));
        }
        let own_heads = shapes.map(heads_in);
        let heads = if own_heads[0] == 1 { own_heads[1].max(own_heads[2]) } else { own_heads[0] };
        if own_heads.iter().any(|&own| !heads.is_multiple_of(own)) {
            return Err(mismatch(
                "k",
                "the heads of k and v, on the third axis from the end, must divide those of q",
            ));
        }
        let widen = |all: Vec<usize>, shape: &[usize]| {
            broadcast_shapes(&all, &shape[..shape.len().saturating_sub(3)])
        };
        let mut leading = (shapes.into_iter().try_fold(Vec::new(), widen))
            .map_err(|_| mismatch("k", "the batch axes must be equal or 1"))?;
        leading.extend(shapes.iter().any(|shape| shape.len() > 2).then_some(heads));
        let scores = [&leading[..], &[queries, keys]].concat();
        let misfits =
            |mask: &&Tensor| broadcast_shapes(mask.shape(), &scores).as_ref() != Ok(&scores);
        if let Some(mask) = inputs.get("mask").filter(misfits) {
            let [mask, scores] = [mask.shape(), &scores].map(shape_text);
            let error = error!("shape mismatch: the mask is {mask}, and the scores are {scores}");
            return Err(error
                .help("the mask must broadcast to the scores")
                .at("mask")
                .at("inputs"));
        }
        if attention.scale.is_some_and(|scale| !scale.0.is_finite()) {
            return Err(error!("the scale must be finite").at("scale"));
        }
        Ok(Self { attention, inputs, leading, queries, keys, width, value_width })
    }

    /// The number of heads in all batches.
    fn count(&self) -> usize {
        self.leading.iter().product()
    }

    fn shape(&self) -> Vec<usize> {
        [&self.leading[..], &[self.queries, self.value_width]].concat()
    }

    fn scale(&self) -> Double {
        let usual = || Double::of(1.0) / Double::of(self.width.max(1) as f64).sqrt();
        self.attention.scale.map_or_else(usual, |scale| Double::of(scale.0))
    }

    /// How many keys, from the first on, causality lets a query see.
    fn visible(&self, query: usize) -> usize {
        match self.attention.causal {
            true => {
                (query as i64 + self.attention.diagonal + 1).clamp(0, self.keys as i64) as usize
            }
            false => self.keys,
        }
    }

    /// The matrix of q, k or v that a head uses.
    fn matrix(&self, name: &str, head: usize) -> Tensor {
        let tensor = self.inputs[name].to_dense();
        let Some((&heads, batch)) = self.leading.split_last() else { return tensor };
        let (rank, own) = (tensor.shape().len(), heads_in(tensor.shape()));
        let place = if self.attention.cyclic { head % own } else { head % heads / (heads / own) };
        let shape = [batch, &[own], &tensor.shape()[rank - 2..]].concat();
        tensor.broadcast_to(&shape).matrix(head / heads * own + place)
    }

    /// A head's mask, as `[queries, keys]`.
    fn mask(&self, head: usize) -> Option<Tensor> {
        let scores = [&self.leading[..], &[self.queries, self.keys]].concat();
        Some(self.inputs.get("mask")?.to_dense().broadcast_to(&scores).matrix(head))
    }
}

/// Fills `out` with what a mask adds to the scores from `start` on. One of booleans or integers
/// hides the keys where it is zero.
fn read_bias(mask: &Tensor, start: usize, out: &mut [f64]) {
    mask.read_f64(start, out);
    if mask.format().is_none() {
        out.iter_mut().for_each(|x| *x = if *x == 0.0 { f64::NEG_INFINITY } else { 0.0 });
    }
}

impl Attention {
    fn with_scale(self, scale: f64, heads: &Heads) -> Lookalike {
        let [found, own] = [scale, heads.scale().high].map(|scale| scale as f32);
        mistake(
            Self { scale: Some(Real(scale)), ..self },
            heads.inputs,
            format!("a wrong scale: {found}, where it should be {own}"),
            format!(
                "the usual scale is 1 / sqrt(the width of one head). If this one is meant, \
                 declare it with --scale {scale}."
            ),
        )
    }

    fn with_first_keys(self, count: usize, heads: &Heads) -> Lookalike {
        let inputs = heads.inputs.map(|input, tensor| match (input.name, tensor.shape()) {
            ("k" | "v", shape) => tensor.sliced(shape.len() - 2, 0..count),
            ("mask", shape @ [.., 2..=usize::MAX]) => tensor.sliced(shape.len() - 1, 0..count),
            _ => tensor.clone(),
        });
        let summary = match heads.keys - count {
            1 => "the last key is dropped".into(),
            dropped => format!("the last {dropped} keys are dropped"),
        };
        mistake(
            self,
            &inputs,
            summary,
            "check the bounds of the loop over keys, and the mask of its last tile.",
        )
    }

    fn mask_mistakes(self, heads: &Heads) -> Vec<Lookalike> {
        let (inputs, shifted) =
            (heads.inputs, |by: i64| Self { diagonal: self.diagonal + by, ..self });
        let toggled = Self { causal: !self.causal, ..self };
        let off_by_one = "query i should see the keys 0 to i: check < against <=, and the \
                          diagonal of tril or triu.";
        let mut mistakes = match self.causal {
            true => vec![
                mistake(
                    shifted(1),
                    inputs,
                    "the causal mask is off by one: each query also sees the next key",
                    off_by_one,
                ),
                mistake(
                    shifted(-1),
                    inputs,
                    "the causal mask is off by one: no query sees its own key",
                    off_by_one,
                ),
                mistake(
                    toggled,
                    inputs,
                    "the causal mask is not applied",
                    "apply it, or if none is meant, leave out --causal.",
                ),
            ],
            false => vec![mistake(
                toggled,
                inputs,
                "a causal mask is applied",
                "if it is meant, declare it with --causal.",
            )],
        };
        if self.causal && heads.keys != heads.queries {
            let summary = "the causal mask is aligned at the last key, not the first";
            let next_step = "PyTorch aligns it at the first key and FlashAttention at the last. \
                             To judge the second, pass it as a mask.";
            mistakes.push(mistake(
                shifted(heads.keys as i64 - heads.queries as i64),
                inputs,
                summary,
                next_step,
            ));
        }
        if let Some(mask) = inputs.get("mask") {
            mistakes.push(mistake(
                self,
                &inputs.without("mask"),
                "the mask is not applied",
                "check that the mask reaches the kernel.",
            ));
            let invert = |mask: &Tensor| {
                Tensor::from_chunks(mask.shape(), Dtype::Bool, |start, out| {
                    mask.read_f64(start, out);
                    out.iter_mut().for_each(|x| *x = f64::from(*x == 0.0));
                })
            };
            let next_step = "true lets a query see a key here, as in \
                             scaled_dot_product_attention; in nn.MultiheadAttention it hides one.";
            let inverted = || {
                mistake(self, &inputs.changing("mask", invert), "the mask is inverted", next_step)
            };
            mistakes.extend(mask.format().is_none().then(inverted));
        }
        mistakes
    }
}

impl Operation for Attention {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        Ok(vec![Output::values(Heads::new(*self, inputs)?.shape())])
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &[
            "formula",
            "tile",
            "order",
            "fma",
            "accumulate",
            "intermediate",
            "output",
            "round_inputs",
            "rounding",
            "subnormals",
            "tensor_core",
            "instruction",
        ]
    }

    fn work(&self, inputs: &Inputs) -> Work {
        let heads = Heads::new(*self, inputs).expect("the shapes were checked");
        let pairs: f64 = (0..heads.queries).map(|query| heads.visible(query) as f64).sum();
        Work::Flops(2.0 * pairs * (heads.count() * (heads.width + heads.value_width)) as f64)
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        Ok(vec![Heads::new(*self, inputs)?.reference(format)?])
    }

    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        Ok(vec![formulas::evaluate(*self, inputs, recipe, declared)?])
    }

    fn allowance(
        &self,
        inputs: &Inputs,
        reference: &Reference,
        arithmetic: Arithmetic,
    ) -> Result<Vec<f64>> {
        Ok(Heads::new(*self, inputs)?.allowance(reference, arithmetic))
    }

    fn anatomy(&self, inputs: &Inputs, index: usize, arithmetic: Arithmetic) -> Anatomy {
        Heads::new(*self, inputs).expect("the shapes were checked").anatomy(index, arithmetic)
    }

    fn explanations<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        lookalikes::explanations(self, evidence)
    }

    fn hazards<'a>(&'a self, evidence: Evidence<'a>) -> Vec<Explanation<'a>> {
        allowance::hazards(*self, evidence)
    }

    fn part(&self, inputs: &Inputs, index: usize, rows: usize) -> Option<Part> {
        let heads = Heads::new(*self, inputs).ok()?;
        let shape = [heads.count(), heads.queries, heads.value_width];
        let window = Window::around(index, &shape, &[false, false, true], rows);
        let queries = &window.ranges[1];
        let stacked = inputs.map(|input, _| {
            let matrix = |head| match input.name {
                "q" => heads.matrix("q", head).sliced(0, queries.clone()),
                "mask" => heads.mask(head).expect("there is a mask").sliced(0, queries.clone()),
                name => heads.matrix(name, head),
            };
            let matrices: Vec<Tensor> = window.ranges[0].clone().map(matrix).collect();
            joined(
                &[&[matrices.len()], matrices[0].shape()].concat(),
                matrices[0].dtype(),
                &matrices,
            )
        });
        Some(window.part(Self { diagonal: self.diagonal + queries.start as i64, ..*self }, stacked))
    }

    fn candidates(&self, _inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        formulas::candidates(declared)
    }

    fn lookalikes(&self, inputs: &Inputs) -> Vec<Lookalike> {
        let this = Self { is_mistaken: true, ..*self };
        let heads = Heads::new(*self, inputs).expect("the shapes were checked");
        let width = heads.width.max(1) as f64;
        let is_other = |scale: &f64| (scale / heads.scale().high - 1.0).abs() > 1e-6;
        let scales = [1.0, 1.0 / width, 1.0 / width.sqrt()].into_iter().filter(is_other);
        let mut mistakes: Vec<_> = scales.map(|scale| this.with_scale(scale, &heads)).collect();
        let mut counts =
            [1, 8, 16, 32, 64, 128].map(|tile| heads.keys.saturating_sub(1) / tile * tile).to_vec();
        counts.dedup();
        mistakes.extend(
            counts
                .into_iter()
                .filter(|&count| count > 0)
                .map(|count| this.with_first_keys(count, &heads)),
        );
        mistakes.extend(this.mask_mistakes(&heads));
        if (2..heads_in(&heads.shape())).contains(&heads_in(inputs["k"].shape())) {
            let summary =
                "the heads of k and v are repeated in turn, not each for a group of queries";
            mistakes.push(mistake(
                Self { cyclic: true, ..this },
                inputs,
                summary,
                "use repeat_interleave, not repeat or tile.",
            ));
        }
        mistakes
    }

    fn knob(&self, inputs: &Inputs) -> Option<Knob> {
        let (this, inputs) = (Self { is_mistaken: true, ..*self }, inputs.clone());
        let value = Heads::new(this, &inputs).ok()?.scale().high;
        let turned = move |scale| {
            this.with_scale(scale, &Heads::new(this, &inputs).expect("the shapes were checked"))
        };
        Some(Knob { value, is_scale: true, turned: Box::new(turned) })
    }
}
