//! What the difference between two complex tensors shows.

use crate::measure::sides::Sides;
use crate::measure::{Diff, Tolerance, modulus};
use crate::number::Real;

use super::place::{self, DiffPass};
use super::{Comparison, likeness};

impl Comparison {
    pub(super) fn interpret_complex(
        &mut self,
        pass: DiffPass,
        diff: &Diff,
        gate: Option<Tolerance>,
    ) {
        let relation = relation(pass.compact);
        let failing = self.tolerances.as_ref().and_then(|all| all.gate).map(|gate| gate.failing);
        let failures =
            gate.zip(failing).filter(|(gate, count)| gate.max_ulp.is_none() && *count > 0);
        let place = match failures {
            Some((gate, count)) => place::known(pass, gate, count, "failing element"),
            None => place::known(pass, Tolerance::default(), diff.differing, "difference"),
        };
        let format =
            pass.sides.unit.format().filter(|_| relation.is_none() && diff.max_abs.0 > 0.0);
        self.findings.extend(relation);
        if let Some(place) = place {
            self.findings.push(place.sentence);
            self.location = place.location;
        }
        if let Some(format) = format {
            let bits = super::sample::agreeing_bits(diff.relative_rms.0, format);
            self.agreeing_bits = Some(Real(bits));
            self.findings.push(likeness::sentence(bits, None, format));
        }
    }
}

/// The conjugation and the factor that turn the right side into the left, if those take away nearly
/// all of the difference in a sample.
fn relation(sides: &Sides) -> Option<String> {
    const SAMPLED: usize = 4096;
    /// With fewer elements a factor fits by chance.
    const LEAST: usize = 3;
    /// The share of the difference that may be left.
    const LEFT: f64 = 1e-3;
    let [left, right] = sides.imaginary.as_ref()?;
    let element = |at: usize| [&sides.left, left, &sides.right, right].map(|part| part.get(at));
    // An odd step does not keep to the same columns.
    let sample = (0..sides.len()).step_by((sides.len() / SAMPLED) | 1).map(element);
    let sample: Vec<[f64; 4]> = sample.filter(|it| it.iter().all(|x| x.is_finite())).collect();
    if sample.iter().filter(|it| it[2] != 0.0 || it[3] != 0.0).count() < LEAST {
        return None;
    }
    let total = |term: &dyn Fn(&[f64; 4]) -> f64| sample.iter().map(term).sum::<f64>();
    let misfit = |sign: f64, [p, q]: [f64; 2]| {
        let gap =
            |&[a, b, c, d]: &[f64; 4]| modulus(a - p * c + q * sign * d, b - p * sign * d - q * c);
        total(&|it| gap(it).powi(2)).sqrt()
    };
    let (before, squares) = (misfit(1.0, [1.0, 0.0]), total(&|[_, _, c, d]| c * c + d * d));
    [(1.0, "right"), (-1.0, "the conjugate of right")].into_iter().find_map(|(sign, base)| {
        let p = total(&|[a, b, c, d]| a * c + b * sign * d) / squares;
        let q = total(&|[a, b, c, d]| b * c - a * sign * d) / squares;
        let fits = |factor| misfit(sign, factor) < LEFT * before;
        let (size, degrees) = (modulus(p, q) as f32, q.atan2(p).to_degrees() as f32);
        match () {
            () if fits([1.0, 0.0]) => Some(format!("Left is about {base}.")),
            () if sign < 0.0 && fits([0.0, 1.0]) => Some("The real and imaginary parts are swapped.".into()),
            () if fits([p, 0.0]) => Some(format!("Left is about {base} times {}.", p as f32)),
            () => fits([p, q]).then(|| {
                format!("Left is about {base} times a factor of modulus {size} and phase {degrees} degrees.")
            }),
        }
    })
}
