//! Operators whose results come from other processes.

use std::sync::Arc;

use crate::backend::collective::{Call, Communicator, Pattern};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, invalid};
use crate::base::tensor::TensorType;
use crate::ir::{Assumptions, Expr, Kind, Operator, Precision, Shapes, TensorInfo, exprs};
use crate::node::CompNode;

/// What carries a group's tensors.
#[derive(Clone)]
pub(crate) enum Engine {
    /// Nothing, for a process that is the whole of its group.
    Alone,
    /// A library that works on host memory, while the caller waits.
    #[cfg_attr(not(all(feature = "mpi", unix)), allow(dead_code, reason = "only MPI is one"))]
    Host(Arc<dyn HostEngine>),
    /// One that works on this node's memory, in its stream.
    Device(Arc<Communicator>, CompNode),
}

impl Engine {
    /// Ends the group after a run has failed. The run may have left out a call, and this rank's next
    /// would then meet the one that the others are still making.
    pub fn abandon(&self, failure: &Error) {
        match self {
            Self::Alone => {}
            Self::Host(engine) => engine.abandon(failure),
            Self::Device(communicator, _) => communicator.abandon(failure),
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host(a), Self::Host(b)) => Arc::ptr_eq(a, b),
            (Self::Device(a, _), Self::Device(b, _)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

pub(crate) trait HostEngine: Send + Sync {
    /// As [`Engine::abandon`], unless every rank has failed at the same call.
    fn abandon(&self, failure: &Error);

    /// Communicates the tensors of `call`, which lie one after another. With no `input`, the
    /// `output` holds what this rank brings, if it brings anything.
    fn run(&self, call: &Call, input: Option<&[u8]>, output: &mut [u8]) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Collective {
    pub engine: Engine,
    /// Of the group.
    pub size: usize,
    pub pattern: Pattern,
    /// What a receive gives.
    pub received: Option<TensorType>,
    /// An all-reduce with several inputs sends neighbours together, up to this many bytes.
    pub pack_bytes: usize,
}

impl Collective {
    /// Whether the two are all-reduces that one call could serve.
    pub fn packs_with(&self, other: &Self) -> bool {
        self.engine.is(&other.engine) && self.is_all_reduce() && self.pattern == other.pattern
    }

    pub fn is_all_reduce(&self) -> bool {
        matches!(self.pattern, Pattern::AllReduce(_))
    }
}

impl Operator for Collective {
    fn name(&self) -> &'static str {
        match self.pattern {
            Pattern::AllReduce(_) => "AllReduce",
            Pattern::ReduceScatter(_) => "ReduceScatter",
            Pattern::AllGather => "AllGather",
            Pattern::Broadcast { .. } => "Broadcast",
            Pattern::Send { .. } => "Send",
            Pattern::Receive { .. } => "Receive",
        }
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        if let Pattern::AllReduce(_) | Pattern::ReduceScatter(_) = self.pattern {
            crate::ops::all_numbers(inputs)?;
        }
        Ok(self.received.as_ref().map_or(inputs.to_vec(), |ty| vec![ty.dtype()]))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let mut shapes = Vec::from_iter(inputs.iter().map(|input| input.shape.clone()));
        let (size, no_axis) = (Expr::from(self.size), || invalid!("a scalar has no first axis"));
        match self.pattern {
            Pattern::AllReduce(_) | Pattern::Broadcast { .. } => {}
            Pattern::ReduceScatter(_) => {
                let rows = shapes[0].first_mut().ok_or_else(no_axis)?;
                *rows = assume
                    .quotient(*rows, size)
                    .ok_or_else(|| invalid!("{rows:?} rows do not divide among {size:?} ranks"))?;
            }
            Pattern::AllGather => {
                let rows = shapes[0].first_mut().ok_or_else(no_axis)?;
                *rows = *rows * size;
            }
            Pattern::Send { .. } => shapes[0] = vec![Expr::ZERO],
            Pattern::Receive { .. } => {
                shapes.extend(self.received.iter().map(|it| exprs(it.shape())))
            }
        }
        Ok(shapes)
    }

    fn kind(&self) -> Kind {
        Kind::Effectful
    }
}
