//! Two ranks on the simulated NCCL, with a card and a thread each.

mod agreement;

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use compnode::dist::{Group, Reduction, Rendezvous, Server, ServerOptions};

use super::collectives::{PACKINGS, check_all, packed_calls};
use super::{LONG, assert_io, on_threads};
use crate::harness::*;

tests!(
    two_ranks_agree,
    collectives_run_once_in_each_run_and_in_the_stream,
    a_rank_that_never_comes_is_an_error,
    a_failed_call_ends_the_group_for_both,
    a_run_that_cannot_be_launched_is_not_replaced_by_the_next,
    unsuitable_nodes_are_refused,
    without_the_library_there_is_no_group,
);

const NO_INPUTS: [(&str, Tensor); 0] = [];

fn join(locators: [&str; 2], timeout: Duration) -> Result<Vec<(Group, CompNode)>> {
    let server = Server::start(ServerOptions::default())?;
    let rendezvous = Rendezvous::new(server.address())?.with_timeout(timeout);
    let nodes = locators.map(|it| CompNode::load_blocking(it).unwrap());
    on_threads(2, |rank| {
        Ok((Group::nccl_blocking(&nodes[rank], &rendezvous, "key", 2, rank)?, nodes[rank].clone()))
    })
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + LONG;
    while !condition() {
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// It sums a constant, which must not tempt anything to compute it early.
fn summing((group, node): &(Group, CompNode)) -> Result<Sequence> {
    let graph = Graph::new(node);
    let one = graph.constant(vector(&[1.0f32]))?;
    let [a, b] = [(); 2].map(|()| group.all_reduce(&one, Reduction::Sum));
    graph.compile([("y", a?.add(&b?)?)])
}

async fn two_ranks_agree() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let ranks = join(["gpu0", "gpu1"], LONG)?;
    on_threads(2, |rank| check_all(&ranks[rank].0, &ranks[rank].1))?;
    for (options, calls) in PACKINGS {
        let before = simulator.count("ncclGroupEnd");
        let planned = on_threads(2, |rank| packed_calls(&ranks[rank].0, &ranks[rank].1, options))?;
        assert_eq!(planned, [calls; 2], "{options:?}");
        // One more launch on each rank compares their calls.
        assert_eq!(simulator.count("ncclGroupEnd") - before, 2 * (calls as i64 + 1));
    }
    drop(ranks);
    finalize().await?;
    assert_eq!(simulator.count("live NCCL communicators"), 0);
    Ok(())
}

async fn collectives_run_once_in_each_run_and_in_the_stream() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let (ranks, before) = (join(["gpu0", "gpu1"], LONG)?, simulator.count("ncclAllReduce"));
    let (mut first, mut second) = (summing(&ranks[0])?, summing(&ranks[1])?);
    first.fake_next_exec();
    first.run(NO_INPUTS).await?;
    assert_eq!(simulator.count("ncclAllReduce"), before);

    // One thread queues all of a rank's runs before any of the other's, so queueing cannot wait.
    let runs = [&mut first, &mut second].map(|it| [(); 3].map(|()| it.run(NO_INPUTS)));
    for run in runs.into_iter().flatten() {
        assert_eq!(run.await?["y"], vector(&[4.0f32]));
    }
    // A run opens with a report, and each of its two calls carries another.
    assert_eq!(simulator.count("ncclAllReduce") - before, 2 * 3 * (1 + 2 * 2));
    Ok(())
}

