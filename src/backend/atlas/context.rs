//! A context on one card. It must be dropped after all that was made in it, and before the session.

use std::collections::BTreeSet;
use std::ptr::null_mut;

use parking_lot::Mutex;

use super::runtime::Atlas;
use super::symbols::*;
use crate::backend::vendor::context::Handle;
use crate::backend::vendor::driver::{Failure, Raw};

/// Contexts of ours that are gone. A thread may be about to restore one that it was left with.
static DESTROYED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// It is not the card's default one, because a stream's failure mode spreads to its whole context.
pub(super) struct AclContext {
    pub raw: Handle<Raw>,
    card: Claim,
}

/// One count on a card's users.
struct Claim {
    index: i32,
    runtime: &'static Atlas,
}

impl AclContext {
    /// It becomes the thread's current one.
    pub fn create(runtime: &'static Atlas, index: usize) -> Result<Self, Failure> {
        let (api, index, mut raw) = (&runtime.api, index as i32, null_mut());
        // SAFETY: the pointer is to a local.
        unsafe {
            runtime.check(api.aclrtSetDevice(index))?;
            let card = Claim { index, runtime };
            runtime.check(api.aclrtCreateContext(&mut raw, index))?;
            Ok(Self { raw: Handle::new(raw), card })
        }
    }
}

impl Drop for AclContext {
    fn drop(&mut self) {
        let mut destroyed = DESTROYED.lock();
        destroyed.insert(self.raw.raw().addr());
        // SAFETY: all that was made in it has been destroyed.
        self.card.runtime.give_back(|api| unsafe { api.aclrtDestroyContext(self.raw.raw()) });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: this balances one `aclrtSetDevice`.
        self.runtime.give_back(|api| unsafe { api.aclrtResetDevice(self.index) });
    }
}

/// The calling thread's context.
impl Atlas {
    pub(super) fn current(&self) -> Result<Option<Raw>, Failure> {
        let (mut context, mut destroyed) = (null_mut(), DESTROYED.lock());
        // SAFETY: the pointer is to a local.
        let status = unsafe { self.api.aclrtGetCurrentContext(&mut context) };
        if self.answers(status, NO_CONTEXT) {
            return Ok(None);
        }
        self.check(status)?;
        // It may be a new one at an old address.
        destroyed.remove(&context.addr());
        Ok(Some(context))
    }

    /// # Safety
    /// `context` must be alive.
    pub(super) unsafe fn make_current(&self, context: Raw) -> Result<(), Failure> {
        // SAFETY: the caller's contract is the same.
        self.check(unsafe { self.api.aclrtSetCurrentContext(context) })
    }

    /// A thread cannot be given no context, so one that had none keeps the last.
    ///
    /// # Safety
    /// `former` must be what [`current`](Self::current) gave this thread.
    pub(super) unsafe fn restore(&self, former: Option<Raw>) -> Result<(), Failure> {
        let Some(context) = former else { return Ok(()) };
        let destroyed = DESTROYED.lock();
        if destroyed.contains(&context.addr()) {
            return Ok(());
        }
        // SAFETY: it was alive, and the lock keeps it so.
        unsafe { self.make_current(context) }
    }

    /// Does `work`, which may change the thread's context, and then restores it.
    pub(super) fn aside<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let former = self.current()?;
        let outcome = work();
        // SAFETY: it is what `current` gave.
        let restored = unsafe { self.restore(former) };
        outcome.and_then(|made| restored.map(|()| made))
    }

    /// The total and the free bytes of the current card, in whichever kind of memory it has.
    pub(super) fn memory_status(&self) -> Result<(usize, usize), Failure> {
        let ask = |kind| {
            let (mut free, mut total) = (0, 0);
            // SAFETY: the pointers are to locals.
            let status = unsafe { self.api.aclrtGetMemInfo(kind, &mut free, &mut total) };
            self.check(status).map(|()| (total, free))
        };
        match ask(HBM)? {
            (0, _) => ask(DDR),
            status => Ok(status),
        }
    }
}
