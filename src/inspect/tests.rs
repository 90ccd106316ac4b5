use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::number::vector::at_each_width;
use crate::number::{Format, Real};
use crate::tensor::{Csr, Dtype, Tensor};

fn anatomy(text: &str, format: Format) -> Anatomy {
    Anatomy::of(text, Some(format)).unwrap().remove(0)
}

fn kinds(tensor: &Tensor) -> Vec<HintKind> {
    Census::of(tensor).hints.iter().map(|hint| hint.kind).collect()
}

#[test]
fn neighbours_are_the_adjacent_bit_patterns() {
    for format in Format::every().filter(|format| format.bytes() == 1) {
        let mut values: Vec<(f64, u64)> = (0..256)
            .map(|bits| (format.decode(bits), bits))
            .filter(|pair| !pair.0.is_nan())
            .collect();
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        for &(x, bits) in &values {
            let shown = anatomy(&format!("{bits:#04x}"), format);
            assert_eq!(
                shown.above,
                values.iter().find(|other| other.0 > x).map(|other| Real(other.0)),
                "{x}"
            );
            assert_eq!(
                shown.below,
                values.iter().rfind(|other| other.0 < x).map(|other| Real(other.0)),
                "{x}"
            );
        }
    }
    for x in [1.0, -1.0, 0.0, 5e-324, f64::MIN_POSITIVE, f64::MAX] {
        let shown = anatomy(&format!("{x:e}"), Format::F64);
        assert_eq!(
            (shown.below, shown.above),
            (Some(Real(x.next_down())), Some(Real(x.next_up())))
        );
    }
}

#[test]
fn a_decimal_is_exact_only_where_no_digit_is_lost() {
    let exact = |text| {
        anatomy(text, Format::F32).formats.iter().map(|rounded| rounded.exact).collect::<Vec<_>>()
    };
    assert_eq!(exact("0.1"), [false; 7]);
    assert_eq!(exact("1e-999"), [false; 7]);
    assert_eq!(exact("0x1.00000000000000001p0"), [false; 7]);
    assert_eq!(exact("-0x1.8p0"), [true; 7]);
    assert_eq!(exact("480.0"), [true, true, true, true, true, false, false]);
    // The f64 is 0.1000000000000000055511151231257827.
    assert!((anatomy("0.1", Format::F64).held.relative_error.0 - 5.551_115e-17).abs() < 1e-22);
    assert_eq!(anatomy("0x7f800001", Format::F32).held.bits, "0x7f800001", "a signalling NaN");
}

#[test]
fn the_census_agrees_with_a_plain_count_at_every_width() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut values: Vec<f32> = (0..301 * 499).map(|_| f32::from_bits(random.random())).collect();
    values[70_000..70_005].copy_from_slice(&[0.0, -0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY]);
    let count = |test: fn(f32) -> bool| values.iter().filter(|&&x| test(x)).count() as u64;
    let finite = || values.iter().copied().filter(|x| x.is_finite());
    let counts = ClassCounts {
        nan: count(f32::is_nan),
        infinite: count(f32::is_infinite),
        zero: 3,
        negative_zero: 2,
        subnormal: count(f32::is_subnormal),
        below_f32_normal: count(f32::is_subnormal),
        printed_as_zero: count(|x| {
            x != 0.0 && x.abs() < 1.0 && format!("{:.6}", x.abs()) == "0.000000"
        }),
    };
    let range = [
        finite().reduce(f32::min),
        finite().reduce(f32::max),
        finite().map(f32::abs).filter(|&x| x > 0.0).reduce(f32::min),
    ];
    let first = (0..499)
        .flat_map(|column| (0..301).map(move |row| vec![column, row]))
        .find(|at| !values[at[1] * 499 + at[0]].is_finite());
    let tensor = Tensor::from_stored(&[301, 499], Format::F32, values.clone()).transposed();
    for census in at_each_width(|| Census::of(&tensor)) {
        assert_eq!((census.counts, &census.first_non_finite), (counts, &first));
        assert_eq!(
            [census.min, census.max, census.min_abs],
            range.map(|x| x.map(|x| Real(x.into())))
        );
    }
}

#[test]
fn one_late_value_decides_the_narrowest_format() {
    for (last, narrowest) in [
        (f64::INFINITY, Format::E5m2),
        (448.0 - 32.0, Format::E4m3),
        (1.0 + 1.0 / 128.0, Format::Bf16),
        (1.0 + 1.0 / 256.0, Format::F16),
        (257.0 * 65536.0, Format::Tf32),
        (0.1f32.into(), Format::F32),
        (0.1, Format::F64),
    ] {
        let values = [vec![1.5; 70_000], vec![f64::NAN, last]].concat();
        assert_eq!(
            Census::of(&Tensor::from_stored(&[values.len()], Format::F64, values)).narrowest,
            Some(narrowest)
        );
    }
    let wide = Census::of(&Tensor::from_stored(&[2], Dtype::Int(8), vec![-4i64, (1 << 60) + 1]));
    assert_eq!((wide.narrowest, wide.integer_range), (None, Some([-4, (1 << 60) + 1])));
}

#[test]
fn a_sparse_tensor_counts_its_unstored_zeros_without_storing_them() {
    let entries = Csr::new((2, 1 << 40), vec![0, 1, 2], vec![7, 5], vec![3.0, f64::NAN]);
    let census = Census::of(&Tensor::from_sparse(&[2, 1 << 40], Format::F32, entries));
    assert_eq!((census.counts.zero, census.counts.nan), ((2 << 40) - 2, 1));
    assert_eq!(
        (census.min, census.max, census.first_non_finite),
        (Some(Real(0.0)), Some(Real(3.0)), Some(vec![1, 5]))
    );
}

#[test]
fn hints_name_misread_bits_and_leave_ordinary_numbers_alone() {
    let words = |words: Vec<u32>| Tensor::from_stored(&[words.len()], Format::F32, words);
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let ordinary: Vec<f32> = (0..40_000).map(|_| random.random_range(-3.0..3.0)).collect();
    let changed = |change: fn(f32) -> u32| words(ordinary.iter().map(|&x| change(x)).collect());
    assert_eq!(kinds(&changed(f32::to_bits)), []);
    assert_eq!(kinds(&changed(|x| (x * 1e-38).to_bits())), [], "true subnormals");
    assert_eq!(kinds(&changed(|x| (x * 20.0 - 60.0).exp().to_bits())), [], "a softmax's tail");
    assert_eq!(kinds(&changed(|x| x.to_bits().swap_bytes())), [HintKind::ByteOrder]);
    assert_eq!(kinds(&words((0..40_000).collect())), [HintKind::Integers]);
    assert_eq!(kinds(&words(vec![0x3f80_0000, 0xcdcd_cdcd])), [HintKind::Fill]);
    assert_eq!(
        kinds(&changed(f32::to_bits).to_format(Format::Bf16).reinterpreted(Dtype::Int(2))),
        [HintKind::Floats]
    );
}
