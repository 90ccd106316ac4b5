//! The indices along one axis at which marks occur, and the simplest true account of them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::measure::words::{grouped, listed};

/// A set of indices along one axis. Threads may add to it at once.
pub struct AxisMarks {
    length: usize,
    stride: usize,
    /// Each bit stands for 2^`shift` indices, which bounds the memory of a very long axis.
    shift: u32,
    bits: Vec<AtomicU64>,
    /// The least index and one past the greatest, which stay exact whatever the shift.
    ends: [AtomicUsize; 2],
}

/// Part of an axis that holds every mark.
pub struct AxisPart {
    /// How many indices it covers.
    pub size: usize,
    kind: AxisPattern,
}

enum AxisPattern {
    Runs(Vec<Range<usize>>),
    /// These runs, repeated with a period.
    Periodic(Vec<Range<usize>>, usize),
    /// Too irregular to list.
    Some,
}

impl AxisMarks {
    /// An empty set, for an axis whose neighbours lie `stride` apart in row-major order.
    pub fn new(length: usize, stride: usize) -> Self {
        let shift = (length >> 28).checked_ilog2().map_or(0, |bits| bits + 1);
        let bits = (0..=length >> shift >> 6).map(|_| AtomicU64::new(0)).collect();
        Self { length, stride, shift, bits, ends: [length, 0].map(AtomicUsize::new) }
    }

    /// Adds the indices of a run of elements.
    pub fn touch(&self, run: &Range<usize>) {
        let first = run.start / self.stride;
        let count = ((run.end - 1) / self.stride - first + 1).min(self.length);
        let start = first % self.length;
        self.set(start..self.length.min(start + count));
        if start + count > self.length {
            self.set(0..start + count - self.length);
        }
    }

    /// Adds these indices.
    #[inline]
    pub fn set(&self, indices: Range<usize>) {
        if indices.start < self.ends[0].load(Relaxed) || indices.end > self.ends[1].load(Relaxed) {
            self.ends[0].fetch_min(indices.start, Relaxed);
            self.ends[1].fetch_max(indices.end, Relaxed);
        }
        let (first, last) = (indices.start >> self.shift, (indices.end - 1) >> self.shift);
        for word in first / 64..=last / 64 {
            let (low, high) = (first.max(word * 64) % 64, last.min(word * 64 + 63) % 64);
            let mask = (u64::MAX << low) & (u64::MAX >> (63 - high));
            if self.bits[word].load(Relaxed) & mask != mask {
                self.bits[word].fetch_or(mask, Relaxed);
            }
        }
    }

