//! Communication between processes, as a command for a device's own stream.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Region;
use crate::dtype::DType;
use crate::error::{Error, Result};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// What goes from which ranks to which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    AllReduce(Reduction),
    ReduceScatter(Reduction),
    AllGather,
    Broadcast { root: usize },
    Send { to: usize },
    Receive { from: usize },
}

/// Only an all-reduce has more than one input and output, and only a receive has no input. The
/// output of a send is empty.
#[derive(Clone)]
pub(crate) struct Collective<R = Region> {
    /// Names it in its errors.
    pub label: Arc<str>,
    pub communicator: Arc<dyn Communicator>,
    pub pattern: Pattern,
    pub dtype: DType,
    pub inputs: Vec<R>,
    pub outputs: Vec<R>,
}

/// One rank's end of a vendor's communication library.
pub(crate) trait Communicator: Send + Sync {
    /// # Safety
    /// The card must be current, the stream must be one of its own, and the command must be kept
    /// until the stream has executed it.
    unsafe fn issue(&self, stream: *mut c_void, collective: &Collective) -> Result<()>;

    /// Ends at once what has been issued, with no result, and fails whatever comes later.
    fn abort(&self, reason: &Error);

    /// Fails once it is aborted, which it is if another rank has failed, or if a stream has `waited`
    /// too long for one.
    fn check(&self, waited: Duration) -> Result<()>;
}

impl<R> Collective<R> {
    pub fn map<S>(&self, mut rename: impl FnMut(&R) -> S) -> Collective<S> {
        Collective {
            label: self.label.clone(),
            communicator: self.communicator.clone(),
            pattern: self.pattern,
            dtype: self.dtype,
            inputs: self.inputs.iter().map(&mut rename).collect(),
            outputs: self.outputs.iter().map(&mut rename).collect(),
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(reduction) => write!(f, "an all-reduce by {reduction:?}"),
            Self::ReduceScatter(reduction) => write!(f, "a reduce-scatter by {reduction:?}"),
            Self::AllGather => write!(f, "an all-gather"),
            Self::Broadcast { root } => write!(f, "a broadcast from rank {root}"),
            Self::Send { to } => write!(f, "a send to rank {to}"),
            Self::Receive { from } => write!(f, "a receive from rank {from}"),
        }
    }
}
