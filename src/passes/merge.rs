//! Common subexpressions.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::base::error::Result;
use crate::ir::{Kind, Node, Program};
use crate::ops::{Binary, Enter};

/// Larger constants are not read: they are equal only if they are the same memory.
const COMPARED_BYTES: usize = 1024;

/// Keeps the first of each set of equal operators on equal inputs.
pub(super) fn run(program: &mut Program) -> Result<()> {
    merge_constants(program);
    let mut kept = HashMap::<u64, usize>::with_capacity(program.nodes.len());
    // Where each open branch or loop starts, and which it is. What is in one may not be computed, so
    // after its end it cannot stand for anything else.
    let mut regions = Vec::new();
    program.rewrite(|program, node| {
        if let Some(&entry) = node.operator.downcast::<Enter>() {
            regions.push((program.nodes.len(), entry));
        } else if node.operator.kind() == Kind::Control
            && let Some((start, _)) = regions.pop()
        {
            for hash in program.nodes[start..].iter().filter_map(hash) {
                if kept.get(&hash).is_some_and(|&index| index >= start) {
                    kept.remove(&hash);
                }
            }
        }
        let Some(hash) = hash(node) else { return true };
        let index = *kept.entry(hash).or_insert(program.nodes.len());
        if may_be_in_other_arm(index, &regions) {
            return true;
        }
        let Some(first) = program.nodes.get_mut(index).filter(|it| are_equal(it, node)) else {
            return true;
        };
        first.priority = match (first.priority, node.priority) {
            (0, only) | (only, 0) => only,
            (one, other) => one.min(other),
        };
        program.options.log(2, format_args!("{} is merged into {}", node.label, first.label));
        for (&id, with) in node.outputs.iter().zip(first.outputs.clone()) {
            program.replace(id, with);
        }
        false
    });
    Ok(())
}

/// Whether the operator at `index` is in a branch around the innermost of the open `regions`. That
/// one would have it computed before it starts, though perhaps neither of them needs it.
fn may_be_in_other_arm(index: usize, regions: &[(usize, Enter)]) -> bool {
    let around = regions.partition_point(|&(start, _)| start <= index);
    around < regions.len() && matches!(regions[..around], [.., (_, Enter::Branch)])
}

/// Each use of a list of axes or sizes brings a constant of its own.
fn merge_constants(program: &mut Program) {
    let (mut firsts, mut copies) = (HashMap::new(), Vec::new());
    for id in 0..program.values.len() {
        let Some(tensor) = program.constant(id) else { continue };
        let contents = match tensor.as_bytes() {
            bytes if bytes.len() <= COMPARED_BYTES => Ok(bytes),
            bytes => Err(bytes.as_ptr()),
        };
        let first = *firsts.entry((tensor.ty(), contents)).or_insert(id);
        copies.extend((first != id).then_some((id, first)));
    }
    copies.into_iter().for_each(|(id, first)| program.replace(id, first));
}

fn commutes(node: &Node) -> bool {
    matches!(node.operator.downcast(), Some(Binary::Add | Binary::Mul))
}

fn hash(node: &Node) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    node.operator.identity()?.feed(&mut hasher);
    node.site.hash(&mut hasher);
    match node.inputs[..] {
        [a, b] if commutes(node) => [a.min(b), a.max(b)].hash(&mut hasher),
        ref inputs => inputs.hash(&mut hasher),
    }
    Some(hasher.finish())
}

fn are_equal(a: &Node, b: &Node) -> bool {
    a.site == b.site
        && *a.operator == *b.operator
        && (a.inputs == b.inputs || commutes(a) && a.inputs.iter().eq(b.inputs.iter().rev()))
}
