//! Long use leaves memory and handles flat. Each test measures a process of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::harness::*;

conformance!(replays_leave_everything_flat, new_threads_and_sequences_leave_everything_flat);

/// What `malloc` and the drivers may come to cache. A block leaked by each replay is twice this in
/// the shortest test.
const HEAP_NOISE: i64 = 48 << 10;

const HEAP: &str = "bytes of heap";

fn simulator_of(node: &CompNode) -> Option<Simulator> {
    vendors().find(|&vendor| vendor == node.locator().device_type()).and_then(Simulator::of)
}

/// Whatever could leak, by name.
fn measure(node: &CompNode) -> BTreeMap<&'static str, i64> {
    let entries = |folder| std::fs::read_dir(folder).unwrap().count() as i64;
    let mut levels = BTreeMap::from([
        ("threads", entries("/proc/self/task")),
        ("file descriptors", entries("/proc/self/fd")),
        ("used bytes of the pool", node.memory_status().used as i64),
        ("reserved bytes of the pool", node.memory_status().reserved as i64),
    ]);
    if let Some(simulator) = simulator_of(node) {
        levels.insert("handles of the driver", simulator.count("live handles"));
    }
    #[cfg(feature = "wgpu-31")]
    if let Some(report) = node.wgpu_device().and_then(|it| it.0.generate_allocator_report()) {
        levels.insert("allocations of wgpu", report.allocations.len() as i64);
    }
    // SAFETY: it has no preconditions. Unlike Rust's allocator, it sees the drivers' memory too.
    let heap = unsafe { libc::mallinfo2() };
    levels.insert(HEAP, (heap.uordblks + heap.hblkhd) as i64);
    levels
}

/// Whether nothing has grown after `work`.
fn stays_flat(node: &CompNode, work: impl FnOnce() -> Result<()>) -> Result<bool> {
    let before = measure(node);
    work()?;
    let has_grown = |(&name, &level): (&&str, &i64)| {
        level > before[name] + if name == HEAP { HEAP_NOISE } else { 0 }
    };
    let mut after = measure(node);
    // Threads end, and let go of the last run, a moment after it has been reported.
    for _ in 0..500 {
        if after.iter().any(has_grown) {
            std::thread::sleep(Duration::from_millis(10));
            after = measure(node);
        }
    }
    println!("{node} went from {before:?} to {after:?}");
    Ok(!after.iter().any(has_grown))
}

/// Runs a few rounds to fill the caches. Nothing may grow over the `rounds` after those.
///
/// A driver's cache also grows whenever more work is in flight than ever before, which is up to the
/// scheduler. Unlike a leak, that ends; so growth is looked for again, over twice as many rounds.
fn assert_flat(
    node: &CompNode,
    rounds: usize,
    mut round: impl FnMut() -> Result<()>,
) -> Result<()> {
    let simulator = simulator_of(node);
    // The simulator's list of calls would pass for a leak.
    let mut round = || round().map(|()| drop(simulator.as_ref().map(Simulator::take_calls)));
    (0..3).try_for_each(|_| round())?;
    for factor in [1, 2, 4, 8] {
        if stays_flat(node, || (0..factor * rounds).try_for_each(|_| round()))? {
            return Ok(());
        }
    }
    panic!("{node} keeps growing");
}

/// `y = x + w`. It also counts its runs, in a state.
fn counter(node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let (runs, one) = (graph.state("runs", vector(&[0]))?, graph.constant(vector(&[1]))?);
    runs.assign(&runs.add(&one)?)?;
    graph.compile([("y", graph.input("x", DType::I32, ["n"])?.add(&one)?)])
}

/// A third of the replays each are `run` with changing shapes, `execute` fed back, and frozen.
fn replay(node: &CompNode, replays: usize) -> Result<()> {
    const EACH: i32 = 100;
    let (mut on_host, mut on_device) = (counter(node)?, counter(node)?);
    let mut frozen = counter(node)?.freeze_for([("x", [2])])?;
    let (mut x, mut done) = (DeviceTensor::from_host(node, &vector(&[0; 3]))?, 0);
    on_device.set_max_in_flight(2)?;
    assert_flat(node, replays.div_ceil(3 * EACH as usize), || {
        for _ in 0..EACH {
            let len = 1 + done as usize % 3;
            let outputs = on_host.run_blocking([("x", vector(&vec![done; len]))])?;
            assert_eq!(outputs["y"], vector(&vec![done + 1; len]));
            x = on_device.execute([("x", &x)])?.take("y").unwrap();
            let outputs = frozen.run_blocking([("x", vector(&[done; 2]))])?;
            assert_eq!(outputs["y"], vector(&[done + 1; 2]));
            done += 1;
        }
        assert_eq!(x.to_host_blocking()?, vector(&[done; 3]));
        assert_eq!(frozen.state("runs")?.to_host_blocking()?, vector(&[done]));
        Ok(())
    })
}

