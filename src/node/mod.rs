//! Compute nodes and what lives on them: buffers, events and callbacks.
//!
//! All work reaches a backend as a [`Job`]: commands, and the buffers that they read and write.
//! From those the job learns which earlier jobs it must follow, its stream holds it back until
//! they are done, and its [`Marker`] tells everyone else how it ended.

mod auto;
mod buffer;
mod device_tensor;
mod event;
mod event_pool;
mod finalize;
mod host_buffer;
mod job;
mod job_group;
mod launch;
mod manager;
mod marker;
mod memory;
mod native_kernels;
mod pending;
mod pool;
mod prefix;
mod promise;
mod registry;
mod resolve;
#[cfg(all(test, shuttle))]
#[path = "../../tests/unit/schedules.rs"]
mod schedules;
mod stream;
mod uploads;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
mod wgpu_adoption;
#[cfg(feature = "wgpu-31")]
mod wgpu_interop;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

pub use buffer::Buffer;
pub(crate) use buffer::WeakBuffer;
pub use device_tensor::DeviceTensor;
pub use event::{Event, EventFlags};
pub use event_pool::EventPool;
#[cfg(all(any(feature = "plugin", feature = "mpi"), not(target_family = "wasm")))]
pub(crate) use finalize::finalize_before_loaded_libraries;
pub use finalize::{Dependent, add_dependent, finalize};
pub use host_buffer::HostBuffer;
pub(crate) use job::Job;
#[cfg(all(test, feature = "wgpu", target_os = "linux"))]
pub(crate) use job::copies::COPIED;
pub(crate) use job_group::JobGroup;
pub use launch::Argument;
pub(crate) use launch::kernel_command;
pub use manager::{
    DeviceList, LaunchGeometry, LaunchPlanner, current_device, enable_fast_flags,
    enable_peer_access,
};
pub(crate) use marker::{ErrorSlot, Marker};
pub use memory::{MemoryAction, MemoryEvent, MemorySide};
pub use pending::Pending;
pub use pool::{MemoryStatus, Prealloc};
pub(crate) use prefix::{Prefix, Runs};
pub use registry::{loaded_nodes, sync_all};
pub use resolve::{Resolution, device_count, resolve};
use stream::Stream;

use crate::backend::cpu::{self, Args, Threads};
use crate::backend::{CompNodeBackend, Executes, HostTask, NodeFlags, Op, Properties, inside};
use crate::base::error::{Result, catch_panic, ensure, unsupported};
use crate::base::locator::{DeviceType, Locator};
use crate::platform::sync::{Barrier, Mutex};

/// One ordered, asynchronous queue of work on one device. Clones are the same node.
///
/// Queueing never waits. A failure of queued work is kept, and is returned once: by the next
/// [`sync`](Self::sync), copy, host allocation or event creation, or by an event that it reaches.
///
/// ```ignore-wasm32
/// use compnode::CompNode;
///
/// let node = CompNode::load_blocking("cpu0")?;
/// let buffer = node.alloc(4)?;
/// buffer.write(1, &[7, 8])?;
/// assert_eq!(*buffer.read_blocking(..)?, [0, 7, 8, 0]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct CompNode(Arc<Inner>);

struct Inner {
    logical: Locator,
    /// Shared by every node with the same physical locator.
    stream: Arc<Stream>,
    hook: Mutex<Option<memory::Hook>>,
}

impl CompNode {
    /// Loads the node that `locator` names. Loading it again gives the same node.
    ///
    /// Beyond the grammar of [`Locator`], this takes any case, surrounding spaces, bare `gpu`,
    /// `cuda`, `wgpu` and `webgpu`, `cuda:1` for `gpu1`, `cpu` for all cores, and `auto` for the
    /// best device that opens. It logs a warning with the reason for each one that does not.
    ///
    /// Other text is [`Error::Invalid`](crate::Error::Invalid). A device that is absent is
    /// [`Error::DeviceNotFound`](crate::Error::DeviceNotFound), which lists those that are present.
    pub async fn load(locator: &str) -> Result<Self> {
        if auto::is_auto(locator) {
            return auto::load().await;
        }
        registry::load(resolve(locator).await?).await
    }

    /// As [`load`](Self::load), for a parsed locator.
    pub async fn load_locator(locator: Locator) -> Result<Self> {
        registry::load(resolve::resolve_locator(locator).await?).await
    }

    /// The node `cpu`, which runs what a device has no code for.
    pub(crate) fn host() -> Result<Self> {
        at_once(Self::load_locator(cpu::all_cores()))
    }

    /// The sibling for transfers, of a node whose flags say that it has one.
    pub(crate) fn copy_stream(&self) -> Result<Self> {
        at_once(self.change_stream(Locator::STREAM_COPY))
    }

    /// The node that has these locators now: a new one, if this one's device was lost.
    pub(crate) async fn load_again(&self) -> Result<Self> {
        registry::load(Resolution { logical: self.logical_locator(), physical: self.locator() })
            .await
    }

    /// The locator that the node was asked for by. Nodes that differ in it are unequal, even if
    /// they share a queue.
    pub fn logical_locator(&self) -> Locator {
        self.0.logical
    }

    /// The physical locator: the device and stream that the work really runs on.
    pub fn locator(&self) -> Locator {
        self.stream().locator
    }

