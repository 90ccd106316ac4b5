//! The kernels against plain scalar code, and figures worked out by hand.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::exact::Reference;
use crate::number::vector::at_each_width;
use crate::number::{FloatClass, Format, Real};
use crate::tensor::{Csr, Dtype, Tensor};

use super::*;

fn vector(format: Format, values: &[f64]) -> Tensor {
    Tensor::from_values(&[values.len()], format, values)
}

/// Two sides that are equal, close or unrelated by turns, with special values in the second half.
fn mixed_pair(format: Format, len: usize) -> [Vec<f64>; 2] {
    let mut random = ChaCha8Rng::seed_from_u64(len as u64);
    let tiny = format.ulp(0.0);
    let special = [0.0, -0.0, tiny, -3.0 * tiny, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0];
    let pair = |index: usize| {
        let x: f64 = random.random_range(-4.0..4.0);
        let pair = match random.random_range(0..8) {
            0 => [x, x],
            1 => [random.random_range(-4.0..4.0), x],
            2 if 2 * index > len => [0; 2].map(|_| special[random.random_range(0..8)]),
            _ => [x * (1.0 + format.epsilon() * 2f64.powi(random.random_range(-1..3))), x],
        };
        pair.map(|x| format.round(x)).into()
    };
    let (left, right): (Vec<f64>, Vec<f64>) = (0..len).map(pair).unzip();
    [left, right]
}

/// The steps between two values, from their stored bits.
fn steps(format: Format, x: f64, y: f64) -> f64 {
    let padding = if format == Format::Tf32 { 13 } else { 0 };
    let place = |x: f64| i128::from(format.encode(x.abs()) >> padding) * x.signum() as i128;
    (place(x) - place(y)).abs() as f64
}

#[track_caller]
fn assert_close(found: Real, expected: f64) {
    let is_close = found.0 == expected || (found.0 - expected).abs() <= 1e-11 * expected.abs();
    assert!(is_close, "{found:?} is not {expected}");
}

#[test]
fn close_f64_sides_give_the_same_figures_with_and_without_their_shortcut() {
    let mut random = ChaCha8Rng::seed_from_u64(9);
    let right: Vec<f64> =
        (0..5000).map(|at| random.random_range(-4.0..4.0) * f64::from(at % 3)).collect();
    let moved = |x: &f64| {
        x * (1.0 + random.random_range(-1.0..1.0) * 2f64.powi(-random.random_range(4..56)))
    };
    let left: Vec<f64> = right.iter().map(moved).collect();
    let [a, b] = [&left, &right].map(|values| vector(Format::F64, values));
    let steps = left.iter().zip(&right).map(|(&x, &y)| steps(Format::F64, x, y));
    assert_eq!(diff(&a, &b).max_ulp.0, steps.fold(0.0, f64::max));
    // A tolerance that some element of every block breaks rules the shortcut out.
    let carefully = Comparison::of(&a, &b, Some(Tolerance::default())).0.unwrap();
    assert!(at_each_width(|| diff(&a, &b)).iter().all(|found| *found == carefully));
}

#[test]
fn close_f32_sides_have_the_steps_of_their_bits() {
    let mut random = ChaCha8Rng::seed_from_u64(10);
    let mut pair = |at: i32| {
        let y = random.random_range(-4.0..4.0) * f64::from(at % 3);
        let share = random.random_range(-1.0..1.0) * 2f64.powi(-random.random_range(4..26));
        (Format::F32.round(y * (1.0 + share)), Format::F32.round(y))
    };
    let (left, right): (Vec<f64>, Vec<f64>) = (0..5000).map(&mut pair).unzip();
    let steps = || left.iter().zip(&right).map(|(&x, &y)| steps(Format::F32, x, y));
    for found in at_each_width(|| diff(&vector(Format::F32, &left), &vector(Format::F32, &right))) {
        assert_eq!(found.max_ulp.0, steps().fold(0.0, f64::max));
        let mut within = 0;
        for Bin(bound, count) in found.ulp_histogram {
            within += count;
            assert_eq!(within, steps().filter(|&steps| steps <= bound.0).count() as u64);
        }
    }
}

