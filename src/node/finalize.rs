//! Shutting every node down, on request and at exit.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{marker, registry};
use crate::error::{Result, catch_panic, ensure};
use crate::locator::DeviceType;
use crate::small_map::SmallMap;
use crate::{backend, platform};

/// An object that holds on to nodes' resources, and wants to let go of them before [`finalize`].
pub trait Dependent: Send + Sync {
    /// Called once, while the nodes still work. A failure is logged.
    fn on_finalize(&self) -> Result<()>;
}

static DEPENDENTS: Mutex<Vec<Weak<dyn Dependent>>> = Mutex::new(Vec::new());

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
    ensure!(!marker::is_inside_callback(), "a callback cannot finalize, which would wait for it");

    // Holding all of them means that none is destroyed before the last has been notified.
    let dependents = std::mem::take(&mut *DEPENDENTS.lock());
    let dependents: Vec<_> = dependents.iter().rev().filter_map(Weak::upgrade).collect();
    for dependent in &dependents {
        if let Err(error) = catch_panic(|| dependent.on_finalize()).flatten() {
            log::error!("a dependent object failed to finalize: {error}");
        }
    }
    drop(dependents);

    let nodes = registry::unload_all();
    let ends: Vec<_> = nodes.iter().map(|node| node.stream().close()).collect();
    for (node, end) in nodes.iter().zip(ends) {
        end.wait().await?;
        if let Err(error) = node.stream().unreported.raise() {
            log::error!("a failure was never collected: {error}");
        }
    }
    for node in nodes {
        node.stream().release_threads();
        node.stream().pool.coalesce();
    }
    backend::finish_releasing();
    Ok(())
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
