//! Expressions in `judge`, `exact` and scenarios.

use fpaudit::number::Format;
use fpaudit::tensor::Tensor;
use fpaudit::tensor::generate::{Distribution, Generator};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::support::{Sandbox, unwrapped, variant};

const SHAPE: [usize; 2] = [48, 64];

fn normal(name: &str, format: Format, shape: &[usize]) -> Vec<f64> {
    let generator = Generator::new(Distribution::Normal { mean: 0.0, std: 1.0 }, 1, name);
    generator.draw(shape).to_format(format).to_f64().into_owned()
}

/// A folder with the inputs `x` and `y`, and their values.
fn with_inputs(format: Format) -> (Sandbox, [Vec<f64>; 2]) {
    let (sandbox, values) = (Sandbox::new(), ["x", "y"].map(|name| normal(name, format, &SHAPE)));
    sandbox.save("x.safetensors", &SHAPE, format, &values[0]);
    sandbox.save("y.safetensors", &SHAPE, format, &values[1]);
    (sandbox, values)
}

/// The verdict and the cause of a result.
#[track_caller]
fn judged(
    sandbox: &Sandbox,
    call: &str,
    shape: &[usize],
    format: Format,
    result: &[f64],
) -> String {
    sandbox.save("r.safetensors", shape, format, result);
    let report = sandbox.run(&format!("judge {call} -r r.safetensors --format json")).json();
    let own = &report["cases"][0]["variants"][0];
    let [verdict, cause] = [&own["verdict"], &own["cause"]["summary"]].map(|text| text.as_str());
    format!("{}: {}", verdict.unwrap(), cause.unwrap_or_default())
}

#[track_caller]
fn assert_says(judgement: String, verdict: &str, words: &str) {
    assert!(judgement.starts_with(verdict) && judgement.contains(words), "{judgement}");
}

