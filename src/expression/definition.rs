//! Functions of the language, with the other ways in which they are computed and miscomputed.

use std::ops::Index;
use std::sync::{LazyLock, RwLock};

use rustc_hash::FxHashMap;

use crate::error::Result;

use super::builder::Builder;
use super::syntax::{Program, Syntax, Term};
use super::value::Value;

/// A function. One whose name begins with `_` serves only other definitions.
#[derive(Clone, Copy)]
pub struct Definition {
    /// Its name and parameters with their defaults, as a call: `softmax(x, axis=-1)`.
    pub signature: &'static str,
    /// What it computes.
    pub body: Body,
    /// What a recipe's `formula` calls that body, if there is a choice.
    pub formula: &'static str,
    /// What else may have been computed in its place.
    pub alternatives: &'static [Alternative],
}

/// A computation over a definition's parameters.
#[derive(Clone, Copy)]
pub enum Body {
    /// Statements in the language itself.
    Text(&'static str),
    /// Code that builds nodes.
    Native(fn(&mut Builder, &Arguments) -> Result<Value>),
}

/// Another body for a definition. It applies wherever it can be lowered, and may call the
/// definition itself.
#[derive(Clone, Copy)]
pub struct Alternative {
    /// What it means if a result came from it.
    pub meaning: Meaning,
    /// What it computes.
    pub body: Body,
    /// The mechanism, in a phrase. `{name}` stands for a variable of the body.
    pub summary: &'static str,
    /// What to do about it.
    pub next_step: &'static str,
    /// The values of the body's variable `n` to try.
    pub cases: &'static [i64],
}

/// The kinds of alternative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// The same function with other rounding errors, under its name for recipes.
    Formula(&'static str),
    /// A formula that errs as the usual one does, so that only a replay can show it.
    Schedule(&'static str),
    /// The same function written so that less cancels, for a reference that is proven.
    Conditioned,
    /// The same values and errors with less work, for any reference.
    Pruned,
    /// Another answer where libraries disagree.
    Convention,
    /// NaN for the elements that have no meaningful value at all.
    Undefined,
    /// A usual mistake.
    Mistake,
    /// The value before quantising, which measures the loss from that.
    Unquantised,
}

/// The values of a definition's parameters.
pub struct Arguments(pub(super) Vec<(&'static str, Value)>);

impl Index<&str> for Arguments {
    type Output = Value;

    fn index(&self, name: &str) -> &Value {
        &self.0.iter().find(|(own, _)| *own == name).expect("the signature has the parameter").1
    }
}

/// One of this program's own texts, which is parsed once.
pub(super) fn parsed(text: &'static str) -> &'static Program {
    type Cache = RwLock<FxHashMap<(usize, usize), &'static Program>>;
    static PARSED: LazyLock<Cache> = LazyLock::new(Cache::default);
    let key = (text.as_ptr().addr(), text.len());
    if let Some(program) = PARSED.read().expect("no holder panics").get(&key) {
        return program;
    }
    let program = Program::parse(text).expect("definitions are well formed");
    PARSED
        .write()
        .expect("no holder panics")
        .entry(key)
        .or_insert_with(|| Box::leak(Box::new(program)))
}

impl Definition {
    /// A function written in the language.
    pub const fn new(signature: &'static str, body: &'static str) -> Self {
        Self { signature, body: Body::Text(body), formula: "", alternatives: &[] }
    }

    /// A function that builds its nodes in code.
    pub const fn native(
        signature: &'static str,
        body: fn(&mut Builder, &Arguments) -> Result<Value>,
    ) -> Self {
        Self { body: Body::Native(body), ..Self::new(signature, "") }
    }

    /// The same, with a name for its own formula.
    pub const fn called(self, formula: &'static str) -> Self {
        Self { formula, ..self }
    }

    /// The same, with alternatives.
    pub const fn or(self, alternatives: &'static [Alternative]) -> Self {
        Self { alternatives, ..self }
    }

    /// The name that it is called by.
    pub fn name(&self) -> &'static str {
        self.signature.split_once('(').map_or(self.signature, |(name, _)| name)
    }

    /// Each parameter, with its default if it has one.
    pub fn parameters(
        &self,
    ) -> impl Iterator<Item = (&'static str, Option<&'static Term>)> + use<> {
        parsed(self.signature).statements[0].value.parts.iter().map(|part| match &part.syntax {
            Syntax::Name(name) => (name.as_str(), None),
            Syntax::Keyword(name) => (name.as_str(), Some(&part.parts[0])),
            _ => unreachable!("a signature has only names"),
        })
    }

    /// The names that a recipe's `formula` may give, the usual one first.
    pub fn formulas(&self) -> impl Iterator<Item = &'static str> + use<> {
        let named = self.alternatives.iter().filter_map(Alternative::formula);
        [self.formula].into_iter().filter(|name| !name.is_empty()).chain(named)
    }
}

impl Alternative {
    /// An alternative written in the language.
    pub const fn new(
        meaning: Meaning,
        body: &'static str,
        summary: &'static str,
        next_step: &'static str,
    ) -> Self {
        Self { meaning, body: Body::Text(body), summary, next_step, cases: &[0] }
    }

    /// A usual mistake.
    pub const fn mistake(
        body: &'static str,
        summary: &'static str,
        next_step: &'static str,
    ) -> Self {
        Self::new(Meaning::Mistake, body, summary, next_step)
    }

    /// A formula that only recipes name.
    pub const fn schedule(name: &'static str, body: Body) -> Self {
        Self { body, ..Self::new(Meaning::Schedule(name), "", "", "") }
    }

    /// The same, for each of these values of `n`.
    pub const fn over(self, cases: &'static [i64]) -> Self {
        Self { cases, ..self }
    }

    /// Its name in recipes, if it has one.
    pub fn formula(&self) -> Option<&'static str> {
        match self.meaning {
            Meaning::Formula(name) | Meaning::Schedule(name) => Some(name),
            _ => None,
        }
    }
}
