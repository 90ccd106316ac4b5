//! Sums in twice the precision of f64 that keep a bound on what they lost.

use crate::number::{Format, power_of_two, two_sum};
use crate::vectorized;

use super::scratch::Scratch;

/// Below this, the rounding error of a product or a quotient may itself underflow.
const NEAR_UNDERFLOW: f64 = power_of_two(-900);
/// More than any underflow loses.
const UNDERFLOW_LOSS: f64 = power_of_two(-1000);

/// A number within `bound` of `high + low`, where the bound may be short by a thousandth.
///
/// A bound of zero means exact, down to the sign of a zero `high`. A `high` that is not finite is
/// the true value if the bound is finite. A bound that is not finite says nothing.
#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub high: f64,
    pub low: f64,
    pub bound: f64,
}

#[inline(always)]
fn loss_if(underflows: bool) -> f64 {
    if underflows { UNDERFLOW_LOSS } else { 0.0 }
}

impl Estimate {
    /// The start of a sum: adding to -0 changes nothing, not even the sign of a zero.
    pub const START: Self = Self::exactly(-0.0);
    pub const UNKNOWN: Self = Self { high: 0.0, low: 0.0, bound: f64::INFINITY };

    #[inline(always)]
    pub const fn exactly(high: f64) -> Self {
        Self { high, low: 0.0, bound: 0.0 }
    }

    /// `other` if `chosen`, in a form that vectorises.
    #[inline(always)]
    pub fn or_if(self, chosen: bool, other: Self) -> Self {
        Self {
            high: if chosen { other.high } else { self.high },
            low: if chosen { other.low } else { self.low },
            bound: if chosen { other.bound } else { self.bound },
        }
    }

    #[inline(always)]
    pub fn plus(self, x: f64) -> Self {
        let (high, error) = two_sum(self.high, x);
        Self { high, ..self }.plus_low(error)
    }

    #[inline(always)]
    fn plus_low(self, x: f64) -> Self {
        let (low, lost) = two_sum(self.low, x);
        Self { low, bound: self.bound + lost.abs(), ..self }
    }

    #[inline(always)]
    fn plus_product(self, a: f64, b: f64) -> Self {
        let product = a * b;
        let loss = loss_if((product.abs() < NEAR_UNDERFLOW) & (a != 0.0) & (b != 0.0));
        Self { bound: self.bound + loss, ..self }.plus(product).plus_low(a.mul_add(b, -product))
    }

    #[inline(always)]
    pub fn merged(self, other: Self) -> Self {
        Self { bound: self.bound + other.bound, ..self }.plus(other.high).plus_low(other.low)
    }

    /// The same, with `high` the nearest f64 to `high + low`.
    #[inline(always)]
    pub fn normalized(self) -> Self {
        let (high, low) = two_sum(self.high, self.low);
        // An overflow makes `low` NaN, and with it the bound.
        let moved = Self { high, low, bound: self.bound + 0.0 * low.abs() };
        Self { low: 0.0, ..self }.or_if((self.low != 0.0) & self.high.is_finite(), moved)
    }

    /// Divided by a power of two, or unknown if that would lose a bit.
    #[inline(always)]
    pub fn unscaled(self, scale: f64) -> Self {
        let inverse = 1.0 / scale;
        let (high, low, bound) = (self.high * inverse, self.low * inverse, self.bound * inverse);
        let intact =
            (high * scale == self.high) & (low * scale == self.low) & (bound * scale == self.bound);
        Self::UNKNOWN.or_if(intact, Self { high, low, bound }).or_if(!self.high.is_finite(), self)
    }

    /// `alpha * self + beta * c`, of a normalized estimate, for finite scales and `alpha` not 0.
    #[inline(always)]
    pub fn blended(self, alpha: f64, beta: f64, c: f64) -> Self {
        let bound = alpha.abs() * self.bound + loss_if(self.bound != 0.0);
        let low = if self.low == 0.0 { 0f64.copysign(self.high) } else { self.low };
        let sum = Self { bound, ..Self::START }.plus_product(alpha, self.high);
        let sum = sum.plus_product(alpha, low).plus_product(beta, c);
        let special = (if self.high.is_finite() { 0.0 } else { alpha * self.high })
            + (if c.is_finite() { 0.0 } else { beta * c });
        sum.or_if((special != 0.0) & self.bound.is_finite(), Self::exactly(special))
    }

    /// Divided by a number from 1 to 2^53.
    #[inline(always)]
    pub fn divided(self, divisor: f64) -> Self {
        let high = self.high / divisor;
        let (rest, lost) = two_sum((-high).mul_add(divisor, self.high), self.low);
        let low = rest / divisor;
        let lost = self.bound + lost.abs() + (-low).mul_add(divisor, rest).abs();
        let tiny = |x: f64| (x != 0.0) & (x.abs() < NEAR_UNDERFLOW);
        let bound = lost / divisor + loss_if((lost != 0.0) | tiny(self.high) | tiny(rest));
        Self { high, low, bound }.or_if(!self.high.is_finite(), self)
    }
}

/// How terms are added to an [`Estimate`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    /// For terms that are exact in f64 and far from its limits. The bound gathers the sizes of
    /// what joined `low`, and [`Estimates::close`] turns that into a bound on its error.
    Quick,
    /// For any terms.
    Careful,
    /// Adds only the terms with a factor that is not finite, to tell them from overflows.
    Specials,
}

