//! Every rule, against finite differences on the CPU, and against the CPU elsewhere.

use super::cases::{Case, cases};
use crate::harness::*;

tests!(
    gradients_agree_with_finite_differences,
    so_do_the_gradients_of_gradients,
    saved_gradients_are_the_same
);

/// Small beside the gaps between the inputs, so that no difference straddles a kink.
const STEP: f32 = 1.0 / 256.0;

/// Evenly spread over -1 to 1, in an order that the seed decides.
fn inputs(case: &Case, seed: u64) -> Vec<Tensor> {
    let lens = Vec::from_iter(case.shapes.iter().map(|it| it.iter().product::<usize>()));
    let count = lens.iter().sum::<usize>().next_multiple_of(2);
    let mut all = Vec::from_iter((0..count).map(|it| (2 * it + 1) as f32 / count as f32 - 1.0));
    fastrand::Rng::with_seed(seed).shuffle(&mut all);
    case.shapes
        .iter()
        .zip(lens)
        .map(|(shape, len)| tensor(shape, &all.split_off(all.len() - len)))
        .collect()
}

fn named(tensors: &[Tensor]) -> impl Iterator<Item = (String, &Tensor)> {
    tensors.iter().enumerate().map(|(index, it)| (index.to_string(), it))
}

/// A loss that weighs each element differently.
fn weighed(y: &Var) -> Result<Var> {
    let (graph, flat) = (y.graph(), y.reshape([-1])?);
    let [zero, one] = [0, 1].map(|it| graph.scalar(DType::I64, it).unwrap());
    let places = Var::range(&zero, &flat.shape()?.reshape([])?, &one)?.cast(DType::F32)?;
    flat.mul(&places.mul(2.4)?.add(0.5)?.cos()?)
}

/// All the gradients of the sum of `terms`, as one list.
fn gradients(terms: &Var, inputs: &[Var]) -> Result<Var> {
    let all = terms.graph().gradients(&terms.sum([0], false)?, inputs)?;
    // Adding fails unless the shapes agree, or broadcast, which the length then shows.
    let flat =
        all.iter().zip(inputs).map(|(it, x)| it.add(&x.stop_gradient()?.mul(0.0)?)?.reshape([-1]));
    Var::concat(&flat.collect::<Result<Vec<_>>>()?, 0)
}

async fn evaluate(y: &Var, given: &[Tensor]) -> Result<Tensor> {
    Ok(y.graph().compile([("y", y.clone())])?.run(named(given)).await?["y"].clone())
}

async fn finite_differences(terms: &Var, given: &[Tensor]) -> Result<Vec<f64>> {
    let (mut sequence, mut slopes) = (terms.graph().compile([("y", terms.clone())])?, Vec::new());
    for (input, x) in given.iter().enumerate() {
        for element in 0..x.len() {
            let mut sides = Vec::new();
            for step in [STEP, -STEP] {
                let (mut moved, mut values) = (given.to_vec(), x.as_slice::<f32>()?.to_vec());
                values[element] += step;
                moved[input] = tensor(x.shape(), &values);
                sides.push(floats(&sequence.run(named(&moved)).await?["y"]));
            }
            let rise: f64 =
                sides[0].iter().zip(&sides[1]).map(|(above, below)| above - below).sum();
            slopes.push(rise / f64::from(2.0 * STEP));
        }
    }
    Ok(slopes)
}

/// Checks the gradients of an `order`, and lists all that are wrong.
async fn check(order: usize) -> Result<()> {
    let (cpu, mut faults) = (CompNode::load("cpu:default").await?, Vec::new());
    for (seed, case) in (0..).zip(cases()) {
        for is_fixed in [true, false] {
            let given = inputs(&case, 2 * seed + u64::from(is_fixed));
            let outcome = async {
                let (inputs, y) = case.build(&cpu, is_fixed)?;
                // The sine makes the second gradient of a linear operator more than zeros.
                let terms = match order {
                    1 => weighed(&y)?,
                    _ => weighed(&gradients(&weighed(&y.add(1.0)?.sin()?)?, &inputs)?)?,
                };
                let expected = finite_differences(&terms, &given).await?;
                let actual = evaluate(&gradients(&terms, &inputs)?, &given).await?;
                assert_eq!(actual.len(), expected.len(), "{}", case.name);
                assert!(expected.iter().any(|it| it.abs() > 1e-3), "{} has no slope", case.name);
                Ok(disagreement(&actual, &expected, 2e-3))
            };
            let fault = outcome.await.unwrap_or_else(|error: Error| Some(error.to_string()));
            faults.extend(fault.map(|it| format!("{}, fixed: {is_fixed}: {it}", case.name)));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

async fn gradients_agree_with_finite_differences() -> Result<()> {
    check(1).await
}

async fn so_do_the_gradients_of_gradients() -> Result<()> {
    check(2).await
}

async fn saved_gradients_are_the_same() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    for (seed, case) in (0..).zip(cases()) {
        let ((inputs, y), given) = (case.build(&cpu, false)?, inputs(&case, seed));
        let all = gradients(&weighed(&y)?, &inputs)?;
        let saved = all.graph().to_onnx([("y", all.clone())])?;
        keep_for_peer(&format!("gradients/{seed}.onnx"), &saved);
        let again = Sequence::from_onnx(&cpu, &saved)?.run(named(&given)).await?;
        assert_close(&again["y"], &floats(&evaluate(&all, &given).await?), 1e-6, &case.name);
    }
    Ok(())
}

/// A browser's software adapter would take minutes over so many shaders.
#[cfg(not(target_family = "wasm"))]
mod devices {
    use super::*;

    tests!(gradients_on_wgpu_are_the_cpus, gradients_on_cuda_are_the_cpus);

    async fn compare(node: Option<CompNode>) -> Result<()> {
        let (Some(node), cpu) = (node, CompNode::load("cpu:default").await?) else { return Ok(()) };
        for (seed, case) in (0..).zip(cases()) {
            let (given, mut results) = (inputs(&case, seed), Vec::new());
            for node in [&node, &cpu] {
                let (inputs, y) = case.build(node, seed % 2 == 0)?;
                results.push(evaluate(&gradients(&weighed(&y)?, &inputs)?, &given).await?);
            }
            assert_close(&results[0], &floats(&results[1]), 1e-4, &case.name);
        }
        Ok(())
    }

    async fn gradients_on_wgpu_are_the_cpus() -> Result<()> {
        compare(gpu().await).await
    }

    async fn gradients_on_cuda_are_the_cpus() -> Result<()> {
        compare(cuda().await).await
    }
}
