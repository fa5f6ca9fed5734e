//! What surrounds a run: callbacks, reported errors, descriptions, and the options for memory.

use std::sync::{Arc, Mutex};

use crate::frozen::{at, lookup, used_memory};
use crate::harness::*;

conformance!(
    callbacks_see_each_good_run_in_order,
    a_callbacks_error_is_the_runs,
    the_first_reported_error_is_returned_once,
    nothing_runs_after_finalize,
    a_fake_run_prepares_and_gives_nothing,
    static_memory_can_be_allocated_by_compiling,
    dynamic_values_live_only_until_their_last_use,
    static_sources_are_what_a_plan_depends_on,
);

/// Collects the values that the callback of `name` is given.
fn watch(sequence: &mut Sequence, name: &str, seen: &Arc<Mutex<Vec<i32>>>) -> Result<()> {
    let seen = seen.clone();
    sequence.on_output(name, move |output| {
        seen.lock().unwrap().extend(output.as_slice::<i32>()?);
        Ok(())
    })
}

async fn callbacks_see_each_good_run_in_order(node: CompNode) -> Result<()> {
    for place in other_nodes().await?.iter().chain([&node]) {
        let (graph, seen) = (Graph::new(&node), Arc::default());
        let (table, i) = (graph.constant(vector(&[1, 2, 3]))?, graph.input("i", DType::I64, [1])?);
        let y = graph.with_node(place, || table.gather(&i, 0))?;
        let mut sequence = graph.compile([("square", y.mul(&y)?), ("y", y)])?;
        assert_fails!(watch(&mut sequence, "z", &seen), Invalid, "\"z\"", "square, y");
        watch(&mut sequence, "y", &seen)?;
        watch(&mut sequence, "square", &seen)?;

        let gate = Gate::before(&node).await?;
        sequence.execute(at(&[2]))?;
        let (bad, good) = (sequence.run(at(&[3])), sequence.run(at(&[1])));
        gate.open();
        good.await?;
        assert_eq!(*seen.lock().unwrap(), [9, 3, 4, 2]);
        assert_fails!(bad.await, Execution, "index 3");
        sequence.execute(at(&[4]))?;
        assert_fails!(sequence.wait().await, Execution, "index 4");
        sequence.freeze()?.run(at(&[0])).await?;
        assert_eq!(*seen.lock().unwrap(), [9, 3, 4, 2, 1, 1]);
    }
    Ok(())
}

async fn a_callbacks_error_is_the_runs(node: CompNode) -> Result<()> {
    let mut sequence = lookup(&Graph::new(&node))?;
    sequence.on_output("y", |y| match y.as_slice::<i32>()? {
        [10] => Err(Error::Invalid("too small".into())),
        [30] => panic!("too large"),
        _ => Ok(()),
    })?;
    assert_fails!(sequence.run(at(&[0])).await, Invalid, "callback of \"y\"", "too small");
    let outputs = sequence.execute(at(&[0]))?;
    assert_fails!(outputs["y"].to_host().await, Invalid, "too small");
    assert_fails!(sequence.wait().await, Invalid, "too small");
    if cfg!(panic = "unwind") {
        assert_fails!(sequence.run(at(&[2])).await, Execution, "too large");
    }
    assert_eq!(sequence.run(at(&[1])).await?["y"], vector(&[20]));
    sequence.wait().await?;
    node.sync().await
}

async fn the_first_reported_error_is_returned_once(node: CompNode) -> Result<()> {
    let (mut sequence, other) = (lookup(&Graph::new(&node))?, lookup(&Graph::new(&node))?);
    let (reporter, elsewhere) = (sequence.error_reporter(), CompNode::load("cpu1").await?);
    for message in ["first", "second"] {
        let reporter = reporter.clone();
        elsewhere.add_callback(move || reporter.report(Error::Execution(message.into())))?;
    }
    elsewhere.sync().await?;
    other.wait().await?;
    assert_fails!(
        sequence.wait().await,
        Execution,
        "first (1 more failed after it; the last: second)"
    );
    sequence.wait().await?;

    reporter.report(Error::Invalid("third".into()));
    assert_fails!(sequence.execute(at(&[0])), Invalid, "third");
    assert_eq!(sequence.run_id(), 0);
    sequence.execute(at(&[0]))?;
    sequence.wait().await
}

