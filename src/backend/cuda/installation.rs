//! What is installed: the facts behind the public queries.

use std::path::PathBuf;

use super::compiler::Nvrtc;
use super::runtime::Cuda;
use crate::backend::vendor::library;
use crate::base::error::{Error, Result, unsupported};
use crate::platform;

pub(crate) const IS_BUILT: bool = true;

pub(crate) fn has_context() -> bool {
    driver().is_ok_and(Cuda::has_context)
}

/// Each card's compute capability.
pub(crate) fn capabilities() -> Result<Vec<u32>> {
    platform::check_not_forked()?;
    let gpus = Cuda::get().and_then(Cuda::gpus).unwrap_or_default();
    Ok(gpus.iter().map(|gpu| gpu.capability).collect())
}

pub(crate) fn driver_version() -> Result<u32> {
    Ok(driver()?.version.number())
}

pub(crate) fn toolkit_version() -> Result<u32> {
    Ok(nvrtc()?.version.number())
}

/// Where the toolkit's libraries are: by the CUDA runtime, if other code has loaded it, or else by
/// NVRTC.
pub(crate) fn library_folder() -> Result<PathBuf> {
    platform::check_not_forked()?;
    let runtime = ["libcudart.so", "libcudart.so.13", "libcudart.so.12"]
        .into_iter()
        .find_map(|name| library::file_if_loaded(name, "cudaRuntimeGetVersion"));
    let file = if runtime.is_some() { runtime } else { nvrtc()?.compiler.file.clone() };
    let folder = file.and_then(|file| Some(file.parent()?.to_owned()));
    folder.ok_or_else(|| unsupported!("cannot tell where CUDA is; set CUDA_BIN_PATH"))
}

fn driver() -> Result<&'static Cuda> {
    platform::check_not_forked()?;
    Cuda::get().map_err(Error::Unsupported)
}

fn nvrtc() -> Result<&'static Nvrtc> {
    Nvrtc::first(driver()?).map_err(Error::Unsupported)
}
