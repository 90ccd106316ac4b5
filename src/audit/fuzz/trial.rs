//! One set of inputs, in a few words that are enough to draw it again.

use std::fmt;

use clap::ValueEnum;
use indexmap::IndexMap;

use crate::error;
use crate::error::{Error, Result};

use super::{Filling, Space, Strides};

/// Written as `m=1,k=17,values=offset+normal,layouts=transposed,seed=3`. A list has one item for
/// each input, or one for all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FuzzTrial {
    /// The length of each named size.
    pub sizes: IndexMap<String, usize>,
    /// What each input holds.
    pub values: Vec<Filling>,
    /// How each input lies in memory.
    pub layouts: Vec<Strides>,
    /// The seed of the values.
    pub seed: u64,
}

impl FuzzTrial {
    /// The words that no size may be called.
    pub(super) const KEYS: [&str; 3] = ["values", "layouts", "seed"];

    /// Reads a trial of this space.
    pub(super) fn parse(text: &str, space: &Space) -> Result<Self> {
        let count = space.inputs.len();
        let mut trial = Self {
            sizes: IndexMap::new(),
            values: vec![Filling::default(); count],
            layouts: vec![Strides::default(); count],
            seed: 0,
        };
        for part in text.split(',').map(str::trim) {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let malformed = |_| error!("`{part}` should be {key}=NUMBER");
            match key {
                "values" => trial.values = list(key, value, count)?,
                "layouts" => trial.layouts = list(key, value, count)?,
                "seed" => trial.seed = value.parse().map_err(malformed)?,
                _ if space.sizes.contains_key(key) => {
                    trial.sizes.insert(key.into(), value.parse().map_err(malformed)?);
                }
                _ => {
                    let known = space.sizes.keys().map(String::as_str).chain(Self::KEYS);
                    return Err(Error::unknown("size", key, known));
                }
            }
        }
        match space.sizes.keys().find(|name| !trial.sizes.contains_key(*name)) {
            Some(name) => Err(error!("the size `{name}` has no value")),
            None => Ok(trial),
        }
    }

    /// The same kind of inputs with other values. Turns never meet the seeds of a plan.
    pub(super) fn reseeded(&self, turn: u64) -> Self {
        Self { seed: self.seed.wrapping_add(turn << 48), ..self.clone() }
    }

    /// Other values in the same places, to give a kernel first so that a stale result shows.
    pub fn decoy(&self) -> Self {
        Self { seed: !self.seed, ..self.clone() }
    }
}

fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().expect("none is hidden").get_name().into()
}

fn list<T: ValueEnum>(key: &str, text: &str, count: usize) -> Result<Vec<T>> {
    let known: Vec<_> = T::value_variants().iter().map(name).collect();
    let item = |word| {
        T::from_str(word, false)
            .map_err(|_| Error::unknown(key, word, known.iter().map(String::as_str)))
    };
    match text.split('+').map(item).collect::<Result<Vec<T>>>()? {
        items if items.len() == 1 => Ok(vec![items[0].clone(); count]),
        items if items.len() == count => Ok(items),
        items => Err(error!("{key} lists {} items for {count} inputs", items.len())),
    }
}

/// `KEY=LIST,`, or nothing if every item is the default.
fn written<T: ValueEnum + Default + PartialEq>(key: &str, items: &[T]) -> String {
    match items.iter().all(|item| *item == items[0]) {
        true if items.first().is_none_or(|item| *item == T::default()) => String::new(),
        true => format!("{key}={},", name(&items[0])),
        false => format!("{key}={},", items.iter().map(name).collect::<Vec<_>>().join("+")),
    }
}

impl fmt::Display for FuzzTrial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sizes.iter().try_for_each(|(name, length)| write!(f, "{name}={length},"))?;
        let (values, layouts) =
            (written("values", &self.values), written("layouts", &self.layouts));
        write!(f, "{values}{layouts}seed={}", self.seed)
    }
}
