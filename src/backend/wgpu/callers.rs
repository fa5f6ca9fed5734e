//! Bounding the number of threads that call a device.
//!
//! For as long as a device lives, wgpu keeps a stack of error scopes for each thread that has ever
//! used one. A program that starts a thread for each request would grow for ever.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::platform::{HAS_THREADS, Patience, Worker};

/// How many threads may call for themselves.
const MAX_DIRECT: usize = 64;

thread_local!(static IS_PROXY: Cell<bool> = const { Cell::new(false) });

pub(super) struct Callers {
    direct: Mutex<Vec<ThreadId>>,
    /// Makes the calls of all that came later.
    proxy: Worker,
    /// Makes the pipelines. It is not the proxy, which may be what is waiting for it.
    compiler: Worker,
}

impl Callers {
    pub fn new(device: &str) -> Self {
        let proxy = Worker::new(format!("{device}/proxy"), Patience::None);
        let compiler = Worker::deep(format!("{device}/compiler"));
        Self { direct: Mutex::default(), proxy, compiler }
    }

    /// Does `work`, on this thread or on the proxy's.
    pub fn call<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if !HAS_THREADS || IS_PROXY.get() || self.admit(thread::current().id()) {
            return work();
        }
        call_on(&self.proxy, || {
            IS_PROXY.set(true);
            work()
        })
    }

    /// Does `work` on a stack that is deep enough for any kernel.
    pub fn compile<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        self.compiler.start()?;
        Ok(call_on(&self.compiler, work))
    }

    fn admit(&self, thread: ThreadId) -> bool {
        let mut direct = self.direct.lock();
        if direct.len() < MAX_DIRECT && !direct.contains(&thread) {
            direct.push(thread);
        }
        direct.contains(&thread)
    }
}

/// Has `worker` do `work`, or does it here if there is no thread to be had.
fn call_on<T: Send>(worker: &Worker, work: impl FnOnce() -> T + Send) -> T {
    let (mut work, mut outcome) = (Some(work), None);
    let task = || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
    lend(worker, Box::new(task));
    match outcome {
        Some(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
        None => work.expect("it has not been called")(),
    }
}

/// Returns once `task`, which must not panic, has run or has been dropped.
fn lend(worker: &Worker, task: Box<dyn FnOnce() + Send + '_>) {
    // SAFETY: only the lifetime changes, and what it borrows outlives the wait below.
    let task: Box<dyn FnOnce() + Send> = unsafe { std::mem::transmute(task) };
    let (unfinished, end) = mpsc::channel::<()>();
    worker.push(move || {
        task();
        drop(unfinished);
    });
    _ = end.recv();
}

#[cfg(all(test, not(target_family = "wasm")))]
mod tests {
    use super::*;

    #[test]
    fn one_thread_compiles_for_all() {
        let callers = Callers::new("test");
        let compiler = || callers.compile(|| thread::current().id()).unwrap();
        let for_another = thread::scope(|scope| scope.spawn(compiler).join().unwrap());
        assert_eq!(compiler(), for_another);
    }
}
