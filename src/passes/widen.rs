//! Moving the arithmetic on `f16` and `bf16` values to `f32`; see [`Precision`](crate::ir::Precision).
//!
//! Each narrow value that takes part gets an `f32` twin. A cast leads from whichever of the two is
//! computed to the other, and is dropped if nothing reads it. So a result is rounded only where an
//! output, a state or a user's own operator needs it, at every level of optimisation.

use std::sync::Arc;

use crate::base::dtype::DType::{self, F32};
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::{Node, Operand, Program, Role, ValueId};
use crate::ops::{Cast, Narrow};

#[derive(Clone, Copy)]
enum Twin {
    /// It is an exact copy of the narrow value.
    Copy(ValueId),
    /// It is the result, and the narrow value is that rounded.
    Original(ValueId),
}

impl Program {
    pub fn widen(&mut self) -> Result<()> {
        if self.values.iter().all(|value| !value.dtype.is_narrow_float()) {
            return Ok(());
        }
        let (mut twins, profits) = (vec![None; self.values.len()], self.profit_from_f32());
        for (node, profits) in std::mem::take(&mut self.nodes).into_iter().zip(profits) {
            let has_wide_input = node.inputs.iter().any(|&id| original(&twins, id).is_some());
            if node.operator.is::<Narrow>() {
                twins[node.outputs[0]] = Some(Twin::Original(node.inputs[0]));
                self.add_cast(&node, node.inputs[0], node.outputs[0]);
            } else if node.operator.precision().widens(has_wide_input && profits) {
                self.add_widened(node, &mut twins)?;
            } else {
                self.nodes.push(node);
            }
        }

        for id in self.kept.iter_mut().chain(&mut self.endpoints) {
            *id = original(&twins, *id).unwrap_or(*id);
        }
        // A `Var` whose value is never rounded now names the result in `f32`.
        let uses = self.use_counts();
        for id in (0..twins.len()).filter(|&id| uses[id] == 0) {
            original(&twins, id).inspect(|&wide| self.replace(id, wide));
        }
        self.prune();
        Ok(())
    }

    /// For each operator, whether unrounded inputs can change a result. They cannot if it only moves
    /// them to where they are stored, and widening the rest of a KV cache for that would be a waste.
    fn profit_from_f32(&self) -> Vec<bool> {
        let mut is_used_wide =
            Vec::from_iter(self.values.iter().map(|it| !it.dtype.is_narrow_float()));
        let mut profits = vec![false; self.nodes.len()];
        for (node, profits) in self.nodes.iter().zip(&mut profits).rev() {
            *profits =
                node.operator.precision().widens(node.outputs.iter().any(|&id| is_used_wide[id]));
            for (id, role) in node.roles() {
                is_used_wide[id] |= *profits && role != Role::ShapeOnly;
            }
        }
        profits
    }

    fn add_widened(&mut self, declared: Node, twins: &mut [Option<Twin>]) -> Result<()> {
        let mut node = declared.clone();
        for id in &mut node.inputs {
            *id = match twins[*id] {
                Some(Twin::Copy(wide) | Twin::Original(wide)) => wide,
                None if self.values[*id].dtype.is_narrow_float() => {
                    let wide = self.add_twin(*id)?;
                    self.add_cast(&declared, *id, wide);
                    twins[*id] = Some(Twin::Copy(wide));
                    wide
                }
                None => continue,
            };
        }
        let given: Vec<DType> = node.inputs.iter().map(|&id| self.values[id].dtype).collect();
        for (id, dtype) in node.outputs.iter_mut().zip(declared.operator.dtypes(&given)?) {
            if dtype != self.values[*id].dtype {
                let wide = self.add_twin(*id)?;
                twins[std::mem::replace(id, wide)] = Some(Twin::Original(wide));
            }
        }
        self.nodes.push(node);
        for &id in &declared.outputs {
            original(twins, id).inspect(|&wide| self.add_cast(&declared, wide, id));
        }
        Ok(())
    }

    fn add_twin(&mut self, id: ValueId) -> Result<ValueId> {
        let known = self.values[id].known.as_ref();
        let ty = known.map(|known| TensorType::new(F32, known.shape())).transpose()?;
        Ok(self.add_value(F32, ty.map(Operand::unknown)))
    }

    /// The cast takes its label, its site and its priority from the operator that it `serves`.
    fn add_cast(&mut self, serves: &Node, from: ValueId, to: ValueId) {
        let operator = Arc::new(Cast(self.values[to].dtype));
        self.nodes.push(Node { operator, inputs: vec![from], outputs: vec![to], ..serves.clone() });
    }
}

fn original(twins: &[Option<Twin>], id: ValueId) -> Option<ValueId> {
    match twins[id]? {
        Twin::Original(wide) => Some(wide),
        Twin::Copy(_) => None,
    }
}
