//! NVRTC, which compiles CUDA C++ while the program runs.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;

use super::runtime::{Cuda, Gpu, Version};
use super::search;
use super::symbols::NvrtcApi;
use crate::backend::vendor::compiler::{Compiler, Output};
use crate::backend::vendor::library::{self, Library, Status};
use crate::base::error::{Error, Result};
use crate::kernel::cpp;

pub(super) const DIALECT: cpp::Dialect = cpp::Dialect {
    prelude: include_str!("cuda.hpp"),
    subgroups: include_str!("warps.hpp"),
    without_contraction: "--fmad=false",
    most_static_shared: 48 << 10,
};

pub(super) struct Nvrtc {
    pub compiler: Compiler,
    cubin: Output,
    ptx: Output,
    pub version: Version,
    architectures: Vec<u32>,
    /// The newest version of CUDA that the driver supports.
    driver: Version,
}

/// What to compile for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Cubin(u32),
    /// For the driver to finish, on a card that is newer than the compiler.
    Ptx(u32),
}

impl Target {
    /// `known` are the compiler's architectures. A driver `takes_ptx` only from a compiler that is
    /// no newer than itself, but it takes cubins from any of its own major version.
    fn choose(known: &[u32], capability: u32, takes_ptx: bool) -> Option<Self> {
        let nearest = known.iter().copied().filter(|&it| it <= capability).max()?;
        // A cubin for compute capability X.0 runs on every X.Y.
        let family = capability / 10 * 10;
        match nearest == capability {
            true => Some(Self::Cubin(nearest)),
            false if takes_ptx => Some(Self::Ptx(nearest)),
            false => known.contains(&family).then_some(Self::Cubin(family)),
        }
    }

    fn option(self) -> String {
        match self {
            Self::Cubin(number) => format!("--gpu-architecture=sm_{number}"),
            Self::Ptx(number) => format!("--gpu-architecture=compute_{number}"),
        }
    }
}

impl Nvrtc {
    /// The first NVRTC to be found whose code the driver can run on `gpu`. Cards of different ages
    /// may need different ones.
    pub fn for_card(driver: &Cuda, gpu: &Gpu) -> Result<&'static Self, String> {
        Self::get(driver, Some(gpu))
    }

    /// That of the first card that has one; or if there are no cards, any that suits the driver.
    pub fn first(driver: &Cuda) -> Result<&'static Self, String> {
        let each = driver.gpus().unwrap_or_default().iter().map(|gpu| Self::for_card(driver, gpu));
        let first = each.reduce(|first, next| first.or_else(|reason| next.or(Err(reason))));
        first.unwrap_or_else(|| Self::get(driver, None))
    }

    fn get(driver: &Cuda, gpu: Option<&Gpu>) -> Result<&'static Self, String> {
        type Found = Result<&'static Nvrtc, String>;
        static BY_CAPABILITY: Mutex<BTreeMap<Option<u32>, Found>> = Mutex::new(BTreeMap::new());
        let capability = gpu.map(|gpu| gpu.capability);
        let open = || {
            let names = driver.version.library_names("nvrtc", |it| format!("nvrtc64_{it}0_0.dll"));
            // SAFETY: these are the names of NVRTC.
            let found = unsafe {
                library::open_first_named(&search::candidates(&names), |library, name| {
                    Self::new(library, driver.version)?.suit(name, gpu)
                })
            };
            found.map(|nvrtc| &*Box::leak(Box::new(nvrtc))).map_err(|reason| {
                format!("no usable NVRTC: {reason}; {}", how_to_install(driver.version, capability))
            })
        };
        BY_CAPABILITY.lock().entry(capability).or_insert_with(open).clone()
    }

    /// # Safety
    /// `library` must be NVRTC.
    unsafe fn new(library: &'static Library, driver: Version) -> Result<Self, String> {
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
            Ok(Self { compiler, cubin, ptx, version, architectures, driver })
        }
    }

    /// Checks that the library, which was opened as `name`, can compile for the driver and `gpu`.
    fn suit(self, name: &Path, gpu: Option<&Gpu>) -> Result<Self, String> {
        let Self { version, driver, .. } = self;
        if driver.toolkits().all(|major| major != version.major) {
            return Err(format!("is version {version}, and the driver {driver}"));
        }
        let Some(gpu) = gpu else { return Ok(self) };
        let target = self.target(gpu)?;
        if !self.load_builtins(name) {
            // It may have its own way to them, which only compiling shows.
            let source = r#"extern "C" __global__ void compnode_main() {}"#;
            let trial = self.compiler.compile(source, &[&target.option()], &self.ptx);
            trial.map_err(|error| format!("cannot compile: {error}").replace('\n', " "))?;
        }
        Ok(self)
    }

    /// NVRTC opens a second library by its bare name when it first compiles. On Windows, and from
    /// some wheels, it does not look in its own folder; but it finds one that is already loaded.
    fn load_builtins(&self, name: &Path) -> bool {
        let Version { major, minor } = self.version;
        let builtins = match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{major}.{minor}"),
        };
        let beside = self.compiler.file.as_deref().unwrap_or(name).with_file_name(builtins);
        // SAFETY: this is the name of a part of NVRTC.
        unsafe { library::open(&beside) }.is_ok()
    }

    fn target(&self, gpu: &Gpu) -> Result<Target, String> {
        let (version, capability) = (self.version, gpu.capability);
        Target::choose(&self.architectures, capability, version <= self.driver).ok_or_else(|| {
            match self.architectures.iter().all(|&oldest| capability < oldest) {
                true => format!("is version {version}, too new for a card of sm_{capability}"),
                false => format!(
                    "is version {version}, which has no cubins for sm_{capability} and whose PTX is \
                     too new for a driver of {}",
                    self.driver
                ),
            }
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

/// How to get an NVRTC that is no newer than the driver, and that still supports the card.
fn how_to_install(driver: Version, capability: Option<u32>) -> String {
    // CUDA 13 dropped the cards before Turing.
    let is_old = capability.is_some_and(|it| it < 75);
    let Version { major, minor } = match is_old {
        true => driver.min(Version { major: 12, minor: 9 }),
        false => driver,
    };
    let wheel = if major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
    let versions = format!(">={major},<{major}.{}", minor + 1);
    format!(
        "run `pip install \"{wheel}{versions}\"` or `conda install -c conda-forge \
         \"cuda-nvrtc{versions}\"` in the active environment, or set CUDA_HOME to a CUDA {major} toolkit"
    )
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
            assert_eq!(Target::choose(&[75, 120, 80, 90], capability, true), expected);
        }
    }

    #[test]
    fn a_compiler_newer_than_the_driver_gives_only_cubins() {
        for (capability, expected) in
            [(87, Some(Target::Cubin(87))), (88, Some(Target::Cubin(80))), (110, None)]
        {
            assert_eq!(Target::choose(&[80, 87, 90], capability, false), expected);
        }
    }
}
