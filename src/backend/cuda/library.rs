//! Finds NVIDIA's libraries, in a toolkit or in the wheels of a Python environment.
//!
//! cudarc searches only the loader's path, and panics if it finds nothing. A library that is opened
//! here first, and never closed, is the one that cudarc's search then finds by name.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use cudarc::{cublas, cusparse};

use crate::error;
use crate::error::{Context, Result};

/// The CUDA releases that are supported, newest first.
pub const RELEASES: [i32; 2] = [13, 12];

/// The oldest compute capability that CUDA 13 has code for: it dropped Volta and all before it.
const OLDEST_IN_13: i32 = 75;

/// A library that comes with the CUDA toolkit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CudaLibrary {
    Nvrtc,
    Cublas,
    Cusparse,
}

impl CudaLibrary {
    /// NVIDIA's spelling.
    pub fn name(self) -> &'static str {
        ["NVRTC", "cuBLAS", "cuSPARSE"][self as usize]
    }

    /// Loads a build for a driver of CUDA release `driver` and a GPU of this compute capability,
    /// once, and gives its version.
    pub fn load(self, driver: i32, capability: i32) -> Result<&'static str> {
        static LOADED: [OnceLock<Result<String>>; 3] = [const { OnceLock::new() }; 3];
        let loaded = LOADED[self as usize].get_or_init(|| self.search(driver, capability));
        loaded.as_deref().map_err(Clone::clone)
    }

    /// The command that installs a build for this CUDA release.
    pub fn install_command(self, release: i32) -> String {
        let wheel = ["nvidia-cuda-nvrtc", "nvidia-cublas", "nvidia-cusparse"][self as usize];
        format!("pip install --upgrade {wheel}{}", if release < 13 { "-cu12" } else { "" })
    }

    fn search(self, driver: i32, capability: i32) -> Result<String> {
        let newest = newest_release(driver, capability);
        let among = |folders: &[PathBuf]| {
            self.find(folders, newest).map(|(folder, release)| self.open_in(folder, release))
        };
        let chosen = env::var_os("FPAUDIT_CUDA_PATH").unwrap_or_default();
        let chosen: Vec<_> = env::split_paths(&chosen).filter(|x| *x != Path::new("")).collect();
        let opened = among(&chosen)
            .or_else(|| up_to(newest).find_map(|release| open(self.file(release)).ok()).map(Ok))
            .or_else(|| among(&INSTALLED));
        let install = self.install_command(newest);
        let help = format!("run `{install}`, or set FPAUDIT_CUDA_PATH to its folder");
        let missing = || error!("{} was not found", self.file(newest));
        opened.unwrap_or_else(|| Err(missing())).map_err(|error| error.help(&help))?;

        let ((version, release), name) = (self.version(), self.name());
        if release > newest {
            let lack = match capability {
                ..OLDEST_IN_13 => format!("is of CUDA {release}, which dropped sm_{capability}"),
                _ => format!("needs CUDA {release}, and the driver has {driver}"),
            };
            let error = error!("{name} {version} {lack}");
            return Err(error.help(format!("take it off the loader's path and {help}")));
        }
        if self == Self::Nvrtc && !super::nvrtc::architectures()?.contains(&capability) {
            return Err(error!("{name} {version} cannot compile for sm_{capability}").help(help));
        }
        Ok(version)
    }

    /// The first folder with a build for the latest release that any has, and that release.
    fn find(self, folders: &[PathBuf], newest: i32) -> Option<(&PathBuf, i32)> {
        let folder = |release| folders.iter().find(|folder| self.is_in(folder, release));
        up_to(newest).find_map(|release| Some((folder(release)?, release)))
    }

    fn file(self, release: i32) -> String {
        match self {
            Self::Nvrtc => format!("libnvrtc.so.{release}"),
            Self::Cublas => format!("libcublas.so.{release}"),
            // Its own major version stayed at 12 in CUDA 13.
            Self::Cusparse => "libcusparse.so.12".into(),
        }
    }

    fn is_in(self, folder: &Path, release: i32) -> bool {
        // cuSPARSE's file name does not tell the releases apart, so its surroundings must.
        let is_13 = folder.ends_with("cu13/lib") || folder.join("libnvJitLink.so.13").exists();
        folder.join(self.file(release)).exists()
            && (self != Self::Cusparse || is_13 == (release >= 13))
    }

    /// Opens what the library needs and, in some wheels, cannot find by itself; then the library.
    fn open_in(self, folder: &Path, release: i32) -> Result<()> {
        let needed = ["libnvrtc-builtins", "libcublasLt", "libnvJitLink"][self as usize];
        let needed = format!("{needed}.so.{release}");
        for place in [folder, &folder.join("../../nvjitlink/lib")] {
            let mut files = place.read_dir().into_iter().flatten().flatten();
            if let Some(file) = files.find(|x| x.file_name().to_string_lossy().starts_with(&needed))
            {
                open(file.path())?;
                break;
            }
        }
        open(folder.join(self.file(release)))
    }

    /// The version of the copy that cudarc uses, and the CUDA release that it belongs to.
    fn version(self) -> (String, i32) {
        let [mut major, mut minor, mut patch] = [0; 3];
        macro_rules! properties {
            ($module:ident :: $function:ident) => {{
                use $module::sys::libraryPropertyType::{
                    MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL,
                };
                $module::sys::$function(MAJOR_VERSION, &mut major);
                $module::sys::$function(MINOR_VERSION, &mut minor);
                $module::sys::$function(PATCH_LEVEL, &mut patch);
            }};
        }
        // SAFETY: the library is loaded, and each call writes integers through valid pointers.
        unsafe {
            match self {
                Self::Nvrtc => (major, minor) = super::nvrtc::version(),
                Self::Cublas => properties!(cublas::cublasGetProperty),
                Self::Cusparse => properties!(cusparse::cusparseGetProperty),
            }
        }
        match self {
            Self::Nvrtc => (format!("{major}.{minor}"), major),
            Self::Cusparse if major == 12 && minor >= 6 => (format!("12.{minor}.{patch}"), 13),
            _ => (format!("{major}.{minor}.{patch}"), major),
        }
    }
}

