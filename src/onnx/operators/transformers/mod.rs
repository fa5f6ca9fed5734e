//! The fused layers of transformers: ONNX's own, and those of ONNX Runtime.
//!
//! Each is spelt out in simpler operators, as an exporter would write it. Compiling then finds the
//! attention and the normalisations in those, and a saved file needs only the standard domain. Sizes
//! are computed from shapes, which costs nothing in a run, and what every layer computes alike, such
//! as its masks and its angles, is merged into one.

mod grouped;
mod heads;
mod layers;
mod multi_head;
mod rotary;
mod scoring;
mod standard;

pub(super) use grouped::group_query_attention;
pub(super) use layers::{biased, embed_and_normalise, quick_gelu, skip_and_normalise};
pub(super) use multi_head::{multi_head_attention, projected_attention};
pub(super) use rotary::{microsoft_rotary_embedding, rotary_embedding};
pub(super) use standard::attention;

use crate::base::error::{Result, invalid, unsupported};
use crate::graph::Var;
use crate::onnx::node::Node;

/// An attribute that counts heads. ONNX Runtime writes 0 for one that is not given.
fn head_count(n: &mut Node<'_>, name: &str) -> Result<Option<i64>> {
    Ok(n.size(name)?.filter(|&count| count > 0).map(|count| count as i64))
}

/// Two inputs from `first` on, which are given together or not at all.
fn pair(n: &mut Node<'_>, first: usize, names: &str) -> Result<Option<[Var; 2]>> {
    match [first, first + 1].map(|index| n.optional_input(index)) {
        [Some(a), Some(b)] => Ok(Some([a, b])),
        [None, None] => Ok(None),
        _ => Err(invalid!("{names} must be given together")),
    }
}

/// An input's number of dimensions, if the graph shows it or the model declares it.
fn rank(n: &Node<'_>, input: usize) -> Option<usize> {
    let declared = || Some(n.input_types[input]?.shape.as_ref()?.dims.len());
    n.inputs.get(input)?.as_ref()?.rank().or_else(declared)
}

/// Refuses any of the inputs from `first` on, which have these names.
fn refuse_inputs(n: &mut Node<'_>, first: usize, names: &[&str]) -> Result<()> {
    match (first..).zip(names).find(|&(index, _)| n.optional_input(index).is_some()) {
        Some((_, name)) => Err(unsupported!("the input {name:?} is not supported")),
        None => Ok(()),
    }
}

/// Refuses an integer attribute unless it is 0.
fn refuse_flag(n: &mut Node<'_>, name: &str) -> Result<()> {
    match n.flag(name, false)? {
        true => Err(unsupported!("the attribute {name:?} is not supported")),
        false => Ok(()),
    }
}
