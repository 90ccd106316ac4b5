//! Arrays that lie interleaved with others: the fields of records.

use crate::bail;
use crate::error::Result;
use crate::tensor::{Tensor, row_major_strides};

use super::bytes::{ByteLayout, Bytes};

/// The part of every record that one name stands for.
#[derive(Clone)]
pub struct RecordField {
    /// The bytes before it in the first record.
    pub offset: usize,
    /// What it is within one record, in row-major order.
    pub layout: ByteLayout,
}

impl RecordField {
    /// The field of an array of records that start `stride` bytes apart. Its own axes come last.
    pub fn of(&self, bytes: &Bytes, records: &[usize], stride: usize) -> Result<Tensor> {
        Ok(self.numbers(bytes, records, stride)?.with_complex(self.layout.is_complex))
    }

    fn numbers(&self, bytes: &Bytes, records: &[usize], stride: usize) -> Result<Tensor> {
        let (ByteLayout { dtype, big_endian, .. }, own) = (&self.layout, &self.layout.with_parts());
        let (dtype, big_endian) = (*dtype, *big_endian);
        let (shape, size) = ([records, own].concat(), dtype.bytes());
        if Tensor::checked_len(&shape)? == 0 {
            return Ok(Tensor::from_values(&shape, dtype, &[]));
        }
        let (count, run) = (records.iter().product::<usize>(), own.iter().product::<usize>());
        if count > 1 && stride < run * size {
            bail!("corrupt: a field of {} bytes lies in records of {stride}", run * size);
        }
        let reach = (count - 1).saturating_mul(stride).saturating_add(run * size);
        let bytes = bytes.part(self.offset, reach)?;
        if stride.is_multiple_of(size) {
            let outer = row_major_strides(records).into_iter();
            let outer = outer.map(|step| step.saturating_mul(stride / size));
            let strides = outer.chain(row_major_strides(own)).collect();
            return bytes.strided(&shape, dtype, strides, big_endian);
        }
        // Strides count whole elements, so these must be gathered.
        Ok(Tensor::paged_by_range(&shape, dtype, move |range| {
            let (all, mut out) = (&*bytes, vec![0; range.len() * size]);
            for (index, element) in range.zip(out.chunks_mut(size)) {
                element.copy_from_slice(&all[index / run * stride + index % run * size..][..size]);
                if big_endian {
                    element.reverse();
                }
            }
            out
        }))
    }
}
