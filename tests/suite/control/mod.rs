//! Branches, loops, and sizes that depend on what the device computes.

mod branches;
mod files;
mod loops;
mod options;
mod search;
mod stages;

use crate::harness::*;

/// The sequence, and the same after its graph has been saved and loaded twice. With a `name`, the
/// file goes to ONNX's checker too, which refuses an output whose rank may vary.
fn built_and_loaded(name: Option<&str>, outputs: &[(&str, &Var)]) -> Result<[Sequence; 2]> {
    let (graph, outputs) = (outputs[0].1.graph(), || outputs.iter().map(|it| (it.0, it.1.clone())));
    let saved = graph.to_onnx(outputs())?;
    name.inspect(|name| keep_for_peer(&format!("control/{name}.onnx"), &saved));
    let saved = Model::from_onnx(graph.node(), &saved)?.to_onnx()?;
    Ok([graph.compile(outputs())?, Sequence::from_onnx(graph.node(), &saved)?])
}

/// Whether the sum is positive, which only the device knows.
fn is_positive(x: &Var) -> Result<Var> {
    x.sum([], false)?.greater(0.0)
}

/// The positive elements of a list.
fn positives(x: &Var) -> Result<Var> {
    x.compress(&x.greater(0.0)?, 0)
}

fn list(graph: &Graph) -> Result<Var> {
    graph.input("x", DType::F32, ["n"])
}

async fn y_of(sequence: &mut Sequence, x: &[f32]) -> Result<Vec<f64>> {
    Ok(floats(&sequence.run([("x", vector(x))]).await?["y"]))
}
