//! Results that take their operands' memory.

use crate::harness::*;

conformance!(
    results_overwrite_operands_unless_that_is_off,
    views_copy_when_that_is_off,
    what_is_still_needed_is_not_overwritten,
    what_another_node_reads_is_not_overwritten,
);

const N: usize = 5001;

fn graph_of_single_operators(node: &CompNode, shares: bool) -> Result<Graph> {
    let graph = Graph::new(node);
    graph.set_option("graph_opt.jit", 0)?;
    graph.set_option("seq_opt.enable_mem_plan_opt", shares.into())?;
    Ok(graph)
}

fn ramp(apply: impl Fn(i16) -> i16) -> Tensor {
    vector(&Vec::from_iter((0..N as i16).map(apply)))
}

/// The values that a plan keeps apart, whether or not they take turns in one place.
fn blocks(sequence: &Sequence) -> Result<usize> {
    Ok(sequence.plan([("x", [N])])?.memory.iter().map(|memory| memory.blocks.len()).sum())
}

async fn results_overwrite_operands_unless_that_is_off(node: CompNode) -> Result<()> {
    for (shares, level, expected) in [(true, 0, 1), (true, 1, 1), (false, 0, 4), (false, 1, 2)] {
        let graph = graph_of_single_operators(&node, shares)?;
        graph.set_option("graph_opt.jit", level)?;
        let (x, c) = (graph.input("x", DType::I16, [N])?, graph.constant(ramp(|it| it % 7))?);
        let twice = x.add(&x)?;
        let mut sequence = graph.compile([("y", c.sub(&twice)?.mul(&c)?)])?;
        assert_eq!(blocks(&sequence)?, expected);

        // Neither the caller's tensor nor the constant changes.
        let x = DeviceTensor::from_host(&node, &ramp(|it| it / 3))?;
        for _ in 0..2 {
            let outputs = sequence.run([("x", &x)]).await?;
            assert!(outputs["y"] == ramp(|it| (it % 7 - it / 3 * 2) * (it % 7)));
        }
        let arena = sequence.latest_plan().unwrap().arena_bytes;
        assert_eq!(arena / (2 * N), if shares { 1 } else { 2 });
    }
    Ok(())
}

async fn views_copy_when_that_is_off(node: CompNode) -> Result<()> {
    for (shares, copies) in [(true, 0), (false, 1)] {
        let graph = graph_of_single_operators(&node, shares)?;
        let x = graph.input("x", DType::I16, [N])?;
        let mut sequence = graph.compile([("y", x.reshape([3, -1])?)])?;
        assert!(
            sequence.run([("x", ramp(|it| it))]).await?["y"]
                == ramp(|it| it).reshape([3, N / 3])?
        );
        let plan = sequence.plan([("x", [N])])?;
        assert_eq!(plan.commands.iter().filter(|it| it.kind == CommandKind::Copy).count(), copies);
        assert_eq!(blocks(&sequence)?, 1 + copies);
    }
    Ok(())
}

async fn what_is_still_needed_is_not_overwritten(node: CompNode) -> Result<()> {
    let graph = graph_of_single_operators(&node, true)?;
    let x = graph.input("x", DType::I16, [N])?;
    let view = |x: &Var| x.unsqueeze([0]);
    // `a` lives on in a view that is an output, and `b` in one that is read later.
    let a = x.add(&x)?;
    let b = a.add(&x)?;
    let later = view(&b)?;
    let c = b.add(&b)?;
    let d = later.add(&c)?;
    // Both operands are one memory, under two names.
    let e = view(&d)?.add(&d)?;
    let mut sequence = graph.compile([("a", view(&a)?), ("e", e)])?;
    let outputs = sequence.run([("x", ramp(|it| it / 9))]).await?;
    assert!(outputs["a"] == ramp(|it| it / 9 * 2).reshape([1, N])?);
    assert!(outputs["e"] == ramp(|it| it / 9 * 18).reshape([1, 1, N])?);
    assert_eq!(blocks(&sequence)?, 3);
    Ok(())
}

async fn what_another_node_reads_is_not_overwritten(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        let graph = graph_of_single_operators(&node, true)?;
        let x = graph.input("x", DType::I16, [N])?;
        let a = x.add(&x)?;
        let theirs = graph.with_priority(-1, || graph.with_node(&other, || a.add(&a)))?;
        let ours = a.add(&x)?;
        let mut sequence = graph.compile([("y", ours.add(&ours)?.add(&theirs)?)])?;
        let gate = Gate::before(&other).await?;
        let run = sequence.run([("x", ramp(|it| it / 2))]);
        gate.open();
        assert!(run.await?["y"] == ramp(|it| it / 2 * 10), "with {other}");
    }
    Ok(())
}
