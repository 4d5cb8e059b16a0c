//! BERT and its kin, as embedding models and as cross-encoders that rank.

mod config;
mod head;
mod modules;
mod network;
mod pooling;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sconce_kernels::Format;

pub(crate) use config::{BertConfig, is_bert, model_types};
use head::HeadFiles;
use modules::Modules;
pub(crate) use modules::{MODULES_FILE, SETTINGS_FILES, module_folders};
use network::Bert;

use crate::checkpoint::{self, Tensor, Tensors};
use crate::error::{Error, InFile};
use crate::fields::Fields;
use crate::tokenizer::{self, Tokenizer, VOCAB_FILE};
use crate::{Footprint, LoadOptions, LoadedModel, ModelInfo, Task, fit, source};

/// A model whose weights have not been read.
pub(crate) struct BertFiles {
    folder: PathBuf,
    config: BertConfig,
    /// The embeddings and the layers, named as in a file that has nothing else.
    body: Tensors,
    head: HeadFiles,
    modules: Modules,
    tokenizer: PathBuf,
}

impl BertFiles {
    /// `tokenizer` is the folder or file of one that is kept elsewhere.
    pub fn open(folder: &Path, fields: &Fields, tokenizer: Option<PathBuf>) -> Result<Self, Error> {
        let config = BertConfig::from_json(fields).in_file(&folder.join("config.json"))?;
        let modules = Modules::read(folder)?;
        let without_prefix = |(name, tensor): (String, Tensor)| {
            let name = name.strip_prefix(config.family.prefix).unwrap_or(&name);
            (name.to_owned(), tensor)
        };
        let tensors = checkpoint::read_folder(folder)?;
        let in_body =
            |name: &str| name.starts_with("embeddings.") || name.starts_with(config.family.layers);
        let (body, others) =
            (tensors.into_iter().map(without_prefix)).partition(|(name, _)| in_body(name));
        Ok(Self {
            head: HeadFiles::open(folder, &config, &modules, others)?,
            tokenizer: tokenizer_file(tokenizer.as_deref().unwrap_or(folder))?,
            folder: folder.to_owned(),
            config,
            body,
            modules,
        })
    }

    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.body.values().chain(self.head.tensors())
    }

    pub fn footprint(&self, options: &LoadOptions) -> Footprint {
        let bytes = |tensor: &Tensor| {
            (options.backend).weight_bytes(tensor.format, tensor.elements() as usize)
        };
        let encoder = &self.config.encoder;
        let scores = encoder.heads * self.config.positions;
        Footprint {
            weight_bytes: self.tensors().map(bytes).sum(),
            page_bytes: 0,
            token_bytes: (2 * encoder.intermediate_size + 6 * encoder.hidden_size + scores)
                * size_of::<f32>(),
            logits_bytes: 0,
            context_length: self.config.max_tokens(),
        }
    }

    pub fn load(self, name: String, options: &LoadOptions) -> Result<LoadedModel, Error> {
        let parameters = self.tensors().map(Tensor::elements).sum();
        let bytes = fit::check(&name, parameters, options, |options| {
            self.footprint(options).weight_bytes
        })?;
        let settings = tokenizer::read_settings(self.tokenizer.parent().unwrap_or(&self.folder))?;
        // With no limit of its own, a tokenizer states a huge one.
        let stated = settings
            .value("model_max_length")
            .and_then(|most| most.as_u64());
        let stated = stated.filter(|&most| most > 0).map(|most| most as usize);
        let limit = self.modules.max_tokens.or(stated).unwrap_or(usize::MAX);

        // The weights come first, since their shapes bound the size of the vocabulary.
        let model = Bert::load(&self, limit.min(self.config.max_tokens()), options)?;
        let tokenizer =
            Tokenizer::for_encoder(&self.tokenizer, self.config.vocab_size, &self.modules.text)?;
        let largest = self.tensors().max_by_key(|tensor| tensor.elements());
        let info = ModelInfo {
            name,
            architecture: self.config.architecture.clone(),
            format: largest
                .map_or(Format::F32, |tensor| tensor.format)
                .name()
                .to_owned(),
            parameters,
            bytes,
            tasks: vec![self.head.task],
            embedding_length: (self.head.task == Task::Embed).then_some(self.head.outputs),
            special_tokens: tokenizer::named_tokens(&settings),
            start_tokens: tokenizer.start_tokens().to_vec(),
            end_tokens: Vec::new(),
            chat_templates: Default::default(),
            generation_config: Default::default(),
            images: None,
        };
        Ok(LoadedModel {
            info,
            tokenizer: Arc::new(tokenizer),
            model: Box::new(model),
        })
    }
}

/// The file to read, for a folder or for a file that was named.
fn tokenizer_file(path: &Path) -> Result<PathBuf, Error> {
    if path.is_dir() {
        let paths = ["tokenizer.json", VOCAB_FILE].map(|name| path.join(name));
        let problem = "it has neither tokenizer.json nor vocab.txt; saving the tokenizer with \
                       transformers writes the first, and --tokenizer names one kept elsewhere";
        let found = paths.into_iter().find(|path| path.exists());
        found.ok_or_else(|| Error::file(path, problem))
    } else if source::has_extension(path, "json") || path.ends_with(VOCAB_FILE) {
        Ok(path.to_owned())
    } else {
        let problem = "an encoder's tokenizer is a hub id, a folder, a .json file or a vocab.txt";
        Err(Error::file(path, problem))
    }
}
