//! Raw binary data, of which the user says everything.

use crate::error::Result;
use crate::tensor::{Dtype, Tensor, shape_text};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::options::ReadFlag::{BigEndian, ColumnMajor, Offset, Packed, Shape, StoredAs};
use super::{ReadOptions, packing};

pub fn element_type(options: &ReadOptions) -> Result<Dtype> {
    options.stored_as.ok_or_else(|| {
        error!("raw binary data does not say its format or shape")
            .help("give them, for example: --stored-as f32 --shape 2,3")
    })
}

pub fn read(bytes: &Bytes, options: &ReadOptions) -> Result<Tensor> {
    let dtype = element_type(options)?;
    let bytes = &window(bytes, dtype, options)?;
    let (size, is_packed) = (bytes.len(), options.packed_type()?.is_some());
    let is_complex = options.pairs_up(dtype);
    let (each, kind) =
        if is_complex { (2 * dtype.bytes(), "complex ") } else { (dtype.bytes(), "") };
    let count = if is_packed { 8 * size / dtype.bits() } else { size / each };
    if size % each != 0 {
        bail!("its {size} bytes are not a whole number of {kind}{dtype} values");
    }
    let shape = options.shape.clone().unwrap_or(vec![count]);
    let needed = Tensor::checked_len(&shape)?;
    let fits = if is_packed { packing::packed_len(needed, dtype) == size } else { needed == count };
    if !fits {
        return Err(error!(
            "its {size} bytes hold {count} {kind}{dtype} values, but the shape {} has {needed}",
            shape_text(&shape)
        )
        .help("check --stored-as and --shape, and that the file is whole"));
    }
    options.apply(&[StoredAs, Packed, Shape, BigEndian, ColumnMajor].map(|flag| (flag, true)));
    let ReadOptions { big_endian, column_major, .. } = *options;
    if !is_packed {
        return packing::checked(bytes.packed(&ByteLayout {
            shape,
            dtype,
            big_endian,
            column_major,
            is_complex,
        })?);
    }
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    if column_major {
        axes.reverse();
    }
    let stored: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
    Ok(packing::unpacked(&bytes.as_tensor()?, &stored, dtype).permuted(&axes))
}

/// The bytes from the offset on. With a shape as well, whatever follows the array is left out.
fn window(bytes: &Bytes, dtype: Dtype, options: &ReadOptions) -> Result<Bytes> {
    options.apply(&[(Offset, true)]);
    match (options.offset, &options.shape) {
        (None, _) => Ok(bytes.clone()),
        (Some(start), None) => bytes.after(start),
        (Some(start), Some(shape)) => {
            let count = Tensor::checked_len(shape)? << u8::from(options.pairs_up(dtype));
            let packed = options.packed_type()?.map(|_| packing::packed_len(count, dtype));
            bytes.part(start, packed.unwrap_or(count * dtype.bytes()))
        }
    }
}
