//! Writing a message, as events or whole.

use sconce_sdk::inference::Event;
use sconce_sdk::reply::{Block, Change, Kind};
use sconce_sdk::{Reply, Result, Value, json, sse};

use crate::input::Input;
use crate::request::Ask;
use crate::thinking::Shown;

/// One reply.
pub struct Writer<'a> {
    ask: &'a Ask,
    id: String,
    model: String,
    reply: Reply,
    prompt_tokens: u64,
    cached_tokens: u64,
    is_started: bool,
    /// The index of the block that is being streamed. Thinking that is not shown takes none.
    index: usize,
    input: Input,
}

impl<'a> Writer<'a> {
    /// `unique` is random, and goes into the ids.
    pub fn new(ask: &'a Ask, unique: &str, model: String) -> Self {
        Self {
            ask,
            id: format!("msg_{unique}"),
            model,
            reply: Reply::new(format!("toolu_{unique:.22}")),
            prompt_tokens: 0,
            cached_tokens: 0,
            is_started: false,
            index: 0,
            input: Input::default(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.reply.summary.is_some()
    }

    /// Keeps an event for [`Writer::whole`].
    pub fn gather(&mut self, event: Event) -> Result<()> {
        self.accept(event).map(drop)
    }

    /// The body of an unstreamed reply.
    pub fn whole(&self) -> Result<Value> {
        let shown = self.reply.blocks.iter().filter(|block| self.shows(block));
        let content = shown.map(|block| {
            let mut written = empty(block);
            match block.kind {
                Kind::Text => written["text"] = block.text.as_str().into(),
                Kind::Reasoning => {
                    let (thinking, signature) = self.ask.thinking.split(&block.text);
                    written["thinking"] = thinking.into();
                    written["signature"] = signature.into();
                }
                Kind::Call { .. } => {
                    let mut input = Input::default();
                    let text =
                        input.push(&block.text) + &input.finish(self.reply.is_cut_off(block));
                    written["input"] = json::object(&text)?.into();
                }
            }
            Ok(written)
        });
        let mut message = self.start();
        message["content"] = content.collect::<Result<_>>()?;
        (message["stop_reason"], message["stop_sequence"]) = self.stop();
        message["usage"] = self.usage();
        Ok(message)
    }

    /// The server-sent events for an event; often none.
    pub fn events(&mut self, event: Event) -> Result<String> {
        let mut events = Vec::new();
        for change in self.accept(event)? {
            // Not before, so that a failure until now has a real status.
            if !std::mem::replace(&mut self.is_started, true) {
                events.push(json!({"type": "message_start", "message": self.start()}));
            }
            events.extend(self.tell(change));
        }
        let write = |event: &Value| {
            let name = event["type"].as_str().unwrap_or_default();
            sse::named(name, &event.to_string())
        };
        Ok(events.iter().map(write).collect())
    }

    fn accept(&mut self, event: Event) -> Result<Vec<Change>> {
        if let Event::Other(other) = &event
            && json::key(other, "type") == "started"
        {
            let count = |key| json::key(other, key).as_u64().unwrap_or(0);
            self.prompt_tokens = count("prompt_tokens");
            self.cached_tokens = count("cached_tokens");
        }
        self.reply.accept(event)
    }

    fn tell(&mut self, change: Change) -> Vec<Value> {
        let index = self.index;
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        match change {
            Change::Opened(at) | Change::Grew(at, _) | Change::Closed(at)
                if !self.shows(&self.reply.blocks[at]) =>
            {
                Vec::new()
            }
            Change::Opened(at) => {
                let block = empty(&self.reply.blocks[at]);
                vec![json!({"type": "content_block_start", "index": index, "content_block": block})]
            }
            Change::Grew(at, text) => self.growth(at, text).map(delta).into_iter().collect(),
            Change::Closed(at) => {
                self.index += 1;
                let stop = json!({"type": "content_block_stop", "index": index});
                let last = self.last_delta(at).map(delta);
                last.into_iter().chain([stop]).collect()
            }
            Change::Scored(_) => Vec::new(),
            Change::Finished => {
                let (reason, sequence) = self.stop();
                let stop = json!({"stop_reason": reason, "stop_sequence": sequence});
                vec![
                    json!({"type": "message_delta", "delta": stop, "usage": self.usage()}),
                    json!({"type": "message_stop"}),
                ]
            }
        }
    }

    fn growth(&mut self, at: usize, text: String) -> Option<Value> {
        match &self.reply.blocks[at].kind {
            Kind::Text => Some(json!({"type": "text_delta", "text": text})),
            Kind::Reasoning => (self.ask.thinking == Shown::Text)
                .then(|| json!({"type": "thinking_delta", "thinking": text})),
            Kind::Call { name, .. } if self.ask.eager_tools.contains(name) => input_delta(text),
            Kind::Call { .. } => input_delta(self.input.push(&text)),
        }
    }

    fn last_delta(&mut self, at: usize) -> Option<Value> {
        let block = &self.reply.blocks[at];
        match &block.kind {
            Kind::Reasoning => {
                let (_, signature) = self.ask.thinking.split(&block.text);
                Some(json!({"type": "signature_delta", "signature": signature}))
            }
            Kind::Call { name, .. } if !self.ask.eager_tools.contains(name) => {
                input_delta(self.input.finish(self.reply.is_cut_off(block)))
            }
            _ => None,
        }
    }

    fn shows(&self, block: &Block) -> bool {
        block.kind != Kind::Reasoning || self.ask.thinking != Shown::Nothing
    }

    /// The message before it has any content.
    fn start(&self) -> Value {
        let mut usage = self.usage();
        usage["output_tokens"] = 0.into();
        json!({
            "id": self.id, "type": "message", "role": "assistant", "model": self.model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": usage,
        })
    }

    /// `stop_reason` and `stop_sequence`.
    fn stop(&self) -> (Value, Value) {
        let Some(summary) = &self.reply.summary else {
            return Default::default();
        };
        let reason = match summary.reason.as_str() {
            "stop" => return ("stop_sequence".into(), summary.detail("stop")),
            "length" if Some(summary.output_tokens) < self.ask.max_tokens => {
                "model_context_window_exceeded"
            }
            "length" => "max_tokens",
            "content_filter" => "refusal",
            _ if self.reply.calls().next().is_some() => "tool_use",
            _ => "end_turn",
        };
        (reason.into(), Value::Null)
    }

    /// The three kinds of input add up to the prompt. Writing to the cache is never extra here.
    fn usage(&self) -> Value {
        json!({
            "input_tokens": self.prompt_tokens.saturating_sub(self.cached_tokens),
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": self.cached_tokens,
            "output_tokens": self.reply.summary.as_ref().map(|end| end.output_tokens),
        })
    }
}

/// A block as `content_block_start` has it.
fn empty(block: &Block) -> Value {
    match &block.kind {
        Kind::Text => json!({"type": "text", "text": ""}),
        Kind::Reasoning => json!({"type": "thinking", "thinking": "", "signature": ""}),
        Kind::Call { id, name } => json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
    }
}

fn input_delta(json: String) -> Option<Value> {
    (!json.is_empty()).then(|| json!({"type": "input_json_delta", "partial_json": json}))
}
