//! `judge`, on results that these tests compute with plain loops.

use fpaudit::number::Format;
use fpaudit::tensor::generate::{Distribution, Generator};
use serde_json::Value;

use crate::support::Sandbox;

const M: usize = 40;
const K: usize = 200;
const N: usize = 36;

struct Matmul {
    sandbox: Sandbox,
    a: Vec<f32>,
    b: Vec<f32>,
}

fn normal(name: &str, len: usize) -> Vec<f32> {
    Generator::new(Distribution::Normal { mean: 0.0, std: 1.0 }, 7, name)
        .draw(&[len])
        .to_f32()
        .into_owned()
}

fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&x| x.into()).collect()
}

/// A product in which `sum` adds up each element's pairs of factors.
fn multiply(a: &[f32], b: &[f32], sum: impl Fn(&[(f32, f32)]) -> f32) -> Vec<f32> {
    (0..M * N)
        .map(|at| sum(&(0..K).map(|k| (a[at / N * K + k], b[k * N + at % N])).collect::<Vec<_>>()))
        .collect()
}

fn fused(pairs: &[(f32, f32)]) -> f32 {
    pairs.iter().fold(0.0, |sum, (x, y)| x.mul_add(*y, sum))
}

/// An order that no search tries.
fn strided(pairs: &[(f32, f32)]) -> f32 {
    fused(&(0..pairs.len()).map(|k| pairs[k * 77 % pairs.len()]).collect::<Vec<_>>())
}

impl Matmul {
    fn new() -> Self {
        Self::of(normal("a", M * K), normal("b", K * N))
    }

    fn of(a: Vec<f32>, b: Vec<f32>) -> Self {
        let sandbox = Sandbox::new();
        sandbox.save("a.npy", &[M, K], Format::F32, &widened(&a)).save(
            "b.npy",
            &[K, N],
            Format::F32,
            &widened(&b),
        );
        Self { sandbox, a, b }
    }

    fn by(&self, sum: impl Fn(&[(f32, f32)]) -> f32) -> Vec<f32> {
        multiply(&self.a, &self.b, sum)
    }

    fn save(&self, name: &str, result: &[f32]) {
        self.sandbox.save(name, &[M, N], Format::F32, &widened(result));
    }

    #[track_caller]
    fn assert_judged(&self, result: &[f32], flags: &str, verdict: &str, cause: &str) -> Value {
        self.save("c.npy", result);
        assert_judged(
            &self.sandbox,
            &format!("matmul a.npy b.npy --result c.npy {flags}"),
            verdict,
            cause,
        )
    }
}

#[track_caller]
fn assert_judged(sandbox: &Sandbox, arguments: &str, verdict: &str, cause: &str) -> Value {
    let finished = sandbox.run(&format!("judge {arguments} --format json"));
    let variant = finished.json()["cases"][0]["variants"][0].take();
    let summary = variant["cause"]["summary"].as_str().unwrap_or_default();
    assert!(
        variant["verdict"] == verdict && summary.contains(cause),
        "{arguments}: {}: {summary}",
        variant["verdict"]
    );
    assert_eq!(finished.status, i32::from(!["exact", "rounding", "convention"].contains(&verdict)));
    variant
}

#[test]
fn a_blocked_product_is_replayed_and_its_recipe_works_in_a_scenario() {
    let matmul = Matmul::new();
    let result = matmul.by(|pairs| pairs.chunks(48).map(fused).sum());
    let variant = matmul.assert_judged(&result, "", "rounding", "blocks of 48");
    assert_eq!((&variant["cause"]["matched"], &variant["basis"]), (&1.0.into(), &"proven".into()));
    let recipe = toml::to_string(&variant["cause"]["recipe"]).unwrap();
    matmul.sandbox.scenario(&format!(
        "op = 'matmul'\ninputs = {{ a.file = 'a.npy', b.file = 'b.npy' }}\n\
         [variants.pasted]\n{recipe}"
    ));
    assert_eq!(*matmul.sandbox.load("out/s/pasted.npy").to_f32(), result);
}

