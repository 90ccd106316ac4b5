//! What may vary from trial to trial, and the plan that covers it.

use std::str::FromStr;

use clap::ValueEnum;
use indexmap::IndexMap;
use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::number::Format;
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Dtype, Tensor, memory};
use crate::{bail, error};

use super::{Filling, FuzzTrial, Strides};

/// The length of an axis: `64`, `k` or `2*k`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Length {
    /// The length itself, or what the size is multiplied by.
    pub factor: usize,
    /// The name of a size that varies.
    pub size: Option<String>,
}

impl FromStr for Length {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut length = Self { factor: 1, size: None };
        for part in text.split('*').map(str::trim) {
            let is_name = part.starts_with(char::is_alphabetic)
                && part.chars().all(|c| c.is_alphanumeric() || c == '_');
            match part.parse::<usize>() {
                Ok(factor) => length.factor = length.factor.saturating_mul(factor),
                Err(_) if is_name && length.size.is_none() => length.size = Some(part.into()),
                Err(_) => {
                    return Err(error!("`{text}` is not a length")
                        .help("write a number, a name, or a multiple such as 2*k"));
                }
            }
        }
        Ok(length)
    }
}

impl Length {
    fn at(&self, sizes: &IndexMap<String, usize>) -> usize {
        self.factor.saturating_mul(self.size.as_ref().map_or(1, |name| sizes[name]))
    }
}

/// What an input holds.
#[derive(Clone)]
pub enum Content {
    /// Each kind of [`Filling`] in turn; with a density, at only that share of the places.
    Floats(Format, Option<f64>),
    /// Whole numbers from zero to below this length.
    Integers(Dtype, Length),
    /// Values of one distribution, as a scenario's mask has.
    Drawn(Dtype, Generator),
    /// The same tensor in every trial.
    Fixed(Tensor),
}

/// One input of a kernel.
#[derive(Clone)]
pub struct InputPattern {
    /// What it is called.
    pub name: String,
    /// Its shape.
    pub shape: Vec<Length>,
    /// What it holds.
    pub content: Content,
}

/// How far to search.
#[derive(Debug, Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct FuzzOptions {
    /// How many sets of inputs to try [default: 100]
    #[arg(long, value_name = "N")]
    pub trials: Option<u32>,
    /// The seed of the shapes and values [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u32>,
    /// Try only these kinds of value
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    pub values: Option<Vec<Filling>>,
    /// Run only this trial, as a failure prints it
    #[arg(long, value_name = "TRIAL")]
    pub trial: Option<String>,
    /// Try only these layouts.
    #[arg(skip)]
    pub layouts: Option<Vec<Strides>>,
    /// The lengths that some of the sizes are held to.
    #[arg(skip)]
    pub sizes: IndexMap<String, Vec<usize>>,
}

/// A kernel's inputs, and all that a trial may choose for them.
pub struct Space {
    /// The inputs.
    pub inputs: Vec<InputPattern>,
    /// The lengths of each size, in rising order.
    pub(super) sizes: IndexMap<String, Vec<usize>>,
    pub(super) values: Vec<Filling>,
    pub(super) layouts: Vec<Strides>,
    /// The one trial that was asked for.
    pub(super) only: Option<FuzzTrial>,
    pub(super) trials: u32,
    seed: u32,
}

/// One, small primes and primes far from any tile, and each side of the tiles from 8 to 4096.
fn edges() -> Vec<usize> {
    let tiles = (3..=12).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    [1, 2, 3, 4, 5, 13, 47, 97, 197, 769].into_iter().chain(tiles).collect()
}

/// The lengths to try of those allowed: all of a few, and of many the edges and an even spread.
fn lengths(allowed: Option<&Vec<usize>>) -> Vec<usize> {
    let (edges, mut lengths) = (edges(), allowed.cloned().unwrap_or_else(edges));
    lengths.sort_unstable();
    lengths.dedup();
    let (step, last) = (lengths.len().div_ceil(edges.len()), lengths.len() - 1);
    let is_kept =
        |(at, length): &(usize, usize)| at % step == 0 || *at == last || edges.contains(length);
    lengths.into_iter().enumerate().filter(is_kept).map(|(_, length)| length).collect()
}

impl Space {
    /// Fails if an option names a size that no shape has, or leaves nothing to try.
    pub fn new(inputs: Vec<InputPattern>, options: &FuzzOptions) -> Result<Self> {
        let names = inputs.iter().flat_map(|input| &input.shape).flat_map(|length| &length.size);
        let mut sizes: IndexMap<_, _> = names.map(|name| (name.clone(), Vec::new())).collect();
        let bounds = inputs.iter().filter_map(|input| match &input.content {
            Content::Integers(_, below) => below.size.as_ref(),
            _ => None,
        });
        if let Some(name) = options.sizes.keys().chain(bounds).find(|it| !sizes.contains_key(*it)) {
            return Err(Error::unknown("size", name, sizes.keys().map(String::as_str)));
        }
        for (name, known) in &mut sizes {
            if FuzzTrial::KEYS.contains(&name.as_str()) {
                bail!("a size may not be called `{name}`");
            }
            match options.sizes.get(name) {
                Some(allowed) if allowed.is_empty() => {
                    bail!("the size `{name}` is given no length")
                }
                allowed => *known = lengths(allowed),
            }
        }
        let mut space = Self {
            inputs,
            sizes,
            values: options.values.clone().unwrap_or(Filling::value_variants().into()),
            layouts: options.layouts.clone().unwrap_or(Strides::value_variants().into()),
            only: None,
            trials: options.trials.unwrap_or(100),
            seed: options.seed.unwrap_or(0),
        };
        let counts = [space.inputs.len(), space.values.len(), space.layouts.len()];
        let counts = counts.into_iter().chain([space.trials as usize]);
        if let Some((_, key)) =
            counts.zip(["inputs", "values", "layouts", "trials"]).find(|it| it.0 == 0)
        {
            bail!("there are no {key}, so nothing would be tried");
        }
        let only = options.trial.as_deref().map(|text| FuzzTrial::parse(text, &space));
        space.only = only.transpose().map_err(|error| error.about("the trial"))?;
        Ok(space)
    }

