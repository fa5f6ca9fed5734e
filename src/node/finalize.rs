//! Shutting every node down, on request and at exit.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use super::job::Tickets;
use super::{CompNode, Marker, registry};
use crate::backend::{self, waiting_stream};
use crate::base::error::{Result, catch_panic, ensure, log_panic};
use crate::base::locator::DeviceType;
use crate::base::small_map::SmallMap;
use crate::platform;
use crate::platform::sync::{Mutex, thread_local};

/// An object that holds on to nodes' resources, and wants to let go of them before [`finalize`].
pub trait Dependent: Send + Sync {
    /// Called once, while the nodes still work. A failure or a panic is logged.
    fn on_finalize(&self) -> Result<()>;
}

static DEPENDENTS: Mutex<Vec<Weak<dyn Dependent>>> = Mutex::new(Vec::new());

/// Closed nodes, and the end of their work. They stay here until it is reached, so that a call of
/// [`finalize`] also waits for what another has begun.
static CLOSING: Mutex<Vec<(CompNode, Marker)>> = Mutex::new(Vec::new());

/// Has `object` notified by the next [`finalize`], if it is alive then.
pub fn add_dependent<T: Dependent + 'static>(object: &Arc<T>) {
    let object: Weak<T> = Arc::downgrade(object);
    let mut dependents = DEPENDENTS.lock();
    let is_new = |other: &Weak<dyn Dependent>| !std::ptr::addr_eq(other.as_ptr(), object.as_ptr());
    dependents.retain(|other| other.strong_count() > 0 && is_new(other));
    dependents.push(object);
}

/// Notifies dependent objects, newest first; waits for all queued work; and shuts every node down.
///
/// Afterwards the old nodes, and all that was made on them, fail with
/// [`Error::Finalized`](crate::Error::Finalized) but can be dropped as usual. Nodes can be loaded
/// again. This also runs when the process exits.
pub async fn finalize() -> Result<()> {
    platform::check_not_forked()?;
    ensure!(
        waiting_stream().is_none(),
        "a callback or task cannot finalize, which would wait for it"
    );

    notify_dependents()?;

    let closing = close_all();
    closing.iter().for_each(|(node, _)| node.stream().drain());
    for (node, end) in &closing {
        end.wait().await?;
        if let Err(error) = node.stream().unreported.raise() {
            log::error!("a failure was never collected: {error}");
        }
    }
    for (node, _) in &closing {
        node.stream().release_threads();
        node.stream().pool.coalesce();
    }
    let closed: Vec<_> = CLOSING.lock().extract_if(.., |(_, end)| end.is_done()).collect();
    drop_each(closed);
    drop_each(closing);
    backend::finish_releasing();
    Ok(())
}

/// Returns once they have been notified, even if it is another thread that does it.
fn notify_dependents() -> Result<()> {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });
    ensure!(!HAS_TURN.with(|it| it.replace(true)), "a dependent object cannot finalize again");
    let _turn = TURN.lock();

    // Holding all of them means that none is destroyed before the last has been notified.
    let dependents = std::mem::take(&mut *DEPENDENTS.lock());
    let dependents: Vec<_> = dependents.iter().rev().filter_map(Weak::upgrade).collect();
    for dependent in &dependents {
        if let Err(error) = catch_panic(|| dependent.on_finalize()).flatten() {
            log::error!("a dependent object failed to finalize: {error}");
        }
    }
    drop_each(dependents);
    HAS_TURN.with(|it| it.set(false));
    Ok(())
}

/// Closes every loaded node at one instant, and gives all that are closing.
fn close_all() -> Vec<(CompNode, Marker)> {
    super::auto::forget_failures();
    let mut closing = CLOSING.lock();
    let (nodes, mut tickets) = (registry::unload_all(), Tickets::lock());
    for node in nodes {
        let end = node.stream().close(&mut tickets);
        closing.push((node, end));
    }
    closing.clone()
}

/// These may be the last owners of users' values, whose panics must not cut the shutdown short.
fn drop_each<T>(owners: Vec<T>) {
    owners.into_iter().for_each(|owner| log_panic("finalizing", || drop(owner)));
}

/// Exit handlers run newest first. Adding one for each backend, after its driver is loaded, puts
/// it ahead of the driver's own teardown.
pub(super) fn also_at_exit(device_type: DeviceType) {
    static COVERED: Mutex<SmallMap<DeviceType, ()>> = Mutex::new(SmallMap::new());
    if COVERED.lock().insert(device_type, ()).is_none() {
        finalize_before_loaded_libraries();
    }
}

/// Has queued work end, at exit, before any library that is loaded by now is torn down.
pub(crate) fn finalize_before_loaded_libraries() {
    extern "C" fn handler() {
        platform::run_at_exit(finalize);
    }
    platform::at_exit(handler);
}
