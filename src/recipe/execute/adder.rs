//! Running sums side by side: the one primitive that the vectorised executors are built on.

use std::borrow::Cow;

use bytemuck::Pod;

use crate::number::Format;
use crate::number::vector::fearless_simd::SimdFloatElement;
use crate::recipe::order::Running;
use crate::tensor::Tensor;
use crate::vectorized;

use super::unread::Unread;

/// A floating-point type of the processor.
pub trait Carrier: SimdFloatElement + Pod + Into<f64> + Send + Sync {
    /// Its format.
    const FORMAT: Format;
    /// The nearest value.
    fn from_f64(x: f64) -> Self;
    /// `self * b + c`, with one rounding.
    fn fma(self, b: Self, c: Self) -> Self;
    /// The value, or for any NaN the same one on every machine.
    fn canonical(self) -> Self;
    /// The elements of a tensor in row-major order.
    fn elements(tensor: &Tensor) -> Cow<'_, [Self]>;
    /// Fills `out` with the elements from `start` on.
    fn read(tensor: &Tensor, start: usize, out: &mut [Self]);
    /// The elements, if they need no copy.
    fn in_place(tensor: &Tensor) -> Option<&[Self]> {
        tensor.as_slice().filter(|_| tensor.format() == Some(Self::FORMAT))
    }
}

macro_rules! value {
    ($type:ty, $format:ident, $elements:ident, $read:ident) => {
        impl Carrier for $type {
            const FORMAT: Format = Format::$format;

            #[inline(always)]
            fn from_f64(x: f64) -> Self {
                x as $type
            }

            #[inline(always)]
            fn fma(self, b: Self, c: Self) -> Self {
                self.mul_add(b, c)
            }

            #[inline(always)]
            fn canonical(self) -> Self {
                if self.is_nan() { Self::NAN } else { self }
            }

            fn elements(tensor: &Tensor) -> Cow<'_, [Self]> {
                tensor.$elements()
            }

            fn read(tensor: &Tensor, start: usize, out: &mut [Self]) {
                tensor.$read(start, out)
            }
        }
    };
}

value!(f32, F32, to_f32, read_f32);
value!(f64, F64, to_f64, read_f64);

/// What the values of [`TermRows`] are multiplied by.
#[derive(Clone, Copy)]
pub enum RowFactors<'a, V> {
    /// Nothing: the values are partial sums.
    Partial,
    /// Nothing: the values are the terms of a plain sum.
    One,
    /// A factor for each value, laid out as the values are.
    Each(&'a [V]),
    /// One factor for each row, this far apart. `picks` does not apply to them.
    Shared(&'a [V], usize),
    /// Neither values nor factors have been read; they start at this term. No [`Adder`] is given these.
    Unread(&'a Unread<'a>, usize),
}

/// The terms of several sums: each row holds one term of each.
#[derive(Clone, Copy)]
pub struct TermRows<'a, V> {
    /// The rows.
    pub values: &'a [V],
    /// The other factor of each term.
    pub factors: RowFactors<'a, V>,
    /// The distance from one row to the next.
    pub stride: usize,
    /// The number of rows.
    pub count: usize,
    /// Which rows to take, if not the first ones in turn.
    pub picks: Option<&'a [u32]>,
}

impl<'a, V> TermRows<'a, V> {
    /// Rows of `width` values with nothing between them.
    pub fn packed(values: &'a [V], factors: RowFactors<'a, V>, width: usize) -> Self {
        Self { values, factors, stride: width, count: values.len() / width, picks: None }
    }

    /// `count` of the rows, `step` apart from `first` on. Picked rows are taken in turn.
    #[inline(always)]
    pub fn select(self, first: usize, step: usize, count: usize) -> Self {
        let from = |values: &'a [V], stride: usize| &values[values.len().min(first * stride)..];
        let moved = if self.picks.is_some() { 0 } else { self.stride };
        let factors = match self.factors {
            RowFactors::Each(factors) => RowFactors::Each(from(factors, moved)),
            RowFactors::Shared(factors, stride) => {
                RowFactors::Shared(from(factors, stride), stride * step)
            }
            RowFactors::Unread(line, start) => RowFactors::Unread(line, start + first * moved),
            other => other,
        };
        let picks = self.picks.map(|picks| &picks[first..]);
        Self { values: from(self.values, moved), factors, stride: self.stride * step, count, picks }
    }

    /// Whether consecutive rows of `width` values can be taken as one wider row.
    #[inline(always)]
    pub fn are_adjacent(&self, width: usize) -> bool {
        self.stride == width && !matches!(self.factors, RowFactors::Shared(..))
    }

    /// Where a row starts.
    #[inline(always)]
    pub fn offset(&self, row: usize) -> usize {
        self.picks.map_or(row, |picks| picks[row] as usize) * self.stride
    }
}

