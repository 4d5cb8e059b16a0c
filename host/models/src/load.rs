//! From a model's name to a model that can run.

use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use sconce_kernels::{Backend, Format};

use crate::checkpoint::{Checkpoint, DecoderConfig};
use crate::decoder::Decoder;
use crate::error::InFile;
use crate::gguf::Gguf;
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

/// Loads a hub id (`owner/name`, or `owner/name:Q4_K_M` for GGUF), a folder, a `.gguf` file or
/// `script:FILE`.
///
/// This blocks, so call it outside any async runtime. A download shows its progress on stderr.
pub fn load(spec: &str, options: &LoadOptions) -> Result<LoadedModel, Error> {
    let (name, source) = source::find(spec)?;
    match source {
        Source::Script(path) => script::load(name, &path),
        Source::Folder(folder) => load_folder(name, &folder, options),
        Source::Gguf(path) => load_gguf(name, &path, options),
    }
}

fn load_folder(name: String, folder: &Path, options: &LoadOptions) -> Result<LoadedModel, Error> {
    let (config, checkpoint) = Checkpoint::from_folder(folder)?;
    let vocab_size = config.vocab_size;
    assemble(name, config, &checkpoint, options, || {
        let tokenizer = Tokenizer::from_folder(folder, vocab_size)?;
        let chat = ChatSettings::from_folder(folder, &tokenizer)?;
        Ok((tokenizer, chat))
    })
}

fn load_gguf(name: String, path: &Path, options: &LoadOptions) -> Result<LoadedModel, Error> {
    let Gguf {
        path,
        metadata,
        tensors,
    } = Gguf::open(path)?;
    let (config, checkpoint) = Checkpoint::from_gguf(&path, &metadata, tensors)?;
    let vocab_size = config.vocab_size;
    assemble(name, config, &checkpoint, options, move || {
        let tokenizer = Tokenizer::from_gguf(&metadata, vocab_size).in_file(&path)?;
        let chat = ChatSettings::from_gguf(&metadata.fields, &tokenizer).in_file(&path)?;
        Ok((tokenizer, chat))
    })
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
