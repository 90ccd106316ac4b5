//! The layers of a model, judged on results from plain f32 loops with and without mistakes.

use fpaudit::number::Format;
use fpaudit::tensor::generate::{Distribution, Generator};

use crate::support::{Sandbox, variant};

fn normal(name: &str, count: usize, mean: f64) -> Vec<f32> {
    let generator = Generator::new(Distribution::Normal { mean, std: 1.0 }, 1, name);
    generator.draw(&[count]).to_f32().into_owned()
}

fn save(sandbox: &Sandbox, name: &str, shape: &[usize], values: &[f32]) {
    let values: Vec<f64> = values.iter().map(|&x| x.into()).collect();
    sandbox.save(&format!("{name}.npy"), shape, Format::F32, &values);
}

/// Judges each result, which must get its verdict and have its words in the cause.
#[track_caller]
fn assert_judged(
    sandbox: &Sandbox,
    command: &str,
    shape: &[usize],
    results: &[(Vec<f32>, &str, &str)],
) {
    let mut command = format!("judge {command} --format json");
    for (number, (values, ..)) in results.iter().enumerate() {
        save(sandbox, &format!("r{number}"), shape, values);
        command += &format!(" -r r{number}.npy");
    }
    let report = sandbox.run(&command).json();
    for (number, (_, verdict, words)) in results.iter().enumerate() {
        let judged = variant(&report, &format!("r{number}"));
        let cause = judged["cause"]["summary"].as_str().unwrap_or_default();
        assert!(
            judged["verdict"] == *verdict && cause.contains(words),
            "{number}: {} {cause}",
            judged["verdict"]
        );
    }
}

/// Sums from the end, which no recipe that is tried does.
fn sum(terms: impl DoubleEndedIterator<Item = f32>) -> f32 {
    terms.rev().sum()
}

fn through_f16(values: &[f32]) -> Vec<f32> {
    values.iter().map(|&x| Format::F16.round(x.into()) as f32).collect()
}

const ROW: usize = 96;

fn layer_norm(x: &[f32], variance: impl Fn(&[f32], f32) -> f32) -> Vec<f32> {
    let normalise = |row: &[f32]| {
        let mean = sum(row.iter().copied()) / ROW as f32;
        let scale = variance(row, mean).sqrt().recip();
        row.iter().map(|x| (x - mean) * scale).collect::<Vec<_>>()
    };
    x.chunks(ROW).flat_map(normalise).collect()
}

fn two_pass(divisor: usize, eps: f32) -> impl Fn(&[f32], f32) -> f32 {
    move |row, mean| sum(row.iter().map(|x| (x - mean) * (x - mean))) / divisor as f32 + eps
}

fn one_pass(row: &[f32], mean: f32) -> f32 {
    sum(row.iter().map(|x| x * x)) / ROW as f32 - mean * mean + 1e-5
}

#[test]
fn the_mistakes_of_a_layer_norm_are_named() {
    let (sandbox, x) = (Sandbox::new(), normal("x", 16 * ROW, 0.0));
    save(&sandbox, "x", &[16, ROW], &x);
    let mut spoiled = layer_norm(&x, two_pass(ROW, 1e-5));
    spoiled[100] = f32::NAN;
    let results = [
        (layer_norm(&x, two_pass(ROW, 1e-5)), "rounding", ""),
        (layer_norm(&x, one_pass), "rounding", ""),
        (layer_norm(&x, two_pass(ROW - 1, 1e-5)), "wrong", "n-1"),
        (layer_norm(&x, two_pass(ROW, 1e-6)), "wrong", "eps looks like 1e-6"),
        (layer_norm(&x, two_pass(ROW, 3e-3)), "wrong", "eps looks like 0.003"),
        (layer_norm(&through_f16(&x), two_pass(ROW, 1e-5)), "reduced-precision", "f16"),
        (spoiled, "wrong", "1 of 1536"),
    ];
    assert_judged(&sandbox, "layer_norm x.npy", &[16, ROW], &results);
}

#[test]
fn a_one_pass_variance_is_unstable_only_where_it_loses_half_the_digits() {
    for (mean, verdict, words) in
        [(10.0, "rounding", ""), (300.0, "unstable", "one-pass"), (1e4, "unstable", "one-pass")]
    {
        let (sandbox, x) = (Sandbox::new(), normal("x", 16 * ROW, mean));
        save(&sandbox, "x", &[16, ROW], &x);
        let unsound = layer_norm(&x, one_pass);
        assert_eq!(unsound.iter().any(|y| y.is_nan()), mean == 1e4);
        let results =
            [(layer_norm(&x, two_pass(ROW, 1e-5)), "rounding", ""), (unsound, verdict, words)];
        assert_judged(&sandbox, "layer_norm x.npy", &[16, ROW], &results);
    }
}

