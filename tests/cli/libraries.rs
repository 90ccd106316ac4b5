//! The backends that run outside code: Python libraries, CBLAS and commands.

use std::io::{BufRead, BufReader};
use std::process::Command;

use fpaudit::number::Format;
use serde_json::Value;

use crate::support::{Finished, Sandbox, variant};

const SUM: &str = "op = 'sum'\ndtype = 'f32'\ninputs.x = { values = [1, 2, 4] }\n";

const PRODUCT: &str = "op = 'matmul'\ndtype = 'f32'\n\
    inputs.a = { shape = [9, 70], random = 'normal' }\n\
    inputs.b = { shape = [70, 11], random = 'normal' }\n";

/// A scenario whose one variant is a shell script. The job's folder is the script's `$0`.
fn script(sandbox: &Sandbox, text: &str, keys: &str) {
    let variant =
        format!("[variants.mine]\nbackend = 'command'\ncommand = ['sh', '-c', '''{text}''']");
    sandbox.write("s.toml", format!("{SUM}{variant}\n{keys}"));
}

/// Asserts that every variant ran and is rounding at worst.
#[track_caller]
fn assert_sound(report: &Value) {
    for variant in report["cases"][0]["variants"].as_array().unwrap() {
        let verdict = variant["verdict"].as_str();
        assert!(
            matches!(verdict, Some("exact" | "rounding")),
            "{}: {variant:#}",
            report["cases"][0]["op"]
        );
    }
}

fn texts(variant: &Value) -> Vec<&str> {
    let elements = variant["values"]["values"].as_array().unwrap();
    elements.iter().map(|element| element["text"].as_str().unwrap()).collect()
}

#[test]
fn what_a_scenario_names_to_run_needs_allow_exec() {
    let sandbox = Sandbox::new();
    let variants = [
        ("backend = 'command'\ncommand = ['touch', 'ran it']", "touch 'ran it'"),
        ("backend = 'blas'\nlibrary = './mine.so'", "mine.so"),
        ("backend = 'numpy'\npython = './mine'", "mine"),
    ];
    for (keys, named) in variants {
        sandbox.write("s.toml", format!("{PRODUCT}[variants.v]\noptional = true\n{keys}"));
        for command in ["run", "invariance"] {
            sandbox.run(&format!("{command} s.toml")).assert_refused(&[named, "--allow-exec"]);
        }
    }
    assert!(!sandbox.path("ran it").exists());
}

#[test]
fn a_command_is_given_its_job_and_its_result_is_judged() {
    let sandbox = Sandbox::new();
    script(&sandbox, r#"cp "$0"/job.json "$0"/x.npy . && cp answer.npy "$0"/result.npy"#, "");
    for (answer, verdict) in [(7.0, "exact"), (6.0, "wrong")] {
        sandbox.save("answer.npy", &[], Format::F32, &[answer]);
        let report = sandbox.run("run s.toml --allow-exec --format json").json();
        assert_eq!(variant(&report, "mine")["verdict"], verdict);
    }
    assert_eq!(*sandbox.load("x.npy").to_f64(), [1.0, 2.0, 4.0]);
    let job: Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("job.json")).unwrap()).unwrap();
    assert_eq!((&job["op"], &job["outputs"]["result"]["dtype"]), (&"sum".into(), &"f32".into()));
}

