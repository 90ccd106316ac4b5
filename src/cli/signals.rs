//! What the process does about signals.

use std::sync::OnceLock;

static MESSAGE: OnceLock<String> = OnceLock::new();

/// Has a write past the limit on a file's size fail as one to a full disk does, instead of killing
/// the process. A handler is used because children would inherit an ignored signal.
pub fn survive_file_size_limit() {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGXFSZ, nothing as *const () as libc::sighandler_t) };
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
    let message = MESSAGE.get().map_or("", String::as_str);
    // SAFETY: the pointer and the length are those of a live string.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
