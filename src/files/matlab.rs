//! MATLAB's level 5 format, which `save` writes by default and for -v6 and -v7.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

use crate::error::{Context, Error, Result};
use crate::number::Format;
use crate::tensor::{Dtype, Tensor};
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes, Limit};
use super::{Entry, check_tensor_count, sparse};

const HEADER: usize = 128;
const MAX_DEPTH: usize = 100;

/// The types of data elements that are not numbers.
const MATRIX: u32 = 14;
const COMPRESSED: u32 = 15;

/// The classes of arrays that are not dense numbers.
const CELL: u8 = 1;
const STRUCT: u8 = 2;
const SPARSE: u8 = 5;
const OPAQUE: u8 = 17;

/// From level 5 on, 124 bytes of text lead to the version and a mark of the byte order.
pub fn recognises(bytes: &[u8]) -> bool {
    let has_version =
        matches!(bytes.get(124..HEADER), Some([0, 1 | 2, b'I', b'M'] | [1 | 2, 0, b'M', b'I']));
    has_version && bytes[..4].iter().all(u8::is_ascii_graphic)
        || bytes.starts_with(b"MATLAB ") && bytes.get(10..19) == Some(b" MAT-file")
}

fn corrupt() -> Error {
    error!("truncated or corrupt MATLAB file")
}

/// The arrays of numbers. Those in structures and cells get dotted names, counted from 1.
pub fn entries(bytes: &Bytes) -> Result<Vec<Entry>> {
    /// Enough for the flags, the name and a shape of the most axes.
    const HEAD: u64 = 1024;
    let big_endian = match bytes.get(124..HEADER) {
        Some([0, 1, b'I', b'M']) => false,
        Some([1, 0, b'M', b'I']) => true,
        _ => return Err(corrupt()),
    };
    let mut file = DataElements { rest: bytes.after(HEADER)?, big_endian };
    let mut found = Variables::default();
    while !file.rest.is_empty() {
        let (kind, data) = file.next()?;
        if kind != COMPRESSED {
            found.variable(MatArray::parse((kind, data), big_endian)?)?;
            continue;
        }
        let mut head = Vec::new();
        ZlibDecoder::new(&data[..]).take(HEAD).read_to_end(&mut head).about(corrupt())?;
        let whole = move || {
            let rest = Bytes::spool(ZlibDecoder::new(&data[..]), &|_| Ok(Limit::unpacked()));
            let mut inner =
                DataElements { rest: rest.map_err(|it| it.about(corrupt()))?, big_endian };
            MatArray::parse(inner.next()?, big_endian)
        };
        // An array of numbers is unpacked only when it is wanted.
        let start = MatArray::parse((MATRIX, Bytes::new(head).after(8)?), big_endian)?;
        match start.element_type().filter(|_| !start.name.is_empty()) {
            Some(_) => found.entries.push(Entry::new(start.name, move || whole()?.numbers())),
            None => found.variable(whole()?)?,
        }
        check_tensor_count(found.entries.len())?;
    }
    Ok(Entry::beside_others(found.entries, found.others))
}

/// A run of tagged elements.
#[derive(Clone)]
struct DataElements {
    rest: Bytes,
    big_endian: bool,
}

impl DataElements {
    /// The type and the bytes of the next one.
    fn next(&mut self) -> Result<(u32, Bytes)> {
        let word = |at: usize| {
            let word = *self.rest.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(corrupt)?;
            Result::Ok(if self.big_endian {
                u32::from_be_bytes(word)
            } else {
                u32::from_le_bytes(word)
            })
        };
        // Up to four bytes share the tag, whose first word then holds their count too.
        let (kind, start, length) = match word(0)? {
            tag @ 0x1_0000.. => (tag & 0xffff, 4, tag as usize >> 16),
            kind => (kind, 8, word(4)? as usize),
        };
        let data = self.rest.part(start, length)?;
        let end = (start + length).next_multiple_of(if kind == COMPRESSED { 1 } else { 8 });
        self.rest = self.rest.after(end.min(self.rest.len()))?;
        Ok((kind, data))
    }

    /// The next one as numbers: a list, or the columns of an array of this shape.
    fn numbers(&mut self, shape: Option<&[usize]>) -> Result<Tensor> {
        let (kind, data) = self.next()?;
        let dtype = match kind {
            1 | 3 | 5 => Dtype::Int(1 << (kind / 2)),
            2 | 4 | 6 => Dtype::Uint(1 << (kind / 2 - 1)),
            7 => Format::F32.into(),
            9 => Format::F64.into(),
            12 => Dtype::Int(8),
            13 => Dtype::Uint(8),
            _ => return Err(corrupt()),
        };
        let shape = shape.map_or(vec![data.len() / dtype.bytes()], <[usize]>::to_vec);
        data.packed(&ByteLayout {
            shape,
            dtype,
            big_endian: self.big_endian,
            column_major: true,
            is_complex: false,
        })
    }

    fn sizes(&mut self) -> Result<Vec<usize>> {
        sparse::indices(&self.numbers(None)?, 1 << 32).map_err(|_| corrupt())
    }
}

#[derive(Clone)]
struct MatArray {
    class: u8,
    is_complex: bool,
    is_logical: bool,
    shape: Vec<usize>,
    name: String,
    /// What follows the name.
    parts: DataElements,
}

