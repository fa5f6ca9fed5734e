//! What a backend can do, as users are told it.

use crate::base::flags::flags;

flags! {
    /// What a node's backend can do. The runtime itself sees to any duty that this implies.
    pub struct NodeFlags {
        /// Sequences can be recorded and replayed.
        const CAN_RECORD = 1;
        /// Memory must be allocated before recording.
        const RECORD_NEEDS_ALLOCATION = 2;
        /// The driver's queue is bounded.
        const BOUNDED_QUEUE = 4;
        /// Transfers on the copy stream can overlap computation.
        const COPY_STREAM = 8;
        /// An event's state must outlive the work queued before it.
        const SYNC_BEFORE_DROPPING_EVENTS = 16;
        /// The backend works in a build without threads.
        const NO_THREAD = 32;
    }
}