#[test]
fn every_figure_matches_plain_loops_in_every_format() {
    for (format, len) in Format::ALL.into_iter().flat_map(|f| [1, 63, 2500, 70_001].map(|n| (f, n)))
    {
        let [left, right] = mixed_pair(format, len);
        let (a, b) = (vector(format, &left), vector(format, &right));
        let found = diff(&a, &b);
        let pairs = || left.iter().copied().zip(right.iter().copied());
        let count =
            |test: &dyn Fn(f64, f64) -> bool| pairs().filter(|p| test(p.0, p.1)).count() as u64;
        let is_finite = |x: f64, y: f64| x.is_finite() && y.is_finite();
        let finite = || pairs().filter(|p| is_finite(p.0, p.1));
        let sum = |of: &dyn Fn(f64, f64) -> f64| finite().map(|p| of(p.0, p.1)).sum::<f64>();
        let max = |of: &dyn Fn(f64, f64) -> f64| finite().map(|p| of(p.0, p.1)).fold(0.0, f64::max);
        let n = finite().count() as f64;
        let unequal = |x: f64, y: f64| x != y && !(x.is_nan() && y.is_nan());

        assert_eq!(found.differing, count(&unequal), "{format} {len}");
        assert_eq!(found.nan_mismatches, count(&|x, y| x.is_nan() != y.is_nan()));
        let infinities = count(&|x, y| x != y && !is_finite(x, y) && !x.is_nan() && !y.is_nan());
        assert_eq!(found.inf_mismatches, infinities);
        assert_eq!(found.zero_sign_mismatches, count(&|x, y| x == y && x.signum() != y.signum()));
        let flushed = |x: f64, y: f64| x == 0.0 && format.class(y) == FloatClass::Subnormal;
        assert_eq!(found.flushed, count(&|x, y| flushed(x, y) || flushed(y, x)));
        assert_eq!(found.max_abs.0, max(&|x, y| (x - y).abs()));
        assert_eq!(found.max_rel.0, max(&|x, y| ((x - y) / y).abs()));
        assert_eq!(found.max_ulp.0, max(&|x, y| steps(format, x, y)));
        assert_close(found.sum_abs, sum(&|x, y| (x - y).abs()));
        assert_close(found.bias, sum(&|x, y| x - y) / n);
        let squares = sum(&|x, y| (x - y).powi(2));
        assert_close(found.rms, (squares / n).sqrt());
        assert_close(found.relative_rms, (squares / sum(&|_, y| y * y)).sqrt());
        let mut seen = 0;
        for Bin(bound, in_bin) in &found.ulp_histogram {
            seen += in_bin;
            assert_eq!(seen, count(&|x, y| is_finite(x, y) && steps(format, x, y) <= bound.0));
        }
        assert_eq!(seen as f64, n);

        // Powers of two keep the test exact in f32.
        let gate = Tolerance { max_ulp: Some(Real(3.0)), ..Tolerance::close(0.0, 0.25) };
        let passes = |x: f64, y: f64| {
            is_finite(x, y) && (x - y).abs() <= 0.25 * y.abs() && steps(format, x, y) <= 3.0
        };
        assert_eq!(gate.failures(&a, &b), count(&|x, y| unequal(x, y) && !passes(x, y)));
    }
}

#[test]
fn no_figure_depends_on_vector_width_or_threads() {
    for format in [Format::F32, Format::F64] {
        let [left, right] = mixed_pair(format, 200_003).map(|side| vector(format, &side));
        let reference = Reference::unrounded(right.clone());
        let job =
            || format!("{:?}", (Comparison::of(&left, &right, None), error(&left, &reference)));
        let with = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let first = with(1).install(job);
        assert_eq!(first, with(5).install(job));
        at_each_width(job).iter().for_each(|other| assert_eq!(&first, other));
    }
}

#[test]
fn the_worst_elements_are_found_in_any_block_and_layout() {
    let mut values = vec![1.0; 300 * 400];
    let right = Tensor::from_values(&[300, 400], Format::F32, &values);
    for (index, x) in [(5, 2.0), (6, 4.0), (70_000, 4.0), (80_000, 3.0), (119_999, f64::NAN)] {
        values[index] = x;
    }
    let left = Tensor::from_values(&[300, 400], Format::F32, &values);
    let by_columns = |x: &Tensor| x.transposed().to_row_major().transposed();
    let (a, b) = (by_columns(&left), by_columns(&right));
    for (left, right) in
        [(&left, &right), (&a, &right), (&a, &b), (&left.to_sparse(), &right.to_sparse())]
    {
        let worst = diff(left, right).worst;
        let mut places: Vec<_> = worst.iter().map(|element| &element.index[..]).collect();
        places[1..].sort();
        assert_eq!(places, [[299, 399], [0, 6], [175, 0]]);
        assert_eq!(worst[1].left_bits.to_string(), "0x40800000");
    }
}

