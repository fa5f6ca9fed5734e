//! The Cambricon backend, for CNRT 6 and 7. It launches only kernels that bring a fat binary.

// Raw symbols; the libraries and their cards; then an open card.
mod symbols;

mod runtime;

mod driver;

use std::sync::Arc;

pub(super) use runtime::Cambricon;

use super::vendor::driver::{Card, Driver, Failure, Vendor};
use crate::base::locator::DeviceType;

impl Vendor for Cambricon {
    const DEVICE_TYPE: DeviceType = DeviceType::Cambricon;

    fn cards() -> Result<Vec<Card>, String> {
        Ok(Self::get()?.cards.clone())
    }

    fn open(index: usize) -> Result<Arc<dyn Driver>, Failure> {
        let runtime = Self::get().map_err(Failure::Other)?;
        Ok(Arc::new(driver::CambriconDriver::open(runtime, index)?))
    }

    fn current() -> Result<Option<usize>, Failure> {
        Self::get().map_err(Failure::Other)?.current_card()
    }
}
