use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rustc_apfloat::ieee::{BFloat, Double, Float8E4M3FN, Float8E5M2, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert, Round, Status, StatusAnd};

use crate::number::vector::at_each_width;

use super::*;

const DIRECTIONS: [(Rounding, Round); 5] = [
    (Rounding::NearestEven, Round::NearestTiesToEven),
    (Rounding::NearestAway, Round::NearestTiesToAway),
    (Rounding::TowardZero, Round::TowardZero),
    (Rounding::Up, Round::TowardPositive),
    (Rounding::Down, Round::TowardNegative),
];

fn same(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

/// Operands that crowd the ends of the range, cancel, and make ties.
fn operands(format: Format, count: usize) -> Vec<[f64; 3]> {
    let mut random = ChaCha8Rng::seed_from_u64(format.precision() as u64);
    let value = |random: &mut ChaCha8Rng| {
        let (low, high) = (format.min_exponent(), format.max_exponent());
        let centre =
            [low, low / 2, 0, 0, high / 2, high, -format.precision()][random.random_range(0..7)];
        let exponent = centre + random.random_range(-3..=1);
        let fraction = match random.random_range(0..4) {
            0 => f64::from(random.random_range(0..4)) * format.epsilon(),
            1 => 1.0 - f64::from(random.random_range(1..4)) * format.epsilon(),
            2 => f64::from(random.random_range(0..8)) / 8.0,
            _ => random.random(),
        };
        let size = match random.random_range(0..30) {
            0 => 0.0,
            1 => f64::INFINITY,
            2 => f64::NAN,
            3 => format.ulp(0.0) * f64::from(random.random_range(1..8)),
            _ => (1.0 + fraction) * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2),
        };
        format.round(if random.random() { size } else { -size })
    };
    let triple = |_| {
        let [a, b, c] = [(); 3].map(|()| value(&mut random));
        [a, b, if random.random_range(0..5) == 0 { format.round(-a * b) } else { c }]
    };
    (0..count).map(triple).collect()
}

fn expected<F: Float>(operation: Elementwise, [a, b, c]: [F; 3], round: Round) -> StatusAnd<F> {
    match operation {
        Elementwise::Add => a.add_r(b, round),
        Elementwise::Sub => a.sub_r(b, round),
        Elementwise::Mul => a.mul_r(b, round),
        Elementwise::Div => a.div_r(b, round),
        _ => a.mul_add_r(b, c, round),
    }
}

fn agrees_with_apfloat<F: Float>(format: Format) {
    let all = operands(format, 4000);
    for operation in
        [Elementwise::Add, Elementwise::Sub, Elementwise::Mul, Elementwise::Div, Elementwise::Fma]
    {
        for ((direction, round), &operands) in
            DIRECTIONS.into_iter().flat_map(|d| all.iter().map(move |x| (d, x)))
        {
            let StatusAnd { status, value } =
                expected(operation, operands.map(|x| F::from_bits(format.encode(x).into())), round);
            let (wanted, mut flags) = (format.decode(value.to_bits() as u64), Flags::default());
            let found = Fpu::new(Rounder::new(format, direction))
                .apply_flagged(operation, operands, &mut flags);
            let case = || {
                format!(
                    "{format} {operation:?} {direction:?} {operands:?}: \
                     {found:e}, {wanted:e}, {flags:?}"
                )
            };
            // With no infinity to go to, apfloat's directed overflow does not follow 7.4.
            if !format.has_infinity() && flags.overflow && direction as usize >= 2 {
                continue;
            }
            assert!(same(found, wanted), "{}", case());
            // apfloat reports no overflow where it saturates, and sees tininess in the result.
            if !operands.iter().any(|x| x.is_nan())
                && ![format.max_finite(), format.min_normal()].contains(&found.abs())
            {
                let statuses =
                    [Status::INVALID_OP, Status::DIV_BY_ZERO, Status::OVERFLOW, Status::UNDERFLOW];
                let raised = [flags.invalid, flags.divide_by_zero, flags.overflow, flags.underflow];
                assert_eq!(raised, statuses.map(|flag| status.contains(flag)), "{}", case());
            }
        }
    }
}

#[test]
fn operations_and_their_exceptions_agree_with_apfloat() {
    agrees_with_apfloat::<Double>(Format::F64);
    agrees_with_apfloat::<Single>(Format::F32);
    agrees_with_apfloat::<Half>(Format::F16);
    agrees_with_apfloat::<BFloat>(Format::Bf16);
    agrees_with_apfloat::<Float8E5M2>(Format::E5m2);
    agrees_with_apfloat::<Float8E4M3FN>(Format::E4m3);
}

