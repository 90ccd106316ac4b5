//! The manual's examples and the help text.

use std::path::{Path, PathBuf};

use crate::support::Sandbox;

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain([root.join("README.md")])
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// The fenced blocks of a page that are in this language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn every_whole_scenario_in_the_manual_is_valid() {
    let mut seen = 0;
    for (path, page) in pages() {
        let is_whole = |block: &&str| {
            block.lines().any(|line| line.starts_with("op = "))
                && block.contains("[variants")
                && !block.contains("file = ")
        };
        for block in blocks(&page, "toml").filter(is_whole) {
            let scenario = fpaudit::scenario::Scenario::parse(
                "example",
                path.to_str().unwrap(),
                Path::new(""),
                block,
            );
            if let Err(error) = scenario.and_then(|scenario| scenario.cases()) {
                panic!("{error}");
            }
            seen += 1;
        }
    }
    assert!(seen > 0);
}

#[test]
fn the_readme_shows_what_its_first_example_prints() {
    let readme = include_str!("../../README.md");
    let (command, shown) = blocks(readme, "console").next().unwrap().split_once('\n').unwrap();
    let printed = Sandbox::new().run(command.strip_prefix("$ fpaudit ").unwrap()).stdout;
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for excerpt in shown.split("...") {
        assert!(words(&printed).contains(&words(excerpt)), "{excerpt}\nis not in\n{printed}");
    }
}

#[test]
fn every_command_in_the_manual_has_only_flags_that_exist() {
    let sandbox = Sandbox::new();
    for (path, page) in pages() {
        let lines = ["sh", "console"]
            .into_iter()
            .flat_map(|language| blocks(&page, language))
            .flat_map(str::lines);
        for line in lines.filter_map(|line| line.trim_start_matches("$ ").strip_prefix("fpaudit "))
        {
            let words: Vec<&str> =
                line.split(['|', '#']).next().unwrap().split_whitespace().collect();
            let help = sandbox.run(&format!("{} --help", words[0])).stdout;
            for flag in words.iter().filter(|word| word.starts_with("--")) {
                assert!(
                    help.contains(flag.split('=').next().unwrap()),
                    "{}: {line}",
                    path.display()
                );
            }
        }
    }
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let sandbox = Sandbox::new();
    for command in
        "run judge compare exact reveal inspect report devices list new schema completions"
            .split(' ')
    {
        assert!(sandbox.run(&format!("{command} --help")).stdout.contains("Example"), "{command}");
    }
}
