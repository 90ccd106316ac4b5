//! `fpaudit compare` with `--sound`, `--along` and `--logits`.

use fpaudit::number::Format::{F32, F64};
use serde_json::json;

use crate::compare::assert_says;
use crate::support::{Sandbox, variant};

const SOUND: &str = "--sound a.npy --sound b.npy --sound c.npy";

/// 120 steps of eight logistic maps. The rate changes by `change` at step 20.
fn orbits(seed: u32, change: f64) -> Vec<f64> {
    let nudge = |at: u32| 1e-14 * f64::from(seed * seed * (at + 1)).sin();
    let mut all: Vec<f64> = (0..8).map(|at| 0.1 + f64::from(at) / 11.0 + nudge(at)).collect();
    for at in 8..120 * 8 {
        let rate = if at >= 20 * 8 { 3.7 + change } else { 3.7 };
        all.push(rate * all[at - 8] * (1.0 - all[at - 8]));
    }
    all
}

fn runs() -> [(&'static str, Vec<f64>); 6] {
    [
        ("old", 0, 0.0),
        ("a", 1, 0.0),
        ("b", 2, 0.0),
        ("c", 3, 0.0),
        ("fine", 4, 0.0),
        ("new", 0, 1e-6),
    ]
    .map(|(name, seed, change)| (name, orbits(seed, change)))
}

fn chaotic() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, values) in runs() {
        sandbox.save(&format!("{name}.npy"), &[120, 8], F64, &values);
        for (step, state) in values.chunks(8).enumerate().filter(|(step, _)| step % 17 == 0) {
            sandbox.write(&format!("{name}/state{step}.npy"), "");
            sandbox.save(&format!("{name}/state{step}.npy"), &[8], F64, state);
        }
    }
    sandbox
}

#[test]
fn the_verdict_names_the_first_step_that_leaves_the_spread() {
    let sandbox = chaotic();
    let within = ["Rounding only: left stays within the spread of 3 sound runs", "saturated"];
    assert_says(&sandbox, &format!("fine.npy old.npy {SOUND} --along 0"), 0, &within);
    let beyond = ["Left is wrong: it leaves the spread of 3 sound runs at step 20,"];
    assert_says(&sandbox, &format!("new.npy old.npy {SOUND} --along -2"), 1, &beyond);
    let report = sandbox.run(&format!("compare new.npy old.npy {SOUND} --along 0 --format json"));
    let left = variant(&report.json(), "left").clone();
    assert_eq!([&left["verdict"], &left["basis"]], ["wrong", "statistical"]);
    assert_says(&sandbox, "new.npy old.npy --along 0", 1, &["They part at step 20."]);
    let both = format!("fine.npy old.npy {SOUND} --along 0 --atol 1e-9");
    assert_says(&sandbox, &both, 1, &["Rounding only", "differ by more than"]);
}

#[test]
fn runs_that_have_drifted_apart_pass_nothing_by_themselves() {
    let sandbox = chaotic();
    let last = |run: &str| format!("{run}/state119.npy");
    let arguments = ["fine", "old", "a", "b"].map(last);
    let [new, old, a, b] = &arguments;
    let words = ["Undecided", "save earlier steps"];
    assert_says(&sandbox, &format!("{new} {old} --sound {a} --sound {b}"), 1, &words);
    let folders = "old --sound a --sound b --sound c";
    assert_says(&sandbox, &format!("fine {folders}"), 0, &["None of 8", "too far apart to check"]);
    assert_says(&sandbox, &format!("new {folders}"), 1, &["the sound runs is state34."]);
    assert_says(&sandbox, "fine.npy old.npy --sound old.npy", 1, &["Undecided", "give three"]);
}

#[test]
fn printed_runs_may_differ_in_their_last_digit_and_meet_by_column() {
    let sandbox = Sandbox::new();
    for (name, values) in runs() {
        let is_swapped = name == "b";
        let row = |state: &[f64]| match is_swapped {
            true => format!("{:.11},{:.11}\n", state[1], state[0]),
            false => format!("{:.11},{:.11}\n", state[0], state[1]),
        };
        let rows: String = values.chunks(8).map(row).collect();
        let header = if is_swapped { "y,x" } else { "x,y" };
        sandbox.write(&format!("{name}.csv"), format!("{header}\n{rows}"));
    }
    let rest = format!("old.csv {} --along 0", SOUND.replace("npy", "csv"));
    assert_says(&sandbox, &format!("fine.csv {rest}"), 0, &["Rounding only"]);
    assert_says(&sandbox, &format!("new.csv {rest}"), 1, &["at step 20,"]);
}

