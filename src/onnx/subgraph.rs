//! Graphs within attributes.
//!
//! Two subgraphs may use one name for different values. Such names are changed, so that all of a
//! model's values are in one scope.

use std::collections::{HashMap, HashSet};

use super::inline::Operation;
use super::proto;
use crate::base::error::{Error, unsupported};

pub(super) struct Subgraph {
    /// The name of the attribute that held it.
    pub attribute: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub initializers: Vec<proto::Tensor>,
    pub sparse_initializers: Vec<proto::SparseTensor>,
    /// In the order of execution.
    pub operations: Vec<Operation>,
}

impl Subgraph {
    /// The names of its values, without those of its own subgraphs.
    pub fn own_names(&self) -> impl Iterator<Item = &String> {
        let results = self.operations.iter().flat_map(|it| &it.node.outputs);
        self.inputs.iter().chain(self.initializers.iter().map(|it| &it.name)).chain(results)
    }

    /// The error for an operator that takes no such attribute.
    pub fn refusal(&self) -> Error {
        unsupported!("the attribute {:?} is not supported", self.attribute)
    }
}

/// The names of a graph's own values, without those of its subgraphs.
pub(super) fn defined(graph: &proto::Graph) -> impl Iterator<Item = &String> {
    let sparse = graph.sparse_initializers.iter().flat_map(|it| &it.values);
    let weights = graph.initializers.iter().chain(sparse).map(|it| &it.name);
    let results = graph.nodes.iter().flat_map(|it| &it.outputs);
    graph.inputs.iter().map(|it| &it.name).chain(weights).chain(results).filter(|it| !it.is_empty())
}

/// Every name in a graph that is not in one of its nodes.
pub(super) fn listed_names(graph: &mut proto::Graph) -> impl Iterator<Item = &mut String> {
    let infos = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.value_infos);
    let sparse = graph.sparse_initializers.iter_mut().flat_map(|it| &mut it.values);
    let weights = graph.initializers.iter_mut().chain(sparse).map(|it| &mut it.name);
    infos.map(|it| &mut it.name).chain(weights)
}

/// Renames those of a graph's own values whose names are `taken`, and adds them all to these.
pub(super) fn set_apart(graph: &mut proto::Graph, taken: &mut HashSet<String>) {
    let clashes = Vec::from_iter(defined(graph).filter(|&name| taken.contains(name)).cloned());
    taken.extend(defined(graph).cloned());
    let mut renamed = HashMap::new();
    for name in clashes {
        let mut fresh = format!("{name}#{}", taken.len());
        while !taken.insert(fresh.clone()) {
            fresh.push('#');
        }
        renamed.insert(name, fresh);
    }

    let mut graphs = Vec::from_iter((!renamed.is_empty()).then_some(graph));
    let rename = |name: &mut String| _ = renamed.get(name).inspect(|fresh| name.clone_from(fresh));
    while let Some(graph) = graphs.pop() {
        listed_names(graph).for_each(rename);
        for node in &mut graph.nodes {
            node.inputs.iter_mut().chain(&mut node.outputs).for_each(rename);
            graphs.extend(node.attributes.iter_mut().filter_map(|it| it.subgraph.as_deref_mut()));
        }
    }
}
