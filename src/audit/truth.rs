//! A case's inputs and exact results in each format that its variants need, each made once.

use std::collections::HashMap;

use crate::error::Result;
use crate::exact::Reference;
use crate::measure;
use crate::number::{Format, Real};
use crate::op::{Inputs, Op, Role};
use crate::report::InputError;
use crate::tensor::Tensor;

/// Which rounding of a case's inputs: the formats of those that rounding changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Version(Vec<(&'static str, Format)>);

/// The cache for one case.
pub struct Truth<'a> {
    op: &'a Op,
    /// The inputs before any rounding.
    pub drawn: &'a Inputs,
    keeps_addend: bool,
    rounded: HashMap<(Option<Format>, Option<Format>), (Version, Inputs)>,
    references: HashMap<(Version, Format), Vec<Reference>>,
    input_errors: HashMap<(Version, Format), InputError>,
}

impl<'a> Truth<'a> {
    /// With `keeps_addend`, `c` takes the output's format only if that loses nothing.
    pub fn new(op: &'a Op, drawn: &'a Inputs, keeps_addend: bool) -> Self {
        Self {
            op,
            keeps_addend,
            drawn,
            rounded: HashMap::new(),
            references: HashMap::new(),
            input_errors: HashMap::new(),
        }
    }

    /// The inputs as a computation in these formats receives them.
    pub fn inputs(&mut self, dtype: Option<Format>, output: Format) -> (Version, Inputs) {
        let addend = self
            .drawn
            .0
            .iter()
            .find(|(input, _)| input.role == Role::Addend)
            .map(|(_, addend)| addend);
        let kept = addend
            .filter(|_| self.keeps_addend)
            .and_then(|addend| addend.narrowed_to(output).format());
        let output = kept.map_or(output, |own| own.wider(output));
        let round = || {
            let inputs = self.drawn.in_formats(dtype, output);
            let changed =
                self.drawn.0.iter().zip(&inputs.0).filter_map(|((input, before), (_, after))| {
                    let format = after.format()?;
                    let lossless = before.format().is_some_and(|own| format.contains(own))
                        || same_values(before, after);
                    (!lossless).then_some((input.name, format))
                });
            (Version(changed.collect()), inputs)
        };
        self.rounded.entry((dtype, addend.map(|_| output))).or_insert_with(round).clone()
    }

    /// The exact results of one version of the inputs, rounded to `format`.
    pub fn reference(&mut self, version: &Version, format: Format) -> Result<Vec<Reference>> {
        let key = (version.clone(), format);
        if !self.references.contains_key(&key) {
            let inputs = match self.rounded.values().find(|(other, _)| other == version) {
                Some((_, inputs)) => inputs.clone(),
                None => self.drawn.in_formats(None, Format::F64),
            };
            self.references.insert(key.clone(), self.op.exact_to_judge(&inputs, format)?);
        }
        Ok(self.references[&key].clone())
    }

    /// How far rounding or quantising the inputs moves the exact result, if it changes them.
    pub fn input_error(&mut self, version: &Version, format: Format) -> Result<Option<InputError>> {
        let key = (version.clone(), format);
        if !self.input_errors.contains_key(&key) {
            let (original, is_quantised) = match self.op.unquantised(self.drawn, format)? {
                None if *version == Version::default() => return Ok(None),
                None => match self.reference(&Version::default(), format)?.into_iter().next() {
                    Some(original) => (original, false),
                    None => return Ok(None),
                },
                Some(original) => (original, true),
            };
            let original = original.nearest_f64();
            let diff = measure::diff(&self.reference(version, format)?[0].nearest_f64(), &original);
            let non_finite = diff.nan_mismatches + diff.inf_mismatches;
            let measure::Diff { max_abs, sum_abs, rms, .. } = diff;
            let size = || {
                let zeros = Tensor::from_values(&[], Format::F64, &[0.0]);
                measure::diff(&original, &zeros.broadcast_to(original.shape())).rms.0
            };
            let quantisation_loss = is_quantised.then(|| Real(rms.0 / size()));
            let error = InputError { max_abs, sum_abs, rms, non_finite, quantisation_loss };
            self.input_errors.insert(key.clone(), error);
        }
        Ok(self.input_errors.get(&key).cloned())
    }
}

/// Rounded random values differ at once, so look at a few before comparing them all.
fn same_values(before: &Tensor, after: &Tensor) -> bool {
    let same = |index| before.get(index) == after.get(index) || before.get(index).is_nan();
    (0..before.len().min(4)).all(same) && measure::diff(before, after).differing == 0
}
