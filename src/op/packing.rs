//! Operations on vast sparse tensors, cut down to a small problem over what is stored.
//!
//! [`Operation::reference`] and [`Operation::evaluate`] give dense results, and take time by the
//! dense shape. The methods of [`Op`] here pack the problem first wherever that changes no value.

use std::sync::Arc;

use crate::error::Result;
use crate::exact::Reference;
use crate::number::Format;
use crate::number::arithmetic::Exceptions;
use crate::recipe::{self, Recipe, Unstored};
use crate::tensor::{Csr, SparsityPattern, Tensor, memory};

use super::{Form, Inputs, Op, Operation};

/// Up to this many elements, or terms in a sum, the dense form costs little.
const SMALL: usize = 1 << 24;

/// Whether packing `stored` values repays its cost, in place of a dense form of `len`.
pub fn is_worthwhile(stored: f64, len: usize) -> bool {
    len > SMALL && stored <= len as f64 / 8.0
}

/// A sparse vector made longer by one unstored term, which stands for all that were left out.
pub fn with_unstored_term(vector: &Tensor) -> Tensor {
    let entries = vector.sparse().expect("the vector is sparse");
    let (starts, columns, values) = entries.clone().into_raw_storage();
    let longer = Csr::new((1, vector.len() + 1), starts, columns, values);
    Tensor::from_sparse(&[vector.len() + 1], vector.dtype(), longer)
}

/// A smaller problem with the same answer.
pub struct Packing {
    /// Its operation.
    pub operation: Arc<dyn Operation>,
    /// Its inputs.
    pub inputs: Inputs,
    /// The places of its results, and inputs that give what lies at all other places. Absent where
    /// only terms were left out.
    pub sparse_result: Option<(SparsityPattern, Inputs)>,
}

/// What an operation makes of sparse inputs, given the share of each that is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sparsity {
    /// It makes them dense.
    Lost,
    /// It reads them as they are, and about this share of its result may not be zero.
    Kept(f64),
}

impl Sparsity {
    /// The memory for a result of `len` elements, counted in elements of a dense one.
    pub fn cost_of(self, len: usize) -> f64 {
        match self {
            // An entry has an index, and is held packed as well.
            Self::Kept(share) if is_worthwhile(share * len as f64, len) => 3.0 * share * len as f64,
            _ => len as f64,
        }
    }
}

/// A problem in packed form.
pub struct PackedProblem {
    /// Its operation.
    pub op: Op,
    /// Its inputs.
    pub inputs: Inputs,
    /// The places of its results, unless it has them all.
    pub support: Option<SparsityPattern>,
    background: Option<Inputs>,
}

impl PackedProblem {
    /// Whether the result is zero outside the support. Past [`Tensor::VAST`], -0 counts too.
    fn is_zero_elsewhere(&self, compute: impl Fn(&Inputs) -> Result<Tensor>) -> Result<bool> {
        let (Some(support), Some(inputs)) = (&self.support, &self.background) else {
            return Ok(true);
        };
        let is_vast = support.shape().iter().product::<usize>() > Tensor::VAST;
        let is_zero = |x: &f64| x.to_bits() == 0 || is_vast && *x == 0.0;
        Ok(compute(inputs)?.to_f64().iter().all(is_zero))
    }

    /// The recipe under which the packed problem gives the bits that `recipe` gives in the whole.
    pub fn recipe(&self, recipe: &Recipe, declared: Format) -> Result<Option<Recipe>> {
        let Form::Product(product) = self.op.form(&self.inputs) else {
            return Ok(Some(recipe.clone()));
        };
        let skipping = Recipe { unstored: Some(Unstored::Skip), ..recipe.clone() };
        Ok(recipe::needs_only_stored_terms(&product, recipe, declared)?.then_some(skipping))
    }
}

impl Op {
    /// The problem over what is stored, if that is much smaller. Its support includes the places of
    /// `results`, which are sparse.
    pub fn packed(&self, inputs: &Inputs, results: &[&Tensor]) -> Result<Option<PackedProblem>> {
        if inputs.numbers().all(|input| input.sparse().is_none()) {
            return Ok(None);
        }
        Ok(self.packing(inputs, results)?.map(|Packing { operation, inputs, sparse_result }| {
            let (support, background) = sparse_result.unzip();
            PackedProblem {
                op: Self { operation, accepted: None, ..self.clone() },
                inputs,
                support,
                background,
            }
        }))
    }