#[test]
fn the_summary_says_what_differs_between_replayed_results() {
    let matmul = Matmul::new();
    let blocked = |pairs: &[(f32, f32)]| pairs.chunks(48).map(fused).sum();
    matmul.save("fused.npy", &matmul.by(fused));
    matmul.save("again.npy", &matmul.by(fused));
    matmul.save("blocked.npy", &matmul.by(blocked));
    matmul.save("plain.npy", &matmul.by(|pairs| pairs.iter().map(|(x, y)| x * y).sum()));
    matmul.save("unknown.npy", &matmul.by(strided));
    for (left, right, expected) in [
        ("plain", "fused", Some("in FMA.")),
        ("fused", "blocked", Some("in the order of the sum.")),
        ("plain", "blocked", Some("in FMA and in the order of the sum.")),
        ("fused", "again", None),
        ("fused", "unknown", None),
    ] {
        let command =
            format!("judge matmul a.npy b.npy -r {left}.npy -r {right}.npy --format json");
        let report = matmul.sandbox.run(&command).json();
        let summary = report["cases"][0]["summary"].as_str().unwrap();
        assert_eq!(summary.split_once(" differ ").map(|parts| parts.1), expected, "{summary}");
    }
}

#[test]
fn an_unknown_order_is_rounding_by_statistics_and_says_what_it_could_see() {
    let matmul = Matmul::new();
    let variant = matmul.assert_judged(&matmul.by(strided), "", "rounding", "no recipe");
    assert_eq!(variant["basis"], "statistical");
    let visible = variant["smallest_visible_fault"].as_f64().unwrap() as f32;
    let mut nudged = matmul.by(strided);
    nudged[5 * N + 7] += 4.0 * visible;
    assert!(visible < 1e-4);
    matmul.assert_judged(&nudged, "", "wrong", "[5, 7]");
}

#[test]
fn tf32_is_reduced_precision_in_any_order_unless_it_is_declared() {
    let matmul = Matmul::new();
    let cut = |values: &[f32]| {
        values.iter().map(|x| f32::from_bits(x.to_bits() & !0x1fff)).collect::<Vec<_>>()
    };
    for order in [fused, strided] {
        let result = multiply(&cut(&matmul.a), &cut(&matmul.b), order);
        let variant = matmul.assert_judged(&result, "", "reduced-precision", "truncated to tf32");
        assert!(variant["next_step"].as_str().unwrap().contains("allow_tf32"));
        matmul.assert_judged(&result, "--round-inputs tf32", "rounding", "tf32");
    }
}

#[test]
fn faults_are_named_and_located() {
    let matmul = Matmul::new();
    let good = matmul.by(fused);
    let changed = |change: &dyn Fn(usize, usize) -> f32| {
        (0..M * N).map(|at| change(at / N, at % N)).collect::<Vec<_>>()
    };
    let padded: Vec<f32> =
        (0..M * K).map(|at| matmul.a[(at / K * (K + 4) + at % K) % (M * K)]).collect();
    let across: Vec<f32> = (0..K * N).map(|at| matmul.b[at % N * K + at / N]).collect();
    let faults = [
        (matmul.by(|pairs| fused(&pairs[..192])), "the last 8 terms (k = 192 to 199) are missing"),
        (
            matmul.by(|pairs| fused(pairs) + fused(&pairs[64..96])),
            "(k = 64 to 95) are counted twice",
        ),
        (changed(&|i, j| good[i * N + j] * 1.001), "constant factor of 1+1.00e-3"),
        (
            changed(&|i, j| if i / 8 == 2 && j / 8 == 1 { 0.0 } else { good[i * N + j] }),
            "rows 16 to 23",
        ),
        (
            changed(&|i, j| good[[3, 2].get(i.wrapping_sub(2)).unwrap_or(&i) * N + j]),
            "row 2 and row 3 are swapped",
        ),
        (changed(&|i, j| good[(i * N + j) % M * N + (i * N + j) / M]), "transposed"),
        (multiply(&padded, &matmul.b, fused), "leading dimension of 204"),
        (multiply(&matmul.a, &across, fused), "b was transposed"),
        (changed(&|i, j| if (i, j) == (1, 1) { f32::NAN } else { good[i * N + j] }), "NaN"),
    ];
    for (result, cause) in faults {
        matmul.assert_judged(&result, "", "wrong", cause);
    }
}

#[test]
fn skipping_zeros_against_an_infinity_is_a_convention_but_hides_no_fault() {
    let (mut a, mut b) = (normal("a", M * K), normal("b", K * N));
    (a[3], b[3 * N + 2]) = (0.0, f32::INFINITY);
    let matmul = Matmul::of(a, b);
    matmul.assert_judged(&matmul.by(strided), "", "rounding", "");
    let mut skipping = matmul
        .by(|pairs| fused(&pairs.iter().copied().filter(|pair| pair.0 != 0.0).collect::<Vec<_>>()));
    matmul.assert_judged(&skipping, "", "convention", "skipped");
    skipping[2] += 1.0;
    matmul.assert_judged(&skipping, "", "wrong", "");
}

