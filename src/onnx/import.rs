//! From a decoded model to a graph.

use std::collections::{BTreeSet, HashMap};

use super::node::Node;
use super::operators::{Importer, OPERATORS};
use super::state::{self, STATE};
use super::{Model, kernel, order, plugin, proto, tensor};
use crate::error::{Error, Result, ensure, invalid, listed, unsupported};
use crate::graph::{Dim, Graph, InputInfo, Var};
use crate::limits::MAX_OPERATORS;
use crate::node::CompNode;

/// Before it, operators broadcast by another rule.
const OLDEST_OPSET: i64 = 7;
pub(super) const NEWEST_OPSET: i64 = 29;

/// What starts the keys of our metadata. It bears on the meaning, so an unknown key is refused.
const OWN_KEYS: &str = "compnode.";
/// With a value's name after it, the key that has the value computed though nothing reads it.
pub(super) const KEEP: &str = "compnode.keep:";
/// With a value's name after it, the key that says that its Cast to `f16` need not round.
pub(super) const UNROUNDED: &str = "compnode.unrounded:";

pub(super) fn import(node: &CompNode, model: proto::Model) -> Result<Model> {
    let damaged =
        |part| invalid!("this is not an ONNX model, or it is cut short (it has no {part})");
    let mut body = model.graph.ok_or_else(|| damaged("graph"))?;
    ensure!(!model.opsets.is_empty(), "{}", damaged("opset"));
    if body.nodes.len() > MAX_OPERATORS {
        let count = body.nodes.len();
        return Err(unsupported!("the model has {count} nodes; the limit is {MAX_OPERATORS}"));
    }
    body.nodes = order::sort(body.nodes)?;
    let version = |domain: &str| {
        model
            .opsets
            .iter()
            .find(|it| canonical(&it.domain) == canonical(domain))
            .map(|it| it.version)
    };
    let importers = find_importers(&body.nodes, version)?;
    if let Some(opset) = version("").filter(|&opset| opset > NEWEST_OPSET) {
        log::warn!(
            "the model has opset {opset}; its operators are read as of opset {NEWEST_OPSET}"
        );
    }
    if !body.sparse_initializers.is_empty() {
        return Err(unsupported!("sparse initializers are not supported"));
    }

    let infos = body.inputs.iter().chain(&body.value_infos).chain(&body.outputs);
    let types = infos.filter_map(|info| Some((&*info.name, info.tensor_type()?))).collect();
    let mut scope = Scope { graph: Graph::new(node), vars: HashMap::new(), types };
    let states = state::declared(&model.metadata);
    for mut initializer in body.initializers {
        let name = std::mem::take(&mut initializer.name);
        let value = tensor::decode(initializer).map_err(|it| in_tensor(it, &name))?;
        let var = match states.contains_key(&*name) {
            true => scope.graph.state(&name, value)?,
            false => scope.graph.constant(value)?,
        };
        scope.define(name, var)?;
    }
    // Older exporters list the weights among the inputs too.
    let inputs: Vec<_> =
        body.inputs.iter().filter(|it| !scope.vars.contains_key(&it.name)).collect();
    for input in inputs {
        let info =
            describe(input).map_err(|it| it.within(format_args!("the input {:?}", input.name)))?;
        scope.define(input.name.clone(), scope.graph.declare(info)?)?;
    }
    for (node, (importer, opset)) in body.nodes.into_iter().zip(importers) {
        scope.add(node, importer, opset)?;
    }
    let output =
        |info: &proto::ValueInfo| scope.find(&info.name).map(|var| (info.name.clone(), var));
    let mut outputs: Vec<_> = body.outputs.iter().map(output).collect::<Result<_>>()?;
    for proto::Entry { key, value } in
        model.metadata.iter().filter(|it| it.key.starts_with(OWN_KEYS))
    {
        if let Some(name) = key.strip_prefix(STATE) {
            let assigned = scope.find(name).and_then(|state| state.assign(&scope.find(value)?));
            assigned.map_err(|error| error.within(format_args!("the metadata {key:?}")))?;
            continue;
        }
        if let Some(name) = key.strip_prefix(UNROUNDED) {
            let marked = scope.find(name).and_then(|var| var.leave_unrounded());
            marked.map_err(|error| error.within(format_args!("the metadata {key:?}")))?;
            continue;
        }
        let name = key.strip_prefix(KEEP);
        let kept = scope
            .find(name.ok_or_else(|| unsupported!("the metadata {key:?} is not supported"))?)?;
        outputs.iter().try_for_each(|(_, output)| scope.graph.add_dependency(output, &kept))?;
    }
    let is_result = |name: &str| !states.values().any(|output| *output == name);
    outputs.retain(|(name, _)| is_result(name));
    let results = body.outputs.iter().filter(|info| is_result(&info.name));
    let output_dims = results.map(|info| dims(info.tensor_type()?)).collect();
    Ok(Model { graph: scope.graph, values: scope.vars, outputs, output_dims })
}

