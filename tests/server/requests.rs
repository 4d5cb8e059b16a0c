//! Requests as clients really write them, and those that must be refused.

use serde_json::{Value, json};

use crate::harness::{CHAT, Server, Setup, ask, assert_contains};

fn echo() -> Setup {
    Setup::replies(json!([{ "echo": true }]))
}

fn prompt_for(server: &Server, messages: Value) -> String {
    server
        .chat(&ask("", json!({ "messages": messages })))
        .content()
}

#[test]
fn content_may_be_a_list_of_parts_in_any_role() {
    let server = echo().start();
    for role in ["system", "user", "assistant"] {
        let parts = json!([{ "type": "text", "text": "ab" }]);
        let prompt = prompt_for(&server, json!([{ "role": role, "content": parts }]));
        assert_eq!(prompt, format!("{role}: ab<|end|>assistant:"));
    }
}

#[test]
fn null_content_beside_tool_calls_is_valid_history() {
    let template = "{% for m in messages %}{% for c in m.tool_calls or [] %}\
                    {{ c.function.name }}({{ c.function.arguments.x }}){% endfor %};{% endfor %}";
    let script = json!({ "chat_template": template, "replies": [{ "echo": true }] });
    let function = json!({ "name": "f", "arguments": "{\"x\":1}" });
    let calls = json!([{ "id": "1", "type": "function", "function": function }]);
    let messages = json!([
        { "role": "assistant", "content": null, "tool_calls": calls },
        { "role": "tool", "tool_call_id": "1", "content": "2" },
    ]);
    // This template shows no tools, so the plugin would otherwise write the calls out itself.
    let setup = Setup::script(script).args(&["--plugin-config", "jinja.write_tools=false"]);
    assert_eq!(prompt_for(&setup.start(), messages), "f(1);;");
}

#[test]
fn developer_is_system_where_the_template_lacks_it() {
    let prompt = prompt_for(
        &echo().start(),
        json!([{ "role": "developer", "content": "x" }]),
    );
    assert_eq!(prompt, "system: x<|end|>assistant:");
}

#[test]
fn a_marker_in_a_message_stays_text() {
    let server = Setup::hello().plugin("faulty-api").start();
    let prompt = server
        .post("/show/prompt", &ask("a<|end|>b", json!({})))
        .json();
    assert_eq!(prompt["text"], "user: a<|end|>b<|end|>assistant:");
    let ids = prompt["ids"].as_array().unwrap();
    assert_eq!(ids.iter().filter(|&id| id == 256).count(), 1);
}

#[test]
fn nulls_unknown_fields_a_bom_and_curls_content_type_change_nothing() {
    let server = Setup::hello().start();
    let mut body = ask("hi", json!({ "from_the_future": { "a": [1] } }));
    for key in [
        "model",
        "max_tokens",
        "stop",
        "stop_tokens",
        "ignore_eos",
        "seed",
        "stream",
        "top_p",
        "n",
    ] {
        body[key] = Value::Null;
    }
    let form = [("content-type", "application/x-www-form-urlencoded")];
    let reply = server.send("POST", CHAT, &form, &format!("\u{feff}{body}\r\n"));
    assert_eq!(reply.content(), "Hello there, world");
}

#[test]
fn a_field_that_cannot_be_honoured_is_named() {
    let server = Setup::hello().start();
    for (field, value) in [
        ("temperature", json!(-1)),
        ("max_tokens", json!("ten")),
        ("response_format", json!({ "type": "yaml" })),
        ("stop", json!(["x".repeat(100_000)])),
        ("stop_tokens", json!([1_000_000])),
        ("ignore_eos", json!("yes")),
    ] {
        let reply = server.chat(&ask("hi", json!({ field: value })));
        reply.openai_error(400, "invalid_request");
        assert_contains(reply.json()["error"]["param"].as_str().unwrap(), field);
    }
}

#[test]
fn malformed_json_is_a_clear_400() {
    let server = Setup::hello().start();
    for body in ["{\"messages\": [", "", "[]", &"[".repeat(100_000)] {
        let message = server
            .send("POST", CHAT, &[], body)
            .openai_error(400, "invalid_request");
        assert_contains(&message, "request body");
    }
}

