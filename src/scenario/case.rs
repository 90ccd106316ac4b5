//! One case: an operation, its inputs, and the variants that compute it.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::backend::Producer;
use crate::error::{Error, Result};
use crate::number::Format;
use crate::op::{self, Form, Input, Inputs, Op, Sparsity};
use crate::tensor::{LARGEST_COPY, Tensor, memory};
use crate::{error, keys};

use super::input::InputOptions;
use super::{InputSource, Limits, PairLimits, Scenario, VariantSpec};

/// The keys at the top of a scenario. The operation's parameters stand beside them.
#[derive(Deserialize, JsonSchema)]
pub struct CaseOptions {
    /// What the scenario asks, in a line.
    title: Option<String>,
    /// What it teaches, in a paragraph.
    description: Option<String>,
    /// The operation, by name or as an expression over the inputs.
    op: String,
    /// The format that inputs are rounded to. Without it each keeps its own.
    dtype: Option<Format>,
    /// The seed of the random inputs.
    #[serde(default)]
    seed: u64,
    /// How many timed runs follow a warm-up. With 0, the only run is timed.
    #[serde(default)]
    time: u16,
    /// Count floating-point exceptions in the variants on the cpu backend.
    #[serde(default)]
    exceptions: bool,
    /// Named lengths, which an input's `shape` may use in place of numbers.
    #[serde(default)]
    sizes: IndexMap<String, u32>,
    /// Limits on every variant's error, unless it sets its own.
    #[serde(default)]
    limits: Limits,
    /// Limits on the differences between variants.
    #[serde(default)]
    pairs: Vec<PairLimits>,
    /// The operation's inputs, by name.
    #[schemars(with = "IndexMap<String, serde_json::Value>")]
    inputs: IndexMap<String, toml::Table>,
    /// The ways to compute it, by name.
    #[schemars(with = "IndexMap<String, serde_json::Value>")]
    variants: IndexMap<String, toml::Table>,
    #[serde(flatten)]
    #[schemars(skip)]
    parameters: toml::Table,
}

/// An operation, its inputs, and the variants that compute it.
pub struct CaseSpec {
    /// A name that stays the same from run to run.
    pub name: String,
    /// What the case asks, in a line.
    pub title: Option<String>,
    /// What it teaches.
    pub description: Option<String>,
    /// The operation.
    pub op: Op,
    /// The format that inputs are rounded to. Without it each keeps its own.
    pub dtype: Option<Format>,
    /// Where each input comes from, in the operation's order.
    pub inputs: Vec<(Input, InputSource)>,
    /// The ways to compute it.
    pub variants: Vec<VariantSpec>,
    /// Limits on the differences between them.
    pub pairs: Vec<PairLimits>,
    /// How many timed runs follow a warm-up. With 0, the only run is timed.
    pub time: usize,
    /// Whether floating-point exceptions are counted.
    pub exceptions: bool,
    /// The scenario that it was written in.
    pub scenario: Option<Arc<Scenario>>,
}

impl CaseSpec {
    /// A case over tensors at hand, with no variants yet.
    pub fn over(name: &str, op: Op, dtype: Option<Format>, inputs: Inputs) -> Self {
        Self {
            name: name.into(),
            title: None,
            description: None,
            op,
            dtype,
            inputs: inputs
                .0
                .into_iter()
                .map(|(input, tensor)| (input, InputSource::Given(tensor)))
                .collect(),
            variants: Vec::new(),
            pairs: Vec::new(),
            time: 0,
            exceptions: false,
            scenario: None,
        }
    }

    /// Reads and checks one case of a scenario.
    pub(super) fn read(scenario: &Arc<Scenario>, name: String, table: toml::Table) -> Result<Self> {
        let mut options: CaseOptions =
            keys::parse(table.clone()).map_err(|error| misspelling(&table, error))?;
        let kind = op::OperationKind::named(&options.op).map_err(|error| error.at("op"))?;
        let op = kind.with(options.parameters).map_err(|error| {
            let sweep = || schemars::json_schema!({ "properties": { "sweep": true } });
            keys::suggest_among(
                error,
                &[
                    keys::properties(keys::describe::<CaseOptions>),
                    kind.parameters(),
                    keys::properties(sweep),
                ],
            )
        })?;
        fill_in_sizes(&mut options.inputs, &options.sizes)?;
        options.limits.check()?;
        check_counts(&options.variants, &options.pairs)?;

        let known = || kind.inputs.iter().map(|input| input.name);
        if let Some(name) = options.inputs.keys().find(|name| !known().any(|input| input == *name))
        {
            let error = error!("{} has no input `{name}`", kind.title());
            return Err(error
                .help(format!("its inputs are {}", kind.usage()))
                .at(name)
                .at("inputs"));
        }
        let mut inputs = Vec::new();
        for input in &kind.inputs {
            match options.inputs.get(input.name) {
                Some(table) => {
                    let source = InputOptions::source(
                        table.clone(),
                        input,
                        &op,
                        options.dtype,
                        options.seed,
                        scenario,
                    );
                    inputs
                        .push((*input, source.map_err(|error| error.at(input.name).at("inputs"))?));
                }
                None if input.optional => {}
                None => {
                    return Err(error!("the input `{}` is missing", input.name)
                        .help(format!("{} takes {}", kind.title(), kind.usage()))
                        .at("inputs"));
                }
            }
        }
        let op = op.taking(&inputs.iter().map(|(_, source)| source.outline()).collect::<Vec<_>>());
        let variant = |(name, table): (String, toml::Table)| {
            let mut variant = VariantSpec::new(&name, table, &scenario.folder)
                .map_err(|error| error.at(&name).at("variants"))?;
            variant.options.limits = variant.options.limits.or(options.limits);
            Ok(variant)
        };
        let case = Self {
            name,
            title: options.title,
            description: options.description,
            op,
            dtype: options.dtype,
            inputs,
            variants: options.variants.into_iter().map(variant).collect::<Result<_>>()?,
            pairs: options.pairs,
            time: options.time.into(),
            exceptions: options.exceptions,
            scenario: Some(scenario.clone()),
        };
        case.check()?;
        Ok(case)
    }

