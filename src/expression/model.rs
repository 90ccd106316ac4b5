//! What a computation is supposed to round, and edits that make it another computation.

use std::collections::BTreeSet;

use crate::number::{Format, Rounder};

/// One rounding's radius, in units of its worst case. A rounding error has a standard deviation of
/// about 0.43 unit roundoffs, so radii that add in quadrature stay at 4.6 standard deviations.
pub const RADIUS: f64 = 2.0;

/// Something that a kernel may keep in a narrower format than it computes in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StoredValue {
    /// The result of this site.
    Result(usize),
    /// Scaled copies of this site's operands, as when a formula is rearranged: the factors of a
    /// product in the storage format, or the terms of a difference in the accumulator's.
    Operands(usize),
}

/// The roundings that a sound computation may make.
#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    /// The format in which each step is done, and sums run in any usual order.
    pub accumulator: Format,
    /// Whether products may truncate, as tensor cores do.
    pub truncating: bool,
    /// The format of what is stored.
    pub storage: Format,
    /// What may be stored.
    pub stored: BTreeSet<StoredValue>,
}

impl Model {
    /// Inputs in `format`, with everything after them in its accumulator.
    pub fn tightest(format: Format) -> Self {
        let accumulator = format.accumulator();
        Self { accumulator, truncating: format != accumulator, storage: format, stored: [].into() }
    }

    /// The format that something may be stored in, if it may.
    pub fn stores(&self, what: StoredValue) -> Option<Format> {
        self.stored.contains(&what).then_some(self.storage)
    }
}

/// The radius of rounding `x` to `format`. It ignores where `x` lies in its binade, since a kernel
/// may round any multiple of it.
#[inline(always)]
pub fn rounding_radius(format: Format) -> impl Fn(f64) -> f64 + Copy {
    let (relative, floor) = (RADIUS * format.unit_roundoff(), format.ulp(0.0));
    #[inline(always)]
    move |x| relative * super::function::finite(x).abs() + floor
}

/// A change to the values of a site.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Edit {
    /// They are rounded.
    Round(Rounder),
    /// They are rounded, which ends their errors except where those could decide the rounding.
    Settle(Rounder),
    /// They are multiplied by this.
    Scale(f64),
    /// The operands get errors like those of rounding to this format.
    ShakeOperands(Format),
    /// They overflow and vanish where this format's range ends.
    Confine(Format),
    /// Those below this format's normal range become zero.
    Flush(Format),
    /// Those beyond this format's range become its largest.
    Saturate(Format),
}

impl Edit {
    /// Changes values in place. `divisor` is what a sum was divided by, after it could overflow.
    pub(super) fn apply(self, values: &mut [f64], divisor: f64) {
        let mut each =
            |change: &dyn Fn(f64) -> f64| values.iter_mut().for_each(|x| *x = change(*x));
        match self {
            Self::Round(rounder) | Self::Settle(rounder) => rounder.round_all(values),
            Self::Scale(factor) => values.iter_mut().for_each(|x| *x *= factor),
            // Equal values get equal errors, as they do in rounding. The factor is the mean of a
            // binade's spacing over its values.
            Self::ShakeOperands(format) => {
                let size = 0.72 * format.unit_roundoff() / 2f64.powi(31);
                for x in values {
                    let mixed =
                        (x.to_bits() ^ x.to_bits() >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                    *x *= 1.0 + size * f64::from((mixed >> 32) as i32);
                }
            }
            Self::Confine(format) => each(&|x| match format.round(x) {
                _ if (x * divisor).abs() > format.max_finite() => x * f64::INFINITY,
                rounded if rounded.abs() < format.min_normal() => rounded,
                _ => x,
            }),
            Self::Saturate(format) => each(&|x| x.clamp(-format.max_finite(), format.max_finite())),
            Self::Flush(format) => {
                each(&|x| if x.abs() < format.min_normal() { 0f64.copysign(x) } else { x });
            }
        }
    }
}
