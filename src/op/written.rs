//! An operation that is an expression: a user's own, or a call to a definition.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, Mutex};

use indexmap::IndexMap;

use crate::error;
use crate::error::{Error, Result};
use crate::exact::Reference;
use crate::expression::{
    self, Bindings, Choice, Definition, Graph, Model, Primitive, Program, Rigour, Settings, Syntax,
    Term,
};
use crate::number::Format;
use crate::recipe::Recipe;
use crate::tensor::Tensor;

use super::definitions::library;
use super::{Form, Input, Inputs, Operation, Output, Role, Work, parameters};

/// The parameters of definitions that take masks and positions.
const SELECTORS: &[&str] = &["mask", "index", "target", "condition"];

const RECIPE_KEYS: &[&str] = &[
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
    "partials",
    "combine_in",
    "epilogue",
    "prescale",
    "regions",
    "divide",
    "unstored",
];

pub struct WrittenOperation {
    pub(super) program: Arc<Program>,
    /// A definition's options, and `None` for its optional inputs. Absent for a user's text.
    options: Option<serde_json::Map<String, serde_json::Value>>,
    settings: Settings,
}

/// The role of a function's parameter, if that is not simply a number to compute with.
fn role_of(function: &str, parameter: &str) -> Option<Role> {
    match (function, parameter) {
        ("scaled_matmul", "a" | "b") => Some(Role::Code),
        // Its scales keep their own formats, and have no say in that of the arithmetic.
        ("scaled_matmul", _) => (parameter != "bias").then_some(Role::Selector),
        _ => SELECTORS.contains(&parameter).then_some(Role::Selector),
    }
}

/// The inputs of a definition.
pub fn inputs_of(definition: &Definition) -> Vec<Input> {
    let input = |(name, default): (&'static str, Option<&Term>)| {
        let role = role_of(definition.name(), name).unwrap_or(Role::Operand);
        Input { name, role, optional: default.is_some() }
    };
    definition.parameters().filter(|(name, _)| !parameters::is_option(name)).map(input).collect()
}

/// The names that an expression uses without giving them a value, in order of appearance.
pub fn free_names(program: &Program) -> Vec<Input> {
    /// An input's name is kept for good, and there are few different ones.
    static NAMES: LazyLock<Mutex<HashSet<&str>>> = LazyLock::new(Mutex::default);
    fn visit<'a>(term: &'a Term, role: Option<Role>, found: &mut dyn FnMut(&'a str, Role)) {
        let parameter =
            |name: &str, at: usize| library().get(name)?.parameters().nth(at).map(|it| it.0);
        if let Syntax::Name(name) = &term.syntax {
            found(name, role.unwrap_or(Role::Variable));
        }
        for (at, part) in term.parts.iter().enumerate() {
            let role = match (&term.syntax, &part.syntax) {
                (Syntax::Call(name), Syntax::Keyword(own)) => role_of(name, own),
                (Syntax::Call(name), _) => parameter(name, at).and_then(|own| role_of(name, own)),
                (Syntax::Index, _) if at > 0 => Some(Role::Selector),
                (Syntax::Index | Syntax::Keyword(_) | Syntax::Attribute(_), _) => role,
                _ => None,
            };
            visit(part, role, found);
        }
    }
    let (mut assigned, mut free) = (HashSet::new(), IndexMap::new());
    for statement in &program.statements {
        visit(&statement.value, None, &mut |name, role| {
            if !assigned.contains(name) && expression::constant(name).is_none() {
                let first = free.entry(name).or_insert(role);
                *first = if *first == role { role } else { Role::Variable };
            }
        });
        assigned.extend(statement.name.as_deref());
    }
    let mut names = NAMES.lock().expect("no holder panics");
    let input = |(name, role): (&str, Role)| {
        let name = names.get(name).copied().unwrap_or_else(|| String::leak(name.into()));
        names.insert(name);
        Input::new(name, role)
    };
    free.into_iter().map(input).collect()
}

impl WrittenOperation {
    /// A user's expression.
    pub fn new(program: Arc<Program>) -> Self {
        Self { program, options: None, settings: &[] }
    }

