//! The width of what is printed, and how commands end when they cannot write.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};

use fpaudit::files;
use fpaudit::number::Format;
use fpaudit::tensor::Tensor;

use crate::support::{Finished, Sandbox, assert_fits};
use crate::sweeps::{cases, swept};

const LAYER: &str = "model.language_model.layers.31.self_attn.q_proj.base_layer.weight";

/// Runs the binary with no Python to find.
fn run(sandbox: &Sandbox, arguments: &str) -> Finished {
    Finished::of(sandbox.command(arguments).env("FPAUDIT_PYTHON", "/nonexistent"))
}

#[test]
fn long_names_and_paths_fit_100_columns_and_a_tensor_s_name_stays_whole() {
    let (sandbox, folder) = (Sandbox::new(), "an-experiment-with-a-long-name/".repeat(5));
    std::fs::create_dir_all(sandbox.path(&folder)).unwrap();
    let [left, right] = [("l", 1.0), ("r", 1.5)].map(|(side, scale)| {
        let values: Vec<f64> = (0..16).map(|at| scale * f64::from(at - 7) / 3e5).collect();
        let tensor = Tensor::from_values(&[4, 4], Format::F64, &values);
        let names = [LAYER.into(), LAYER.repeat(3), format!("{LAYER}.{side}")];
        let file = format!("{folder}{side}.safetensors");
        files::write_all(sandbox.path(&file), &names.map(|name| (name, tensor.clone()))).unwrap();
        file
    });
    let (x, y) = (format!("{left}:{LAYER}"), format!("{right}:{LAYER}"));
    for (arguments, status) in [
        (format!("compare {left} {right} --reference {left} --atol 1e-9"), 1),
        (format!("compare {left} {x}"), 2),
        (format!("inspect {left}"), 0),
        (format!("inspect {left}:{LAYER}s"), 2),
        (format!("judge cast {x} -r {x} -r {y} -r {x}.l --trace 0,0"), 1),
        (format!("judge {LAYER} {x} -r {y} --dtype {LAYER}"), 2),
    ] {
        for verbose in ["", "--verbose"] {
            let finished = sandbox.run(&format!("{arguments} {verbose}"));
            assert_eq!(finished.status, status, "{finished:?}");
            let text = finished.stdout + &finished.stderr;
            assert_fits(&text);
            assert!(text.contains(LAYER), "{text}");
        }
    }
    for arguments in ["devices".into(), "list".into(), format!("new {folder}s.toml")] {
        let finished = run(&sandbox, &arguments);
        assert_eq!(finished.status, 0, "{finished:?}");
        assert_fits(&(finished.stdout + &finished.stderr));
    }
}

#[test]
fn a_wide_sweep_fits_and_the_command_that_it_prints_can_be_pasted() {
    let orders = r#"["blocks(4, inner=lanes(2, tail=first), combine=pairwise)", "pairwise"]"#;
    let title = "it's $(a) long title ".repeat(3);
    let sandbox = swept(&format!("variants.plain.order = {orders}\ntitle = [\"{title}\"]"));
    let variants = (0..12).map(|at| format!(" --set 'variants.another-variant-{at}={{}}'"));
    let flags = variants.collect::<String>() + " --fail-on rounding";
    assert_fits(&sandbox.run(&format!("run s.toml {flags} --verbose")).stdout);
    let printed = sandbox.run(&format!("run s.toml {flags} --export all.json")).stdout;
    assert_fits(&printed);

    let lines = printed.split_once("Rerun:").unwrap().1.split_inclusive('\n');
    let broken = lines.clone().take_while(|line| line.ends_with("\\\n")).count();
    let pasted: String = lines.take(broken + 1).collect();
    let alone = sandbox.shell(&format!("{} --format json", pasted.trim_end())).json();
    let all = sandbox.run("report all.json --format json").json();
    assert!(broken > 2 && cases(&alone).len() == 1, "{pasted}");
    assert_eq!(alone["cases"][0]["name"], all["sweeps"][0]["smallest_failing"]);
}

/// What the binary prints to a terminal of this many columns.
fn on_terminal(command: &mut Command, columns: u16) -> String {
    let size = libc::winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are to live values or may be null, and each new descriptor gets one owner.
    let [mut ours, theirs] = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), &size), 0);
        [ours, theirs].map(|descriptor| File::from_raw_fd(descriptor))
    };
    let mut child = command.env("TERM", "xterm").stdout(theirs).spawn().unwrap();
    command.stdout(Stdio::null());
    let mut printed = Vec::new();
    // A terminal that nothing writes to any more gives an error, not an end.
    let _ = ours.read_to_end(&mut printed);
    child.wait().unwrap();
    String::from_utf8(printed).unwrap().replace('\r', "")
}

