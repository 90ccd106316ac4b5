//! The accumulator is held to big rationals, and every faster path to the accumulator.

use dashu_ratio::RBig;
use rand::prelude::*;
use rand::rngs::ChaCha8Rng;

use crate::number::Format::{self, Bf16, E4m3, F16, F32, F64};
use crate::number::vector::at_each_width;
use crate::tensor::{Csr, Product, Tensor};

use super::gemm::{gemm, gemm_roundings};
use super::{Accumulator, Matrix, Reference, dot, product, running_sums, total};

#[derive(Debug, Clone, Copy, PartialEq)]
enum TestData {
    Ordinary,
    Integers,
    Constant,
    Wide,
    WholeRange,
    Tiny,
    Huge,
    MostlyZero,
    Zeros,
    Specials,
    /// The second half of each sum undoes the first.
    Cancelling,
    WideCancelling,
    /// The same, but for the last few bits.
    NearlyCancelling,
    /// Sums that miss a tie or a value of the format by very little, or not at all.
    NearTies,
}

use TestData::*;

const DATA: [TestData; 14] = [
    Ordinary,
    Integers,
    Constant,
    Wide,
    WholeRange,
    Tiny,
    Huge,
    MostlyZero,
    Zeros,
    Specials,
    Cancelling,
    WideCancelling,
    NearlyCancelling,
    NearTies,
];