#[test]
fn sound_runs_and_axes_that_do_not_fit_are_refused() {
    let sandbox = chaotic();
    for (flags, words) in [
        ("--sound new.npy", "cannot be a sound run too"),
        ("--sound a/state0.npy", "a/state0.npy has the shape [8]"),
        ("--sound a.npy --along 2", "no tensor has that axis"),
        ("--along time", "no tensor has that axis"),
        ("--sound a.npy --export json=a.npy", "a.npy"),
    ] {
        sandbox.run(&format!("compare new.npy old.npy {flags}")).assert_refused(&[words]);
    }
}

#[test]
fn the_page_draws_the_steps_and_the_tensors_over_the_band() {
    let sandbox = chaotic();
    for (arguments, mark) in [
        (format!("new.npy old.npy {SOUND} --along 0"), "first: step 20<"),
        ("new old --sound a --sound b --sound c".into(), "first: state34<"),
    ] {
        let page = sandbox.run(&format!("compare {arguments} --format html")).stdout;
        assert!(page.contains(mark) && page.contains("<path class=\"band\""), "{page}");
    }
}

#[test]
fn a_failed_baseline_s_page_opens_with_the_change_and_labels_its_squares() {
    let sandbox = Sandbox::new();
    let scenario = |order: &str| {
        format!(
            "op = 'sum'\ndtype = 'f32'\ninputs.x = {{ shape = [4, 300], random = 'normal' }}\n\
             variants.kernel.order = '{order}'\nsweep.seed = [1, 2]"
        )
    };
    sandbox.write("s.toml", scenario("sequential")).run("run s.toml --export old.json");
    sandbox.write("s.toml", scenario("pairwise"));
    let page = sandbox.run("run s.toml --baseline old.json --format html").stdout;
    let (header, rest) = page.split_once("</header>").unwrap();
    assert!(header.contains("kernel differs from the baseline: its bits changed"), "{header}");
    assert!(rest.contains("</i>kernel: rounding<"), "{rest}");
}

#[test]
fn a_flip_is_within_the_noise_only_at_a_near_tie() {
    let mut old: Vec<f64> = (0..3 * 40).map(|at| f64::from(at).sin()).collect();
    for (row, margin) in [1.0, 1e-3, 0.5].into_iter().enumerate() {
        (old[row * 40 + 3], old[row * 40 + 9]) = (5.0, 5.0 - margin);
        old[row * 40] = f64::NEG_INFINITY;
    }
    let wobble = |(at, x): (usize, &f64)| x + 1e-3 * ((at * at) as f64).sin();
    let mut new: Vec<f64> = old.iter().enumerate().map(wobble).collect();
    (new[49], new[89]) = (5.002, 5.1);
    let sandbox = Sandbox::new();
    sandbox.save("new.npy", &[3, 40], F64, &new).save("old.npy", &[3, 40], F64, &old);
    let words = ["The top choice flips in 2 of 3 rows, in 1 by a margin beyond", "KL divergence"];
    assert_says(&sandbox, "new.npy old.npy --logits", 1, &words);
    let report = sandbox.run("compare new.npy old.npy --logits --format json").json();
    let logits = &report["cases"][0]["pairs"][0]["comparison"]["logits"];
    let flip =
        |at: usize| ["row", "left", "right", "within_noise"].map(|key| &logits["listed"][at][key]);
    assert_eq!(json!([flip(0), flip(1)]), json!([[[2], 9, 3, false], [[1], 9, 3, true]]));
    let share = |row: &[f64], at: usize| row[at].exp() / row.iter().map(|x| x.exp()).sum::<f64>();
    let term = |at| share(&old[80..], at) * (share(&old[80..], at) / share(&new[80..], at)).ln();
    let expected: f64 = (1..40).map(term).sum();
    assert!((logits["max_kl"].as_f64().unwrap() / expected - 1.0).abs() < 1e-12, "{logits}");
    sandbox.save("one.npy", &[], F32, &[1.0]);
    sandbox.run("compare one.npy one.npy --logits").assert_refused(&["--logits has no effect"]);
}
