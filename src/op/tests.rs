//! The references against arbitrary precision, and the recipes against plain f32 loops.

use dashu_float::FBig;
use dashu_float::ops::{Abs, SquareRoot};
use dashu_float::round::mode::HalfEven;

use crate::exact::elementary::Elementary as Function;
use crate::number::vector::at_each_width;
use crate::number::{Format, power_of_two};
use crate::op::{Inputs, Op, OperationKind};
use crate::tensor::generate::{Distribution, Generator};
use crate::tensor::{Dtype, Tensor};

type Big = FBig<HalfEven>;

fn big(x: f64) -> Big {
    Big::try_from(x).unwrap().with_precision(192).value()
}

fn bigs(x: &Tensor) -> Vec<Big> {
    x.to_f64().iter().copied().map(big).collect()
}

fn total(terms: impl IntoIterator<Item = Big>) -> Big {
    terms.into_iter().fold(big(0.0), |sum, term| sum + term)
}

fn big_function(function: Function, x: &Big) -> Big {
    match function {
        Function::Exp => x.exp(),
        Function::Log => x.ln(),
        _ => {
            let grown = (x * big(2.0)).exp_m1();
            &grown / (&grown + big(2.0))
        }
    }
}

fn big_softmax(scores: &[Big]) -> Vec<Big> {
    let weights: Vec<Big> = scores.iter().map(Big::exp).collect();
    let sum = total(weights.iter().cloned());
    weights.iter().map(|weight| weight / &sum).collect()
}

fn normal(shape: &[usize], mean: f64, std: f64, format: Format) -> Tensor {
    let name = format!("{shape:?} {mean} {std}");
    Generator::new(Distribution::Normal { mean, std }, 1, &name).draw(shape).to_format(format)
}

fn listed(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_values(shape, Format::F64, values)
}

fn prepare(name: &str, parameters: &str, tensors: &[&Tensor]) -> (Op, Inputs) {
    let op = OperationKind::named(name).unwrap().with(parameters.parse().unwrap()).unwrap();
    let inputs =
        Inputs(op.kind.inputs.iter().copied().zip(tensors.iter().copied().cloned()).collect());
    op.outputs(&inputs).unwrap();
    (op, inputs)
}

fn exact(name: &str, parameters: &str, tensors: &[&Tensor]) -> String {
    let (op, inputs) = prepare(name, parameters, tensors);
    format!("{:?}", op.reference(&inputs, Format::F32).unwrap()[0].rounded.to_f32())
}

fn under(recipe: &str, name: &str, parameters: &str, tensors: &[&Tensor]) -> Vec<f32> {
    let (op, inputs) = prepare(name, parameters, tensors);
    op.evaluate(&inputs, &toml::from_str(recipe).unwrap(), Format::F32).unwrap()[0]
        .to_f32()
        .into_owned()
}

/// In f64, f32 and bf16: each element is the nearest to its truth, and its remainder is right.
#[track_caller]
fn assert_true(name: &str, parameters: &str, tensors: &[&Tensor], truths: &[Big]) {
    let (op, inputs) = prepare(name, parameters, tensors);
    for format in [Format::F64, Format::F32, Format::Bf16] {
        let reference = op.reference(&inputs, format).unwrap().swap_remove(0);
        assert_eq!(reference.rounded.len(), truths.len());
        for (index, truth) in truths.iter().enumerate() {
            let (rounded, place) =
                (reference.rounded.get(index), format!("{name} in {format}, at {index}"));
            if rounded.is_infinite() {
                assert!(truth * big(rounded.signum()) > big(format.max_finite()), "{place}");
                continue;
            }
            let (ulp, rest) = (big(format.ulp(rounded)), truth - big(rounded));
            let most = big(0.5) + big(reference.bound().unwrap_or(0.0));
            assert!(
                reference.bound() < Some(1e-6) && rest.clone().abs() <= most * &ulp,
                "{place}: {rounded:e}"
            );
            let unexplained = (rest - big(reference.remainder_at(index))).abs();
            assert!(rounded.abs() < 1e-280 || unexplained * big(1000.0) <= ulp, "{place}");
        }
    }
}

