//! Planning for [caches](Cache) that stay where they are, outside the arena.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use super::Sizes;
use crate::ir::{Cache, Growth, Node, Program, Role, Usage, capacity_along};
use crate::node::Runs;
use crate::ops::{Append, Attention, around};

/// Making a cache dense, or moving it, takes a command for each of its runs. A decoder has one run
/// for each head of each sequence, and seldom needs either. For other programs that is less sure.
const MAX_ATTENDED_RUNS: usize = 1 << 14;
const MAX_OTHER_RUNS: usize = 256;

/// A cache that a plan uses in place.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct InPlace {
    /// An index into [`Program::caches`].
    pub cache: usize,
    /// The size of its memory, with any spare capacity. None if it is only passed on, and the plan
    /// does not touch that memory.
    pub bytes: Option<usize>,
}

impl Sizes {
    /// How a cache lies in its memory at the end of a run, or else why it must be copied.
    pub fn runs_of<'a>(&self, program: &Program, cache: &'a Cache) -> Result<Runs, &'a str> {
        cache.obstacle.as_deref().map_or(Ok(()), Err)?;
        let ty = &self.of(program, cache.value).ty;
        if ty.len() == 0 {
            return Err("it is empty");
        }
        let Usage::Appended(_, Growth { axis, added, attended, .. }) = &cache.usage else {
            return Ok(Runs::dense(ty.bytes()));
        };
        let [count, len, inner] = around(ty.shape(), *axis..axis + 1);
        let slice = inner * ty.dtype().size();
        let pitch = capacity_along(ty, *axis).saturating_mul(slice);

        let device = program.sites[0].node.properties();
        // Kernels index with 32 bits.
        let most_bytes = device.max_binding.min(device.max_allocation).min(i32::MAX as usize);
        let most_runs = if attended.is_empty() { MAX_OTHER_RUNS } else { MAX_ATTENDED_RUNS };
        let parts = added.iter().chain([&program.inputs[cache.input].1]);
        if parts.map(|&id| self.of(program, id).ty.len()).sum::<usize>() != ty.len() {
            Err("the new part goes within the input, and not after it")
        } else if !slice.is_multiple_of(size_of::<u32>()) {
            Err("a slice along its axis is not a whole number of 32-bit words")
        } else if count > most_runs {
            Err("it has too many elements before its axis")
        } else if count.saturating_mul(pitch) > most_bytes {
            Err("it is too large for the device to have spare capacity")
        } else {
            Ok(Runs { count, len: len * slice, pitch })
        }
    }
}

/// The program's operators as a plan with these caches in place has them: each cache is appended to,
/// attention steps over its spare capacity, and what only served to copy it is left out.
pub(super) fn operators<'a>(
    program: &'a Program,
    in_place: &[InPlace],
) -> Vec<Option<Cow<'a, Node>>> {
    let (mut appended, mut spaced) = (HashMap::new(), HashMap::new());
    for cache in in_place.iter().map(|it| &program.caches[it.cache]) {
        if let Usage::Appended(_, growth) = &cache.usage {
            appended.insert(cache.value, (program.inputs[cache.input].1, growth));
            spaced.extend(growth.attended.iter().copied());
        }
    }
    let mut is_needed = vec![in_place.is_empty(); program.values.len()];
    program.roots().for_each(|id| is_needed[id] = true);

    let rewritten = |node: &'a Node| {
        if !node.operator.has_effects() && !node.outputs.iter().any(|&id| is_needed[id]) {
            return None;
        }
        let mut node = Cow::Borrowed(node);
        if let Some(&(past, growth)) = appended.get(&node.outputs[0]) {
            node.to_mut().operator = Arc::new(Append { axis: growth.axis });
            node.to_mut().inputs = [&[past], &growth.added[..]].concat();
        } else if let Some(attention) = node.operator.downcast::<Attention>() {
            let grows = [0, 1, 2].map(|input| spaced.get(&node.inputs[input]).copied());
            node.to_mut().operator = Arc::new(Attention { grows, ..attention.clone() });
        }
        node.inputs_as(Role::Data).for_each(|id| is_needed[id] = true);
        Some(node)
    };
    let mut nodes = Vec::from_iter(program.nodes.iter().rev().map(rewritten));
    nodes.reverse();
    nodes
}
