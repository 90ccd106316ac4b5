//! The pipeline for one case: inputs, results, measures, diagnoses.

use indexmap::IndexMap;

use crate::backend::Environment;
use crate::diagnose::{self, Diagnosis, Measured, NormSubject, Origin, Subject};
use crate::error::Result;
use crate::exact::Reference;
use crate::measure;
use crate::number::Format;
use crate::op::{NormTest, Output};
use crate::report::{self, Status};
use crate::scenario::{CaseSpec, VariantSpec};
use crate::tensor::{Dtype, Tensor, memory};

use super::Settings;
use super::execute::{PreparedVariant, digest};
use super::printing::{elements, through_text};
use super::save::Folder;
use super::trace::{self, Route};
use super::truth::{Truth, Version};

/// A result of at most this many elements is written out in the report.
const SMALL: usize = 16;

/// A variant's result, kept for the pairs.
struct VariantResult<'a> {
    prepared: PreparedVariant<'a>,
    version: Version,
    /// The format of its floating-point output.
    format: Format,
    /// Its outputs by name. A file may hold only some of the operation's.
    outputs: IndexMap<&'static str, Tensor>,
    /// Whether its verdict is one that passes by default.
    is_sound: bool,
}

/// Audits one case, and gives what its backends say about their environment.
///
/// A variant that cannot run is reported as failed. An error means that nothing could be audited or saved.
pub fn audit(case: &CaseSpec, settings: &Settings) -> Result<(report::Case, Environment)> {
    let drawn = case.draw();
    drawn.check_integers()?;
    let outputs = case.op.outputs(&drawn)?;
    let traced =
        settings.trace.as_deref().map(|at| Ok((at, trace::index(at, &outputs[0])?))).transpose()?;
    let mut auditor = Auditor {
        case,
        settings,
        outputs,
        truth: Truth::new(&case.op, &drawn, case.scenario.is_none()),
        environment: Environment::new(),
    };
    let (variants, outcomes): (Vec<_>, Vec<_>) =
        case.variants.iter().map(|variant| auditor.variant(variant)).unzip();
    let outcomes: Vec<VariantResult> = outcomes.into_iter().flatten().collect();
    let (mut pairs, mut notes) = (Vec::new(), Vec::new());
    for (index, left) in outcomes.iter().enumerate() {
        for right in &outcomes[index + 1..] {
            pairs.extend(auditor.pair(left, right)?);
            let differs = pairs.last().is_some_and(|pair| pair.diff.differing > 0);
            if let Some(test) = case.op.norm_test().filter(|_| index == 0 && differs) {
                notes.extend(conditioning(test, [left, right])?);
            }
        }
    }
    let shape = auditor.outputs[0].value_shape().to_vec();
    let len: usize = shape.iter().product();
    let mut report = report::Case {
        name: case.name.clone(),
        title: case.title.clone(),
        description: case.description.clone(),
        op: Some(case.op.kind.name.clone()),
        inputs: drawn
            .0
            .iter()
            .map(|(input, tensor)| (input.name.into(), tensor.value_shape().to_vec()))
            .collect(),
        shape,
        complex: auditor.outputs[0].is_complex,
        passed: variants.iter().all(|variant| variant.passed),
        checked: len > 0 && !outcomes.is_empty(),
        variants,
        pairs,
        notes,
        ..report::Case::default()
    };
    if len <= SMALL {
        let (_, references) = auditor.own_reference()?;
        let outputs = auditor.outputs.iter().zip(&references);
        report.exact = outputs
            .map(|(output, reference)| (output.name.into(), elements(&reference.rounded, None)))
            .collect();
    }
    if settings.repeats && report.pairs.iter().any(|pair| pair.diff.differing > 0) {
        let together = diagnose::reordering_or_race(
            &report.ran().map(|variant| &variant.diagnosis).collect::<Vec<_>>(),
        );
        report.notes.extend(together.map(|finding| format!("Across these runs, {finding}.")));
    }
    if let Some((coordinates, index)) = traced {
        let routes = outcomes
            .iter()
            .zip(report.ran())
            .map(|(outcome, variant)| auditor.route(outcome, variant));
        let lines = trace::follow(coordinates, index, &routes.collect::<Result<Vec<_>>>()?)?;
        report.notes.extend(lines);
    }
    if let Some(root) = &settings.save {
        auditor.save(&Folder::create(root, &case.name)?, &outcomes)?;
    }
    report.summary = report.summarise();
    Ok((report, auditor.environment))
}

fn by_norms<'a>(
    test: NormTest,
    prepared: &'a PreparedVariant,
    outputs: &'a [Tensor],
) -> NormSubject<'a> {
    let PreparedVariant { inputs, declared, standard, .. } = prepared;
    NormSubject { test, inputs, declared: *declared, standard, outputs }
}

