//! Probes of the arithmetic that hold in any order: at most three terms, tried in every place.

use crate::error::Result;
use crate::number::{Format, Rounder, Rounding, power_of_two};
use crate::recipe::{InputRounding, Recipe, Subnormals};

use super::bench::{Bench, ProbeOutputs};
use super::trial::bits;

const DIRECTIONS: [Rounding; 5] = [
    Rounding::NearestEven,
    Rounding::NearestAway,
    Rounding::TowardZero,
    Rounding::Up,
    Rounding::Down,
];

const PERMUTATIONS: [[usize; 3]; 6] =
    [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];

/// What is known of the arithmetic before the order is.
pub struct Probed {
    /// The keys that differ from their defaults.
    pub recipe: Recipe,
    /// What it does with subnormals, if they could be put to it.
    pub subnormals: Option<Subnormals>,
    /// A large and a small power of two that pass through unchanged.
    pub large: f64,
    pub small: f64,
    pub accumulator: Format,
    /// The significant bits that survive both the accumulator and the output.
    pub result_bits: i32,
    /// The significant bits of a factor that are read.
    pub factor_bits: i32,
    /// Whether the accumulator is too short for a product, so that FMA matters.
    pub rounds_products: bool,
}

struct Prober<'a, 'b> {
    bench: &'a mut Bench<'b>,
    lines: &'a ProbeOutputs,
}

impl Probed {
    pub fn measure(bench: &mut Bench, lines: &ProbeOutputs, output: Format) -> Result<Self> {
        let (declared, multiplies) = (bench.declared(), bench.multiplies());
        let mut prober = Prober { bench, lines };
        let (large, small) = prober.range()?;
        let accumulator = prober.accumulator(large, small)?;
        let rounding = prober.rounding(accumulator, large, small)?;
        let stores = [accumulator, output].map(|format| Rounder::new(format, rounding));
        let round_inputs = prober.input_rounding(stores)?;
        let factors = round_inputs.map_or(declared, |rounding| rounding.format);
        let reachable =
            [factors, output].iter().all(|format| format.holds(accumulator.min_normal() / 2.0));
        let subnormals =
            reachable.then(|| prober.flushing(accumulator.min_normal())).transpose()?;
        let recipe = Recipe {
            accumulate: Some(accumulator).filter(|&format| format != declared.accumulator()),
            output: Some(output).filter(|&format| format != declared),
            rounding: Some(rounding).filter(|&rounding| rounding != Rounding::default()),
            subnormals: subnormals.filter(|&subnormals| subnormals != Subnormals::Keep),
            round_inputs,
            ..Recipe::default()
        };
        Ok(Self {
            recipe,
            subnormals,
            large,
            small,
            accumulator,
            result_bits: accumulator.precision().min(output.precision()),
            factor_bits: factors.precision(),
            rounds_products: multiplies && 2 * factors.precision() > accumulator.precision(),
        })
    }
}

impl Prober<'_, '_> {
    /// The sum of each value and nothing else.
    fn alone(&mut self, values: &[f64]) -> Result<Vec<f64>> {
        self.bench.measure(self.lines, values.len(), 1.0, &|probe, terms| terms[0] = values[probe])
    }

    /// The sums of `large`, each value and `-large`, in all six arrangements; none if k is under 3.
    fn between(&mut self, large: f64, values: &[f64]) -> Result<Vec<[f64; 6]>> {
        let count = if self.bench.sizes().1 < 3 { 0 } else { values.len() * 6 };
        let sums = self.bench.measure(self.lines, count, 1.0, &|probe, terms| {
            let three = [large, values[probe / 6], -large];
            terms[..3].copy_from_slice(&PERMUTATIONS[probe % 6].map(|at| three[at]));
        })?;
        Ok(sums.as_chunks().0.to_vec())
    }

    /// The limits of f32, f16 and the 8-bit formats, of which the widest that pass are kept.
    fn range(&mut self) -> Result<(f64, f64)> {
        let declared = self.bench.declared();
        let mut values = [100, 15, 8, 0, -6, -9, -14, -16, -24].map(power_of_two).to_vec();
        values.retain(|&value| declared.holds(value));
        let mut sums = self.alone(&values)?.into_iter();
        values.retain(|&value| sums.next() == Some(value));
        Ok((*values.first().unwrap_or(&1.0), *values.last().unwrap_or(&1.0)))
    }

