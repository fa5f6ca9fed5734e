//! `compnode generate`.

mod chat;
mod decoder;
mod feed;
mod folder;
mod output;
mod sampler;
mod tokenizer;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use compnode::CompNode;
use serde_json::json;

use super::bench::milliseconds;
use super::{Report, Setup};
use chat::Template;
use decoder::Decoder;
use folder::Folder;
use output::Output;
use sampler::{Sampler, Sampling};
use tokenizer::Tokenizer;

#[derive(Args)]
#[command(group(ArgGroup::new("start").required(true)))]
pub struct Generate {
    /// An ONNX decoder, or a folder that has one
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// A message to answer; or for a model with no chat template, a text to continue
    #[arg(long, value_name = "TEXT", group = "start", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Tokens to continue by exactly --tokens more; this needs no file but the model
    #[arg(long, value_name = "1,2,3", group = "start", value_delimiter = ',')]
    ids: Vec<u32>,
    /// A system message, to go before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["ids", "raw"], allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt as it is, without the chat template
    #[arg(long, conflicts_with = "ids")]
    raw: bool,
    /// The most tokens to generate
    #[arg(long, value_name = "N", default_value = "256", value_parser = super::count)]
    tokens: NonZeroUsize,
    /// The most tokens of the prompt to read in one run; fewer take less memory
    #[arg(long, value_name = "N", default_value = "256", value_parser = super::count)]
    chunk: NonZeroUsize,
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    sampling: Sampling,
}

/// What to continue, and until when.
struct Prompt {
    ids: Vec<u32>,
    /// Whether what follows is an answer, and not more of the same text.
    is_chat: bool,
    end_tokens: Vec<u32>,
}

/// What came of a prompt.
struct Generated {
    ids: Vec<u32>,
    /// How long each took. The first includes reading the prompt.
    times_ms: Vec<f64>,
}

impl Generate {
    pub fn execute(&self, is_json: bool) -> Result<Report> {
        let folder = Folder::open(&self.path)?;
        if let Some(class) = folder.encoder_class() {
            bail!("{}: this is not a decoder, but a {class}", folder.model.display());
        }
        let tokenizer = self.tokenizer(&folder)?;
        let prompt = self.prompt(&folder, tokenizer.as_ref())?;
        let limit = self.limit(prompt.ids.len(), folder.context())?;
        let node = self.setup.node()?;
        let mut decoder = self.decoder(&node, &folder)?;

        let before = if prompt.is_chat { &[] } else { &prompt.ids[..] };
        let stream = tokenizer.as_ref().map(|it| it.stream(before)).transpose()?;
        let (mut sampler, mut output) =
            (Sampler::new(&self.sampling), Output::new(stream, !is_json));
        let Generated { ids, times_ms } =
            prompt.continue_by(limit, &mut decoder, &mut sampler, &mut output)?;
        let text = output.finish()?;

        let (stop, remark) = match ids.last() {
            Some(last) if prompt.end_tokens.contains(last) => ("end", ""),
            // Ids always go on to the limit, and a closed pipe needs no remark.
            _ if self.prompt.is_none() || ids.len() < limit => ("tokens", ""),
            _ if limit < self.tokens.get() => ("context", "\nstopped at the end of the context"),
            _ => ("tokens", "\nstopped at the limit of --tokens"),
        };
        let (prompt_ms, token_ms) = times_ms.split_at(1);
        let (read, generated) = (prompt.ids.len(), ids.len());
        let (reading, generating) = (speed(read, prompt_ms), speed(generated - 1, token_ms));
        let seed = sampler.seed().map(|it| format!(", with --seed {it}")).unwrap_or_default();
        let footnote =
            format!("read {read}{reading} and generated {generated}{generating} on {node}{seed}");
        let mut json = json!({
            "node": node.to_string(),
            "prompt_ids": prompt.ids,
            "ids": ids,
            "stop": stop,
            "seed": sampler.seed(),
            "prompt_ms": prompt_ms[0],
            "token_ms": token_ms,
        });
        if let Some(text) = text {
            json["text"] = text.into();
        }
        // The text has been shown, and lacks only the end of its line.
        Ok(Report { footnote: Some(footnote + remark), ..Report::new([], json) })
    }

