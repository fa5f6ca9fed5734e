//! A lazily started thread that runs tasks in order.

use std::collections::VecDeque;
use std::env;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::sync::atomic::{AtomicBool, Ordering};
use super::sync::{Condvar, Mutex, MutexGuard, hint, thread};
use super::{DEEP_STACK, HAS_THREADS, now, unpin_thread};
use crate::base::error::{Error, Result, log_panic};

/// How long an idle thread spins before it sleeps. Waking takes far longer than a small operator.
#[derive(Clone, Copy)]
pub(crate) enum Patience {
    None,
    Time(Duration),
    Spins(u64),
}

impl Patience {
    /// The patience of threads that compute.
    pub fn of_compute_threads() -> Self {
        // A Web Worker cannot offer its core to another thread while it spins.
        if !HAS_THREADS {
            return Self::Time(Duration::from_micros(200));
        }
        static CHOSEN: LazyLock<Patience> = LazyLock::new(|| {
            if env::var_os("MGB_WORKER_NO_SLEEP").is_some() {
                return Patience::Spins(u64::MAX);
            }
            match env::var("MGB_WORKER_MAX_SPIN").map(|text| text.parse()) {
                Ok(Ok(spins)) => return Patience::Spins(spins),
                Ok(Err(error)) => log::warn!("ignoring MGB_WORKER_MAX_SPIN: {error}"),
                Err(_) => {}
            }
            Patience::Time(Duration::from_millis(5))
        });
        *CHOSEN
    }

    /// Spins until `ready` or out of patience, and says which.
    pub fn spin_until(self, ready: impl Fn() -> bool) -> bool {
        const SPINS_PER_YIELD: u64 = 128;
        let (spins, deadline) = match self {
            Self::None => (0, None),
            Self::Time(time) => (u64::MAX, Some(now() + time)),
            Self::Spins(spins) => (spins, None),
        };
        for spin in 1..=spins {
            if ready() {
                return true;
            }
            hint::spin_loop();
            if spin % SPINS_PER_YIELD == 0 {
                if deadline.is_some_and(|deadline| now() > deadline) {
                    break;
                }
                // The thread that we wait for may need this very core.
                thread::yield_now();
            }
        }
        ready()
    }
}

type Task = Box<dyn FnOnce() + Send>;

/// The tasks that are queued or running, on all workers.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

#[cfg(not(target_family = "wasm"))]
pub(super) fn are_all_idle() -> bool {
    UNFINISHED.load(Ordering::Acquire) == 0
}

/// A queue of tasks and the thread that serves it. Without threads, tasks run as they are pushed.
pub(crate) struct Worker(Arc<Shared>);

struct Shared {
    name: String,
    patience: Patience,
    is_deep: bool,
    state: Mutex<State>,
    changed: Condvar,
    /// Set with every change of `state`, so that the thread can spin without the lock.
    attention: AtomicBool,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    running: bool,
    retiring: bool,
}

impl Worker {
    pub fn new(name: String, patience: Patience) -> Self {
        Self::of(name, patience, false)
    }

    /// One with a stack as deep as [`with_deep_stack`](super::with_deep_stack) gives.
    #[cfg(feature = "wgpu")]
    pub fn deep(name: String) -> Self {
        Self::of(name, Patience::None, true)
    }

    fn of(name: String, patience: Patience, is_deep: bool) -> Self {
        let (state, changed, attention) = Default::default();
        Self(Arc::new(Shared { name, patience, is_deep, state, changed, attention }))
    }

    /// Starts the thread now, for a caller whose next task must not be dropped.
    pub fn start(&self) -> Result<()> {
        if HAS_THREADS { self.running().map(drop) } else { Ok(()) }
    }

    /// Queues `task`. If no thread can be started, the task is dropped without running.
    pub fn push(&self, task: impl FnOnce() + Send + 'static) {
        if !HAS_THREADS {
            return task();
        }
        match self.running() {
            Ok(mut state) => {
                UNFINISHED.fetch_add(1, Ordering::Relaxed);
                state.tasks.push_back(Box::new(task));
            }
            Err(error) => return log::error!("{error}"),
        }
        self.0.alert();
    }

    fn running(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.0.state.lock();
        if !state.running {
            let (shared, name) = (self.0.clone(), &self.0.name);
            let thread = thread::Builder::new().name(name.clone());
            let thread = if shared.is_deep { thread.stack_size(DEEP_STACK) } else { thread };
            thread.spawn(move || shared.serve()).map_err(|error| {
                Error::Execution(format!("cannot start the thread {name}: {error}"))
            })?;
            (state.running, state.retiring) = (true, false);
        }
        Ok(state)
    }

    /// Lets the thread end once it runs out of tasks. A later push starts another.
    pub fn retire(&self) {
        self.0.state.lock().retiring = true;
        self.0.alert();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.retire();
    }
}

impl Shared {
    fn alert(&self) {
        self.attention.store(true, Ordering::Release);
        self.changed.notify_one();
    }

    fn serve(&self) {
        unpin_thread();
        while let Some(task) = self.next() {
            log_panic(&self.name, task);
            UNFINISHED.fetch_sub(1, Ordering::Release);
        }
    }

    fn next(&self) -> Option<Task> {
        let mut patient = true;
        let mut state = self.state.lock();
        loop {
            if let Some(task) = state.tasks.pop_front() {
                return Some(task);
            }
            if state.retiring {
                state.running = false;
                return None;
            }
            if patient {
                self.attention.store(false, Ordering::Relaxed);
                drop(state);
                patient = self.patience.spin_until(|| self.attention.load(Ordering::Acquire));
                state = self.state.lock();
            } else {
                self.changed.wait(&mut state);
            }
        }
    }
}
