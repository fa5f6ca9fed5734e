//! Dead code.

use super::{Node, Program, ValueId};

impl Program {
    /// Removes the operators and constants that no output needs.
    pub fn keep_needed(&mut self) {
        self.remove_unused(|_| false);
    }

    /// The same after a rewrite, which must not change what effects a run has.
    pub fn prune(&mut self) {
        self.remove_unused(|node| node.operator.has_effects());
    }

    fn remove_unused(&mut self, stays: fn(&Node) -> bool) {
        let mut live = vec![false; self.values.len()];
        self.roots().for_each(|id| live[id] = true);
        let is_live =
            |node: &Node, live: &[bool]| stays(node) || node.outputs.iter().any(|&id| live[id]);
        for node in self.nodes.iter().rev() {
            if is_live(node, &live) {
                node.inputs.iter().chain(&node.outputs).for_each(|&id| live[id] = true);
            }
        }
        self.nodes.retain(|node| is_live(node, &live));
        for (value, live) in self.values.iter_mut().zip(live) {
            value.known.take_if(|_| !live);
        }
    }

    /// Counts one use less, and lets go of a constant after its last.
    pub fn release(&mut self, id: ValueId, uses: &mut [usize]) {
        uses[id] -= 1;
        self.values[id].known.take_if(|_| uses[id] == 0);
    }
}
