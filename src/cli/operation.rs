//! The arguments that name an operation and its input files, shared by `exact` and `judge`.

use clap::{Arg, ArgMatches, Command};
use indexmap::IndexMap;

use crate::error;
use crate::error::{Error, Result};
use crate::files::{self, ReadOptions};
use crate::number::Format;
use crate::op::{Inputs, Op, OperationKind, Role};
use crate::tensor::{Tensor, shape_text};

use super::mistakes;
use super::output::warn;

/// An operation and its input files.
#[derive(clap::Args)]
pub struct OperationArgs {
    #[arg(help = operations(), allow_hyphen_values = true)]
    pub op: String,
    /// Its inputs in that order, each FILE or FILE:NAME; or NAME=FILE to pass over optional ones
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<String>,
    /// The format that was computed in, where the files were widened for saving
    #[arg(long, value_name = "T")]
    pub dtype: Option<Format>,
    /// The format that the result is meant to have, if not that one
    #[arg(long, value_name = "T")]
    pub output: Option<Format>,
    #[command(flatten)]
    parameters: ParameterFlags,
    #[command(flatten)]
    pub reading: ReadOptions,
}

fn operations() -> String {
    let usages: Vec<_> =
        OperationKind::all().map(|kind| format!("{} {}", kind.name, kind.usage())).collect();
    format!("An expression such as 'silu(g) * u', or one of: {}", usages.join("; "))
}

impl OperationArgs {
    /// A guard over its input files. An argument with `=` may be a path or `NAME=FILE`.
    pub fn guard(&self) -> files::Guard {
        let mut guard = files::Guard::default();
        for argument in &self.inputs {
            guard.protect_tensors(argument);
            argument.split_once('=').inspect(|(_, file)| guard.protect_tensors(file));
        }
        guard
    }

    /// The operation and its inputs, whose shapes it has accepted.
    pub fn load(&self) -> Result<(Op, Inputs)> {
        let kind = mistakes::operation(&self.op)?;
        let op = self.parameters.apply(&kind)?;
        let usage = || format!("{} takes {}", kind.title(), kind.usage());
        let mut given = vec![None; kind.inputs.len()];
        for (position, argument) in self.inputs.iter().enumerate() {
            let named = argument
                .split_once('=')
                .filter(|_| !std::path::Path::new(files::split(argument).0).exists());
            if let Some((name, _)) =
                named.filter(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || c == '_'))
                && kind.inputs.iter().all(|input| input.name != name)
            {
                return Err(error!("there is no input `{name}`").help(usage()));
            }
            let named = named.and_then(|(name, file)| {
                Some((kind.inputs.iter().position(|input| input.name == name)?, file))
            });
            let (position, file) = named.unwrap_or((position, argument));
            match given.get_mut(position) {
                Some(slot @ None) => *slot = Some(file),
                _ => return Err(error!("`{argument}` is one input too many").help(usage())),
            }
        }
        let mut inputs = Inputs::default();
        for (input, file) in kind.inputs.iter().zip(given) {
            match file {
                Some(file) => inputs.0.push((*input, self.read(file, input.role)?)),
                None if input.optional => {}
                None => return Err(error!("the input {} is missing", input.name).help(usage())),
            }
        }
        let op = op.taking(inputs.tensors());
        op.outputs(&inputs).map_err(|error| with_swap_advice(error, &op, &inputs))?;
        let is_scaled = self.parameters.0.contains_key("beta") && op.parameters["beta"] != 0.0;
        if is_scaled && kind.name == "matmul" && inputs.get("c").is_none() {
            warn("warning: --beta has no effect, since it scales the input c and none was given");
        }
        Ok((op, inputs))
    }

    /// The shape of the result along each axis, if there is a choice of axis and none was made.
    pub fn shapes_by_axis(&self, op: &Op, inputs: &Inputs) -> Option<String> {
        let shape = |op: &Op| Some(op.outputs(inputs).ok()?[0].value_shape().to_vec());
        let along = |axis: usize| {
            let mut parameters = self.parameters.clone();
            if parameters.0.insert("axis".into(), (axis as i64).into()).is_some() {
                return None;
            }
            let other = shape(&parameters.apply(&op.kind).ok()?.taking(inputs.tensors()))
                .filter(|it| Some(it) != shape(op).as_ref())?;
            Some(format!("--axis {axis} gives {}", shape_text(&other)))
        };
        let shapes: Vec<_> = (0..inputs.0.first()?.1.shape().len()).filter_map(along).collect();
        (!shapes.is_empty()).then(|| shapes.join("; "))
    }

    /// Reads an input. `--dtype` may undo a widening, but never rounds.
    fn read(&self, file: &str, role: Role) -> Result<Tensor> {
        let tensor = files::read(file, &self.reading)?;
        let Some(format) = self.dtype.filter(|_| role.rounds(&tensor)) else { return Ok(tensor) };
        let help = "--dtype never rounds: give the inputs as the computation received them";
        tensor.declared_as(format).map_err(|error| error.about(file).help(help))
    }
}