#[test]
fn a_command_that_fails_has_its_last_words_shown() {
    let sandbox = Sandbox::new();
    sandbox.save("two.npy", &[2], Format::F32, &[3.0, 4.0]);
    let failures = [
        ("exit 3", "", "exit status 3"),
        ("kill -SEGV $$", "", "signal 11"),
        ("sleep 60", "timeout = 0.5", "timed out"),
        ("true", "", "neither result.npy nor result.bin"),
        (r#"cp two.npy "$0"/result.npy"#, "", "wrong shape"),
    ];
    for (ending, keys, words) in failures {
        script(&sandbox, &format!("printf 'last %s' words >&2; {ending}"), keys);
        sandbox.run("run s.toml --allow-exec").assert_refused(&[words, "last words"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_descendant_outlives_a_killed_run() {
    let sandbox = Sandbox::new();
    assert!(Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success());
    // Each descendant holds the pipe open, so it ends only when all are gone.
    let family =
        "exec >pipe; setsid sh -c 'echo up; sleep 20; echo survived' & sleep 20; echo survived";
    script(&sandbox, family, "");
    let mut run =
        sandbox.command("run s.toml --allow-exec").env("TMPDIR", sandbox.path("")).spawn().unwrap();
    let mut lines = BufReader::new(std::fs::File::open(sandbox.path("pipe")).unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(lines.next().is_none());
}

#[test]
fn without_python_optional_variants_are_skipped_and_others_fail() {
    let sandbox = Sandbox::new();
    let run = |keys: &str| {
        sandbox.write(
            "s.toml",
            format!("{SUM}[variants.cpu]\n[variants.v]\nbackend = 'torch'\n{keys}"),
        );
        Finished::of(sandbox.command("run s.toml").env("FPAUDIT_PYTHON", "./absent"))
    };
    run("").assert_refused(&["absent", "FPAUDIT_PYTHON"]);
    let optional = run("optional = true");
    assert!(optional.status == 0 && optional.stdout.contains("skipped"), "{optional:?}");
}

#[test]
fn what_a_library_lacks_is_refused_before_it_is_started() {
    let sandbox = Sandbox::new();
    let refusals = [
        ("backend = 'numpy'\ndtype = 'bf16'", "cannot compute in bf16"),
        ("backend = 'jax'\nlayout = 'csr'", "layout"),
        ("backend = 'torch'\ntf32 = true", "no effect"),
        ("backend = 'torch'\nthread = 2", "did you mean `threads`"),
        ("backend = 'torch'\ntimeout = 0", "timeout"),
    ];
    for (keys, words) in refusals {
        sandbox.write("s.toml", format!("{PRODUCT}[variants.v]\n{keys}"));
        sandbox.run("run s.toml").assert_refused(&[words]);
    }
}

#[test]
#[ignore = "needs Python"]
fn the_example_kernel_sums_as_it_says() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/kernel.toml");
    let mut command = Sandbox::new()
        .command("run --allow-exec --format json --set variants.lanes={order=\\\"lanes(2)\\\"}");
    let report = Finished::of(command.arg(example).current_dir("/")).json();
    assert_sound(&report);
    assert_eq!(variant(&report, "mine")["digest"], variant(&report, "lanes")["digest"]);
}

#[test]
#[ignore = "needs cc and gfortran"]
fn the_compiled_example_kernels_give_the_product() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples");
    let done = Sandbox::new().shell(&format!(
        "cp '{examples}'/* . && cc -O2 -ffp-contract=off kernel.c -o kernel-c && \
         gfortran -O2 kernel.f90 -o kernel-fortran && \
         fpaudit run compiled.toml --allow-exec --format json --set variants.plain={{}}"
    ));
    let report = done.json();
    assert_sound(&report);
    assert_eq!(variant(&report, "in-c")["digest"], variant(&report, "plain")["digest"]);
    assert_eq!(variant(&report, "in-fortran")["verdict"], "rounding");
}

#[test]
#[ignore = "needs Python"]
fn every_library_computes_each_of_its_operations() {
    let input = |name: &str, shape: &str| {
        format!("inputs.{name} = {{ shape = {shape}, random = 'uniform' }}\n")
    };
    let (x, ab) = (input("x", "[4, 5]"), input("a", "[4, 5]") + &input("b", "[4, 5]"));
    let mut with_scipy = vec![
        ("matmul", "transpose_b = true\nalpha = 2\nbeta = 0.5", ab.clone() + &input("c", "[4]")),
        ("matmul", "", input("a", "[2, 4, 5]") + &input("b", "[5]")),
        ("dot", "", input("a", "[50]") + &input("b", "[50]")),
        ("mean", "axis = 0\nkeepdims = true", x.clone()),
        ("cast", "to = 'f32'", x.clone()),
    ];
    with_scipy.extend(["add", "sub", "mul", "div"].map(|op| (op, "", ab.clone())));
    with_scipy
        .extend(["sum", "sqrt", "max", "min", "argmax", "argmin"].map(|op| (op, "", x.clone())));
    let without_scipy = [
        ("argmin", "axis = [2, 0]", input("x", "[3, 4, 5]")),
        ("topk", "k = 2\naxis = 0", x.clone()),
        ("topk", "k = 2\nlargest = false", x.clone()),
        ("sort", "descending = true", x.clone()),
    ];
    let sandbox = Sandbox::new();
    for (index, (op, parameters, inputs)) in with_scipy.iter().chain(&without_scipy).enumerate() {
        let mut text = format!("op = '{op}'\ndtype = 'f32'\n{parameters}\n{inputs}[variants]\n");
        for name in ["numpy", "torch", "jax"] {
            text += &format!("{name} = {{ backend = '{name}' }}\n");
            text += &format!(
                "{name}-wide = {{ backend = '{name}', dtype = 'f64', layout = 'column-major' }}\n"
            );
        }
        text += if index < with_scipy.len() { "scipy = { backend = 'scipy' }" } else { "" };
        sandbox.write(&format!("all/{index}.toml"), text);
    }
    let report = sandbox.run("run all --format json").json();
    for case in report["cases"].as_array().unwrap() {
        assert_sound(&serde_json::json!({ "cases": [case] }));
    }
    assert_eq!(report["cases"].as_array().unwrap().len(), with_scipy.len() + without_scipy.len());
    assert!(report["environment"]["numpy.blas"].as_str().unwrap().contains("BLAS"));
    assert_eq!(report["environment"]["torch.flushes_subnormals"], "false");
}

#[test]
#[ignore = "needs Python"]
fn strides_cross_to_python() {
    // NumPy sums a contiguous axis pairwise, and a strided one in one running sum.
    let report = Sandbox::new().scenario(
        "op = 'sum'\naxis = 1\ndtype = 'f32'\ninputs.x = { shape = [40, 500], random = 'normal' }\n\
         [variants]\nrunning = {}\nrows = { backend = 'numpy' }\n\
         columns = { backend = 'numpy', layout = 'column-major' }",
    );
    let digest = |name| &variant(&report, name)["digest"];
    assert!(digest("columns") == digest("running") && digest("rows") != digest("running"));
}

#[test]
#[ignore = "needs Python"]
fn the_stored_pattern_crosses_and_flushing_stays_in_its_own_process() {
    let report = Sandbox::new().scenario(
        "op = 'matmul'\ndtype = 'f32'\n\
         inputs.a = { values = [['.', 1, '.'], [0, 1, '.'], ['.', '.', 1e-20]] }\n\
         inputs.b = { values = [[inf], [2], [1e-20]] }\n[variants]\n\
         flushing = { backend = 'torch', layout = { a = 'coo' }, flush_denormal = true }\n\
         scipy = { backend = 'scipy' }\ncsc = { backend = 'scipy', layout = { a = 'csc' } }\n\
         coo = { backend = 'torch', layout = { a = 'coo' } }\n\
         csr = { backend = 'torch', layout = { a = 'csr' } }",
    );
    for name in ["scipy", "csc", "coo", "csr"] {
        assert_eq!(texts(variant(&report, name)), ["2", "nan", "1e-40"], "{name}");
    }
    assert_eq!(texts(variant(&report, "flushing")), ["2", "nan", "0"]);
    assert_eq!(report["environment"]["torch.flush_denormal.flushes_subnormals"], "true");
}

#[test]
#[ignore = "needs Python"]
fn the_adapter_ignores_the_current_folder_and_survives_prints() {
    let sandbox = Sandbox::new();
    for module in ["numpy", "json", "sitecustomize"] {
        sandbox.write(&format!("{module}.py"), "raise SystemExit('imported from here')");
    }
    sandbox.write("site/sitecustomize.py", "print('{\"sizes\": []}')");
    sandbox.write("s.toml", format!("{SUM}[variants.v]\nbackend = 'numpy'"));
    let finished =
        Finished::of(sandbox.command("run s.toml --format json").env("PYTHONPATH", ":.:site"));
    assert_eq!(texts(variant(&finished.json(), "v")), ["7"]);
}

#[test]
#[ignore = "needs Python"]
fn a_python_that_dies_or_hangs_fails_only_its_own_variant() {
    let sandbox = Sandbox::new();
    let hook = "import os, time, numpy\n\
        if not os.path.exists('died'): fault = lambda: (open('died', 'w'), os.abort())\n\
        elif not os.path.exists('hung'): fault = lambda: (open('hung', 'w'), time.sleep(60))\n\
        else: fault = lambda: None\n\
        sqrt = numpy.sqrt\n\
        numpy.sqrt = lambda x: (print('in sqrt'), fault(), sqrt(x))[2]";
    sandbox.write("site/sitecustomize.py", hook).write(
        "s.toml",
        "op = 'sqrt'\ninputs.x = { values = [4] }\n[variants]\ndies = { backend = 'numpy' }\n\
         hangs = { backend = 'numpy', timeout = 1 }\nworks = { backend = 'numpy' }",
    );
    let finished =
        Finished::of(sandbox.command("run s.toml --format json").env("PYTHONPATH", "site"));
    finished.assert_refused(&["signal 6", "in sqrt", "timed out"]);
    assert_eq!(texts(variant(&finished.json(), "works")), ["2"]);
}

#[test]
#[ignore = "needs Python"]
fn the_conventions_of_the_installed_libraries_make_one_table() {
    let finished = Sandbox::new().run("run --filter convention-*");
    assert_eq!(finished.status, 0, "{finished:?}");
    let cells = |start: &str| {
        let line = finished.stdout.lines().map(str::trim).find(|line| line.starts_with(start));
        line.unwrap()[start.len()..].split_whitespace().collect::<Vec<_>>()
    };
    assert_eq!(cells("question"), ["reference", "jax", "numpy", "scipy", "torch", "torch-sparse"]);
    assert_eq!(cells("[., 1] @ [inf, 2]"), ["nan", "=", "=", "2", "=", "2"]);
}

#[test]
#[ignore = "needs OpenBLAS"]
fn blas_multiplies_in_every_shape_and_layout() {
    let shapes =
        [("[9, 70]", "[70, 11]"), ("[70]", "[70, 11]"), ("[3, 9, 70]", "[70]"), ("[2, 0]", "[0]")];
    let products = shapes
        .map(|(a, b)| ("op = 'matmul'\nalpha = 0.5\nbeta = 3\ninputs.c = { values = [2] }", a, b));
    for (head, a, b) in products.into_iter().chain([("op = 'dot'", "[70]", "[70]")]) {
        assert_sound(&Sandbox::new().scenario(&format!(
            "{head}\ndtype = 'f32'\ninputs.a = {{ shape = {a}, random = 'normal' }}\n\
             inputs.b = {{ shape = {b}, random = 'normal' }}\n[variants]\n\
             rows = {{ backend = 'blas', threads = 1 }}\n\
             columns = {{ backend = 'blas', layout = 'column-major', dtype = 'f64' }}"
        )));
    }
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", format!("{PRODUCT}[variants.v]\nbackend = 'blas'\nintegers = 64"));
    sandbox.run("run s.toml").assert_refused(&["64-bit integers"]);
}

#[test]
#[ignore = "needs Python"]
fn numpys_own_64_bit_blas_gives_numpys_bits() {
    let find =
        "import glob, numpy; print(*glob.glob(numpy.__path__[0] + '.libs/*openblas*'), end='')";
    let python = std::env::var("FPAUDIT_PYTHON").unwrap();
    let library = Finished::of(Command::new(python).args(["-c", find])).stdout;
    let sandbox = Sandbox::new();
    let variants = format!(
        "numpy = {{ backend = 'numpy' }}\nblas = {{ backend = 'blas', library = '{library}' }}"
    );
    sandbox.write("s.toml", format!("{PRODUCT}[variants]\n{variants}"));
    let report = sandbox.run("run s.toml --allow-exec --format json").json();
    assert_sound(&report);
    assert_eq!(variant(&report, "blas")["digest"], variant(&report, "numpy")["digest"]);
}
