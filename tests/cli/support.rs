//! A scratch folder to run the binary in.

use std::path::{Path, PathBuf};
use std::process::Command;

use fpaudit::files::{self, ReadOptions};
use fpaudit::number::Format;
use fpaudit::tensor::Tensor;
use serde_json::Value;

/// An empty folder that is removed afterwards.
pub struct Sandbox(tempfile::TempDir);

/// How the binary ended.
#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Saves values, rounded to `format`.
    pub fn save(&self, name: &str, shape: &[usize], format: Format, values: &[f64]) -> &Self {
        let tensor = Tensor::from_values(shape, Format::F64, values).to_format(format);
        files::write(self.path(name), &tensor).unwrap();
        self
    }

    pub fn load(&self, name: &str) -> Tensor {
        files::read(self.path(name).to_str().unwrap(), &ReadOptions::default()).unwrap()
    }

    /// The binary with arguments split as a shell would, ready to run in this folder.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fpaudit"));
        command.args(shlex::split(arguments).unwrap()).current_dir(self.0.path());
        command.env("XDG_STATE_HOME", self.path(".state")).env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.command(arguments))
    }

    /// Runs a bash script in this folder, with `fpaudit` on its path.
    pub fn shell(&self, script: &str) -> Finished {
        let folder = Path::new(env!("CARGO_BIN_EXE_fpaudit")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-c", script]).current_dir(self.0.path());
        Finished::of(command.env("PATH", path).env("XDG_STATE_HOME", self.path(".state")))
    }

    /// Runs `$FPAUDIT_PYTHON` in this folder, and asserts that it succeeds.
    #[track_caller]
    pub fn python(&self, arguments: &[&str]) {
        let mut command = Command::new(std::env::var("FPAUDIT_PYTHON").unwrap());
        let finished = Finished::of(command.args(arguments).current_dir(self.0.path()));
        assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
    }

    /// Runs a scenario's text and gives its report.
    pub fn scenario(&self, text: &str) -> Value {
        self.write("s.toml", text).run("run s.toml --format json --save out").json()
    }
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    /// Asserts exit 2 with a message that holds each of `words`, however it is wrapped.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.status, 2, "{self:?}");
        assert_fits(&self.stderr);
        let message = unwrapped(&self.stderr);
        for word in words {
            assert!(message.contains(&unwrapped(word)), "no `{word}` in {}", self.stderr);
        }
    }
}

/// The text with one space between words.
pub fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Asserts that no line is over 100 columns.
#[track_caller]
pub fn assert_fits(text: &str) {
    assert_eq!(text.lines().find(|line| line.chars().count() > 100), None, "{text}");
}

/// A variant of a report's first case.
#[track_caller]
pub fn variant<'a>(report: &'a Value, name: &str) -> &'a Value {
    let variants = report["cases"][0]["variants"].as_array().unwrap();
    variants.iter().find(|variant| variant["name"] == name).unwrap()
}
