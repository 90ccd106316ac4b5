//! Sweeps, `--set`, `--filter`, shards and the journal.

use std::process::Stdio;

use fpaudit::number::Format;
use serde_json::Value;

use crate::support::{Finished, Sandbox};

const PRODUCT: &str = r#"
op = "matmul"
dtype = "f32"
[sizes]
k = 8
[inputs]
a = { shape = [4, "k"], random = "uniform" }
b = { shape = ["k", 5], random = "uniform" }
[variants.plain]
[variants."v1.2"]
order = "pairwise"
"#;

/// A folder whose `s.toml` is a small product with this sweep.
pub fn swept(sweep: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", format!("{PRODUCT}[sweep]\n{sweep}"));
    sandbox
}

pub fn cases(report: &Value) -> &[Value] {
    report["cases"].as_array().unwrap()
}

fn names(report: &Value) -> Vec<&str> {
    cases(report).iter().map(|case| case["name"].as_str().unwrap()).collect()
}

/// A report's text without the lines that may differ from run to run.
fn untimed(json: &str) -> String {
    json.lines().filter(|line| !line.trim_start().starts_with("\"timing\"")).collect()
}

#[test]
fn each_combination_is_a_case_with_the_bits_of_the_same_scenario_written_out() {
    let quoted =
        swept("seed = [1, 2]\n\"inputs.b.density\" = [0.5, 1.0]\nk = { powers_of_two = [3, 4] }");
    let nested = swept("seed = [1, 2]\ninputs.b.density = [0.5, 1.0]\nsizes.k = [8, 16]");
    let [quoted, nested] = [quoted, nested].map(|sandbox| sandbox.run("run s.toml --format json"));
    assert_eq!(untimed(&quoted.stdout), untimed(&nested.stdout));
    let report = quoted.json();
    assert_eq!(names(&report).len(), 8);
    assert_eq!(names(&report)[5], "s[seed=2,b.density=0.5,k=16]");

    let alone = Sandbox::new().scenario(
        r#"op = "matmul"
        dtype = "f32"
        seed = 2
        inputs.a = { shape = [4, 16], random = "uniform" }
        inputs.b = { shape = [16, 5], random = "uniform", density = 0.5 }
        variants.plain = {}"#,
    );
    let digest = |case: &Value| case["variants"][0]["digest"].clone();
    let same = cases(&report).iter().map(|case| digest(case) == digest(&alone["cases"][0]));
    assert_eq!(same.collect::<Vec<_>>(), [false, false, false, false, false, true, false, false]);
}

#[test]
fn set_pins_a_swept_key_and_filter_picks_whole_values() {
    let sandbox = swept("seed = [1, 10]\n\"variants.v1.2.order\" = [\"pairwise\", \"kahan\"]");
    let run = |flags: &str| sandbox.run(&format!("run s.toml --format json {flags}")).json();
    let first = ["s[seed=1,v1.2.order=pairwise]", "s[seed=1,v1.2.order=kahan]"];
    assert_eq!(names(&run("--set seed=1")), first);
    assert_eq!(names(&run("--filter seed=1")), first);
    assert_eq!(names(&run("--filter '10*kah'")), ["s[seed=10,v1.2.order=kahan]"]);
    let changed = run(
        "--set seed=1 --set inputs.a.shape.0=3 --set 'variants.*.dtype=f16' --set 'sweep.k=[2]'",
    );
    assert_eq!(names(&changed)[0], "s[seed=1,v1.2.order=pairwise,k=2]");
    assert_eq!(changed["cases"][0]["inputs"]["a"], serde_json::json!([3, 2]));
    assert_eq!(changed["cases"][0]["variants"][1]["dtype"], "f16");

    let nothing = sandbox.run("run s.toml --filter nowhere");
    assert!(nothing.status == 1 && nothing.stdout.contains("nothing was checked"), "{nothing:?}");
}

#[test]
fn misspelt_keys_and_huge_sweeps_are_refused_before_anything_runs() {
    for (sweep, words) in [
        ("sede = [1, 2]", &["s.toml:13", "did you mean `seed`"][..]),
        ("inputs.b.densty = [0.1, 0.2]", &["s.toml:13", "did you mean `density`"]),
        ("\"variants.plian.fma\" = [true, false]", &["s.toml:13", "did you mean `plain`"]),
        ("\"input.a.mean\" = [1]", &["did you mean `inputs`"]),
        ("\"sizes.kk\" = [1]", &["did you mean `k`"]),
        ("\"inputs.a.shape.2\" = [1]", &["has no item `2`"]),
        ("seed = 3", &["needs a list or a range"]),
        ("k = [1]\n\"sizes.k\" = [2]", &["swept twice"]),
        (
            "seed = { from = 1, to = 2000 }\nk = { from = 1, to = 2000 }",
            &["at most 1,000,000 cases"],
        ),
    ] {
        let refused = swept(sweep).run("run s.toml");
        refused.assert_refused(words);
        assert_eq!(refused.stdout, "");
    }
    let sandbox = swept("");
    sandbox.run("run s.toml --set sede=1").assert_refused(&["--set sede", "did you mean `seed`"]);
    sandbox.run("run s.toml --set variants.plain.ordr=kahan").assert_refused(&["mean `order`"]);
    sandbox.run("run s.toml --set seed").assert_refused(&["KEY=VALUE"]);
    sandbox.run("run s.toml --shard 0/2").assert_refused(&["I from 1"]);
}

