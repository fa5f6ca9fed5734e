//! A graph of one operator, taken out of a program.

use super::{Graph, Var};
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Dim, InputInfo, Node, Operand, Options, infer};
use crate::node::CompNode;

impl Graph {
    /// A graph in which `operator` runs on `node` as it is, and its outputs. Each operand is a
    /// constant, or else an input named by its position.
    pub(crate) fn isolating(
        operator: &Node,
        node: &CompNode,
        operands: &[Tensor],
        is_input: &[bool],
        options: &Options,
    ) -> Result<(Self, Vec<(String, Var)>)> {
        let graph = Self::new(node);
        graph.set_options(Options {
            seq_opt: options.seq_opt.clone(),
            graph_opt_level: 0,
            log_level: 0,
            ..Options::default()
        })?;
        let mut inputs = Vec::new();
        for (index, (operand, is_input)) in operands.iter().zip(is_input).enumerate() {
            let dims = Some(operand.shape().iter().map(|&size| Dim::Fixed(size)).collect());
            let info = InputInfo::new(index.to_string(), operand.dtype(), dims);
            let var = if *is_input { graph.declare(info) } else { graph.constant(operand.clone()) };
            inputs.push(var?.id);
        }
        let known: Vec<_> = operands.iter().cloned().map(Operand::known).collect();
        let types = infer(&*operator.operator, &known).map_err(|it| it.within(&operator.label))?;

        let mut program = graph.0.program.lock();
        let added = types.into_iter().map(|ty| program.add_value(ty.dtype(), None));
        let outputs: Vec<_> = added.collect();
        let named = outputs.iter().map(|&id| (id.to_string(), graph.var(id))).collect();
        program.nodes.push(Node { site: 0, inputs, outputs, ..operator.clone() });
        drop(program);
        Ok((graph, named))
    }
}
