//! Changes to a model that leave it well formed, and often valid.

use fastrand::Rng;
use prost::Message;

use crate::fuzz::{bytes, number, one_of, pick};
use crate::onnx::proto::{self, Attribute, Graph, Kind, Tensor};
use crate::onnx::tensor::{dtype, unpacked_dtype};
use crate::{DType, Model, bf16, f16};

/// A tensor with more elements has no data, and is only declared.
const MAX_FILLED: i64 = 1500;

const ELEMENT_TYPES: &[i32] = &[1, 1, 1, 2, 3, 5, 6, 7, 7, 9, 10, 12];

#[rustfmt::skip]
const ATTRIBUTES: &[(&str, Kind)] = &[
    ("axis", Kind::Int), ("keepdims", Kind::Int), ("group", Kind::Int), ("ceil_mode", Kind::Int),
    ("antialias", Kind::Int), ("batch_dims", Kind::Int), ("block_size", Kind::Int),
    ("axes", Kind::Ints), ("pads", Kind::Ints), ("strides", Kind::Ints), ("dilations", Kind::Ints),
    ("output_shape", Kind::Ints), ("output_padding", Kind::Ints), ("auto_pad", Kind::String),
    ("mode", Kind::String), ("coordinate_transformation_mode", Kind::String),
    ("scan_input_axes", Kind::Ints), ("scan_output_axes", Kind::Ints),
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "SAME_UPPER", "SAME_LOWER", "VALID", "nearest", "linear", "cubic", "reflect", "edge", "wrap",
    "align_corners", "tf_crop_and_resize", "not_larger", "ceil", "max", "CRD", "dim(0, 0) * ",
];

pub fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let [mut model, other] = [input, donor].map(|it| proto::Model::decode(it).unwrap_or_default());
    let graph = model.graph.get_or_insert_default();
    match rng.u8(..24) {
        0 => return bytes::mutate(rng, input, donor, &[]),
        1 => model.opsets.iter_mut().for_each(|it| it.version = rng.i64(6..=30)),
        _ => change_graph(rng, graph, other.graph.unwrap_or_default()),
    }
    redeclare(rng, graph);
    model.encode_to_vec()
}

/// Changes a graph's own nodes or tensors, and leaves its subgraphs alone.
pub fn change_graph(rng: &mut Rng, graph: &mut Graph, donor: Graph) {
    match rng.u8(..22) {
        0..3 => append(rng, graph, donor),
        3..6 => _ = change_node(rng, graph),
        6..11 => _ = change_attribute(rng, graph),
        11..16 => _ = change_alike(rng, graph),
        _ => _ = one_of(rng, tensors(graph)).map(|tensor| change_tensor(rng, tensor)),
    }
}

pub fn tensors(graph: &mut Graph) -> impl Iterator<Item = &mut Tensor> {
    let attributes = graph.nodes.iter_mut().flat_map(|it| &mut it.attributes);
    graph.initializers.iter_mut().chain(attributes.filter_map(|it| it.tensor.as_deref_mut()))
}

/// Gives one of the graph's outputs to another graph, as its first input.
pub fn append(rng: &mut Rng, graph: &mut Graph, mut other: Graph) {
    let suffix = graph.nodes.len().to_string();
    let joint = other.inputs.first().map(|it| it.name.clone()).zip(graph.outputs.pop());
    let names = (other.nodes.iter_mut().flat_map(|it| it.inputs.iter_mut().chain(&mut it.outputs)))
        .chain(other.inputs.iter_mut().chain(&mut other.outputs).skip(1).map(|it| &mut it.name))
        .chain(other.initializers.iter_mut().map(|it| &mut it.name));
    for name in names.filter(|name| !name.is_empty()) {
        match &joint {
            Some((input, output)) if input == name => name.clone_from(&output.name),
            _ => name.push_str(&suffix),
        }
    }
    let output = joint.map(|(_, output)| output);
    other.initializers.retain(|it| output.as_ref().is_none_or(|output| output.name != it.name));
    graph.outputs.extend(output.filter(|_| rng.u8(..4) == 0).into_iter().chain(other.outputs));
    graph.inputs.extend(other.inputs.into_iter().skip(1));
    graph.initializers.extend(other.initializers);
    graph.nodes.extend(other.nodes);
}

fn change_node(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let names = graph.nodes.iter().flat_map(|it| it.inputs.iter().chain(&it.outputs));
    let name = one_of(rng, names).filter(|_| rng.u8(..8) > 0).cloned().unwrap_or_default();
    let node = one_of(rng, &mut graph.nodes)?;
    match rng.u8(..8) {
        0 => _ = node.inputs.pop(),
        1 => node.inputs.push(name),
        2 => _ = node.outputs.pop(),
        3 => node.outputs.push(format!("{name}+")),
        4 | 5 => *one_of(rng, &mut node.inputs)? = name,
        _ => node.op_type = one_of(rng, Model::operators())?.into(),
    }
    Some(())
}

fn change_attribute(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let attributes = &mut one_of(rng, &mut graph.nodes)?.attributes;
    if attributes.is_empty() || rng.u8(..4) == 0 {
        let (name, kind) = pick(rng, ATTRIBUTES);
        let (string, ints) = (pick(rng, WORDS).into(), vec![1; pick(rng, &[1, 2, 2, 4])]);
        attributes.retain(|it| it.name != name);
        let name = name.into();
        attributes.push(Attribute { name, kind: kind as i32, string, ints, ..Default::default() });
    } else if rng.u8(..8) == 0 {
        attributes.remove(rng.usize(..attributes.len()));
        return Some(());
    }
    let Attribute { float, int, string, floats, ints, strings, .. } = one_of(rng, attributes)?;
    (*float, *int) = (real(rng), number(rng));
    change_list(rng, floats, real);
    change_list(rng, ints, number);
    for text in one_of(rng, strings).into_iter().chain([string]).filter(|it| !it.is_empty()) {
        *text = bytes::mutate(rng, text, &[], WORDS);
    }
    Some(())
}

