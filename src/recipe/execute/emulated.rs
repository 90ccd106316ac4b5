//! Running sums in any arithmetic, carried in f64.

use crate::number::arithmetic::Elementwise::{self, Add, Fma, Mul, Sub};
use crate::number::arithmetic::{Fpu, directed};
use crate::number::{Format, Rounder, Rounding, power_of_two, two_sum};
use crate::recipe::order::Running;
use crate::vectorized;

use super::adder::{Adder, RowFactors, TermRows};

/// Sums taken at a time.
const WIDTH: usize = 64;

/// An arithmetic that the processor lacks.
pub struct Emulated {
    /// The arithmetic.
    pub unit: Fpu,
    /// Whether plain running sums use FMA.
    pub fma: bool,
    /// The significant bits of a term's factors together.
    pub product_bits: i32,
}

impl Adder<f64> for Emulated {
    fn run(&self, running: Running, rows: TermRows<f64>, sums: &mut [f64]) {
        let multiplies = matches!(rows.factors, RowFactors::Each(_) | RowFactors::Shared(..));
        let fused = match running {
            Running::Plain | Running::Kahan => self.fma || !multiplies,
            Running::Unfused | Running::Wide(_) => !multiplies,
            Running::Fused(_) => true,
        };
        for (chunk, sums) in sums.chunks_mut(WIDTH).enumerate() {
            let terms = LaneTerms { rows, column: chunk * WIDTH, running, fused };
            let format = self.unit.format();
            if self.product_bits <= 48 && format != Format::F64 && format.has_negative_zero() {
                self.run_short(terms, sums);
            } else if !self.run_directed(terms, sums) {
                self.run_generally(terms, sums);
            }
        }
    }
}

/// The terms of up to [`WIDTH`] sums, and how they enter.
#[derive(Clone, Copy)]
struct LaneTerms<'a> {
    rows: TermRows<'a, f64>,
    column: usize,
    running: Running,
    /// Whether products enter unrounded.
    fused: bool,
}

impl<'a> LaneTerms<'a> {
    /// The two factors of as many terms of a row as `spare` has room for.
    #[inline(always)]
    fn factors<'b>(&self, row: usize, spare: &'b mut [f64]) -> [&'b [f64]; 2]
    where
        'a: 'b,
    {
        let start = self.rows.offset(row) + self.column;
        let values = &self.rows.values[start..][..spare.len()];
        match self.rows.factors {
            RowFactors::Each(factors) => return [values, &factors[start..][..values.len()]],
            RowFactors::Shared(factors, stride) => spare.fill(factors[row * stride]),
            RowFactors::Partial | RowFactors::One => spare.fill(1.0),
            RowFactors::Unread(..) => unreachable!("the terms were read"),
        }
        [values, spare]
    }

    /// The size of the groups in which a sum is carried in f64, if it is.
    #[inline(always)]
    fn group(&self) -> Option<usize> {
        match self.running {
            Running::Fused(group) | Running::Wide(group) => Some(group.into()),
            _ => None,
        }
    }
}

impl Emulated {
    /// Sums in a narrow format of factors that f32 holds, whose products are exact in f64 and far
    /// from the ends of its range.
    fn run_short(&self, terms: LaneTerms, sums: &mut [f64]) {
        let (unit, rounder) = (self.unit, self.unit.rounder());
        // Rounding first to f64 cannot make or break a tie between two values of the format, nor
        // between one with a short range and a short product.
        let takes_any_term = !terms.fused
            || matches!(terms.rows.factors, RowFactors::Partial)
            || self.product_bits <= 22 && unit.format().exponent_bits() <= 5;
        macro_rules! in_direction {
            ($($direction:ident)*) => {
                match rounder.direction() {
                    $(Rounding::$direction => vectorized!({
                        let direction = Rounding::$direction;
                        NarrowAdder { unit, direction }.run(terms, takes_any_term, sums)
                    }),)*
                }
            };
        }
        in_direction!(NearestEven NearestAway TowardZero Up Down);
    }

    /// Plain sums in f64 with a directed rounding. Leaves them be and gives false if they are not,
    /// or if a value comes near the ends of the range.
    fn run_directed(&self, terms: LaneTerms, sums: &mut [f64]) -> bool {
        let rounder = Rounder::new(Format::F64, self.unit.rounder().direction());
        if self.unit != Fpu::new(rounder) || terms.running == Running::Kahan {
            return false;
        }
        let totals = &mut [0.0; WIDTH][..sums.len()];
        totals.copy_from_slice(sums);
        let in_range = vectorized!(add_directed(terms, rounder.direction(), totals));
        if in_range {
            sums.copy_from_slice(totals);
        }
        in_range
    }

