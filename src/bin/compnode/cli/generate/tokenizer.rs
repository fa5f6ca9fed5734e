//! From a prompt to tokens, and from tokens to text as they come.

use std::mem;

use anyhow::{Context, Result, anyhow};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions};

use super::chat::Template;
use super::folder::Folder;

pub struct Tokenizer(tokenizers::Tokenizer);

impl Tokenizer {
    pub fn find(folder: &Folder) -> Result<Option<Self>> {
        let Some(json) = folder.read("tokenizer.json")? else { return Ok(None) };
        let tokenizer = tokenizers::from_str(&json).map_err(|error| anyhow!(error));
        Ok(Some(Self(tokenizer.context("cannot read the model's tokenizer.json")?)))
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.0.token_to_id(token)
    }

    /// A text to continue, with whatever the tokenizer puts before one.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        self.encode(text, EncodeOptions::default())
    }

    /// A conversation. Only the template can write a special token: a message that spells one out
    /// stays text, and so cannot end its turn and speak for another.
    pub fn encode_chat(&self, template: &Template, messages: &[(&str, &str)]) -> Result<Vec<u32>> {
        /// Goes inside such a spelling, whose halves are then encoded apart. It is a noncharacter,
        /// which Unicode keeps for a program's own use.
        const BREAK: char = '\u{fdd0}';
        let mut messages = Vec::from_iter(messages.iter().map(|&(role, it)| (role, it.to_owned())));
        for (_, token) in self.0.get_added_vocabulary().get_added_tokens_decoder() {
            let Some((second, _)) = token.content.char_indices().nth(1) else { continue };
            let (head, tail) = token.content.split_at(second);
            for (_, content) in messages.iter_mut().filter(|_| token.special) {
                *content = content.replace(&token.content, &format!("{head}{BREAK}{tail}"));
            }
        }
        let mut ids = Vec::new();
        for piece in template.render(&messages)?.split(BREAK) {
            ids.extend(self.encode(piece, EncodeOptions::no_specials())?);
        }
        Ok(ids)
    }

    fn encode(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>> {
        // A file may keep these from training, and they would change the prompt unseen.
        let options = options.without_padding().without_truncation();
        let encodings = self.0.encode(text, &options).wait().map_err(|error| anyhow!(error));
        let encodings = encodings.context("cannot tokenize the prompt")?;
        Ok(encodings.iter().flat_map(|it| it.ids()).copied().collect())
    }

    /// Starts on the text that follows `prompt`, which decides whether that begins with a space.
    pub fn stream(&self, prompt: &[u32]) -> Result<TextStream<'_>> {
        // After a broken character, the library would give the prompt's text too.
        let is_whole = !self.decode(prompt)?.ends_with(char::REPLACEMENT_CHARACTER);
        let stream = self.decode_stream(if is_whole { prompt } else { &[] });
        Ok(TextStream { tokenizer: self, stream, held: Vec::new() })
    }

    fn decode_stream(&self, prompt: &[u32]) -> DecodeStream {
        self.0.decode_stream(prompt.into(), DecodeOptions::default())
    }

    fn decode(&self, ids: &[u32]) -> Result<String> {
        self.0.decode(ids, &DecodeOptions::default()).map_err(|error| anyhow!(error))
    }
}

/// Gives text in whole characters, though a token may be only some bytes of one.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    stream: DecodeStream,
    /// The tokens whose text has not been given yet.
    held: Vec<u32>,
}

impl TextStream<'_> {
    pub fn push(&mut self, id: u32) -> Result<String> {
        self.held.push(id);
        match self.stream.step(&[id]) {
            Ok(None) => Ok(String::new()),
            Ok(Some(text)) => {
                self.held.clear();
                Ok(text)
            }
            // One byte that is no UTF-8 spoils a whole run of byte tokens, those already given too.
            Err(_) => self.flush(),
        }
    }

    /// Gives what is held back, with U+FFFD for an unfinished character.
    pub fn flush(&mut self) -> Result<String> {
        self.stream = self.tokenizer.decode_stream(&[]);
        self.tokenizer.decode(&mem::take(&mut self.held))
    }
}
