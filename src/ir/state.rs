//! A value that lasts from one run to the next.

use super::ValueId;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;

#[derive(Clone)]
pub(crate) struct State {
    pub name: String,
    pub initial: Tensor,
    /// What it holds when a run starts.
    pub value: ValueId,
    /// What it holds when the run ends.
    pub next: ValueId,
    /// Whether this is the hidden state that random operators read. The sequence sets it before
    /// each run, to two words that are its own random bits and two that count its runs.
    pub is_run_counter: bool,
}

impl State {
    pub fn is_assigned(&self) -> bool {
        self.next != self.value
    }

    pub fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let (name, ty) = (&self.name, self.initial.ty());
        ensure!(shape == ty.shape(), "the state {name:?} is {ty}, so cannot be assigned {shape:?}");
        Ok(())
    }
}