pub(super) fn in_tensor(error: Error, name: &str) -> Error {
    error.within(format_args!("the tensor {name:?}"))
}

fn canonical(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// Each node's importer and opset; or an error that lists every operator without one.
fn find_importers(
    nodes: &[proto::Node],
    version: impl Fn(&str) -> Option<i64>,
) -> Result<Vec<(Importer, i64)>> {
    let (mut found, mut missing) = (Vec::new(), BTreeSet::new());
    for proto::Node { domain, op_type, .. } in nodes {
        let opset = version(domain)
            .ok_or_else(|| invalid!("the model has no opset for the domain {domain:?}"))?;
        match (canonical(domain), OPERATORS.iter().find(|(name, _)| name == op_type)) {
            // Not has never changed, so a file of it alone has the first opset.
            ("", _) if opset < OLDEST_OPSET && op_type != "Not" => {
                return Err(unsupported!(
                    "the model has opset {opset}; the oldest supported is {OLDEST_OPSET}"
                ));
            }
            ("", Some(&(_, importer))) => found.push((importer, opset)),
            ("compnode", _) if op_type == "Kernel" && opset == 1 => {
                found.push((kernel::import, opset))
            }
            ("compnode", _) if op_type == "Extern" && opset == 1 => {
                found.push((plugin::import, opset))
            }
            ("", None) => _ = missing.insert(format!("{op_type} (opset {opset})")),
            _ => _ = missing.insert(format!("{domain}::{op_type} (opset {opset})")),
        }
    }
    match missing.is_empty() {
        true => Ok(found),
        false => Err(unsupported!("the model uses unsupported operators: {}", listed(missing))),
    }
}

fn describe(input: &proto::ValueInfo) -> Result<InputInfo> {
    let ty = input.tensor_type().ok_or_else(|| unsupported!("only tensors are supported"))?;
    let dtype = tensor::dtype(ty.data_type.into())?;
    Ok(InputInfo { name: input.name.clone(), dtype, dims: dims(ty) })
}

fn dims(ty: &proto::TensorType) -> Option<Vec<Dim>> {
    let dim = |dim: &proto::Dim| {
        dim.fixed().map(Dim::Fixed).or(dim.symbol().map(Dim::from)).unwrap_or(Dim::Any)
    };
    Some(ty.shape.as_ref()?.dims.iter().map(dim).collect())
}

/// A graph under construction, and its values by their names in the model.
struct Scope<'a> {
    graph: Graph,
    vars: HashMap<String, Var>,
    types: HashMap<&'a str, &'a proto::TensorType>,
}

impl Scope<'_> {
    fn add(&mut self, node: proto::Node, importer: Importer, opset: i64) -> Result<()> {
        let name = Some(&node.name).filter(|name| !name.is_empty()).or(node.outputs.first());
        let label = format!("{} {:?}", node.op_type, name.map_or("", String::as_str));
        let outputs = self.graph.with_label(&label, || self.build(node, importer, opset));
        let defined = outputs
            .and_then(|it| it.into_iter().try_for_each(|(name, var)| self.define(name, var)));
        defined.map_err(|error| error.within(label))
    }

    /// The node's results, by name. An empty name leaves an optional input or output out.
    fn build(
        &self,
        source: proto::Node,
        importer: Importer,
        opset: i64,
    ) -> Result<Vec<(String, Var)>> {
        let input = |name: &String| (!name.is_empty()).then(|| self.find(name)).transpose();
        let types =
            |names: &[String]| names.iter().map(|name| self.types.get(&**name).copied()).collect();
        let mut node = Node {
            graph: &self.graph,
            opset,
            inputs: source.inputs.iter().map(input).collect::<Result<_>>()?,
            attributes: source.attributes,
            input_types: types(&source.inputs),
            output_types: types(&source.outputs),
            further_outputs: Vec::new(),
        };
        let first = importer(&mut node)?;
        node.finish()?;
        let mut results = [first].into_iter().chain(node.further_outputs);
        let named = source
            .outputs
            .into_iter()
            .map(|name| (name, results.next()))
            .filter(|(name, _)| !name.is_empty());
        let supplied = named.map(|(name, result)| Some((name, result?))).collect::<Option<_>>();
        supplied.ok_or_else(|| unsupported!("only the first output is supported"))
    }

    fn define(&mut self, name: String, var: Var) -> Result<()> {
        ensure!(!self.vars.contains_key(&name), "the value {name:?} is defined twice");
        self.vars.insert(name, var);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Var> {
        self.vars.get(name).cloned().ok_or_else(|| invalid!("the value {name:?} is not defined"))
    }
}
