//! What else a result may be: one of its operation's usual mistakes, the result of rounded inputs,
//! or a multiple of the true one. Each guess is tried on a few rows before all of them.

use std::collections::{BTreeMap, HashSet};

use crate::error::Result;
use crate::exact::Reference;
use crate::exact::wide::sum;
use crate::number::{Format, Rounding};
use crate::recipe::InputRounding;
use crate::tensor::Tensor;

use super::{
    Arithmetic, Departure, Evidence, Expected, Explanation, Inputs, Lookalike, Operation, Part,
};

/// The rows that a guess is first tried on.
const ROWS: usize = 24;

/// What a result turned out to be, in a phrase, and what to do about it.
type Finding = (Departure, String, String);

/// The one explanation of a result that is beyond rounding, if there is any. For an operation that has parts.
pub fn explanations<'a>(
    operation: &'a dyn Operation,
    evidence: Evidence<'a>,
) -> Vec<Explanation<'a>> {
    let found = Inquiry::new(operation, evidence).map(Inquiry::explain).transpose();
    let ((departure, summary, next_step), outcome) = match found.map(Option::flatten) {
        Ok(None) => return Vec::new(),
        Ok(Some(finding)) => (finding, Ok(true)),
        Err(error) => ((Departure::Mistake, String::new(), String::new()), Err(error)),
    };
    vec![Explanation { departure, summary, next_step, fits: Box::new(move || outcome.clone()) }]
}

/// Of a result that is within its allowance, some elements that show it to be something else even so.
pub fn subtle_outliers(operation: &dyn Operation, evidence: Evidence) -> Result<Vec<usize>> {
    let Some(inquiry) = Inquiry::new(operation, evidence) else { return Ok(Vec::new()) };
    Ok(inquiry.subtle()?.map_or(Vec::new(), |_| vec![inquiry.index]))
}

/// A result, and the element around which guesses are tried.
#[derive(Clone, Copy)]
struct Inquiry<'a> {
    operation: &'a dyn Operation,
    evidence: Evidence<'a>,
    result: &'a Tensor,
    index: usize,
    /// Whether the result is within the allowance of the truth, so that a guess needs strong evidence.
    is_subtle: bool,
}

/// The part of a result that a computation gives, beside what is expected of that.
struct Piece {
    part: Part,
    expected: Expected,
    result: Tensor,
    output: Format,
}

impl Piece {
    /// Each element's error, or 0 if that is not finite, and its tolerance.
    fn standings(&self) -> (Vec<f64>, Vec<f64>) {
        let each =
            (0..self.result.len()).map(|at| self.expected.standing(&self.result, at, self.output));
        each.map(|(error, tolerance)| (finite(error), tolerance)).unzip()
    }

    fn errors(&self) -> Vec<f64> {
        self.standings().0
    }

    /// How many elements are finite where they should not be, or the reverse.
    fn misclassed(&self) -> usize {
        let differs = |&at: &usize| {
            let (value, truth) = (self.result.get(at), self.expected.reference.rounded.get(at));
            let is_excused =
                truth.is_finite() && self.expected.allowance.get(at) == Some(&f64::INFINITY);
            value.is_finite() != truth.is_finite() && !is_excused
        };
        (0..self.result.len()).filter(differs).count()
    }

    /// The same, expecting a multiple of the true values.
    fn scaled(self, factor: f64) -> Self {
        Self { expected: scaled(self.expected, factor, self.output), ..self }
    }

    fn fits(&self) -> bool {
        self.expected.admits(&self.result, self.output)
    }
}

fn scaled(
    Expected { reference, mut allowance }: Expected,
    factor: f64,
    output: Format,
) -> Expected {
    let mut values = vec![0.0; reference.rounded.len()];
    reference.read_unrounded(0, &mut values);
    for (truth, allowance) in values.iter_mut().zip(&mut allowance) {
        (*truth, *allowance) =
            (*truth * factor, factor.abs() * (*allowance + 2.0 * output.ulp(finite(*truth))));
    }
    let values = Tensor::from_stored(reference.rounded.shape(), Format::F64, values);
    Expected { reference: Reference::unrounded(values), allowance }
}

