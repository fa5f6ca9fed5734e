//! hipRTC, which compiles HIP C++ while the program runs.

use std::sync::OnceLock;

use super::runtime::{Rocm, Version};
use crate::backend::vendor::compiler::{Compiler, Output};
use crate::backend::vendor::library::{self, Library};
use crate::base::error::Result;
use crate::kernel::cpp;

pub(super) const DIALECT: cpp::Dialect = cpp::Dialect {
    prelude: include_str!("hip.hpp"),
    subgroups: include_str!("wavefronts.hpp"),
    without_contraction: "-ffp-contract=off",
    most_static_shared: u32::MAX,
};

pub(super) struct Hiprtc {
    compiler: Compiler,
    code: Output,
    /// It calls itself 9.0 in every release, so this is the runtime's.
    version: Version,
}

impl Hiprtc {
    /// The one of the runtime's own release.
    pub fn get(rocm: &Rocm) -> Result<&'static Self, String> {
        static HIPRTC: OnceLock<Result<Hiprtc, String>> = OnceLock::new();
        let open = || {
            let Version { major, minor, .. } = rocm.version;
            let name = match cfg!(windows) {
                true => format!("hiprtc{major:02}{minor:02}.dll"),
                false => format!("libhiprtc.so.{major}"),
            };
            // SAFETY: this is the name of hipRTC.
            unsafe { library::open_first(&[name], |library| Self::new(library, rocm.version)) }
                .map_err(|reason| format!("no usable hipRTC: {reason}"))
        };
        HIPRTC.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// # Safety
    /// `library` must be hipRTC.
    unsafe fn new(library: &'static Library, version: Version) -> Result<Self, String> {
        // SAFETY: the caller's contract is the same.
        unsafe {
            let compiler = Compiler::resolve(library, "hiprtc")?;
            Ok(Self { compiler, code: Output::resolve(library, "hiprtcGetCode")?, version })
        }
    }

    /// A code object of `source` for `target`, from the cache on disk if it is there.
    pub fn image(&self, source: &str, options: &[&str], target: &str) -> Result<Vec<u8>> {
        let architecture = format!("--offload-arch={target}");
        let options = [cpp::OPTIONS, options, &[&architecture]].concat();
        let release = format!("hipRTC {}.{}", self.version, self.version.patch);
        self.compiler.cached(&release, source, &options, &self.code)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::backend::vendor::kernel_cache;
    use crate::base::error::Error;

    /// `scripts/check-rocm` supplies the libraries, and the kernels of a simulated run.
    #[test]
    #[ignore = "needs AMD's own libraries"]
    fn amds_compiler_takes_every_kernel() {
        let hiprtc = Hiprtc::get(Rocm::get().unwrap()).unwrap();
        let kept = kernel_cache::keys_in(&std::env::var_os("COMPNODE_TEST_KERNELS").unwrap());
        let ours = kept.into_iter().filter(|key| key[0].starts_with("hipRTC"));
        let sources = BTreeSet::from_iter(ours.map(|mut key| key.swap_remove(1)));
        assert!(!sources.is_empty());
        // With the processors' numbers in an ELF header's flags.
        std::thread::scope(|scope| {
            for (target, machine) in [("gfx90a:sramecc+:xnack-", 0x3f), ("gfx1100", 0x41)] {
                let sources = &sources;
                scope.spawn(move || {
                    for source in sources {
                        let image = hiprtc.image(source, &[DIALECT.without_contraction], target);
                        let image = image.unwrap_or_else(|error| panic!("{source}\n{error}"));
                        assert_eq!((&image[..4], image[48]), (&b"\x7fELF"[..], machine));
                    }
                    println!("{} kernels compile for {target}", sources.len());
                });
            }
        });
        let refusal = hiprtc.image("misspelt x;", &[], "gfx1100");
        assert!(matches!(&refusal, Err(Error::Invalid(it)) if it.contains("misspelt")));
    }
}
