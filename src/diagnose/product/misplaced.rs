//! Mistakes in where a product reads its factors or writes its results.

use crate::number::two_sum;
use crate::tensor::{LARGEST_COPY, Tensor};

use super::faults::SLACK;
use super::sample::{ElementSample, scattered};
use super::source::ResultElement;

/// The mistake that gives a sample of outliers, in a phrase.
pub fn name(sample: &ElementSample) -> Option<String> {
    let stale = || {
        let is_unrelated =
            |element: &&ResultElement| element.error.abs() > element.truth.abs() / 4.0;
        let unrelated = sample.elements.iter().filter(is_unrelated).count();
        (!sample.is_few() && 4 * unrelated >= 3 * sample.elements.len())
            .then(|| "values unrelated to the inputs, as in a stale region".into())
    };
    results(sample).or_else(|| strides(sample)).or_else(|| factors(sample)).or_else(stale)
}

/// Right values in the wrong places.
fn results(sample: &ElementSample) -> Option<String> {
    let source = sample.source;
    let (m, _, n) = source.product.sizes();
    let reference = source.reference;
    let is_from = |origin: &dyn Fn(usize) -> usize, element: &ResultElement| {
        let at = origin(element.index);
        let truth = |index| reference.rounded.get(index) + reference.remainder_at(index);
        if at < source.result.len() { truth(at) - truth(element.index) } else { f64::NAN }
    };
    let fits = |choices: usize, origin: &dyn Fn(usize) -> usize| {
        sample.max_residual(|element| is_from(origin, element)).is_finite()
            && sample.settles(choices as f64)
    };
    let within = |index: usize| (index / (m * n) * (m * n), index % (m * n));
    let column_major = |index| {
        let (batch, at) = within(index);
        batch + at % m * n + at / m
    };
    // Symmetric data can make the outliers alone look transposed, so the rest must be too.
    let (batch, largest) =
        (within(sample.elements[0].index).0, sample.scales.iter().copied().fold(0.0, f64::max));
    let is_transposed = |at| {
        (source.result.get(batch + at) - reference.rounded.get(column_major(batch + at))).abs()
            <= 4.0 * largest
    };
    if m > 1
        && n > 1
        && fits(1, &column_major)
        && 10 * scattered(m * n).take(100).filter(|&at| is_transposed(at)).count()
            >= 9 * (m * n).min(100)
    {
        return Some("the result is transposed, or was written column by column".into());
    }
    // Lines along one axis that hold the results of other lines.
    for (noun, length, stride) in
        [("row", m, n), ("column", n, 1), ("batch", source.product.batches(), m * n)]
    {
        let line = |index: usize| index / stride % length;
        let moved = |index: usize, to: usize| index - line(index) * stride + to * stride;
        let first = line(sample.elements[0].index);
        for other in (0..length.min(1 << 16)).filter(|&other| other != first) {
            // Each of these mistakes gives the first element the value of its like in that line.
            let element = sample.elements[0];
            let left = element.error - is_from(&|index| moved(index, other), &element);
            if left.abs() > SLACK * sample.scales[0] {
                continue;
            }
            let exchanged = |at: usize| if at == first { other } else { first };
            if sample.elements.iter().all(|element| [first, other].contains(&line(element.index)))
                && fits(length, &|index| moved(index, exchanged(line(index))))
            {
                let is_swap = sample.elements.iter().any(|element| line(element.index) == other);
                let (low, high) = (first.min(other), first.max(other));
                return Some(if is_swap {
                    format!("{noun} {low} and {noun} {high} are swapped")
                } else {
                    format!("{noun} {first} holds the results of {noun} {other}")
                });
            }
            if fits(length, &|index| moved(index, (line(index) + length + other - first) % length))
            {
                return Some(format!(
                    "each {noun} holds the results of the {noun} {} further on",
                    (length + other - first) % length
                ));
            }
            if fits(length, &|index| moved(index, other)) {
                return Some(format!("each {noun} holds the results of {noun} {other}"));
            }
        }
    }
    None
}

/// Reading factors one at a time is too slow for longer sums.
const MOST_TERMS: usize = 1 << 24;

/// The factor that was used for a term of a row of `a`, or of a column of `b`.
type Misread<'a> = &'a dyn Fn(usize, usize) -> f64;

/// Whether these factors, the best of `choices`, give the sampled elements of the first one's matrix.
fn gives(sample: &ElementSample, choices: usize, left: Misread, right: Misread) -> bool {
    let (m, k, n) = sample.source.product.sizes();
    let batch = sample.elements[0].index / (m * n);
    let shift = |element: &ResultElement| {
        if element.index / (m * n) != batch {
            return element.error;
        }
        let (row, column) = (element.index / n % m, element.index % n);
        let (high, low) = (0..k).fold((0.0, 0.0), |(high, low), term| {
            let (x, y) = (left(row, term), right(column, term));
            let (high, lost) = two_sum(high, x * y);
            (high, low + lost + x.mul_add(y, -(x * y)))
        });
        let misread = sample.model.scale * (high + low) + element.addend;
        element.error - (element.value - misread)
    };
    k <= MOST_TERMS && sample.settles(choices as f64) && sample.max_residual(shift).is_finite()
}

