//! Giving the random operators what makes their numbers new in each run.
//!
//! The graph itself has no such state, so it is saved as ONNX's own operators. It is added when a
//! program is specialised, so each part that runs by itself, such as a loop's body, counts its own runs.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operand, Program, State};
use crate::ops::Random;

impl Program {
    /// Adds the [run counter](State::is_run_counter), if there are random operators that lack one.
    pub fn add_run_counter(&mut self) -> Result<()> {
        let lacks_one = |node: &Node| node.operator.is::<Random>() && node.inputs.len() == 1;
        if !self.nodes.iter().any(lacks_one) {
            return Ok(());
        }
        let (name, initial) = ("the run counter".into(), Tensor::zeros(DType::U32, [4])?);
        let value = self.add_value(DType::U32, Some(Operand::unknown(initial.ty().clone())));
        self.states.push(State { name, initial, value, next: value, is_run_counter: true });
        for node in self.nodes.iter_mut().filter(|node| lacks_one(node)) {
            let random: Random = *node.operator.downcast().expect("it has been checked");
            // A value keeps its number whatever the level of optimisation.
            node.operator = Arc::new(Random { stream: node.outputs[0] as u32, ..random });
            node.inputs.push(value);
        }
        Ok(())
    }
}