fn finite(x: f64) -> f64 {
    if x.is_finite() { x } else { 0.0 }
}

fn norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::hypot)
}

/// The multiple of `direction` that is nearest to `target`.
fn projection(target: &[f64], direction: &[f64]) -> f64 {
    let length = norm(direction.iter().copied());
    target
        .iter()
        .zip(direction)
        .map(|(target, direction)| target / length * (direction / length))
        .sum()
}

/// What a result may have come from.
enum Guess {
    Mistake(Lookalike),
    Rounded(InputRounding),
}

impl<'a> Inquiry<'a> {
    fn new(operation: &'a dyn Operation, evidence: Evidence<'a>) -> Option<Self> {
        let result = evidence.values?;
        Some(Self {
            operation,
            evidence,
            result,
            index: result.len().checked_sub(1)?,
            is_subtle: true,
        })
    }

    fn expected(
        &self,
        operation: &dyn Operation,
        inputs: &Inputs,
        arithmetic: Arithmetic,
    ) -> Result<Expected> {
        let reference =
            operation.reference(inputs, self.evidence.arithmetic.output)?.swap_remove(0);
        Expected::of(operation, inputs, &reference, arithmetic)
    }

    fn part_of(&self, operation: &dyn Operation, inputs: &Inputs) -> Part {
        operation.part(inputs, self.index, ROWS).expect("the operation has parts")
    }

    fn own_part(&self) -> Part {
        self.part_of(self.operation, self.evidence.inputs)
    }

    fn piece(&self, part: Part, arithmetic: Arithmetic) -> Result<Piece> {
        let expected = self.expected(&*part.operation, &part.inputs, arithmetic)?;
        let result = part.gathered(self.result).reshaped(expected.reference.rounded.shape());
        Ok(Piece { part, expected, result, output: arithmetic.output })
    }

    /// The arithmetic that goes with rounded inputs: f32, if the result is in that.
    fn after_rounding(&self) -> Arithmetic {
        let own = self.evidence.arithmetic;
        match own.accumulator == Format::F64 && self.result.first_not_held_by(Format::F32).is_none()
        {
            true => Arithmetic {
                accumulator: Format::F32,
                output: own.output.narrower(Format::F32),
                ..own
            },
            false => own,
        }
    }

    fn rounded_piece(&self, rounding: InputRounding) -> Result<Piece> {
        let part = self.own_part();
        let inputs = part.inputs.map_operands(|operand| operand.rounded(rounding.rounder()));
        self.piece(Part { inputs, ..part }, self.after_rounding())
    }

    /// The roundings of inputs that libraries apply. Only a tensor core takes tf32 or fp8.
    fn roundings(&self) -> impl Iterator<Item = InputRounding> {
        use {Format::*, Rounding::*};
        let (declared, has_cores) = (
            self.evidence.arithmetic.declared,
            self.operation.recipe_keys().contains(&"tensor_core"),
        );
        let nearest = [F32, F16, Bf16, E4m3, E5m2, Tf32].map(|format| (format, NearestEven));
        let all = nearest.into_iter().chain([
            (Tf32, NearestAway),
            (Tf32, TowardZero),
            (Bf16, TowardZero),
        ]);
        all.filter(move |(format, _)| {
            format.precision() < declared.precision()
                && (has_cores || matches!(format, F32 | F16 | Bf16))
        })
        .map(|(format, direction)| InputRounding { format, direction })
    }

