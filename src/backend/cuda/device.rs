//! The GPU: finding it, and one exclusive, timed use of it.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudarc::driver::sys::{CUdevice_attribute, CUevent, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, DriverError, result, sys};

use crate::backend::{BackendRun, Environment, timed};
use crate::error;
use crate::error::{Context, Error, Result};
use crate::number::Format;
use crate::recipe::tensor_core::Generation;
use crate::tensor::{Tensor, memory};

use super::library::{CudaLibrary, RELEASES};
use super::nvrtc::{CompiledKernel, KernelSource};

/// Variables that choose the device or change what NVIDIA's libraries compute.
const VARIABLES: [&str; 8] = [
    "CUDA_VISIBLE_DEVICES",
    "NVIDIA_TF32_OVERRIDE",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUBLAS_EMULATE_SINGLE_PRECISION",
    "CUBLAS_EMULATE_DOUBLE_PRECISION",
    "CUBLAS_EMULATION_STRATEGY",
    "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT",
    "CUBLAS_EMULATION_SPECIAL_VALUES_SUPPORT_MASK",
];

/// An address in the GPU's memory.
pub type Address = sys::CUdeviceptr;

/// The first visible GPU.
pub struct Gpu {
    /// The product's name.
    pub name: String,
    /// The compute capability, as in `sm_90`.
    pub capability: i32,
    multiprocessors: i32,
    /// The newest CUDA that the driver supports.
    driver: (i32, i32),
    context: Arc<CudaContext>,
    kept: Mutex<Kept>,
}

/// What lasts as long as the process: handles that are costly to make, and a sticky error.
#[derive(Default)]
struct Kept {
    modules: HashMap<KernelSource, usize>,
    libraries: [Option<usize>; 3],
    /// The work that left the context unusable, and its error.
    fault: Option<String>,
}

impl Gpu {
    /// The GPU, or why there is none and the remedy.
    pub fn get() -> Result<&'static Self> {
        static GPU: LazyLock<Result<Gpu>> = LazyLock::new(|| guarded(Gpu::open));
        GPU.as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        const WITHOUT: &str =
            "the cpu backend emulates GPU arithmetic, with `tensor_core` and `subnormals`";
        // SAFETY: it only tries to open the driver's library.
        if !unsafe { sys::is_culib_present() } {
            let help = format!("use a machine with an NVIDIA GPU and its driver; {WITHOUT}");
            return Err(error!("no NVIDIA driver was found (libcuda.so.1)").help(help));
        }
        let context = CudaContext::new(0).map_err(|cause| {
            let help = format!("check `nvidia-smi` and CUDA_VISIBLE_DEVICES; {WITHOUT}");
            failure(cause).about("no GPU is usable").help(help)
        })?;
        let mut version = 0;
        // SAFETY: it writes one integer through a valid pointer.
        unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failure)?;
        let driver = (version / 1000, version % 1000 / 10);
        if driver.0 < RELEASES[1] {
            let error = error!("the NVIDIA driver supports only CUDA {}.{}", driver.0, driver.1);
            return Err(error.help("update it to release 525 or later, for CUDA 12"));
        }
        let (major, minor) = context.compute_capability().map_err(failure)?;
        let count = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        Ok(Self {
            name: context.name().map_err(failure)?,
            capability: major * 10 + minor,
            multiprocessors: context.attribute(count).map_err(failure)?,
            driver,
            context,
            kept: Mutex::default(),
        })
    }

    /// The GPU once `library` is loaded, and that library's version.
    pub fn with(library: CudaLibrary) -> Result<(&'static Self, &'static str)> {
        let gpu = Self::get()?;
        Ok((gpu, guarded(|| library.load(gpu.driver.0, gpu.capability))?))
    }

    /// The GPU and a library, in a line.
    pub fn describe(library: CudaLibrary) -> Result<String> {
        let (Self { name, capability, driver: (major, minor), .. }, version) = Self::with(library)?;
        let library = library.name();
        Ok(format!(
            "{name} (sm_{capability}), driver for CUDA {major}.{minor}, {library} {version}"
        ))
    }

    /// The generation whose tensor cores this GPU has, if there is a model of them.
    pub fn generation(&self) -> Option<Generation> {
        match self.capability {
            70 => Some(Generation::V100),
            80 | 86 | 87 => Some(Generation::A100),
            89 => Some(Generation::Ada),
            90 => Some(Generation::H100),
            100 => Some(Generation::B200),
            _ => None,
        }
    }

    /// Gives `work` the GPU to itself, so that its timings are its own. `method` goes into the
    /// report. The run that is returned has no outputs yet.
    ///
    /// `work` must not use the thread pool, whose other jobs may be waiting for the GPU.
    pub fn run<R>(
        library: CudaLibrary,
        method: &str,
        work: impl FnOnce(&mut GpuSession) -> Result<R>,
    ) -> Result<(R, BackendRun)> {
        let (gpu, version) = Self::with(library)?;
        let kept = &mut *gpu.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(fault) = &kept.fault {
            let error = error!("not run, as an earlier error left the GPU unusable ({fault})");
            return Err(error.help("only a new process clears it: run again without that variant"));
        }
        let outcome = guarded(|| {
            gpu.context.bind_to_thread().map_err(failure)?;
            let mut session =
                GpuSession { gpu, kept, library, allocations: Vec::new(), seconds: [0.0; 3] };
            Ok((work(&mut session)?, session.seconds))
        });
        let (result, [upload, compute, download]) = outcome.map_err(|error| {
            // A library may hide a fault behind a status of its own, so the driver is asked.
            let Some(cause) = sticky_error() else { return error };
            kept.fault = Some(format!("{method}: {}", cause.message));
            cause.help("this leaves the GPU unusable for the rest of the run")
        })?;
        let facts = [
            ("gpu", gpu.name.clone()),
            ("gpu_architecture", format!("sm_{}", gpu.capability)),
            ("gpu_multiprocessors", gpu.multiprocessors.to_string()),
            ("cuda_driver", format!("{}.{}", gpu.driver.0, gpu.driver.1)),
            (&library.name().to_lowercase(), version.into()),
        ];
        let set = VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let environment: Environment =
            facts.into_iter().chain(set).map(|(key, value)| (key.into(), value)).collect();
        let run = BackendRun::new(Vec::new(), compute, format!("{}, {method}", gpu.name));
        Ok((result, BackendRun { transfers: Some((upload, download)), environment, ..run }))
    }
}

