//! The CUDA backend, for any driver from CUDA 12.0 on.

// What calls no library; the libraries and their cards; then an open card.
mod presence;
mod search;
mod symbols;

mod blas;
mod blas_lt;
mod compiler;
mod runtime;

mod driver;
mod graph;
pub(crate) mod installation;
#[cfg(feature = "dist")]
mod nccl;

use std::collections::BTreeMap;
use std::sync::{Arc, Once};

use compiler::Nvrtc;
#[cfg(feature = "dist")]
pub(crate) use nccl::Nccl;
pub(super) use runtime::Cuda;
use runtime::Gpu;

use super::vendor::driver::{Card, Driver, Failure, Vendor};
use crate::base::error::listed;
use crate::base::locator::DeviceType;

impl Vendor for Cuda {
    const DEVICE_TYPE: DeviceType = DeviceType::Cuda;

    /// Without NVRTC they could run nothing, so there are none. If only some cards lack one that
    /// suits them, those are listed and fail to open, so that all keep the numbers that CUDA gives.
    fn cards() -> Result<Vec<Card>, String> {
        let cuda = Self::get()?;
        let gpus = cuda.gpus()?;
        static WARNED: Once = Once::new();
        WARNED.call_once(|| warn_of_cards_without_nvrtc(cuda, gpus));
        Nvrtc::first(cuda)?;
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

/// Gives each reason once, with all the cards that it holds for.
fn warn_of_cards_without_nvrtc(cuda: &Cuda, gpus: &[Gpu]) {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (index, gpu) in gpus.iter().enumerate() {
        if let Err(reason) = Nvrtc::for_card(cuda, gpu) {
            by_reason.entry(reason).or_default().push(format!("gpu{index} ({})", gpu.card.name));
        }
    }
    by_reason.iter().for_each(|(reason, cards)| presence::warn(&listed(cards), reason));
}
