//! The statistical rule on structured inputs, where rounding errors are far from independent.

use std::f64::consts::TAU;

use fpaudit::diagnose::{Measured, Origin, Subject, Verdict, diagnose};
use fpaudit::measure;
use fpaudit::number::Format;
use fpaudit::op::{Inputs, Kind};
use fpaudit::recipe::Recipe;
use fpaudit::tensor::Tensor;

use crate::support::Sandbox;

const SIDE: usize = 9;

/// The factor at (line, term, terms) of the left operand, and of the right.
type Family = (&'static str, fn(f64, f64, f64) -> f64, fn(f64, f64, f64) -> f64);

const FAMILIES: &[Family] = &[
    ("ramps", |i, l, k| (i + l) / k, |j, l, k| (k - l + 3.0 * j) / k),
    ("periodic", |i, l, _| ((l + i) % 7.0 - 2.9) * 0.1, |j, l, _| (l % 12.0 + j) * 0.3),
    ("dft", |i, l, k| (TAU * i * l / k).cos(), |j, l, k| (TAU * j * l / k).cos()),
    ("hilbert", |i, l, _| 1.0 / (i + l + 1.0), |j, l, _| 1.0 / (j + l + 1.0)),
    ("constants", |i, _, _| 0.1 * (i + 1.0), |j, _, _| 1.0 / (3.0 + j)),
    (
        "steps",
        |i, l, k| if l < k / 2.0 { 1.1 + i } else { -1.1 - i },
        |j, l, _| 0.7 + 1e-3 * (l + j).sin(),
    ),
    ("alternating", |i, l, _| (1.0 - 2.0 * (l % 2.0)) * (2.3 + i), |j, l, k| 1.0 + (j + l) / k),
    ("geometric", |i, l, _| 0.97f64.powf(l + i), |j, _, _| 1.0 + 0.1 * j),
];

/// Orders that the search does not reproduce, so that the tolerance has to decide.
const ORDERS: &[&str] = &[
    "shuffle(1)",
    "shuffle(2)",
    "lanes(3, inner=reversed)",
    "blocks(37, combine=shuffle(3))",
    "lanes(4, inner=shuffle(4))",
];

fn verdict(
    format: Format,
    k: usize,
    family: &Family,
    order: &str,
    corrupt: impl Fn(&mut [f64]),
) -> Verdict {
    let op = Kind::named("matmul").unwrap().with(toml::Table::new()).unwrap();
    let factors = |factor: fn(f64, f64, f64) -> f64| {
        let values: Vec<f64> =
            (0..SIDE * k).map(|at| factor((at / k) as f64, (at % k) as f64, k as f64)).collect();
        Tensor::from_values(&[SIDE, k], Format::F64, &values).to_format(format)
    };
    let inputs = Inputs(
        op.kind
            .inputs
            .iter()
            .copied()
            .zip([factors(family.1), factors(family.2).transposed()])
            .collect(),
    );
    let recipe = Recipe {
        order: Some(order.parse().unwrap()),
        fma: Some(k.is_multiple_of(2)),
        ..Recipe::default()
    };
    let result = op.evaluate(&inputs, &recipe, format).unwrap()[0].mapped(Format::F64, &|_| ());
    let mut values = result.to_f64().into_owned();
    corrupt(&mut values);
    let result = Tensor::from_values(result.shape(), Format::F64, &values).to_format(format);
    let reference = op.reference(&inputs, format).unwrap().remove(0);
    let outputs =
        [Measured { position: 0, error: measure::error(&result, &reference), result, reference }];
    let standard = Recipe { output: Some(format), ..Recipe::default() };
    let subject = Subject {
        is_packed: false,
        support: None,
        op: &op,
        inputs: &inputs,
        declared: format,
        standard: &standard,
        origin: Origin::Unknown,
        outputs: &outputs,
    };
    diagnose(&subject).unwrap().verdict.unwrap()
}

#[test]
fn no_order_raises_an_alarm_on_structured_inputs() {
    for (family, order) in
        FAMILIES.iter().flat_map(|family| ORDERS.iter().map(move |order| (family, order)))
    {
        for (format, k) in
            [(Format::F32, 45), (Format::F32, 1500), (Format::F64, 701), (Format::Bf16, 512)]
        {
            let verdict = verdict(format, k, family, order, |_| ());
            assert!(verdict <= Verdict::Rounding, "{} {order} {format} {k}: {verdict}", family.0);
        }
    }
}

#[test]
fn one_bad_element_does_not_pass_on_structured_inputs() {
    for family in FAMILIES {
        for (format, size) in [(Format::F32, 0.05), (Format::F64, 1e-9)] {
            let verdict = verdict(format, 300, family, ORDERS[0], |values| values[31] += size);
            assert_eq!(verdict, Verdict::Wrong, "{} {format}", family.0);
        }
    }
}

#[test]
#[ignore = "needs Python with PyTorch, and the generator of labelled cases in $FPAUDIT_SHARED"]
fn labelled_matmul_results_meet_the_bar() {
    let sandbox = Sandbox::new();
    let generator = std::env::var("FPAUDIT_SHARED").unwrap() + "/tools/make_corpus.py";
    sandbox.python(&[&generator, "cases", "--seed", "7", "--count", "1000"]);
    let scorer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/score_verdicts.py");
    sandbox.python(&[scorer, env!("CARGO_BIN_EXE_fpaudit"), "cases", "--show"]);
}

#[test]
#[ignore = "needs Python with NumPy, SciPy and PyTorch"]
fn the_products_of_real_libraries_are_replayed() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/replay_libraries.py");
    Sandbox::new().python(&[script, env!("CARGO_BIN_EXE_fpaudit")]);
}
