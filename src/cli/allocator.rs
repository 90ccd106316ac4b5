//! Ends the program cleanly when memory runs out, where Rust would abort it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// The system's allocator, whose failure is an error message and exit status 2.
pub struct Allocator;

#[inline]
fn checked(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() { out_of_memory(bytes) } else { memory }
}

#[cold]
fn out_of_memory(bytes: usize) -> ! {
    let gigabytes = bytes as f64 / 1e9;
    // Standard error has no buffer, so this needs no memory.
    let _ = writeln!(std::io::stderr(), "error: out of memory: {gigabytes:.3} GB more was needed");
    // SAFETY: `_exit` takes no pointers and runs no handlers, which might allocate.
    unsafe { libc::_exit(2) }
}

// SAFETY: every call goes to `System` unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` needs.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above; `memory` came from `System`.
        checked(unsafe { System.realloc(memory, layout, size) }, size)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above; `memory` came from `System`.
        unsafe { System.dealloc(memory, layout) }
    }
}