fn quad(x: f64) -> Quad {
    Double::from_bits(x.to_bits().into()).convert(&mut false).value
}

#[test]
fn square_roots_are_bracketed_by_exact_squares() {
    for format in Format::ALL {
        for [x, ..] in
            operands(format, 2000).into_iter().filter(|[x, ..]| *x > 0.0 && x.is_finite())
        {
            let [even, away, zero, up, down] =
                DIRECTIONS.map(|(to, _)| Fpu::new(Rounder::new(format, to)).sqrt(x));
            let square = |root: Quad| (root * root).value;
            assert!(square(quad(down)) <= quad(x) && quad(x) <= square(quad(up)) && zero == down);
            assert!(if up == down {
                square(quad(up)) == quad(x)
            } else {
                up - down == format.ulp(down)
            });
            let middle = ((quad(up) + quad(down)).value * quad(0.5)).value;
            assert_eq!(
                [even, away],
                [if square(middle) < quad(x) { up } else { down }; 2],
                "{format} {x:e}"
            );
        }
    }
}

#[test]
fn flushing_detects_tininess_after_rounding() {
    for format in [Format::F32, Format::F64] {
        let (least, step) = (format.min_normal(), format.epsilon());
        let unit = Fpu::new(Rounder::new(format, Rounding::NearestEven).flushing());
        assert_eq!(Fpu::nearest(format).mul(least, 1.0 - step / 2.0), least);
        assert!(same(unit.mul(-least, 1.0 - step / 2.0), -0.0));
        assert_eq!(unit.mul(least * (1.0 + step), 1.0 - step), least);
        assert_eq!(unit.mul(least / 2.0, 4.0), least * 2.0);
        assert_eq!(unit.flushing_inputs(format).mul(least / 2.0, 4.0), 0.0);
    }
}

#[test]
fn vectorised_operations_equal_scalar_ones() {
    at_each_width(|| {
        for (inputs, format) in
            Format::ALL.into_iter().flat_map(|format| [(format, format), (Format::F64, format)])
        {
            let all = operands(inputs, 300);
            for (operation, (direction, _)) in
                Elementwise::ALL.into_iter().flat_map(|op| DIRECTIONS.map(|d| (op, d)))
            {
                // A stretch with an operand out of range is redone in scalar code, so test both
                // kinds.
                let tame: Vec<_> =
                    all.iter().copied().filter(|x| operation.is_in_range(*x)).collect();
                let rounder = Rounder::new(format, direction);
                for (unit, all) in
                    [Fpu::new(rounder), Fpu::new(rounder.flushing()).flushing_inputs(format)]
                        .into_iter()
                        .flat_map(|unit| [(unit, &all), (unit, &tame)])
                {
                    let [a, b, c] =
                        [0, 1, 2].map(|at| all.iter().map(|x| x[at]).collect::<Vec<_>>());
                    let mut out = vec![0.0; all.len()];
                    unit.apply_all(operation, [&a, &b, &c], &mut out);
                    for (found, operands) in out.into_iter().zip(all) {
                        assert!(
                            same(found, unit.apply(operation, *operands)),
                            "{unit:?} {operation:?} {operands:?}"
                        );
                    }
                }
            }
        }
    });
}

#[test]
fn the_reference_is_correctly_rounded_and_keeps_its_remainder() {
    use crate::exact::elementwise::reference;
    use crate::tensor::Tensor;
    for format in [Format::F64, Format::F32, Format::F16] {
        let all = operands(format, 3000);
        let tensors = [0, 1, 2].map(|at| {
            Tensor::from_values(
                &[all.len()],
                format,
                &all.iter().map(|x| x[at]).collect::<Vec<_>>(),
            )
        });
        for operation in [Elementwise::Add, Elementwise::Mul, Elementwise::Div, Elementwise::Fma] {
            let found = reference(operation, &tensors[..operation.arity()], format).unwrap();
            for (at, operands) in all.iter().enumerate() {
                let (rounded, remainder) = (found.rounded.get(at), found.remainder_at(at));
                assert!(same(rounded, Fpu::nearest(format).apply(operation, *operands)));
                if !rounded.is_finite() {
                    assert_eq!(remainder, 0.0);
                    continue;
                }
                let exact = expected(operation, operands.map(quad), Round::NearestTiesToEven).value;
                let miss = ((exact - quad(rounded)).value - quad(remainder)).value.abs();
                let allowed = (format.ulp(rounded) * 1e-6).max(f64::from_bits(1));
                assert!(miss <= quad(allowed), "{format} {operation:?} {operands:?}");
            }
        }
    }
}
