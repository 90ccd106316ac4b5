//! Runs the examples of the manual and of the help.
//!
//! A command may name any files: those that it reads are made up for it, and it must then pass.
//! It must print what a `console` block shows after it, where `...` stands for anything.
//!
//! In a guide, the `console` blocks run one after another on real files: those in docs/examples, and
//! each `toml` block that opens with its name in a comment. One that shows `Failed` must exit with 1.

mod files;
mod pages;

use std::path::Path;

use fpaudit::scenario::{Scenario, Sweep};

use crate::support::{Sandbox, assert_fits, unwrapped};

use pages::{Example, GUIDES, Needs, blocks, examples_in, manual};

/// The help of the program and of each command, by name.
fn help() -> Vec<(String, String)> {
    let sandbox = Sandbox::new();
    let overview = sandbox.run("--help").stdout;
    let listed = overview.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = listed.lines().filter_map(|line| line[2..].split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name)).chain([""]);
    names.map(|name| (name.into(), sandbox.run(&format!("{name} --help")).stdout)).collect()
}

fn examples_that_need(needs: Needs) -> Vec<Example> {
    let help = help().into_iter().map(|(name, text)| (format!("{name} --help"), text));
    let all = manual().into_iter().chain(help).flat_map(|(name, page)| examples_in(&name, &page));
    all.filter(|example| example.needs() == needs).collect()
}

/// Asserts that the excerpts between the dots of `shown` are in `printed`, in order.
#[track_caller]
fn assert_shows(shown: &str, printed: &str) {
    let printed = unwrapped(printed);
    shown.split("...").map(unwrapped).fold(&*printed, |rest, excerpt| {
        rest.split_once(&excerpt).unwrap_or_else(|| panic!("{excerpt}\nis not in\n{printed}")).1
    });
}

/// Runs an example on made-up files, and gives what it printed.
fn run(example: &Example, python: &str) -> String {
    let sandbox = files::made_for(&example.script);
    let finished = sandbox.shell(&format!("export FPAUDIT_PYTHON={python}\n{}", example.script));
    // A real library may well change with the batch size.
    let varies = example.needs() == Needs::Python && finished.stdout.contains(" changes with ");
    let expected = i32::from(varies);
    assert_eq!(finished.status, expected, "{example:?}\n{}{}", finished.stdout, finished.stderr);
    finished.stdout
}

#[test]
fn every_command_has_an_example_and_its_help_fits_100_columns() {
    let (help, sandbox) = (help(), Sandbox::new());
    assert!(help.len() > 13, "{help:?}");
    for (name, text) in help {
        let is_own = |example: &Example| example.script.contains(&format!("fpaudit {name}"));
        assert!(examples_in("help", &text).iter().any(is_own), "{text}");
        assert_fits(&text);
        assert_fits(&sandbox.run(&format!("{name} -h")).stdout);
    }
}

#[test]
fn the_examples_pass_and_print_what_is_shown() {
    let examples = examples_that_need(Needs::Nothing);
    assert!(examples.len() > 30);
    for example in examples {
        assert_shows(&example.shown, &run(&example, "/nonexistent"));
    }
}

#[test]
fn the_guides_run_on_real_files_and_print_what_is_shown() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples");
    for (name, page) in manual().iter().filter(|(name, _)| GUIDES.contains(&name.as_str())) {
        let sandbox = Sandbox::new();
        sandbox.shell(&format!("mkdir docs && cp -r '{examples}' docs"));
        for (_, text) in blocks(page).into_iter().filter(|(language, _)| *language == "toml") {
            if let Some(file) = text.lines().next().and_then(|line| line.strip_prefix("# ")) {
                sandbox.write(file, text);
            }
        }
        let mut steps = examples_in(name, page);
        steps.retain(|example| example.needs() == Needs::Guide);
        assert!(!steps.is_empty(), "{name}");
        for step in steps {
            let finished = sandbox.shell(&step.script);
            assert_eq!(finished.status, i32::from(step.shown.contains("Failed")), "{finished:?}");
            assert_shows(&step.shown, &finished.stdout);
        }
    }
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    for (name, page) in manual() {
        let folder = root.join(if name == "README.md" { "" } else { "docs" });
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let path = folder.join(if file.is_empty() { name.as_str() } else { file });
            assert!(path.exists(), "{name}: {link}");
            if !fragment.is_empty() {
                let text = std::fs::read_to_string(path).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|line| anchor(line) == fragment), "{name}: {link}");
            }
        }
    }
}

#[test]
fn commands_that_cannot_be_run_here_have_only_flags_that_exist() {
    let sandbox = Sandbox::new();
    let examples = [Needs::Python, Needs::Guide, Needs::More].map(examples_that_need);
    for example in examples.iter().inspect(|some| assert!(!some.is_empty())).flatten() {
        let mut words = example.script.split("fpaudit ").nth(1).unwrap().split_whitespace();
        let command = words.clone().next().filter(|word| !word.starts_with('-')).unwrap_or("");
        let help = sandbox.run(&format!("{} --help", command.trim_end_matches('\'')));
        assert_eq!(help.status, 0, "{example:?}");
        let lacks = |word: &&str| !help.stdout.contains(word.split(['=', '\'']).next().unwrap());
        assert_eq!(words.find(|word| word.starts_with("--") && lacks(word)), None, "{example:?}");
    }
}

#[test]
#[ignore = "needs Python"]
fn the_examples_that_use_python_pass() {
    for example in examples_that_need(Needs::Python) {
        run(&example, "$FPAUDIT_PYTHON");
    }
}

#[test]
fn whole_scenarios_are_valid_and_print_the_text_that_follows_them() {
    let mut run = 0;
    for (name, page) in manual() {
        let blocks = blocks(&page);
        for (position, (language, text)) in blocks.iter().enumerate() {
            let has = |start: &str| text.lines().any(|line| line.starts_with(start));
            if *language != "toml" || !has("op = ") || !has("[variants") || text.contains("file = ")
            {
                continue;
            }
            let scenario = Scenario::parse("s", &name, Path::new(""), text);
            let sweep = scenario.and_then(|scenario| Sweep::new(scenario, &[])).unwrap();
            (0..sweep.count()).for_each(|index| _ = sweep.case(index).unwrap());
            if let Some(("text", shown)) = blocks.get(position + 1) {
                assert_shows(shown, &Sandbox::new().write("s.toml", text).run("run s.toml").stdout);
                run += 1;
            }
        }
    }
    assert!(run > 0);
}
