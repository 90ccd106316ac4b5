//! Elements that a file marks as absent, and values that it stores scaled.

use std::ops::Range;

use rayon::prelude::*;

use crate::bail;
use crate::error::Result;
use crate::number::Format;
use crate::tensor::{CHUNK, Dtype, Tensor};

use super::options::ReadFlag;
use super::{Contents, Labels, ReadOptions};

/// The numbers that an attribute of a variable holds.
pub type Attributes<'a> = &'a dyn Fn(&str) -> Option<Tensor>;

/// Follows the CF conventions for `_FillValue`, `missing_value`, `scale_factor` and `add_offset`.
///
/// `valid_range` masks nothing here: a value that has blown up is what a comparison must show.
pub fn decoded(
    stored: Tensor,
    attribute: Attributes,
    Conventions { is_netcdf, is_unsigned }: Conventions,
) -> Result<Contents> {
    let own = stored.dtype();
    let viewed = match own {
        Dtype::Int(bytes) if is_unsigned => Dtype::Uint(bytes),
        _ => own,
    };
    let fill = attribute("_FillValue");
    let unwritten = default_fill(own).filter(|_| is_netcdf && fill.is_none());
    let mut marks: Vec<u64> = unwritten.into_iter().collect();
    for values in fill.into_iter().chain(attribute("missing_value")) {
        marks.extend((0..values.len()).filter_map(|at| match values.dtype() == own {
            true => Some(values.bits(at)),
            false => pattern(values.get(at), own).or(pattern(values.get(at), viewed)),
        }));
    }
    let stored = if viewed == own { stored } else { stored.reinterpreted(viewed) };
    let [scale, offset] = ["scale_factor", "add_offset"].map(attribute);
    let values = unpacked(&stored, scale, offset)?;
    if marks.is_empty() { Ok(values.into()) } else { masked(values, equal_to(&stored, marks)) }
}

/// What a file says of a variable other than in numbers.
pub struct Conventions {
    /// Whether what was never written holds NetCDF's default fill value.
    pub is_netcdf: bool,
    /// Whether `_Unsigned` is true.
    pub is_unsigned: bool,
}

/// The NC_FILL constants of netcdf.h. Bytes have too few values to spare one.
fn default_fill(dtype: Dtype) -> Option<u64> {
    match dtype {
        Dtype::Float(Format::F32 | Format::F64) => pattern(9.969_209_968_386_869e36, dtype),
        Dtype::Int(2) => pattern(-32_767.0, dtype),
        Dtype::Int(4) => pattern(-2_147_483_647.0, dtype),
        Dtype::Int(8) => Some((i64::MIN + 2) as u64),
        Dtype::Uint(2) => Some(u16::MAX.into()),
        Dtype::Uint(4) => Some(u32::MAX.into()),
        Dtype::Uint(8) => Some(u64::MAX - 1),
        _ => None,
    }
}

/// The bits with which `dtype` stores a number, if it can.
fn pattern(value: f64, dtype: Dtype) -> Option<u64> {
    let held = dtype.format().map_or(value, |format| format.round(value));
    let bits = dtype.encode(held);
    let read = dtype.decode(bits);
    (read == held && held.is_finite() == value.is_finite() || read.is_nan() && value.is_nan())
        .then_some(bits)
}

/// Where the elements have one of these patterns. A NaN among them stands for every NaN.
fn equal_to(stored: &Tensor, marks: Vec<u64>) -> Tensor {
    let (source, dtype) = (stored.clone(), stored.dtype());
    let has_nan = marks.iter().any(|&bits| dtype.decode(bits).is_nan());
    Tensor::paged_by_range(stored.shape(), Dtype::Bool, move |range| {
        let mut flags = vec![0u8; range.len()];
        let bytes = source.read_bytes(range.start, range.len());
        for &mark in &marks {
            match dtype.bytes() {
                1 => flag::<1>(&bytes, mark, &mut flags),
                2 => flag::<2>(&bytes, mark, &mut flags),
                4 => flag::<4>(&bytes, mark, &mut flags),
                _ => flag::<8>(&bytes, mark, &mut flags),
            }
        }
        if has_nan {
            let values = values_in(&source, range);
            flags.iter_mut().zip(values).for_each(|(flag, x)| *flag |= u8::from(x.is_nan()));
        }
        flags
    })
}

fn flag<const SIZE: usize>(bytes: &[u8], mark: u64, flags: &mut [u8]) {
    let mark: [u8; SIZE] = std::array::from_fn(|at| mark.to_le_bytes()[at]);
    for (flag, element) in flags.iter_mut().zip(bytes.as_chunks::<SIZE>().0) {
        *flag |= u8::from(*element == mark);
    }
}

fn values_in(tensor: &Tensor, range: Range<usize>) -> Vec<f64> {
    let mut values = vec![0.0; range.len()];
    tensor.read_f64(range.start, &mut values);
    values
}

fn any_piece(tensor: &Tensor, test: impl Fn(Range<usize>) -> bool + Sync) -> bool {
    let piece = |at: usize| at * CHUNK..tensor.len().min((at + 1) * CHUNK);
    (0..tensor.len().div_ceil(CHUNK)).into_par_iter().any(|at| test(piece(at)))
}

