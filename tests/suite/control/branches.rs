use super::*;

conformance!(
    a_branch_on_an_input_needs_no_cut,
    an_arm_that_is_not_taken_may_be_invalid,
    the_device_decides_nested_branches,
);
tests!(
    arms_share_their_weights,
    an_inner_arm_borrows_nothing_from_the_other_outer_one,
    a_chain_of_branches_with_cuts_is_linear,
    misuse_of_a_branch_is_refused,
);

async fn a_branch_on_an_input_needs_no_cut(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, flag) = (list(&graph)?, graph.input("flag", DType::Bool, [1])?);
    let y = graph.branch(&flag, || Ok(vec![x.tile([2])?]), || Ok(vec![x.unsqueeze([0])?]))?;
    for mut sequence in built_and_loaded(None, &[("y", &y[0].neg()?)])? {
        for (flag, len) in [(true, 2), (false, 2), (true, 3), (false, 3), (true, 2), (false, 2)] {
            let inputs = [("x", vector(&vec![2f32; len])), ("flag", vector(&[flag]))];
            assert_eq!(sequence.plan(inputs.clone())?.later_stages, 0);
            let y = sequence.execute(inputs.clone())?["y"].to_host().await?;
            assert_eq!(y.shape(), if flag { vec![2 * len] } else { vec![1, len] });
            assert!(floats(&y).iter().all(|&it| it == -2.0));
            assert_eq!(sequence.freeze_for(inputs.clone())?.run(inputs).await?["y"], y);
        }
    }
    Ok(())
}

/// As PyTorch exports `squeeze`. The two equal operators must not become one that always runs.
async fn an_arm_that_is_not_taken_may_be_invalid(node: CompNode) -> Result<()> {
    for dims in [dims![2], dims!["n"]] {
        let graph = Graph::new(&node);
        let x = graph.input("x", DType::F32, dims)?;
        let (table, is_one) = (graph.constant(vector(&[1f32]))?, x.shape()?.equal(1)?);
        let squeezed = || {
            let past_the_end = || table.gather(&graph.constant(Tensor::scalar(5i64))?, 0);
            let if_one = || Ok(vec![positives(&x.squeeze([0])?.add(&past_the_end()?)?)?]);
            graph.branch(&is_one, if_one, || Ok(vec![x.clone()]))
        };
        let y = squeezed()?[0].add(&squeezed()?[0])?;
        assert_eq!(y_of(&mut graph.compile([("y", y)])?, &[1.0, 2.0]).await?, [2.0, 4.0]);
    }
    Ok(())
}

async fn the_device_decides_nested_branches(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = list(&graph)?.mul(2.0)?;
    let if_positive = || {
        let kept = positives(&x)?;
        let is_large = kept.sum([], false)?.greater(10.0)?;
        graph.branch(&is_large, || Ok(vec![kept.sqrt()?]), || Ok(vec![kept.clone()]))
    };
    let otherwise = || Ok(vec![graph.constant(vector(&[7f32]))?]);
    let y = graph.branch(&is_positive(&x)?, if_positive, otherwise)?;
    let y = Var::concat([&y[0], &x.max([], true)?], 0)?;
    for mut sequence in built_and_loaded(Some("nested"), &[("y", &y)])? {
        for _ in 0..2 {
            assert_eq!(y_of(&mut sequence, &[2.0, -1.0, 1.0]).await?, [4.0, 2.0, 4.0]);
            assert_eq!(y_of(&mut sequence, &[-2.0, 1.0]).await?, [7.0, 2.0]);
            assert_eq!(y_of(&mut sequence, &[8.0, -1.0, 2.0, 0.0]).await?, [4.0, 2.0, 16.0]);
        }
    }
    Ok(())
}

async fn arms_share_their_weights() -> Result<()> {
    let Some(node) = gpu().await else { return Ok(()) };
    const BYTES: u64 = 4 << 20;
    let graph = Graph::new(&node);
    let (x, flag) =
        (graph.input("x", DType::F32, [1, 1024])?, graph.input("flag", DType::Bool, [1])?);
    let weights = graph.constant(random(&[1024, 1024], 1))?;
    let arm = |x: Var| Ok(vec![x.matmul(&weights.transpose([1, 0])?)?]);
    let y = graph.branch(&flag, || arm(x.relu()?), || arm(x.neg()?))?;
    let mut sequence = graph.compile([("y", y[0].clone())])?;
    let before = node.memory_status().used;
    for flag in [true, false] {
        sequence.run([("x", random(&[1, 1024], 2)), ("flag", vector(&[flag]))]).await?;
    }
    let used = node.memory_status().used - before;
    assert!((BYTES..2 * BYTES).contains(&used), "{used} bytes");
    Ok(())
}

/// Both arms of each read the one before, which must not be cut into stages for both.
async fn a_chain_of_branches_with_cuts_is_linear() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let (mut y, flag) = (list(&graph)?, graph.input("flag", DType::Bool, [1])?);
    for _ in 0..40 {
        y = graph
            .branch(&flag, || Ok(vec![positives(&y.sub(1.0)?)?]), || Ok(vec![y.clone()]))?
            .remove(0);
    }
    let inputs = [("x", vector(&[40f32, 42.0])), ("flag", vector(&[true]))];
    assert_eq!(floats(&graph.compile([("y", y)])?.run(inputs).await?["y"]), [2.0]);
    Ok(())
}

async fn misuse_of_a_branch_is_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = list(&graph)?;
    let (flags, same) = (x.greater(0.0)?, || Ok(vec![x.clone()]));
    assert_fails!(graph.branch(&x, same, same), Invalid, "must be bool");
    assert_fails!(graph.branch(&flags, same, || Ok(vec![])), Invalid, "1 results, the other 0");
    assert_fails!(graph.branch(&flags, same, || Ok(vec![flags.clone()])), Invalid, "f32, but");

    let mut sequence = graph.compile([("y", graph.branch(&flags, same, same)?.remove(0))])?;
    assert_fails!(y_of(&mut sequence, &[1.0, 2.0]).await, Invalid, "one bool, not bool[2]");
    assert_eq!(y_of(&mut sequence, &[1.0]).await?, [1.0]);

    fn nested(flag: &Var, depth: usize) -> Result<Vec<Var>> {
        let same = || Ok(vec![flag.clone()]);
        if depth == 0 {
            same()
        } else {
            flag.graph().branch(flag, || nested(flag, depth - 1), same)
        }
    }
    assert_fails!(nested(&flags, 25), Unsupported, "over 24 deep");
    for mut sequence in
        built_and_loaded(Some("deepest"), &[("y", &nested(&flags, 24)?[0].cast(DType::F32)?)])?
    {
        assert_eq!(y_of(&mut sequence, &[1.0]).await?, [1.0]);
    }
    Ok(())
}

/// The two reshapes are equal, and a list of three takes neither.
async fn an_inner_arm_borrows_nothing_from_the_other_outer_one() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let x = list(&graph)?;
    let (is_pair, pair) = (x.shape()?.equal(2)?, || x.reshape([2]));
    let inner = || graph.branch(&is_pair, || Ok(vec![positives(&pair()?)?]), || Ok(vec![x.neg()?]));
    let y = graph.branch(&is_positive(&x)?, || Ok(vec![pair()?]), inner)?;
    let mut sequence = graph.compile([("y", y[0].clone())])?;
    assert_eq!(y_of(&mut sequence, &[1.0, -2.0, -3.0]).await?, [-1.0, 2.0, 3.0]);
    assert_eq!(y_of(&mut sequence, &[1.0, -2.0]).await?, [1.0]);
    Ok(())
}
