//! A reply as output items. A stream's events are made on the way to them, so the two agree.

use std::fmt::Display;
use std::mem::take;

use sconce_sdk::inference::Event;
use sconce_sdk::logprobs;
use sconce_sdk::reply::{Block, Change, Kind, Reply};
use sconce_sdk::{Result, Value, json};

use super::events::Events;
use super::messages::carried;
use super::request::ResponseRequest;
use super::tools::CUSTOM_INPUT;
use crate::wire::{self, List};

pub struct Output<'a> {
    request: &'a ResponseRequest,
    events: Option<&'a Events>,
    pub reply: Reply,
    /// The finished items, as later responses need them.
    pub items: Vec<Value>,
    /// The same with their scores, for the client.
    pub written: List,
    /// The scores that wait for their text, and those of the open message.
    waiting_scores: List,
    scores: List,
}

impl<'a> Output<'a> {
    pub fn new(request: &'a ResponseRequest, events: Option<&'a Events>) -> Self {
        // OpenAI refuses history whose call ids pass 40 characters.
        let unique = &request.key[request.key.len() - 24..];
        Self {
            request,
            events,
            reply: Reply::new(format!("call_{unique}_")),
            items: Vec::new(),
            written: List::default(),
            waiting_scores: List::default(),
            scores: List::default(),
        }
    }

    pub fn accept(&mut self, event: Event) -> Result<()> {
        for change in self.reply.accept(event)? {
            // Not before the first change, so that an earlier failure gets a real status.
            if let Some(events) = self.events.filter(|events| events.is_empty()) {
                let begun = wire::with(&self.request.head, "output", "[]");
                events.add_response("created", &begun);
                events.add_response("in_progress", &begun);
            }
            match change {
                Change::Opened(index) => self.open(index),
                Change::Grew(index, text) => self.grow(index, &text),
                Change::Closed(index) => self.close(index),
                Change::Scored(score) => self.waiting_scores.push(logprobs::entry(&score)),
                Change::Finished => {}
            }
        }
        Ok(())
    }

