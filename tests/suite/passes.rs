//! The rewrites at each level, and the order of the operators.

use crate::harness::*;

tests!(
    each_level_adds_its_rewrites,
    only_equal_operators_are_merged,
    a_merged_operator_keeps_the_first_origin_and_takes_a_priority,
    the_order_is_by_priority_then_readiness_then_id,
    the_log_has_summaries_and_then_each_rewrite,
);

conformance!(
    rewrites_change_no_bit,
    rewrites_hide_no_broadcast_and_no_failure,
    a_normalisation_is_folded_into_its_convolution,
    verified_runs_give_their_results,
    only_the_rows_that_are_kept_are_computed,
);

/// A graph without fusion, so that its steps are what the other passes leave.
pub fn at_level(node: &CompNode, level: i64) -> Result<Graph> {
    let graph = Graph::new(node);
    graph.set_option("graph_opt_level", level)?;
    graph.set_option("graph_opt.jit", 0)?;
    Ok(graph)
}

pub fn compile_all(vars: &[Var]) -> Result<Sequence> {
    vars[0].graph().compile(vars.iter().enumerate().map(|(i, var)| (i.to_string(), var.clone())))
}

fn operators(sequence: &Sequence) -> Vec<&str> {
    let mut names = Vec::from_iter(sequence.steps().map(|step| step.operator));
    names.sort_unstable();
    names
}

/// One operator for each pass to remove.
fn wasteful(graph: &Graph) -> Result<Sequence> {
    let x = graph.input("x", DType::F32, [2])?;
    let (one, four) =
        (graph.constant(Tensor::scalar(1f32))?, graph.constant(Tensor::scalar(4f32))?);
    let _unused = x.erf()?;
    graph.compile([("y", x.mul(&one)?.relu()?.add(&x.relu()?)?.sub(&four.sqrt()?)?)])
}

async fn each_level_adds_its_rewrites() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let expected: [&[&str]; 3] = [
        &["Add", "Mul", "Relu", "Relu", "Sqrt", "Sub"],
        &["Add", "Relu", "Sqrt", "Sub"],
        &["Add", "Relu", "Sub"],
    ];
    for level in -2..=2i64 {
        let expected = expected[level.unsigned_abs() as usize];
        let mut sequence = wasteful(&at_level(&node, level)?)?;
        assert_eq!(operators(&sequence), expected);
        let outputs = sequence.run([("x", vector(&[-1f32, 3.0]))]).await?;
        assert_eq!(outputs["y"], vector(&[-2f32, 4.0]));
        assert_eq!(sequence.latest_plan().unwrap().commands, expected.len(), "level {level}");
    }
    Ok(())
}

async fn rewrites_change_no_bit(node: CompNode) -> Result<()> {
    let x = vector(&[-0.0f32, 0.0, 0.1, -70000.0, f32::INFINITY]);
    let n = vector(&[i32::MIN, -1, 0, 300, i32::MAX]);
    let mut results = Vec::new();
    for level in [0, 1] {
        let graph = at_level(&node, level)?;
        let inputs = [("x", &x), ("n", &n)];
        let (x, n) = (graph.input("x", DType::F32, ["n"])?, graph.input("n", DType::I32, ["n"])?);
        let float = |value: f32| graph.constant(Tensor::scalar(value)).unwrap();
        let int = |value: i32| graph.constant(Tensor::scalar(value)).unwrap();
        let idle = [
            x.add(&float(-0.0))?,
            x.sub(&float(0.0))?,
            float(1.0).mul(&x)?,
            x.div(&float(1.0))?,
            int(0).add(&n)?,
            n.div(&int(1))?,
            n.cast(DType::I64)?.cast(DType::I32)?,
        ];
        let real = [
            x.add(&float(0.0))?,
            x.sub(&float(-0.0))?,
            float(0.0).sub(&x)?,
            x.div(&float(3.0))?,
            x.div(&float(-4.0))?,
            x.relu()?.relu()?,
            x.cast(DType::F16)?.cast(DType::F32)?,
            n.cast(DType::I8)?.cast(DType::I32)?,
            n.cast(DType::F32)?.cast(DType::I32)?,
            n.mul(&int(2))?.div(&int(2))?,
        ];
        let mut sequence = compile_all(&[&idle[..], &real].concat())?;
        assert!(idle.iter().all(|var| sequence.step_of(var).is_some() == (level == 0)));
        assert!(real.iter().all(|var| sequence.step_of(var).is_some()));
        let count = |name| operators(&sequence).into_iter().filter(|it| *it == name).count();
        assert_eq!([count("Div"), count("Relu")], [[5, 2], [2, 1]][level as usize]);
        let outputs = sequence.run(inputs).await?;
        results.push(Vec::from_iter(outputs.iter().map(|(_, it)| it.as_bytes().to_vec())));
    }
    assert_eq!(results[0], results[1]);
    Ok(())
}

