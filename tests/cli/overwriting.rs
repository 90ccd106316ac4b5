//! No output destroys an input, a baseline, a journal or another output.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use fpaudit::audit::{Request, RunPlan, Settings};
use fpaudit::number::Format;
use fpaudit::scenario::Scenario;

use crate::support::{Finished, Sandbox};
use crate::sweeps::swept;

const SCENARIO: &str = r#"op = "add"
inputs = { a.file = "../data/s/a.npy", b.file = "../pair.npz:tensor" }
variants = { plain = {}, theirs = { file = "../c.csv" } }
"#;

/// A folder of inputs of every kind.
fn with_inputs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("data/s/notes", "").write("c.csv", "2\n4\n").write("in/s.toml", SCENARIO);
    for name in ["data/s/a.npy", "pair.npz", "top.indices.npy", "data/swept.npy"] {
        sandbox.save(name, &[2], Format::F32, &[1.0, 2.0]);
    }
    let links = "mkdir linked; ln -s ../c.csv linked/c.csv; ln -s . linked/again";
    assert_eq!(sandbox.shell(&format!("{links}; fpaudit run in --export r.json")).status, 0);
    sandbox
}

/// Asserts that a script is refused, and changes or adds no file.
#[track_caller]
fn assert_spares_all(sandbox: &Sandbox, script: &str) {
    let files = || sandbox.shell("find . -type f -exec cksum {} + | sort").stdout;
    let before = files();
    let finished = sandbox.shell(script);
    assert!(finished.stdout.is_empty() && finished.status == 2, "{script}: {finished:?}");
    finished.assert_refused(&["would overwrite"]);
    assert_eq!(files(), before, "{script}");
}

#[test]
fn every_command_refuses_to_write_to_any_of_its_inputs() {
    let sandbox = with_inputs();
    for arguments in [
        "judge add pair.npz pair.npz -r c.csv --export c.csv",
        "judge add a=c.csv b=pair.npz -r pair.npz --export c.csv",
        "judge cast pair.npz:tensor -r c.csv --export json=pair.npz",
        "judge cast data:s/a -r c.csv --export json=data/s/a.npy",
        "judge cast - -r pair.npz --export c.csv < c.csv",
        "judge cast c.csv -r pair.npz --export json=/dev/stdout >> c.csv",
        "exact cast pair.npz:tensor -o pair.npz",
        "exact topk top.indices.npy --k 1 -o top.npy",
        "compare pair.npz pair.npz --reference c.csv --export c.csv",
        "compare data data --export json=data/s/notes",
        "compare linked linked --export c.csv",
        "run in --export json=in/s.toml",
        "run in --export c.csv",
        "run in --export json=pair.npz",
        "run in --journal c.csv",
        "run in --save data",
        "run in --save new/../data",
        "run in --set 'sweep.inputs.a.file=[\"../data/swept.npy\"]' --export json=data/swept.npy",
        "run in --allow-exec --set 'variants.plain.command=[\"cat\", \"../r.json\"]' --export r.json",
        "run in --baseline r.json --export html=r.json",
        "run in --baseline r.json --journal r.json",
        "invariance in/s.toml --export c.csv",
        "reveal sum --backend blas --shape 4 --set library=./r.json --export r.json",
        "report r.json --export r.json",
        "report r.json --baseline r.json --export r.json",
    ] {
        assert_spares_all(&sandbox, &format!("fpaudit {arguments}"));
    }
}

#[test]
fn an_input_is_known_by_any_link_or_spelling() {
    let sandbox = with_inputs();
    let links = "ln c.csv hard.csv; ln -s c.csv soft.csv; ln -s data/s deep; \
                 mkdir -p out/s; ln -s ../../pair.npz out/s/plain.exact.npy";
    assert_eq!(sandbox.shell(links).status, 0);
    let spellings = ["./c.csv", "$PWD/c.csv", "deep/../../c.csv", "hard.csv", "soft.csv"];
    for spelling in spellings {
        assert_spares_all(&sandbox, &format!("fpaudit compare c.csv pair.npz --export {spelling}"));
        assert_spares_all(&sandbox, &format!("fpaudit compare {spelling} pair.npz --export c.csv"));
    }
    assert_spares_all(&sandbox, "fpaudit run in --save out");
}

#[test]
fn two_outputs_may_not_be_one_file() {
    let sandbox = with_inputs();
    assert_eq!(sandbox.shell("ln -s new.json link.md; mkdir -p out/s").status, 0);
    for flags in [
        "--export new.json --export html=in/../new.json",
        "--export new.json --export link.md",
        "--export r.json --export md=r.json",
        "--export new.json --journal new.json",
        "--journal new --save new",
        "--journal out/s/exact.npy --save out",
    ] {
        assert_spares_all(&sandbox, &format!("fpaudit run in {flags}"));
    }
}

