//! The guesses: an operation's usual mistakes, rounded inputs, a wrong parameter, a constant
//! factor and narrow intermediates.

use crate::error::Result;
use crate::number::Format;
use crate::op::{Arithmetic, Departure, Evidence, Expected, Lookalike, Part};
use crate::recipe::InputRounding;

use super::piece::{Piece, finite, norm, projection, scaled};
use super::{Finding, Inquiry, how_rounded, input_roundings};

/// What a result may have come from.
enum Guess {
    Mistake(Lookalike),
    Rounded(InputRounding),
}

impl Inquiry<'_> {
    /// Of the mistakes and the roundings of inputs whose piece is convincing, the nearest that fits
    /// everywhere.
    pub(super) fn best_guess(&self) -> Result<Option<Finding>> {
        let mut guesses = Vec::new();
        let mut consider = |piece: Piece, guess| {
            guesses.extend(self.is_convincing(&piece).then(|| (norm(piece.errors()), guess)));
        };
        for lookalike in self.operation.lookalikes(self.evidence.inputs) {
            let part = self.part_of(&*lookalike.operation, &lookalike.inputs);
            consider(self.piece(part, self.evidence.arithmetic)?, Guess::Mistake(lookalike));
        }
        // Only a tensor core takes tf32 or fp8, and only the nearest casts could pass for rounding.
        let on_cores = !self.is_subtle && self.operation.recipe_keys().contains(&"tensor_core");
        let roundings = input_roundings(self.evidence.arithmetic.declared)
            .filter(|to| on_cores || matches!(to.format, Format::F32 | Format::F16 | Format::Bf16));
        for rounding in roundings.take(if self.is_subtle { 2 } else { usize::MAX }) {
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
        Ok(fits.then(|| narrow(how_rounded(rounding), rounding.format, is_ambiguous)))
    }

    /// Fits the operation's parameter to the result, by Gauss and Newton's method.
    pub(super) fn tuned(&self) -> Result<Option<Finding>> {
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
    pub(super) fn factor(&self) -> Result<Option<Finding>> {
        let Evidence { inputs, reference, arithmetic, .. } = self.evidence;
        // Sums that drift alike in every row look like a factor, unless the result is too coarse to
        // show them.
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

    /// The widest format in which intermediate tensors would give errors like these, which are
    /// everywhere.
    pub(super) fn narrow_intermediates(&self) -> Result<Option<Finding>> {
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
