//! Child processes that have a time limit, keep their last words, and never outlive this one.

mod guard;

use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result};

/// How much of the end of a child's output is kept.
const KEPT_BYTES: usize = 4096;

/// The seconds that a child may take over one computation.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Timeout(f64);

impl Default for Timeout {
    fn default() -> Self {
        Self(600.0)
    }
}

impl TryFrom<f64> for Timeout {
    type Error = &'static str;

    fn try_from(seconds: f64) -> std::result::Result<Self, Self::Error> {
        let valid = (1e-3..=1e7).contains(&seconds);
        valid.then_some(Self(seconds)).ok_or("a timeout is from 0.001 to 10000000 seconds")
    }
}

impl Timeout {
    /// The limit.
    pub fn duration(self) -> Duration {
        Duration::from_secs_f64(self.0)
    }
}

/// A program or library as a scenario names it. A bare name is left for the system to look up.
pub fn locate(folder: &Path, name: &str) -> PathBuf {
    if !name.contains('/') {
        return name.into();
    }
    let path = folder.join(name);
    std::path::absolute(&path).unwrap_or(path)
}

/// Keeps children from being started. OpenBLAS stops its threads at every fork, which would hang a
/// product that is under way.
pub fn hold_off_forks() -> MutexGuard<'static, ()> {
    static FORKING: Mutex<()> = Mutex::new(());
    FORKING.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A running program. Dropping it ends the program and all that it started.
pub struct Child {
    name: String,
    guard: std::process::Child,
    /// The guard acts when our end closes, and its own end closes when nothing is left running.
    lifeline: UnixStream,
    output: Arc<Mutex<Vec<u8>>>,
    output_ended: mpsc::Receiver<()>,
}

impl Child {
    /// Starts a program, with both of its output streams captured.
    pub fn spawn(mut command: Command) -> std::io::Result<Self> {
        let (mut reader, writer) = std::io::pipe()?;
        let (lifeline, guards_end) = UnixStream::pair()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        guard::install(&mut command, guards_end);
        let guard = {
            let _turn = hold_off_forks();
            command.spawn()?
        };
        let output = Arc::new(Mutex::new(Vec::new()));
        let (kept, (ended, output_ended)) = (output.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let mut piece = [0; 1 << 14];
            while let Ok(count @ 1..) = reader.read(&mut piece) {
                let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend_from_slice(&piece[..count]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
            drop(ended);
        });
        let name = format!("`{}`", command.get_program().display());
        Ok(Self { name, guard, lifeline, output, output_ended })
    }

    /// Waits for it to end by itself, and fails unless it does so in time and with success.
    pub fn finish(&mut self, timeout: Timeout) -> Result<()> {
        if !self.ends_within(timeout.duration()) {
            return Err(self.timed_out(timeout));
        }
        match self.stop() {
            Some(status) if status.success() => Ok(()),
            _ => Err(self.ended()),
        }
    }

    fn ends_within(&mut self, limit: Duration) -> bool {
        let read = self.lifeline.set_read_timeout(Some(limit));
        let read = read.and_then(|()| self.lifeline.read_exact(&mut [0]));
        read.is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)
    }

    fn stop(&mut self) -> Option<ExitStatus> {
        let _ = self.lifeline.shutdown(Shutdown::Write);
        self.guard.wait().ok()
    }

    /// Stops it, and gives the error for having run past its limit.
    pub fn timed_out(&mut self, timeout: Timeout) -> Error {
        self.failure(&format!("timed out after {} s and was stopped", timeout.0))
            .help("raise the variant's `timeout`, in seconds, if it needs longer")
    }

    /// The error for having ended, or being about to, when it should not have.
    pub fn ended(&mut self) -> Error {
        let by_itself = self.ends_within(Duration::from_secs(2));
        match self.stop().and_then(|status| status.code()).filter(|_| by_itself) {
            Some(code @ 129..160) => self.failure(&format!("crashed with signal {}", code - 128)),
            Some(code) => self.failure(&format!("ended with exit status {code}")),
            None => self.failure("stopped answering"),
        }
    }

    /// Stops it, and gives an error that says what it did and shows its last output.
    pub fn failure(&mut self, what: &str) -> Error {
        self.stop();
        let _ = self.output_ended.recv_timeout(Duration::from_secs(1));
        let output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        let lines: String =
            String::from_utf8_lossy(&output).lines().map(|line| format!("\n  | {line}")).collect();
        let lead = if lines.is_empty() { "" } else { "; it printed:" };
        crate::error!("{} {what}{lead}{lines}", self.name)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.stop();
    }
}
