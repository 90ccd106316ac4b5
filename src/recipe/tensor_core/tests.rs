use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use crate::number::Format::{Bf16, E4m3, E5m2, F16, F32, F64, Tf32};
use crate::number::vector::at_each_width;

use super::Generation::*;
use super::Instruction::*;
use crate::number::Format;
use crate::tensor::{Product, Tensor};

use super::*;

#[test]
fn every_probe_gives_its_predicted_bits() {
    for probe in probes::all() {
        let (a, b): (Vec<f64>, Vec<f64>) = probe.terms.iter().copied().unzip();
        for (generation, predicted) in [V100, A100, H100].into_iter().zip(probe.predicted) {
            let unit = CoreUnit::new(generation, None, probe.inputs, F32).ok();
            let bits = unit.map(|unit| F32.encode(unit.dot(&a, &b, probe.c)) as u32);
            assert_eq!(bits, predicted, "{} on {generation}", probe.rule);
        }
    }
}

#[test]
fn a_measured_h100_tf32_row_is_reproduced_whatever_the_low_bits_hold() {
    let unit = CoreUnit::new(H100, None, F32, F32).unwrap();
    for low in [0, 0x1fff] {
        let a = [0x3f7aa000, 0x3f87c000, 0xbea68000, 0x3fbf0000].map(|x| F32.decode(x | low));
        let b = [0x3f194000, 0xbf26a000, 0x3ed7e000, 0x3e9d8000].map(|x| F32.decode(x | low));
        assert_eq!(F32.encode(unit.dot(&a, &b, F32.decode(0x3f795773))), 0x3f9888df);
    }
}

#[test]
fn combinations_that_no_hardware_has_are_refused() {
    for (generation, instruction, factors, accumulate, cause) in [
        (V100, None, [Bf16; 2], F32, "v100 tensor cores have no bf16"),
        (A100, None, [E4m3; 2], F32, "a100 tensor cores have no e4m3"),
        (B200, Some(Wgmma), [F16; 2], F32, "no `wgmma`"),
        (H100, Some(Tcgen05), [F16; 2], F32, "no `tcgen05`"),
        (H100, Some(Wmma), [E5m2; 2], F32, "takes no e5m2"),
        (H100, None, [Bf16; 2], F16, "cannot accumulate"),
        (H100, None, [F16; 2], F64, "cannot accumulate"),
        (H100, None, [F64; 2], F64, "not for f64"),
        (H100, None, [F16, Bf16], F32, "f16 by bf16"),
    ] {
        let error = CoreUnit::mixed(generation, instruction, factors, accumulate).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
        assert_eq!(error.key, ["tensor_core"]);
    }
}

/// The published algorithm on integers and bit fields, sharing nothing with the emulator.
#[derive(Clone, Copy)]
struct PublishedModel {
    block: usize,
    aligned: i32,
    kept: i32,
    floor: i32,
}

impl PublishedModel {
    fn of(unit: &CoreUnit) -> Self {
        let (inputs, half) = (unit.factors()[0], unit.accumulate() == F16);
        let (block, aligned, kept, floors) = match (unit.generation(), unit.instruction(), inputs) {
            (V100, ..) => (4, 23, 23, [-999, -19]),
            (Ada, _, E4m3 | E5m2) => (16, 13, 13, [-999; 2]),
            (_, Wgmma, E4m3 | E5m2) => (32, 13, 13, [-999; 2]),
            (_, Tcgen05, E4m3 | E5m2) => (32, 25, 23, [-999; 2]),
            (A100 | Ada, _, Tf32) => (4, 24, 23, [-132, -20]),
            (A100 | Ada, ..) => (8, 24, 23, [-132, -20]),
            (_, Wmma, Tf32) => (4, 25, 23, [-133, -21]),
            (_, _, Tf32) => (8, 25, 23, [-133, -21]),
            _ => (16, 25, 23, [-133, -21]),
        };
        Self { block, aligned, kept: if half { 10 } else { kept }, floor: floors[half as usize] }
    }

    /// The signed significand, the exponent and the number of fraction bits.
    fn fields(format: Format, x: f64) -> (i64, i32, i32) {
        let fraction = format.precision() - 1;
        let bits = format.encode(x.abs()) >> if format == Tf32 { 13 } else { 0 };
        let field = (bits >> fraction) as i32;
        let m = (bits & ((1 << fraction) - 1)) as i64 + (i64::from(field > 0) << fraction);
        (if x < 0.0 { -m } else { m }, field.max(1) - 1 + format.min_exponent(), fraction)
    }

