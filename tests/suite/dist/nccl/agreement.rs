//! One rank's mistake fails the run on both. The simulator ends the process if their calls differ.

use compnode::dist::Group;
use compnode::dist::Reduction::Sum;

use super::super::LONG;
use super::{NO_INPUTS, join, wait_until};
use crate::frozen::at;
use crate::harness::*;

tests!(
    a_bad_index_fails_the_run_on_both,
    a_bad_index_fails_the_receiver,
    a_failure_on_the_host_fails_the_run_on_both,
    a_spoilt_state_fails_the_next_run_on_both,
    ranks_that_disagree_both_fail_and_go_on,
    a_rank_that_leaves_a_steady_replay_fails_both,
    a_send_of_another_shape_ends_the_group,
    ranks_may_divide_their_calls_differently,
    a_rank_that_follows_a_replay_may_leave_it_halfway,
    a_steady_replay_does_not_wait_for_the_other_rank,
);

const OTHER_FAILED: &str = "a rank's run failed";

type Ranks = Vec<(Group, CompNode)>;

async fn ranks() -> Option<Ranks> {
    Simulator::find().await.map(|_| join(["gpu0", "gpu1"], LONG).unwrap())
}

/// A sequence for each rank, whose output `y` is what `build` makes.
fn compile(ranks: &Ranks, build: impl Fn(&Group, &Graph) -> Result<Var>) -> Result<[Sequence; 2]> {
    let [first, second] = [&ranks[0], &ranks[1]].map(|(group, node)| {
        let graph = Graph::new(node);
        graph.set_option("var_sanity_check_first_run", 0)?;
        graph.compile([("y", build(group, &graph)?)])
    });
    Ok([first?, second?])
}

/// Runs both ranks at once, and gives each one's `y`.
async fn run<const N: usize>(
    [first, second]: &mut [Sequence; 2],
    [for_first, for_second]: [[(&str, Tensor); N]; 2],
) -> [Result<Tensor>; 2] {
    let (first, second) = (first.run(for_first), second.run(for_second));
    [first.await, second.await].map(|outputs| Ok(outputs?["y"].clone()))
}

#[track_caller]
fn assert_both(outcomes: [Result<Tensor>; 2], expected: &Tensor) {
    outcomes.into_iter().for_each(|outcome| assert_eq!(&outcome.unwrap(), expected));
}

/// The element of `[1, 2]` that the input `i` chooses.
fn lookup(graph: &Graph) -> Result<Var> {
    graph.constant(vector(&[1, 2]))?.gather(&graph.input("i", DType::I64, [1])?, 0)
}

async fn a_bad_index_fails_the_run_on_both() -> Result<()> {
    // With dynamic allocation, the Gather and the collectives are in different batches.
    for (is_dynamic, good_runs) in [(0, 0), (0, 2), (1, 0), (1, 2)] {
        let Some(ranks) = ranks().await else { return Ok(()) };
        let mut sequences = compile(&ranks, |group, graph| {
            graph.set_option("force_dynamic_alloc", is_dynamic)?;
            let found = lookup(graph)?;
            group.all_reduce(&group.all_reduce(&found, Sum)?, Sum)
        })?;
        for _ in 0..good_runs {
            assert_both(run(&mut sequences, [at(&[1]), at(&[0])]).await, &vector(&[6]));
        }
        let [failing, other] = run(&mut sequences, [at(&[9]), at(&[0])]).await;
        assert_fails!(failing, Execution, "Gather");
        assert_fails!(other, Execution, OTHER_FAILED);
        for outcome in run(&mut sequences, [at(&[0]), at(&[0])]).await {
            assert_fails!(outcome, Execution, "the group has ended");
        }
    }
    Ok(())
}

async fn a_bad_index_fails_the_receiver() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let mut sequences = compile(&ranks, |group, graph| match (group.rank(), lookup(graph)?) {
        (0, found) => group.send(&found, 1),
        (_, found) => group.receive(graph, DType::I32, [1], 0)?.add(&found),
    })?;
    let [_, received] = run(&mut sequences, [at(&[1]), at(&[0])]).await;
    assert_eq!(received?, vector(&[3]));
    let [sender, receiver] = run(&mut sequences, [at(&[9]), at(&[0])]).await;
    assert_fails!(sender, Execution, "Gather");
    assert_fails!(receiver, Execution, OTHER_FAILED);
    Ok(())
}

async fn a_failure_on_the_host_fails_the_run_on_both() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let cpu = CompNode::load("cpu0").await?;
    let mut sequences = compile(&ranks, |group, graph| {
        let found = lookup(graph)?;
        found.place_on(&cpu)?;
        group.all_reduce(&found, Sum)
    })?;
    assert_both(run(&mut sequences, [at(&[1]), at(&[0])]).await, &vector(&[3]));
    let [other, failing] = run(&mut sequences, [at(&[0]), at(&[9])]).await;
    assert_fails!(failing, Execution, "Gather");
    assert_fails!(other, Execution, OTHER_FAILED);
    Ok(())
}

/// The bad index comes after the run's collective, and spoils what the next run would bring.
async fn a_spoilt_state_fails_the_next_run_on_both() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let [mut failing, mut other] = compile(&ranks, |group, graph| {
        let state = graph.state("state", vector(&[0]))?;
        let sum = group.all_reduce(&state, Sum)?;
        state.assign(&sum.gather(&graph.input("i", DType::I64, [1])?, 0)?)?;
        Ok(sum)
    })?;
    let gate = Gate::before(&ranks[0].1).await?;
    let [failed, _] = [9, 0].map(|index| failing.run(at(&[index])));
    let [first, second] = [0, 0].map(|index| other.run(at(&[index])));
    gate.open();
    assert_fails!(failed.await, Execution, "Gather");
    assert_eq!(first.await?["y"], vector(&[0]));
    assert_fails!(second.await, Execution, "rank");
    Ok(())
}

