//! What stands in for the questions about CUDA in a build without it.

use crate::base::error::{Error, Result};

const REASON: &str = match cfg!(target_family = "wasm") {
    true => "this build has no CUDA backend",
    false => "this build lacks the `cuda` feature",
};

fn absent<T>() -> Result<T> {
    Err(Error::Unsupported(REASON.into()))
}

pub(crate) mod installation {
    use super::{Result, absent};

    pub(crate) const IS_BUILT: bool = false;

    pub(crate) fn has_context() -> bool {
        false
    }

    pub(crate) fn capabilities() -> Result<Vec<u32>> {
        absent()
    }

    pub(crate) fn driver_version() -> Result<u32> {
        absent()
    }

    pub(crate) fn toolkit_version() -> Result<u32> {
        absent()
    }

    pub(crate) fn library_folder() -> Result<std::path::PathBuf> {
        absent()
    }
}
