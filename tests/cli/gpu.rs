//! GPU emulation, the GPU backends without a GPU, and the same on a mock of one.

use std::process::Command;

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

/// Stand-ins for NVIDIA's four libraries, which run kernels on the host. They test the kernels'
/// logic and every call that the backends make, and show nothing about real hardware.
struct MockGpu(Sandbox);

impl MockGpu {
    fn build() -> Self {
        let (sandbox, sources) =
            (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/gpu"));
        let mut compiler = Command::new("g++");
        compiler.args([
            "-std=c++17",
            "-O1",
            "-frounding-math",
            "-shared",
            "-fPIC",
            &format!("-DSOURCES=\"{sources}\""),
        ]);
        compiler
            .args(["driver.cpp", "instructions.cpp", "libraries.cpp", "-o"])
            .arg(sandbox.path("mock.so"));
        assert!(compiler.current_dir(sources).status().unwrap().success());
        for name in [
            "cuda.so",
            "nvrtc.so",
            "nvrtc.so.13",
            "cublas.so",
            "cublas.so.13",
            "cusparse.so",
            "cusparse.so.12",
        ] {
            std::os::unix::fs::symlink("mock.so", sandbox.path(&format!("lib{name}"))).unwrap();
        }
        Self(sandbox)
    }

    fn run(&self, arguments: &str, variables: &[(&str, &str)]) -> Finished {
        let mut command = self.0.command(arguments);
        command.env("LD_LIBRARY_PATH", self.0.path("")).env("MOCK_FOLDER", self.0.path(""));
        command.env_remove("FPAUDIT_CUDA_PATH").env("FPAUDIT_PYTHON", "absent");
        Finished::of(command.envs(variables.iter().copied()))
    }

    fn scenario(&self, text: &str, variables: &[(&str, &str)]) -> Finished {
        self.0.write("s.toml", text);
        self.run("run s.toml --format json", variables)
    }

    fn hardware_check(&self) {
        let listing = self.run("devices --check --format json", &[]).json();
        let checks = listing["checks"].as_array().unwrap();
        let failed: Vec<_> = checks.iter().filter(|check| check["status"] != "passed").collect();
        assert!(failed.is_empty() && checks.len() > 100, "{failed:#?}");
        assert_eq!(listing["passed"], true);
    }

    fn reports(&self) {
        let finished = self.scenario(
            &with_variant("backend = 'cublas'"),
            &[("NVIDIA_TF32_OVERRIDE", "0"), ("CUBLAS_WORKSPACE_CONFIG", ":16:8")],
        );
        let report = finished.json();
        for (key, value) in [
            ("gpu", "Mock GPU"),
            ("cuda_driver", "13.0"),
            ("cublas", "13.0.0"),
            ("CUBLAS_WORKSPACE_CONFIG", ":16:8"),
        ] {
            assert_eq!(report["environment"][key], value);
        }
        assert_eq!(variant(&report, "gpu")["timing"]["transfers_dominate"], true);

        let built_in =
            "run denormal-flushing tf32 gpu-generations f16-accumulator-overflow atomics";
        let finished = self.run(built_in, &[]);
        assert!(
            finished.status == 0 && !finished.stdout.contains("skipped"),
            "{}",
            finished.stdout
        );
    }

    /// Ada has instructions of two blocks, and a real fp8 one.
    fn other_generations_and_empty_products(&self) {
        for (dtype, [m, k, n]) in
            [("bf16", [70, 21, 9]), ("e4m3", [3, 37, 20]), ("f32", [2, 0, 3]), ("f32", [0, 3, 2])]
        {
            let recipe = "tensor_core = 'ada', output = 'f32'";
            let scenario = format!(
                "op = 'matmul'\ndtype = '{dtype}'
                inputs.a = {{ shape = [{m}, {k}], random = 'normal' }}
                inputs.b = {{ shape = [{k}, {n}], random = 'normal' }}
                inputs.c = {{ shape = [{n}], random = 'normal' }}
                variants.emulated = {{ {recipe} }}
                variants.gpu = {{ backend = 'cuda', {recipe} }}
                variants.cublas = {{ backend = 'cublas', dtype = 'f32' }}
                variants.cusparse = {{ backend = 'cusparse', dtype = 'f32' }}"
            );
            let finished = self.scenario(&scenario, &[("MOCK_CAPABILITY", "89")]);
            if m == 0 {
                // Nothing is checked, but every backend must run.
                assert_ne!(finished.status, 2, "{finished:?}");
                continue;
            }
            assert_eq!(finished.status, 0, "{finished:?}");
            let pair = &finished.json()["cases"][0]["pairs"][0];
            assert_eq!((&pair["right"], &pair["diff"]["differing"]), (&"gpu".into(), &0.into()));
        }
    }

    fn failures(&self) {
        for (keys, variable, cause) in [
            ("backend = 'cublas'", ("MOCK_MEMORY", "100"), "out of memory"),
            ("backend = 'cuda'", ("MOCK_CAPABILITY", "0"), "no GPU is usable"),
            ("backend = 'cuda'", ("MOCK_DRIVER", "11080"), "only CUDA 11.8"),
            ("backend = 'cusparse'", ("MOCK_DRIVER", "12040"), "needs CUDA 13"),
            (
                "backend = 'cuda', tensor_core = 'h100'",
                ("MOCK_CAPABILITY", "80"),
                "tensor cores of h100",
            ),
            (
                "backend = 'cuda', dtype = 'f64', subnormals = 'flush'",
                ("MOCK_DRIVER", "13000"),
                "flush f64",
            ),
        ] {
            let finished = self.scenario(&with_variant(keys), &[variable]);
            finished.assert_refused(&[cause]);
            assert_eq!(variant(&finished.json(), "emulated")["status"], "ran");
        }
    }
}

#[test]
#[ignore = "needs g++ on x86-64"]
fn the_backends_work_on_a_mock_gpu() {
    let mock = MockGpu::build();
    mock.failures();
    mock.reports();
    mock.other_generations_and_empty_products();
    mock.hardware_check();
}
