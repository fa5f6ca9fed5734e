//! A stream: the queue in front of a backend, where work waits for other streams.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};

use super::Job;
use super::job::Tickets;
use super::marker::{ErrorSlot, Marker};
use super::pool::Pool;
use crate::backend::cpu::Args;
use crate::backend::{
    Batch, Beacon, CompNodeBackend, Completion, Executes, HostTask, NodeFlags, Op, StreamId,
    inside, waiting_stream,
};
use crate::base::error::{Error, Result, catch_panic, log_panic};
use crate::base::locator::Locator;
use crate::platform::sync::atomic::AtomicBool;
use crate::platform::sync::thread::{self, ThreadId};
use crate::platform::sync::{Condvar, Mutex, MutexGuard};
use crate::platform::{self, HAS_THREADS, Patience, Worker};

type Callback = Box<dyn FnOnce() + Send>;

pub(super) struct Stream {
    pub id: StreamId,
    pub locator: Locator,
    pub backend: Arc<dyn CompNodeBackend>,
    pub pool: Arc<Pool>,
    /// The first failure of work that nobody was waiting for.
    pub unreported: Arc<ErrorSlot>,
    finalized: AtomicBool,
    queue: Mutex<Queue>,
    drained: Condvar,
    /// Runs what must not borrow another node's thread: a device's callbacks, and an inline node's
    /// work that was held back.
    helper: Worker,
}

#[derive(Default)]
struct Queue {
    held: VecDeque<Work>,
    /// The thread that is passing work to the backend.
    drainer: Option<ThreadId>,
    /// Whether a callback is keeping later work back.
    paused: bool,
}

pub(super) enum Work {
    Batch { after: Vec<Marker>, batch: Batch },
    Callback { after: Vec<Marker>, callback: Callback },
}