    /// Any running sum, an operation at a time.
    fn run_generally(&self, terms: LaneTerms, sums: &mut [f64]) {
        let (unit, width) = (self.unit, sums.len());
        let apply =
            |operation: Elementwise, a: &[f64], b: &[f64], c: &[f64], out: &mut [f64]| match out {
                [out] => *out = unit.apply(operation, [a[0], b[0], c[0]]),
                _ => unit.apply_all(operation, [a, b, c], out),
            };
        let mut buffers = [[0.0; WIDTH]; 5];
        let [spare, term, corrected, next, error] =
            buffers.each_mut().map(|buffer| &mut buffer[..width]);
        for row in 0..terms.rows.count {
            let [a, b] = terms.factors(row, spare);
            if !terms.fused {
                apply(Mul, a, b, b, term);
            }
            match terms.group() {
                Some(group) => {
                    vectorized!(for at in 0..width {
                        next[at] = match terms.fused {
                            true => unit.read(a[at]).mul_add(unit.read(b[at]), sums[at]),
                            false => sums[at] + term[at],
                        };
                    });
                    if (row + 1) % group == 0 || row + 1 == terms.rows.count {
                        unit.rounder().round_all(next);
                    }
                }
                None if terms.running == Running::Kahan => {
                    if terms.fused {
                        error.iter_mut().for_each(|error| *error = -*error);
                        apply(Fma, a, b, error, corrected);
                    } else {
                        apply(Sub, term, error, error, corrected);
                    }
                    apply(Add, sums, corrected, corrected, next);
                    apply(Sub, next, sums, sums, term);
                    apply(Sub, term, corrected, corrected, error);
                }
                None if terms.fused => apply(Fma, a, b, sums, next),
                None => apply(Add, sums, term, term, next),
            }
            sums.copy_from_slice(next);
        }
    }
}

/// A narrow arithmetic on moderate operands, whose direction the compiler knows. It works in short
/// passes, which keep the processor busier than one long chain of operations would.
#[derive(Clone, Copy)]
struct NarrowAdder {
    unit: Fpu,
    direction: Rounding,
}

impl NarrowAdder {
    /// Reads values that were rounded, unless that has flushed them already.
    #[inline(always)]
    fn read(self, values: &mut [f64]) {
        if self.unit.flushes_inputs() && !self.unit.rounder().flushes() {
            values.iter_mut().for_each(|x| *x = self.unit.read(*x));
        }
    }

    /// Replaces each value by `change` of it and its partner, rounded.
    #[inline(always)]
    fn round(self, values: &mut [f64], others: &[f64], change: impl Fn(f64, f64) -> f64) {
        let rounder = self.unit.rounder();
        for (x, &other) in values.iter_mut().zip(others) {
            *x = rounder.narrow(change(*x, other), self.direction);
        }
        if rounder.flushes() {
            values.iter_mut().for_each(|x| *x = rounder.flush(*x));
        }
    }

    /// Adds `terms` times `sign`, which are not read again. If the sum `has_no_false_ties` in f64,
    /// then to nearest its error is not needed.
    #[inline(always)]
    fn add(self, sums: &mut [f64], terms: &[f64], sign: f64, has_no_false_ties: bool) {
        self.read(sums);
        if has_no_false_ties && self.direction == Rounding::NearestEven {
            return self.round(sums, terms, |sum, term| sum + sign * term);
        }
        for (sum, &term) in sums.iter_mut().zip(terms) {
            // As `round_to_odd`, less the cases that such sums cannot meet.
            let (high, rest) = two_sum(*sum, sign * term);
            let inward = (high.to_bits() ^ rest.to_bits()) >> 63;
            let odd = f64::from_bits(high.to_bits().wrapping_sub(inward) | 1);
            let exact = signed(high, [*sum, sign * term], self.direction);
            *sum = if rest.abs() > 0.0 { odd } else { exact };
        }
        self.round(sums, terms, |sum, _| sum);
    }

