//! One key of a sweep, and the values that it takes.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Table, Value};

use crate::error::{Error, Result};
use crate::measure::words::significant;
use crate::number::power_of_two;
use crate::{bail, error, keys};

use super::Sweep;
use super::assignment::{KeyPath, resolve, segments};

/// One key of a sweep, and the values that it takes.
pub struct SweptKey {
    /// Its key as cases' names have it.
    pub label: String,
    /// The values of the scenario that it sets.
    pub paths: Vec<KeyPath>,
    /// Where it was written.
    pub written: KeyPath,
    /// Each value, and its text in cases' names.
    pub values: Vec<(Value, String)>,
}

/// Evenly spaced numbers, with both ends included.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The first value.
    #[schemars(with = "Option<f64>")]
    from: Option<Value>,
    /// The value not to go past.
    #[schemars(with = "Option<f64>")]
    to: Option<Value>,
    /// What is added each time; 1 by default.
    #[schemars(with = "Option<f64>")]
    step: Option<Value>,
    /// What each value is multiplied by, in place of a step.
    #[schemars(with = "Option<f64>")]
    factor: Option<Value>,
    /// In place of the rest, the first and last exponents of two.
    powers_of_two: Option<[i16; 2]>,
}

/// The entries under `[sweep]`, each with the keys that lead to it, whether dotted or nested.
pub fn entries(written: KeyPath, value: Value, found: &mut Vec<(KeyPath, Value)>) {
    let is_range = |table: &Table| {
        ["from", "to", "step", "factor", "powers_of_two"].iter().any(|key| table.contains_key(*key))
    };
    match value {
        Value::Table(table) if written.len() == 1 || !(is_range(&table) || table.is_empty()) => {
            for (key, inner) in table {
                entries([&written[..], &[key]].concat(), inner, found);
            }
        }
        value => found.push((written, value)),
    }
}

impl SweptKey {
    /// Reads a list or a range. `written` is the place to blame for a fault.
    pub fn new(scenario: &Table, key: &str, values: Value, written: KeyPath) -> Result<Self> {
        let read = || {
            let paths = resolve(scenario, key)?;
            let values = match values {
                Value::Array(values) => values,
                Value::Table(range) => keys::parse::<Range>(range)?.values()?,
                _ => {
                    return Err(error!("`{key}` needs a list or a range to sweep over").help(
                        "write [1, 2, 3], { from = 1, to = 100 } or { powers_of_two = [4, 12] }",
                    ));
                }
            };
            let values: Vec<_> = values.into_iter().map(labelled).collect();
            let mut seen = HashSet::new();
            match values.iter().find(|(_, text)| !seen.insert(text)) {
                Some((_, text)) => bail!("`{key}` takes the value {text} twice"),
                None if values.is_empty() => bail!("`{key}` has no values, so there are no cases"),
                None => Ok((paths, values)),
            }
        };
        let (paths, values) = read().map_err(|error| Error { key: written.clone(), ..error })?;
        let mut parts = segments(key);
        match &parts[..] {
            [_, all, ..] if all == "*" => drop(parts.remove(1)),
            [group, _, ..] if ["inputs", "variants", "sizes"].contains(&group.as_str()) => {
                parts.remove(0);
            }
            _ => {}
        }
        Ok(Self { label: parts.join("."), paths, written, values })
    }
}

