//! Limits, `--fail-on` and baselines.

use fpaudit::number::Format;

use crate::support::{Finished, Sandbox, unwrapped};
use crate::sweeps::swept;

/// In f32, 2^24 + 1 + 1 is 2^24 from the left, one ULP of 2 too low, and exact from the right.
const SUM: &str = r#"
op = "sum"
dtype = "f32"
inputs.x.values = [16777216, 1, 1]
variants.forward = {}
variants.backward.order = "reversed"
variants.wide.accumulate = "f64"
"#;

#[track_caller]
fn assert_ends(finished: Finished, status: i32, words: &str) {
    let text = unwrapped(&finished.stdout);
    assert!(finished.status == status && text.contains(words), "{finished:?}");
}

#[test]
fn each_limit_passes_at_the_error_and_fails_just_under_it() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", SUM);
    for (key, error) in
        [("max_abs", 2.0), ("sum_abs", 2.0), ("rms", 2.0), ("max_ulp", 1.0), ("max_rel", 1.2e-7)]
    {
        let run = |limit: f64| sandbox.run(&format!("run s.toml --set limits.{key}={limit}"));
        assert_ends(run(error), 0, "Passed");
        assert_ends(run(error * 0.99), 1, &format!("forward breaks its limits: {key} is"));
    }
    let run = |flags: &str| sandbox.run(&format!("run s.toml --set limits.identical=true {flags}"));
    assert_ends(run(""), 1, "1 of 1 element not correctly rounded");
    assert_ends(run("--set variants.forward.limits.identical=false"), 0, "Passed");
    run("--set limits.max_abs=-1").assert_refused(&["zero or above"]);
    run("--set limits.max_ulps=1").assert_refused(&["did you mean `max_ulp`"]);
}

#[test]
fn pairs_are_held_to_their_own_limits() {
    let sandbox = Sandbox::new();
    let run =
        |pair: &str| sandbox.write("s.toml", format!("{SUM}[[pairs]]\n{pair}")).run("run s.toml");
    assert_ends(run("between = ['wide', 'backward']\nlimits.identical = true"), 0, "Passed");
    assert_ends(
        run("between = ['wide', 'forward']\nlimits.identical = true"),
        1,
        "not bit-identical",
    );
    assert_ends(run("limits.max_ulp = 1"), 0, "Passed");
    assert_ends(run("limits.max_ulp = 0"), 1, "forward and backward break their limits");
    run("between = ['wide', 'forwad']\nlimits.rms = 1")
        .assert_refused(&["s.toml:9", "mean `forward`"]);
    run("between = ['wide', 'wide']\nlimits.rms = 1").assert_refused(&["two different variants"]);
    run("limits = {}").assert_refused(&["no limit"]);
}

#[test]
fn a_nan_breaks_any_limit_and_the_sign_of_zero_breaks_identity() {
    let sandbox = Sandbox::new();
    sandbox.save("r.npy", &[2], Format::F64, &[-0.0, 3.0]).save(
        "nan.npy",
        &[2],
        Format::F64,
        &[0.0, f64::NAN],
    );
    sandbox.write(
        "s.toml",
        r#"op = "add"
        inputs = { a.values = [1, 2], b.values = [-1, 1] }
        variants = { plain = {}, theirs = { backend = "file", file = "r.npy" } }
        pairs = [{ limits.max_abs = 1e9 }]"#,
    );
    assert_ends(sandbox.run("run s.toml"), 0, "Passed");
    assert_ends(
        sandbox.run("run s.toml --set pairs.0.limits.identical=true"),
        1,
        "not bit-identical",
    );
    let flags = "--set variants.theirs.file=nan.npy --set variants.theirs.expect=wrong";
    assert_ends(sandbox.run(&format!("run s.toml {flags}")), 1, "with a NaN or an infinity");
}

