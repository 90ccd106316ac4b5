//! Finds scenarios, and points errors at their lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

use crate::error::{Context, Error, Result};
use crate::{bail, files};

use super::{Case, builtin};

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
}

impl Scenario {
    /// The largest scenario file, in bytes. Bigger tensors belong in files of their own.
    pub const MAX_BYTES: u64 = 16 << 20;

    /// Parses a scenario's text.
    pub fn parse(name: &str, address: &str, folder: &Path, text: &str) -> Result<Self> {
        let (name, address, folder, text) =
            (name.into(), address.into(), folder.into(), String::from(text));
        let scenario = Self { name, address, folder, table: toml::Table::new(), text };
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

    /// The cases that it describes, each checked as far as can be without running it.
    pub fn cases(self) -> Result<Vec<Case>> {
        let scenario = Arc::new(self);
        Ok(vec![Case::new(&scenario, scenario.name.clone(), scenario.table.clone())?])
    }

    /// Adds the file, the line and an excerpt to an error about one of its keys.
    pub fn locate(&self, error: Error) -> Error {
        let document = DeTable::parse(&self.text).ok();
        let mut table = document.as_ref().map(|document| document.get_ref());
        let mut span = None;
        for part in &error.key {
            let Some((key, value)) =
                table.and_then(|table| table.iter().find(|(key, _)| key.get_ref() == part))
            else {
                break;
            };
            span = Some(key.span());
            table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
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

/// The .toml files in a folder and below it, in natural order. Hidden ones are passed over.
fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in folder.read_dir().about(folder.display())? {
        let entry = entry.about(folder.display())?;
        let path = entry.path();
        if entry.file_name().to_string_lossy().starts_with('.') {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(toml_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            found.push(path);
        }
    }
    found.sort_by(|a, b| files::natural_order(&a.to_string_lossy(), &b.to_string_lossy()));
    Ok(found)
}
