//! The functions that other Rust programs call.

use crate::audit::{Call, Declaration, InputKey, Request, RunPlan, Settings};
use crate::error::{Context, Result};
use crate::files::{self, ReadOptions};
use crate::op::OperationKind;
use crate::report::{Report, Variant};
use crate::scenario::Scenario;
use crate::tensor::Tensor;

/// Runs a scenario file, a folder of them or a built-in, as `fpaudit run` does without flags.
///
/// ```
/// let report = fpaudit::run("associativity")?;
/// assert_eq!(report.cases[0].pairs[0].nearer.as_deref(), Some("right-to-left"));
/// # Ok::<(), fpaudit::Error>(())
/// ```
pub fn run(scenario: &str) -> Result<Report> {
    Ok(RunPlan::new(Scenario::find(scenario)?, Request::default())?.execute(Vec::new(), &|_| ()))
}

/// Reads a tensor, `FILE` or `FILE:NAME`, from any kind of file that describes itself.
///
/// ```
/// let x = fpaudit::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/matrix.npy"))?;
/// assert_eq!(x.shape().len(), 2);
/// # Ok::<(), fpaudit::Error>(())
/// ```
pub fn read(tensor: &str) -> Result<Tensor> {
    files::read(tensor, &ReadOptions::default())
}

/// Judges a result against the exact answer for its inputs, as `fpaudit judge` does.
///
/// `parameters` holds the operation's scenario keys as TOML, such as `"axis = 0"`.
///
/// ```
/// use fpaudit::{Format, Tensor, Verdict};
///
/// let terms = [0.1f32, 0.2, 0.3, 0.4];
/// let x = Tensor::from_stored(&[4], Format::F32, terms.to_vec());
/// let short = Tensor::from_stored(&[], Format::F32, vec![terms[..3].iter().sum::<f32>()]);
/// let judged = fpaudit::judge("sum", "", &[x], &short)?;
/// assert_eq!(judged.diagnosis.verdict, Some(Verdict::Wrong));
/// # Ok::<(), fpaudit::Error>(())
/// ```
pub fn judge(op: &str, parameters: &str, inputs: &[Tensor], result: &Tensor) -> Result<Variant> {
    let call = call(op, parameters, inputs)?;
    Ok(call.judge(vec![result.clone()], &Settings::default())?.variants.remove(0))
}

/// The correctly rounded outputs of an operation, in the widest input's format.
///
/// ```
/// use fpaudit::{Format, Tensor};
///
/// let x = Tensor::from_stored(&[3], Format::F32, vec![1e30f32, 1.0, -1e30]);
/// assert_eq!(fpaudit::exact("sum", "", &[x])?[0].get(0), 1.0);
/// # Ok::<(), fpaudit::Error>(())
/// ```
pub fn exact(op: &str, parameters: &str, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let references = call(op, parameters, inputs)?.exact()?;
    Ok(references.into_iter().map(|reference| reference.rounded).collect())
}

fn call(name: &str, parameters: &str, tensors: &[Tensor]) -> Result<Call> {
    let op = OperationKind::named(name)?
        .with(parameters.parse::<toml::Table>().about("the parameters")?)?;
    let inputs = (0..).map(InputKey::Position).zip(tensors.iter().cloned());
    Call::new(op, inputs.collect(), Declaration::default())
}
