//! Loading a CBLAS library and calling it.
//!
//! All of it happens on one thread of its own. A library built with `-ffast-math` sets the thread
//! that loads it to flush subnormals, which must never reach the auditor's own arithmetic.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::hint::black_box;
use std::num::NonZeroU16;
use std::sync::LazyLock;

use libloading::Library;
use ndarray::Array2;

use crate::backend::ndarray::NativeFloat;
use crate::backend::{Environment, child, timed};
use crate::error::{Context, Result};
use crate::number::Format;
use crate::{bail, error};

const SYSTEM: [&str; 4] = [
    "libopenblas.so.0",
    "libcblas.so.3",
    "libblas.so.3",
    "/System/Library/Frameworks/Accelerate.framework/Accelerate",
];

/// What goes around a function's name. Python's wheels add the prefix, and 64-bit builds a suffix.
const PREFIXES: [&str; 2] = ["", "scipy_"];
const SUFFIXES: [&str; 3] = ["", "64_", "_64"];

// CBLAS's enumerations.
const ROW_MAJOR: c_int = 101;
const NO_TRANSPOSE: c_int = 111;
const TRANSPOSE: c_int = 112;

/// The function to call: dot, gemv with the vector on either side, or gemm.
#[derive(Clone, Copy)]
pub enum Routine {
    Dot,
    MatrixVector,
    VectorMatrix,
    MatrixMatrix,
}

/// A loaded library. It is never unloaded, since its threads would go on running.
pub struct Cblas {
    library: &'static Library,
    /// The name that it was loaded by.
    pub name: String,
    pub version: String,
}

/// Does `work` on the libraries' thread, with the named library or else the system's.
pub fn with<R: Send>(
    name: Option<&OsStr>,
    work: impl FnOnce(&Cblas) -> Result<R> + Send,
) -> Result<R> {
    static THREAD: LazyLock<Result<rayon::ThreadPool>> =
        LazyLock::new(|| rayon::ThreadPoolBuilder::new().num_threads(1).build().about("BLAS"));
    thread_local!(static LOADED: RefCell<HashMap<Option<OsString>, Result<Cblas>>> = RefCell::default());
    THREAD.as_ref().map_err(Clone::clone)?.install(|| {
        let _no_fork = child::hold_off_forks();
        LOADED.with_borrow_mut(|loaded| {
            let cblas = loaded.entry(name.map(Into::into)).or_insert_with(|| match name {
                Some(name) => Cblas::load(name),
                None => SYSTEM.iter().find_map(|name| Cblas::load(name.as_ref()).ok()).ok_or_else(
                    || {
                        error!("no CBLAS library was found")
                            .help("install OpenBLAS, or name one with `library`")
                    },
                ),
            });
            work(cblas.as_ref().map_err(Clone::clone)?)
        })
    })
}