#[test]
fn sums_survive_the_ends_of_the_range() {
    for scale in [1e300, 1e-300, 1e-320] {
        let side = |values: [f64; 2]| vector(Format::F64, &values.map(|x| x * scale));
        let found = diff(&side([9.0, 4.0]), &side([6.0, 8.0]));
        assert!((found.rms.0 / scale - 12.5f64.sqrt()).abs() < 1e-3, "{found:?}");
        assert_close(found.relative_rms, 0.5);
    }
}

#[test]
fn integers_compare_exactly_beyond_the_reach_of_f64() {
    let signed = Tensor::from_stored(&[3], Dtype::Int(8), vec![(1i64 << 62) + 1, i64::MAX, 7]);
    let unsigned = Tensor::from_stored(&[3], Dtype::Uint(8), vec![1u64 << 62, (1 << 63) + 2, 7]);
    let found = diff(&signed, &unsigned);
    assert_eq!((found.differing, found.sum_abs.0, found.max_ulp.0), (2, 4.0, 3.0));
    let floats = vector(Format::F64, &[2f64.powi(62), 2f64.powi(63), 7.0]);
    assert_eq!(diff(&signed, &floats).sum_abs.0, 2.0);
}

#[test]
fn a_huge_sparse_shape_is_not_walked() {
    let shape = [2, 1 << 50];
    let matrix = |columns, values| {
        let entries = Csr::new((2, 1 << 50), vec![0, 1, 2], columns, values);
        Tensor::from_sparse(&shape, Format::F32, entries)
    };
    let (left, right) =
        (matrix(vec![3, 9], vec![1.0, 2.0]), matrix(vec![3, 1 << 40], vec![1.0, 5.0]));
    let found = Comparison::of(&left, &right, None).0.unwrap();
    assert_eq!((found.count, found.differing, found.sum_abs.0), (1 << 51, 2, 7.0));
    assert_eq!(found.worst[0].index, [1, 1 << 40]);
    assert_eq!(nearer(&left, &right, &Reference::unrounded(right.clone())).side, Some(Side::Right));
}

/// The transposed product of PyTorch's forum thread, whose exact values are known as fractions.
#[test]
fn errors_are_fractions_of_an_ulp_against_the_unrounded_value() {
    let exact = [-1885461579.0, -1469113327.0].map(|x: f64| x / 2f64.powi(26));
    let from_bits = |bits: [u32; 2]| Tensor::from_stored(&[2], Format::F32, bits.to_vec());
    let (best, next) = (from_bits([0xc1e0c3b9, 0xc1af21c8]), from_bits([0xc1e0c3b8, 0xc1af21c7]));
    let reference = Reference::new(best.clone(), [0, 1].map(|at| exact[at] - best.get(at)).into());
    let [good, bad] = [&best, &next].map(|result| error(result, &reference));
    assert_eq!((good.differing, good.misrounded, good.max_ulp.0), (2, Some(0), 0.4140625));
    assert_eq!((bad.misrounded, bad.max_ulp.0), (Some(2), 0.8671875));
    assert_eq!(good.ulp_histogram, [Bin(Real(0.5), 2)]);
    let found = nearer(&next, &best, &reference);
    assert_eq!((found.side, found.left_nearer, found.right_nearer), (Some(Side::Right), 0, 2));
    assert_close(found.ratio, (0.5859375 + 0.8671875) / (0.4140625 + 0.1328125));
    assert_eq!(nearer(&best, &best, &reference).side, None);
}

#[test]
fn just_below_a_power_of_two_the_ulp_is_the_smaller_one() {
    let one = vector(Format::F64, &[1.0]);
    let ulps = |rest| error(&one, &Reference::new(one.clone(), vec![rest])).max_ulp.0;
    assert_eq!([ulps(2f64.powi(-55)), ulps(-(2f64.powi(-55)))], [0.125, 0.25]);
}

#[test]
fn a_nan_is_further_from_the_truth_than_any_number() {
    let [nan, far, truth] =
        [[f64::NAN, 1.0], [1e30, 1e30], [1.0, 1.0]].map(|x| vector(Format::F64, &x));
    assert_eq!(nearer(&nan, &far, &Reference::unrounded(truth)).side, Some(Side::Right));
}