async fn rewrites_hide_no_broadcast_and_no_failure(node: CompNode) -> Result<()> {
    let graph = at_level(&node, 2)?;
    let (n, fixed) = (graph.input("n", DType::I32, ["n"])?, graph.input("f", DType::I32, [2])?);
    let ones = |shape: &[usize]| graph.constant(tensor(shape, &[1, 1])).unwrap();
    let vars = [n.mul(&ones(&[2]))?, fixed.mul(&ones(&[1, 2]))?, fixed.mul(&ones(&[2]))?];
    let mut sequence = compile_all(&vars)?;
    assert_eq!(operators(&sequence), ["Mul", "Mul"]);
    let outputs = sequence.run([("n", vector(&[7])), ("f", vector(&[1, 2]))]).await?;
    assert_eq!((&outputs["0"], &outputs["1"]), (&vector(&[7, 7]), &tensor(&[1, 2], &[1, 2])));

    let mut sequence = compile_all(&[n.div(&n)?.mul(&graph.constant(Tensor::scalar(0))?)?])?;
    assert_fails!(sequence.run([("n", vector(&[0]))]).await, Execution, "zero");
    Ok(())
}

async fn only_equal_operators_are_merged() -> Result<()> {
    let (node, other) = (CompNode::load("cpu0").await?, CompNode::load("cpu0:1").await?);
    let graph = at_level(&node, 1)?;
    let (x, y) = (graph.input("x", DType::F32, [2, 2])?, graph.input("y", DType::F32, [2, 2])?);
    let one = graph.constant(Tensor::scalar(1f32))?;
    for (first, second, are_equal) in [
        (x.add(&y)?, y.add(&x)?, true),
        (x.mean([0], true)?.erf()?, x.mean([0], true)?.erf()?, true),
        (x.erf()?, x.erf()?.mul(&one)?, true),
        (x.sub(&y)?, y.sub(&x)?, false),
        (x.add(&y)?, x.mul(&y)?, false),
        (x.softmax(0)?, x.softmax(1)?, false),
        (x.softmax(0)?, x.flatten(0)?, false),
        (x.mean([0], true)?, x.mean([1], true)?, false),
        (x.erf()?, graph.with_node(&other, || x.erf())?, false),
        (x.erf()?, graph.with_node(&other, || x.mul(&one))?, false),
    ] {
        let sequence = compile_all(&[first.clone(), second.clone()])?;
        let steps = [&first, &second].map(|var| sequence.step_of(var).unwrap());
        assert_eq!(steps[0] == steps[1], are_equal, "{:?}", graph.origin(second.id()));
    }
    Ok(())
}

async fn a_merged_operator_keeps_the_first_origin_and_takes_a_priority() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for (priorities, place) in [([0, 4], 2), ([4, 0], 2), ([4, 2], 1), ([-2, 4], 0), ([0, -2], 0)] {
        let graph = at_level(&node, 1)?;
        let x = graph.input("x", DType::F32, [2])?;
        let twins = priorities.map(|it| graph.with_priority(it, || x.erf()).unwrap());
        let rivals = [graph.with_priority(1, || x.relu())?, graph.with_priority(3, || x.sqrt())?];
        let sequence = compile_all(&[twins.clone(), rivals].concat())?;
        assert_eq!(sequence.step_of(&twins[1]), Some(place), "{priorities:?}");
        let first = graph.origin(twins[0].id()).unwrap().to_string();
        assert_eq!(sequence.steps().nth(place).unwrap().label, first);
    }
    Ok(())
}

async fn the_order_is_by_priority_then_readiness_then_id() -> Result<()> {
    let graph = at_level(&CompNode::load("cpu0").await?, 0)?;
    let x = graph.input("x", DType::F32, [2])?;
    let urgent = graph.with_priority(-1, || x.relu())?;
    let (after_urgent, a, b) = (urgent.relu()?, x.flatten(0)?, x.erf()?);
    let (after_b, also_after_b, after_a) = (b.relu()?, b.erf()?, a.erf()?);
    let patient = graph.with_priority(1, || b.sqrt())?;
    let order = [urgent, after_urgent, b, also_after_b, after_b, a, after_a, patient];
    let sequence = compile_all(&order)?;
    assert_eq!(order.map(|var| sequence.step_of(&var).unwrap()), [0, 1, 2, 3, 4, 5, 6, 7]);
    Ok(())
}