#[test]
fn an_invalid_case_fails_the_run_without_losing_the_others() {
    let finished = swept("\"inputs.a.shape\" = [[4, 7], [4, 8]]").run("run s.toml --format json");
    finished.assert_refused(&["s[a.shape=4x7]", "shape mismatch"]);
    let report = finished.json();
    assert_eq!(report["cases"][0]["variants"][0]["status"], "failed");
    assert_eq!(report["cases"][1]["variants"][0]["verdict"], "rounding");
}

#[test]
fn error_grows_as_the_root_of_k_when_rounding_to_nearest_and_as_k_when_truncating() {
    let sandbox = swept("k = [1024, 64, 256]\nseed = [1, 2]");
    let flags =
        "--set 'variants.v1.2={ rounding = \"toward-zero\" }' --set limits.relative_rms=3e-6";
    let report = sandbox.run(&format!("run s.toml {flags} --format json")).json();
    let sweep = &report["sweeps"][0];
    let exponent = |curve: usize| sweep["axes"][0]["curves"][curve]["exponent"].as_f64().unwrap();
    assert!((exponent(0) - 0.5).abs() < 0.12 && (exponent(1) - 1.0).abs() < 0.08, "{sweep}");
    assert_eq!(sweep["smallest_failing"], "s[k=256,seed=1]");
}

#[test]
fn the_rerun_command_of_a_failing_case_runs_it_alone_in_a_shell() {
    let sandbox = Sandbox::new();
    sandbox.write("it's $here/a b.toml", format!("{PRODUCT}[sweep]\ntitle = ['$(x) *', \"'y'\"]"));
    let flags = "--set 'inputs.a.shape=[2, 8]' --fail-on rounding --format json";
    let report = sandbox.run(&format!("run \"it's $here\" {flags}")).json();
    for case in cases(&report) {
        let alone = sandbox.shell(&format!("{} --format json", case["rerun"].as_str().unwrap()));
        assert_eq!((alone.status, names(&alone.json())), (1, vec![case["name"].as_str().unwrap()]));
        assert_eq!(
            alone.json()["cases"][0]["variants"][0]["digest"],
            case["variants"][0]["digest"]
        );
    }
}

#[test]
fn a_long_sweep_prints_a_short_summary_and_the_same_report_on_any_number_of_threads() {
    let sandbox = swept("seed = { from = 1, to = 40 }\nk = [2, 3]");
    let table = sandbox.run("run s.toml --threads 1 --export one.json");
    assert!(table.status == 0 && table.stdout.lines().count() < 25, "{}", table.stdout);
    assert!(
        table.stdout.contains("80 cases") && table.stdout.lines().all(|line| line.len() <= 100)
    );
    let many = sandbox.run("run s.toml --threads 5 --format json").stdout;
    assert_eq!(
        untimed(&many),
        untimed(&std::fs::read_to_string(sandbox.path("one.json")).unwrap())
    );
}

#[test]
fn shards_merge_into_the_whole_run_even_if_one_is_empty() {
    let sandbox = swept("k = [2, 4, 8]");
    for index in 1..=4 {
        let shard = sandbox.run(&format!("run s.toml --shard {index}/4 --export {index}.json"));
        assert_eq!(shard.status, 0, "{shard:?}");
    }
    let merged = sandbox.run("report 4.json 2.json 1.json 3.json --format json");
    assert_eq!(merged.status, 0);
    assert_eq!(untimed(&merged.stdout), untimed(&sandbox.run("run s.toml --format json").stdout));

    sandbox.run("report 1.json 3.json 4.json").assert_refused(&["missing shards: 2/4"]);
    sandbox.run("report 1.json 1.json").assert_refused(&["both shard 1/4"]);
    let partial = sandbox.run("report 1.json --partial");
    assert!(partial.status == 2 && partial.stdout.contains("2 cases not run"), "{partial:?}");
    for (flags, words) in [
        ("--shard 2/4 --set seed=9", "different runs"),
        ("--shard 2/3", "one of 3"),
        ("", "other.json is not"),
    ] {
        sandbox.run(&format!("run s.toml {flags} --export other.json"));
        sandbox.run("report 1.json other.json 3.json 4.json").assert_refused(&[words]);
    }
    sandbox.run("report other.json other.json").assert_refused(&["both have the case"]);
}

