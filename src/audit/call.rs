//! One call of an operation on tensors in memory, as the Rust and Python interfaces make it.

use serde::Deserialize;

use crate::backend::file::{Given, LastRounding, lacks_factors};
use crate::diagnose::Verdict;
use crate::error::{Error, Result};
use crate::exact::Reference;
use crate::keys::OneOrMany;
use crate::number::Format;
use crate::op::{InputTreatment, Inputs, Op};
use crate::recipe::{InputRounding, Recipe};
use crate::scenario::{CaseSpec, VariantSpec};
use crate::tensor::Tensor;
use crate::{bail, error, report};

use super::Settings;

/// What a caller says of how a result was meant to be computed.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    /// The format that was computed in, where the inputs were widened from it.
    pub dtype: Option<Format>,
    /// The format that the result is meant to have.
    pub output: Option<Format>,
    /// The format that sums were meant to accumulate in.
    pub accumulate: Option<Format>,
    /// The format that operands were meant to be rounded to, or the schemes of a product's factors.
    pub round_inputs: Option<InputTreatment>,
    /// How the result was meant to be rounded.
    pub rounding: Option<LastRounding>,
    /// The format that partial sums were allowed to be stored in.
    pub partials: Option<Format>,
    /// The verdicts that pass, in place of the usual ones.
    pub expect: Option<OneOrMany<Verdict>>,
}

/// Which of an operation's inputs a tensor is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InputKey {
    /// By its place in the operation's order.
    Position(usize),
    /// By name.
    Name(String),
}

/// An operation, and inputs whose shapes it has accepted.
pub struct Call {
    op: Op,
    inputs: Inputs,
    declaration: Declaration,
    /// What is left of the declaration's `round_inputs` once the operation has its schemes.
    round_inputs: Option<InputRounding>,
}

impl Call {
    /// Fails if an input is missing, unknown or given twice, or if the shapes do not fit.
    pub fn new(op: Op, given: Vec<(InputKey, Tensor)>, declaration: Declaration) -> Result<Self> {
        let (keys, tensors): (Vec<_>, Vec<_>) = given.into_iter().unzip();
        let mut placed: Vec<_> =
            InputKey::positions(&keys, &op)?.into_iter().zip(tensors).collect();
        placed.sort_by_key(|(position, _)| *position);
        let mut inputs = Inputs::default();
        for (position, tensor) in placed {
            let input = op.kind.inputs[position];
            let tensor = match declaration.dtype.filter(|_| input.role.rounds(&tensor)) {
                Some(format) => tensor.declared_as(format).map_err(|it| it.about(input.name))?,
                None => tensor,
            };
            inputs.0.push((input, tensor));
        }
        let (op, round_inputs) =
            op.taking(inputs.tensors()).treated(declaration.round_inputs.as_ref())?;
        Ok(Self { op: op.accepting(&inputs)?, inputs, declaration, round_inputs })
    }

    /// Audits one result: the operation's outputs in their order, or only some of them.
    pub fn judge(&self, outputs: Vec<Tensor>, settings: &Settings) -> Result<report::Case> {
        let expected = self.op.outputs(&self.inputs)?;
        if self.op.norm_test().is_some() && outputs.len() < expected.len() {
            return Err(lacks_factors(&expected));
        } else if !(1..=expected.len()).contains(&outputs.len()) {
            let (given, due) = (outputs.len(), expected.len());
            bail!("the result has {given} outputs, but the reference gives {due}");
        }
        if let Some((found, due)) =
            outputs.iter().zip(&expected).find(|(found, due)| !due.admits(found))
        {
            let [found, due] = due.mismatch(found);
            bail!("shape mismatch: the result is {found}, but these inputs give {due}");
        }

        let Declaration { dtype, expect, .. } = self.declaration.clone();
        let standard = self.standard();
        let name =
            if VariantSpec::is_reserved("result", &self.op) { "the result" } else { "result" };
        let mut case =
            CaseSpec::over(self.op.kind.label(), self.op.clone(), dtype, self.inputs.clone());
        let expect = expect.map(|verdicts| verdicts.0);
        case.variants.push(VariantSpec::of_result(
            name.into(),
            Given { outputs, standard },
            expect,
        ));
        case.check()?;
        let (audited, _) = super::audit(&case, settings)?;
        match &audited.variants[0].reason {
            Some(reason) => Err(Error::new(reason)),
            None => Ok(audited),
        }
    }

    /// The formats that were declared, beyond those of the inputs.
    pub fn standard(&self) -> Recipe {
        let Declaration { output, accumulate, partials, rounding, .. } = self.declaration;
        let (rounding, round_inputs) = (rounding.map(LastRounding::direction), self.round_inputs);
        Recipe { output, accumulate, round_inputs, partials, rounding, ..Recipe::default() }
    }

    /// Each input with its name.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.inputs.0.iter().map(|(input, tensor)| (input.name, tensor))
    }

    /// The true value of each output.
    pub fn exact(&self) -> Result<Vec<Reference>> {
        let Declaration { dtype, output, .. } = self.declaration;
        self.inputs.check_integers()?;
        let declared = dtype.unwrap_or_else(|| self.inputs.widest_format());
        let format = output.unwrap_or(self.op.output_format(declared));
        self.op.exact(&self.inputs.in_formats(dtype, Format::F64), format)
    }
}

impl InputKey {
    /// Each key's place among the inputs of `op`, if they cover the required ones once.
    pub fn positions(keys: &[Self], op: &Op) -> Result<Vec<usize>> {
        let known = &op.kind.inputs;
        let refuse = |error: Error| Err(error.help(format!("the inputs are {}", op.kind.usage())));
        let mut positions = Vec::new();
        for key in keys {
            let position = match key {
                Self::Position(at) if *at < known.len() => *at,
                Self::Position(at) => return refuse(error!("input {} is one too many", at + 1)),
                Self::Name(name) => match known.iter().position(|input| *input.name == **name) {
                    Some(at) => at,
                    None => return refuse(error!("there is no input `{name}`")),
                },
            };
            if positions.contains(&position) {
                return refuse(error!("the input {} is given twice", known[position].name));
            }
            positions.push(position);
        }
        match (0..known.len()).find(|at| !known[*at].optional && !positions.contains(at)) {
            Some(at) => refuse(error!("the input {} is missing", known[at].name)),
            None => Ok(positions),
        }
    }
}