/// Whether conditioning accounts for the difference between two results, in a sentence.
fn conditioning(test: NormTest, sides: [&VariantResult; 2]) -> Result<Option<String>> {
    let outputs = sides.map(|side| Vec::from_iter(side.outputs.values().cloned()));
    let [left, right] = [0, 1].map(|at| by_norms(test, &sides[at].prepared, &outputs[at]));
    let names = sides.map(|side| &side.prepared.variant.name);
    let found = left.against(&right, sides.iter().all(|side| side.is_sound))?;
    Ok(found.map(|found| format!("{} and {}: {found}.", names[0], names[1])))
}

struct Auditor<'a> {
    case: &'a CaseSpec,
    settings: &'a Settings,
    outputs: Vec<Output>,
    truth: Truth<'a>,
    environment: Environment,
}

impl<'a> Auditor<'a> {
    /// The format of the result in the case's own `dtype`.
    fn own_format(&self) -> Format {
        self.case
            .op
            .output_format(self.case.dtype.unwrap_or_else(|| self.truth.drawn.widest_format()))
    }

    /// The exact results in the case's own `dtype`.
    fn own_reference(&mut self) -> Result<(Version, Vec<Reference>)> {
        let (version, _) = self.truth.inputs(self.case.dtype, self.own_format());
        let references = self.truth.reference(&version, self.own_format())?;
        Ok((version, references))
    }

    fn reference(
        &mut self,
        version: &Version,
        format: Format,
        output: &str,
    ) -> Result<Option<Reference>> {
        let position = self
            .outputs
            .iter()
            .position(|known| known.name == output)
            .expect("outputs have known names");
        Ok(self.truth.reference(version, format)?.into_iter().nth(position))
    }

    fn variant(
        &mut self,
        variant: &'a VariantSpec,
    ) -> (report::Variant, Option<VariantResult<'a>>) {
        let mut report = report::Variant {
            name: variant.name.clone(),
            backend: variant.backend_name.into(),
            dtype: Some(self.case.declared(variant, self.truth.drawn)),
            expect: variant.options.expect.clone().map(|verdicts| verdicts.0),
            varies: !variant
                .options
                .deterministic
                .unwrap_or_else(|| variant.backend.deterministic()),
            ..report::Variant::default()
        };
        let (status, error) = match variant.backend.available() {
            Err(missing) if variant.options.optional => (Status::Skipped, missing),
            Err(missing) => (Status::Failed, missing),
            Ok(()) => match self.measure(variant, &mut report) {
                Ok(outcome) => return (report, Some(outcome)),
                Err(lack) if lack.is_unsupported && variant.options.optional => {
                    (Status::Skipped, lack)
                }
                Err(error) if error.key.is_empty() => (Status::Failed, error),
                Err(error) => {
                    (Status::Failed, self.case.locate(error.at(&variant.name).at("variants")))
                }
            },
        };
        (
            report::Variant {
                status,
                reason: Some(error.to_string()),
                passed: status == Status::Skipped,
                ..report
            },
            None,
        )
    }

