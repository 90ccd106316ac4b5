//! The functions against values from mpmath, and against IEEE 754-2019, 9.2.1.

use std::f64::consts::FRAC_PI_2;
use std::process::Command;

use crate::number::Rounding;
use crate::number::vector::at_each_width;

use super::Elementary::*;
use super::*;

const ALL: [Elementary; 12] = [Exp, Exp2, Expm1, Log, Log2, Log1p, Sin, Cos, Atan, Tanh, Erf, Erfc];
const STORED: &str = include_str!("../../../tests/fixtures/elementary.txt");
const LEAST: f64 = f64::from_bits(1);

/// The arguments and results that a table from tests/python/elementary.py gives for `function`.
fn cases(table: &str, function: Elementary) -> (Vec<Double>, Vec<Double>) {
    let name = format!("{function:?} ");
    let case = |line: &str| {
        let number = |word| f64::from_bits(u64::from_str_radix(word, 16).unwrap());
        let parts: Vec<f64> = line.split(' ').map(number).collect();
        (Double { high: parts[0], low: parts[1] }, Double { high: parts[2], low: parts[3] })
    };
    table.lines().filter_map(|line| line.strip_prefix(&name)).map(case).unzip()
}

fn applied<T: Wide>(function: Elementary, x: &[Double]) -> Vec<Double> {
    let mut values: Vec<T> = x.iter().map(|&x| T::near(x)).collect();
    function.apply(&mut values);
    values.into_iter().map(T::pair).collect()
}

/// No error may pass half of its bound, since a sample misses the worst.
fn assert_within_bounds<T: Wide>(table: &str) {
    for function in ALL {
        let (x, truths) = cases(table, function);
        assert!(x.len() > 40);
        let mut worst = 0f64;
        for ((value, x), truth) in applied::<T>(function, &x).into_iter().zip(x).zip(truths) {
            if (T::PAIRED || x.low == 0.0) && value != truth {
                let floor = if truth.high.abs() < power_of_two(-960) { 2.0 * LEAST } else { 0.0 };
                let error = ((value - truth).high.abs() - floor) / truth.high.abs();
                let place = format!("{function:?} of {x:?} is {truth:?}, not {value:?}");
                assert!(error <= function.error::<T>() / 2.0, "{place}");
                worst = worst.max(error);
            }
        }
        println!("{function:?}: 2^{:.1}", worst.log2());
    }
}

#[test]
fn errors_are_within_their_bounds() {
    assert_within_bounds::<f64>(STORED);
    assert_within_bounds::<Double>(STORED);
}

#[test]
#[ignore = "needs Python with mpmath"]
fn errors_are_within_their_bounds_at_many_more_arguments() {
    let python = std::env::var("FPAUDIT_PYTHON").unwrap_or("python3".into());
    let output =
        Command::new(python).args(["tests/python/elementary.py", "values", "8000"]).output();
    let table = String::from_utf8(output.unwrap().stdout).unwrap();
    assert_within_bounds::<f64>(&table);
    assert_within_bounds::<Double>(&table);
}

#[track_caller]
fn assert_exact(function: Elementary, x: f64, expected: f64) {
    for value in [applied::<f64>, applied::<Double>].map(|apply| apply(function, &[x.pair()])[0]) {
        let is_same = format!("{:?}", value.high) == format!("{expected:?}");
        assert!(is_same && value.low == 0.0, "{function:?} of {x:?} is not {value:?}");
    }
}

#[test]
fn special_arguments_give_the_results_of_the_standard() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for (function, results) in [
        (Exp, [0.0, 1.0, 1.0, inf]),
        (Exp2, [0.0, 1.0, 1.0, inf]),
        (Expm1, [-1.0, -0.0, 0.0, inf]),
        (Log, [nan, -inf, -inf, inf]),
        (Log2, [nan, -inf, -inf, inf]),
        (Log1p, [nan, -0.0, 0.0, inf]),
        (Sin, [nan, -0.0, 0.0, nan]),
        (Cos, [nan, 1.0, 1.0, nan]),
        (Tanh, [-1.0, -0.0, 0.0, 1.0]),
        (Erf, [-1.0, -0.0, 0.0, 1.0]),
        (Erfc, [2.0, 1.0, 1.0, 0.0]),
    ] {
        for (x, expected) in [-inf, -0.0, 0.0, inf].into_iter().zip(results) {
            assert_exact(function, x, expected);
        }
    }
    ALL.into_iter().for_each(|function| assert_exact(function, nan, nan));
    for sign in [-1.0, 1.0] {
        assert_exact(Atan, sign * 0.0, sign * 0.0);
        assert_eq!(applied::<Double>(Atan, &[(sign * inf).pair()])[0].high, sign * FRAC_PI_2);
    }
    assert_exact(Log, 1.0, 0.0);
    assert_exact(Log, -LEAST, nan);
    assert_exact(Log1p, -1.0, -inf);
    assert_exact(Log1p, -1.5, nan);
    assert_exact(Exp2, 1024.0, inf);
    assert_exact(Exp2, -1075.0, 0.0);
}

#[test]
fn powers_of_two_and_their_logarithms_are_exact() {
    let mut power = LEAST;
    for exponent in (-1074..1024).map(f64::from) {
        assert_exact(Exp2, exponent, power);
        assert_exact(Log2, power, exponent);
        power *= 2.0;
    }
}

#[test]
fn rounded_results_are_the_neighbours_of_the_truth() {
    for function in ALL {
        let (x, truths) = cases(STORED, function);
        for (x, truth) in x.into_iter().zip(truths).filter(|(x, _)| x.low == 0.0) {
            let rounded = |format, direction| {
                let mut value = [x.high];
                function.rounded(&mut value, Rounder::new(format, direction));
                value[0]
            };
            let place = format!("{function:?} of {x:?}");
            assert_eq!(rounded(Format::F32, Rounding::NearestEven), f64::from(truth.high as f32));
            if (1e-280..1e300).contains(&truth.high.abs()) {
                assert_eq!(rounded(Format::F64, Rounding::NearestEven), truth.high, "{place}");
            }
            if truth.low.abs() > (truth.high.abs() * 1e-24).max(1e-300) {
                let above = if truth.low > 0.0 { truth.high.next_up() } else { truth.high };
                assert_eq!(rounded(Format::F64, Rounding::Up), above, "{place}");
            }
        }
    }
}

#[test]
fn vector_widths_change_no_bit() {
    let results = at_each_width(|| {
        ALL.map(|function| {
            let x = cases(STORED, function).0;
            format!("{:?} {:?}", applied::<f64>(function, &x), applied::<Double>(function, &x))
        })
    });
    assert!(results.iter().all(|result| *result == results[0]));
}

/// The digests are of what version 0.2.0 computes.
#[test]
fn recipes_keep_their_released_bits() {
    for (function, released) in
        [(Exp, 0x2bbc3466dd3e06d5), (Log, 0xf296c2bea2588209), (Tanh, 0x9832a94115931034)]
    {
        let mut digest = 0u64;
        for format in [Format::F64, Format::F32] {
            for direction in [Rounding::NearestEven, Rounding::TowardZero] {
                let mut values: Vec<f64> =
                    (-1000..1000).map(|n| f64::from(n * n * n) * 9e-7).collect();
                function.rounded(&mut values, Rounder::new(format, direction));
                for x in values.iter().filter(|x| !x.is_nan()) {
                    digest = digest.wrapping_mul(31).wrapping_add(x.to_bits());
                }
            }
        }
        assert_eq!(digest, released, "{function:?}");
    }
}
