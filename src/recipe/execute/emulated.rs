//! Running sums in any arithmetic, carried in f64.

use crate::number::arithmetic::Elementwise::{self, Add, Fma, Mul, Sub};
use crate::number::arithmetic::Unit;
use crate::number::{Format, Rounder, Rounding, round_to_odd, two_sum};
use crate::recipe::order::Running;
use crate::vectorized;

use super::adder::{Adder, Factors, Native, Rows};

/// Sums taken at a time.
const WIDTH: usize = 64;

/// An arithmetic that the processor lacks.
pub struct Emulated {
    /// The arithmetic.
    pub unit: Unit,
    /// Whether plain running sums use FMA.
    pub fma: bool,
    /// The significant bits of a term's factors together.
    pub product_bits: i32,
}

impl Adder<f64> for Emulated {
    fn run(&self, running: Running, rows: Rows<f64>, sums: &mut [f64]) {
        let multiplies = matches!(rows.factors, Factors::Each(_) | Factors::Shared(..));
        let running = match running {
            Running::Unfused if !multiplies => Running::Plain,
            Running::Wide(group) if !multiplies => Running::Fused(group),
            Running::Plain if multiplies && !self.fma => Running::Unfused,
            other => other,
        };
        // The products of f32 values are exact in f64, and far from the ends of its range.
        let short = self.product_bits <= 48 && self.unit.format() != Format::F64;
        match running {
            Running::Plain | Running::Unfused if short => {
                self.run_short(running == Running::Plain, rows, sums)
            }
            Running::Fused(1) if sums.len() < 4 => self.run_generally(running, rows, 0, sums),
            Running::Fused(group) if !self.unit.flushes_inputs() => {
                for first in (0..rows.count).step_by(group.into()) {
                    let count = usize::from(group).min(rows.count - first);
                    Native { fma: true }.run(Running::Plain, rows.select(first, 1, count), sums);
                    self.unit.rounder().round_all(sums);
                }
            }
            _ => sums.chunks_mut(WIDTH).enumerate().for_each(|(chunk, sums)| {
                self.run_generally(running, rows, chunk * WIDTH, sums);
            }),
        }
    }
}

/// The factors of `out.len()` terms of a row, from `column` on.
#[inline(always)]
fn row_factors<'a>(
    rows: &Rows<'a, f64>,
    row: usize,
    column: usize,
    out: &'a mut [f64],
) -> &'a [f64] {
    match rows.factors {
        Factors::Each(factors) => return &factors[rows.offset(row) + column..][..out.len()],
        Factors::Shared(factors, stride) => out.fill(factors[row * stride]),
        Factors::Partial | Factors::One => out.fill(1.0),
    }
    out
}

impl Emulated {
    /// Plain running sums of exact products in a narrow format, each term in one vectorised pass.
    fn run_short(&self, fused: bool, rows: Rows<f64>, sums: &mut [f64]) {
        let (unit, given) = (self.unit, self.unit.rounder());
        // Rounding first to f64 cannot make or break a tie between two values of the format, nor
        // between one with a short range and a short product.
        let harmless = given.direction() == Rounding::NearestEven
            && (!fused
                || matches!(rows.factors, Factors::Partial)
                || self.product_bits <= 22 && given.format().exponent_bits() <= 5);
        macro_rules! in_direction {
            ($($direction:ident)*) => {
                match given.direction() {
                    $(Rounding::$direction => vectorized!({
                        let rounder = Rounder::new(given.format(), Rounding::$direction);
                        let rounder = if given.flushes() { rounder.flushing() } else { rounder };
                        add_short(unit, rounder, [fused, harmless], rows, sums)
                    }),)*
                }
            };
        }
        in_direction!(NearestEven NearestAway TowardZero Up Down);
    }

