//! Attention under a recipe, a band of queries at a time.

use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::number::Format;
use crate::op::Inputs;
use crate::op::layers::softmax::{Running, TILE};
use crate::op::layers::steps::{Function, Steps, joined, maxima, replacing};
use crate::recipe::Recipe;
use crate::tensor::{CHUNK, Product, Tensor, memory};

use super::{Attention, Heads, read_bias};

/// `whole` and `tiled` store only the probabilities in the intermediate format; `eager` stores the
/// scores too.
const FORMULAS: &[&str] = &["whole", "tiled", "eager"];

/// Some queries of one head.
struct Band<'a> {
    heads: &'a Heads<'a>,
    steps: &'a Steps,
    /// The same steps, for what stays in the accumulator.
    unstored: Steps,
    head: usize,
    queries: Range<usize>,
}

impl Band<'_> {
    fn scores(&self, steps: &Steps, keys: Range<usize>) -> Result<Tensor> {
        let Self { heads, head, ref queries, .. } = *self;
        let q = heads.matrix("q", head).sliced(0, queries.clone());
        let k = heads.matrix("k", head).sliced(0, keys.clone());
        let products = steps.product(&Product::new(q, k.transposed()))?;
        let (scores, mask) =
            (steps.mul(&products, &steps.constant(heads.scale().high))?, heads.mask(head));
        if mask.is_none() && !heads.attention.causal {
            return Ok(scores);
        }
        let mut biases = vec![0.0; scores.len()];
        for (query, biases) in queries.clone().zip(biases.chunks_mut(keys.len())) {
            mask.as_ref().inspect(|mask| read_bias(mask, query * heads.keys + keys.start, biases));
            biases[heads.visible(query).clamp(keys.start, keys.end) - keys.start..]
                .fill(f64::NEG_INFINITY);
        }
        steps.add(&scores, &Tensor::from_stored(scores.shape(), Format::F64, biases))
    }

    /// The weights, as they are stored, times the values of these keys.
    fn weighted(&self, weights: &Tensor, keys: Range<usize>) -> Result<Tensor> {
        let values = self.heads.matrix("v", self.head).sliced(0, keys);
        self.unstored.product(&Product::new(self.steps.stored(weights), values))
    }

    /// `x` over each row's total weight, which is zero only if the row sees no key.
    fn normalised(&self, x: &Tensor, total: &Tensor) -> Result<Tensor> {
        self.unstored.div(x, &replacing(total, 0.0, 1.0))
    }

    fn whole(&self) -> Result<Tensor> {
        let (steps, keys) = (&self.unstored, 0..self.heads.keys);
        let scores = self
            .scores(if self.steps.formula == "eager" { self.steps } else { steps }, keys.clone())?;
        let shift = replacing(&maxima(&scores, None), f64::NEG_INFINITY, 0.0);
        let weights = steps.function(Function::Exp, &steps.sub(&scores, &shift)?);
        self.weighted(&self.normalised(&weights, &steps.sums(&weights, 1.0)?)?, keys)
    }

    /// As FlashAttention: the weights are stored before they are normalised.
    fn tiled(&self) -> Result<Tensor> {
        let (steps, tile) = (&self.unstored, self.steps.recipe.tile.unwrap_or(TILE));
        let (mut running, mut sums) = (Running::default(), None::<Tensor>);
        for start in (0..self.heads.keys).step_by(tile) {
            let keys = start..self.heads.keys.min(start.saturating_add(tile));
            let (weights, factor) = running.take(steps, &self.scores(steps, keys.clone())?)?;
            let added = self.weighted(&weights, keys)?;
            sums = Some(match sums.zip(factor) {
                Some((sums, factor)) => steps.mul_add(&sums, &factor, &added)?,
                None => added,
            });
        }
        let (sums, [_, total]) = sums.zip(running.0).expect("there is a key");
        self.normalised(&sums, &total)
    }
}

pub fn evaluate(
    attention: Attention,
    inputs: &Inputs,
    recipe: &Recipe,
    declared: Format,
) -> Result<Tensor> {
    // A tensor core reads the probabilities in the format of the values.
    let read_as = recipe.tensor_core.map(|_| recipe.round_inputs.map_or(declared, |to| to.format));
    let recipe = Recipe { intermediate: recipe.intermediate.or(read_as), ..recipe.clone() };
    let steps = Steps::new(&recipe, declared, FORMULAS, &["tiled"])?;
    let inputs = inputs.map_operands(|operand| steps.operand(operand));
    let (heads, output) = (Heads::new(attention, &inputs)?, recipe.output.unwrap_or(declared));
    memory::require(16.0 * Tensor::checked_len(&heads.shape())? as f64, "the result")?;
    if heads.keys == 0 || heads.value_width == 0 {
        return Ok(Tensor::from_chunks(&heads.shape(), output, |_, out| out.fill(0.0)));
    }
    let at_once = if steps.formula == "tiled" {
        recipe.tile.unwrap_or(TILE).min(heads.keys)
    } else {
        heads.keys
    };
    let height = (CHUNK / at_once).clamp(48, 512);
    let bands = heads.queries.div_ceil(height);
    let piece = |index: usize| {
        let queries = index % bands * height..heads.queries.min((index % bands + 1) * height);
        let band = Band {
            heads: &heads,
            steps: &steps,
            unstored: steps.unstored(),
            head: index / bands,
            queries,
        };
        Ok(steps.finish(&if steps.formula == "tiled" { band.tiled() } else { band.whole() }?))
    };
    let pieces: Vec<Tensor> =
        (0..heads.count() * bands).into_par_iter().map(piece).collect::<Result<_>>()?;
    Ok(joined(&heads.shape(), output, &pieces))
}

/// Each formula as simple code would have it.
pub fn candidates(declared: Format) -> Vec<Recipe> {
    let narrow = Some(declared).filter(|&declared| declared != declared.accumulator());
    let recipe = |formula: &str, intermediate| Recipe {
        formula: Some(formula.into()),
        intermediate,
        ..Recipe::default()
    };
    let stored =
        FORMULAS.iter().filter(|_| narrow.is_some()).map(|formula| recipe(formula, narrow));
    let cut = [Format::Bf16, Format::F16].into_iter().filter(|_| declared == Format::F32);
    let cut =
        cut.flat_map(|format| ["whole", "tiled"].map(|formula| recipe(formula, Some(format))));
    [recipe("whole", None)].into_iter().chain(stored).chain(cut).collect()
}
