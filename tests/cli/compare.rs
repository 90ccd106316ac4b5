//! `fpaudit compare`.

use fpaudit::files;
use fpaudit::number::Format::{self, Bf16, F32, F64};
use fpaudit::report::Report;
use fpaudit::tensor::Tensor;
use serde_json::{Value, json};

use crate::support::{Sandbox, assert_fits, unwrapped, variant};

const SHAPE: [usize; 2] = [64, 48];

/// Values of both signs, with no pattern that lines up with rows or columns.
fn signal() -> Vec<f64> {
    (0..64 * 48).map(|index| F32.round((f64::from(index) * 0.7 + 0.3).sin())).collect()
}

/// The signal with relative errors of up to `size`.
fn noisy(size: f64) -> Vec<f64> {
    let wobble = |index: usize| ((index * index) as f64).sin();
    signal().iter().enumerate().map(|(index, x)| x * (1.0 + size * wobble(index))).collect()
}

/// A sandbox with these values in l.npy and the signal in r.npy.
fn against_signal(left: &[f64]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("l.npy", &SHAPE, F32, left).save("r.npy", &SHAPE, F32, &signal());
    sandbox
}

/// Asserts the status, the width of the table and that it holds each phrase, however wrapped.
#[track_caller]
pub fn assert_says(sandbox: &Sandbox, arguments: &str, status: i32, phrases: &[&str]) {
    let done = sandbox.run(&format!("compare {arguments}"));
    assert_eq!(done.status, status, "{done:?}");
    assert_fits(&done.stdout);
    let text = unwrapped(&done.stdout);
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in {text}"));
}

pub fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox.run(&format!("compare {arguments} --format json")).json()
}

fn tensor(format: Format, values: &[f64]) -> Tensor {
    Tensor::from_values(&SHAPE, F64, values).to_format(format)
}

#[test]
fn the_report_has_the_common_shape_and_no_verdict() {
    let sandbox = Sandbox::new();
    sandbox.save("l.npy", &[4], F32, &[1.0, 2.5, f64::NAN, 0.0]);
    sandbox.save("r.npy", &[4], F32, &[1.0, 2.0, 3.0, -0.0]);
    let found = report(&sandbox, "l.npy r.npy");
    let pair = &found["cases"][0]["pairs"][0];
    assert_eq!((&found["passed"], &pair["nearer"]), (&json!(false), &Value::Null));
    assert_eq!(variant(&found, "left").get("verdict"), Some(&Value::Null));
    let expected = json!({ "count": 4, "differing": 2, "max_abs": 0.5, "sum_abs": 0.5,
        "max_rel": 0.25, "max_ulp": 2097152.0, "nan_mismatches": 1, "zero_sign_mismatches": 1 });
    expected.as_object().unwrap().iter().for_each(|(key, x)| assert_eq!(&pair["diff"][key], x));
    let read_back: Report = serde_json::from_value(found.clone()).unwrap();
    assert_eq!(serde_json::to_value(read_back).unwrap(), found);
    assert_says(&sandbox, "l.npy r.npy --atol 1e30", 1, &["No tolerance passes a NaN"]);
}

#[test]
fn equal_files_pass_and_empty_ones_do_not() {
    let sandbox = against_signal(&signal());
    assert_says(&sandbox, "l.npy r.npy", 0, &["Identical, bit for bit"]);
    sandbox.save("e.npy", &[0, 3], F32, &[]);
    assert_says(&sandbox, "e.npy e.npy", 1, &["Nothing checked"]);
}

#[test]
fn the_tightest_tolerances_pass_and_tighter_ones_fail() {
    let sandbox = against_signal(&noisy(1e-6));
    assert_says(&sandbox, "l.npy r.npy", 1, &["usual for f32", "NumPy's allclose passes", "judge"]);
    let found = report(&sandbox, "l.npy r.npy");
    let tightest = &found["cases"][0]["pairs"][0]["comparison"]["tolerances"]["tightest"];
    for key in ["atol", "rtol", "max_ulp"] {
        let (flag, limit) = (key.replace('_', "-"), tightest[key].as_f64().unwrap());
        assert_says(&sandbox, &format!("l.npy r.npy --{flag} {limit}"), 0, &["within"]);
        assert_says(&sandbox, &format!("l.npy r.npy --{flag} {}", limit * 0.98), 1, &["beyond"]);
    }
    assert_says(&sandbox, "l.npy r.npy --atol 1", 0, &["all zeros would pass"]);
    assert!(!sandbox.run("compare l.npy r.npy --atol 0.9").stdout.contains("zeros"));
}

