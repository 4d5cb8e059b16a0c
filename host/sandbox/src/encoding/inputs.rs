//! From texts to the inputs that a model reads, within its length limit.

use std::sync::Arc;

use sconce_models::Input;
use serde_json::json;

use crate::account::{HeapSize, MemoryLease};
use crate::bindings::types::Segment;
use crate::model::{INLINE_TEXT_BYTES, encode};
use crate::{Error, Scope, ServedModel};

/// About how much is tokenized at a time. In between, the request can end, and the tenant's other
/// requests get their turn.
const GROUP_BYTES: usize = 64 << 10;

/// A token and its type.
const BYTES_PER_TOKEN: usize = size_of::<u32>() + size_of::<u8>();

pub(super) struct Reader {
    model: Arc<ServedModel>,
    truncate: bool,
    /// With one, each text is a document to rank against it.
    query: Option<Vec<u32>>,
}

impl Reader {
    pub fn new(model: &Arc<ServedModel>, truncate: bool, query: Option<Vec<u32>>) -> Arc<Self> {
        Arc::new(Self {
            model: model.clone(),
            truncate,
            query,
        })
    }

    /// `memory` grows by what the inputs take.
    pub async fn read_all(
        self: Arc<Self>,
        scope: &Scope,
        texts: Vec<Vec<Segment>>,
        memory: &MemoryLease,
    ) -> Result<Vec<Input>, Error> {
        let mut inputs = Vec::with_capacity(texts.len());
        let mut texts = texts.into_iter().enumerate().peekable();
        while texts.peek().is_some() {
            let (mut group, mut bytes) = (Vec::new(), 0);
            while let Some((index, text)) = texts.next_if(|_| bytes < GROUP_BYTES) {
                self.model.check_text_size(&text)?;
                bytes += text.heap_size() + self.query.as_ref().map_or(0, Vec::len);
                group.push((index, text));
            }
            let reader = self.clone();
            let read = move || {
                let read = |(index, text)| reader.read(index, text);
                group.into_iter().map(read).collect::<Result<Vec<_>, _>>()
            };
            let read = match bytes {
                0..=INLINE_TEXT_BYTES => read()?,
                _ => scope.account().offload(read).await?.0?,
            };
            let tokens: usize = read.iter().map(|input| input.tokens.len()).sum();
            memory.grow(tokens * BYTES_PER_TOKEN)?;
            inputs.extend(read);
        }
        Ok(inputs)
    }

    fn read(&self, index: usize, mut text: Vec<Segment>) -> Result<Input, Error> {
        let (tokenizer, limit) = (&self.model.tokenizer, self.model.engine.context_length());
        let most = if self.truncate { limit } else { usize::MAX };
        let is_tokens = |segment: &Segment| matches!(segment, Segment::Tokens(_));
        let input = match &self.query {
            Some(query) => tokenizer.frame_pair(query, &encode(tokenizer, &text)?, most),
            None if text.iter().all(is_tokens) => {
                let tokens = encode(tokenizer, &text)?;
                Input::bare(tokens[..tokens.len().min(most)].to_vec())
            }
            None => {
                text.insert(0, Segment::Text(tokenizer.input_prefix().to_owned()));
                tokenizer.frame_text(&encode(tokenizer, &text)?, most)
            }
        };
        let what = match self.query {
            Some(_) => format!("the query with document {index}"),
            None => format!("input {index}"),
        };
        match input.tokens.len() {
            0 => Err(Error::invalid(format!(
                "{what} is empty: give it at least one token"
            ))),
            tokens if tokens > limit => {
                let message = format!(
                    "{what} has {tokens} tokens, and the model reads at most {limit}: shorten \
                     it, or set `truncate`"
                );
                let extra =
                    json!({ "prompt_tokens": tokens, "context_length": limit, "index": index });
                Err(Error::too_long(message, tokens, limit).with_extra(&extra))
            }
            _ => Ok(input),
        }
    }
}
