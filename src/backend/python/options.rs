//! What each Python library offers, and the variant keys that steer it.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::child::Timeout;
use crate::error::Result;
use crate::number::Format::{self, Bf16, E4m3, E5m2, F16, F32, F64, Tf32};
use crate::number::Rounding;
use crate::recipe::{InputRounding, Recipe};

/// A library's options. Serialised, they go to its module in the adapter.
pub trait PythonLibrary: Clone + Serialize + Send + Sync + 'static {
    /// The backend's name, which is also the module's.
    const NAME: &str;
    /// The formats that it has arrays of.
    const FORMATS: &[Format];
    /// Whether it has sparse arrays.
    const SPARSE: bool = false;
    /// Whether an input that came sparse stays so when no layout is asked for.
    const SPARSE_BY_DEFAULT: bool = false;

    fn process(&self) -> &Process;

    fn device(&self) -> &str {
        "cpu"
    }

    /// The same options with a thread count, if it takes one.
    fn on_threads(&self, _count: NonZeroU16) -> Option<Self> {
        None
    }

    /// Whether it sets the processor to flush subnormals.
    fn flushes(&self) -> bool {
        false
    }

    /// Whether cuBLAS must start with a workspace of fixed size.
    fn fixes_workspace(&self) -> bool {
        false
    }

    /// Fails if an option would have no effect.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// See [`Backend::standard`](crate::backend::Backend::standard).
    fn standard(&self, _declared: Format) -> Recipe {
        Recipe::default()
    }
}

/// The keys of every Python backend.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Process {
    /// The interpreter, in place of $FPAUDIT_PYTHON or python3. Needs --allow-exec.
    pub python: Option<String>,
    /// The seconds that loading the library, or one computation, may take; 600 by default.
    pub timeout: Timeout,
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct Numpy {
    /// How many threads its BLAS uses.
    threads: Option<NonZeroU16>,
    #[serde(flatten, skip_serializing)]
    process: Process,
}

impl PythonLibrary for Numpy {
    const NAME: &str = "numpy";
    const FORMATS: &[Format] = &[F64, F32, F16];

    fn process(&self) -> &Process {
        &self.process
    }

    fn on_threads(&self, count: NonZeroU16) -> Option<Self> {
        Some(Self { threads: Some(count), ..self.clone() })
    }
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct Scipy {
    #[serde(flatten, skip_serializing)]
    process: Process,
}

impl PythonLibrary for Scipy {
    const NAME: &str = "scipy";
    const FORMATS: &[Format] = &[F64, F32];
    const SPARSE: bool = true;
    const SPARSE_BY_DEFAULT: bool = true;

    fn process(&self) -> &Process {
        &self.process
    }
}

/// The least precision that the factors of an f32 product may be cut to.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum MatmulPrecision {
    /// f32.
    #[serde(alias = "float32")]
    Highest,
    /// tf32.
    #[serde(alias = "tensorfloat32")]
    High,
    /// bf16.
    #[serde(alias = "bfloat16")]
    Medium,
}

fn cutting(precision: Option<MatmulPrecision>, declared: Format) -> Recipe {
    let format = match (precision, declared) {
        (Some(MatmulPrecision::High), F32) => Some(Tf32),
        (Some(MatmulPrecision::Medium), F32) => Some(Bf16),
        _ => None,
    };
    let rounding = |format| InputRounding { format, direction: Rounding::NearestEven };
    Recipe { round_inputs: format.map(rounding), ..Recipe::default() }
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct Torch {
    /// The device, as PyTorch names it: cpu (the default), cuda, cuda:1, mps.
    device: Option<String>,
    /// How many threads it uses on the CPU.
    threads: Option<NonZeroU16>,
    /// On CUDA, whether cuBLAS and cuDNN may read f32 as tf32.
    tf32: Option<bool>,
    /// The argument of torch.set_float32_matmul_precision.
    matmul_precision: Option<MatmulPrecision>,
    /// On CUDA, whether f16 and bf16 products may keep partial sums in their own format.
    reduced_precision_reduction: Option<bool>,
    /// On the CPU, the argument of torch.set_flush_denormal.
    #[serde(default)]
    flush_denormal: bool,
    /// The argument of torch.use_deterministic_algorithms.
    deterministic_algorithms: Option<bool>,
    #[serde(flatten, skip_serializing)]
    process: Process,
}

impl PythonLibrary for Torch {
    const NAME: &str = "torch";
    const FORMATS: &[Format] = &[F64, F32, F16, Bf16, E4m3, E5m2];
    const SPARSE: bool = true;

    fn process(&self) -> &Process {
        &self.process
    }

    fn device(&self) -> &str {
        self.device.as_deref().unwrap_or("cpu")
    }

    fn on_threads(&self, count: NonZeroU16) -> Option<Self> {
        (self.device() == "cpu").then(|| Self { threads: Some(count), ..self.clone() })
    }

    fn flushes(&self) -> bool {
        self.flush_denormal
    }

    fn fixes_workspace(&self) -> bool {
        self.deterministic_algorithms == Some(true) && self.device().starts_with("cuda")
    }

    fn check(&self) -> Result<()> {
        let switches = [
            ("tf32", self.tf32 == Some(true), "cuda"),
            ("reduced_precision_reduction", self.reduced_precision_reduction == Some(true), "cuda"),
            ("flush_denormal", self.flush_denormal, "cpu"),
        ];
        for (key, is_on, device) in switches {
            if is_on && !self.device().starts_with(device) {
                let error = crate::error!("`{key}` has no effect on the device {}", self.device());
                return Err(error
                    .help(format!("remove it, or set `device = \"{device}\"`"))
                    .at(key));
            }
        }
        if self.tf32.is_some() && self.matmul_precision.is_some() {
            let error = crate::error!("`tf32` and `matmul_precision` set the same switch");
            return Err(error.help("keep one of them").at("tf32"));
        }
        Ok(())
    }

    fn standard(&self, declared: Format) -> Recipe {
        let precision = (self.tf32 == Some(true)).then_some(MatmulPrecision::High);
        let narrow =
            self.reduced_precision_reduction == Some(true) && matches!(declared, F16 | Bf16);
        Recipe {
            partials: narrow.then_some(declared),
            ..cutting(precision.or(self.matmul_precision), declared)
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct Jax {
    /// The device: cpu (the default), gpu, gpu:1, tpu.
    device: Option<String>,
    /// The default precision of f32 products.
    matmul_precision: Option<MatmulPrecision>,
    #[serde(flatten, skip_serializing)]
    process: Process,
}

impl PythonLibrary for Jax {
    const NAME: &str = "jax";
    const FORMATS: &[Format] = &[F64, F32, F16, Bf16, E4m3, E5m2];

    fn process(&self) -> &Process {
        &self.process
    }

    fn device(&self) -> &str {
        self.device.as_deref().unwrap_or("cpu")
    }

    fn standard(&self, declared: Format) -> Recipe {
        cutting(self.matmul_precision, declared)
    }
}
