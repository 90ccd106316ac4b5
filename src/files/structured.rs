//! NumPy's structured arrays, each field of which is a tensor.

use std::sync::Arc;

use crate::error::Result;
use crate::tensor::Tensor;
use crate::{bail, error};

use super::bytes::{ByteLayout, Bytes};
use super::fields::RecordField;
use super::npy::{self, NpyHeader};
use super::{Entry, ReadOptions, excerpt};

const MAX_DEPTH: usize = 32;

/// A field that has no fields of its own.
struct Leaf {
    name: String,
    descriptor: String,
    shape: Vec<usize>,
    offset: usize,
}

/// The fields of numbers, with `prefix` before their names. `whole` gives the `.npy` file.
pub fn entries(
    header: &NpyHeader,
    prefix: &str,
    whole: impl Fn() -> Result<Bytes> + Send + Sync + 'static,
    options: &ReadOptions,
) -> Result<Vec<Entry>> {
    let mut list = FieldList { rest: &header.descriptor, leaves: Vec::new(), size: 0 };
    if list.fields(prefix, 0).is_none() {
        return Err(error!("its fields `{}` are not supported", excerpt(&header.descriptor))
            .help("save each field as an array of its own"));
    }
    let (start, stride, column_major) = (header.length, list.size, header.column_major);
    let needed = Tensor::checked_len(&header.shape)?.saturating_mul(stride);
    let (whole, count) = (Arc::new(whole), list.leaves.len());
    let entry = |leaf: Leaf| {
        let (whole, options, records) = (whole.clone(), options.clone(), header.shape.clone());
        Entry::new(leaf.name, move || {
            let dtype = npy::element_type(&leaf.descriptor, &options)?;
            let data = whole()?.after(start)?;
            if data.len() != needed {
                bail!("truncated or corrupt: its records take {needed} bytes, not {}", data.len());
            }
            let (shape, big_endian) = (leaf.shape.clone(), leaf.descriptor.starts_with('>'));
            let layout = ByteLayout {
                shape,
                dtype,
                big_endian,
                column_major: false,
                is_complex: npy::is_complex(&leaf.descriptor),
            };
            let mut axes: Vec<usize> = (0..records.len() + leaf.shape.len()).collect();
            if column_major {
                axes[..records.len()].reverse();
            }
            let stored: Vec<usize> = axes[..records.len()].iter().map(|&at| records[at]).collect();
            let field = RecordField { offset: leaf.offset, layout };
            Ok(field.of(&data, &stored, stride)?.permuted(&axes))
        })
    };
    let numbers =
        list.leaves.into_iter().filter(|it| !it.descriptor.contains(['S', 'U', 'M', 'm']));
    let entries: Vec<Entry> = numbers.map(entry).collect();
    let others = count - entries.len();
    Ok(Entry::beside_others(entries, others))
}

/// Reads a list such as `[('t', '<f8'), ('v', '<f4', (3,)), ('p', [('x', '<i2')])]`.
struct FieldList<'a> {
    rest: &'a str,
    leaves: Vec<Leaf>,
    /// The bytes of a record so far.
    size: usize,
}

impl<'a> FieldList<'a> {
    fn takes(&mut self, mark: char) -> bool {
        let after = self.rest.trim_start_matches([' ', ',']).strip_prefix(mark);
        after.inspect(|after| self.rest = after).is_some()
    }

    fn until(&mut self, mark: char) -> Option<&'a str> {
        let part;
        (part, self.rest) = self.rest.split_once(mark)?;
        Some(part)
    }

    fn quoted(&mut self) -> Option<&'a str> {
        self.takes('\'').then(|| self.until('\''))?
    }

    fn fields(&mut self, prefix: &str, depth: usize) -> Option<()> {
        (depth < MAX_DEPTH && self.takes('[')).then_some(())?;
        while self.takes('(') {
            let name = self.quoted()?;
            match self.quoted() {
                Some(descriptor) => self.leaf(prefix, name, descriptor)?,
                None => self.fields(&format!("{prefix}{name}."), depth + 1)?,
            }
            self.takes(')').then_some(())?;
        }
        self.takes(']').then_some(())
    }

    fn leaf(&mut self, prefix: &str, name: &str, descriptor: &str) -> Option<()> {
        let lengths = if self.takes('(') { self.until(')')? } else { "" };
        let shape = lengths.split_terminator(',').map(|length| length.trim().parse().ok());
        let shape: Vec<usize> = shape.collect::<Option<_>>()?;
        // A date has its unit in brackets, and a Unicode string counts characters of four bytes.
        let count: usize = descriptor.get(2..)?.split('[').next()?.parse().ok()?;
        let bytes = count.checked_mul(if descriptor.contains('U') { 4 } else { 1 })?;
        let offset = self.size;
        self.size = offset.checked_add(Tensor::checked_len(&shape).ok()?.checked_mul(bytes)?)?;
        // Padding has no name.
        if !name.is_empty() {
            let (name, descriptor) = (format!("{prefix}{name}"), descriptor.into());
            self.leaves.push(Leaf { name, descriptor, shape, offset });
        }
        Some(())
    }
}
