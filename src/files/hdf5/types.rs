//! Finds the numbers in HDF5's datatypes.

use hdf5_reader::{Attribute, ByteOrder, Dataset, Datatype};

use crate::error;
use crate::error::Result;
use crate::files::bytes::{ByteLayout, Bytes};
use crate::files::fields::RecordField;
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};

/// What follows a dataset's name for one array in it, and where that lies in each element.
pub type Member = (String, Result<RecordField>);

/// The arrays of numbers in a dataset, and a count of its parts that are text or references.
pub fn members(dataset: &Dataset) -> (Vec<Member>, usize) {
    let (mut members, mut others) = (Vec::new(), 0);
    collect(dataset.dtype(), String::new(), 0, &mut members, &mut others);
    if let (Datatype::FloatingPoint { .. } | Datatype::FixedPoint { .. }, [(_, Ok(field))]) =
        (dataset.dtype(), &mut members[..])
    {
        let described = dataset.raw_datatype().map_err(super::explained);
        match described.and_then(|message| exact_type(&message, field.layout.dtype)) {
            Ok(dtype) => field.layout.dtype = dtype,
            Err(refusal) => members[0].1 = Err(refusal),
        }
    }
    (members, others)
}

fn collect(of: &Datatype, path: String, offset: usize, all: &mut Vec<Member>, others: &mut usize) {
    match of {
        Datatype::String { .. } | Datatype::Reference { .. } => *others += 1,
        Datatype::VarLen { kind: hdf5_reader::VarLenKind::String, .. } => *others += 1,
        Datatype::Array { base, .. } if matches!(**base, Datatype::String { .. }) => *others += 1,
        Datatype::Compound { fields, .. } if !is_complex(of) => {
            for field in fields {
                let (path, offset) =
                    (format!("{path}.{}", field.name), offset + field.byte_offset as usize);
                collect(&field.datatype, path, offset, all, others);
            }
        }
        _ => {
            // Only a whole dataset's type is described well enough to tell f16 from bf16.
            let is_doubtful = |layout: &ByteLayout| {
                layout.dtype == Format::F16.into() && !(path.is_empty() && layout.shape.is_empty())
            };
            let field = layout(of).and_then(|layout| match is_doubtful(&layout) {
                true => Err(unsupported("16-bit floats within a compound or an array")),
                false => Ok(RecordField { offset, layout }),
            });
            all.push((path, field));
        }
    }
}

/// h5py, MATLAB and NetCDF each name the two parts in their own way. Any other compound is read
/// field by field.
fn is_complex(datatype: &Datatype) -> bool {
    let Datatype::Compound { fields, .. } = datatype else { return false };
    let names: Vec<String> = fields.iter().map(|field| field.name.to_lowercase()).collect();
    [["r", "i"], ["re", "im"], ["real", "imag"]].iter().any(|pair| names == pair)
        && fields[0].datatype == fields[1].datatype
        && matches!(fields[0].datatype, Datatype::FloatingPoint { size: size @ (4 | 8), .. }
            if [0, 1].map(|at| fields[at].byte_offset as usize) == [0, usize::from(size)])
}

fn layout(datatype: &Datatype) -> Result<ByteLayout> {
    let (dtype, order) = match *datatype {
        Datatype::FixedPoint { size: size @ (1 | 2 | 4 | 8), signed, byte_order } => {
            (if signed { Dtype::Int(size) } else { Dtype::Uint(size) }, byte_order)
        }
        Datatype::Bitfield { size: size @ (1 | 2 | 4 | 8), byte_order } => {
            (Dtype::Uint(size), byte_order)
        }
        Datatype::FloatingPoint { size: 2, byte_order } => (Format::F16.into(), byte_order),
        Datatype::FloatingPoint { size: 4, byte_order } => (Format::F32.into(), byte_order),
        Datatype::FloatingPoint { size: 8, byte_order } => (Format::F64.into(), byte_order),
        Datatype::Enum { ref base, ref members } => {
            let (own, names) = (layout(base)?, members.iter().map(|it| (&*it.name, &*it.value)));
            let is_boolean = names.eq([("FALSE", &[0][..]), ("TRUE", &[1])]);
            return Ok(if is_boolean { ByteLayout { dtype: Dtype::Bool, ..own } } else { own });
        }
        Datatype::Array { ref base, ref dims } => {
            let mut own = layout(base)?;
            own.shape.splice(..0, dims.iter().map(|&length| length as usize));
            return Ok(own);
        }
        Datatype::FloatingPoint { size, .. } => {
            return Err(unsupported(&format!("floats of {size} bytes")));
        }
        Datatype::FixedPoint { size, .. } | Datatype::Bitfield { size, .. } => {
            return Err(unsupported(&format!("integers of {size} bytes")));
        }
        Datatype::Compound { ref fields, .. } if is_complex(datatype) => {
            return Ok(ByteLayout { is_complex: true, ..layout(&fields[0].datatype)? });
        }
        Datatype::VarLen { .. } => return Err(unsupported("sequences of variable length")),
        Datatype::Opaque { .. } => return Err(unsupported("opaque bytes")),
        _ => return Err(unsupported("arrays of compounds or references")),
    };
    let big_endian = order == ByteOrder::BigEndian;
    Ok(ByteLayout { shape: Vec::new(), dtype, big_endian, column_major: false, is_complex: false })
}

/// The library goes by a number's size alone. Its datatype message says which bits mean what.
fn exact_type(message: &[u8], by_size: Dtype) -> Result<Dtype> {
    const VAX_ORDER: u8 = 1 << 6;
    let bits = 8 * by_size.bytes() as u8;
    match (by_size.format(), message) {
        (None, &[_, _, _, _, _, _, _, _, 0, 0, precision, 0, ..]) if precision == bits => {
            Ok(by_size)
        }
        (None, _) => Err(unsupported("integers that fill only some of their bits")),
        (_, &[_, flags, _, _, _, _, _, _, 0, 0, _, 0, _, exponent, 0, fraction, low, high, ..])
            if flags & VAX_ORDER == 0 =>
        {
            match (bits, exponent, fraction, u16::from_le_bytes([low, high])) {
                (16, 5, 10, 15) | (32, 8, 23, 127) | (64, 11, 52, 1023) => Ok(by_size),
                (16, 8, 7, 127) => Ok(Format::Bf16.into()),
                _ => Err(unsupported(&format!(
                    "floats with {exponent} bits of exponent and {fraction} of fraction"
                ))),
            }
        }
        _ => Err(unsupported("floats in a layout other than IEEE 754's")),
    }
}

fn unsupported(elements: &str) -> crate::error::Error {
    error!("its elements are {elements}, which are not supported")
        .help("pick other datasets with FILE:NAME")
}

/// The numbers of an attribute, if that is what it holds.
pub fn numbers(attribute: Attribute) -> Option<Tensor> {
    let own = layout(&attribute.datatype).ok().filter(|own| !own.is_complex)?;
    let shape = vec![attribute.raw_data.len() / own.dtype.bytes()];
    Bytes::new(attribute.raw_data).packed(&ByteLayout { shape, ..own }).ok()
}