#[test]
fn elementary_references_are_correctly_rounded_to_the_ends_of_the_range() {
    let ends = [
        -745.2,
        -745.0,
        -740.0,
        -708.5,
        -700.0,
        -103.9,
        88.8,
        709.7,
        709.8,
        1e-310,
        power_of_two(-24),
        power_of_two(-53),
    ];
    for (name, function) in
        [("exp", Function::Exp), ("log", Function::Log), ("tanh", Function::Tanh)]
    {
        let x = listed(&[12], &ends.map(|x| if name == "log" { x.abs() } else { x }));
        assert_true(
            name,
            "",
            &[&x],
            &bigs(&x).iter().map(|x| big_function(function, x)).collect::<Vec<_>>(),
        );
    }
    let special = listed(&[5], &[f64::NEG_INFINITY, -0.0, 1.0, f64::INFINITY, f64::NAN]);
    assert_eq!(exact("exp", "", &[&special]), "[0.0, 1.0, 2.7182817, inf, NaN]");
    assert_eq!(exact("log", "", &[&special]), "[NaN, -inf, 0.0, inf, NaN]");
    assert_eq!(exact("tanh", "", &[&special]), "[-1.0, -0.0, 0.7615942, 1.0, NaN]");
}

#[test]
fn variances_and_norms_match_arbitrary_precision() {
    const N: usize = 19;
    let (weight, bias) = (normal(&[N], 1.0, 1.0, Format::F64), normal(&[N], 0.0, 1.0, Format::F64));
    for (mean, std) in [(0.0, 1.0), (1e13, 1.0), (0.0, 1e200), (3e-160, 1e-161)] {
        let x = normal(&[2, N], mean, std, Format::F64);
        let [mut variances, mut layer, mut rms] = [(); 3].map(|()| Vec::new());
        for row in bigs(&x).chunks(N) {
            let mean = total(row.iter().cloned()) / big(N as f64);
            let squares = total(row.iter().map(|x| (x - &mean).sqr()));
            let divisor = (&squares / big(N as f64) + big(1e-5)).sqrt();
            let size = (total(row.iter().map(Big::sqr)) / big(N as f64) + big(1e-6)).sqrt();
            for ((x, weight), bias) in row.iter().zip(bigs(&weight)).zip(bigs(&bias)) {
                layer.push((x - &mean) / &divisor * &weight + bias);
                rms.push(x / &size * weight);
            }
            variances.push(squares / big(N as f64 - 1.0));
        }
        assert_true("var", "axis = 1", &[&x], &variances);
        assert_true(
            "std",
            "axis = 0",
            &[&x.transposed()],
            &variances.iter().map(SquareRoot::sqrt).collect::<Vec<_>>(),
        );
        assert_true("layer_norm", "", &[&x, &weight, &bias], &layer);
        assert_true("rms_norm", "eps = 1e-6", &[&x, &weight], &rms);
    }
}

#[test]
fn softmax_matches_arbitrary_precision_along_any_axis() {
    let columns =
        [[0.3, -1.2, 2.5, 0.1], [1e4, 9990.1, 9260.0, 9280.5], [5.0, -45.0, -60.0, -55.5]];
    let x = listed(&[3, 4], columns.as_flattened()).transposed().to_row_major();
    let by_column = columns.map(|column| big_softmax(&column.map(big)));
    let truths: Vec<Big> = (0..12).map(|index| by_column[index % 3][index / 3].clone()).collect();
    assert_true("softmax", "axis = 0", &[&x], &truths);
    assert_true("log_softmax", "axis = 0", &[&x], &truths.iter().map(Big::ln).collect::<Vec<_>>());
    let masked = listed(&[2, 2], &[f64::NEG_INFINITY, 3.0, f64::NEG_INFINITY, f64::NEG_INFINITY]);
    assert_eq!(exact("softmax", "", &[&masked]), "[0.0, 1.0, NaN, NaN]");
    assert_eq!(exact("log_softmax", "", &[&masked]), "[-inf, 0.0, NaN, NaN]");
}

#[test]
fn attention_matches_arbitrary_precision_with_groups_masks_and_causality() {
    let (heads, queries, keys, width) = (4, 3, 10, 3);
    let q = normal(&[1, heads, queries, width], 0.0, 4.0, Format::F64);
    let [k, v] = [0.0, 0.1].map(|mean| normal(&[1, 2, keys, width], mean, 1.0, Format::F64));
    let mask = normal(&[queries, keys], -1e9, 2.0, Format::F64);
    let [big_q, big_k, big_v, biases] = [&q, &k, &v, &mask].map(bigs);
    for causal in [false, true] {
        let mut truths = Vec::new();
        for (row, q) in big_q.chunks(width).enumerate() {
            let (first, query) = (row / queries / 2 * keys, row % queries);
            let score = |key: usize| {
                let product =
                    total(q.iter().zip(&big_k[(first + key) * width..]).map(|(q, k)| q * k));
                product / big(width as f64).sqrt() + &biases[query * keys + key] + big(1e9)
            };
            let weights = big_softmax(
                &(0..if causal { query + 1 } else { keys }).map(score).collect::<Vec<_>>(),
            );
            let values = |column: usize| big_v[first * width + column..].iter().step_by(width);
            truths.extend(
                (0..width)
                    .map(|column| total(weights.iter().zip(values(column)).map(|(p, v)| p * v))),
            );
        }
        assert_true("attention", &format!("causal = {causal}"), &[&q, &k, &v, &mask], &truths);
    }
}

