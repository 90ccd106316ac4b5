//! A fingerprint of a tensor's bits.

use xxhash_rust::xxh3::Xxh3Default;

use crate::tensor::{CHUNK, Tensor};

use super::sides::cut;

/// XXH3-128, in hexadecimal, of the type's name, a zero byte, the number of axes and each length as
/// little-endian 64-bit words, then the elements' little-endian bytes in row-major order.
///
/// Saved baselines hold these, so the definition never changes. Storage plays no part in it.
pub fn digest(tensor: &Tensor) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(format!("{}\0", tensor.dtype()).as_bytes());
    for &word in [tensor.shape().len()].iter().chain(tensor.shape()) {
        hasher.update(&(word as u64).to_le_bytes());
    }
    for range in cut(0..tensor.len(), 4 * CHUNK) {
        hasher.update(&tensor.read_bytes(range.start, range.len()));
    }
    format!("{:032x}", hasher.digest128())
}
