//! One pass over several runs: the inner products of their differences from the right side.

use std::ops::Range;

use crate::measure::sides::{cut, map_ranges};
use crate::number::{Format, power_of_two};
use crate::tensor::Tensor;

/// Elements read at once from each run.
const BLOCK: usize = 1024;

/// The right side and the runs, the left side first, with the elements of each step together.
pub struct Ensemble {
    right: Tensor,
    runs: Vec<Tensor>,
    /// Where the left or the right side is text, the value of each element's last digit.
    digits: Option<Tensor>,
}

/// Sums over some elements. All but the counts are in units of `scale`, so that squares fit.
#[derive(Clone)]
pub struct DifferenceSums {
    pub scale: f64,
    /// The inner product of each two runs' differences, in the lower triangle.
    pub gram: Vec<Vec<f64>>,
    /// Each run's largest difference.
    pub peaks: Vec<f64>,
    /// Where the left side differs: how often, the sum of the squared ULPs, and the largest ULP.
    pub differing: u64,
    pub ulp_squares: f64,
    pub largest_ulp: f64,
    /// Where any run differs, which no fill value does: how often, and the right side's sums.
    pub varying: u64,
    pub sum: f64,
    pub squares: f64,
    /// Elements with a NaN or an infinity against another value: in left alone, or in a sound run.
    pub non_finite: u64,
    pub unusable: u64,
}

impl Ensemble {
    /// All have one shape. `axis` is that of the steps.
    pub fn new(left: &Tensor, right: &Tensor, sound: &[Tensor], axis: Option<usize>) -> Self {
        let others = (0..right.shape().len()).filter(|&other| Some(other) != axis);
        let axes: Vec<usize> = axis.into_iter().chain(others).collect();
        let printed: Vec<_> = [left, right].into_iter().filter_map(Tensor::last_places).collect();
        let digits = (!printed.is_empty()).then(|| {
            Tensor::from_chunks(right.shape(), Format::F64, |start, out| {
                for (digit, index) in out.iter_mut().zip(start..) {
                    let place = printed.iter().map(|places| places[index]).max();
                    *digit = place.map_or(0.0, |place| pxfm::f_exp10(place.into()));
                }
            })
        });
        Self {
            right: right.permuted(&axes),
            runs: [left].into_iter().chain(sound).map(|run| run.permuted(&axes)).collect(),
            digits: digits.map(|digits| digits.permuted(&axes)),
        }
    }

    /// The sums over a range. They do not depend on the number of threads.
    pub fn moments(&self, range: Range<usize>) -> DifferenceSums {
        let total = |parts: &mut dyn Iterator<Item = DifferenceSums>| {
            parts
                .reduce(DifferenceSums::followed_by)
                .unwrap_or_else(|| DifferenceSums::new(self.runs.len()))
        };
        let parts = map_ranges(range.len(), |part| {
            let part = range.start + part.start..range.start + part.end;
            total(&mut cut(part, BLOCK).map(|block| self.block(block)))
        });
        total(&mut parts.into_iter())
    }

    fn block(&self, range: Range<usize>) -> DifferenceSums {
        let read = |tensor: &Tensor| {
            let mut values = vec![0.0; range.len()];
            tensor.read_f64(range.start, &mut values);
            values
        };
        let (right, digits) = (read(&self.right), self.digits.as_ref().map(read));
        let differences = |run: &Tensor| {
            let (mut values, formats) = (read(run), [run.format(), self.right.format()]);
            values.iter_mut().zip(&right).for_each(|(x, &y)| *x = difference(*x, y, formats));
            values
        };
        let mut runs: Vec<Vec<f64>> = self.runs.iter().map(differences).collect();
        let mut sums = DifferenceSums::new(runs.len());
        for at in 0..right.len() {
            let is_unusable = runs[1..].iter().any(|run| run[at].is_nan());
            if is_unusable || runs[0][at].is_nan() {
                *(if is_unusable { &mut sums.unusable } else { &mut sums.non_finite }) += 1;
                runs.iter_mut().for_each(|run| run[at] = 0.0);
            }
        }
        let largest = |run: &Vec<f64>| run.iter().fold(0.0, |most, x| x.abs().max(most));
        let exponent = (runs.iter().map(largest).fold(0.0, f64::max).to_bits() >> 52) as i32;
        sums.scale = power_of_two((exponent - 1023).clamp(-1022, 1022));
        let inverse = sums.scale.recip();
        runs.iter_mut().flatten().for_each(|x| *x *= inverse);
        sums.peaks = runs.iter().map(largest).collect();
        for (row, a) in sums.gram.iter_mut().zip(&runs) {
            for (product, b) in row.iter_mut().zip(&runs) {
                *product = a.iter().zip(b).map(|(x, y)| x * y).sum();
            }
        }
        let formats = self.runs[0].format().into_iter().chain(self.right.format());
        let format = formats.reduce(Format::narrower);
        for (at, &y) in right.iter().enumerate() {
            if runs.iter().any(|run| run[at] != 0.0) {
                sums.varying += 1;
                sums.sum += y * inverse;
                sums.squares += (y * inverse) * (y * inverse);
            }
            if runs[0][at] != 0.0 {
                let digit = digits.as_ref().map_or(0.0, |digits| digits[at]);
                let ulp = format.map_or(0.0, |format| format.ulp(y)).max(digit) * inverse;
                sums.differing += 1;
                sums.ulp_squares += ulp * ulp;
                sums.largest_ulp = sums.largest_ulp.max(ulp);
            }
        }
        sums
    }
}

