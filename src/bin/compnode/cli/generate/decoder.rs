//! Running a decoder on a growing text, with its KV cache kept on the node.

use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail, ensure};
use compnode::{DType, DeviceTensor, Input, Model, Sequence, Tensor, bf16, f16};

use super::feed::{Cache, Derived, classify};
use crate::cli::decoder_inputs::Role;
use crate::cli::text::some_of;

const LOGITS: &str = "logits";

pub struct Decoder {
    sequence: Sequence,
    derived: Vec<Derived>,
    caches: Vec<Cache>,
    /// How many tokens the caches hold.
    cached: usize,
    /// The most tokens to give to one run.
    chunk: usize,
}

impl Decoder {
    /// A prompt is read `chunk` tokens at a time, if the model allows that, which bounds its memory.
    pub fn new(mut model: Model, head_size: Option<usize>, chunk: NonZeroUsize) -> Result<Self> {
        if model.output_names().any(|it| it == LOGITS) {
            // Most models give logits for every token, which is a fifth of a small one's work.
            let last = model.value(LOGITS)?.slice(-2, -1, i64::MAX, 1)?;
            model.set_output(LOGITS, last);
        }
        let sequence = model.compile()?;
        ensure!(
            sequence.inputs().any(|it| Role::of(&it.name) == Some(Role::Tokens))
                && sequence.output_names().any(|it| it == LOGITS),
            "this is not a decoder, which takes input_ids and gives {LOGITS}: it takes {} and gives {}",
            some_of(sequence.inputs().map(|it| &it.name), ", "),
            some_of(sequence.output_names(), ", "),
        );
        let (derived, caches) = classify(&sequence, head_size)?;
        let find = |role| derived.iter().find(|it| it.role == role);
        let chunk = match find(Role::Tokens).and_then(Derived::fixed_length) {
            Some(1) if !caches.is_empty() => 1,
            Some(length) => bail!("the model takes exactly {length} tokens, so no text can grow"),
            // The branch of a merged decoder that reads the cache may have been traced for one token.
            None if caches.is_empty() || find(Role::UsesCache).is_some() => usize::MAX,
            None => chunk.get(),
        };
        Ok(Self { sequence, derived, caches, cached: 0, chunk })
    }

    /// The logits of the token that follows `text`, which must extend that of the former call.
    pub fn next_logits(&mut self, text: &[u32]) -> Result<Vec<f32>> {
        let mut logits = None;
        for tokens in text[self.cached..].chunks(self.chunk) {
            // Runs that were all queued at once would keep each size that the cache has outgrown.
            logits = Some(self.execute(tokens)?.to_host_blocking()?);
        }
        let logits = logits.context("there are no new tokens")?;
        match *logits.shape() {
            [1, 1, _] => {}
            [1, _] if !self.caches.is_empty() => {}
            ref shape => bail!(
                "this is not a decoder: its {LOGITS} are {shape:?}, not [1, tokens, vocabulary]"
            ),
        }
        floats(logits)
    }

    /// Queues one run, and gives its logits.
    fn execute(&mut self, tokens: &[u32]) -> Result<DeviceTensor> {
        let mut inputs = Vec::with_capacity(self.derived.len() + self.caches.len());
        for input in &self.derived {
            inputs.push((&input.info.name, Input::from(input.tensor(tokens, self.cached)?)));
        }
        inputs.extend(self.caches.iter().map(|cache| (&cache.input, cache.tensor.clone())));

        let mut outputs = self.sequence.execute(inputs)?;
        let mut take =
            |name: &str| outputs.take(name).with_context(|| format!("the run gave no {name}"));
        for cache in &mut self.caches {
            cache.tensor = take(&cache.output)?.into();
        }
        if !self.caches.is_empty() {
            self.cached += tokens.len();
        }
        take(LOGITS)
    }
}

fn floats(row: Tensor) -> Result<Vec<f32>> {
    let dtype = row.dtype();
    Ok(match dtype {
        DType::F32 => row.into_vec()?,
        DType::F16 => row.as_slice::<f16>()?.iter().map(|it| it.to_f32()).collect(),
        DType::BF16 => row.as_slice::<bf16>()?.iter().map(|it| it.to_f32()).collect(),
        _ => bail!("this is not a decoder: its {LOGITS} are {dtype}"),
    })
}
