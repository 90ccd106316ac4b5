//! cuBLAS and cuSPARSE against the exact reference.

use crate::bail;
use crate::error::Result;
use crate::number::Format::{self, Bf16, F16, F32, F64, Tf32};
use crate::tensor::Tensor;
use crate::tensor::generate::Distribution::{Integers, Uniform};

use super::{CheckProblem, CheckStandard, DeviceCheck, Recording, draw};

const TERMS: usize = 37;
const MATRICES: &[&[usize]] = &[&[45, TERMS], &[TERMS, 29]];
const BATCHED: &[&[usize]] = &[&[3, 45, TERMS], &[3, TERMS, 29], &[29]];
const SHARED: &[&[usize]] = &[&[3, 45, TERMS], &[TERMS, 29], &[45, 29]];
const VECTOR: &[&[usize]] = &[&[45, TERMS], &[TERMS], &[45]];
const VECTORS: &[&[usize]] = &[&[3, 45, TERMS], &[3, TERMS, 1], &[45, 1]];
const NO_TERMS: &[&[usize]] = &[&[45, 0], &[0, 29], &[45, 29]];

/// The format, the options, the shapes, and the least precise format that may hold a sum or a factor.
type LibraryCase = (Format, &'static str, &'static [&'static [usize]], Format);

const CUBLAS: &[LibraryCase] = &[
    (F64, "", MATRICES, F64),
    (F64, "math = 'pedantic'", BATCHED, F64),
    (F32, "", MATRICES, F32),
    (F32, "", BATCHED, F32),
    (F32, "", VECTOR, F32),
    (F32, "", NO_TERMS, F32),
    (F32, "layout = { a = 'column-major' }", SHARED, F32),
    (F32, "layout = { b = 'column-major' }", MATRICES, F32),
    (F32, "layout = 'column-major'", BATCHED, F32),
    (F32, "math = 'pedantic'", MATRICES, F32),
    (F32, "math = 'tf32'", SHARED, Tf32),
    (F16, "", MATRICES, F16),
    (F16, "output = 'f32'", BATCHED, F32),
    (F16, "accumulate = 'f16'", SHARED, F16),
    (F16, "reduced_precision_reduction = false", MATRICES, F16),
    (Bf16, "", BATCHED, Bf16),
    (Bf16, "output = 'f32', math = 'pedantic'", MATRICES, F32),
];

const CUSPARSE: &[LibraryCase] = &[
    (F64, "", MATRICES, F64),
    (F32, "", BATCHED, F32),
    (F32, "algorithm = 'csr-alg1', layout = { b = 'column-major' }", SHARED, F32),
    (F32, "algorithm = 'csr-alg2'", MATRICES, F32),
    (F32, "algorithm = 'csr-alg3'", MATRICES, F32),
    (F32, "algorithm = 'coo-alg1'", MATRICES, F32),
    (F32, "algorithm = 'coo-alg2', layout = { b = 'column-major' }", MATRICES, F32),
    (F32, "algorithm = 'coo-alg3', layout = { b = 'column-major' }", MATRICES, F32),
    (F32, "algorithm = 'coo-alg4'", MATRICES, F32),
    (F32, "layout = { a = 'csc' }", MATRICES, F32),
    (F32, "layout = { b = 'csr' }", SHARED, F32),
    (F32, "algorithm = 'csr-alg3', layout = { b = 'csc' }", BATCHED, F32),
    (F32, "", NO_TERMS, F32),
    (F64, "", VECTOR, F64),
    (F32, "", VECTORS, F32),
    (F32, "algorithm = 'csr-alg1'", VECTOR, F32),
    (F32, "algorithm = 'csr-alg2'", VECTOR, F32),
    (F32, "algorithm = 'coo-alg1'", VECTOR, F32),
    (F32, "algorithm = 'coo-alg2'", VECTOR, F32),
];

/// Each is tried in f16 and in bf16: which of them cuSPARSE accepts changes between its releases.
const CUSPARSE_16_BIT: &[(&str, &[&[usize]])] = &[
    ("", BATCHED),
    ("output = 'f32'", MATRICES),
    ("layout = { a = 'coo' }", MATRICES),
    ("layout = { b = 'csc' }", SHARED),
    ("layout = { b = 'csr' }", MATRICES),
    ("", VECTORS),
    ("output = 'f32'", VECTOR),
];

pub fn all() -> Vec<DeviceCheck> {
    let rows = |backend, rows: &'static [LibraryCase]| {
        rows.iter().map(move |row| against_exact(backend, *row))
    };
    let ties = DeviceCheck::new("cublas", "probe: how TF32 rounds a tie", tf32_ties);
    let narrow = [F16, Bf16].into_iter().flat_map(|format| {
        CUSPARSE_16_BIT.iter().map(move |&(options, shapes)| {
            let least = if options.starts_with("output") { F32 } else { format };
            against_exact("cusparse", (format, options, shapes, least))
        })
    });
    rows("cublas", CUBLAS).chain([ties]).chain(rows("cusparse", CUSPARSE)).chain(narrow).collect()
}

fn against_exact(
    backend: &'static str,
    (format, options, shapes, least): LibraryCase,
) -> DeviceCheck {
    let name = format!("{format} matmul of {:?} and {:?}", shapes[0], shapes[1]);
    DeviceCheck::new(
        backend,
        if options.is_empty() { name } else { format!("{name}: {options}") },
        move |recording| {
            // Small integers leave nothing to round, so any misplaced element shows. Positive terms
            // do not cancel, so each costs at most a unit in the sum's last place.
            let bound = (TERMS + 4) as f64 * least.epsilon();
            let sample = |values| {
                let tensors = draw(values, &[(0.0, 0.4)], shapes);
                CheckProblem::new("matmul alpha = 2, beta = 3", format, tensors)
            };
            let samples = [
                (sample(Integers { low: -2.0, high: 3.0 })?, CheckStandard::Near(0.0)),
                (sample(Uniform { low: 0.5, high: 1.0 })?, CheckStandard::Near(bound)),
            ];
            recording.measure_all(backend, options, samples)
        },
    )
}

/// Multiplies the ties just above an even and an odd tf32 by the identity.
fn tf32_ties(recording: &mut Recording) -> Result<Option<String>> {
    const SIDE: usize = 128;
    let matrix = |value: &dyn Fn(usize) -> f64| {
        Tensor::from_values(&[SIDE, SIDE], F32, &(0..SIDE * SIDE).map(value).collect::<Vec<_>>())
    };
    let ties = matrix(&|at| 1.0 + ((at % 2) as f64 + 0.5) * Tf32.epsilon());
    let identity = matrix(&|at| f64::from(at / SIDE == at % SIDE));
    let sample = CheckProblem::new("matmul", F32, vec![ties, identity])?;
    let got = recording.measure(
        "cublas",
        "math = 'tf32'",
        &sample,
        CheckStandard::Near(Tf32.epsilon()),
    )?;
    let seen = match [0, 1].map(|at| (got.get(at) - 1.0) / Tf32.epsilon()) {
        [0.0, 2.0] => "to even",
        [1.0, 2.0] => "away from zero",
        [0.0, 1.0] => "by truncation",
        [0.5, 1.5] => "not at all: TF32 was not used",
        _ => bail!("the ties became {:#010x} and {:#010x}", got.bits(0), got.bits(1)),
    };
    Ok(Some(seen.into()))
}
