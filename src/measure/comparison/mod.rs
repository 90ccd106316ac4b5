//! What two outputs tell by themselves, without the inputs that they came from.

mod complex;
mod factors;
mod fill;
mod gates;
mod likeness;
mod place;
mod printing;
mod sample;
mod shapes;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::exact::Reference;
use crate::number::Real;
use crate::tensor::{Dtype, Tensor, shape_text};

use super::sides::{Sides, UlpUnit};
use super::tally::Tally;
use super::words::{counted, grouped, listed};
use super::{Diff, Location, Logits, SoundSpread, Tolerance};

pub use fill::Masks;
pub use gates::{Gate, UsualTolerances};
pub use likeness::Relation;
pub use shapes::aligned;

use fill::Fill;
use printing::Printing;
use sample::ValuePairs;

/// The names of the two sides.
const SIDES: [&str; 2] = ["left", "right"];

/// What two outputs tell by themselves. None of it says whether a difference is rounding or a bug.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparison {
    /// The answer, in a phrase.
    pub summary: String,
    /// What else was found, in sentences, the most telling first.
    pub findings: Vec<String>,
    /// What the left and right sides are.
    pub operands: Vec<ComparedSide>,
    /// Differing elements that agree as far as their printed digits go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printing: Option<u64>,
    /// Elements in which both sides hold a fill value, which the norm-wise figures leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filled: Option<u64>,
    /// Elements that both files mask, which are in no figure and no count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub masked: Option<u64>,
    /// Leading bits that agree, norm-wise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreeing_bits: Option<Real>,
    /// The stored format, if nearly all its bits agree, or a narrower one that a side was rounded to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resembles: Option<String>,
    /// A simple rule that turns one side into the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relation: Option<Relation>,
    /// Where the differences, or the large ones among them, sit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// Where the difference jumps at this tensor, how many times that of those just before it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jump: Option<Real>,
    /// The difference against that of sound runs, or along an axis.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<SoundSpread>,
    /// The two sides as logits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logits: Option<Logits>,
    /// Which tolerances pass. Absent where the shapes differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerances: Option<UsualTolerances>,
}

/// One side of a comparison.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ComparedSide {
    /// The type of its elements; for text, the one that it was read as.
    pub dtype: Dtype,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Whether it was read from text.
    pub printed: bool,
    /// Whether its elements are complex, with parts of that type.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub complex: bool,
}

impl From<&Tensor> for ComparedSide {
    fn from(tensor: &Tensor) -> Self {
        let printed = tensor.last_places().is_some();
        Self {
            dtype: tensor.dtype(),
            shape: tensor.value_shape().to_vec(),
            printed,
            complex: tensor.is_complex(),
        }
    }
}

impl Comparison {
    /// Measures and interprets `left - right`. There is no [`Diff`] if the shapes differ.
    pub fn of(left: &Tensor, right: &Tensor, gate: Option<Tolerance>) -> (Option<Diff>, Self) {
        Self::of_masked(left, right, gate, Masks::default())
    }

