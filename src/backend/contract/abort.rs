//! Stopping work that has been queued.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::platform;

/// Stops a launch or a run, when it is told to or when its time is up. Clones are the same signal.
///
/// The work then fails with [`Error::Aborted`], and its node remains usable. The CPU stops within a
/// kernel's loops, and between operators. A GPU finishes what it has been given, so there a run stops
/// only between its stages, such as the iterations of a `Loop`.
///
/// ```ignore-wasm32
/// use std::time::Duration;
/// use compnode::{AbortSignal, CompNode, Error, Kernel};
///
/// let endless = Kernel::from_wgsl(
///     "@group(0) @binding(0) var<storage, read_write> x: u32;
///      @compute @workgroup_size(1) fn main() { while x != 1 { x += 2; } }",
/// )?;
/// let node = CompNode::load_blocking("cpu")?;
/// let signal = AbortSignal::new().with_timeout(Duration::from_millis(20));
/// node.launch_until(&signal, &endless, [1], [("x", &node.alloc(4)?)])?;
/// assert!(matches!(node.sync_blocking(), Err(Error::Aborted(_))));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AbortSignal {
    is_told: Arc<AtomicBool>,
    /// The time at which it is up, and the timeout that gave that.
    deadline: Option<(Duration, Duration)>,
}

impl AbortSignal {
    /// A signal that waits for [`abort`](Self::abort).
    pub fn new() -> Self {
        Self::default()
    }

    /// The same signal, except that it also aborts by itself once `timeout` has passed from now.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let deadline = (platform::now().saturating_add(timeout), timeout);
        let deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        Self { is_told: self.is_told.clone(), deadline }
    }

    /// Stops all the work that has been given this signal, or will be. Any thread may call it.
    pub fn abort(&self) {
        self.is_told.store(true, Relaxed);
    }

    /// Whether it has been told to abort, or its time is up.
    pub fn is_aborted(&self) -> bool {
        self.is_told.load(Relaxed) || self.deadline.is_some_and(|(end, _)| platform::now() >= end)
    }

    pub(crate) fn error(&self) -> Error {
        Error::Aborted(match self.deadline.filter(|_| !self.is_told.load(Relaxed)) {
            Some((_, timeout)) => {
                format!("aborted after its timeout of {} ms", timeout.as_millis())
            }
            None => "aborted by its signal".into(),
        })
    }

    /// Fails if there is a signal, and it has aborted.
    #[inline]
    pub(crate) fn check(signal: Option<&Self>) -> Result<()> {
        signal.filter(|it| it.is_aborted()).map_or(Ok(()), |it| Err(it.error()))
    }
}
