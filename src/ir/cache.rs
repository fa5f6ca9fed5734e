//! Inputs that a run can use where they are, with no copy into the arena or out of it.

use std::sync::Arc;

use super::ValueId;
use crate::base::tensor::TensorType;

/// Beyond this many spare bytes, a value gets room for only half as much again as it has.
pub(crate) const CHEAP_ROOM: usize = 8 << 20;

/// A decoder's KV cache, or anything else that a program uses in the same way.
#[derive(Clone)]
pub(crate) struct Cache {
    /// The input's number.
    pub input: usize,
    /// What is in the cache's memory during a run: the input, or else the output.
    pub value: ValueId,
    pub usage: Usage,
    /// Why it is copied all the same, if the program's use of it allows nothing else.
    pub obstacle: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) enum Usage {
    /// The output of this number is the input with more joined to one axis.
    Appended(usize, Growth),
    /// An output is the input.
    PassedOn {
        output: usize,
        /// Whether operators read it too, and may do so where it is.
        is_read: bool,
    },
    /// The same, but in the other arm of a branch. This arm computes it, as a merged decoder does
    /// its cross-attention cache in the first step.
    Started(usize),
    /// Only attention reads it, as keys or values.
    Attended,
}

#[derive(Clone)]
pub(crate) struct Growth {
    pub axis: usize,
    /// What is joined to the input.
    pub added: Vec<ValueId>,
    /// If the program computes where each sequence of a batch goes on: those positions. The output
    /// extends the input only in a run where they are all at its end.
    pub starts: Option<ValueId>,
    /// Whether the axis is in effect the first, so that spare capacity leaves no gaps.
    pub is_contiguous: bool,
    /// Otherwise, the forms in which attention reads it, each with the axis that grows.
    pub attended: Vec<(ValueId, usize)>,
}

impl Cache {
    pub fn output(&self) -> Option<usize> {
        match self.usage {
            Usage::Appended(output, _)
            | Usage::PassedOn { output, .. }
            | Usage::Started(output) => Some(output),
            Usage::Attended => None,
        }
    }
}

/// The length that the growing `axis` of a cache has in memory.
///
/// It follows from the type alone, so kernels need no other parameter, and all plans agree on it: a
/// cache that a prompt's plan has filled suits the plan for the next token.
pub(crate) fn capacity_along(ty: &TensorType, axis: usize) -> usize {
    const SHORTEST: usize = 64;
    let len = ty.shape()[axis];
    let slice = (ty.bytes() / len.max(1)).max(1);
    let (doubled, cheap) = (len.next_power_of_two(), 1 << (CHEAP_ROOM / slice).max(1).ilog2());
    len.next_multiple_of(doubled.max(SHORTEST).min(cheap).max(doubled / 4))
}
