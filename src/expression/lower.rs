//! From the text of an expression and its inputs to a graph.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::exact::wide::{Double, Wide};
use crate::number::Format;
use crate::tensor::Tensor;
use crate::{bail, error};

use super::builder::{Builder, position, stepping};
use super::definition::{Alternative, Arguments, Body, Definition, Meaning, parsed};
use super::graph::{Graph, GraphSource, NodeId, NumberClass, Primitive};
use super::syntax::{Program, Syntax, Term};
use super::value::Value;

/// The most steps in an expression as written.
const MOST_STEPS: usize = 100_000;
/// The most items in a list, counting those of the lists within it.
const MOST_ITEMS: usize = 1000;

/// Every function, by name.
pub type FunctionTable = &'static FxHashMap<&'static str, &'static Definition>;

/// Which bodies are lowered.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// Each definition's own.
    AsWritten,
    /// Those that suit a reference: the pruned ones, and if true the conditioned ones too.
    Reference(bool),
    /// The formula with this name wherever there is one, with its tile size.
    Formula(&'a str, Option<usize>),
    /// One alternative of a definition, in one step or in all, with its value of `n`.
    Alternative(&'static Definition, &'static Alternative, Option<usize>, i64),
}

/// The names that a text can use.
struct Scope<'a> {
    program: &'a Program,
    variables: FxHashMap<&'a str, Value>,
    /// Whether errors show their place, as they do in a user's own text.
    shows_places: bool,
    label: Option<&'a str>,
}

/// The value of a name that is built in.
pub fn constant(name: &str) -> Option<Value> {
    Some(match name {
        "None" => Value::None,
        "Ellipsis" => Value::Ellipsis,
        "True" | "False" => (name == "True").into(),
        "inf" => f64::INFINITY.into(),
        "nan" => f64::NAN.into(),
        "pi" => Value::Number(Double::PI, NumberClass::Real, None),
        _ => return None,
    })
}

/// Names with their values, which every definition can read.
pub type Settings = &'static [(&'static str, &'static str)];

/// What a text is lowered over.
pub struct Bindings<'a> {
    /// Tensors by name, and whether each is an operand, which a recipe may round.
    pub inputs: Vec<(&'a str, &'a Tensor, bool)>,
    /// Other values by name.
    pub values: Vec<(&'a str, Value)>,
    /// The format that the inputs declare.
    pub declared: Format,
    /// What to do where a definition leaves something open.
    pub settings: Settings,
    /// Whether the text is the user's own, so that an error should show its place.
    pub is_users: bool,
}

/// The graph of a program.
pub fn lower(
    program: &Program,
    bindings: Bindings,
    library: FunctionTable,
    choice: Choice,
) -> Result<Graph> {
    let source = GraphSource::default();
    let mut builder = Builder {
        nodes: Vec::new(),
        source,
        library,
        choice,
        declared: bindings.declared,
        settings: bindings.settings,
        depth: 0,
        is_wide: false,
        is_exact: false,
    };
    let variables = bindings.values.into_iter().collect();
    let mut scope = Scope { program, variables, shows_places: bindings.is_users, label: None };
    for (name, tensor, is_operand) in bindings.inputs {
        let first = builder.source.sites.len();
        scope.variables.insert(name, builder.given(tensor)?);
        for site in &mut builder.source.sites[first..] {
            (site.text, site.is_written) = (name.into(), is_operand);
        }
    }
    let mut result = builder.statements(&mut scope)?;
    if let Value::Complex(parts) = result {
        builder.source.is_complex = true;
        result = builder.call("stack", &[Value::List(parts.to_vec()), (-1i64).into()])?;
        // A move has no value of its own for a diagnosis to round or to scale.
        result = builder.call("_keep", &[result])?;
    }
    let last = &program.statements[program.statements.len() - 1].value;
    let root = builder.node(&result, true).map_err(|error| scope.placed(last, error))?;
    if builder.class(&Value::Tensor(root)) != NumberClass::Real {
        let error = error!("the result is not floating point").help("multiply it by 1.0");
        return Err(scope.placed(last, error));
    }
    Ok(Graph { nodes: builder.nodes, source: Arc::new(builder.source) }.ending_at(root))
}