#[test]
fn a_terminal_gets_its_own_width_and_colours_but_an_export_does_not() {
    let sandbox = Sandbox::new();
    let terms: Vec<f64> = (1..=40).map(f64::from).collect();
    sandbox.save("x.npy", &[40], Format::F32, &terms).save("good.npy", &[], Format::F32, &[820.0]);
    sandbox.save("bad.npy", &[], Format::F32, &[780.0]);
    let judge = "judge sum x.npy -r good.npy -r bad.npy --export r.txt";
    let piped = sandbox.run(judge).stdout;
    let coloured = on_terminal(sandbox.command(judge).env_remove("NO_COLOR"), 100);
    let (green, red, plain) = ("\x1b[32m", "\x1b[31m", "\x1b[0m");
    for marked in
        [format!("{green}exact{plain}"), format!("{red}wrong{plain}"), format!("{red}Failed")]
    {
        assert!(coloured.contains(&marked), "{coloured}");
    }
    assert_eq!([green, red, plain].iter().fold(coloured, |text, it| text.replace(it, "")), piped);
    assert_eq!(std::fs::read_to_string(sandbox.path("r.txt")).unwrap(), piped);

    for (columns, longest) in [(60, 50..=60), (200, 101..=200)] {
        let mut command = sandbox.command("run associativity nan-topk --verbose --export r.txt");
        let printed = on_terminal(command.env("NO_COLOR", "1"), columns);
        let widths = printed.lines().map(|line| line.chars().count());
        assert!(longest.contains(&widths.max().unwrap()) && !printed.contains('\x1b'), "{printed}");
        assert_fits(&std::fs::read_to_string(sandbox.path("r.txt")).unwrap());
    }
}

/// A folder with what [`PRINTERS`] need.
fn with_files() -> Sandbox {
    let sandbox = swept("seed = [1, 2]");
    sandbox.save("x.npy", &[600], Format::F32, &[0.5; 600]).run("run s.toml --export r.json");
    sandbox
}

/// Every way to write to standard output.
const PRINTERS: &[&str] = &[
    "--help",
    "--version",
    "judge --help",
    "run s.toml --restart",
    "judge cast x.npy -r x.npy",
    "compare x.npy x.npy",
    "reveal sum --backend cpu --shape 4",
    "invariance sum --backend cpu --shape 4",
    "inspect 1",
    "report r.json --format json",
    "report r.json --format markdown",
    "report r.json --format junit",
    "report r.json --format html",
    "report r.json --format csv",
    "devices",
    "list",
    "new",
    "schema report",
    "completions bash",
];

#[test]
fn a_closed_pipe_is_no_error_and_a_full_device_is_one() {
    let sandbox = with_files();
    for arguments in PRINTERS {
        let mut command = sandbox.command(arguments);
        command.env("FPAUDIT_PYTHON", "/nonexistent");
        let (_, closed) = std::io::pipe().unwrap();
        let finished = Finished::of(command.stdout(closed));
        assert_eq!((finished.status, &*finished.stderr), (0, ""), "{arguments}");
        let full = || File::options().write(true).open("/dev/full").unwrap();
        Finished::of(command.stdout(full())).assert_refused(&["standard output", "No space"]);
        assert_eq!(Finished::of(command.stdout(full()).stderr(full())).status, 2, "{arguments}");
    }
}

#[test]
fn a_file_that_cannot_be_finished_leaves_the_old_one_and_no_draft() {
    let sandbox = with_files();
    let scenario = std::fs::read_to_string(sandbox.path("s.toml")).unwrap();
    sandbox.write("s.toml", scenario.split("[sweep]").next().unwrap());
    let exports =
        ["json", "xml", "md", "html", "csv", "txt"].map(|it| ("report r.json --export", it));
    let tensors = ["npy", "npz", "safetensors"].map(|it| ("exact cast x.npy -o", it));
    let writers = exports.iter().chain(&tensors);
    let mut writers: Vec<_> = writers
        .map(|(start, end)| (format!("{start} out/s/x.{end}"), format!("x.{end}")))
        .collect();
    writers.push(("run s.toml --save out".into(), "a.npy".into()));
    writers.push(("new out/s/new.toml".into(), "other".into()));
    for (arguments, name) in writers {
        let path = format!("out/s/{name}");
        sandbox.write(&path, "good");
        sandbox.shell(&format!("ulimit -f 0; fpaudit {arguments}")).assert_refused(&["too large"]);
        assert_eq!(sandbox.path("out/s").read_dir().unwrap().count(), 1, "{arguments}");
        assert_eq!(std::fs::read_to_string(sandbox.path(&path)).unwrap(), "good");
        std::fs::remove_file(sandbox.path(&path)).unwrap();
    }
}

#[test]
fn a_run_outlives_a_journal_that_fills_the_disk() {
    let sandbox = with_files();
    for (blocks, flags) in [(0, ""), (1, ""), (1, "--journal j")] {
        let finished = sandbox.shell(&format!("ulimit -f {blocks}; fpaudit run s.toml {flags}"));
        assert!(finished.status == 0 && finished.stderr.contains("no journal"), "{finished:?}");
    }
    assert!(sandbox.run("run s.toml --journal j --resume").stdout.contains("Passed: 2 cases"));
}