    fn explain(mut self) -> Result<Option<Finding>> {
        let Evidence { inputs, reference, arithmetic, .. } = self.evidence;
        let expected = Expected::of(self.operation, inputs, reference, arithmetic)?;
        let outliers = expected.ranked_outliers(self.result, arithmetic.output);
        let Some(&(_, worst)) = outliers.first() else { return self.subtle() };
        (self.index, self.is_subtle) = (worst, false);
        let mut hazard = None;
        for own in self.operation.hazards(self.evidence) {
            if hazard.is_none() && (own.fits)()? {
                hazard = Some((own.departure, own.summary, own.next_step));
            }
        }
        // An unsound formula allows so much that whatever fits closely is likelier.
        if hazard.as_ref().is_none_or(|hazard| hazard.0 != Departure::Convention) {
            hazard = self.closest()?.or(hazard);
        }
        match hazard {
            None if outliers.len() > self.result.len() / 3 => self.narrow_intermediates(),
            found => Ok(found),
        }
    }

    fn closest(&self) -> Result<Option<Finding>> {
        for find in [Self::best_guess, Self::tuned, Self::factor] {
            if let Some(finding) = find(self)? {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }

    /// A guess that the result follows far more closely than the truth, although it fits that too.
    fn subtle(&self) -> Result<Option<Finding>> {
        /// Rounding alone seldom uses this much of an allowance.
        const SUSPICIOUS: f64 = 0.04;
        let part = self.own_part();
        if part.rows.first() == part.rows.last() {
            return Ok(None);
        }
        let piece = self.piece(part, self.evidence.arithmetic)?;
        let (errors, tolerances) = piece.standings();
        let excess = |at: usize| errors[at].abs() - piece.output.ulp(piece.result.get(at));
        match (0..errors.len()).any(|at| excess(at) > SUSPICIOUS * tolerances[at]) {
            true => self.closest(),
            false => Ok(None),
        }
    }

    /// Whether the result fits a piece, and is clearly nearer to it than to the truth.
    fn is_convincing(&self, piece: &Piece) -> bool {
        if !piece.fits() || piece.misclassed() > 0 {
            return false;
        }
        let reference = self.evidence.reference;
        let pairs = piece
            .part
            .elements
            .iter()
            .map(|&index| (index, self.result.get(index), reference.rounded.get(index)));
        let true_error = |(index, value, truth): (usize, f64, f64)| {
            finite((value - truth) - reference.remainder_at(index))
        };
        let true_errors: Vec<f64> = pairs.clone().map(true_error).collect();
        let (own, tolerances) = piece.standings();
        if self.is_subtle {
            // A result that was rounded only once shows small faults best where it is small.
            let spacing = |at: usize| piece.output.ulp(finite(piece.result.get(at)));
            let finer: Vec<f64> =
                (0..own.len()).map(|at| spacing(at) + tolerances[at] / 32.0).collect();
            return [tolerances, finer]
                .iter()
                .any(|units| self.outdoes(piece, &own, &true_errors, units));
        }
        let size = |errors: &[f64]| {
            norm(errors.iter().zip(&tolerances).map(|(error, tolerance)| error / tolerance))
        };
        let is_accounted_for = |(at, (_, value, truth)): (usize, (usize, f64, f64))| {
            value.is_finite() != truth.is_finite()
                && value.is_finite() == piece.expected.reference.rounded.get(at).is_finite()
        };
        pairs.enumerate().any(is_accounted_for) || size(&own) < 0.75 * size(&true_errors)
    }

    /// Whether the errors from a piece, in these units, are too much smaller than those from the
    /// truth for chance, and by more than a running sum drifts.
    fn outdoes(&self, piece: &Piece, own: &[f64], true_errors: &[f64], units: &[f64]) -> bool {
        const LEAST_GAIN: f64 = 3.0;
        /// Chance gives a gain of g in each of n rows less than once in g^n times; this is its logarithm.
        const EVIDENCE: f64 = 7.5;
        let arithmetic = self.evidence.arithmetic;
        let effect = |at: usize| (true_errors[at] - own[at]).abs();
        let relative = |at: usize| effect(at) / units[at];
        let (largest, mut seen) =
            ((0..own.len()).map(relative).fold(0.0, f64::max), HashSet::new());
        let is_telling = |&at: &usize| {
            relative(at) > largest / 4.0 && seen.insert((relative(at) as f32).to_bits())
        };
        let telling: Vec<usize> = (0..own.len()).filter(is_telling).collect();
        let rows: BTreeMap<usize, usize> =
            telling.iter().map(|&at| (piece.part.rows[at], at)).collect();
        let size =
            |error: &dyn Fn(usize) -> f64| norm(telling.iter().map(|&at| error(at) / units[at]));
        // No fit counts as closer than the last rounding, or than a fast reciprocal root's bias.
        let unavoidable = |at: usize| {
            let value = finite(piece.result.get(at));
            (piece.output.ulp(value) / 12f64.sqrt())
                .max(1.5 * arithmetic.accumulator.unit_roundoff() * value.abs())
                + piece.result.half_last_place(at)
        };
        let gain = size(&|at| true_errors[at]) / size(&|at| own[at]).max(size(&unavoidable));
        if rows.len() < 2 || !(gain >= LEAST_GAIN && rows.len() as f64 * gain.ln() >= EVIDENCE) {
            return false;
        }
        // For each of an element's sums, its drift in some rows as a share of the effect.
        let mut shares: Vec<Vec<f64>> = Vec::new();
        for &at in rows.values().take(8) {
            let sums = piece.part.operation.anatomy(&piece.part.inputs, at, arithmetic).sums;
            shares.resize(shares.len().max(sums.len()), Vec::new());
            for (shares, (weight, terms)) in shares.iter_mut().zip(sums) {
                let running =
                    terms.iter().fold(0.0, |sum, term| arithmetic.accumulator.round(sum + term));
                shares.push(weight * (running - sum(&terms)) / effect(at));
            }
        }
        let systematic = |shares: &Vec<f64>| {
            let mean = sum(shares) / shares.len() as f64;
            (mean.abs() - norm(shares.iter().map(|share| share - mean)) / shares.len() as f64)
                .max(0.0)
        };
        shares.iter().map(systematic).sum::<f64>() < 0.5
    }

    /// Of the mistakes and the roundings of inputs whose piece is convincing, the nearest that fits
    /// everywhere.
    fn best_guess(&self) -> Result<Option<Finding>> {
        let mut guesses = Vec::new();
        let mut consider = |piece: Piece, guess| {
            guesses.extend(self.is_convincing(&piece).then(|| (norm(piece.errors()), guess)));
        };
        for lookalike in self.operation.lookalikes(self.evidence.inputs) {
            let part = self.part_of(&*lookalike.operation, &lookalike.inputs);
            consider(self.piece(part, self.evidence.arithmetic)?, Guess::Mistake(lookalike));
        }
        // Only the nearest formats could pass for rounding.
        for rounding in self.roundings().take(if self.is_subtle { 2 } else { usize::MAX }) {
            consider(self.rounded_piece(rounding)?, Guess::Rounded(rounding));
        }
        guesses.sort_by(|a, b| a.0.total_cmp(&b.0));
        // f16 and tf32 have one significand, so often nothing tells them apart.
        let least = guesses.first().map_or(0.0, |guess| guess.0);
        let is_near = |format| {
            guesses.iter().any(|(size, guess)| {
                *size <= 1.25 * least && matches!(guess, Guess::Rounded(to) if to.format == format)
            })
        };
        let is_ambiguous = is_near(Format::F16) && is_near(Format::Tf32);
        for (_, guess) in guesses.into_iter().take(3) {
            let found = match guess {
                Guess::Mistake(lookalike) => self.confirmed(lookalike)?,
                Guess::Rounded(rounding) => self.confirmed_rounding(rounding, is_ambiguous)?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn confirmed(&self, lookalike: Lookalike) -> Result<Option<Finding>> {
        let arithmetic = self.evidence.arithmetic;
        let fits = self
            .expected(&*lookalike.operation, &lookalike.inputs, arithmetic)?
            .admits(self.result, arithmetic.output);
        Ok(fits.then_some((Departure::Mistake, lookalike.summary, lookalike.next_step)))
    }

    fn confirmed_rounding(
        &self,
        rounding: InputRounding,
        is_ambiguous: bool,
    ) -> Result<Option<Finding>> {
        let inputs =
            self.evidence.inputs.map_operands(|operand| operand.rounded(rounding.rounder()));
        let arithmetic = self.after_rounding();
        let fits = self
            .expected(self.operation, &inputs, arithmetic)?
            .admits(self.result, arithmetic.output);
        let how = if rounding.direction == Rounding::TowardZero { "truncated" } else { "rounded" };
        Ok(fits.then(|| narrow(&format!("inputs {how} to"), rounding.format, is_ambiguous)))
    }

    /// Fits the operation's parameter to the result, by Gauss and Newton's method.
    fn tuned(&self) -> Result<Option<Finding>> {
        let part = self.own_part();
        let (Some(small), Some(whole)) =
            (part.operation.knob(&part.inputs), self.operation.knob(self.evidence.inputs))
        else {
            return Ok(None);
        };
        if self.is_subtle && !small.is_scale {
            return Ok(None);
        }
        let piece_at = |value: f64| {
            let Lookalike { operation, inputs, .. } = (small.turned)(value);
            let (elements, rows) = (part.elements.clone(), part.rows.clone());
            self.piece(Part { operation, inputs, elements, rows }, self.evidence.arithmetic)
        };
        let (mut value, mut last_size) =
            (if small.value == 0.0 { 1e-12 } else { small.value }, f64::INFINITY);
        for _ in 0..16 {
            let (errors, further) =
                (piece_at(value)?.errors(), piece_at(value * (1.0 + 1.0 / 4096.0))?.errors());
            let slopes: Vec<f64> =
                errors.iter().zip(further).map(|(here, there)| (here - there) * 4096.0).collect();
            let (change, size) = (projection(&errors, &slopes), norm(errors));
            if !change.is_finite() || (size / last_size - 1.0).abs() < 1e-3 && change.abs() < 0.01 {
                break;
            }
            (value, last_size) = (value * (1.0 + change.clamp(-0.9, 100.0)), size);
            if !value.is_normal() {
                return Ok(None);
            }
        }
        // On smooth data, scores stored in 16 bits err alike, as under a slightly different scale.
        let mimicked = (32.0 * self.evidence.arithmetic.declared.unit_roundoff()).min(0.05);
        let is_mimicked = self.is_subtle && (value / small.value - 1.0).abs() < mimicked;
        if is_mimicked || !self.is_beyond_rounding(value / small.value) {
            return Ok(None);
        }
        let least = norm(piece_at(value)?.errors());
        for digits in [0, 1, 2, 3, 6, 16] {
            let short = format!("{value:.digits$e}").parse().expect("numbers read back");
            let piece = piece_at(short)?;
            if norm(piece.errors()) <= 1.5 * least && self.is_convincing(&piece) {
                return self.confirmed((whole.turned)(short));
            }
        }
        Ok(None)
    }

    /// Whether a factor is further from 1 than rounding a few constants could make it.
    fn is_beyond_rounding(&self, factor: f64) -> bool {
        let Arithmetic { declared, accumulator, output } = self.evidence.arithmetic;
        let stored = declared.narrower(accumulator).narrower(output).unit_roundoff();
        (factor - 1.0).abs()
            > 4.0 * stored + 256.0 * accumulator.unit_roundoff().min(Format::F32.unit_roundoff())
    }

    /// The constant by which the whole result is a multiple of the true one, if it is.
    fn factor(&self) -> Result<Option<Finding>> {
        let Evidence { inputs, reference, arithmetic, .. } = self.evidence;
        // Sums that drift alike in every row look like a factor, unless the result is too coarse to show them.
        if self.is_subtle && arithmetic.declared.contains(arithmetic.accumulator) {
            return Ok(None);
        }
        let piece = self.piece(self.own_part(), arithmetic)?;
        let truths: Vec<f64> =
            piece.expected.reference.rounded.to_f64().iter().map(|&x| finite(x)).collect();
        let factor = 1.0 + projection(&piece.errors(), &truths);
        let is_found = factor.is_normal()
            && self.is_beyond_rounding(factor)
            && truths.iter().any(|truth| *truth != truths[0])
            && self.is_convincing(&piece.scaled(factor))
            && scaled(
                Expected::of(self.operation, inputs, reference, arithmetic)?,
                factor,
                arithmetic.output,
            )
            .admits(self.result, arithmetic.output);
        let summary = format!("the result is scaled by about {}", factor as f32);
        Ok(is_found.then(|| (Departure::Mistake, summary, "look for a constant factor.".into())))
    }

    /// The widest format in which intermediate tensors would give errors like these, which are everywhere.
    fn narrow_intermediates(&self) -> Result<Option<Finding>> {
        let Evidence { inputs, reference, arithmetic: own, .. } = self.evidence;
        let narrower = [Format::F32, Format::F16, Format::Bf16].into_iter();
        for format in narrower.filter(|format| format.precision() + 8 < own.declared.precision()) {
            let arithmetic = Arithmetic { declared: format, accumulator: Format::F32, ..own };
            let piece = self.piece(self.own_part(), arithmetic)?;
            let mut fits = Expected::of(self.operation, inputs, reference, arithmetic)?
                .admits(self.result, own.output);
            for hazard in self.operation.hazards(Evidence { arithmetic, ..self.evidence }) {
                fits = fits || hazard.departure == Departure::Convention && (hazard.fits)()?;
            }
            if fits {
                let is_ambiguous =
                    format == Format::F16 && self.operation.recipe_keys().contains(&"tensor_core");
                // Hardly any mistake is as small as f32's rounding.
                let is_evident =
                    piece.result.len() >= 64 && (format == Format::F32 || piece.is_noise());
                return Ok(is_evident.then(|| {
                    narrow("errors everywhere, as if partly computed in", format, is_ambiguous)
                }));
            }
        }
        Ok(None)
    }
}

impl Piece {
    /// Whether its errors are of the size that its allowance expects of rounding, and not merely
    /// a factor on each row.
    fn is_noise(&self) -> bool {
        let (errors, tolerances) = self.standings();
        let mut rows: BTreeMap<usize, [Vec<f64>; 2]> = BTreeMap::new();
        for (at, row) in self.part.rows.iter().enumerate() {
            let [own, truths] = rows.entry(*row).or_default();
            own.push(errors[at] / tolerances[at]);
            truths.push(finite(self.expected.reference.rounded.get(at) / tolerances[at]));
        }
        let unexplained = |[errors, truths]: &[Vec<f64>; 2]| {
            let factor = if errors.len() > 4 { finite(projection(errors, truths)) } else { 0.0 };
            norm(errors.iter().zip(truths).map(|(error, truth)| error - factor * truth))
        };
        norm(rows.values().map(unexplained)) / (errors.len() as f64).sqrt() > 0.004
    }
}

/// The finding that a narrow format was used. If `is_ambiguous`, it may be f16 or tf32.
fn narrow(how: &str, format: Format, is_ambiguous: bool) -> Finding {
    let next_step = match format {
        _ if is_ambiguous || format == Format::Tf32 => {
            "turn TF32 off (torch.backends.cudnn.allow_tf32 and \
             torch.backends.cuda.matmul.allow_tf32; precision=\"highest\" in JAX), or look for \
             autocast. If it is meant, declare it with --round-inputs."
                .into()
        }
        Format::F32 => "look for a cast to f32: JAX needs jax_enable_x64, and its \
                        dot_product_attention takes the softmax in f32 even then."
            .into(),
        _ => format!(
            "look for a cast to {format}, such as torch.autocast. If it is meant, declare it with \
             --round-inputs {format}."
        ),
    };
    (
        Departure::ReducedPrecision,
        format!("{how} {}", if is_ambiguous { "f16 or tf32" } else { format.name() }),
        next_step,
    )
}
