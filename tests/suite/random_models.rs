//! The models of `scripts/python/random_models`, against ONNX Runtime. One sequence makes all of a
//! model's runs, so its plans meet other sizes and other branches, and its caches are fed back.
//!
//! `COMPNODE_TEST_MODELS` names another folder of them, as `scripts/stress` does.

use serde_json::Value;

use crate::harness::*;

conformance!(random_models_agree_with_onnx_runtime);

async fn random_models_agree_with_onnx_runtime(node: CompNode) -> Result<()> {
    let folder = setting!("COMPNODE_TEST_MODELS").unwrap_or("random".into());
    let Some(index) = fixture(&format!("{folder}/index.json")).await else { return Ok(()) };
    let models: Vec<Value> = serde_json::from_slice(&index).unwrap();
    // A device compiles a kernel for each new fusion, which takes far longer than all else.
    let stride = match node.locator().device_type() {
        device_type if device_type.is_cpu() => 1,
        DeviceType::Wgpu => 10,
        _ => 50,
    };
    let (mut compared, mut faults) = (0, Vec::new());
    for model in models.iter().step_by(stride) {
        let path = format!("{folder}/{}", model["seed"]);
        match check(&node, &path, model["runs"].as_array().unwrap()).await {
            Ok(outputs) => compared += outputs,
            Err(error) => faults.push(format!("{path}.onnx: {error}")),
        }
    }
    assert!(faults.is_empty(), "on {node}:\n{}", faults.join("\n"));
    assert!(compared > models.len() / stride, "only {compared} outputs were compared");
    Ok(())
}

/// Gives the number of outputs that it compared.
async fn check(node: &CompNode, path: &str, runs: &[Value]) -> Result<usize> {
    let mut sequence = Sequence::from_onnx(node, &fixture(&format!("{path}.onnx")).await.unwrap())?;
    let data = fixture(&format!("{path}.bin")).await.unwrap();
    let mut results: Vec<Outputs<DeviceTensor>> = Vec::new();
    for run in runs {
        let inputs = entries(&run["inputs"]).map(|(name, it)| match it["output"].as_str() {
            Some(output) => (name, Input::from(&results[number(&it["run"])][output])),
            None => (name, stored(&data, it).into()),
        });
        let outputs = sequence.execute(Vec::from_iter(inputs))?;
        results.push(outputs);
    }
    // Nothing is read until the end, so a run that changes an earlier one's result is seen too.
    let mut compared = 0;
    for (index, (run, outputs)) in runs.iter().zip(&results).enumerate() {
        for (name, it) in entries(&run["outputs"]) {
            let (actual, expected) = (outputs[name].to_host().await?, stored(&data, it));
            if let Some(fault) = difference(&actual, &expected, it["tolerance"].as_f64().unwrap()) {
                return Err(Error::Execution(format!("in run {index}, {name} {fault}")));
            }
            compared += 1;
        }
    }
    Ok(compared)
}

fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Option<String> {
    if actual.shape() != expected.shape() {
        return Some(format!("has the shape {:?}, not {:?}", actual.shape(), expected.shape()));
    }
    let mut pairs = floats(actual).into_iter().zip(floats(expected)).enumerate();
    let (at, (a, e)) = pairs.find(|(_, (a, e))| a.is_nan() || (a - e).abs() > tolerance)?;
    Some(format!("has {a} at {at} of {:?}, not {e} ± {tolerance:.1e}", actual.shape()))
}

fn entries(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    object.as_object().unwrap().iter().map(|(name, value)| (&**name, value))
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn stored(data: &[u8], entry: &Value) -> Tensor {
    let dtype = entry["dtype"].as_str().unwrap().parse().unwrap();
    let shape = Vec::from_iter(entry["shape"].as_array().unwrap().iter().map(number));
    Tensor::from_bytes(dtype, shape, &data[number(&entry["start"])..number(&entry["end"])]).unwrap()
}