    /// The trials, in which each size takes each of its lengths in turn while the others stay small.
    pub(super) fn plan(&self) -> impl Iterator<Item = FuzzTrial> {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed.into());
        let mut below = move |count: usize| (random.next_u64() % count as u64) as usize;
        let mut untried = vec![Vec::new(); self.sizes.len()];
        (0..self.trials as usize).map(move |number| {
            let lengths = |size: usize| &self.sizes[size];
            let mut picks: Vec<_> = (0..untried.len()).map(|it| below(lengths(it).len())).collect();
            let focus = number % picks.len().max(1);
            if let Some(left) = untried.get_mut(focus) {
                if left.is_empty() {
                    left.extend(0..lengths(focus).len());
                }
                picks[focus] = left.swap_remove(below(left.len()));
            }
            let sizes = loop {
                let chosen = self.sizes.iter().zip(&picks);
                let sizes = chosen.map(|((name, all), &pick)| (name.clone(), all[pick])).collect();
                let others = (0..picks.len()).filter(|&size| size != focus && picks[size] > 0);
                match others.max_by_key(|&size| lengths(size)[picks[size]]) {
                    Some(longest) if self.is_costly(&sizes) => {
                        picks[longest] = picks[longest] * 3 / 4
                    }
                    _ => break sizes,
                }
            };
            // Each kind comes in turn, in every input or in one alone. The first kind comes twice.
            let (count, kinds) = (self.inputs.len(), self.values.len());
            let kind = self.values[(number % (kinds + 1)).saturating_sub(1)];
            let mut values = vec![self.values[0]; count];
            match below(2) {
                0 => values.fill(kind),
                _ => values[below(count)] = kind,
            }
            // Most trials keep the first layout, so that a fault in strides does not hide all others.
            let choices = if below(3) == 0 { self.layouts.len() } else { 1 };
            let layouts = (0..count).map(|_| self.layouts[below(choices)]).collect();
            FuzzTrial { sizes, values, layouts, seed: u64::from(self.seed) * 1000 + number as u64 }
        })
    }

    /// Whether a trial could take over a fraction of a second. The work may be the product of all
    /// the sizes, as in a matmul, and may have the longest of them twice, as in attention.
    fn is_costly(&self, sizes: &IndexMap<String, usize>) -> bool {
        const BUDGET: usize = 1 << 25;
        let product =
            |lengths: &mut dyn Iterator<Item = usize>| lengths.fold(1, usize::saturating_mul);
        let elements =
            |input: &InputPattern| product(&mut input.shape.iter().map(|it| it.at(sizes)));
        let work = self
            .inputs
            .iter()
            .map(elements)
            .fold(product(&mut sizes.values().copied()), usize::max);
        work.saturating_mul(sizes.values().copied().fold(64, usize::max)) > BUDGET
    }

    /// The shape of each input in a trial.
    pub(super) fn shapes(
        &self,
        trial: &FuzzTrial,
    ) -> impl Iterator<Item = (&InputPattern, Vec<usize>)> {
        let shape =
            |input: &InputPattern| input.shape.iter().map(|it| it.at(&trial.sizes)).collect();
        self.inputs.iter().map(move |input| (input, shape(input)))
    }

    /// The inputs of a trial, in row-major order.
    pub fn draw(&self, trial: &FuzzTrial) -> Result<Vec<Tensor>> {
        /// An element as drawn, rounded, and laid out with gaps.
        const BYTES: f64 = 48.0;
        let draw = |((input, shape), values): ((&InputPattern, Vec<usize>), &Filling)| {
            memory::require(BYTES * Tensor::checked_len(&shape)? as f64, &input.name)?;
            let plain = |distribution| Generator::new(distribution, trial.seed, &input.name);
            let typed = |generator: Generator, dtype: &Dtype| {
                let drawn = generator.draw(&shape);
                let rounded = dtype.format().map(|format| drawn.to_format(format));
                rounded.unwrap_or_else(|| Tensor::from_values(&shape, *dtype, &drawn.to_f64()))
            };
            Ok(match &input.content {
                Content::Floats(format, density) => {
                    let dense = values.draw(&shape, *format, trial.seed, &input.name);
                    let Some(_) = density else { return Ok(dense) };
                    let pattern =
                        Generator { density: *density, ..plain(Distribution::Constant(1.0)) };
                    let pattern = pattern.draw(&shape);
                    let entries = pattern.entries().map(|(index, _)| (index, dense.get(index)));
                    Tensor::from_entries(&shape, *format, entries)
                }
                Content::Integers(dtype, below) => {
                    let high = below.at(&trial.sizes) as f64;
                    if high < 1.0 || dtype.decode(dtype.encode(high - 1.0)) != high - 1.0 {
                        bail!("{}: {dtype} cannot hold the numbers below {high}", input.name);
                    }
                    typed(plain(Distribution::Integers { low: 0.0, high }), dtype)
                }
                Content::Drawn(dtype, generator) => {
                    typed(Generator { seed: trial.seed, ..generator.clone() }, dtype)
                }
                Content::Fixed(tensor) => tensor.clone(),
            })
        };
        self.shapes(trial).zip(&trial.values).map(draw).collect()
    }
}