async fn a_normalisation_is_folded_into_its_convolution(node: CompNode) -> Result<()> {
    // Whether it has a bias, whether its result is also an output, a variance, and the steps left.
    for (is_biased, is_output, variance, steps) in [
        (false, false, 0.5f32, 1),
        (true, false, 0.5, 1),
        (true, true, 0.5, 2),
        (true, false, 0.0, 2),
    ] {
        let mut results = Vec::new();
        for (level, steps) in [(1, 2), (2, steps)] {
            let graph = at_level(&node, level)?;
            let x = graph.input("x", DType::F32, [1, 4, 5, 5])?;
            let weight = |shape: &[usize], seed| graph.constant(random(shape, seed)).unwrap();
            let [bias, scale, shift, mean] = [1, 2, 3, 4].map(|seed| weight(&[2], seed));
            let (filters, bias) = (weight(&[2, 2, 3, 3], 5), is_biased.then_some(&bias));
            let conv = x.conv(&filters, bias, &Window::default(), 2)?;
            let variance = graph.constant(vector(&[variance, 2.0]))?;
            let vars = [conv.batch_norm(&scale, &shift, &mean, &variance, 0.0)?, conv];
            let mut sequence = compile_all(&vars[..1 + usize::from(is_output)])?;
            assert_eq!(sequence.steps().len(), steps);
            results.push(sequence.run([("x", random(&[1, 4, 5, 5], 6))]).await?["0"].clone());
        }
        assert_close(&results[1], &floats(&results[0]), 1e-5, (is_biased, is_output, variance));
    }
    Ok(())
}

/// That a faulty rewrite fails them is tested in the library, where one can be planted.
async fn verified_runs_give_their_results(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("graph_opt_level", -3)?;
    let (x, sized) = (graph.input("x", DType::F32, ["n"])?, graph.input("s", DType::F32, [3])?);
    let mut sequence = compile_all(&[x.relu()?.add(&x.relu()?)?, sized.shape()?])?;
    let s = ("s", vector(&[0f32; 3]));
    for len in [2, 0, 2] {
        let outputs = sequence.run([("x", vector(&vec![1.5f32; len])), s.clone()]).await?;
        assert_eq!((&outputs["0"], &outputs["1"]), (&vector(&vec![3f32; len]), &vector(&[3i64])));
    }
    let first = sequence.execute([("x", vector(&[2f32])), s.clone()])?;
    let inputs = [("x", Input::from(&first["0"])), (s.0, s.1.into())];
    assert_eq!(sequence.run(inputs).await?["0"], vector(&[8f32]));
    assert_eq!(sequence.run_id(), 5);
    sequence.wait().await
}

async fn the_log_has_summaries_and_then_each_rewrite() -> Result<()> {
    let (node, lines) = (CompNode::load("cpu0").await?, Log::start());
    for level in [2, 1, 0] {
        let graph = at_level(&node, 2)?;
        graph.set_option("log_level", level)?;
        let arena = wasteful(&graph)?.plan([("x", [2])])?.memory[0].arena_bytes;
        let log = lines.take();
        for (least, words) in [
            (1, "constant folding: 6 operators become 5"),
            (1, "common subexpressions: 4 operators become 3"),
            (1, &format!("values in {arena} bytes")),
            (2, "is computed now"),
            (2, "changes nothing"),
            (2, "is merged into Relu #2"),
        ] {
            assert_eq!(log.contains(words), level >= least, "{words:?} in {log}");
        }
        assert_eq!(log.is_empty(), level == 0);
    }
    Ok(())
}

async fn only_the_rows_that_are_kept_are_computed(node: CompNode) -> Result<()> {
    let x = random(&[2, 9, 5], 1);
    // A bias for each row, or another reader of the product, keeps the Slice where it is.
    for (bias, is_shared, first) in
        [(&[7][..], false, "Slice"), (&[9, 7], false, "MatMul"), (&[7], true, "MatMul")]
    {
        let mut results = Vec::new();
        for level in [0, 2] {
            let graph = at_level(&node, level)?;
            let input = graph.input("x", DType::F32, dims![2, "rows", 5])?;
            let product = input.matmul(&graph.constant(random(&[5, 7], 2))?)?;
            let all = graph.constant(random(bias, 3))?.add(&product)?.tanh()?;
            let outputs = [all.slice(-2, -2, i64::MAX, 1)?, product];
            let mut sequence = compile_all(&outputs[..=usize::from(is_shared)])?;
            let steps = Vec::from_iter(sequence.steps().map(|it| it.operator));
            assert!(level == 0 || steps[0] == first, "{steps:?}");
            results.push(sequence.run([("x", &x)]).await?["0"].clone());
        }
        assert_eq!(results[1].shape(), [2, 2, 7]);
        assert_close(&results[1], &floats(&results[0]), 1e-6, bias);
    }
    Ok(())
}
