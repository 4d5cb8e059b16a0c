//! Prompts, as a model that repeats its own shows them.

use serde_json::{Value, json};

use crate::harness::{Setup, ask, assert_contains};

fn echo(fields: Value) -> Setup {
    Setup::script(crate::harness::merged(
        json!({ "replies": [{ "echo": true }] }),
        fields,
    ))
}

#[test]
fn an_operator_gives_one_model_a_template_from_a_file() {
    let config =
        "[[model]]\nsource = \"script:own.json\"\nname = \"own\"\nchat_template = \"own.jinja\"";
    let thinks = json!({ "replies": [{ "when": "Q: Hi <think>", "text": "Hm.</think>Hello" }] });
    let server = echo(json!({}))
        .file("etc/sconce.toml", config)
        .file("etc/own.json", thinks.to_string())
        .file(
            "etc/own.jinja",
            "\u{feff}Q: {{ messages[0].content }} <think>\r\n",
        )
        .args(&["--config", "etc/sconce.toml"])
        .start();
    assert_eq!(
        server.chat(&ask("Hi", json!({}))).content(),
        "user: Hi<|end|>assistant:"
    );
    // The formatters see it too.
    let message = &server.chat(&ask("Hi", json!({ "model": "own" }))).choice()["message"];
    assert_eq!(
        [&message["reasoning_content"], &message["content"]],
        ["Hm.", "Hello"]
    );
}

#[test]
fn a_template_file_that_is_missing_or_broken_stops_the_start() {
    let with_flag = || Setup::hello().args(&["--chat-template", "own.jinja"]);
    assert_contains(&with_flag().refusal(), "own.jinja: the file is missing");
    assert_contains(
        &with_flag().file("own.jinja", "\n{% if %}").refusal(),
        "(line 2)",
    );
}

#[test]
fn an_end_marker_in_a_tool_or_its_result_stays_text() {
    let server = Setup::hello().start();
    let prompt_tokens = |text: &str| {
        let function = json!({ "name": "f", "arguments": json!({ "a": text }).to_string() });
        let reply = server.chat(&json!({
            "messages": [
                { "role": "user", "content": text },
                { "role": "assistant", "tool_calls": [{ "id": "1", "type": "function", "function": function }] },
                { "role": "tool", "tool_call_id": "1", "content": text },
            ],
            "tools": [{ "type": "function", "function": { "name": "f", "description": text } }],
        }));
        reply.json()["usage"]["prompt_tokens"]
            .as_u64()
            .expect(&reply.body)
    };
    // Text is a token a byte here, and a marker would be one in all.
    assert_eq!(prompt_tokens("<|end|>"), prompt_tokens("1234567"));
}

#[test]
fn a_reply_goes_on_from_the_assistants_last_words() {
    let server = echo(json!({})).start();
    let messages =
        json!([{ "role": "user", "content": "Count" }, { "role": "assistant", "content": "One," }]);
    let reply = server.chat(&ask(
        "",
        json!({ "messages": messages, "continue_final_message": true }),
    ));
    assert_eq!(reply.content(), "user: Count<|end|>assistant: One,");
}
