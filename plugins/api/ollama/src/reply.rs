//! Writing a reply, as lines or whole. A whole reply is the last line with nothing sent before it.

use std::mem::take;

use jiff::Timestamp;
use sconce_sdk::inference::{Event, Generation, Score, Summary};
use sconce_sdk::reply::{Change, INVALID_JSON, Kind};
use sconce_sdk::written::{self, List};
use sconce_sdk::{
    Delta, Error, Fields, Message, Reply, Response, Result, Value, context, json, logprobs,
};

use crate::ask::Ask;
use crate::memory;

pub const NDJSON: &str = "application/x-ndjson";

/// Which kind of reply it is.
#[derive(PartialEq)]
pub enum Shape {
    Chat,
    /// With the `context` up to this reply.
    Generate(Vec<u32>),
    Raw,
}

/// What the client has not been sent yet.
#[derive(Default)]
struct Unsent {
    content: String,
    thinking: String,
    calls: Vec<Value>,
    logprobs: List,
}

/// One reply.
pub struct Writer<'a> {
    ask: &'a Ask,
    shape: Shape,
    reply: Reply,
    unsent: Unsent,
    calls: usize,
}

impl<'a> Writer<'a> {
    pub fn new(ask: &'a Ask, shape: Shape) -> Self {
        Self {
            ask,
            shape,
            reply: Reply::new(format!("call_{:016x}", context::random())),
            unsent: Unsent::default(),
            calls: 0,
        }
    }

    /// Answers a request with no prompt, which asks Ollama to load the model or to let it go.
    pub fn send_loaded(mut self, body: &Fields, response: &Response) -> Result<()> {
        let is_zero = |time: &Value| match time.as_str() {
            Some(text) => text.trim_end_matches(char::is_alphabetic).parse() == Ok(0.0_f64),
            None => time.as_f64() == Some(0.0),
        };
        let unloads = body.get("keep_alive").is_some_and(is_zero);
        let reason = if unloads { "unload" } else { "load" };
        response.send_json_text(
            200,
            &self.line(json!({"done": true, "done_reason": reason})),
        )
    }

    /// Follows a generation to its end.
    pub fn send(mut self, generation: &Generation, response: &Response) -> Result<()> {
        if !self.ask.stream {
            generation.for_each(|event| self.accept(event))?;
            return response.send_json_text(200, &self.last_line());
        }
        let failure = |error: &Error| format!("{}\n", json!({ "error": error.message }));
        response.stream(NDJSON, failure, || {
            // Clients fail on a blank line, so this is one that adds nothing.
            let idle = self.line(json!({"done": false}));
            response.keep_alive(idle.as_bytes(), context::keep_alive_ms()?);
            generation.for_each(|event| {
                self.accept(event)?;
                let unsent = &self.unsent;
                if unsent.content.len() + unsent.thinking.len() + unsent.calls.len() == 0 {
                    return Ok(());
                }
                response.write(self.line(json!({"done": false})).as_bytes())
            })?;
            response.finish(self.last_line().as_bytes())
        })
    }

    fn accept(&mut self, event: Event) -> Result<()> {
        let event = match event {
            // A client that writes the model's syntax also reads it.
            Event::Delta(Delta::Marker(marker)) if self.shape == Shape::Raw => {
                Event::Delta(Delta::Text(marker.text))
            }
            event => event,
        };
        for change in self.reply.accept(event)? {
            match change {
                Change::Grew(at, text) => match self.reply.blocks[at].kind {
                    Kind::Text => self.unsent.content += &text,
                    Kind::Reasoning if self.ask.shows_thinking => self.unsent.thinking += &text,
                    _ => {}
                },
                Change::Closed(at) => self.add_call(at),
                Change::Scored(score) => self.add_score(&score),
                Change::Opened(_) | Change::Finished => {}
            }
        }
        Ok(())
    }

    /// A call goes whole or not at all.
    fn add_call(&mut self, at: usize) {
        let block = &self.reply.blocks[at];
        if let Kind::Call { id, name } = &block.kind
            && !self.reply.is_cut_off(block)
        {
            let mistake = || json!({ INVALID_JSON: block.text });
            let arguments = block.arguments().map_or_else(mistake, Value::Object);
            let function = json!({"index": self.calls, "name": name, "arguments": arguments});
            (self.unsent.calls).push(json!({"id": id, "function": function}));
            self.calls += 1;
        }
    }

    fn add_score(&mut self, score: &Score) {
        let mut entry = logprobs::entry(score);
        if let Some(entry) = entry.as_object_mut().filter(|_| score.top.is_empty()) {
            entry.shift_remove("top_logprobs");
        }
        self.unsent.logprobs.push(entry);
    }

    fn last_line(&mut self) -> String {
        let elapsed_ms = context::now_ms().saturating_sub(self.ask.began_ms);
        let summary = self.reply.summary.as_ref();
        let mut end = summary.map_or_else(|| json!({"done": true}), |it| ending(it, elapsed_ms));
        if let Shape::Generate(context) = &self.shape {
            let reply = memory::write(&[Message::text("assistant", &self.reply.text())]);
            end["context"] = context.iter().copied().chain(reply).collect();
        }
        self.line(end)
    }

    /// All that is unsent, and then the keys of `rest`.
    fn line(&mut self, mut rest: Value) -> String {
        let unsent = take(&mut self.unsent);
        let mut said = match self.shape {
            Shape::Chat => json!({"role": "assistant", "content": unsent.content}),
            _ => json!({ "response": unsent.content }),
        };
        if !unsent.thinking.is_empty() {
            said["thinking"] = unsent.thinking.into();
        }
        if !unsent.calls.is_empty() {
            said["tool_calls"] = unsent.calls.into();
        }
        if self.shape == Shape::Chat {
            said = json!({ "message": said });
        }
        let mut head = json!({"model": self.ask.name, "created_at": time(context::now_ms())});
        let keys = [&mut head, &mut said, &mut rest].into_iter();
        let keys = keys.filter_map(Value::as_object_mut).flat_map(take);
        let mut line = Value::Object(keys.collect()).to_string();
        if !unsent.logprobs.is_empty() {
            line = written::with(line, "logprobs", unsent.logprobs);
        }
        line + "\n"
    }
}

/// A time in RFC 3339, from milliseconds since the Unix epoch.
pub fn time(ms: u64) -> String {
    let time = Timestamp::from_millisecond(ms as i64);
    time.unwrap_or_default().to_string()
}

/// Durations are in nanoseconds, and clients divide by them.
fn ending(summary: &Summary, elapsed_ms: u64) -> Value {
    let span = |key| ((summary.detail(key).as_f64().unwrap_or(0.0) * 1e6) as u64).max(1);
    let (prefill, decode) = (span("prefill_ms"), span("decode_ms"));
    json!({
        "done": true,
        "done_reason": if summary.reason == "length" { "length" } else { "stop" },
        "total_duration": (elapsed_ms * 1_000_000).max(prefill + decode),
        "load_duration": 0,
        "prompt_eval_count": summary.prompt_tokens,
        "prompt_eval_cached_count": summary.cached_tokens,
        "prompt_eval_duration": prefill,
        "eval_count": summary.output_tokens,
        "eval_duration": decode,
    })
}
