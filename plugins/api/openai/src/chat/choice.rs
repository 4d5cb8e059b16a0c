//! One choice of a reply. The same code makes its deltas and its whole message, so they agree.

use std::mem::take;

use sconce_sdk::inference::{Event, Score, Summary};
use sconce_sdk::{Delta, Error, Result, ToolCall, Value, json};

/// What OpenAI writes for a token too unlikely to have a number, since JSON has no infinity.
const IMPOSSIBLE: f32 = -9999.0;

/// A generation's events, gathered.
#[derive(Default)]
pub struct Choice {
    /// What makes the ids of this choice's calls unique.
    id: String,
    content: String,
    reasoning: String,
    calls: Vec<ToolCall>,
    /// JSON objects between commas. As a `Value`, a long reply's would take tens of megabytes more.
    logprobs: String,
    pub summary: Option<Summary>,
}

impl Choice {
    pub fn new(id: String) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    /// Takes an event, and returns the `delta` objects that tell a streaming client of it.
    pub fn accept(&mut self, event: Event) -> Result<Vec<Value>> {
        let mut deltas = Vec::new();
        match event {
            Event::Delta(Delta::Text(text)) if !text.is_empty() => {
                self.content += &text;
                deltas.push(json!({"content": text}));
            }
            Event::Delta(Delta::Reasoning(text)) if !text.is_empty() => {
                self.reasoning += &text;
                deltas.push(json!({"reasoning_content": text}));
            }
            Event::Delta(Delta::ToolCall(call)) => {
                deltas.extend(self.close_call()?);
                deltas.push(self.open_call(call));
            }
            Event::Delta(Delta::ToolCallArguments(text)) => deltas.push(self.add_arguments(&text)?),
            Event::Score(score) => self.add_score(&score),
            Event::Finished(summary) => {
                if summary.reason != "length" {
                    deltas.extend(self.close_call()?);
                }
                self.summary = Some(summary);
                deltas.push(json!({}));
            }
            // A marker that no formatter took is the model's syntax, and not part of its answer.
            Event::Delta(_) | Event::Other(_) => {}
        }
        Ok(deltas)
    }

    fn open_call(&mut self, mut call: ToolCall) -> Value {
        let index = self.calls.len();
        if call.id.is_empty() || self.calls.iter().any(|earlier| earlier.id == call.id) {
            call.id = format!("call_{}_{index}", self.id);
        }
        let mut delta = call_json(&call);
        delta["index"] = index.into();
        self.calls.push(call);
        json!({"tool_calls": [delta]})
    }

    fn add_arguments(&mut self, text: &str) -> Result<Value> {
        let stray = || Error::internal("a formatter sent a call's arguments before the call");
        self.calls.last_mut().ok_or_else(stray)?.arguments += text;
        let index = self.calls.len() - 1;
        Ok(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}))
    }

    /// Clients parse the arguments as JSON, so a call with none gets `{}`.
    fn close_call(&mut self) -> Result<Option<Value>> {
        let bare = self
            .calls
            .last()
            .is_some_and(|call| call.arguments.is_empty());
        bare.then(|| self.add_arguments("{}")).transpose()
    }

    fn add_score(&mut self, score: &Score) {
        let token = |bytes: &[u8], logprob: f32| {
            let logprob = logprob.max(IMPOSSIBLE);
            json!({"token": String::from_utf8_lossy(bytes), "logprob": logprob, "bytes": bytes})
        };
        let mut entry = token(&score.bytes, score.logprob.unwrap_or(IMPOSSIBLE));
        entry["top_logprobs"] = score
            .top
            .iter()
            .map(|top| token(&top.bytes, top.logprob))
            .collect();
        if !self.logprobs.is_empty() {
            self.logprobs.push(',');
        }
        self.logprobs += &entry.to_string();
    }

    /// The `logprobs` object for the tokens since the last call, as JSON text.
    pub fn take_logprobs(&mut self) -> String {
        format!(
            r#"{{"content":[{}],"refusal":null}}"#,
            take(&mut self.logprobs)
        )
    }

    /// `None` until the generation has ended.
    pub fn finish_reason(&self) -> Option<&'static str> {
        Some(match self.summary.as_ref()?.reason.as_str() {
            "length" => "length",
            "content_filter" => "content_filter",
            _ if !self.calls.is_empty() => "tool_calls",
            _ => "stop",
        })
    }

    /// Everything so far, as one message.
    pub fn message(&self) -> Value {
        let content = (self.calls.is_empty() || !self.content.is_empty()).then_some(&self.content);
        let mut message = json!({"role": "assistant", "content": content, "refusal": null});
        if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.iter().map(call_json).collect();
        }
        message
    }
}

fn call_json(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.arguments});
    json!({"id": call.id, "type": "function", "function": function})
}
