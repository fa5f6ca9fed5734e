//! Recomputing, swapping and defragmenting.

mod limits;
mod perceptron;
mod recomputation;

use perceptron::perceptron;

use crate::harness::*;

const WIDTH: usize = 16;

fn graph_with(node: &CompNode, options: &[(&str, i64)]) -> Result<Graph> {
    let graph = Graph::new(node);
    options.iter().try_for_each(|&(name, value)| graph.set_option(name, value).map(drop))?;
    Ok(graph)
}

fn training(node: &CompNode, layers: usize, options: &[(&str, i64)]) -> Result<Sequence> {
    let graph = graph_with(node, options)?;
    graph.compile(perceptron(&graph, layers, WIDTH)?.0)
}

/// Fails too if there is nothing but zeros to compare.
#[track_caller]
fn assert_same(actual: &Outputs, expected: &Outputs) {
    for (name, expected) in expected.iter() {
        assert!(floats(expected).iter().any(|x| x.is_normal()), "{name} has faded");
        assert!(actual[name] == *expected, "{name} differs");
    }
}
