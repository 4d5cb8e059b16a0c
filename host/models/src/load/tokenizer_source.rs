//! Where a model's tokenizer and chat settings are read from.

use std::path::{Path, PathBuf};

use crate::chat::ChatSettings;
use crate::error::{Error, InFile};
use crate::gguf::{Gguf, Metadata};
use crate::{Tokenizer, source};

pub(crate) enum TokenizerSource {
    Folder(PathBuf),
    /// A `tokenizer.json` of any name, with the settings in its folder.
    Json(PathBuf),
    /// A `tokenizer.model` or `ice_text.model`, likewise.
    Model(PathBuf),
    Gguf(PathBuf, Box<Metadata>),
    /// One that was named, and the model's own, whose settings still count.
    Elsewhere {
        named: Box<Self>,
        own: Box<Self>,
    },
}

impl TokenizerSource {
    /// Puts the tokenizer in a folder or file, if one was named, in place of this one.
    pub fn unless(self, named: Option<PathBuf>) -> Result<Self, Error> {
        let named = match named {
            None => return Ok(self),
            Some(path) if path.is_dir() => Self::Folder(path),
            Some(path) if source::has_extension(&path, "json") => Self::Json(path),
            Some(path) if source::has_extension(&path, "gguf") => {
                let Gguf { path, metadata, .. } = Gguf::open(&path)?;
                Self::Gguf(path, Box::new(metadata))
            }
            Some(path) if path.ends_with("tokenizer.model") || path.ends_with("ice_text.model") => {
                Self::Model(path)
            }
            Some(path) => {
                let problem = "a tokenizer is a hub id, a folder, a .json or .gguf file, or a \
                               tokenizer.model";
                return Err(Error::file(&path, problem));
            }
        };
        Ok(Self::Elsewhere {
            named: Box::new(named),
            own: Box::new(self),
        })
    }

    /// Finds cheaply that there is none.
    pub fn check_present(&self) -> Result<(), Error> {
        match self {
            Self::Folder(folder) if !source::has_tokenizer(folder) => Err(Error::file(
                &folder.join("tokenizer.json"),
                "the file is missing; name a tokenizer that is kept elsewhere with --tokenizer",
            )),
            Self::Elsewhere { named, .. } => named.check_present(),
            _ => Ok(()),
        }
    }

    pub fn read(self, vocab_size: usize) -> Result<(Tokenizer, ChatSettings), Error> {
        let tokenizer = self.tokenizer(vocab_size)?;
        let chat = self.chat(&tokenizer)?;
        Ok((tokenizer, chat))
    }

    fn tokenizer(&self, vocab_size: usize) -> Result<Tokenizer, Error> {
        match self {
            Self::Folder(folder) => Tokenizer::from_folder(folder, vocab_size),
            Self::Json(path) => Tokenizer::from_file(path, vocab_size),
            Self::Model(path) => Tokenizer::from_model_file(path, vocab_size),
            Self::Gguf(path, metadata) => Tokenizer::from_gguf(metadata, vocab_size).in_file(path),
            Self::Elsewhere { named, .. } => named.tokenizer(vocab_size),
        }
    }

    fn chat(&self, tokenizer: &Tokenizer) -> Result<ChatSettings, Error> {
        match self {
            Self::Folder(folder) => ChatSettings::from_folder(folder, tokenizer),
            Self::Json(path) | Self::Model(path) => {
                ChatSettings::from_folder(folder_of(path), tokenizer)
            }
            Self::Gguf(path, metadata) => {
                ChatSettings::from_gguf(&metadata.fields, tokenizer).in_file(path)
            }
            Self::Elsewhere { named, own } => {
                let (named, mut chat) = (named.chat(tokenizer)?, own.chat(tokenizer)?);
                chat.special_tokens.extend(named.special_tokens);
                chat.templates.extend(named.templates);
                chat.end_tokens.extend(named.end_tokens);
                chat.end_tokens.sort_unstable();
                chat.end_tokens.dedup();
                if chat.generation_config.is_empty() {
                    chat.generation_config = named.generation_config;
                }
                Ok(chat)
            }
        }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
