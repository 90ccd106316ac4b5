//! Where an input comes from: literal values, a file, or a seeded generator.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::files::ReadOptions;
use crate::number::{Format, Real, parse};
use crate::op::{Input, Op, Role};
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Dtype, Tensor, memory};
use crate::{error, keys};

use super::Scenario;
use super::literal::{self, Notation};

/// Where an input comes from.
pub enum InputSource {
    /// A tensor at hand.
    Given(Tensor),
    /// A tensor that is drawn when its case runs.
    Drawn {
        /// What draws it.
        generator: Generator,
        /// Its shape.
        shape: Vec<usize>,
        /// Its own type.
        dtype: Dtype,
        /// Whether its last axis holds the parts of complex numbers.
        is_complex: bool,
    },
}

impl InputSource {
    /// The tensor.
    pub fn tensor(&self) -> Tensor {
        match self {
            Self::Given(tensor) => tensor.clone(),
            Self::Drawn { generator, shape, dtype, is_complex } => {
                convert(&generator.draw(shape), *dtype).with_complex(*is_complex)
            }
        }
    }

    /// A tensor with the right shape and type, which costs nothing to make.
    pub fn outline(&self) -> Tensor {
        match self {
            Self::Given(tensor) => tensor.clone(),
            Self::Drawn { shape, dtype, is_complex, .. } => {
                Tensor::from_values(&[], *dtype, &[0.0])
                    .broadcast_to(shape)
                    .with_complex(*is_complex)
            }
        }
    }

    /// The share of its elements that are stored.
    pub fn density(&self) -> f64 {
        match self {
            Self::Given(tensor) => tensor.density(),
            Self::Drawn { generator, .. } => generator.density.unwrap_or(1.0),
        }
    }

    /// How many f64s' worth of memory its elements take; a sparse entry also needs its index.
    pub fn stored(&self) -> f64 {
        match self {
            Self::Given(tensor) => {
                tensor.sparse().map_or(tensor.len(), |entries| 2 * entries.nnz()) as f64
            }
            Self::Drawn { generator, shape, .. } => {
                let rows: f64 = shape.iter().rev().skip(1).map(|&length| length as f64).product();
                let len = shape.iter().product::<usize>() as f64;
                generator.density.map_or(len, |density| 2.0 * density * len + rows)
            }
        }
    }
}

fn convert(tensor: &Tensor, dtype: Dtype) -> Tensor {
    match dtype {
        Dtype::Float(format) => tensor.to_format(format),
        _ if tensor.dtype() == dtype => tensor.clone(),
        _ => Tensor::from_values(tensor.shape(), dtype, &tensor.to_f64()),
    }
}

/// A distribution's name.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Random {
    Normal,
    Uniform,
    Integers,
    Constant,
    #[serde(alias = "wide_range", alias = "wide")]
    WideRange,
    #[serde(alias = "canceling")]
    Cancelling,
    Subnormal,
}

/// The keys of an input.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    /// Nested lists of numbers. Text is a hex float or a bit pattern, or "." for an unstored entry.
    #[schemars(with = "Option<serde_json::Value>")]
    values: Option<toml::Value>,
    /// Bit patterns, in nested lists.
    #[schemars(with = "Option<serde_json::Value>")]
    bits: Option<toml::Value>,
    /// A tensor, `FILE` or `FILE:NAME`, relative to the scenario.
    file: Option<String>,
    /// The distribution to draw from.
    random: Option<Random>,
    /// The shape of random or raw data, or to give to a list of values.
    shape: Option<Vec<usize>>,
    /// The input's own format, which it is rounded to first.
    dtype: Option<Format>,
    /// Leave the zeros of literal values or of a file unstored.
    sparse: bool,
    /// Draw complex numbers, each part from the distribution; of values, pair up their last axis.
    complex: bool,
    /// The share of random elements that are stored.
    density: Option<f64>,
    /// Values to mix in, each with its share: `{ nan = 0.01, "-inf" = 0.01 }`.
    special: IndexMap<String, f64>,
    /// A seed in place of the scenario's.
    seed: Option<u64>,
    /// The mean of a normal distribution; 0 by default.
    mean: Option<f64>,
    /// Its standard deviation; 1 by default.
    std: Option<f64>,
    /// The lower end of a uniform distribution or of integers; 0 by default.
    low: Option<f64>,
    /// The upper end, which is left out; 1 by default, and 10 for integers.
    high: Option<f64>,
    /// The constant; 1 by default.
    value: Option<Real>,
    /// The least and greatest binary exponents of wide-range values.
    exponents: Option<[i32; 2]>,
    /// The relative amount by which cancelling terms differ; 1e-3 by default.
    noise: Option<f64>,
}