async fn a_rank_that_never_comes_is_an_error() -> Result<()> {
    let Some(_) = Simulator::find().await else { return Ok(()) };
    // Reading a large result is itself a call that waits for the stream.
    let (group, node) = &join(["gpu0", "gpu1"], Duration::from_secs(2))?[0];
    let large = random(&[1 << 20], 0);
    let sum = compute(node, &[&large], |x| group.all_reduce(&x[0], Reduction::Sum)).await;
    assert_io(sum, ErrorKind::TimedOut, "AllReduce");

    let ranks = join(["gpu0", "gpu1"], Duration::from_secs(2))?;
    let mut sequence = summing(&ranks[0])?;
    for _ in 0..2 {
        assert_io(sequence.run(NO_INPUTS).await, ErrorKind::TimedOut, "AllReduce");
    }
    assert_fails!(summing(&ranks[1])?.run(NO_INPUTS).await, Execution, "another rank has gone");
    assert_eq!(
        compute(&ranks[0].1, &[&vector(&[1.0f32])], |x| x[0].neg()).await?,
        vector(&[-1.0f32])
    );
    Ok(())
}

async fn a_failed_call_ends_the_group_for_both() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let ranks = join(["gpu0", "gpu1"], LONG)?;
    simulator.fail("ncclAllReduce", 0, 3);
    assert_fails!(summing(&ranks[0])?.run(NO_INPUTS).await, Execution, "ncclAllReduce failed");
    assert_fails!(summing(&ranks[1])?.run(NO_INPUTS).await, Execution, "another rank has gone");
    Ok(())
}

async fn a_run_that_cannot_be_launched_is_not_replaced_by_the_next() -> Result<()> {
    const LAUNCH_OUT_OF_RESOURCES: i32 = 701;
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let ranks = join(["gpu0", "gpu1"], LONG)?;
    let mut sequences = [&ranks[0], &ranks[1]].map(|(group, node)| {
        let graph = Graph::new(node);
        graph.set_option("var_sanity_check_first_run", 0).unwrap();
        let x = graph.input("x", DType::F32, [1]).unwrap().neg().unwrap();
        graph.compile([("y", group.all_reduce(&x, Reduction::Sum).unwrap())]).unwrap()
    });
    let mut run = |rank: usize, x: f32| sequences[rank].run([("x", vector(&[x]))]);
    for warm_up in [run(0, 1.0), run(1, 1.0)] {
        warm_up.await?;
    }
    let buffer = ranks[0].1.alloc(4)?;
    ranks[0].1.sync().await?;

    // Behind a fill that is held, nothing ends. Once a second fill is launched, so are both runs.
    let [fills, calls] = ["cuMemsetD8Async", "ncclAllReduce"].map(|it| simulator.count(it));
    simulator.hold(true);
    buffer.fill(0, ..)?;
    simulator.fail("cuGraphLaunch", 0, LAUNCH_OUT_OF_RESOURCES);
    let (failed, next) = (run(0, 1.0), run(0, 100.0));
    buffer.fill(0, ..)?;
    wait_until(|| simulator.count("cuMemsetD8Async") >= fills + 2);
    let later_calls = simulator.count("ncclAllReduce") - calls;
    let other = run(1, 1.0);
    simulator.hold(false);
    assert_eq!(later_calls, 0);
    assert_fails!(failed.await, Execution, "cuGraphLaunch");
    assert_fails!(next.await, Execution, "the group has ended");
    assert_fails!(other.await, Execution, "another rank has gone");
    Ok(())
}

async fn unsuitable_nodes_are_refused() -> Result<()> {
    let Some(_) = Simulator::find().await else { return Ok(()) };
    assert_fails!(join(["cpu0", "cpu1"], LONG), Unsupported, "NCCL needs a CUDA node");
    assert_fails!(join(["gpu0", "gpu0:1"], LONG), Execution, "ncclCommInitRank failed");
    let (group, node) = join(["gpu0", "gpu1"], LONG)?.remove(0);
    let x = Graph::new(&node).input("x", DType::F32, [3])?;
    assert_fails!(
        group.reduce_scatter(&x, Reduction::Sum),
        Invalid,
        "3 rows do not divide among 2"
    );
    Ok(())
}

async fn without_the_library_there_is_no_group() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    if is_child() {
        assert_fails!(join(["gpu0", "gpu1"], LONG), Unsupported, "libnccl.so.2");
    } else {
        run_in_child(&[("LD_LIBRARY_PATH", simulator.library_path(&["no-nccl"]))]);
    }
    Ok(())
}
