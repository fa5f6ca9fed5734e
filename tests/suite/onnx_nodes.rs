//! ONNX's own tests, all of them. Each passes or is refused as unsupported; none is wrong.
//!
//! `COMPNODE_TEST_CASES` is `all`, or parts of the names of the cases to run, with commas between.
//! It also has each refusal printed with its reason.

use crate::harness::*;
use crate::models::{Case, cases, tensors};

conformance!(onnx_node_tests, variants_agree_with_onnx_runtime);
tests!(older_opsets_keep_their_meaning, cases_survive_saving);

/// A list of cases, and how many of them must pass.
type List = (&'static str, usize);

const NODES: List = ("nodes.tsv", 1748);
/// The same cases at each earlier version of their operators, with ONNX Runtime's outputs.
const OLDER: List = ("older.tsv", 1681);
/// What ONNX's tests leave out, from `scripts/python/variants/`. All of them run, but one has a mode
/// of Resize that ONNX has dropped, and so cannot be saved.
const VARIANTS: List = ("variants.tsv", 291);

/// Their expected values are written out to four decimals, so they get ONNX's own tolerance.
const ROUNDED: [&str; 2] = ["averagepool_2d_ceil_last_window_starts_on_pad", "roialign_aligned_"];

/// These are not run or counted, since they expect what only NumPy gives: its numbers from a seed,
/// and its rounding errors where the exact result is 0.
const NUMPYS_OWN: [&str; 4] = [
    "nodes/test_bernoulli_seed.onnx",
    "nodes/test_bernoulli_seed_expanded.onnx",
    "nodes/test_dft_inverse.onnx",
    "nodes/test_dft_inverse_opset19.onnx",
];

/// The operators that have no kernel for a GPU.
const HOST_ONLY: [&str; 2] = ["NonMaxSuppression", "Unique"];

/// Where a case takes long, one in this many is run unless more are asked for.
const SAMPLE: usize = 23;

async fn onnx_node_tests(node: CompNode) -> Result<()> {
    let device_type = node.locator().device_type();
    let is_slow = match device_type {
        DeviceType::Wgpu => cfg!(target_family = "wasm"),
        _ => !device_type.is_cpu(),
    };
    let cpu = CompNode::load("cpu:default").await?;
    run_all(NODES, is_slow, async |case| match run(&node, case).await {
        Err(Error::Unsupported(reason)) if node != cpu && run(&cpu, case).await.is_ok() => {
            Ok(Some(format!("the CPU runs it, but {reason}")))
        }
        outcome => outcome,
    })
    .await;
    Ok(())
}

async fn older_opsets_keep_their_meaning() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    run_all(OLDER, cfg!(target_family = "wasm"), async |case| run(&cpu, case).await).await;
    Ok(())
}

async fn cases_survive_saving() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    for list in [NODES, OLDER, VARIANTS] {
        run_all(list, cfg!(target_family = "wasm"), async |case| run_saved(&cpu, case).await).await;
    }
    Ok(())
}

/// None may be refused.
async fn variants_agree_with_onnx_runtime(node: CompNode) -> Result<()> {
    let Some(all) = cases(VARIANTS.0).await else { return Ok(()) };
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

async fn run_all((list, passing): List, is_slow: bool, run: impl AsyncFn(&Case) -> Result<Fault>) {
    let Some(mut all) = cases(list).await else { return };
    all.retain(|case| !NUMPYS_OWN.contains(&&*case.model));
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
    assert!(passed >= if chosen.len() == all.len() { passing } else { 1 }, "only {count}");
}

async fn run(node: &CompNode, case: &Case) -> Result<Fault> {
    check(Model::from_onnx(node, &fixture(&case.model).await.unwrap())?, case).await
}

async fn run_saved(node: &CompNode, case: &Case) -> Result<Fault> {
    let original = Model::from_onnx(node, &fixture(&case.model).await.unwrap())?;
    let saved = original.to_onnx();
    // What is refused only once it runs need not be saved.
    if let Some(fault) = check(original, case).await? {
        return Ok(Some(fault));
    }
    if saved.as_ref().is_err_and(|it| it.to_string().contains("ONNX no longer has")) {
        return saved.map(|_| None);
    }
    let again = async {
        let saved = saved?;
        keep_for_peer(&case.model, &saved);
        check(Model::from_onnx(node, &saved)?, case).await
    };
    Ok(again.await.unwrap_or_else(|error| Some(error.to_string())))
}

/// The inputs are fed at run time, so that it is the device that computes. The second run replays
/// the first, in memory that is no longer fresh.
async fn check(model: Model, case: &Case) -> Result<Fault> {
    let mut sequence = model.compile()?;
    let (inputs, expected) = (tensors(&case.inputs).await?, tensors(&case.outputs).await?);
    assert!(!expected.is_empty(), "{} loads, but has no data to be checked by", case.model);
    let named = || inputs.iter().map(|(name, tensor)| (*name, tensor));
    let runs = [sequence.run(named()).await?, sequence.run(named()).await?];
    let is_allowed = |operator| is_npu(sequence.node()) || HOST_ONLY.contains(&operator);
    let mut elsewhere = sequence.steps().filter(|step| step.node != sequence.node());
    if let Some(step) = elsewhere.find(|step| !is_allowed(step.operator)) {
        return Ok(Some(format!("{} falls back to the host", step.label)));
    }
    let tolerance = if ROUNDED.iter().any(|it| case.model.contains(it)) { 1e-3 } else { 1e-5 };
    Ok(runs.iter().zip(1..).find_map(|(outputs, run)| {
        expected.iter().find_map(|(name, expected)| {
            let fault = difference(&outputs[*name], expected, tolerance)?;
            Some(format!("{name}, in run {run}: {fault}"))
        })
    }))
}

fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Fault {
    let describe = |it: &Tensor| format!("{}{:?}", it.dtype(), it.shape());
    match expected.dtype() {
        _ if describe(actual) != describe(expected) => {
            Some(format!("it is {}, not {}", describe(actual), describe(expected)))
        }
        DType::F32 => {
            disagreement(actual, &floats(expected), tolerance).or_else(|| outlier(actual, expected))
        }
        DType::F16 => disagreement(actual, &floats(expected), f16::EPSILON.into()),
        DType::BF16 => disagreement(actual, &floats(expected), bf16::EPSILON.into()),
        dtype => {
            let [actual, expected] =
                [actual, expected].map(|it| it.as_bytes().chunks(dtype.size()));
            let (index, (a, e)) = actual.zip(expected).enumerate().find(|(_, (a, e))| a != e)?;
            Some(format!("element {index} has the bytes {a:?}, not {e:?}"))
        }
    }
}

/// An element beyond ONNX's own tolerance, which is the stricter one for those that are small.
/// Some cases of f16 expect more of those than their own graphs give, in ONNX's evaluator too.
fn outlier(actual: &Tensor, expected: &Tensor) -> Fault {
    let mut pairs = floats(actual).into_iter().zip(floats(expected)).enumerate();
    let (index, (a, e)) = pairs.find(|(_, (a, e))| (a - e).abs() > 1e-7 + 1e-3 * e.abs())?;
    Some(format!("element {index} is {a}, not {e}"))
}