/// The latest release that works. A driver may report CUDA 13 for a GPU that 13 has dropped.
fn newest_release(driver: i32, capability: i32) -> i32 {
    if capability < OLDEST_IN_13 { 12 } else { driver.min(RELEASES[0]) }
}

fn up_to(newest: i32) -> impl Iterator<Item = i32> {
    RELEASES.into_iter().filter(move |release| *release <= newest)
}

fn open(path: impl AsRef<OsStr>) -> Result<()> {
    let path = path.as_ref();
    // SAFETY: NVIDIA's libraries have ordinary initialisers, and they are never unloaded.
    unsafe { libloading::Library::new(path) }
        .map(std::mem::forget)
        .map_err(loader_message)
        .about(path.display())
}

/// libloading keeps the loader's own words, which name the missing dependency, as the source.
fn loader_message(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// The library folders of toolkits, and of the wheels that Python can import.
static INSTALLED: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    let toolkits = named.map(PathBuf::from).chain(["/usr/local/cuda".into(), "/opt/cuda".into()]);
    let mut folders: Vec<_> = toolkits.flat_map(|x| [x.join("lib64"), x.join("lib")]).collect();

    let python = crate::backend::default_python();
    let answer =
        Command::new(python).args(["-c", r"import sys; print(*sys.path, sep='\n')"]).output();
    for site in String::from_utf8_lossy(&answer.map(|x| x.stdout).unwrap_or_default()).lines() {
        let wheels = ["cu13", "cuda_nvrtc", "cublas", "cusparse"];
        folders.extend(wheels.map(|wheel| Path::new(site).join("nvidia").join(wheel).join("lib")));
    }
    // Python also lists the working folder, and nothing is loaded from there unasked.
    folders.retain(|folder| folder.is_absolute());
    folders
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_build_that_both_the_driver_and_the_gpu_can_use_is_chosen() {
        let root = tempfile::tempdir().unwrap();
        let folders = [("cu12/lib", 12), ("cu13/lib", 13)].map(|(name, release)| {
            let folder = root.path().join(name);
            std::fs::create_dir_all(&folder).unwrap();
            for file in [format!("libnvrtc.so.{release}"), "libcusparse.so.12".into()] {
                std::fs::write(folder.join(file), "").unwrap();
            }
            folder
        });
        for library in [CudaLibrary::Nvrtc, CudaLibrary::Cusparse] {
            for (driver, capability, release) in [(13, 75, 13), (13, 70, 12), (12, 90, 12)] {
                let found = library.find(&folders, newest_release(driver, capability));
                assert_eq!(found, Some((&folders[release as usize - 12], release)));
            }
        }
    }
}