#[test]
fn the_language_means_what_numpy_does() {
    let x = Tensor::from_values(&[2, 3], Format::F32, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let table: &[(&str, &[f64])] = &[
        ("-x[0] ** 2 / 2 + 1", &[0.5, -1.0, -3.5]),
        ("2 ** -x[0, :2] ** 2", &[0.5, 0.0625]),
        ("x[::-1, -1] - x[..., 0]", &[5.0, -1.0]),
        ("a = x.T @ x; a[1]  # a label", &[22.0, 29.0, 36.0]),
        ("where((x > 2) & ~(x == 5), x, 0)", &[0.0, 0.0, 3.0, 4.0, 0.0, 6.0]),
        ("x[0] // 2 + -x[1] % 4", &[0.0, 4.0, 3.0]),
        ("(x[0] + 1e30) - 1e30", &[1.0, 2.0, 3.0]),
        ("cast(x[0] + 256, 'bf16')", &[256.0, 258.0, 260.0]),
        ("stored(x[0] + 256, 'bf16') * 1", &[257.0, 258.0, 259.0]),
        ("einsum('ij,ij->j', x, x)", &[17.0, 29.0, 45.0]),
        ("max_pool1d(x, 2, 1)", &[2.0, 3.0, 5.0, 6.0]),
        ("conv_transpose1d(x[:1], x[None, 1:, :2], stride=2)", &[4.0, 5.0, 8.0, 10.0, 12.0, 15.0]),
        ("conv1d(x[:1], x[None, 1:, :2], stride=2, padding='same')", &[14.0, 12.0]),
    ];
    for (text, expected) in table {
        let result = fpaudit::exact(text, "", std::slice::from_ref(&x)).unwrap().remove(0);
        assert_eq!(*result.to_f64(), **expected, "{text}");
    }
}

#[test]
fn errors_point_at_their_place_and_limits_are_refused() {
    let (sandbox, _) = with_inputs(Format::F32);
    let exact = |text: &str| sandbox.run(&format!("exact -o o.npy -- '{text}' x=x.safetensors"));
    let unknown = exact("x + sofmax(x)");
    unknown.assert_refused(&["sofmax", "softmax"]);
    let lines: Vec<&str> = unknown.stderr.lines().collect();
    let shown = lines.iter().position(|line| line.contains("x + sofmax(x)")).unwrap();
    assert_eq!(lines[shown + 1].find('^'), lines[shown].find("sofmax"), "{}", unknown.stderr);
    exact("x * (2 +").assert_refused(&["^"]);
    exact("x @ x").assert_refused(&["shape mismatch", "^"]);
    exact("sum(x, axis=2)").assert_refused(&["no axis 2"]);
    exact("x[48]").assert_refused(&["48"]);
    exact("x > 0").assert_refused(&["floating"]);
    exact(&format!("{}x{}", "(".repeat(101), ")".repeat(101))).assert_refused(&["100"]);
    assert!(!sandbox.path("o.npy").exists());
    let x = Tensor::from_values(&[1], Format::F32, &[1.0]);
    let long = fpaudit::exact(&"x = x + 1\n".repeat(110_000), "", &[x]).unwrap_err();
    assert!(long.to_string().contains("1048576 bytes"), "{long}");
}

#[test]
fn mangled_expressions_are_refused_or_judged_and_never_panic() {
    const SEEDS: [&str; 4] = [
        "m = mean ( x , axis = - 1 , keepdims = True ) ; ( x - m ) / sqrt ( var ( x ) + 1e-5 )",
        "softmax ( x @ x . T , axis = 0 ) [ : , None , :: - 1 ] ** 2",
        "concat ( [ x , pad ( x , ( ( 1 , 0 ) , ( 0 , 0 ) ) ) ] , 0 ) [ ... , 1 ]",
        "conv1d ( x , reshape ( x , ( 1 , 2 , - 1 ) ) , padding = 1 ) * einsum ( 'ij,ij' , x , x )",
    ];
    let words: Vec<&str> = SEEDS.iter().flat_map(|seed| seed.split(' ')).collect();
    let x = [Tensor::from_values(&[2, 2], Format::F32, &[0.5, -1.25, 3.0, 0.0])];
    let (mut random, mut accepted) = (ChaCha8Rng::seed_from_u64(1), 0);
    for turn in 0..3000 {
        let mut own: Vec<&str> = SEEDS[turn % SEEDS.len()].split(' ').collect();
        let at = random.random_range(0..own.len());
        let word = words[random.random_range(0..words.len())];
        own.splice(at..at + turn / 4 % 2, (turn % 7 != 0).then_some(word));
        let text = own.join(" ");
        if let Ok(exact) = fpaudit::exact(&text, "", &x) {
            let verdict = fpaudit::judge(&text, "", &x, &exact[0]).unwrap().diagnosis.verdict;
            assert!(verdict.is_none_or(|it| it == fpaudit::Verdict::Exact), "{text}: {verdict:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn a_fused_kernel_passes_and_its_mistakes_are_named() {
    let (sandbox, [x, y]) = with_inputs(Format::F32);
    let judge = |kernel: &dyn Fn(f32, f32) -> f32| {
        let each = x.iter().zip(&y).map(|(&x, &y)| kernel(x as f32, y as f32).into());
        let call = "'silu(g) * u' g=x.safetensors u=y.safetensors";
        judged(&sandbox, call, &SHAPE, Format::F32, &each.collect::<Vec<_>>())
    };
    let silu = |g: f32| g / (1.0 + (-g).exp());
    let narrow = |x: f32| Format::Bf16.round(x.into()) as f32;
    assert_says(judge(&|g, u| g * u / (1.0 + (-g).exp())), "rounding", "");
    assert_says(judge(&|g, u| g.max(0.0) * u), "wrong", "ReLU, not SiLU in step 1");
    assert_says(
        judge(&|g, u| narrow(silu(g)) * u),
        "reduced-precision",
        "(`silu(g)`) rounded to bf16",
    );
    assert_says(judge(&|g, u| silu(g.min(2.0)) * u), "wrong", "every g above 2");
    assert_says(judge(&|g, u| silu(g) * u * 1.0001), "wrong", "1.0001");
}

/// An RMS norm as a kernel has it: f32 inside, and one rounding at the end.
fn rms_norm(x: &[f64], eps: f32) -> Vec<f64> {
    let normalise = |row: &[f64]| {
        let squares: f32 = row.iter().map(|&x| (x * x) as f32).sum();
        let scale = (squares / row.len() as f32 + eps).sqrt().recip();
        row.iter().map(|&x| f64::from(x as f32 * scale)).collect::<Vec<_>>()
    };
    x.chunks(SHAPE[1]).flat_map(normalise).collect()
}

#[test]
fn a_layer_and_its_expression_get_the_same_verdicts() {
    let written = "'x * rsqrt(mean(x * x, axis=-1, keepdims=True) + 1e-6)' x.safetensors";
    for call in ["rms_norm x.safetensors --eps 1e-6", written] {
        let (sandbox, [x, _]) = with_inputs(Format::F32);
        let judge = |result: &[f64]| judged(&sandbox, call, &SHAPE, Format::F32, result);
        assert_says(judge(&rms_norm(&x, 1e-6)), "rounding", "");
        assert_says(judge(&rms_norm(&x, 1e-5)), "wrong", "looks like 1e-5");

        let (sandbox, [x, _]) = with_inputs(Format::Bf16);
        let judge = |result: &[f64]| judged(&sandbox, call, &SHAPE, Format::Bf16, result);
        let good = rms_norm(&x, 1e-6);
        assert!(!judge(&good).starts_with("wrong"));
        for factor in [0.0, 1.03] {
            let mut bad = good.clone();
            bad[7 * 64..8 * 64].iter_mut().for_each(|x| *x *= factor);
            assert_says(judge(&bad), "wrong", "row 7");
        }
        let truncate = |&x: &f64| f32::from_bits((x as f32).to_bits() & 0xffff_0000).into();
        let truncated: Vec<f64> = good.iter().map(truncate).collect();
        assert_says(judge(&truncated), "reduced-precision", "truncated");
        let declared = format!("{call} --rounding toward-zero");
        assert_says(judged(&sandbox, &declared, &SHAPE, Format::Bf16, &truncated), "rounding", "");
    }
}

#[test]
fn steps_of_mixed_inputs_may_be_narrow_only_where_they_meet_a_narrow_one() {
    let (sandbox, [x, y]) = with_inputs(Format::Bf16);
    let angles: Vec<f64> = y.iter().map(|y| Format::F32.round(y * 33.3)).collect();
    sandbox.save("a.npy", &SHAPE, Format::F32, &angles);
    let narrow = |x: f64| Format::Bf16.round(x);
    let judge = |early: &dyn Fn(f64) -> f64| {
        let kernel = |(x, a): (&f64, &f64)| narrow(x * narrow(early(a * 0.75).cos())) + x;
        let call = "'x * cos(a * 0.75) + x' x.safetensors a.npy --output bf16";
        let result: Vec<f64> = x.iter().zip(&angles).map(kernel).collect();
        judged(&sandbox, call, &SHAPE, Format::Bf16, &result)
    };
    assert_says(judge(&|angle| Format::F32.round(angle)), "rounding", "");
    assert!(!judge(&narrow).starts_with("rounding"));
}

#[test]
fn a_product_gets_one_verdict_in_every_form() {
    let (sandbox, [x, y]) = with_inputs(Format::F32);
    let product = |terms: usize| -> Vec<f64> {
        let dot = |a: &[f64], b: &[f64]| {
            a.iter().zip(b).take(terms).map(|(&a, &b)| a as f32 * b as f32).sum::<f32>().into()
        };
        x.chunks(64).flat_map(|a| y.chunks(64).map(move |b| dot(a, b))).collect()
    };
    for form in [
        "matmul --transpose-b",
        "'x @ y.T'",
        "linear",
        "'einsum(\"ik,jk->ij\", x, y)'",
        "'sum(x[:, None] * y, axis=-1)'",
        "'w = x[..., None]; conv1d(y.T, w)'",
    ] {
        let call = format!("{form} x.safetensors y.safetensors");
        let judge = |terms| judged(&sandbox, &call, &[48, 48], Format::F32, &product(terms));
        assert_says(judge(64), "rounding", "one running sum");
        assert_says(judge(63), "wrong", "the last");
    }
}

#[test]
fn one_bad_element_is_found_in_a_result_of_many_tiles() {
    let (sandbox, shape) = (Sandbox::new(), [700, 300]);
    let x = normal("x", Format::F32, &shape);
    let softmax = |row: &[f64]| {
        let total: f64 = row.iter().map(|x| x.exp()).sum();
        row.iter().map(|x| x.exp() / total).collect::<Vec<_>>()
    };
    let mut result: Vec<f64> = x.chunks(300).flat_map(softmax).collect();
    sandbox.save("x.npy", &shape, Format::F32, &x);
    let call = "'e = exp(x); e / sum(e, axis=1, keepdims=True)' x.npy";
    assert_says(judged(&sandbox, call, &shape, Format::F32, &result), "exact", "");
    result[655 * 300 + 17] *= 1.0001;
    assert_says(judged(&sandbox, call, &shape, Format::F32, &result), "wrong", "[655, 17]");
}

#[test]
fn a_scenario_runs_an_expression_under_a_recipe() {
    let sandbox = Sandbox::new();
    let report = sandbox.scenario(
        "op = 'sum(x * x, axis=1) / 3 + 1'\ndtype = 'f32'
        inputs.x = { shape = [16, 40], random = 'normal' }
        variants.plain = { order = 'sequential', fma = false }",
    );
    assert_eq!(variant(&report, "plain")["verdict"], "rounding");
    let x = sandbox.load("out/s/x.npy").to_f32().into_owned();
    let expected = x.chunks(40).map(|row| row.iter().map(|x| x * x).sum::<f32>() / 3.0 + 1.0);
    assert_eq!(*sandbox.load("out/s/plain.npy").to_f32(), expected.collect::<Vec<_>>());
}

#[test]
fn a_trace_gives_each_step_and_how_much_it_matters() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[2], Format::F32, &[1.0, 3.0]);
    sandbox.save("r.npy", &[2], Format::F32, &[-7.0, 1.0]);
    let printed = unwrapped(&sandbox.run("judge 'x * x - 8' x.npy -r r.npy --trace 1").stdout);
    assert!(printed.contains("`x` is 3; 1% more would move the element by 18.00%."), "{printed}");
    assert!(
        printed.contains("`x * x` is 9; 1% more would move the element by 9.00%."),
        "{printed}"
    );
}

#[test]
#[ignore = "needs $FPAUDIT_PYTHON with PyTorch"]
fn every_function_agrees_with_pytorch() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/check_functions.py");
    Sandbox::new().python(&[script, env!("CARGO_BIN_EXE_fpaudit")]);
}
