//! Rows or columns that differ by sign or by a factor of their own, as eigenvectors do.

use crate::measure::Diff;
use crate::measure::sides::Sides;
use crate::measure::words::{counted, grouped, listed, significant};
use crate::tensor::{Tensor, row_major_strides};

use super::Relation;

/// The most lines along an axis that are looked at, and the most elements of all of them together.
const LINES: usize = 1 << 13;
const ELEMENTS: usize = 1 << 16;

/// The share of the squared difference that the factors must account for.
const ACCOUNTED: f64 = 0.9;

/// The rows, or the columns, of all the matrices in two tensors.
struct PairedLines<'a> {
    sides: &'a Sides,
    noun: &'static str,
    length: usize,
    stride: usize,
    /// A size to divide by, so that squares neither overflow nor vanish.
    scale: f64,
}

/// The lines that have a factor.
struct ScaledLines {
    phrase: String,
    are_signs: bool,
    accounted: f64,
}

/// The rule, with its sentence. It is first tried on the lines through the worst element.
pub fn find(sides: &Sides, diff: &Diff) -> Option<(Relation, String)> {
    let &[.., rows @ (2..), columns @ (2..)] = &sides.shape[..] else { return None };
    if sides.left.is_vast() || sides.right.is_vast() {
        return None;
    }
    let strides = row_major_strides(&sides.shape);
    let worst = diff.worst.first()?.index.iter().zip(strides).map(|(at, by)| at * by).sum();
    let both = [("column", rows, columns), ("row", columns, 1)].map(|(noun, length, stride)| {
        PairedLines { sides, noun, length, stride, scale: diff.max_abs.0 }
    });
    let tried = both.each_ref().map(|lines| factor(&lines.pairs(lines.through(worst), 64), sides));
    let first = tried.iter().position(Option::is_some)?;
    let mut found: Vec<ScaledLines> = both[first].scaled(worst).into_iter().collect();
    if found.first().is_none_or(|lines| lines.accounted < ACCOUNTED) {
        let other = both[1 - first].scaled(worst);
        found.retain(|_| other.as_ref().is_none_or(|lines| lines.accounted < ACCOUNTED));
        found.extend(other);
    }
    if found.iter().map(|lines| lines.accounted).sum::<f64>() < ACCOUNTED {
        return None;
    }
    let are_signs = found.iter().all(|lines| lines.are_signs);
    let phrases: Vec<String> = found.into_iter().map(|lines| lines.phrase).collect();
    let relation = if are_signs { Relation::Signs } else { Relation::Factors };
    Some((relation, format!("Left differs from right {}.", phrases.join(", and "))))
}

impl PairedLines<'_> {
    fn through(&self, index: usize) -> usize {
        index / (self.stride * self.length) * self.stride + index % self.stride
    }

    /// Up to `most` pairs, spread over a line, that are finite and not both zero.
    fn pairs(&self, line: usize, most: usize) -> Vec<[f64; 2]> {
        let start = line / self.stride * self.stride * self.length + line % self.stride;
        let count = most.min(self.length);
        let places = (0..count).map(|step| (2 * step + 1) * self.length / (2 * count));
        let pair = |at| {
            [&self.sides.left, &self.sides.right]
                .map(|side: &Tensor| side.get(start + at * self.stride))
        };
        places.map(pair).filter(|[x, y]| (x - y).is_finite() && (*x != 0.0 || *y != 0.0)).collect()
    }

    fn scaled(&self, worst: usize) -> Option<ScaledLines> {
        let all = self.sides.len() / self.length;
        let mut lines: Vec<usize> = (0..all).step_by(all.div_ceil(LINES)).collect();
        if let Err(at) = lines.binary_search(&self.through(worst)) {
            lines.insert(at, self.through(worst));
        }
        let (most, mut factors, mut squares) =
            ((ELEMENTS / lines.len()).max(8), Vec::new(), [0.0; 2]);
        for &line in &lines {
            let pairs = self.pairs(line, most);
            let found = factor(&pairs, self.sides);
            for (sum, by) in squares.iter_mut().zip([1.0, found.unwrap_or(1.0)]) {
                *sum += pairs.iter().map(|[x, y]| ((x - by * y) / self.scale).powi(2)).sum::<f64>();
            }
            factors.extend(found.map(|factor| (line, factor)));
        }
        let least = factors.iter().map(|it| it.1).reduce(f64::min)?;
        let greatest = factors.iter().map(|it| it.1).fold(least, f64::max);
        let are_signs = [least, greatest].iter().all(|&factor| is_sign(factor));
        let [least, greatest] = [least, greatest].map(|factor| {
            significant(factor, 3 + (-(factor - 1.0).abs().log10()).clamp(0.0, 12.0) as usize)
        });
        let how = match are_signs {
            true => "by sign".into(),
            false if least == greatest => format!("by a factor, {least},"),
            false => format!("by a factor for each {}, from {least} to {greatest},", self.noun),
        };
        let numbers: Vec<String> = factors.iter().take(6).map(|it| it.0.to_string()).collect();
        let among = counted(lines.len() as u64, self.noun);
        let place = match factors.len() {
            count if count == lines.len() => format!("all {among}"),
            1 if self.sides.shape.len() == 2 => format!("{} {}", self.noun, numbers[0]),
            ..=6 if self.sides.shape.len() == 2 => format!("{}s {}", self.noun, listed(&numbers)),
            count => format!("{} of {among}", grouped(count as u64)),
        };
        let caveat = if lines.len() < all || most < self.length { " (sampled)" } else { "" };
        let (phrase, accounted) =
            (format!("{how} in {place}{caveat}"), 1.0 - squares[1] / squares[0]);
        Some(ScaledLines { phrase, are_signs, accounted })
    }
}

/// Whether a factor is -1, to within the precision of bf16.
fn is_sign(factor: f64) -> bool {
    (factor + 1.0).abs() < 0.01
}

/// The median of left over right, if nearly every pair follows it, and far better than an offset.
fn factor(pairs: &[[f64; 2]], sides: &Sides) -> Option<f64> {
    if pairs.len() < 2 || pairs.iter().all(|[x, y]| x == y) {
        return None;
    }
    let median = |of: &dyn Fn(f64, f64) -> f64| {
        let mut values: Vec<f64> = pairs.iter().map(|&[x, y]| of(x, y)).collect();
        *values.select_nth_unstable_by(pairs.len() / 2, f64::total_cmp).1
    };
    let (factor, offset) = (median(&|x, y| x / y), median(&|x, y| x - y));
    // Few pairs fit a line by chance, and so must fit it more closely.
    let leeway =
        if pairs.len() < 8 { 0.005 } else { 0.05 } * (factor - 1.0).abs().min(2.0 * factor.abs());
    let following =
        pairs.iter().filter(|[x, y]| (x - factor * y).abs() <= leeway * y.abs()).count();
    let rounding = sides.unit.format().map_or(0.0, |format| 4.0 * format.epsilon());
    let is_factor = pairs.len() >= 3
        && factor != 0.0
        && (factor - 1.0).abs() > rounding
        && 4.0 * median(&|x, y| (x - factor * y).abs()) < median(&|x, y| (x - y - offset).abs());
    (5 * following >= 4 * pairs.len() && factor.is_finite() && (is_sign(factor) || is_factor))
        .then_some(factor)
}