impl Cblas {
    fn load(name: &OsStr) -> Result<Self> {
        // SAFETY: loading runs the library's own code. It is the system's, or one that the user allowed.
        let library = unsafe { Library::new(name) }.map_err(|cause| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause).to_string();
            error!("cannot load the library: {cause}")
                .help("give the path of a CBLAS shared library")
        })?;
        let name = name.display().to_string();
        let mut cblas =
            Self { library: Box::leak(Box::new(library)), name, version: String::new() };
        if cblas.function::<extern "C" fn()>("cblas_sgemm").is_none() {
            return Err(error!("{} has no cblas_sgemm", cblas.name)
                .help("name a library with the CBLAS interface"));
        }
        cblas.version = cblas.read_version().split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(cblas)
    }

    /// A function under one of these suffixes. It can be called only if `F` is its true type.
    fn suffixed<F: Copy>(&self, name: &str, suffixes: &[&str]) -> Option<F> {
        let names = suffixes
            .iter()
            .flat_map(|suffix| PREFIXES.map(|prefix| format!("{prefix}{name}{suffix}")));
        names.into_iter().find_map(|name| {
            // SAFETY: `F` is a function pointer, and the library is never unloaded.
            unsafe { self.library.get::<F>(name.as_str()) }.ok().map(|found| *found)
        })
    }

    fn function<F: Copy>(&self, name: &str) -> Option<F> {
        self.suffixed(name, &SUFFIXES)
    }

    fn read_version(&self) -> String {
        type Text = unsafe extern "C" fn() -> *const c_char;
        // SAFETY: these are the documented signatures. Each gives a C string; MKL's fills all but
        // the last byte of a zeroed buffer.
        unsafe {
            let text = |pointer| CStr::from_ptr(pointer).to_string_lossy().into_owned();
            if let Some(config) = self.function::<Text>("openblas_get_config") {
                text(config())
            } else if let Some(version) = self.function::<Text>("bli_info_get_version_str") {
                format!("BLIS {}", text(version()))
            } else if let Some(fill) =
                self.function::<unsafe extern "C" fn(*mut c_char, c_int)>("MKL_Get_Version_String")
            {
                let mut buffer = [0; 256];
                fill(buffer.as_mut_ptr(), 255);
                text(buffer.as_ptr())
            } else {
                "a CBLAS library of unknown make".into()
            }
        }
    }

    /// What the report records. Each library that a variant names has entries of its own.
    pub fn environment(&self, named: bool) -> Environment {
        let key = if named { format!("blas({})", self.name) } else { "blas".into() };
        let flushes = black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0;
        Environment::from([
            (key.clone(), self.version.clone()),
            (format!("{key}.flushes_subnormals"), flushes.to_string()),
        ])
    }

    /// Does `work` with the library on this many threads, then puts its own count back.
    pub fn on_threads<R>(
        &self,
        count: Option<NonZeroU16>,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        const CONTROLS: [[&str; 2]; 3] = [
            ["openblas_get_num_threads", "openblas_set_num_threads"],
            ["MKL_Get_Max_Threads", "MKL_Set_Num_Threads"],
            ["bli_thread_get_num_threads", "bli_thread_set_num_threads"],
        ];
        let Some(count) = count.map(|count| c_int::from(count.get())) else { return work() };
        // BLIS's count may have 64 bits. In a register, these types serve for either width.
        let control = |[get, set]: [&str; 2]| {
            self.function::<unsafe extern "C" fn() -> c_int>(get)
                .zip(self.function::<unsafe extern "C" fn(i64)>(set))
        };
        let Some((get, set)) = CONTROLS.into_iter().find_map(control) else {
            return Err(error!("the thread count of {} cannot be set", self.name).at("threads"));
        };
        // SAFETY: the two functions give and take one integer.
        unsafe {
            let before = get();
            set(count.into());
            let result = match get() {
                taken if taken == count => work(),
                taken => {
                    Err(error!("{} takes {taken} threads, not {count}", self.name).at("threads"))
                }
            };
            set(before.into());
            result
        }
    }

    /// The bits in the integers of the functions that have no suffix, if the library says.
    fn plain_integers(&self) -> Option<u8> {
        let blis =
            self.function::<unsafe extern "C" fn() -> c_int>("bli_info_get_blas_int_type_size");
        let wide = if self.version.contains("OpenBLAS") {
            self.version.contains("USE64BITINT")
        } else if self.version.contains("Math Kernel") {
            self.name.contains("ilp64")
                || std::env::var("MKL_INTERFACE_LAYER").is_ok_and(|layer| layer.contains("ILP64"))
        } else {
            // SAFETY: it takes nothing and gives an integer.
            unsafe { blis?() == 64 }
        };
        Some(if wide { 64 } else { 32 })
    }

    /// `c = alpha * a @ b + beta * c`, and the seconds that it took. `c` is row-major.
    pub fn multiply<T: NativeFloat>(
        &self,
        routine: Routine,
        integers: Option<u8>,
        scales: [T; 2],
        factors: [&Array2<T>; 2],
        c: &mut Array2<T>,
    ) -> Result<f64> {
        let letter = if T::FORMAT == Format::F64 { 'd' } else { 's' };
        let name = match routine {
            Routine::Dot => format!("cblas_{letter}dot"),
            Routine::MatrixMatrix => format!("cblas_{letter}gemm"),
            _ => format!("cblas_{letter}gemv"),
        };
        let plain = self
            .suffixed(&name, &SUFFIXES[..1])
            .zip(self.plain_integers().or(integers).or(Some(32)));
        let offered = plain.into_iter().chain(self.suffixed(&name, &SUFFIXES[1..]).zip(Some(64)));
        match offered.into_iter().find(|(_, bits)| integers.is_none_or(|asked| asked == *bits)) {
            Some((function, 64)) => call::<T, i64>(function, routine, scales, factors, c),
            Some((function, _)) => call::<T, i32>(function, routine, scales, factors, c),
            None => match integers {
                Some(bits) => bail!("{} has no {name} with {bits}-bit integers", self.name),
                None => bail!("{} has no {name}", self.name),
            },
        }
    }
}

