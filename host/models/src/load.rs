//! From a model's name to a model that can run.

mod tokenizer_source;

use std::path::PathBuf;
use std::sync::Arc;
use std::{panic, thread};

use sconce_kernels::{Backend, Format, KvCache};

pub(crate) use tokenizer_source::TokenizerSource;

use crate::bert::{self, BertConfig, BertFiles};
use crate::chat::ChatSettings;
use crate::checkpoint::{Checkpoint, DecoderConfig};
use crate::decoder::Decoder;
use crate::error::Problem;
use crate::fields::Fields;
use crate::gguf::Gguf;
use crate::info::WeightInfo;
use crate::onnx::{self, OnnxFiles};
use crate::source::{self, Source};
use crate::vision::{self, TowerFiles};
use crate::{Error, Model, ModelInfo, Tokenizer, files, fit, script};

/// What a model's own files may leave unsaid.
#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// A hub id, folder or file with the tokenizer to use in place of the model's own.
    pub tokenizer: Option<String>,
    /// How many of the last tokens an ONNX graph with no past reads.
    pub window: Option<usize>,
    /// The context of an ONNX graph whose files set no limit to it.
    pub context_length: Option<usize>,
}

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

#[allow(clippy::large_enum_variant)]
enum Contents {
    Script(PathBuf),
    Decoder(
        DecoderConfig,
        Checkpoint,
        TokenizerSource,
        Option<Box<TowerFiles>>,
    ),
    Bert(Box<BertFiles>),
    Onnx(OnnxFiles, TokenizerSource),
}

/// [`ModelFiles::open`] and then [`ModelFiles::load`].
pub fn load(spec: &str, options: &LoadOptions) -> Result<LoadedModel, Error> {
    ModelFiles::open(spec)?.load(options)
}

impl Contents {
    fn of_folder(folder: PathBuf, named: Option<PathBuf>) -> Result<Self, Error> {
        let fields: Fields = files::read_json(&folder.join("config.json"))?;
        if bert::is_bert(&fields) {
            return Ok(Self::Bert(Box::new(BertFiles::open(
                &folder, &fields, named,
            )?)));
        }
        let (config, checkpoint, tower) = vision::open_folder(&folder, &fields)?;
        let tokenizer = TokenizerSource::Folder(folder).unless(named)?;
        Ok(Self::Decoder(config, checkpoint, tokenizer, tower))
    }
}

impl ModelFiles {
    /// Opens a hub id (`owner/name`, or `owner/name:Q4_K_M` for GGUF), a folder, a `.gguf` or
    /// `.onnx` file, or `script:FILE`.
    ///
    /// This blocks, so call it outside any async runtime. A download shows its progress on stderr.
    pub fn open(spec: &str) -> Result<Self, Error> {
        Self::open_with(spec, &OpenOptions::default())
    }

    /// As [`ModelFiles::open`], for a model whose files do not say everything.
    pub fn open_with(spec: &str, options: &OpenOptions) -> Result<Self, Error> {
        // The tokenizer comes first, so that nobody waits for the weights to learn of a typo.
        let named = options
            .tokenizer
            .as_deref()
            .map(source::find_tokenizer)
            .transpose()?;
        let (name, source) = source::find(spec, named.is_none())?;
        let contents = match source {
            Source::Script(path) => Contents::Script(path),
            Source::Folder(folder) => Contents::of_folder(folder, named)?,
            Source::Onnx(path) => {
                let tokenizer = TokenizerSource::Folder(onnx::settings_folder(&path));
                Contents::Onnx(OnnxFiles::open(&path, options)?, tokenizer.unless(named)?)
            }
            Source::Gguf(path) => {
                let Gguf {
                    path,
                    metadata,
                    tensors,
                } = Gguf::open(&path)?;
                let (config, checkpoint) = Checkpoint::from_gguf(&path, &metadata, tensors)?;
                let tokenizer = TokenizerSource::Gguf(path, Box::new(metadata));
                Contents::Decoder(config, checkpoint, tokenizer.unless(named)?, None)
            }
        };
        Ok(Self { name, contents })
    }

    /// The hub id, or the name of the file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a load with these options would take. A scripted model and an ONNX graph use no GPU,
    /// and have none.
    pub fn footprint(&self, options: &LoadOptions) -> Option<Footprint> {
        let (config, checkpoint, tower) = match &self.contents {
            Contents::Decoder(config, checkpoint, _, tower) => (config, checkpoint, tower),
            Contents::Bert(files) => return Some(files.footprint(options)),
            Contents::Script(_) | Contents::Onnx(..) => return None,
        };
        let heads = config.attention_heads();
        Some(Footprint {
            weight_bytes: weight_bytes(checkpoint, tower.as_deref(), options),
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
            Contents::Bert(files) => files.load(self.name, options),
            Contents::Onnx(files, tokenizer) => files.load(self.name, tokenizer, options),
            Contents::Decoder(config, checkpoint, tokenizer, tower) => {
                tokenizer.check_present()?;
                let vocab_size = config.vocab_size;
                let read_tokenizer = move || tokenizer.read(vocab_size);
                assemble(
                    self.name,
                    config,
                    &checkpoint,
                    tower,
                    options,
                    read_tokenizer,
                )
            }
        }
    }
}

/// Refuses a `config.json` that no weights could make loadable.
pub(crate) fn check_config(fields: &Fields) -> Result<(), Problem> {
    if bert::is_bert(fields) {
        return BertConfig::from_json(fields).map(drop);
    }
    DecoderConfig::from_json(&vision::text_config(fields)?).map(drop)
}

fn weight_bytes(
    checkpoint: &Checkpoint,
    tower: Option<&TowerFiles>,
    options: &LoadOptions,
) -> usize {
    let tower = tower.map_or(0, |tower| tower.bytes_in_memory(&options.backend));
    checkpoint.bytes_in_memory(options) + tower
}

/// Reads the weights on this thread and the tokenizer on another, as both delay the start.
fn assemble(
    name: String,
    config: DecoderConfig,
    checkpoint: &Checkpoint,
    tower: Option<Box<TowerFiles>>,
    options: &LoadOptions,
    read_tokenizer: impl FnOnce() -> Result<(Tokenizer, ChatSettings), Error> + Send,
) -> Result<LoadedModel, Error> {
    let bytes_with = |options: &LoadOptions| weight_bytes(checkpoint, tower.as_deref(), options);
    let bytes = fit::check(&name, checkpoint.parameters(), options, bytes_with)?;
    let (decoder, tokenizer) = thread::scope(|scope| {
        let tokenizer = scope.spawn(read_tokenizer);
        (Decoder::load(config, checkpoint, options), tokenizer.join())
    });
    let (tokenizer, chat) = tokenizer.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    let decoder = decoder?;
    let weights = WeightInfo {
        architecture: checkpoint.architecture().to_owned(),
        format: checkpoint.main_format(options.quantize).name().to_owned(),
        bytes,
        parameters: checkpoint.parameters(),
    };
    let mut info = ModelInfo::of_decoder(name, weights, &tokenizer, chat);
    if let Some(tower) = tower {
        tower.load_into(&mut info, &options.backend, &tokenizer)?;
    }
    Ok(LoadedModel {
        info,
        tokenizer: Arc::new(tokenizer),
        model: Box::new(decoder),
    })
}
