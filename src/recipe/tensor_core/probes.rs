//! Short dot products that each isolate one rule of the model.
//!
//! The expected bits are predictions of the published models, not measurements. Running them on a
//! GPU tests the rules that the measured vectors leave open.

use crate::number::{Format, power_of_two as two};

/// One dot product with an f32 accumulator.
#[derive(Debug, Clone)]
pub struct Probe {
    /// The rule that it isolates.
    pub rule: &'static str,
    /// The format of the factors.
    pub inputs: Format,
    /// The pairs of factors, in k order.
    pub terms: Vec<(f64, f64)>,
    /// The accumulator's first value.
    pub c: f64,
    /// The predicted bits on V100, A100 and H100. V100 takes only f16.
    pub predicted: [Option<u32>; 3],
}

/// Every probe.
#[rustfmt::skip]
pub fn all() -> Vec<Probe> {
    let half = |rule, terms: &[(f64, f64)], c, bits: [u32; 3]| {
        Probe { rule, inputs: Format::F16, terms: terms.to_vec(), c, predicted: bits.map(Some) }
    };
    let wide = |rule, inputs, terms: &[(f64, f64)], c, [a100, h100]: [u32; 2]| {
        Probe { rule, inputs, terms: terms.to_vec(), c, predicted: [None, Some(a100), Some(h100)] }
    };
    let small = (two(-12), two(-13));
    let before_eight_small = |first| [&[first][..], &[small; 8]].concat();
    let (zero, least) = ((0.0, 0.0), (two(-75), two(-74)));
    let (bf16, tf32) = (Format::Bf16, Format::Tf32);
    vec![
        half("25 bits are kept in alignment",
            &[small; 4], 1.0, [0x3f80_0000, 0x3f80_0000, 0x3f80_0001]),
        half("24 bits are kept in alignment",
            &[(two(-12), two(-12)); 2], 1.0, [0x3f80_0000, 0x3f80_0001, 0x3f80_0001]),
        half("products are not normalised",
            &before_eight_small((1.5, 1.5)), 0.0, [0x4010_0000, 0x4010_0000, 0x4010_0001]),
        half("the factoring of a product matters",
            &before_eight_small((2.25, 1.0)), 0.0, [0x4010_0000; 3]),
        half("a negative result is truncated",
            &[(-3.0 * two(-12), two(-12))], -2.0, [0xc000_0000; 3]),
        half("there is no sticky bit", &[(two(-15), -two(-15))], 1.0, [0x3f80_0000; 3]),
        half("the accumulator is cut too",
            &[(1.0, 1.0)], two(-24) - 1.0, [0x3400_0000, 0x3380_0000, 0x3380_0000]),
        half("subnormal factors are not normalised",
            &[(two(-24), two(15))], two(-30), [0x3b00_0000; 3]),
        half("a zero product is dropped", &[(0.0, two(15))], two(-30), [0x3080_0000; 3]),
        half("a subnormal accumulator is kept", &[zero], two(-149), [1; 3]),
        half("an exact zero is positive", &[(-0.0, 1.0); 16], -0.0, [0; 3]),
        wide("tf32 block length", tf32,
            &[(1.0, 1.0), (two(-24), 1.0), zero, zero, (two(-24), 1.0)], 0.0,
            [0x3f80_0000, 0x3f80_0001]),
        wide("alignment reaches down to 2^-133", bf16,
            &[least, (-two(-79), two(-79))], 0.0, [1, 0]),
        wide("alignment stops at 2^-133", bf16, &[least, (-two(-80), two(-79))], 0.0, [1, 1]),
        wide("overflow gives infinity", bf16, &[(two(127), 2.0)], 0.0, [0x7f80_0000; 2]),
        wide("products do not overflow", bf16, &[(two(127), 4.0), (two(127), -4.0)], 1.0, [0; 2]),
        wide("underflow keeps the sign", bf16, &[(-two(-75), two(-75))], 0.0, [0x8000_0000; 2]),
    ]
}
