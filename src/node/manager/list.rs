//! Lists of devices as text.

use std::fmt;

use crate::backend::{cpu, discovery};
use crate::base::error::{Result, ensure, invalid, listed};
use crate::base::locator::{self, DeviceType, Locator};
use crate::node::resolve::resolve_locator;

/// Devices in an order, written as in `0:CPU-1 1:GPU-0`.
///
/// Each entry is its position, a kind and a device's number, and single spaces part them. The
/// kinds are `CPU`, `GPU`, `ROCM`, `CAMBRICON`, `ATLAS` and `WGPU`. There is one CPU, so its number
/// is ignored.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DeviceList, Locator};
///
/// for &locator in DeviceList::parse_blocking("0:CPU-1")?.locators() {
///     CompNode::load_locator_blocking(locator)?;
/// }
///
/// let list = DeviceList::from_locators([Locator::parse("cpu0")?, Locator::parse("gpu0")?])?;
/// assert_eq!(list.to_text(), "0:CPU-1 1:GPU-0");
/// assert_eq!(list.to_string(), "-1 0");
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceList(Vec<Locator>);

impl DeviceList {
    /// Reads a list, and checks that each device is present. `GPU-0` leads where `gpu0` does, so
    /// device maps and fallback apply.
    pub async fn parse(text: &str) -> Result<Self> {
        let list = Self::read(text)?;
        for &locator in list.0.iter().filter(|it| !it.device_type().is_cpu()) {
            discovery::check_present(resolve_locator(locator).await?.physical).await?;
        }
        Ok(list)
    }

    /// Reads a list, whatever devices are present.
    pub(crate) fn read(text: &str) -> Result<Self> {
        let entries = text.split(' ').enumerate().filter(|_| !text.is_empty());
        let locators = entries.map(|(position, entry)| read(position, entry));
        let locators = locators.collect::<Result<_, _>>();
        locators.map(Self).map_err(|reason| invalid!("bad device list {text:?}: {reason}"))
    }

    /// The list of the devices that `locators` are on, present or not. Each must name its device,
    /// as a node's [`locator`](crate::CompNode::locator) does and `xpu` and `gpux` do not.
    pub fn from_locators(locators: impl IntoIterator<Item = Locator>) -> Result<Self> {
        let device_of = |locator: Locator| {
            let (device_type, device) = (locator.device_type(), locator.device());
            ensure!(
                device_type.is_cpu() || device_type != DeviceType::Unspecified && device >= 0,
                "{locator} names no particular device; resolve it first"
            );
            Ok(whole_device(device_type, device))
        };
        locators.into_iter().map(device_of).collect::<Result<_>>().map(Self)
    }

    /// A locator for each entry: stream 0 of an accelerator, and all the cores of the CPU.
    pub fn locators(&self) -> &[Locator] {
        &self.0
    }

    /// Each entry's number among the devices of its kind, and -1 for the CPU.
    pub fn ids(&self) -> Vec<i32> {
        self.0.iter().map(|it| if it.device_type().is_cpu() { -1 } else { it.device() }).collect()
    }

    /// The text that [`parse`](Self::parse) reads.
    pub fn to_text(&self) -> String {
        let entries = self.0.iter().zip(self.ids()).enumerate().map(|(position, (locator, id))| {
            format!("{position}:{}-{}", locator.device_type().kind(), id.abs())
        });
        entries.collect::<Vec<_>>().join(" ")
    }
}

/// Prints the [`ids`](Self::ids), as in `-1 0`.
impl fmt::Display for DeviceList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.ids().iter().map(i32::to_string)).join(" "))
    }
}

fn read(position: usize, entry: &str) -> Result<Locator, String> {
    let (kind, device) = entry
        .strip_prefix(&format!("{position}:"))
        .and_then(|rest| rest.split_once('-'))
        .ok_or_else(|| format!("expected an entry like {position}:GPU-0, not {entry:?}"))?;
    let device_type =
        DeviceType::WITH_DEVICES.into_iter().find(|it| it.kind() == kind).ok_or_else(|| {
            let kinds = listed(DeviceType::WITH_DEVICES.map(DeviceType::kind));
            format!("{kind:?} is not a kind of device; the kinds are {kinds}")
        })?;
    Ok(whole_device(device_type, locator::number(device, "device")?))
}

fn whole_device(device_type: DeviceType, device: i32) -> Locator {
    if device_type.is_cpu() {
        return cpu::all_cores();
    }
    Locator::new(device_type, device, 0).expect("the device is not negative")
}