    pub fn status(&self) -> &'static str {
        self.incomplete_reason()
            .map_or("completed", |_| "incomplete")
    }

    /// The finished response, less its `output`.
    pub fn head(&self, reasoning_tokens: usize, now: u64) -> Value {
        let mut head = self.request.head.clone();
        head["status"] = self.status().into();
        match self.incomplete_reason() {
            Some(reason) => head["incomplete_details"] = json!({"reason": reason}),
            None => head["completed_at"] = now.into(),
        }
        if let Some(end) = &self.reply.summary {
            head["usage"] = json!({
                "input_tokens": end.prompt_tokens,
                "input_tokens_details": {"cached_tokens": end.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": end.output_tokens,
                "output_tokens_details": {"reasoning_tokens": reasoning_tokens.min(end.output_tokens as usize)},
                "total_tokens": end.prompt_tokens + end.output_tokens,
            });
        }
        head
    }

    fn incomplete_reason(&self) -> Option<&'static str> {
        match self.reply.reason()? {
            "length" => Some("max_output_tokens"),
            "content_filter" => Some("content_filter"),
            _ => None,
        }
    }

    fn open(&self, index: usize) {
        let kind = self.reply.blocks[index].kind.clone();
        let empty = Block {
            kind,
            text: String::new(),
        };
        self.emit_item(
            "added",
            index,
            &self.item(index, &empty, "in_progress").to_string(),
        );
        if let Some(part) = part(&empty) {
            self.emit("content_part.added", index, "part", &part.to_string(), None);
        }
    }

    fn grow(&mut self, index: usize, text: &str) {
        let (scores, delta) = (take(&mut self.waiting_scores), json!(text).to_string());
        match &self.reply.blocks[index].kind {
            Kind::Text => {
                self.scores.append(&scores);
                self.emit("output_text.delta", index, "delta", &delta, Some(&scores));
            }
            Kind::Reasoning => self.emit("reasoning_text.delta", index, "delta", &delta, None),
            // Its input is a string inside the arguments, and comes whole.
            Kind::Call { name, .. } if self.request.tools.find(name).is_custom => {}
            Kind::Call { .. } => self.emit(
                "function_call_arguments.delta",
                index,
                "delta",
                &delta,
                None,
            ),
        }
    }

    fn close(&mut self, index: usize) {
        let (scores, block) = (take(&mut self.scores), &self.reply.blocks[index]);
        let is_last = index + 1 == self.reply.blocks.len();
        let mut item = self.item(
            index,
            block,
            if is_last { self.status() } else { "completed" },
        );
        let text = json!(block.text).to_string();
        match (&block.kind, item.get("input").map(Value::to_string)) {
            (Kind::Text, _) => self.emit("output_text.done", index, "text", &text, Some(&scores)),
            (Kind::Reasoning, _) => self.emit("reasoning_text.done", index, "text", &text, None),
            (Kind::Call { .. }, Some(input)) => {
                self.emit("custom_tool_call_input.delta", index, "delta", &input, None);
                self.emit("custom_tool_call_input.done", index, "input", &input, None);
            }
            (Kind::Call { .. }, None) => {
                self.emit(
                    "function_call_arguments.done",
                    index,
                    "arguments",
                    &text,
                    None,
                );
            }
        }
        let mut written = item.to_string();
        if let Some(part) = part(block) {
            let scored = match block.kind {
                Kind::Text => filled(&part, "logprobs", &scores),
                _ => part.to_string(),
            };
            self.emit("content_part.done", index, "part", &scored, None);
            written = filled(&item, "content", format_args!("[{scored}]"));
            item["content"] = json!([part]);
        }
        self.emit_item("done", index, &written);
        self.written.push(written);
        self.items.push(item);
    }

    /// A block's item, with an empty `content` if it has one.
    fn item(&self, index: usize, block: &Block, status: &str) -> Value {
        let mut item = match &block.kind {
            Kind::Text => json!({"type": "message", "role": "assistant", "content": []}),
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": []}),
            Kind::Call { id, name } => self.call(id, name, block),
        };
        if block.kind == Kind::Reasoning && self.request.includes_encrypted_content {
            item["encrypted_content"] = carried(&block.text).into();
        }
        item["id"] = self.item_id(index).into();
        item["status"] = status.into();
        item
    }

    fn call(&self, id: &str, name: &str, block: &Block) -> Value {
        let tool = self.request.tools.find(name);
        let mut item = if tool.is_custom {
            let input = block
                .arguments()
                .and_then(|mut arguments| arguments.remove(CUSTOM_INPUT));
            let input = input
                .filter(Value::is_string)
                .unwrap_or_else(|| json!(block.text));
            json!({"type": "custom_tool_call", "call_id": id, "name": tool.name, "input": input})
        } else {
            json!({"type": "function_call", "call_id": id, "name": tool.name, "arguments": block.text})
        };
        if let Some(namespace) = tool.namespace {
            item["namespace"] = namespace.into();
        }
        item
    }

    fn item_id(&self, index: usize) -> String {
        let prefix = match self.reply.blocks[index].kind {
            Kind::Text => "msg",
            Kind::Reasoning => "rs",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}_{index}", self.request.key)
    }

    fn emit_item(&self, stage: &str, index: usize, item: &str) {
        if let Some(events) = self.events {
            let fields = wire::with(json!({"output_index": index}), "item", item);
            events.add(&format!("output_item.{stage}"), fields);
        }
    }

    /// An event about what an item holds, whose `key` has the JSON text `value`.
    fn emit(&self, kind: &str, index: usize, key: &str, value: &str, scores: Option<&List>) {
        let Some(events) = self.events else { return };
        let mut place = json!({"item_id": self.item_id(index), "output_index": index});
        match &self.reply.blocks[index].kind {
            Kind::Call { name, .. } => place["name"] = self.request.tools.find(name).name.into(),
            _ => place["content_index"] = 0.into(),
        }
        let fields = wire::with(place, key, value);
        match scores {
            Some(scores) => events.add(kind, wire::with(fields, "logprobs", scores)),
            None => events.add(kind, fields),
        }
    }
}

/// The one part of an item's `content`. A call has none.
fn part(block: &Block) -> Option<Value> {
    match block.kind {
        Kind::Text => Some(
            json!({"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}),
        ),
        Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": block.text})),
        Kind::Call { .. } => None,
    }
}

/// An object with JSON text in place of one of its values.
fn filled(object: &Value, key: &str, value: impl Display) -> String {
    let mut rest = object.as_object().cloned().unwrap_or_default();
    rest.shift_remove(key);
    wire::with(Value::Object(rest), key, value)
}
