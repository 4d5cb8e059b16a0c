//! Each plugin's recent lines and failures.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::guards::add_own;
use crate::harness::{Server, Setup, ask, assert_contains, plugin, with_manifest};

const LOGS: &str = "/admin/plugins/faulty-api/logs";

#[track_caller]
fn page(server: &Server, path: &str) -> Value {
    let reply = server.admin("GET", path, &Value::Null);
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()
}

/// As `level source: text`.
fn said(page: &Value) -> Vec<String> {
    let line = |line: &Value| {
        let [level, source, text] =
            ["level", "source", "text"].map(|key| line[key].as_str().unwrap());
        format!("{level} {source}: {text}")
    };
    page["lines"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn what_a_plugin_prints_and_why_it_failed_are_kept_with_the_requests_id() {
    let server = Setup::hello().plugin("faulty-api").start();
    assert_eq!(
        page(&server, LOGS),
        json!({ "lines": [], "last": 0, "missed": 0 })
    );
    let body = json!({ "stdout": "one\r\n\u{1b}[2Jtwo\n", "stderr": "no line break" });
    let reply = server.post("/faulty/print-and-panic", &body);

    let first = page(&server, LOGS);
    let lines = said(&first);
    assert_eq!(
        lines[..2],
        ["info stdout: one", "info stdout: \u{1b}[2Jtwo"]
    );
    assert_contains(&lines[2], "testing/api/src/lib.rs:");
    assert!(lines[2].starts_with("error log: ") && lines[2].ends_with("as promised"));
    assert_eq!(lines[3], "warn stderr: no line break");
    assert!(lines[4].starts_with("error failure: wasm trap") && lines.len() == 5);
    for (line, number) in first["lines"].as_array().unwrap().iter().zip(1..) {
        assert_eq!(line["request_id"], reply.header("x-request-id"));
        assert_eq!(
            (&line["number"], &line["tenant"]),
            (&json!(number), &json!("default"))
        );
    }
    let printed = server.cli(&["plugin", "logs", "faulty-api"]).stdout;
    assert_contains(&printed, "INFO  stdout: \\u{1b}[2Jtwo\n");
    assert_contains(&printed, "\n    | as promised\n");

    server.post("/reach/get", &json!({ "key": "k" }));
    let next = said(&page(&server, &format!("{LOGS}?after=5")));
    assert!(
        next.len() == 1 && next[0].starts_with("warn host: "),
        "{next:?}"
    );
    assert_contains(&next[0], "key-value");
    // The harness takes this word in the server's log for a panic of the server's own.
    std::fs::write(server.path("stderr"), "").unwrap();
}

#[test]
fn a_flood_leaves_the_newest_lines() {
    let server = Setup::hello().plugin("faulty-api").start();
    for _ in 0..3 {
        server.post("/faulty/log-flood", &json!({}));
    }
    let page = page(&server, LOGS);
    let (lines, missed) = (said(&page), page["missed"].as_u64().unwrap());
    // Each request's allowance, and one line to say that it was passed.
    assert_eq!(page["last"], 3 * ((64 << 10) / (17 + 128) + 1));
    assert!(missed > 0 && page["last"] == missed + lines.len() as u64);
    assert_contains(lines.last().unwrap(), "--plugin-log-size");
}

#[test]
fn a_tenant_reads_only_its_own_plugins_logs() {
    let server = Setup::hello().plugin("faulty-api").start();
    let keys = ["a", "b"].map(|name| server.tenant(name, json!({ "may_upload": true })));
    let read = |key: &str, query: &str| {
        let path = format!("/tenant/plugins/faulty-api/logs{query}");
        server.send_as(key, "GET", &path, &Value::Null)
    };
    add_own(&server, &keys[0], &plugin("faulty-api"));
    server.send_as(&keys[0], "POST", "/t/a/faulty/no-response", &json!({}));
    server.send_as(&keys[1], "POST", "/faulty/trap", &json!({}));

    let own = read(&keys[0], "").json();
    assert_eq!(
        said(&own),
        ["error failure: it returned without a response"]
    );
    assert_eq!(page(&server, &format!("{LOGS}?tenant=a")), own);
    assert_eq!(page(&server, LOGS)["lines"][0]["tenant"], "b");
    read(&keys[1], "").error("error", 404, "not_found");
    read(&keys[1], "?tenant=a").error("error", 403, "forbidden");
    read(&keys[0], "?wait=6").error("error", 400, "invalid_request");

    server.admin("DELETE", "/admin/tenants/a", &Value::Null);
    read(&server.tenant("a", json!({})), "").error("error", 404, "not_found");
}

#[test]
fn a_plugin_that_fails_its_trial_leaves_a_log() {
    let server = Setup::hello().start();
    let manifest = json!({
        "name": "broken", "version": "2", "kind": "sampler",
        "config": { "sampler": { "fault": "trap" } },
    });
    let file = with_manifest(&plugin("faulty-sampler"), &manifest);
    let refused = server.upload(&server.admin_token(), "POST", "/admin/plugins", &file);
    assert_eq!(refused.status, 422);
    let line = &page(&server, "/admin/plugins/broken/logs")["lines"][0];
    assert_eq!(
        json!(["request_id", "version", "source"].map(|key| &line[key])),
        json!(["trial", "2", "failure"])
    );

    // A tenant's goes to its own log of that name.
    let key = server.tenant("a", json!({ "may_upload": true }));
    let refused = server.upload(&key, "POST", "/tenant/plugins", &file);
    assert_eq!(refused.status, 422);
    let own = server.send_as(&key, "GET", "/tenant/plugins/broken/logs", &Value::Null);
    assert_eq!(own.json()["lines"][0]["tenant"], "a", "{}", own.body);
    let operators = page(&server, "/admin/plugins/broken/logs");
    assert_eq!(operators["last"], own.json()["last"]);
}

#[test]
fn following_prints_each_new_line_once() {
    let server = Setup::hello().plugin("faulty-sampler").start();
    let fail = || {
        let reply = server.chat(&ask("hi", json!({ "sampler": { "fault": "trap" } })));
        reply.header("x-request-id").to_owned()
    };
    let mut id = fail();
    let mut follower = Command::new(env!("CARGO_BIN_EXE_sconce"))
        .args([
            "plugin",
            "logs",
            "faulty-sampler",
            "--follow",
            "--json",
            "--data-dir",
        ])
        .arg(server.path("data"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for _ in 0..3 {
        let line: Value = lines.next().unwrap().unwrap().parse().unwrap();
        assert_eq!(line["request_id"], id);
        id = fail();
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
}
