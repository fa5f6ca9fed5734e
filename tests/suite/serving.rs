//! Instances, the bound on runs in flight, and preparing shapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::frozen::{at, lookup};
use crate::harness::*;

conformance!(
    instances_share_their_weights,
    instances_share_their_weights_after_a_wrong_guess,
    instances_run_apart_on_other_streams,
    runs_in_flight_are_bounded,
    prepared_shapes_need_no_more_memory,
);
tests!(an_instance_stays_in_its_memory, an_instance_may_have_more_threads);

async fn used(node: &CompNode) -> Result<u64> {
    node.sync().await?;
    Ok(node.memory_status().used)
}

async fn instances_share_their_weights(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let table = graph.constant(vector(&Vec::from_iter(0..1 << 20)))?;
    let first = graph.compile([("y", table.gather(&graph.input("i", DType::I64, ["n"])?, 0)?)])?;
    let mut all = vec![first];
    for _ in 1..8 {
        all.push(all[0].instance()?);
    }
    let run = async |sequence: &mut Sequence, i: i32| {
        assert_eq!(sequence.run(at(&[i.into()])).await.unwrap()["y"], vector(&[i]));
    };
    run(&mut all[7], 7).await;
    let one = used(&node).await?;
    for (sequence, i) in all.iter_mut().zip(0..) {
        run(sequence, i).await;
    }
    // Clearing one takes nothing from the others, and does not upload the weights again.
    all[7].clear_memory()?;
    run(&mut all[7], 9).await;
    let eight = used(&node).await?;
    assert!((eight > one || is_npu(&node)) && eight < one + (1 << 20), "{one} and {eight}");

    all.iter_mut().try_for_each(Sequence::clear_memory)?;
    assert!(used(&node).await? < 1 << 20);
    let mut last = all.pop().unwrap();
    drop((all, graph, table));
    run(&mut last, 5).await;
    Ok(())
}

async fn instances_share_their_weights_after_a_wrong_guess(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let table = graph.constant(vector(&Vec::from_iter(0..1 << 20)))?;
    let (i, j) = (graph.input("i", DType::I64, ["n"])?, graph.input("j", DType::I64, ["m"])?);
    let first = graph.compile([("y", table.gather(&i.add(&j)?, 0)?)])?;
    let mut all = [first.instance()?, first.instance()?, first];
    let mut bytes = Vec::new();
    for sequence in &mut all {
        // The sum was guessed to be as long as `i`.
        let inputs = [("i", vector(&[1i64])), ("j", vector(&[2i64, 3]))];
        assert_eq!(sequence.run(inputs).await?["y"], vector(&[3, 4]));
        bytes.push(used(&node).await?);
    }
    assert!(bytes[2] < bytes[0] + (1 << 20), "{bytes:?}");
    Ok(())
}

async fn instances_run_apart_on_other_streams(node: CompNode) -> Result<()> {
    let other = match node.locator().device_type().is_cpu() {
        true => CompNode::load("cpu3").await?,
        false => node.change_stream(3).await?,
    };
    let (mut first, calls) = (lookup(&Graph::new(&node))?, Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    first.on_output("y", move |_| {
        counter.fetch_add(1, Relaxed);
        Ok(())
    })?;
    let mut second = first.instance_on(&other)?;
    assert_eq!(second.node(), &other);

    let (bad, good) = (first.run(at(&[3])), second.run(at(&[2])));
    assert_eq!(good.await?["y"], vector(&[30]));
    assert_fails!(bad.await, Execution, "out of range");
    assert_eq!(first.run(at(&[0])).await?["y"], vector(&[10]));
    assert_eq!((first.run_id(), second.run_id(), calls.load(Relaxed)), (2, 1, 2));

    #[cfg(not(target_family = "wasm"))]
    if !is_npu(&node) {
        let gate = Gate::before(&other).await?;
        let held = second.run(at(&[1]));
        assert_eq!(first.run(at(&[2])).await?["y"], vector(&[30]));
        assert!(!held.is_ready());
        gate.open();
        let outputs = std::thread::spawn(|| held.wait_blocking()).join().unwrap()?;
        assert_eq!(outputs["y"], vector(&[20]));
    }
    Ok(())
}

async fn an_instance_stays_in_its_memory() -> Result<()> {
    let Some(gpu) = gpu().await else { return Ok(()) };
    let sequence = lookup(&Graph::new(&CompNode::load("cpu0").await?))?;
    assert_fails!(sequence.instance_on(&gpu), Invalid, "wgpu0", "cannot share");
    Ok(())
}

async fn runs_in_flight_are_bounded(node: CompNode) -> Result<()> {
    let mut sequence = lookup(&Graph::new(&node))?;
    assert_fails!(sequence.set_max_in_flight(0), Invalid, "at least one");
    assert_eq!(sequence.set_max_in_flight(2)?, 1024);
    assert_eq!(sequence.instance()?.set_max_in_flight(1)?, 2);
    assert_eq!(sequence.freeze_for([("i", [1])])?.set_max_in_flight(1)?, 2);

    #[cfg(not(target_family = "wasm"))]
    {
        use std::task::{Context, Waker};
        let gate = Gate::before(&node).await?;
        // Neither a failure nor a dropped future gives up its place early.
        drop(sequence.run(at(&[7])));
        sequence.room().await?;
        sequence.execute(at(&[0]))?;
        assert_fails!(sequence.run(at(&[0])).await, Busy, "2 runs in flight");
        assert_fails!(sequence.execute(at(&[0])), Busy);
        let mut room = std::pin::pin!(sequence.room());
        assert!(room.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(sequence.run_id(), 2);
        gate.open();
        room.await?;
        sequence.execute(at(&[0]))?;
    }
    for _ in 0..20 {
        sequence.room().await?;
        sequence.execute(at(&[1]))?;
    }
    sequence.wait().await
}

async fn prepared_shapes_need_no_more_memory(node: CompNode) -> Result<()> {
    let (log, lengths) = (Log::start(), [1, 70_000, 300]);
    let mut sequence = lookup(&Graph::new(&node))?;
    sequence.prepare(lengths.map(|n| [("i", [n])]))?;
    assert!(sequence.latest_plan().is_none() && sequence.run_id() == 0);
    assert!(log.take().matches("memory on").count() >= 3);
    let before = used(&node).await?;
    for n in lengths {
        assert_eq!(sequence.run(at(&vec![1; n])).await?["y"], vector(&vec![20; n]));
    }
    assert_eq!(used(&node).await?, before);
    // Nor does another instance plan them again.
    sequence.instance()?.run(at(&[1])).await?;
    assert!(!log.take().contains("memory on"));

    assert_fails!(sequence.prepare([[("i", [1, 1])]]), Invalid, "\"i\" must be");
    assert_fails!(sequence.prepare((0..129).map(|n| [("i", [n])])), Invalid, "128", "129");
    Ok(())
}

/// Winograd's method plans a workspace for each thread.
async fn an_instance_may_have_more_threads() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (x, filters) = (random(&[1, 32, 24, 24], 1), graph.constant(random(&[32, 32, 3, 3], 2))?);
    let input = graph.input("x", DType::F32, [1, 32, 24, 24])?;
    let mut single = graph.compile([("y", input.conv(&filters, None, &Window::new(), 1)?)])?;
    let expected = floats(&single.run([("x", &x)]).await?["y"]);
    let mut several = single.instance_on(&CompNode::load("multithread3").await?)?;
    assert_close(&several.run([("x", &x)]).await?["y"], &expected, 1e-5, "on three threads");
    Ok(())
}