    fn block(self, formats: [Format; 3], terms: &[(f64, f64)], c: f64) -> f64 {
        let plain = terms.iter().fold(c, |sum, (a, b)| sum + a * b);
        if !plain.is_finite() {
            return plain;
        }
        let product = |&(a, b): &(f64, f64)| {
            let (a, b) = (Self::fields(formats[0], a), Self::fields(formats[1], b));
            (a.0 * b.0, a.1 + b.1, a.2 + b.2)
        };
        let all = terms.iter().map(product).chain([Self::fields(formats[2], c)]);
        let terms: Vec<_> = all.filter(|term| term.0 != 0).collect();
        let top = terms.iter().fold(self.floor, |top, term| top.max(term.1));
        let shift = |m: i64, by: i32| if by >= 0 { m << by } else { m >> (-by).min(63) };
        let cut = |&(m, e, w): &(i64, i32, i32)| {
            m.signum() * shift(m.abs(), self.aligned - w - (top - e))
        };
        let sum: i64 = terms.iter().map(cut).sum();
        if sum == 0 {
            return 0.0;
        }
        let (size, scale) = (sum.abs(), top - self.aligned);
        let last = (size.ilog2() as i32 + scale).max(formats[2].min_exponent()) - self.kept;
        let mut steps = shift(size, scale - last);
        if formats[2] == F16 && last > scale {
            let (rest, half) = (size - (steps << (last - scale)), 1 << (last - scale - 1));
            steps += i64::from(rest > half || rest == half && steps % 2 == 1);
        }
        let size = steps as f64 * 2f64.powi(last);
        (if size > formats[2].max_finite() { f64::INFINITY } else { size }).copysign(sum as f64)
    }

    fn dot(unit: &CoreUnit, terms: &[(f64, f64)], c: f64) -> f64 {
        let (model, [left, right], sum) = (Self::of(unit), unit.factors(), unit.accumulate());
        if left.bytes() > 1 || unit.instruction() != MmaSync || unit.generation() == Ada {
            return terms.chunks(model.block).fold(c, |c, x| model.block([left, right, sum], x, c));
        }
        terms.chunks(32).fold(c, |c, terms| {
            let half = |start: f64, which: usize| {
                let pairs: Vec<_> = terms.chunks(2).skip(which).step_by(2).collect();
                model.block([F16, F16, sum], &pairs.concat(), start)
            };
            sum.round(half(half(0.0, 0), 1) + c)
        })
    }
}

/// Values near 2^`centre`, and among them one in `rarity` with arbitrary bits or an extreme.
fn values(
    rng: &mut ChaCha8Rng,
    shape: &[usize],
    format: Format,
    centre: i32,
    rarity: u64,
) -> Tensor {
    let extremes = [0.0, -0.0, format.ulp(0.0), format.max_finite(), -f64::INFINITY, f64::NAN];
    let mut draw = |_| match (rng.next_u64(), rng.next_u64()) {
        (choice, bits) if choice % rarity == 0 => format.round(format.decode(bits)),
        (choice, bits) if choice % rarity == 1 => format.round(extremes[bits as usize % 6]),
        (choice, bits) => {
            let scale = 2f64.powi(centre - 63 + (choice >> 62) as i32);
            format.round(bits as i64 as f64 * scale)
        }
    };
    let values: Vec<f64> = (0..shape.iter().product()).map(&mut draw).collect();
    Tensor::from_values(shape, format, &values)
}

fn assert_follows_the_model(unit: &CoreUnit, product: &Product) {
    let (m, k, n) = product.sizes();
    let (a, b) = (product.a.to_f64(), product.b.as_ref().unwrap().to_f64());
    let (results, format) = (at_each_width(|| unit.product(product).unwrap()), unit.accumulate());
    for index in 0..product.batches() * m * n {
        let (row, origin) = (index / n, index / (m * n) * k * n + index % n);
        let terms: Vec<_> = (0..k).map(|t| (a[row * k + t], b[origin + t * n])).collect();
        let c = product.addend().map_or(0.0, |c| c.get(index));
        let expected = match PublishedModel::dot(unit, &terms, c) {
            nan if nan.is_nan() => (1 << (format.bytes() * 8 - 1)) - 1,
            value => format.encode(value),
        };
        let (left, right): (Vec<f64>, Vec<f64>) = terms.iter().copied().unzip();
        assert_eq!(format.encode(unit.dot(&left, &right, c)), expected, "{unit:?} {terms:?} {c}");
        for result in &results {
            assert_eq!(result.bits(index), expected, "{unit:?} at {index}: {terms:?} {c}");
        }
    }
}

#[test]
fn every_unit_follows_the_integer_model_at_every_vector_width() {
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    for (inputs, sum) in
        [F16, Bf16, Tf32, E4m3, E5m2].into_iter().flat_map(|x| [(x, F32), (x, F16)])
    {
        let (lowest, highest) = (inputs.min_exponent(), inputs.max_exponent());
        let underflow = (sum.min_exponent() / 2 - 8).max(lowest);
        let edges = [lowest - 2, underflow, -44, 42, sum.max_exponent() / 2 - 1];
        for unit in CoreUnit::distinct(inputs, sum) {
            let edges = edges.map(|centre| (centre.clamp(lowest - 2, highest - 3), u64::MAX));
            for (centre, rarity) in [(0, u64::MAX), (0, 60)].into_iter().chain(edges) {
                let a = values(rng, &[5, 43], inputs, centre, rarity);
                let b = values(rng, &[43, 19], inputs, centre, rarity);
                let c = Some(values(rng, &[5, 19], sum, 2 * centre, 8));
                assert_follows_the_model(&unit, &Product { c, ..Product::new(a, b) });
            }
        }
    }
}

