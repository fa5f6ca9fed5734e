//! Work across several processes, which meet at a [`Rendezvous`] and compute as a [`Group`].
//!
//! There is no transport here: the rendezvous is carried by ZeroMQ, and tensors by NCCL or MPI.

mod group;
#[cfg(all(feature = "mpi", unix))]
mod mpi;
pub(crate) mod rendezvous;

use std::time::{Duration, Instant};

use futures_channel::oneshot;
pub use group::Group;
pub use rendezvous::{Member, Registration, Rendezvous, Server, ServerOptions};

pub use crate::backend::collective::Reduction;
use crate::base::error::{Error, Result, catch_panic};

/// How long one process waits for another, unless it is told otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// Ten years, which any clock can count to.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// Any timeout has one, even `Duration::MAX`.
fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(LONGEST_TIMEOUT)
}

/// Makes a future of a call that blocks, by giving it a thread.
async fn later<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(catch_panic(call).flatten()))?;
    receiver.await.map_err(|_| Error::Execution("the call was abandoned".into()))?
}
