//! Marking where blocks of recomputation may end.

use super::Var;
use crate::base::error::{Result, invalid};

impl Var {
    /// Lets a block of [recomputation](crate::Options::enable_sublinear_memory_opt) end with the
    /// operator that computes this value. Once a graph has a mark, blocks end only at its marks.
    pub fn mark_sublinear_endpoint(&self) -> Result<()> {
        let mut program = self.graph.0.program.lock();
        let producer = program.index_of_producer(self.id);
        producer.ok_or_else(|| invalid!("an input or a constant cannot end a block"))?;
        program.endpoints.push(self.id);
        Ok(())
    }
}
