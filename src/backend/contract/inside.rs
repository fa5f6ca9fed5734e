//! Which stream is waiting for the code that a thread runs. Such code must not wait for it in turn.

use std::cell::Cell;

use crate::platform::sync;

pub(crate) type StreamId = u64;

sync::thread_local! {
    static INSIDE: Cell<Option<StreamId>> = const { Cell::new(None) };
}

/// Runs a function that `stream` is waiting for, and that may be a user's.
pub(crate) fn inside<T>(stream: StreamId, function: impl FnOnce() -> T) -> T {
    struct Restore(Option<StreamId>);
    impl Drop for Restore {
        fn drop(&mut self) {
            INSIDE.with(|inside| inside.set(self.0));
        }
    }
    let _restore = Restore(INSIDE.with(|inside| inside.replace(Some(stream))));
    function()
}

/// The stream that this thread is [`inside`].
pub(crate) fn waiting_stream() -> Option<StreamId> {
    INSIDE.with(Cell::get)
}
