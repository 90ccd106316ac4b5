//! NumPy's `.npy`: a header written as a Python dictionary, then the packed array.

use std::io::{self, Write};

use crate::error::Result;
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::options::ReadFlag;
use super::output::write_elements;
use super::{ReadOptions, excerpt};

pub const MAGIC: &[u8] = b"\x93NUMPY";

pub struct NpyHeader {
    /// A type such as `<f4`, or the list of a structured array's fields.
    pub descriptor: String,
    pub column_major: bool,
    pub shape: Vec<usize>,
    /// Where the data starts.
    pub length: usize,
}

/// Whether a file starts as NumPy starts a structured array.
pub fn is_structured(head: &[u8]) -> bool {
    let lists_fields = |at| head.get(at..).is_some_and(|it: &[u8]| it.starts_with(b"{'descr': ["));
    lists_fields(10) || lists_fields(12)
}

impl NpyHeader {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (start, size) = match *bytes
            .strip_prefix(MAGIC)
            .ok_or_else(|| error!("not a .npy file: it does not start with NumPy's mark"))?
        {
            [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            [version @ (0 | 4..), ..] => bail!("unknown .npy version {version}"),
            _ => bail!("truncated inside the .npy header"),
        };
        let Some(text) = bytes.get(start..start + size) else {
            bail!(
                "truncated: the .npy header claims {size} bytes, but only {} are there",
                bytes.len() - start
            );
        };
        let text = String::from_utf8_lossy(&text[..size.min(u16::MAX.into())]).replace('"', "'");
        // A field may have the name of a key, so the keys are looked for outside the list of fields.
        let fields = text.find('[').zip(text.rfind(']')).and_then(|(a, b)| text.get(a..=b));
        let keys = fields.map_or(text.clone(), |fields| text.replacen(fields, "", 1));
        let value = |key: &str| {
            let after = keys.split_once(&format!("'{key}'"))?.1;
            Some(after.trim_start().strip_prefix(':')?.trim_start())
        };
        let parse = || {
            let descriptor = value("descr")?;
            let descriptor = match descriptor.strip_prefix('\'') {
                Some(_) => text.split_once("'descr'")?.1.split('\'').nth(1)?.into(),
                None => fields?.into(),
            };
            let column_major = match value("fortran_order")?.split([',', '}']).next()?.trim() {
                "True" => true,
                "False" => false,
                _ => return None,
            };
            let lengths = value("shape")?.strip_prefix('(')?.split_once(')')?.0.trim();
            let shape = lengths
                .split_terminator(',')
                .map(|length| length.trim().trim_end_matches('L').parse().ok());
            Some(Self {
                descriptor,
                column_major,
                shape: shape.collect::<Option<_>>()?,
                length: start + size,
            })
        };
        parse().ok_or_else(|| error!("corrupt .npy header `{}`", excerpt(&text)))
    }

    /// Whether the elements are strings.
    pub fn holds_text(&self) -> bool {
        !self.has_fields() && self.descriptor.contains(['S', 'U'])
    }

    pub fn has_fields(&self) -> bool {
        self.descriptor.starts_with('[')
    }

    pub fn layout(&self, options: &ReadOptions) -> Result<ByteLayout> {
        Ok(ByteLayout {
            shape: self.shape.clone(),
            dtype: element_type(&self.descriptor, options)?,
            big_endian: self.descriptor.starts_with('>'),
            column_major: self.column_major,
            is_complex: is_complex(&self.descriptor),
        })
    }
}

/// Whether a descriptor names complex numbers.
pub fn is_complex(descriptor: &str) -> bool {
    descriptor.trim_start_matches(['<', '>', '|', '=']).starts_with('c')
}

