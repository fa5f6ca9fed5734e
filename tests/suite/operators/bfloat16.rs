//! `bf16` is stored in 16 bits, computed in `f32`, and rounded to nearest even.

use super::{from_floats, from_integers};
use crate::harness::*;

tests!(a_saved_graph_keeps_bf16, a_cast_through_the_other_half_still_rounds);

conformance!(
    casts_round_to_nearest_even,
    integers_are_rounded_only_once,
    arithmetic_is_rounded_only_when_it_is_stored,
    quantizing_divides_in_the_scales_precision,
);

async fn casts_round_to_nearest_even(node: CompNode) -> Result<()> {
    // A GPU may flush subnormals.
    let all = (0..=u16::MAX).map(bf16::from_bits).filter(|it| it.is_normal() || it.is_infinite());
    let all = Vec::from_iter(all);
    let widened = compute(&node, &[&vector(&all)], |v| v[0].cast(DType::F32)).await?;
    assert!(widened == vector(&Vec::from_iter(all.iter().map(|it| it.to_f32()))));

    let (mut given, mut expected) = (Vec::new(), Vec::new());
    for bits in all.iter().filter(|it| it.is_finite()).map(|it| it.to_bits()) {
        for (low, step) in [(0x7fff, 0), (0x8000, bits & 1), (0x8001, 1)] {
            given.push(f32::from_bits(u32::from(bits) << 16 | low));
            expected.push(bf16::from_bits(bits + step));
        }
    }
    let narrowed = compute(&node, &[&vector(&given)], |v| v[0].cast(DType::BF16)).await?;
    assert!(narrowed == vector(&expected));

    let nans = vector(&[0x7f80_0001, 0xffff_ffff].map(f32::from_bits));
    let narrowed = compute(&node, &[&nans], |v| v[0].cast(DType::BF16)).await?;
    assert!(narrowed.as_slice::<bf16>()?.iter().all(|it| it.is_nan()));
    Ok(())
}

/// Beside a tie, the nearest `f32` is the tie itself.
async fn integers_are_rounded_only_once(node: CompNode) -> Result<()> {
    for (dtype, power, sign) in
        [(DType::I32, 30, -1), (DType::U32, 31, 1), (DType::I64, 62, 1), (DType::I64, 40, -1)]
    {
        let (base, step) = (1i64 << power, 1i64 << (power - 7));
        let given = [step / 2 + 1, step / 2, step * 3 / 2 - 1, step * 3 / 2];
        let given = from_integers(dtype, given.map(|it| sign * (base + it)));
        let expected = [1, 0, 1, 2].map(|steps| (sign * (base + steps * step)) as f32);
        let result = compute(&node, &[&given], |v| v[0].cast(DType::BF16)).await?;
        assert_eq!(floats(&result), expected.map(f64::from), "{dtype}");
    }
    Ok(())
}

/// 257 lies between two `bf16`s.
fn there_and_back(x: &Var) -> Result<[(&'static str, Var); 3]> {
    let one = x.graph().constant(Tensor::scalar(bf16::ONE))?;
    let sum = x.add(&one)?;
    let rounded = sum.cast(DType::F32)?.cast(DType::BF16)?;
    Ok([("exact", sum.sub(x)?), ("cast", rounded.sub(x)?), ("sum", sum)])
}

const THERE_AND_BACK: [f64; 3] = [1.0, 0.0, 256.0];

async fn run_there_and_back(mut sequence: Sequence) -> Result<Vec<f64>> {
    let outputs = sequence.run([("x", from_floats(DType::BF16, [256.0]))]).await?;
    assert!(outputs.iter().all(|(_, it)| it.dtype() == DType::BF16));
    Ok(outputs.iter().flat_map(|(_, it)| floats(it)).collect())
}

async fn arithmetic_is_rounded_only_when_it_is_stored(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let sequence = graph.compile(there_and_back(&graph.input("x", DType::BF16, [1])?)?)?;
    assert_eq!(run_there_and_back(sequence).await?, THERE_AND_BACK);

    let graph = Graph::new(&node);
    graph.set_option("eager_evaluation", 1)?;
    let x = graph.constant(from_floats(DType::BF16, [256.0; 2000]))?;
    for ((name, var), expected) in there_and_back(&x)?.into_iter().zip(THERE_AND_BACK) {
        assert_eq!(floats(&var.value()?.to_host().await?), [expected; 2000], "{name}");
    }
    Ok(())
}

async fn a_saved_graph_keeps_bf16() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let saved = graph.to_onnx(there_and_back(&graph.input("x", DType::BF16, [1])?)?)?;
    assert_eq!(run_there_and_back(Sequence::from_onnx(&node, &saved)?).await?, THERE_AND_BACK);
    Ok(())
}

async fn a_cast_through_the_other_half_still_rounds() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for (dtype, via, given, expected) in
        [(DType::F16, DType::BF16, 257.0, 256.0), (DType::BF16, DType::F16, 1e9, f64::INFINITY)]
    {
        let x = from_floats(dtype, [given]);
        let result = compute(&node, &[&x], |v| v[0].cast(via)?.cast(dtype)).await?;
        assert_eq!(floats(&result), [expected]);
    }
    Ok(())
}

async fn quantizing_divides_in_the_scales_precision(node: CompNode) -> Result<()> {
    let [x, scale] = [1000.0, 3.0].map(|it| from_floats(DType::BF16, [it]));
    let zero = vector(&[0i16]);
    let result = compute(&node, &[&x, &scale, &zero], |v| v[0].quantize(&v[1], &v[2], 0)).await?;
    assert_eq!(result, vector(&[334i16]));
    Ok(())
}
