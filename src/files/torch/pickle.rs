//! Reads a pickle as inert data. A call is recorded as its name and arguments, and never made.

use std::collections::HashMap;
use std::ops::Range;

use crate::error::Result;
use crate::files::bytes::Bytes;
use crate::tensor::memory;
use crate::{bail, error};

/// Bounds the memory that a pickle can take. A tensor needs about 40.
const MAX_OPERATIONS: usize = 10_000_000;

/// The most that one takes, with the slack of the vectors that it grows.
const BYTES_PER_OPERATION: f64 = 160.0;

/// A value's place in its [`Pickle`]. Values refer to each other so, since they can form cycles.
pub type PickleId = usize;

pub enum PickleValue {
    None,
    /// An integer or a boolean.
    Integer(i64),
    /// A float or a huge integer, which no tensor's description needs.
    Number,
    Text(Box<str>),
    Data(Range<usize>),
    /// A list, a tuple or a set.
    Sequence(Vec<PickleId>),
    /// Keys and values in turn.
    Mapping(Vec<PickleId>),
    /// The texts of a module and of a name in it.
    Global(PickleId, PickleId),
    /// A reference to something outside the pickle, such as a storage.
    Persistent(PickleId),
    Object(Box<Object>),
}

/// What a call or a class would make, and what is then put into it.
pub struct Object {
    pub maker: PickleId,
    pub arguments: PickleId,
    /// Whether the maker is any function, not a class that is merely filled in.
    pub called: bool,
    pub state: Option<PickleId>,
    pub items: Vec<PickleId>,
    /// Keys and values in turn.
    pub pairs: Vec<PickleId>,
}

pub struct Pickle {
    bytes: Bytes,
    pub values: Vec<PickleValue>,
    pub root: PickleId,
    /// The bytes that the pickle takes.
    pub length: usize,
}

impl Pickle {
    /// Reads the pickle, of protocol 2 to 5, that `bytes` start with.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let mut machine = Unpickler { bytes: &bytes, ..Unpickler::default() };
        for done in 0..MAX_OPERATIONS {
            if done % 100_000 == 0 {
                memory::require(BYTES_PER_OPERATION * done as f64, "its pickle")?;
            }
            let at = machine.at;
            let Some(&operation) = bytes.get(at) else { bail!("truncated: the pickle has no end") };
            machine.at += 1;
            if let (b'.', &[root]) = (operation, &machine.stack[..]) {
                let (values, length) = (machine.values, machine.at);
                return Ok(Self { bytes, values, root, length });
            }
            machine.step(operation).ok_or_else(|| {
                error!(
                    "truncated or corrupt pickle: operation {operation:#04x} at byte {at} cannot \
                     be read"
                )
            })?;
        }
        Err(error!("its pickle is past the limit of {MAX_OPERATIONS} operations")
            .help("save long lists as tensors"))
    }

    pub fn text(&self, id: PickleId) -> Option<&str> {
        let PickleValue::Text(text) = &self.values[id] else { return None };
        Some(text)
    }

    /// A byte string. Protocol 2 writes one as a call that encodes text.
    pub fn data(&self, id: PickleId) -> Option<Bytes> {
        match (&self.values[id], self.call(id)) {
            (PickleValue::Data(range), _) => self.bytes.part(range.start, range.len()).ok(),
            (PickleValue::Text(text), _) => Some(Bytes::new(text.to_string())),
            (_, Some((("_codecs", "encode"), &[text, _]))) => {
                let bytes: Option<Vec<u8>> =
                    self.text(text)?.chars().map(|c| c.try_into().ok()).collect();
                bytes.map(Bytes::new)
            }
            (_, Some(((_, "bytes"), []))) => Some(Bytes::new([])),
            _ => None,
        }
    }

    pub fn size(&self, id: PickleId) -> Option<usize> {
        let PickleValue::Integer(number) = self.values[id] else { return None };
        number.try_into().ok()
    }

    /// A tuple of sizes, bare or as a `torch.Size`.
    pub fn sizes(&self, id: PickleId) -> Option<Vec<usize>> {
        let id = if let Some(((_, "Size"), &[inner])) = self.call(id) { inner } else { id };
        self.sequence(id)?.iter().map(|&item| self.size(item)).collect()
    }

    pub fn sequence(&self, id: PickleId) -> Option<&[PickleId]> {
        let PickleValue::Sequence(items) = &self.values[id] else { return None };
        Some(items)
    }

    /// The module and the name of a global.
    pub fn global(&self, id: PickleId) -> Option<(&str, &str)> {
        let PickleValue::Global(module, name) = self.values[id] else { return None };
        self.text(module).zip(self.text(name))
    }

    pub fn object(&self, id: PickleId) -> Option<&Object> {
        let PickleValue::Object(object) = &self.values[id] else { return None };
        Some(object)
    }

    /// The global that would make an object, and its arguments.
    pub fn call(&self, id: PickleId) -> Option<((&str, &str), &[PickleId])> {
        let object = self.object(id)?;
        self.global(object.maker).zip(self.sequence(object.arguments))
    }

    /// The items of the tuple that an object is filled from.
    pub fn state(&self, id: PickleId) -> Option<&[PickleId]> {
        self.sequence(self.object(id)?.state?)
    }
}

#[derive(Default)]
struct Unpickler<'a> {
    bytes: &'a [u8],
    at: usize,
    values: Vec<PickleValue>,
    stack: Vec<PickleId>,
    marks: Vec<usize>,
    memo: HashMap<usize, PickleId>,
}

