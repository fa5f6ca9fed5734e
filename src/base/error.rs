//! The crate's one error type.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Match on the variant; show the message.
///
/// ```
/// use compnode::{Error, Locator};
///
/// let error = Locator::parse("gpu:1").unwrap_err();
/// assert!(matches!(error, Error::Invalid(_)));
/// assert!(error.to_string().contains("write gpu1 for device 1"));
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is wrong: a bad locator, name, shape, dtype or file.
    #[error("{0}")]
    Invalid(String),
    /// The request is valid, but this build or device cannot serve it.
    #[error("{0}")]
    Unsupported(String),
    /// The locator names a device that is not present.
    #[error("{0}")]
    DeviceNotFound(String),
    /// An allocation failed, even after cached memory was released.
    #[error("{message}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request, in bytes.
        requested: u64,
        /// What ran out, and where.
        message: String,
    },
    /// A sequence has as many runs in flight as it may. Nothing was queued; await its `room`.
    #[error("{0}")]
    Busy(String),
    /// Queued work failed: an index was out of range, a callback panicked, a driver refused.
    /// The node remains usable.
    #[error("{0}")]
    Execution(String),
    /// Queued work was stopped by its [`AbortSignal`](crate::AbortSignal). The node remains usable.
    #[error("{0}")]
    Aborted(String),
    /// The device is gone, with all that was in its memory. A wgpu node can be loaded again, and a
    /// sequence can [`recover`](crate::Sequence::recover).
    #[error("{0}")]
    DeviceLost(String),
    /// The node was shut down by [`finalize`](crate::finalize), and can be loaded again.
    #[error("{0}")]
    Finalized(String),
    /// A file could not be read or written.
    #[error("{message}")]
    #[non_exhaustive]
    Io {
        /// The operating system's classification.
        kind: std::io::ErrorKind,
        /// The file and the cause.
        message: String,
    },
}

impl Error {
    pub(crate) fn out_of_memory(requested: usize, reason: impl Display) -> Self {
        let message = format!("out of memory: cannot allocate {requested} bytes: {reason}");
        Self::OutOfMemory { requested: requested as u64, message }
    }

    pub(crate) fn message_mut(&mut self) -> &mut String {
        let (Self::Invalid(message)
        | Self::Unsupported(message)
        | Self::DeviceNotFound(message)
        | Self::OutOfMemory { message, .. }
        | Self::Busy(message)
        | Self::Execution(message)
        | Self::Aborted(message)
        | Self::DeviceLost(message)
        | Self::Finalized(message)
        | Self::Io { message, .. }) = self;
        message
    }

    /// Says where the error arose, keeping its kind.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        let (message, place) = (self.message_mut(), place.to_string());
        // An operator's label begins with its kind, which then need not be said again.
        let kind = place.split(' ').next().unwrap_or_default();
        let rest = message.strip_prefix(kind).and_then(|rest| rest.strip_prefix(": "));
        *message = format!("{place}: {}", rest.unwrap_or(message));
        self
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Io { kind: error.kind(), message: error.to_string() }
    }
}

/// Runs `work`, turning a panic into an error so that the calling thread lives on.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|payload| Error::Execution(format!("panicked: {}", panic_message(payload))))
}

/// Runs `work`, whose panic there is nobody to tell of but the log.
pub(crate) fn log_panic(place: impl Display, work: impl FnOnce()) {
    if let Err(error) = catch_panic(work) {
        log::error!("{place}: {error}");
    }
}

/// Consumes a panic's payload. That may be of any type, so even dropping it can panic.
pub(crate) fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let message = text.unwrap_or("no message").into();
    _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
    message
}

/// Joins items with commas, for messages.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Formats an [`Error::Invalid`].
macro_rules! invalid {
    ($($format:tt)*) => { $crate::base::error::Error::Invalid(format!($($format)*)) };
}

/// Formats an [`Error::Unsupported`].
macro_rules! unsupported {
    ($($format:tt)*) => { $crate::base::error::Error::Unsupported(format!($($format)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($format:tt)*) => {
        if !$condition {
            return Err($crate::base::error::invalid!($($format)*));
        }
    };
}

pub(crate) use {ensure, invalid, unsupported};