#[test]
fn a_narrower_result_is_reduced_precision_unless_output_declares_it() {
    let matmul = Matmul::new();
    matmul.sandbox.save("half.npy", &[M, N], Format::F16, &widened(&matmul.by(fused)));
    assert_judged(&matmul.sandbox, "matmul a.npy b.npy -r half.npy", "reduced-precision", "f16");
    let judged = matmul.sandbox.run("judge matmul a.npy b.npy -r half.npy --output f16");
    assert_eq!(judged.status, 0, "{judged:?}");
    matmul.assert_judged(&matmul.sandbox.load("half.npy").to_f32(), "", "reduced-precision", "f16");
}

#[test]
fn text_is_replayed_when_it_has_the_digits_and_named_as_printing_when_not() {
    let matmul = Matmul::new();
    let result = matmul.by(fused);
    let text = |print: &dyn Fn(&f32) -> String| {
        result
            .chunks(N)
            .map(|row| row.iter().map(print).collect::<Vec<_>>().join(" ") + "\n")
            .collect::<String>()
    };
    matmul
        .sandbox
        .write("full.txt", text(&|x| format!("{x}")))
        .write("short.txt", text(&|x| format!("{x:.3}")));
    matmul.sandbox.write("bad.txt", text(&|x| format!("{:.3}", x + 0.004)));
    assert_judged(&matmul.sandbox, "matmul a.npy b.npy -r full.txt", "rounding", "running sum");
    assert_judged(&matmul.sandbox, "matmul a.npy b.npy -r short.txt", "convention", "printing");
    matmul.sandbox.write("shorter.txt", text(&|x| format!("{x:.1}")));
    assert_judged(&matmul.sandbox, "matmul a.npy b.npy -r shorter.txt", "convention", "printing");
    assert_judged(&matmul.sandbox, "matmul a.npy b.npy -r bad.txt", "wrong", "");
}

#[test]
fn inputs_known_only_to_their_printed_digits_leave_a_small_error_undecided() {
    let sandbox = Sandbox::new();
    sandbox
        .write("x.txt", "tensor([0.1235, 0.9877, 0.5556])")
        .save("near.npy", &[], Format::F32, &[1.666_67])
        .save("far.npy", &[], Format::F32, &[1.7]);
    assert_judged(&sandbox, "sum x.txt --dtype f32 -r near.npy", "undecided", "printed digits");
    assert_judged(&sandbox, "sum x.txt --dtype f32 -r far.npy", "wrong", "");
}

#[test]
fn several_results_tell_reordering_from_a_race_and_trace_shows_where_they_part() {
    let matmul = Matmul::new();
    let mut raced = matmul.by(fused);
    raced[100] = 0.5;
    for (name, result) in [
        ("one.npy", matmul.by(fused)),
        ("two.npy", matmul.by(|pairs| pairs.chunks(64).map(fused).sum())),
        ("raced.npy", raced),
    ] {
        matmul.save(name, &result);
    }
    let notes = |results| {
        let command = format!("judge matmul a.npy b.npy {results} --repeats --format json");
        matmul.sandbox.run(&command).json()["cases"][0]["notes"].to_string()
    };
    assert!(notes("-r one.npy -r raced.npy").contains("points to a race"));
    let traced = notes("-r one.npy -r two.npy --trace 3,4");
    for words in [
        "nothing suggests a race",
        "200 terms",
        "condition number",
        "two sums the terms 64..66 on their own",
    ] {
        assert!(traced.contains(words), "{traced}");
    }
    matmul
        .sandbox
        .run("judge matmul a.npy b.npy -r one.npy --trace 3,99")
        .assert_refused(&["no element [3, 99]"]);
}

#[test]
fn a_stalled_sum_and_a_needless_overflow_are_unstable() {
    let report = Sandbox::new().scenario(
        "op = 'mean'\ndtype = 'f16'\ninputs.x = { shape = [5000], value = 1 }\n\
         [variants.half]\naccumulate = 'f16'\nexpect = 'unstable'",
    );
    assert_eq!(report["passed"], true, "{report}");
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[3], Format::F32, &[3e38, 3e38, -3e38]);
    for (value, verdict) in [(f64::INFINITY, "unstable"), (f64::NEG_INFINITY, "wrong")] {
        assert_judged(
            sandbox.save("r.npy", &[], Format::F32, &[value]),
            "sum x.npy -r r.npy",
            verdict,
            "",
        );
    }
}

