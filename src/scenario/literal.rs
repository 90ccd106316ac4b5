//! Tensors written out in a scenario.

use toml::Value;

use crate::error::Result;
use crate::number::{Format, parse};
use crate::op::Role;
use crate::tensor::{Csr, Dtype, Tensor, shape_text};
use crate::{bail, error};

/// How the elements are written.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    Values,
    Bits,
}

/// Reads nested lists. `patterns` is the format of bit patterns, where the scenario names one.
pub fn tensor(
    nested: &Value,
    notation: Notation,
    shape: Option<&[usize]>,
    patterns: Option<Format>,
    role: Role,
) -> Result<Tensor> {
    let lists = std::iter::successors(nested.as_array(), |list| list.first()?.as_array());
    let written: Vec<usize> = lists.map(Vec::len).collect();
    let mut leaves = Vec::new();
    flatten(nested, &written, &mut leaves)?;
    let shape = shape.unwrap_or(&written);
    if Tensor::checked_len(shape)? != leaves.len() {
        bail!("{} values do not fill the shape {}", leaves.len(), shape_text(shape));
    }
    let elements =
        leaves.iter().map(|leaf| element(leaf, notation, patterns)).collect::<Result<Vec<_>>>()?;
    let dtype = match role {
        Role::Selector if leaves.iter().all(|leaf| leaf.is_bool()) => Dtype::Bool,
        Role::Selector if leaves.iter().all(|leaf| leaf.is_integer()) => Dtype::INDEX,
        _ => elements
            .iter()
            .flatten()
            .map(|element| element.1)
            .reduce(Format::wider)
            .unwrap_or(Format::F64)
            .into(),
    };
    let values: Vec<f64> = elements.iter().flatten().map(|element| element.0).collect();
    if values.len() == elements.len() {
        return Ok(Tensor::from_values(shape, dtype, &values));
    }
    let columns = shape.last().copied().unwrap_or(1);
    let (mut starts, mut indices) = (vec![0], Vec::new());
    for row in elements.chunks(columns) {
        indices.extend((0..columns).filter(|&column| row[column].is_some()));
        starts.push(indices.len());
    }
    Ok(Tensor::from_sparse(
        shape,
        dtype,
        Csr::new((starts.len() - 1, columns), starts, indices, values),
    ))
}

fn flatten<'a>(value: &'a Value, shape: &[usize], leaves: &mut Vec<&'a Value>) -> Result<()> {
    match (value.as_array(), shape) {
        (None, []) => leaves.push(value),
        (Some(list), [length, rest @ ..]) if list.len() == *length => {
            list.iter().try_for_each(|item| flatten(item, rest, leaves))?;
        }
        _ => {
            return Err(error!("the rows are not all of one length")
                .help("each list needs as many items as the first at its depth"));
        }
    }
    Ok(())
}

/// An element's value and the format that it was written in, or `None` if it is unstored.
fn element(
    leaf: &Value,
    notation: Notation,
    patterns: Option<Format>,
) -> Result<Option<(f64, Format)>> {
    let text = match (leaf, notation) {
        (Value::String(text), _) if text == "." => return Ok(None),
        (Value::Float(x), Notation::Values) => return Ok(Some((*x, Format::F64))),
        (Value::Integer(x), Notation::Values) => return Ok(Some((*x as f64, Format::F64))),
        (Value::Boolean(x), Notation::Values) => return Ok(Some((f64::from(*x), Format::F64))),
        (Value::String(text), Notation::Values) => text.clone(),
        (Value::String(text), Notation::Bits) => {
            let text = format!("0x{}", parse::pattern_digits(text).unwrap_or(text));
            parse::pattern_digits(&text).ok_or_else(|| error!("{leaf} is not a bit pattern"))?;
            text
        }
        (Value::Integer(bits), Notation::Bits) => match patterns {
            Some(format) => {
                // A view as signed integers shows the patterns of negative values as negative.
                let unused = 64 - 8 * format.bytes();
                let pattern = (*bits as u64) << unused >> unused;
                if pattern != *bits as u64 && bits << unused >> unused != *bits {
                    bail!("{bits} has more bits than {format}");
                }
                format!("{pattern:#0width$x}", width = 2 + 2 * format.bytes())
            }
            None => {
                return Err(error!("these bits have no format").help("give the input a `dtype`"));
            }
        },
        _ => bail!(
            "`{leaf}` is not a {}",
            if notation == Notation::Bits { "bit pattern" } else { "number" }
        ),
    };
    let format = match parse::pattern_digits(&text).map(str::len) {
        None => Format::F64,
        Some(digits) => match (patterns, digits) {
            (Some(format), _) if 2 * format.bytes() == digits => format,
            (_, 8) => Format::F32,
            (_, 16) => Format::F64,
            (Some(format), _) => format,
            (None, _) => {
                return Err(
                    error!("the bits {text} have no format").help("give the input a `dtype`")
                );
            }
        },
    };
    Ok(Some((parse::literal(&text, format)?, format)))
}
