//! The bodies of If, Loop and Scan.
//!
//! Any graph can be moved into such a body, which makes a seed of each node test, and must not
//! change what it computes.

use std::mem::take;

use fastrand::Rng;
use prost::Message;

use super::mutate::{self, change_graph, change_list};
use super::parts::{self, BOOL, INT64, decoded, feed, int, node, subgraph, tensor, untyped};
use super::run::{Hazards, elements, run_at, unless_limited};
use crate::fuzz::{Target, accepted, one_of, pick};
use crate::onnx::proto::{Graph, Model, Node};

pub const TARGET: Target = Target { name: "subgraphs", seeds, mutate, check };

const ITERATIONS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Control {
    /// Both arms are the graph, so all their names clash.
    If(bool),
    /// Stacks the outputs of each iteration, as does a Scan.
    Loop,
    Scan,
}

const CONTROLS: [Control; 4] =
    [Control::If(true), Control::Loop, Control::If(false), Control::Scan];

fn seeds() -> Vec<Vec<u8>> {
    let mut rng = Rng::with_seed(0);
    let mut seeds = Vec::new();
    // The quantized layers are there even if the node tests have not been generated.
    let plain = [super::seeds(), (super::four_bits::TARGET.seeds)()].concat();
    for (number, seed) in plain.into_iter().enumerate() {
        let mut model = decoded(&seed);
        if parts::has_node(&mut model, |it| it.attributes.iter().any(|it| it.subgraph.is_some())) {
            // There are few, and they would otherwise seldom be picked.
            seeds.extend((0..8).map(|_| mutate(&mut rng, &seed, &seed)));
            seeds.push(seed);
        } else if number % 5 == 0 {
            enclose_somehow(&mut rng, &mut model);
            seeds.push(model.encode_to_vec());
        }
    }
    seeds
}

/// Moves the top graph's nodes into a body. Its outputs are then those of the node with that body.
fn enclose(model: &mut Model, control: Control) {
    let mark = parts::fresh_mark(model);
    let [decider, index, holds] = ["decider", "index", "holds"].map(|it| format!("{mark}{it}"));
    let graph = model.graph.get_or_insert_default();
    let names = parts::output_names(graph);
    let mut body = Graph {
        nodes: take(&mut graph.nodes),
        outputs: names.iter().map(|it| untyped(it)).collect(),
        ..Graph::default()
    };
    graph.value_infos.append(&mut graph.outputs);
    let (op_type, attributes, value) = match control {
        Control::If(condition) => {
            let arms = ["then_branch", "else_branch"].map(|name| subgraph(name, body.clone()));
            ("If", arms.into(), tensor(&decider, BOOL, &[], vec![condition.into()]))
        }
        Control::Loop => {
            body.inputs = vec![untyped(&index), untyped(&holds)];
            body.outputs.insert(0, untyped(&holds));
            let limit = tensor(&decider, INT64, &[], (ITERATIONS as i64).to_le_bytes().into());
            ("Loop", vec![subgraph("body", body)], limit)
        }
        Control::Scan => {
            body.inputs = vec![untyped(&index)];
            let scanned = tensor(&decider, BOOL, &[ITERATIONS as i64], vec![0; ITERATIONS]);
            ("Scan", vec![subgraph("body", body), int("num_scan_inputs", 1)], scanned)
        }
    };
    let outputs = Vec::from_iter(names.iter().map(|name| format!("{name}{mark}")));
    graph.outputs = outputs.iter().map(|it| untyped(it)).collect();
    graph.nodes.push(Node { outputs, ..node(op_type, &[&decider], &[], attributes) });
    feed(graph, value);
}

fn enclose_somehow(rng: &mut Rng, model: &mut Model) {
    enclose(model, pick(rng, &CONTROLS));
    if rng.bool() {
        carry(rng, model.graph.get_or_insert_default());
    }
}

