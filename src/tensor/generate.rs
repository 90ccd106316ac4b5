//! Seeded random values.
//!
//! A seed must give the same bits on every platform and in every release. So only ChaCha8's raw
//! output and IEEE basic operations are used, and each chunk has a stream of its own.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::number::{Format, power_of_two};

use super::{CHUNK, Csr, Tensor, row_major_strides};

/// What values are drawn from.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub enum Distribution {
    /// Gaussian.
    Normal { mean: f64, std: f64 },
    /// Uniform on `[low, high)`.
    Uniform { low: f64, high: f64 },
    /// Whole numbers, uniform on `[low, high)`.
    Integers { low: f64, high: f64 },
    /// One value throughout.
    Constant(f64),
    /// Either sign, with a binary exponent uniform on `[low, high]`.
    WideRange { low: i32, high: i32 },
    /// Either sign, spread over the subnormal binades of a format.
    Subnormal(Format),
    /// Positive in the first half of `axis`; the second half repeats the first, times `sign`, off
    /// by the relative amount `noise`. Partial sums climb, then return to almost nothing.
    Cancelling { axis: usize, sign: f64, noise: f64 },
}

/// A seeded source of f64 tensors.
#[derive(Debug, Clone, PartialEq)]
pub struct Generator {
    /// What values are drawn from.
    pub distribution: Distribution,
    /// The share of elements that are stored. With it the tensor is sparse.
    pub density: Option<f64>,
    /// Values to mix in, each with its share of the stored elements.
    pub special: Vec<(f64, f64)>,
    /// The user's seed.
    pub seed: u64,
    /// Tells apart the tensors drawn from one seed.
    pub name: String,
}

/// Independent streams, so that turning one option on leaves the other draws as they were.
#[derive(Clone, Copy)]
enum Purpose {
    Values = 0,
    Pattern = 1,
    Special = 2,
}

impl Generator {
    /// Dense values of a distribution, with nothing mixed in.
    pub fn new(distribution: Distribution, seed: u64, name: &str) -> Self {
        Self { distribution, density: None, special: Vec::new(), seed, name: name.into() }
    }

    /// Draws a tensor.
    pub fn draw(&self, shape: &[usize]) -> Tensor {
        match (self.density, self.distribution) {
            (Some(density), _) => self.draw_sparse(shape, density),
            (None, Distribution::Constant(value)) if self.special.is_empty() => {
                Tensor::from_chunks(shape, Format::F64, |_, out| out.fill(value))
            }
            (None, Distribution::Cancelling { axis, sign, noise }) => {
                self.draw_cancelling(shape, axis, sign, noise)
            }
            (None, _) => {
                Tensor::from_chunks(shape, Format::F64, |start, out| self.fill(start, out))
            }
        }
    }

    fn stream(&self, purpose: Purpose, chunk: usize) -> Stream {
        let name = xxhash_rust::xxh3::xxh3_64(self.name.as_bytes());
        let key = [self.seed, name, purpose as u64, chunk as u64].map(u64::to_le_bytes);
        Stream(ChaCha8Rng::from_seed(bytemuck::cast(key)))
    }

    fn fill(&self, start: usize, out: &mut [f64]) {
        self.stream(Purpose::Values, start / CHUNK).fill(self.distribution, out);
        self.mix_in_special(start, out);
    }

    fn mix_in_special(&self, start: usize, out: &mut [f64]) {
        if self.special.is_empty() {
            return;
        }
        let mut stream = self.stream(Purpose::Special, start / CHUNK);
        for x in out {
            let mut left = stream.uniform();
            let chosen = self.special.iter().find(|(_, share)| {
                left -= share;
                left < 0.0
            });
            *x = chosen.map_or(*x, |(value, _)| *value);
        }
    }

