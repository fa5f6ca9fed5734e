//! A fork-join pool that allocates nothing per task.

use std::fmt::Display;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, OnceLock};

use crate::base::error::Result;
use crate::kernel::cpu::Scratch;
use crate::platform::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use crate::platform::sync::{Mutex, MutexGuard, thread};
use crate::platform::{self, Helper, Patience};

/// The threads of one node: the one that calls [`run`](Self::run), and its helpers.
pub(crate) struct Threads {
    shared: Arc<Shared>,
    helpers: Vec<Helper>,
    /// Held for the length of a task.
    turn: Mutex<()>,
    scratch: Box<[Mutex<Scratch>]>,
}

struct Shared {
    /// Counts tasks, so that helpers notice a new one.
    epoch: AtomicUsize,
    /// The task that helpers may join, or null.
    task: AtomicPtr<Task<'static>>,
    /// The helpers that may be looking at `task`.
    joined: AtomicUsize,
    stop: AtomicBool,
    shares: Box<[Share]>,
}

/// How much of one thread's share of the indices has been claimed. On a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicUsize);

struct Task<'a> {
    count: usize,
    work: &'a (dyn Fn(usize, usize) + Sync),
    /// The message of the first panic.
    panic: OnceLock<String>,
}

impl Threads {
    pub fn single() -> Self {
        Self::with_room_for(1)
    }

    pub fn spawn(count: usize, name: impl Display) -> Result<Self> {
        let mut threads = Self::with_room_for(count);
        for index in 0..count - 1 {
            let shared = threads.shared.clone();
            let helper = Helper::start(format!("{name}/{index}"), move || shared.help(index))?;
            threads.helpers.push(helper);
        }
        Ok(threads)
    }

    fn with_room_for(count: usize) -> Self {
        let shares = (0..count).map(|_| Share::default()).collect();
        let (epoch, task, joined, stop) = Default::default();
        let shared = Arc::new(Shared { epoch, task, joined, stop, shares });
        let scratch = (0..count).map(|_| Mutex::default()).collect();
        Self { shared, helpers: Vec::new(), turn: Mutex::new(()), scratch }
    }

    pub fn count(&self) -> usize {
        self.helpers.len() + 1
    }

    /// One thread's working memory for WGSL kernels.
    pub(in crate::backend) fn scratch(&self, thread: usize) -> MutexGuard<'_, Scratch> {
        self.scratch[thread].lock()
    }

    /// Calls `work(index, thread)` once for each index below `count`, and returns when all calls
    /// have. The caller is the last thread, or thread 0 when it works alone.
    pub fn run(&self, count: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        // Threads that share a task can wait for each other, which a page may not.
        let is_shared = count > 1 && !self.helpers.is_empty() && !platform::is_page();
        let turn = is_shared.then(|| self.turn.try_lock()).flatten();
        let Some(_turn) = turn else { return (0..count).for_each(|index| work(index, 0)) };

        let shared = &*self.shared;
        let task = Task { count, work, panic: OnceLock::new() };
        shared.shares.iter().for_each(|share| share.0.store(0, Relaxed));
        shared.task.store(ptr::from_ref(&task).cast_mut().cast(), SeqCst);
        shared.epoch.fetch_add(1, Release);
        self.helpers.iter().for_each(Helper::unpark);

        shared.take_part(&task, self.helpers.len());

        // A helper that comes later than this finds no task, so a sleeping one delays nobody.
        shared.task.store(ptr::null_mut(), SeqCst);
        Patience::Spins(u64::MAX).spin_until(|| shared.joined.load(SeqCst) == 0);
        if let Some(message) = task.panic.into_inner() {
            platform::resume_panic(message);
        }
    }

    /// As [`run`](Self::run), but on this thread alone unless the work `is_worth_sharing`.
    pub fn run_if(
        &self,
        is_worth_sharing: bool,
        count: usize,
        work: &(dyn Fn(usize, usize) + Sync),
    ) {
        match is_worth_sharing {
            true => self.run(count, work),
            false => (0..count).for_each(|index| work(index, 0)),
        }
    }

    /// Divides `items` among the threads in whole multiples of `unit`, and calls
    /// `work(start, part)` for each part. Little work stays on one thread.
    #[inline]
    pub fn split<T: Send>(
        &self,
        items: &mut [T],
        unit: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        self.split_weighted(items, unit, 1, work);
    }

    /// As [`split`](Self::split), for items that each take `weight` simple operations.
    // In the npm package, `work` is inlined here, and so is compiled for speed. See `simd::run`.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    #[cfg_attr(not(for_size), inline)]
    pub fn split_weighted<T: Send>(
        &self,
        items: &mut [T],
        unit: usize,
        weight: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        /// Roughly the work that pays for handing it to another core.
        const GRAIN: usize = 8192;
        let len = items.len();
        let parts = (len.saturating_mul(weight) / GRAIN).min(4 * self.count());
        if parts < 2 || self.helpers.is_empty() {
            return work(0, items);
        }
        let step = len.div_ceil(parts).next_multiple_of(unit);
        let base = AtomicPtr::new(items.as_mut_ptr());
        self.run(len.div_ceil(step), &|index, _| {
            let start = index * step;
            // SAFETY: each index comes once, their ranges are disjoint and within `items`, and
            // that stays borrowed until `run` returns.
            let part = unsafe {
                std::slice::from_raw_parts_mut(base.load(Relaxed).add(start), step.min(len - start))
            };
            work(start, part);
        });
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        self.shared.epoch.fetch_add(1, Release);
        self.helpers.iter().for_each(Helper::unpark);
    }
}

impl Shared {
    fn help(&self, thread: usize) {
        let patience = Patience::of_compute_threads();
        let mut seen = 0;
        loop {
            while !patience.spin_until(|| self.epoch.load(Relaxed) != seen) {
                thread::park();
            }
            seen = self.epoch.load(Acquire);
            if self.stop.load(Relaxed) {
                return;
            }
            self.joined.fetch_add(1, SeqCst);
            // SAFETY: `run` cannot return or unwind before it has cleared the pointer and then seen
            // `joined` at zero. We raised that before this load, and all four are `SeqCst`, so a
            // task that we see outlives our use of it.
            if let Some(task) = unsafe { self.task.load(SeqCst).as_ref() } {
                self.take_part(task, thread);
            }
            self.joined.fetch_sub(1, SeqCst);
        }
    }

    /// Works until every index has been claimed. It never unwinds.
    fn take_part(&self, task: &Task<'_>, thread: usize) {
        // In WebAssembly, containing a panic is a call through JavaScript: too slow for each index.
        while let Err(message) = platform::contain(|| self.work_through(task, thread)) {
            _ = task.panic.set(message);
        }
    }

    /// Takes this thread's own share, which tends to be the data in its cache, and then what is left
    /// of the others'.
    fn work_through(&self, task: &Task<'_>, thread: usize) {
        let threads = self.shares.len();
        let size = task.count.div_ceil(threads);
        for owner in (thread..threads).chain(0..thread) {
            let start = owner * size;
            let len = size.min(task.count.saturating_sub(start));
            while let claimed = self.shares[owner].0.fetch_add(1, Relaxed)
                && claimed < len
            {
                (task.work)(start + claimed, thread);
            }
        }
    }
}
