//! ONNX's own tests, all of them. Each passes or is refused as unsupported; none is wrong.
//!
//! `COMPNODE_TEST_CASES` is `all`, or parts of the names of the cases to run, with commas between.
//! It also has each refusal printed with its reason.

use crate::harness::*;
use crate::models::{Case, cases, tensors};

conformance!(onnx_node_tests, variants_agree_with_onnx_runtime);
tests!(cases_survive_saving);

/// How many pass when all are run.
const PASSING: usize = 1051;

/// Its expected values are written out to four decimals, so it gets ONNX's own tolerance.
const ROUNDED: &str = "averagepool_2d_ceil_last_window_starts_on_pad";

/// Where a case takes long, one in this many is run unless more are asked for.
const SAMPLE: usize = 23;

async fn onnx_node_tests(node: CompNode) -> Result<()> {
    let device_type = node.locator().device_type();
    let is_slow = match device_type {
        DeviceType::Wgpu => cfg!(target_family = "wasm"),
        _ => !device_type.is_cpu(),
    };
    let cpu = CompNode::load("cpu:default").await?;
    run_all(is_slow, async |case| match run(&node, case).await {
        Err(Error::Unsupported(reason)) if node != cpu && run(&cpu, case).await.is_ok() => {
            Ok(Some(format!("the CPU runs it, but {reason}")))
        }
        outcome => outcome,
    })
    .await;
    Ok(())
}

async fn cases_survive_saving() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    run_all(false, async |case| {
        let original = Model::from_onnx(&cpu, &fixture(&case.model).await.unwrap())?;
        let saved = original.to_onnx();
        // What is refused only once it runs need not be saved.
        if let Some(fault) = check(original, case).await? {
            return Ok(Some(fault));
        }
        let again = async {
            let saved = saved?;
            keep_for_peer(&case.model, &saved);
            check(Model::from_onnx(&cpu, &saved)?, case).await
        };
        Ok(again.await.unwrap_or_else(|error| Some(error.to_string())))
    })
    .await;
    Ok(())
}

/// What ONNX's tests leave out, from `scripts/python/variants.py`. None may be refused.
async fn variants_agree_with_onnx_runtime(node: CompNode) -> Result<()> {
    let Some(all) = cases("variants.tsv").await else { return Ok(()) };
    let mut faults = Vec::new();
    for case in &all {
        let fault = run(&node, case).await.unwrap_or_else(|error| Some(error.to_string()));
        faults.extend(fault.map(|fault| format!("{}: {fault}", case.model)));
    }
    assert!(!all.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// What is wrong with a case's outcome, if anything is.
type Fault = Option<String>;

async fn run_all(is_slow: bool, run: impl AsyncFn(&Case) -> Result<Fault>) {
    let Some(all) = cases("nodes.tsv").await else { return };
    let choice = setting!("COMPNODE_TEST_CASES");
    let chosen: Vec<_> = match choice.as_deref() {
        None if is_slow => all.iter().step_by(SAMPLE).collect(),
        None | Some("all") => all.iter().collect(),
        Some(parts) => {
            all.iter().filter(|it| parts.split(',').any(|part| it.model.contains(part))).collect()
        }
    };
    let (mut passed, mut faults) = (0, Vec::new());
    for case in &chosen {
        match run(case).await {
            Ok(None) => passed += 1,
            Ok(Some(fault)) => faults.push(format!("{}: {fault}", case.model)),
            Err(Error::Unsupported(_)) if choice.is_none() => {}
            Err(Error::Unsupported(reason)) => note(&format!("{}: {reason}", case.model)),
            Err(error) => faults.push(format!("{}: {error}", case.model)),
        }
    }
    let count = format!("{passed} of {} cases passed", chosen.len());
    choice.inspect(|_| note(&count));
    assert!(faults.is_empty(), "{count}, and {} failed:\n{}", faults.len(), faults.join("\n"));
    assert!(passed >= if chosen.len() == all.len() { PASSING } else { 1 }, "only {count}");
}

async fn run(node: &CompNode, case: &Case) -> Result<Fault> {
    check(Model::from_onnx(node, &fixture(&case.model).await.unwrap())?, case).await
}

/// The inputs are fed at run time, so that it is the device that computes.
async fn check(model: Model, case: &Case) -> Result<Fault> {
    let mut sequence = model.compile()?;
    let (inputs, expected) = (tensors(&case.inputs).await?, tensors(&case.outputs).await?);
    assert!(!expected.is_empty(), "{} loads, but has no data to be checked by", case.model);
    let named = || inputs.iter().map(|(name, tensor)| (*name, tensor));
    let outputs = sequence.run(named()).await?;
    if !is_npu(sequence.node()) && sequence.plan(named())?.commands.iter().any(|it| it.is_fallback)
    {
        return Ok(Some("it falls back to the host".into()));
    }
    let tolerance = if case.model.contains(ROUNDED) { 1e-3 } else { 1e-5 };
    let fault = |(name, expected): &(&str, Tensor)| {
        difference(&outputs[*name], expected, tolerance).map(|fault| format!("{name}: {fault}"))
    };
    Ok(expected.iter().find_map(fault))
}

fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Fault {
    let describe = |it: &Tensor| format!("{}{:?}", it.dtype(), it.shape());
    match expected.dtype() {
        _ if describe(actual) != describe(expected) => {
            Some(format!("it is {}, not {}", describe(actual), describe(expected)))
        }
        DType::F32 => disagreement(actual, &floats(expected), tolerance),
        DType::F16 => disagreement(actual, &floats(expected), f16::EPSILON.into()),
        _ => (actual.as_bytes() != expected.as_bytes())
            .then(|| format!("it is {actual:?}, not {expected:?}")),
    }
}
