//! The discrete Fourier transform of any length, in either working precision.

use rayon::prelude::*;

use crate::vectorized;

use super::elementary::Elementary;
use super::wide::{Double, Wide, largest, unit_near};

type Complex<T> = [T; 2];

#[inline(always)]
fn times<T: Wide>([a, b]: Complex<T>, [c, d]: Complex<T>) -> Complex<T> {
    [a.times_plus(c, -(b * d)), a.times_plus(d, b * c)]
}

fn conjugate<T: Wide>([real, imaginary]: Complex<T>) -> Complex<T> {
    [real, -imaginary]
}

/// `exp(-pi i k / n)` for each `k`.
fn half_turns<T: Wide>(numerators: impl Iterator<Item = usize>, n: usize) -> Vec<Complex<T>> {
    let step = Double::PI / Double::of(n as f64);
    let numerators: Vec<usize> = numerators.collect();
    let mut cosines = vec![T::of(0.0); numerators.len()];
    vectorized!(for (angle, &k) in cosines.iter_mut().zip(&numerators) {
        *angle = T::near(step * Double::of(-(k as f64)));
    });
    let mut sines = cosines.clone();
    rayon::join(|| Elementary::Cos.apply(&mut cosines), || Elementary::Sin.apply(&mut sines));
    cosines.into_iter().zip(sines).map(Into::into).collect()
}

/// Stockham's algorithm, for a length that is a power of two and has these roots of unity.
fn stockham<T: Wide>(mut x: Vec<Complex<T>>, roots: &[Complex<T>]) -> Vec<Complex<T>> {
    let (mut y, half) = (x.clone(), x.len() / 2);
    for stride in (0..x.len().ilog2()).map(|stage| 1usize << stage) {
        let halves = x[..half].chunks_exact(stride).zip(x[half..].chunks_exact(stride));
        let groups = y.chunks_exact_mut(2 * stride).zip(halves).zip(roots.iter().step_by(stride));
        vectorized!(for ((out, (first, second)), &root) in groups {
            let (sums, differences) = out.split_at_mut(stride);
            for (((sum, difference), a), b) in
                sums.iter_mut().zip(differences).zip(first).zip(second)
            {
                *sum = [a[0] + b[0], a[1] + b[1]];
                *difference = times([a[0] - b[0], a[1] - b[1]], root);
            }
        });
        std::mem::swap(&mut x, &mut y);
    }
    x
}

/// What the transforms of one length share.
struct FftPlan<T> {
    roots: Vec<Complex<T>>,
    /// For other lengths than powers of two, Bluestein's chirp and the transform of its conjugate.
    chirp: Option<[Vec<Complex<T>>; 2]>,
}

impl<T: Wide> FftPlan<T> {
    fn new(length: usize) -> Self {
        let padded =
            if length.is_power_of_two() { length } else { (2 * length).next_power_of_two() };
        let roots = half_turns(0..padded / 2, (padded / 2).max(1));
        let chirp = (padded != length).then(|| {
            let square = |k: usize| ((k as u128).pow(2) % (2 * length as u128)) as usize;
            let chirp: Vec<Complex<T>> = half_turns((0..length).map(square), length);
            let mut kernel = vec![[T::of(0.0); 2]; padded];
            for (k, &turn) in chirp.iter().enumerate() {
                kernel[k] = conjugate(turn).map(|part| part.scaled(1.0 / padded as f64));
                kernel[(padded - k) % padded] = kernel[k];
            }
            [chirp, stockham(kernel, &roots)]
        });
        Self { roots, chirp }
    }

    fn forward(&self, mut x: Vec<Complex<T>>) -> Vec<Complex<T>> {
        let Some([chirp, kernel]) = &self.chirp else { return stockham(x, &self.roots) };
        // Each product is conjugated, which turns the second transform into an inverse.
        let multiply = |x: &mut [Complex<T>], by: &[Complex<T>], conjugates: [bool; 2]| {
            let turned = |z, is: bool| if is { conjugate(z) } else { z };
            vectorized!(for (x, &by) in x.iter_mut().zip(by) {
                *x = turned(times(turned(*x, conjugates[0]), by), conjugates[1]);
            });
        };
        multiply(&mut x, chirp, [false, false]);
        x.resize(kernel.len(), [T::of(0.0); 2]);
        x = stockham(x, &self.roots);
        multiply(&mut x, kernel, [false, true]);
        x = stockham(x, &self.roots);
        x.truncate(chirp.len());
        multiply(&mut x, chirp, [true, false]);
        x
    }
}

/// The first `kept` terms of the transform of each row of `length` complex numbers, times `factor`.
/// Also gives a bound on their errors, relative to the largest of each row.
pub fn transform<T: Wide>(
    rows: &[f64],
    [length, kept]: [usize; 2],
    is_inverse: bool,
    factor: Double,
) -> (Vec<Double>, f64) {
    let (plan, factor) = (FftPlan::<T>::new(length), T::near(factor));
    // Higham's bound is 7 roundoffs a stage, of the 2-norm. Bluestein's three transforms are longer.
    let stages = f64::from(length.ilog2() + 2);
    let error = 32.0 * stages * T::UNIT * (length as f64).sqrt();
    let turned = |z| if is_inverse { conjugate(z) } else { z };
    let mut out = vec![Double::of(0.0); rows.len() / length * kept];
    out.par_chunks_mut(2 * kept).zip(rows.par_chunks(2 * length)).for_each(|(out, row)| {
        let unit = unit_near(largest(row));
        let x = row.as_chunks().0.iter().map(|z: &[f64; 2]| turned(z.map(|x| T::of(x / unit))));
        let y = plan.forward(x.collect());
        // What is below the transform's usual noise is zero, as symmetric inputs make it.
        let noise = T::UNIT * y.as_flattened().iter().fold(0.0, |most, x| x.high().abs().max(most));
        vectorized!(for (out, part) in out.iter_mut().zip(y.into_iter().flat_map(turned)) {
            if part.high().abs() > noise || part.high().is_nan() {
                *out = (part * factor).scaled(unit).pair();
            }
        });
    });
    (out, error)
}