    /// Any running sum, an operation at a time.
    fn run_generally(&self, running: Running, rows: Rows<f64>, column: usize, sums: &mut [f64]) {
        let (unit, width) = (self.unit, sums.len());
        let apply =
            |operation: Elementwise, a: &[f64], b: &[f64], c: &[f64], out: &mut [f64]| match out {
                [out] => *out = unit.apply(operation, [a[0], b[0], c[0]]),
                _ => unit.apply_all(operation, [a, b, c], out),
            };
        let mut buffers = [[0.0; WIDTH]; 5];
        let [spare, term, corrected, next, error] =
            buffers.each_mut().map(|buffer| &mut buffer[..width]);
        let fused = self.fma || matches!(rows.factors, Factors::Partial | Factors::One);
        for row in 0..rows.count {
            let a = &rows.values[rows.offset(row) + column..][..width];
            let b = row_factors(&rows, row, column, spare);
            match running {
                Running::Plain => apply(Fma, a, b, sums, next),
                Running::Unfused => {
                    apply(Mul, a, b, b, term);
                    apply(Add, sums, term, term, next);
                }
                Running::Kahan => {
                    if fused {
                        error.iter_mut().for_each(|error| *error = -*error);
                        apply(Fma, a, b, error, corrected);
                    } else {
                        apply(Mul, a, b, b, term);
                        apply(Sub, term, error, error, corrected);
                    }
                    apply(Add, sums, corrected, corrected, next);
                    apply(Sub, next, sums, sums, term);
                    apply(Sub, term, corrected, corrected, error);
                }
                Running::Fused(group) | Running::Wide(group) => {
                    if running == Running::Wide(group) {
                        apply(Mul, a, b, b, term);
                        (0..width).for_each(|at| next[at] = sums[at] + term[at]);
                    } else {
                        (0..width).for_each(|at| {
                            next[at] = unit.read(a[at]).mul_add(unit.read(b[at]), sums[at])
                        });
                    }
                    if (row + 1) % usize::from(group) == 0 || row + 1 == rows.count {
                        next.iter_mut().for_each(|x| *x = unit.rounder().round(*x));
                    }
                }
            }
            sums.copy_from_slice(next);
        }
    }
}

/// Short passes keep the processor busier than one long chain of operations would. If rounding
/// twice is `harmless`, the sum's error is not needed.
#[inline(always)]
fn add_short(
    unit: Unit,
    rounder: Rounder,
    [fused, harmless]: [bool; 2],
    rows: Rows<f64>,
    sums: &mut [f64],
) {
    assert!(rounder.format() != Format::F64);
    let (mut spare, mut terms) = ([0.0; WIDTH], [0.0; WIDTH]);
    for (chunk, sums) in sums.chunks_mut(WIDTH).enumerate() {
        let (column, width) = (chunk * WIDTH, sums.len());
        let terms = &mut terms[..width];
        for row in 0..rows.count {
            let a = &rows.values[rows.offset(row) + column..][..width];
            let b = row_factors(&rows, row, column, &mut spare[..width]);
            if unit.flushes_inputs() {
                terms
                    .iter_mut()
                    .zip(a)
                    .zip(b)
                    .for_each(|((term, &a), &b)| *term = unit.read(a) * unit.read(b));
                sums.iter_mut().for_each(|sum| *sum = unit.read(*sum));
            } else {
                terms.iter_mut().zip(a).zip(b).for_each(|((term, a), b)| *term = a * b);
            }
            if !fused {
                terms.iter_mut().for_each(|term| *term = unit.read(rounder.round(*term)));
            }
            if harmless {
                terms.iter_mut().zip(&*sums).for_each(|(term, sum)| *term += sum);
            } else {
                for (term, &sum) in terms.iter_mut().zip(&*sums) {
                    let (high, rest) = two_sum(sum, *term);
                    let downward = rounder.direction() == Rounding::Down && high == 0.0;
                    let sign =
                        if downward { (sum.to_bits() | term.to_bits()) & 1 << 63 } else { 0 };
                    *term = round_to_odd(f64::from_bits(high.to_bits() | sign), rest);
                }
            }
            sums.iter_mut().zip(&*terms).for_each(|(sum, &term)| *sum = rounder.round(term));
        }
    }
}
