//! Replacing each call of a model's local functions with a copy of the function's body.

use std::collections::{HashMap, HashSet};

use super::proto::{self, canonical};
use super::subgraph::{self, Subgraph};
use super::{order, support};
use crate::base::error::{Result, ensure, unsupported};
use crate::base::limits::{MAX_FUNCTION_DEPTH, MAX_INLINED_BYTES, MAX_OPERATORS};

/// A node that calls no local function.
pub(super) struct Operation {
    pub node: proto::Node,
    /// The version of its domain, as its own function or else the model imports it.
    pub opset: Option<i64>,
    /// What were its attributes of that kind.
    pub subgraphs: Vec<Subgraph>,
}

impl Operation {
    /// It, and then those in its subgraphs at any depth, in order.
    pub fn with_nested(&self) -> Vec<&Self> {
        let nested = self.subgraphs.iter().flat_map(|it| &it.operations);
        [self].into_iter().chain(nested.flat_map(Self::with_nested)).collect()
    }

    /// The names that it and its subgraphs read.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        self.with_nested().into_iter().flat_map(|it| {
            it.node.inputs.iter().chain(it.subgraphs.iter().flat_map(|it| &it.outputs))
        })
    }
}

/// Takes a graph's nodes, and gives the operations that they amount to. The graph gains what its
/// subgraphs say of their values.
pub(super) fn inline(
    graph: &mut proto::Graph,
    opsets: &[proto::Opset],
    functions: &[proto::Function],
) -> Result<Vec<Operation>> {
    let keys = functions.iter().map(|it| [canonical(&it.domain), &it.name, &it.overload]);
    // One copy of each function's constants is no more than the file holds.
    let attributes = functions.iter().flat_map(|it| &it.nodes).flat_map(|it| &it.attributes);
    let budget = attributes.map(attribute_bytes).fold(MAX_INLINED_BYTES, usize::saturating_add);
    let called = functions.iter().flat_map(|it| &it.nodes);
    let mut attributes = graph.nodes.iter().chain(called).flat_map(|it| &it.attributes);
    let has_subgraphs = attributes.any(|it| it.subgraph.is_some());
    let mut inliner = Inliner {
        names: subgraph::defined(graph).filter(|_| has_subgraphs).cloned().collect(),
        has_subgraphs,
        infos: &mut graph.value_infos,
        functions,
        indices: keys.zip(0..).collect(),
        opsets,
        callers: Vec::new(),
        nodes: 0,
        budget: Budget(budget),
    };
    inliner.add_all(std::mem::take(&mut graph.nodes), 0)
}

struct Inliner<'a> {
    functions: &'a [proto::Function],
    /// Each function's index, by its domain, name and overload.
    indices: HashMap<[&'a str; 3], usize>,
    opsets: &'a [proto::Opset],
    /// The indices of the functions that are being inlined, outermost first.
    callers: Vec<usize>,
    /// How many nodes have been met so far, calls included.
    nodes: usize,
    budget: Budget,
    has_subgraphs: bool,
    /// Those of the values so far, if there are subgraphs.
    names: HashSet<String>,
    infos: &'a mut Vec<proto::ValueInfo>,
}

