//! Algorithms whose errors follow the sizes of whole factors, and not each element's own terms:
//! convolution by Winograd's method or an FFT, Strassen's product, and terms sorted by value.

use crate::diagnose::fit::Fit;
use crate::number::Format;
use crate::tensor::Tensor;

use super::sample::{ElementSample, scattered};
use super::source::{JudgedProduct, ResultElement};
use super::tolerance::ProductModel;

/// The largest root mean square error of such an algorithm, in unit roundoffs of a typical
/// element. Winograd's F(4x4, 3x3) comes to about 50 (Lavin and Gray, 2016), and an FFT to under 10.
const LARGEST: f64 = 150.0;
/// An element may err this many times the median. Winograd's errs most at the corners of its tiles.
const UNEVEN: f64 = 60.0;
/// Strassen's mixes each row with a few others, so only the partners of large rows show it. Their
/// errors stay within this many unit roundoffs of a typical element of the whole.
const STRASSEN: f64 = 30.0;

/// An algorithm that the errors fit.
pub struct FastAlgorithm {
    pub summary: &'static str,
    /// Whether libraries choose it by default.
    pub is_usual: bool,
}

fn root_mean_square(x: &Tensor) -> f64 {
    let some: Vec<f64> = scattered(x.len()).take(4096).map(|at| x.get(at)).collect();
    some.iter().copied().fold(0.0, f64::hypot) / (some.len() as f64).sqrt()
}

/// The algorithm whose errors are like these: noise of one size throughout, even where the terms
/// are small or zero.
pub fn normwise(
    source: &JudgedProduct,
    model: &ProductModel,
    fit: &Fit,
    has_windows: bool,
) -> Option<FastAlgorithm> {
    let (product, (m, k, n)) = (source.product, source.product.sizes());
    let b = product.b.as_ref().filter(|_| source.result.len() >= 64)?;
    let (left, right) = (root_mean_square(&product.a), root_mean_square(b));
    // A convolution's transforms mix an image's places, but not its filters.
    let size = |element: &ResultElement| {
        let row = || {
            product
                .a
                .matrix(element.index / (m * n))
                .sliced(0, element.index / n % m..element.index / n % m + 1)
        };
        (k as f64).sqrt()
            * model.scale.abs()
            * right
            * if has_windows { root_mean_square(&row()) } else { left }
    };
    let excess = |index: usize| {
        let element = source.element(index);
        (element.error.abs() - model.last_steps(&element) / 2.0).max(0.0) / size(&element)
    };
    // A 16-bit convolution stores its transforms in 16 bits, which is too loose to pass a result on.
    let is_narrow = model.rounds_output();
    let unit = if has_windows && is_narrow {
        model.output.unit_roundoff() / 8.0
    } else {
        model.accumulator.unit_roundoff()
    };
    let mut errors: Vec<f64> = scattered(source.result.len()).take(256).map(excess).collect();
    errors.sort_by(f64::total_cmp);
    let (median, upper) = (errors[errors.len() / 2], errors[errors.len() * 3 / 4]);
    let outliers = ElementSample::of_outliers(source, model, fit).elements;
    let worst = outliers.iter().map(|element| excess(element.index)).fold(0.0, f64::max);
    let is_finite = fit.outliers().all(|index| source.result.get(index).is_finite());
    let is_like = is_finite
        && (has_windows || !is_narrow)
        && median <= LARGEST * unit
        && worst
            <= (UNEVEN * median.max(upper / 4.0)).max(if has_windows {
                0.0
            } else {
                STRASSEN * unit
            });
    is_like.then_some(match has_windows {
        true => FastAlgorithm {
            summary: "errors of one size throughout, as from a Winograd or FFT convolution",
            is_usual: !is_narrow,
        },
        false => FastAlgorithm {
            summary: "errors of one size throughout, as from Strassen's algorithm",
            is_usual: false,
        },
    })
}

/// Terms sorted by value, if each outlier errs no more than partial sums that large would make it.
pub fn sorted(source: &JudgedProduct, model: &ProductModel, fit: &Fit) -> Option<FastAlgorithm> {
    /// In standard deviations.
    const REACH: f64 = 5.0;
    let sample = ElementSample::of_outliers(source, model, fit);
    let deviations = |element: &ResultElement| {
        let (mut count, mut magnitudes) = (0.0, 0.0);
        source.read(element, &mut |_, a, b| {
            count += a.len() as f64;
            magnitudes += a.iter().zip(b).map(|(a, b)| (a * b).abs()).sum::<f64>();
        });
        // The partial sums rise to half the magnitudes and stay near that; each rounding has a
        // deviation of 0.43 unit roundoffs.
        let deviation =
            0.43 * model.accumulator.unit_roundoff() * f64::sqrt(count / 2.0) * magnitudes / 2.0;
        // Without cancellation, sorting changes little.
        let cancels = magnitudes * model.scale.abs() > 4.0 * element.truth.abs();
        if cancels { element.error.abs() / (deviation * model.scale.abs()) } else { f64::INFINITY }
    };
    let is_widespread = 8 * fit.count() >= source.result.len();
    let is_like = is_widespread
        && !sample.elements.is_empty()
        && sample.elements.iter().all(|element| deviations(element) <= REACH);
    is_like.then_some(FastAlgorithm {
        summary: "errors as large as those of terms sorted by value",
        is_usual: false,
    })
}

/// Whether the errors are those of bf16x3: each factor is the sum of two bf16 numbers, and of their
/// four products the least is left out.
pub fn is_split(sample: &ElementSample) -> bool {
    let lost = |element: &ResultElement| {
        let split = |x: f64| [Format::Bf16.round(x), Format::Bf16.round(x - Format::Bf16.round(x))];
        let mut lost = 0.0;
        sample.source.read(element, &mut |_, a, b| {
            for (&a, &b) in a.iter().zip(b) {
                let ([a_high, a_low], [b_high, b_low]) = (split(a), split(b));
                lost += a_high * (b_high + b_low) + a_low * b_high - a * b;
            }
        });
        lost * sample.model.scale
    };
    let left = || sample.normalised(|element| (element.error - lost(element)).abs());
    let before: f64 = sample.normalised(|element| element.error.abs()).iter().sum();
    sample.elements.len() >= 4
        && sample.max_residual(lost).is_finite()
        && left().iter().sum::<f64>() < before / 2.0
}
