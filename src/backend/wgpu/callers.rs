//! Bounding the number of threads that call a device.
//!
//! For as long as a device lives, wgpu keeps a stack of error scopes for each thread that has ever
//! used one. A program that starts a thread for each request would grow for ever.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::platform::{HAS_THREADS, Patience, Worker};

/// How many threads may call for themselves.
const MAX_DIRECT: usize = 64;

thread_local!(static IS_PROXY: Cell<bool> = const { Cell::new(false) });

pub(super) struct Callers {
    direct: Mutex<Vec<ThreadId>>,
    /// Makes the calls of all that came later.
    proxy: Worker,
}

impl Callers {
    pub fn new(device: &str) -> Self {
        let proxy = Worker::new(format!("{device}/proxy"), Patience::None);
        Self { direct: Mutex::default(), proxy }
    }

    /// Does `work`, on this thread or on the proxy's.
    pub fn call<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if !HAS_THREADS || IS_PROXY.get() || self.admit(thread::current().id()) {
            return work();
        }
        let (mut work, mut outcome) = (Some(work), None);
        self.lend_to_proxy(Box::new(|| {
            outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        }));
        match outcome {
            Some(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            // There is no thread to be had.
            None => work.expect("it has not been called")(),
        }
    }

    fn admit(&self, thread: ThreadId) -> bool {
        let mut direct = self.direct.lock();
        if direct.len() < MAX_DIRECT && !direct.contains(&thread) {
            direct.push(thread);
        }
        direct.contains(&thread)
    }

    /// Returns once `task`, which must not panic, has run or has been dropped.
    fn lend_to_proxy(&self, task: Box<dyn FnOnce() + Send + '_>) {
        // SAFETY: only the lifetime changes, and what it borrows outlives the wait below.
        let task: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(task) };
        let (unfinished, end) = mpsc::channel::<()>();
        self.proxy.push(move || {
            IS_PROXY.set(true);
            task();
            drop(unfinished);
        });
        _ = end.recv();
    }
}
