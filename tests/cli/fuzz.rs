//! `fpaudit fuzz`.

use crate::support::{Sandbox, variant};

const SUM: &str = "op = 'sum'\ndtype = 'f64'\ninputs.x = { shape = [8], random = 'normal' }\n";

/// A program that adds up the first `most` elements, and runs `more` with their count in `$n`.
fn program(sandbox: &Sandbox, most: usize, more: &str) {
    let script = format!(
        "n=$(tr -d ' \\n' < \"$1/job.json\" | sed 's/[^[]*\\[\\([0-9]*\\).*/\\1/')\n{more}\n\
         tail -c $((8 * n)) \"$1/x.npy\" | perl -e 'read STDIN, $_, 8 * {most}; \
         $sum += $_ for unpack \"d*\"; print pack \"d\", $sum' > \"$1/result.bin\"\n"
    );
    let scenario = format!("{SUM}variants.mine.command = ['sh', 'sum.sh']\n[variants.plain]\n");
    sandbox.write("sum.sh", script).write("s.toml", scenario);
}

#[test]
fn a_program_that_stops_at_its_tile_is_shrunk_saved_and_rerun() {
    let sandbox = Sandbox::new();
    program(&sandbox, 64, "");
    sandbox.run("fuzz s.toml").assert_refused(&["--allow-exec"]);
    let finished = sandbox.run("fuzz s.toml --allow-exec --trials 12 --save out --format json");
    let report = finished.json();
    assert_eq!((finished.status, &report["cases"][1]["passed"]), (1, &true.into()), "{finished:?}");
    assert_eq!(variant(&report, "mine")["verdict"], "wrong");
    assert_eq!(sandbox.load("out/s.mine/x.npy").shape(), [65]);
    let rerun = report["cases"][0]["rerun"].as_str().unwrap();
    let again = sandbox.shell(&format!("{rerun} --format json")).json();
    assert_eq!(variant(&again, "mine")["digest"], variant(&report, "mine")["digest"]);
    let held = "fuzz s.toml --allow-exec --variant mine --trials 12 --size x0=1,33,64";
    assert_eq!(sandbox.run(held).status, 0);
}

#[test]
fn a_program_that_crashes_at_some_sizes_is_a_finding_and_a_missing_one_is_an_error() {
    let sandbox = Sandbox::new();
    program(&sandbox, 5000, "[ $n -lt 16 ] || exit 9");
    let finished = sandbox.run("fuzz s.toml --allow-exec --variant mine");
    assert!(finished.status == 1 && finished.stdout.contains("x0=16,"), "{finished:?}");
    let missing =
        "fuzz s.toml --allow-exec --variant mine --set \"variants.mine.command=['./none']\"";
    sandbox.run(missing).assert_refused(&["was not found"]);
}

#[test]
fn named_sizes_vary_and_a_sweep_over_them_adds_no_case() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "s.toml",
        "op = 'matmul'\ninputs.a = { shape = [6, 'k'], random = 'normal' }\n\
         inputs.b = { shape = ['k', 6], random = 'normal', density = 0.5 }\n[variants.plain]\n\
         [sweep]\n'sizes.k' = [4, 8]\ndtype = ['f32', 'bf16']\n",
    );
    let report = sandbox.run("fuzz s.toml --trial k=33,values=negative --format json").json();
    let cases = report["cases"].as_array().unwrap();
    let names: Vec<_> = cases.iter().map(|case| case["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["s[dtype=f32].plain", "s[dtype=bf16].plain"]);
    assert_eq!(cases[0]["inputs"]["a"], serde_json::json!([6, 33]));
}

#[test]
fn what_cannot_be_fuzzed_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", format!("{SUM}[variants.plain]\n"));
    for (flags, cause) in [
        ("--trials 0", "no trials"),
        ("--size k=4", "unknown size `k`"),
        ("--variant plian", "did you mean `plain`"),
        ("--trial seed=1", "`x0` has no value"),
        ("--trial x0=3,values=negativ", "did you mean `negative`"),
        ("--trial x0=99999999999999", "memory"),
        ("--set 'inputs.x={values=[1]}'", "nothing to vary"),
        ("--set variants.plain.file=y.npy", "is a file"),
        ("--export table=s.toml", "would overwrite"),
    ] {
        sandbox.run(&format!("fuzz s.toml {flags}")).assert_refused(&[cause]);
    }
}
