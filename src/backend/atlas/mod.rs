//! The Atlas backend, for Ascend NPUs through AscendCL. It launches only kernels that bring an
//! object file.

// Raw symbols; the library and its errors; a card's context; the list of cards; an open card.
mod symbols;

mod runtime;

mod context;

mod cards;
mod driver;

use std::sync::Arc;

pub(super) use runtime::Atlas;

use super::vendor::driver::{Card, Driver, Failure, Vendor};
use crate::base::locator::DeviceType;

impl Vendor for Atlas {
    const DEVICE_TYPE: DeviceType = DeviceType::Atlas;

    fn cards() -> Result<Vec<Card>, String> {
        cards::all()
    }

    fn open(index: usize) -> Result<Arc<dyn Driver>, Failure> {
        let runtime = Self::get().map_err(Failure::Other)?;
        Ok(Arc::new(driver::AtlasDriver::open(runtime, index)?))
    }

    fn current() -> Result<Option<usize>, Failure> {
        cards::current(Self::get().map_err(Failure::Other)?)
    }
}
