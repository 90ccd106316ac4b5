//! The allocator: large blocks come in huge pages, and running out is an error, not an abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// The system's allocator, with a say in what happens when it fails.
pub struct Allocator {
    /// Is given the size that was refused. It must neither allocate nor unwind.
    pub(crate) on_failure: fn(usize),
}

impl Allocator {
    /// The allocator whose failure is an error message and exit status 2.
    pub const EXITING: Self = Self { on_failure: Self::exit };

    /// Makes glibc keep freed blocks of middling size, which the next step would fault in again.
    pub(super) fn keep_freed_memory() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `mallopt` takes no pointers, and no other thread has started.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        }
    }

    #[inline]
    fn checked(&self, memory: *mut u8, bytes: usize) -> *mut u8 {
        if memory.is_null() {
            (self.on_failure)(bytes);
            return memory;
        }
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(memory, bytes);
        memory
    }

    #[cold]
    pub(crate) fn exit(bytes: usize) {
        let gigabytes = bytes as f64 / 1e9;
        // Standard error has no buffer, so this needs no memory.
        let _ =
            writeln!(std::io::stderr(), "error: out of memory: {gigabytes:.3} GB more was needed");
        // SAFETY: `_exit` takes no pointers and runs no handlers, which might allocate.
        unsafe { libc::_exit(2) }
    }
}

/// Faulting in small pages takes longer than most passes over them.
#[cfg(target_os = "linux")]
#[inline]
fn ask_for_huge_pages(memory: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes >= HUGE_PAGE {
        // Advice on part of a mapping would split it, and `realloc` could then only copy it.
        // SAFETY: `sysconf` takes no pointers. The range is the pages that the block touches, and
        // this advice never changes their contents.
        unsafe {
            let before = memory.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(memory.wrapping_sub(before).cast(), before + bytes, libc::MADV_HUGEPAGE);
        }
    }
}

// SAFETY: every call goes to `System` unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        self.checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        self.checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; `memory` came from `System`.
        self.checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above; `memory` came from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}