#[test]
#[ignore = "needs GNU parallel"]
fn gnu_parallel_runs_the_shards_as_the_manual_says() {
    let manual = include_str!("../../docs/ci.md");
    let commands = manual.split("```sh\n").find(|block| block.starts_with("parallel")).unwrap();
    let sandbox = swept("seed = { from = 1, to = 30 }");
    std::fs::rename(sandbox.path("s.toml"), sandbox.path("sweep.toml")).unwrap();
    let finished =
        sandbox.shell(&format!("export HOME=$PWD\n{}", commands.split("```").next().unwrap()));
    assert_eq!(finished.status, 0, "{finished:?}");
    let merged = std::fs::read_to_string(sandbox.path("all.json")).unwrap();
    assert_eq!(untimed(&merged), untimed(&sandbox.run("run sweep.toml --format json").stdout));
}

#[test]
fn a_killed_run_goes_on_from_its_journal_and_then_removes_it() {
    let sandbox = Sandbox::new();
    sandbox.save("r.npy", &[2], Format::F64, &[4.0, 6.0]).write(
        "s.toml",
        r#"op = "add"
        inputs = { a.values = [1, 2], b.values = [3, 4] }
        variants = { plain = {}, theirs = { backend = "file" } }
        sweep = { "variants.theirs.file" = ["r.npy", "pipe.npy"] }"#,
    );
    // Reading the pipe holds up the second case until something is written to it.
    assert_eq!(sandbox.shell("mkfifo pipe.npy").status, 0);
    let fpaudit = |arguments: &str| {
        let mut command = sandbox.command(&format!("{arguments} --threads 1 --format json"));
        command.env("XDG_STATE_HOME", sandbox.path("state"));
        command
    };
    let journals = || {
        let entries = sandbox.path("state/fpaudit").read_dir().into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).collect::<Vec<_>>()
    };
    let lines = |path| std::fs::read_to_string(path).unwrap().matches('\n').count();
    let mut child = fpaudit("run s.toml").stdout(Stdio::null()).spawn().unwrap();
    while journals().first().is_none_or(|path| lines(path.clone()) < 2) {
        assert!(child.try_wait().unwrap().is_none(), "the run ended early");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    child.kill().unwrap();
    child.wait().unwrap();

    let saved = Finished::of(fpaudit("report").arg(&journals()[0]));
    assert_eq!((saved.status, names(&saved.json())), (2, vec!["s[theirs.file=r.npy]"]));
    Finished::of(&mut fpaudit("run s.toml --resume --set seed=2"))
        .assert_refused(&["other scenarios"]);
    Finished::of(&mut fpaudit("run s.toml")).assert_refused(&["1 of 2 cases", "--restart"]);

    let (result, pipe) = (std::fs::read(sandbox.path("r.npy")).unwrap(), sandbox.path("pipe.npy"));
    std::thread::spawn(move || std::fs::write(pipe, result));
    let resumed = Finished::of(&mut fpaudit("run s.toml --resume"));
    assert_eq!((resumed.status, cases(&resumed.json()).len()), (0, 2), "{resumed:?}");
    assert_eq!(resumed.json()["cases"][0], saved.json()["cases"][0], "even its timings are kept");
    assert!(journals().is_empty());
}

#[test]
fn a_torn_journal_is_mended_and_one_for_other_files_is_refused() {
    let sandbox = swept("seed = [1, 2, 3]");
    sandbox.save("a.npy", &[1, 8], Format::F32, &[0.1; 8]);
    let command =
        "run s.toml --set 'inputs.a={ file = \"a.npy\" }' --journal j --resume --format json";
    let whole = sandbox.run(command);
    let journal = std::fs::read(sandbox.path("j")).unwrap();
    sandbox.write("j", &journal[..journal.len() - 40]);
    let resumed = sandbox.run(command);
    assert!(resumed.stderr.contains("2 of 3"), "{resumed:?}");
    assert_eq!(untimed(&resumed.stdout), untimed(&whole.stdout));
    assert_eq!(sandbox.run("report j --format json").stdout, resumed.stdout);

    sandbox.save("a.npy", &[1, 8], Format::F32, &[0.2; 8]);
    sandbox.run(command).assert_refused(&["other scenarios, files or flags"]);
    sandbox.run("run s.toml --journal a.npy").assert_refused(&["not a journal"]);
    assert_eq!(sandbox.load("a.npy").len(), 8);
}
