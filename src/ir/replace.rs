//! Replacing a value with an equal one.

use super::{Node, Program, ValueId};

impl Program {
    /// Shows `keep` each operator in order, with its inputs brought up to date, while the program
    /// has those kept so far. One that is not kept must have had its outputs [replaced](Self::replace).
    pub fn rewrite(&mut self, mut keep: impl FnMut(&mut Self, &mut Node) -> bool) {
        let room = Vec::with_capacity(self.nodes.len());
        for mut node in std::mem::replace(&mut self.nodes, room) {
            node.inputs.iter_mut().for_each(|id| *id = self.current(*id));
            if keep(self, &mut node) {
                self.nodes.push(node);
            }
        }
        for index in 0..self.outputs.len() {
            self.outputs[index].1 = self.current(self.outputs[index].1);
        }
        for index in 0..self.states.len() {
            self.states[index].next = self.current(self.states[index].next);
        }
        self.kept = self.kept.iter().map(|&id| self.current(id)).collect();
    }

    pub fn replace(&mut self, id: ValueId, with: ValueId) {
        self.values[id].replaced_by = Some(with);
    }

    /// The value that stands for `id` now. A chain has at most one link for each pass.
    pub fn current(&self, mut id: ValueId) -> ValueId {
        while let Some(next) = self.values[id].replaced_by {
            id = next;
        }
        id
    }
}