#[test]
fn fail_on_moves_the_bar_but_not_what_a_variant_expects() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", SUM);
    assert_ends(sandbox.run("run s.toml --fail-on convention"), 0, "Passed");
    assert_ends(sandbox.run("run s.toml --fail-on rounding"), 1, "refuses forward (rounding)");
    assert_ends(
        sandbox.run("run s.toml --fail-on rounding --set variants.forward.expect=rounding"),
        0,
        "Passed",
    );
    assert_ends(sandbox.run("run s.toml --fail-on difference"), 1, "forward and backward differ");
    assert_ends(sandbox.run("run vanishing-values --fail-on convention"), 1, "(convention)");

    let absent = "--set 'variants.theirs={ backend = \"numpy\", optional = true }'";
    let run = |flags: &str| {
        let mut command = sandbox.command(&format!("run s.toml {absent} {flags}"));
        Finished::of(command.env("FPAUDIT_PYTHON", sandbox.path("no-python")))
    };
    assert_ends(run(""), 0, "1 optional variant skipped");
    assert_ends(run("--fail-on skipped"), 1, "theirs (skipped)");

    // A saved report can be judged again, more mildly too.
    assert_eq!(sandbox.run("run s.toml --fail-on rounding --export r.json").status, 1);
    assert_eq!(sandbox.run("report r.json").status, 1);
    assert_eq!(sandbox.run("report r.json --fail-on wrong").status, 0);
}

#[test]
fn a_baseline_fails_on_changed_bits_unless_they_are_accepted_as_no_worse() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", SUM).run("run s.toml --export old.json");
    let run = |flags: &str| {
        let mut command = sandbox.command(&format!("run s.toml --baseline old.json {flags}"));
        Finished::of(command.env("MKL_CBWR", "AVX2"))
    };
    assert_ends(run("--time 2"), 0, "MKL_CBWR was not set, and is now AVX2");
    let (better, worse) =
        ("--set variants.forward.order=reversed", "--set variants.wide.accumulate=f32");
    assert_ends(
        run(better),
        1,
        "forward differs from the baseline: its bits changed (rms error 2 to 0",
    );
    assert_ends(run(&format!("{better} --accept-no-worse")), 0, "Accepted: forward");
    assert_ends(
        run(&format!("{worse} --accept-no-worse")),
        1,
        "verdict was exact, and is now rounding",
    );
    assert_ends(run(&format!("{worse} --set variants.wide.deterministic=false")), 0, "no change");
    assert_ends(run("--set 'variants={ forward = {} }' --accept-no-worse"), 1, "wide is gone");
    sandbox.run("run s.toml --baseline none.json").assert_refused(&["--baseline", "none.json"]);
}

#[test]
fn a_release_that_changes_its_nan_convention_is_caught_even_where_bits_may_vary() {
    let sandbox = Sandbox::new();
    let run = |flags: &str| {
        sandbox.run(&format!("run nan-topk --set 'variants.*.deterministic=false' {flags}"))
    };
    assert_eq!(run("--export old.json").status, 0);
    let changed =
        run("--baseline old.json --set variants.nan-largest.nan=smallest --accept-no-worse");
    assert_ends(changed, 1, "nan-largest differs from the baseline: its verdict was exact");
    let changed =
        run("--baseline old.json --set variants.last-of-equals.nan=smallest --accept-no-worse");
    assert_ends(changed, 1, "last-of-equals differs from the baseline: its convention was");
}

#[test]
fn cases_added_or_gone_fail_but_not_those_that_a_filter_or_a_shard_leaves_out() {
    let sandbox = swept("seed = [1, 2, 3]");
    sandbox.run("run s.toml --export old.json");
    let run = |flags: &str| sandbox.run(&format!("run s.toml --baseline old.json {flags}"));
    for flags in ["--filter seed=2", "--set seed=2", "--shard 1/2", "--shard 5/5"] {
        assert_ends(run(flags), 0, "no change");
    }
    let (fewer, more) = ("--set 'sweep.seed=[1, 2]'", "--set 'sweep.seed=[1, 2, 3, 4]'");
    assert_ends(run(fewer), 1, "Gone since the baseline: s[seed=3]. Failed: 1 case gone");
    assert_ends(run(&format!("{fewer} --shard 2/2")), 1, "Gone since the baseline: s[seed=3].");
    assert_ends(run(&format!("{fewer} --format junit")), 1, "failures=\"1\"");
    assert_ends(run(more), 1, "Added since the baseline: s[seed=4]");
    assert_ends(run(&format!("{more} --accept-no-worse")), 0, "Added since the baseline");
}
