//! Solvers, factorisations and Fourier transforms, which are judged by norms and not element by
//! element.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::exact::linear::Factored;
use crate::exact::wide::{Double, Wide};
use crate::exact::{Reference, fourier, residual};
use crate::number::{Format, Real};
use crate::recipe::Recipe;
use crate::tensor::{Tensor, broadcast_shapes, memory, shape_text};
use crate::{bail, error, keys};

use super::{Input, Inputs, Operation, Output, Sparsity, Tuned};

const X: &[Input] = &[Input::operand("x")];

pub(super) const KINDS: &[Tuned] = &[
    tested::<Solve>("solve", &[Input::operand("a"), Input::operand("b")]),
    tested::<Plain<0>>("inv", X),
    tested::<Cholesky>("cholesky", X),
    tested::<Plain<1>>("lu", X),
    tested::<Plain<2>>("qr", X),
    tested::<Plain<3>>("eigh", X),
    tested::<Plain<4>>("svd", X),
    tested::<Fourier<0>>("fft", X),
    tested::<Fourier<1>>("ifft", X),
    tested::<Fourier<2>>("rfft", X),
];

/// An operation whose result is held to a norm of its error, or of its residual.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NormTest {
    /// `a @ x = b`, with the relative residual at which an iterative solver may stop.
    Solve(Option<f64>),
    /// The inverse.
    Inverse,
    /// The Cholesky factor, and whether it is the upper one.
    Cholesky(bool),
    /// `p @ l @ u`.
    Lu,
    /// `q @ r`.
    Qr,
    /// The eigenvalues and eigenvectors of a Hermitian matrix.
    Eigh,
    /// `u @ diag(s) @ vh`.
    Svd,
    /// A transform along the last axis.
    Fourier(Transform, Scaling),
}

/// The kinds of Fourier transform.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Transform {
    /// With `exp(-2 pi i j k / n)`.
    Forward,
    /// With the other sign.
    Inverse,
    /// The first half of the forward transform of real numbers.
    Half,
}