/// Says so if the first two inputs would fit the other way round.
fn with_swap_advice(error: Error, op: &Op, inputs: &Inputs) -> Error {
    if op.kind.is_expression() {
        return error;
    }
    let mut swapped = inputs.clone();
    let [(_, first), (_, second), ..] = &mut swapped.0[..] else { return error };
    std::mem::swap(first, second);
    if op.outputs(&swapped).is_err() {
        return error;
    }
    let remedy = error.help.as_ref().filter(|help| help.contains("would fit"));
    let other = remedy.map(|help| format!("; or {help}")).unwrap_or_default();
    error.help(format!("the first two inputs would fit in the other order{other}"))
}

/// Every operation's parameters, as flags made from their schemas.
#[derive(Clone, Default)]
struct ParameterFlags(toml::Table);

impl ParameterFlags {
    /// The operation with these parameters.
    fn apply(&self, kind: &std::sync::Arc<OperationKind>) -> Result<Op> {
        let known = kind.parameters();
        if let Some(key) = self.0.keys().find(|key| !known.contains_key(*key)) {
            let flags: Vec<_> = known.keys().map(|key| format!("--{}", flag(key))).collect();
            let help = if flags.is_empty() {
                "it has no parameters".into()
            } else {
                format!("it has {}", flags.join(", "))
            };
            return Err(error!("{} has no parameter --{}", kind.title(), flag(key)).help(help));
        }
        kind.with(self.0.clone()).map_err(|error: Error| {
            match (error.key.first(), error.message.split('`').nth(1)) {
                (Some(key), _) => error.clone().about(format!("--{}", flag(key))),
                (None, Some(key)) if error.message.starts_with("missing") => {
                    error!("{} needs --{}", kind.name, flag(key))
                }
                _ => error,
            }
        })
    }
}

fn flag(key: &str) -> String {
    key.replace('_', "-")
}

/// Each parameter's schema and the operations that have it.
static PARAMETERS: std::sync::LazyLock<IndexMap<String, (serde_json::Value, Vec<&str>)>> =
    std::sync::LazyLock::new(|| {
        let mut all = IndexMap::new();
        for kind in OperationKind::all() {
            for (key, schema) in kind.parameters() {
                all.entry(key).or_insert((schema, Vec::new())).1.push(&*kind.name);
            }
        }
        all
    });

/// A flag's text as the TOML value that it spells, with commas making a list.
fn value(text: &str) -> toml::Value {
    match text.split_once(',') {
        Some(_) => {
            toml::Value::Array(text.split(',').filter(|item| !item.is_empty()).map(value).collect())
        }
        None => text
            .parse()
            .or_else(|_| text.parse::<f64>().map(toml::Value::Float))
            .unwrap_or_else(|_| text.into()),
    }
}

impl clap::FromArgMatches for ParameterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> std::result::Result<Self, clap::Error> {
        let given = |key: &String| Some((key.clone(), value(matches.get_one::<String>(key)?)));
        Ok(Self(PARAMETERS.keys().filter_map(given).collect()))
    }

    fn update_from_arg_matches(
        &mut self,
        matches: &ArgMatches,
    ) -> std::result::Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl clap::Args for ParameterFlags {
    fn augment_args(command: Command) -> Command {
        command.args(PARAMETERS.iter().map(|(key, (schema, operations))| {
            let help = format!(
                "{} ({})",
                schema["description"].as_str().unwrap_or_default(),
                operations.join(", ")
            );
            let arg =
                Arg::new(key).long(flag(key)).help(help).help_heading("Parameters of operations");
            if schema["type"] == "boolean" {
                arg.value_name("BOOL")
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true")
            } else {
                arg.value_name("VALUE").allow_hyphen_values(true)
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
