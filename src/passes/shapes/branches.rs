//! Replacing each `If` with one of its arms.
//!
//! A condition that is not constant is predicted, as a size can be. Each run checks the prediction
//! before it works out any size in the arm, and the other arm is never looked at.

use super::Inference;
use crate::ir::{Guard, Node, Program, ShapeCheck, Typed, ValueId};
use crate::ops::If;

impl Inference {
    /// Visits the operators that the predicted arms need, each condition before its arm.
    pub(super) fn visit_taken(&mut self, program: &mut Program) {
        let producers = program.producers();
        let mut nodes = Vec::from_iter(std::mem::take(&mut program.nodes).into_iter().map(Some));
        let mut kept = vec![None; nodes.len()];
        let effects = nodes.iter().flatten().filter(|node| node.operator.has_effects());
        let mut wanted = Vec::from_iter(effects.map(|node| node.outputs[0]).chain(program.roots()));
        wanted.reverse();

        while let Some(&id) = wanted.last() {
            let is_unvisited =
                |id: &&ValueId| producers[**id].is_some_and(|it| nodes[it].is_some());
            let unvisited = producers[id].and_then(|index| Some((index, nodes[index].as_ref()?)));
            let Some((index, node)) = unvisited else {
                wanted.pop();
                continue;
            };
            let inputs = match node.operator.is::<If>() {
                false => &node.inputs[..],
                true if is_unvisited(&&node.inputs[If::CONDITION]) => {
                    &node.inputs[If::CONDITION..=If::CONDITION]
                }
                true => If::arm(&node.inputs, self.predict(program, node)),
            };
            let before = wanted.len();
            wanted.extend(inputs.iter().rev().filter(is_unvisited));
            if wanted.len() > before {
                continue;
            }
            if node.operator.is::<If>() {
                for (&id, &taken) in node.outputs.iter().zip(inputs) {
                    program.replace(id, program.current(taken));
                }
                nodes[index] = None;
            } else if let Some(mut node) = nodes[index].take() {
                node.inputs.iter_mut().for_each(|id| *id = program.current(*id));
                kept[index] = self.visit(program, &mut node).then_some(node);
            }
        }
        program.nodes.extend(kept.into_iter().flatten());
        // The roots may have been replaced.
        program.rewrite(|_, _| true);
    }

    fn predict(&mut self, program: &Program, node: &Node) -> bool {
        let value = program.current(node.inputs[If::CONDITION]);
        let condition = program.typed(value);
        if let Typed::Fixed(operand) = &condition
            && let Some(Ok(holds)) = operand.value.as_ref().map(If::holds)
        {
            return holds;
        }
        let holds = self.table.corrections.branches.get(&value) == Some(&true);
        if self.guarded.insert(value) {
            let guard = Guard { label: node.label.clone(), value, condition, holds };
            self.table.checks.push(ShapeCheck::Guard(guard));
        }
        holds
    }
}
