//! C plug-ins, compiled by the system's compiler.

mod descriptors;
mod libraries;
mod params;
mod saving;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};

use tempfile::{TempDir, tempdir};

use crate::harness::*;

/// They are in the binary, so that the suite can be moved.
const SOURCES: [(&str, &str); 5] = [
    ("extern_c_opr.h", include_str!("../../../../bindings/c/extern_c_opr.h")),
    ("scale.c", include_str!("../../../../bindings/c/scale.c")),
    ("by_itself.cpp", include_str!("../../../data/plugins/by_itself.cpp")),
    ("layouts.h", include_str!("../../../data/plugins/layouts.h")),
    ("probe.c", include_str!("../../../data/plugins/probe.c")),
];

/// A compiled library. Its loaders are unregistered when this is dropped.
pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Built {
    /// `None` once it has been said that there is no compiler.
    pub fn new(source: &str, flags: &[&str]) -> Option<Self> {
        let folder = tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        SOURCES.iter().for_each(|(name, text)| fs::write(root.join(name), text).unwrap());
        let (compiler, standard) =
            if source.ends_with(".c") { ("cc", "-std=c99") } else { ("c++", "-std=c++11") };
        let mut command = Command::new(compiler);
        command.args([standard, "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]);
        command.args([source, "-o", "libtest.so"]).args(flags).current_dir(&root);
        let missing = |error: &_| leave_out(&format!("{compiler}: {error}"));
        let output = command.output().inspect_err(missing).ok()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Some(Self { path: root.join("libtest.so"), _folder: folder })
    }

    /// Gives the names of its loaders.
    fn load(&self, init: Option<&str>) -> Result<Vec<String>> {
        // SAFETY: the library is ours.
        let loaders = unsafe {
            match init {
                Some(init) => plugin::load_library_with_init(&self.path, init),
                None => plugin::load_library(&self.path),
            }
        };
        Ok(loaders?.into_iter().map(|loader| loader.name).collect())
    }

    fn unregister(&self) {
        let own =
            plugin::loaders().into_iter().filter(|it| it.library.as_ref() == Some(&self.path));
        own.for_each(|loader| assert!(plugin::unregister_loader(&loader.name)));
    }

    fn is_open(&self) -> bool {
        fs::read_to_string("/proc/self/maps").unwrap().contains(self.path.to_str().unwrap())
    }
}

impl Drop for Built {
    fn drop(&mut self) {
        self.unregister();
    }
}

const LAYOUTS: [&str; 3] = ["v23", "short", "long"];

/// As in `probe.c`.
#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    NullDesc,
    WrongSize,
    NoRelease,
    NoHash,
    NoIsSame,
    NoExecute,
    NoInferShape,
    NoOutputs,
    CountlessOutputs,
    OtherInputs,
    NineDims,
    Vast,
    Unaddressable,
    BadDtype,
    NoInferDtype,
}

#[repr(C)]
struct Counts {
    created: AtomicU32,
    released: AtomicU32,
    executed: AtomicU32,
    broken: AtomicU32,
    input_address: AtomicUsize,
}

// SAFETY: zeros are valid atomics.
static COUNTS: Counts = unsafe { std::mem::zeroed() };

/// `probe.c`, loaded.
struct Probe {
    _library: Built,
}

impl Probe {
    fn new() -> Option<Self> {
        let library = Built::new("probe.c", &[])?;
        assert_eq!(library.load(None).unwrap(), ["long", "short", "v23"]);
        let Counts { created, released, executed, broken, .. } = &COUNTS;
        [created, released, executed, broken].iter().for_each(|count| count.store(0, SeqCst));
        Some(Self { _library: library })
    }

    fn blob(&self, fault: Fault, hash: u32, kind: u32) -> Vec<u8> {
        let counts = std::ptr::from_ref(&COUNTS).expose_provenance().to_ne_bytes();
        [&counts, [fault as u32, hash, kind, 0].map(u32::to_ne_bytes).as_flattened()].concat()
    }

    fn apply(&self, name: &str, inputs: &[Var]) -> Result<Vec<Var>> {
        inputs[0].graph().external(name, self.blob(Fault::None, 0, 0), inputs)
    }

    /// Checks, once all that uses them is dropped, that every descriptor was released once.
    async fn finish(self) -> Result<()> {
        finalize().await?;
        assert_eq!(COUNTS.broken.load(SeqCst), 0, "the host broke a promise");
        assert_eq!(COUNTS.released.load(SeqCst), COUNTS.created.load(SeqCst));
        Ok(())
    }
}
