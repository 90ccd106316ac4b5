//! The threads that do all the arithmetic, so that the interpreter's own thread only waits.
//!
//! It can then answer Ctrl-C, and outlive a panic or a lack of memory. The floating-point mode
//! belongs to a thread, so the host's choice of it has no effect here either.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;

use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::cli::Allocator;
use crate::error::Result;

/// Lets work that has several steps stop between them once nobody waits for it.
#[derive(Default)]
pub struct Caller {
    is_gone: AtomicBool,
}

impl Caller {
    /// Unwinds, silently, if the caller was interrupted.
    pub fn stop_if_gone(&self) {
        if self.is_gone.load(Relaxed) {
            resume_unwind(Box::new(()));
        }
    }
}

/// Does `work` on the worker threads, with the GIL released.
pub fn run<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Caller) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    /// Short enough for Ctrl-C to feel immediate.
    const PATIENCE: Duration = Duration::from_millis(20);
    let (caller, refusals) = (Arc::new(Caller::default()), REFUSALS.load(Relaxed));
    let (sender, mut receiver) = mpsc::sync_channel(1);
    let seen_by_work = caller.clone();
    pool(py)?
        .spawn(move || _ = sender.send(catch_unwind(AssertUnwindSafe(|| work(&seen_by_work)))));
    let interruption = loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(PATIENCE).ok()) {
            Some(Ok(outcome)) => return Ok(outcome?),
            Some(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let cause = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
                let message = format!("fpaudit crashed, which is a bug: {cause}");
                return Err(PyRuntimeError::new_err(message));
            }
            None if REFUSALS.load(Relaxed) != refusals => {
                let gigabytes = REFUSED_BYTES.load(Relaxed) as f64 / 1e9;
                break PyMemoryError::new_err(format!("{gigabytes:.3} GB more was needed"));
            }
            None => match py.check_signals() {
                Ok(()) => {}
                Err(signal) => break signal,
            },
        }
    };
    // The old threads finish the step that they are in, and later calls do not queue behind them.
    caller.is_gone.store(true, Relaxed);
    POOL.lock().unwrap_or_else(PoisonError::into_inner).take();
    Err(interruption)
}

/// The threads, and the process that started them. It is only locked under the GIL, so a fork never
/// inherits it locked.
static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);

fn pool(_gil: Python) -> PyResult<Arc<ThreadPool>> {
    let mut slot = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    // A forked child has none of its parent's threads, not even to stop them.
    std::mem::forget(slot.take_if(|(process, _)| *process != std::process::id()));
    if let Some((_, pool)) = &*slot {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new()
        .thread_name(|_| "fpaudit".into())
        // As much as the command's main thread has.
        .stack_size(8 << 20)
        .start_handler(|_| use_default_floating_point_mode())
        .build()
        .map_err(|cause| PyRuntimeError::new_err(format!("no threads could start: {cause}")))?;
    Ok(slot.insert((std::process::id(), Arc::new(pool))).1.clone())
}

/// Rounds to nearest, keeps subnormals and traps nothing. A new thread inherits its parent's mode.
fn use_default_floating_point_mode() {
    // SAFETY: this is the mode that compiled code assumes, and only the control register changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("ldmxcsr [{}]", in(reg) &0x1f80u32, options(nostack, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("msr fpcr, xzr", options(nostack));
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the Python package can reset the floating-point mode only on x86-64 and AArch64");

#[global_allocator]
static ALLOCATOR: Allocator = Allocator { on_failure: out_of_memory };

static REFUSALS: AtomicUsize = AtomicUsize::new(0);
static REFUSED_BYTES: AtomicUsize = AtomicUsize::new(0);
static IS_COMMAND: AtomicBool = AtomicBool::new(false);

/// For the `fpaudit` command, which has the process to itself.
pub fn exit_when_out_of_memory() {
    IS_COMMAND.store(true, Relaxed);
}

/// An allocator may not unwind, and to return is to abort. So the thread stops for good, and
/// [`run`] raises MemoryError. Python's own threads ask only for small blocks.
fn out_of_memory(bytes: usize) {
    if IS_COMMAND.load(Relaxed) {
        Allocator::exit(bytes);
    }
    // SAFETY: this call needs no GIL, and its pointer is not followed.
    if unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
        REFUSED_BYTES.store(bytes, Relaxed);
        REFUSALS.fetch_add(1, Relaxed);
        loop {
            std::thread::sleep(Duration::MAX);
        }
    }
}
