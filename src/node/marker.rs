//! Markers: how a job ended, for anyone who wants to know.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use crate::backend::{Beacon, StreamId, TimeSpan, waiting_stream};
use crate::base::error::{Error, Result, ensure, log_panic};
use crate::platform;
use crate::platform::sync::Mutex;

/// One failure. It is shared, so that having reported it once can be recognised.
pub(crate) type Failure = Arc<Error>;

pub(crate) type Outcome = Result<TimeSpan, Failure>;

/// Fires once, when its job ends. A marker that failed stays failed.
#[derive(Clone)]
pub(crate) struct Marker(Arc<Inner>);

struct Inner {
    stream: StreamId,
    /// Markers of one stream fire in the order of their tickets.
    ticket: u64,
    beacon: Option<Beacon>,
    outcome: OnceLock<Outcome>,
    waiters: Mutex<Vec<Waker>>,
}

impl Marker {
    pub(super) fn new(stream: StreamId, ticket: u64, beacon: Option<Beacon>) -> Self {
        Self(Arc::new(Inner {
            stream,
            ticket,
            beacon,
            outcome: OnceLock::new(),
            waiters: Mutex::default(),
        }))
    }

    pub(super) fn stream(&self) -> StreamId {
        self.0.stream
    }

    pub(super) fn beacon(&self) -> Option<&Beacon> {
        self.0.beacon.as_ref()
    }

    /// Whether its job was queued after the other's.
    pub(super) fn is_later_than(&self, other: &Self) -> bool {
        self.0.ticket > other.0.ticket
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.0.outcome.get()
    }

    pub fn is_done(&self) -> bool {
        self.outcome().is_some()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome()?.as_ref().err()
    }

    pub(super) fn fire(&self, outcome: Outcome) {
        _ = self.0.outcome.set(outcome);
        let waiters = std::mem::take(&mut *self.0.waiters.lock());
        // One executor's fault must not leave the other waiters asleep.
        waiters.into_iter().for_each(|waker| log_panic("a waker", || waker.wake()));
    }

    /// Has `waker` woken when the marker fires. Returns false, and never wakes it, if it has.
    pub(super) fn notify(&self, waker: &Waker) -> bool {
        let mut waiters = self.0.waiters.lock();
        let waiting = !self.is_done();
        if waiting && !waiters.iter().any(|known| known.will_wake(waker)) {
            waiters.push(waker.clone());
        }
        waiting
    }

    /// Has `react` told if it fails, before the next job of its stream ends.
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    pub fn on_failure(&self, react: impl Fn(&Error) + Send + Sync + 'static) {
        struct Watcher<F>(Marker, F);
        impl<F: Fn(&Error)> std::task::Wake for Watcher<F> {
            fn wake(self: Arc<Self>) {
                self.0.failure().inspect(|failure| self.1(failure));
            }
        }
        let waker = Waker::from(Arc::new(Watcher(self.clone(), react)));
        if !self.notify(&waker) {
            waker.wake();
        }
    }

    /// Ready once the marker has fired, or with an error if waiting for it could never end.
    pub(super) fn poll(&self, context: &Context<'_>) -> Poll<Result<()>> {
        if self.is_done() {
            return Poll::Ready(Ok(()));
        }
        self.check_can_wait()?;
        if self.notify(context.waker()) { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    pub async fn wait(&self) -> Result<()> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    pub(super) fn check_can_wait(&self) -> Result<()> {
        platform::check_not_forked()?;
        ensure!(
            waiting_stream() != Some(self.stream()),
            "a callback or task cannot wait for its own node, which is waiting for it"
        );
        Ok(())
    }
}

/// The unfinished uses of some memory: at most one marker per stream, the latest.
#[derive(Clone, Default)]
pub(super) struct Fences(Vec<Marker>);

impl Fences {
    pub fn add(&mut self, marker: &Marker) {
        self.0.retain(|fence| !fence.is_done());
        match self.0.iter_mut().find(|fence| fence.stream() == marker.stream()) {
            Some(fence) if marker.is_later_than(fence) => *fence = marker.clone(),
            Some(_) => {}
            None => self.0.push(marker.clone()),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.unfinished().for_each(|marker| self.add(marker));
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Marker> {
        self.0.iter().filter(|fence| !fence.is_done())
    }

    pub fn are_passed(&self) -> bool {
        self.unfinished().next().is_none()
    }
}

/// Keeps the first failure until somebody is told of it, and counts those that come meanwhile.
#[derive(Default)]
pub(crate) struct ErrorSlot(Mutex<Option<Unreported>>);

struct Unreported {
    first: Failure,
    /// Work that follows a failure reports that one again, which does not count.
    latest: Failure,
    later: usize,
}

impl ErrorSlot {
    pub fn report(&self, failure: &Failure) {
        let new = || Unreported { first: failure.clone(), latest: failure.clone(), later: 0 };
        let mut kept = self.0.lock();
        let kept = kept.get_or_insert_with(new);
        if !Arc::ptr_eq(&kept.first, failure) && !Arc::ptr_eq(&kept.latest, failure) {
            (kept.latest, kept.later) = (failure.clone(), kept.later + 1);
        }
    }

    pub fn peek(&self) -> Option<Failure> {
        self.0.lock().as_ref().map(|kept| kept.first.clone())
    }

    /// Returns the failure, if there is one, and forgets it.
    pub fn raise(&self) -> Result<()> {
        let Some(kept) = self.0.lock().take() else { return Ok(()) };
        let mut error = (*kept.first).clone();
        error.message_mut().extend(kept.others().map(|it| format!(" ({it})")));
        Err(error)
    }

    /// Forgets `failure`, which has reached the user some other way.
    pub fn acknowledge(&self, failure: &Failure) {
        let kept = self.0.lock().take_if(|kept| Arc::ptr_eq(&kept.first, failure));
        if let Some(others) = kept.and_then(|it| it.others()) {
            log::warn!("{failure} ({others})");
        }
    }
}

impl Unreported {
    /// A lost device fails everything, which is no news.
    fn others(&self) -> Option<String> {
        let Self { first, latest, later } = self;
        let is_news = *later > 0 && !matches!(**first, Error::DeviceLost(_));
        is_news.then(|| format!("{later} more failed after it; the last: {latest}"))
    }
}
