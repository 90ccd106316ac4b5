//! Finds scenarios, and points errors at their lines.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use toml::de::{DeTable, DeValue};

use crate::backend::file::relative_to;
use crate::bail;
use crate::error::{Context, Error, Result};
use crate::files::{self, ReadOptions};
use crate::tensor::{Tensor, memory};

use super::builtin;

/// A tensor's address, and how it is to be read.
type FileSource = (String, ReadOptions);

/// A scenario as it was written.
#[derive(Debug)]
pub struct Scenario {
    /// The file's stem, or the built-in's name.
    pub name: String,
    /// What names it on the command line: its path, or the built-in's name.
    pub address: String,
    /// The folder that its paths are relative to.
    pub folder: PathBuf,
    /// Its keys.
    pub table: toml::Table,
    text: String,
    /// The file that each input read last, so that the cases of a sweep need not read it again.
    loaded: Mutex<HashMap<&'static str, (FileSource, Tensor)>>,
}

impl Scenario {
    /// The largest scenario file, in bytes. Bigger tensors belong in files of their own.
    pub const MAX_BYTES: u64 = 16 << 20;

    /// Parses a scenario's text.
    pub fn parse(name: &str, address: &str, folder: &Path, text: &str) -> Result<Self> {
        /// What a byte of `[1,1,1]` takes once it is parsed, and copied for a case.
        const MEMORY_PER_BYTE: f64 = 256.0;
        memory::require(MEMORY_PER_BYTE * text.len() as f64, address)
            .map_err(|error| error.help("put large tensors in .npy files"))?;
        let (name, address, folder, text) =
            (name.into(), address.into(), folder.into(), String::from(text));
        let scenario = Self {
            name,
            address,
            folder,
            table: toml::Table::new(),
            text,
            loaded: Mutex::default(),
        };
        match scenario.text.parse() {
            Ok(table) => Ok(Self { table, ..scenario }),
            Err(error) => {
                let cause =
                    Error::new(format!("this is not valid TOML: {}", error.message().trim_end()));
                Err(scenario.point(cause, error.span()))
            }
        }
    }

    /// The scenarios that a command-line argument names: a file, a folder of them, or a built-in.
    pub fn find(argument: &str) -> Result<Vec<Self>> {
        let path = Path::new(argument);
        // A folder of saved results often has the name of the built-in that wrote it.
        let in_folder = if path.is_dir() { toml_files(path)? } else { Vec::new() };
        if !in_folder.is_empty() {
            return in_folder.iter().map(|file| Self::read(file)).collect();
        }
        if path.exists() && !path.is_dir() {
            return Ok(vec![Self::read(path)?]);
        }
        match builtin::named(argument) {
            Ok(scenario) => Ok(vec![scenario]),
            Err(_) if path.is_dir() => bail!("{argument}: the folder holds no .toml files"),
            Err(error) => {
                let help = error.help.filter(|help| help.ends_with('?'));
                Err(crate::error!("{argument}: no such file, folder or built-in scenario")
                    .help(help.unwrap_or("`fpaudit list` shows the built-ins".into())))
            }
        }
    }

    fn read(path: &Path) -> Result<Self> {
        use std::io::Read;
        let mut bytes = Vec::new();
        let file = std::fs::File::open(path).about(path.display())?;
        file.take(Self::MAX_BYTES + 1).read_to_end(&mut bytes).about(path.display())?;
        if bytes.len() as u64 > Self::MAX_BYTES {
            let error = crate::error!(
                "{}: a scenario may be {} MiB at most",
                path.display(),
                Self::MAX_BYTES >> 20
            );
            return Err(error.help("put large tensors in .npy files"));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::parse(&name, &path.to_string_lossy(), path.parent().unwrap_or(Path::new("")), &text)
    }

    /// Reads an input from a file that is named relative to the scenario.
    pub(super) fn tensor(
        &self,
        input: &'static str,
        file: &str,
        options: ReadOptions,
    ) -> Result<Tensor> {
        let wanted = (relative_to(&self.folder, file), options);
        let loaded = || self.loaded.lock().expect("no holder panics");
        if let Some((_, tensor)) = loaded().get(input).filter(|(last, _)| *last == wanted) {
            return Ok(tensor.clone());
        }
        let tensor = files::read(&wanted.0, &wanted.1)?;
        loaded().insert(input, (wanted, tensor.clone()));
        Ok(tensor)
    }

    /// Adds the file, the line and an excerpt to an error about one of its keys.
    pub fn locate(&self, error: Error) -> Error {
        let document = DeTable::parse(&self.text).ok();
        let document = document.map(|document| DeValue::Table(document.into_inner()));
        let (mut value, mut span) = (document.as_ref(), None);
        for part in &error.key {
            let found = match value {
                Some(DeValue::Table(table)) => {
                    let entry = table.iter().find(|(key, _)| key.get_ref() == part);
                    entry.map(|(key, value)| (key.span(), value))
                }
                Some(DeValue::Array(items)) => {
                    let position = part.trim_matches(['[', ']']).parse::<usize>().ok();
                    position.and_then(|at| items.get(at)).map(|item| (item.span(), item))
                }
                _ => None,
            };
            let Some((place, inner)) = found else { break };
            (value, span) = (Some(inner.get_ref()), Some(place));
        }
        self.point(error, span)
    }

    fn point(&self, error: Error, span: Option<std::ops::Range<usize>>) -> Error {
        const SHOWN: usize = 88;
        let error = Error { key: Vec::new(), ..error };
        let Some((before, span)) = span.and_then(|span| Some((self.text.get(..span.start)?, span)))
        else {
            return error.about(&self.address);
        };
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let (number, column) =
            (before.matches('\n').count() + 1, before[line_start..].chars().count());
        let hidden = column.saturating_sub(SHOWN - 20);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let excerpt: String = line
            .chars()
            .skip(hidden)
            .take(SHOWN)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        let marks = " ".repeat(column - hidden) + &"^".repeat(span.len().clamp(1, 20));
        let message = format!(
            "{}:{number}: {}\n{number:>5} | {excerpt}\n      | {marks}",
            self.address, error.message
        );
        Error { message, ..error }
    }
}

/// The .toml files in a folder and below it, in natural order.
fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_toml = |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    let mut found = files::files_in(folder, files::Links::Ignored, is_toml)?;
    found.sort_by(|a, b| files::natural_order(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(found)
}
