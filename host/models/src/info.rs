//! The description of a loaded model.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::Task;
use crate::chat::ChatSettings;
use crate::tokenizer::Tokenizer;
use crate::vision::ImageReader;

/// A description of a loaded model.
#[derive(Debug, Clone)]
pub struct ModelInfo {
    /// The hub id, or the name of the file or folder.
    pub name: String,
    /// Such as `llama`.
    pub architecture: String,
    /// The type that most weights are stored in, such as `bf16` or `q8_0`.
    pub format: String,
    /// The number of weights.
    pub parameters: u64,
    /// About how much memory the weights take.
    pub bytes: usize,
    /// What it can be asked to do. Never empty.
    pub tasks: Vec<Task>,
    /// The length of its vectors, if it embeds.
    pub embedding_length: Option<usize>,
    /// The text of `bos_token`, `eos_token` and the like.
    pub special_tokens: BTreeMap<String, String>,
    /// The ids that the model's tokenizer puts before a plain text.
    pub start_tokens: Vec<u32>,
    /// The ids that end a reply, in rising order.
    pub end_tokens: Vec<u32>,
    /// The source of each chat template. The default one is named `default`.
    pub chat_templates: BTreeMap<String, String>,
    /// The publisher's generation settings, under transformers' names.
    pub generation_config: Map<String, Value>,
    /// How it reads images, if it does.
    pub images: Option<Arc<ImageReader>>,
}

impl ModelInfo {
    /// Describes a model that generates, and reads no images.
    pub(crate) fn of_decoder(
        name: String,
        weights: WeightInfo,
        tokenizer: &Tokenizer,
        chat: ChatSettings,
    ) -> Self {
        Self {
            name,
            architecture: weights.architecture,
            format: weights.format,
            parameters: weights.parameters,
            bytes: weights.bytes,
            tasks: vec![Task::Generate],
            embedding_length: None,
            special_tokens: chat.special_tokens,
            start_tokens: tokenizer.start_tokens().to_vec(),
            end_tokens: chat.end_tokens,
            chat_templates: chat.templates,
            generation_config: chat.generation_config,
            images: None,
        }
    }
}

/// The part of [`ModelInfo`] that depends on the weights.
pub(crate) struct WeightInfo {
    pub architecture: String,
    pub format: String,
    pub parameters: u64,
    pub bytes: usize,
}
