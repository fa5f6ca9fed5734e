//! A small decoder in the forms that exporters write. Its next token is a sum over all its inputs,
//! so a mistake in any of them, or in the cache, changes the text.

use crate::harness::*;

/// Odd, so that a row of f16 logits starts in the middle of a word.
const VOCABULARY: usize = 61;

#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub integers: DType,
    pub floats: DType,
    pub has_positions: bool,
    /// The names of the cache's input and output.
    pub cache: Option<[&'static str; 2]>,
    /// The name of the cache's last dimension, if that is not fixed.
    pub head: Option<&'static str>,
    pub is_merged: bool,
    pub keeps_logits: bool,
    pub fixed_tokens: Option<usize>,
}

pub const OPTIMUM: Form = Form {
    integers: DType::I64,
    floats: DType::F32,
    has_positions: true,
    cache: Some(["past_key_values.0.key", "present.0.key"]),
    head: None,
    is_merged: false,
    keeps_logits: false,
    fixed_tokens: None,
};

impl Form {
    pub async fn model(self) -> Result<Vec<u8>> {
        let graph = Graph::new(&CompNode::load("cpu0").await?);
        let new = self.fixed_tokens.map_or("new".into(), Dim::Fixed);
        let row = |name, length: Dim| graph.input(name, self.integers, dims!["batch", length]);
        let mut terms = row("input_ids", new.clone())?;
        if self.has_positions {
            terms = terms.add(&row("position_ids", new)?)?;
        }
        let (terms, mut outputs) = (terms.cast(self.floats)?, Vec::new());
        let attended = row("attention_mask", "total".into())?.sum([1], true)?;
        let mut sums = terms.cast(DType::F32)?.cumsum(1)?.add(&attended.cast(DType::F32)?)?;

        if let Some([input, output]) = self.cache {
            let head = self.head.map_or(Dim::Fixed(2), Dim::from);
            let past = graph.input(input, self.floats, dims!["batch", 1, "past", head])?;
            let entries = terms.unsqueeze([1, 3])?.tile([1, 1, 1, 2])?;
            let joined = || Ok(vec![Var::concat([&past, &entries], 2)?]);
            let mut present = if self.is_merged {
                let uses_cache = graph.input("use_cache_branch", DType::Bool, [1])?;
                sums = sums.add(&uses_cache.cast(DType::F32)?)?;
                graph.branch(&uses_cache, joined, || Ok(vec![entries.clone()]))?
            } else {
                joined()?
            };
            // This fails unless even the empty cache has heads of the right size.
            let weights = graph.constant(tensor(&[2, 1], &[0.5f32; 2]))?;
            sums = sums.add(&past.cast(DType::F32)?.matmul(&weights)?.sum([2, 3], false)?)?;
            outputs.push((output, present.remove(0)));
        }

        let mut next = sums.cast(DType::I64)?.modulo(VOCABULARY as i64)?;
        if self.keeps_logits {
            let keep = graph.input("num_logits_to_keep", DType::I64, [] as [usize; 0])?;
            next = next.gather(&keep.neg()?.unsqueeze([0])?, 1)?;
        }
        let tokens = graph.constant(vector(&Vec::from_iter(0..VOCABULARY as i64)))?;
        outputs.push(("logits", next.unsqueeze([2])?.equal(&tokens)?.cast(self.floats)?));
        graph.to_onnx(outputs)
    }

    pub fn continuation(self, prompt: &[usize], count: usize) -> Vec<usize> {
        let mut text = prompt.to_vec();
        for step in 0..count {
            let positions = if self.has_positions { (0..text.len()).sum() } else { 0 };
            let branch = usize::from(self.is_merged && step > 0);
            text.push((text.iter().sum::<usize>() + positions + text.len() + branch) % VOCABULARY);
        }
        text.split_off(prompt.len())
    }
}
