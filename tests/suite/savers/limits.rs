//! Graphs that fit under a limit only by swapping, or by defragmenting.

use super::{WIDTH, assert_same, graph_with, training};
use crate::harness::*;

tests!(swapping_fits_a_graph_that_is_too_large, defragmenting_joins_the_holes);

/// The CPU, and each accelerator that computes in its own memory.
async fn nodes() -> Result<Vec<CompNode>> {
    Ok(other_nodes().await?.into_iter().filter(|node| !is_npu(node)).collect())
}

async fn swapping_fits_a_graph_that_is_too_large() -> Result<()> {
    const SWAP: (&str, i64) = ("enable_memory_swap", 1);
    let x = [("x", random(&[1024, WIDTH], 2))];
    for node in nodes().await? {
        let arena = |sequence: &Sequence| {
            sequence.plan([("x", [1024, WIDTH])]).map(|plan| plan.memory[0].arena_bytes)
        };
        let mut plain = training(&node, 24, &[])?;
        if node.locator().device_type().is_cpu() {
            assert_eq!(arena(&training(&node, 24, &[SWAP])?)?, arena(&plain)?);
            continue;
        }
        let expected = plain.run(x.clone()).await?;
        plain.clear_memory()?;
        node.coalesce_memory().await?;
        node.set_memory_limit(Some(arena(&plain)? as u64 * 3 / 4));
        assert_fails!(plain.run(x.clone()).await, OutOfMemory);
        drop(plain);
        for option in [
            ("var_sanity_check_first_run", 1),
            ("force_dynamic_alloc", 1),
            ("enable_sublinear_memory_opt", 1),
        ] {
            node.coalesce_memory().await?;
            let mut swapping = training(&node, 24, &[SWAP, option])?;
            // Whatever the first run leaves on the host must not reach the second.
            swapping.run([("x", random(&[1024, WIDTH], 3))]).await?;
            assert_same(&swapping.run(x.clone()).await?, &expected);
        }
    }
    Ok(())
}

const PART: usize = 1 << 14;

/// Reads eight inputs and lets every other go. Then it needs as much again, in one piece. Last, it
/// keeps one element as its state, which must not have moved.
fn with_holes(node: &CompNode, options: &[(&str, i64)]) -> Result<Sequence> {
    let graph = graph_with(node, options)?;
    graph.set_option("force_dynamic_alloc", 1)?;
    let parts = (0..8).map(|index| graph.input(&index.to_string(), DType::I32, [PART]));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    let firsts: Vec<_> = parts.iter().map(|part| part.slice(0, 0, 1, 1)).collect::<Result<_>>()?;
    let y = Var::concat(parts.iter().step_by(2).chain(&firsts), 0)?;
    graph.state("kept", vector(&[0]))?.assign(&y.slice(0, 7, 8, 1)?)?;
    graph.compile([("y", y)])
}

async fn defragmenting_joins_the_holes() -> Result<()> {
    let part =
        |index: usize| Vec::from_iter((index * PART..(index + 1) * PART).map(|it| it as i32));
    let inputs = Vec::from_iter((0..8).map(|index| (index.to_string(), vector(&part(index)))));
    let firsts = (0..8).map(|index| part(index)[0]);
    let expected = vector(&Vec::from_iter((0..8).step_by(2).flat_map(part).chain(firsts)));
    // wgpu's buffers are never divided, so it has no holes.
    for node in nodes().await?.iter().filter(|it| it.locator().device_type() != DeviceType::Wgpu) {
        let limit = 9 * PART * 4;
        node.coalesce_memory().await?;
        node.set_memory_limit(Some(limit as u64));
        node.reserve_memory(limit)?;
        let mut fixed = with_holes(node, &[("enable_var_mem_defragment", 0)])?;
        assert_fails!(fixed.run(inputs.clone()).await, OutOfMemory);
        drop(fixed);

        node.coalesce_memory().await?;
        node.reserve_memory(limit)?;
        let (mut moving, log) = (with_holes(node, &[])?, Log::start());
        for _ in 0..2 {
            assert!(moving.run(inputs.clone()).await?["y"] == expected, "on {node}");
        }
        assert_eq!(moving.state("kept")?.to_host().await?, vector(&[7]));
        assert!(log.take().contains("defragmenting"), "on {node}");

        // Where no moving can make room, none is tried.
        drop(moving);
        node.coalesce_memory().await?;
        node.set_memory_limit(Some(limit as u64 / 2));
        assert_fails!(with_holes(node, &[])?.run(inputs.clone()).await, OutOfMemory);
        assert!(!log.take().contains("defragmenting"), "on {node}");
    }
    Ok(())
}
