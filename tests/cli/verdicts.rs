//! The statistical rule on structured inputs, where rounding errors are far from independent.

use std::f64::consts::TAU;

use fpaudit::diagnose::{Diagnosis, Measured, Origin, Subject, Verdict, diagnose};
use fpaudit::measure;
use fpaudit::number::Format;
use fpaudit::op::{Inputs, OperationKind};
use fpaudit::recipe::Recipe;
use fpaudit::tensor::Tensor;
use fpaudit::tensor::generate::{Distribution, Generator};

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

/// The diagnosis of `a @ b` as `recipe` computes it and `corrupt` then changes it.
fn judged(factors: [&Tensor; 2], recipe: &Recipe, corrupt: impl Fn(&mut [f64])) -> Diagnosis {
    let op = OperationKind::named("matmul").unwrap().with(toml::Table::new()).unwrap();
    let format = factors[0].format().unwrap();
    let inputs = Inputs(op.kind.inputs.iter().copied().zip(factors.map(Tensor::clone)).collect());
    let result = op.evaluate(&inputs, recipe, format).unwrap().remove(0);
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
        names_cause: true,
        lowering: &Default::default(),
        op: &op,
        inputs: &inputs,
        declared: format,
        standard: &standard,
        origin: Origin::Unknown,
        outputs: &outputs,
    };
    diagnose(&subject).unwrap()
}

fn in_order(order: &str, fma: bool) -> Recipe {
    Recipe { order: Some(order.parse().unwrap()), fma: Some(fma), ..Recipe::default() }
}

fn verdict(
    format: Format,
    k: usize,
    family: &Family,
    order: &str,
    corrupt: impl Fn(&mut [f64]),
) -> Verdict {
    let factors = |factor: fn(f64, f64, f64) -> f64| {
        let values: Vec<f64> =
            (0..SIDE * k).map(|at| factor((at / k) as f64, (at % k) as f64, k as f64)).collect();
        Tensor::from_values(&[SIDE, k], Format::F64, &values).to_format(format)
    };
    let (a, b) = (factors(family.1), factors(family.2).transposed());
    judged([&a, &b], &in_order(order, k.is_multiple_of(2)), corrupt).verdict.unwrap()
}

fn normal(name: &str, shape: &[usize]) -> Tensor {
    let generator = Generator::new(Distribution::Normal { mean: 0.0, std: 1.0 }, 3, name);
    generator.draw(shape).to_format(Format::F32)
}

#[track_caller]
fn assert_found(diagnosis: Diagnosis, verdict: Verdict, words: &str) {
    let summary = &diagnosis.cause.as_ref().unwrap().summary;
    assert!(diagnosis.verdict == Some(verdict) && summary.contains(words), "{diagnosis:?}");
}

#[test]
fn the_shortcuts_for_large_products_hide_no_fault_and_raise_no_alarm() {
    let (a, b) = (normal("a", &[128, 1024]), normal("b", &[1024, 128]));
    let plain = in_order("shuffle(1)", true);
    let nudge = |by: f64| move |values: &mut [f64]| values[5 * 128 + 7] += by;
    assert_found(judged([&a, &b], &plain, nudge(1e-3)), Verdict::Wrong, "1 of 16384");
    let tf32 = Recipe { round_inputs: Some("tf32".parse().unwrap()), ..plain.clone() };
    assert_found(judged([&a, &b], &tf32, nudge(0.0)), Verdict::ReducedPrecision, "tf32");
    assert_found(judged([&a, &b], &tf32, nudge(2.0)), Verdict::Wrong, "at [5, 7]");
    // The first terms, from which tolerances are first estimated, say nothing of the rest.
    let late = a.mapped(Format::F32, &|values| {
        values.chunks_mut(1024).for_each(|row| row[..512].iter_mut().for_each(|x| *x /= 4096.0))
    });
    assert_found(judged([&late, &b], &plain, nudge(1e-3)), Verdict::Wrong, "1 of 16384");
}

#[test]
fn a_factor_within_every_tolerance_is_found_by_its_pattern() {
    let (a, b) = (normal("a", &[20, 2000]), normal("b", &[2000, 20]));
    let scaled = |values: &mut [f64]| values.iter_mut().for_each(|x| *x *= 1.0 + 3e-6);
    let diagnosis = judged([&a, &b], &in_order("pairwise", true), scaled);
    assert_found(diagnosis, Verdict::Wrong, "no rounding has this pattern");
}

#[test]
fn a_sparse_factor_too_large_to_be_dense_has_its_faults_named() {
    const SIZE: usize = 20_000;
    let values = normal("a", &[SIZE * 5]).to_f64().into_owned();
    // Every row stores the last column, and four others.
    let place = |at: usize| match (at / 5, at % 5) {
        (row, 4) => row * SIZE + SIZE - 1,
        (row, entry) => row * SIZE + entry * 4000 + row * 37 % 4000,
    };
    let entries = values.iter().enumerate().map(|(at, &x)| (place(at), x));
    let (a, b) =
        (Tensor::from_entries(&[SIZE, SIZE], Format::F32, entries), normal("b", &[SIZE, 1]));
    let recipe = in_order("shuffle(1)", false);
    assert_found(judged([&a, &b], &recipe, |_| ()), Verdict::Rounding, "");
    let without_last = |sums: &mut [f64]| {
        sums.iter_mut().zip(values.chunks(5)).for_each(|(x, row)| *x -= row[4] * b.get(SIZE - 1))
    };
    let diagnosis = judged([&a, &b], &recipe, without_last);
    assert_found(diagnosis, Verdict::Wrong, "the last term (k = 19999) is missing");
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
#[ignore = "needs Python with PyTorch, JAX and Transformers, which downloads three models once"]
fn verdicts_on_labelled_results_meet_the_targets() {
    let sandbox = Sandbox::new();
    let generator = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verdicts/generate.py");
    sandbox.python(&[generator, "cases", "--seed", "7"]);
    let scorer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verdicts/score.py");
    sandbox.python(&[scorer, env!("CARGO_BIN_EXE_fpaudit"), "cases", "--show", "--gate"]);
}

#[test]
#[ignore = "needs Python with NumPy, SciPy and PyTorch"]
fn the_products_of_real_libraries_are_replayed() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/replay_libraries.py");
    Sandbox::new().python(&[script, env!("CARGO_BIN_EXE_fpaudit")]);
}

