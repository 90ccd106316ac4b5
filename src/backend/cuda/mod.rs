//! Backends that run on an NVIDIA GPU. Its driver and libraries are loaded when first needed.

/// A format as a library's `cudaDataType`, which each of cudarc's modules defines anew.
macro_rules! data_type {
    ($sys:ident, $format:expr) => {
        match $format {
            Format::F64 => $sys::cudaDataType::CUDA_R_64F,
            Format::F32 => $sys::cudaDataType::CUDA_R_32F,
            Format::F16 => $sys::cudaDataType::CUDA_R_16F,
            Format::Bf16 => $sys::cudaDataType::CUDA_R_16BF,
            format => unreachable!("{format} was refused"),
        }
    };
}

mod cublas;
mod cusparse;
mod device;
mod kernel;
mod library;
mod matrices;
mod nvrtc;

pub use device::Gpu;

use super::BackendKind;

/// The GPU backends.
pub const KINDS: &[BackendKind] = &[kernel::KIND, cublas::KIND, cusparse::KIND];
