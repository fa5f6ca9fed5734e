//! Sorting a graph's nodes topologically.
//!
//! ONNX asks that files list them so, but converters append the nodes that they add, and other
//! runtimes accept that.

use std::collections::HashMap;

use super::inline::Operation;
use crate::base::error::{Result, invalid};

/// Puts each node after those whose outputs it reads. Nodes that are already in order stay so.
pub(super) fn sort(nodes: Vec<Operation>) -> Result<Vec<Operation>> {
    let order = topological_order(&nodes)?;
    let mut nodes: Vec<_> = nodes.into_iter().map(Some).collect();
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}

/// The index of the first node that gives each value.
pub(super) fn producers(nodes: &[Operation]) -> HashMap<&str, usize> {
    let mut producers = HashMap::new();
    for (index, Operation { node, .. }) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            producers.entry(&**name).or_insert(index);
        }
    }
    producers
}

/// A depth-first search. It keeps its own stack, since a chain may be as long as the model.
fn topological_order(nodes: &[Operation]) -> Result<Vec<usize>> {
    #[derive(Clone, Copy)]
    enum Visit {
        Pending,
        Open,
        Done,
    }
    let producers = producers(nodes);
    let (mut order, mut visits) = (Vec::new(), vec![Visit::Pending; nodes.len()]);
    for root in 0..nodes.len() {
        let Visit::Pending = visits[root] else { continue };
        visits[root] = Visit::Open;
        let mut stack = vec![(root, nodes[root].reads())];
        while let Some((index, inputs)) = stack.last_mut() {
            let Some(name) = inputs.next() else {
                visits[*index] = Visit::Done;
                order.push(*index);
                stack.pop();
                continue;
            };
            let Some(&producer) = producers.get(&**name) else { continue };
            match visits[producer] {
                Visit::Pending => {
                    visits[producer] = Visit::Open;
                    stack.push((producer, nodes[producer].reads()));
                }
                Visit::Open => return Err(invalid!("the value {name:?} depends on itself")),
                Visit::Done => {}
            }
        }
    }
    Ok(order)
}
