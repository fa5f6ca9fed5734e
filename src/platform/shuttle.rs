//! What `sync.rs` has, under the control of shuttle's scheduler.

pub(crate) use shuttle::sync::{Barrier, atomic};
pub(crate) use shuttle::{hint, thread, thread_local};
pub(crate) use shuttle_parking_lot::{Mutex, MutexGuard};

/// parking_lot's, which shuttle lacks, on the standard library's.
#[derive(Default)]
pub(crate) struct Condvar {
    /// Held from before a waiter unlocks until it sleeps, so that no notice falls in between.
    falling_asleep: shuttle::sync::Mutex<()>,
    sleepers: shuttle::sync::Condvar,
}

impl Condvar {
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let falling_asleep = self.falling_asleep.lock().unwrap();
        MutexGuard::unlocked(guard, || drop(self.sleepers.wait(falling_asleep)));
    }

    pub fn notify_one(&self) {
        let _settled = self.falling_asleep.lock();
        self.sleepers.notify_one();
    }

    pub fn notify_all(&self) {
        let _settled = self.falling_asleep.lock();
        self.sleepers.notify_all();
    }
}