    /// The same, where some of the NaNs stand for masked elements.
    pub fn of_masked(
        left: &Tensor,
        right: &Tensor,
        gate: Option<Tolerance>,
        masks: Masks,
    ) -> (Option<Diff>, Self) {
        let mut this = Self { operands: vec![left.into(), right.into()], ..Self::default() };
        let Some([left, right]) = shapes::aligned(left, right) else {
            let [a, b] = [left, right].map(|side| shape_text(side.value_shape()));
            this.summary = format!("the shapes differ: left is {a} and right is {b}");
            this.findings.extend(shapes::suggestion(left, right));
            return (None, this);
        };
        let sides = Sides::between(&left, &right);
        (this.operands[0].dtype, this.operands[1].dtype) =
            (sides.left.dtype(), sides.right.dtype());
        let compact = sides.clone().compacted();
        let (mut diff, mut tally, data) = measured(&compact, &gates::to_check(&sides, gate));
        masks.leave_out(&mut diff, &mut tally);
        this.masked = (masks.both > 0).then_some(masks.both);
        this.summary = summary(&diff, &sides);
        this.tolerances = Some(UsualTolerances::new(&sides, &diff, &tally, gate));

        let printing = (diff.differing > 0).then(|| match left.is_complex() {
            true => Printing::of_complex(&left, &right, &diff),
            false => Printing::of(&left, &right, &sides),
        });
        let printing = printing.flatten();
        let mut flushed = tally.specials.flushed;
        if let Some(printing) = &printing {
            flushed = [0, 1].map(|side| flushed[side] - printing.seemingly_flushed[side]);
            diff.flushed = flushed.iter().sum();
            this.printing = Some(printing.explained);
        }
        match printing {
            Some(printing) if printing.explained == diff.differing => {
                this.summary += ", only because of printing";
                this.findings.extend(printing.sentences(true));
            }
            _ if left.is_complex() && diff.differing > 0 => {
                let pass = place::DiffPass { sides: &sides, compact: &compact, tally: &tally };
                this.interpret_complex(pass, &diff, gate);
            }
            _ if let Some(data) = &data => {
                if diff.flushed == diff.differing {
                    this.summary += ", only by flushed subnormals";
                }
                this.interpret(
                    place::DiffPass { sides: &sides, compact: &compact, tally: &tally },
                    &diff,
                    data,
                    gate,
                );
                this.findings.extend(printing.iter().flat_map(|found| found.sentences(false)));
            }
            _ => {}
        }
        if let Some(fill) = data.and_then(|data| data.fill) {
            this.filled = Some(fill.shared);
            this.findings.push(fill.sentence());
        }
        this.findings.extend(masks.sentence(&mut tally));
        this.findings.extend(special_values(&diff, &tally, flushed));
        (Some(diff), this)
    }

    fn interpret(
        &mut self,
        pass: place::DiffPass,
        diff: &Diff,
        data: &DifferingElements,
        gate: Option<Tolerance>,
    ) {
        let (place::DiffPass { sides, compact, tally }, DifferingElements { sample, fill }) =
            (pass, data);
        let masked = fill.as_ref().map_or(0, |fill| fill.shared) + tally.specials.both_nan;
        let (count, masked) = (diff.count - masked, masked + self.masked.unwrap_or(0));
        let sums = fill.as_ref().map_or(&tally.sums, |fill| &fill.sums);
        let has_sizes = diff.differing > tally.specials.mismatches() + diff.flushed;
        if has_sizes {
            let found = Relation::find(
                sides,
                diff,
                (sums, count + tally.specials.both_nan - tally.specials.non_finite),
                sample,
            );
            let (relation, sentence) = found.unzip();
            self.relation = relation;
            self.findings.extend(sentence);
        }
        // Where all but fill and NaNs differ, a search could find only the shape of the mask.
        let is_all = diff.differing as f64 > 0.99 * count as f64;
        let differing = if is_all && masked > 0 { 0 } else { diff.differing };
        let failing = self.tolerances.as_ref().and_then(|all| all.gate).map(|gate| gate.failing);
        let place = place::find(pass, diff, differing, sample, gate.zip(failing));
        let outliers_beyond = place.as_ref().and_then(|place| place.outliers_beyond);
        if let Some(place) = place {
            // That nearly all differ, or that they are flushed, says more than "scattered" does.
            let is_plain = self.relation.is_some()
                || diff.flushed == diff.differing
                || is_all && outliers_beyond.is_none();
            if place.is_patterned() || !is_plain {
                self.findings.push(place.sentence);
            }
            self.location = place.location;
        }
        let Some(format) = sides.unit.format().filter(|_| has_sizes) else { return };
        let bits = sample::agreeing_bits(diff.relative_rms.0, format);
        self.agreeing_bits = Some(Real(bits));
        if let Some(limit) = outliers_beyond {
            self.findings.extend(sample.agreement_within(limit, format));
        } else if let Some(Relation::Rounded(_, narrow) | Relation::Truncated(_, narrow)) =
            self.relation
        {
            self.resembles = Some(narrow.to_string());
            self.findings.push(likeness::sentence(bits, None, format));
        } else if self.relation.is_none() {
            let narrower = sample.narrower_side(compact);
            let rounded = narrower.filter(|&(side, narrow)| sample.fills(side, narrow));
            let resembles = likeness::resemblance(diff, count, format, rounded.map(|it| it.1));
            self.resembles = resembles.map(|format| format.to_string());
            self.findings.push(likeness::sentence(bits, resembles, format));
            self.findings.extend(narrower.map(|(side, narrow)| {
                format!("Every value of {} fits in {narrow}{}.", SIDES[side], sample.caveat())
            }));
        }
    }

