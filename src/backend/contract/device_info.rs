//! What a device tells about itself.

use crate::base::locator::{DeviceType, Locator};
use crate::kernel::Limits;

/// A device that is present. What its driver does not tell is `None`.
///
/// Blocks and warps are what WebGPU calls workgroups and subgroups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The locator that uses all of it.
    pub locator: Locator,
    /// The name that its driver gives it.
    pub name: String,
    /// What drives it, such as `Vulkan` or `AVX2`.
    pub api: String,
    /// Whether it is a GPU emulated on the CPU.
    pub is_software: bool,
    /// Its total memory in bytes.
    pub memory: Option<u64>,
    /// The number of threads that execute together, where that is the same for every kernel.
    pub warp_size: Option<u32>,
    /// The most blocks in a launch, along each axis.
    pub max_grid: Option<[u32; 3]>,
    /// The most threads in a block, along each axis.
    pub max_block: Option<[u32; 3]>,
    /// The most threads in a block, in all.
    pub max_block_threads: Option<u32>,
    /// Whether it shares one address space with the host.
    pub unified_addressing: Option<bool>,
    /// Names the hardware, whatever its number is in this process: a UUID, or else a PCI address
    /// such as `0000:01:00.0`.
    pub hardware_id: Option<String>,
    /// The other devices from which it can copy directly.
    pub peers: Vec<Locator>,
}

impl DeviceInfo {
    /// `CPU`, or the kind, number and name of an accelerator, as in `GPU-0 Tesla T4`. With unified
    /// addressing, `[UVA]` follows the number.
    pub fn label(&self) -> String {
        let device_type = self.locator.device_type();
        if device_type.is_cpu() {
            return device_type.kind();
        }
        let unified = if self.unified_addressing == Some(true) { "[UVA]" } else { "" };
        format!("{}-{}{unified} {}", device_type.kind(), self.locator.device(), self.name)
    }

    /// Hardware of which nothing more is known.
    pub(crate) fn new(device_type: DeviceType, index: usize, name: String, api: String) -> Self {
        Self {
            locator: Locator::new(device_type, index as i32, 0).expect("the index is not negative"),
            name,
            api,
            is_software: false,
            memory: None,
            warp_size: None,
            max_grid: None,
            max_block: None,
            max_block_threads: None,
            unified_addressing: None,
            hardware_id: None,
            peers: Vec::new(),
        }
    }

    /// Fills in the grid and block limits.
    #[allow(dead_code, reason = "a build may have no backend with limits")]
    pub(crate) fn with_limits(self, limits: &Limits) -> Self {
        Self {
            max_grid: Some(limits.workgroups),
            max_block: Some(limits.workgroup_size),
            max_block_threads: Some(limits.invocations),
            ..self
        }
    }
}
