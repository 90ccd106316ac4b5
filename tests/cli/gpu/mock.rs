//! The GPU backends on a mock of a GPU.

use std::process::Command;

use serde_json::Value;

use crate::support::{Finished, Sandbox, unwrapped, variant};

use super::{PRODUCT, with_variant};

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
            "nvrtc.so.12",
            "nvrtc.so.13",
            "cublas.so.12",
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

    /// Asserts that no check fails, and gives the names and reasons of those that were skipped.
    fn skipped_checks(&self, flags: &str, variables: &[(&str, &str)], status: i32) -> Vec<String> {
        let finished = self.run(&format!("devices --check --format json {flags}"), variables);
        let listing = finished.json();
        assert_eq!(with_status(&listing, "failed"), [""; 0]);
        assert_eq!((finished.status, &listing["passed"]), (status, &(status == 0).into()));
        assert!(with_status(&listing, "passed").len() > if status == 0 { 100 } else { 40 });
        with_status(&listing, "skipped")
    }

    fn hardware_check_and_its_recording(&self) {
        let skipped = self.skipped_checks("--save mock.safetensors", &[], 0);
        assert!(
            skipped.len() == 2 && skipped.iter().all(|x| x.contains("b = 'csr'")),
            "{skipped:#?}"
        );

        // Every output replays, and still does not count as a measurement.
        let finished = self.0.run("devices --replay mock.safetensors --format json");
        finished.assert_refused(&["Mock GPU, which is not NVIDIA hardware"]);
        let listing = finished.json();
        assert_eq!(with_status(&listing, "failed"), [""; 0]);
        assert_eq!(
            (with_status(&listing, "skipped").len(), &listing["passed"]),
            (2, &false.into())
        );
        assert!(with_status(&listing, "passed").len() > 140);
    }

    fn checks_that_are_skipped(&self) {
        let old = [("MOCK_NVRTC", "12040"), ("MOCK_TOOLKIT", "13020")];
        let skipped = self.skipped_checks("", &old, 0);
        let count = |words| skipped.iter().filter(|check| check.contains(words)).count();
        let counts = ["needs NVRTC 12.8", "SpMM of f16", "SpMM of bf16"].map(count);
        assert_eq!((counts, skipped.len()), ([4, 5, 1], 10), "{skipped:#?}");

        let unknown = [("MOCK_NVRTC", "12040"), ("MOCK_CAPABILITY", "120")];
        let skipped = self.skipped_checks("", &unknown, 2);
        assert!(skipped[0].ends_with("NVRTC 12.4 cannot compile for sm_120"), "{skipped:#?}");
    }

    fn fp8_runs_only_where_the_compiler_gets_it_right(&self) {
        for (capability, generation, nvrtc, sum, status) in [
            ("90", "h100", "12040", "f32", "skipped"),
            ("90", "h100", "12060", "f32", "skipped"),
            ("90", "h100", "12080", "f32", "ran"),
            ("89", "ada", "12010", "f32", "skipped"),
            ("89", "ada", "12040", "f32", "ran"),
            ("89", "ada", "12060", "f16", "skipped"),
        ] {
            let keys = format!(
                "backend = 'cuda', dtype = 'e4m3', tensor_core = '{generation}', \
                 instruction = 'mma.sync', accumulate = '{sum}', output = '{sum}'"
            );
            let machine = [("MOCK_CAPABILITY", capability), ("MOCK_NVRTC", nvrtc)];
            let finished =
                self.scenario(&with_variant(&format!("{keys}, optional = true")), &machine);
            assert_eq!(finished.status, 0, "{finished:?}");
            assert_eq!(variant(&finished.json(), "gpu")["status"], status, "{machine:?}");
            if status == "skipped" {
                self.scenario(&with_variant(&keys), &machine).assert_refused(&["needs NVRTC 12."]);
            }
        }
    }

    fn volta_runs_on_cuda_12_under_a_driver_for_13(&self) {
        for keys in [
            "backend = 'cuda', tensor_core = 'v100', instruction = 'wmma'",
            "backend = 'cublas'",
            "backend = 'cusparse'",
        ] {
            let on = |toolkit| {
                let machine = [("MOCK_CAPABILITY", "70"), ("MOCK_TOOLKIT", toolkit)];
                self.scenario(&with_variant(keys), &machine)
            };
            on("13000").assert_refused(&["dropped sm_70", "-cu12"]);
            let finished = on("12090");
            assert_eq!(finished.status, 0, "{finished:?}");
        }
    }

    fn a_sticky_error_is_named_by_later_variants(&self) {
        let scenario = format!(
            "{PRODUCT}variants.before = {{ backend = 'cublas' }}
            variants.faulty = {{ backend = 'cusparse' }}
            variants.after = {{ backend = 'cublas', optional = true }}"
        );
        let report = self.scenario(&scenario, &[("MOCK_FAULT", "1")]).json();
        assert_eq!(variant(&report, "before")["status"], "ran");
        for (name, start) in
            [("faulty", "CUDA error 716"), ("after", "not run, as an earlier error")]
        {
            let (variant, reason) = (variant(&report, name), &variant(&report, name)["reason"]);
            assert!(variant["status"] == "failed" && reason.as_str().unwrap().starts_with(start));
        }
        let reason = variant(&report, "after")["reason"].as_str().unwrap();
        assert!(reason.contains("cuSPARSE SpMM, a sparse: CUDA error 716, misaligned"), "{reason}");

        let machine = [("MOCK_FAULT", "1"), ("MOCK_NVRTC", "12040"), ("MOCK_CAPABILITY", "120")];
        let finished = self.run("devices --check", &machine);
        let text = unwrapped(&finished.stdout);
        assert!(finished.status == 1 && text.matches("more): not run, as").count() == 1, "{text}");

        // An error that is not sticky costs only its own variant.
        let refused = scenario.replace("'cusparse'", "'cusparse', layout.b = 'csr'");
        let finished = self.scenario(&refused, &[]);
        finished.assert_refused(&["SpMM of f16", "use `layout = { b = \"csc\" }`"]);
        assert_eq!(variant(&finished.json(), "after")["status"], "ran");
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

/// The name and the detail of each check that ended so.
fn with_status(listing: &Value, status: &str) -> Vec<String> {
    let checks = listing["checks"].as_array().unwrap().iter();
    let line = |x: &Value| format!("{}: {}", x["name"], x["detail"].as_str().unwrap_or_default());
    checks.filter(|check| check["status"] == status).map(line).collect()
}

#[test]
#[ignore = "needs g++ on x86-64"]
fn the_backends_work_on_a_mock_gpu() {
    let mock = MockGpu::build();
    mock.failures();
    mock.reports();
    mock.other_generations_and_empty_products();
    mock.fp8_runs_only_where_the_compiler_gets_it_right();
    mock.volta_runs_on_cuda_12_under_a_driver_for_13();
    mock.a_sticky_error_is_named_by_later_variants();
    mock.hardware_check_and_its_recording();
    mock.checks_that_are_skipped();
}