#[test]
fn the_relative_tolerance_scales_with_the_right_side_as_in_numpy() {
    let sandbox = Sandbox::new();
    sandbox.save("one.npy", &[1], F32, &[1.0]).save("two.npy", &[1], F32, &[2.0]);
    assert_says(&sandbox, "one.npy two.npy --rtol 0.5", 0, &[]);
    assert_says(&sandbox, "two.npy one.npy --rtol 0.5", 1, &[]);
    assert_says(&sandbox, "two.npy one.npy --rtol 0.5 --atol 0.5", 0, &[]);
}

#[test]
fn what_the_outputs_alone_tell_is_said() {
    let changed = |change: &dyn Fn(usize, f64) -> f64| -> Vec<f64> {
        noisy(1e-6).iter().enumerate().map(|(index, &x)| change(index, x)).collect()
    };
    let cases = [
        (noisy(1e-3), "of f32's 24 bits agree."),
        (noisy(1e-2).iter().map(|&x| Bf16.round(x)).collect(), "resembles bf16"),
        (
            changed(&|at, x| if at % 48 % 20 == 3 { -x } else { x }),
            "by sign in columns 3, 23 and 43",
        ),
        (changed(&|at, x| if at / 48 == 9 { x * 0.75 } else { x }), "by a factor, 0.75, in row 9"),
        (changed(&|at, x| x * (2 + at / 48) as f64), "for each row, from 2 to 65, in all 64 rows"),
        (
            changed(&|at, x| if at / 48 == 63 || at % 48 == 47 { x * 0.5 } else { x }),
            "on the border: in row 63, and in column 47",
        ),
        (signal().iter().map(|&x| Bf16.round(x)).collect(), "Left is right rounded to bf16"),
        (changed(&|_, x| x * 0.125), "constant factor, 0.125"),
        (changed(&|_, x| x - 3.0), "constant offset, -3"),
        (
            changed(&|at, x| if at >= 3000 { 0.0 } else { x }),
            "last 72 elements, from [62, 24] on, where left is zero",
        ),
        (changed(&|at, x| if at % 16 == 7 { x + 1.0 } else { x }), "column 7 of every 16"),
    ];
    for (left, phrase) in cases {
        assert_says(&against_signal(&left), "l.npy r.npy", 1, &[phrase]);
    }
}

#[test]
fn a_count_of_bits_names_no_format_and_an_offset_is_no_factor() {
    let whole: Vec<f64> = (1..=64 * 48).map(f64::from).collect();
    let solved = |right: &[f64]| -> Vec<f64> {
        right.iter().zip(signal()).map(|(x, wobble)| x * (1.0 + 1e-7 * wobble)).collect()
    };
    let warm: Vec<f64> = signal().iter().map(|x| 288.0 + 5.0 * x).collect();
    let shifted = warm.iter().enumerate().map(|(at, x)| x + f64::from(at / 48 == 5)).collect();
    for (left, right) in
        [(solved(&noisy(0.1)), noisy(0.1)), (solved(&whole), whole), (shifted, warm)]
    {
        let sandbox = Sandbox::new();
        sandbox.save("l.npy", &SHAPE, F64, &left).save("r.npy", &SHAPE, F64, &right);
        let found = &report(&sandbox, "l.npy r.npy")["cases"][0]["pairs"][0]["comparison"];
        assert_eq!((found.get("resembles"), found.get("relation")), (None, None), "{found}");
    }
}

#[test]
fn shared_fill_values_do_not_set_the_scale() {
    let field: Vec<f64> = signal().iter().map(|x| F32.round(288.0 + 5.0 * x)).collect();
    let warmer = |at: usize| F32.round(field[at] + 3.0 * ((at * at) as f64).sin());
    // The values, the spacing of the elements that hold them, and whether they count as fill.
    let cases: [(&[f64], usize, bool); 8] = [
        (&[1e20], 3, true),
        (&[1e20], 5000, true),
        (&[-999.0], 3, true),
        (&[f32::MIN.into(), -9999.0], 2, true),
        (&[1e4], 3, true),
        (&[9e3], 3, false),
        (&[1e5], 5000, false),
        (&[300.0], 3, false),
    ];
    for (fills, spacing, are_fill) in cases {
        let fill =
            |at: usize| (at % spacing == 1).then(|| F32.round(fills[at / spacing % fills.len()]));
        let (left, right): (Vec<f64>, Vec<f64>) = (0..field.len())
            .map(|at| (fill(at).unwrap_or(warmer(at)), fill(at).unwrap_or(field[at])))
            .unzip();
        let data = || (0..field.len()).filter(|&at| !are_fill || fill(at).is_none());
        let apart: f64 = data().map(|at| (left[at] - right[at]).powi(2)).sum();
        let expected = (apart / data().map(|at| right[at].powi(2)).sum::<f64>()).sqrt();
        let sandbox = Sandbox::new();
        sandbox.save("l.npy", &SHAPE, F32, &left).save("r.npy", &SHAPE, F32, &right);
        let found = report(&sandbox, "l.npy r.npy --reference r.npy");
        for diff in [&found["cases"][0]["pairs"][0]["diff"], &variant(&found, "left")["error"]] {
            let ratio = diff["relative_rms"].as_f64().unwrap() / expected;
            assert!((ratio - 1.0).abs() < 1e-9, "{fills:?} {spacing}: {ratio}");
        }
    }
}

