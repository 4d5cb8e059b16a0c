//! What an encoder needs of its tokenizer, beyond what a decoder does.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::Tokenizer;
use super::framing::Framing;
use super::settings::read_settings;
use super::vocab_txt::{self, VOCAB_FILE};
use crate::error::{Error, InFile};
use crate::files;

/// What sentence-transformers does to a text before it is tokenized.
#[derive(Default)]
pub(crate) struct TextSettings {
    pub lowercase: bool,
    /// Goes before every text to embed.
    pub prefix: String,
}

impl Tokenizer {
    /// Reads a `tokenizer.json` of any name or a `vocab.txt`, and the settings in its folder.
    pub(crate) fn for_encoder(
        path: &Path,
        vocab_size: usize,
        text: &TextSettings,
    ) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Ends {
            #[serde(default)]
            post_processor: Value,
        }
        let settings = read_settings(path.parent().unwrap_or(path))?;
        let json = match path.ends_with(VOCAB_FILE) {
            true => vocab_txt::as_json(path, &settings)?,
            false => files::read_text(path)?,
        };
        let mut tokenizer = Self::from_json(&json, &settings, vocab_size).in_file(path)?;
        let Ends { post_processor } = files::parse_json(&json).in_file(path)?;
        tokenizer.framing = Framing::from_json(&post_processor, vocab_size).in_file(path)?;
        tokenizer.pieces.keep_unknown();
        if text.lowercase {
            tokenizer.added.lowercase_first();
        }
        tokenizer.input_prefix = text.prefix.clone();
        Ok(tokenizer)
    }

    /// The text that the model's publisher puts before every text to embed. It is nearly always
    /// empty.
    pub fn input_prefix(&self) -> &str {
        &self.input_prefix
    }
}