    /// Whether the shapes agree and the values meet the tolerance, or are equal if none was given.
    pub fn passes(&self, diff: &Diff) -> bool {
        let gate = self.tolerances.as_ref().map(|tolerances| tolerances.gate);
        gate.is_some_and(|gate| gate.map_or(diff.differing, |gate| gate.failing) == 0)
    }

    /// The findings, then what the tolerances say.
    pub fn sentences(&self) -> Vec<String> {
        let tolerances = self.tolerances.iter().flat_map(UsualTolerances::sentences);
        self.findings.iter().cloned().chain(tolerances).collect()
    }
}

/// What is known of the elements of two sides that differ, with the fill values set apart.
struct DifferingElements {
    sample: ValuePairs,
    fill: Option<Fill>,
}

/// Makes the pass. Shared fill values are left out of the norm-wise figures.
fn measured(sides: &Sides, tolerances: &[Tolerance]) -> (Diff, Tally, Option<DifferingElements>) {
    let tally = Tally::of(sides, tolerances);
    let diff = Diff::new(sides, &tally);
    if diff.differing == 0 || sides.imaginary.is_some() {
        return (diff, tally, None);
    }
    let sample = ValuePairs::of(sides);
    let (diff, data) = match Fill::find(sides, &tally, &sample) {
        Some(fill) => (
            diff.relative_to(&fill.sums),
            DifferingElements { sample: sample.below(fill.floor), fill: Some(fill) },
        ),
        None => (diff, DifferingElements { sample, fill: None }),
    };
    (diff, tally, Some(data))
}

/// Like [`super::error`], for files that may share fill values with their reference.
pub fn error_of_data(result: &Tensor, reference: &Reference) -> Diff {
    measured(&Sides::against(result, reference).compacted(), &[]).0
}

fn summary(diff: &Diff, sides: &Sides) -> String {
    let elements = counted(diff.count, "element");
    let same_encoding = sides.has_payloads() && sides.left.dtype() == sides.right.dtype();
    match diff.differing {
        _ if diff.count == 0 => "nothing checked: there are no elements".into(),
        0 if same_encoding && diff.is_identical() => format!("identical, bit for bit ({elements})"),
        0 => match sides.unit {
            UlpUnit::Step(format) if sides.text_sides == 1 => {
                format!("equal, with the text read as {format} ({elements})")
            }
            _ if sides.text_sides == 2 => format!("equal as far as the text can tell ({elements})"),
            _ => format!("equal in value ({elements})"),
        },
        1 if diff.count == 1 => "the one element differs".into(),
        1 => format!("1 of {elements} differs"),
        all if all == diff.count => format!("all {elements} differ"),
        some => format!("{} of {elements} differ", grouped(some)),
    }
}

fn special_values(diff: &Diff, tally: &Tally, flushed: [u64; 2]) -> Vec<String> {
    let mut sentences = Vec::new();
    if diff.count > 1 && tally.largest.right == 0.0 && tally.specials.non_finite == 0 {
        let subject = if diff.differing == 0 { "Both sides are" } else { "Right is" };
        sentences.push(format!("{subject} zero throughout."));
    }
    for (side, (own, other)) in [("Left", "right"), ("Right", "left")].into_iter().enumerate() {
        if let count @ 1.. = tally.specials.lone_nan[side] {
            sentences
                .push(format!("{own} has {} where {other} has a number.", counted(count, "NaN")));
        }
        if let count @ 1.. = flushed[side] {
            sentences.push(format!(
                "{own} has {} where {other} has a subnormal: it seems to flush subnormals to zero.",
                counted(count, "zero")
            ));
        }
    }
    if let count @ 1.. = diff.inf_mismatches {
        let elements = counted(count, "element");
        sentences.push(format!("In {elements}, an infinity faces a different value."));
    }
    let bit_changes =
        [(diff.zero_sign_mismatches, "zero sign"), (diff.nan_payload_mismatches, "NaN payload")];
    let bit_changes: Vec<String> =
        bit_changes.iter().filter(|kind| kind.0 > 0).map(|kind| counted(kind.0, kind.1)).collect();
    if !bit_changes.is_empty() {
        sentences.push(format!("Changed in bits but not in value: {}.", listed(&bit_changes)));
    }
    if let count @ 1.. = tally.specials.both_nan {
        let elements = counted(count, "element");
        sentences.push(format!("Both sides are NaN in {elements}, which counts as equal."));
    }
    sentences
}
