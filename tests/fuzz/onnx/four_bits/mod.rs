//! Tensors of int4 and uint4, and weights that are quantized in blocks.
//!
//! A constant weight is read as it is stored, by kernels of its own. One that is fed is unpacked and
//! dequantized by the plain operators, which makes that the reference.

mod layers;

use std::mem::take;

use fastrand::Rng;
use prost::Message;

use super::mutate::{self, filled, redeclare, tensors};
use super::parts::{self, FLOAT, FLOAT16, INT4, INT8, UINT4, UINT8, decoded, feed};
use super::run::{run_at, unless_limited};
use crate::f16;
use crate::fuzz::{Target, accepted, number, one_of, pick};
use crate::onnx::proto::{Graph, Model, Tensor};
use crate::onnx::tensor::has_four_bits;

pub const TARGET: Target = Target { name: "four_bits", seeds, mutate, check };

const PRODUCTS: [&str; 3] = ["MatMulNBits", "MatMul", "Gemm"];
const DEQUANTIZERS: [&str; 3] = ["MatMulNBits", "GatherBlockQuantized", "DequantizeLinear"];
const MOVERS: [&str; 5] = ["Gather", "Transpose", "Reshape", "Slice", "Identity"];

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = super::seeds_where(|model| {
        model.graph.as_mut().is_some_and(|graph| tensors(graph).any(|it| has_four_bits(it)))
            || parts::has_node(model, |it| DEQUANTIZERS.contains(&&*it.op_type))
    });
    let mut rng = Rng::with_seed(0);
    seeds.extend((0..100).map(|_| layers::any(&mut rng).encode_to_vec()));
    seeds
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let mut model = decoded(input);
    let graph = model.graph.get_or_insert_default();
    match rng.u8(..16) {
        0..8 => return mutate::mutate(rng, input, donor),
        // So many sizes must agree that a change to one is seldom valid.
        8..11 => return layers::any(rng).encode_to_vec(),
        11 | 12 => _ = layers::insert_mover(rng, graph),
        _ => _ = change_storage(rng, graph),
    }
    redeclare(rng, graph);
    model.encode_to_vec()
}

/// Changes how a tensor is stored or given, or an attribute that says how.
fn change_storage(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let tensor = one_of(rng, &mut graph.initializers)?;
    match rng.u8(..8) {
        0 | 1 => {
            let code = pick(rng, &[INT4, UINT4, INT8, UINT8]);
            *tensor = Tensor {
                name: take(&mut tensor.name),
                ..filled(rng, code, take(&mut tensor.dims))
            };
        }
        2 => tensor.int32_data = tensor.raw_data.take()?.iter().map(|&it| it.into()).collect(),
        3 => {
            let tensor = graph.initializers.remove(rng.usize(..graph.initializers.len()));
            feed(graph, tensor);
        }
        4 => _ = graph.inputs.pop(),
        _ => {
            let names =
                ["bits", "block_size", "accuracy_level", "axis", "gather_axis", "quantize_axis"];
            let (name, node) = (pick(rng, &names), one_of(rng, &mut graph.nodes)?);
            node.attributes.retain(|it| it.name != name);
            node.attributes.push(parts::int(name, number(rng)));
        }
    }
    Some(())
}

fn check(input: &[u8]) -> bool {
    let is_accepted = super::check(input);
    let Some(mut reference) = exact(input).filter(|_| is_accepted) else { return is_accepted };
    let widens = !parts::has_node(&mut reference, |it| it.op_type == "GatherBlockQuantized");
    let graph = reference.graph.get_or_insert_default();
    for mut tensor in take(&mut graph.initializers) {
        if widens && has_four_bits(&tensor) {
            tensor = widened(tensor);
        }
        graph.inputs.retain(|it| it.name != tensor.name);
        feed(graph, tensor);
    }
    let Some(expected) = accepted(run_at(0, reference)) else { return true };

    let stored = exact(input).and_then(|model| unless_limited(run_at(2, model), "as stored, it"));
    for ((name, expected), (_, stored)) in expected.iter().zip(stored.iter().flatten()) {
        assert_eq!(stored.ty(), expected.ty(), "the type of {name:?}");
        // As numbers, since a zero may have either sign.
        let differs = (0..stored.len()).find(|&at| stored.number(at) != expected.number(at));
        let pair = differs.map(|at| (at, stored.number(at), expected.number(at)));
        assert_eq!(pair, None, "{name:?} differs from what its dequantized weights give");
    }
    true
}

/// The model with floats so simple that sums of them are exact in any order, if its operators
/// allow that.
fn exact(input: &[u8]) -> Option<Model> {
    let mut model = decoded(input);
    let graph = model.graph.as_mut().filter(|_| model.metadata.is_empty())?;
    let count =
        |names: &[&str]| graph.nodes.iter().filter(|it| names.contains(&&*it.op_type)).count();
    let has_others = count(&[&PRODUCTS[..], &DEQUANTIZERS, &MOVERS].concat()) < graph.nodes.len();
    if has_others || count(&PRODUCTS) > 1 || count(&DEQUANTIZERS) > 1 {
        return None;
    }
    for node in &mut graph.nodes {
        node.attributes.retain(|it| !["accuracy_level", "alpha", "beta"].contains(&&*it.name));
    }
    let mut rng = Rng::with_seed(0);
    for tensor in &mut graph.initializers {
        let raw = tensor.raw_data.as_ref()?;
        let values = std::iter::repeat_with(|| pick(&mut rng, &[1.0f32, -1.0, 0.5, 2.0, -0.5]));
        let simple = match tensor.data_type {
            FLOAT => Vec::from_iter(values.flat_map(f32::to_le_bytes).take(raw.len())),
            FLOAT16 => {
                values.flat_map(|it| f16::from_f32(it).to_le_bytes()).take(raw.len()).collect()
            }
            INT4 | UINT4 | INT8 | UINT8 | parts::INT64 => continue,
            _ => return None,
        };
        tensor.raw_data = Some(simple.into());
    }
    Some(model)
}

/// The same values in a byte each.
fn widened(tensor: Tensor) -> Tensor {
    let is_signed = tensor.data_type == INT4;
    let len = tensor.dims.iter().fold(1, |len: usize, &dim| len.saturating_mul(dim as usize));
    let halves = tensor.raw_data.iter().flatten().flat_map(|byte| [byte % 16, byte / 16]);
    let bytes = halves.map(|it| if is_signed && it > 7 { it.wrapping_sub(16) } else { it });
    let code = if is_signed { INT8 } else { UINT8 };
    parts::tensor(&tensor.name, code, &tensor.dims, bytes.take(len).collect())
}
