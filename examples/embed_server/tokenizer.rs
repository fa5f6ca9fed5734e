//! The model's tokens for a text.

use std::path::Path;

use anyhow::{Result, anyhow};
use tokenizers::EncodeOptions;

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn load(path: &Path) -> Result<Self> {
        tokenizers::from_file(path).map(Self).map_err(|error| anyhow!(error))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        // The file asks for 128 tokens exactly. A client's "[SEP]" is text like any other.
        let options = EncodeOptions::default().without_padding().without_truncation();
        let encodings = self.0.encode(text, &options.with_encode_special_tokens(true)).wait();
        Ok(encodings.map_err(|error| anyhow!(error))?[0].ids().into())
    }
}
