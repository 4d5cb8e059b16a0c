use sconce_sdk::inference::{Candidate, Score, Summary};
use sconce_sdk::{Delta, Fields, Marker, ToolCall};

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
    let body = Fields::new(fields.as_object().unwrap());
    let envelope = Envelope::new(&body, "chatcmpl-x", "chat.completion", 5, "m").unwrap();
    Reply::new(&read(fields).unwrap(), envelope, "x")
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
    let adds =
        |index, text| json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]});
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
fn functions_get_the_older_shape() {
    let fields = json!({"functions": [{"name": "f"}]});
    let events = vec![call(""), arguments("{}"), finished("end", 0)];
    let choice = &whole(fields.clone(), events.clone())["choices"][0];
    assert_eq!(
        choice["message"]["function_call"],
        json!({"name": "f", "arguments": "{}"})
    );
    assert_eq!(choice["finish_reason"], "function_call");
    let deltas = column(&stream(fields, vec![(0, events)]), "delta");
    assert_eq!(
        deltas[1],
        json!({"function_call": {"name": "f", "arguments": ""}})
    );
    assert_eq!(deltas[2], json!({"function_call": {"arguments": "{}"}}));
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
