//! Events: points in a node's queue that can be waited for and timed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{CompNode, Job, Marker, Pending};
use crate::base::error::{Result, ensure, invalid};
use crate::base::flags::flags;
use crate::platform::sync::Mutex;

flags! {
    /// What an event is able to do, beyond being waited for.
    pub struct EventFlags {
        /// Measure time, with [`Event::elapsed_until`].
        const TIMING = 1;
    }
}

/// A point in one node's queue. Clones are the same event.
///
/// An event that is reached while its node has an unreported failure fails with it, and passes it
/// on to all who wait.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, EventFlags};
///
/// let (first, second) = (CompNode::load_blocking("cpu0")?, CompNode::load_blocking("cpu0:1")?);
/// let event = first.create_event(EventFlags::empty())?;
/// first.add_callback(|| println!("first"))?;
/// event.record()?;
/// event.device_wait_by(&second)?;
/// second.add_callback(|| println!("second"))?;
/// second.sync_blocking()?;
/// assert!(event.finished()?);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Event(Arc<Inner>);

struct Inner {
    node: CompNode,
    flags: EventFlags,
    latest: Mutex<Option<Marker>>,
}

impl CompNode {
    /// Creates an event for this node's queue, which has no place until it is
    /// [recorded](Event::record). Fails with the node's unreported failure, if it has one.
    pub fn create_event(&self, flags: EventFlags) -> Result<Event> {
        self.raise_unreported()?;
        Ok(Event(Arc::new(Inner { node: self.clone(), flags, latest: Mutex::new(None) })))
    }
}

impl Event {
    /// The node whose queue the event marks.
    pub fn node(&self) -> &CompNode {
        &self.0.node
    }

    /// The flags that it was created with.
    pub fn flags(&self) -> EventFlags {
        self.0.flags
    }

    /// Places the event after the work queued so far, superseding its earlier place.
    pub fn record(&self) -> Result<()> {
        let job = Job::checkpoint().timed(self.flags().contains(EventFlags::TIMING));
        let marker = self.node().submit(job)?;
        let mut latest = self.0.latest.lock();
        // Another thread may have recorded it meanwhile, behind work that this place does not cover.
        if latest.as_ref().is_none_or(|other| marker.is_later_than(other)) {
            *latest = Some(marker);
        }
        Ok(())
    }

    /// Whether the node has reached the event. Never waits. Fails if it was never recorded, or if
    /// it was reached with a failure.
    pub fn finished(&self) -> Result<bool> {
        self.reached_at().map(|time| time.is_some())
    }

    /// Resolves when the node reaches the event's current place.
    pub fn host_wait(&self) -> Pending<()> {
        self.node().pending(self.marker(), ())
    }

    /// Holds back the work queued on `node` from now on, until this event's current place is
    /// reached. The two nodes may be of any backends.
    pub fn device_wait_by(&self, node: &CompNode) -> Result<()> {
        node.queue(Job::default().after(self.marker()?))
    }

    /// The time from this event to `end`, or zero if `end` came first. Both must be finished
    /// timing events of one node. A GPU's own clock is used where it has one.
    pub fn elapsed_until(&self, end: &Event) -> Result<Duration> {
        let (node, other) = (self.node(), end.node());
        ensure!(node == other, "the events belong to different nodes, {node} and {other}");
        let time = |event: &Event| {
            let timed = event.flags().contains(EventFlags::TIMING);
            ensure!(timed, "an event on {node} was created without the timing flag");
            event.reached_at()?.ok_or_else(|| invalid!("an event on {node} has not finished"))
        };
        let start = time(self)?;
        Ok(time(end)?.saturating_sub(start))
    }

    /// Makes the event as it was when new.
    pub(super) fn reset(&self) {
        self.0.latest.lock().take();
    }

    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn marker(&self) -> Result<Marker> {
        self.node().check_usable()?;
        let latest = self.0.latest.lock().clone();
        latest.ok_or_else(|| invalid!("the event on {} was never recorded", self.node()))
    }

    fn reached_at(&self) -> Result<Option<Duration>> {
        match self.marker()?.outcome() {
            None => Ok(None),
            Some(Ok(span)) => Ok(Some(span.end)),
            Some(Err(failure)) => {
                self.node().stream().unreported.acknowledge(failure);
                Err((**failure).clone())
            }
        }
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Event(on {})", self.node())
    }
}
