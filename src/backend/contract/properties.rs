//! What the layers above need to know of a backend's device.

use super::{Features, NodeFlags, Profile};
use crate::base::error::{Error, Result, unsupported};
use crate::base::locator::DeviceType;
use crate::kernel::Limits;

/// The fixed facts about a backend's device.
#[derive(Clone)]
pub struct Properties {
    pub(crate) flags: NodeFlags,
    pub(crate) executes: Executes,
    pub(crate) features: Features,
    pub(crate) profile: Profile,
    /// About how many workgroups it takes to keep it busy.
    pub(crate) width: usize,
    /// Streams with the same domain can use each other's memory.
    pub(crate) domain: u64,
    /// Of every region that a kernel is given.
    pub(crate) alignment: usize,
    /// The bytes past the end of such a region that a kernel may touch, and so no other may have.
    pub(crate) tail_padding: usize,
    /// Whether one allocation may be both read and written by a command. WebGPU forbids it, so
    /// there an allocation cannot be divided among unrelated buffers.
    pub(crate) divisible: bool,
    pub(crate) max_allocation: usize,
    /// The largest region that a kernel can be given.
    pub(crate) max_binding: usize,
    /// What users' kernels must keep within.
    pub(crate) limits: Limits,
    /// Whether `submit` does the work itself, on the calling thread.
    pub(crate) inline: bool,
    /// How many threads share a host task.
    pub(crate) threads: usize,
}

impl Properties {
    #[allow(dead_code, reason = "a build may have no GPU backend")]
    pub(in crate::backend) const WIDTH_OF_A_CARD: usize = 96;

    /// A memory domain that no other device has, or ever had. The host's is 0.
    #[cfg(any(feature = "wgpu", all(feature = "_vendor", not(target_family = "wasm"))))]
    pub(in crate::backend) fn new_domain() -> u64 {
        use std::sync::atomic::{AtomicU64, Ordering};
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// The room that a region of `bytes` takes, up to where the next may start.
    pub(crate) fn padded(&self, bytes: usize) -> usize {
        (bytes.max(1) + self.tail_padding).next_multiple_of(self.alignment)
    }

    pub(crate) fn check_binding(&self, bytes: usize) -> Result<()> {
        self.check_allocation(bytes)?;
        let limit = self.max_binding;
        if bytes > limit {
            return Err(unsupported!(
                "a tensor of {bytes} bytes exceeds the {limit} that this device can bind"
            ));
        }
        Ok(())
    }

    pub(crate) fn check_allocation(&self, bytes: usize) -> Result<()> {
        if bytes > self.max_allocation {
            let reason =
                format!("the device's largest allocation is {} bytes", self.max_allocation);
            return Err(Error::out_of_memory(bytes, reason));
        }
        Ok(())
    }
}

/// The form of computation that a backend takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Executes {
    /// Rust functions, on host memory.
    HostTasks,
    /// WGSL kernels.
    Kernels,
    /// Only kernels that come with a binary for this type of device.
    #[allow(dead_code, reason = "only the NPUs' features have such a device")]
    Binaries(DeviceType),
}
