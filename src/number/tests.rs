//! Rounding and encodings, against rustc_apfloat.

use rand::prelude::*;
use rand::rngs::ChaCha8Rng;
use rustc_apfloat::ieee::{
    BFloat, Double, Float8E4M3FN, Float8E5M2, Half, IeeeFloat, Quad, Semantics, Single,
};
use rustc_apfloat::{Float, FloatConvert, Round};

use super::vector::at_each_width;
use super::{FloatClass, Format, Rounder, Rounding, two_sum};

struct Tf32Semantics;

impl Semantics for Tf32Semantics {
    const BITS: usize = 19;
    const EXP_BITS: usize = 8;
}

const DIRECTIONS: [(Rounding, Round); 5] = [
    (Rounding::NearestEven, Round::NearestTiesToEven),
    (Rounding::NearestAway, Round::NearestTiesToAway),
    (Rounding::TowardZero, Round::TowardZero),
    (Rounding::Up, Round::TowardPositive),
    (Rounding::Down, Round::TowardNegative),
];

fn convert<A: FloatConvert<B>, B: Float>(x: A, round: Round) -> B {
    x.convert_r(round, &mut false).value
}

/// Rounds the magnitude, since apfloat ignores the sign when e4m3 is rounded up to its NaN.
fn rounded<A: FloatConvert<F>, F: FloatConvert<Double>>(x: A, round: Round) -> f64 {
    match x.is_negative() {
        true => -widened::<F>(convert(-x, -round)),
        false => widened::<F>(convert(x, round)),
    }
}

fn widened<F: FloatConvert<Double>>(x: F) -> f64 {
    f64::from_bits(convert::<F, Double>(x, Round::TowardZero).to_bits() as u64)
}

fn quad(x: f64) -> Quad {
    convert(Double::from_bits(x.to_bits().into()), Round::TowardZero)
}

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// Every pattern of a format of up to 16 bits; of a wider one, the edges of each binade and a
/// sample.
fn patterns<F: Float>() -> Vec<u128> {
    if F::BITS <= 16 {
        return (0..1 << F::BITS).collect();
    }
    let (random, fraction) = (&mut ChaCha8Rng::seed_from_u64(1), F::PRECISION - 1);
    let last = (1 << fraction) - 1;
    (0..1u128 << (F::BITS - fraction))
        .flat_map(|top| [0, 1, last, random.random_range(0..last)].map(|low| top << fraction | low))
        .collect()
}

fn check_format<F: FloatConvert<Double>>(format: Format)
where
    Double: FloatConvert<F>,
{
    assert_eq!(format.max_finite(), widened(F::largest()));
    assert_eq!(format.min_normal(), widened(F::smallest_normalized()));
    let mut inputs = vec![f64::INFINITY, -f64::INFINITY, f64::MAX, f64::MIN, 1e80, 1e-320, -1e-320];
    for pattern in patterns::<F>() {
        let oracle = F::from_bits(pattern);
        let bits = (pattern as u64) << (8 * format.bytes() - F::BITS);
        let x = format.decode(bits);
        assert!(same(x, widened(oracle)), "{format} {bits:#x}");
        assert_eq!(format.class(x) == FloatClass::Subnormal, oracle.is_denormal());
        if x.is_nan() {
            assert!(format.decode(format.encode(x)).is_nan());
        } else {
            assert_eq!(format.encode(x), bits);
        }
        let midpoint = x + (format.ulp(x) / 2.0).copysign(x);
        inputs.extend([x, x.next_up(), x.next_down()]);
        inputs.extend([midpoint, midpoint.next_up(), midpoint.next_down()]);
    }
    let rounders = DIRECTIONS.map(|(direction, _)| Rounder::new(format, direction));
    for (rounder, (direction, round)) in rounders.iter().zip(DIRECTIONS) {
        let expected = |x: &f64| rounded::<_, F>(Double::from_bits(x.to_bits().into()), round);
        let expected: Vec<f64> = inputs.iter().map(expected).collect();
        let mut results = at_each_width(|| {
            let mut values = inputs.clone();
            rounder.round_all(&mut values);
            values
        });
        results.push(inputs.iter().map(|&x| rounder.round(x)).collect());
        for result in results {
            for ((x, got), expected) in inputs.iter().zip(result).zip(&expected) {
                assert!(same(got, *expected), "{x:e} to {format} {direction:?}: {got:e}");
            }
        }
    }
}

#[test]
fn every_8_bit_value_and_midpoint_agrees_with_apfloat() {
    check_format::<Float8E4M3FN>(Format::E4m3);
    check_format::<Float8E5M2>(Format::E5m2);
}

#[test]
fn every_f16_value_and_midpoint_agrees_with_apfloat() {
    check_format::<Half>(Format::F16);
}

#[test]
fn every_bf16_value_and_midpoint_agrees_with_apfloat() {
    check_format::<BFloat>(Format::Bf16);
}

