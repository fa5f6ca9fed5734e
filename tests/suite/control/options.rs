//! A graph's options and placements change nothing of what its stages compute.

use super::*;

conformance!(options_leave_the_results_alone, memory_does_not_grow_with_runs);

/// A loop with a branch on its data, one of whose arms is on `other` and has a cut.
fn compiled(graph: &Graph, other: &CompNode) -> Result<Sequence> {
    let (x, limit) = (list(graph)?, graph.constant(Tensor::scalar(3i64))?);
    let step = x.abs()?.max([], true)?;
    let y = graph.repeat(Some(&limit), None, &[x], |_, carried| {
        let x = &carried[0];
        let fewer = || graph.with_node(other, || Ok(vec![positives(x)?.sub(&step)?]));
        let carried = graph.branch(&is_positive(x)?, fewer, || Ok(vec![x.neg()?.tile([2])?]))?;
        Ok(Iteration { carried, ..Iteration::default() })
    })?;
    graph.compile([("y", y[0].add(&step)?)])
}

async fn check(sequence: &mut Sequence) -> Result<()> {
    assert_eq!(y_of(sequence, &[3.0, -1.0, 2.0]).await?, [1.0, 1.0]);
    assert_eq!(y_of(sequence, &[-2.0]).await?, [2.0; 4]);
    Ok(())
}

async fn options_leave_the_results_alone(node: CompNode) -> Result<()> {
    let other = CompNode::load("cpu1:5").await?;
    for (option, value) in [
        ("comp_node_seq_record_level", 0),
        ("force_dynamic_alloc", 1),
        ("enable_sublinear_memory_opt", 1),
        ("enable_memory_swap", 1),
        ("var_sanity_check_first_run", 1),
        ("async_exec_level", 0),
    ] {
        let graph = Graph::new(&node);
        graph.set_option(option, value)?;
        check(&mut compiled(&graph, &other)?).await?;
    }
    Ok(())
}

async fn memory_does_not_grow_with_runs(node: CompNode) -> Result<()> {
    let (mut sequence, mut used) = (compiled(&Graph::new(&node), &node)?, Vec::new());
    for _ in 0..12 {
        check(&mut sequence).await?;
        node.sync().await?;
        used.push(node.memory_status().used);
    }
    assert!(used[11] <= used[3], "{used:?}");
    Ok(())
}