/// In each cycle a new thread compiles a sequence, runs it and an instance, and ends.
fn cycle(node: &CompNode, cycles: usize) -> Result<()> {
    /// The warm-up then has more threads than a wgpu device lets call it.
    const EACH: usize = 25;
    let serve = || {
        let (mut sequence, x) = (counter(node)?, vector(&[1; 1000]));
        let y = sequence.instance()?.execute([("x", x)])?.take("y").unwrap();
        node.create_event(EventFlags::TIMING)?.record()?;
        assert_eq!(sequence.run_blocking([("x", y)])?["y"], vector(&[3; 1000]));
        Ok(())
    };
    assert_flat(node, cycles.div_ceil(EACH), || {
        (0..EACH).try_for_each(|_| std::thread::scope(|scope| scope.spawn(serve).join().unwrap()))
    })
}

/// Attends to a cache of 2,000 lengths that have not been seen before.
fn grow(node: &CompNode) -> Result<()> {
    let graph = Graph::new(node);
    let (query, cache) = (
        graph.input("query", DType::F32, [1, 4])?,
        graph.input("cache", DType::F32, dims!["past", 4])?,
    );
    let cache = Var::concat([&cache, &query], 0)?;
    let mut sequence = graph
        .compile([("y", query.matmul(&cache.transpose([1, 0])?)?.softmax(-1)?.matmul(&cache)?)])?;
    let mut run = |lengths: std::ops::Range<usize>| {
        lengths.into_iter().try_for_each(|past| {
            let inputs = [
                ("query", Tensor::zeros(DType::F32, [1, 4])?),
                ("cache", Tensor::zeros(DType::F32, [past, 4])?),
            ];
            simulator_of(node).iter().for_each(|it| drop(it.take_calls()));
            sequence.run_blocking(inputs).map(drop)
        })
    };
    // All are within one capacity, and the first fill the cache of bound sizes.
    run(3790..4090)?;
    // A card keeps a staging block for each power of two of bytes, and these inputs span two.
    run(1789..1790)?;
    assert!(stays_flat(node, || run(1790..3790))?);
    Ok(())
}

/// Feeds a decoder its own cache for over ten thousand tokens. Only the cache's capacity may grow.
fn generate(node: &CompNode) -> Result<()> {
    const WIDTH: usize = 8;
    let graph = Graph::new(node);
    let (token, past) = (
        graph.input("token", DType::F32, [1, 1, 1, WIDTH])?,
        graph.input("past", DType::F32, dims![1, 1, "past", WIDTH])?,
    );
    let present = Var::concat([&past, &token.neg()?], 2)?;
    let weights = token.matmul(&present.transpose([0, 1, 3, 2])?)?.softmax(-1)?;
    let mut sequence = graph.compile([("y", weights.matmul(&present)?), ("present", present)])?;
    let mut cache = DeviceTensor::from_host(node, &Tensor::zeros(DType::F32, [1, 1, 0, WIDTH])?)?;
    let mut tokens = |count: usize| {
        (0..count).try_for_each(|_| {
            let token = tensor(&[1, 1, 1, WIDTH], &[0.5f32; WIDTH]);
            let mut outputs =
                sequence.execute([("token", token.into()), ("past", Input::from(&cache))])?;
            cache = outputs.take("present").unwrap();
            simulator_of(node).iter().for_each(|it| drop(it.take_calls()));
            assert_close(&outputs["y"].to_host_blocking()?, &[-0.5; WIDTH], 1e-3, cache.shape());
            Ok::<_, Error>(())
        })
    };
    // The capacity doubles at each power of two, and the first tokens fill the cache of bound sizes.
    tokens(8192 + 300)?;
    assert!(stays_flat(node, || tokens(7000))?);
    let most = 4 * 16384 * WIDTH * size_of::<f32>();
    assert!(node.memory_status().used < most as u64, "{:?}", node.memory_status());
    Ok(())
}

async fn replays_leave_everything_flat(node: CompNode) -> Result<()> {
    if delegated().is_none() { replay(&node, 3000) } else { Ok(()) }
}

async fn new_threads_and_sequences_leave_everything_flat(node: CompNode) -> Result<()> {
    if delegated().is_none() { cycle(&node, 200) } else { Ok(()) }
}

/// Makes a slow test of `work` for each kind of backend, which prints what it measured.
macro_rules! at_length {
    ($name:ident, $work:expr) => {
        at_length!($name, $work, cpu0, wgpu0, gpu0);
    };
    ($name:ident, $work:expr, $($locator:ident),+) => {
        mod $name {
            use super::*;
            $(
                #[test]
                #[ignore = "slow; `scripts/test --full` runs it"]
                fn $locator() {
                    run_alone(from_scratch(with_node(stringify!($locator), async |node| {
                        let Some(printed) = delegated() else { return $work(&node) };
                        printed.lines().filter(|line| line.contains("went from")).for_each(note);
                        Ok(())
                    })));
                }
            )+
        }
    };
}

at_length!(a_million_replays, |node| replay(node, 1_000_000));
at_length!(three_thousand_threads, |node| cycle(node, 3000));
at_length!(two_thousand_lengths, grow);
at_length!(fifteen_thousand_tokens, generate);
