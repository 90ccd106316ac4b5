//! ggml's blocks of quantised numbers, decoded by the f32 operations that ggml uses.

use crate::number::Format;

/// A type whose elements come in blocks with scales of their own.
pub struct Quant {
    /// Its number in a file.
    pub number: u32,
    pub name: &'static str,
    /// The elements of a block, and its bytes.
    pub elements: usize,
    pub bytes: usize,
    pub decode: Decoder,
}

type Decoder = fn(&[u8], &mut [f32]);

const fn quant(number: u32, name: &'static str, size: [usize; 2], decode: Decoder) -> Quant {
    Quant { number, name, elements: size[0], bytes: size[1], decode }
}

pub static QUANTS: [Quant; 11] = [
    quant(2, "Q4_0", [32, 18], q4_0),
    quant(3, "Q4_1", [32, 20], q4_1),
    quant(6, "Q5_0", [32, 22], q5_0),
    quant(7, "Q5_1", [32, 24], q5_1),
    quant(8, "Q8_0", [32, 34], q8_0),
    quant(10, "Q2_K", [256, 84], q2_k),
    quant(11, "Q3_K", [256, 110], q3_k),
    quant(12, "Q4_K", [256, 144], q4_k),
    quant(13, "Q5_K", [256, 176], q5_k),
    quant(14, "Q6_K", [256, 210], q6_k),
    quant(39, "MXFP4", [32, 17], mxfp4),
];

/// The f16 at the start of some bytes.
fn half(bytes: &[u8]) -> f32 {
    Format::F16.decode(u16::from_le_bytes([bytes[0], bytes[1]]).into()) as f32
}

/// One of some fields of `BITS` bits. `RUN` consecutive fields lie in the low bits of `RUN` bytes, the
/// next `RUN` in the bits above those, and so on until the bytes are full.
#[inline(always)]
fn field<const BITS: usize, const RUN: usize>(bytes: &[u8], index: usize) -> i16 {
    let (plane, planes) = (index / RUN, 8 / BITS);
    i16::from(bytes[plane / planes * RUN + index % RUN] >> (plane % planes * BITS))
        & ((1 << BITS) - 1)
}

/// Fills `out` in groups of `SIZE` that share the scale and the minimum that `group` gives. Each value
/// is a rounded product less the minimum; taking off +0 changes nothing, not even a zero's sign.
#[inline(always)]
fn fill<const SIZE: usize>(
    out: &mut [f32],
    group: impl Fn(usize) -> (f32, f32),
    code: impl Fn(usize) -> i16,
) {
    for (index, out) in out.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
        let (scale, minimum) = group(index);
        for (at, x) in out.iter_mut().enumerate() {
            *x = scale * f32::from(code(index * SIZE + at)) - minimum;
        }
    }
}

/// Five-bit codes: four bytes of their top bits, and then their nibbles.
#[inline(always)]
fn five_bits(bytes: &[u8], at: usize) -> i16 {
    field::<1, 1>(bytes, at) << 4 | field::<4, 16>(&bytes[4..], at)
}

fn q4_0(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |_| (half(block), 0.0), |at| field::<4, 16>(&block[2..], at) - 8);
}

fn q4_1(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |_| (half(block), -half(&block[2..])), |at| field::<4, 16>(&block[4..], at));
}

fn q5_0(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |_| (half(block), 0.0), |at| five_bits(&block[2..], at) - 16);
}

fn q5_1(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |_| (half(block), -half(&block[2..])), |at| five_bits(&block[4..], at));
}

fn q8_0(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |_| (half(block), 0.0), |at| block[2 + at].cast_signed().into());
}

fn q2_k(block: &[u8], out: &mut [f32]) {
    let (scale, minimum) = (half(&block[80..]), half(&block[82..]));
    let group =
        |at: usize| (scale * f32::from(block[at] & 15), minimum * f32::from(block[at] >> 4));
    fill::<16>(out, group, |at| field::<2, 32>(&block[16..], at));
}

fn q3_k(block: &[u8], out: &mut [f32]) {
    let own = |at| (field::<2, 4>(&block[104..], at) << 4 | field::<4, 8>(&block[96..], at)) - 32;
    let code = |at| (field::<1, 32>(block, at) << 2 | field::<2, 32>(&block[32..], at)) - 4;
    let scale = half(&block[108..]);
    fill::<16>(out, |at| (scale * f32::from(own(at)), 0.0), code);
}

/// The scale and the minimum of a group of Q4_K or Q5_K. Each has six bits: those of the first four
/// groups lie low in eight bytes, whose top bits go with the nibbles of four more for the others.
fn six_bit_group(block: &[u8], group: usize) -> (f32, f32) {
    let part = |which: usize| {
        let shared = block[4 + 4 * which + group % 4];
        let own = match group {
            ..4 => shared & 63,
            _ => shared >> 6 << 4 | block[8 + group] >> (4 * which) & 15,
        };
        half(&block[2 * which..]) * f32::from(own)
    };
    (part(0), part(1))
}

fn q4_k(block: &[u8], out: &mut [f32]) {
    fill::<32>(out, |at| six_bit_group(block, at), |at| field::<4, 32>(&block[16..], at));
}

fn q5_k(block: &[u8], out: &mut [f32]) {
    let code = |at| field::<1, 32>(&block[16..], at) << 4 | field::<4, 32>(&block[48..], at);
    fill::<32>(out, |at| six_bit_group(block, at), code);
}

fn q6_k(block: &[u8], out: &mut [f32]) {
    let code = |at| (field::<2, 32>(&block[128..], at) << 4 | field::<4, 64>(block, at)) - 32;
    let scale = half(&block[208..]);
    fill::<16>(out, |at| (scale * f32::from(block[192 + at].cast_signed()), 0.0), code);
}

/// ggml keeps twice each e2m1 value as an integer, so it has no -0, and reads the scale 255 as a
/// power of two, not as NaN.
fn mxfp4(block: &[u8], out: &mut [f32]) {
    const DOUBLED: [i16; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
    let halved = crate::number::power_of_two(i32::from(block[0]) - 128) as f32;
    fill::<32>(out, |_| (halved, 0.0), |at| DOUBLED[field::<4, 16>(&block[1..], at) as usize]);
}