async fn ranks_that_disagree_both_fail_and_go_on() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let summing = |inputs: [&Tensor; 2]| {
        compile(&ranks, |group, graph| {
            group.all_reduce(&graph.constant(inputs[group.rank()].clone())?, Sum)
        })
    };
    let x = vector(&[1, 2]);
    let mut differing = Vec::new();
    for odd_one in [vector(&[1, 2, 3]), vector(&[1.0f32, 2.0]), tensor(&[2, 1], &[1, 2])] {
        differing.push(summing([&x, &odd_one])?);
    }
    differing.push(compile(&ranks, |group, graph| {
        group.broadcast(&graph.constant(x.clone())?, group.rank())
    })?);
    // The second time, rank 0 takes its sum for a steady replay.
    for _ in 0..2 {
        for sequences in &mut differing {
            for outcome in run(sequences, [NO_INPUTS; 2]).await {
                assert_fails!(outcome, Invalid, "the ranks disagree");
            }
        }
        assert_both(run(&mut summing([&x, &x])?, [NO_INPUTS; 2]).await, &vector(&[2, 4]));
    }
    Ok(())
}

/// Both ranks have already run both shapes, so neither makes a new plan.
async fn a_rank_that_leaves_a_steady_replay_fails_both() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let mut sequences = compile(&ranks, |group, graph| {
        let two = group.all_reduce(&graph.constant(vector(&[1]))?, Sum)?;
        let all = group.all_gather(&graph.input("x", DType::I32, ["n"])?.mul(&two)?)?;
        group.broadcast(&group.reduce_scatter(&all, Sum)?, 0)
    })?;
    let ones = |lens: [usize; 2]| lens.map(|len| [("x", vector(&vec![1; len]))]);
    for odd_ones in [[3, 5], [5, 3], [3, 0]] {
        for len in [5, 3, 3] {
            assert_both(run(&mut sequences, ones([len; 2])).await, &vector(&vec![4; len]));
        }
        for (outcome, len) in run(&mut sequences, ones(odd_ones)).await.into_iter().zip(odd_ones) {
            assert_fails!(outcome, Invalid, "AllGather", "the ranks disagree", &format!("[{len}]"));
        }
    }
    assert_both(run(&mut sequences, ones([3, 3])).await, &vector(&[4; 3]));
    Ok(())
}

async fn a_send_of_another_shape_ends_the_group() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let mut sequences = compile(&ranks, |group, graph| match group.rank() {
        0 => group.send(&graph.constant(vector(&[1, 2]))?, 1),
        _ => group.receive(graph, DType::I32, [3], 0),
    })?;
    for words in ["the ranks disagree", "the group has ended"] {
        for outcome in run(&mut sequences, [NO_INPUTS; 2]).await {
            assert_fails!(outcome, Invalid, words);
        }
    }
    Ok(())
}

/// With dynamic allocation each call is a batch of its own.
async fn ranks_may_divide_their_calls_differently() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    for is_dynamic in [[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]] {
        let mut sequences = compile(&ranks, |group, graph| {
            graph.set_option("force_dynamic_alloc", is_dynamic[group.rank()])?;
            group.all_gather(&group.all_reduce(&graph.constant(vector(&[1]))?, Sum)?)
        })?;
        for _ in 0..3 {
            assert_both(run(&mut sequences, [NO_INPUTS; 2]).await, &vector(&[2, 2]));
        }
    }
    Ok(())
}

/// Rank 0 queues both calls at once, and rank 1 matches the first before it comes to the second.
async fn a_rank_that_follows_a_replay_may_leave_it_halfway() -> Result<()> {
    let Some(ranks) = ranks().await else { return Ok(()) };
    let sequences = |is_odd: bool| {
        compile(&ranks, |group, graph| {
            let is_odd = is_odd && group.rank() == 1;
            graph.set_option("force_dynamic_alloc", is_odd.into())?;
            let sum = group.all_reduce(&graph.constant(vector(&[1]))?, Sum)?;
            group.all_gather(&if is_odd { sum.cast(DType::F32)? } else { sum })
        })
    };
    for _ in 0..2 {
        assert_both(run(&mut sequences(false)?, [NO_INPUTS; 2]).await, &vector(&[2, 2]));
        for outcome in run(&mut sequences(true)?, [NO_INPUTS; 2]).await {
            assert_fails!(outcome, Invalid, "AllGather", "the ranks disagree");
        }
    }
    Ok(())
}

async fn a_steady_replay_does_not_wait_for_the_other_rank() -> Result<()> {
    let Some(simulator) = Simulator::find().await else { return Ok(()) };
    let ranks = join(["gpu0", "gpu1"], LONG)?;
    let mut sequences = compile(&ranks, |group, graph| group.all_gather(&lookup(graph)?))?;
    assert_both(run(&mut sequences, [at(&[0]), at(&[1])]).await, &vector(&[1, 2]));

    let ([first, second], before) = (&mut sequences, simulator.count("ncclAllGather"));
    let early = [(); 3].map(|()| first.run(at(&[1])));
    wait_until(|| simulator.count("ncclAllGather") == before + 3);
    let late = [(); 3].map(|()| second.run(at(&[0])));
    for run in early.into_iter().chain(late) {
        assert_eq!(run.await?["y"], vector(&[2, 1]));
    }
    Ok(())
}