/// `x - y`, or NaN where a NaN or an infinity faces another value. It is zero where the two are one
/// value in two formats, so that fill values and masks such as `finfo.min` count for nothing.
#[inline]
fn difference(x: f64, y: f64, formats: [Option<Format>; 2]) -> f64 {
    let is_recast = || match formats {
        [Some(own), Some(other)] if own != other => {
            let narrow = own.narrower(other);
            narrow.round(x) == narrow.round(y) && narrow.round(x).is_finite()
                || x.abs() == own.max_finite() && y == other.max_finite().copysign(x)
        }
        _ => false,
    };
    match x.is_finite() && y.is_finite() {
        _ if x == y || x.is_nan() && y.is_nan() => 0.0,
        false => f64::NAN,
        true if is_recast() => 0.0,
        true => (x - y).clamp(f64::MIN, f64::MAX),
    }
}

impl DifferenceSums {
    fn new(runs: usize) -> Self {
        Self {
            scale: f64::MIN_POSITIVE,
            gram: (1..=runs).map(|length| vec![0.0; length]).collect(),
            peaks: vec![0.0; runs],
            differing: 0,
            ulp_squares: 0.0,
            largest_ulp: 0.0,
            varying: 0,
            sum: 0.0,
            squares: 0.0,
            non_finite: 0,
            unusable: 0,
        }
    }

    /// The sums over both sets of elements.
    pub fn followed_by(self, next: Self) -> Self {
        let (mut all, part) = if self.scale >= next.scale { (self, next) } else { (next, self) };
        let shrink = part.scale / all.scale;
        for (sum, more) in all.gram.iter_mut().flatten().zip(part.gram.iter().flatten()) {
            *sum += more * shrink * shrink;
        }
        for (peak, other) in all.peaks.iter_mut().zip(part.peaks) {
            *peak = peak.max(other * shrink);
        }
        all.ulp_squares += part.ulp_squares * shrink * shrink;
        all.largest_ulp = all.largest_ulp.max(part.largest_ulp * shrink);
        all.sum += part.sum * shrink;
        all.squares += part.squares * shrink * shrink;
        all.differing += part.differing;
        all.varying += part.varying;
        all.non_finite += part.non_finite;
        all.unusable += part.unusable;
        all
    }

    /// The squared length of the part of left's difference that no combination of the sound runs'
    /// differences gives, by eliminating each of those from the Gram matrix.
    pub fn unexplained(&self) -> f64 {
        /// A direction with less than this share of its squared length left is lost in rounding.
        const INDEPENDENT: f64 = 1e-12;
        let mut gram = self.gram.clone();
        for pivot in (1..gram.len()).rev() {
            let row = gram.pop().expect("there is a row for each run");
            if row[pivot] > INDEPENDENT * self.gram[pivot][pivot] {
                for (rest, factor) in gram.iter_mut().zip(&row) {
                    rest.iter_mut().zip(&row).for_each(|(x, y)| *x -= factor / row[pivot] * y);
                }
            }
        }
        gram[0][0].max(0.0)
    }
}
