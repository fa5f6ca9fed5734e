//! The model: from tokens to a vector of unit length.

use std::path::Path;

use compnode::{CompNode, DType, Model, Result, Sequence, Tensor};

/// The longest text that the model is meant for.
pub const MAX_TOKENS: usize = 256;

/// Texts are padded to a multiple of this, which leaves few enough shapes to prepare them all.
const LENGTH_STEP: usize = 16;

const INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];

pub struct Embedder(Sequence);

impl Embedder {
    /// Loads the model, and has its graph pool the tokens too, so that only one vector comes back.
    pub fn load(node: &CompNode, path: &Path) -> Result<Self> {
        let model = Model::from_onnx_file(node, path)?;
        let mask = model.value("attention_mask")?.cast(DType::F32)?.unsqueeze([2])?;
        let sum = model.value("last_hidden_state")?.mul(&mask)?.sum([1], false)?;
        let embedding = sum.div(&sum.l2_norm([1], true)?)?;
        Self::prepared(model.graph().compile([("embedding", embedding)])?)
    }

    /// Another over the same weights, whose runs can overlap this one's.
    pub fn instance_on(&self, node: &CompNode) -> Result<Self> {
        Self::prepared(self.0.instance_on(node)?)
    }

    /// Takes now all the memory and planning that any text will need.
    fn prepared(mut sequence: Sequence) -> Result<Self> {
        let lengths = (LENGTH_STEP..=MAX_TOKENS).step_by(LENGTH_STEP);
        sequence.prepare(lengths.map(|len| INPUTS.map(|name| (name, [1, len]))))?;
        Ok(Self(sequence))
    }

    pub async fn embed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let len = tokens.len().next_multiple_of(LENGTH_STEP);
        let padded = |value: fn(u32) -> i64| {
            let row = (0..len).map(|at| tokens.get(at).copied().map_or(0, value));
            Tensor::from_vec([1, len], row.collect())
        };
        let inputs = [padded(i64::from)?, padded(|_| 1)?, padded(|_| 0)?];
        let mut outputs = self.0.run(INPUTS.into_iter().zip(inputs)).await?;
        outputs.take("embedding").expect("it was compiled with this output").into_vec()
    }
}
