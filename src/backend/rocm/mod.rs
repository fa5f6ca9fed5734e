//! The ROCm backend, for ROCm 6 and 7.

// Raw symbols; the libraries and their cards; then an open card.
mod symbols;

mod blas;
mod compiler;
mod runtime;

mod driver;

use std::sync::Arc;

use compiler::Hiprtc;
pub(super) use runtime::Rocm;

use super::vendor::driver::{Card, Driver, Failure, Vendor};
use crate::base::locator::DeviceType;

impl Vendor for Rocm {
    const DEVICE_TYPE: DeviceType = DeviceType::Rocm;

    /// Without hipRTC they could run nothing, so there are none.
    fn cards() -> Result<Vec<Card>, String> {
        let rocm = Self::get()?;
        let gpus = rocm.gpus()?;
        Hiprtc::get(rocm)?;
        Ok(gpus.iter().map(|gpu| gpu.card.clone()).collect())
    }

    fn open(index: usize) -> Result<Arc<dyn Driver>, Failure> {
        Ok(Arc::new(driver::RocmDriver::open(index).map_err(Failure::Other)?))
    }

    fn current() -> Result<Option<usize>, Failure> {
        Self::get().map_err(Failure::Other)?.current_gpu().map(|it| Some(it as usize))
    }

    fn set_fast_flags(index: usize) -> Result<bool, Failure> {
        Self::get().map_err(Failure::Other)?.spin_and_keep_local_memory(index as i32).map(|()| true)
    }
}
