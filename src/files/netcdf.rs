//! NetCDF-3: the classic, 64-bit offset and 64-bit data formats. NetCDF-4 is HDF5.

use netcdf_reader::classic::{data::compute_record_stride, header::parse_header};
use netcdf_reader::{NcAttrValue, NcFormat, NcType, NcVariable};

use crate::error::{Context, Result};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::fields::RecordField;
use super::mask::{self, Conventions};
use super::{Contents, Entry, check_tensor_count};

const CORRUPT: &str = "truncated or corrupt NetCDF file";

pub fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [b'C', b'D', b'F', 1 | 2 | 5, ..])
}

/// The variables of numbers. Those of characters are passed over.
pub fn entries(bytes: &Bytes) -> Result<Vec<Entry>> {
    let format = match bytes[3] {
        1 => NcFormat::Classic,
        2 => NcFormat::Offset64,
        _ => NcFormat::Cdf5,
    };
    if bytes.get(4..8) == Some(&[0xff; 4]) {
        return Err(error!("it was written as a stream, and does not say how many records it has")
            .help("copy it with nccopy"));
    }
    let header = parse_header(bytes, format).about(CORRUPT)?;
    check_tensor_count(header.variables.len())?;
    let stride = compute_record_stride(&header.variables).about(CORRUPT)? as usize;
    let (count, mut entries) = (header.variables.len(), Vec::new());
    let attributes = header.variables.iter().flat_map(|variable| &variable.attributes);
    let attributes = attributes.chain(&header.global_attributes);
    let attributes = attributes.filter(|it| mask::is_unread(&it.name)).count();
    for variable in header.variables {
        if let Some(dtype) = element_type(&variable.dtype) {
            let (bytes, name) = (bytes.clone(), variable.name.clone());
            entries.push(Entry::new(name, move || read(&bytes, &variable, dtype, stride)));
        }
    }
    let others = count - entries.len();
    Ok(Entry::beside_attributes(Entry::beside_others(entries, others), attributes))
}

fn element_type(declared: &NcType) -> Option<Dtype> {
    Some(match declared {
        NcType::Byte => Dtype::Int(1),
        NcType::Short => Dtype::Int(2),
        NcType::Int => Dtype::Int(4),
        NcType::Int64 => Dtype::Int(8),
        NcType::UByte => Dtype::Uint(1),
        NcType::UShort => Dtype::Uint(2),
        NcType::UInt => Dtype::Uint(4),
        NcType::UInt64 => Dtype::Uint(8),
        NcType::Float => Format::F32.into(),
        NcType::Double => Format::F64.into(),
        _ => return None,
    })
}

fn read(bytes: &Bytes, variable: &NcVariable, dtype: Dtype, stride: usize) -> Result<Contents> {
    if variable.dimensions.iter().skip(1).any(|dimension| dimension.is_unlimited) {
        bail!("{CORRUPT}: only the first dimension can be unlimited");
    }
    let shape: Vec<usize> = variable.dimensions.iter().map(|it| it.size as usize).collect();
    let (records, own) = shape.split_at(usize::from(variable.is_record_var));
    let layout = ByteLayout {
        shape: own.to_vec(),
        dtype,
        big_endian: true,
        column_major: false,
        is_complex: false,
    };
    let field = RecordField { offset: variable.data_offset as usize, layout };
    let stored = field.of(bytes, records, if variable.is_record_var { stride } else { 0 })?;

    let attribute =
        |name: &str| Some(&variable.attributes.iter().find(|it| it.name == name)?.value);
    let is_unsigned = attribute("_Unsigned").and_then(NcAttrValue::as_string);
    let is_unsigned = is_unsigned.is_some_and(|text| text.eq_ignore_ascii_case("true"));
    let conventions = Conventions { is_netcdf: true, is_unsigned };
    let mut contents = mask::decoded(stored, &|name| numbers(attribute(name)?), conventions)?;
    contents.labels.dimensions = variable.dimensions.iter().map(|it| it.name.clone()).collect();
    contents.labels.unlimited = variable.is_record_var.then_some(0);
    Ok(contents)
}

fn numbers(value: &NcAttrValue) -> Option<Tensor> {
    Some(match value {
        NcAttrValue::Floats(all) => Tensor::from_stored(&[all.len()], Format::F32, all.clone()),
        NcAttrValue::Int64s(all) => Tensor::from_stored(&[all.len()], Dtype::Int(8), all.clone()),
        NcAttrValue::UInt64s(all) => Tensor::from_stored(&[all.len()], Dtype::Uint(8), all.clone()),
        _ => value.as_f64_vec().map(|all| Tensor::from_stored(&[all.len()], Format::F64, all))?,
    })
}
