//! GPU emulation, the GPU backends without a GPU, and the same on a mock of one.

mod mock;
mod recordings;

use serde_json::Value;

use crate::support::{Finished, Sandbox, variant};

const PRODUCT: &str = r#"
op = "matmul"
dtype = "f16"
inputs.a = { shape = [5, 40], random = "normal" }
inputs.b = { shape = [40, 3], random = "normal" }
variants.emulated = { tensor_core = "h100", output = "f32" }
"#;

/// Runs as on a machine with no GPU, whatever this one has.
fn without_gpu(sandbox: &Sandbox, arguments: &str) -> Finished {
    Finished::of(sandbox.command(arguments).env("CUDA_VISIBLE_DEVICES", "-1"))
}

fn with_variant(keys: &str) -> String {
    format!("{PRODUCT}variants.gpu = {{ {keys} }}")
}

#[test]
fn an_emulated_tensor_core_gives_a_measured_result_and_says_that_it_is_emulated() {
    let sandbox = Sandbox::new();
    let report = sandbox.scenario(
        r#"op = "matmul"
        dtype = "f32"
        inputs.a.bits = [0x3f7aa000, 0x3f87c000, 0xbea68000, 0x3fbf0000]
        inputs.b.bits = [0x3f194000, 0xbf26a000, 0x3ed7e000, 0x3e9d8000]
        inputs.c.bits = 0x3f795773
        variants.h100.tensor_core = "h100""#,
    );
    assert_eq!(sandbox.load("out/s/h100.npy").bits(0), 0x3f9888df);
    assert_eq!(variant(&report, "h100")["emulated"], true);
}

#[test]
fn a_missing_gpu_is_exit_2_with_the_remedy_and_the_other_variants_still_report() {
    for backend in ["cuda", "cublas", "cusparse"] {
        let sandbox = Sandbox::new();
        sandbox.write("s.toml", with_variant(&format!("backend = '{backend}'")));
        let finished = without_gpu(&sandbox, "run s.toml --format json");
        finished.assert_refused(&["the cpu backend emulates"]);
        let report = finished.json();
        assert_eq!(variant(&report, "gpu")["status"], "failed");
        assert_eq!(variant(&report, "emulated")["status"], "ran");
    }
}

#[test]
fn an_optional_variant_is_skipped_visibly_without_a_gpu() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", with_variant("backend = 'cublas', optional = true"));
    let finished = without_gpu(&sandbox, "run s.toml");
    assert_eq!(finished.status, 0, "{finished:?}");
    assert!(finished.stdout.contains("skipped"), "{finished:?}");
}

#[test]
fn options_that_cannot_be_honoured_are_refused_even_without_a_gpu() {
    for (keys, cause) in [
        ("backend = 'cuda', fast_mat = true", "did you mean `fast_math`"),
        ("backend = 'cuda', ftz = true, rounding = 'up'", "does not go with compiler options"),
        ("backend = 'cuda', atomics = true, order = 'pairwise'", "arrive in the GPU's order"),
        ("backend = 'cuda', tensor_core = 'b200', instruction = 'tcgen05'", "no tcgen05 kernel"),
        ("backend = 'cuda', layout = 'csr'", "that layout"),
        ("backend = 'cublas', math = 'tf32'", "TF32 applies to f32"),
        ("backend = 'cublas', output = 'f64'", "cuBLAS cannot"),
        ("backend = 'cublas', dtype = 'e4m3'", "cannot compute in e4m3"),
        ("backend = 'cusparse', layout = 'csr'", "one sparse factor and one dense"),
        ("backend = 'cusparse', algorithm = 'coo-alg2', layout.a = 'csr'", "another sparse layout"),
        ("backend = 'cusparse', algorithm = 'csr-alg3', layout.a = 'csc'", "{ a = \"csr\" }"),
        ("backend = 'cusparse', algorithm = 'csr-alg3', layout.b = 'csr'", "{ b = \"csc\" }"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("s.toml", with_variant(&format!("{keys}, optional = true")));
        without_gpu(&sandbox, "run s.toml").assert_refused(&[cause]);
    }
}

#[test]
fn devices_lists_every_backend_and_cannot_check_a_missing_gpu() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command("devices --format json");
    let finished =
        Finished::of(command.env("CUDA_VISIBLE_DEVICES", "-1").env("FPAUDIT_PYTHON", "absent"));
    assert_eq!(finished.status, 0, "{finished:?}");
    let listing = finished.json();
    let entry =
        |name| listing["backends"].as_array().unwrap().iter().find(|x| x["name"] == name).unwrap();
    assert_eq!(entry("cpu")["usable"], true);
    for name in ["cuda", "cublas", "cusparse", "numpy"] {
        assert_eq!(entry(name)["usable"], false);
        assert!(entry(name)["help"].is_string());
    }
    without_gpu(&sandbox, "devices --check").assert_refused(&["GPU"]);
}

