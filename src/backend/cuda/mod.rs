//! The CUDA backend, for any driver from CUDA 12.8 on.

// Raw symbols; the libraries and their cards; then an open card.
mod symbols;

mod blas;
mod compiler;
mod runtime;

mod driver;
pub(crate) mod installation;
#[cfg(feature = "dist")]
mod nccl;

use std::sync::Arc;

use compiler::Nvrtc;
#[cfg(feature = "dist")]
pub(crate) use nccl::Nccl;
pub(super) use runtime::Cuda;

use super::vendor::driver::{Card, Driver, Failure, Vendor};
use crate::locator::DeviceType;

impl Vendor for Cuda {
    const DEVICE_TYPE: DeviceType = DeviceType::Cuda;

    /// Without NVRTC they could run nothing, so there are none.
    fn cards() -> Result<Vec<Card>, String> {
        let cuda = Self::get()?;
        let gpus = cuda.gpus()?;
        Nvrtc::get(cuda)?;
        Ok(gpus.iter().map(|gpu| gpu.card.clone()).collect())
    }

    fn open(index: usize) -> Result<Arc<dyn Driver>, Failure> {
        Ok(Arc::new(driver::CudaDriver::open(index)?))
    }

    fn current() -> Result<Option<usize>, Failure> {
        Self::get().map_err(Failure::Other)?.current_gpu()
    }

    fn set_fast_flags(index: usize) -> Result<bool, Failure> {
        Self::get().map_err(Failure::Other)?.spin_and_keep_local_memory(index).map(|()| true)
    }
}
