//! Which operators the host may compute before a run, if a size or a branch depends on them.
//!
//! That saves waiting for the device, but is only for arithmetic on sizes, masks and a few floats.
//! Anything heavier is computed by the device, and its result is read back.

use crate::ir::{Operand, Program, Role, Value};
use crate::ops::If;

/// The most elements of a float tensor, or of a constant, that the host works on.
const FEW: usize = 1024;

#[derive(Clone, Copy)]
struct Class {
    is_light: bool,
    /// Whether it follows from constants and shapes alone.
    is_static: bool,
}

impl Program {
    /// For each operator, whether the host may compute it once it has the operator's inputs.
    pub fn suits_host(&self) -> Vec<bool> {
        Vec::from_iter(self.classes().iter().map(|it| it.is_light || it.is_static))
    }

    /// The operators that the host may come to compute: as constants, or for a size or a branch.
    #[cfg(all(feature = "onnx", target_family = "wasm"))]
    pub fn computed_by_host(&self) -> impl Iterator<Item = &crate::ir::Node> {
        let is_read = self.read_by_host();
        self.nodes.iter().zip(self.classes()).filter_map(move |(node, class)| {
            let is_needed = node.outputs.iter().any(|&id| is_read[id]);
            (class.is_static || class.is_light && is_needed).then_some(node)
        })
    }

    /// For each operator, the class that its inputs give it.
    fn classes(&self) -> Vec<Class> {
        let class = |it: &Value| {
            let is_small = it.known.as_ref().is_some_and(|it| it.ty.len() <= FEW);
            match &it.known {
                Some(Operand { packed: Some(_), .. }) => {
                    Class { is_light: false, is_static: false }
                }
                Some(Operand { value: Some(_), .. }) => {
                    Class { is_light: is_small, is_static: true }
                }
                _ => Class { is_light: is_small || !it.dtype.is_float(), is_static: false },
            }
        };
        let mut classes = Vec::from_iter(self.values.iter().map(class));
        let mut of_nodes = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let inputs = || node.inputs_as(Role::Data).map(|id| classes[id]);
            let can_evaluate = node.operator.is_foldable() || node.operator.is::<If>();
            let is_light = can_evaluate && inputs().all(|it| it.is_light);
            let is_static = can_evaluate && inputs().all(|it| it.is_static);
            for &id in &node.outputs {
                classes[id] = Class { is_light: is_light || classes[id].is_light, is_static };
            }
            of_nodes.push(Class { is_light, is_static });
        }
        of_nodes
    }

    /// For each value, whether the host may need its elements. Unlike
    /// [`decides_shapes`](Self::decides_shapes), it is for a program that is still to be cut into
    /// stages.
    pub fn read_by_host(&self) -> Vec<bool> {
        let suits_host = self.suits_host();
        self.decides_shapes_through(&|index| suits_host[index])
    }
}