#[test]
fn the_largest_block_sums_do_not_wrap() {
    for unit in [F16, Tf32, E4m3].into_iter().flat_map(|inputs| CoreUnit::distinct(inputs, F32)) {
        let inputs = unit.factors()[0];
        let full = |shape: &[usize], format: Format| {
            Tensor::from_values(&[], format, &[2.0 - format.epsilon()]).broadcast_to(shape)
        };
        let factors = Product::new(full(&[1, 32], inputs), full(&[32, 16], inputs));
        assert_follows_the_model(&unit, &Product { c: Some(full(&[1, 16], F32)), ..factors });
    }
}

#[test]
fn tiling_batches_and_layouts_change_no_bit() {
    let rng = &mut ChaCha8Rng::seed_from_u64(4);
    let units =
        [None, Some(MmaSync)].map(|form| CoreUnit::mixed(H100, form, [E4m3, E5m2], F32).unwrap());
    let shapes =
        [[1, 70, 20, 67], [3, 530, 7, 2], [1, 3, 300, 520], [40, 1, 9, 1], [1, 2, 17000, 2]];
    let empty = [[2, 3, 0, 4], [2, 0, 3, 4], [0, 2, 2, 2]];
    for (index, [batches, m, k, n]) in shapes.into_iter().chain(empty).enumerate() {
        let a = values(rng, &[batches, m, k], E4m3, -4, u64::MAX);
        let b =
            values(rng, &[n, k], E5m2, -4, u64::MAX).transposed().broadcast_to(&[batches, k, n]);
        let c = Some(values(rng, &[batches, m, n], F32, 0, u64::MAX));
        assert_follows_the_model(&units[index % 2], &Product { c, ..Product::new(a, b) });
    }
}

#[test]
fn rows_are_summed_as_products_with_ones() {
    let a = Tensor::from_values(&[2, 3], F16, &[1.0, 2.0, 3.0, 2048.0, 1.0, 2.0]);
    let sums = CoreUnit::new(H100, None, a.format().unwrap(), F16)
        .unwrap()
        .product(&Product::row_sums(a))
        .unwrap();
    assert_eq!((sums.shape(), &*sums.to_f64()), (&[2, 1][..], &[6.0, 2052.0][..]));
}

#[test]
#[ignore = "needs the published measurements in $FPAUDIT_SHARED/data/tensor-cores"]
fn every_published_measurement_is_reproduced() {
    let shared = std::env::var("FPAUDIT_SHARED").unwrap_or_else(|_| "../shared".into());
    let mut rows = 0;
    for entry in std::fs::read_dir(format!("{shared}/data/tensor-cores")).unwrap() {
        let folder = entry.unwrap().path();
        let name = folder.file_name().unwrap().to_str().unwrap();
        let Some((gpu, inputs)) = name.split_once('-') else { continue };
        let (generation, inputs) = (crate::keys::parse(gpu).unwrap(), inputs.parse().unwrap());
        let read = |file: &str, format: Format| {
            let path = format!("{}/{file}.npy", folder.display());
            crate::files::read(&path, &Default::default()).unwrap().reinterpreted(format.into())
        };
        let (a, b) = (read("a", inputs), read("b", inputs));
        let [count, k] = *a.shape() else { panic!("{name}: the factors are not a matrix") };
        for (suffix, accumulate) in [("", F32), ("16", F16)] {
            let instruction = match (inputs, accumulate) {
                (Bf16 | Tf32, F16) => continue,
                (E4m3 | E5m2, F16) => Some(MmaSync),
                (E4m3 | E5m2, _) => None,
                _ => Some(Wmma),
            };
            let c = Some(read(&format!("c{suffix}"), accumulate).reshaped(&[count, 1, 1]));
            let dots = Product::new(a.reshaped(&[count, 1, k]), b.reshaped(&[count, k, 1]));
            let emulated =
                CoreUnit::new(generation, instruction, dots.a.format().unwrap(), accumulate)
                    .unwrap()
                    .product(&Product { c, ..dots });
            let (emulated, measured) = (emulated.unwrap(), read(&format!("d{suffix}"), accumulate));
            let wrong = (0..count).filter(|&row| emulated.bits(row) != measured.bits(row)).count();
            assert_eq!(wrong, 0, "{name} to {accumulate}");
            rows += count;
        }
    }
    assert_eq!(rows, 42 * 3500);
}