impl Range {
    fn values(self) -> Result<Vec<Value>> {
        let (from, to) = match (&self.from, &self.to, self.powers_of_two) {
            (Some(from), Some(to), None) if self.step.is_none() || self.factor.is_none() => {
                (from, to)
            }
            (None, None, Some([first, last])) if self.step.is_none() && self.factor.is_none() => {
                return (first..=last).map(|exponent| two_to_the(exponent.into())).collect();
            }
            _ => {
                bail!("a range is `from` and `to` with a `step` or a `factor`, or `powers_of_two`")
            }
        };
        let by = self.factor.as_ref().or(self.step.as_ref()).unwrap_or(&Value::Integer(1));
        let real = |value: &Value| {
            let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
            number.filter(|x| x.is_finite()).ok_or_else(|| error!("{value} is not a finite number"))
        };
        let (start, end, stride) = (real(from)?, real(to)?, real(by)?);
        let whole = from.as_integer().zip(by.as_integer());
        let steps = match (self.factor.is_some(), whole, to.as_integer()) {
            (true, ..) => (end / start).ln() / stride.ln(),
            (false, Some((from, by)), Some(to)) => {
                (i128::from(to) - i128::from(from)) as f64 / by as f64
            }
            (false, ..) => (end - start) / stride,
        };
        if !(steps.is_finite() && steps >= 0.0) || self.factor.is_some() && stride <= 0.0 {
            bail!("this range never gets from {from} to {to}");
        } else if steps >= Sweep::MAX_CASES as f64 {
            return Err(Sweep::too_many());
        }
        // Decimal steps are inexact, so the end gets some slack and each value is tidied.
        let tidy = |x: f64| significant(x, 12).parse().map(Value::Float).ok();
        let value = |count: i32| match (whole, self.factor.is_some()) {
            (Some((from, by)), false) => {
                Some(from.checked_add(by.checked_mul(count.into())?)?.into())
            }
            (Some((from, by)), true) => {
                Some(from.checked_mul(by.checked_pow(count as u32)?)?.into())
            }
            (None, false) => {
                let sum = start + f64::from(count) * stride;
                tidy(if count > 0 && sum.abs() < stride.abs() * 1e-9 { 0.0 } else { sum })
            }
            (None, true) => tidy((0..count).fold(start, |x, _| x * stride)),
        };
        let counts = 0..=(steps + 1e-9) as i32;
        if self.factor.is_some() && steps > 10_000.0 {
            bail!("a range with a `factor` has at most 10,000 values");
        }
        counts.map(|count| value(count).ok_or_else(|| error!("this range overflows"))).collect()
    }
}

fn two_to_the(exponent: i32) -> Result<Value> {
    match exponent {
        0..=62 => Ok(Value::Integer(1 << exponent)),
        -1022..0 => Ok(Value::Float(power_of_two(exponent))),
        _ => Err(error!("2^{exponent} is out of range")
            .help("`powers_of_two` takes exponents: [4, 12] is 16 to 4096")),
    }
}

/// A value with its text in a case's name, which is short and differs for different values.
pub fn labelled(value: Value) -> (Value, String) {
    const LONGEST: usize = 48;
    let mut text = label(&value);
    if text.len() > LONGEST {
        let hash = xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32;
        text = format!("{}..{hash:08x}", &text[..text.floor_char_boundary(LONGEST - 10)]);
    }
    (value, text)
}

fn label(value: &Value) -> String {
    let joined = |items: &[Value], by| items.iter().map(label).collect::<Vec<_>>().join(by);
    match value {
        Value::String(text) => text.clone(),
        Value::Float(x) => format!("{x:?}").to_lowercase(),
        Value::Array(items) if !items.is_empty() && items.iter().all(Value::is_integer) => {
            joined(items, "x")
        }
        Value::Array(items) => format!("({})", joined(items, " ")),
        Value::Table(table) => {
            let entries = table.iter().map(|(key, value)| format!("{key}={}", label(value)));
            format!("({})", entries.collect::<Vec<_>>().join(" "))
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(range: &str) -> Result<String> {
        let axis = SweptKey::new(&Table::new(), "seed", range.parse().unwrap(), KeyPath::new())?;
        Ok(axis.values.into_iter().map(|value| value.1).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn ranges_include_both_ends_and_read_as_typed() {
        for (range, expected) in [
            ("{ from = 1, to = 4 }", "1 2 3 4"),
            ("{ from = 10, to = 1, step = -4 }", "10 6 2"),
            ("{ from = -0.3, to = 0.3, step = 0.1 }", "-0.3 -0.2 -0.1 0.0 0.1 0.2 0.3"),
            ("{ from = 1, to = 1000, factor = 10 }", "1 10 100 1000"),
            ("{ from = 1e-3, to = 1e-6, factor = 0.1 }", "0.001 0.0001 1e-5 1e-6"),
            ("{ powers_of_two = [-1, 2] }", "0.5 1 2 4"),
            (
                "{ from = 9007199254740993, to = 9007199254740994 }",
                "9007199254740993 9007199254740994",
            ),
        ] {
            assert_eq!(values(range).unwrap(), expected, "{range}");
        }
    }

    #[test]
    fn ranges_that_are_endless_empty_or_huge_are_refused() {
        for range in [
            "{ from = 1, to = 4, step = 0 }",
            "{ from = 4, to = 1 }",
            "{ from = 0, to = 8, factor = 2 }",
            "{ from = 1, to = 8, factor = 1 }",
            "{ from = 1, to = 1, factor = 0 }",
            "{ from = 1, to = 9223372036854775807 }",
            "{ from = 1, to = inf }",
            "{ from = 1 }",
            "{ powers_of_two = [16, 4096] }",
            "{ powers_of_two = [3, 1] }",
            "[1, 1]",
            "[]",
        ] {
            assert!(values(range).is_err(), "{range}");
        }
    }
}