#[test]
fn the_mistakes_of_attention_are_named() {
    const TOKENS: usize = 20;
    const WIDTH: usize = 16;
    let (sandbox, shape) = (Sandbox::new(), [1, 1, TOKENS, WIDTH]);
    let [q, k, v] = ["q", "k", "v"].map(|name| normal(name, TOKENS * WIDTH, 0.0));
    [("q", &q), ("k", &k), ("v", &v)].iter().for_each(|(name, x)| save(&sandbox, name, &shape, x));
    let attend = |scale: f32, seen: fn(usize) -> usize| {
        let row = |(query, q): (usize, &[f32])| {
            let weigh = |k: &[f32]| (scale * sum(q.iter().zip(k).map(|(q, k)| q * k))).exp();
            let weights: Vec<f32> = k.chunks(WIDTH).take(seen(query)).map(weigh).collect();
            let mix = |column: usize| {
                sum(weights.iter().enumerate().map(|(key, p)| p * v[key * WIDTH + column]))
            };
            (0..WIDTH).map(|column| mix(column) / sum(weights.iter().copied())).collect::<Vec<_>>()
        };
        q.chunks(WIDTH).enumerate().flat_map(row).collect::<Vec<_>>()
    };
    let plain = [
        (attend(0.25, |_| TOKENS), "rounding", ""),
        (attend(0.25, |_| TOKENS - 1), "wrong", "last key is dropped"),
        (attend(0.3, |_| TOKENS), "wrong", "scale looks like 0.3,"),
    ];
    assert_judged(&sandbox, "attention q.npy k.npy v.npy", &shape, &plain);
    let causal = [
        (attend(0.25, |query| query + 1), "rounding", ""),
        (attend(0.25, |query| query + 2), "wrong", "off by one"),
        (attend(0.25, |query| query), "wrong", "off by one"),
    ];
    assert_judged(&sandbox, "attention q.npy k.npy v.npy --causal", &shape, &causal);
}

#[test]
fn scores_swallowed_by_a_huge_mask_are_not_taken_for_a_wrong_scale() {
    let (sandbox, shape) = (Sandbox::new(), [24, 8]);
    let [q, k, v] = ["q", "k", "v"].map(|name| normal(name, 24 * 8, 0.0));
    [("q", &q), ("k", &k), ("v", &v)].iter().for_each(|(name, x)| save(&sandbox, name, &shape, x));
    save(&sandbox, "mask", &[1], &[-1e9]);
    let mean = |at: usize| sum(v[at % 8..].iter().step_by(8).copied()) / 24.0;
    let uniform = [((0..24 * 8).map(mean).collect(), "convention", "mask")];
    assert_judged(&sandbox, "attention q.npy k.npy v.npy mask.npy", &shape, &uniform);
}

#[test]
fn a_flipped_filter_is_named() {
    let (sandbox, x, weight) = (Sandbox::new(), normal("x", 144, 0.0), normal("weight", 9, 0.0));
    save(&sandbox, "x", &[1, 1, 12, 12], &x);
    save(&sandbox, "weight", &[1, 1, 3, 3], &weight);
    let correlate = |x: &[f32], weight: &[f32]| {
        let at = |place: usize| {
            sum((0..9)
                .map(|tap| weight[tap] * x[(place / 10 + tap / 3) * 12 + place % 10 + tap % 3]))
        };
        (0..100).map(at).collect::<Vec<_>>()
    };
    let flipped: Vec<f32> = weight.iter().rev().copied().collect();
    let results = [
        (correlate(&x, &weight), "rounding", ""),
        (correlate(&x, &flipped), "wrong", "flipped"),
        (correlate(&through_f16(&x), &through_f16(&weight)), "reduced-precision", "inputs rounded"),
    ];
    assert_judged(&sandbox, "conv2d x.npy weight.npy", &[1, 1, 10, 10], &results);
}

#[test]
fn exact_says_when_a_result_is_only_certified() {
    let sandbox = Sandbox::new();
    save(&sandbox, "ramp", &[3], &[1.0, 2.0, 3.0]);
    let (cancelling, plain) = (
        sandbox.run("exact 'exp(log(x)) - x' ramp.npy -o a.npy"),
        sandbox.run("exact var ramp.npy -o b.npy"),
    );
    assert!(cancelling.stderr.contains("not proven") && !plain.stderr.contains("not proven"));
    assert!(sandbox.load("a.npy").get(2).abs() < 1e-25 && sandbox.load("b.npy").get(0) == 1.0);
}

