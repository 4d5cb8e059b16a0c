//! The messages so far, and how the next is asked for.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::endpoint::{Endpoint, Stopped};
use super::screen::Screen;
use super::{MAX_TEXT_BYTES, read_text};

/// The fields of a request that are not the user's to set.
const OWN_FIELDS: [&str; 5] = ["model", "messages", "stream", "stream_options", "n"];

/// One chat.
pub struct Conversation {
    pub endpoint: Endpoint,
    /// With none, the server's default.
    pub model: Option<String>,
    pub system: Option<String>,
    /// Further fields of each request.
    pub options: Map<String, Value>,
    /// All but the system prompt.
    pub messages: Vec<Value>,
}

/// As much of a reply as has come.
#[derive(Default, Serialize)]
pub struct Reply {
    model: Value,
    content: String,
    reasoning: String,
    pub finish_reason: Value,
    usage: Value,
}

/// Parses `KEY=VALUE`. A value that is not JSON is a string.
pub fn option(text: &str) -> Result<(String, Value)> {
    let (key, value) = text.split_once(['=', ' ']).context("expected KEY=VALUE")?;
    ensure!(!OWN_FIELDS.contains(&key), "the chat sets `{key}` itself");
    let value = value.trim_start_matches(['=', ' ']);
    let parsed = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((key.to_owned(), parsed))
}

impl Conversation {
    pub fn new(endpoint: Endpoint, model: Option<String>, system: Option<String>) -> Self {
        Self {
            endpoint,
            model,
            system: system.filter(|text| !text.is_empty()),
            options: Map::new(),
            messages: Vec::new(),
        }
    }

    /// `null` leaves a field to the server again.
    pub fn set(&mut self, key: String, value: Value) {
        self.options.insert(key, value);
        self.options.retain(|_, value| !value.is_null());
    }

    /// Sends a message, and shows the reply.
    pub fn say(&mut self, text: String, screen: Screen) -> Result<()> {
        let message = json!({ "role": "user", "content": text });
        self.ask(self.messages.len(), message, screen)
    }

    /// Asks for the last reply anew.
    pub fn retry(&mut self, screen: Screen) -> Result<()> {
        let last = self.last_question()?;
        self.ask(last, self.messages[last].clone(), screen)
    }

    /// Forgets the last message and its reply.
    pub fn undo(&mut self) -> Result<()> {
        let last = self.last_question()?;
        self.messages.truncate(last);
        Ok(())
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let text = format!(
            "{:#}\n",
            json!({ "messages": self.first(self.messages.len()) })
        );
        let mut options = OpenOptions::new();
        let file = options
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Goes on with a conversation that was saved, in the place of this one.
    pub fn load(&mut self, path: &Path) -> Result<()> {
        let read = || -> Result<Vec<Value>> {
            let saved: Value = serde_json::from_str(&read_text(File::open(path)?)?)?;
            let messages = saved.get("messages").unwrap_or(&saved).as_array();
            let messages = messages.filter(|all| all.iter().all(|each| each["role"].is_string()));
            messages
                .cloned()
                .context("expected a list of `messages`, each with a `role`")
        };
        self.messages = read().with_context(|| format!("cannot load {}", path.display()))?;
        let first = self
            .messages
            .first()
            .filter(|first| first["role"] == "system");
        self.system = first.and_then(|first| first["content"].as_str().map(str::to_owned));
        self.messages.drain(..usize::from(self.system.is_some()));
        Ok(())
    }

    fn last_question(&self) -> Result<usize> {
        let last = self
            .messages
            .iter()
            .rposition(|each| each["role"] == "user");
        last.context("nothing has been said yet")
    }

    /// The system prompt, and so many of the messages.
    fn first(&self, count: usize) -> Vec<Value> {
        let system = self.system.iter();
        let system = system.map(|text| json!({ "role": "system", "content": text }));
        system.chain(self.messages[..count].to_vec()).collect()
    }

    /// Puts a message and its reply in the place of all from `at` on. If that fails, or is stopped
    /// before the answer begins, the conversation stays as it was.
    fn ask(&mut self, at: usize, message: Value, mut screen: Screen) -> Result<()> {
        let mut request = Value::from(self.options.clone());
        request["messages"] = [self.first(at), vec![message.clone()]].concat().into();
        request["stream"] = true.into();
        request["stream_options"] = json!({ "include_usage": true });
        if let Some(model) = &self.model {
            request["model"] = model.as_str().into();
        }
        let mut reply = Reply::default();
        let outcome = self
            .endpoint
            .chat(&request, |chunk| reply.take(chunk, &mut screen));
        let is_kept = match &outcome {
            Ok(()) => true,
            Err(error) => error.is::<Stopped>() && !reply.content.is_empty(),
        };
        let shown = screen.finish(is_kept.then_some(&reply));
        if is_kept {
            let mut answer = json!({ "role": "assistant", "content": reply.content });
            if !reply.reasoning.is_empty() {
                answer["reasoning_content"] = reply.reasoning.into();
            }
            self.messages.truncate(at);
            self.messages.extend([message, answer]);
        }
        outcome.and(shown)
    }
}

impl Reply {
    fn take(&mut self, chunk: &Value, screen: &mut Screen) -> Result<()> {
        let choice = &chunk["choices"][0];
        for (known, value) in [
            (&mut self.model, &chunk["model"]),
            (&mut self.usage, &chunk["usage"]),
            (&mut self.finish_reason, &choice["finish_reason"]),
        ] {
            if !value.is_null() {
                known.clone_from(value);
            }
        }
        let text = |key: &str| {
            choice["delta"][key]
                .as_str()
                .filter(|text| !text.is_empty())
        };
        if let Some(text) = text("reasoning_content").or(text("reasoning")) {
            self.reasoning += text;
            screen.reasoning(text);
        }
        if let Some(text) = text("content") {
            self.content += text;
            screen.answer(text)?;
        }
        ensure!(
            self.content.len() + self.reasoning.len() <= MAX_TEXT_BYTES,
            "the reply is over the limit of {MAX_TEXT_BYTES} bytes"
        );
        Ok(())
    }
}
