//! `f16` values are computed in `f32`, and rounded only where they are stored or cast.

use super::from_floats;
use crate::harness::*;

tests!(
    a_saved_copy_rounds_no_more,
    a_normalisation_is_recognised_in_f16_too,
    a_cache_that_is_only_stored_is_not_widened
);

conformance!(
    a_spelt_out_normalisation_does_not_overflow,
    eager_results_are_not_rounded_either,
    casts_states_and_outputs_round,
);

/// The first one's square is too large for `f16`.
const ROW: [f32; 4] = [300.0, 1.0, -2.0, 3.0];

fn constant(like: &Var, dtype: DType, value: f32) -> Result<Var> {
    like.graph().constant(Tensor::scalar(value))?.cast(dtype)
}

type Square = fn(&Var) -> Result<Var>;

/// As exporters write it, and then with other kinds of operator between the square and the mean.
const SQUARES: [Square; 7] = [
    |x| x.pow(&constant(x, DType::F16, 2.0)?),
    |x| x.pow(&constant(x, DType::F32, 2.0)?),
    |x| x.pow(&constant(x, DType::I64, 2.0)?),
    |x| x.mul(x)?.leaky_relu(0.5)?.elu(1.0),
    |x| Var::concat([&x.mul(x)?.reshape([2, 2])?.transpose([1, 0])?; 2], 0)?.reshape([1, 8]),
    |x| x.equal(x)?.select(&x.mul(x)?, x),
    |x| x.matmul(&x.transpose([1, 0])?)?.div(&constant(x, DType::F16, 4.0)?),
];

fn rms_norm(x: &Var, square: Square) -> Result<Var> {
    let root = square(x)?.mean([-1], true)?.add(&constant(x, DType::F16, 1e-5)?)?.sqrt()?;
    x.mul(&constant(x, DType::F16, 1.0)?.div(&root)?)
}

fn rows(count: usize) -> Result<Tensor> {
    from_floats(DType::F16, ROW.repeat(count)).reshape([count, 4])
}

#[track_caller]
fn assert_normalised(result: &Tensor, what: impl std::fmt::Debug) {
    let root = (ROW.map(|x| x * x).iter().sum::<f32>() / 4.0).sqrt();
    let expected = from_floats(DType::F16, ROW.map(|x| x / root).repeat(result.len() / 4));
    assert_eq!(result.as_bytes(), expected.as_bytes(), "{result:?}, {what:?}");
}

async fn a_spelt_out_normalisation_does_not_overflow(node: CompNode) -> Result<()> {
    let is_cpu = node.locator().device_type().is_cpu();
    for (index, square) in SQUARES.into_iter().enumerate() {
        for level in [2, 0].into_iter().take(if is_cpu || index == 0 { 2 } else { 1 }) {
            let graph = Graph::new(&node);
            graph.set_option("graph_opt_level", level)?;
            graph.set_option("graph_opt.jit", level)?;
            let y = rms_norm(&graph.input("x", DType::F16, dims!["n", 4])?, square)?;
            let outputs = graph.compile([("y", y)])?.run([("x", rows(1)?)]).await?;
            assert_normalised(&outputs["y"], (index, level));
        }
    }
    Ok(())
}

async fn eager_results_are_not_rounded_either(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("eager_evaluation", 1)?;
    // The host computes the first, and the device the second.
    for count in [1, 300] {
        let x = graph.constant(rows(count)?)?;
        assert_normalised(&rms_norm(&x, SQUARES[1])?.value()?.to_host().await?, count);
        let squares = x.mul(&x)?.value()?.to_host().await?;
        assert_eq!(squares.as_slice::<f16>()?[..2], [f16::INFINITY, f16::ONE]);
    }
    Ok(())
}

async fn casts_states_and_outputs_round(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, large) = (graph.input("x", DType::F16, [1])?, from_floats(DType::F16, [2048.0]));
    let total = graph.state("total", large.clone())?;
    let sum = total.add(&x)?;
    total.assign(&sum)?;
    let rounded = sum.cast(DType::F32)?.cast(DType::F16)?;
    let outputs = [("exact", sum.sub(&total)?), ("cast", rounded.sub(&total)?), ("sum", sum)];
    let mut sequence = graph.compile(outputs)?;
    for _ in 0..2 {
        let outputs = sequence.run([("x", vector(&[f16::ONE]))]).await?;
        assert_eq!(outputs["exact"], vector(&[f16::ONE]));
        assert_eq!(outputs["cast"], vector(&[f16::ZERO]));
        assert_eq!(outputs["sum"], large);
    }
    Ok(())
}

async fn a_saved_copy_rounds_no_more() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for (index, square) in SQUARES.into_iter().enumerate() {
        let graph = Graph::new(&node);
        let y = rms_norm(&graph.input("x", DType::F16, [1, 4])?, square)?;
        let mut sequence = Sequence::from_onnx(&node, &graph.to_onnx([("y", y)])?)?;
        assert_normalised(&sequence.run([("x", rows(1)?)]).await?["y"], index);
    }
    Ok(())
}

async fn a_normalisation_is_recognised_in_f16_too() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let y = rms_norm(&graph.input("x", DType::F16, [1, 4])?, SQUARES[0])?;
    let sequence = graph.compile([("y", y)])?;
    let steps = Vec::from_iter(sequence.steps().map(|step| step.operator));
    assert_eq!(steps, ["Cast", "RMSNormalization", "Cast"]);
    Ok(())
}

async fn a_cache_that_is_only_stored_is_not_widened() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let (past, x) =
        (graph.input("past", DType::F16, [999, 4])?, graph.input("x", DType::F16, [1, 4])?);
    let sequence = graph.compile([("present", Var::concat([&past, &x.mul(&x)?], 0)?)])?;
    assert_eq!(Vec::from_iter(sequence.steps().map(|step| step.operator)), ["Fused", "Concat"]);
    Ok(())
}
