//! An API plugin that misbehaves costs one request, and sees only what it should.

use serde_json::json;

use crate::harness::{Server, Setup, ask, assert_contains, wait_for};

/// Limits that are quick to reach, and far above what a well-behaved plugin needs.
pub const TIGHT_LIMITS: &[&str] = &[
    "--plugin-cpu=1s",
    "--plugin-memory=32MiB",
    "--plugin-call-size=4MiB",
    "--max-response=1MiB",
];

/// The faults that any kind of plugin can commit, and the cause that the host gives for each.
pub const FAULTS: [(&str, &str); 5] = [
    ("trap", "unreachable"),
    ("loop", "CPU limit of 1s"),
    ("memory", "memory limit of 33554432 bytes"),
    ("recursion", "wasm trap"),
    ("big-call", "too much data"),
];

fn start() -> Server {
    Setup::endless()
        .plugin("faulty-api")
        .args(TIGHT_LIMITS)
        .start()
}

#[test]
fn a_fault_before_the_first_byte_is_worded_by_a_fresh_instance() {
    let server = start();
    let own = [
        ("handles", "limit of 1024 handles"),
        ("no-response", "without a response"),
    ];
    for (fault, cause) in FAULTS.into_iter().chain(own) {
        let reply = server.post(&format!("/faulty/{fault}"), &json!({}));
        let message = reply.error("faulty", 500, "plugin_failed");
        assert_contains(&message, "`faulty-api`");
        assert_contains(&message, cause);
        assert_eq!(server.post("/faulty/none", &json!({})).body, "survived");
    }
}

#[test]
fn a_fault_after_the_first_byte_ends_with_the_plugins_last_words() {
    let server = start();
    for (fault, _) in FAULTS {
        let reply = server.post(&format!("/faulty/{fault}?late"), &json!({}));
        assert_eq!(
            (reply.status, reply.body.as_str()),
            (200, "begun;aborted"),
            "{fault}"
        );
    }
    let flood = server.post("/faulty/response-flood?late", &json!({})).body;
    assert!(
        flood.ends_with("xaborted") && flood.len() <= 1 << 20,
        "{}",
        flood.len()
    );
}

#[test]
fn with_no_last_words_the_body_is_visibly_cut() {
    let server = start();
    for fault in ["trap", "error"] {
        let received = server
            .begin(&format!("/faulty/{fault}?late-unannounced"), &json!({}))
            .read_to_end();
        assert!(received.starts_with("HTTP/1.1 200"), "{received}");
        assert!(
            received.ends_with("begun;\r\n"),
            "no last chunk is expected: {received}"
        );
    }
}

#[test]
fn if_fail_traps_too_the_host_words_the_error() {
    let reply = start().post("/faulty/memory?twice", &json!({}));
    assert_contains(&reply.error("error", 500, "plugin_failed"), "memory limit");
}

#[test]
fn hoarded_generations_are_refused_and_freed() {
    let server = Setup::endless()
        .plugin("faulty-api")
        .args(&["--plugin-generations", "3"])
        .start();
    let reply = server.post("/faulty/generations", &json!({ "prompt": "forever" }));
    assert_contains(
        &reply.error("faulty", 400, "invalid_request"),
        "at most 3 generations",
    );
    server.wait_for_load(0, 0);
}

#[test]
fn a_looping_plugin_holds_up_neither_its_policies_nor_other_requests() {
    let setup = Setup::endless()
        .plugin("faulty-api")
        .plugin("faulty-sampler");
    let server = setup.args(&["--plugin-cpu", "1h"]).start();
    let body = json!({ "prompt": "forever", "max_tokens": 20, "sampler": { "fault": "none" } });
    let looping = server.begin("/faulty/loop-while-generating", &body);
    wait_for("the unread generation", || {
        (server.stat("output_tokens") == 20).then_some(())
    });
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "Hello there, world"
    );
    drop(looping);
    server.logged_request("error", "client_gone");
}

#[test]
fn waiting_is_not_counted_as_computing() {
    let script = json!({ "step_ms": 700, "replies": [{ "text": "Slow but sure" }] });
    let server = Setup::script(script).args(TIGHT_LIMITS).start();
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "Slow but sure"
    );
}

#[test]
fn statuses_and_headers_are_checked() {
    let server = start();
    for (head, cause) in [
        (
            json!({ "value": "a\r\nset-cookie: b" }),
            "control character",
        ),
        (json!({ "name": "a: b\r\nc" }), "name is not valid"),
        (json!({ "name": "" }), "name is not valid"),
        (
            json!({ "name": "Content-Length", "value": "1" }),
            "only the host",
        ),
        (json!({ "name": "transfer-encoding" }), "only the host"),
        (json!({ "count": 65 }), "64 headers"),
        (json!({ "value": "x".repeat(20_000) }), "16384 bytes"),
        (json!({ "status": 101 }), "not 101"),
        (json!({ "status": 600 }), "not 600"),
    ] {
        let reply = server.post("/faulty/head", &head);
        assert_contains(&reply.error("faulty", 500, "plugin_failed"), cause);
    }
    let good = server.post(
        "/faulty/head",
        &json!({ "status": 201, "name": "X-Mine", "value": "1" }),
    );
    assert_eq!(
        (
            good.status,
            good.header("x-mine"),
            good.header("content-length")
        ),
        (201, "1", "8")
    );
    let forged = server.post("/faulty/head", &json!({ "name": "x-request-id" }));
    assert!(forged.header("x-request-id").starts_with("req_"));
}

#[test]
fn a_plugin_sees_no_credentials_no_environment_and_no_earlier_request() {
    let setup = Setup::hello().plugin("faulty-api");
    let server = setup
        .args(&["--plugin-config", "faulty-api.changed={\"a\":\"b=c\"}"])
        .start();
    let secrets = [
        "Authorization",
        "Proxy-Authorization",
        "Cookie",
        "X-Api-Key",
        "Api-Key",
    ];
    let mut headers = secrets.map(|name| (name, "secret")).to_vec();
    headers.push(("X-Plain", "visible"));
    for _ in 0..2 {
        let reply = server.send("POST", "/show/request?a=%20", &headers, "{}");
        assert!(!reply.body.contains("secret"), "{}", reply.body);
        let seen = reply.json();
        assert_eq!(seen["headers"]["x-plain"], "visible");
        assert_eq!(seen["query"], "a=%20");
        assert_eq!(
            seen["config"],
            json!({ "kept": 1, "changed": { "a": "b=c" } })
        );
        assert_eq!(seen["tenant"], "default");
        assert_eq!(seen["request_id"], reply.header("x-request-id"));
        assert_eq!(seen["requests_seen"], 1);
        assert_eq!(
            (&seen["environment"], &seen["arguments"]),
            (&json!([]), &json!([]))
        );
    }
}
