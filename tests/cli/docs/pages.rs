//! Finds the commands in a page of the manual or of the help.

use std::path::Path;

/// The pages whose `console` blocks read real files, and need no Python to make them.
pub const GUIDES: [&str; 3] = ["README.md", "gate-ci.md", "study-a-gpu.md"];

/// Those whose files are made in Python. The Python package's tests run them.
const PYTHON_GUIDES: [&str; 3] = ["check-a-kernel.md", "compare-runs.md", "walkthrough.md"];

/// One command.
#[derive(Debug)]
pub struct Example {
    pub page: String,
    /// The command, after the assignments that came before it in its block.
    pub script: String,
    /// What it is shown to print, if anything.
    pub shown: String,
    /// Whether it is only a mention in a sentence, or part of a job for a cluster.
    is_partial: bool,
}

/// What it takes to run an example.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Needs {
    Nothing,
    Python,
    /// The files that the earlier steps of its guide write.
    Guide,
    /// A GPU, a cluster, a script to watch, or values for its placeholders.
    More,
}

impl Example {
    pub fn needs(&self) -> Needs {
        let has = |words: &[&str]| words.iter().any(|word| self.script.contains(word));
        let libraries =
            ["numpy", "scipy", "torch", "jax", "library-", "convention-", "--allow-exec"];
        let is_in_guide = GUIDES.iter().chain(&PYTHON_GUIDES).any(|page| *page == self.page);
        match () {
            () if self.is_partial
                || has(&["--check", "cuda", "cublas", "cusparse", "fpaudit watch", ".rank"]) =>
            {
                Needs::More
            }
            () if is_in_guide && !self.shown.is_empty() => Needs::Guide,
            () if has(&libraries) => Needs::Python,
            () => Needs::Nothing,
        }
    }
}

/// The README and the pages under docs/, by name.
pub fn manual() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let paths = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.chain([root.join("README.md")]);
    let read = |path: std::path::PathBuf| {
        let name = path.file_name()?.to_str()?;
        name.ends_with(".md").then(|| (name.into(), std::fs::read_to_string(&path).unwrap()))
    };
    paths.filter_map(read).collect()
}

/// The language and the text of each fenced block.
pub fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect()
}

/// The commands in fenced blocks, on indented lines, and in code spans.
pub fn examples_in(name: &str, page: &str) -> Vec<Example> {
    let example = |script: &str, is_partial| Example {
        page: name.into(),
        script: script.into(),
        shown: String::new(),
        is_partial,
    };
    let is_command = |text: &&str| text.starts_with("fpaudit ") || text.contains("<(fpaudit ");
    let mut examples = Vec::new();
    for (language, text) in blocks(&page.replace("\\\n", "")) {
        let is_job =
            language == "yaml" || ["sbatch", "parallel"].iter().any(|it| text.contains(it));
        if language == "console" {
            let mut assignments = String::new();
            for step in format!("\n{text}").split("\n$ ").skip(1) {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                if is_command(&command) {
                    let script = format!("{assignments}{command}");
                    examples.push(Example { shown: shown.into(), ..example(&script, false) });
                } else {
                    assignments += &format!("{command}\n");
                }
            }
        } else if is_job {
            let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
            let commands = lines.filter_map(|line| Some(&line[line.find("fpaudit ")?..]));
            examples.extend(commands.map(|command| example(command, true)));
        } else if language == "sh" {
            examples.extend(text.lines().filter(is_command).map(|line| example(line, false)));
        }
    }
    for prose in page.split("```").step_by(2) {
        let indented = prose.lines().filter_map(|line| line.strip_prefix("  ")).map(str::trim);
        let is_example = |line: &&str| is_command(line) && !line.ends_with(['.', ',']);
        examples.extend(indented.filter(is_example).map(|line| example(line, false)));
        for span in prose.split('`').skip(1).step_by(2).filter(is_command) {
            let words: Vec<&str> = span.split_whitespace().collect();
            let is_placeholder =
                |word: &&str| word.starts_with(char::is_uppercase) || *word == "...";
            let takes_more = ["judge", "exact", "compare", "reveal", "invariance"];
            let least = 3 + usize::from(takes_more.contains(&words[1]));
            let is_mention = words.len() < least || words.iter().any(is_placeholder);
            examples.push(example(&words.join(" "), is_mention || name == "changelog.md"));
        }
    }
    examples
}