impl Method {
    /// The quickest that suits factors of these formats, if the result's format is narrow too.
    pub fn quickest(formats: impl IntoIterator<Item = Format>) -> Self {
        let wide = formats.into_iter().any(|format| format == Format::F64);
        if wide { Self::Careful } else { Self::Quick }
    }

    #[inline(always)]
    pub fn add(self, sum: Estimate, x: f64) -> Estimate {
        match self {
            Self::Quick => {
                let (high, error) = two_sum(sum.high, x);
                Estimate { high, low: sum.low + error, bound: sum.bound + error.abs() }
            }
            Self::Careful => sum.plus(x),
            Self::Specials => Estimate::exactly(sum.high + if x.is_finite() { 0.0 } else { x }),
        }
    }

    #[inline(always)]
    pub fn add_product(self, sum: Estimate, a: f64, b: f64) -> Estimate {
        match self {
            Self::Quick => self.add(sum, a * b),
            Self::Careful => sum.plus_product(a, b),
            Self::Specials => Estimate::exactly(
                sum.high + if a.is_finite() & b.is_finite() { 0.0 } else { a * b },
            ),
        }
    }
}

/// Estimates side by side, a field at a time, so that loops over them vectorise.
pub(super) struct Estimates {
    fields: Scratch,
    stride: usize,
    len: usize,
}

impl Estimates {
    /// Estimates with arbitrary values.
    pub fn new(len: usize) -> Self {
        let stride = len.next_multiple_of(8) + 8;
        Self { fields: Scratch::new(3 * stride), stride, len }
    }

    pub fn started(len: usize) -> Self {
        let mut sums = Self::new(len);
        sums.restart(len);
        sums
    }

    /// Begins `len` empty sums: no more than there were at first.
    pub fn restart(&mut self, len: usize) {
        self.len = len;
        self.update(0, len, |_, _| Estimate::START);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn fields(&self) -> [&[f64]; 3] {
        let field = |index: usize| &self.fields[index * self.stride..][..self.len];
        [field(0), field(1), field(2)]
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Estimate {
        let [high, low, bound] = self.fields();
        Estimate { high: high[index], low: low[index], bound: bound[index] }
    }

    /// Replaces `count` estimates from `first` on. `change` gets their places, counted from 0.
    #[inline(always)]
    pub fn update(
        &mut self,
        first: usize,
        count: usize,
        change: impl FnMut(usize, Estimate) -> Estimate,
    ) {
        let (high, rest) = self.fields[first..].split_at_mut(self.stride);
        let (low, bound) = rest.split_at_mut(self.stride);
        update(&mut high[..count], &mut low[..count], &mut bound[..count], change);
    }

    /// Adds rows of terms, one term to each sum. The last row may be short.
    pub fn add_rows(&mut self, method: Method, a: &[f64], b: Option<&[f64]>) {
        macro_rules! methods {
            ($($method:ident)*) => {
                match (method, b) {
                    $((Method::$method, None) => vectorized!(for a in a.chunks(self.len) {
                        self.update(0, a.len(), #[inline(always)] move |lane, sum| {
                            Method::$method.add(sum, a[lane])
                        });
                    }),
                    (Method::$method, Some(b)) => vectorized!({
                        for (a, b) in a.chunks(self.len).zip(b.chunks(self.len)) {
                            let b = &b[..a.len()];
                            self.update(0, a.len(), #[inline(always)] move |lane, sum| {
                                Method::$method.add_product(sum, a[lane], b[lane])
                            });
                        }
                    }),)*
                }
            };
        }
        methods!(Quick Careful Specials);
    }

    /// Ends sums of at most `terms` terms each.
    pub fn close(&mut self, method: Method, terms: usize) {
        if method == Method::Quick {
            let factor = terms as f64 * f64::EPSILON;
            self.update(0, self.len, |_, sum| Estimate { bound: sum.bound * factor, ..sum });
        }
    }

    /// Takes every infinity and NaN as true, which is right if no finite term could overflow.
    pub fn trust_specials(&mut self) {
        vectorized!(self.update(
            0,
            self.len,
            #[inline(always)]
            move |_, sum| { sum.or_if(!sum.high.is_finite(), Estimate::exactly(sum.high)) }
        ));
    }

    /// The sum of the sums, whose number must be a multiple of 4.
    pub fn total(&self) -> Estimate {
        let [high, low, bound] = self.fields().map(|field| field.as_chunks::<4>().0);
        let (mut highs, mut lows, mut bounds) = (high[0], low[0], bound[0]);
        vectorized!(for ((high, low), bound) in high.iter().zip(low).zip(bound).skip(1) {
            update(
                &mut highs,
                &mut lows,
                &mut bounds,
                #[inline(always)]
                move |lane, sum| {
                    sum.merged(Estimate { high: high[lane], low: low[lane], bound: bound[lane] })
                },
            );
        });
        let lane = |lane| Estimate { high: highs[lane], low: lows[lane], bound: bounds[lane] };
        lane(0).merged(lane(1)).merged(lane(2).merged(lane(3)))
    }
}

/// Separate arguments tell the compiler that the fields do not overlap.
#[inline(always)]
fn update(
    high: &mut [f64],
    low: &mut [f64],
    bound: &mut [f64],
    mut change: impl FnMut(usize, Estimate) -> Estimate,
) {
    for lane in 0..high.len() {
        let new = change(lane, Estimate { high: high[lane], low: low[lane], bound: bound[lane] });
        (high[lane], low[lane], bound[lane]) = (new.high, new.low, new.bound);
    }
}