    /// What the node's backend can do.
    pub fn flags(&self) -> NodeFlags {
        self.properties().flags
    }

    /// Whether the two nodes share a memory domain: all CPU nodes do, and the streams of one GPU.
    pub fn shares_memory_with(&self, other: &Self) -> bool {
        self.properties().domain == other.properties().domain
    }

    /// Makes the node's device current on the calling thread, for code that calls a driver itself.
    /// The runtime never needs this. For a CPU or wgpu node, it does nothing.
    pub fn activate(&self) -> Result<()> {
        self.check_usable()?;
        self.backend().activate()
    }

    /// The sibling node on another stream of the same device. This is the only way to reach
    /// [`Locator::STREAM_COPY`] and the other special streams.
    pub async fn change_stream(&self, stream: i32) -> Result<Self> {
        let (logical, physical) = (self.logical_locator(), self.locator());
        ensure!(
            ![logical, physical].iter().any(|it| it.device_type() == DeviceType::Multithread),
            "{self} has a thread count, not a stream to change"
        );
        let moved = |from: Locator| Locator::new(from.device_type(), from.device(), stream);
        registry::load(Resolution { logical: moved(logical)?, physical: moved(physical)? }).await
    }

    /// Resolves when all work queued so far is done, with the first failure not yet reported.
    pub fn sync(&self) -> Pending<()> {
        self.pending(self.submit(Job::checkpoint()), ())
    }

    /// Calls `callback` after all earlier work, and holds later work back until it returns.
    /// A panic becomes the node's error. The callback may queue work, but not wait for this node.
    pub fn add_callback(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        self.check_usable()?;
        self.stream().add_callback(Box::new(callback))
    }

    /// Queues a task that calls `task(index, thread)` once for each index below `count`, spread
    /// over a CPU node's threads. With one index or one thread, `thread` is 0.
    pub fn parallel_for(
        &self,
        count: usize,
        task: impl Fn(usize, usize) + Send + Sync + 'static,
    ) -> Result<()> {
        let stream = self.stream().id;
        self.queue_on_threads(move |threads| {
            threads.run(count, &|index, thread| inside(stream, || task(index, thread)));
            Ok(())
        })
    }

    /// Queues a call of `callback(thread)` on each of a CPU node's threads, such as to pin them.
    pub fn for_each_thread(&self, callback: impl Fn(usize) + Send + Sync + 'static) -> Result<()> {
        let stream = self.stream().id;
        self.queue_on_threads(move |threads| {
            let (all_here, failure) = (Barrier::new(threads.count()), Mutex::new(Ok(())));
            threads.run(threads.count(), &|_, thread| {
                // A thread that waits here cannot take a second index.
                all_here.wait();
                let outcome = catch_panic(|| inside(stream, || callback(thread)));
                if outcome.is_err() {
                    *failure.lock() = outcome;
                }
            });
            failure.into_inner()
        })
    }

    fn queue_on_threads(
        &self,
        task: impl Fn(&Threads) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        if self.properties().executes != Executes::HostTasks {
            return Err(unsupported!("{self} has no threads; only CPU nodes run Rust tasks"));
        }
        let run = Arc::new(move |args: &mut Args<'_>| task(args.threads));
        let task = HostTask::without_operands("a parallel task".into(), run);
        self.queue(Job::default().then(Op::Host(task)))
    }

    /// Queues a job whose marker the caller will watch.
    pub(crate) fn submit(&self, job: Job<'_>) -> Result<Marker> {
        self.check_takes_work()?;
        job.enqueue(self.stream())
    }

    fn check_takes_work(&self) -> Result<()> {
        self.check_usable()?;
        self.backend().admit_work()
    }

    /// Queues a job that nobody waits for, so that its failure becomes the node's.
    pub(crate) fn queue(&self, job: Job<'_>) -> Result<()> {
        self.submit(job.reporting_to(&self.stream().unreported)).map(drop)
    }

    /// A future that gives `value` once `marker` has fired.
    pub(crate) fn pending<T>(&self, marker: Result<Marker>, value: T) -> Pending<T> {
        Pending::new(marker.map(|marker| (marker, value, self.stream().unreported.clone())))
    }

    /// Fails after finalize, after the loss of the device, and in a forked child.
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.stream().check_usable()
    }

    /// Returns the node's unreported failure, if it has one.
    fn raise_unreported(&self) -> Result<()> {
        self.check_usable()?;
        self.stream().unreported.raise()
    }

    pub(crate) fn backend(&self) -> &dyn CompNodeBackend {
        &*self.stream().backend
    }

    pub(crate) fn properties(&self) -> &Properties {
        self.backend().properties()
    }

    fn stream(&self) -> &Arc<Stream> {
        &self.0.stream
    }
}

/// Finishes the loading of a node. Only a wgpu adapter takes any waiting.
fn at_once(loading: impl Future<Output = Result<CompNode>>) -> Result<CompNode> {
    match pin!(loading).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(node) => node,
        Poll::Pending => Err(unsupported!("the node cannot be loaded without waiting")),
    }
}

impl PartialEq for CompNode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CompNode {}

impl Hash for CompNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// Prints the physical locator.
impl fmt::Display for CompNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.locator().fmt(f)
    }
}

impl fmt::Debug for CompNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CompNode({} as {})", self.locator(), self.logical_locator())
    }
}
