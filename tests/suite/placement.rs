//! One graph over several nodes.

use crate::harness::*;

tests!(
    a_failure_on_one_node_fails_that_run_alone,
    a_run_is_ordered_as_work_of_its_own_node,
    part_of_a_model_moves_to_another_node,
);

#[cfg(not(target_family = "wasm"))]
mod native;

conformance!(a_value_passes_through_every_kind_of_node);

/// Doubles `x` on each node in turn.
fn relay(own: &CompNode, nodes: &[CompNode], options: &[(&str, i64)]) -> Result<Sequence> {
    let graph = Graph::new(own);
    options.iter().try_for_each(|&(name, value)| graph.set_option(name, value).map(drop))?;
    let mut x = graph.input("x", DType::I32, ["n"])?;
    for node in nodes {
        x = graph.with_node(node, || x.add(&x))?;
    }
    graph.compile([("y", x)])
}

async fn a_value_passes_through_every_kind_of_node(node: CompNode) -> Result<()> {
    let mut nodes = other_nodes().await?;
    nodes.extend(nodes.clone().into_iter().rev().chain([node.clone()]));
    nodes.rotate_right(2);
    let mut sequence = relay(&node, &nodes, &[])?;
    let values = |len: i32, scale: i32| vector(&Vec::from_iter((0..len).map(|it| it * scale)));
    let runs = [3, 2000, 3, 0].map(|len| (len, sequence.run([("x", values(len, 1))])));
    for (len, run) in runs {
        assert_eq!(run.await?["y"], values(len, 1 << nodes.len()));
    }

    let output = sequence.execute([("x", DeviceTensor::from_host(&nodes[0], &values(5, 1))?)])?;
    drop(sequence);
    assert_eq!(output["y"].to_host().await?, values(5, 1 << nodes.len()));
    Ok(())
}

async fn a_failure_on_one_node_fails_that_run_alone() -> Result<()> {
    let own = CompNode::load("cpu0").await?;
    for other in other_nodes().await? {
        let graph = Graph::new(&own);
        let x = graph.input("x", DType::I32, [1])?;
        let mut sequence =
            graph.compile([("y", graph.with_node(&other, || x.div(&x))?.add(&x)?)])?;
        let [bad, good] = [0, 4].map(|x| sequence.run([("x", vector(&[x]))]));
        assert_fails!(bad.await, Execution, "divided by zero");
        assert_eq!(good.await?["y"], vector(&[5]));
        assert!(sequence.previous_time().is_ok());
        other.sync().await?;
    }
    own.sync().await
}

async fn a_run_is_ordered_as_work_of_its_own_node() -> Result<()> {
    let (Some(own), other) = (gpu().await, CompNode::load("cpu1").await?) else { return Ok(()) };
    let mut sequence = relay(&own, std::slice::from_ref(&other), &[])?;
    let gate = Gate::before(&own).await?;
    let run = sequence.run([("x", vector(&[1]))]);
    assert!(!run.is_ready());
    gate.open();
    own.sync().await?;
    assert!(run.is_ready());
    assert_eq!(run.await?["y"], vector(&[2]));
    Ok(())
}

async fn part_of_a_model_moves_to_another_node() -> Result<()> {
    let (cpu, Some(gpu)) = (CompNode::load("cpu0").await?, gpu().await) else { return Ok(()) };
    let model = Model::from_onnx(&cpu, include_bytes!("../../assets/digits.onnx"))?;
    let (images, output) = ([("images", random(&[2, 8, 8], 1))], model.value("probabilities")?);
    let expected = model.graph().compile([("y", output.clone())])?.run(images.clone()).await?;
    assert_fails!(model.value("images")?.place_on(&gpu), Invalid, "wherever it is used");
    output.place_on(&gpu)?;

    let mut sequence = model.compile()?;
    assert_eq!(sequence.steps().last().map(|it| (it.operator, it.node)), Some(("Softmax", &gpu)));
    let plan = sequence.plan([("images", [2, 8, 8])])?;
    assert_eq!(plan.commands.iter().filter(|it| it.kind == CommandKind::Transfer).count(), 1);
    let output = sequence.execute(images)?["probabilities"].clone();
    assert_eq!(output.buffer().node(), &gpu);
    assert_close(&output.to_host().await?, &floats(&expected["y"]), 1e-5, "placed");
    Ok(())
}
