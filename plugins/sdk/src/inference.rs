//! Running models. Only an [`Api`](crate::Api) plugin may call these functions.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::{
    Conversation, Error, Fields, Media, Model, Result, Segment, Token, Value, context, json,
};

pub use crate::bindings::api::sconce::plugin::inference::{
    Candidate, Embedding, Event, Generation, Relevance, Score, Summary, attach, attach_url, chat,
    complete, embed, models, open, rank, ready, render,
};

/// What [`models`] returns, parsed.
pub fn descriptions() -> Vec<Value> {
    let parse = |text: &String| Value::Object(json::object(text).unwrap_or_default());
    models().iter().map(parse).collect()
}

/// Opens the model that a client named. With no name or an empty one, it is the first model that
/// can do `task`: `generate`, `embed` or `rank`.
pub fn open_for(task: &str, name: Option<&str>) -> Result<Model> {
    if let Some(name) = name.filter(|name| !name.is_empty()) {
        // Ollama's clients list models with this tag, and then use any protocol.
        return open(Some(name)).or_else(|unknown| match name.strip_suffix(":latest") {
            Some(name) => open(Some(name)),
            None => Err(unknown),
        });
    }
    let can = |model: &Value| {
        let tasks = model["tasks"].as_array();
        tasks.is_some_and(|tasks| tasks.iter().any(|can| can == task))
    };
    // If none can, the host says so of the default model when it is asked to.
    let first = descriptions().into_iter().find(can);
    open(first.as_ref().and_then(|model| model["name"].as_str()))
}

/// As [`open_for`], by the name in this plugin's setting `model`.
pub fn open_configured(task: &str) -> Result<Model> {
    let name = context::config(|config| Ok(config.string("model")?.map(str::to_owned)))?;
    open_for(task, name.as_deref())
}

/// As [`attach`], from base64 in either alphabet, with any line breaks, or from a `data:` URL.
pub fn attach_base64(text: &str) -> Result<Media> {
    if text.starts_with("data:") {
        return attach_url(text);
    }
    let bytes = from_base64(text).ok_or_else(|| Error::invalid("an image is not valid base64"))?;
    attach(&bytes)
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    let standard = text.bytes().filter_map(|byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => (!byte.is_ascii_whitespace()).then_some(byte),
    });
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let engine = GeneralPurpose::new(&STANDARD, config);
    engine.decode(standard.collect::<Vec<_>>()).ok()
}

/// Waits for any of several generations, and returns its index with its next events. Returns `None`
/// once all of them have ended.
pub fn next_of(generations: &[Generation]) -> Result<Option<(usize, Vec<Event>)>> {
    let index = ready(&Vec::from_iter(generations)).map(|index| index as usize);
    let next = |index: usize| Ok((index, generations[index].next()?));
    index.map(next).transpose()
}

impl Generation {
    /// Hands each event to `each` as it comes, until the last one or an error.
    pub fn for_each(&self, mut each: impl FnMut(Event) -> Result<()>) -> Result<()> {
        loop {
            match self.next()? {
                events if events.is_empty() => return Ok(()),
                events => events.into_iter().try_for_each(&mut each)?,
            }
        }
    }
}

impl Summary {
    /// A key of `extra`, such as `stop` or `decode_ms`; null if it is absent.
    pub fn detail(&self, key: &str) -> Value {
        json::key(&self.extra, key)
    }
}

impl Model {
    /// A key of [`Model::describe`], such as `context_length`; null if it is absent.
    pub fn detail(&self, key: &str) -> Value {
        json::key(&self.describe(), key)
    }

    /// Its own name, also when it was opened by an alias.
    pub fn name(&self) -> String {
        self.detail("name").as_str().unwrap_or_default().to_owned()
    }

    /// The most tokens that prompt and reply may have together.
    pub fn context_length(&self) -> u64 {
        self.detail("context_length").as_u64().unwrap_or(0)
    }

    /// Token ids are below this.
    pub fn vocab_size(&self) -> u64 {
        self.detail("vocab_size").as_u64().unwrap_or(0)
    }

    /// The tokens that its tokenizer puts before a plain text.
    pub fn start_tokens(&self) -> Vec<Token> {
        self.listed_tokens("start_tokens")
    }

    /// The tokens that end a reply.
    pub fn end_tokens(&self) -> Vec<Token> {
        self.listed_tokens("end_tokens")
    }

    fn listed_tokens(&self, key: &str) -> Vec<Token> {
        let ids = self.detail(key);
        let ids = ids.as_array().into_iter().flatten();
        ids.filter_map(|id| Some(id.as_u64()? as Token)).collect()
    }

    /// The prompt that [`chat`] would give it.
    pub fn prompt_tokens(&self, conversation: &Conversation) -> Result<Vec<Token>> {
        self.tokenize(&render(self, conversation)?)
    }

    /// Whether its own template can turn thinking off. If not, a `thinking_budget` of 0 does, at
    /// the cost of a call to a sampler for each token.
    pub fn has_thinking_switch(&self) -> bool {
        let template = self.chat_template(None);
        template.is_some_and(|source| source.contains("enable_thinking"))
    }

    /// Reads a field that gives a length to cut inputs to, for the option `truncate` of [`embed`]
    /// and [`rank`]. That cuts to the context, so -1 stands for it and anything shorter is refused.
    pub fn is_asked_to_truncate(&self, body: &Fields, key: &str) -> Result<bool> {
        let most = self.context_length();
        match body.integer(key, -1..=i64::MAX)? {
            Some(length) if length >= 0 && (length as u64) < most => {
                let complaint = format!("must be -1, or at least the model's {most} tokens");
                Err(body.error(key, &complaint))
            }
            length => Ok(length.is_some()),
        }
    }

    /// A prompt that a client wrote whole, for [`complete`]. Its markers count as such, and it
    /// gets the model's start tokens unless it spells them.
    pub fn raw_prompt(&self, text: &str) -> Result<Vec<Segment>> {
        let (start, markup) = (self.start_tokens(), Segment::Markup(text.to_owned()));
        Ok(match text.starts_with(&self.detokenize(&start)?) {
            true => vec![markup],
            false => vec![Segment::Tokens(start), markup],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base64_is_read_as_people_write_it() {
        for text in ["+/+/Zg==", "-_-_Zg", "+/+/\r\nZg==\n"] {
            assert_eq!(from_base64(text).unwrap(), [0xfb, 0xff, 0xbf, b'f']);
        }
        assert_eq!(from_base64("not base64!"), None);
    }
}
