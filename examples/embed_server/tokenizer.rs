//! BERT's tokens, for an uncased vocabulary.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use rten_text::models::{Model, WordPiece};
use rten_text::normalizers::{self, BertOptions, Normalizer};
use rten_text::pre_tokenizers::{self, PreTokenizer};

pub struct Tokenizer {
    pieces: WordPiece,
    first: u32,
    last: u32,
    unknown: u32,
}

impl Tokenizer {
    pub fn load(path: &Path) -> Result<Self> {
        let mut file: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        let vocabulary = file.pointer_mut("/model/vocab").context("it has no vocabulary")?;
        let vocabulary: HashMap<String, u32> = serde_json::from_value(vocabulary.take())?;
        let id =
            |token| vocabulary.get(token).copied().with_context(|| format!("it lacks {token}"));
        let (first, last, unknown) = (id("[CLS]")?, id("[SEP]")?, id("[UNK]")?);
        let pieces = WordPiece::from_vocab(vocabulary, Default::default());
        Ok(Self { pieces, first, last, unknown })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let options = BertOptions { lowercase: true, strip_accents: true };
        let (text, _) = normalizers::Bert::new(options).normalize(&cleaned(text))?;
        let mut tokens = vec![self.first];
        for word in pre_tokenizers::Bert::new().pre_tokenize(&text)? {
            let pieces = self.pieces.encode(word)?;
            // A word that cannot be spelled to its end is unknown as a whole.
            match pieces.contains(&self.unknown) {
                true => tokens.push(self.unknown),
                false => tokens.extend(pieces),
            }
        }
        tokens.push(self.last);
        Ok(tokens)
    }
}

/// The steps that the library leaves out: control characters go, and each ideograph is a word.
fn cleaned(text: &str) -> String {
    let mut cleaned = String::new();
    for character in text.chars() {
        match u32::from(character) {
            0x3400..=0x4DBF | 0x4E00..=0x9FFF | 0xF900..=0xFAFF | 0x20000..=0x2FA1F => {
                cleaned.extend([' ', character, ' ']);
            }
            // The soft hyphen, marks of joining and direction, and what stands for no character.
            0xAD | 0x200B..=0x200F | 0x202A..=0x202E | 0x2060..=0x2064 | 0xFEFF | 0xFFFD => {}
            _ if character.is_control() && !"\t\n\r".contains(character) => {}
            _ => cleaned.push(character),
        }
    }
    cleaned
}
