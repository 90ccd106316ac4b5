//! The long-lived Python process, and the exchange of messages with it.
//!
//! A message is a line of JSON, whose `sizes` are those of the raw buffers that follow it. Messages
//! go both ways over a socket that is the adapter's standard input, where no print can reach.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::backend::Environment;
use crate::backend::child::{Child, Timeout};
use crate::error::{Context, Error, Result};
use crate::tensor::memory;

macro_rules! modules {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("adapter/", $name, ".py")))),*] };
}

const MODULES: [(&str, &str); 9] = modules!["serve" "library" "basic" "layers" "linalg" "for_numpy" "for_scipy" "for_torch" "for_jax"];

/// Which process to use.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Interpreter {
    pub program: PathBuf,
    /// Threads inherit flushing and never give it up, so it needs a process of its own.
    pub flushing: bool,
    /// PyTorch before about 2.10 refuses deterministic cuBLAS calls unless the workspace was fixed
    /// when it started. That may change cuBLAS's choice of kernel, so other variants do without.
    pub fixed_workspace: bool,
}

/// What the adapter says of a library on a device.
#[derive(Clone, Deserialize)]
pub struct LoadedLibrary {
    pub summary: String,
    pub environment: Environment,
}

#[derive(Deserialize)]
struct Envelope {
    sizes: Vec<usize>,
    error: Option<String>,
    help: Option<String>,
    #[serde(flatten)]
    body: Value,
}

/// An interpreter's process, which is started when needed and again after a failure.
#[derive(Default)]
struct PythonSession {
    process: Option<(Child, BufReader<UnixStream>)>,
    /// By library, device and time limit, since a short limit may be all that failed.
    loaded: HashMap<(&'static str, String, Duration), Result<LoadedLibrary>>,
}

type Sessions = Mutex<HashMap<Interpreter, Arc<Mutex<PythonSession>>>>;

static SESSIONS: LazyLock<Sessions> = LazyLock::new(|| {
    /// The guards would act a moment after we have gone; this makes it a moment before.
    extern "C" fn end_all() {
        let _ = SESSIONS.try_lock().map(|mut sessions| sessions.clear());
    }
    // SAFETY: the handler is a plain function that neither exits nor unwinds.
    unsafe { libc::atexit(end_all) };
    Sessions::default()
});

/// Nothing that uses rayon may run under these locks: a stolen task could ask for the same one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Interpreter {
    fn session(&self) -> Arc<Mutex<PythonSession>> {
        lock(&SESSIONS).entry(self.clone()).or_default().clone()
    }

    /// Imports a library and finds its device, once.
    pub fn load(
        &self,
        library: &'static str,
        device: &str,
        timeout: Timeout,
    ) -> Result<LoadedLibrary> {
        let (session, key) = (self.session(), (library, device.to_owned(), timeout.duration()));
        let mut session = lock(&session);
        if !session.loaded.contains_key(&key) {
            let request = json!({ "library": library, "device": device });
            let loaded = session.ask(self, request, &[], timeout).map(|(loaded, _)| loaded);
            session.loaded.insert(key.clone(), loaded);
        }
        session.loaded[&key].clone()
    }

    /// Sends a request and its buffers, and gives the reply and its buffers.
    pub fn ask<T: DeserializeOwned>(
        &self,
        request: Value,
        buffers: &[&[u8]],
        timeout: Timeout,
    ) -> Result<(T, Vec<Vec<u8>>)> {
        lock(&self.session()).ask(self, request, buffers, timeout)
    }

    fn start(&self) -> io::Result<(Child, BufReader<UnixStream>)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(&self.program);
        command.args(["-u", "-c", include_str!("adapter/boot.py")]).stdin(OwnedFd::from(theirs));
        command.env("PYTHONSAFEPATH", "1");
        if self.fixed_workspace && std::env::var_os("CUBLAS_WORKSPACE_CONFIG").is_none() {
            command.env("CUBLAS_WORKSPACE_CONFIG", ":4096:8");
        }
        if let Some(list) = std::env::var_os("PYTHONPATH") {
            let here = Path::new(".").canonicalize().ok();
            let others = std::env::split_paths(&list)
                .filter(|entry| Path::new(".").join(entry).canonicalize().ok() != here);
            command.env("PYTHONPATH", std::env::join_paths(others).map_err(io::Error::other)?);
        }
        Ok((Child::spawn(command)?, BufReader::new(ours)))
    }
}

impl PythonSession {
    fn ask<T: DeserializeOwned>(
        &mut self,
        interpreter: &Interpreter,
        mut request: Value,
        buffers: &[&[u8]],
        timeout: Timeout,
    ) -> Result<(T, Vec<Vec<u8>>)> {
        request["flushing"] = interpreter.flushing.into();
        request["sizes"] = buffers.iter().map(|buffer| buffer.len()).collect();
        let mut lines = format!("{request}\n");
        let (mut child, mut stream) = match self.process.take() {
            Some(process) => process,
            None => {
                lines = format!("{}\n{lines}", json!(HashMap::from(MODULES)));
                interpreter.start().map_err(|cause| {
                    crate::error!(
                        "cannot start Python `{}`: {cause}",
                        interpreter.program.display()
                    )
                    .help("install Python, or set FPAUDIT_PYTHON to an interpreter")
                })?
            }
        };
        let (reply, buffers) =
            exchange(&mut stream, &lines, buffers, timeout).map_err(|cause| {
                match cause.kind() {
                    ErrorKind::WouldBlock | ErrorKind::TimedOut => child.timed_out(timeout),
                    ErrorKind::InvalidData => child.failure(&format!("gave a bad reply: {cause}")),
                    _ => child.ended(),
                }
            })?;
        self.process = Some((child, stream));
        match reply.error {
            Some(message) => Err(Error { help: reply.help, ..Error::new(message) }),
            None => Ok((serde_json::from_value(reply.body).about("the adapter's reply")?, buffers)),
        }
    }
}

fn exchange(
    stream: &mut BufReader<UnixStream>,
    lines: &str,
    buffers: &[&[u8]],
    timeout: Timeout,
) -> io::Result<(Envelope, Vec<Vec<u8>>)> {
    const LONGEST_LINE: u64 = 1 << 20;
    let mut socket = stream.get_ref();
    socket.set_write_timeout(Some(timeout.duration()))?;
    socket.set_read_timeout(Some(timeout.duration()))?;
    [lines.as_bytes()].iter().chain(buffers).try_for_each(|bytes| socket.write_all(bytes))?;
    let mut line = Vec::new();
    stream.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    let reply: Envelope = serde_json::from_slice(&line)?;
    let mut receive = |&size: &usize| {
        memory::require(size as f64, "its result")
            .map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
        let mut buffer = vec![0; size];
        stream.read_exact(&mut buffer).map(|()| buffer)
    };
    let buffers = reply.sizes.iter().map(&mut receive).collect::<io::Result<_>>()?;
    Ok((reply, buffers))
}
