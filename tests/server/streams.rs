//! How tokens become text, and text becomes a stream.

use serde_json::{Value, json};

use crate::harness::{CHAT, Setup, TEMPLATE, ask, assert_contains};

#[test]
fn characters_arrive_whole_and_stray_bytes_are_replaced() {
    let server = Setup::replies(json!([
        { "when": "split", "tokens": ["a", { "bytes": [226, 130] }, { "bytes": [172, 240] }, { "bytes": [159, 149, 175] }] },
        { "when": "stray", "tokens": ["a", { "bytes": [128] }, "b"] },
        { "when": "unfinished", "tokens": ["a", { "bytes": [226, 130] }] },
    ]))
    .start();
    for (prompt, expected) in [
        ("split", &["a", "€", "🕯"][..]),
        ("stray", &["a", "\u{fffd}", "b"]),
        ("unfinished", &["a", "\u{fffd}"]),
    ] {
        let streamed = server.chat(&ask(prompt, json!({ "stream": true })));
        assert_eq!(streamed.deltas("content"), expected);
        assert_eq!(
            server.chat(&ask(prompt, json!({}))).content(),
            expected.concat()
        );
    }
}

#[test]
fn no_part_of_a_stop_string_is_sent() {
    let server = Setup::replies(json!([
        { "when": "mismatch", "tokens": ["ab", "DE", "F", "x"] },
        { "when": "ends", "tokens": ["ab", "DE", "F"] },
        { "tokens": ["abDE", "F", "Gh", "ij"] },
    ]))
    .start();
    for (prompt, expected) in [
        ("match", &["ab"][..]),
        ("mismatch", &["ab", "DEFx"]),
        ("ends", &["ab", "DEF"]),
    ] {
        let streamed = server.chat(&ask(prompt, json!({ "stop": ["DEFG"], "stream": true })));
        assert_eq!(streamed.deltas("content"), expected, "{prompt}");
        let whole = server.chat(&ask(prompt, json!({ "stop": "DEFG" })));
        assert_eq!(whole.content(), expected.concat());
        assert_eq!(whole.choice()["finish_reason"], "stop");
    }
}

#[test]
fn the_count_at_a_stop_string_does_not_depend_on_how_far_the_engine_ran() {
    // With no delay, the engine is far past the stop by the time that it is matched.
    let server = Setup::replies(json!([{ "text": " one two three four", "repeat": true }])).start();
    for _ in 0..20 {
        let reply = server.chat(&ask("go", json!({ "stop": ["thr"], "logprobs": true })));
        assert_eq!(reply.content(), " one two ");
        assert_eq!(reply.json()["usage"]["completion_tokens"], 3);
        assert_eq!(
            reply.choice()["logprobs"]["content"]
                .as_array()
                .unwrap()
                .len(),
            3
        );
    }
    server.wait_for_load(0, 0);
}

#[test]
fn a_stop_string_ends_the_sequence() {
    let server = Setup::endless().start();
    assert_eq!(
        server
            .chat(&ask("forever", json!({ "stop": "alal" })))
            .content(),
        "l"
    );
    server.wait_for_load(0, 0);
}

#[test]
fn usage_is_one_last_chunk_and_only_when_asked() {
    let server = Setup::hello().start();
    let plain = server.chat(&ask("hi", json!({ "stream": true })));
    assert!(plain.events().iter().all(|event| event["usage"].is_null()));
    assert!(plain.body.ends_with("data: [DONE]\n\n"));

    let fields = json!({ "stream": true, "stream_options": { "include_usage": true } });
    let counted = server.chat(&ask("hi", fields));
    let events = counted.events();
    let (last, rest) = events.split_last().unwrap();
    assert!(rest.iter().all(|event| event["usage"].is_null()));
    assert_eq!(last["choices"], json!([]));
    // One token for each byte of the prompt and one for its marker; three words and the end token.
    assert_eq!(
        last["usage"]["prompt_tokens"],
        "user: hiassistant:".len() + 1
    );
    assert_eq!(last["usage"]["completion_tokens"], 4);
    assert!(counted.body.ends_with("data: [DONE]\n\n"));
}

