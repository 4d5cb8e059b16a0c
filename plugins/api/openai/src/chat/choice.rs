//! One choice of a reply, as deltas or as a whole message.

use std::mem::take;

use sconce_sdk::inference::{Event, Summary};
use sconce_sdk::logprobs;
use sconce_sdk::reply::{Change, Kind, Reply};
use sconce_sdk::{Result, Value, json};

use super::request::ChatRequest;
use crate::wire::{self, List};

/// A generation's events, gathered.
pub struct Choice {
    reply: Reply,
    calls: usize,
    /// The scores that have not been sent, if the client asked for any.
    logprobs: Option<List>,
    uses_functions: bool,
}

impl Choice {
    pub fn new(request: &ChatRequest, call_prefix: String) -> Self {
        Self {
            reply: Reply::new(call_prefix),
            calls: 0,
            logprobs: request.options.has("logprobs").then(List::default),
            uses_functions: request.uses_functions,
        }
    }

    /// Takes an event, and returns the `delta` objects that tell a streaming client of it.
    pub fn accept(&mut self, event: Event) -> Result<Vec<Value>> {
        let changes = self.reply.accept(event)?.into_iter();
        Ok(changes.filter_map(|change| self.delta(change)).collect())
    }

    fn delta(&mut self, change: Change) -> Option<Value> {
        let call = match change {
            Change::Opened(block) => {
                let Kind::Call { id, name } = &self.reply.blocks[block].kind else {
                    return None;
                };
                self.calls += 1;
                call_json(id, name, "")
            }
            Change::Grew(block, text) => match self.reply.blocks[block].kind {
                Kind::Text => return Some(json!({"content": text})),
                Kind::Reasoning => return Some(json!({"reasoning_content": text})),
                Kind::Call { .. } => json!({"function": {"arguments": text}}),
            },
            Change::Scored(score) => {
                self.logprobs.as_mut()?.push(logprobs::entry(&score));
                return None;
            }
            Change::Closed(_) => return None,
            Change::Finished => return Some(json!({})),
        };
        if self.uses_functions {
            return (self.calls == 1).then(|| json!({"function_call": call["function"]}));
        }
        let mut delta = json!({"tool_calls": [call]});
        delta["tool_calls"][0]["index"] = (self.calls - 1).into();
        Some(delta)
    }

    /// The `logprobs` for the tokens since the last call, as JSON text.
    pub fn take_logprobs(&mut self) -> String {
        match &mut self.logprobs {
            Some(scores) => format!(r#"{{"content":{},"refusal":null}}"#, take(scores)),
            None => "null".to_owned(),
        }
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.reply.summary.as_ref()
    }

    /// `None` until the generation has ended.
    pub fn finish_reason(&self) -> Option<&'static str> {
        Some(match wire::finish_reason(self.reply.reason()?) {
            "stop" | "tool_calls" if self.calls > 0 && self.uses_functions => "function_call",
            "stop" if self.calls > 0 => "tool_calls",
            reason => reason,
        })
    }

    /// Everything so far, as one message.
    pub fn message(&self) -> Value {
        let (text, reasoning) = (self.reply.text(), self.reply.reasoning());
        let content = (self.calls == 0 || !text.is_empty()).then_some(text);
        let mut message = json!({"role": "assistant", "content": content, "refusal": null});
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        let calls = self.reply.calls();
        let calls: Vec<_> = calls
            .map(|(id, name, call)| call_json(id, name, &call.text))
            .collect();
        match calls.first() {
            Some(call) if self.uses_functions => {
                message["function_call"] = call["function"].clone()
            }
            Some(_) => message["tool_calls"] = calls.into(),
            None => {}
        }
        message
    }
}

fn call_json(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}
