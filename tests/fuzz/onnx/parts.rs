//! Making the parts of a model, and finding them in one.

use std::collections::HashSet;

use prost::Message;

use crate::onnx::proto::{
    Attribute, Dim, Graph, Kind, Model, Node, Shape, Tensor, TensorType, Type, ValueInfo,
};

pub const FLOAT: i32 = 1;
pub const UINT8: i32 = 2;
pub const INT8: i32 = 3;
pub const INT64: i32 = 7;
pub const BOOL: i32 = 9;
pub const FLOAT16: i32 = 10;
pub const UINT4: i32 = 21;
pub const INT4: i32 = 22;

/// An empty model stands in for what is no message.
pub fn decoded(bytes: &[u8]) -> Model {
    Model::decode(bytes).unwrap_or_default()
}

pub fn node(op_type: &str, inputs: &[&str], outputs: &[&str], attributes: Vec<Attribute>) -> Node {
    let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().map(|&it| it.into()).collect());
    Node { op_type: op_type.into(), inputs, outputs, attributes, ..Node::default() }
}

pub fn int(name: &str, int: i64) -> Attribute {
    Attribute { name: name.into(), kind: Kind::Int as i32, int, ..Attribute::default() }
}

pub fn subgraph(name: &str, graph: Graph) -> Attribute {
    Attribute { kind: Kind::Graph as i32, subgraph: Some(graph.into()), ..int(name, 0) }
}

pub fn tensor(name: &str, data_type: i32, dims: &[i64], raw: Vec<u8>) -> Tensor {
    let (name, dims, raw_data) = (name.into(), dims.into(), Some(raw.into()));
    Tensor { name, data_type, dims, raw_data, ..Tensor::default() }
}

pub fn untyped(name: &str) -> ValueInfo {
    ValueInfo { name: name.into(), ty: None }
}

pub fn type_of(data_type: i32, dims: &[i64]) -> Type {
    let dims = dims.iter().map(|&size| Dim { size: Some(size), name: String::new() });
    Type { tensor: Some(TensorType { data_type, shape: Some(Shape { dims: dims.collect() }) }) }
}

/// Lists an initializer as an input too, so that it is tried both as a constant and fed.
pub fn feed(graph: &mut Graph, tensor: Tensor) {
    let ty = Some(type_of(tensor.data_type, &tensor.dims));
    graph.inputs.push(ValueInfo { name: tensor.name.clone(), ty });
    graph.initializers.push(tensor);
}

/// The names of a graph's outputs, each once.
pub fn output_names(graph: &Graph) -> Vec<String> {
    let mut seen = HashSet::new();
    graph.outputs.iter().map(|it| it.name.clone()).filter(|it| seen.insert(it.clone())).collect()
}

/// Text that no name in the model has in it.
pub fn fresh_mark(model: &Model) -> String {
    let bytes = model.encode_to_vec();
    let is_unused = |mark: &String| !bytes.windows(mark.len()).any(|it| it == mark.as_bytes());
    (0..).map(|number| format!("~{number}~")).find(is_unused).expect("a model is finite")
}

/// Visits the nodes of the graph and the functions, with those of subgraphs at any depth.
pub fn each_node(model: &mut Model, visit: &mut dyn FnMut(&mut Node)) {
    let bodies = model.graph.iter_mut().map(|it| &mut it.nodes);
    for nodes in bodies.chain(model.functions.iter_mut().map(|it| &mut it.nodes)) {
        each_nested(nodes, visit);
    }
}

pub fn each_nested(nodes: &mut [Node], visit: &mut dyn FnMut(&mut Node)) {
    for node in nodes {
        visit(node);
        subgraphs(node).for_each(|graph| each_nested(&mut graph.nodes, visit));
    }
}

pub fn subgraphs(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attributes.iter_mut().filter_map(|it| it.subgraph.as_deref_mut())
}

pub fn has_node(model: &mut Model, is_wanted: impl Fn(&Node) -> bool) -> bool {
    let mut is_found = false;
    each_node(model, &mut |node| is_found |= is_wanted(node));
    is_found
}

/// Visits each name of a value in a graph, with those in its subgraphs.
pub fn each_name(graph: &mut Graph, visit: &mut dyn FnMut(&mut String)) {
    let infos = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.value_infos);
    let weights = graph.initializers.iter_mut().map(|it| &mut it.name);
    infos.map(|it| &mut it.name).chain(weights).for_each(&mut *visit);
    for node in &mut graph.nodes {
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(&mut *visit);
        subgraphs(node).for_each(|graph| each_name(graph, visit));
    }
}
