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
    }
    Ok(())
}

/// A vector of zeros.
pub fn zeroed<T: Pod>(count: usize) -> Result<Vec<T>> {
    memory::require(count as f64 * size_of::<T>() as f64, "reading it")?;
    Ok(bytemuck::zeroed_vec(count))
}

/// Moves the items of `later` to the end of `items`.
pub fn append<T>(items: &mut Vec<T>, later: &mut Vec<T>) -> Result<()> {
    reserve(items, later.len(), size_of::<T>())?;
    items.append(later);
    Ok(())
}
