//! Showing tokens as they come.

use std::io::{self, Write};

use anyhow::{Context, Result};

use super::tokenizer::TextStream;
use crate::cli::text::printable_prose;

/// Gathers the generated text, or with no tokenizer the ids as `1,2,3`.
pub struct Output<'a> {
    stream: Option<TextStream<'a>>,
    text: String,
    is_shown: bool,
    has_reader: bool,
}

impl<'a> Output<'a> {
    /// If it `is_shown`, each piece goes to standard output at once.
    pub fn new(stream: Option<TextStream<'a>>, is_shown: bool) -> Self {
        Self { stream, text: String::new(), is_shown, has_reader: true }
    }

    pub fn push(&mut self, id: u32) -> Result<()> {
        let piece = match &mut self.stream {
            Some(stream) => stream.push(id)?,
            None if self.text.is_empty() => id.to_string(),
            None => format!(",{id}"),
        };
        self.append(&piece)
    }

    /// False once the pipe has been closed, as `head` does when it has all that it wanted.
    pub fn has_reader(&self) -> bool {
        self.has_reader
    }

    /// The whole text, if there is a tokenizer.
    pub fn finish(mut self) -> Result<Option<String>> {
        let Some(mut stream) = self.stream.take() else { return Ok(None) };
        self.append(&stream.flush()?)?;
        Ok(Some(self.text))
    }

    fn append(&mut self, piece: &str) -> Result<()> {
        self.text += piece;
        if self.is_shown {
            let mut out = io::stdout();
            match out.write_all(printable_prose(piece).as_bytes()).and_then(|()| out.flush()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.has_reader = false,
                written => written.context("cannot print the text")?,
            }
        }
        Ok(())
    }
}