#[test]
fn a_result_that_cancels_is_refined_or_said_to_be_unproven() {
    let (q, k) = (listed(&[1, 1], &[1.0]), listed(&[2, 1], &[0.0, 1.0]));
    let v = listed(&[2, 1], &[-std::f64::consts::E as f32 as f64 - 8.2548e-8, 1.0]);
    let weights = big_softmax(&bigs(&k));
    let truth = total(weights.iter().zip(bigs(&v)).map(|(p, v)| p * v)).to_f64().value();
    let (op, inputs) = prepare("attention", "", &[&q, &k, &v]);
    let reference = op.reference(&inputs, Format::F32).unwrap().swap_remove(0);
    assert!(truth.abs() < 1e-11);
    assert_eq!((reference.rounded.get(0), reference.bound()), (f64::from(truth as f32), None));

    let (op, inputs) = prepare("layer_norm", "", &[&listed(&[3], &[1.0, 2.0, 3.0])]);
    let reference = op.reference(&inputs, Format::F64).unwrap().swap_remove(0);
    assert_eq!((reference.rounded.get(1), reference.bound()), (0.0, None));

    let (op, inputs) = prepare("std", "", &[&listed(&[7], &[0.1; 7])]);
    let reference = op.reference(&inputs, Format::F64).unwrap().swap_remove(0);
    assert_eq!((reference.rounded.get(0), reference.bound()), (0.0, None));

    let (op, inputs) = prepare("exp(log(x)) - 3", "", &[&listed(&[2], &[3.0, 5.0])]);
    let reference = op.reference(&inputs, Format::F64).unwrap().swap_remove(0);
    assert!(reference.rounded.get(0).abs() < 1e-25);
    assert!(reference.bound().is_some_and(|ulps| ulps < 1e-9));
}

#[test]
fn a_query_that_sees_no_key_gives_zeros_and_hidden_nans_stay_hidden() {
    let (q, k) = (listed(&[3, 1], &[0.0; 3]), listed(&[2, 1], &[1.0, 2.0]));
    let mask = Tensor::from_values(&[3, 2], Dtype::Bool, &[0.0, 0.0, 1.0, 0.0, 1.0, 1.0]);
    let v = listed(&[2, 2], &[1.0, 2.0, 4.0, f64::NAN]);
    assert_eq!(exact("attention", "", &[&q, &k, &v, &mask]), "[0.0, 0.0, 1.0, 2.0, 2.5, NaN]");
}

#[test]
fn convolution_matches_a_direct_sum() {
    let [x, weight, bias] =
        [&[2, 4, 7, 6][..], &[4, 2, 3, 2], &[4]].map(|shape| normal(shape, 0.0, 1.0, Format::F64));
    let mut truths = Vec::new();
    for index in 0..2 * 4 * 4 * 8 {
        let [image, filter, row, column] = crate::tensor::unravel(index, &[2, 4, 4, 8])[..] else {
            unreachable!()
        };
        let term = |tap: usize| {
            let top = (2 * row + tap / 2 % 3).checked_sub(1).filter(|&top| top < 7)?;
            let left = (column + 2 * (tap % 2)).checked_sub(2).filter(|&left| left < 6)?;
            let plane = image * 4 + filter / 2 * 2 + tap / 6;
            Some(big(x.get((plane * 7 + top) * 6 + left)) * big(weight.get(filter * 12 + tap)))
        };
        truths.push(total((0..12).filter_map(term)) + big(bias.get(filter)));
    }
    let parameters = "stride = [2, 1]\npadding = [1, 2]\ndilation = [1, 2]\ngroups = 2";
    assert_true("conv2d", parameters, &[&x, &weight, &bias], &truths);
}