    /// Fails unless the shapes fit, each backend can do as asked, and the work fits in memory.
    pub fn check(&self) -> Result<()> {
        if self.variants.is_empty() {
            return Err(error!("there are no variants")
                .help("add a table such as [variants.plain]")
                .at("variants"));
        }
        let names: Vec<&str> = self.variants.iter().map(|variant| variant.name.as_str()).collect();
        for (position, pair) in self.pairs.iter().enumerate() {
            pair.check(&names).map_err(|error| error.at(position.to_string()).at("pairs"))?;
        }
        let outline = self.inputs_by(InputSource::outline);
        memory::require(self.memory()?, &self.name)
            .map_err(|error| error.help("use smaller shapes or fewer variants").at("inputs"))?;
        let is_complex = outline.tensors().any(Tensor::is_complex);
        self.variants.iter().try_for_each(|variant| {
            let checked = match is_complex && !variant.backend.takes_complex() {
                true => Err(error!(
                    "the {} backend does not take complex numbers",
                    variant.backend_name
                )
                .help("cpu, numpy, scipy, torch, jax and command do")
                .at("backend")),
                false => variant.check(&self.op, self.declared(variant, &outline)),
            };
            checked.map_err(|error| error.at(&variant.name).at("variants"))
        })
    }

    /// Fails if a variant names a program or a library to run, since a scenario is only data.
    pub fn refuse_execution(&self) -> Result<()> {
        self.variants.iter().try_for_each(|variant| match variant.backend.executes() {
            Some(what) => {
                let error = error!("the variant `{}` would run {what}", variant.name);
                Err(self.locate(
                    error
                        .help("pass --allow-exec if you trust it")
                        .at(&variant.name)
                        .at("variants"),
                ))
            }
            None => Ok(()),
        })
    }

    /// The names and shapes of its results.
    pub fn outputs(&self) -> Result<Vec<op::Output>> {
        self.op.outputs(&self.inputs_by(InputSource::outline))
    }

    /// About the most bytes that auditing it holds at once.
    pub fn memory(&self) -> Result<f64> {
        let outlines = self.inputs_by(InputSource::outline);
        let outputs = self.op.outputs(&outlines)?;
        let density = |name: &str| {
            let named = self.inputs.iter().find(|(input, _)| input.name == name);
            named.map_or(1.0, |(_, source)| source.density())
        };
        let sparsity = self.op.sparsity(&outlines, &density);
        let mut results = 0.0;
        for output in &outputs {
            results += sparsity.cost_of(Tensor::checked_len(&output.shape)?);
        }
        let held = |(input, source): &(Input, InputSource)| {
            let is_dense = |variant: &VariantSpec| {
                variant.options.layout.of(input.name).is_some_and(|layout| !layout.is_sparse())
            };
            let is_made_dense = sparsity == Sparsity::Lost || self.variants.iter().any(is_dense);
            source.stored().max(if is_made_dense { source.outline().len() as f64 } else { 0.0 })
        };
        let stored: f64 = self.inputs.iter().map(held).sum();
        // Each input is held as drawn, rounded and packed; each result beside a reference or two.
        let mut bytes = [24.0 * stored, (32.0 + 8.0 * self.variants.len() as f64) * results];
        let is_dense = self.inputs.iter().all(|(_, source)| source.density() == 1.0);
        // Finding the form may copy an input, so it is left until the estimate matters.
        if is_dense && bytes[0] + bytes[1] > memory::limit() / 4.0 {
            self.discount_streaming(&outlines, results, &mut bytes);
        }
        Ok(bytes[0] + bytes[1])
    }

