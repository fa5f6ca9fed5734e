//! The blocking twin of everything that waits. A browser cannot block, so it has none of these.

use std::ops::RangeBounds;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::base::config::{SyncLevel, settings};
use crate::{
    Buffer, CompNode, Comparer, Comparison, DeviceList, DeviceTensor, DeviceType, Devices, Event,
    FrozenSequence, HostBuffer, Input, Locator, Outputs, Pending, Resolution, Result, Sequence,
    Tensor, Trace, dlpack, platform,
};

/// Waits as the sync level says.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    // A forked child must not touch a lock; its futures fail on their first poll.
    let level = platform::check_not_forked().map_or(SyncLevel::Spin, |()| settings().sync_level);
    let pause = match level {
        SyncLevel::Sleep => return pollster::block_on(future),
        SyncLevel::Yield => std::thread::yield_now,
        SyncLevel::Spin => std::hint::spin_loop,
    };
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => pause(),
        }
    }
}

/// Blocks on [`devices`](crate::devices).
pub fn devices_blocking() -> Devices {
    block_on(crate::devices())
}

/// Blocks on [`device_count`](crate::device_count).
pub fn device_count_blocking(device_type: DeviceType) -> usize {
    block_on(crate::device_count(device_type))
}

/// Blocks on [`enable_peer_access`](crate::enable_peer_access).
pub fn enable_peer_access_blocking(device_type: DeviceType) -> Result<Vec<(Locator, Locator)>> {
    block_on(crate::enable_peer_access(device_type))
}

/// Blocks on [`resolve`](crate::resolve).
pub fn resolve_blocking(locator: &str) -> Result<Resolution> {
    block_on(crate::resolve(locator))
}

/// Blocks on [`sync_all`](crate::sync_all).
pub fn sync_all_blocking() -> Result<()> {
    block_on(crate::sync_all())
}

/// Blocks on [`finalize`](crate::finalize).
pub fn finalize_blocking() -> Result<()> {
    block_on(crate::finalize())
}

impl DeviceList {
    /// Blocks on [`parse`](Self::parse).
    pub fn parse_blocking(text: &str) -> Result<Self> {
        block_on(Self::parse(text))
    }
}

impl<T> Pending<T> {
    /// Blocks until the result is ready.
    pub fn wait_blocking(self) -> Result<T> {
        block_on(self)
    }
}

impl CompNode {
    /// Blocks on [`load`](Self::load).
    pub fn load_blocking(locator: &str) -> Result<Self> {
        block_on(Self::load(locator))
    }

    /// Blocks on [`load_locator`](Self::load_locator).
    pub fn load_locator_blocking(locator: Locator) -> Result<Self> {
        block_on(Self::load_locator(locator))
    }

    /// Blocks on [`change_stream`](Self::change_stream).
    pub fn change_stream_blocking(&self, stream: i32) -> Result<Self> {
        block_on(self.change_stream(stream))
    }

    /// Blocks on [`sync`](Self::sync).
    pub fn sync_blocking(&self) -> Result<()> {
        block_on(self.sync())
    }

    /// Blocks on [`coalesce_memory`](Self::coalesce_memory).
    pub fn coalesce_memory_blocking(&self) -> Result<usize> {
        block_on(self.coalesce_memory())
    }
}

impl Buffer {
    /// Blocks on [`read`](Self::read).
    pub fn read_blocking(&self, range: impl RangeBounds<usize>) -> Result<HostBuffer> {
        block_on(self.read(range))
    }

    /// Blocks on [`read_into`](Self::read_into).
    pub fn read_into_blocking(&self, offset: usize, host: HostBuffer) -> Result<HostBuffer> {
        block_on(self.read_into(offset, host))
    }

    /// Blocks on [`write_from`](Self::write_from).
    pub fn write_from_blocking(&self, offset: usize, host: HostBuffer) -> Result<HostBuffer> {
        block_on(self.write_from(offset, host))
    }
}

impl DeviceTensor {
    /// Blocks on [`to_host`](Self::to_host).
    pub fn to_host_blocking(&self) -> Result<Tensor> {
        block_on(self.to_host())
    }

    /// Blocks on [`to_dlpack`](Self::to_dlpack).
    pub fn to_dlpack_blocking(&self) -> Result<dlpack::Export> {
        block_on(self.to_dlpack())
    }
}

impl Event {
    /// Blocks on [`host_wait`](Self::host_wait).
    pub fn host_wait_blocking(&self) -> Result<()> {
        block_on(self.host_wait())
    }
}

#[cfg(feature = "onnx")]
impl crate::Model {
    /// Blocks on [`trained`](Self::trained).
    pub fn trained_blocking(&self, sequence: &Sequence) -> Result<Self> {
        block_on(self.trained(sequence))
    }
}

impl Sequence {
    /// Blocks on [`run`](Self::run).
    pub fn run_blocking(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Outputs> {
        block_on(self.run(inputs))
    }

    /// Blocks on [`trace`](Self::trace).
    pub fn trace_blocking(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Trace> {
        block_on(self.trace(inputs))
    }

    /// Blocks on [`wait`](Self::wait).
    pub fn wait_blocking(&self) -> Result<()> {
        block_on(self.wait())
    }

    /// Blocks on [`room`](Self::room).
    pub fn room_blocking(&self) -> Result<()> {
        block_on(self.room())
    }

    /// Blocks on [`recover`](Self::recover).
    pub fn recover_blocking(&mut self) -> Result<()> {
        block_on(self.recover())
    }
}

impl FrozenSequence {
    /// Blocks on [`run`](Self::run).
    pub fn run_blocking(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Outputs> {
        block_on(self.run(inputs))
    }

    /// Blocks on [`wait`](Self::wait).
    pub fn wait_blocking(&self) -> Result<()> {
        block_on(self.wait())
    }

    /// Blocks on [`room`](Self::room).
    pub fn room_blocking(&self) -> Result<()> {
        block_on(self.room())
    }
}

impl CompNode {
    /// Blocks on [`check`](Self::check).
    pub fn check_blocking(&self) -> Result<crate::CheckReport> {
        block_on(self.check())
    }
}

impl Comparer {
    /// Blocks on [`run`](Self::run).
    pub fn run_blocking(
        &self,
        reference: &CompNode,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Comparison> {
        block_on(self.run(reference, inputs))
    }
}
