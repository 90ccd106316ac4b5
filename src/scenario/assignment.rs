//! Dotted keys, and putting values where they point.

use std::str::FromStr;

use toml::{Table, Value};

use crate::error;
use crate::error::{Error, Result};

/// The keys and list positions that lead to one value, outermost first.
pub type KeyPath = Vec<String>;

/// As deep as TOML may nest, which is enough to reach one element of a literal with every axis.
const MAX_PARTS: usize = 80;

/// `KEY=VALUE`, where the value is TOML or else plain text.
#[derive(Debug, Clone, PartialEq)]
pub struct Assignment {
    /// The dotted key.
    pub key: String,
    /// Its new value.
    pub value: Value,
    /// As it was typed.
    pub text: String,
}

impl FromStr for Assignment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text
            .split_once('=')
            .filter(|(key, _)| !segments(key).is_empty())
            .ok_or_else(|| error!("write KEY=VALUE, as in inputs.b.density=0.1"))?;
        let value = value.trim().parse().unwrap_or_else(|_| Value::String(value.into()));
        Ok(Self { key: key.trim().into(), value, text: text.into() })
    }
}

/// Splits `a."b.c".d[0]` into `a`, `b.c`, `d` and `0`.
pub fn segments(key: &str) -> KeyPath {
    let stretches = key.split('"').enumerate();
    let parts = stretches.flat_map(|(position, stretch)| {
        let is_quoted = position % 2 == 1;
        stretch.split(move |c| !is_quoted && ".[]".contains(c))
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(String::from).collect()
}

/// The values of a scenario that a key stands for: several, if it has `*` for a name.
pub fn resolve(scenario: &Table, key: &str) -> Result<Vec<KeyPath>> {
    let parts = segments(key);
    let (group, rest) = match &parts[..] {
        [] => return Err(error!("a key is empty")),
        _ if parts.len() > MAX_PARTS => return Err(error!("a key has at most {MAX_PARTS} parts")),
        [name] if !scenario.contains_key(name) && is_size(scenario, name) => {
            return Ok(vec![vec!["sizes".into(), name.clone()]]);
        }
        [group, rest @ ..] if (group == "inputs" || group == "variants") && !rest.is_empty() => {
            (group, rest)
        }
        _ => return Ok(vec![parts]),
    };
    let names = || scenario.get(group).and_then(Value::as_table).into_iter().flat_map(Table::keys);
    let under = |name: &String, rest: &[String]| [&[group.clone(), name.clone()], rest].concat();
    // A variant's name may have dots of its own.
    let named = (1..=rest.len()).rev().find_map(|taken| {
        let name = names().find(|name| **name == rest[..taken].join("."))?;
        Some(under(name, &rest[taken..]))
    });
    match (named, rest) {
        (Some(path), _) => Ok(vec![path]),
        (None, [all, rest @ ..]) if all == "*" && names().next().is_some() => {
            Ok(names().map(|name| under(name, rest)).collect())
        }
        // Only a whole table adds one, so that a misspelt name cannot.
        (None, [_]) => Ok(vec![parts.clone()]),
        (None, _) => {
            Err(Error::unknown(group.trim_end_matches('s'), &rest[0], names().map(String::as_str)))
        }
    }
}

/// Whether some input's shape has a length of this name.
fn is_size(scenario: &Table, name: &str) -> bool {
    let inputs = scenario.get("inputs").and_then(Value::as_table).into_iter().flatten();
    let mut lengths = inputs.filter_map(|(_, input)| input.get("shape")?.as_array()).flatten();
    lengths.any(|length| length.as_str() == Some(name))
}

/// Puts `value` at `path`, making the tables that lead to it. The error's key is the path.
pub fn assign(scenario: &mut Table, path: &KeyPath, value: &Value) -> Result<()> {
    let empty = || Value::Table(Table::new());
    let refuse = |error: Error| Error { key: path.clone(), ..error };
    let mut place = scenario.entry(&path[0]).or_insert_with(empty);
    for (depth, part) in path.iter().enumerate().skip(1) {
        let parent = || path[..depth].join(".");
        place = match place {
            Value::Table(table) => table.entry(part).or_insert_with(empty),
            Value::Array(items) => {
                let length = items.len();
                part.parse().ok().and_then(|at: usize| items.get_mut(at)).ok_or_else(|| {
                    let error = error!("`{}` has no item `{part}`", parent());
                    refuse(error.help(format!("it has {length}, counted from 0")))
                })?
            }
            _ => return Err(refuse(error!("`{}` is one value, so it has no `{part}`", parent()))),
        };
    }
    *place = value.clone();
    Ok(())
}
