//! Counting what jobs copy.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Op;

/// The bytes that the jobs of all nodes have copied, outside recordings.
pub(crate) static COPIED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note(commands: &[Op]) {
    let bytes = |command: &Op| if let Op::Copy { to, .. } = command { to.len } else { 0 };
    COPIED.fetch_add(commands.iter().map(bytes).sum(), Relaxed);
}