#[test]
fn cumulative_and_scattered_sums_lose_nothing() {
    let x = listed(&[6], &[1e300, 1.0, 1e-20, -1e300, -1.0, 3.0]);
    assert_eq!(exact("cumsum", "", &[&x]), "[inf, inf, inf, 1.0, 1e-20, 3.0]");
    let index = Tensor::from_values(&[6], Dtype::INDEX, &[2.0, 2.0, 2.0, 2.0, 2.0, 0.0]);
    assert_eq!(
        exact("scatter_add", "", &[&listed(&[3], &[1.0, 5.0, 0.0]), &index, &x]),
        "[4.0, 5.0, 1e-20]"
    );
}

#[test]
fn the_formulas_of_variance_are_the_textbook_loops() {
    let x = normal(&[50], 300.0, 1.0, Format::F32);
    let (values, run) = (x.to_f32(), |formula| {
        under(&format!("formula = '{formula}'"), "var", "correction = 0", &[&x])[0]
    });
    let mean = values.iter().sum::<f32>() / 50.0;
    assert_eq!(run("two-pass"), values.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / 50.0);
    assert_eq!(run("one-pass"), values.iter().map(|x| x * x).sum::<f32>() / 50.0 - mean * mean);
    let (mut running, mut squares) = (0f32, 0f32);
    for (count, x) in (1u8..).zip(values.iter()) {
        let before = x - running;
        running += before / f32::from(count);
        squares += before * (x - running);
    }
    assert_eq!(run("welford"), squares / 50.0);
}

#[test]
fn the_formulas_of_softmax_are_the_textbook_loops() {
    let x = normal(&[20], 0.0, 3.0, Format::F32);
    let (values, exp) = (x.to_f32(), |x: f32| big(x.into()).exp().to_f64().value() as f32);
    let finish = |top: f32, sum: f32| values.iter().map(|x| exp(x - top) / sum).collect::<Vec<_>>();
    let plain = |top: f32| finish(top, values.iter().map(|x| exp(x - top)).sum());
    assert_eq!(
        under("", "softmax", "", &[&x]),
        plain(values.iter().copied().fold(f32::MIN, f32::max))
    );
    assert_eq!(under("formula = 'naive'", "softmax", "", &[&x]), plain(0.0));
    let step = |(top, sum): (f32, f32), &x: &f32| {
        (top.max(x), sum * exp(top - top.max(x)) + exp(x - top.max(x)))
    };
    let (top, sum) = values[1..].iter().fold((values[0], 1.0), step);
    assert_eq!(under("formula = 'online'\ntile = 1", "softmax", "", &[&x]), finish(top, sum));
}

#[test]
fn scans_and_atomics_add_in_their_own_orders() {
    let big = power_of_two(24);
    let x = listed(&[4], &[big, 0.0, 1.0, 1.0]).to_format(Format::F32);
    let scan =
        |formula| under(&format!("formula = '{formula}'"), "cumsum", "", &[&x])[3] - big as f32;
    assert_eq!(["running", "brent-kung", "sklansky"].map(scan), [0.0, 2.0, 2.0]);
    let (start, index) = (x.sliced(0, 1..2), Tensor::from_values(&[4], Dtype::INDEX, &[0.0; 4]));
    let atomic = |seed| {
        under(&format!("order = 'atomic({seed})'"), "scatter_add", "", &[&start, &index, &x])[0]
            - big as f32
    };
    let sums: Vec<f32> = (0..12).map(atomic).collect();
    assert!(
        sums.contains(&0.0)
            && sums.contains(&2.0)
            && sums.iter().all(|sum| [0.0, 2.0].contains(sum))
    );
}

#[test]
fn no_vector_width_changes_a_bit() {
    let x = normal(&[2, 21, 21], 0.0, 2.0, Format::F32);
    let results = at_each_width(|| {
        let mut bits = Vec::new();
        for name in ["exp", "log", "tanh", "std", "layer_norm", "log_softmax", "attention"] {
            let (op, inputs) =
                prepare(name, "", &[&x; 3][..if name == "attention" { 3 } else { 1 }]);
            for format in [Format::F32, Format::F64] {
                let reference = op.reference(&inputs, format).unwrap().swap_remove(0);
                let result =
                    op.evaluate(&inputs, &Default::default(), format).unwrap().swap_remove(0);
                let values = [
                    &reference.rounded.to_f64()[..],
                    &reference.clone().into_remainders(),
                    &result.to_f64(),
                ]
                .concat();
                bits.extend(values.iter().map(|x| x.to_bits()));
            }
        }
        bits
    });
    assert!(results.iter().all(|bits| *bits == results[0]));
}