impl Inliner<'_> {
    /// Gives the operations in the order of execution.
    fn add_all(&mut self, nodes: Vec<proto::Node>, depth: usize) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        nodes.into_iter().try_for_each(|node| self.add(node, depth, &mut operations))?;
        order::sort(operations)
    }

    fn add_subgraph(
        &mut self,
        attribute: String,
        mut graph: proto::Graph,
        depth: usize,
    ) -> Result<Subgraph> {
        subgraph::set_apart(&mut graph, &mut self.names);
        let proto::Graph { nodes, initializers, inputs, outputs, value_infos, sparse_initializers } =
            graph;
        let names = |infos: &[proto::ValueInfo]| infos.iter().map(|it| it.name.clone()).collect();
        let subgraph = Subgraph {
            attribute,
            inputs: names(&inputs),
            outputs: names(&outputs),
            initializers,
            sparse_initializers,
            operations: self.add_all(nodes, depth)?,
        };
        self.infos.extend(inputs.into_iter().chain(outputs).chain(value_infos));
        Ok(subgraph)
    }

    /// `depth` counts the calls and subgraphs around the node.
    fn add(&mut self, mut node: proto::Node, depth: usize, to: &mut Vec<Operation>) -> Result<()> {
        check_depth(depth)?;
        self.nodes += 1;
        if self.nodes > MAX_OPERATORS {
            return Err(unsupported!(
                "with its functions and subgraphs, the model has over {MAX_OPERATORS} nodes"
            ));
        }
        let function = self.indices.get(&[canonical(&node.domain), &node.op_type, &node.overload]);
        if let Some(&index) = function.filter(|_| !support::is_built_in(&node)) {
            return self.call(index, &node, depth, to);
        }
        let mut subgraphs = Vec::new();
        for attribute in node.attributes.extract_if(.., |it| it.subgraph.is_some()) {
            let graph = *attribute.subgraph.unwrap_or_default();
            subgraphs.push(self.add_subgraph(attribute.name, graph, depth + 1)?);
        }
        let caller = self.callers.last().map(|&index| &self.functions[index]);
        let own = caller.and_then(|function| version(&function.opsets, &node.domain));
        let opset = own.or_else(|| version(self.opsets, &node.domain));
        to.push(Operation { node, opset, subgraphs });
        Ok(())
    }

    fn call(
        &mut self,
        index: usize,
        call: &proto::Node,
        depth: usize,
        to: &mut Vec<Operation>,
    ) -> Result<()> {
        let function = &self.functions[index];
        ensure!(!self.callers.contains(&index), "the function {:?} calls itself", function.name);
        let prefix = format!("{}#{}/", function.name, self.nodes);
        let (bindings, copies) = Bindings::new(function, call, prefix, &mut self.budget)?;
        self.callers.push(index);
        let mut nodes = function.nodes.clone();
        nodes.iter_mut().try_for_each(|node| bindings.apply(node, depth, &mut self.budget))?;
        if self.has_subgraphs {
            self.names.extend(nodes.iter().flat_map(|it| &it.outputs).cloned());
        }
        nodes.into_iter().try_for_each(|node| self.add(node, depth + 1, to))?;
        self.callers.pop();
        let opset = Some(support::NEWEST_OPSET);
        to.extend(copies.into_iter().map(|node| Operation { node, opset, subgraphs: Vec::new() }));
        Ok(())
    }
}

/// Where a domain is imported more than once, ONNX binds its nodes to the highest version.
pub(super) fn version(opsets: &[proto::Opset], domain: &str) -> Option<i64> {
    let imports = opsets.iter().filter(|it| canonical(&it.domain) == canonical(domain));
    imports.map(|it| it.version).max()
}

/// What the names in a function's body mean in one call of it.
struct Bindings<'a> {
    /// The caller's name for each input and output. It is empty for an omitted input.
    values: HashMap<&'a str, &'a str>,
    attributes: HashMap<&'a str, &'a proto::Attribute>,
    /// What sets the body's other names apart from those of every other call.
    prefix: String,
}

impl<'a> Bindings<'a> {
    /// Also gives an Identity for each output that is an input, or an earlier output, again.
    fn new(
        function: &'a proto::Function,
        call: &'a proto::Node,
        prefix: String,
        budget: &mut Budget,
    ) -> Result<(Self, Vec<proto::Node>)> {
        let proto::Function { name, inputs, outputs, defaults, .. } = function;
        ensure!(
            call.inputs.len() <= inputs.len() && call.outputs.len() <= outputs.len(),
            "the function {name:?} has {} inputs and {} outputs, not {} and {}",
            inputs.len(),
            outputs.len(),
            call.inputs.len(),
            call.outputs.len()
        );
        budget.spend(prefix.len() + size_of_val(&**defaults) + strings_bytes(inputs))?;
        let given = call.inputs.iter().map(String::as_str).chain(std::iter::repeat(""));
        let mut values: HashMap<_, _> = inputs.iter().map(String::as_str).zip(given).collect();
        let mut copies = Vec::new();
        for (formal, actual) in outputs.iter().zip(&call.outputs).filter(|it| !it.1.is_empty()) {
            let Some(&source) = values.get(&**formal) else {
                values.insert(formal, actual);
                continue;
            };
            budget.spend(size_of::<Operation>() + source.len())?;
            copies.push(proto::Node {
                op_type: "Identity".into(),
                inputs: vec![source.into()],
                outputs: vec![actual.clone()],
                ..Default::default()
            });
        }
        let attributes = defaults.iter().chain(&call.attributes).map(|it| (&*it.name, it));
        Ok((Self { values, attributes: attributes.collect(), prefix }, copies))
    }

