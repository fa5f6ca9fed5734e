//! Epilogues: a product joins the chain of elementwise operators that is its only reader.

use std::sync::Arc;

use super::fuse::label;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Node, Program, Role, ValueId};
use crate::ops::{Fused, Member, WithEpilogue};

/// The chain's place is taken by both, and the product is left unused.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, uses) = (program.producers(), program.use_counts());
    let mut former = vec![None; program.values.len()];
    program.states.iter().for_each(|it| former[it.next] = Some(it.value));

    for index in 0..program.nodes.len() {
        let reader = &program.nodes[index];
        // Alone, a chain updates a state in place. An epilogue's result would be kept and copied in.
        if former[reader.outputs[0]].is_some_and(|state| reader.inputs.contains(&state)) {
            continue;
        }
        let product_of = |id: ValueId| {
            let product = &program.nodes[producers[id]?];
            let is_free = WithEpilogue::can_follow(&*product.operator)
                && uses[id] == reader.inputs.iter().filter(|&&it| it == id).count()
                && product.runs_with(reader);
            producers[id].filter(|_| is_free)
        };
        // Of two, the later one would have the other's result waiting for it.
        if let Some(product) = reader.inputs.iter().filter_map(|&id| product_of(id)).max()
            && let [output] = reader.outputs[..]
            && program.values[output].dtype == DType::F32
            && let Some(node) = join(program, &program.nodes[product], reader)
        {
            program.options.log(2, format_args!("epilogue: {}", node.label));
            program.nodes[index] = node;
        }
    }
    Ok(())
}

fn join(program: &Program, product: &Node, reader: &Node) -> Option<Node> {
    let mut members = match reader.operator.downcast::<Fused>() {
        Some(fused) => fused.members.clone(),
        None => {
            let (operator, label) = (reader.operator.clone(), reader.label.clone());
            let operands = (0..reader.inputs.len()).collect();
            vec![Member { operator, label, operands, dtype: DType::F32 }]
        }
    };
    let mut sources = vec![product.outputs[0]];
    sources.extend(reader.inputs.iter().filter(|&&id| id != product.outputs[0]));
    let bound = sources[1..].iter().filter(|&&id| !program.is_scalar_constant(id)).count();
    let device = program.sites[product.site].node.properties();
    if members.iter().any(|member| !member.operator.is_elementwise())
        || product.inputs_as(Role::Data).count() + bound > Fused::max_buffers(device)
    {
        return None;
    }

    for value in members.iter_mut().flat_map(|member| &mut member.operands) {
        *value = match reader.inputs.get(*value) {
            Some(id) => sources.iter().position(|it| it == id)?,
            None => *value - reader.inputs.len() + sources.len(),
        };
    }
    let label = label([&product.label].into_iter().chain(members.iter().map(|it| &it.label)));
    let operator = Arc::new(WithEpilogue {
        product: product.operator.clone(),
        label: product.label.clone(),
        arity: product.inputs.len(),
        chain: Fused { sources: sources.len(), members },
    });
    let inputs = [&product.inputs[..], &sources[1..]].concat();
    Some(Node { operator, label, inputs, ..reader.clone() })
}