fn pick<T: Copy>(random: &mut ChaCha8Rng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

fn draw(random: &mut ChaCha8Rng, data: TestData, format: Format) -> f64 {
    let (least, most) = (format.min_exponent() - format.precision(), format.max_exponent());
    let x = random.random_range(-1.0..1.0) * random.random_range(0.5..1.0);
    let (place, is_rare) = (random.random::<f64>(), random.random_ratio(1, 40));
    let within = |low: i32, high: i32| x * (f64::from(low) + place * f64::from(high - low)).exp2();
    format.round(match data {
        Ordinary | Cancelling | NearlyCancelling => x,
        Integers => (4.0 * x).round(),
        Constant => 0.1,
        Wide | WideCancelling => within(least / 5, most / 5),
        WholeRange => within(least, most),
        Tiny => within(least / 2 - 4, least / 2 + 4),
        Huge => within(most / 2 - 1, most / 2 + 1),
        MostlyZero => x * f64::from(u8::from(random.random_ratio(1, 16))),
        Zeros => 0.0 * x,
        Specials if is_rare => {
            pick(random, &[f64::INFINITY, f64::INFINITY, -f64::INFINITY, f64::NAN, 0.0, -0.0])
        }
        Specials => within(least, 0),
        NearTies => {
            let step = format.unit_roundoff();
            pick(random, &[1.0, 1.0, 0.0, 0.0, step, step.powi(3), step.powi(5)]).copysign(x)
        }
    })
}

/// `count` runs of `terms` values. `mirror` is the sign with which cancelling runs repeat.
fn runs(
    random: &mut ChaCha8Rng,
    (data, format): (TestData, Format),
    [count, terms]: [usize; 2],
    mirror: f64,
) -> Vec<f64> {
    let mut values: Vec<f64> = (0..count * terms).map(|_| draw(random, data, format)).collect();
    for run in values.chunks_mut(terms.max(1)) {
        match data {
            Cancelling | WideCancelling => {
                (0..terms / 2).for_each(|term| run[terms / 2 + term] = mirror * run[term]);
            }
            NearlyCancelling => (0..terms / 2).for_each(|term| {
                let noise = random.random_range(-4.0..4.0) * format.epsilon();
                run[terms / 2 + term] = format.round(mirror * run[term] * (1.0 + noise));
            }),
            Zeros | MostlyZero => {
                let (style, sign) = (random.random_range(0..4), pick(random, &[1.0, -1.0]));
                for (term, x) in run.iter_mut().enumerate() {
                    let patterned = if term % 3 == 0 { sign } else { -sign };
                    *x = x.copysign([*x, sign, sign, patterned][style]);
                }
            }
            _ => {}
        }
    }
    values
}

fn rational(x: f64) -> RBig {
    RBig::try_from(x).expect("finite")
}

/// Checks a result against the definition of rounding to nearest, ties to even.
fn assert_rounds(exact: &RBig, format: Format, (rounded, remainder): (f64, f64)) {
    let size = |x: &RBig| if *x < RBig::ZERO { -x.clone() } else { x.clone() };
    let half = |x: f64| rational(x) / RBig::from(2);
    let (largest, is_negative) = (format.max_finite(), *exact < RBig::ZERO);
    let limit = rational(largest) + half(format.ulp(largest));
    if size(exact) > limit || size(exact) == limit && format != E4m3 {
        let infinity = if is_negative { -f64::INFINITY } else { f64::INFINITY };
        assert!(if format == E4m3 { rounded.is_nan() } else { rounded == infinity });
        return assert_eq!(remainder, 0.0);
    }
    assert!(format.holds(rounded));
    assert!(*exact == RBig::ZERO || rounded.is_sign_negative() == is_negative);
    let rest = exact - rational(rounded);
    let inward = size(exact) < rational(rounded.abs());
    let step = format.ulp(if inward { rounded.abs().next_down() } else { rounded });
    let is_even = rounded / format.ulp(rounded) % 2.0 == 0.0;
    assert!(size(&rest) < half(step) || size(&rest) == half(step) && is_even, "{rounded:e}");
    let spacing = F64.ulp(remainder);
    assert!(size(&(rest - rational(remainder))) <= half(spacing), "{rounded:e} {remainder:e}");
}

#[test]
fn the_accumulator_rounds_as_big_rationals_do() {
    let random = &mut ChaCha8Rng::seed_from_u64(1);
    let mut sum = Accumulator::new();
    for _ in 0..4000 {
        let kind = (pick(random, &DATA), pick(random, &[F64, F64, F32, F16, E4m3]));
        let format = if random.random() { kind.1 } else { pick(random, &Format::ALL) };
        if kind.0 == Specials {
            continue;
        }
        let terms = random.random_range(0..7);
        let [a, b] = [1.0, -1.0].map(|mirror| runs(random, kind, [1, terms], mirror));
        sum.clear();
        let mut exact = RBig::ZERO;
        for (&a, &b) in a.iter().zip(&b) {
            sum.add_product(a, b);
            exact += rational(a) * rational(b);
        }
        assert_rounds(&exact, format, sum.round(format));
        let [alpha, c] = [(); 2].map(|()| draw(random, kind.0, kind.1));
        let divisor = pick(random, &[1.0, 3.0, 4.0, 1e6 + 3.0, -0.1, 5e-324, 1e300]);
        sum.scale(alpha);
        sum.add(c);
        let exact = (exact * rational(alpha) + rational(c)) / rational(divisor);
        assert_rounds(&exact, format, sum.round_quotient(divisor, format));
    }
}

#[test]
fn millions_of_terms_do_not_overflow_a_limb() {
    let (mut sum, x) = (Accumulator::new(), f64::from_bits(0x432f_ffff_ffff_ffff));
    (0..5_000_000).for_each(|_| sum.add_product(x, 2.0 * x));
    assert_rounds(&(rational(x) * rational(x) * RBig::from(10_000_000)), F64, sum.round(F64));
}

#[test]
fn zeros_infinities_and_nans_follow_ieee_754() {
    const INF: f64 = f64::INFINITY;
    let cases: [(&[f64], &[f64], f64); 10] = [
        (&[], &[], 0.0),
        (&[-0.0, 1.0], &[1.0, -0.0], -0.0),
        (&[-0.0, 0.0], &[1.0, 1.0], 0.0),
        (&[-1.0, 1.0], &[1.0, 1.0], 0.0),
        (&[-1e-200], &[1e-200], -0.0),
        (&[INF, 1e300], &[-1e-320, 1e300], -INF),
        (&[INF, 1.0], &[0.0, 1.0], f64::NAN),
        (&[INF, INF], &[1.0, -1.0], f64::NAN),
        (&[-f64::NAN], &[0.0], f64::NAN),
        (&[1e300, 1e300, 1.0], &[1e300, -1e300, 2.0], 2.0),
    ];
    for (a, b, expected) in cases {
        let (rounded, remainder) = dot(a, b, F64);
        assert_eq!((rounded.to_bits(), remainder), (expected.to_bits(), 0.0), "{a:?} {b:?}");
    }
}

#[test]
fn a_dot_product_equals_the_accumulator_term_by_term() {
    at_each_width(|| {
        let random = &mut ChaCha8Rng::seed_from_u64(2);
        for _ in 0..300 {
            let kind = (pick(random, &DATA), pick(random, &[F64, F32]));
            let terms = pick(random, &[24, 37, 512, 1100]);
            let [a, b] = [1.0, -1.0].map(|mirror| runs(random, kind, [1, terms], mirror));
            let mut sum = Accumulator::new();
            a.iter().zip(&b).for_each(|(&a, &b)| sum.add_product(a, b));
            let [fast, plain] = [dot(&a, &b, F64), sum.round(F64)];
            assert_eq!((fast.0.to_bits(), fast.1), (plain.0.to_bits(), plain.1), "{kind:?}");
        }
    });
}

fn term_by_term(task: &Product, format: Format) -> Vec<(f64, f64)> {
    let ((m, k, n), a) = (task.sizes(), task.a.to_f64());
    let (b, mut sum) = (task.b.as_ref().map(Tensor::to_f64), Accumulator::new());
    let element = |index: usize| {
        sum.clear();
        for term in 0..k {
            let at = (index / (m * n) * k + term) * n + index % n;
            sum.add_product(a[index / n * k + term], b.as_ref().map_or(1.0, |b| b[at]));
        }
        sum.scale(task.alpha);
        task.addend().inspect(|c| sum.add_product(task.beta, c.get(index)));
        sum.round_quotient(task.divisor, format)
    };
    (0..task.batches() * m * n).map(element).collect()
}

fn bits(reference: &Reference) -> Vec<(u64, u64)> {
    let element = |index| (reference.rounded.bits(index), reference.remainder_at(index).to_bits());
    (0..reference.rounded.len()).map(element).collect()
}

/// Checks each product against the accumulator, and for the same bits at each vector width and on
/// one thread.
fn check(tasks: &[(Product, Format, String)]) {
    let compute = || -> Vec<Reference> {
        tasks.iter().map(|(task, format, _)| product(task, *format).unwrap()).collect()
    };
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let (results, others) = (one_thread.install(compute), at_each_width(compute));
    for (case, ((task, format, label), result)) in tasks.iter().zip(&results).enumerate() {
        let what = format!("{label} to {format}: {task:?}");
        assert_eq!(result.rounded.shape(), task.shape(), "{what}");
        for (index, (rounded, remainder)) in term_by_term(task, *format).into_iter().enumerate() {
            let (value, rest) = (result.rounded.get(index), result.remainder_at(index));
            assert!(
                result.rounded.bits(index) == format.encode(rounded)
                    && rest.partial_cmp(&0.0) == remainder.partial_cmp(&0.0)
                    && (rest - remainder).abs() <= 1e-3 * format.ulp(rounded) + 5e-324,
                "{value:e} + {rest:e} at {index} should be {rounded:e} + {remainder:e}; {what}"
            );
        }
        others.iter().for_each(|other| assert!(bits(&other[case]) == bits(result), "{what}"));
    }
}

/// A product of `[batches, m, k, n]` with random layouts and scales. An `n` of 0 means row sums.
fn random_task(
    random: &mut ChaCha8Rng,
    (data, format): (TestData, Format),
    [batches, m, k, n]: [usize; 4],
) -> (Product, Format, String) {
    let mut factor = |lines: usize, mirror: f64| {
        let data = if random.random_ratio(1, 8) { pick(random, &DATA) } else { data };
        let format = if random.random_ratio(1, 8) { pick(random, &Format::ALL) } else { format };
        let stored = if random.random_ratio(1, 4) { 1 } else { batches };
        let values = runs(random, (data, format), [stored * lines, k], mirror);
        let tensor = Tensor::from_values(&[stored, lines, k], format, &values);
        let by_columns = tensor.transposed().to_row_major().transposed();
        (if random.random() { tensor } else { by_columns }).broadcast_to(&[batches, lines, k])
    };
    let (a, b) = (factor(m, -1.0), (n > 0).then(|| factor(n, 1.0).transposed()));
    let mut task = Product { b, ..Product::row_sums(a) };
    if random.random_ratio(1, 3) {
        let scales = [1.0, -1.0, 0.5, 0.1, -3.0, 0.1, 2.0, 0.0, 1e-310, 1e300, f64::INFINITY];
        (task.alpha, task.beta) = (pick(random, &scales), pick(random, &scales));
        let values = runs(random, (data, format), [batches * m, n.max(1)], 1.0);
        let c = Tensor::from_values(&task.shape(), format, &values);
        task.c = random.random_ratio(3, 4).then_some(c);
    }
    if random.random_ratio(1, 4) {
        task.divisor = k as f64;
    }
    let target = if random.random_ratio(1, 4) { pick(random, &Format::ALL) } else { format };
    (task, target, format!("{data:?}"))
}

/// Every kind of data in several formats, each in `repeats` of the shapes.
fn random_tasks(
    seed: u64,
    shapes: &[[usize; 4]],
    repeats: usize,
) -> Vec<(Product, Format, String)> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut tasks = Vec::new();
    for data in DATA.repeat(repeats) {
        for format in [F64, F32, pick(random, &[F64, Bf16, F16, E4m3])] {
            let shape = pick(random, shapes);
            tasks.push(random_task(random, (data, format), shape));
        }
    }
    tasks
}

