//! The contract between the runtime and a device, public to read and sealed.
//!
//! No backend can be implemented or called outside this crate, so any release may change this.
//!
//! # Design
//!
//! - **A backend is one stream.** It executes [`Batch`]es in the order given, and says when each
//!   is done. Streams of one device share a memory domain.
//! - **It knows no operators.** They arrive as a handful of [`Command`]s.
//! - **It trusts its caller.** Bounds, pooling, ordering between streams and memory planning are
//!   settled once, above this trait. A batch arrives only when all that it depends on, in other
//!   streams, has finished.
//! - **Nothing waits.** A browser cannot block, so progress is reported, never asked for.
//! - **A failure belongs to its batch.** Later batches run regardless, unless the device is lost.
//!
//! The conformance suite, `tests/suite`, defines what a backend must do.

#[cfg(all(feature = "dist", not(target_family = "wasm")))]
mod agreement;
#[cfg(all(feature = "atlas", not(target_family = "wasm")))]
mod atlas;
#[cfg(all(feature = "cambricon", not(target_family = "wasm")))]
mod cambricon;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(crate) mod collective;
mod command;
pub(crate) mod cpu;
#[cfg_attr(any(not(feature = "cuda"), target_family = "wasm"), path = "cuda/absent.rs")]
pub(crate) mod cuda;
pub(crate) mod device_info;
pub(crate) mod discovery;
#[cfg(any(feature = "wgpu", all(feature = "_vendor", not(target_family = "wasm"))))]
mod faults;
mod features;
pub(crate) mod fork_policy;
mod inside;
mod memory;
pub(crate) mod node_flags;
#[cfg(all(feature = "rocm", not(target_family = "wasm")))]
mod rocm;
#[cfg(all(feature = "_vendor", not(target_family = "wasm")))]
mod vendor;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

use std::any::Any;
use std::ffi::c_void;
use std::ptr::NonNull;

pub use command::{Batch, Command, Recording};
pub(crate) use command::{Completion, Dispatch, Gemm, HostFn, HostTask, Op, TimeSpan};
pub(crate) use device_info::DeviceInfo;
pub(crate) use discovery::{discover, open};
pub(crate) use features::Features;
pub(crate) use inside::{StreamId, inside, waiting_stream};
pub use memory::Memory;
pub(crate) use memory::{Region, Storage};
pub(crate) use node_flags::NodeFlags;

use crate::base::error::{Error, Result, unsupported};
use crate::base::locator::DeviceType;
use crate::kernel::Limits;

/// One ordered queue of work on one device.
pub trait CompNodeBackend: sealed::Sealed + Any + Send + Sync {
    /// What the device is and what it can do.
    fn properties(&self) -> &Properties;

    /// Fails once the device is lost.
    fn check_alive(&self) -> Result<()> {
        Ok(())
    }

    /// Asked before work is queued. Unlike the loss of the device, a failure here may pass.
    fn admit_work(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the device current on the calling thread, for drivers that have such a notion.
    fn activate(&self) -> Result<()> {
        self.check_alive()
    }

    /// Takes memory from the driver. It is usable at once, and is returned when the last command
    /// that names it has been executed.
    fn allocate(&self, bytes: usize) -> Result<Memory>;

    /// Zeroed host memory that the device copies to and from as fast as it can.
    fn allocate_host(&self, bytes: usize) -> Result<Memory> {
        Ok(Memory(Storage::Host(cpu::allocate(bytes)?)))
    }

    /// The device's total and free memory in bytes, if the driver tells.
    fn memory_status(&self) -> Option<(u64, u64)>;

    /// The bytes that the device's pool is to take when it is made.
    fn initial_reserve(&self) -> Result<usize> {
        Ok(0)
    }

    /// Whether a copy's source may be the memory of `peer`, which is on another device.
    fn can_copy_from(&self, _peer: &dyn CompNodeBackend) -> bool {
        false
    }

    /// The device's one handle to its vendor's BLAS, for the user's own calls.
    fn blas_handle(&self) -> Result<NonNull<c_void>> {
        Err(unsupported!("this device has no BLAS"))
    }

    /// Does ahead of time whatever makes `commands` cheap to replay. Nothing is executed.
    fn record(&self, commands: Vec<Command>) -> Result<Recording>;

    /// Gives a recording like `recording`, with the commands at some indices replaced. This is how
    /// one plan serves many sizes, so it must cost far less than recording again.
    ///
    /// `recording` comes straight from [`record`](Self::record), and the indices, which ascend, are
    /// into the list given there. It stays valid and unchanged, as do its earlier rebindings. They
    /// may be queued in any order, and several may be in flight at once, even in one batch.
    ///
    /// A replacement is the same kind of command as the original, with the same shader, and each of
    /// its regions starts where the original's does. All else may differ: parameters, workgroup
    /// counts, the fault site, a GEMM's shape, a host task's function, and the regions' lengths,
    /// except that a region does not become empty.
    fn rebind(&self, recording: &Recording, changes: Vec<(usize, Command)>) -> Result<Recording>;

    /// Queues `batch` behind all earlier ones. Batches complete in order, each exactly once, and
    /// possibly before this returns. Calls on one backend never overlap.
    fn submit(&self, batch: Batch);

    /// Gives up the threads that serve this stream, once its work is done.
    fn shut_down(&self) {}
}

/// Waits until the drivers have been given back all that has been dropped.
pub(crate) fn finish_releasing() {
    #[cfg(all(feature = "_vendor", not(target_family = "wasm")))]
    vendor::disposal::finish();
}

pub(crate) mod sealed {
    #[expect(unnameable_types, reason = "that is what seals it")]
    pub trait Sealed {}
}

/// The fixed facts about a backend's device.
#[derive(Clone)]
pub struct Properties {
    pub(crate) flags: NodeFlags,
    pub(crate) executes: Executes,
    pub(crate) features: Features,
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
    const WIDTH_OF_A_CARD: usize = 96;
    /// A memory domain that no other device has, or ever had. The host's is 0.
    #[cfg(any(feature = "wgpu", all(feature = "_vendor", not(target_family = "wasm"))))]
    fn new_domain() -> u64 {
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