type CblasDot<T, I> = unsafe extern "C" fn(I, *const T, I, *const T, I) -> T;
type Gemv<T, I> =
    unsafe extern "C" fn(c_int, c_int, I, I, T, *const T, I, *const T, I, T, *mut T, I);
type CblasGemm<T, I> =
    unsafe extern "C" fn(c_int, c_int, c_int, I, I, I, T, *const T, I, *const T, I, T, *mut T, I);

/// `function` is the routine's, for the element type `T` and the integer type `I`.
fn call<T: NativeFloat, I: TryFrom<usize>>(
    function: unsafe extern "C" fn(),
    routine: Routine,
    [alpha, beta]: [T; 2],
    [a, b]: [&Array2<T>; 2],
    c: &mut Array2<T>,
) -> Result<f64> {
    use std::mem::transmute;
    let int = |size: usize| {
        I::try_from(size).map_err(|_| error!("a length of {size} needs 64-bit integers"))
    };
    // Whether a matrix is stored as its transpose, and the rows and columns that are stored.
    let stored = |x: &Array2<T>| match x.is_standard_layout() {
        true => (false, x.nrows(), x.ncols()),
        false => (true, x.ncols(), x.nrows()),
    };
    let flag = |transposed| if transposed { TRANSPOSE } else { NO_TRANSPOSE };
    let ((m, n), k, out) = (c.dim(), a.ncols(), c.as_mut_ptr());
    // SAFETY: the type is the function's own. Each array is contiguous in the order and with the
    // sizes passed, and a vector operand is one row or column.
    let (done, seconds) = timed(|| unsafe {
        match routine {
            Routine::Dot => {
                let dot: CblasDot<T, I> = transmute(function);
                *out = dot(int(k)?, a.as_ptr(), int(1)?, b.as_ptr(), int(1)?);
            }
            // With no terms, gemv returns before it scales c.
            _ if k == 0 => c.mapv_inplace(|x| beta * x),
            Routine::MatrixVector | Routine::VectorMatrix => {
                let on_right = matches!(routine, Routine::VectorMatrix);
                let (matrix, vector) = if on_right { (b, a) } else { (a, b) };
                let (transposed, rows, columns) = stored(matrix);
                let gemv: Gemv<T, I> = transmute(function);
                #[rustfmt::skip]
                gemv(
                    ROW_MAJOR, flag(transposed != on_right), int(rows)?, int(columns)?,
                    alpha, matrix.as_ptr(), int(columns.max(1))?, vector.as_ptr(), int(1)?,
                    beta, out, int(1)?,
                );
            }
            Routine::MatrixMatrix => {
                let [(a_transposed, _, a_step), (b_transposed, _, b_step)] = [a, b].map(stored);
                let gemm: CblasGemm<T, I> = transmute(function);
                #[rustfmt::skip]
                gemm(
                    ROW_MAJOR, flag(a_transposed), flag(b_transposed), int(m)?, int(n)?, int(k)?,
                    alpha, a.as_ptr(), int(a_step.max(1))?, b.as_ptr(), int(b_step.max(1))?,
                    beta, out, int(n.max(1))?,
                );
            }
        }
        Ok(())
    });
    done.map(|()| seconds)
}
