//! What the endpoints' replies share.

use sconce_sdk::inference::Summary;
use sconce_sdk::sse::{self, EventStream};
pub use sconce_sdk::written::{List, with};
use sconce_sdk::{Fields, Response, Result, Value, context, json};

/// What goes around the choices of a chat or text completion.
pub struct Envelope {
    head: String,
    include_usage: bool,
}

impl Envelope {
    /// `created` is in seconds since the Unix epoch.
    pub fn new(body: &Fields, id: &str, object: &str, created: u64, model: &str) -> Result<Self> {
        let include_usage = match body.object("stream_options")? {
            Some(stream_options) => stream_options.boolean("include_usage")?,
            None => None,
        };
        Ok(Self {
            head: json!({"id": id, "object": object, "created": created, "model": model})
                .to_string(),
            include_usage: include_usage.unwrap_or(false),
        })
    }

    pub fn whole(&self, choices: &List, usage: &Value) -> String {
        with(with(&self.head, "choices", choices), "usage", usage)
    }

    /// The event that carries a piece of one choice.
    pub fn chunk(&self, choice: &str) -> String {
        let usage = if self.include_usage {
            r#","usage":null"#
        } else {
            ""
        };
        sse::data(&with(
            &self.head,
            "choices",
            format_args!("[{choice}]{usage}"),
        ))
    }

    /// What ends the stream.
    pub fn last_chunks(&self, usage: &Value) -> String {
        let counted = self
            .include_usage
            .then(|| sse::data(&self.whole(&List::default(), usage)));
        counted.unwrap_or_default() + &sse::data("[DONE]")
    }
}

/// The `usage` of generations of which each `n` in a row share a prompt, which counts once.
pub fn usage(summaries: &[&Summary], n: usize) -> Value {
    let (mut prompt, mut cached, mut completion) = (0, 0, 0);
    for choices in summaries.chunks(n) {
        prompt += u64::from(choices[0].prompt_tokens);
        cached += u64::from(
            choices
                .iter()
                .map(|end| end.cached_tokens)
                .min()
                .unwrap_or(0),
        );
        completion += choices
            .iter()
            .map(|end| u64::from(end.output_tokens))
            .sum::<u64>();
    }
    json!({
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    })
}

/// OpenAI's name for the reason that a reply ended.
pub fn finish_reason(reason: &str) -> &'static str {
    match reason {
        "length" => "length",
        "content_filter" => "content_filter",
        "tool_calls" => "tool_calls",
        _ => "stop",
    }
}

/// Answers with the chunks that `produce` writes.
pub fn stream(response: &Response, produce: impl FnOnce() -> Result<()>) -> Result<()> {
    let stream = EventStream {
        keep_alive_ms: context::keep_alive_ms()?,
        failure: crate::error::event,
    };
    stream.send(response, produce)
}

/// Sends some events. With none it sends nothing, so that a failure can still set the status.
pub fn write(response: &Response, events: &str) -> Result<()> {
    match events {
        "" => Ok(()),
        _ => response.write(events.as_bytes()),
    }
}