/// The verdict and cause that the binary gives `values` as the result of `arguments`.
fn named(sandbox: &Sandbox, arguments: &str, result: (&[usize], Format, &[f64])) -> String {
    sandbox.save("y.safetensors", result.0, result.1, result.2);
    let report =
        sandbox.run(&format!("judge {arguments} --result y.safetensors --format json")).json();
    let found = crate::support::variant(&report, "y");
    format!("{} {}", found["verdict"], found["cause"]["summary"])
}

#[test]
fn slips_in_scales_addends_and_strides_are_named() {
    const K: usize = 40;
    let (sandbox, shape) = (Sandbox::new(), [SIDE, SIDE]);
    let drawn = |name: &str, shape: &[usize]| {
        let values: Vec<f64> = normal(name, shape).to_f64().iter().map(|x| x / 3.0).collect();
        sandbox.save(&format!("{name}.npy"), shape, Format::F64, &values);
        values
    };
    let (a, b, c) = (drawn("a", &[SIDE, K]), drawn("b", &[K, SIDE]), drawn("c", &shape));
    let sum =
        |at: usize| (0..K).map(|l| a[at / SIDE * K + l] * b[l * SIDE + at % SIDE]).sum::<f64>();
    let single = |x: f64| f64::from(x as f32);
    type Epilogue<'a> = &'a dyn Fn(f64, f64) -> f64;
    let slips: [(Epilogue, &str); 4] = [
        (&|sum, c| single(0.1) * sum + 0.3 * c, "alpha was rounded to f32"),
        (&|sum, c| 0.1 * sum + single(0.3) * c, "beta was rounded to f32"),
        (&|sum, c| single(0.1) * sum + single(0.3) * c, "alpha and beta were rounded to f32"),
        (&|sum, c| 0.1 * sum + 0.3 * single(c), "c rounded to f32"),
    ];
    for (slip, words) in slips {
        let values: Vec<f64> = (0..c.len()).map(|at| slip(sum(at), c[at])).collect();
        let arguments = "matmul a.npy b.npy c.npy --alpha 0.1 --beta 0.3";
        let found = named(&sandbox, arguments, (&shape, Format::F64, &values));
        let verdict = if words.starts_with("c ") { "reduced-precision" } else { "wrong" };
        assert!(found[1..].starts_with(verdict) && found.contains(words), "{words}: {found}");
    }
    let x = drawn("x", &[K]);
    let row = |i: usize| (0..K).map(|l| a[i * K + l] * x[2 * l % K]).sum::<f64>();
    let values: Vec<f64> = (0..SIDE).map(row).collect();
    let found = named(&sandbox, "matmul a.npy x.npy", (&[SIDE], Format::F64, &values));
    assert!(found.contains("the vector b was read with a stride of 2"), "{found}");
}

#[test]
fn a_view_that_was_read_as_contiguous_is_named() {
    let (whole, b) = (normal("a", &[12, 50]), normal("b", &[30, 10]));
    let stored = whole.reshaped(&[600]).sliced(0, 0..360).reshaped(&[12, 30]);
    let (stored, right) = (stored.to_f64(), b.to_f64());
    let misread = |values: &mut [f64]| {
        for (at, value) in values.iter_mut().enumerate() {
            *value = (0..30).map(|l| stored[at / 10 * 30 + l] * right[l * 10 + at % 10]).sum();
        }
    };
    let diagnosis = judged([&whole.sliced(1, 0..30), &b], &Recipe::default(), misread);
    assert_found(diagnosis, Verdict::Wrong, "a is a strided view");
}

#[test]
fn a_forgotten_scale_is_a_factor_and_not_missing_terms() {
    let [a, b] = [("a", [12, 576]), ("b", [576, 12])]
        .map(|(name, shape)| normal(name, &shape).to_format(Format::Bf16));
    let scaled = |values: &mut [f64]| values.iter_mut().for_each(|x| *x *= 2f64.powi(-18));
    assert_found(judged([&a, &b], &Recipe::default(), scaled), Verdict::Wrong, "factor of 3.8");
}

#[test]
fn exact_products_say_nothing_about_fma() {
    let signs = normal("a", &[20, 40])
        .mapped(Format::F32, &|values| values.iter_mut().for_each(|x| *x = x.signum()));
    let diagnosis =
        judged([&signs, &normal("b", &[40, 20])], &in_order("sequential", true), |_| {});
    assert_eq!(diagnosis.cause.unwrap().summary, "one running sum in index order");
}
