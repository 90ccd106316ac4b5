//! `run`, `list` and `new`.

use fpaudit::number::Format;
use serde_json::Value;

use crate::support::{Finished, Sandbox, assert_fits, variant};

fn builtin(name: &str) -> Value {
    Sandbox::new().run(&format!("run {name} --format json")).json()
}

fn field(variant: &Value, output: &str, field: &str) -> Vec<String> {
    let elements = variant["values"][output].as_array().unwrap();
    elements.iter().map(|element| element[field].as_str().unwrap().into()).collect()
}

const SMALL: &str = r#"op = "matmul"
dtype = "f32"
[inputs]
a = { shape = [5, 7], random = "normal" }
b = { shape = [7, 3], random = "normal" }
[variants.plain]
"#;

#[test]
fn the_built_ins_pass_from_an_empty_folder_within_100_columns() {
    let sandbox = Sandbox::new();
    let finished = Finished::of(
        sandbox.command("run --export all.json").env("FPAUDIT_PYTHON", "/nonexistent"),
    );
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
    assert_fits(&finished.stdout);
    assert_fits(&sandbox.run("report all.json --verbose").stdout);
    for entry in Sandbox::new().run("list --format json").json().as_array().unwrap() {
        // The conventions of the libraries share one table.
        let name = entry["name"].as_str().unwrap();
        assert!(
            name.starts_with("convention-") || finished.stdout.contains(&format!("{name}:")),
            "{entry}"
        );
        assert!(entry["description"].as_str().unwrap().len() > 30, "{entry}");
    }
}

#[test]
fn sparse_and_dense_differ_by_about_what_the_thread_saw_and_the_control_does_not() {
    let report = builtin("sparse-vs-dense");
    let pair = |right: &str| {
        let pairs = report["cases"][0]["pairs"].as_array().unwrap();
        pairs.iter().find(|pair| pair["left"] == "dense" && pair["right"] == right).unwrap()
    };
    assert!((1.2..1.8).contains(&pair("sparse")["diff"]["sum_abs"].as_f64().unwrap()));
    assert_eq!(pair("sparse")["nearer"], "dense");
    assert_eq!(pair("round-trip")["diff"]["differing"], 0);
    assert_eq!(pair("round-trip")["nearer"], Value::Null);
}

#[test]
fn the_transposed_layout_gives_the_four_values_of_the_thread() {
    let report = builtin("transposed-layout");
    assert_eq!(
        field(variant(&report, "transposed"), "values", "bits"),
        ["0xc1e0c3b8", "0xc1af21c7"]
    );
    assert_eq!(
        field(variant(&report, "contiguous"), "values", "bits"),
        ["0xc1e0c3b9", "0xc1af21c8"]
    );
    for (name, ulps) in [("transposed", 0.867_187_5), ("contiguous", 0.414_062_5)] {
        assert_eq!(variant(&report, name)["error"]["max_ulp"], ulps);
    }
}

#[test]
fn percent_f_hides_six_values_and_flushing_only_four() {
    let report = builtin("vanishing-values");
    let zeros = |name| {
        field(variant(&report, name), "values", "text")
            .iter()
            .filter(|text| text.parse() == Ok(0.0))
            .count()
    };
    assert_eq!([zeros("printed-g"), zeros("printed-f"), zeros("flushed")], [3, 3 + 6, 3 + 4]);
    assert_eq!(variant(&report, "flushed")["error"]["flushed"], 4);
}

#[test]
fn nan_policies_and_tie_breaks_choose_as_the_libraries_do() {
    let (argmax, topk) = (builtin("nan-argmax"), builtin("nan-topk"));
    let indices = |report, name| field(variant(report, name), "indices", "text");
    assert_eq!(
        [
            indices(&argmax, "first-nan"),
            indices(&argmax, "last-nan"),
            indices(&argmax, "ignoring-nan")
        ],
        [["1"], ["3"], ["4"]]
    );
    assert_eq!(
        [indices(&topk, "nan-largest"), indices(&topk, "nan-smallest")],
        [["1", "3"], ["4", "2"]]
    );
}

#[test]
fn every_backend_and_layout_multiplies_broadcast_batches_of_integers_exactly() {
    let sandbox = Sandbox::new();
    let report = sandbox.scenario(
        r#"op = "matmul"
        dtype = "f32"
        alpha = 2
        beta = -3
        transpose_a = true
        [inputs]
        a = { shape = [2, 1, 6, 4], random = "integers", low = -4, density = 0.6 }
        b = { shape = [3, 6, 5], random = "integers" }
        c = { shape = [5], random = "integers" }
        [variants]
        cpu = { order = "pairwise" }
        rows = { backend = "ndarray" }
        columns = { backend = "ndarray", layout = "column-major" }
        csr = { backend = "sprs" }
        csc = { backend = "sprs", layout = "csc" }
        right = { backend = "sprs", layout = { a = "row-major", b = "csc" } }"#,
    );
    assert_eq!(report["passed"], true, "{report}");
    let [a, b, c] = ["a", "b", "c"].map(|name| sandbox.load(&format!("out/s/{name}.npy")));
    let expected: Vec<f64> = (0..120)
        .map(|index| {
            let (p, q, i, j) = (index / 60, index / 20 % 3, index / 5 % 4, index % 5);
            2.0 * (0..6).map(|k| a.get(p * 24 + k * 4 + i) * b.get(q * 30 + k * 5 + j)).sum::<f64>()
                - 3.0 * c.get(j)
        })
        .collect();
    for name in ["exact", "cpu", "rows", "columns", "csr", "csc", "right"] {
        let result = sandbox.load(&format!("out/s/{name}.npy"));
        assert_eq!(
            (result.shape(), &*result.to_f64()),
            (&[2, 3, 4, 5][..], &expected[..]),
            "{name}"
        );
    }
}

