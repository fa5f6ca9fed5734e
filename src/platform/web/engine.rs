//! What only the JavaScript around the module can do. The npm package provides it; without it, all
//! work is done at once, on the one thread.

use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use web_time::Instant;

use crate::base::error::{Result, unsupported};

/// The services of a JavaScript engine.
pub trait Engine: Sync {
    /// How many threads can compute at once, or `None` if there can be no workers.
    fn processors(&self) -> Option<usize>;

    /// The first thread's `performance.now()`, on any thread.
    fn now(&self) -> Duration;

    /// Starts a worker that shares the memory. It may begin much later, or never.
    fn spawn(&self, main: Box<dyn FnOnce() + Send>);

    /// Calls `work`, and gives the message of its panic if it panics. Nothing is unwound.
    fn contain(&self, work: &mut dyn FnMut()) -> Result<(), String>;

    /// Leaves by an exception, as a panic does.
    fn throw(&self, message: String) -> !;

    /// Whether this is a page's main thread, which must never wait.
    fn is_page(&self) -> bool;

    /// Whether the page has been kept from its user for long. If so, its next task calls
    /// [`resume`](super::resume).
    fn is_overdue(&self) -> bool;

    /// On a worker, has the page call [`resume`](super::resume).
    fn wake_page(&self);

    /// Whether the memory is a shared one.
    fn shares_memory(&self) -> bool;

    /// On any thread, compiles a generated module unless it knows `id`, and calls it with `argument`
    /// unless that is null. `help` is the function pointer that it imports. Says whether it compiled.
    ///
    /// # Safety
    /// The module has all the memory, and must be safe to run.
    unsafe fn run_generated(&self, id: u32, file: &[u8], help: usize, argument: *mut ()) -> bool;
}

static ENGINE: OnceLock<&dyn Engine> = OnceLock::new();

/// To be called before anything else. Later calls do nothing.
pub fn set_engine(engine: &'static dyn Engine) {
    _ = ENGINE.set(engine);
}

pub(super) fn engine() -> Option<&'static dyn Engine> {
    ENGINE.get().copied()
}

/// The time on a monotonic clock.
pub(crate) fn now() -> Duration {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    engine().map_or_else(|| EPOCH.elapsed(), Engine::now)
}

pub(crate) fn is_page() -> bool {
    engine().is_some_and(Engine::is_page)
}

/// Whether a CPU node can have helpers.
pub(crate) fn has_helpers() -> bool {
    engine().and_then(Engine::processors).is_some()
}

pub(crate) fn logical_processors() -> usize {
    engine().and_then(Engine::processors).unwrap_or(1)
}

/// A thread that computes.
pub(crate) struct Helper(Arc<OnceLock<Thread>>);

impl Helper {
    pub fn start(_name: String, main: impl FnOnce() + Send + 'static) -> Result<Self> {
        let engine = engine().ok_or_else(|| unsupported!("there are no threads here"))?;
        let thread = Arc::new(OnceLock::new());
        let own = thread.clone();
        engine.spawn(Box::new(move || {
            _ = own.set(thread::current());
            main();
        }));
        Ok(Self(thread))
    }

    pub fn has_begun(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn unpark(&self) {
        self.0.get().into_iter().for_each(Thread::unpark);
    }
}

/// Calls `work`, and gives the message of its panic if it panics.
pub(crate) fn contain(mut work: impl FnMut()) -> Result<(), String> {
    match engine() {
        Some(engine) => engine.contain(&mut work),
        None => {
            work();
            Ok(())
        }
    }
}

/// Goes on with a panic that [`contain`] has stopped.
pub(crate) fn resume_panic(message: String) -> ! {
    engine().expect("only an engine can contain a panic").throw(message)
}
