//! The platform's services under an operating system.

use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex, Once, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::{sync, worker};
use crate::base::error::{Error, Result, panic_message, unsupported};

pub(crate) const HAS_THREADS: bool = true;

/// The time on a monotonic, process-wide clock.
pub(crate) fn now() -> Duration {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed()
}

pub(crate) fn is_page() -> bool {
    false
}

pub(crate) fn has_helpers() -> bool {
    true
}

pub(crate) fn logical_processors() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A thread that computes.
pub(crate) struct Helper(sync::thread::Thread);

impl Helper {
    pub fn start(name: String, main: impl FnOnce() + Send + 'static) -> Result<Self> {
        let refusal = |error| Error::Execution(format!("cannot start a thread: {error}"));
        let handle = sync::thread::Builder::new().name(name).spawn(main).map_err(refusal)?;
        Ok(Self(handle.thread().clone()))
    }

    pub fn unpark(&self) {
        self.0.unpark();
    }
}

/// Calls `work`, and gives the message of its panic if it panics.
pub(crate) fn contain(work: impl FnMut()) -> Result<(), String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(panic_message)
}

/// Goes on with a panic that [`contain`] has stopped.
pub(crate) fn resume_panic(message: String) -> ! {
    panic::resume_unwind(Box::new(message))
}

/// The system's total and available memory in bytes, within a container's limit.
pub(crate) fn system_memory() -> Option<(u64, u64)> {
    let wanted = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(wanted);
    let allowed = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    let total = system.total_memory().min(allowed);
    (total > 0).then(|| (total, system.available_memory().min(total)))
}

pub(crate) fn processor_name() -> Option<String> {
    let wanted = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let name = System::new_with_specifics(wanted).cpus().first()?.brand().trim().to_owned();
    (!name.is_empty()).then_some(name)
}

/// The processors that threads had before any was pinned.
#[cfg(target_os = "linux")]
static UNPINNED: std::sync::OnceLock<Option<libc::cpu_set_t>> = std::sync::OnceLock::new();

/// Frees a new thread from the pinning that it inherits, if a pinned worker happened to start it.
pub(crate) fn unpin_thread() {
    #[cfg(target_os = "linux")]
    if let Some(Some(set)) = UNPINNED.get() {
        // SAFETY: the call is given the set's true size.
        unsafe { libc::sched_setaffinity(0, size_of_val(set), set) };
    }
}

/// Pins the calling thread to a processor, and says whether that worked.
pub(crate) fn pin_thread(processor: usize) -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: a set of processors is plain bits, and the call is given its true size.
    UNPINNED.get_or_init(|| unsafe {
        let mut set = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set) == 0).then_some(set)
    });
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    allowed
        .into_iter()
        .find(|core| core.id == processor)
        .is_some_and(core_affinity::set_for_current)
}

/// Asks that the `len` bytes at `start` be given huge pages when they are first touched. Faulting
/// small ones in is over a third of the time that a model takes to load.
pub(crate) fn prefer_huge_pages(start: *mut u8, len: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skip = start.addr().wrapping_neg() % HUGE_PAGE;
    if len.saturating_sub(skip) >= HUGE_PAGE {
        // Advice for a part of a mapping would split it, and then `realloc` could only copy it.
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes neither the contents nor the validity of any memory.
        unsafe {
            let before = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(start.wrapping_sub(before).cast(), before + len, libc::MADV_HUGEPAGE)
        };
    }
}

/// Runs `handler` at exit, before the destructors of every library loaded so far.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // Shuttle's locks work only within its tests.
    if cfg!(all(test, shuttle)) {
        return;
    }
    // SAFETY: the handler is a plain function, valid for as long as this code is loaded.
    unsafe { libc::atexit(handler) };
}

static EXITING: AtomicBool = AtomicBool::new(false);

/// Whether [`run_at_exit`] has been called.
#[cfg(feature = "atlas")]
pub(crate) fn is_exiting() -> bool {
    EXITING.load(Relaxed)
}

/// Runs a task from an exit handler: on a fresh thread, since this one's thread-locals are gone,
/// and only for a while, so that a callback that never returns cannot keep the process alive.
pub(crate) fn run_at_exit<F: Future>(task: impl FnOnce() -> F + Send + 'static) {
    const GRACE: Duration = Duration::from_secs(10);
    if check_not_forked().is_err() || EXITING.swap(true, Relaxed) {
        return;
    }
    let ended = Arc::new((Mutex::new(false), Condvar::new()));
    let signal = ended.clone();
    let spawned = thread::Builder::new().spawn(move || {
        pollster::block_on(task());
        // A worker that has reported its work may yet drop a device's last handle, and so call a
        // driver that is about to be torn down.
        while !worker::are_all_idle() {
            thread::sleep(Duration::from_millis(1));
        }
        *signal.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        signal.1.notify_one();
    });
    if let (Ok(_), Ok(guard)) = (spawned, ended.0.lock()) {
        drop(ended.1.wait_timeout_while(guard, GRACE, |ended| !*ended));
    }
}

/// Fails in a process forked after the first call. Such a child has the parent's queues and locks
/// but none of the threads that serve them, so anything else would hang.
pub(crate) fn check_not_forked() -> Result<()> {
    static FORKED: AtomicBool = AtomicBool::new(false);
    static WATCH: Once = Once::new();
    if FORKED.load(Relaxed) {
        return Err(unsupported!(
            "compnode cannot be used in a process forked after its first use"
        ));
    }
    WATCH.call_once(|| {
        #[cfg(unix)]
        {
            extern "C" fn in_child() {
                FORKED.store(true, Relaxed);
            }
            // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
    });
    Ok(())
}

/// Runs `work` with a stack that is deep enough for any kernel within the limits.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(super::DEEP_STACK).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::out_of_memory(super::DEEP_STACK, error))?;
        thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

/// Waits for a future, which a thread always can.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> Option<T> {
    Some(pollster::block_on(future))
}

/// Runs futures one after another, on a thread of their own.
pub(crate) struct TaskChain(super::Worker);

impl TaskChain {
    pub fn new(name: String) -> Self {
        Self(super::Worker::new(name, super::Patience::None))
    }

    pub fn push(&mut self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.push(|| pollster::block_on(task));
    }
}

pub(crate) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    items.sort_by_key(key);
}

/// An environment variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The folder for what may be lost and made again.
pub(crate) fn cache_folder() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("COMPNODE_CACHE").or_else(|| {
        let users = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" });
        Some(users.or_else(|| Some(variable("HOME")?.join(".cache")))?.join("compnode"))
    })
}

/// The text of a cache, which is empty if there is none.
pub(crate) fn read_cache(name: &str) -> String {
    let bytes = cache_folder().and_then(|folder| std::fs::read(folder.join(name)).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// Adds to its end, in one write. A cache that cannot be written only costs time later.
pub(crate) fn add_to_cache(name: &str, text: &str) {
    let Some(folder) = cache_folder() else { return };
    let open = || std::fs::OpenOptions::new().create(true).append(true).open(folder.join(name));
    let written =
        std::fs::create_dir_all(&folder).and_then(|()| open()?.write_all(text.as_bytes()));
    if let Err(error) = written {
        log::debug!("{name} cannot be kept in {}: {error}", folder.display());
    }
}
