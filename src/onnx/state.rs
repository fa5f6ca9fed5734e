//! State in a file: an input whose initializer is its initial value, and an output for its next.

use std::collections::HashMap;

use super::proto;
use crate::base::tensor::Tensor;
use crate::ir::{Dim, InputInfo, Program};

/// With a state's name after it, the key of the metadata that names its output.
pub(super) const STATE: &str = "compnode.state:";

/// A state that has been spelt as an input and an output.
pub(super) struct Pair {
    pub input: String,
    pub output: String,
    pub initial: Tensor,
}

/// Turns a program's states into further inputs and outputs. `stated` gains the outputs' dimensions.
pub(super) fn unfold(program: &mut Program, stated: &mut Vec<Option<Vec<Dim>>>) -> Vec<Pair> {
    let states = std::mem::take(&mut program.states);
    stated.resize(program.outputs.len(), None);
    for state in &states {
        let dims = Some(state.initial.shape().iter().map(|&size| Dim::Fixed(size)).collect());
        let info = InputInfo::new(state.name.clone(), state.initial.dtype(), dims);
        stated.push(info.dims.clone());
        program.inputs.push((info, state.value));
    }
    let mut pairs = Vec::new();
    for state in states {
        let mut output = format!("{}.next", state.name);
        while program.inputs.iter().any(|(info, _)| info.name == output)
            || program.outputs.iter().any(|(name, _)| **name == *output)
        {
            output.push('_');
        }
        program.outputs.push((output.as_str().into(), state.next));
        pairs.push(Pair { input: state.name, output, initial: state.initial });
    }
    pairs
}

/// The name of each state's output, by the state's.
pub(super) fn declared(metadata: &[proto::Entry]) -> HashMap<&str, &str> {
    metadata.iter().filter_map(|it| Some((it.key.strip_prefix(STATE)?, &*it.value))).collect()
}