#[test]
fn files_beside_the_inputs_and_streams_are_written_again_and_again() {
    let sandbox = with_inputs();
    let flags = "--export in/r.json --export json=/dev/null --export md=/dev/null --journal data/j \
                 --export md=/dev/stdout --export csv=/dev/stdout --save data > log";
    fs::rename(sandbox.path("data/s/a.npy"), sandbox.path("data/s/mine.npy")).unwrap();
    for _ in 0..2 {
        let script = format!("fpaudit run in --set inputs.a.file=../data/s/mine.npy {flags}");
        let finished = sandbox.shell(&script);
        assert_eq!((finished.status, &*finished.stderr), (0, ""));
    }
    assert_eq!(*sandbox.load("data/s/plain.npy").to_f64(), [2.0, 4.0]);
}

#[test]
fn a_caller_of_the_library_cannot_save_over_an_input_either() {
    let sandbox = with_inputs();
    let scenarios = Scenario::find(sandbox.path("in").to_str().unwrap()).unwrap();
    let settings = Settings { save: Some(sandbox.path("data")), ..Settings::default() };
    let refusal =
        RunPlan::new(scenarios, Request { settings, ..Request::default() }).err().unwrap();
    assert!(refusal.message.contains("would overwrite the input"), "{refusal}");
}

#[test]
fn a_baseline_is_replaced_only_by_a_run_that_passes_and_covers_it() {
    let sandbox = swept("seed = [1, 2]");
    sandbox.run("run s.toml --export base.json");
    let baseline = || fs::read_to_string(sandbox.path("base.json")).unwrap();
    let renew = |flags: &str| {
        sandbox.run(&format!("run s.toml --baseline base.json --export ./base.json {flags}"))
    };
    let before = baseline();
    for (flags, status, why) in [
        ("--set dtype=f16 --export other.json", 1, "did not pass"),
        ("--set dtype=f16", 1, "did not pass"),
        ("--filter seed=1", 0, "left out 1 case"),
        ("--shard 1/2", 0, "left out 1 case"),
        ("--set seed=2", 0, "left out 1 case"),
    ] {
        let finished = renew(flags);
        assert!(finished.status == status && finished.stderr.contains(why), "{finished:?}");
        assert_eq!(baseline(), before, "{flags}");
    }
    assert_eq!(sandbox.run("report other.json").status, 1, "other exports are still written");
    let grown = renew("--set 'sweep.seed=[1, 2, 3]' --accept-no-worse");
    assert_eq!((grown.status, &*grown.stderr), (0, ""));
    assert!(baseline().contains("s[seed=3]"));
}

#[test]
fn the_cases_of_an_interrupted_run_are_discarded_only_on_request() {
    let sandbox = swept("seed = [1, 2, 3]");
    let journal = || fs::read_to_string(sandbox.path("j")).unwrap();
    for _ in 0..2 {
        assert_eq!(sandbox.run("run s.toml --journal j").status, 0, "a whole one is replaced");
    }
    let cut: String = journal().split_inclusive('\n').take(3).collect();
    sandbox.write("j", &cut);
    for flags in ["", "--set dtype=f16"] {
        let again = sandbox.run(&format!("run s.toml --journal j {flags}"));
        again.assert_refused(&["2 of 3 cases", "--resume", "--restart"]);
        assert_eq!(journal(), cut);
    }
    assert_eq!(sandbox.run("run s.toml --journal j --restart").status, 0);
    assert_eq!(journal().lines().count(), 4);

    sandbox.run("run s.toml --export json=/dev/full").assert_refused(&["No space"]);
    sandbox.run("run s.toml").assert_refused(&["3 of 3 cases"]);
    assert_eq!(sandbox.run("run s.toml --resume").status, 0);
    assert_eq!(sandbox.run("run s.toml").status, 0);
}

/// Runs a command that maps `x.npy` and then waits for `pipe`, and calls `meanwhile` as it waits.
fn while_mapped(arguments: &str, meanwhile: impl FnOnce(&Sandbox, &File)) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[50_000], Format::F32, &[1.0; 50_000]).shell("mkfifo pipe");
    let mut command = sandbox.command(arguments);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = File::create(sandbox.path("pipe")).unwrap();
    meanwhile(&sandbox, &File::options().write(true).open(sandbox.path("x.npy")).unwrap());
    pipe.write_all("1\n".repeat(50_000).as_bytes()).unwrap();
    drop(pipe);
    let finished = Finished::from(child.wait_with_output().unwrap());
    assert_eq!(sandbox.path("y.npy").exists(), finished.status == 0 && arguments.contains("y.npy"));
    finished
}

#[test]
fn a_file_that_is_cut_short_or_rewritten_while_it_is_mapped_is_an_error() {
    for arguments in ["exact add x.npy pipe -o y.npy", "judge cast x.npy -r pipe"] {
        while_mapped(arguments, |_, file| file.set_len(200).unwrap())
            .assert_refused(&["x.npy", "cut short"]);
        // Within its last page, what is cut off reads as zeros.
        let shorten = |_: &Sandbox, file: &File| {
            file.set_len(file.metadata().unwrap().len() - 4).unwrap();
        };
        while_mapped(arguments, shorten).assert_refused(&["x.npy", "changed while"]);
        let replace =
            |sandbox: &Sandbox, _: &File| _ = sandbox.save("x.npy", &[], Format::F32, &[0.0]);
        assert_eq!(while_mapped(arguments, replace).status, 0, "renaming harms no reader");
    }
}
