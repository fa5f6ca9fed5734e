//! The trait that every backend implements, and the types that it speaks in. The parent module gives
//! the design. Nothing here knows any backend.

pub(crate) mod abort;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(super) mod agreement;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(crate) mod collective;
mod command;
pub(crate) mod device_info;
#[cfg(any(feature = "wgpu", all(feature = "_vendor", not(target_family = "wasm"))))]
pub(super) mod faults;
mod features;
pub(super) mod host;
mod inside;
pub(super) mod memory;
pub(crate) mod node_flags;
mod properties;
mod threads;

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) use abort::AbortSignal;
pub use command::{Batch, Command, Recording};
pub(crate) use command::{Beacon, Completion, Dispatch, Gemm, HostFn, HostTask, Op, TimeSpan};
pub(crate) use device_info::DeviceInfo;
pub(crate) use features::{Features, Profile};
pub(crate) use inside::{StreamId, inside, waiting_stream};
pub use memory::Memory;
pub(crate) use memory::{Region, Storage};
pub(crate) use node_flags::NodeFlags;
pub(crate) use properties::Executes;
pub use properties::Properties;
pub(crate) use threads::Threads;

use crate::base::error::{Result, unsupported};
use crate::base::locator::Locator;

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
        Ok(Memory(Storage::Host(host::allocate(bytes)?)))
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

/// What a backend over a vendor's library gives the registry.
pub(crate) struct Entry {
    pub discover: fn() -> Result<Vec<DeviceInfo>, String>,
    pub open: fn(Locator) -> Result<Arc<dyn CompNodeBackend>>,
    pub current: fn() -> Result<Option<usize>>,
    pub enable_fast_flags: fn(Range<usize>) -> Result<()>,
}

pub(crate) mod sealed {
    #[expect(unnameable_types, reason = "that is what seals it")]
    pub trait Sealed {}
}