impl InputOptions {
    /// Reads an input's keys. `dtype` and `seed` are the scenario's.
    pub(super) fn source(
        mut table: toml::Table,
        input: &Input,
        op: &Op,
        dtype: Option<Format>,
        seed: u64,
        scenario: &Scenario,
    ) -> Result<InputSource> {
        let mut reading = toml::Table::new();
        if table.contains_key("file") {
            reading.extend(
                keys::properties(keys::describe::<ReadOptions>)
                    .keys()
                    .filter_map(|key| table.remove_entry(key)),
            );
        }
        let written: Vec<String> = table.keys().cloned().collect();
        let options: Self = keys::parse(table)?;
        let (kind, allowed) = options.kind()?;
        if let Some(key) = written.iter().find(|key| !allowed.contains(&key.as_str())) {
            return Err(error!("`{key}` does not apply to {kind}")
                .help(format!("the keys that do are {}", allowed.join(", ")))
                .at(key));
        }
        if let Some(shape) = &options.shape {
            Tensor::checked_len(shape).map_err(|error| error.at("shape"))?;
        }
        let (shape, patterns) = (options.shape.as_deref(), options.dtype.or(dtype));
        let tensor = match (&options.values, &options.bits, &options.file) {
            (Some(values), ..) => {
                literal::tensor(values, Notation::Values, shape, patterns, input.role)
                    .map_err(|error| error.at("values"))?
            }
            (_, Some(bits), _) => {
                literal::tensor(bits, Notation::Bits, shape, patterns, input.role)
                    .map_err(|error| error.at("bits"))?
            }
            (.., Some(file)) => scenario
                .tensor(input.name, file, keys::parse(reading)?)
                .map_err(|error| error.at("file"))?,
            _ => return options.drawn(input, op, dtype, seed),
        };
        let tensor =
            options.dtype.map_or_else(|| tensor.clone(), |format| tensor.to_format(format));
        if options.complex && (tensor.shape().last() != Some(&2) || tensor.format().is_none()) {
            return Err(
                error!("complex values are pairs of floats, [real, imaginary]").at("values")
            );
        }
        let tensor = if options.complex { tensor.with_complex(true) } else { tensor };
        if !options.sparse || tensor.sparse().is_some() {
            return Ok(InputSource::Given(tensor));
        }
        let rows: f64 = tensor.shape().iter().rev().skip(1).map(|&length| length as f64).product();
        let columns = tensor.shape().last().map_or(1.0, |&length| length as f64);
        memory::require(16.0 * (rows + columns + tensor.len() as f64), "making it sparse")
            .map_err(|error| error.at("sparse"))?;
        Ok(InputSource::Given(tensor.to_sparse()))
    }

    fn random(&self) -> Option<Random> {
        self.random.or(self.value.map(|_| Random::Constant))
    }

    /// What kind of input this is, and the keys that it takes.
    fn kind(&self) -> Result<(&'static str, Vec<&'static str>)> {
        let (kind, own): (_, &[_]) = match self.random() {
            _ if self.values.is_some() => {
                return Ok((
                    "literal values",
                    vec!["values", "shape", "dtype", "sparse", "complex"],
                ));
            }
            _ if self.bits.is_some() => {
                return Ok(("bit patterns", vec!["bits", "shape", "dtype", "sparse"]));
            }
            _ if self.file.is_some() => return Ok(("a file", vec!["file", "dtype", "sparse"])),
            None => {
                return Err(error!("an input needs `values`, `bits`, `file` or `random`")
                    .help("for example { shape = [64, 64], random = \"normal\" }"));
            }
            Some(Random::Normal) => ("normal values", &["mean", "std", "density"]),
            Some(Random::Uniform) => ("uniform values", &["low", "high", "density"]),
            Some(Random::Integers) => ("integers", &["low", "high", "density"]),
            Some(Random::Constant) => ("a constant", &["value", "density"]),
            Some(Random::WideRange) => ("wide-range values", &["exponents", "density"]),
            Some(Random::Cancelling) => ("cancelling values", &["noise"]),
            Some(Random::Subnormal) => ("subnormal values", &["density"]),
        };
        Ok((kind, [own, &["random", "shape", "dtype", "special", "seed", "complex"]].concat()))
    }

