//! A model's local functions.
//!
//! Any graph can be moved into a function, which makes a seed of each node test, and must not change
//! what it computes.

use std::collections::BTreeSet;
use std::mem::take;

use fastrand::Rng;
use prost::Message;

use super::mutate::{self, change_graph};
use super::parts::{self, decoded, node, untyped};
use super::run::{Hazards, elements, run_at, unless_limited};
use super::subgraphs;
use crate::fuzz::{Target, accepted, one_of, pick};
use crate::onnx::proto::{Attribute, Function, Graph, Model, Node, Opset};

pub const TARGET: Target = Target { name: "functions", seeds, mutate, check };

const DOMAIN: &str = "local";

fn seeds() -> Vec<Vec<u8>> {
    let outlined = |seed: &Vec<u8>| {
        let mut model = decoded(seed);
        outline(&mut model);
        model.encode_to_vec()
    };
    let (plain, with_subgraphs) = (super::seeds(), (subgraphs::TARGET.seeds)());
    plain.iter().step_by(6).chain(with_subgraphs.iter().step_by(3)).map(outlined).collect()
}

/// Moves the top graph's nodes into a new function, and calls that.
fn outline(model: &mut Model) {
    let mark = parts::fresh_mark(model);
    let graph = model.graph.get_or_insert_default();
    let weights = graph.initializers.iter().map(|it| &it.name);
    let inputs = BTreeSet::from_iter(graph.inputs.iter().map(|it| &it.name).chain(weights));
    let mut outputs = parts::output_names(graph);
    outputs.retain(|name| !inputs.contains(name));
    let inputs = Vec::from_iter(inputs.into_iter().cloned());

    let mut body = as_graph(take(&mut graph.nodes), &inputs, &outputs);
    parts::each_name(&mut body, &mut |name| _ = (!name.is_empty()).then(|| name.push_str(&mark)));
    let (given, defaults) = pass_attributes(&mut body.nodes);
    let mut function =
        Function { name: mark, domain: DOMAIN.into(), defaults, ..Default::default() };
    set_body(&mut function, body);
    let call = node(&function.name, &[], &[], given);
    graph.nodes.push(Node { inputs, outputs, domain: DOMAIN.into(), ..call });
    model.functions.push(function);
}

/// Turns attributes into references. Gives the call's attributes and the function's defaults, which
/// by turns hold the value, or a wrong one that the call overrides.
fn pass_attributes(nodes: &mut [Node]) -> (Vec<Attribute>, Vec<Attribute>) {
    let (mut given, mut defaults, mut count) = (Vec::new(), Vec::new(), 0);
    parts::each_nested(nodes, &mut |node| {
        for attribute in node.attributes.iter_mut().filter(|it| it.subgraph.is_none()) {
            count += 1;
            let (name, reference) = (take(&mut attribute.name), format!("a{count}"));
            let (kind, value) = (attribute.kind, take(attribute));
            let value = Attribute { name: reference.clone(), ..value };
            match count % 3 {
                0 => given.push(value),
                1 => defaults.push(value),
                _ => {
                    defaults.push(parts::int(&reference, -99));
                    given.push(value);
                }
            }
            *attribute = Attribute { name, kind, reference, ..Attribute::default() };
        }
    });
    (given, defaults)
}

fn as_graph(nodes: Vec<Node>, inputs: &[String], outputs: &[String]) -> Graph {
    let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().map(|it| untyped(it)).collect());
    Graph { nodes, inputs, outputs, ..Graph::default() }
}

fn take_body(function: &mut Function) -> Graph {
    as_graph(take(&mut function.nodes), &function.inputs, &function.outputs)
}

fn set_body(function: &mut Function, body: Graph) {
    [function.inputs, function.outputs] =
        [body.inputs, body.outputs].map(|all| all.into_iter().map(|it| it.name).collect());
    function.nodes = body.nodes;
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let (mut model, mut other) = (decoded(input), decoded(donor));
    match rng.u8(..16) {
        0..4 => return mutate::mutate(rng, input, donor),
        4 => return (subgraphs::TARGET.mutate)(rng, input, donor),
        5 => outline(&mut model),
        6 => {
            // Where their names clash, one function is called twice, or hides the other.
            model.functions.append(&mut other.functions);
            let graph = model.graph.get_or_insert_default();
            mutate::append(rng, graph, other.graph.unwrap_or_default());
        }
        7..11 => _ = change_interface(rng, &mut model),
        _ => {
            let other = one_of(rng, &mut other.functions).map(take_body).unwrap_or_default();
            if let Some(function) = one_of(rng, &mut model.functions) {
                let mut body = take_body(function);
                let graph =
                    if rng.bool() { subgraphs::some_body(rng, &mut body) } else { &mut body };
                change_graph(rng, graph, other);
                set_body(function, body);
            }
        }
    }
    model.encode_to_vec()
}

/// Changes how a function is found, or what passes between it and its callers.
fn change_interface(rng: &mut Rng, model: &mut Model) -> Option<()> {
    let callee = one_of(rng, &model.functions)?.name.clone();
    let function = one_of(rng, &mut model.functions)?;
    let results = function.nodes.iter().flat_map(|it| &it.outputs);
    let name = one_of(rng, function.inputs.iter().chain(results)).cloned().unwrap_or_default();
    match rng.u8(..12) {
        0 => *one_of(rng, &mut function.inputs)? = name,
        1 | 2 => *one_of(rng, &mut function.outputs)? = name,
        3 => function.outputs.push(name),
        4 => _ = function.defaults.pop(),
        5 => function.opsets.push(Opset { domain: String::new(), version: rng.i64(6..=30) }),
        6 => function.overload = pick(rng, &["", "other"]).into(),
        7 => {
            let node = one_of(rng, &mut function.nodes)?;
            (node.op_type, node.domain) = (callee, DOMAIN.into());
        }
        8 => {
            let attributes = function.nodes.iter_mut().flat_map(|it| &mut it.attributes);
            one_of(rng, attributes)?.reference = format!("a{}", rng.u8(..4));
        }
        9 => {
            // A subgraph is passed as an attribute too.
            let attributes = function.nodes.iter_mut().flat_map(|it| &mut it.attributes);
            let attribute = one_of(rng, attributes.filter(|it| it.subgraph.is_some()))?;
            attribute.reference = format!("a{}", rng.u8(..4));
            let body = attribute.subgraph.take()?;
            function.defaults.push(parts::subgraph(&attribute.reference, *body));
        }
        _ => {
            // As a node's attributes, the defaults get the usual mutations.
            let holder = node("", &[], &[], take(&mut function.defaults));
            let mut graph = as_graph(vec![holder], &[], &[]);
            change_graph(rng, &mut graph, Graph::default());
            function.defaults = graph.nodes.swap_remove(0).attributes;
        }
    }
    Some(())
}

fn check(input: &[u8]) -> bool {
    let (is_accepted, mut model) = (super::check(input), decoded(input));
    // Metadata names values of the top graph.
    if !is_accepted || !model.metadata.is_empty() || Hazards::of(&mut model).is_random {
        return is_accepted;
    }
    let Some(plain) = accepted(run_at(0, decoded(input))) else { return true };
    outline(&mut model);
    let called = unless_limited(run_at(0, model), "as a function, the graph");
    for ((name, plain), (_, called)) in plain.iter().zip(called.iter().flatten()) {
        assert_eq!(called.ty(), plain.ty(), "a call changes the type of {name:?}");
        assert_eq!(elements(called), elements(plain), "a call changes {name:?}");
    }
    true
}