    /// Turns a copy of one of the body's nodes into that of this call.
    fn apply(&self, node: &mut proto::Node, depth: usize, budget: &mut Budget) -> Result<()> {
        check_depth(depth)?;
        if !node.name.is_empty() {
            node.name.insert_str(0, &self.prefix);
        }
        let texts = [&node.name, &node.op_type, &node.domain, &node.overload];
        budget.spend(size_of::<Operation>() + texts.map(String::len).iter().sum::<usize>())?;
        for name in node.inputs.iter_mut().chain(&mut node.outputs) {
            self.rename(name, budget)?;
        }
        for mut attribute in std::mem::take(&mut node.attributes) {
            budget.spend(attribute_bytes(&attribute))?;
            if !attribute.reference.is_empty() {
                // With neither a value nor a default, the operator's own default holds.
                let Some(&given) = self.attributes.get(&*attribute.reference) else { continue };
                budget.spend(attribute_bytes(given))?;
                attribute = proto::Attribute { name: attribute.name, ..given.clone() };
            }
            if let Some(graph) = &mut attribute.subgraph {
                subgraph::listed_names(graph).try_for_each(|name| self.rename(name, budget))?;
                graph.nodes.iter_mut().try_for_each(|it| self.apply(it, depth + 1, budget))?;
            }
            node.attributes.push(attribute);
        }
        Ok(())
    }

    fn rename(&self, name: &mut String, budget: &mut Budget) -> Result<()> {
        match self.values.get(&**name) {
            Some(&actual) => *name = actual.into(),
            None if name.is_empty() => {}
            None => name.insert_str(0, &self.prefix),
        }
        budget.spend(size_of::<String>() + name.len())
    }
}

fn check_depth(depth: usize) -> Result<()> {
    match depth {
        ..=MAX_FUNCTION_DEPTH => Ok(()),
        _ => Err(unsupported!("functions and subgraphs nest over {MAX_FUNCTION_DEPTH} deep")),
    }
}

/// The bytes that inlining may still copy. Functions that each call the next twice would otherwise
/// let a small file fill any memory.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        let limit = MAX_INLINED_BYTES >> 20;
        let exceeded = || unsupported!("inlining the model's functions takes over {limit} MiB");
        self.0 = self.0.checked_sub(bytes).ok_or_else(exceeded)?;
        Ok(())
    }
}

/// The memory of a copy, apart from its subgraph's nodes.
fn attribute_bytes(attribute: &proto::Attribute) -> usize {
    let proto::Attribute { name, reference, string, floats, ints, strings, tensor, .. } = attribute;
    size_of_val(attribute)
        + (name.len() + reference.len() + string.len())
        + (size_of_val(&**floats) + size_of_val(&**ints))
        + strings_bytes(strings)
        + tensor.as_deref().map_or(0, tensor_bytes)
        + attribute.subgraph.as_deref().map_or(0, graph_bytes)
}

fn graph_bytes(graph: &proto::Graph) -> usize {
    let sparse = graph.sparse_initializers.iter().flat_map(|it| &it.values);
    let info_bytes = |info: &proto::ValueInfo| {
        let dims = info.tensor_type().into_iter().flat_map(|it| &it.shape).flat_map(|it| &it.dims);
        size_of_val(info) + dims.map(|it| size_of_val(it) + it.name.len()).sum::<usize>()
    };
    let infos = graph.inputs.iter().chain(&graph.outputs).chain(&graph.value_infos);
    size_of_val(&*graph.sparse_initializers)
        + graph
            .initializers
            .iter()
            .chain(sparse)
            .map(tensor_bytes)
            .chain(infos.map(info_bytes))
            .sum::<usize>()
}

fn tensor_bytes(tensor: &proto::Tensor) -> usize {
    let narrow = tensor.float_data.len() + tensor.int32_data.len();
    let wide = tensor.int64_data.len() + tensor.uint64_data.len() + tensor.double_data.len();
    let entries = tensor.external_data.iter();
    size_of_val(tensor)
        + tensor.name.len()
        + (4 * narrow + 8 * (wide + tensor.dims.len()))
        + tensor.raw_data.as_ref().map_or(0, |raw| raw.len())
        + entries.map(|it| size_of_val(it) + it.key.len() + it.value.len()).sum::<usize>()
}

fn strings_bytes(strings: &[impl AsRef<[u8]>]) -> usize {
    size_of_val(strings) + strings.iter().map(|it| it.as_ref().len()).sum::<usize>()
}