#[test]
fn every_binade_of_the_wider_formats_agrees_with_apfloat() {
    check_format::<IeeeFloat<Tf32Semantics>>(Format::Tf32);
    check_format::<Single>(Format::F32);
    check_format::<Double>(Format::F64);
}

fn check_pairs<F: FloatConvert<Double>>(format: Format)
where
    Quad: FloatConvert<F>,
{
    let random = &mut ChaCha8Rng::seed_from_u64(2);
    for _ in 0..2000 {
        let x = widened(F::from_bits(random.random_range(0..1 << F::BITS)));
        let x = if random.random_ratio(1, 4) { super::binade(x).copysign(x) } else { x };
        let near = x + format.ulp(x) * f64::from(random.random_range(-1..=1)) / 2.0;
        let nudge = Format::F64.ulp(near) * f64::from(random.random_range(-4..=4)) / 8.0;
        let (high, rest) = two_sum(near, nudge);
        if !high.is_finite() || high == 0.0 {
            continue;
        }
        // Quadruple precision holds this sum exactly.
        let sum = (quad(high) + quad(rest)).value;
        for (direction, round) in DIRECTIONS {
            let got = Rounder::new(format, direction).round_pair(high, rest);
            let expected = rounded::<_, F>(sum, round);
            assert!(same(got, expected), "{high:e} + {rest:e} to {format} {direction:?}: {got:e}");
        }
    }
}

#[test]
fn a_pair_rounds_as_its_exact_sum_does() {
    check_pairs::<Double>(Format::F64);
    check_pairs::<Single>(Format::F32);
    check_pairs::<Half>(Format::F16);
    check_pairs::<Float8E4M3FN>(Format::E4m3);
}

#[test]
fn flushing_detects_tininess_after_rounding() {
    for format in Format::ALL.into_iter().filter(|&format| format != Format::F64) {
        let flushed = |direction, x| Rounder::new(format, direction).flushing().round(x);
        let (normal, step) = (format.min_normal(), format.ulp(0.0));
        // With an unbounded exponent, the spacing below the least normal would be half a step.
        let edge = normal - step / 4.0;
        assert_eq!(flushed(Rounding::NearestEven, edge), normal);
        assert_eq!(format.round(edge.next_down()), normal);
        assert!(same(flushed(Rounding::NearestEven, edge.next_down()), 0.0));
        assert!(same(flushed(Rounding::NearestEven, -step), -0.0));
        assert!(same(flushed(Rounding::TowardZero, normal.next_down()), 0.0));
        assert!(same(flushed(Rounding::Up, normal - step / 2.0), 0.0));
        assert_eq!(flushed(Rounding::Up, (normal - step / 2.0).next_up()), normal);
    }
    let double = Rounder::new(Format::F64, Rounding::NearestEven).flushing();
    assert_eq!(double.round(f64::MIN_POSITIVE), f64::MIN_POSITIVE);
    assert!(same(double.round(-f64::MIN_POSITIVE.next_down()), -0.0));
}

/// The values of a format of one byte, in order. Tests of the binary hold them against ml_dtypes.
fn byte_values(format: Format) -> Vec<f64> {
    let mut values: Vec<f64> = (0..256).map(|bits| format.decode(bits)).collect();
    values.retain(|x| !x.is_nan());
    values.sort_by(f64::total_cmp);
    values
}

#[test]
fn quantised_formats_round_to_the_neighbour_that_the_direction_names() {
    for format in Format::QUANTISED {
        let values = byte_values(format);
        assert_eq!(values.last(), Some(&format.max_finite()));
        for pair in values.windows(2).filter(|pair| pair[0] != pair[1]) {
            let (below, above, middle) = (pair[0], pair[1], (pair[0] + pair[1]) / 2.0);
            let [inner, outer] = if middle > 0.0 { [below, above] } else { [above, below] };
            for (direction, expected) in [
                (Rounding::Down, [below; 3]),
                (Rounding::Up, [above; 3]),
                (Rounding::TowardZero, [inner; 3]),
                (Rounding::NearestAway, [below, outer, above]),
            ] {
                let rounder = Rounder::new(format, direction);
                let mut x = [below.next_up(), middle, above.next_down()];
                let singly = x.map(|x| rounder.round(x).to_bits());
                rounder.round_all(&mut x);
                let expected = expected.map(f64::to_bits);
                assert_eq!([singly, x.map(f64::to_bits)], [expected; 2], "{format} {middle}");
            }
        }
    }
}

#[test]
fn a_format_contains_another_only_if_it_holds_each_value() {
    for inner in Format::every().filter(|format| format.bytes() == 1) {
        for outer in Format::every() {
            let holds = byte_values(inner).into_iter().all(|x| same(outer.round(x), x));
            assert_eq!(outer.contains(inner), holds, "{inner} in {outer}");
        }
    }
}
