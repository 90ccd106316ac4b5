//! What every report records about where it was made.

use crate::backend::Environment;
use crate::number::vector;

/// Variables that change the arithmetic of CPU libraries. The GPU backends record their own.
const VARIABLES: &[&str] = &[
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "MKL_NUM_THREADS",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_DEFAULT_FPMATH_MODE",
    "NPY_DISABLE_CPU_FEATURES",
    "XLA_FLAGS",
    "JAX_DEFAULT_MATMUL_PRECISION",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
];

/// The version, the platform, the processor, and the variables that are set.
pub fn environment() -> Environment {
    let mut environment = Environment::from([
        ("fpaudit".into(), env!("CARGO_PKG_VERSION").into()),
        ("platform".into(), format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)),
        ("vectors".into(), format!("{:?}", vector::width()).to_lowercase()),
    ]);
    environment.extend(processor().map(|name| ("processor".into(), name)));
    environment.extend(
        VARIABLES.iter().filter_map(|&name| Some((name.into(), std::env::var(name).ok()?))),
    );
    environment
}

fn processor() -> Option<String> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}