#[test]
fn mixed_formats_count_ulps_of_the_narrower() {
    let found = diff(&vector(Format::F64, &[1.0 + 2f64.powi(-12)]), &vector(Format::F16, &[1.0]));
    assert_eq!(found.max_ulp.0, 0.25);
}

#[test]
fn nan_payloads_are_counted_but_do_not_differ() {
    let from_bits = |bits: [u32; 2]| Tensor::from_stored(&[2], Format::F32, bits.to_vec());
    let found = diff(&from_bits([0x7fc00000, 0x7f800001]), &from_bits([0xffc00000, 0x7fc00001]));
    assert_eq!((found.differing, found.nan_payload_mismatches), (0, 2));
}

#[test]
fn the_digest_is_the_documented_hash_whatever_the_storage() {
    let tensor = Tensor::from_values(&[2, 2], Format::F32, &[1.0, 0.0, 2.0, 3.0]);
    let mut bytes = b"f32\0".to_vec();
    bytes.extend([2u64; 3].iter().flat_map(|word| word.to_le_bytes()));
    bytes.extend([1f32, 0.0, 2.0, 3.0].iter().flat_map(|x| x.to_le_bytes()));
    let expected = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&bytes));
    for same in [tensor.to_sparse(), tensor.transposed().to_row_major().transposed(), tensor] {
        assert_eq!(digest(&same), expected);
    }
}

#[test]
fn a_map_holds_each_cell_s_largest_difference() {
    let mut values = vec![0.0; 100 * 200];
    let zeros = Tensor::from_values(&[100, 200], Format::F32, &values);
    (values[200 * 9 + 13], values[200 * 10 + 14], values[19_999]) = (2.0, -5.0, f64::NAN);
    let map = Map::of_error(
        &Tensor::from_values(&[100, 200], Format::F32, &values),
        &Reference::unrounded(zeros),
    );
    assert_eq!((map.rows, map.columns, map.cell_shape), (25, 50, [4, 4]));
    let lit: Vec<_> =
        map.cells.iter().map(|cell| cell.0).enumerate().filter(|cell| cell.1 > 0.0).collect();
    assert_eq!(lit, [(2 * 50 + 3, 5.0), (25 * 50 - 1, f64::INFINITY)]);
}

#[test]
fn a_difference_beyond_the_range_of_f64_is_tested_at_its_true_size() {
    let [left, right] = [-1e308, 1e308].map(|x| vector(Format::F64, &[x, 1.0]));
    assert_eq!(diff(&left, &right).max_rel, Real(2.0));
    let failures = [1.0, 1.9, 2.0].map(|rtol| Tolerance::close(0.0, rtol).failures(&left, &right));
    assert_eq!(failures, [1, 1, 0]);
}

#[test]
fn a_paged_reference_measures_as_the_stored_one_does() {
    const STEP: usize = 30_001;
    let (shape, len) = ([350, 400], 140_000);
    let [left, right] = mixed_pair(Format::F32, len);
    // The first page is exact, and gives no remainders.
    let lost = |at: usize| if at >= STEP && right[at].is_finite() { right[at] * 1e-9 } else { 0.0 };
    let rest: Vec<f64> = (0..len).map(lost).collect();
    let result = Tensor::from_values(&shape, Format::F32, &left);
    let stored = Reference::new(Tensor::from_values(&shape, Format::F32, &right), rest.clone());
    let paged =
        Reference::paged(&shape, Format::F32, (0..len).step_by(STEP).collect(), move |page| {
            let range = page * STEP..len.min((page + 1) * STEP);
            let rest = if page == 0 { Vec::new() } else { rest[range.clone()].to_vec() };
            Reference::new(vector(Format::F32, &right[range]), rest)
                .with_bound((page == 3).then_some(0.25))
        });
    let figures = |reference: &Reference| {
        let other = reference.rounded.transposed().reshaped(&shape);
        let digests = [&reference.rounded, &reference.nearest_f64(), &other].map(digest);
        let errors = (error(&result, reference), Map::of_error(&result, reference));
        let one = reference.remainder_at(len - 7);
        format!("{errors:?} {:?} {digests:?} {one}", nearer(&result, &other, reference))
    };
    assert_eq!(figures(&paged), figures(&stored));
    assert_eq!(paged.bound(), Some(0.25));
}
