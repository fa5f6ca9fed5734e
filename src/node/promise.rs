//! The end of work that the host leads through several jobs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{CompNode, Marker, Pending};
use crate::backend::TimeSpan;
use crate::base::error::{Error, Result};
use crate::platform;

/// Gives a [`Pending`] its result. Dropping it reports a failure, so that no waiter is left hanging.
pub(crate) struct Promise<T> {
    /// It is on no queue, so only futures may wait for it, and no job.
    pub end: Marker,
    pub start: Duration,
    value: Arc<Mutex<Option<T>>>,
}

impl CompNode {
    pub(crate) fn promise<T>(&self) -> (Promise<T>, Pending<T>) {
        let (end, value) = (Marker::new(self.stream().id, 0, None), Arc::new(Mutex::new(None)));
        let pending = Pending::later(end.clone(), value.clone(), self.stream().unreported.clone());
        (Promise { end, start: platform::now(), value }, pending)
    }
}

impl<T> Promise<T> {
    pub fn keep(self, result: Result<T>) {
        let outcome = result.map(|value| *self.value.lock() = Some(value)).map_err(Arc::new);
        self.end.fire(outcome.map(|()| TimeSpan { start: self.start, end: platform::now() }));
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        if !self.end.is_done() {
            self.end.fire(Err(Error::Execution("the run was abandoned".into()).into()));
        }
    }
}
