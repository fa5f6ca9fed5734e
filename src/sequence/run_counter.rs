//! What makes random operators give new numbers in each run, and others in each sequence.

use std::hash::{BuildHasher, RandomState};

use web_time::SystemTime;

use crate::base::error::Result;
use crate::base::tensor::Tensor;

/// The value of a program's [run counter](crate::ir::State::is_run_counter). The host keeps it, so
/// unlike other state it outlives a failed run and a lost device.
#[derive(Clone, Copy)]
pub(super) struct RunCounter {
    entropy: u64,
    pub runs: u64,
}

impl RunCounter {
    /// With new random bits.
    pub fn starting_at(runs: u64) -> Self {
        // In a browser, a hasher's keys differ from one to the next, but not from page to page.
        Self { entropy: RandomState::new().hash_one(SystemTime::now()), runs }
    }

    pub fn to_tensor(self) -> Result<Tensor> {
        Tensor::from_slice([4], &bytemuck::cast::<_, [u32; 4]>([self.entropy, self.runs]))
    }
}
