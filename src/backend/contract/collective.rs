//! Communication between processes, as a command for a device's own stream.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::Region;
use super::agreement::Ledger;
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, invalid};
use crate::base::tensor::TensorType;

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

/// All that the ranks must agree on in one collective.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub pattern: Pattern,
    /// Of the tensors that a rank brings, or of the one that it receives. Only an all-reduce has
    /// more than one.
    pub types: Arc<[TensorType]>,
}

impl Call {
    /// A hash that is the same in every build.
    pub fn signature(&self) -> i64 {
        let pattern = match self.pattern {
            Pattern::AllReduce(how) => [0, how as usize],
            Pattern::ReduceScatter(how) => [1, how as usize],
            Pattern::AllGather => [2, 0],
            Pattern::Broadcast { root } => [3, root],
            Pattern::Send { to } => [4, to],
            Pattern::Receive { from } => [5, from],
        };
        let types = self.types.iter().flat_map(|ty| {
            [ty.dtype() as usize, ty.rank()].into_iter().chain(ty.shape().iter().copied())
        });
        hash(pattern.into_iter().chain(types).map(|word| word as i64))
    }

    /// For a send or a receive by `rank`, the peer and the call that it must make.
    pub fn counterpart(&self, rank: usize) -> Option<(usize, Self)> {
        let (peer, pattern) = match self.pattern {
            Pattern::Send { to } => (to, Pattern::Receive { from: rank }),
            Pattern::Receive { from } => (from, Pattern::Send { to: rank }),
            _ => return None,
        };
        Some((peer, Self { pattern, types: self.types.clone() }))
    }

    /// The error for a `rank` that makes this call while another does not.
    pub fn disagreement(&self, rank: usize) -> Error {
        let more = match self.types.len() {
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let (pattern, ty) = (self.pattern, &self.types[0]);
        invalid!(
            "the ranks disagree: rank {rank} is at {pattern} of {ty}{more}, and another has no call to match"
        )
    }
}

/// FNV-1a, over words.
pub(in crate::backend) fn hash(words: impl IntoIterator<Item = i64>) -> i64 {
    let mix = |hash: u64, word: i64| (hash ^ word as u64).wrapping_mul(0x100_0000_01b3);
    words.into_iter().fold(0xcbf2_9ce4_8422_2325, mix) as i64
}

/// There is an input and an output for each of the call's types, except that a receive has no input.
/// The output of a send is empty.
#[derive(Clone)]
pub(crate) struct Collective<R = Region> {
    /// Names it in its errors.
    pub label: Arc<str>,
    pub communicator: Arc<Communicator>,
    pub call: Call,
    pub inputs: Vec<R>,
    pub outputs: Vec<R>,
    /// Tells, once its batch has been submitted, whether work that the batch depends on has failed.
    pub follows_failure: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl<R> Collective<R> {
    pub fn map<S>(&self, mut rename: impl FnMut(&R) -> S) -> Collective<S> {
        Collective {
            label: self.label.clone(),
            communicator: self.communicator.clone(),
            call: self.call.clone(),
            inputs: self.inputs.iter().map(&mut rename).collect(),
            outputs: self.outputs.iter().map(&mut rename).collect(),
            follows_failure: self.follows_failure.clone(),
        }
    }
}

/// One rank's place in a group whose tensors go from card to card.
pub(crate) struct Communicator {
    pub library: Box<dyn CollectiveLibrary>,
    pub size: usize,
    pub rank: usize,
    pub ledger: Mutex<Ledger>,
    /// How many runs are failing on all ranks at once, which leaves the ranks in step.
    shared_failures: AtomicUsize,
}

impl Communicator {
    pub fn new(library: impl CollectiveLibrary + 'static, size: usize, rank: usize) -> Self {
        let (ledger, shared_failures) = Default::default();
        Self { library: Box::new(library), size, rank, ledger, shared_failures }
    }

    /// Lets the group outlive the failure of one run.
    pub fn excuse_failure(&self) {
        self.shared_failures.fetch_add(1, SeqCst);
    }

    /// Ends the group because a run has failed, unless that has been excused.
    pub fn abandon(&self, failure: &Error) {
        if self.shared_failures.try_update(SeqCst, SeqCst, |it| it.checked_sub(1)).is_err() {
            self.library.abort(failure);
        }
    }
}

/// One tensor's part in a collective. A send uses only `from`, and a receive only `to`.
pub(crate) struct Message {
    pub pattern: Pattern,
    pub dtype: DType,
    pub from: Region,
    pub to: Region,
}

/// One rank's end of a vendor's communication library, which trusts all ranks to make the same calls.
pub(crate) trait CollectiveLibrary: Send + Sync {
    /// Puts `messages` on the stream as one launch.
    ///
    /// # Safety
    /// The card must be current, the stream must be one of its own, the other ranks must issue
    /// matching messages, and the memory must be kept until the stream has executed them.
    unsafe fn issue(&self, stream: *mut c_void, messages: &[Message]) -> Result<()>;

    /// Ends at once what has been issued, with no result, and fails whatever comes later.
    fn abort(&self, reason: &Error);

    /// Fails once it is aborted, which it is if another rank has failed, or if a stream has `waited`
    /// too long for one.
    fn check(&self, waited: Duration) -> Result<()>;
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
