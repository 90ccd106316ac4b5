//! A fingerprint of a tensor's bits.

use xxhash_rust::xxh3::Xxh3Default;

use crate::tensor::{CHUNK, Tensor};

use super::sides::cut;

/// What begins the digest of a vast sparse tensor, which no other digest can be compared with.
pub const SPARSE_DIGEST: &str = "sparse-";

/// XXH3-128, in hexadecimal, of the type's name, a zero byte, the number of axes and each length as
/// little-endian 64-bit words, then the elements' little-endian bytes in row-major order.
///
/// A [vast](Tensor::is_vast) sparse tensor has, in place of its elements, the row-major index and
/// the f64 bits of each that is not +0, and its digest begins with [`SPARSE_DIGEST`].
///
/// Saved baselines hold these, so the definition never changes.
pub fn digest(tensor: &Tensor) -> String {
    let mut hasher = Xxh3Default::new();
    hasher.update(format!("{}\0", tensor.dtype()).as_bytes());
    for &word in [tensor.shape().len()].iter().chain(tensor.shape()) {
        hasher.update(&(word as u64).to_le_bytes());
    }
    if tensor.is_vast() {
        for (index, value) in tensor.entries().filter(|entry| entry.1.to_bits() != 0) {
            hasher.update([index as u64, value.to_bits()].map(u64::to_le_bytes).as_flattened());
        }
        return format!("{SPARSE_DIGEST}{:032x}", hasher.digest128());
    }
    for range in cut(0..tensor.len(), 4 * CHUNK) {
        hasher.update(&tensor.read_bytes(range.start, range.len()));
    }
    format!("{:032x}", hasher.digest128())
}