    #[inline(always)]
    fn run(self, terms: LaneTerms, takes_any_term: bool, sums: &mut [f64]) {
        let mut buffers = [[0.0; WIDTH]; 2];
        let [spare, products] = buffers.each_mut().map(|all| &mut all[..sums.len()]);
        // Most calls take a few terms, and would spend longer clearing room that they do not use.
        let kept = if terms.running == Running::Kahan { sums.len() } else { 0 };
        let mut compensation = vec![0.0; 2 * kept];
        let (errors, old) = compensation.split_at_mut(kept);
        let (unit, group, mut taken) = (self.unit, terms.group(), 0);
        for row in 0..terms.rows.count {
            let [a, b] = terms.factors(row, spare);
            let each = products.iter_mut().zip(a).zip(b);
            if unit.flushes_inputs() {
                each.for_each(|((out, &a), &b)| *out = unit.read(a) * unit.read(b));
            } else {
                each.for_each(|((out, a), b)| *out = a * b);
            }
            if !terms.fused {
                self.round(products, a, |product, _| product);
            }
            if let Some(group) = group {
                sums.iter_mut().zip(&*products).for_each(|(sum, product)| *sum += product);
                taken += 1;
                if taken == group || row + 1 == terms.rows.count {
                    self.round(sums, a, |sum, _| sum);
                    taken = 0;
                }
                continue;
            }
            if row == 0 {
                sums.iter_mut().for_each(|sum| *sum = unit.read(*sum));
            }
            if !terms.fused {
                self.read(products);
            }
            if terms.running != Running::Kahan {
                self.add(sums, products, 1.0, takes_any_term);
                continue;
            }
            // `errors` becomes the corrected term, and `products` the next error.
            errors.iter_mut().for_each(|error| *error = -*error);
            self.add(errors, products, 1.0, takes_any_term);
            self.read(errors);
            self.read(sums);
            old.copy_from_slice(sums);
            self.add(sums, errors, 1.0, true);
            products.copy_from_slice(sums);
            for part in [&*old, &*errors] {
                self.add(products, part, -1.0, true);
            }
            errors.copy_from_slice(products);
        }
    }
}

/// A sum in f64, with the sign that an exact zero has in this direction.
#[inline(always)]
fn signed(sum: f64, [left, right]: [f64; 2], direction: Rounding) -> f64 {
    let matters = (direction == Rounding::Down) & (sum == 0.0);
    let sign = if matters { (left.to_bits() | right.to_bits()) & 1 << 63 } else { 0 };
    f64::from_bits(sum.to_bits() | sign)
}

/// Continues plain sums in f64, and says whether every value stayed far from the ends of its range.
#[inline(always)]
fn add_directed(terms: LaneTerms, direction: Rounding, sums: &mut [f64]) -> bool {
    let mut buffers = [[0.0; WIDTH]; 3];
    let [spare, products, rests] = buffers.each_mut().map(|all| &mut all[..sums.len()]);
    let (round, mut strays) = (directed(direction), 0u64);
    // Fewer than 2^32 terms below this cannot overflow.
    let is_huge = |x: f64| x.abs() > power_of_two(960);
    sums.iter().for_each(|&sum| strays |= u64::from(is_huge(sum)));
    for row in 0..terms.rows.count {
        let [a, b] = terms.factors(row, spare);
        for (((product, rest), &a), &b) in products.iter_mut().zip(rests.iter_mut()).zip(a).zip(b) {
            (*product, *rest) = Mul.unrounded([a, b, b]);
            let is_tiny = (product.abs() < power_of_two(-800)) & (a != 0.0) & (b != 0.0);
            strays |= u64::from(is_tiny | is_huge(*product));
        }
        if terms.fused {
            for (((sum, rest), &a), &b) in sums.iter_mut().zip(rests.iter_mut()).zip(a).zip(b) {
                let (high, own) = Fma.unrounded([a, b, *sum]);
                (*sum, *rest) = (signed(high, [*sum, a * b], direction), own);
            }
        } else {
            products.iter_mut().zip(&*rests).for_each(|(x, &rest)| *x = round(*x, rest));
            for ((sum, rest), &product) in sums.iter_mut().zip(rests.iter_mut()).zip(&*products) {
                let (high, own) = two_sum(*sum, product);
                (*sum, *rest) = (signed(high, [*sum, product], direction), own);
            }
        }
        sums.iter_mut().zip(&*rests).for_each(|(x, &rest)| *x = round(*x, rest));
    }
    strays == 0
}
