//! What the process does about signals.

use std::sync::OnceLock;

use crate::files;

use super::output::ExitOutcome;

static MESSAGE: OnceLock<String> = OnceLock::new();

/// Has a write past the limit on a file's size fail as one to a full disk does, instead of killing
/// the process. A handler is used because children would inherit an ignored signal.
pub fn survive_file_size_limit() {
    survive(libc::SIGXFSZ);
}

/// Lets Ctrl-C end a child, which the terminal sends it to as well, and not this process.
pub fn leave_interrupt_to_children() {
    survive(libc::SIGINT);
}

fn survive(signal: libc::c_int) {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(signal, nothing as *const () as libc::sighandler_t) };
}

/// Has a read past the end of a mapped file, which was cut short, end in an error that names it.
pub fn report_files_cut_short() {
    /// Rust's own handler, which tells of a stack overflow.
    static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();
    extern "C" fn on_fault(signal: libc::c_int, fault: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: under SA_SIGINFO the kernel passes a valid description of the fault.
        let address = unsafe { (*fault).si_addr() }.addr();
        files::with_file_mapped_at(address, |path| {
            write_unbuffered(b"error: ");
            for part in path.as_os_str().as_encoded_bytes().split(u8::is_ascii_control) {
                write_unbuffered(part);
            }
            write_unbuffered(
                b":\n  the file was cut short, or its storage failed, while it was being read\n",
            );
            // SAFETY: `_exit` is async-signal-safe.
            unsafe { libc::_exit(ExitOutcome::Incomplete as i32) }
        });
        // The fault is not a file's. It comes again on return, to the earlier handler.
        if let Some(earlier) = EARLIER.get() {
            // SAFETY: the call is async-signal-safe, and restores what it gave earlier.
            unsafe { libc::sigaction(signal, earlier, std::ptr::null_mut()) };
        }
    }
    EARLIER.get_or_init(|| {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that its flags name.
        unsafe {
            let [mut action, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_fault as *const () as libc::sighandler_t;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        }
    });
}

/// Writes to standard error in a way that a signal's handler may.
fn write_unbuffered(bytes: &[u8]) {
    // SAFETY: the pointer and the length are those of a live slice.
    unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
}

/// Has Ctrl-C or a request to terminate print `message`, then end the process as it would have.
pub fn announce_interrupt(message: String) {
    MESSAGE.get_or_init(|| message);
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler makes only async-signal-safe calls, on data that is never freed.
        unsafe {
            let before = libc::signal(signal, handler as *const () as libc::sighandler_t);
            if before != libc::SIG_DFL {
                libc::signal(signal, before);
            }
        }
    }
}

extern "C" fn handler(signal: libc::c_int) {
    write_unbuffered(MESSAGE.get().map_or(&[], String::as_bytes));
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
