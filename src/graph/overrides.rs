//! Constants that a run may override, as ONNX's initializers are when they are inputs too.
//!
//! Many models list all their weights so, and never have one overridden. So each stays a constant,
//! to be folded and packed like any other, until some run gives it.

use super::Graph;
#[cfg(feature = "onnx")]
use super::Var;
#[cfg(feature = "onnx")]
use crate::ir::InputInfo;

use crate::base::error::Result;
use crate::ir::{Operand, Program};

#[cfg(feature = "onnx")]
impl Graph {
    /// Lets runs give the input `info` in place of `constant`. It does nothing if that is not a
    /// constant which fits the declaration, or if the name is taken.
    pub(crate) fn allow_override(&self, info: InputInfo, constant: &Var) {
        let mut program = self.0.program.lock();
        let fits = program.constant(constant.id).is_some_and(|it| info.check(it.ty()).is_ok());
        if fits && self.0.input_names.lock().insert(info.name.clone()) {
            program.overridable.push((info, constant.id));
        }
    }
}

impl Graph {
    /// Lets no run override a constant that a shape depends on, since gradients are built for its value.
    pub(crate) fn fix_shapes_constants(&self) {
        let program = &mut *self.0.program.lock();
        let decides_shapes = program.decides_shapes();
        for (info, _) in program.overridable.extract_if(.., |it| decides_shapes[it.1]) {
            let refusal = "gradients have been built for its value in the file";
            program.omitted_inputs.push((info.name, Some(refusal)));
        }
    }
}

impl Program {
    /// Turns these overridable constants into inputs, with their values as defaults. No pass may
    /// have run yet.
    pub fn unfold(&mut self, names: &[String]) -> Result<()> {
        let mut has_changed = vec![false; self.values.len()];
        for (info, id) in std::mem::take(&mut self.overridable) {
            if !names.contains(&info.name) {
                self.overridable.push((info, id));
                continue;
            }
            let default = self.constant(id).cloned();
            self.defaults.extend(default.map(|default| (id, default)));
            self.values[id].known = info.fixed_type()?.map(Operand::unknown);
            has_changed[id] = true;
            let index = self.inputs.partition_point(|&(_, other)| other < id);
            self.inputs.insert(index, (info, id));
        }
        // Shapes that followed from the constants may now vary from run to run.
        for node in &self.nodes {
            if node.inputs.iter().any(|&id| has_changed[id]) {
                let types = self.static_types(&*node.operator, &node.inputs);
                let mut types = types.map_err(|error| error.within(&node.label))?.into_iter();
                for &id in &node.outputs {
                    self.values[id].known = types.next().map(Operand::unknown);
                    has_changed[id] = true;
                }
            }
        }
        Ok(())
    }
}
