//! Reusable events.

use std::collections::HashMap;

use super::{CompNode, Event, EventFlags};
use crate::base::error::{Result, ensure, invalid};
use crate::platform::sync::Mutex;

/// Lends events of one node, all with the same flags. It can be shared between threads.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, EventFlags, EventPool};
///
/// let pool = EventPool::new(&CompNode::load_blocking("auto")?, EventFlags::empty());
/// let event = pool.alloc()?;
/// event.record()?;
/// event.host_wait_blocking()?;
/// pool.free(event)?;
/// pool.close()?;
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Debug)]
pub struct EventPool {
    node: CompNode,
    flags: EventFlags,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    free: Vec<Event>,
    lent: HashMap<usize, Event>,
}

impl EventPool {
    /// An empty pool.
    pub fn new(node: &CompNode, flags: EventFlags) -> Self {
        Self { node: node.clone(), flags, state: Mutex::default() }
    }

    /// Lends an unrecorded event: the one freed last, or else a new one.
    pub fn alloc(&self) -> Result<Event> {
        self.node.check_usable()?;
        let mut state = self.state.lock();
        let event = state.free.pop().map_or_else(|| self.node.create_event(self.flags), Ok)?;
        state.lent.insert(event.id(), event.clone());
        Ok(event)
    }

    /// Takes an event back. Fails for one that this pool has not lent, or has already taken back.
    pub fn free(&self, event: Event) -> Result<()> {
        let mut state = self.state.lock();
        let lent = state.lent.remove(&event.id());
        lent.ok_or_else(|| invalid!("the event is not on loan from this pool"))?;
        event.reset();
        state.free.push(event);
        Ok(())
    }

    /// Drops the pool, and fails if events are still on loan; they remain usable. A plain drop
    /// logs that failure.
    pub fn close(mut self) -> Result<()> {
        self.write_off_loans()
    }

    fn write_off_loans(&mut self) -> Result<()> {
        let loans = self.state.get_mut().lent.drain().count();
        ensure!(loans == 0, "an event pool of {} was dropped with {loans} on loan", self.node);
        Ok(())
    }
}

impl Drop for EventPool {
    fn drop(&mut self) {
        if let Err(error) = self.write_off_loans() {
            log::error!("{error}");
        }
    }
}