#[test]
fn unsuitable_inputs_are_refused_with_the_reason() {
    let sandbox = Sandbox::new();
    save(&sandbox, "x", &[1, 2, 2, 2], &[1.0; 8]);
    save(&sandbox, "three", &[3], &[0.0, 1.0, 3.0]);
    for (command, words) in [
        ("layer_norm x.npy three.npy", "normalised axes"),
        ("rms_norm x.npy --eps -1", "not negative"),
        ("softmax x.npy --axis 4", "no axis 4"),
        ("attention x.npy x.npy x.npy three.npy", "mask"),
        ("conv2d x.npy x.npy --stride 0", "stride"),
        ("conv2d x.npy x.npy --dilation 2", "larger than"),
        ("conv2d x.npy x.npy --groups 2", "groups"),
        ("scatter_add three.npy three.npy three.npy", "the index 3"),
    ] {
        sandbox.run(&format!("exact {command} -o out.npy")).assert_refused(&[words]);
    }
}

#[test]
fn every_lesson_gets_the_verdicts_that_it_expects() {
    let finished =
        Sandbox::new().run(concat!("run '", env!("CARGO_MANIFEST_DIR"), "/scenarios/layers'"));
    assert_eq!(finished.status, 0, "{finished:?}");
}

#[test]
#[ignore = "needs Python with NumPy, SciPy, PyTorch and JAX"]
fn each_library_computes_the_layers_that_it_has() {
    let normal = |name: &str, shape: &str| {
        format!("inputs.{name} = {{ shape = {shape}, random = 'normal' }}\n")
    };
    let (x, heads) = (
        normal("x", "[3, 5, 8]"),
        ["q", "k", "v"]
            .map(|name| normal(name, if name == "q" { "[2, 4, 6, 8]" } else { "[2, 2, 7, 8]" }))
            .concat(),
    );
    let mask = "inputs.mask = { shape = [6, 7], random = 'integers', high = 4 }\n";
    let filters =
        normal("x", "[2, 4, 7, 7]") + &normal("weight", "[6, 2, 3, 2]") + &normal("bias", "[6]");
    let scattered = format!(
        "{x}{}inputs.index = {{ shape = [3, 9, 8], random = 'integers', high = 5 }}\n",
        normal("src", "[3, 9, 8]")
    );
    let sandbox = Sandbox::new();
    for (number, (op, keys, libraries)) in [
        ("exp", x.clone(), "numpy torch jax"),
        ("log", x.clone(), "numpy torch jax"),
        ("tanh", x.clone(), "numpy torch jax"),
        ("var", format!("axis = [0, 2]\n{x}"), "numpy torch jax"),
        ("std", format!("correction = 0\n{x}"), "numpy torch jax"),
        ("cumsum", format!("axis = 1\n{x}"), "numpy torch jax"),
        ("softmax", format!("axis = 0\n{x}"), "scipy torch jax"),
        ("log_softmax", x.clone(), "scipy torch jax"),
        (
            "layer_norm",
            x.clone() + &normal("weight", "[5, 8]") + &normal("bias", "[5, 8]"),
            "torch jax",
        ),
        ("rms_norm", x.clone() + &normal("weight", "[8]"), "torch"),
        ("attention", format!("causal = true\n{heads}{mask}"), "torch jax"),
        ("attention", format!("scale = 0.2\n{heads}{}", normal("mask", "[4, 1, 7]")), "torch jax"),
        (
            "conv2d",
            format!("stride = [2, 1]\npadding = 1\ngroups = 2\n{filters}"),
            "scipy torch jax",
        ),
        (
            "conv2d",
            format!("dilation = [2, 1]\npadding = 'same'\ngroups = 2\n{filters}"),
            "torch jax",
        ),
        (
            "conv2d",
            format!("stride = 2\npadding = 'same'\ngroups = 2\n{filters}"),
            "scipy torch jax",
        ),
        ("conv2d", format!("padding = [0, 1, 2, 0]\ngroups = 2\n{filters}"), "scipy torch jax"),
        ("scatter_add", format!("axis = 1\n{scattered}"), "numpy torch jax"),
    ]
    .into_iter()
    .enumerate()
    {
        let variants = |library: &str| {
            let formats = if library.ends_with("py") { "f64 f32" } else { "f64 f32 f16 bf16" };
            let variant = |dtype| {
                format!(
                    "variants.{library}-{dtype} = {{ backend = '{library}', dtype = '{dtype}' }}\n"
                )
            };
            formats.split(' ').map(variant).collect::<String>()
        };
        let variants: String = libraries.split(' ').map(variants).collect();
        sandbox
            .write(&format!("cases/{op}-{number}.toml"), format!("op = '{op}'\n{keys}{variants}"));
    }
    let finished = sandbox.run("run cases");
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
}