#[test]
fn printing_is_not_taken_for_flushing() {
    let sandbox = Sandbox::new();
    let values = [0x1000_0000, 0x30, 9, 0x53ed_7760].map(|bits| f32::from_bits(bits).into());
    sandbox.save("words.npy", &[4], F32, &values);
    sandbox.save("flushed.npy", &[4], F32, &[values[0], 0.0, 0.0, values[3]]);
    sandbox.write("f.txt", "0.000000\n0.000000\n0.000000\n2039820058624.000000\n");
    sandbox.write("g.txt", "2.52435e-29\n6.72623e-44\n1.26117e-44\n2.03982e+12\n");
    let printing = ["only because of printing", "3 small values as zero in left"];
    assert_says(&sandbox, "f.txt words.npy", 1, &printing);
    assert_says(&sandbox, "f.txt g.txt", 1, &printing);
    assert_eq!(
        report(&sandbox, "f.txt words.npy")["cases"][0]["pairs"][0]["diff"].get("flushed"),
        None
    );
    assert_says(&sandbox, "flushed.npy words.npy", 1, &["only by flushed subnormals"]);
}

#[test]
fn text_is_read_in_the_binary_side_s_format() {
    let sandbox = Sandbox::new();
    sandbox.save("b.npy", &[1, 2], F32, &[0.1, 1.0 / 3.0]).write("same.txt", "0.1\n0.33333334\n");
    assert_says(&sandbox, "same.txt b.npy", 0, &["with the text read as f32"]);
    sandbox.write("off.txt", "0.1000\n0.3334\n");
    assert!(!sandbox.run("compare off.txt b.npy").stdout.contains("printing"));
}

#[test]
fn a_reference_tells_which_side_is_nearer() {
    let sandbox = Sandbox::new();
    for (name, values) in [("l.npy", [1.0, 2.5]), ("r.npy", [4.0, 2.0]), ("ref.npy", [2.0, 2.5])] {
        sandbox.save(name, &[2], F32, &values);
    }
    let arguments = "l.npy r.npy --reference ref.npy";
    assert_says(&sandbox, arguments, 1, &["Left is nearer the reference (2.5x less error)"]);
    let found = report(&sandbox, arguments);
    assert_eq!(found["cases"][0]["pairs"][0]["nearer"], "left");
    assert_eq!(variant(&found, "right")["error"]["sum_abs"], 2.5);
    sandbox.save("ref.npy", &[1], F32, &[1.0]);
    sandbox.run(&format!("compare {arguments}")).assert_refused(&["ref.npy", "shape [1]"]);
}

#[test]
fn another_shape_is_a_finding_with_the_rearrangement_that_matches() {
    let sandbox = against_signal(&signal());
    files::write(sandbox.path("t.npy"), &tensor(F32, &signal()).transposed()).unwrap();
    sandbox.save("s.npy", &[48, 64], F32, &signal());
    assert_says(&sandbox, "t.npy r.npy", 1, &["left transposed, the values would match exactly"]);
    assert_says(&sandbox, "s.npy r.npy", 1, &["reshaped to [64, 48], the values would match"]);
}

#[test]
fn archives_are_matched_by_name_and_the_jump_is_pointed_at() {
    let sandbox = Sandbox::new();
    let errors =
        [("layer1", 0.0), ("layer2", 1e-6), ("layer9", 3e-6), ("layer10", 1e-2), ("layer11", 2e-2)];
    let mut left = errors.map(|(name, size)| (name, tensor(F32, &noisy(size)))).to_vec();
    left.push(("spare", tensor(F32, &signal())));
    files::write_all(sandbox.path("l.npz"), &left).unwrap();
    let right = errors.map(|(name, _)| (name, tensor(F32, &signal())));
    files::write_all(sandbox.path("r.safetensors"), &right).unwrap();
    let phrases = ["The difference jumps at layer10.", "only in left", "Failed: 1 of 6 tensors"];
    assert_says(&sandbox, "l.npz r.safetensors --rtol 0.1", 1, &phrases);
    let found = report(&sandbox, "l.npz r.safetensors");
    let names: Vec<_> =
        found["cases"].as_array().unwrap().iter().map(|case| &case["name"]).collect();
    assert_eq!(names, left.iter().map(|entry| entry.0).collect::<Vec<_>>());
    assert_says(&sandbox, "l.npz:spare r.safetensors:layer1", 0, &["Identical"]);
}