/// An arithmetic that carries its values in `V`.
pub trait Adder<V>: Sync {
    /// Continues each of `sums` with its term of every row.
    fn run(&self, running: Running, rows: TermRows<V>, sums: &mut [V]);
}

/// The processor's own arithmetic: nearest even, keeping subnormals.
pub struct NativeAdder {
    /// Whether plain running sums use FMA.
    pub fma: bool,
}

impl<V: Carrier> Adder<V> for NativeAdder {
    fn run(&self, running: Running, rows: TermRows<V>, sums: &mut [V]) {
        /// Rows taken at a time where the sums outnumber the registers.
        const BAND: usize = 16;
        let fused = self.fma && running != Running::Unfused;
        match running {
            Running::Fused(_) | Running::Wide(_) => run_widely(running, rows, sums),
            Running::Kahan => run_compensated(fused, rows, sums),
            _ if sums.len() <= 64 || rows.picks.is_some() => run_plainly(fused, rows, sums),
            _ => (0..rows.count).step_by(BAND).for_each(|first| {
                run_plainly(fused, rows.select(first, 1, BAND.min(rows.count - first)), sums);
            }),
        }
    }
}

/// Runs `$take` on every term, with as many sums at a time as fit in registers. `$take` changes
/// the sum and its compensation, given the two factors.
macro_rules! in_registers {
    ($rows:ident, $sums:ident, [$($width:literal)*], $take:expr) => {{
        let mut done = 0;
        $(while $sums.len() - done >= $width {
            let sums = $sums[done..].first_chunk_mut().expect("enough are left");
            run_fixed::<V, $width>($rows, done, sums, $take);
            done += $width;
        })*
    }};
}

fn run_plainly<V: Carrier>(fused: bool, rows: TermRows<V>, sums: &mut [V]) {
    vectorized!(if fused {
        in_registers!(rows, sums, [32 16 8 4 1], |sum: &mut V, _: &mut V, a: V, b: V| {
            *sum = a.fma(b, *sum)
        });
    } else {
        in_registers!(rows, sums, [32 16 8 4 1], |sum: &mut V, _: &mut V, a: V, b: V| {
            *sum += a * b
        });
    });
}

fn run_compensated<V: Carrier>(fused: bool, rows: TermRows<V>, sums: &mut [V]) {
    vectorized!(in_registers!(rows, sums, [32 8 1], |sum: &mut V, error: &mut V, a: V, b: V| {
        let corrected = if fused { a.fma(b, -*error) } else { a * b - *error };
        let next = *sum + corrected;
        (*error, *sum) = ((next - *sum) - corrected, next);
    }));
}

#[inline(always)]
fn run_fixed<V: Carrier, const N: usize>(
    rows: TermRows<V>,
    column: usize,
    out: &mut [V; N],
    take: impl Fn(&mut V, &mut V, V, V),
) {
    let (mut sums, mut errors) = (*out, [V::default(); N]);
    macro_rules! each_row {
        (|$row:ident, $offset:ident| $factors:expr) => {
            for $row in 0..rows.count {
                let $offset = rows.offset($row) + column;
                let values: [V; N] =
                    *rows.values[$offset..].first_chunk().expect("the row is whole");
                let factors: [V; N] = $factors;
                for at in 0..N {
                    take(&mut sums[at], &mut errors[at], values[at], factors[at]);
                }
            }
        };
    }
    match rows.factors {
        RowFactors::Partial | RowFactors::One => each_row!(|row, offset| [V::from(1u8); N]),
        RowFactors::Each(factors) => {
            each_row!(|row, offset| *factors[offset..].first_chunk().expect("the row is whole"))
        }
        RowFactors::Shared(factors, stride) => each_row!(|row, offset| [factors[row * stride]; N]),
        RowFactors::Unread(..) => unreachable!("the terms were read"),
    }
    *out = sums;
}

/// Sums that are carried in f64 and rounded after each group of terms.
fn run_widely<V: Carrier>(running: Running, rows: TermRows<V>, sums: &mut [V]) {
    let (Running::Fused(group) | Running::Wide(group)) = running else {
        unreachable!("it has groups")
    };
    for (column, sum) in sums.iter_mut().enumerate() {
        for first in (0..rows.count).step_by(group.into()) {
            let mut wide: f64 = (*sum).into();
            for row in first..rows.count.min(first + usize::from(group)) {
                let at = rows.offset(row) + column;
                let (a, b) = match rows.factors {
                    RowFactors::Partial | RowFactors::One => (rows.values[at], V::from(1u8)),
                    RowFactors::Each(factors) => (rows.values[at], factors[at]),
                    RowFactors::Shared(factors, stride) => (rows.values[at], factors[row * stride]),
                    RowFactors::Unread(..) => unreachable!("the terms were read"),
                };
                // The product of two f32 values is exact in f64.
                wide += if running == Running::Wide(group) {
                    (a * b).into()
                } else {
                    a.into() * b.into()
                };
            }
            *sum = V::from_f64(wide);
        }
    }
}