async fn nothing_runs_after_finalize(node: CompNode) -> Result<()> {
    let (mut sequence, seen) = (lookup(&Graph::new(&node))?, Arc::default());
    watch(&mut sequence, "y", &seen)?;
    let mut frozen = sequence.freeze_for([("i", [1])])?;
    let run = sequence.run(at(&[1]));
    finalize().await?;
    assert_eq!((&run.await?["y"], &*seen.lock().unwrap()), (&vector(&[20]), &vec![20]));

    assert_fails!(sequence.run(at(&[1])).await, Finalized);
    assert_fails!(sequence.execute(at(&[1])), Finalized);
    assert_fails!(sequence.previous_time(), Finalized);
    assert_fails!(sequence.clear_memory(), Finalized);
    assert_fails!(sequence.freeze_for([("i", [1])]), Finalized);
    assert_fails!(frozen.execute(at(&[1])), Finalized);
    assert_fails!(frozen.previous_time(), Finalized);
    assert_fails!(frozen.clear_memory(), Finalized);
    sequence.wait().await
}

async fn a_fake_run_prepares_and_gives_nothing(node: CompNode) -> Result<()> {
    let (graph, seen) = (Graph::new(&node), Arc::default());
    graph.set_option("fake_next_exec", 1)?;
    let mut sequence = lookup(&graph)?;
    watch(&mut sequence, "y", &seen)?;
    // The index would fail a run that computed.
    assert_eq!(sequence.run(at(&[9])).await?.iter().len(), 0);
    let prepared = used_memory();
    assert_eq!(sequence.run(at(&[1])).await?["y"], vector(&[20]));
    assert!(prepared > 0 && used_memory() == prepared);

    sequence.fake_next_exec();
    assert_eq!(sequence.execute(at(&[9]))?.iter().len(), 0);
    sequence.wait().await?;
    assert_eq!((sequence.run_id(), &*seen.lock().unwrap()), (3, &vec![20]));
    Ok(())
}

async fn static_memory_can_be_allocated_by_compiling(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let y = graph.input("x", DType::F32, [1024])?.relu()?;
    let _lazy = graph.compile([("y", y.clone())])?;
    assert_eq!(used_memory(), 0);

    graph.set_option("allocate_static_mem_after_graph_compile", 1)?;
    let mut sequence = graph.compile([("y", y.clone())])?;
    let allocated = used_memory();
    sequence.run([("x", random(&[1024], 1))]).await?;
    assert!(allocated >= 4096 && used_memory() == allocated);

    assert_fails!(lookup(&graph), Invalid, "allocate_static_mem", "i: i64[n]");
    graph.set_option("force_dynamic_alloc", 1)?;
    assert_fails!(graph.compile([("y", y)]), Invalid, "contradicts");
    Ok(())
}

async fn dynamic_values_live_only_until_their_last_use(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("force_dynamic_alloc", 1)?;
    graph.set_option("graph_opt_level", 0)?;
    let (x, order) = (graph.input("x", DType::I32, [4096])?, graph.input("i", DType::I64, [4096])?);
    let mut sequence = graph.compile([("y", (0..11).try_fold(x, |y, _| y.gather(&order, 0))?)])?;

    // How many values of x's size are alive, after each change.
    let live = Arc::new(Mutex::new(vec![0]));
    let log = live.clone();
    sequence.steps().next().unwrap().node.set_memory_hook(move |event| {
        let mut log = log.lock().unwrap();
        let change = if event.action == MemoryAction::Allocated { 1 } else { -1 };
        let now = log[log.len() - 1] + change;
        log.extend((event.bytes == 4 * 4096).then_some(now));
    });
    let (x, reversed) = (Vec::from_iter(0..4096), Vec::from_iter((0..4096).rev()));
    let order = vector(&Vec::from_iter(reversed.iter().map(|&it| i64::from(it))));
    for _ in 0..2 {
        let outputs = sequence.run([("x", &vector(&x)), ("i", &order)]).await?;
        assert_eq!((&outputs["y"], used_memory()), (&vector(&reversed), 0));
    }
    let live = live.lock().unwrap().clone();
    assert_eq!((live.len(), live.iter().max()), (1 + 2 * 2 * 12, Some(&2)));

    let outputs = sequence.execute([("x", vector(&x)), ("i", vector(&[4096i64; 4096]))])?;
    assert_fails!(outputs["y"].to_host().await, Execution, "index 4096");
    assert_fails!(sequence.wait().await, Execution, "index 4096");
    Ok(())
}

