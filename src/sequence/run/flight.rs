//! The bound on a sequence's unfinished runs.

use std::collections::VecDeque;

use crate::base::error::{Error, Result, ensure};
use crate::node::Marker;

/// Far more than keeps a device busy. It is there to stop a loop that would fill the memory.
const DEFAULT_LIMIT: usize = 1024;

pub(in crate::sequence) struct Flight {
    pub limit: usize,
    /// The end of each run that may be unfinished. They fire in this order.
    ends: VecDeque<Marker>,
}

impl Default for Flight {
    fn default() -> Self {
        Self { limit: DEFAULT_LIMIT, ends: VecDeque::new() }
    }
}

impl Flight {
    pub fn set_limit(&mut self, limit: usize) -> Result<usize> {
        ensure!(limit > 0, "at least one run must be allowed in flight");
        Ok(std::mem::replace(&mut self.limit, limit))
    }

    pub fn add(&mut self, end: Marker) {
        while self.ends.pop_front_if(|end| end.is_done()).is_some() {}
        self.ends.push_back(end);
    }

    pub fn check_room(&self) -> Result<()> {
        match self.obstacle() {
            None => Ok(()),
            Some(_) => Err(Error::Busy(format!(
                "the sequence has its limit of {} runs in flight; await its `room` first",
                self.limit
            ))),
        }
    }

    /// The run that must end before another starts.
    pub fn obstacle(&self) -> Option<&Marker> {
        self.ends.get(self.ends.len().checked_sub(self.limit)?).filter(|end| !end.is_done())
    }
}
