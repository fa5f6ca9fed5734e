//! Questions about CUDA, and what a fork means to it. To compute on a card, load `gpu0`.
//!
//! These exist in every build. Without the `cuda` feature, and in a browser, they give `false` or
//! [`Error::Unsupported`](crate::Error::Unsupported).

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::backend::cuda::installation;
pub use crate::backend::fork_policy::{ForkPolicy, set_fork_policy};
use crate::base::error::Result;

/// Whether this build has the CUDA backend. The machine may still lack a driver or a card.
pub const fn is_built() -> bool {
    installation::IS_BUILT
}

/// Whether a CUDA context is current on the calling thread, as after
/// [`CompNode::activate`](crate::CompNode::activate). No other call leaves one there.
pub fn has_context() -> bool {
    installation::has_context()
}

/// The cards' distinct compute capabilities in rising order, such as `75 100`. Empty without any.
pub fn gencode() -> Result<String> {
    installation::capabilities().map(distinct)
}

/// The version of the toolkit that compiles kernels, which is NVRTC's: 12080 for 12.8.
pub fn version() -> Result<u32> {
    installation::toolkit_version()
}

/// The newest version of CUDA that the driver supports: 13000 for 13.0.
pub fn driver_version() -> Result<u32> {
    installation::driver_version()
}

/// Where to look for CUDA's headers: under `CUDA_BIN_PATH`, or else near the libraries.
pub fn include_paths() -> Result<Vec<PathBuf>> {
    Toolkit::find().map(Toolkit::include_paths)
}

/// Where to look for CUDA's libraries: under `CUDA_BIN_PATH`; or else where the process loaded
/// the CUDA runtime from, if it did; or else where NVRTC is.
pub fn library_paths() -> Result<Vec<PathBuf>> {
    Toolkit::find().map(Toolkit::library_paths)
}

fn distinct(capabilities: Vec<u32>) -> String {
    Vec::from_iter(BTreeSet::from_iter(capabilities).iter().map(u32::to_string)).join(" ")
}

/// The folder by which the toolkit is known.
enum Toolkit {
    Root(PathBuf),
    Libraries(PathBuf),
}

impl Toolkit {
    fn find() -> Result<Self> {
        match std::env::var_os("CUDA_BIN_PATH").filter(|root| is_built() && !root.is_empty()) {
            Some(root) => Ok(Self::Root(root.into())),
            None => installation::library_folder().map(Self::Libraries),
        }
    }

    fn include_paths(self) -> Vec<PathBuf> {
        match self {
            Self::Root(root) => vec![root.clone(), root.join("include")],
            Self::Libraries(at) => vec![at.clone(), at.join("../"), at.join("../include")],
        }
    }

    fn library_paths(self) -> Vec<PathBuf> {
        match self {
            Self::Root(root) => vec![root.clone(), root.join("lib64")],
            Self::Libraries(at) => vec![at],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_are_distinct_and_in_numeric_order() {
        assert_eq!(distinct(vec![100, 75, 61, 75]), "61 75 100");
        assert_eq!(distinct(Vec::new()), "");
    }

    #[test]
    fn paths_follow_from_the_root_or_from_the_libraries() {
        let (root, libraries) = (|| Toolkit::Root("p".into()), || Toolkit::Libraries("d".into()));
        assert_eq!(root().include_paths(), ["p", "p/include"].map(PathBuf::from));
        assert_eq!(root().library_paths(), ["p", "p/lib64"].map(PathBuf::from));
        assert_eq!(libraries().include_paths(), ["d", "d/../", "d/../include"].map(PathBuf::from));
        assert_eq!(libraries().library_paths(), [PathBuf::from("d")]);
    }
}
