//! Taking turns, and printing the ratios.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use compnode::{Argument, Buffer, CompNode, Kernel, Result};

use crate::references::{self, FACTOR, Reference};

const ROUNDS: usize = 31;
const TARGET: f64 = 1.5;
const FIRST_RESULT_MS: f64 = 20.0;

/// The entry point, the side of its square of floats, the invocations along x and y, and its twin.
const CASES: [(&str, usize, [usize; 2], Reference); 6] = [
    ("saxpy", 2048, [2048 * 2048, 1], references::saxpy),
    ("stencil_inside", 2048, [2048; 2], references::stencil::<false>),
    ("stencil_clamped", 2048, [2048; 2], references::stencil::<true>),
    ("matmul", 512, [512; 2], references::matmul),
    ("mandelbrot", 512, [512; 2], references::mandelbrot),
    ("nbody", 128, [128 * 128 / 4, 1], references::nbody),
];

pub fn main() -> Result<ExitCode> {
    // This node computes on the caller's thread.
    let node = CompNode::load_blocking("cpu:default")?;
    let mut has_missed = false;
    let mut verdict = |figure: f64, target: f64| {
        has_missed |= figure > target;
        if figure > target { "  missed" } else { "" }
    };

    let [first, median] = time_first_results(&node)?.map(milliseconds);
    println!(
        "From 100 lines to a result: {first:.1} ms for the process's first kernel, then {median:.1}; \
         the target is {FIRST_RESULT_MS}{}",
        verdict(first.max(median), FIRST_RESULT_MS)
    );
    println!("On one thread; the fastest of {ROUNDS} alternations");
    println!("{:16} {:>8} {:>8} {:>6} {:>7}", "kernel", "WGSL ms", "Rust ms", "ratio", "target");
    for (name, side, invocations, reference) in CASES {
        let [wgsl, rust] = compare(&node, name, side, invocations, reference)?.map(milliseconds);
        let (ratio, verdict) = (wgsl / rust, verdict(wgsl / rust, TARGET));
        println!("{name:16} {wgsl:8.2} {rust:8.2} {ratio:6.2} {TARGET:7.1}{verdict}");
    }
    Ok(if has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The best times of the WGSL and of the Rust, which must give the same results.
fn compare(
    node: &CompNode,
    entry: &str,
    side: usize,
    [x, y]: [usize; 2],
    reference: Reference,
) -> Result<[Duration; 2]> {
    let source = concat!(include_str!("common.wgsl"), include_str!("loops.wgsl"));
    let kernel = Kernel::builder(source).entry(entry).build()?;
    let [width, height, _] = kernel.workgroup_size().map(|it| it as usize);
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = || (0..side * side).map(|_| random.f32()).collect::<Vec<_>>();
    let (input, mut output) = (values(), values());
    let buffers = [upload(node, &input)?, upload(node, &output)?];

    let (mut wgsl, mut rust) = (Duration::MAX, Duration::MAX);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        node.launch(&kernel, [x / width, y / height], arguments(side, &buffers))?;
        pollster::block_on(node.sync())?;
        wgsl = wgsl.min(start.elapsed());

        let start = Instant::now();
        reference(side, black_box(&input), black_box(&mut output));
        rust = rust.min(start.elapsed());
    }
    let theirs = pollster::block_on(buffers[1].read(..))?;
    assert!(bytemuck::cast_slice::<_, f32>(&theirs) == output, "the results of {entry} differ");
    Ok([wgsl, rust])
}

/// From a kernel's text until one workgroup's results have been read: the first time, and the median.
fn time_first_results(node: &CompNode) -> Result<[Duration; 2]> {
    const SIDE: usize = 8;
    let source = concat!(include_str!("common.wgsl"), include_str!("scene.wgsl"));
    let buffers = [upload(node, &[0.0; SIDE * SIDE])?, upload(node, &[0.0; SIDE * SIDE])?];
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        // No cache has seen this text.
        let source = format!("{source}// {round}");
        let start = Instant::now();
        node.launch(&Kernel::from_wgsl(&source)?, [1], arguments(SIDE, &buffers))?;
        let picture = pollster::block_on(buffers[1].read(..))?;
        times.push(start.elapsed());
        assert!(bytemuck::cast_slice::<_, f32>(&picture).iter().all(|&it| it > 0.0), "it is dark");
    }
    let first = times[0];
    times.sort();
    Ok([first, times[ROUNDS / 2]])
}

fn arguments(side: usize, [input, output]: &[Buffer; 2]) -> [(&'static str, Argument); 3] {
    let params = Argument::value(&[FACTOR.to_bits(), side as u32, side as u32]);
    [("params", params), ("input", input.into()), ("output", output.into())]
}

fn upload(node: &CompNode, values: &[f32]) -> Result<Buffer> {
    let buffer = node.alloc(size_of_val(values))?;
    buffer.write(0, bytemuck::cast_slice(values)).map(|()| buffer)
}