#[test]
fn elementwise_results_are_held_to_correct_rounding_and_named_conventions() {
    let sandbox = Sandbox::new();
    let (a, b) = ([1.1f32, 1e-30, -2.0, 0.3], [3.3f32, 1e-10, 0.0, 0.7]);
    sandbox.save("a.npy", &[4], Format::F32, &widened(&a)).save(
        "b.npy",
        &[4],
        Format::F32,
        &widened(&b),
    );
    let good = [0, 1, 2, 3].map(|at| a[at] * b[at]);
    let cases = [
        (good, "exact", ""),
        ([good[0], 0.0, good[2], good[3]], "convention", "flushed"),
        ([good[0], good[1], 0.0, good[3]], "convention", "sign of zero"),
        ([good[0].next_up().next_up(), good[1], good[2], good[3]], "wrong", "[0]"),
    ];
    for (result, verdict, cause) in cases {
        assert_judged(
            sandbox.save("r.npy", &[4], Format::F32, &widened(&result)),
            "mul a.npy b.npy -r r.npy",
            verdict,
            cause,
        );
    }
}

#[test]
fn any_choice_among_ties_is_a_convention_and_any_other_is_wrong() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[6], Format::F32, &[5.0, 1.0, 5.0, 5.0, 0.0, 5.0]);
    for (indices, verdict) in [
        ([0.0, 2.0], "exact"),
        ([3.0, 0.0], "convention"),
        ([0.0, 1.0], "wrong"),
        ([2.0, 2.0], "wrong"),
    ] {
        let (values, indices) = (
            sandbox.load("x.npy").sliced(0, 2..4),
            fpaudit::tensor::Tensor::from_values(&[2], fpaudit::tensor::Dtype::INDEX, &indices),
        );
        fpaudit::files::write_all(
            sandbox.path("r.npz"),
            &[("values", values), ("indices", indices)],
        )
        .unwrap();
        assert_judged(&sandbox, "topk x.npy --k 2 -r r.npz", verdict, "");
        assert_judged(&sandbox, "topk x.npy --k 2 -r r.npz:indices", verdict, "");
        let tuple = [("0", sandbox.load("r.npz:values")), ("1", sandbox.load("r.npz:indices"))];
        fpaudit::files::write_all(sandbox.path("tuple.npz"), &tuple).unwrap();
        assert_judged(&sandbox, "topk x.npy --k 2 -r tuple.npz", verdict, "");
    }
}

#[test]
fn a_result_of_another_shape_is_refused() {
    let matmul = Matmul::new();
    matmul.sandbox.run("judge matmul a.npy b.npy -r a.npy").assert_refused(&["a.npy", "[40, 36]"]);
}

#[test]
fn no_rounding_is_allowed_where_no_order_can_round() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[50_000], Format::F32, &vec![1.0; 50_000]).save(
        "r.npy",
        &[],
        Format::F32,
        &[49_999.0],
    );
    assert_eq!(assert_judged(&sandbox, "sum x.npy -r r.npy", "wrong", "")["basis"], "proven");
}

#[test]
fn an_infinity_is_neither_a_number_nor_a_nan() {
    let sandbox = Sandbox::new();
    sandbox.save("a.npy", &[3], Format::F32, &[f64::INFINITY, 1.0, 2.0]).save(
        "b.npy",
        &[3],
        Format::F32,
        &[1.0, 0.0, 2.0],
    );
    let largest = f64::from(f32::MAX);
    let cases: [(&str, &[f64]); 3] = [
        ("div a.npy b.npy", &[f64::INFINITY, 42.0, 1.0]),
        ("add a.npy b.npy", &[largest, 1.0, 4.0]),
        ("sum a.npy", &[f64::NAN]),
    ];
    for (operation, result) in cases {
        assert_judged(
            sandbox.save("r.npy", &[result.len()], Format::F32, result),
            &format!("{operation} -r r.npy"),
            "wrong",
            "",
        );
    }
    assert_judged(
        sandbox.save("x.npy", &[1], Format::F32, &[0.1]),
        "cast x.npy --to e4m3 -r x.npy",
        "wrong",
        "e4m3",
    );
}

#[test]
fn a_declared_f64_accumulator_is_a_standard_that_f32_sums_miss() {
    let matmul = Matmul::new();
    for order in [fused, strided] {
        matmul.assert_judged(&matmul.by(order), "--accumulate f64", "reduced-precision", "");
    }
}

#[test]
fn a_scaled_fp8_product_does_not_hide_behind_short_sums() {
    let positive = |name, len| {
        normal(name, len).iter().map(|x| Format::E4m3.round(x.abs().into()) as f32).collect()
    };
    let matmul = Matmul::of(positive("a", M * K), positive("b", K * N));
    matmul.assert_judged(
        &matmul.by(|pairs| 1.002 * fused(pairs)),
        "--dtype e4m3 --output f32",
        "wrong",
        "constant factor",
    );
}
