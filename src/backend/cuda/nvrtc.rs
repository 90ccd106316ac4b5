//! Compiles CUDA C++ to machine code for one architecture.

use std::ffi::{CString, c_char};

use cudarc::nvrtc::{result, sys};

use crate::error;
use crate::error::{Context, Result};

/// Source text and the options to compile it with.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct KernelSource {
    /// The whole program. It includes no header.
    pub text: String,
    /// Every option but the architecture.
    pub options: Vec<String>,
    /// Whether it uses instructions that only this very architecture has.
    pub is_specific: bool,
}

/// NVRTC's major and minor version. It must be loaded.
pub fn version() -> (i32, i32) {
    let (mut major, mut minor) = (0, 0);
    // SAFETY: it writes two integers through valid pointers.
    _ = unsafe { sys::nvrtcVersion(&mut major, &mut minor) };
    (major, minor)
}

/// The compute capabilities that NVRTC can compile for. It must be loaded.
pub fn architectures() -> Result<Vec<i32>> {
    let mut count = 0;
    // SAFETY: the list has the length that NVRTC gave.
    unsafe {
        sys::nvrtcGetNumSupportedArchs(&mut count).result().about("NVRTC")?;
        let mut list = vec![0; count as usize];
        sys::nvrtcGetSupportedArchs(list.as_mut_ptr()).result().about("NVRTC")?;
        Ok(list)
    }
}

/// A compiled program.
pub struct CompiledKernel(sys::nvrtcProgram);

impl CompiledKernel {
    /// Compiles for a compute capability, such as 90. NVRTC must be loaded.
    pub fn compile(source: &KernelSource, capability: i32) -> Result<Self> {
        let text = CString::new(&*source.text).about("the kernel")?;
        let program = Self(result::create_program(&text, Some(c"fpaudit.cu")).about("NVRTC")?);
        let target = format!("sm_{capability}{}", if source.is_specific { "a" } else { "" });
        let fixed = [format!("--gpu-architecture={target}"), "--std=c++17".into()];
        // SAFETY: the program was just created, and `text` outlives both calls.
        let log = unsafe {
            if result::compile_program(program.0, &[&fixed, &source.options[..]].concat()).is_ok() {
                return Ok(program);
            }
            result::get_program_log(program.0).about("NVRTC")?
        };
        Err(error!("NVRTC cannot compile for {target}: {}", text_of(&log).trim()))
    }

    /// The machine code. Unlike PTX, it loads under every driver of NVRTC's major version.
    pub fn cubin(&self) -> Result<Vec<u64>> {
        let mut bytes = 0;
        // SAFETY: the program is compiled, and the buffer has at least the size that NVRTC gave.
        unsafe {
            sys::nvrtcGetCUBINSize(self.0, &mut bytes).result().about("NVRTC")?;
            let mut aligned = vec![0; bytes.div_ceil(8)];
            sys::nvrtcGetCUBIN(self.0, aligned.as_mut_ptr().cast()).result().about("NVRTC")?;
            Ok(aligned)
        }
    }

    /// The intermediate assembly.
    #[cfg(test)]
    pub fn ptx(&self) -> String {
        // SAFETY: the program is compiled.
        text_of(&unsafe { result::get_ptx(self.0) }.unwrap())
    }
}

impl Drop for CompiledKernel {
    fn drop(&mut self) {
        // SAFETY: the program was created by NVRTC, and is not used again.
        _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn text_of(text: &[c_char]) -> String {
    String::from_utf8_lossy(bytemuck::cast_slice(text)).trim_end_matches('\0').into()
}
