//! What the log says, and what it must not.

use serde_json::json;

use crate::harness::{CHAT, Setup, TEMPLATE, ask, assert_contains, wait_for};

#[test]
fn each_request_has_one_line_with_its_id_and_counts() {
    let server = Setup::hello().start();
    let reply = server.chat(&ask("hi", json!({})));
    let line = server.logged_request("id", reply.header("x-request-id"));
    assert_eq!(line["route"], "POST /v1/chat/completions");
    assert_eq!(
        (&line["plugin"], &line["status"]),
        (&json!("openai"), &json!(200))
    );
    assert_eq!(
        line["prompt_tokens"],
        reply.json()["usage"]["prompt_tokens"]
    );
    assert_eq!(line["output_tokens"], 4);
    assert_eq!(server.logs("request").len(), 1);
}

#[test]
fn no_text_of_a_user_or_a_model_is_logged_at_any_level() {
    let refusing = "{% if messages[0].content == 'SECRET raise' %}\
                    {{ raise_exception(messages[0].content) }}{% endif %}";
    let script =
        json!({ "chat_template": format!("{refusing}{TEMPLATE}"), "replies": [{ "echo": true }] });
    let server = Setup::script(script).env("SCONCE_LOG", "trace").start();
    let replies = [
        server.chat(&ask(
            "SECRET",
            json!({ "stream": true, "stop": "SECRET stop" }),
        )),
        server.chat(&ask("SECRET raise", json!({}))),
        server.chat(&ask("hi", json!({ "model": "SECRET" }))),
        server.chat(&ask("hi", json!({ "temperature": "SECRET" }))),
        server.chat(&ask(&"SECRET".repeat(1000), json!({}))),
        server.send(
            "POST",
            CHAT,
            &[("authorization", "Bearer SECRET")],
            "{SECRET",
        ),
        server.get("/v1/models/SECRET"),
        server.get("/v1/models?q=SECRET"),
        server.get("/absent?q=SECRET"),
    ];
    assert_contains(&replies[1].body, "SECRET raise");
    wait_for("every request's line", || {
        (server.logs("request").len() == replies.len()).then_some(())
    });
    assert!(!server.stderr().contains("SECRET"), "{}", server.stderr());
}

#[test]
fn a_plugins_lines_are_limited_and_cannot_forge_others() {
    let flags = ["--log-format", "text", "--plugin-log-size", "4KiB"];
    let server = Setup::hello().plugin("faulty-api").args(&flags).start();
    assert_eq!(
        server.post("/faulty/log-flood", &json!({})).body,
        "survived"
    );
    let stderr = server.stderr();
    let flood: Vec<_> = stderr
        .lines()
        .filter(|line| line.contains("forged line"))
        .collect();
    // Each line costs its 17 bytes and 128 more.
    assert_eq!(flood.len(), 4096 / (17 + 128));
    assert_contains(flood[0], r#"plugin="faulty-api" text="flood\nforged line""#);
}
