//! Memory for what a file unpacks to, refused before it is taken if it cannot be had.

use bytemuck::Pod;

use crate::error::Result;
use crate::tensor::memory;

/// Makes room for `more` items. `item_bytes` is what each takes here and in any vector beside it.
pub fn reserve<T>(items: &mut Vec<T>, more: usize, item_bytes: usize) -> Result<()> {
    if items.capacity() - items.len() < more {
        let count = (items.len() + more).max(2 * items.len());
        memory::require(count as f64 * item_bytes as f64, "reading it")?;
        items.reserve_exact(count - items.len());
        prefer_huge_pages(items);
    }
    Ok(())
}

/// A vector of zeros.
pub fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    memory::require(count as f64 * size_of::<T>() as f64, "reading it")?;
    let mut items = bytemuck::zeroed_vec(count);
    prefer_huge_pages(&mut items);
    Ok(items)
}

/// Moves the items of `later` to the end of `items`.
pub fn append<T>(items: &mut Vec<T>, later: &mut Vec<T>) -> Result<()> {
    reserve(items, later.len(), size_of::<T>())?;
    items.append(later);
    Ok(())
}

/// Faults on small pages would take longer than parsing does.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(items: &mut Vec<T>) {
    const PAGE: usize = 4096;
    let bytes = items.capacity() * size_of::<T>();
    if bytes >= 2 << 20 {
        // Advice on only part of the allocator's mapping would stop it from growing in place.
        let before = items.as_ptr().addr() % PAGE;
        let start = items.as_mut_ptr().wrapping_byte_sub(before);
        // SAFETY: each of the pages holds part of `items`, and this advice changes no contents.
        unsafe { libc::madvise(start.cast(), before + bytes, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages<T>(_: &mut Vec<T>) {}