/// Has a Loop or a Scan carry one of the graph's inputs, which its body replaces by some output.
fn carry(rng: &mut Rng, graph: &mut Graph) -> Option<()> {
    let name = one_of(rng, &graph.inputs)?.name.clone();
    let node = one_of(rng, graph.nodes.iter_mut().filter(|it| it.op_type != "If"))?;
    let (first_input, first_output) = if node.op_type == "Loop" { (2, 1) } else { (0, 0) };
    let body = parts::subgraphs(node).next()?;
    let next = one_of(rng, body.outputs.get(first_output..)?).filter(|_| rng.u8(..4) > 0).cloned();
    body.outputs.insert(first_output, next.unwrap_or(untyped(&name)));
    body.inputs.insert(first_input.min(body.inputs.len()), untyped(&name));
    let last = format!("{name}@{}", node.outputs.len());
    node.inputs.resize(node.inputs.len().max(first_input), String::new());
    node.inputs.insert(first_input, name);
    node.outputs.insert(0, last.clone());
    graph.outputs.push(untyped(&last));
    Some(())
}

fn mutate(rng: &mut Rng, input: &[u8], donor: &[u8]) -> Vec<u8> {
    let (mut model, mut other) = (decoded(input), decoded(donor).graph.unwrap_or_default());
    let graph = model.graph.get_or_insert_default();
    let mut names = vec![String::new()];
    parts::each_name(graph, &mut |name| names.push(name.clone()));
    match rng.u8(..16) {
        0..5 => return mutate::mutate(rng, input, donor),
        5 => enclose_somehow(rng, &mut model),
        6 => _ = carry(rng, graph),
        7..10 => _ = rewire(rng, graph, &names),
        10 => {
            // The donor's inputs become constants of the body.
            let body = some_body(rng, graph);
            let inputs = body.inputs.len();
            mutate::append(rng, body, other);
            body.inputs.truncate(inputs);
        }
        _ => {
            let (body, other) = (some_body(rng, graph), take(some_body(rng, &mut other)));
            change_graph(rng, body, other);
        }
    }
    model.encode_to_vec()
}

/// A subgraph at any depth, or the graph itself if it has none.
pub fn some_body<'a>(rng: &mut Rng, graph: &'a mut Graph) -> &'a mut Graph {
    let count = graph.nodes.iter_mut().flat_map(parts::subgraphs).count();
    if count == 0 {
        return graph;
    }
    let mut bodies = graph.nodes.iter_mut().flat_map(parts::subgraphs);
    let body = bodies.nth(rng.usize(..count)).expect("they have been counted");
    if rng.u8(..4) > 0 { some_body(rng, body) } else { body }
}

/// Changes what a body takes, gives or reads. A name may be from any scope, and so may shadow another.
fn rewire(rng: &mut Rng, graph: &mut Graph, names: &[String]) -> Option<()> {
    let (name, body) = (one_of(rng, names)?.clone(), some_body(rng, graph));
    match rng.u8(..8) {
        0 => change_list(rng, &mut body.inputs, |_| untyped("unused")),
        1 => rng.shuffle(&mut body.outputs),
        2 => body.outputs.push(untyped(&name)),
        3 | 4 => one_of(rng, &mut body.outputs)?.name = name,
        5 | 6 => *one_of(rng, body.nodes.iter_mut().flat_map(|it| &mut it.inputs))? = name,
        _ => {
            let old = one_of(rng, names)?;
            parts::each_name(body, &mut |it| _ = (it == old).then(|| it.clone_from(&name)));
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
    let Some(plain) = accepted(run_at(0, decoded(input))).filter(|it| !it.is_empty()) else {
        return true;
    };
    let control = CONTROLS[input.len() % CONTROLS.len()];
    enclose(&mut model, control);
    let stack: &[usize] = if let Control::If(_) = control { &[] } else { &[ITERATIONS] };
    let enclosed = unless_limited(run_at(0, model), &format!("within {control:?}, the graph"));
    for ((name, plain), (_, enclosed)) in plain.iter().zip(enclosed.iter().flatten()) {
        let expected = elements(plain).repeat(stack.iter().product());
        assert_eq!(enclosed.shape(), [stack, plain.shape()].concat(), "{name:?} in {control:?}");
        assert_eq!(elements(enclosed), expected, "{control:?} changes {name:?}");
    }
    true
}