    fn drawn(
        self,
        input: &Input,
        op: &Op,
        dtype: Option<Format>,
        seed: u64,
    ) -> Result<InputSource> {
        let shape = self.shape.clone().ok_or_else(|| {
            error!("a random input needs a `shape`").help("for example shape = [64, 64]")
        })?;
        let format = self.dtype.or(dtype).unwrap_or(Format::F64);
        let distribution = self.distribution(format, |axes| op.cancelling(input.name, axes))?;
        if self.density.is_some_and(|density| !(0.0..=1.0).contains(&density)) {
            return Err(error!("`density` is a share, from 0 to 1").at("density"));
        }
        if !(self.special.values().all(|share| *share >= 0.0)
            && self.special.values().sum::<f64>() <= 1.0)
        {
            return Err(error!(
                "the shares of special values may not be negative or add up to more than 1"
            )
            .at("special"));
        }
        let special = self.special.iter().map(|(text, &share)| {
            let as_written =
                if parse::pattern_digits(text).is_some() { format } else { Format::F64 };
            Ok((parse::literal(text, as_written).map_err(|error| error.at("special"))?, share))
        });
        let generator = Generator {
            density: self.density,
            special: special.collect::<Result<_>>()?,
            ..Generator::new(distribution, self.seed.unwrap_or(seed), input.name)
        };
        let is_index = input.role == Role::Selector && self.random == Some(Random::Integers);
        let dtype = self
            .dtype
            .map_or(if is_index { Dtype::INDEX } else { Format::F64.into() }, Dtype::Float);
        if self.complex && (self.density.is_some() || is_index) {
            return Err(
                error!("random complex numbers are dense, and are not indices").at("complex")
            );
        }
        let shape: Vec<usize> = shape.into_iter().chain(self.complex.then_some(2)).collect();
        Tensor::checked_len(&shape).map_err(|error| error.at("shape"))?;
        Ok(InputSource::Drawn { generator, shape, dtype, is_complex: self.complex })
    }

    fn distribution(
        &self,
        format: Format,
        cancelling: impl Fn(usize) -> (usize, f64),
    ) -> Result<Distribution> {
        let require = |holds: bool, key: &str, rule: &str| {
            if holds { Ok(()) } else { Err(error!("`{key}` must {rule}").at(key)) }
        };
        let range = |default_high| {
            let (low, high) = (self.low.unwrap_or(0.0), self.high.unwrap_or(default_high));
            require(low < high && (high - low).is_finite(), "high", "be finite and above `low`")
                .map(|()| (low, high))
        };
        Ok(match self.random().expect("the kind was checked") {
            Random::Normal => {
                let (mean, std) = (self.mean.unwrap_or(0.0), self.std.unwrap_or(1.0));
                require(mean.is_finite(), "mean", "be finite")?;
                require(std.is_finite() && std >= 0.0, "std", "be finite and not negative")?;
                Distribution::Normal { mean, std }
            }
            Random::Uniform => range(1.0).map(|(low, high)| Distribution::Uniform { low, high })?,
            Random::Integers => {
                let (low, high) = range(10.0).map(|(low, high)| (low.ceil(), high.ceil()))?;
                require(low < high, "high", "leave room for a whole number from `low` on")?;
                Distribution::Integers { low, high }
            }
            Random::Constant => Distribution::Constant(self.value.map_or(1.0, |value| value.0)),
            Random::WideRange => {
                // Products, and sums of many of them, stay finite by default.
                let reach = (format.max_exponent() / 3).min(40);
                let [low, high] = self.exponents.unwrap_or([-reach, reach]);
                require(
                    -1074 <= low && low <= high && high <= 1023,
                    "exponents",
                    "be [least, greatest], within -1074 and 1023",
                )?;
                Distribution::WideRange { low, high }
            }
            Random::Cancelling => {
                let (axes, noise) =
                    (self.shape.as_ref().map_or(0, Vec::len), self.noise.unwrap_or(1e-3));
                require(axes > 0, "shape", "have an axis for terms to cancel along")?;
                require(noise.is_finite(), "noise", "be finite")?;
                let (axis, sign) = cancelling(axes);
                Distribution::Cancelling { axis, sign, noise }
            }
            Random::Subnormal => Distribution::Subnormal(format),
        })
    }
}
