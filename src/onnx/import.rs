//! From a decoded model to a graph.

use std::collections::HashSet;

use super::inline::{self, Operation};
use super::scope::{self, Scope};
use super::state::{self, STATE};
use super::support::{self, NEWEST_OPSET};
use super::{Model, proto};
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::limits::MAX_OPERATORS;
use crate::graph::{Graph, Var};
use crate::node::CompNode;

/// Older versions of the format had to list every initializer as an input. From this one on, an
/// initializer that is listed is that input's default.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

/// What starts the keys of our metadata. It bears on the meaning, so an unknown key is refused.
const OWN_KEYS: &str = "compnode.";
/// With a value's name after it, the key that has the value computed though nothing reads it.
pub(super) const KEEP: &str = "compnode.keep:";
/// With a value's name after it, the key that says that its Cast from `f32` need not round.
pub(super) const UNROUNDED: &str = "compnode.unrounded:";

pub(super) fn import(node: &CompNode, mut model: proto::Model) -> Result<Model> {
    let damaged =
        |part| invalid!("this is not an ONNX model, or it is cut short (it has no {part})");
    let mut body = model.graph.take().ok_or_else(|| damaged("graph"))?;
    ensure!(!model.opsets.is_empty(), "{}", damaged("opset"));
    drop_repeats(&mut body);
    let operations = operations(&mut body, &model)?;

    let infos = body.inputs.iter().chain(&body.value_infos).chain(&body.outputs);
    let mut scope = Scope::new(Graph::new(node), infos);
    scope.graph.take_dim_names_as_hints();
    scope.survey(&operations, &body.outputs);
    let states = state::declared(&model.metadata);
    let mut floats = Vec::new();
    for initializer in body.initializers {
        let (name, is_state) = (initializer.name.clone(), states.contains_key(&*initializer.name));
        scope.add_initializer(initializer, is_state)?;
        if !is_state && scope.vars.get(&name).is_some_and(|it| it.dtype().is_float()) {
            floats.push(name);
        }
    }
    body.sparse_initializers.into_iter().try_for_each(|it| scope.add_sparse_initializer(it))?;
    let (weights, inputs): (Vec<_>, Vec<_>) =
        body.inputs.iter().partition(|input| scope.contains(&input.name));
    if model.ir_version >= FIRST_IR_WITH_DEFAULTS {
        weights.into_iter().for_each(|input| scope.allow_override(input));
    }
    inputs.into_iter().try_for_each(|input| scope.add_input(input))?;
    // The import fails if an output needs one of these, so runs may give anything for them.
    for input in body.inputs.iter().filter(|input| scope.refused.contains_key(&input.name)) {
        scope.graph.omit_input(&input.name, None);
    }
    operations.into_iter().try_for_each(|operation| scope.add_operation(operation))?;

    let is_result = |info: &&proto::ValueInfo| !states.values().any(|next| *next == info.name);
    let results = || body.outputs.iter().filter(is_result);
    let output = |proto::ValueInfo { name, .. }: &proto::ValueInfo| {
        scope.four_bits.refuse(std::slice::from_ref(name))?;
        Ok((name.clone(), scope.float64s.output(name, scope.read(name)?)?))
    };
    let outputs = results().map(output).collect::<Result<Vec<_>>>()?;
    apply_metadata(&model.metadata, &scope, &outputs)?;
    let output_dims = results().map(|info| scope::dims(info.tensor_type()?)).collect();
    let Scope { graph, vars: values, refused, .. } = scope;
    let (weights, loaded_values, files) = (floats, graph.value_count(), Vec::new());
    Ok(Model { graph, values, refused, outputs, output_dims, weights, loaded_values, files })
}

/// Keeps the first of the outputs that share a name, and as ONNX Runtime does, the last of such
/// initializers.
fn drop_repeats(body: &mut proto::Graph) {
    let mut names = HashSet::new();
    body.outputs.retain(|output| names.insert(output.name.clone()));
    names.clear();
    body.initializers.reverse();
    body.initializers.retain(|initializer| names.insert(initializer.name.clone()));
    body.initializers.reverse();
}

/// Takes a graph's nodes, with functions inlined and in the order of execution. Fails before any
/// weight is decoded if the model needs operators that are missing.
fn operations(body: &mut proto::Graph, model: &proto::Model) -> Result<Vec<Operation>> {
    let count = body.nodes.len();
    if count > MAX_OPERATORS {
        return Err(unsupported!("the model has {count} nodes; the limit is {MAX_OPERATORS}"));
    }
    let operations = inline::inline(body, &model.opsets, &model.functions)?;
    let kept = model.metadata.iter().filter_map(|entry| entry.key.strip_prefix(KEEP));
    support::check(&operations, body.outputs.iter().map(|it| &*it.name).chain(kept).collect())?;
    if let Some(opset) = inline::version(&model.opsets, "").filter(|&it| it > NEWEST_OPSET) {
        log::warn!(
            "the model has opset {opset}; its operators are read as of opset {NEWEST_OPSET}"
        );
    }
    Ok(operations)
}

/// Assigns to the states, and has the outputs depend on the values that are to be kept.
fn apply_metadata(
    metadata: &[proto::Entry],
    scope: &Scope<'_>,
    outputs: &[(String, Var)],
) -> Result<()> {
    for proto::Entry { key, value } in metadata.iter().filter(|it| it.key.starts_with(OWN_KEYS)) {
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
    Ok(())
}
