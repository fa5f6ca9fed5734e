//! `compnode generate`.

mod decoder;
mod feed;
mod folder;
mod sampler;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::bench::milliseconds;
use super::{Report, Setup};
use decoder::Decoder;
use folder::Folder;

#[derive(Args)]
pub struct Generate {
    /// An ONNX decoder, or a folder that has one
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The tokens to continue
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', required = true)]
    ids: Vec<u32>,
    /// How many tokens to generate
    #[arg(long, value_name = "N", default_value = "256", value_parser = super::count)]
    tokens: NonZeroUsize,
    /// The most tokens of the prompt to read in one run; fewer take less memory
    #[arg(long, value_name = "N", default_value = "256", value_parser = super::count)]
    chunk: NonZeroUsize,
    #[command(flatten)]
    pub setup: Setup,
}

impl Generate {
    pub fn execute(&self, _is_json: bool) -> Result<Report> {
        let folder = Folder::open(&self.path)?;
        let (prompt, count) = (self.ids.len(), self.tokens.get());
        if let Some(context) = folder.context() {
            ensure!(
                prompt.saturating_add(count - 1) <= context,
                "{prompt} tokens and {count} more do not fit the model's context of {context}"
            );
        }
        let (node, name) = (self.setup.node()?, || folder.model.display().to_string());
        let sequence = self.setup.load(&node, &folder.model)?.compile().with_context(name)?;
        let mut decoder =
            Decoder::new(sequence, folder.head_size(), self.chunk).with_context(name)?;

        let (mut text, mut times) = (self.ids.clone(), Vec::new());
        for _ in 0..count {
            let start = Instant::now();
            text.push(sampler::likeliest(&decoder.next_logits(&text)?)?);
            times.push(milliseconds(start.elapsed()));
        }
        let ids = &text[prompt..];
        let json = json!({
            "node": node.to_string(),
            "ids": ids,
            "prompt_ms": times[0],
            "token_ms": times[1..],
        });
        let mut report =
            Report::new([Vec::from_iter(ids.iter().map(u32::to_string)).join(",")], json);
        report.footnote = Some(format!("{:.1} ms for the prompt on {node}", times[0]));
        Ok(report)
    }
}