#[test]
fn matrix_products_equal_the_accumulator() {
    let shapes = [[1, 13, 30, 17], [2, 7, 64, 5], [1, 4, 300, 6], [1, 30, 3, 25], [1, 50, 1, 41]];
    check(&random_tasks(3, &shapes, 5));
}

#[test]
fn products_of_several_blocks_and_tiles_equal_the_accumulator() {
    let random = &mut ChaCha8Rng::seed_from_u64(4);
    let shapes = [[1, 530, 4, 3], [1, 2, 6, 1100], [1, 80, 4, 70], [1, 4, 8400, 4]];
    let kinds = [(Ordinary, F32), (Wide, F64), (WideCancelling, F32)];
    let cases = shapes.into_iter().flat_map(|shape| kinds.map(|kind| (kind, shape)));
    let cases = cases.chain([((Cancelling, F64), [1, 4, 33_000, 4])]);
    check(&cases.map(|(kind, shape)| random_task(random, kind, shape)).collect::<Vec<_>>());
}

#[test]
fn tiles_that_are_first_tried_on_a_corner_equal_the_accumulator() {
    let random = &mut ChaCha8Rng::seed_from_u64(10);
    let mut factors = |kind, corner| {
        let [a, b] = [1.0, -1.0].map(|mirror| {
            let first = runs(random, corner, [16, 6], mirror);
            let values = [first, runs(random, kind, [112, 6], mirror)].concat();
            Tensor::from_values(&[128, 6], kind.1, &values)
        });
        (Product::new(a, b.transposed()), kind.1, format!("{kind:?} after {corner:?}"))
    };
    let kinds = [
        (F32, Cancelling, Cancelling),
        (F32, Specials, WideCancelling),
        (F64, NearlyCancelling, NearlyCancelling),
        (F64, Specials, Cancelling),
        (F64, WholeRange, Cancelling),
        (F64, WideCancelling, WideCancelling),
    ];
    check(&kinds.map(|(format, most, corner)| factors((most, format), (corner, format))));
}

