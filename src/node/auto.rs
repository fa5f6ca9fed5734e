//! The locator `auto`, which stands for the best device that opens.

use super::resolve::{ACCELERATORS, counts_as_hardware, resolve_locator, xpu_type};
use super::{CompNode, Resolution, registry};
use crate::backend::{cpu, discover};
use crate::base::config::settings;
use crate::base::error::Result;
use crate::base::locator::{DeviceType, Locator};
use crate::platform;
use crate::platform::sync::Mutex;

/// The physical locators that would not open. They are not tried again, so that `auto` keeps
/// giving the same node and gives each reason only once.
static FAILED: Mutex<Vec<Locator>> = Mutex::new(Vec::new());

pub(super) fn is_auto(locator: &str) -> bool {
    locator.trim().eq_ignore_ascii_case("auto")
}

/// Loads the best device that opens, and logs why each better one did not.
pub(super) async fn load() -> Result<CompNode> {
    let mut choice = resolve().await?;
    loop {
        let error = match registry::load(choice).await {
            Err(error) if !choice.physical.device_type().is_cpu() => error,
            outcome => return outcome,
        };
        let failed = choice.physical;
        if !has_failed(failed) {
            FAILED.lock().push(failed);
        }
        choice = resolve().await?;
        if has_failed(choice.physical) {
            return Err(error);
        }
        log::warn!("`auto` skips {failed} and tries {}: {error}", choice.physical);
    }
}

/// The best device that is not known to fail. If `xpu` has been fixed to a type whose devices
/// all fail, this is the first of them.
pub(super) async fn resolve() -> Result<Resolution> {
    platform::check_not_forked()?;
    if xpu_type().await.is_cpu() {
        return resolve_locator(cpu::all_cores()).await;
    }
    let xpu = Locator::new(DeviceType::Unspecified, Locator::DEVICE_DEFAULT, 0)?;
    let best = resolve_locator(xpu).await?;
    if !has_failed(best.physical) {
        return Ok(best);
    }

    let fixed_type = settings().xpu_type;
    for &device_type in ACCELERATORS {
        if fixed_type.is_some_and(|fixed| fixed != device_type) {
            continue;
        }
        for device in discover(device_type).await.unwrap_or_default() {
            let next = resolve_locator(device.locator).await?;
            if counts_as_hardware(&device) && !has_failed(next.physical) {
                return Ok(next);
            }
        }
    }
    if fixed_type.is_some() { Ok(best) } else { resolve_locator(cpu::all_cores()).await }
}

/// Gives every device another chance.
pub(super) fn forget_failures() {
    FAILED.lock().clear();
}

fn has_failed(physical: Locator) -> bool {
    FAILED.lock().contains(&physical)
}