async fn static_sources_are_what_a_plan_depends_on(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.input("unused", DType::F32, ["m"])?;
    let (x, bias) = (graph.input("x", DType::F32, ["n"])?, graph.input("bias", DType::F32, [1])?);
    let y = x.add(&bias)?.reshape_to(&graph.input("sizes", DType::I64, [2])?)?;
    let sequence = graph.compile([("y", y)])?;
    let sources = sequence.static_sources().map(|it| (&*it.input.name, it.needs_values));
    assert_eq!(Vec::from_iter(sources), [("x", false), ("sizes", true)]);
    Ok(())
}

#[cfg(all(feature = "cli", not(target_family = "wasm")))]
mod native {
    use serde_json::{Value, json};

    use super::*;

    tests!(the_json_describes_a_sequence, the_sanity_check_catches_a_kernel_that_scribbles);

    async fn the_json_describes_a_sequence() -> Result<()> {
        let name = "</script>\"\\\n\u{0}é";
        let graph = Graph::new(&CompNode::load("cpu0").await?);
        let (x, w) =
            (graph.input(name, DType::F32, [2, 2])?, graph.input("w", DType::F32, [2, 3])?);
        let y = x.matmul(&w)?.softmax(1)?;
        let text = graph.compile([("y", y.clone())])?.to_json()?;
        let all: Value = serde_json::from_str(&text).unwrap();
        let [x, w, y] = [x, w, y].map(|var| var.id().to_string());

        assert!(!text.contains('<'));
        assert_eq!(all["comp_seq"], json!(["0", "1"]));
        assert_eq!(all["operator"]["0"]["type"], "MatMul");
        assert_eq!(all["operator"]["0"]["input"], json!([x, w]));
        assert_eq!(all["var"][&x]["input"], name);
        assert_eq!(all["var"][&y]["shape"], json!([2, 3]));
        assert_eq!(all["var"][&y]["operator"], "1");
        let mut chunks = all["mem_chunk"].as_object().unwrap().values();
        assert!(chunks.any(|it| it["size"] == 16 && it["read_by"] == json!(["0"])));
        Ok(())
    }

    /// Gives its input back, but breaks its contract by zeroing that on the way.
    fn scribbler() -> Result<Kernel> {
        let builder = Kernel::builder(
            "@group(0) @binding(0) var<storage> x: array<i32>;
             @group(0) @binding(1) var<storage, read_write> y: array<i32>;
             @compute @workgroup_size(1) fn main() { y[0] = x[0]; }",
        );
        let builder = builder.cpu(|launch| {
            let x = std::hint::black_box(launch.read::<i32>("x")?.as_ptr().cast_mut());
            // SAFETY: none. The memory is the sequence's own, and no reference to it is used again.
            launch.write::<i32>("y")?[0] = unsafe { x.replace(0) };
            Ok(())
        });
        let source = r#"extern "C" __global__ void compnode_main(
            int* x, unsigned long long, int* y, unsigned long long) { y[0] = x[0]; x[0] = 0; }"#;
        // SAFETY: it stays within its buffers.
        unsafe { builder.cuda(source) }.build()
    }

    async fn the_sanity_check_catches_a_kernel_that_scribbles() -> Result<()> {
        for node in [Some(CompNode::load("cpu0").await?), cuda().await].into_iter().flatten() {
            let (graph, inputs) = (Graph::new(&node), [("x", vector(&[3]))]);
            let x = graph.input("x", DType::I32, [1])?;
            let square = x.mul(&x)?;
            let copy =
                graph.kernel(&KernelCall::new(&scribbler()?, [1]).output_like(0), [&square])?;
            let outputs = [("y", copy[0].add(&square)?)];

            assert_eq!(
                graph.compile(outputs.clone())?.run(inputs.clone()).await?["y"],
                vector(&[9])
            );
            graph.set_option("var_sanity_check_first_run", 1)?;
            let mut frozen = graph.compile(outputs.clone())?.freeze()?;
            assert_fails!(frozen.run(inputs.clone()).await, Execution, "sanity check");
            for is_dynamic in [0, 1] {
                graph.set_option("force_dynamic_alloc", is_dynamic)?;
                let mut sequence = graph.compile(outputs.clone())?;
                let first = sequence.run(inputs.clone()).await;
                assert_fails!(first, Execution, "that Mul #0", "once Kernel #1");
                sequence.run(inputs.clone()).await?;
            }
        }
        Ok(())
    }
}