    /// An operation without a form computes the reference of a larger result in pages.
    const MOST_UNPAGED: usize = 1 << 23;

    /// Lowers the bytes for the inputs and for the results, where those are read a part at a time.
    fn discount_streaming(&self, outlines: &Inputs, results: f64, bytes: &mut [f64; 2]) {
        /// The copies, pages and terms that a streaming pass holds at once.
        const WORKING_SET: f64 = 4.0 * LARGEST_COPY as f64;
        let computed = self
            .variants
            .iter()
            .filter(|variant| variant.backend.producer() != Producer::File)
            .count();
        let streams_inputs = match self.op.form(outlines) {
            // The statistics of a matrix product are whole copies of its factors.
            Form::Product(product) => product.slabs().is_some(),
            Form::Elementwise(..) => true,
            Form::Other => {
                if results > Self::MOST_UNPAGED as f64 {
                    // A byte or two mark each element that is out.
                    bytes[1] = bytes[1].min(WORKING_SET + (2.0 + 8.0 * computed as f64) * results);
                }
                true
            }
        };
        // What was given is mapped or held already, but a backend may copy it.
        let are_given =
            self.inputs.iter().all(|(_, source)| matches!(source, InputSource::Given(_)));
        if streams_inputs && are_given && computed == 0 {
            bytes[0] = bytes[0].min(WORKING_SET);
        }
    }

    /// The inputs before any rounding.
    pub fn draw(&self) -> Inputs {
        self.inputs_by(InputSource::tensor)
    }

    fn inputs_by(&self, tensor: impl Fn(&InputSource) -> Tensor) -> Inputs {
        Inputs(self.inputs.iter().map(|(input, source)| (*input, tensor(source))).collect())
    }

    /// The format that a variant computes in.
    pub fn declared(&self, variant: &VariantSpec, inputs: &Inputs) -> Format {
        variant.options.dtype.or(self.dtype).unwrap_or_else(|| inputs.widest_format())
    }

    /// Points an error about one of its keys at the scenario's line, if it has one.
    pub fn locate(&self, error: Error) -> Error {
        match &self.scenario {
            Some(scenario) => scenario.locate(error),
            None => error,
        }
    }
}

/// Every two variants are compared and named in the report, so its size goes with their square.
fn check_counts(variants: &IndexMap<String, toml::Table>, pairs: &[PairLimits]) -> Result<()> {
    const MAX_LISTED: usize = 256;
    const MAX_NAME: usize = 256;
    for (key, count) in [("variants", variants.len()), ("pairs", pairs.len())] {
        if count > MAX_LISTED {
            let error = error!("a case has at most {MAX_LISTED} {key}");
            return Err(error.help("sweep over what tells them apart").at(key));
        }
    }
    match variants.keys().find(|name| name.len() > MAX_NAME) {
        Some(name) => {
            Err(error!("a variant's name has at most {MAX_NAME} bytes").at(name).at("variants"))
        }
        None => Ok(()),
    }
}

/// Replaces each name in the inputs' shapes by its length.
fn fill_in_sizes(
    inputs: &mut IndexMap<String, toml::Table>,
    sizes: &IndexMap<String, u32>,
) -> Result<()> {
    let mut used = IndexSet::new();
    let mut missing = None;
    for (input, table) in inputs {
        for length in
            table.get_mut("shape").and_then(toml::Value::as_array_mut).into_iter().flatten()
        {
            let Some(name) = length.as_str().map(String::from) else { continue };
            match sizes.get(&name) {
                Some(&size) => *length = size.into(),
                None => {
                    let error = error!("the size `{name}` has no value")
                        .help("give it one under [sizes], or several under [sweep]");
                    missing.get_or_insert(error.at("shape").at(input).at("inputs"));
                }
            }
            used.insert(name);
        }
    }
    if let Some(name) = sizes.keys().find(|name| !used.contains(*name)) {
        let guess = Error::unknown("size", name, used.iter().map(String::as_str));
        return Err(Error { help: guess.help, ..error!("no shape has the size `{name}`") }
            .at(name)
            .at("sizes"));
    }
    missing.map_or(Ok(()), Err)
}

/// A required key that is missing is most often there, misspelt.
fn misspelling(table: &toml::Table, error: Error) -> Error {
    let Some(missing) =
        error.message.strip_prefix("missing field `").map(|rest| rest.trim_end_matches('`'))
    else {
        return error;
    };
    let near = |key: &&String| {
        let is_close = || strsim::damerau_levenshtein(key, missing) <= missing.len() / 2;
        key.starts_with(missing) || key.len() <= 4 * missing.len() && is_close()
    };
    match table.keys().find(near) {
        Some(key) => {
            error!("unknown key `{key}`").help(format!("did you mean `{missing}`?")).at(key)
        }
        None => error!("the key `{missing}` is missing")
            .help("`fpaudit new` prints a scenario to start from"),
    }
}
