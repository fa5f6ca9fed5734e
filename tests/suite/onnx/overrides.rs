//! Initializers that are listed as inputs too.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

conformance!(a_run_may_override_an_initializer);
tests!(
    an_override_may_change_shapes,
    every_way_to_run_takes_an_override,
    overriding_keeps_the_state_and_the_callbacks,
    before_ir_version_4_it_is_a_constant,
);

/// `y = x * -gain + -shift`, where `gain` is 2 and `shift` is 1 unless they are given.
fn scaling() -> Vec<u8> {
    let nodes = [
        node("Neg", &["gain"], "factor"),
        node("Neg", &["shift"], "term"),
        node("Mul", &["x", "factor"], "product"),
        node("Add", &["product", "term"], "y"),
    ];
    let weights = [initializer("gain", &vector(&[2f32])), initializer("shift", &vector(&[1f32]))];
    model(17, graph(&nodes, &["y"]).each(5, &weights).each(11, &["gain", "shift"].map(float_input)))
}

/// An `x` of 1, and these further inputs.
fn with(overrides: &[(&'static str, f32)]) -> Vec<(&'static str, Tensor)> {
    [("x", 1.0)].iter().chain(overrides).map(|&(name, value)| (name, vector(&[value]))).collect()
}

async fn a_run_may_override_an_initializer(node: CompNode) -> Result<()> {
    let model = Model::from_onnx(&node, &scaling())?;
    model.graph().set_option("graph_opt.jit", 0)?;
    let mut sequence = model.compile()?;
    let negations = |it: &Sequence| it.steps().filter(|step| step.operator == "Neg").count();
    assert_eq!(negations(&sequence), 0, "what no run overrides is folded");

    let earlier = sequence.run(with(&[]));
    let overridden = sequence.run(with(&[("gain", 10.0)]));
    assert_eq!(negations(&sequence), 1);
    assert_eq!([floats(&earlier.await?["y"]), floats(&overridden.await?["y"])], [[-3.0], [-11.0]]);
    for (overrides, y) in [(&[][..], -3.0), (&[("shift", 5.0)], -7.0), (&[("gain", 0.0)], -1.0)] {
        assert_eq!(floats(&sequence.run(with(overrides)).await?["y"]), [y]);
    }
    assert!(sequence.inputs().map(|it| &it.name).eq(["x"]));
    assert!(sequence.optional_inputs().map(|it| &it.name).eq(["gain", "shift"]));
    Ok(())
}

async fn an_override_may_change_shapes() -> Result<()> {
    let nodes = [node("Reshape", &["w", "sizes"], "r"), node("Shape", &["r"], "y")];
    let weights = [initializer("w", &random(&[6], 1)), initializer("sizes", &vector(&[2i64, -1]))];
    let inputs = [float_input("w"), input("sizes", 7, &["rank"])];
    let mut sequence = load(17, graph(&nodes, &["y"]).each(5, &weights).each(11, &inputs)).await?;
    for (name, value, shape) in [
        ("x", vector(&[0f32]), &[2i64, 3][..]),
        ("w", random(&[8], 1), &[2, 4]),
        ("sizes", vector(&[1i64, 6, 1]), &[1, 6, 1]),
    ] {
        assert_eq!(sequence.run([(name, value)]).await?["y"], vector(shape));
    }
    assert_fails!(sequence.run([("w", vector(&[1]))]).await, Invalid, "\"w\" must be f32");
    Ok(())
}

async fn every_way_to_run_takes_an_override() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (model, given) = (|| Model::from_onnx(&cpu, &scaling()), || with(&[("gain", 10.0)]));
    let expected = vector(&[-11f32]);
    let sequence = model()?.compile()?;
    assert_eq!(sequence.instance()?.execute(given())?["y"].to_host().await?, expected);
    assert!(
        sequence
            .instance()?
            .trace(given())
            .await?
            .spans()
            .iter()
            .any(|it| { it.command.label == "gain" })
    );
    assert!(sequence.plan(given())?.commands.iter().any(|it| it.label == "gain"));
    sequence.instance()?.prepare([given()])?;
    assert!(model()?.comparer()?.run(&cpu, given()).await?.difference.is_none());

    let mut frozen = sequence.freeze_for(given())?;
    assert_eq!(frozen.run(given()).await?["y"], expected);
    assert_eq!(frozen.run(with(&[])).await?["y"], vector(&[-3f32]));
    assert_fails!(frozen.run(with(&[("shift", 0.0)])).await, Invalid, "frozen at its default");

    let verified = model()?;
    verified.graph().set_option("graph_opt_level", -2)?;
    for mut sequence in [verified.compile()?, Sequence::from_onnx(&cpu, &model()?.to_onnx()?)?] {
        assert_eq!(sequence.run(with(&[])).await?["y"], vector(&[-3f32]));
        assert_eq!(sequence.run(given()).await?["y"], expected);
    }
    Ok(())
}

async fn overriding_keeps_the_state_and_the_callbacks() -> Result<()> {
    let model = Model::from_onnx(&CompNode::load("cpu0").await?, &scaling())?;
    let total = model.graph().state("total", vector(&[0f32]))?;
    let next = total.add(&model.value("y")?)?;
    total.assign(&next)?;
    let (mut sequence, calls) =
        (model.graph().compile([("y", next)])?, Arc::<AtomicUsize>::default());
    let counter = calls.clone();
    sequence.on_output("y", move |_| Ok(_ = counter.fetch_add(1, Relaxed)))?;

    sequence.execute(with(&[]))?;
    let mut frozen = sequence.freeze_for(with(&[("gain", 0.0)]))?;
    assert_eq!(floats(&sequence.run(with(&[("gain", 10.0)])).await?["y"]), [-14.0]);
    assert_eq!(floats(&frozen.run(with(&[("gain", 20.0)])).await?["y"]), [-24.0]);
    assert_eq!(calls.load(Relaxed), 3);
    Ok(())
}

async fn before_ir_version_4_it_is_a_constant() -> Result<()> {
    let older = Message(scaling()).int(1, 3);
    let mut sequence = Sequence::from_onnx(&CompNode::load("cpu0").await?, &older.0)?;
    assert_eq!(sequence.optional_inputs().count(), 0);
    assert_fails!(sequence.run(with(&[("gain", 10.0)])).await, Invalid, "no input \"gain\"");
    Ok(())
}
