//! NVRTC, which compiles CUDA C++ while the program runs.

use std::sync::OnceLock;

use super::runtime::{Cuda, Gpu, Version};
use super::symbols::NvrtcApi;
use crate::backend::vendor::compiler::{Compiler, Output};
use crate::backend::vendor::library::{self, Library, Status};
use crate::error::{Error, Result};
use crate::kernel::cpp;

pub(super) struct Nvrtc {
    pub compiler: Compiler,
    cubin: Output,
    ptx: Output,
    pub version: Version,
    architectures: Vec<u32>,
}

/// What to compile for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Cubin(u32),
    /// For the driver to finish, on a card that is newer than the compiler.
    Ptx(u32),
}

impl Target {
    fn choose(known: &[u32], capability: u32) -> Option<Self> {
        let nearest = known.iter().copied().filter(|&it| it <= capability).max()?;
        Some(if nearest == capability { Self::Cubin(nearest) } else { Self::Ptx(nearest) })
    }

    fn option(self) -> String {
        match self {
            Self::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Self::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        }
    }
}

impl Nvrtc {
    /// The newest NVRTC whose code the driver and all its cards can run.
    pub fn get(driver: &Cuda) -> Result<&'static Self, String> {
        static NVRTC: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
        let gpus = driver.gpus().unwrap_or_default();
        let open = || {
            let names = driver.version.library_names("nvrtc", |it| format!("nvrtc64_{it}0_0.dll"));
            // SAFETY: these are the names of NVRTC.
            unsafe { library::open_first(&names, |library| Self::new(library)?.suit(driver, gpus)) }
                .map_err(|reason| format!("no usable NVRTC: {reason}"))
        };
        NVRTC.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// # Safety
    /// `library` must be NVRTC.
    unsafe fn new(library: &'static Library) -> Result<Self, String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the caller vouches for the library, and the list is as long as it asks.
        unsafe {
            let (api, compiler) =
                (NvrtcApi::resolve(library)?, Compiler::resolve(library, "nvrtc")?);
            let check = |Status { function, code }| {
                compiler.check(function, code).map_err(|it| it.to_string())
            };
            check(api.nvrtcVersion(&mut major, &mut minor))?;
            check(api.nvrtcGetNumSupportedArchs(&mut count))?;
            let mut architectures = vec![0u32; count.max(0) as usize];
            check(api.nvrtcGetSupportedArchs(architectures.as_mut_ptr().cast()))?;
            let version = Version { major: major as u32, minor: minor as u32 };
            let (cubin, ptx) = (
                Output::resolve(library, "nvrtcGetCUBIN")?,
                Output::resolve(library, "nvrtcGetPTX")?,
            );
            Ok(Self { compiler, cubin, ptx, version, architectures })
        }
    }

    fn suit(self, driver: &Cuda, gpus: &[Gpu]) -> Result<Self, String> {
        let version = self.version;
        if driver.version.toolkits().all(|major| major != version.major) {
            return Err(format!("is version {version}, and the driver {}", driver.version));
        }
        gpus.iter().try_for_each(|gpu| self.target(gpu).map(drop))?;
        Ok(self)
    }

    fn target(&self, gpu: &Gpu) -> Result<Target, String> {
        Target::choose(&self.architectures, gpu.capability).ok_or_else(|| {
            let (name, capability) = (&gpu.card.name, gpu.capability);
            format!("is version {}, too new for the {name} (sm_{capability})", self.version)
        })
    }

    /// An image of `source` that `gpu` can load, from the cache on disk if it is there.
    pub fn image(&self, source: &str, options: &[&str], gpu: &Gpu) -> Result<Vec<u8>> {
        let target = self.target(gpu).map_err(Error::Unsupported)?;
        let architecture = target.option();
        let options = [cpp::OPTIONS, options, &[&architecture]].concat();
        let output = match target {
            Target::Cubin(_) => &self.cubin,
            Target::Ptx(_) => &self.ptx,
        };
        self.compiler.cached(&format!("NVRTC {}", self.version), source, &options, output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_card_gets_the_nearest_older_ptx() {
        for (capability, expected) in [
            (70, None),
            (80, Some(Target::Cubin(80))),
            (88, Some(Target::Ptx(80))),
            (130, Some(Target::Ptx(120))),
        ] {
            assert_eq!(Target::choose(&[75, 120, 80, 90], capability), expected);
        }
    }
}