    /// The narrowest format that keeps every small term that was seen to survive a large one.
    fn accumulator(&mut self, large: f64, small: f64) -> Result<Format> {
        let eleven_bits = if large > Format::F16.max_finite() { Format::Tf32 } else { Format::F16 };
        let formats =
            [Format::E5m2, Format::E4m3, Format::Bf16, eleven_bits, Format::F32, Format::F64];
        let last_places = formats.map(|format| format.ulp(1.0) * large).map(|ulp| ulp.max(small));
        let sums = self.between(large, &last_places)?;
        let kept = sums.iter().zip(last_places).take_while(|(sums, x)| **sums == [*x; 6]).last();
        let holding = |(_, x)| formats.into_iter().find(|format| format.ulp(1.0) * large <= x);
        Ok(kept.and_then(holding).unwrap_or(self.bench.declared().accumulator()))
    }

    /// Adds a half and three quarters of a last place to large values of either sign.
    fn rounding(&mut self, accumulator: Format, large: f64, small: f64) -> Result<Rounding> {
        let ulp = accumulator.ulp(1.0) * large;
        if ulp / 4.0 < small {
            return Ok(Rounding::default());
        }
        let (large, values) = (1.5 * large, [0.5 * ulp, 0.75 * ulp]);
        let sums = self.between(large, &values)?;
        let fits = |&direction: &Rounding| {
            let rounder = Rounder::new(accumulator, direction);
            sums.iter().zip(values).all(|(sums, x)| {
                let beside = |large: f64| {
                    let (high, rest) = crate::number::two_sum(large, x);
                    rounder.round_pair(high, rest) - large
                };
                let expected = [x, beside(large), beside(-large)];
                sums.iter().all(|sum| expected.contains(sum))
                    && expected.iter().all(|sum| sums.contains(sum))
            })
        };
        Ok(DIRECTIONS.into_iter().find(fits).unwrap_or_default())
    }

    /// Sends lone values that lie between those of each narrower format, or outside its range.
    fn input_rounding(&mut self, stores: [Rounder; 2]) -> Result<Option<InputRounding>> {
        let declared = self.bench.declared();
        let narrower: Vec<Format> =
            Format::ALL.into_iter().filter(|format| !format.contains(declared)).collect();
        let between = |format: &Format| {
            [0.25, 0.5, 0.75]
                .map(|part| 1.0 + part * format.ulp(1.0))
                .into_iter()
                .flat_map(|x| [x, -x])
        };
        let mut values: Vec<f64> = narrower.iter().flat_map(between).collect();
        values.extend([power_of_two(20), power_of_two(-30)]);
        values.retain(|&value| declared.holds(value));
        let sums = self.alone(&values)?;
        let fits = |rounding: &Option<InputRounding>| {
            values.iter().zip(&sums).all(|(&value, &sum)| {
                let read = rounding.map_or(value, |rounding| rounding.rounder().round(value));
                bits(stores.iter().fold(read, |x, store| store.round(x))) == bits(sum)
            })
        };
        let roundings = narrower.iter().flat_map(|&format| {
            DIRECTIONS.map(|direction| Some(InputRounding { format, direction }))
        });
        Ok([None].into_iter().chain(roundings).find(fits).flatten())
    }

    /// `least` is the smallest normal number. One subnormal that survives shows that none is
    /// flushed.
    fn flushing(&mut self, least: f64) -> Result<Subnormals> {
        let last = self.bench.sizes().1 - 1;
        let places = [(0, last), (last, 0), (last.saturating_sub(1), last), (0, last.min(1))];
        let scale = if self.bench.multiplies() { 4.0 } else { 1.0 };
        let mut sums = |first: f64, second: f64, partner| {
            self.bench.measure(self.lines, places.len(), partner, &|probe, terms| {
                terms[places[probe].0] = first;
                terms[places[probe].1] = second;
            })
        };
        // With one term only the second value is sent, and no subnormal result can be made of
        // normal terms.
        let whole = if last == 0 { 0.5 } else { 1.5 };
        let reads = sums(least, least / 2.0, scale)?.contains(&(whole * least * scale));
        let gives = match last {
            0 => reads,
            _ => sums(1.5 * least, -least, 1.0)?.contains(&(least / 2.0)),
        };
        Ok(match (reads, gives) {
            (true, true) => Subnormals::Keep,
            (true, false) => Subnormals::FlushResults,
            (false, true) => Subnormals::FlushInputs,
            (false, false) => Subnormals::Flush,
        })
    }
}