impl Stream {
    pub fn new(locator: Locator, backend: Arc<dyn CompNodeBackend>, pool: Arc<Pool>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            locator,
            backend,
            pool,
            unreported: Arc::default(),
            finalized: AtomicBool::new(false),
            queue: Mutex::default(),
            drained: Condvar::default(),
            helper: Worker::new(format!("{locator}/host"), Patience::None),
        }
    }

    pub fn check_usable(&self) -> Result<()> {
        platform::check_not_forked()?;
        self.check_open()?;
        self.backend.check_alive()
    }

    pub fn check_open(&self) -> Result<()> {
        if self.finalized.load(Ordering::Relaxed) {
            return Err(Error::Finalized(format!("{} was finalized; load it again", self.locator)));
        }
        Ok(())
    }

    /// Refuses further work. The marker fires when the work already queued is done, for which a
    /// call of [`drain`](Self::drain) must follow.
    pub fn close(self: &Arc<Self>, tickets: &mut Tickets) -> Marker {
        self.finalized.store(true, Ordering::Relaxed);
        Job::checkpoint().hold(self, tickets)
    }

    pub fn release_threads(&self) {
        self.backend.shut_down();
        self.helper.retire();
    }

    pub fn add_callback(self: &Arc<Self>, callback: Callback) -> Result<()> {
        let mut tickets = Tickets::admit([self])?;
        if let Some(task) = self.place_callback(&[], callback) {
            Job::default().then(task).reporting_to(&self.unreported).hold(self, &mut tickets);
        }
        drop(tickets);
        self.drain();
        Ok(())
    }

    /// Holds a callback that follows `after`, or gives the command that calls it.
    pub fn place_callback(&self, after: &[Marker], callback: Callback) -> Option<Op> {
        if self.backend.properties().executes != Executes::HostTasks {
            self.hold(Work::Callback { after: after.to_vec(), callback });
            return None;
        }
        // A backend that runs host tasks needs no round trip.
        let callback = Mutex::new(Some(callback));
        let run = Arc::new(move |_: &mut Args<'_>| {
            callback.lock().take().into_iter().for_each(|callback| callback());
            Ok(())
        });
        Some(Op::Host(HostTask::without_operands("a callback".into(), run)))
    }

    /// Appends `work`. A call of [`drain`](Self::drain) must follow.
    pub fn hold(&self, work: Work) {
        self.queue.lock().held.push_back(work);
    }

    /// Passes held work to the backend, up to the first that has to wait.
    pub fn drain(self: &Arc<Self>) {
        self.drain_while(|after| !after.iter().any(|it| it.notify(&Waker::from(self.clone()))));
    }

    /// The same, but nothing will wake the stream when it may go on, so a [`drain`](Self::drain)
    /// must still follow. Says whether any work was passed.
    pub fn advance(self: &Arc<Self>) -> bool {
        self.drain_while(|after| after.iter().all(Marker::is_done))
    }

    fn drain_while(self: &Arc<Self>, have_fired: impl Fn(&[Marker]) -> bool) -> bool {
        let this_thread = thread::current().id();
        let mut queue = self.queue.lock();
        while let Some(drainer) = queue.drainer {
            // The drainer will see our work too. Only an inline node has promised to have done
            // it on return; and a callback must not wait, since the drainer may be waiting for it.
            let inline = self.backend.properties().inline;
            if !inline || drainer == this_thread || waiting_stream().is_some() {
                return false;
            }
            self.drained.wait(&mut queue);
        }

        queue.drainer = Some(this_thread);
        let is_ready = |work: &mut Work| match work {
            Work::Batch { after, batch } => {
                self.leave_to_device(after, batch);
                have_fired(after)
            }
            Work::Callback { after, .. } => have_fired(after),
        };
        let mut has_passed_any = false;
        while !queue.paused
            && let Some(work) = queue.held.pop_front_if(is_ready)
        {
            has_passed_any = true;
            let batch = match work {
                Work::Batch { batch, .. } => batch,
                Work::Callback { callback, .. } => {
                    queue.paused = true;
                    self.batch_calling(callback)
                }
            };
            // After a panic, the batch reports its own failure by being dropped.
            MutexGuard::unlocked(&mut queue, || {
                log_panic(self.locator, || self.backend.submit(batch))
            });
        }
        queue.drainer = None;
        self.drained.notify_all();
        has_passed_any
    }

    /// One for a job, if the backend is of a kind that may light it.
    pub fn new_beacon(&self) -> Option<Beacon> {
        let has_own_queue = self.backend.properties().flags.contains(NodeFlags::COPY_STREAM);
        (HAS_THREADS && has_own_queue).then(Beacon::default)
    }

    /// Has the device wait for those of the markers that it can. Collectives must know beforehand
    /// whether those have failed.
    fn leave_to_device(&self, after: &mut Vec<Marker>, batch: &mut Batch) {
        if HAS_THREADS && !after.is_empty() && batch.commands.iter().all(Op::is_recordable) {
            after.retain(|marker| {
                let signal = marker.beacon().and_then(|it| it.seen_from(self.backend.properties()));
                signal.filter(|_| !marker.is_done()).map(|it| batch.follows.push(it)).is_none()
            });
        }
    }

    /// An empty batch whose completion runs `callback` and then lets the stream go on.
    fn batch_calling(self: &Arc<Self>, callback: Callback) -> Batch {
        /// Resumes when dropped, so that the stream goes on even if no thread could be started.
        struct Resume(Arc<Stream>);
        impl Drop for Resume {
            fn drop(&mut self) {
                self.0.queue.lock().paused = false;
                self.0.drain();
            }
        }

        let stream = self.clone();
        let completion = Completion::new(move |reached| {
            let resume = Resume(stream.clone());
            if let Err(error) = stream.helper.start() {
                return stream.unreported.report(&Arc::new(error));
            }
            stream.helper.push(move || {
                let stream = &resume.0;
                // Even a callback that is only dropped runs a user's code.
                let call = || inside(stream.id, move || reached.map(|_| callback()));
                if let Err(error) = catch_panic(call).flatten() {
                    let place = format_args!("on {}: a callback", stream.locator);
                    stream.unreported.report(&Arc::new(error.within(place)));
                }
            });
        });
        Batch::new(self.id, Vec::new(), false, completion)
    }
}

impl Wake for Stream {
    fn wake(self: Arc<Self>) {
        if self.backend.properties().inline && self.helper.start().is_ok() {
            let stream = self.clone();
            self.helper.push(move || stream.drain());
        } else {
            self.drain();
        }
    }
}