    /// A definition, with its options as [`parameters::resolve`] gives them.
    pub fn calling(definition: &Definition, options: &serde_json::Value) -> Self {
        let names: Vec<&str> = definition.parameters().map(|(name, _)| name).collect();
        let program = Program::parse(&format!("{}({})", definition.name(), names.join(", ")));
        let options = names.iter().map(|&name| (name.into(), options[name].clone())).collect();
        Self {
            program: Arc::new(program.expect("it is a call")),
            options: Some(options),
            settings: &[],
        }
    }

    fn lowered(&self, inputs: &Inputs, choice: Choice) -> Result<Graph> {
        let is_operand = |(input, tensor): &(Input, Tensor)| input.role.rounds(tensor);
        let bindings = Bindings {
            inputs: inputs
                .0
                .iter()
                .map(|given| (given.0.name, &given.1, is_operand(given)))
                .collect(),
            values: self
                .options
                .iter()
                .flatten()
                .map(|(name, option)| (name.as_str(), parameters::value(option)))
                .collect(),
            declared: inputs.widest_format(),
            settings: self.settings,
            is_users: self.options.is_none(),
        };
        expression::lower(&self.program, bindings, library(), choice)
    }

    /// Whether its own text calls any of these functions.
    fn calls(&self, names: &[&str]) -> bool {
        fn within(term: &Term, names: &[&str]) -> bool {
            matches!(&term.syntax, Syntax::Call(name) if names.contains(&name.as_str()))
                || term.parts.iter().any(|part| within(part, names))
        }
        self.program.statements.iter().any(|statement| within(&statement.value, names))
    }

    fn as_written(&self, inputs: &Inputs) -> Graph {
        self.lowered(inputs, Choice::AsWritten).expect("the shapes were checked")
    }

    fn reference_by(
        &self,
        inputs: &Inputs,
        format: Format,
        rigour: Rigour,
    ) -> Result<Vec<Reference>> {
        let is_strict = format == Format::F64 || matches!(rigour, Rigour::Proven);
        Ok(vec![reference(self.lowered(inputs, Choice::Reference(is_strict))?, format, rigour)?])
    }
}

fn reference(graph: Graph, format: Format, rigour: Rigour) -> Result<Reference> {
    let is_complex = graph.is_complex();
    match form(&graph).filter(|_| !graph.is_scatter()) {
        Some(form) => Ok(form.reference(format)?.reshaped(graph.shape())),
        None => Ok(expression::reference(graph, format, rigour)?.with_complex(is_complex)),
    }
}

fn form(graph: &Graph) -> Option<Form> {
    let elementwise = || {
        graph.as_elementwise().map(|(operation, operands)| Form::Elementwise(operation, operands))
    };
    graph.as_product().map(Form::Product).or_else(elementwise)
}

/// The formulas that a recipe may name, each definition's usual one first.
fn formulas(graph: &Graph) -> Vec<&'static str> {
    let all: indexmap::IndexSet<_> =
        graph.calls().iter().flat_map(|call| call.1.formulas()).collect();
    all.into_iter().collect()
}

