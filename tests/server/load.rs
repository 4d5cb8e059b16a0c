//! Clients that leave, stall or come in crowds.

use std::thread;

use serde_json::json;

use crate::guards::guard_count;
use crate::harness::{CHAT, Setup, ask, assert_contains, wait_for};

#[test]
fn a_client_that_leaves_while_decoding_is_freed_and_its_work_counted() {
    for stream in [false, true] {
        let server = Setup::endless().start();
        let client = server.begin(CHAT, &ask("forever", json!({ "stream": stream })));
        wait_for("some tokens", || {
            (server.stat("output_tokens") > 10).then_some(())
        });
        drop(client);
        server.wait_for_load(0, 0);
        let line = server.logged_request("error", "client_gone");
        assert!(line["output_tokens"].as_u64().unwrap() > 0, "{line}");
    }
}

#[test]
fn a_client_that_leaves_the_queue_is_freed() {
    let server = Setup::endless().args(&["--max-running", "1"]).start();
    let _first = server.begin(CHAT, &ask("forever", json!({})));
    server.wait_for_load(1, 0);
    for stream in [false, true] {
        let client = server.begin(CHAT, &ask("forever", json!({ "stream": stream })));
        server.wait_for_load(1, 1);
        drop(client);
        server.wait_for_load(1, 0);
    }
}

#[test]
fn a_client_that_leaves_during_prefill_is_freed() {
    // The whole prefill would take longer than the test waits.
    let server = Setup::endless().args(&["--batch-tokens", "1"]).start();
    for stream in [false, true] {
        let client = server.begin(CHAT, &ask(&"x".repeat(90_000), json!({ "stream": stream })));
        server.wait_for_load(1, 0);
        drop(client);
        server.wait_for_load(0, 0);
    }
    assert_eq!(server.stat("output_tokens"), 0);
}

#[test]
fn a_client_that_stops_reading_is_dropped_while_others_go_on() {
    let limits = ["--write-timeout", "1s", "--max-response", "64MiB"];
    let server = Setup::endless().plugin("faulty-api").args(&limits).start();
    let mut stalled = server.begin(
        "/faulty/flood-while-generating",
        &json!({ "prompt": "forever" }),
    );
    stalled.read_until("200 OK");
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "Hello there, world"
    );

    server.logged_request("error", "client_gone");
    server.wait_for_load(0, 0);
    // Had its writes not waited, the plugin would have flooded up to the limit and been stopped.
    assert_eq!(server.logs("plugin failed").len(), 0);
    assert!(!stalled.read_to_end().ends_with("0\r\n\r\n"));
}

#[test]
fn one_request_more_than_the_queue_holds_is_refused_at_once() {
    let server = Setup::endless()
        .args(&["--max-running", "1", "--max-queued", "2"])
        .start();
    let mut held = Vec::new();
    for queued in 0..3 {
        held.push(server.begin(CHAT, &ask("forever", json!({}))));
        server.wait_for_load(1, queued);
    }
    let refused = server.chat(&ask("hi", json!({ "stream": true })));
    refused.openai_error(503, "overloaded");
    assert_eq!(refused.header("retry-after"), "1");

    drop(held);
    server.wait_for_load(0, 0);
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
}

#[test]
fn a_full_sandbox_is_a_503_in_the_plugins_words() {
    // A chat takes one for the API plugin, and one for each sampler and formatter.
    let server = Setup::endless().args(&["--plugin-instances", "4"]).start();
    let first = server.begin(CHAT, &ask("forever", json!({})));
    server.wait_for_load(1, 0);
    let refused = server.chat(&ask("hi", json!({})));
    assert_contains(&refused.openai_error(503, "overloaded"), "4 plugin");
    assert_eq!(refused.header("retry-after"), "1");

    drop(first);
    wait_for("room again", || {
        (server.chat(&ask("hi", json!({}))).status == 200).then_some(())
    });
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let server = Setup::endless().args(&["--batch-tokens", "16"]).start();
    let mut stream = server.begin(CHAT, &ask("forever", json!({ "stream": true })));
    stream.read_until("\"la\"");
    let _long = server.begin(CHAT, &ask(&"x".repeat(90_000), json!({})));
    server.wait_for_load(2, 0);

    let before = server.stat("output_tokens");
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "Hello there, world"
    );
    // The short reply was four of these tokens, and the long prompt has not reached its first.
    assert!(server.stat("output_tokens") > before + 4);
    server.wait_for_load(2, 0);
    assert_eq!(
        server
            .logs("request")
            .iter()
            .filter(|line| line["prompt_tokens"].as_u64() > Some(1000))
            .count(),
        0
    );
}

#[test]
fn a_crowd_gets_each_its_own_reply() {
    let server = Setup::replies(json!([{ "echo": true }]))
        .args(&["--max-running", "8"])
        .start();
    thread::scope(|scope| {
        for client in 0..32 {
            let server = &server;
            scope.spawn(move || {
                for round in 0..4 {
                    let text = format!("client {client}, round {round}");
                    let reply = server.chat(&ask(&text, json!({ "stream": true })));
                    let expected = format!("user: {text}<|end|>assistant:");
                    assert_eq!(reply.deltas("content").concat(), expected);
                }
            });
        }
    });
    server.wait_for_load(0, 0);
}

#[test]
fn a_request_past_its_time_limit_is_stopped() {
    let server = Setup::endless()
        .args(&["--request-timeout", "1500ms"])
        .start();
    server
        .chat(&ask("forever", json!({})))
        .openai_error(504, "timeout");
    let streamed = server.chat(&ask("forever", json!({ "stream": true })));
    assert!(streamed.events().last().unwrap()["error"].is_object());
    wait_for("both to be counted", || {
        (guard_count(&server, "timeout") == 2).then_some(())
    });
    server.wait_for_load(0, 0);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_server_never_wakes() {
    let server = Setup::hello().start();
    assert_eq!(
        server.chat(&ask("hi", json!({ "stream": true }))).status,
        200
    );
    let switches = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        let statuses = threads
            .flat_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("status")));
        let statuses: String = statuses.collect();
        statuses
            .lines()
            .filter(|line| line.contains("ctxt_switches"))
            .map(str::to_owned)
            .collect()
    };
    wait_for("a second in which no thread runs", || {
        let before = switches();
        assert!(!before.is_empty());
        thread::sleep(std::time::Duration::from_secs(1));
        (switches() == before).then_some(())
    });
}
