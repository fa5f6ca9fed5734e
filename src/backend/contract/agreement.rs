//! How the ranks of a group on cards make sure that they make the same calls, on good data.
//!
//! NCCL trusts the ranks to agree, and a card learns of a bad index only as it runs. So the ranks
//! combine small [`Report`]s, by all-reduces in the same stream as their tensors.
//!
//! A *round* is the calls that all ranks take part in, from the next to the last of a batch. Each
//! round opens with a report of what the rank is about to call, and the host waits for the answer.
//! But a rank whose round is the same as the last one agreed on, as in a steady replay, *runs ahead*:
//! it queues the whole round without waiting. That is safe because all ranks remember the same last
//! round. One that wanted something else learns from the answer that the round is under way, and
//! makes those calls on scratch memory, with a report that it disagrees.
//!
//! Every call carries a report too, so that by the end of its batch each rank knows whether all
//! ranks meant to make that call and had no failure before it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Region;
use super::collective::{Call, hash};
use crate::base::error::Error;

/// What a rank tells the others. Reports are combined by taking the maximum of each field.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::backend) struct Report {
    /// The count of the batch's faults so far, which the card fills in. It must be the first field.
    faults: i64,
    /// Not zero if the host knows that the run has failed.
    failed: i64,
    /// If the rank cannot make a call of the round, how many calls are left, counting that one.
    pub unmatched: i64,
    runs_ahead: i64,
    /// The signatures of the next call, and of the whole round.
    pub call: Vote,
    round: Vote,
}

/// A number and its complement. Their maximums are still complements only if all ranks gave the same.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::backend) struct Vote([i64; 2]);

impl Vote {
    pub fn of(call: &Call) -> Self {
        Self::new(call.signature())
    }

    fn new(number: i64) -> Self {
        Self([number, !number])
    }

    fn is_unanimous(self) -> bool {
        self.0[0] == !self.0[1]
    }
}

impl Report {
    pub fn new(has_failed: bool) -> Self {
        Self { failed: has_failed.into(), ..Self::default() }
    }

    pub fn has_failed(&self) -> bool {
        self.faults != 0 || self.failed != 0
    }

    /// Whether the run cannot succeed.
    pub fn objects(&self) -> bool {
        self.has_failed() || self.unmatched != 0
    }

    /// Takes over the objections in the others' report.
    pub fn heed(&mut self, others: &Self) {
        self.failed |= i64::from(others.has_failed());
        self.unmatched = self.unmatched.max(others.unmatched);
    }
}

/// What one rank remembers of its group's calls.
#[derive(Default)]
pub(crate) struct Ledger {
    /// The last round that all ranks agreed on. It is the same on all of them.
    last: Arc<[Call]>,
    /// The calls of the current round that this rank has yet to make, whether it wants to or not.
    pub(in crate::backend) owed: VecDeque<Call>,
    /// Whether the current round is another rank's, which ran ahead with it.
    pub(in crate::backend) is_following: bool,
    /// Why this rank may make no more calls, if it has left one out.
    pub(in crate::backend) end: Option<Error>,
    /// The card's memory for this rank's report and for the others'.
    pub(in crate::backend) mailbox: Option<[Region; 2]>,
}

impl Ledger {
    /// Writes `round` into this rank's report. If the rank may run ahead, it owes the round from
    /// now on; and otherwise it must wait for the answer, and [`settle`](Self::settle).
    pub(in crate::backend) fn propose(&mut self, round: &[Call], own: &mut Report) {
        own.call = Vote::of(&round[0]);
        own.round = Vote::new(hash(round.iter().map(Call::signature)));
        own.runs_ahead = (*self.last == *round).into();
        self.is_following = false;
        if own.runs_ahead != 0 {
            self.owed.extend(round.iter().cloned());
        }
    }

    /// Works out from the `answer` which calls the ranks are to make. There are none if they
    /// disagree or one has failed, and no rank has run ahead.
    pub(in crate::backend) fn settle(&mut self, round: &[Call], answer: &Report) {
        self.is_following = answer.runs_ahead != 0;
        let calls = if self.is_following {
            &self.last
        } else if answer.objects() || !answer.call.is_unanimous() {
            &[][..]
        } else if answer.round.is_unanimous() {
            self.last = round.into();
            round
        } else {
            // Ranks may divide the same calls among their batches differently.
            &round[..1]
        };
        self.owed.extend(calls.iter().cloned());
    }
}
