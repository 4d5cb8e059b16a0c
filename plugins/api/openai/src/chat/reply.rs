//! Writing a reply, as chunks or whole.

use sconce_sdk::inference::Event;
use sconce_sdk::{Result, Value, json, sse};

use super::choice::Choice;
use super::request::ChatRequest;

/// A reply with all its choices.
pub struct Reply {
    /// The keys that every object of this reply starts with, as JSON text.
    head: String,
    choices: Vec<Choice>,
    logprobs: bool,
    include_usage: bool,
    opened: bool,
}

impl Reply {
    /// `id` is unique to this reply, and `created` is in seconds since the Unix epoch.
    pub fn new(request: &ChatRequest, id: &str, created: u64, model: &str) -> Self {
        let object = if request.stream {
            "chat.completion.chunk"
        } else {
            "chat.completion"
        };
        let model = json!(model);
        Self {
            head: format!(
                r#""id":"chatcmpl-{id}","object":"{object}","created":{created},"model":{model}"#
            ),
            // OpenAI refuses history whose call ids pass 40 characters.
            choices: (0..request.choices)
                .map(|index| Choice::new(format!("{id:.20}_{index}")))
                .collect(),
            logprobs: request.logprobs,
            include_usage: request.include_usage,
            opened: false,
        }
    }

    /// Keeps a choice's events for [`Reply::whole`].
    pub fn gather(&mut self, index: usize, events: Vec<Event>) -> Result<()> {
        events
            .into_iter()
            .try_for_each(|event| self.choices[index].accept(event).map(drop))
    }

    /// The body of an unstreamed reply.
    pub fn whole(mut self) -> String {
        let choices: Vec<String> = (0..self.choices.len())
            .map(|index| {
                let (message, reason) = (
                    self.choices[index].message(),
                    self.choices[index].finish_reason(),
                );
                choice_json(
                    index,
                    "message",
                    &message,
                    &self.take_logprobs(index),
                    reason,
                )
            })
            .collect();
        format!(
            r#"{{{},"choices":[{}],"usage":{}}}"#,
            self.head,
            choices.join(","),
            self.usage()
        )
    }

    /// The server-sent events for a choice's events; often none.
    pub fn chunks(&mut self, index: usize, events: Vec<Event>) -> Result<String> {
        let mut chunks = String::new();
        for event in events {
            for delta in self.choices[index].accept(event)? {
                chunks += &self.open();
                let is_last = delta == json!({});
                let reason = self.choices[index].finish_reason().filter(|_| is_last);
                let choice =
                    choice_json(index, "delta", &delta, &self.take_logprobs(index), reason);
                chunks += &self.chunk(&choice, &Value::Null);
            }
        }
        Ok(chunks)
    }

    /// What ends the stream.
    pub fn last_chunks(&self) -> String {
        let usage = if self.include_usage {
            self.chunk("", &self.usage())
        } else {
            String::new()
        };
        usage + &sse::data("[DONE]")
    }

    /// Gives every choice its role, once. It waits for the first delta, so that an earlier failure
    /// gets a real status; and it goes by index, as the official client's accumulator requires.
    fn open(&mut self) -> String {
        if std::mem::replace(&mut self.opened, true) {
            return String::new();
        }
        let role = json!({"role": "assistant", "content": ""});
        let choice = |index| choice_json(index, "delta", &role, "null", None);
        (0..self.choices.len())
            .map(|index| self.chunk(&choice(index), &Value::Null))
            .collect()
    }