impl MatArray {
    fn parse((kind, rest): (u32, Bytes), big_endian: bool) -> Result<Self> {
        let mut parts = DataElements { rest, big_endian };
        let flags = *parts.sizes()?.first().filter(|_| kind == MATRIX).ok_or_else(corrupt)?;
        let class = flags as u8;
        let shape = if class == OPAQUE { Vec::new() } else { parts.sizes()? };
        let name = String::from_utf8_lossy(&parts.next()?.1).into_owned();
        let [is_complex, is_logical] = [0x800, 0x200].map(|bit| flags & bit != 0);
        Ok(Self { class, is_complex, is_logical, shape, name, parts })
    }

    fn element_type(&self) -> Option<Dtype> {
        Some(match self.class {
            SPARSE..=15 if self.is_logical => Dtype::Bool,
            SPARSE | 6 => Format::F64.into(),
            7 => Format::F32.into(),
            8 | 10 | 12 | 14 => Dtype::Int(1 << (self.class / 2 - 4)),
            9 | 11 | 13 | 15 => Dtype::Uint(1 << (self.class / 2 - 4)),
            _ => return None,
        })
    }

    fn numbers(mut self) -> Result<Tensor> {
        let class = self.element_type().ok_or_else(corrupt)?;
        if self.class != SPARSE {
            let shape = self.shape.clone();
            return self.values(Some(&shape), class);
        }
        let (indices, starts) = (self.parts.numbers(None)?, self.parts.numbers(None)?);
        // MATLAB tags a logical matrix's bytes as doubles, but all that is stored is true.
        let data = match self.is_logical {
            true => Tensor::from_values(&[], class, &[1.0]).broadcast_to(indices.shape()),
            false => self.values(None, class)?,
        };
        sparse_matrix(&self.shape, [&starts, &indices, &data])
    }

    /// The next part, or the next two if they are those of complex numbers.
    fn values(&mut self, shape: Option<&[usize]>, class: Dtype) -> Result<Tensor> {
        let real = converted(self.parts.numbers(shape)?, class)?;
        if !self.is_complex {
            return Ok(real);
        }
        let imaginary = converted(self.parts.numbers(Some(real.shape()))?, class)?;
        Ok(Tensor::from_parts([real, imaginary]))
    }
}

/// MATLAB stores whole numbers in the narrowest type that holds them, whatever their class.
fn converted(stored: Tensor, class: Dtype) -> Result<Tensor> {
    if stored.dtype() == class {
        return Ok(stored);
    }
    if class.format().is_none() && stored.dtype().bytes() == 8 && stored.format().is_none() {
        return Err(corrupt());
    }
    let source = stored.clone();
    Ok(Tensor::paged_by_range(stored.shape(), class, move |range| {
        let (mut values, mut bytes) =
            (vec![0.0; range.len()], vec![0; range.len() * class.bytes()]);
        source.read_f64(range.start, &mut values);
        if let Some(format) = class.format().filter(|&format| format != Format::F64) {
            values.iter_mut().for_each(|x| *x = format.round(*x));
        }
        class.encode_all(&values, &mut bytes);
        bytes
    }))
}

/// Compressed columns, whose arrays may have room for more entries than there are.
pub fn sparse_matrix(shape: &[usize], [starts, indices, data]: [&Tensor; 3]) -> Result<Tensor> {
    let count = starts.len().checked_sub(1).map(|last| starts.get(last) as usize);
    let used = |all: &Tensor| match count {
        Some(count) if count <= all.value_shape().iter().product() => {
            Ok(all.map_parts(|part| part.reshaped(&[part.len()]).sliced(0, 0..count)))
        }
        _ => Err(corrupt()),
    };
    sparse::from_compressed("csc", shape, [starts, &used(indices)?, &used(data)?])
}

#[derive(Default)]
struct Variables {
    entries: Vec<Entry>,
    /// Text, objects and function handles.
    others: usize,
}

impl Variables {
    fn variable(&mut self, array: MatArray) -> Result<()> {
        match array.name.clone() {
            // A variable without a name holds the insides of objects.
            name if name.is_empty() => Ok(()),
            name => self.visit(array, name, 0),
        }
    }

    fn visit(&mut self, mut array: MatArray, name: String, depth: usize) -> Result<()> {
        check_tensor_count(self.entries.len() + self.others)?;
        if depth > MAX_DEPTH {
            bail!("its structures and cells nest past the limit of {MAX_DEPTH}");
        }
        let count = Tensor::checked_len(&array.shape)?;
        let fields: Vec<String> = match array.class {
            _ if array.element_type().is_some() => {
                self.entries.push(Entry::new(name, move || array.clone().numbers()));
                return Ok(());
            }
            CELL => vec![String::new()],
            STRUCT => {
                let width = array.parts.sizes()?.first().copied().ok_or_else(corrupt)?;
                let field = |padded: &[u8]| {
                    let own = padded.split(|&byte| byte == 0).next().unwrap_or_default();
                    format!(".{}", String::from_utf8_lossy(own))
                };
                array.parts.next()?.1.chunks(width.max(1)).map(field).collect()
            }
            _ => {
                self.others += 1;
                return Ok(());
            }
        };
        for at in (1..=count).take_while(|_| !fields.is_empty()) {
            let is_lone = array.class == STRUCT && count == 1;
            let element = if is_lone { name.clone() } else { format!("{name}.{at}") };
            for field in &fields {
                let (name, part) = (format!("{element}{field}"), array.parts.next()?);
                if part.1.is_empty() {
                    check_tensor_count(self.entries.len())?;
                    let empty = || Ok(Tensor::from_values(&[0, 0], Format::F64, &[]));
                    self.entries.push(Entry::new(name, empty));
                } else {
                    self.visit(MatArray::parse(part, array.parts.big_endian)?, name, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}