    fn draw_cancelling(&self, shape: &[usize], axis: usize, sign: f64, noise: f64) -> Tensor {
        let normal = Self::new(Distribution::Normal { mean: 0.0, std: 1.0 }, self.seed, &self.name)
            .draw(shape);
        let (normal, length, stride) =
            (normal.to_f64(), shape[axis], row_major_strides(shape)[axis]);
        Tensor::from_chunks(shape, Format::F64, |start, out| {
            for (index, x) in (start..).zip(out.iter_mut()) {
                *x = match index / stride % length {
                    position if position < length / 2 => normal[index].abs(),
                    position if position == length / 2 * 2 => noise * normal[index],
                    _ => {
                        sign * normal[index - length / 2 * stride].abs()
                            * (1.0 + noise * normal[index])
                    }
                };
            }
            self.mix_in_special(start, out);
        })
    }

    /// Skips geometric gaps between stored elements, so the cost follows their number.
    fn draw_sparse(&self, shape: &[usize], density: f64) -> Tensor {
        let (rows, columns) = Tensor::folded(shape);
        let log_unstored =
            if density < 1e-8 { -density } else { ln((1.0 - density).max(f64::MIN_POSITIVE)) };
        let mut stream = self.stream(Purpose::Pattern, 0);
        let (mut starts, mut indices) = (vec![0], Vec::new());
        let mut next = 0usize;
        loop {
            next = next.saturating_add((ln(1.0 - stream.uniform()) / log_unstored) as usize);
            if next >= rows * columns || density == 0.0 {
                break;
            }
            starts.resize(next / columns + 1, indices.len());
            indices.push(next % columns);
            next += 1;
        }
        starts.resize(rows + 1, indices.len());
        let mut values = vec![0.0; indices.len()];
        values
            .par_chunks_mut(CHUNK)
            .enumerate()
            .for_each(|(chunk, out)| self.fill(chunk * CHUNK, out));
        Tensor::from_sparse(shape, Format::F64, Csr::new((rows, columns), starts, indices, values))
    }
}

struct Stream(ChaCha8Rng);

impl Stream {
    /// Uniform on [0, 1).
    fn uniform(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as i64 as f64 * power_of_two(-53)
    }

    /// Either sign, with a uniform significand and an exponent uniform on `[low, high]`.
    fn scattered(&mut self, low: i32, high: i32) -> f64 {
        let exponent = low + (self.uniform() * f64::from(high - low + 1)) as i32;
        let significand = f64::from_bits(self.0.next_u64() & !(0x7ff << 52) | 1f64.to_bits());
        significand * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }

    fn fill(&mut self, distribution: Distribution, out: &mut [f64]) {
        let mut each = |draw: &mut dyn FnMut(&mut Self) -> f64| out.fill_with(|| draw(self));
        match distribution {
            Distribution::Constant(value) => out.fill(value),
            Distribution::Uniform { low, high } => {
                each(&mut |stream| low + (high - low) * stream.uniform())
            }
            Distribution::Integers { low, high } => {
                each(&mut |stream| low + ((high - low) * stream.uniform()).floor())
            }
            Distribution::WideRange { low, high } => {
                each(&mut |stream| stream.scattered(low, high))
            }
            Distribution::Subnormal(format) => each(&mut |stream| {
                let x = stream.scattered(
                    format.min_exponent() - format.precision() + 1,
                    format.min_exponent() - 1,
                );
                x.abs().min(format.min_normal() - format.ulp(0.0)).copysign(x)
            }),
            Distribution::Normal { mean, std } => self.fill_normal(mean, std, out),
            Distribution::Cancelling { .. } => unreachable!("cancelling tensors are drawn whole"),
        }
    }