    /// The true results, rounded to `format`; sparse where the problem packs.
    pub fn exact(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        self.packed_exact(inputs, format)?.map_or_else(|| self.reference(inputs, format), Ok)
    }

    /// The same by [`Operation::reference_to_judge`].
    pub fn exact_to_judge(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        self.packed_exact(inputs, format)?
            .map_or_else(|| self.reference_to_judge(inputs, format), Ok)
    }

    /// The sparse reference, or else nothing once the dense one is found to fit.
    fn packed_exact(&self, inputs: &Inputs, format: Format) -> Result<Option<Vec<Reference>>> {
        if let Some(packed) = self.packed(inputs, &[])? {
            let exact = |inputs: &Inputs| Ok(packed.op.reference(inputs, format)?.swap_remove(0));
            if packed.is_zero_elsewhere(|inputs| Ok(exact(inputs)?.rounded))? {
                let reference = exact(&packed.inputs)?;
                return Ok(Some(vec![match &packed.support {
                    Some(support) => reference.unpacked(support),
                    None => reference,
                }]));
            }
        }
        if inputs.numbers().any(|input| input.sparse().is_some()) {
            self.require_dense(inputs, 8 + format.bytes(), TRUTH_IS_DENSE)?;
        }
        Ok(None)
    }

    /// The results under a recipe; sparse where the problem packs.
    pub fn execute(
        &self,
        inputs: &Inputs,
        recipe: &Recipe,
        declared: Format,
    ) -> Result<Vec<Tensor>> {
        if let Some((packed, recipe)) = self.packed_for(inputs, recipe, declared)? {
            let results = packed.op.evaluate(&packed.inputs, &recipe, declared)?;
            return Ok(packed.support.map_or(results.clone(), |at| vec![at.unpack(&results[0])]));
        }
        self.require_dense(inputs, 16, RECIPE_IS_DENSE)?;
        self.evaluate(inputs, recipe, declared)
    }

    /// The exceptions that [`Self::execute`] raises, where they can be counted.
    pub fn raised(
        &self,
        inputs: &Inputs,
        recipe: &Recipe,
        declared: Format,
    ) -> Result<Option<Exceptions>> {
        let Some((packed, recipe)) = self.packed_for(inputs, recipe, declared)? else {
            return self.exceptions(inputs, recipe, declared);
        };
        let mut raised = packed.op.exceptions(&packed.inputs, &recipe, declared)?;
        if let (Some(raised), Some(support)) = (&mut raised, &packed.support) {
            let Exceptions { invalid, divide_by_zero, overflow, underflow } = raised;
            for kind in [invalid, divide_by_zero, overflow, underflow] {
                kind.first = kind.first.map(|at| support.index(at));
            }
        }
        Ok(raised)
    }

    fn packed_for(
        &self,
        inputs: &Inputs,
        recipe: &Recipe,
        declared: Format,
    ) -> Result<Option<(PackedProblem, Recipe)>> {
        let Some(packed) = self.packed(inputs, &[])? else { return Ok(None) };
        let Some(recipe) = packed.recipe(recipe, declared)? else { return Ok(None) };
        let evaluate =
            |inputs: &Inputs| Ok(packed.op.evaluate(inputs, &recipe, declared)?.remove(0));
        Ok(packed.is_zero_elsewhere(evaluate)?.then_some((packed, recipe)))
    }

    /// Fails, saying `why`, if the dense result does not fit; or if inputs that are made dense do not.
    fn require_dense(&self, inputs: &Inputs, bytes_each: usize, why: &str) -> Result<()> {
        if self.sparsity(inputs, &|_| 1.0) == Sparsity::Lost {
            inputs.0.iter().try_for_each(|(_, input)| input.require_dense())?;
        }
        let len = Tensor::checked_len(&self.outputs(inputs)?[0].shape)? as f64;
        let fits = memory::require(len * bytes_each as f64, "the result");
        match inputs.numbers().any(|input| input.sparse().is_some()) {
            true => fits.map_err(|error| error.help(why)),
            false => fits,
        }
    }
}

const TRUTH_IS_DENSE: &str = "a result stays sparse only if under an eighth of it is stored and \
    the rest is zero, which 0 / 0, or a NaN or infinite factor, rules out";

const RECIPE_IS_DENSE: &str = "this recipe depends on the unstored zeros or on where they lie; one \
    running sum with `unstored = \"skip\"` does not";