    fn tokenizer(&self, folder: &Folder) -> Result<Option<Tokenizer>> {
        match Tokenizer::find(folder) {
            Err(error) if self.prompt.is_none() => {
                log::warn!("there will be ids but no text: {error:#}");
                Ok(None)
            }
            found => found,
        }
    }

    fn prompt(&self, folder: &Folder, tokenizer: Option<&Tokenizer>) -> Result<Prompt> {
        let Some(text) = &self.prompt else {
            return Ok(Prompt { ids: self.ids.clone(), is_chat: false, end_tokens: Vec::new() });
        };
        let tokenizer = tokenizer.with_context(|| {
            format!("there is no tokenizer.json with {}; --ids needs none", self.path.display())
        })?;
        let template = if self.raw { None } else { Template::find(folder)? };
        let ids = if let Some(template) = &template {
            let system = self.system.as_deref().map(|it| ("system", it));
            let messages = Vec::from_iter(system.into_iter().chain([("user", &**text)]));
            tokenizer.encode_chat(template, &messages)?
        } else {
            ensure!(
                self.system.is_none(),
                "--system needs a chat template, and the model has none"
            );
            tokenizer.encode_text(text)?
        };
        ensure!(!ids.is_empty(), "the prompt is empty");
        let mut end_tokens = folder.end_tokens()?;
        end_tokens
            .extend(folder.special_tokens()?.get("eos_token").and_then(|it| tokenizer.id(it)));
        Ok(Prompt { ids, is_chat: template.is_some(), end_tokens })
    }

    /// The most tokens to generate after a prompt of this length.
    fn limit(&self, prompt: usize, context: Option<usize>) -> Result<usize> {
        let wanted = self.tokens.get();
        let Some(context) = context else { return Ok(wanted) };
        ensure!(
            prompt <= context,
            "the prompt has {prompt} tokens, which is past the model's context of {context}"
        );
        // The last token is never fed back.
        let room = context - prompt + 1;
        ensure!(
            wanted <= room || self.prompt.is_some(),
            "the model's context of {context} leaves room for --tokens {room}, not {wanted}"
        );
        Ok(wanted.min(room))
    }

    fn decoder(&self, node: &CompNode, folder: &Folder) -> Result<Decoder> {
        let name = || folder.model.display().to_string();
        let model = self.setup.load(node, &folder.model)?;
        Decoder::new(model, folder.head_size(), self.chunk).with_context(name)
    }
}

impl Prompt {
    /// Generates from one token to `limit`.
    fn continue_by(
        &self,
        limit: usize,
        decoder: &mut Decoder,
        sampler: &mut Sampler,
        output: &mut Output,
    ) -> Result<Generated> {
        let (mut text, mut times_ms) = (self.ids.clone(), Vec::new());
        while times_ms.len() < limit && output.has_reader() {
            let start = Instant::now();
            let token = decoder.next_logits(&text).and_then(|logits| sampler.choose(&logits));
            let token = token.with_context(|| format!("cannot continue {} tokens", text.len()))?;
            times_ms.push(milliseconds(start.elapsed()));
            text.push(token);
            if self.end_tokens.contains(&token) {
                break;
            }
            output.push(token)?;
        }
        Ok(Generated { ids: text.split_off(self.ids.len()), times_ms })
    }
}

/// As ` at 31.4 tokens/s`, unless there is nothing to go by.
fn speed(tokens: usize, times_ms: &[f64]) -> String {
    match times_ms {
        [] => String::new(),
        _ => format!(" at {:.1} tokens/s", 1e3 * tokens as f64 / times_ms.iter().sum::<f64>()),
    }
}