fn thinking_model() -> Setup {
    let marker = |text| json!({ "marker": text });
    Setup::script(json!({
        "markers": ["<|end|>", "<think>", "</think>", "<|user|>"],
        "chat_template": format!("{{# <think> </think> #}}{TEMPLATE}"),
        "replies": [
            { "when": "quote", "tokens": ["<think>", "a", "</think>"] },
            { "when": "runs on", "tokens": ["a", marker("<|user|>"), "b"] },
            { "tokens": [marker("<think>"), "STOP", " here", marker("</think>"), "Yes", "STOP", "no"] },
        ],
    }))
}

#[test]
fn a_reply_that_opens_with_reasoning_has_the_role_first() {
    let reply = thinking_model()
        .start()
        .chat(&ask("hi", json!({ "stream": true })));
    assert_eq!(
        reply.events()[0]["choices"][0]["delta"]["role"],
        "assistant"
    );
    assert_eq!(reply.deltas("reasoning_content").concat(), "STOP here");
    assert_eq!(reply.deltas("content").concat(), "YesSTOPno");
}

#[test]
fn stop_strings_match_the_answer_and_not_the_reasoning() {
    let reply = thinking_model()
        .start()
        .chat(&ask("hi", json!({ "stop": "STOP" })));
    assert_eq!(reply.choice()["message"]["reasoning_content"], "STOP here");
    assert_eq!(reply.content(), "Yes");
}

#[test]
fn markers_are_told_from_text_that_spells_them() {
    let server = thinking_model().start();
    assert_eq!(
        server.chat(&ask("quote", json!({}))).content(),
        "<think>a</think>"
    );
    assert_eq!(server.chat(&ask("runs on", json!({}))).content(), "ab");
    assert_eq!(
        server
            .chat(&ask("runs on", json!({ "stop": "<|user|>" })))
            .content(),
        "a"
    );
}

#[test]
fn a_model_failure_has_a_status_before_the_first_byte_and_an_event_after() {
    let server = Setup::replies(json!([
        { "when": "early", "tokens": [{ "logits": "nan" }] },
        { "tokens": ["a", { "logits": "nan" }] },
    ]))
    .start();
    server
        .chat(&ask("early", json!({ "stream": true })))
        .openai_error(500, "model_failed");

    let late = server.chat(&ask("late", json!({ "stream": true })));
    assert_eq!(late.deltas("content"), ["a"]);
    assert_eq!(
        late.events().last().unwrap()["error"]["code"],
        "model_failed"
    );
    assert!(!late.body.contains("[DONE]"));
}

#[test]
fn a_wait_in_the_queue_gets_keep_alives_unless_they_are_off() {
    let queue_behind_another = |setting: &str| {
        let server = Setup::endless()
            .args(&["--max-running", "1", "--plugin-config", setting])
            .start();
        let first = server.begin(CHAT, &ask("forever", json!({})));
        server.wait_for_load(1, 0);
        let second = server.begin(CHAT, &ask("hi", json!({ "stream": true })));
        server.wait_for_load(1, 1);
        (server, first, second)
    };

    let (_server, first, mut second) = queue_behind_another("openai.keep_alive_ms=20");
    assert!(
        second
            .read_until(": keep-alive\n\n")
            .starts_with("HTTP/1.1 200")
    );
    drop(first);
    assert_contains(&second.read_to_end(), "[DONE]");

    let (_server, first, mut second) = queue_behind_another("openai.keep_alive_ms=0");
    std::thread::sleep(std::time::Duration::from_millis(100));
    drop(first);
    let received = second.read_to_end();
    assert!(
        received.contains("[DONE]") && !received.contains(": keep-alive"),
        "{received}"
    );
}

#[test]
fn choices_are_generated_side_by_side() {
    let reply = Setup::hello()
        .start()
        .chat(&ask("hi", json!({ "n": 3 })))
        .json();
    let choices = reply["choices"].as_array().unwrap();
    let contents: Vec<&Value> = choices
        .iter()
        .map(|choice| &choice["message"]["content"])
        .collect();
    assert_eq!(contents, [&json!("Hello there, world"); 3]);
    assert_eq!(reply["usage"]["completion_tokens"], 12);
}
