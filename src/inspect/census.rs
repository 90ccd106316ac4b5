//! Counts what a tensor holds, in one streaming pass.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::prelude::*;
use fearless_simd::{f64x4, i64x4};
use rayon::prelude::*;
use serde::Serialize;

use crate::number::{Format, Real};
use crate::tensor::{CHUNK, Dtype, Tensor, unravel};
use crate::vectorized;

use super::{Hint, hints};

/// Values that are looked at together, which stay in the first cache.
const BLOCK: usize = 2048;

/// Narrowest first.
const CANDIDATES: [Format; 7] =
    [Format::E5m2, Format::E4m3, Format::Bf16, Format::F16, Format::Tf32, Format::F32, Format::F64];

/// What a tensor holds.
#[derive(Debug, Clone, Serialize)]
pub struct Census {
    /// The type of the elements.
    pub dtype: Dtype,
    /// The type that they had, where they were rounded to `dtype` first.
    pub rounded_from: Option<Dtype>,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The number of elements.
    pub count: usize,
    /// How many are stored, if the tensor is sparse.
    pub stored: Option<usize>,
    /// Whether the values were read from text.
    pub from_text: bool,
    /// The elements of each kind.
    #[serde(flatten)]
    pub counts: ClassCounts,
    /// The least finite value.
    pub min: Option<Real>,
    /// The greatest finite value.
    pub max: Option<Real>,
    /// The least finite magnitude above zero.
    pub min_abs: Option<Real>,
    /// The least and the greatest of integers, exactly.
    pub integer_range: Option<[i128; 2]>,
    /// Where the first NaN or infinity lies, in row-major order.
    pub first_non_finite: Option<Vec<usize>>,
    /// The format with the fewest bits that holds every value exactly.
    pub narrowest: Option<Format>,
    /// Every format that does, narrowest first.
    pub held_by: Vec<Format>,
    /// Signs that the bits were not meant to be read this way.
    pub hints: Vec<Hint>,
}

/// How many elements are of each kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ClassCounts {
    /// NaNs.
    pub nan: u64,
    /// Infinities of either sign.
    pub infinite: u64,
    /// Zeros of either sign, stored or not.
    pub zero: u64,
    /// The zeros that are -0.
    pub negative_zero: u64,
    /// Subnormals of the tensor's own format.
    pub subnormal: u64,
    /// Values that are not zero and lie below the normal range of f32.
    pub below_f32_normal: u64,
    /// Values that are not zero and that `%f` prints as 0.000000.
    pub printed_as_zero: u64,
}

/// The sizes that values are counted up to.
type SizeThresholds = [f64; 6];

#[derive(Clone, Copy)]
struct CensusTally {
    /// How many magnitudes are at most each of the [`SizeThresholds`].
    within: [u64; 6],
    negative_zeros: u64,
    /// The least of the finite values, of their negations, and of their magnitudes above zero.
    least: [f64; 3],
}

impl CensusTally {
    const EMPTY: Self = Self { within: [0; 6], negative_zeros: 0, least: [f64::INFINITY; 3] };

    /// `values` must be a whole number of vectors; NaNs pad them without being counted.
    #[inline(always)]
    fn of<S: Simd>(simd: S, values: &[f64], limits: SizeThresholds) -> Self {
        let (none, one) = (i64x4::splat(simd, 0), i64x4::splat(simd, 1));
        let infinity = f64x4::splat(simd, f64::INFINITY);
        let (mut within, mut negative_zeros, mut least) = ([none; 6], none, [infinity; 3]);
        for four in values.chunks_exact(4) {
            let x = f64x4::from_slice(simd, four);
            let size = x.abs();
            for (count, limit) in within.iter_mut().zip(limits) {
                *count += size.simd_le(limit).select(one, none);
            }
            negative_zeros += x.bitcast::<i64x4<S>>().simd_eq(i64::MIN).select(one, none);
            let finite = size.simd_lt(infinity);
            least[0] = least[0].min(finite.select(x, infinity));
            least[1] = least[1].min(finite.select(-x, infinity));
            least[2] = least[2].min(size.simd_gt(0.0).select(size, infinity));
        }
        let total = |counts: i64x4<S>| counts.as_slice().iter().sum::<i64>() as u64;
        let lowest =
            |lanes: f64x4<S>| lanes.as_slice().iter().copied().fold(f64::INFINITY, f64::min);
        Self {
            within: within.map(total),
            negative_zeros: total(negative_zeros),
            least: least.map(lowest),
        }
    }

    fn merged(self, other: Self) -> Self {
        Self {
            within: std::array::from_fn(|index| self.within[index] + other.within[index]),
            negative_zeros: self.negative_zeros + other.negative_zeros,
            least: std::array::from_fn(|index| self.least[index].min(other.least[index])),
        }
    }
}

/// Strikes out the formats that cannot hold all of `values`.
fn strike_out(holding: &[AtomicBool; 7], values: &[f64], own: Option<Format>) {
    let mut known: Vec<Format> = own.into_iter().chain([Format::F64]).collect();
    for (format, holds) in CANDIDATES.into_iter().zip(holding) {
        if !holds.load(Relaxed) || known.iter().any(|&narrower| format.contains(narrower)) {
            continue;
        }
        let mut rounded = [0.0; BLOCK];
        let rounded = &mut rounded[..values.len()];
        rounded.copy_from_slice(values);
        crate::number::Rounder::new(format, Default::default()).round_all(rounded);
        let kept = |all, (x, rounded): (&f64, &f64)| all & ((x == rounded) | x.is_nan());
        if vectorized!(values.iter().zip(&*rounded).fold(true, kept)) {
            known.push(format);
        } else {
            holds.store(false, Relaxed);
        }
    }
}

