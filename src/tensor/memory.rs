//! Refuses work that cannot fit in memory before it starts.

use std::sync::LazyLock;

use crate::error::Result;

static LIMIT: LazyLock<f64> = LazyLock::new(|| {
    let group = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    let mut address_space =
        libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `sysconf` takes no pointers, and `getrlimit` writes one `rlimit` through a valid one.
    let physical = unsafe {
        libc::getrlimit(libc::RLIMIT_AS, &mut address_space);
        libc::sysconf(libc::_SC_PHYS_PAGES) as f64 * libc::sysconf(libc::_SC_PAGESIZE) as f64
    };
    group.fold(physical.min(address_space.rlim_cur as f64), f64::min)
});

/// The bytes that this process may use: the least of physical memory and its limits.
pub fn limit() -> f64 {
    *LIMIT
}

/// Fails if `what` needs more bytes than [`limit`]. The size is a float so that it cannot overflow.
pub fn require(bytes: f64, what: impl std::fmt::Display) -> Result<()> {
    const ALWAYS_FITS: f64 = 16e6;
    if bytes > ALWAYS_FITS && bytes > limit() {
        let (needed, available) = (bytes / 1e9, limit() / 1e9);
        crate::bail!(
            "{what} needs about {needed:.1} GB of memory, and {available:.1} GB is the limit here"
        );
    }
    Ok(())
}
