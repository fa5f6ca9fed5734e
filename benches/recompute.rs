//! The forward and backward pass of a 64-layer perceptron, with recomputation beside without.
//!
//! `cargo bench --bench recompute [LOCATOR]` fails if it takes over 1.45 times the time, or over
//! 0.35 times the memory.

#[cfg(not(target_family = "wasm"))]
#[path = "../tests/suite/savers/perceptron.rs"]
mod perceptron;

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> compnode::Result<std::process::ExitCode> {
    use std::process::ExitCode;
    use std::time::Instant;

    use compnode::{CompNode, Graph, Tensor};

    const BATCH: usize = 2048;
    const WIDTH: usize = 128;
    const ROUNDS: usize = 21;
    const TIME_TARGET: f64 = 1.45;
    const MEMORY_TARGET: f64 = 0.35;

    let locator = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let graph = Graph::new(&CompNode::load_blocking(locator.as_deref().unwrap_or("cpu:default"))?);
    let (gradients, _) = perceptron::perceptron(&graph, 64, WIDTH)?;
    let plain = graph.compile(gradients.clone())?;
    graph.set_option("enable_sublinear_memory_opt", 1)?;
    let mut sequences = [plain, graph.compile(gradients)?];

    let x =
        Tensor::from_vec([BATCH, WIDTH], (0..BATCH * WIDTH).map(|_| fastrand::f32()).collect())?;
    let mut times = [f64::INFINITY; 2];
    for _ in 0..ROUNDS {
        let mut results = Vec::new();
        for (sequence, fastest) in sequences.iter_mut().zip(&mut times) {
            let start = Instant::now();
            results.push(sequence.run_blocking([("x", &x)])?);
            *fastest = fastest.min(start.elapsed().as_secs_f64() * 1e3);
        }
        assert!(results[0].iter().eq(results[1].iter()), "the results differ");
    }

    let arenas = sequences.map(|it| it.latest_plan().expect("it has run").arena_bytes as f64 / 1e6);
    let mut status = ExitCode::SUCCESS;
    println!("| On `{}` | Recomputing | Keeping | Ratio |\n|---|---|---|---|", graph.node());
    for (name, [keeping, recomputing], target) in
        [("Time, in ms", times, TIME_TARGET), ("Arena, in MB", arenas, MEMORY_TARGET)]
    {
        let ratio = recomputing / keeping;
        println!("| {name} | {recomputing:.1} | {keeping:.1} | {ratio:.2} |");
        if ratio > target {
            eprintln!("that ratio is above its target of {target}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
