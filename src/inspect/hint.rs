//! Signs that bits were not meant as the numbers that they are read as. None of them is proof.

use serde::Serialize;

use crate::number::{Format, print};
use crate::tensor::{Dtype, Tensor};

/// A larger tensor is sampled, in this many runs of this length.
const RUNS: usize = 16;
const RUN: usize = 1024;

/// Fewer values than this say nothing about how a whole file is laid out.
const ENOUGH: usize = 8;

/// What debugging allocators and programmers fill unused memory with.
const FILLS: [u32; 7] =
    [0xcdcd_cdcd, 0xcccc_cccc, 0xdddd_dddd, 0xfeee_feee, 0xbaad_f00d, 0xdead_beef, 0xbebe_bebe];

/// One sign, with its evidence.
#[derive(Debug, Clone, Serialize)]
pub struct Hint {
    /// What the bits look like.
    pub kind: HintKind,
    /// What was seen, and its likely cause.
    pub message: String,
}

/// What some bits look like.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum HintKind {
    /// Small integers, read as floats.
    Integers,
    /// Addresses of a 64-bit process.
    Pointers,
    /// A pattern that marks unwritten memory.
    Fill,
    /// Floats of the other byte order.
    ByteOrder,
    /// Floats, saved as integers.
    Floats,
}

/// The signs in a dense tensor, or in an even sample of a large one.
/// `printed` says that the values were read from decimals, which lose their low bits.
pub fn hints(tensor: &Tensor, printed: bool) -> Vec<Hint> {
    let sampled = tensor.len() > RUNS * RUN;
    let mut words = vec![0; tensor.len().min(RUNS * RUN)];
    for (index, run) in words.chunks_mut(RUN).enumerate() {
        // The last run ends with the tensor, and each starts on a whole 64-bit word.
        let start =
            if sampled { ((tensor.len() - RUN) * index / (RUNS - 1)) & !1 } else { index * RUN };
        tensor.read_bits(start, run);
    }
    let mut dtype = tensor.dtype();
    // Text is most often printed from f32.
    let fits_f32 =
        |&bits: &u64| f64::from_bits(bits) == 0.0 || Format::F32.round(f64::from_bits(bits)) != 0.0;
    if printed && dtype == Format::F64.into() && words.iter().all(fits_f32) {
        words
            .iter_mut()
            .for_each(|bits| *bits = Format::F32.encode(Format::F32.round(f64::from_bits(*bits))));
        dtype = Format::F32.into();
    }
    let nonzero: Vec<u64> = words.iter().copied().filter(|&bits| bits != 0).collect();
    let sample = WordSample { dtype, words, nonzero, printed, sampled };
    let found = [
        (HintKind::Integers, sample.integers()),
        (HintKind::Pointers, sample.pointers()),
        (HintKind::Fill, sample.fill()),
        (HintKind::ByteOrder, sample.byte_order()),
        (HintKind::Floats, sample.floats()),
    ];
    found.into_iter().filter_map(|(kind, message)| Some(Hint { kind, message: message? })).collect()
}

struct WordSample {
    dtype: Dtype,
    words: Vec<u64>,
    nonzero: Vec<u64>,
    printed: bool,
    sampled: bool,
}

impl WordSample {
    fn share(&self, count: usize) -> String {
        let among = if self.sampled { "sampled non-zero values" } else { "non-zero values" };
        format!("{count} of the {} {among}", self.nonzero.len())
    }

    /// Small integers read as floats are subnormals, or NaNs if they are negative.
    fn integers(&self) -> Option<String> {
        let (format, limit) = match self.dtype.format()? {
            Format::F32 => (Format::F32, 1 << 18),
            Format::F64 => (Format::F64, 1 << 32),
            _ => return None,
        };
        let integer = Dtype::Int(format.bytes() as u8);
        let small: Vec<i128> = self
            .nonzero
            .iter()
            .map(|&bits| integer.integer(bits))
            .filter(|x| x.abs() < limit)
            .collect();
        let examples: Vec<String> = small.iter().take(4).map(i128::to_string).collect();
        (!small.is_empty() && 4 * small.len() >= self.nonzero.len()).then(|| {
            format!(
                "{} have the {format} bits of small integers ({}): this may be {integer} data or \
                 uninitialised memory, read as floats",
                self.share(small.len()),
                examples.join(", "),
            )
        })
    }

    fn pointers(&self) -> Option<String> {
        let words: Vec<u64> = match self.dtype.format()? {
            Format::F32 => {
                self.words.as_chunks().0.iter().map(|[low, high]| high << 32 | low).collect()
            }
            Format::F64 => self.words.clone(),
            _ => return None,
        };
        // Linux puts the heap, and the mappings and the stack, here on x86-64 and on AArch64.
        let in_use = |word: u64| {
            matches!(word >> 40, 0x55 | 0x56 | 0x70..=0x7f | 0xaa | 0xff) && word as u32 >= 1 << 24
        };
        let found: Vec<u64> = words
            .into_iter()
            .filter(|&word| in_use(word) && (self.printed || word % 8 == 0))
            .collect();
        // Among subnormals that are spread evenly, a few land there by chance.
        let tiny = self
            .nonzero
            .iter()
            .filter(|&&bits| bits >> (6 * self.dtype.bytes()) == 0 && bits > 0xff)
            .count();
        let example = print::bits(*found.first().filter(|_| 16 * found.len() >= tiny)?, 8);
        Some(format!(
            "read as 64-bit words, the bits include what looks like a pointer ({}{example}): this \
             may be uninitialised, freed or wrongly typed memory",
            if self.printed { "about " } else { "" },
        ))
    }

    fn fill(&self) -> Option<String> {
        let pattern = |fill: u32| match self.dtype.format()? {
            Format::F32 => Some(u64::from(fill)),
            Format::F64 => Some(u64::from(fill) * 0x1_0000_0001),
            _ => None,
        };
        let counted = FILLS
            .into_iter()
            .filter_map(pattern)
            .map(|fill| (self.nonzero.iter().filter(|&&bits| bits == fill).count(), fill));
        let (count, fill) = counted.max().filter(|most| most.0 > 0)?;
        Some(format!(
            "{} have the bits {}, which mark memory that was never written or was freed",
            self.share(count),
            print::bits(fill, self.dtype.bytes())
        ))
    }

    /// The share of the values that are of an everyday size once `decode` has read them.
    fn everyday(&self, decode: impl Fn(u64) -> f64) -> f64 {
        let count =
            self.nonzero.iter().filter(|&&bits| (1e-6..1e6).contains(&decode(bits).abs())).count();
        if self.nonzero.len() < ENOUGH { 0.0 } else { count as f64 / self.nonzero.len() as f64 }
    }

    fn byte_order(&self) -> Option<String> {
        let format =
            self.dtype.format().filter(|format| format.exponent_bits() >= 8 && !self.printed)?;
        let swapped =
            self.everyday(|bits| format.decode(bits.swap_bytes() >> (64 - 8 * format.bytes())));
        (swapped >= 0.95 && self.everyday(|bits| format.decode(bits)) < 0.5).then(|| {
            "the values are of everyday sizes only with their bytes reversed: the byte order may \
             be wrong (raw data takes --big-endian)"
                .into()
        })
    }

    fn floats(&self) -> Option<String> {
        let plausible = matches!(self.dtype, Dtype::Int(2) | Dtype::Uint(2))
            && self.everyday(|bits| Format::Bf16.decode(bits)) >= 0.95;
        plausible.then(|| {
            "the integers have the bits of bf16 values of everyday sizes: if they are, give \
             --stored-as bf16"
                .into()
        })
    }
}