    /// The first bit from `from` on that differs from `skipped`, a word of equal bits.
    fn next_change(&self, from: usize, skipped: u64) -> Option<usize> {
        let words = self.bits.iter().enumerate().skip(from / 64);
        words.map(|(at, word)| (at, word.load(Relaxed) ^ skipped)).find_map(|(at, word)| {
            let word = if at == from / 64 { word & (u64::MAX << (from % 64)) } else { word };
            (word != 0).then(|| at * 64 + word.trailing_zeros() as usize)
        })
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.next_change(end, 0)?;
            end = self.next_change(start, u64::MAX).unwrap_or(self.bits.len() * 64);
            let [least, greatest] = self.ends.each_ref().map(|end| end.load(Relaxed));
            Some(least.max(start << self.shift)..greatest.min(end << self.shift))
        })
    }

    /// How many indices are in the set.
    pub fn count(&self) -> usize {
        self.runs().map(|run| run.len()).sum()
    }

    /// The part of the axis that the marks keep to, if chance would hardly have kept them to it.
    ///
    /// `fills_box` says that they fill the product of all axes' sets, which is a pattern in itself.
    pub fn describe(&self, marks: f64, fills_box: bool, has_siblings: bool) -> Option<AxisPart> {
        let (count, length) = (self.count(), self.length as f64);
        if count == self.length {
            return None;
        }
        // The log of the odds against all marks falling in `size` given indices, less the log of
        // the number of such accounts that could have been given.
        let is_telling =
            |size: usize, choices: f64| marks * (length / size as f64).ln() > choices + 5.0;
        let runs: Vec<Range<usize>> = self.runs().take(5).collect();
        let hull = runs[0].start..self.runs().last()?.end;
        let spared = (length - count as f64) * marks / count as f64;
        let is_solid = fills_box && marks.min(spared) >= 3.0 * runs.len() as f64;
        let is_credible =
            |part: &AxisPart| runs.len() >= 3 && (fills_box || is_telling(part.size, length.ln()));
        if let Some(part) = self.periodic(&hull, count).filter(is_credible) {
            Some(part)
        } else if runs.len() <= 4
            && (is_solid || is_telling(count, 2.0 * runs.len() as f64 * length.ln()))
        {
            Some(AxisPart { size: count, kind: AxisPattern::Runs(runs) })
        } else if has_siblings && 2 * count < hull.len() && is_telling(count, self.subsets(count)) {
            Some(AxisPart { size: count, kind: AxisPattern::Some })
        } else if is_telling(hull.len(), 2.0 * length.ln()) {
            Some(AxisPart { size: hull.len(), kind: AxisPattern::Runs(vec![hull]) })
        } else {
            (has_siblings && is_telling(count, self.subsets(count)))
                .then_some(AxisPart { size: count, kind: AxisPattern::Some })
        }
    }

    /// The set itself, unless it is empty.
    pub fn exactly(&self) -> Option<AxisPart> {
        let (runs, size): (Vec<_>, _) = (self.runs().take(5).collect(), self.count());
        let hull = runs.first()?.start..self.runs().last()?.end;
        Some(match runs.len() {
            ..=4 => AxisPart { size, kind: AxisPattern::Runs(runs) },
            _ => self.periodic(&hull, size).unwrap_or(AxisPart { size, kind: AxisPattern::Some }),
        })
    }

    /// A bound on the log of the number of sets of `count` indices.
    fn subsets(&self, count: usize) -> f64 {
        let fewer = count.min(self.length - count) as f64;
        fewer * (1.0 + (self.length as f64 / fewer).ln())
    }

    /// The period, among the powers of two and the spacing of the runs, that fits most tightly.
    fn periodic(&self, hull: &Range<usize>, count: usize) -> Option<AxisPart> {
        let spacing =
            self.runs().take(64).fold(0, |so_far, run| gcd(so_far, run.start - hull.start));
        let periods = (1..=12).map(|bits| 1 << bits).chain([spacing]);
        let usable = |&period: &usize| (2..=1 << 16).contains(&period) && 2 * period < hull.len();
        let fits = periods.filter(usable).filter_map(|period| {
            let (mut hit, mut width, mut runs) = (vec![false; period], 0, 0.0);
            for run in self.runs() {
                for index in run.take(period) {
                    width += usize::from(!std::mem::replace(&mut hit[index % period], true));
                }
                runs += 1.0;
                if 8 * width > 7 * period {
                    return None;
                }
            }
            let mut offsets = Vec::<Range<usize>>::new();
            for offset in (0..period).filter(|&offset| hit[offset]) {
                match offsets.last_mut() {
                    Some(last) if last.end == offset => last.end += 1,
                    _ => offsets.push(offset..offset + 1),
                }
            }
            let size = (self.length * width).div_ceil(period);
            let is_complete = count + width > size;
            let is_telling = runs * (period as f64 / width as f64).ln()
                > 5.0 + 2.0 * offsets.len() as f64 * (period as f64).ln();
            (offsets.len() <= 2 && (is_complete || is_telling && 8 * count >= size))
                .then_some((size, period, offsets))
        });
        let (size, period, offsets) = fits.min_by_key(|fit| (fit.0, fit.1))?;
        Some(AxisPart { size, kind: AxisPattern::Periodic(offsets, period) })
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl AxisPart {
    /// Whether this is one run of several indices.
    pub fn is_block(&self) -> bool {
        self.size > 1 && matches!(&self.kind, AxisPattern::Runs(runs) if runs.len() == 1)
    }

    /// `rows 64 to 127`, `column 31 of every 32`, `the last 8 columns (56 to 63)`.
    pub fn phrase(&self, axis: usize, shape: &[usize]) -> String {
        let (one, many, suffix) = match (shape.len() - axis, shape.len()) {
            (1, 1) => ("element", "elements", String::new()),
            (1, _) => ("column", "columns", String::new()),
            (2, _) => ("row", "rows", String::new()),
            (_, _) if axis == 0 => ("batch", "batches", String::new()),
            _ => ("index", "indices", format!(" of axis {axis}")),
        };
        let named = |runs: &[Range<usize>]| {
            let text = |run: &Range<usize>| match run.len() {
                1 => run.start.to_string(),
                _ => format!("{} to {}", run.start, run.end - 1),
            };
            let noun = if runs.len() == 1 && runs[0].len() == 1 { one } else { many };
            format!("{noun} {}", listed(&runs.iter().map(text).collect::<Vec<_>>()))
        };
        let size = grouped(self.size as u64);
        let phrase = match &self.kind {
            AxisPattern::Runs(runs) => match &runs[..] {
                [run] if run.end == shape[axis] && run.len() > 1 => {
                    format!("the last {size} {many} ({} to {})", run.start, run.end - 1)
                }
                _ => named(runs),
            },
            AxisPattern::Periodic(offsets, period) => {
                format!("{} of every {period}", named(offsets))
            }
            AxisPattern::Some => format!("{size} of the {} {many}", grouped(shape[axis] as u64)),
        };
        phrase + &suffix
    }
}