impl Scope<'_> {
    fn placed(&self, term: &Term, error: Error) -> Error {
        match self.shows_places {
            true => Error { key: vec!["op".into()], ..self.program.pointing(&term.span, error) },
            false => error,
        }
    }

    /// A term's text, on one line and cut short.
    fn quote(&self, term: &Term) -> String {
        const LONGEST: usize = 48;
        let text = &self.program.text[term.span.clone()];
        let shown = text[..text.floor_char_boundary(LONGEST)].replace('\n', " ");
        if text.len() > LONGEST { shown + "..." } else { shown }
    }
}

impl Builder<'_> {
    fn statements<'a>(&mut self, scope: &mut Scope<'a>) -> Result<Value> {
        let mut last = Value::None;
        for statement in &scope.program.statements {
            scope.label = statement.label.as_deref();
            let first = self.nodes.len();
            last = self.term(scope, &statement.value)?;
            if let Some(name) = &statement.name {
                if let Value::Number(_, _, own) = &mut last {
                    *own = Some(name.clone());
                } else if self.depth > 0 {
                    self.rename(&last, first, || name.clone());
                }
                scope.variables.insert(name, last.clone());
            }
        }
        Ok(last)
    }

    /// The nodes from `first` on that compute a value, looking through moves.
    fn computing(&self, value: &Value, first: NodeId) -> Vec<NodeId> {
        let parts = if let Value::Complex(parts) = value {
            &parts[..]
        } else {
            std::slice::from_ref(value)
        };
        let id = |part: &Value| if let Value::Tensor(id) = part { Some(*id) } else { None };
        let (mut open, mut found): (Vec<NodeId>, _) =
            (parts.iter().filter_map(id).collect(), Vec::new());
        while let Some(id) = open.pop() {
            match self.nodes[id].primitive {
                _ if id < first => {}
                Primitive::Move(_) => open.extend(&self.nodes[id].arguments),
                Primitive::Given(_) | Primitive::Constant(_) => {}
                _ => found.push(id),
            }
        }
        found
    }

    fn rename(&mut self, value: &Value, first: NodeId, text: impl Fn() -> String) {
        for id in self.computing(value, first) {
            self.source.sites[id].text = text();
        }
    }

    fn term(&mut self, scope: &Scope, term: &Term) -> Result<Value> {
        let parts = &term.parts;
        match &term.syntax {
            Syntax::Conditional => {
                let holds = self
                    .term(scope, &parts[1])?
                    .is_true()
                    .map_err(|error| scope.placed(&parts[1], error))?;
                return self.term(scope, &parts[if holds { 0 } else { 2 }]);
            }
            Syntax::Keyword(_) => return self.term(scope, &parts[0]),
            Syntax::Call(name) if name == "_wide" && self.depth > 0 => {
                return self.wide(|this| this.term(scope, &parts[0]));
            }
            Syntax::Call(name) if name == "_exactly" && self.depth > 0 => {
                let before = std::mem::replace(&mut self.is_exact, true);
                let value = self.term(scope, &parts[0]);
                self.is_exact = before;
                return value;
            }
            _ => {}
        }
        let mut values = Vec::with_capacity(parts.len());
        for part in parts {
            values.push(self.term(scope, part)?);
        }
        self.combined(scope, term, values).map_err(|error| scope.placed(term, error))
    }

    /// The value of a term, given those of its parts.
    #[inline(never)]
    fn combined(&mut self, scope: &Scope, term: &Term, values: Vec<Value>) -> Result<Value> {
        match &term.syntax {
            Syntax::Number(x, is_whole) => Ok(Value::Number(
                Double::of(*x),
                if *is_whole { NumberClass::Integer } else { NumberClass::Real },
                None,
            )),
            Syntax::Text(text) => Ok(Value::Text(text.clone())),
            Syntax::Name(name) => {
                (scope.variables.get(name.as_str()).cloned().or_else(|| constant(name)))
                    .ok_or_else(|| error!("`{name}` has no value"))
            }
            // Lists of lists of variables could otherwise double with each statement.
            Syntax::List if values.iter().map(Value::leaves).sum::<usize>() > MOST_ITEMS => {
                Err(error!("a list has at most {MOST_ITEMS} items in all"))
            }
            Syntax::List => Ok(Value::List(values)),
            Syntax::Slice => {
                let bound = |at: usize| values[at].given().map(Value::integer).transpose();
                Ok(Value::Slice([bound(0)?, bound(1)?, bound(2)?]))
            }
            Syntax::Index => match (&values[0], &values[1..]) {
                (Value::List(items), [Value::Slice(bounds)]) => {
                    let ([start, step], count) = stepping(*bounds, items.len())?;
                    Ok(Value::List(
                        (0..count as i64)
                            .map(|at| items[(start + at * step) as usize].clone())
                            .collect(),
                    ))
                }
                (Value::List(items), [at]) => Ok(items[position(at, items.len())?].clone()),
                (x, subscripts) => self.subscript(x, subscripts),
            },
            Syntax::Attribute(name) => match (name.as_str(), self.shape(&values[0])?) {
                ("T", _) => self.call("transpose", &values),
                ("mT", _) => {
                    self.call("swapaxes", &[values[0].clone(), (-1i64).into(), (-2i64).into()])
                }
                ("real" | "imag", _) => self.call(name, &values),
                ("shape", shape) => Ok(shape[..].into()),
                ("ndim", shape) => Ok((shape.len() as i64).into()),
                ("size", shape) => Ok((shape.iter().product::<usize>() as i64).into()),
                _ => Err(Error::unknown(
                    "attribute",
                    name,
                    ["T", "mT", "real", "imag", "shape", "ndim", "size"],
                )),
            },
            Syntax::Call(name) => self.written_call(scope, term, name, values),
            Syntax::Conditional | Syntax::Keyword(_) => {
                unreachable!("their parts are not all lowered")
            }
        }
    }

    fn written_call(
        &mut self,
        scope: &Scope,
        term: &Term,
        name: &str,
        values: Vec<Value>,
    ) -> Result<Value> {
        let is_open = |name: &&str| self.depth > 0 || !name.starts_with('_');
        let Some(&definition) = self.library.get(name).filter(|_| is_open(&name)) else {
            let mut known: Vec<&str> = self.library.keys().copied().filter(is_open).collect();
            known.sort_unstable();
            return Err(Error::unknown("function", name, known));
        };
        let keyword = |part| match part {
            &Term { syntax: Syntax::Keyword(ref name), .. } => Some(name.as_str()),
            _ => None,
        };
        let first = self.nodes.len();
        let value = self.apply(definition, term.parts.iter().map(keyword).zip(values).collect())?;
        self.rename(&value, first, || scope.quote(term));
        let results = if self.depth == 0 { self.computing(&value, first) } else { Vec::new() };
        results.iter().for_each(|&id| self.source.sites[id].is_written = true);
        if !results.is_empty() {
            let label = scope.label.map_or(String::new(), |label| format!(", {label}"));
            self.source.steps.push(format!("`{}`{label}", scope.quote(term)));
        }
        if self.source.steps.len() > MOST_STEPS {
            bail!("an expression has at most {MOST_STEPS} steps");
        }
        Ok(value)
    }

    /// Calls a function of the library with positional arguments.
    pub fn call(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        self.apply(
            self.library[name],
            arguments.iter().map(|value| (None, value.clone())).collect(),
        )
    }

    /// The format that the inputs declare.
    pub fn declared(&self) -> Format {
        self.declared
    }

    /// The value of a setting, if it was given.
    pub fn setting(&self, name: &str) -> Option<&'static str> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1)
    }

    /// Builds nodes that stay in the accumulator's format under a recipe.
    pub fn wide(&mut self, build: impl FnOnce(&mut Self) -> Result<Value>) -> Result<Value> {
        let before = std::mem::replace(&mut self.is_wide, true);
        let value = build(self);
        self.is_wide = before;
        value
    }

    /// The size of a tile under the recipe in hand.
    pub fn tile(&self) -> usize {
        /// What FlashAttention's kernels mostly use.
        const USUAL: usize = 64;
        if let Choice::Formula(_, Some(tile)) = self.choice { tile } else { USUAL }
    }

    fn apply(
        &mut self,
        definition: &'static Definition,
        given: Vec<(Option<&str>, Value)>,
    ) -> Result<Value> {
        self.depth += 1;
        let mut arguments = self.bind(definition, given)?;
        let definition = self.complex_rule(definition, &arguments).unwrap_or(definition);
        let (step, choice) = (self.source.steps.len(), self.choice);
        let is_listed = |call: &(usize, &Definition)| call.1.signature == definition.signature;
        let has_choices =
            definition.formulas().next().is_some() || !definition.alternatives.is_empty();
        if has_choices
            && !self.source.calls.iter().rev().take_while(|call| call.0 == step).any(is_listed)
        {
            self.source.calls.push((step, definition));
        }
        let chosen = match choice {
            Choice::Formula(name, _) => {
                definition.alternatives.iter().find(|it| it.formula() == Some(name))
            }
            Choice::Reference(is_strict) => definition.alternatives.iter().find(|it| {
                it.meaning == Meaning::Pruned || is_strict && it.meaning == Meaning::Conditioned
            }),
            Choice::Alternative(of, alternative, at, n)
                if is_listed(&(step, of)) && at.is_none_or(|at| at == step) =>
            {
                arguments.0.push(("n", n.into()));
                // It may call the definition itself.
                self.choice = Choice::AsWritten;
                Some(alternative)
            }
            _ => None,
        };
        let value = match chosen.map_or(definition.body, |alternative| alternative.body) {
            Body::Native(build) => build(self, &arguments)?,
            Body::Text(text) => {
                let variables = arguments.0.into_iter().collect();
                let mut scope =
                    Scope { program: parsed(text), variables, shows_places: false, label: None };
                let value = self.statements(&mut scope)?;
                if let Some(alternative) = chosen {
                    let fill = |text: String, (name, value): (&&str, &Value)| {
                        text.replace(&format!("{{{name}}}"), value.to_string().trim_matches('"'))
                    };
                    let words = [alternative.summary, alternative.next_step];
                    self.source.chosen =
                        Some(words.map(|text| scope.variables.iter().fold(text.into(), fill)));
                }
                value
            }
        };
        (self.choice, self.depth) = (choice, self.depth - 1);
        Ok(value)
    }

    /// Gives each of a definition's parameters its argument or its default.
    fn bind(
        &mut self,
        definition: &Definition,
        mut given: Vec<(Option<&str>, Value)>,
    ) -> Result<Arguments> {
        let usage = |error: Error| error.help(format!("it is {}", definition.signature));
        let mut bound = Vec::new();
        for (name, default) in definition.parameters() {
            let is_meant = |own: &str| own == name || ALIASES.contains(&(own, name));
            let found = match given.first() {
                Some((None, _)) => Some(0),
                _ => given.iter().position(|(own, _)| own.is_some_and(is_meant)),
            };
            let mut value = match (found, default) {
                (Some(at), _) => given.remove(at).1,
                (None, Some(default)) => {
                    let program = parsed(definition.signature);
                    self.term(
                        &Scope {
                            program,
                            variables: FxHashMap::default(),
                            shows_places: false,
                            label: None,
                        },
                        default,
                    )?
                }
                (None, None) => return Err(usage(error!("{} needs `{name}`", definition.name()))),
            };
            if let Value::Number(_, _, own @ None) = &mut value
                && name.len() > 1
                && !name.starts_with('_')
            {
                *own = Some(name.into());
            }
            bound.push((name, value));
        }
        match given.first() {
            Some((Some(name), _)) => Err(usage(error!(
                "{} has no argument `{name}`, or has it twice",
                definition.name()
            ))),
            Some(_) => Err(usage(error!("{} is given too many arguments", definition.name()))),
            None => Ok(Arguments(bound)),
        }
    }
}

/// Other libraries' names for parameters, and ours.
pub const ALIASES: &[(&str, &str)] = &[
    ("dim", "axis"),
    ("axes", "axis"),
    ("keepdim", "keepdims"),
    ("ddof", "correction"),
    ("epsilon", "eps"),
    ("is_causal", "causal"),
    ("kernel_size", "kernel"),
];
