//! The future of queued work.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;

use super::{ErrorSlot, Marker};
use crate::base::error::{Result, invalid};

/// The result of work that is already queued: a future that needs no particular executor, borrows
/// nothing, and is `Send`. Dropping it discards the result; the work still happens.
///
/// ```ignore-wasm32
/// use compnode::CompNode;
///
/// let buffer = CompNode::load_blocking("auto")?.alloc(1)?;
/// let before = buffer.read(..);
/// buffer.write(0, &[7])?;
/// assert_eq!(*before.wait_blocking()?, [0]); // or `before.await?`
/// # Ok::<(), compnode::Error>(())
/// ```
#[must_use = "the work is queued, but its result and its error are seen only by waiting"]
pub struct Pending<T> {
    /// The value stays unseen until the marker has fired.
    state: Option<Result<Queued<T>>>,
}

type Queued<T> = (Marker, Value<T>, Arc<ErrorSlot>);

enum Value<T> {
    /// What the work writes to.
    Destination(T),
    /// Where a [`Promise`](super::promise::Promise) leaves it.
    Later(Arc<Mutex<Option<T>>>),
}

impl<T> Pending<T> {
    /// The slot is told when a failure that it holds has reached the user.
    pub(super) fn new(state: Result<(Marker, T, Arc<ErrorSlot>)>) -> Self {
        Self { state: Some(state.map(|(end, value, slot)| (end, Value::Destination(value), slot))) }
    }

    pub(super) fn later(end: Marker, value: Arc<Mutex<Option<T>>>, slot: Arc<ErrorSlot>) -> Self {
        Self { state: Some(Ok((end, Value::Later(value), slot))) }
    }

    /// Unwraps work that may have failed before it was queued.
    pub(crate) fn flatten(queued: Result<Self>) -> Self {
        queued.unwrap_or_else(|error| Self::new(Err(error)))
    }

    /// Whether waiting would return at once.
    pub fn is_ready(&self) -> bool {
        match &self.state {
            Some(Ok((marker, ..))) => marker.is_done() || marker.check_can_wait().is_err(),
            _ => true,
        }
    }

    /// Waits until the result is ready, without taking it.
    pub(super) async fn settled(&self) {
        if let Some(Ok((marker, ..))) = &self.state {
            _ = marker.wait().await;
        }
    }
}

// The value is moved in and out, and never pinned.
impl<T> Unpin for Pending<T> {}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        if let Some(Ok((marker, ..))) = &self.state {
            ready!(marker.poll(context))?;
        }
        let taken = || Err(invalid!("the result was already taken"));
        let (marker, value, slot) = self.state.take().unwrap_or_else(taken)?;
        Poll::Ready(match (marker.failure(), value) {
            (None, Value::Destination(value)) => Ok(value),
            (None, Value::Later(value)) => Ok(value.lock().take().expect("the promise was kept")),
            (Some(failure), _) => {
                slot.acknowledge(failure);
                Err((**failure).clone())
            }
        })
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("ready", &self.is_ready()).finish()
    }
}
