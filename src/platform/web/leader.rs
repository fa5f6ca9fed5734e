//! The worker that computes in the place of a page's main thread, with a node's helpers.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::agenda::is_urgent;
use super::engine::{Helper, engine, has_helpers, now};
use crate::platform::Patience;

/// How long the page waits for a job before it leaves it. Being woken by a message takes about as long.
const MOMENT: Patience = Patience::Time(Duration::from_micros(200));

/// After a job of this length, the next is expected to be long too. Then neither the page nor the leader
/// spins for the other, which would take a core from a thread that has work.
const LONG: Duration = Duration::from_millis(1);

pub(crate) struct Leader {
    thread: Helper,
    desk: Arc<Desk>,
}

#[derive(Default)]
struct Desk {
    /// Never contended: the page fills it while `is_busy` is clear, and the leader empties it while that is set.
    job: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    is_busy: AtomicBool,
    /// Whether the page has stopped waiting, and needs a message.
    is_left: AtomicBool,
    /// Whether the latest job was [`LONG`].
    was_long: AtomicBool,
}

impl Leader {
    /// The leader, if there can be one and it has begun. The first call starts it.
    pub fn get() -> Option<&'static Self> {
        static LEADER: OnceLock<Option<Leader>> = OnceLock::new();
        let start = || {
            let desk = Arc::<Desk>::default();
            let own = desk.clone();
            let thread = Helper::start("leader".into(), move || own.serve()).ok()?;
            Some(Self { thread, desk })
        };
        let leader = LEADER.get_or_init(|| has_helpers().then(start).flatten());
        leader.as_ref().filter(|it| it.thread.has_begun())
    }

    /// Whether [`run`](Self::run) will return to the page at once, so that the page needs no other pause.
    pub fn expects_long_job(&self) -> bool {
        self.desk.was_long.load(SeqCst)
    }

    /// Has the leader call `job`, which must not panic. Only a task of the agenda may await this.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let desk = &*self.desk;
        let (sender, result) = futures_channel::oneshot::channel();
        *desk.job.lock() = Some(Box::new(move || _ = sender.send(job())));
        let moment = if self.expects_long_job() { Patience::None } else { MOMENT };
        desk.is_left.store(false, SeqCst);
        desk.is_busy.store(true, SeqCst);
        self.thread.unpark();

        let is_done = || !desk.is_busy.load(SeqCst);
        desk.is_left.store(!moment.spin_until(is_done), SeqCst);
        poll_fn(|_| {
            let patience = if is_urgent() { Patience::Spins(u64::MAX) } else { Patience::None };
            if patience.spin_until(is_done) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        result.await.expect("the job has been called")
    }
}

impl Desk {
    fn serve(&self) {
        let mut patience = Patience::None;
        loop {
            while !patience.spin_until(|| self.is_busy.load(SeqCst)) {
                thread::park();
            }
            let (job, start) = (self.job.lock().take(), now());
            job.into_iter().for_each(|job| job());
            let was_long = now() - start >= LONG;
            patience = if was_long { Patience::None } else { Patience::of_compute_threads() };
            self.was_long.store(was_long, SeqCst);
            self.is_busy.store(false, SeqCst);
            if let Some(engine) = engine().filter(|_| self.is_left.load(SeqCst)) {
                engine.wake_page();
            }
        }
    }
}
