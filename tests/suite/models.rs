//! Real models against ONNX Runtime's outputs.

use crate::harness::*;

conformance!(minilm, minilm_int8, resnet18);

/// A line of a list that `scripts/python/fixtures.py` wrote.
pub struct Case {
    pub model: String,
    pub inputs: Vec<(String, String)>,
    pub outputs: Vec<(String, String)>,
}

pub async fn cases(list: &str) -> Option<Vec<Case>> {
    let files = |cell: &str| {
        let pairs = cell.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, path)| (name.into(), path.into())).collect()
    };
    let case = |line: &str| {
        let cells: Vec<_> = line.split('\t').collect();
        Case { model: cells[0].into(), inputs: files(cells[1]), outputs: files(cells[2]) }
    };
    Some(String::from_utf8(fixture(list).await?).unwrap().lines().map(case).collect())
}

pub async fn tensors(files: &[(String, String)]) -> Result<Vec<(&str, Tensor)>> {
    let mut tensors = Vec::new();
    for (name, path) in files {
        tensors.push((&**name, Tensor::from_onnx(&fixture(path).await.unwrap())?));
    }
    Ok(tensors)
}

pub async fn check(sequence: &mut Sequence, case: &Case, tolerance: f64) -> Result<Outputs> {
    let outputs = sequence.run(tensors(&case.inputs).await?).await?;
    for (name, expected) in tensors(&case.outputs).await? {
        let (actual, what) = (&outputs[name], (&case.model, name));
        assert_eq!(
            (actual.dtype(), actual.shape()),
            (expected.dtype(), expected.shape()),
            "{what:?}"
        );
        match expected.dtype() {
            DType::F32 => assert_close(actual, &floats(&expected), tolerance, what),
            DType::F16 => assert_close(actual, &floats(&expected), f16::EPSILON.into(), what),
            _ => assert_eq!(actual.as_bytes(), expected.as_bytes(), "{what:?}"),
        }
    }
    Ok(outputs)
}

async fn load(node: &CompNode, case: &Case) -> Result<Sequence> {
    Sequence::from_onnx(node, &fixture(&case.model).await.unwrap())
}

async fn minilm(node: CompNode) -> Result<()> {
    let Some(cases) = cases("minilm.tsv").await else { return Ok(()) };
    let mut sequence = load(&node, &cases[0]).await?;
    for (case, shape) in cases.iter().zip([[1, 16, 384], [3, 40, 384]]) {
        assert_eq!(check(&mut sequence, case, 1e-4).await?["last_hidden_state"].shape(), shape);
        // What onnxruntime-web dispatches for one sentence of 16 tokens.
        let commands = sequence.latest_plan().unwrap().commands;
        assert!(commands <= 114, "{commands} commands");
        // 52 dispatches, and the copies of three inputs and an output.
        let is_wgpu = node.locator().device_type() == DeviceType::Wgpu;
        assert!(!is_wgpu || commands <= 52 + 4, "{commands} commands");
    }
    assert_eq!(sequence.run_id(), 2);
    Ok(())
}

/// Rounding to bytes magnifies the smallest difference, so it is the sentences' embeddings that
/// must agree.
async fn minilm_int8(node: CompNode) -> Result<()> {
    const WIDTH: usize = 384;
    let Some(cases) = cases("minilm-int8.tsv").await else { return Ok(()) };
    let mut sequence = load(&node, &cases[0]).await?;
    for case in &cases {
        let (inputs, expected) = (tensors(&case.inputs).await?, tensors(&case.outputs).await?);
        let mask = inputs.iter().find(|(name, _)| *name == "attention_mask").unwrap().1.clone();
        let outputs = sequence.run(inputs).await?;
        let sides = [&outputs["last_hidden_state"], &expected[0].1];
        assert_eq!(sides[0].shape(), sides[1].shape());
        let (states, len) = (sides.map(floats), mask.shape()[1]);
        for (sentence, mask) in mask.as_slice::<i64>()?.chunks(len).enumerate() {
            let [ours, theirs] = states.each_ref().map(|states| {
                let tokens = || states.chunks(WIDTH).skip(sentence * len).zip(mask);
                let pooled = |at| tokens().map(|(token, &weight)| token[at] * weight as f64).sum();
                std::array::from_fn::<f64, WIDTH, _>(pooled)
            });
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let cosine = dot(&ours, &theirs) / (dot(&ours, &ours) * dot(&theirs, &theirs)).sqrt();
            assert!(cosine >= 0.99, "sentence {sentence} of {len} tokens: {cosine}");
        }
    }
    Ok(())
}

async fn resnet18(node: CompNode) -> Result<()> {
    const EGYPTIAN_CAT: usize = 285;
    let Some(cases) = cases("resnet18.tsv").await else { return Ok(()) };
    let logits =
        floats(&check(&mut load(&node, &cases[0]).await?, &cases[0], 1e-4).await?["logits"]);
    assert!(logits.iter().all(|&logit| logit <= logits[EGYPTIAN_CAT]));
    Ok(())
}