impl Census {
    /// Counts every element. Memory use does not grow with the tensor.
    pub fn of(tensor: &Tensor) -> Self {
        let stored = stored_values(tensor);
        let smallest_normal = tensor.format().map_or(0.0, |format| format.min_normal().next_down());
        // The nearest f64 to 5e-7 lies below it, so it still rounds down.
        let limits = [
            0.0,
            smallest_normal,
            Format::F32.min_normal().next_down(),
            5e-7,
            f64::MAX,
            f64::INFINITY,
        ];
        let holding = CANDIDATES.map(|_| AtomicBool::new(true));
        let tally_chunk = |start: usize| {
            let (mut tally, mut block) = (CensusTally::EMPTY, [0.0; BLOCK]);
            for start in (start..stored.len().min(start + CHUNK)).step_by(BLOCK) {
                let count = BLOCK.min(stored.len() - start);
                stored.read_f64(start, &mut block[..count]);
                let values = &mut block[..count.next_multiple_of(4)];
                values[count..].fill(f64::NAN);
                strike_out(&holding, values, tensor.format());
                tally = tally.merged(vectorized!(simd => CensusTally::of(simd, values, limits)));
            }
            tally
        };
        let tally =
            chunks(&stored).map(tally_chunk).reduce(|| CensusTally::EMPTY, CensusTally::merged);

        let [zero, subnormal, below_f32_normal, printed_as_zero, finite, numbers] = tally.within;
        let unstored = (tensor.len() - stored.len()) as u64;
        let [min, negated_max, min_abs] = tally.least;
        let with_zeros = |least: f64| if unstored > 0 { least.min(0.0) } else { least };
        // Adding zero gives either zero one sign, whichever lane met it first.
        let found = |x: f64| x.is_finite().then_some(Real(x + 0.0));
        let (min, max) = (found(with_zeros(min)), found(-with_zeros(negated_max)));

        let mut held_by: Vec<Format> = CANDIDATES
            .into_iter()
            .zip(&holding)
            .filter(|pair| pair.1.load(Relaxed))
            .map(|pair| pair.0)
            .collect();
        held_by.splice(..0, tensor.format().filter(|own| own.is_quantised()));
        let mut integer_range = min
            .zip(max)
            .filter(|_| tensor.format().is_none())
            .map(|(min, max)| [min.0 as i128, max.0 as i128]);
        if integer_range.is_some_and(|[min, max]| (-min).max(max) >= 1 << 53) {
            let (range, all_held) = wide_integers(&stored);
            integer_range = Some(range);
            held_by.retain(|_| all_held);
        }
        Self {
            dtype: tensor.dtype(),
            rounded_from: None,
            shape: tensor.shape().to_vec(),
            count: tensor.len(),
            stored: tensor.sparse().map(|entries| entries.nnz()),
            from_text: tensor.last_places().is_some(),
            counts: ClassCounts {
                nan: stored.len() as u64 - numbers,
                infinite: numbers - finite,
                zero: zero + unstored,
                negative_zero: tally.negative_zeros,
                subnormal: subnormal - zero,
                below_f32_normal: below_f32_normal - zero,
                printed_as_zero: printed_as_zero - zero,
            },
            min,
            max,
            min_abs: found(min_abs),
            integer_range,
            first_non_finite: (finite < stored.len() as u64)
                .then(|| first_non_finite(tensor))
                .flatten()
                .map(|index| unravel(index, tensor.shape())),
            narrowest: held_by.first().copied().filter(|_| !tensor.is_empty()),
            held_by,
            hints: hints(&stored, tensor.last_places().is_some()),
        }
    }
}

fn chunks(tensor: &Tensor) -> impl IndexedParallelIterator<Item = usize> + use<> {
    (0..tensor.len()).into_par_iter().step_by(CHUNK)
}

/// The values that are stored, in the order in which they are.
fn stored_values(tensor: &Tensor) -> Tensor {
    if let Some(entries) = tensor.sparse() {
        return Tensor::from_values(&[entries.nnz()], tensor.dtype(), entries.data());
    }
    let strides = tensor.strides().unwrap_or_default();
    let mut axes: Vec<usize> = (0..strides.len()).collect();
    axes.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
    tensor.permuted(&axes)
}

fn first_non_finite(tensor: &Tensor) -> Option<usize> {
    if tensor.sparse().is_some() {
        return tensor.entries().find(|entry| !entry.1.is_finite()).map(|entry| entry.0);
    }
    chunks(tensor).by_exponential_blocks().find_map_first(|start| {
        let mut values = vec![0.0; CHUNK.min(tensor.len() - start)];
        tensor.read_f64(start, &mut values);
        values.iter().position(|value| !value.is_finite()).map(|at| start + at)
    })
}

/// The range of integers that reach past 2^53, and whether f64 holds each of them.
fn wide_integers(tensor: &Tensor) -> ([i128; 2], bool) {
    let none = || ([i128::MAX, i128::MIN], true);
    let merge = |(a, a_held): ([i128; 2], bool), (b, b_held): ([i128; 2], bool)| {
        ([a[0].min(b[0]), a[1].max(b[1])], a_held && b_held)
    };
    let survey = |start: usize| {
        let mut bits = vec![0; CHUNK.min(tensor.len() - start)];
        tensor.read_bits(start, &mut bits);
        let held = |size: u64| size.leading_zeros() + size.trailing_zeros() >= 64 - 53;
        let integers = bits.into_iter().map(|bits| tensor.dtype().integer(bits));
        integers.map(|x| ([x, x], held(x.unsigned_abs() as u64))).fold(none(), merge)
    };
    chunks(tensor).map(survey).reduce(none, merge)
}
