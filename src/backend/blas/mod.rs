//! The `blas` backend: any CBLAS library, loaded into this process.

mod library;

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use ndarray::Array2;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::Result;
use crate::keys;
use crate::number::Format;
use crate::op::{Form, Op};
use crate::tensor::Product;

use super::child::locate;
use super::ndarray::{NativeFloat, each_batch, matrix};
use super::{Backend, BackendKind, BackendRun, Job, Layouts, require_format, require_operation};
use library::{Cblas, Routine};

pub const KIND: BackendKind = BackendKind {
    name: "blas",
    options: keys::describe::<Blas>,
    probe: || Blas::default().with(|cblas| Ok(format!("{} ({})", cblas.version, cblas.name))),
    configure: |options, folder| {
        let mut blas: Blas = keys::parse(options)?;
        blas.library = blas.library.map(|name| locate(folder, &name.to_string_lossy()));
        Ok(Box::new(blas))
    },
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Blas {
    /// The shared library; the system's by default. Naming one needs --allow-exec.
    #[serde(alias = "path")]
    library: Option<PathBuf>,
    /// The bits in its integers, 32 or 64, for a library that does not say.
    integers: Option<u8>,
    /// How many threads it uses.
    threads: Option<NonZeroU16>,
}

impl Blas {
    fn with<R: Send>(&self, work: impl FnOnce(&Cblas) -> Result<R> + Send) -> Result<R> {
        library::with(self.library.as_deref().map(Path::as_os_str), work)
    }

    fn multiply<T: NativeFloat>(
        &self,
        one: &Product,
        routine: Routine,
    ) -> Result<(Array2<T>, f64)> {
        let (a, b) = (matrix::<T>(&one.a), matrix::<T>(one.b.as_ref().expect("it multiplies")));
        let mut c = match one.addend() {
            Some(c) => matrix::<T>(&c.to_row_major()),
            None => Array2::zeros((a.nrows(), b.ncols())),
        };
        let scales = [one.alpha, one.addend().map_or(0.0, |_| one.beta)].map(T::of);
        let seconds = self.with(|cblas| {
            let multiply = || cblas.multiply(routine, self.integers, scales, [&a, &b], &mut c);
            cblas.on_threads(self.threads, multiply)
        })?;
        Ok((c, seconds))
    }
}

impl Backend for Blas {
    fn check(&self, op: &Op, declared: Format, layouts: &Layouts) -> Result<()> {
        if !matches!(self.integers, None | Some(32 | 64)) {
            return Err(crate::error!("`integers` is 32 or 64").at("integers"));
        }
        require_operation("blas", op, &["matmul", "dot"])?;
        require_format("blas", declared, &[Format::F64, Format::F32])?;
        layouts.require("blas", op, |layout| !layout.is_sparse())
    }

    fn available(&self) -> Result<()> {
        self.with(|_| Ok(()))
    }

    fn run(&self, job: Job<'_>) -> Result<BackendRun> {
        job.require_dense()?;
        let Form::Product(product) = job.op.form(job.inputs) else {
            unreachable!("the operation was checked")
        };
        let routine = match ["a", "b"].map(|name| job.inputs[name].shape().len() == 1) {
            _ if job.op.kind.name == "dot" => Routine::Dot,
            [_, true] => Routine::MatrixVector,
            [true, false] => Routine::VectorMatrix,
            [false, false] => Routine::MatrixMatrix,
        };
        let (result, seconds) = match job.declared {
            Format::F64 => each_batch(&product, |one| self.multiply::<f64>(one, routine))?,
            _ => each_batch(&product, |one| self.multiply::<f32>(one, routine))?,
        };
        let (name, environment) =
            self.with(|cblas| Ok((cblas.name.clone(), cblas.environment(self.library.is_some()))))?;
        let threads = self.threads.map_or(String::new(), |count| format!(", threads: {count}"));
        Ok(BackendRun {
            environment,
            ..job.finished(&result, seconds, format!("CPU, {name}{threads}"))?
        })
    }

    fn executes(&self) -> Option<String> {
        self.library.as_ref().map(|path| format!("the library `{}`", path.display()))
    }

    fn on_threads(&self, count: NonZeroU16) -> Option<Box<dyn Backend>> {
        Some(Box::new(Self { threads: Some(count), ..self.clone() }))
    }
}
