//! Raw binary data, of which the user says everything.

use crate::error::Result;
use crate::tensor::{Dtype, Tensor, shape_text};
use crate::{bail, error};

use super::ReadOptions;
use super::bytes::{Bytes, Layout};
use super::options::ReadFlag::{BigEndian, ColumnMajor, Shape, StoredAs};

pub fn element_type(options: &ReadOptions) -> Result<Dtype> {
    options.stored_as.ok_or_else(|| {
        error!("raw binary data does not say its format or shape")
            .help("give them, for example: --stored-as f32 --shape 2,3")
    })
}

pub fn read(bytes: &Bytes, options: &ReadOptions) -> Result<Tensor> {
    let dtype = element_type(options)?;
    let (size, count) = (bytes.len(), bytes.len() / dtype.bytes());
    if size % dtype.bytes() != 0 {
        bail!("its {size} bytes are not a whole number of {dtype} values");
    }
    let shape = options.shape.clone().unwrap_or(vec![count]);
    let needed = Tensor::checked_len(&shape)?;
    if needed != count {
        return Err(error!(
            "its {size} bytes hold {count} {dtype} values, but the shape {} has {needed}",
            shape_text(&shape)
        )
        .help("check --stored-as and --shape, and that the file is whole"));
    }
    options.apply(&[StoredAs, Shape, BigEndian, ColumnMajor].map(|flag| (flag, true)));
    bytes.packed(&Layout {
        shape,
        dtype,
        big_endian: options.big_endian,
        column_major: options.column_major,
    })
}