/// `stored * scale + offset`, with each step rounded as NumPy's promotion has it.
fn unpacked(stored: &Tensor, scale: Option<Tensor>, offset: Option<Tensor>) -> Result<Tensor> {
    let parts = || scale.iter().chain(&offset);
    if parts().any(|part| part.len() != 1) {
        bail!("its scale_factor or add_offset is not one number");
    }
    let fits_f32 = |it: &Tensor| it.format() == Some(Format::F32) || it.dtype().bytes() <= 2;
    let format = if parts().chain([stored]).all(fits_f32) { Format::F32 } else { Format::F64 };
    let scale = scale.map_or(1.0, |scale| scale.get(0));
    // Adding -0 changes no value, not even a zero's sign.
    let offset = offset.map_or(-0.0, |offset| offset.get(0));
    if scale == 1.0 && offset == 0.0 {
        return Ok(stored.clone());
    }
    refuse_wide_integers(stored, None)?;
    let source = stored.clone();
    Ok(Tensor::paged_from_chunks(stored.shape(), format, move |start, out| {
        source.read_f64(start, out);
        match format {
            Format::F32 => {
                let (scale, offset) = (scale as f32, offset as f32);
                out.iter_mut().for_each(|x| *x = (*x as f32 * scale + offset).into());
            }
            _ => out.iter_mut().for_each(|x| *x = *x * scale + offset),
        }
    }))
}

fn refuse_wide_integers(tensor: &Tensor, mask: Option<&Tensor>) -> Result<()> {
    let is_wide = |range: Range<usize>| {
        let flags = mask.map(|mask| mask.read_bytes(range.start, range.len()));
        let is_shown = |at: usize| flags.as_ref().is_none_or(|flags| flags[at] == 0);
        let values = values_in(tensor, range);
        values.iter().enumerate().any(|(at, x)| x.abs() >= 2f64.powi(53) && is_shown(at))
    };
    if matches!(tensor.dtype(), Dtype::Int(8) | Dtype::Uint(8)) && any_piece(tensor, is_wide) {
        bail!("masked or scaled integers are read as f64, which would change those from 2^53 on");
    }
    Ok(())
}

/// The values with NaN wherever the mask is set. Integers that have such a place become f64.
pub fn masked(values: Tensor, mask: Tensor) -> Result<Contents> {
    let mask = match mask.shape() == values.shape() {
        true => mask,
        // A complex number has one flag for both its parts.
        false => mask.reshaped(&[mask.shape(), &[1]].concat()).broadcast_to(values.shape()),
    };
    let is_set = |range: Range<usize>| {
        mask.read_bytes(range.start, range.len()).iter().fold(0, |any, flag| any | flag) != 0
    };
    let with = |tensor, mask| {
        Ok(Contents { tensor, labels: Labels { mask: Some(mask), ..Labels::default() } })
    };
    if !any_piece(&mask, is_set) {
        let unset = Tensor::from_values(&[], Dtype::Bool, &[0.0]).broadcast_to(mask.shape());
        return with(values, unset);
    }
    refuse_wide_integers(&values, Some(&mask))?;
    let format = values.format().filter(|own| own.has_nan());
    let (source, flags) = (values.clone(), mask.clone());
    let fill = move |start, out: &mut [f64]| {
        source.read_f64(start, out);
        let flags = flags.read_bytes(start, out.len());
        for (x, &flag) in out.iter_mut().zip(&*flags) {
            *x = if flag == 0 { *x } else { f64::NAN };
        }
    };
    let filled = Tensor::paged_from_chunks(values.shape(), format.unwrap_or(Format::F64), fill);
    with(filled.with_complex(values.is_complex()), mask)
}

/// Masks the numbers that the user declares as missing, in any dense tensor.
pub fn declared(contents: Contents, options: &ReadOptions) -> Result<Contents> {
    let Contents { tensor, labels } = &contents;
    let numbers = options.missing.iter().filter_map(|text| text.parse().ok());
    let marks: Vec<u64> = numbers.filter_map(|value| pattern(value, tensor.dtype())).collect();
    if marks.is_empty() || tensor.sparse().is_some() || tensor.is_complex() {
        return Ok(contents);
    }
    options.apply(&[(ReadFlag::Missing, true)]);
    let (found, earlier) = (equal_to(tensor, marks), labels.mask.clone());
    let mask = Tensor::paged_by_range(tensor.shape(), Dtype::Bool, move |range| {
        let mut flags = found.read_bytes(range.start, range.len()).into_owned();
        if let Some(earlier) = &earlier {
            let earlier = earlier.read_bytes(range.start, range.len());
            flags.iter_mut().zip(&*earlier).for_each(|(flag, other)| *flag |= other);
        }
        flags
    });
    let Contents { tensor: values, labels: Labels { mask, .. } } = masked(tensor.clone(), mask)?;
    Ok(match tensor.last_places() {
        // In text, a missing value is a NaN however it is spelled.
        Some(places) => Contents { tensor: values.printed(places.stored().to_vec()), ..contents },
        None => Contents { tensor: values, labels: Labels { mask, ..contents.labels } },
    })
}

/// Whether an attribute is the user's own, and has no bearing on how values are read or named.
pub fn is_unread(attribute: &str) -> bool {
    const READ: [&str; 6] =
        ["missing_value", "scale_factor", "add_offset", "CLASS", "NAME", "REFERENCE_LIST"];
    !READ.contains(&attribute)
        && !["_", "DIMENSION_", "MATLAB_"].iter().any(|start| attribute.starts_with(start))
}
