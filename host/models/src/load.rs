//! From a model's name to a model that can run.

use std::path::PathBuf;
use std::sync::Arc;
use std::{panic, thread};

use sconce_kernels::{Backend, Format, KvCache};

use crate::checkpoint::{Checkpoint, DecoderConfig};
use crate::decoder::Decoder;
use crate::error::InFile;
use crate::gguf::{Gguf, Metadata};
use crate::info::ChatSettings;
use crate::source::{self, Source};
use crate::{Error, Model, ModelInfo, Tokenizer, script};

/// How to load a model.
#[derive(Clone)]
pub struct LoadOptions {
    /// Where the model computes.
    pub backend: Backend,
    /// The format to convert the weights to while loading.
    pub quantize: Option<Format>,
    /// A model whose weights would take more memory is refused before they are read.
    pub max_bytes: Option<usize>,
}

/// A model, with all that is needed to talk to it.
pub struct LoadedModel {
    /// What its files say about it.
    pub info: ModelInfo,
    /// Its tokenizer.
    pub tokenizer: Arc<Tokenizer>,
    /// The model itself.
    pub model: Box<dyn Model>,
}

/// The memory that a model would take on a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Footprint {
    /// Its weights.
    pub weight_bytes: usize,
    /// One page of its KV cache.
    pub page_bytes: usize,
    /// About what one token of a step holds in passing.
    pub token_bytes: usize,
    /// About what one row of logits holds, with its copies.
    pub logits_bytes: usize,
    /// The most positions that it can attend to.
    pub context_length: usize,
}

/// A model that has been found and checked, and whose weights have not been read.
pub struct ModelFiles {
    name: String,
    contents: Contents,
}

enum Contents {
    Script(PathBuf),
    Decoder(DecoderConfig, Checkpoint, TokenizerSource),
}

enum TokenizerSource {
    Folder(PathBuf),
    Gguf(PathBuf, Box<Metadata>),
}

/// [`ModelFiles::open`] and then [`ModelFiles::load`].
pub fn load(spec: &str, options: &LoadOptions) -> Result<LoadedModel, Error> {
    ModelFiles::open(spec)?.load(options)
}

impl ModelFiles {
    /// Opens a hub id (`owner/name`, or `owner/name:Q4_K_M` for GGUF), a folder, a `.gguf` file or
    /// `script:FILE`.
    ///
    /// This blocks, so call it outside any async runtime. A download shows its progress on stderr.
    pub fn open(spec: &str) -> Result<Self, Error> {
        let (name, source) = source::find(spec)?;
        let contents = match source {
            Source::Script(path) => Contents::Script(path),
            Source::Folder(folder) => {
                let (config, checkpoint) = Checkpoint::from_folder(&folder)?;
                Contents::Decoder(config, checkpoint, TokenizerSource::Folder(folder))
            }
            Source::Gguf(path) => {
                let Gguf {
                    path,
                    metadata,
                    tensors,
                } = Gguf::open(&path)?;
                let (config, checkpoint) = Checkpoint::from_gguf(&path, &metadata, tensors)?;
                let tokenizer = TokenizerSource::Gguf(path, Box::new(metadata));
                Contents::Decoder(config, checkpoint, tokenizer)
            }
        };
        Ok(Self { name, contents })
    }

    /// The hub id, or the name of the file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a load with these options would take. A scripted model uses no device, and has none.
    pub fn footprint(&self, options: &LoadOptions) -> Option<Footprint> {
        let Contents::Decoder(config, checkpoint, _) = &self.contents else {
            return None;
        };
        let heads = config.attention_heads();
        Some(Footprint {
            weight_bytes: checkpoint.bytes_in_memory(options),
            page_bytes: KvCache::page_bytes(&options.backend, config.layers, heads),
            token_bytes: (3 * config.intermediate_size + 6 * config.hidden_size) * size_of::<f32>(),
            logits_bytes: 3 * config.vocab_size * size_of::<f32>(),
            context_length: config.context_length,
        })
    }

    /// Reads the weights and the tokenizer.
    pub fn load(self, options: &LoadOptions) -> Result<LoadedModel, Error> {
        match self.contents {
            Contents::Script(path) => script::load(self.name, &path),
            Contents::Decoder(config, checkpoint, tokenizer) => {
                let vocab_size = config.vocab_size;
                let read_tokenizer = move || tokenizer.read(vocab_size);
                assemble(self.name, config, &checkpoint, options, read_tokenizer)
            }
        }
    }
}

impl TokenizerSource {
    fn read(self, vocab_size: usize) -> Result<(Tokenizer, ChatSettings), Error> {
        match self {
            Self::Folder(folder) => {
                let tokenizer = Tokenizer::from_folder(&folder, vocab_size)?;
                let chat = ChatSettings::from_folder(&folder, &tokenizer)?;
                Ok((tokenizer, chat))
            }
            Self::Gguf(path, metadata) => {
                let tokenizer = Tokenizer::from_gguf(&metadata, vocab_size).in_file(&path)?;
                let chat = ChatSettings::from_gguf(&metadata.fields, &tokenizer).in_file(&path)?;
                Ok((tokenizer, chat))
            }
        }
    }
}

/// Reads the weights on this thread and the tokenizer on another, as both delay the start.
fn assemble(
    name: String,
    config: DecoderConfig,
    checkpoint: &Checkpoint,
    options: &LoadOptions,
    read_tokenizer: impl FnOnce() -> Result<(Tokenizer, ChatSettings), Error> + Send,
) -> Result<LoadedModel, Error> {
    let bytes = checkpoint.bytes_in_memory(options);
    if let Some(limit) = options.max_bytes.filter(|&limit| bytes > limit) {
        return Err(Error::TooLarge { name, bytes, limit });
    }
    let (decoder, tokenizer) = thread::scope(|scope| {
        let tokenizer = scope.spawn(read_tokenizer);
        (Decoder::load(config, checkpoint, options), tokenizer.join())
    });
    let (tokenizer, chat) = tokenizer.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    let info = ModelInfo {
        name,
        architecture: checkpoint.architecture().to_owned(),
        format: checkpoint.main_format(options.quantize).name().to_owned(),
        bytes,
        parameters: checkpoint.parameters(),
        special_tokens: chat.special_tokens,
        start_tokens: tokenizer.start_tokens().to_vec(),
        end_tokens: chat.end_tokens,
        chat_templates: chat.templates,
        generation_config: chat.generation_config,
    };
    Ok(LoadedModel {
        info,
        tokenizer: Arc::new(tokenizer),
        model: Box::new(decoder?),
    })
}
