//! A loaded model, as plugins see it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sconce_engine::Engine;
use sconce_models::{ModelInfo, Task, Tokenizer};
use serde_json::{Value, json};

use crate::account::{HeapSize, MemoryLease};
use crate::bindings::types::Segment;
use crate::grammar::Grammars;
use crate::images::TileCache;
use crate::{Account, Error};

/// A longer text is tokenized on another thread, so that it does not hold up other streams.
pub(crate) const INLINE_TEXT_BYTES: usize = 2 << 10;

/// The most text to tokenize at once, since the tokenizer needs far more memory than the text.
/// A model with a long context gets [`TEXT_BYTES_PER_POSITION`] if that is more.
const MAX_TEXT_BYTES: usize = 4 << 20;
const TEXT_BYTES_PER_POSITION: usize = 8;

/// What a `model` handle holds.
pub type SharedModel = Arc<ServedModel>;

/// A model's description, its tokenizer and the engine that runs it.
pub struct ServedModel {
    pub(crate) info: ModelInfo,
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) engine: Engine,
    pub(crate) grammars: Grammars,
    pub(crate) tiles: TileCache,
    description: Value,
}

impl ServedModel {
    /// Offers a running engine to plugins.
    pub fn new(info: ModelInfo, tokenizer: Arc<Tokenizer>, engine: Engine) -> Self {
        let description = json!({
            "name": info.name,
            "architecture": info.architecture,
            "format": info.format,
            "parameters": info.parameters,
            "size": info.bytes,
            "tasks": info.tasks,
            "embedding_length": info.embedding_length,
            "context_length": engine.context_length(),
            "inputs": if info.images.is_some() { &["text", "image"][..] } else { &["text"] },
            "image_placeholder": info.images.as_ref().map(|images| images.placeholder()),
            "vocab_size": tokenizer.vocab_size(),
            "loaded_at": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            "special_tokens": info.special_tokens,
            "start_tokens": info.start_tokens,
            "end_tokens": info.end_tokens,
            "chat_templates": info.chat_templates.keys().collect::<Vec<_>>(),
            "generation_config": info.generation_config,
        });
        Self {
            info,
            tokenizer,
            engine,
            grammars: Grammars::default(),
            tiles: TileCache::default(),
            description,
        }
    }

    /// Tells plugins where it runs.
    #[must_use]
    pub fn on_device(mut self, device: &str) -> Self {
        self.description["device"] = device.into();
        self
    }

    /// The name that requests use.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// What the model's files say of it.
    pub fn info(&self) -> &ModelInfo {
        &self.info
    }

    /// The `describe` object, under the model's name or one of its aliases.
    pub(crate) fn describe_as(&self, name: &str) -> String {
        if name == self.name() {
            return self.description.to_string();
        }
        let mut description = self.description.clone();
        description["name"] = name.into();
        description["alias_of"] = self.name().into();
        description.to_string()
    }

    /// The engine that runs the model.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Whether it has this among its tasks.
    pub(crate) fn can(&self, task: Task) -> bool {
        self.info.tasks.contains(&task)
    }

    /// Refuses a task that the model lacks.
    pub(crate) fn check_task(&self, task: Task) -> Result<(), Error> {
        if self.can(task) {
            return Ok(());
        }
        let tasks: Vec<_> = self.info.tasks.iter().map(Task::to_string).collect();
        let message = format!(
            "the model {} cannot {task}, and can only {}; name a model that can",
            self.name(),
            tasks.join(" and ")
        );
        Err(Error::invalid(message).with_param("model"))
    }

    /// The bytes of a token, or an error if the vocabulary has no such token.
    pub(crate) fn token_bytes(&self, token: u32) -> Result<&[u8], Error> {
        self.tokenizer.token_bytes(token).ok_or_else(|| {
            let size = self.tokenizer.vocab_size();
            Error::invalid(format!(
                "the token id {token} is out of range: the vocabulary has {size} tokens"
            ))
        })
    }

    /// The bytes of text in a prompt, unless they are too many to tokenize.
    pub(crate) fn check_text_size(&self, prompt: &[Segment]) -> Result<usize, Error> {
        let (text_bytes, _) = measure(prompt);
        let limit = MAX_TEXT_BYTES.max(self.engine.context_length() * TEXT_BYTES_PER_POSITION);
        if text_bytes > limit {
            return Err(Error::invalid(format!(
                "the text has {text_bytes} bytes, and at most {limit} can be tokenized at once"
            )));
        }
        Ok(text_bytes)
    }

    /// Refuses a prompt that cannot fit however it is tokenized, without tokenizing it.
    pub(crate) fn check_could_fit(&self, prompt: &[Segment]) -> Result<(), Error> {
        let (text_bytes, tokens) = measure(prompt);
        let fewest = tokens + text_bytes.div_ceil(self.tokenizer.max_token_bytes().max(1));
        let context_length = self.engine.context_length();
        if fewest <= context_length {
            return Ok(());
        }
        let message = format!(
            "the prompt has at least {fewest} tokens, but the context holds {context_length}; \
             shorten the prompt"
        );
        Err(Error::too_long(message, fewest, context_length))
    }

    /// The tokens of a prompt, and the time that another thread spent on them.
    pub(crate) async fn tokenize(
        &self,
        account: &Arc<Account>,
        prompt: Vec<Segment>,
    ) -> Result<(Vec<u32>, Duration), Error> {
        let text_bytes = self.check_text_size(&prompt)?;
        if text_bytes + prompt.len() <= INLINE_TEXT_BYTES {
            return Ok((encode(&self.tokenizer, &prompt)?, Duration::ZERO));
        }
        let _memory = MemoryLease::of(account, prompt.heap_size())?;
        let tokenizer = self.tokenizer.clone();
        let (tokens, time) = account.offload(move || encode(&tokenizer, &prompt)).await?;
        Ok((tokens?, time))
    }
}

/// A segment as the tokenizer takes it, unless it is an image.
pub(crate) fn borrowed(segment: &Segment) -> Option<sconce_models::Segment<'_>> {
    match segment {
        Segment::Markup(text) => Some(sconce_models::Segment::Markup(text)),
        Segment::Text(text) => Some(sconce_models::Segment::Text(text)),
        Segment::Tokens(ids) => Some(sconce_models::Segment::Tokens(ids)),
        Segment::Media(_) => None,
    }
}

/// The bytes of text and the ready-made tokens in a prompt.
fn measure(prompt: &[Segment]) -> (usize, usize) {
    prompt
        .iter()
        .fold((0, 0), |(bytes, tokens), segment| match segment {
            Segment::Markup(text) | Segment::Text(text) => (bytes + text.len(), tokens),
            Segment::Tokens(ids) => (bytes, tokens + ids.len()),
            Segment::Media(_) => (bytes, tokens),
        })
}

pub(crate) fn encode(tokenizer: &Tokenizer, prompt: &[Segment]) -> Result<Vec<u32>, Error> {
    let segments = prompt.iter().map(borrowed).collect::<Option<Vec<_>>>();
    let segments =
        segments.ok_or_else(|| Error::invalid("an image cannot be used here; send text"))?;
    tokenizer
        .encode(&segments)
        .map_err(|error| Error::invalid(error.to_string()))
}
