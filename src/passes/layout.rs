//! Keeping the channels last in memory from one of the CPU's convolutions to the next.

use std::sync::Arc;

use crate::backend::Executes;
use crate::ir::{Program, Role, Usage};
use crate::ops::Relaid;

/// A convolution's result stays as it was computed if all of its readers can take it so. They then
/// work in that layout too, and the same goes for their results.
pub(super) fn run(program: &mut Program) {
    let is_cpu: Vec<_> =
        program.sites.iter().map(|it| it.executes() == Executes::HostTasks).collect();
    let mut may_be_last = vec![true; program.values.len()];
    program.roots().for_each(|id| may_be_last[id] = false);
    for cache in &program.caches {
        if let Usage::Appended(_, growth) = &cache.usage {
            growth.added.iter().for_each(|&id| may_be_last[id] = false);
        }
    }
    for node in &program.nodes {
        for (input, (id, role)) in node.roles().enumerate() {
            may_be_last[id] &= match role {
                Role::Data => is_cpu[node.site] && Relaid::can_read(&*node.operator, input),
                Role::Parameter => false,
                Role::ShapeOnly => true,
            };
        }
    }

    let mut is_last = vec![false; program.values.len()];
    for node in program.nodes.iter_mut().filter(|node| is_cpu[node.site]) {
        let reads_last = |(id, role): (usize, Role)| is_last[id] && role == Role::Data;
        if Relaid::is_needed_by(&*node.operator) || node.roles().any(reads_last) {
            let (operator, output) = (node.operator.clone(), may_be_last[node.outputs[0]]);
            let inputs = node.roles().map(reads_last).collect();
            node.operator = Arc::new(Relaid { operator, inputs, output });
            is_last[node.outputs[0]] = output;
        }
    }
}