#[test]
fn the_error_of_rounding_the_inputs_is_apart_from_that_of_the_arithmetic() {
    let report = Sandbox::new().scenario(
        "op = 'add'\ninputs = { a.values = [0.1], b.values = [0] }
        variants = { single.dtype = 'f32', double.dtype = 'f64' }",
    );
    assert_eq!(variant(&report, "single")["error"]["max_abs"], 0.0);
    assert_eq!(variant(&report, "single")["input_error"]["max_abs"], f64::from(0.1f32) - 0.1);
    assert_eq!(variant(&report, "double")["input_error"], Value::Null);
    assert_eq!(report["cases"][0]["pairs"][0]["nearer"], "double");
}

#[test]
fn exceptions_name_the_first_element_that_raised_each() {
    let report = Sandbox::new().scenario(
        "op = 'div'\ndtype = 'f32'\nexceptions = true
        inputs = { a.values = [1, 0, 1, 1e38, 1e-38], b.values = [2, 0, 0, 1e-5, 1e5] }
        [variants.plain]",
    );
    let first = ["invalid", "divide_by_zero", "overflow", "underflow"]
        .map(|kind| variant(&report, "plain")["exceptions"][kind]["first"].clone());
    assert_eq!(first, [1, 2, 3, 4]);
}

#[test]
fn threads_and_vector_widths_change_nothing_but_timings_and_environment() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.toml",
        SMALL.replace("5, 7", "300, 301").replace("7, 3", "301, 250")
            + "order = 'lanes(4)'\nfma = true",
    );
    let reports = [("1", "baseline"), ("3", "avx512")].map(|(threads, vectors)| {
        let mut command = sandbox.command(&format!("run s.toml --format json --threads {threads}"));
        let mut cases =
            Finished::of(command.env("FPAUDIT_VECTORS", vectors)).json()["cases"].take();
        cases[0]["variants"][0]["timing"].take();
        cases
    });
    assert_eq!(reports[0], reports[1]);
}

#[test]
fn literals_take_special_values_hex_floats_and_bit_patterns() {
    let sandbox = Sandbox::new();
    sandbox.scenario(
        "op = 'cast'\ndtype = 'f16'
        inputs.x.values = [-0.0, -inf, '0x1.8p3', '0x3c01', 65520]\n[variants.plain]",
    );
    let saved = sandbox.load("out/s/x.npy");
    assert_eq!(saved.format(), Some(Format::F16));
    assert_eq!(
        (0..5).map(|index| saved.bits(index)).collect::<Vec<_>>(),
        [0x8000, 0xfc00, 0x4a00, 0x3c01, 0x7c00]
    );
}

#[test]
fn bad_scenarios_are_refused_with_the_line_and_the_fix() {
    let sandbox = Sandbox::new();
    let cases: &[(&str, &str, &[&str])] = &[
        ("dtype =", "dtpye =", &["s.toml:2", "did you mean `dtype`"]),
        ("\"matmul\"", "\"matmull\"", &["s.toml:1", "did you mean `matmul`"]),
        ("[inputs]", "[input]", &["s.toml:3", "did you mean `inputs`"]),
        ("[7, 3]", "[3, 7]", &["s.toml:5", "shape mismatch", "transpose_b"]),
        ("shape = [5, 7], random = \"normal\"", "file = \"gone.npy\"", &["s.toml:4", "gone.npy"]),
        (
            "shape = [5, 7], random",
            "shape = [5, 7], low = 1, random",
            &["s.toml:4", "`low` does not apply"],
        ),
        ("[5, 7]", "[5000000, 7000000, 7]", &["memory"]),
        ("plain]", "plain]\nordr = 'pairwise'", &["s.toml:7", "did you mean `order`"]),
        ("plain]", "plain]\nbackend = 'ndarray'\nfma = true", &["s.toml:8", "no option `fma`"]),
        (
            "plain]",
            "plain]\nbackend = 'sprs'\ndtype = 'bf16'",
            &["s.toml:8", "cannot compute in bf16"],
        ),
        ("plain]", "plain]\nnan = 'ignore'", &["s.toml:7", "no meaning for matmul"]),
        ("plain]", "exact]", &["s.toml:6", "may not be called"]),
        ("plain]", "plain", &["s.toml:6", "not valid TOML"]),
    ];
    for (old, new, words) in cases {
        sandbox
            .write("s.toml", SMALL.replacen(old, new, 1))
            .run("run s.toml")
            .assert_refused(words);
    }
    sandbox.run("run sparse-vs-dence").assert_refused(&["did you mean `sparse-vs-dense`"]);
}

#[test]
fn an_empty_result_is_nothing_checked() {
    let finished = Sandbox::new().write("s.toml", SMALL.replace("5, 7", "0, 7")).run("run s.toml");
    assert_eq!(finished.status, 1, "{finished:?}");
    assert!(finished.stdout.contains("nothing checked"));
}

#[test]
fn names_stay_inside_the_folder_under_save() {
    let sandbox = Sandbox::new();
    sandbox.scenario(&SMALL.replace("plain", "\"../../up\""));
    assert!(sandbox.path("out/s/%2E%2E%2F%2E%2E%2Fup.npy").exists());
}

#[test]
fn new_writes_a_scenario_that_passes_and_never_overwrites() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run("new mine.toml").status, 0);
    assert_eq!(sandbox.run("run mine.toml").status, 0);
    sandbox.run("new mine.toml").assert_refused(&["mine.toml", "exists"]);
}