/// One use of the GPU. Its memory is freed when it ends.
pub struct GpuSession<'a> {
    gpu: &'a Gpu,
    kept: &'a mut Kept,
    library: CudaLibrary,
    allocations: Vec<Address>,
    /// The time spent on uploads, computation and downloads.
    seconds: [f64; 3],
}

/// A kernel that is ready to launch.
#[derive(Clone, Copy)]
pub struct Kernel(sys::CUfunction);

impl GpuSession<'_> {
    /// Threads in a block: one warp group.
    pub const BLOCK: usize = 128;

    /// Memory filled with zeros.
    pub fn zeros(&mut self, bytes: usize) -> Result<Address> {
        // SAFETY: the context is current, and no more is set than was allocated.
        unsafe {
            let address = result::malloc_sync(bytes.max(1)).map_err(|cause| {
                failure(cause).about(format!("allocating {:.2} GB", bytes as f64 / 1e9))
            })?;
            self.allocations.push(address);
            result::memset_d8_sync(address, 0, bytes.max(1)).map_err(failure)?;
            result::ctx::synchronize().map_err(failure)?;
            Ok(address)
        }
    }

    /// Does `work`, then frees the memory that it took.
    pub fn scope<R>(&mut self, work: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let held = self.allocations.len();
        let result = work(self);
        self.free_from(held);
        result
    }

    fn free_from(&mut self, first: usize) {
        for address in self.allocations.drain(first..) {
            // SAFETY: this session allocated it, and freeing waits for work that still uses it.
            _ = unsafe { result::free_sync(address) };
        }
    }

    /// A copy of `values`.
    pub fn upload<T: bytemuck::Pod>(&mut self, values: &[T]) -> Result<Address> {
        let address = self.zeros(size_of_val(values))?;
        if !values.is_empty() {
            // SAFETY: the allocation has the size of `values`.
            let copy = || unsafe { result::memcpy_htod_sync(address, values) };
            let (copied, seconds) = timed(|| copy().and_then(|()| result::ctx::synchronize()));
            copied.map_err(failure)?;
            self.seconds[0] += seconds;
        }
        Ok(address)
    }

    /// A copy of a tensor that is in row-major order.
    pub fn upload_tensor(&mut self, tensor: &Tensor) -> Result<Address> {
        self.upload(tensor.contiguous_bytes().expect("the tensor was made row-major"))
    }

    /// The row-major tensor at `address`.
    pub fn download(
        &mut self,
        address: Address,
        shape: &[usize],
        format: Format,
    ) -> Result<Tensor> {
        let bytes = shape.iter().product::<usize>() * format.bytes();
        memory::require(bytes as f64, "the GPU's result")?;
        let mut stored = vec![0u8; bytes];
        self.download_into(&mut stored, address)?;
        Ok(Tensor::from_stored(shape, format, stored))
    }

    /// Fills `bytes` from `address`.
    pub fn download_into(&mut self, bytes: &mut [u8], address: Address) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: the host's buffer has the size that is copied. The driver checks the GPU's.
            let (copied, seconds) = timed(|| unsafe { result::memcpy_dtoh_sync(bytes, address) });
            copied.map_err(failure)?;
            self.seconds[2] += seconds;
        }
        Ok(())
    }

    /// Waits for the work that `enqueue` puts on the default stream, timing it with events.
    pub fn compute(&mut self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        type Elapsed = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> CUresult;
        let (context, stream) = (&self.gpu.context, self.gpu.context.default_stream());
        let event = || context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT)).map_err(failure);
        let (start, end, mut milliseconds) = (event()?, event()?, 0.0);
        start.record(&stream).map_err(failure)?;
        enqueue()?;
        end.record(&stream).and_then(|()| context.synchronize()).map_err(failure)?;
        // cudarc calls only the second version of this function, which drivers before 12.8 lack.
        // SAFETY: both versions have the type `Elapsed`, and both events have completed.
        unsafe {
            let find = |name: &[u8]| sys::culib().get::<Elapsed>(name);
            let elapsed = find(b"cuEventElapsedTime_v2").or_else(|_| find(b"cuEventElapsedTime"));
            let elapsed = elapsed.about("the NVIDIA driver")?;
            elapsed(&mut milliseconds, start.cu_event(), end.cu_event())
                .result()
                .map_err(failure)?;
        }
        self.seconds[1] += f64::from(milliseconds) / 1e3;
        Ok(())
    }

    /// Times a library call that updates the `bytes` at `result`. It is first made once untimed,
    /// and undone, because a library loads its kernels during its first call.
    pub fn compute_warm(
        &mut self,
        result: Address,
        bytes: usize,
        call: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let saved = self.zeros(bytes)?;
        // SAFETY: both addresses are the GPU's, and the driver checks their extent.
        let copy = |to, from| unsafe { result::memcpy_dtod_sync(to, from, bytes) }.map_err(failure);
        copy(saved, result)?;
        call()?;
        copy(result, saved)?;
        self.compute(call)
    }

    /// The handle of this session's library, which `create` makes the first time.
    pub fn handle<T>(&mut self, create: impl FnOnce() -> Result<*mut T>) -> Result<*mut T> {
        let slot = &mut self.kept.libraries[self.library as usize];
        let handle = slot.map_or_else(|| create().map(|handle| handle as usize), Ok)?;
        Ok(*slot.insert(handle) as *mut T)
    }

    /// A kernel of `source`, which is compiled the first time.
    pub fn kernel(&mut self, source: &KernelSource, name: &str) -> Result<Kernel> {
        if !self.kept.modules.contains_key(source) {
            let cubin = CompiledKernel::compile(source, self.gpu.capability)?.cubin()?;
            // SAFETY: the image is a whole cubin.
            let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) };
            self.kept.modules.insert(source.clone(), module.map_err(failure)? as usize);
        }
        let (module, name) = (self.kept.modules[source], CString::new(name).about("the kernel")?);
        // SAFETY: modules are never unloaded.
        unsafe { result::module::get_function(module as sys::CUmodule, name) }
            .map(Kernel)
            .map_err(failure)
    }

    /// Runs a kernel on at least `threads` threads. Each of its parameters takes eight bytes.
    ///
    /// # Safety
    /// The arguments must be as many as the kernel's parameters, and keep it within its buffers.
    pub unsafe fn launch(
        &mut self,
        kernel: Kernel,
        threads: usize,
        arguments: &[u64],
    ) -> Result<()> {
        let blocks = i32::try_from(threads.div_ceil(Self::BLOCK))
            .map_err(|_| error!("{threads} threads are more than a GPU can launch at once"))?;
        if blocks == 0 {
            return Ok(());
        }
        let mut pointers: Vec<*mut c_void> = arguments
            .iter()
            .map(|argument| std::ptr::from_ref(argument).cast_mut().cast())
            .collect();
        let (grid, block, stream) =
            ((blocks as u32, 1, 1), (Self::BLOCK as u32, 1, 1), std::ptr::null_mut());
        self.compute(|| {
            // SAFETY: the caller's promise. The driver only reads the arguments, during the call.
            unsafe { result::launch_kernel(kernel.0, grid, block, 0, stream, &mut pointers) }
                .map_err(failure)
        })
    }
}

impl Drop for GpuSession<'_> {
    fn drop(&mut self) {
        self.free_from(0);
    }
}

/// The error that every call now gives, as after a bad address. Any other is reported only once.
fn sticky_error() -> Option<Error> {
    result::ctx::synchronize().or_else(|_| result::ctx::synchronize()).err().map(failure)
}

fn failure(cause: DriverError) -> Error {
    let words = cause.error_string().map(|words| words.to_string_lossy()).unwrap_or_default();
    let error = error!("CUDA error {}, {words}", cause.0 as u32);
    match cause.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            error.help("use smaller inputs, or free the GPU's memory")
        }
        _ => error,
    }
}

/// cudarc panics when a library lacks a function.
fn guarded<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map_or("no cause was given", String::as_str);
        Err(error!("a CUDA call failed: {cause}")
            .help("install a driver and libraries for CUDA 12 or 13"))
    })
}
