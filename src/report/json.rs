//! The report as JSON, and back.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::ser::Formatter;

use crate::error;
use crate::error::{Context, Result};
use crate::tensor::memory;

use super::Report;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    report
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, CompactJson::default()))?;
    out.write_all(b"\n")?;
    out.flush()
}

impl Report {
    /// The bytes of a saved report or a journal, if there is the memory to parse them.
    pub(crate) fn load(path: &Path) -> Result<Vec<u8>> {
        use io::Read;
        let file = std::fs::File::open(path).about(path.display())?;
        let size = file.metadata().about(path.display())?.len();
        memory::require(3.0 * size as f64, path.display())?;
        let mut bytes = Vec::with_capacity(size as usize);
        let most = (memory::limit() / 3.0) as u64;
        file.take(most.max(size)).read_to_end(&mut bytes).about(path.display())?;
        Ok(bytes)
    }

    /// Reads a report in any version of the format up to this one.
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            schema_version: u64,
        }
        let parsed = serde_json::from_slice::<Self>(json);
        let version = match &parsed {
            Ok(report) => report.schema_version.into(),
            Err(_) => serde_json::from_slice(json).map_or(0, |it: Versioned| it.schema_version),
        };
        if version > Self::VERSION.into() {
            let known = Self::VERSION;
            return Err(error!(
                "its schema_version is {version}, and this fpaudit reads up to {known}"
            )
            .help("a newer fpaudit wrote it; upgrade to read it"));
        }
        parsed.map_err(|cause| {
            error!("this is not a whole fpaudit report: {cause}")
                .help("reports are written by --format json or --export FILE.json")
        })
    }
}

/// Gives each field of a variant or a pair one line, so that saved reports are small and diff well.
#[derive(Default)]
struct CompactJson {
    /// For each open object or list, whether it has been broken over lines.
    open: Vec<bool>,
    /// Whether a list has just had its bracket or a comma.
    before_item: bool,
}

impl CompactJson {
    /// The depth of a variant: in a list, in a case, in a list, in the report.
    const BROKEN: usize = 5;

    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> io::Result<()> {
        out.write_all(&b"\n          "[..1 + 2 * self.open.len()])
    }

    fn break_line<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open.last_mut().into_iter().for_each(|broken| *broken = true);
        self.new_line(out)
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.before_item = false;
        if self.open.pop() == Some(true) {
            self.new_line(out)?;
        }
        out.write_all(bracket)
    }
}

impl Formatter for CompactJson {
    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        if std::mem::take(&mut self.before_item) && self.open.len() < Self::BROKEN {
            self.break_line(out)?;
        }
        self.open.push(false);
        out.write_all(b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b"," })?;
        if self.open.len() <= Self::BROKEN { self.break_line(out) } else { Ok(()) }
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.open.len() <= Self::BROKEN { b": " } else { b":" })
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"}")
    }

    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open.push(false);
        out.write_all(b"[")
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.before_item = true;
        out.write_all(if first { b"" } else { b"," })
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b"]")
    }
}
