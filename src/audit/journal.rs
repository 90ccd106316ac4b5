//! A file of a run's finished cases, a JSON line each, so that an interrupted run can go on.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::Environment;
use crate::error::{Context, Error, Result};
use crate::measure::words::{counted, grouped};
use crate::report::{Report, Status, merge_environment};
use crate::{bail, error};

use super::{Finished, RunPlan, environment};

/// The first line.
#[derive(Serialize, Deserialize)]
struct JournalHeader {
    /// The version of the report format that the cases are in.
    fpaudit_journal: u32,
    identity: String,
    cases: usize,
    environment: Environment,
}

/// How the first line starts.
const MARK: &[u8] = br#"{"fpaudit_journal":"#;

/// A journal that is open for writing, and locked against other runs.
pub struct Journal {
    /// Where it is.
    pub path: PathBuf,
    /// Gone once a write has failed.
    file: Mutex<Option<File>>,
}

impl Journal {
    /// Where a run keeps its journal unless told otherwise: in the user's state folder, under a
    /// name that depends on all that it was asked. To `resume` where there are only journals of the
    /// same command with other files or flags, it is one of those.
    pub fn default_path(run: &RunPlan, resume: bool) -> Result<PathBuf> {
        const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
        let state =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let folder = state.ok_or_else(|| error!("there is no home folder"))?.join("fpaudit");
        fs::create_dir_all(&folder).about(folder.display())?;
        let origin = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(run.origin().as_bytes()));
        let path = folder.join(format!("{origin}-{}.journal", &run.identity()[..16]));
        let mut other = None;
        for entry in folder.read_dir().about(folder.display())?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
            if !name.ends_with(".journal") || entry.path() == path {
                continue;
            } else if age.is_some_and(|age| age > KEPT) {
                let _ = fs::remove_file(entry.path());
            } else if name.starts_with(&origin) {
                other = Some(entry.path());
            }
        }
        // Handing over the other journal lets `start` refuse it.
        Ok(other.filter(|_| resume && !path.exists()).unwrap_or(path))
    }

    /// Opens and locks the journal at `path`, and leaves what it holds.
    pub fn open(path: PathBuf) -> Result<Self> {
        let place = path.display();
        if path.exists() && !path.is_file() {
            bail!("{place}: a journal must be a regular file");
        }
        let file =
            File::options().read(true).append(true).create(true).open(&path).about(&place)?;
        // Some cluster file systems have no locks, which is no reason to go without a journal.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("{place}: another run is writing this journal");
        }
        let mut start = Vec::new();
        (&file).take(MARK.len() as u64).read_to_end(&mut start).about(&place)?;
        if !MARK.starts_with(&start) {
            return Err(
                error!("{place} is not a journal, so it is left alone").help("name a new file")
            );
        }
        Ok(Self { path, file: Mutex::new(Some(file)) })
    }

    /// Fails if it holds finished cases of an interrupted run. A journal that `is_left_afterwards`
    /// is that of a run which ended, once it has every case.
    pub fn refuse_to_discard(&self, is_left_afterwards: bool) -> Result<()> {
        let (bytes, place) = (Report::load(&self.path)?, self.path.display());
        let error = match parse(&bytes) {
            _ if memchr::memchr_iter(b'\n', &bytes).nth(1).is_none() => return Ok(()),
            Ok((header, done)) if is_left_afterwards && done.len() == header.cases => return Ok(()),
            Ok((header, done)) => error!(
                "an interrupted run finished {} of {}, which are in {place}",
                grouped(done.len() as u64),
                counted(header.cases as u64, "case")
            ),
            Err(error) => error.about(place),
        };
        Err(error.help("add --resume to go on from there, or --restart to discard the journal"))
    }

    /// Makes it the journal of `run`. To `resume`, gives the cases that it has; otherwise empties it.
    pub fn start(self, run: &RunPlan, resume: bool) -> Result<(Self, Vec<Finished>)> {
        let (path, place) = (&self.path, self.path.display());
        let header = JournalHeader {
            fpaudit_journal: Report::VERSION,
            identity: run.identity().into(),
            cases: run.count(),
            environment: environment(),
        };
        let bytes = if resume { Report::load(path)? } else { Vec::new() };
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let mut done = Vec::new();
        if whole > 0 {
            let (earlier, entries) = parse(&bytes).map_err(|error| error.about(&place))?;
            if earlier.identity != header.identity {
                return Err(error!(
                    "{place}: this journal is from other scenarios, files or flags"
                )
                .help("go back to those, or start afresh with --restart in place of --resume"));
            }
            // What could not be run is tried again, since the interruption may have been its cause.
            let ran =
                |entry: &Finished| entry.case.variants.iter().all(|v| v.status != Status::Failed);
            done.extend(entries.into_values().filter(ran));
            if let Some(first) =
                done.first_mut().filter(|_| earlier.environment != header.environment)
            {
                merge_environment(&mut first.environment, earlier.environment);
            }
        }
        if let Some(file) = &mut *self.file.lock().expect("no holder panics") {
            file.set_len(whole as u64).about(&place)?;
            if whole == 0 {
                file.write_all(&line(&header)).about(&place)?;
            }
        }
        Ok((self, done))
    }

    /// Adds a case. After one failure it writes no more, and does not fail again.
    pub fn record(&self, finished: &Finished) -> Result<()> {
        let line = line(finished);
        let mut file = self.file.lock().expect("no holder panics");
        let written = file.as_mut().map_or(Ok(()), |file| file.write_all(&line));
        written.inspect_err(|_| *file = None).about(self.path.display())
    }

    /// The report of the cases in a journal, or `None` if these bytes are not one.
    pub fn report(bytes: &[u8]) -> Option<Result<Report>> {
        let report = |(header, entries): (JournalHeader, BTreeMap<usize, Finished>)| {
            let lacking = header.cases - entries.len();
            let mut report = Finished::report(header.environment, entries.into_values());
            report.unfinished = (lacking > 0).then_some(lacking);
            report.settle();
            report
        };
        bytes.starts_with(MARK).then(|| parse(bytes).map(report))
    }

    /// Deletes it, once the report that replaces it is safe.
    pub fn remove(self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = Vec::with_capacity(1 << 13);
    serde_json::to_writer(&mut line, value).expect("reports have string keys");
    line.push(b'\n');
    line
}

/// A line that a kill or a crash has torn only means that its case is not done.
fn parse(bytes: &[u8]) -> Result<(JournalHeader, BTreeMap<usize, Finished>)> {
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let header: JournalHeader = serde_json::from_slice(lines.next().unwrap_or_default())
        .map_err(|_| Error::new("the journal's first line is damaged"))?;
    if header.fpaudit_journal > Report::VERSION {
        bail!("a newer fpaudit wrote this journal");
    }
    let entries = lines.filter_map(|line| serde_json::from_slice::<Finished>(line).ok());
    let entries = entries.filter(|entry| entry.position < header.cases);
    let entries = entries.map(|entry| (entry.position, entry)).collect();
    Ok((header, entries))
}