    fn chunk(&self, choice: &str, usage: &Value) -> String {
        let usage = if self.include_usage {
            format!(r#","usage":{usage}"#)
        } else {
            String::new()
        };
        sse::data(&format!(r#"{{{},"choices":[{choice}]{usage}}}"#, self.head))
    }

    fn take_logprobs(&mut self, index: usize) -> String {
        if self.logprobs {
            self.choices[index].take_logprobs()
        } else {
            "null".to_owned()
        }
    }

    /// The prompt counts once, however many choices share it.
    fn usage(&self) -> Value {
        let summaries = || {
            self.choices
                .iter()
                .filter_map(|choice| choice.summary.as_ref())
        };
        let prompt = summaries().next().map_or(0, |first| first.prompt_tokens);
        let cached = summaries()
            .map(|summary| summary.cached_tokens)
            .min()
            .unwrap_or(0);
        let completion: u32 = summaries().map(|summary| summary.output_tokens).sum();
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        })
    }
}

fn choice_json(
    index: usize,
    key: &str,
    body: &Value,
    logprobs: &str,
    reason: Option<&str>,
) -> String {
    let reason = json!(reason);
    format!(r#"{{"index":{index},"{key}":{body},"logprobs":{logprobs},"finish_reason":{reason}}}"#)
}

#[cfg(test)]
mod tests {
    use sconce_sdk::inference::{Candidate, Score, Summary};
    use sconce_sdk::{Delta, Marker, ToolCall};

    use super::*;
    use crate::chat::request::tests::read;

    fn text(text: &str) -> Event {
        Event::Delta(Delta::Text(text.into()))
    }

    fn call(id: &str) -> Event {
        let (arguments, extra) = Default::default();
        Event::Delta(Delta::ToolCall(ToolCall {
            id: id.into(),
            name: "f".into(),
            arguments,
            extra,
        }))
    }

    fn arguments(text: &str) -> Event {
        Event::Delta(Delta::ToolCallArguments(text.into()))
    }

    fn finished(reason: &str, cached_tokens: u32) -> Event {
        let (reason, extra) = (reason.into(), String::new());
        Event::Finished(Summary {
            reason,
            prompt_tokens: 10,
            cached_tokens,
            output_tokens: 3,
            extra,
        })
    }

    fn reply(fields: Value) -> Reply {
        Reply::new(&read(fields).unwrap(), "x", 5, "m")
    }

    fn whole(fields: Value, events: Vec<Event>) -> Value {
        let mut reply = reply(fields);
        reply.gather(0, events).unwrap();
        json::object(&reply.whole()).unwrap().into()
    }

    fn stream(fields: Value, batches: Vec<(usize, Vec<Event>)>) -> Vec<Value> {
        let mut reply = reply(fields);
        let text: String = batches
            .into_iter()
            .map(|(index, events)| reply.chunks(index, events).unwrap())
            .collect();
        let text = text + &reply.last_chunks();
        let events = text
            .strip_suffix("data: [DONE]\n\n")
            .unwrap()
            .split_terminator("\n\n");
        events
            .map(|event| json::object(&event["data: ".len()..]).unwrap().into())
            .collect()
    }

    fn column(chunks: &[Value], key: &str) -> Value {
        chunks
            .iter()
            .map(|chunk| chunk["choices"][0][key].clone())
            .collect()
    }

    #[test]
    fn a_whole_reply_has_openais_shape() {
        let marker = Event::Delta(Delta::Marker(Marker {
            token: 1,
            text: "<|x|>".into(),
        }));
        let thought = Event::Delta(Delta::Reasoning("hm".into()));
        let expected = json!({
            "id": "chatcmpl-x", "object": "chat.completion", "created": 5, "model": "m",
            "choices": [{
                "index": 0, "logprobs": null, "finish_reason": "stop",
                "message": {"role": "assistant", "content": "ab", "refusal": null, "reasoning_content": "hm"},
            }],
            "usage": {
                "prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13,
                "prompt_tokens_details": {"cached_tokens": 8},
            },
        });
        assert_eq!(
            whole(
                json!({}),
                vec![thought, text("a"), marker, text("b"), finished("end", 8)]
            ),
            expected
        );
    }

    #[test]
    fn nothing_is_sent_before_the_first_delta() {
        let mut reply = reply(json!({"stream": true}));
        assert_eq!(
            reply
                .chunks(0, vec![Event::Other("{}".into()), text("")])
                .unwrap(),
            ""
        );
    }

    #[test]
    fn choices_open_in_order_and_usage_comes_last() {
        let fields = json!({"stream": true, "n": 2, "stream_options": {"include_usage": true}});
        let chunks = stream(
            fields,
            vec![
                (1, vec![text("a"), finished("length", 8)]),
                (0, vec![finished("stop", 0)]),
            ],
        );
        assert_eq!(column(&chunks, "index"), json!([0, 1, 1, 1, 0, null]));
        assert_eq!(
            column(&chunks, "finish_reason"),
            json!([null, null, null, "length", "stop", null])
        );
        assert_eq!(chunks[1]["choices"][0]["delta"]["role"], "assistant");
        assert_eq!(chunks[0].get("usage"), Some(&Value::Null));
        assert_eq!(chunks[5]["choices"], json!([]));
        assert_eq!(chunks[5]["usage"]["total_tokens"], 16);
        assert_eq!(
            chunks[5]["usage"]["prompt_tokens_details"]["cached_tokens"],
            0
        );
    }

    #[test]
    fn two_calls_to_one_tool_stay_apart() {
        let events = vec![
            call("same"),
            arguments("{\"a\""),
            arguments(":1}"),
            call("same"),
            finished("end", 0),
        ];
        let chunks = stream(json!({"stream": true}), vec![(0, events.clone())]);
        let opens = |index, id| json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": "f", "arguments": ""}}]});
        let adds = |index, text| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
        let expected = json!([
            {"role": "assistant", "content": ""},
            opens(0, "same"), adds(0, "{\"a\""), adds(0, ":1}"), opens(1, "call_x_0_1"), adds(1, "{}"), {},
        ]);
        assert_eq!(column(&chunks, "delta"), expected);
        assert_eq!(
            column(&chunks, "finish_reason"),
            json!([null, null, null, null, null, null, "tool_calls"])
        );
        assert!(chunks.iter().all(|chunk| chunk.get("usage").is_none()));

        let message = &whole(json!({}), events)["choices"][0]["message"];
        assert_eq!(message["content"], Value::Null);
        assert_eq!(
            message["tool_calls"][0]["function"],
            json!({"name": "f", "arguments": "{\"a\":1}"})
        );
    }

    #[test]
    fn a_cut_off_call_ends_with_length() {
        let reply = whole(
            json!({}),
            vec![call(""), arguments("{"), finished("length", 0)],
        );
        assert_eq!(reply["choices"][0]["finish_reason"], "length");
    }

    #[test]
    fn arguments_with_no_call_are_a_server_error() {
        assert_eq!(
            reply(json!({}))
                .gather(0, vec![arguments("{")])
                .unwrap_err()
                .status,
            500
        );
    }

    #[test]
    fn logprobs_wait_for_the_delta_of_their_tokens() {
        let score = |byte| {
            let top = vec![Candidate {
                token: 1,
                bytes: b"x".into(),
                logprob: f32::NEG_INFINITY,
            }];
            Event::Score(Score {
                position: 10,
                token: 0,
                bytes: vec![byte],
                logprob: Some(-0.5),
                top,
            })
        };
        let entry = |byte| {
            let top = json!([{"token": "x", "logprob": -9999.0, "bytes": [120]}]);
            json!({"token": "\u{fffd}", "logprob": -0.5, "bytes": [byte], "top_logprobs": top})
        };
        let events = vec![score(0xc3), score(0xa9), text("é"), finished("end", 0)];
        let expected = json!({"content": [entry(0xc3), entry(0xa9)], "refusal": null});
        assert_eq!(
            whole(json!({"logprobs": true}), events.clone())["choices"][0]["logprobs"],
            expected
        );
        let chunks = stream(json!({"logprobs": true, "stream": true}), vec![(0, events)]);
        assert_eq!(
            column(&chunks, "logprobs"),
            json!([null, expected, {"content": [], "refusal": null}])
        );
    }
}