/// Which direction is divided by the length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scaling {
    /// The inverse.
    #[default]
    Backward,
    /// Both, by its square root.
    Ortho,
    /// The forward one.
    Forward,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Solve {
    /// The relative residual, norm(b - a @ x) / norm(b), at which an iterative solver may stop
    #[serde(alias = "rtol", alias = "tol")]
    tolerance: Option<Real>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cholesky {
    /// The factor is the upper one, as in SciPy and MATLAB
    #[serde(default)]
    upper: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Plain<const WHICH: usize> {}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Fourier<const WHICH: usize> {
    /// Which direction is divided by the length: backward (the default), ortho or forward
    #[serde(default)]
    norm: Scaling,
}

/// The parameters of an operation that has a [`NormTest`].
trait Tested: DeserializeOwned + Serialize + JsonSchema {
    fn test(&self) -> NormTest;
}

const fn tested<T: Tested>(name: &'static str, inputs: &'static [Input]) -> Tuned {
    let build = |given| {
        let parameters: T = keys::parse(given)?;
        Ok((Arc::new(parameters.test()) as Arc<dyn Operation>, serde_json::json!(parameters)))
    };
    Tuned { name, inputs, parameters: keys::describe::<T>, build }
}

impl Tested for Solve {
    fn test(&self) -> NormTest {
        NormTest::Solve(self.tolerance.map(|tolerance| tolerance.0))
    }
}

impl Tested for Cholesky {
    fn test(&self) -> NormTest {
        NormTest::Cholesky(self.upper)
    }
}

impl<const WHICH: usize> Tested for Plain<WHICH> {
    fn test(&self) -> NormTest {
        [NormTest::Inverse, NormTest::Lu, NormTest::Qr, NormTest::Eigh, NormTest::Svd][WHICH]
    }
}

impl<const WHICH: usize> Tested for Fourier<WHICH> {
    fn test(&self) -> NormTest {
        NormTest::Fourier(
            [Transform::Forward, Transform::Inverse, Transform::Half][WHICH],
            self.norm,
        )
    }
}

impl Operation for NormTest {
    fn outputs(&self, inputs: &Inputs) -> Result<Vec<Output>> {
        self.shapes(inputs)
    }

    fn norm_test(&self) -> Option<NormTest> {
        Some(*self)
    }

    fn recipe_keys(&self) -> &'static [&'static str] {
        &[]
    }

    fn sparsity(&self, _inputs: &Inputs, _density: &dyn Fn(&str) -> f64) -> Sparsity {
        if matches!(self, NormTest::Solve(_)) { Sparsity::Kept(1.0) } else { Sparsity::Lost }
    }

    fn reference(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        let found = match self {
            NormTest::Solve(_) | NormTest::Inverse => self.solution(inputs, format)?,
            NormTest::Fourier(..) => Some(self.transformed::<Double>(inputs, format)?),
            _ => {
                return Err(error!("no exact result is computed for a factorisation")
                    .help("`judge` needs none: it multiplies the factors out exactly"));
            }
        };
        found.map(|it| vec![it]).ok_or_else(|| {
            error!("the matrix is not finite, or is singular or too near it to be solved exactly")
        })
    }

    /// Empty where there is none, or where it would cost far more than the verdict.
    fn reference_to_judge(&self, inputs: &Inputs, format: Format) -> Result<Vec<Reference>> {
        Ok(Vec::from_iter(match self {
            NormTest::Fourier(..) if format == Format::F64 => {
                Some(self.transformed::<Double>(inputs, format)?)
            }
            NormTest::Fourier(..) => Some(self.transformed::<f64>(inputs, format)?),
            _ if self.is_quick_to_solve(inputs) => self.solution(inputs, format)?,
            _ => None,
        }))
    }

    fn evaluate(&self, _: &Inputs, _: &Recipe, _: Format) -> Result<Vec<Tensor>> {
        Err(error!("no recipe describes a solver, a factorisation or a fast transform"))
    }
}

/// The matrix at `index` of a batch of this shape, to which the leading axes of `x` broadcast.
pub fn matrix_at(x: &Tensor, batch: &[usize], index: usize) -> Tensor {
    let shape = x.value_shape();
    match &shape[shape.len() - 2..] {
        _ if shape.len() == 2 => x.clone(),
        last => x.map_parts(|part| part.broadcast_to(&[batch, last].concat()).matrix(index)),
    }
}

impl NormTest {
    fn shapes(self, inputs: &Inputs) -> Result<Vec<Output>> {
        let (first, is_complex) = (&inputs.0[0].1, inputs.tensors().any(Tensor::is_complex));
        let shape = first.value_shape();
        if let Self::Fourier(transform, _) = self {
            let Some((&length @ 1.., rows)) = shape.split_last() else {
                bail!(
                    "a transform needs a last axis that is not empty, and x is {}",
                    shape_text(shape)
                );
            };
            if transform == Transform::Half && is_complex {
                return Err(error!("rfft takes real numbers").help("use fft"));
            }
            let kept = if transform == Transform::Half { length / 2 + 1 } else { length };
            return Ok(vec![Output::named("values", &[rows, &[kept]].concat(), true)]);
        }
        let &[ref batch @ .., m, n] = shape else {
            bail!("it takes a matrix or a batch of them, not the shape {}", shape_text(shape));
        };
        if m != n && !matches!(self, Self::Lu | Self::Qr | Self::Svd) {
            bail!("it takes a square matrix, not the shape {}", shape_text(shape));
        }
        let (k, of) = (m.min(n), |last: &[usize]| [batch, last].concat());
        let matrix = |name, last: [usize; 2]| Output::named(name, &of(&last), is_complex);
        let real = |name, last: &[usize]| Output::named(name, &of(last), false);
        Ok(match self {
            Self::Solve(Some(tolerance)) if !(0.0..1.0).contains(&tolerance) => {
                return Err(error!("a relative residual is from 0 to below 1").at("tolerance"));
            }
            Self::Solve(_) => {
                let (mut shape, b) = (self.system(inputs)?.0, inputs["b"].value_shape());
                shape.extend(if self.has_vectors(inputs) {
                    &b[b.len() - 1..]
                } else {
                    &b[b.len() - 2..]
                });
                vec![Output::named("values", &shape, is_complex)]
            }
            Self::Lu => {
                // PyTorch gives the permutation the type of the matrix.
                let permutation = real("p", &[m, m]).or_shaped(&of(&[m]));
                vec![
                    Output { may_be_complex: true, ..permutation },
                    matrix("l", [m, k]),
                    matrix("u", [k, n]),
                ]
            }
            Self::Qr => vec![
                matrix("q", [m, k]).or_shaped(&of(&[m, m])),
                matrix("r", [k, n]).or_shaped(&of(&[m, n])),
            ],
            Self::Eigh => vec![real("values", &[n]), matrix("vectors", [n, n])],
            Self::Svd => vec![
                matrix("u", [m, k]).or_shaped(&of(&[m, m])),
                real("s", &[k]),
                matrix("vh", [k, n]).or_shaped(&of(&[n, n])),
            ],
            _ => vec![matrix("values", [n, n])],
        })
    }

    /// Whether the right side is a vector, or as in PyTorch one for each matrix.
    fn has_vectors(self, inputs: &Inputs) -> bool {
        let a = inputs.0[0].1.value_shape();
        inputs
            .get("b")
            .map(Tensor::value_shape)
            .is_some_and(|b| b.len() == 1 || b == &a[..a.len() - 1])
    }

    /// A right side or a solution, with an axis for its columns.
    pub fn with_columns(self, inputs: &Inputs, x: &Tensor) -> Tensor {
        match self.has_vectors(inputs) {
            true => x.with_value_shape(&[x.value_shape(), &[1]].concat()),
            false => x.clone(),
        }
    }

    /// The shape of the batch of matrices, and their right sides: for an inverse, the identity.
    pub fn system(self, inputs: &Inputs) -> Result<(Vec<usize>, Tensor)> {
        let a = inputs.0[0].1.value_shape();
        let (batch, order) = (&a[..a.len() - 2], a[a.len() - 1]);
        let Some(given) = inputs.get("b") else {
            return Ok((batch.to_vec(), residual::identity(order)));
        };
        let b = self.with_columns(inputs, given);
        let fitting = match b.value_shape() {
            [own @ .., rows, _] if *rows == order => broadcast_shapes(batch, own).ok(),
            _ => None,
        };
        let [a, given] = [a, given.value_shape()].map(shape_text);
        Ok((fitting.ok_or_else(|| error!("shape mismatch: a is {a} and b is {given}"))?, b))
    }

    /// Whether it is a system whose exact solution takes under a second or so.
    pub fn is_quick_to_solve(self, inputs: &Inputs) -> bool {
        /// Those of factoring a matrix of order 2048.
        const MOST_TERMS: f64 = 9e9;
        /// What the exact residuals of one column cost, in columns of the factorisation.
        const REFINING: f64 = 100.0;
        let Some((batch, b)) = matches!(self, Self::Solve(_) | Self::Inverse)
            .then(|| self.system(inputs).ok())
            .flatten()
        else {
            return false;
        };
        let parts = if inputs.tensors().any(Tensor::is_complex) { 2.0 } else { 1.0 };
        let &[.., order, columns] = b.value_shape() else { unreachable!("it has columns") };
        let order = parts * order as f64;
        let each = order * order * (order + REFINING * columns as f64) + 1e5;
        batch.iter().product::<usize>() as f64 * each <= MOST_TERMS
    }

    fn solution(self, inputs: &Inputs, format: Format) -> Result<Option<Reference>> {
        let ((batch, b), output) = (self.system(inputs)?, self.outputs(inputs)?.swap_remove(0));
        let (mut values, mut error) = (Vec::new(), 0f64);
        for index in (0..batch.iter().product()).filter(|_| !output.shape.contains(&0)) {
            let factored =
                Factored::new(&matrix_at(&inputs.0[0].1, &batch, index), output.is_complex)?;
            let Some(found) = factored.solve(&matrix_at(&b, &batch, index), format)? else {
                return Ok(None);
            };
            values.extend(found.values);
            error = error.max(found.error);
        }
        Ok(Some(
            Reference::of_pairs(&output.shape, format, &values, error)
                .with_complex(output.is_complex),
        ))
    }

    fn transformed<T: Wide>(self, inputs: &Inputs, format: Format) -> Result<Reference> {
        let Self::Fourier(transform, scaling) = self else { unreachable!("it is a transform") };
        let (x, shape) = (&inputs["x"], self.outputs(inputs)?.swap_remove(0).shape);
        let (length, kept) = (Tensor::folded(x.value_shape()).1, shape[shape.len() - 2]);
        memory::require(80.0 * x.len() as f64 + 600.0 * length as f64, "the exact transform")?;
        let (is_inverse, count) = (transform == Transform::Inverse, Double::of(length as f64));
        let divisor = match (scaling, is_inverse) {
            (Scaling::Ortho, _) => count.sqrt(),
            (Scaling::Backward, true) | (Scaling::Forward, false) => count,
            _ => Double::of(1.0),
        };
        let (x, factor) = (x.to_complex(), Double::of(1.0) / divisor);
        let (values, error) =
            fourier::transform::<T>(&x.to_f64(), [length, kept], is_inverse, factor);
        Ok(Reference::of_pairs(&shape, format, &values, error).with_complex(true))
    }
}
