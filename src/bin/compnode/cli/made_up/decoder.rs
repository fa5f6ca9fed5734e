//! Recognising a decoder with a KV cache, by the names that exporters give its inputs.

use compnode::InputInfo;

use crate::cli::decoder_inputs::length_axis;

/// An axis of an input, by the input's place among those declared.
#[derive(Clone, Copy, PartialEq)]
pub struct Axis {
    pub input: usize,
    pub axis: usize,
}

pub struct Decoder {
    /// The length of the cache.
    pub past: Axis,
    /// The number of new tokens.
    pub tokens: Axis,
    /// The length of the mask, which covers both, whatever the exporter called that dimension.
    pub mask: Option<Axis>,
}

/// How many tokens a run finds in the cache, and how many it adds.
#[derive(Clone, Copy, Default)]
pub struct Lengths {
    pub past: usize,
    pub tokens: usize,
}

impl Decoder {
    pub fn find(inputs: &[&InputInfo]) -> Option<Self> {
        let second_axis = |name: &str| {
            let input = inputs.iter().position(|it| it.name == name)?;
            inputs[input].dims.as_ref()?.get(1).map(|_| Axis { input, axis: 1 })
        };
        // Where the encoder is in the same file, the plain names are its own.
        let prefix = if second_axis("decoder_input_ids").is_some() { "decoder_" } else { "" };
        let own = |name: &str| second_axis(&format!("{prefix}{name}"));
        let past = inputs.iter().enumerate().find_map(|(input, it)| {
            let is_cache = it.name.starts_with("past") && !it.name.contains("encoder");
            Some(Axis { input, axis: length_axis(it.dims.as_ref().filter(|_| is_cache)?)? })
        })?;
        let is_matrix = |it: &Axis| inputs[it.input].dims.as_ref().is_some_and(|it| it.len() == 2);
        Some(Self {
            past,
            tokens: own("input_ids").or_else(|| own("inputs_embeds"))?,
            mask: own("attention_mask").filter(is_matrix),
        })
    }

    /// `shapes` has one for each input. One of the wrong rank is for the run to refuse.
    pub fn lengths(&self, shapes: &[Vec<usize>]) -> Lengths {
        let size = |it: Axis| shapes[it.input].get(it.axis).copied().unwrap_or_default();
        Lengths { past: size(self.past), tokens: size(self.tokens) }
    }
}