pub fn change_list<T: Clone>(rng: &mut Rng, list: &mut Vec<T>, item: fn(&mut Rng) -> T) {
    let at = rng.usize(..list.len().max(1));
    match rng.u8(..10) {
        _ if list.is_empty() && rng.bool() => {}
        0 if at < list.len() => _ = list.remove(at),
        1 | 2 => list.fill(item(rng)),
        4.. if at < list.len() => list[at] = item(rng),
        _ => list.insert(at, item(rng)),
    }
}

/// Changes a size or an element type wherever it occurs, so that tensors still go together.
fn change_alike(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let sample = one_of(rng, tensors(graph))?;
    let (old_type, old_size) = (sample.data_type, one_of(rng, &sample.dims).copied());
    let (new_type, new_size) = (pick(rng, ELEMENT_TYPES), number(rng).saturating_abs());
    let changes_type = rng.u8(..3) == 0;
    for tensor in tensors(graph) {
        let (mut code, mut dims) = (tensor.data_type, tensor.dims.clone());
        match changes_type {
            true if code == old_type => code = new_type,
            true => {}
            false => {
                dims.iter_mut().filter(|it| Some(**it) == old_size).for_each(|it| *it = new_size)
            }
        }
        if (code, &dims) != (tensor.data_type, &tensor.dims) {
            *tensor = Tensor { name: tensor.name.clone(), ..filled(rng, code, dims) };
        }
    }
    Some(())
}

pub fn change_tensor(rng: &mut Rng, tensor: &mut Tensor) {
    let (mut code, mut dims) = (tensor.data_type, tensor.dims.clone());
    match (rng.u8(..8), dtype(code.into()), &tensor.raw_data) {
        (0..5, Ok(dtype), Some(raw)) if raw.len() >= dtype.size() => {
            let (mut raw, size) = (raw.to_vec(), dtype.size());
            let at = rng.usize(..raw.len() / size) * size;
            raw.splice(at..at + size, element(rng, dtype));
            return tensor.raw_data = Some(raw.into());
        }
        (5, ..) => code = pick(rng, ELEMENT_TYPES),
        _ => change_list(rng, &mut dims, number),
    }
    *tensor = Tensor { name: tensor.name.clone(), ..filled(rng, code, dims) };
}

/// A tensor of the element type `code`, with data unless it is large.
pub fn filled(rng: &mut Rng, code: i32, dims: Vec<i64>) -> Tensor {
    let len = dims.iter().fold(1, |len: i64, &dim| len.saturating_mul(dim));
    let is_small = (0..=MAX_FILLED).contains(&len);
    if is_small && unpacked_dtype(code.into()).is_some() {
        let raw = Vec::from_iter((0..(len + 1) / 2).map(|_| rng.u8(..)));
        return Tensor { dims, data_type: code, raw_data: Some(raw.into()), ..Tensor::default() };
    }
    let dtype = dtype(code.into()).ok().filter(|_| is_small);
    // With few values, it is likelier that all are valid as indices or sizes.
    let raw = dtype.map(|dtype| {
        let values = Vec::from_iter((0..rng.u8(1..6)).map(|_| element(rng, dtype)));
        Vec::from_iter((0..len).flat_map(|_| &values[rng.usize(..values.len())]).copied()).into()
    });
    Tensor { dims, data_type: code, raw_data: raw, ..Tensor::default() }
}

fn element(rng: &mut Rng, dtype: DType) -> Vec<u8> {
    match dtype {
        DType::F32 => real(rng).to_le_bytes().into(),
        DType::F16 => f16::from_f32(real(rng)).to_le_bytes().into(),
        DType::BF16 => bf16::from_f32(real(rng)).to_le_bytes().into(),
        DType::Bool => vec![pick(rng, &[0, 0, 0, 1, 1, 1, 1, 2])],
        _ => number(rng).to_le_bytes()[..dtype.size()].into(),
    }
}

fn real(rng: &mut Rng) -> f32 {
    match rng.u8(..8) {
        0 => pick(rng, &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-9, 1e-40, -0.0]),
        1..4 => rng.f32() * 4.0 - 1.0,
        _ => number(rng) as f32,
    }
}

/// Declares each input as its initializer is, or with no shape. An initializer without data goes.
pub fn redeclare(rng: &mut Rng, graph: &mut Graph) {
    for input in &mut graph.inputs {
        let Some(at) = graph.initializers.iter().position(|it| it.name == input.name) else {
            continue;
        };
        let Tensor { dims, data_type, raw_data, .. } = &graph.initializers[at];
        let dims = dims.iter().map(|&size| proto::Dim { size: Some(size), name: String::new() });
        let is_large = raw_data.is_none() && rng.u8(..8) > 0;
        let shape = (is_large || rng.u8(..4) > 0).then(|| proto::Shape { dims: dims.collect() });
        let tensor = Some(proto::TensorType { data_type: *data_type, shape });
        input.ty = Some(proto::Type { tensor });
        if is_large {
            graph.initializers.remove(at);
        }
    }
}