#[test]
fn running_sums_equal_the_accumulator() {
    const LENGTH: usize = 9;
    at_each_width(|| {
        let random = &mut ChaCha8Rng::seed_from_u64(11);
        for (data, format) in DATA.into_iter().flat_map(|data| [F64, F32, F16].map(|f| (data, f))) {
            let terms = runs(random, (data, format), [6, LENGTH], -1.0);
            let [mut rounded, mut remainder] = [(); 2].map(|()| vec![0.0; terms.len()]);
            running_sums(&terms, LENGTH, format, &mut rounded, &mut remainder);
            for at in 0..terms.len() {
                let (terms, mut sum) = (&terms[at - at % LENGTH..=at], Accumulator::new());
                terms.iter().for_each(|&term| sum.add(term));
                let wanted = sum.round(format);
                for found in [(rounded[at], remainder[at]), total(terms, format)] {
                    assert_eq!((found.0.to_bits(), found.1), (wanted.0.to_bits(), wanted.1));
                }
            }
        }
    });
}

#[test]
fn reductions_and_thin_or_tiny_products_equal_the_accumulator() {
    let sums = [[1, 9, 140, 0], [3, 200, 3, 0], [1, 1, 1500, 0], [2, 2, 0, 0], [2, 0, 3, 0]];
    let products = [[1, 1, 700, 1], [1, 20, 130, 1], [2, 1, 40, 30], [40, 3, 4, 5], [1, 5, 0, 5]];
    let mut tasks = random_tasks(5, &[sums, products].concat(), 10);
    let random = &mut ChaCha8Rng::seed_from_u64(6);
    tasks.push(random_task(random, (Wide, F32), [1, 1, 140_000, 1]));
    tasks.push(random_task(random, (Cancelling, F64), [1, 520, 300, 0]));
    check(&tasks);
}

