//! The CPU backend: host tasks run inline, on a worker, or on a worker and its pool.

mod dispatch;
#[cfg(target_family = "wasm")]
mod paced;
mod recording;

use std::sync::Arc;

use recording::{Runner, TaskList};

pub(crate) use super::Threads;
use super::host::max_allocation;
pub(crate) use super::host::{Args, Inputs, allocate, check_fits};
use super::{
    Batch, Command, CompNodeBackend, DeviceInfo, Executes, Features, Memory, NodeFlags, Op,
    Profile, Properties, Recording, Storage, TimeSpan, inside, sealed,
};
use crate::base::config::settings;
use crate::base::error::{Result, catch_panic, unsupported};
use crate::base::host_memory::HOST_ALIGNMENT;
use crate::base::locator::{DeviceType, Locator};
use crate::kernel::Limits;
use crate::platform::sync::Mutex;
use crate::platform::{self, HAS_THREADS, Patience, Worker};

const MAX_THREADS: usize = 1024;

/// The most that `cpu` takes in JavaScript, where each thread has an engine of its own.
const MOST_WORKERS: usize = 8;

/// Where streams have no threads, the one that stands for all but `cpu:default` and the pools.
pub(crate) fn threadless() -> Locator {
    Locator::new(DeviceType::Cpu, 0, 1023).expect("it is a plain stream")
}

/// The physical locator with a thread for each logical processor that can be used.
pub(crate) fn all_cores() -> Locator {
    if !platform::has_helpers() {
        return threadless();
    }
    let most = if HAS_THREADS { MAX_THREADS } else { MOST_WORKERS };
    let threads = platform::logical_processors().min(most) as i32;
    Locator::new(DeviceType::Multithread, 0, threads).expect("there is at least one processor")
}

pub(super) fn describe() -> DeviceInfo {
    let name = platform::processor_name().unwrap_or_else(|| "CPU".into());
    DeviceInfo {
        locator: all_cores(),
        memory: platform::system_memory().map(|(total, _)| total),
        ..DeviceInfo::new(DeviceType::Cpu, 0, name, crate::platform::simd::instruction_set().into())
    }
}

/// Executes `commands` now, on this thread alone. Their memory must not be in use elsewhere.
pub(crate) fn execute_here(commands: Vec<Op>) -> Result<()> {
    catch_panic(|| {
        TaskList::execute(commands, Runner { threads: &Threads::single(), abort: None })
    })?
}

/// Those of an inline node, which is what [`execute_here`] amounts to.
pub(crate) fn properties() -> Properties {
    Properties {
        flags: NodeFlags::CAN_RECORD
            | NodeFlags::RECORD_NEEDS_ALLOCATION
            | NodeFlags::SYNC_BEFORE_DROPPING_EVENTS,
        executes: Executes::HostTasks,
        features: Features::NONE,
        profile: Profile::default(),
        width: 1,
        domain: 0,
        alignment: HOST_ALIGNMENT,
        tail_padding: 0,
        divisible: true,
        max_allocation: max_allocation(),
        max_binding: max_allocation(),
        limits: Limits::WIDEST,
        inline: true,
        threads: 1,
    }
}

pub(super) struct CpuBackend {
    properties: Properties,
    worker: Option<Worker>,
    executor: Arc<Executor>,
}

impl CpuBackend {
    pub fn new(locator: Locator) -> Result<Self> {
        let count = match locator.device_type() {
            DeviceType::Multithread => locator.stream() as usize,
            _ => 1,
        };
        if count > MAX_THREADS {
            return Err(unsupported!("{locator} has too many threads; the limit is {MAX_THREADS}"));
        }
        let inline = locator.is_inline() || !HAS_THREADS;
        let executor = Arc::new(Executor { locator, count, threads: Mutex::new(None) });
        // A Web Worker takes long to start, and may need the event loop to.
        #[cfg(target_family = "wasm")]
        {
            executor.threads()?;
            executor.is_paced().then(platform::Leader::get);
        }
        Ok(Self {
            properties: Properties { inline, threads: count, ..properties() },
            worker: (!inline)
                .then(|| Worker::new(locator.to_string(), Patience::of_compute_threads())),
            executor,
        })
    }
}

impl sealed::Sealed for CpuBackend {}

impl CompNodeBackend for CpuBackend {
    fn properties(&self) -> &Properties {
        &self.properties
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        Ok(Memory(Storage::Host(allocate(bytes)?)))
    }

    fn memory_status(&self) -> Option<(u64, u64)> {
        platform::system_memory()
    }

    fn record(&self, commands: Vec<Command>) -> Result<Recording> {
        TaskList::new(commands.into_iter().map(|command| command.0)).map(Recording::new)
    }

    fn rebind(&self, recording: &Recording, changes: Vec<(usize, Command)>) -> Result<Recording> {
        TaskList::rebind(recording.downcast()?, changes).map(Recording::new)
    }

    fn submit(&self, batch: Batch) {
        let executor = self.executor.clone();
        match &self.worker {
            Some(worker) => worker.push(move || executor.run(batch)),
            None => executor.run(batch),
        }
    }

    fn shut_down(&self) {
        self.executor.threads.lock().take();
        if let Some(worker) = &self.worker {
            worker.retire();
        }
    }
}

/// The part of the backend that its worker needs.
struct Executor {
    locator: Locator,
    count: usize,
    /// Started by the first batch.
    threads: Mutex<Option<Arc<Threads>>>,
}

impl Executor {
    #[cfg(target_family = "wasm")]
    fn is_paced(&self) -> bool {
        platform::is_page() && !self.locator.is_inline()
    }

    fn run(&self, batch: Batch) {
        #[cfg(target_family = "wasm")]
        if self.is_paced()
            && let Ok(threads) = self.threads()
        {
            return paced::submit(batch, threads);
        }
        let outcome = self.threads().and_then(|threads| {
            let start = platform::now();
            // This drops the commands too, and with them perhaps the last of a user's values.
            let runner = Runner { threads: &threads, abort: batch.abort.as_ref() };
            let execute = || TaskList::execute(batch.commands, runner);
            catch_panic(|| inside(batch.stream, execute))??;
            Ok(TimeSpan { start, end: platform::now() })
        });
        batch.completion.complete(outcome);
    }

    fn threads(&self) -> Result<Arc<Threads>> {
        let mut started = self.threads.lock();
        if let Some(threads) = &*started {
            return Ok(threads.clone());
        }
        let threads = Arc::new(Threads::spawn(self.count, self.locator)?);
        // Only now: threads inherit the affinity of the one that starts them.
        if let Ok(processor) = usize::try_from(self.locator.device())
            && settings().affinity
            && !platform::pin_thread(processor)
        {
            log::warn!("{} cannot be pinned to processor {processor}", self.locator);
        }
        Ok(started.insert(threads).clone())
    }
}