    fn measure(
        &mut self,
        variant: &'a VariantSpec,
        report: &mut report::Variant,
    ) -> Result<VariantResult<'a>> {
        let mut version = Version::default();
        let prepared =
            PreparedVariant::new(self.case, variant, self.truth.drawn, |dtype, output| {
                let inputs;
                (version, inputs) = self.truth.inputs(dtype, output);
                inputs
            });
        let executed = prepared.execute()?;
        self.environment.extend(executed.environment);
        let (print, outputs) =
            (variant.options.print.as_ref(), self.named(&executed.results[0], prepared.output())?);
        if outputs[0].value_shape().iter().product::<usize>() <= SMALL && !self.has_factors() {
            report.values = outputs
                .iter()
                .map(|(&name, tensor)| (name.into(), elements(tensor, print)))
                .collect();
        }
        report.output = Some(outputs.get("u").unwrap_or(&outputs[0]).dtype());
        let format = outputs.get("values").and_then(Tensor::format).unwrap_or(prepared.output());
        let (mut measured, mut diagnosis) = self.diagnose(&prepared, &version, &outputs)?;
        if executed.results.len() > 1 {
            diagnosis =
                self.diagnose_repeats(&prepared, &version, diagnosis, &executed.results[1..])?;
        }
        if let Some((print, values)) =
            print.zip(measured.first_mut()).filter(|_| outputs.contains_key("values"))
        {
            diagnosis = through_text(values, print, diagnosis);
        }
        report.passed =
            diagnosis.verdict.is_none_or(|verdict| verdict.passes(report.expect.as_deref()));
        if let Some(Measured { result, reference, .. }) =
            measured.first().filter(|_| outputs.contains_key("values"))
        {
            let is_explained = self.settings.names_cause || !report.passed;
            report.map = (self.settings.maps && is_explained && result.len() > SMALL)
                .then(|| measure::Map::of_error(result, reference));
            report.input_error = self.truth.input_error(&version, format)?;
        }
        if let Origin::Executed(recipe) = prepared.origin() {
            report.emulated = recipe.tensor_core.is_some();
            if self.case.exceptions {
                report.exceptions =
                    self.case.op.raised(&prepared.inputs, recipe, prepared.declared)?;
            }
        }
        let (mut results, errors): (Vec<_>, Vec<_>) =
            measured.into_iter().map(|output| (output.result, output.error)).unzip();
        results.extend(outputs.values().skip(results.len()).cloned());
        let is_sound = diagnosis.verdict.is_none_or(|verdict| verdict.passes(None));
        let mut errors = errors.into_iter();
        (report.error, report.indices_error) = (errors.next(), errors.next());
        (report.timing, report.repeat, report.digest) =
            (executed.timing, executed.repeats, Some(digest(&results)));
        report.diagnosis = diagnosis;
        Ok(VariantResult {
            prepared,
            version,
            format,
            outputs: outputs.into_keys().zip(results).collect(),
            is_sound,
        })
    }

    fn diagnose(
        &mut self,
        prepared: &PreparedVariant,
        version: &Version,
        outputs: &IndexMap<&'static str, Tensor>,
    ) -> Result<(Vec<Measured>, Diagnosis)> {
        let format = outputs.get("values").and_then(Tensor::format).unwrap_or(prepared.output());
        let test = self.case.op.norm_test();
        // A system's exact solution only adds figures, which a quick check does not want.
        let is_wanted =
            self.settings.names_cause || test.is_none_or(|it| matches!(it, NormTest::Fourier(..)));
        let references =
            if is_wanted { self.truth.reference(version, format)? } else { Vec::new() };
        if references.first().is_some_and(|it| it.rounded.sparse().is_some())
            && outputs[0].sparse().is_none()
        {
            memory::require(32.0 * outputs[0].len() as f64, "judging a dense result")?;
        }
        let measure = |(position, (output, reference)): (usize, (&Output, Reference))| {
            let result = outputs.get(output.name)?.clone();
            Some(Measured {
                position,
                error: measure::error(&result, &reference),
                result,
                reference,
            })
        };
        let mut measured: Vec<_> =
            self.outputs.iter().zip(references).enumerate().filter_map(measure).collect();
        if let Some(test) = test {
            let outputs = Vec::from_iter(outputs.values().cloned());
            let diagnosis = by_norms(test, prepared, &outputs).diagnose(measured.first())?;
            return Ok((measured, diagnosis));
        }
        let PreparedVariant { inputs, declared, standard, .. } = prepared;
        let subject = Subject {
            op: &self.case.op,
            inputs,
            declared: *declared,
            standard,
            origin: prepared.origin(),
            outputs: &measured,
            is_packed: false,
            support: None,
            names_cause: self.settings.names_cause,
            lowering: &Default::default(),
        };
        let diagnosis = diagnose::diagnose(&subject)?;
        // Rows that a mask hides would swamp the figures of the rest.
        let has_hidden = diagnosis.notes.iter().any(|note| note.contains(diagnose::LEFT_OUT));
        if let Some((defined, ..)) = has_hidden.then(|| diagnose::defined_part(&subject)).flatten()
        {
            measured[0].error = measure::error(&defined, &measured[0].reference);
        }
        Ok((measured, diagnosis))
    }

    /// The worst diagnosis of a variant's different runs.
    fn diagnose_repeats(
        &mut self,
        prepared: &PreparedVariant,
        version: &Version,
        first: Diagnosis,
        others: &[Vec<Tensor>],
    ) -> Result<Diagnosis> {
        let mut diagnoses = vec![first];
        for run in others {
            diagnoses
                .push(self.diagnose(prepared, version, &self.named(run, prepared.output())?)?.1);
        }
        let together = diagnose::reordering_or_race(&diagnoses.iter().collect::<Vec<_>>());
        let mut worst = diagnoses
            .into_iter()
            .rev()
            .max_by_key(|diagnosis| diagnosis.verdict)
            .expect("there is a first");
        worst.notes.extend(together.map(|finding| format!("Across its runs, {finding}.")));
        Ok(worst)
    }

    /// Whether the outputs are factors, of which none means anything alone.
    fn has_factors(&self) -> bool {
        self.case.op.norm_test().is_some() && self.outputs.len() > 1
    }

    /// Names a backend's tensors, and undoes any widening that they went through to be saved.
    fn named(&self, tensors: &[Tensor], output: Format) -> Result<IndexMap<&'static str, Tensor>> {
        let only_indices = tensors.len() < self.outputs.len() && tensors[0].format().is_none();
        let name = |(tensor, expected): (&Tensor, &Output)| {
            let tensor = match expected.is_indices() {
                true if tensor.format().is_none() => tensor.clone(),
                true if tensor.to_f64().iter().all(|x| x.fract() == 0.0) => {
                    Tensor::from_values(tensor.shape(), Dtype::INDEX, &tensor.to_f64())
                }
                true => crate::bail!("its indices are not whole numbers"),
                false if expected.may_be_complex => tensor.parts()[0].clone(),
                false => tensor.narrowed_to(output).with_complex(expected.is_complex),
            };
            Ok((expected.name, tensor))
        };
        tensors.iter().zip(&self.outputs[usize::from(only_indices)..]).map(name).collect()
    }

    /// Compares two results. Where their inputs were rounded differently, "nearer" is to the exact
    /// result of the original inputs.
    fn pair(
        &mut self,
        left: &VariantResult,
        right: &VariantResult,
    ) -> Result<Option<report::Pair>> {
        let mut shared = left
            .outputs
            .iter()
            .filter_map(|(name, mine)| Some((*name, mine, right.outputs.get(name)?)));
        let Some((output, mine, theirs)) = shared.next() else { return Ok(None) };
        let comparable = self.case.op.norm_test().map(|test| {
            [left, right]
                .map(|it| diagnose::comparable(test, &Vec::from_iter(it.outputs.values().cloned())))
        });
        let [mine, theirs] = comparable.as_ref().map_or([mine, theirs], |sides| sides.each_ref());
        let version =
            if left.version == right.version { left.version.clone() } else { Version::default() };
        let names = [left, right].map(|outcome| &outcome.prepared.variant.name);
        let closeness = match output {
            "values" => (self.reference(&version, left.format.wider(right.format), output)?)
                .map(|reference| measure::nearer(mine, theirs, &reference)),
            _ => None,
        };
        Ok(Some(report::Pair {
            left: names[0].clone(),
            right: names[1].clone(),
            nearer: closeness
                .as_ref()
                .and_then(|closeness| closeness.side)
                .map(|side| side.pick(names[0], names[1]).clone()),
            diff: measure::diff(mine, theirs),
            indices_diff: shared
                .find(|output| output.0 == "indices")
                .map(|(_, mine, theirs)| measure::diff(mine, theirs)),
            closeness,
            comparison: None,
        }))
    }

    fn route<'b>(
        &mut self,
        outcome: &'b VariantResult,
        variant: &'b report::Variant,
    ) -> Result<Route<'b>> {
        let (name, result) = outcome.outputs.first().expect("a result has an output");
        let found = variant.diagnosis.cause.as_ref().and_then(|cause| cause.recipe.as_ref());
        let recipe = outcome.prepared.variant.backend.recipe().or(found);
        Ok(Route {
            prepared: &outcome.prepared,
            result,
            reference: (self.reference(&outcome.version, outcome.format, name)?)
                .ok_or_else(|| crate::error!("--trace needs an exact result, and there is none"))?,
            recipe,
        })
    }

    /// A variant whose inputs were rounded otherwise than the case's also gets its own inputs and exact result.
    fn save(&mut self, folder: &Folder, outcomes: &[VariantResult]) -> Result<()> {
        let (version, references) = self.own_reference()?;
        let (_, inputs) = self.truth.inputs(self.case.dtype, self.own_format());
        inputs.0.iter().try_for_each(|(input, tensor)| folder.write(&[input.name], tensor))?;
        folder.write_outputs(
            &["exact"],
            &self.outputs,
            references.iter().map(|reference| &reference.rounded),
        )?;
        for outcome in outcomes {
            let name = outcome.prepared.variant.name.as_str();
            folder.write_outputs(&[name], &self.outputs, outcome.outputs.values())?;
            if outcome.version != version {
                outcome
                    .prepared
                    .inputs
                    .0
                    .iter()
                    .try_for_each(|(input, tensor)| folder.write(&[name, input.name], tensor))?;
                let references = self.truth.reference(&outcome.version, outcome.format)?;
                folder.write_outputs(
                    &[name, "exact"],
                    &self.outputs,
                    references.iter().map(|reference| &reference.rounded),
                )?;
            }
        }
        Ok(())
    }
}