/// Stores about one entry in twelve, zeros included.
fn thinned(random: &mut ChaCha8Rng, tensor: &Tensor) -> Tensor {
    let (values, columns) = (tensor.to_f64(), tensor.shape()[2]);
    let (mut starts, mut places, mut kept) = (vec![0], Vec::new(), Vec::new());
    for row in values.chunks(columns) {
        let is_full = random.random_ratio(1, 30);
        for place in (0..columns).filter(|_| is_full || random.random_ratio(1, 20)) {
            places.push(place);
            kept.push(row[place]);
        }
        starts.push(kept.len());
    }
    let entries = Csr::new((starts.len() - 1, columns), starts, places, kept);
    Tensor::from_sparse(tensor.shape(), tensor.dtype(), entries)
}

#[test]
fn sparse_products_equal_the_accumulator_with_unstored_entries_as_plus_zero() {
    let shapes = [[1, 30, 60, 0], [2, 20, 40, 3], [1, 40, 4, 30], [1, 12, 50, 12], [1, 600, 2, 1]];
    let mut tasks = random_tasks(7, &shapes, 6);
    let random = &mut ChaCha8Rng::seed_from_u64(8);
    for (task, ..) in &mut tasks {
        let sides = random.random_range(0..3);
        if sides > 0 || task.b.is_none() {
            task.a = thinned(random, &task.a);
        }
        if sides < 2 {
            task.b = task.b.as_ref().map(|b| thinned(random, b));
        }
    }
    check(&tasks);
}

#[test]
fn a_huge_sparse_factor_is_never_made_dense() {
    const N: usize = 200_000;
    let diagonal = Tensor::from_sparse(&[N, N], F32, Csr::eye(N).map(|_| 3.0));
    let values: Vec<f64> = (0..N).map(|index| index as f64).collect();
    let column = Tensor::from_values(&[N, 1], F32, &values);
    let tripled: Vec<f64> = values.iter().map(|x| 3.0 * x).collect();
    let result = |task: Product| product(&task, F32).map(|exact| exact.rounded.to_f64().to_vec());
    assert!(result(Product::new(diagonal.clone(), column.clone())).unwrap() == tripled);
    assert!(result(Product::new(column.transposed(), diagonal.clone())).unwrap() == tripled);
    assert_eq!(result(Product::row_sums(diagonal.reshaped(&[1, N * N]))).unwrap(), [6e5]);
    assert!(result(Product::row_sums(diagonal)).unwrap() == [3.0; N]);
}

#[test]
fn a_result_too_large_for_memory_is_refused() {
    let column = Tensor::from_values(&[1, 1], F32, &[1.0]).broadcast_to(&[1 << 24, 1]);
    let error = product(&Product::new(column.clone(), column.transposed()), F32).unwrap_err();
    assert!(error.message.contains("GB of memory"), "{error}");
}

#[test]
fn gemm_keeps_its_error_bound_and_its_bits_at_each_width() {
    let random = &mut ChaCha8Rng::seed_from_u64(9);
    for (m, k, n) in [(1, 1, 1), (75, 9, 70), (3, 8300, 2), (520, 2, 530), (2, 0, 3)] {
        let [a, b] = [m, n].map(|lines| runs(random, (Ordinary, F64), [lines, k], 1.0));
        let results = at_each_width(|| {
            let mut out = vec![f64::NAN; m * n];
            gemm(Matrix::new(&a, m, k), Matrix::new(&b, n, k).transposed(), &mut out);
            out
        });
        assert!(results.iter().all(|result| *result == results[0]));
        for (index, value) in results[0].iter().enumerate() {
            let (a, b) = (&a[index / n * k..][..k], &b[index % n * k..][..k]);
            let size: f64 = a.iter().zip(b).map(|(a, b)| (a * b).abs()).sum();
            let error = (value - dot(a, b, F64).0).abs();
            assert!(error <= gemm_roundings(k) * F64.unit_roundoff() * size);
        }
    }
}

#[test]
fn paged_factors_are_summed_a_slab_at_a_time() {
    let paged = |shape: &[usize]| {
        Tensor::paged_from_chunks(shape, F64, |start, out| {
            out.iter_mut().zip(start..).for_each(|(x, at)| *x = (at as f64 + 0.5).sin())
        })
    };
    let task = |(m, k): (usize, usize)| {
        let scaled = Product {
            c: Some(paged(&[m, 1])),
            alpha: 0.3,
            ..Product::new(paged(&[m, k]), paged(&[k, 1]))
        };
        [scaled, Product::row_sums(paged(&[k, m]).transposed())]
            .map(|task| (task, F64, "paged".into()))
    };
    check(&[(50, 40), (3, 700)].map(task).concat());
}