#[test]
fn only_deterministic_pytorch_on_cuda_starts_with_a_fixed_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("python", "#!/bin/sh\necho \"workspace <$CUBLAS_WORKSPACE_CONFIG>\" >&2");
    sandbox.write(
        "s.toml",
        format!(
            "{PRODUCT}variants.usual = {{ backend = 'torch', device = 'cuda' }}
            variants.fixed = {{ backend = 'torch', device = 'cuda', deterministic_algorithms = true }}"
        ),
    );
    for (setting, seen) in
        [("", ["<>", "<:4096:8>"]), ("CUBLAS_WORKSPACE_CONFIG=:16:8", ["<:16:8>"; 2])]
    {
        let run = format!("{setting} FPAUDIT_PYTHON=./python fpaudit run s.toml --format json");
        let script = format!("unset CUBLAS_WORKSPACE_CONFIG; chmod +x python; {run}");
        let report = sandbox.shell(&script).json();
        for (name, seen) in ["usual", "fixed"].into_iter().zip(seen) {
            let reason = variant(&report, name)["reason"].as_str().unwrap();
            assert!(reason.contains(seen), "{reason}");
        }
    }
}

#[test]
fn each_gpu_scenario_shows_what_its_description_says() {
    let sandbox = Sandbox::new();
    let run = |name: &str| {
        let report = without_gpu(&sandbox, &format!("run {name} --format json --save out")).json();
        assert_eq!(report["passed"], true, "{name}");
        report
    };
    let error = |report: &Value, name| variant(report, name)["error"]["rms"].as_f64().unwrap();
    let values = |path: &str| sandbox.load(&format!("out/{path}.npy")).to_f64().into_owned();

    run("denormal-flushing");
    assert!(values("denormal-flushing/flushed").contains(&0.0));
    assert!(!values("denormal-flushing/ieee").contains(&0.0));

    let report = run("tf32");
    assert!(error(&report, "tf32-rounded") > 500.0 * error(&report, "f32"));
    assert!(error(&report, "tf32-truncated") > 2.0 * error(&report, "tf32-rounded"));

    let report = run("gpu-generations");
    assert!(
        ["ieee", "h100", "a100", "v100"]
            .map(|name| error(&report, name))
            .is_sorted_by(|a, b| a < b)
    );

    run("f16-accumulator-overflow");
    for (name, is_finite) in
        [("f32-accumulator", true), ("f16-accumulator", false), ("f16-parts", false)]
    {
        assert!(
            values(&format!("f16-accumulator-overflow/{name}"))
                .iter()
                .all(|x| x.is_finite() == is_finite)
        );
    }

    let report = run("atomics");
    assert_ne!(values("atomics/simulated-run-1"), values("atomics/simulated-run-2"));
    assert!(
        error(&report, "warp-tree")
            < error(&report, "simulated-run-1").min(error(&report, "simulated-run-2"))
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_hardware_check_passes_on_a_real_gpu() {
    let finished = Sandbox::new().run("devices --check");
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
}