impl Unpickler<'_> {
    fn take(&mut self, count: usize) -> Option<Range<usize>> {
        let range = self.at..self.at.checked_add(count).filter(|&end| end <= self.bytes.len())?;
        self.at = range.end;
        Some(range)
    }

    fn unsigned(&mut self, bytes: usize) -> Option<usize> {
        let range = self.take(bytes)?;
        Some(self.bytes[range].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn signed(&mut self, bytes: usize) -> Option<PickleValue> {
        let unused = 64 - 8 * bytes as u32;
        Some(PickleValue::Integer(
            (self.unsigned(bytes)? as i64).wrapping_shl(unused).wrapping_shr(unused),
        ))
    }

    /// The bytes that follow a count of `bytes` bytes.
    fn counted(&mut self, bytes: usize) -> Option<Range<usize>> {
        let count = self.unsigned(bytes)?;
        self.take(count)
    }

    /// Python 2 writes byte strings as text.
    fn text(&self, range: Range<usize>) -> PickleValue {
        let text = str::from_utf8(&self.bytes[range.clone()]);
        text.map_or(PickleValue::Data(range), |text| PickleValue::Text(text.into()))
    }

    fn line(&mut self) -> Option<PickleId> {
        let range = self.take(memchr::memchr(b'\n', &self.bytes[self.at..])? + 1)?;
        self.values.push(self.text(range.start..range.end - 1));
        Some(self.values.len() - 1)
    }

    fn pop(&mut self, count: usize) -> Option<Vec<PickleId>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<PickleId>> {
        let mark = self.marks.pop()?;
        self.pop(self.stack.len().checked_sub(mark)?)
    }

    fn top(&mut self) -> Option<&mut PickleValue> {
        Some(&mut self.values[*self.stack.last()?])
    }

    /// Carries out one operation, named as in Python's `pickletools`.
    fn step(&mut self, operation: u8) -> Option<()> {
        let value = match operation {
            b'N' => PickleValue::None,
            0x88 | 0x89 => PickleValue::Integer((operation == 0x88).into()), // NEWTRUE, NEWFALSE
            b'K' => PickleValue::Integer(self.unsigned(1)? as i64),
            b'M' => PickleValue::Integer(self.unsigned(2)? as i64),
            b'J' => self.signed(4)?,
            // LONG1, LONG4
            0x8a | 0x8b => match self.unsigned(if operation == 0x8a { 1 } else { 4 })? {
                bytes @ ..=8 => self.signed(bytes)?,
                bytes => self.take(bytes).map(|_| PickleValue::Number)?,
            },
            b'G' => self.take(8).map(|_| PickleValue::Number)?,
            b'U' | 0x8c => self.counted(1).map(|range| self.text(range))?,
            b'T' | b'X' => self.counted(4).map(|range| self.text(range))?,
            0x8d => self.counted(8).map(|range| self.text(range))?,
            b'C' => PickleValue::Data(self.counted(1)?),
            b'B' => PickleValue::Data(self.counted(4)?),
            0x8e | 0x96 => PickleValue::Data(self.counted(8)?),
            b')' | b']' | 0x8f => PickleValue::Sequence(Vec::new()),
            0x85..=0x87 => PickleValue::Sequence(self.pop(usize::from(operation - 0x84))?), // TUPLE1 to 3
            b't' | b'l' | 0x91 => PickleValue::Sequence(self.pop_to_mark()?),
            b'}' => PickleValue::Mapping(Vec::new()),
            b'd' => PickleValue::Mapping(self.pop_to_mark().filter(|pairs| pairs.len() % 2 == 0)?),
            b'c' => PickleValue::Global(self.line()?, self.line()?),
            0x93 => self.pop(2).map(|names| PickleValue::Global(names[0], names[1]))?,
            b'Q' => PickleValue::Persistent(self.stack.pop()?),
            // REDUCE, NEWOBJ, NEWOBJ_EX
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop(if operation == 0x92 { 3 } else { 2 })?;
                let (maker, arguments, called) = (parts[0], parts[1], operation == b'R');
                PickleValue::Object(Box::new(Object {
                    maker,
                    arguments,
                    called,
                    state: None,
                    items: Vec::new(),
                    pairs: Vec::new(),
                }))
            }
            _ => return self.rearrange(operation),
        };
        self.stack.push(self.values.len());
        self.values.push(value);
        Some(())
    }

    /// The operations that make no new value.
    fn rearrange(&mut self, operation: u8) -> Option<()> {
        match operation {
            0x80 => drop(self.unsigned(1).filter(|protocol| (2..=5).contains(protocol))?),
            0x95 => drop(self.unsigned(8)?), // FRAME
            0x98 => {}                       // READONLY_BUFFER
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.stack.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(*self.stack.last()?),
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key = if operation == 0x94 {
                    self.memo.len()
                } else {
                    self.unsigned(if operation == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, *self.stack.last()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.unsigned(if operation == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key)?);
            }
            // APPEND, APPENDS, ADDITEMS
            b'a' | b'e' | 0x90 => {
                let added = if operation == b'a' { self.pop(1) } else { self.pop_to_mark() }?;
                match self.top()? {
                    PickleValue::Sequence(items) => items.extend(added),
                    PickleValue::Object(object) => object.items.extend(added),
                    _ => return None,
                }
            }
            // SETITEM, SETITEMS
            b's' | b'u' => {
                let added = if operation == b's' { self.pop(2) } else { self.pop_to_mark() }?;
                match self.top().filter(|_| added.len() % 2 == 0)? {
                    PickleValue::Mapping(pairs) => pairs.extend(added),
                    PickleValue::Object(object) => object.pairs.extend(added),
                    _ => return None,
                }
            }
            // BUILD
            b'b' => {
                let state = self.stack.pop()?;
                let PickleValue::Object(object) = self.top()? else { return None };
                object.state = Some(state);
            }
            _ => return None,
        }
        Some(())
    }
}