    /// Marsaglia's polar method, a batch at a time so that the logarithms vectorise.
    fn fill_normal(&mut self, mean: f64, std: f64, out: &mut [f64]) {
        const PAIRS: usize = 64;
        for batch in out.chunks_mut(2 * PAIRS) {
            let (mut points, mut radii) = ([[0.0; 2]; PAIRS + 1], [0.5; PAIRS + 1]);
            let mut accepted = 0;
            while accepted < batch.len().div_ceil(2) {
                let [x, y] = [2.0 * self.uniform() - 1.0, 2.0 * self.uniform() - 1.0];
                (points[accepted], radii[accepted]) = ([x, y], x * x + y * y);
                accepted += usize::from(radii[accepted] < 1.0 && radii[accepted] > 0.0);
            }
            crate::vectorized!(for radius in &mut radii[..PAIRS] {
                *radius = (-2.0 * ln(*radius) / *radius).sqrt();
            });
            for (index, x) in batch.iter_mut().enumerate() {
                *x = mean + std * (points[index / 2][index % 2] * radii[index / 2]);
            }
        }
    }
}

/// The logarithm of a positive normal number, to a few ULPs. A maths library's would differ in the
/// last bit from one platform or version to the next.
#[inline(always)]
fn ln(x: f64) -> f64 {
    let shifted = x.to_bits().wrapping_sub(std::f64::consts::FRAC_1_SQRT_2.to_bits());
    let near_one = f64::from_bits(x.to_bits().wrapping_sub(shifted & 0xfff << 52));
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    // ln(m) = 2 atanh((m - 1) / (m + 1))
    let mut series = 0.0;
    for term in (0..11).rev() {
        series = series * (ratio * ratio) + 2.0 / f64::from(2 * term + 1);
    }
    f64::from((shifted >> 32) as i32 >> 20) * std::f64::consts::LN_2 + ratio * series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::number::FloatClass;
    use crate::number::vector::at_each_width;

    const NORMAL: Distribution = Distribution::Normal { mean: 0.0, std: 1.0 };

    #[test]
    fn the_logarithm_agrees_with_the_maths_library() {
        for x in [1e-300, 1e-9, 0.3, 0.7, 0.71, 0.999_999, 1.0, 1.5, 7e12] {
            assert!((ln(x) - f64::ln(x)).abs() <= 4.0 * Format::F64.ulp(f64::ln(x)), "{x}");
        }
    }

    #[test]
    fn normal_values_have_the_moments_of_a_gaussian_at_every_vector_width() {
        let draws =
            at_each_width(|| Generator::new(NORMAL, 3, "a").draw(&[200_001]).to_f64().into_owned());
        assert!(draws.iter().all(|draw| *draw == draws[0]));
        for (power, expected) in [(1, 0.0), (2, 1.0), (3, 0.0), (4, 3.0)] {
            let moment = draws[0].iter().map(|x| x.powi(power)).sum::<f64>() / 200_001.0;
            assert!(
                (moment - expected).abs() < 0.015 * f64::from(power),
                "moment {power} is {moment}"
            );
        }
    }

    #[test]
    fn a_huge_sparse_draw_stores_its_share() {
        let generator = Generator { density: Some(1e-6), ..Generator::new(NORMAL, 1, "a") };
        let stored = generator.draw(&[100_000, 100_000]).sparse().unwrap().nnz();
        assert!((9_500..10_500).contains(&stored), "{stored}");
    }

    #[test]
    fn subnormal_draws_stay_subnormal_in_their_format() {
        for format in Format::ALL {
            let values = Generator::new(Distribution::Subnormal(format), 1, "x")
                .draw(&[500])
                .to_format(format);
            assert!(
                values.to_f64().iter().all(|&x| format.class(x) == FloatClass::Subnormal),
                "{format}"
            );
        }
    }

    #[test]
    fn cancelling_halves_sum_to_almost_nothing() {
        let cancelling = Distribution::Cancelling { axis: 0, sign: -1.0, noise: 1e-6 };
        let values = Generator::new(cancelling, 1, "x").draw(&[1001]).to_f64().into_owned();
        assert!(
            values[..500].iter().sum::<f64>() > 300.0 && values.iter().sum::<f64>().abs() < 1e-3
        );
    }
}