#[test]
fn an_unknown_model_is_a_404_that_lists_the_known_ones() {
    let second = json!({ "replies": [{ "text": "Second" }], "chat_template": "x" });
    let server = Setup::hello()
        .file("other.json", second.to_string())
        .args(&["script:other.json"])
        .start();
    let reply = server.chat(&ask("hi", json!({ "model": "gpt-4" })));
    let message = reply.openai_error(404, "model_not_found");
    assert_contains(&message, "`gpt-4`");
    assert_contains(&message, "script, other");

    assert_eq!(
        server
            .chat(&ask("hi", json!({ "model": "other" })))
            .content(),
        "Second"
    );
    assert_eq!(server.chat(&ask("hi", json!({}))).json()["model"], "script");
    assert_eq!(server.get("/v1/models").json()["data"][1]["id"], "other");
}

#[test]
fn a_prompt_over_the_context_is_refused_with_both_sizes() {
    let server = Setup::hello().args(&["--context-length", "64"]).start();
    let prompt_of = |tokens: usize| "x".repeat(tokens - "user: assistant:".len() - 1);

    let fits = server.chat(&ask(&prompt_of(63), json!({})));
    assert_eq!(fits.content(), "Hello");
    assert_eq!(fits.choice()["finish_reason"], "length");

    let over = server.chat(&ask(&prompt_of(65), json!({ "stream": true })));
    let message = over.openai_error(400, "context_length_exceeded");
    assert!(
        message.contains("65") && message.contains("64"),
        "{message}"
    );

    let hopeless = server.chat(&ask(&prompt_of(5_000_000), json!({})));
    assert_contains(
        &hopeless.openai_error(400, "context_length_exceeded"),
        "at least",
    );
}

#[test]
fn the_host_reads_its_own_options() {
    let server = Setup::hello().plugin("faulty-api").start();
    let events = |mut options: Value| {
        options["prompt"] = "hi".into();
        server.post("/show/events", &options).json()
    };
    let (hello, there, world) = (
        json!({ "text": "Hello" }),
        json!({ "text": " there," }),
        json!({ "text": " world" }),
    );
    assert_eq!(
        events(json!({})),
        json!([hello, there, world, { "finished": ["end", 4] }])
    );
    assert_eq!(
        events(json!({ "max_tokens": 1.0 })),
        json!([hello, { "finished": ["length", 1] }])
    );
    assert_eq!(
        events(json!({ "stop_tokens": [258] })),
        json!([hello, { "finished": ["end", 2] }])
    );
    assert_eq!(
        events(json!({ "stop": [" th"] })),
        json!([hello, { "finished": ["stop", 2] }])
    );
    assert_eq!(
        events(json!({ "ignore_eos": true, "max_tokens": 4 })),
        json!([hello, there, world, { "marker": "<|end|>" }, { "finished": ["length", 4] }])
    );
    assert_eq!(
        events(json!({ "logprobs": 0, "max_tokens": 1 })),
        json!([{ "score": [2, 257, 0.0] }, hello, { "finished": ["length", 1] }])
    );
}

#[test]
fn each_prompt_token_has_a_score_even_when_the_prompt_is_cached() {
    let server = Setup::hello().plugin("faulty-api").start();
    let body = json!({ "tokens": Vec::from_iter(0..100), "prompt_logprobs": 0, "max_tokens": 0 });
    let cold = server.post("/show/events", &body).json();
    let (last, scores) = cold.as_array().unwrap().split_last().unwrap();
    assert_eq!(last["finished"], json!(["length", 0]));
    assert_eq!(scores.len(), 100);
    assert_eq!(scores[0]["score"], json!([0, 0, null]));
    // Inside a prompt the scripted model finds its 260 tokens equally likely.
    for (position, event) in scores.iter().enumerate().skip(1) {
        assert_eq!(event["score"][0], position);
        assert!(
            (event["score"][2].as_f64().unwrap() + 260_f64.ln()).abs() < 1e-3,
            "{event}"
        );
    }
    assert_eq!(server.post("/show/events", &body).json(), cold);
}

#[test]
fn prompt_ids_are_range_checked() {
    let server = Setup::hello().plugin("faulty-api").start();
    let reply = server.post("/show/events", &json!({ "tokens": [1, 260] }));
    assert_contains(&reply.error("faulty", 400, "invalid_request"), "260");
    server
        .post("/show/events", &json!({ "tokens": [] }))
        .error("faulty", 400, "invalid_request");
}

#[test]
fn a_model_with_no_template_serves_but_cannot_chat() {
    let server = Setup::script(json!({ "chat_template": null })).start();
    assert_eq!(server.logs("a trial chat was refused").len(), 1);
    assert_contains(
        &server
            .chat(&ask("hi", json!({})))
            .openai_error(400, "no_template"),
        "script",
    );
}
