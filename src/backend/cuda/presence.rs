//! Telling the user about a card that cannot be used. A machine without one hears nothing.

use std::path::Path;
use std::{env, fs};

/// How to get a driver, for the end of a reason.
pub(super) const GET_A_DRIVER: &str = "install NVIDIA's driver, version 525 or later, and reboot \
    (in a container, pass the card in, as with `docker run --gpus all`)";

/// The same for a driver that is installed and does not start.
pub(super) const MEND_THE_DRIVER: &str =
    "check the driver with `nvidia-smi`; after an update of the driver, reboot";

/// Adds the `remedy` to the `reason` why no card can be used, and warns of both.
pub(super) fn report(reason: String, remedy: &str) -> String {
    let reason = format!("{reason}; {remedy}");
    warn("NVIDIA's card", &reason);
    reason
}

/// Logs why a card cannot be used, unless the user has hidden all cards on purpose.
pub(super) fn warn(card: &str, reason: &str) {
    let visible = env::var("CUDA_VISIBLE_DEVICES");
    if !visible.is_ok_and(|list| list.is_empty() || list.starts_with('-')) {
        log::warn!("{card} cannot be used through CUDA: {reason}");
    }
}

/// Whether Linux lists one of NVIDIA's GPUs, which it does without any driver.
pub(super) fn is_on_the_bus() -> bool {
    has_gpu(Path::new("/sys/bus/pci/devices"))
}

fn has_gpu(devices: &Path) -> bool {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CONTROLLER: &str = "0x03";
    fs::read_dir(devices).into_iter().flatten().flatten().any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").trim() == NVIDIA && read("class").starts_with(DISPLAY_CONTROLLER)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nvidias_gpus_count() {
        let bus = tempfile::tempdir().unwrap();
        // Intel's GPU, NVIDIA's sound card, and NVIDIA's GPU without a display.
        for (vendor, class, expected) in [
            ("0x8086", "0x030000", false),
            ("0x10de", "0x040300", false),
            ("0x10de", "0x030200", true),
        ] {
            let device = bus.path().join(format!("{vendor}{class}"));
            fs::create_dir(&device).unwrap();
            fs::write(device.join("vendor"), format!("{vendor}\n")).unwrap();
            fs::write(device.join("class"), format!("{class}\n")).unwrap();
            assert_eq!(has_gpu(bus.path()), expected);
        }
    }
}