/// Saves the signal under each of 300 layers' names, with errors of the size that `error` gives.
fn save_layers(sandbox: &Sandbox, file: &str, prefix: &str, error: impl Fn(usize) -> f64) {
    let layer = |at| {
        let values = signal()[..6].iter().map(|x| x + error(at)).collect::<Vec<_>>();
        let name = format!("{prefix}layers.{at}.weight");
        (name, Tensor::from_values(&[6], F64, &values).to_format(F32))
    };
    files::write_all(sandbox.path(file), &(0..300).map(layer).collect::<Vec<_>>()).unwrap();
}

#[test]
fn of_many_tensors_the_first_past_the_tolerance_leads_and_equal_ones_are_counted() {
    let sandbox = Sandbox::new();
    save_layers(&sandbox, "r.npz", "", |_| 0.0);
    save_layers(&sandbox, "l.npz", "", |at| if at < 290 { 0.0 } else { (at - 289) as f64 / 1e3 });
    let opening =
        "Values differ by more than --atol 7.5e-3 in 3 of 300 tensors, first in layers.297";
    assert_says(&sandbox, "l.npz r.npz --atol 0.0075", 1, &[opening, "lists 290 more tensors"]);
    assert_says(&sandbox, "l.npz r.npz --atol 0.1", 0, &["10 of 300 tensors, but all are within"]);
    assert_says(&sandbox, "l.npz r.npz -v", 1, &["layers.17.weight [6] 0 0 0"]);
    let found = report(&sandbox, "l.npz r.npz --threads 3 --export old.json");
    assert_eq!(found["cases"][299]["name"], "layers.299.weight");
    assert_eq!(found["cases"], report(&sandbox, "l.npz r.npz --threads 1")["cases"]);
    let changed = "layers.290.weight: The difference changed";
    assert_says(&sandbox, "r.npz r.npz --baseline old.json", 1, &[changed]);
}

#[test]
fn a_prefix_that_keeps_names_apart_is_named_with_the_address_that_drops_it() {
    let sandbox = Sandbox::new();
    save_layers(&sandbox, "plain.npz", "", |_| 0.0);
    save_layers(&sandbox, "all.npz", "state.module.", |_| 0.0);
    assert_says(&sandbox, "plain.npz all.npz", 1, &["300 names", "give all.npz:state.module for"]);
    assert_says(&sandbox, "all.npz:state plain.npz", 1, &["give all.npz:state.module for"]);
    assert_says(&sandbox, "plain.npz all.npz:state.module", 0, &["No value differs in 300"]);
}

#[test]
fn dtype_counts_ulps_in_the_format_that_was_computed_in_and_rounds_no_binary_value() {
    let sandbox = Sandbox::new();
    sandbox.write("a.txt", "-28.095565795898").write("b.txt", "-28.095567703247");
    for (name, value) in [("one.npy", 1.0), ("next.npy", 1.0078125), ("near.npy", 1.0001)] {
        sandbox.save(name, &[1], F32, &[value]);
    }
    assert_says(&sandbox, "a.txt b.txt --max-ulp 1", 1, &[]);
    assert_says(&sandbox, "a.txt b.txt --max-ulp 1 --dtype f32", 0, &["0xc1e0c3b8"]);
    assert_says(&sandbox, "one.npy next.npy --max-ulp 1", 1, &[]);
    assert_says(&sandbox, "one.npy next.npy --max-ulp 1 --dtype bf16", 0, &[]);
    assert_says(&sandbox, "one.npy near.npy --dtype bf16", 1, &["right (f32)"]);
}

#[test]
fn bad_usage_is_refused() {
    let sandbox = against_signal(&signal());
    let both = ["a", "b"].map(|name| (name, tensor(F32, &signal())));
    files::write_all(sandbox.path("two.npz"), &both).unwrap();
    sandbox.run("compare two.npz r.npy").assert_refused(&["2 tensors", "two.npz:a"]);
    sandbox.run("compare l.npy gone.npy").assert_refused(&["gone.npy"]);
    sandbox.run("compare l.npy r.npy --atol -1").assert_refused(&["zero or above"]);
    sandbox.run("compare l.npy r.npy --rtol nan").assert_refused(&["finite"]);
    sandbox.run("compare - -").assert_refused(&["only once"]);
}