/// A view that was read as if it had no strides, or a vector with another increment.
fn strides(sample: &ElementSample) -> Option<String> {
    /// Increments as in BLAS, where a negative one starts from the end.
    const INCREMENTS: [isize; 5] = [2, -1, 0, 3, 4];
    /// For each of two operands: as a view in two layouts, and with each increment.
    const CHOICES: usize = 2 * (2 + INCREMENTS.len());
    /// The most terms that are read for each increment.
    const TERMS: usize = 1 << 18;
    let product = sample.source.product;
    let (m, k, n) = product.sizes();
    if [&product.a].into_iter().chain(&product.b).any(|factor| factor.sparse().is_some()) {
        return None;
    }
    let own = product.batch(sample.elements[0].index / (m * n));
    // Each has a line to a row.
    let operands = [Some(own.a), own.b.as_ref().map(Tensor::transposed)];
    let names = if own.b.is_some() { ["a", "b"] } else { ["x", ""] };
    operands.iter().flatten().enumerate().find_map(|(side, factors)| {
        let (name, lines) = (names[side], factors.shape()[0]);
        let other =
            |line, term| operands[1 - side].as_ref().map_or(1.0, |x| x.get(line * k + term));
        let fits = |misread: Misread| match side {
            0 => gives(sample, CHOICES, misread, &other),
            _ => gives(sample, CHOICES, &other, misread),
        };
        let (size, dtype) = (factors.dtype().bytes(), factors.dtype());
        let has_gaps = !factors.is_row_major() && !factors.transposed().is_row_major();
        if let Some(bytes) = factors.strided_bytes().filter(|_| has_gaps) {
            let stored = |at: usize| {
                let word = bytes.get(at * size..(at + 1) * size);
                let bits =
                    |word: &[u8]| word.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                word.map_or(f64::NAN, |word| dtype.decode(bits(word)))
            };
            if fits(&|line, term| stored(line * k + term))
                || fits(&|line, term| stored(term * lines + line))
            {
                return Some(format!(
                    "{name} is a strided view, but was read as if it were contiguous"
                ));
            }
        }
        let is_read_with = |&increment: &isize| {
            let at = |term: usize| {
                (term as isize * increment - isize::from(increment < 0)).rem_euclid(k as isize)
            };
            fits(&|_, term| factors.get(at(term) as usize))
        };
        let increment =
            INCREMENTS.into_iter().filter(|_| lines == 1 && k <= TERMS).find(is_read_with)?;
        Some(format!("the vector {name} was read with a stride of {increment}, not 1"))
    })
}

/// Factors read from the wrong places: `read(line, term)` gives a position in row-major storage.
fn factors(sample: &ElementSample) -> Option<String> {
    /// How far a wrong leading dimension may be from the right one, unless it is another dimension.
    const PADDING: usize = 64;
    /// The most terms that are read in trying leading dimensions.
    const TERMS: usize = 1 << 19;
    type Read<'a> = &'a dyn Fn(usize, usize) -> usize;
    let product = sample.source.product;
    let (m, k, n) = product.sizes();
    let b = product.b.as_ref()?;
    if product.a.sparse().is_some() || b.sparse().is_some() || k == 0 || m * n == 1 {
        return None;
    }
    let batch = sample.elements[0].index / (m * n);
    let stored = [&product.a, b].map(|factors| match factors.matrix(batch) {
        large if large.len() * large.dtype().bytes() > LARGEST_COPY => large,
        small => small.to_row_major(),
    });
    let fits = |choices: usize, left: (usize, Read), right: (usize, Read)| {
        let factor = |(operand, read): (usize, Read), line, term| {
            stored[operand].get(read(line, term) % stored[operand].len())
        };
        gives(sample, choices, &|row, term| factor(left, row, term), &|column, term| {
            factor(right, column, term)
        })
    };
    let (rows, columns): (Read, Read) =
        (&|row, term| row * k + term, &|column, term| term * n + column);
    let (rows_across, columns_across): (Read, Read) =
        (&|row, term| term * m + row, &|column, term| column * k + term);
    let readings = [
        ("a was transposed, or read column by column", (0, rows_across), (1, columns)),
        ("b was transposed, or read column by column", (0, rows), (1, columns_across)),
        (
            "a and b were both transposed, or read column by column",
            (0, rows_across),
            (1, columns_across),
        ),
        ("the operands were swapped: this is b @ a", (1, rows), (0, columns)),
    ];
    if let Some((slip, ..)) = readings.into_iter().find(|&(_, left, right)| fits(4, left, right)) {
        return Some(slip.into());
    }
    let near = |right: usize| {
        let padded = right + 1..=right + PADDING;
        let shorter = right.saturating_sub(PADDING / 8).max(1)..right;
        let strides = [m, k, n, right.next_power_of_two()].into_iter().chain(padded).chain(shorter);
        strides.filter(move |&wrong| wrong != right).take(TERMS / k)
    };
    let of_a = near(k)
        .find(|&stride| fits(PADDING, (0, &|row, term| row * stride + term), (1, columns)))
        .map(|stride| ("a", stride, k));
    let of_b = || {
        near(n)
            .find(|&stride| fits(PADDING, (0, rows), (1, &|column, term| term * stride + column)))
            .map(|stride| ("b", stride, n))
    };
    of_a.or_else(of_b).map(|(operand, wrong, right)| {
        format!("{operand} was read with a leading dimension of {wrong}, not {right}")
    })
}
