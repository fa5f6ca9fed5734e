use super::*;

conformance!(a_loop_ends_when_the_device_says, a_scan_stacks_narrow_slices, loops_nest);
tests!(what_a_loop_reads_from_outside_is_computed_once, misuse_of_a_loop_is_refused);

/// What is carried grows, and there may be no iteration.
async fn a_loop_ends_when_the_device_says(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, limit) = (list(&graph)?, graph.constant(Tensor::scalar(4i64))?);
    let results = graph.repeat(Some(&limit), Some(&is_positive(&x)?), &[x], |index, carried| {
        let step = index.cast(DType::F32)?.add(1.0)?.neg()?.reshape([1])?;
        let longer = Var::concat([&carried[0], &step], 0)?;
        let condition = Some(is_positive(&longer)?);
        Ok(Iteration { carried: vec![longer], stacked: vec![step], condition })
    })?;
    for mut sequence in
        built_and_loaded(Some("growing"), &[("y", &results[0]), ("steps", &results[1])])?
    {
        for (start, count) in [(2.5, 2), (-1.0, 0), (100.0, 4), (0.5, 1)] {
            let outputs = sequence.run([("x", vector(&[start as f32]))]).await?;
            let steps = Vec::from_iter((1..=count).map(|it| -(it as f64)));
            assert_eq!(floats(&outputs["y"]), [&[start], &steps[..]].concat());
            assert_eq!(outputs["steps"].shape(), [count, 1]);
            assert_eq!(floats(&outputs["steps"]), steps);
        }
    }
    Ok(())
}

/// Its rows are not whole words. Each input is on the host in one run and on the device in another.
async fn a_scan_stacks_narrow_slices(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::U8, dims!["n", 3])?;
    let zeros = graph.constant(vector(&[0u8; 3]))?;
    let results = graph.scan(&[zeros], &[x.clone(), x.add(1)?], |carried, slices| {
        let sum = carried[0].add(&slices[0])?;
        Ok(Iteration {
            carried: vec![sum.clone()],
            stacked: vec![sum, slices[1].clone()],
            condition: None,
        })
    })?;
    let x = tensor(&[3, 3], &[1u8, 2, 3, 4, 5, 6, 7, 8, 9]);
    for mut sequence in built_and_loaded(Some("scan"), &[("y", &results[1]), ("z", &results[2])])? {
        for x in [Input::from(&x), DeviceTensor::from_host(&node, &x)?.into()] {
            let outputs = sequence.run([("x", x)]).await?;
            assert_eq!(outputs["y"], tensor(&[3, 3], &[1u8, 2, 3, 5, 7, 9, 12, 15, 18]));
            assert_eq!(outputs["z"], tensor(&[3, 3], &[2u8, 3, 4, 5, 6, 7, 8, 9, 10]));
        }
    }
    Ok(())
}

/// For each i below 4, adds x for each j below i that is even.
async fn loops_nest(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, four) = (list(&graph)?, graph.constant(Tensor::scalar(4i64))?);
    let only = |carried| Iteration { carried, ..Iteration::default() };
    let y = graph.repeat(Some(&four), None, &[x.mul(0.0)?], |i, outer| {
        let inner = graph.repeat(Some(i), None, outer, |j, sum| {
            let is_even = j.modulo(2)?.equal(0)?;
            graph.branch(&is_even, || Ok(vec![sum[0].add(&x)?]), || Ok(sum.into())).map(only)
        });
        inner.map(only)
    })?;
    for mut sequence in built_and_loaded(Some("nested_loops"), &[("y", &y[0])])? {
        assert_eq!(y_of(&mut sequence, &[1.0, 3.0]).await?, [4.0, 12.0]);
    }
    Ok(())
}

async fn what_a_loop_reads_from_outside_is_computed_once() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (x, limit) = (list(&graph)?, graph.constant(Tensor::scalar(200i64))?);
    let step = x.sqrt()?;
    let y = graph.repeat(Some(&limit), None, &[x], |_, sum| {
        Ok(Iteration { carried: vec![sum[0].add(&step)?], ..Iteration::default() })
    })?;
    let trace = graph.compile([("y", y[0].clone())])?.trace([("x", vector(&[4f32]))]).await?;
    let count = |name| trace.spans().iter().filter(|it| it.command.label.starts_with(name)).count();
    assert_eq!((count("Sqrt"), count("Add")), (1, 200));
    assert_eq!(floats(&trace.outputs["y"]), [404.0]);
    Ok(())
}

async fn misuse_of_a_loop_is_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (x, two) = (list(&graph)?, graph.constant(Tensor::scalar(2i64))?);
    let initial = std::slice::from_ref(&x);
    let carrying = |var: Var| Ok(Iteration { carried: vec![var], ..Iteration::default() });
    let endless = graph.repeat(None, None, initial, |_, it| carrying(it[0].clone()));
    assert_fails!(endless, Invalid, "needs a limit or a condition");
    let retyped = graph.repeat(Some(&two), None, initial, |index, _| carrying(index.clone()));
    assert_fails!(retyped, Invalid, "starts with [f32], but carries [i64]");

    let mut inside = None;
    let results = graph.repeat(Some(&two), None, initial, |_, carried| {
        let longer = inside.insert(carried[0].tile([2])?).clone();
        Ok(Iteration { stacked: carried.into(), ..carrying(longer)? })
    })?;
    let leaked = [("y", inside.unwrap())];
    assert_fails!(graph.compile(leaked.clone()), Invalid, "used outside it");
    assert_fails!(graph.to_onnx(leaked), Invalid, "used outside it");
    let mut sequence = graph.compile([("y", results[1].clone())])?;
    assert_fails!(y_of(&mut sequence, &[1.0]).await, Invalid, "first f32[1], and later f32[2]");

    let uneven = graph.scan(&[], &[x.clone(), x.tile([2])?], |_, slices| {
        Ok(Iteration { stacked: slices.into(), ..Iteration::default() })
    })?;
    let mut sequence = graph.compile([("y", uneven[1].clone())])?;
    assert_fails!(y_of(&mut sequence, &[1.0]).await, Invalid, "past the end of f32[1]");
    Ok(())
}