impl Operation for WrittenOperation {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        // Until they are rounded, the operands of a named operation may be integers.
        let as_real =
            |input: &Input, x: &Tensor| match input.role == Role::Operand && x.format().is_none() {
                true => Tensor::from_values(&[], Format::F64, &[0.0]).broadcast_to(x.shape()),
                false => x.clone(),
            };
        let graph = self.lowered(&inputs.map(as_real), Choice::AsWritten)?;
        Ok(vec![Output {
            is_complex: graph.is_complex(),
            ..Output::values(graph.shape().to_vec())
        }])
    }

    fn form(&self, inputs: &Inputs) -> Form {
        self.lowered(inputs, Choice::AsWritten)
            .ok()
            .and_then(|graph| form(&graph))
            .unwrap_or(Form::Other)
    }

    fn graph(&self, inputs: &Inputs, choice: Choice) -> Option<Graph> {
        self.lowered(inputs, choice).ok()
    }

    fn with_quantiser(&self, settings: Settings) -> Option<Arc<dyn Operation>> {
        let own =
            || Self { program: self.program.clone(), options: self.options.clone(), settings };
        self.calls(&["quantize", "quantized_matmul"]).then(|| Arc::new(own()) as _)
    }

    fn output_format(&self, declared: Format) -> Format {
        let last = &self.program.statements[self.program.statements.len() - 1].value;
        let target = last.parts.get(1).map(|to| to.parts.first().unwrap_or(to));
        match (&last.syntax, target.map(|to| &to.syntax)) {
            (Syntax::Call(name), Some(Syntax::Text(to))) if name == "cast" || name == "stored" => {
                to.parse().unwrap_or(declared)
            }
            _ => declared,
        }
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        RECIPE_KEYS
    }

    fn work(&self, inputs: &Inputs) -> Work {
        Some(self.as_written(inputs).flops())
            .filter(|&flops| flops > 0.0)
            .map_or(Work::Memory, Work::Flops)
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        self.reference_by(inputs, format, Rigour::Proven)
    }

    fn reference_to_judge(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        self.reference_by(inputs, format, Rigour::Modelled(Model::tightest(inputs.widest_format())))
    }

    fn unquantised(&self, inputs: &Inputs, format: Format) -> Result<Option<Reference>> {
        if !self.calls(&["quantize", "quantized_matmul", "scaled_matmul"]) {
            return Ok(None);
        }
        let marker = library()["_quantised"];
        let graph =
            self.lowered(inputs, Choice::Alternative(marker, &marker.alternatives[0], None, 0))?;
        let rigour = Rigour::Modelled(Model::tightest(Format::F32));
        graph.chosen().is_some().then(|| reference(graph, format, rigour)).transpose()
    }

    fn evaluate(&self, inputs: &Inputs, recipe: &Recipe, declared: Format) -> Result<Vec<Tensor>> {
        let recipe = &Recipe {
            output: recipe.output.or(Some(self.output_format(declared))),
            ..recipe.clone()
        };
        let mut graph = self.lowered(inputs, Choice::AsWritten)?;
        if let Some(name) = &recipe.formula {
            if !formulas(&graph).contains(&name.as_str()) {
                return Err(Error::unknown("formula", name, formulas(&graph)).at("formula"));
            }
            graph =
                self.lowered(inputs, Choice::Formula(name, recipe.tile.filter(|&tile| tile > 0)))?;
        }
        let is_tiled = matches!(recipe.formula.as_deref(), Some("online" | "tiled"));
        match recipe.tile {
            Some(0) => return Err(error!("a tile holds at least one element").at("tile")),
            Some(_) if !is_tiled => {
                let error = error!("this formula has no tiles");
                return Err(error
                    .help("set `formula` to \"online\" for softmax, or \"tiled\" for attention")
                    .at("tile"));
            }
            _ => {}
        }
        let result =
            match form(&graph).filter(|_| !graph.is_scatter() && recipe.intermediate.is_none()) {
                Some(form) => form.evaluate(recipe, declared)?.reshaped(graph.shape()),
                None => expression::emulate(&graph, recipe, declared)?,
            };
        Ok(vec![result.with_complex(graph.is_complex())])
    }

    /// Each formula in the orders that simple code has, with intermediates in the accumulator's
    /// format and then in the declared one; last, with sums in the declared one too.
    fn candidates(&self, inputs: &Inputs, declared: Format) -> Vec<Recipe> {
        const NUMPY: &str = "halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))";
        let graph = self.as_written(inputs);
        if let Some((operation, _)) = graph.as_elementwise() {
            return super::elementwise::candidates(inputs, declared, operation);
        }
        let has = |is: fn(&Primitive) -> bool| graph.sites().any(|(_, primitive)| is(primitive));
        let numpy = has(|it| matches!(it, Primitive::Sum(..)))
            .then(|| NUMPY.parse().expect("it is well formed"));
        let narrow = Some(declared).filter(|&declared| declared != declared.accumulator());
        let wide = has(|it| matches!(it, Primitive::Scan(..))).then_some(Format::F64);
        let mut formats = vec![
            (None, None),
            (narrow, None),
            (None, narrow.filter(|_| has(Primitive::sums))),
            (None, wide),
        ];
        formats.dedup();
        let mut orders = vec![None, numpy];
        orders.dedup();
        let others = formulas(&graph)
            .into_iter()
            .skip(1)
            .filter(|name| !["online", "welford"].contains(name));
        let formulas: Vec<Option<String>> =
            [None].into_iter().chain(others.map(|name| Some(name.into()))).collect();
        let mut recipes = Vec::new();
        for (intermediate, accumulate) in formats {
            for formula in &formulas {
                recipes.extend(orders.iter().map(|order| Recipe {
                    formula: formula.clone(),
                    order: order.clone(),
                    intermediate,
                    accumulate,
                    ..Recipe::default()
                }));
            }
        }
        recipes
    }
}