/// The type that a descriptor such as `<f4` names, or that of a complex one's parts. ml_dtypes writes bf16 as `<V2`, e5m2 as `<f1`,
/// and all its other one-byte types as `<V1`.
pub fn element_type(descriptor: &str, options: &ReadOptions) -> Result<Dtype> {
    let mut code = descriptor.strip_prefix(['<', '>', '|', '=']).unwrap_or(descriptor).chars();
    if descriptor.starts_with('[') {
        return Err(error!("it is a structured array, with a header that is too long or unusual")
            .help("save each field as an array of its own"));
    }
    let (kind, size) = (code.next().unwrap_or_default(), code.as_str().parse::<u8>().unwrap_or(0));
    let descriptor = excerpt(descriptor);
    Ok(match (kind, size) {
        ('f', 8) | ('c', 16) => Format::F64.into(),
        ('f', 4) | ('c', 8) => Format::F32.into(),
        ('f', 2) => Format::F16.into(),
        ('f', 1) => Format::E5m2.into(),
        ('i', 1 | 2 | 4 | 8) => options.viewed(Dtype::Int(size)),
        ('u', 1 | 2 | 4 | 8) => options.viewed(Dtype::Uint(size)),
        ('b', 1) => Dtype::Bool,
        ('V', 1 | 2 | 4 | 8) => {
            match options.stored_as.filter(|dtype| dtype.bytes() == usize::from(size)) {
                Some(dtype) => {
                    options.apply(&[(ReadFlag::StoredAs, true)]);
                    dtype
                }
                None if size == 2 => Format::Bf16.into(),
                None => {
                    let example = match size {
                        1 => {
                            "e4m3 for ml_dtypes' float8_e4m3fn, or e4m3fnuz, e5m2fnuz, e3m2, e2m3, \
                              e2m1, e8m0, int4 or uint4"
                        }
                        4 => "f32",
                        _ => "f64",
                    };
                    return Err(error!(
                        "it holds {size}-byte void data (`{descriptor}`), which does not say its \
                         format"
                    )
                    .help(format!("name the format: --stored-as {example}")));
                }
            }
        }
        ('O', _) => {
            return Err(error!("it holds pickled Python objects, not an array of numbers")
                .help("save arrays of numbers; np.savez holds several by name"));
        }
        ('f', 12 | 16) | ('c', 24 | 32) => {
            return Err(error!(
                "it holds long doubles (`{descriptor}`), which are wider than any format here"
            )
            .help("save it with .astype(np.float64)"));
        }
        _ => bail!("its elements (`{descriptor}`) are not numbers"),
    })
}

pub fn read(bytes: &Bytes, options: &ReadOptions) -> Result<Tensor> {
    let header = NpyHeader::parse(bytes)?;
    options.unpack(bytes.after(header.length)?.packed(&header.layout(options)?)?)
}

/// The type that `dtype` is saved as: f32 for the formats that NumPy lacks, and a byte for four bits.
pub fn saved_type(dtype: Dtype) -> Dtype {
    match dtype {
        Dtype::Float(Format::F64 | Format::F16) => dtype,
        Dtype::Float(_) => Format::F32.into(),
        Dtype::Int4 => Dtype::Int(1),
        Dtype::Uint4 => Dtype::Uint(1),
        _ => dtype,
    }
}

pub fn write(out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    if tensor.is_complex() {
        let dtype = if tensor.format() == Some(Format::F64) { Format::F64 } else { Format::F32 };
        write_header(out, &format!("<c{}", 2 * dtype.bytes()), tensor.value_shape())?;
        return write_elements(out, tensor, dtype.into());
    }
    let dtype = saved_type(tensor.dtype());
    let kind = match dtype {
        Dtype::Float(_) => 'f',
        Dtype::Int(_) | Dtype::Int4 => 'i',
        Dtype::Uint(_) | Dtype::Uint4 => 'u',
        Dtype::Bool => 'b',
    };
    let (order, size) = (if dtype.bytes() == 1 { '|' } else { '<' }, dtype.bytes());
    write_header(out, &format!("{order}{kind}{size}"), tensor.shape())?;
    write_elements(out, tensor, dtype)
}

pub fn write_header(out: &mut dyn Write, descriptor: &str, shape: &[usize]) -> io::Result<()> {
    let lengths: Vec<String> = shape.iter().map(usize::to_string).collect();
    let shape = lengths.join(", ") + if lengths.len() == 1 { "," } else { "" };
    let header =
        format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': ({shape}), }}");
    let padded = (header.len() + 11).next_multiple_of(64) - 11;
    out.write_all(&[MAGIC, &[1, 0], &(padded as u16 + 1).to_le_bytes()].concat())?;
    writeln!(out, "{header:padded$}")
}
