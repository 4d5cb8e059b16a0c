//! A new version on a share of requests.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ask_api, hi, ok, refused, stamp, stamp_with, variant};
use crate::harness::{Server, ask, assert_contains, wait_for};

/// The outcomes of 60 chats. At a share of one half, missing a version has odds of 2^-59.
fn replies(server: &Server, fields: &Value) -> BTreeSet<String> {
    let outcome = |_| match server.chat(&ask("hi", fields.clone())) {
        reply if reply.status == 200 => reply.content(),
        reply => reply.status.to_string(),
    };
    (0..60).map(outcome).collect()
}

fn set(texts: &[&str]) -> BTreeSet<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

/// Waits until so many requests are counted, and returns how many of them failed.
fn failures_in(server: &Server, requests: u64) -> u64 {
    wait_for("the requests to be counted", || {
        let canary = &server.show("plugins/stamp")["canary"];
        let sum = |key| Some(canary["old"][key].as_u64()? + canary["new"][key].as_u64()?);
        (sum("requests").expect("the canary is gone") == requests).then(|| sum("failed"))?
    })
}

#[test]
fn a_canary_shares_requests_across_a_restart_until_it_is_promoted() {
    let mut server = hi().start();
    refused(server.add("?canary=50", &stamp("a")), 409);
    ok(server.add("", &stamp("a")));
    refused(server.add("?canary=100", &stamp("b")), 400);
    ok(server.add("?canary=50", &stamp("b")));
    server.restart();
    assert_eq!(replies(&server, &json!({})), set(&["Hi[a]", "Hi[b]"]));
    assert_eq!(failures_in(&server, 60), 0);

    // Each request counts once, and all its choices come from one version.
    for _ in 0..20 {
        let choices = &server.chat(&ask("hi", json!({ "n": 3 }))).json()["choices"];
        let content = |index: usize| &choices[index]["message"]["content"];
        assert!(content(0).is_string() && content(0) == content(1) && content(1) == content(2));
    }
    assert_eq!(failures_in(&server, 80), 0);

    let promote = "/admin/plugins/stamp/canary/promote";
    let tenants = format!("{promote}?tenant=default");
    refused(server.admin("POST", &tenants, &Value::Null), 400);
    ok(server.admin("POST", promote, &Value::Null));
    assert_eq!(replies(&server, &json!({})), set(&["Hi[b]"]));
    let audited = server.audited(&format!("POST {promote}"));
    assert_eq!(audited[0]["detail"]["version"], "b");
    refused(server.admin("POST", promote, &Value::Null), 409);
    ok(server.roll_back("stamp", json!({})));
    assert_eq!(server.says(), "Hi[a]");
}

#[test]
fn a_canary_that_traps_is_rolled_back_by_itself() {
    let mut server = hi().start();
    ok(server.add("", &stamp("a")));
    let trapping = stamp_with("stamp", "bad", json!({ "at_text": "trap" }));
    ok(server.add("?canary=50", &trapping));
    assert_eq!(replies(&server, &json!({})), set(&["500", "Hi[a]"]));

    let entry = wait_for("the rollback", || server.audited("canary rollback").pop());
    let detail = &entry["detail"];
    assert_eq!(
        (&detail["version"], &detail["old"]["failed"]),
        (&json!("bad"), &json!(0))
    );
    assert_eq!(detail["new"]["failed"], detail["new"]["requests"]);
    assert_eq!(server.logs("canary rolled back").len(), 1);
    assert_eq!(replies(&server, &json!({})), set(&["Hi[a]"]));
    server.restart();
    assert_eq!(server.show("plugins/stamp")["canary"], Value::Null);
}

#[test]
fn an_api_canary_is_judged_by_its_own_failures_alone() {
    let server = hi().start();
    let version = |package, label| {
        let keys = json!({ "version": label, "routes": ["POST /faulty/{fault}"] });
        variant(package, "ask", "api", keys)
    };
    ok(server.add("", &version("example-ask-api", "old")));
    ok(server.add("", &stamp("a")));
    ok(server.add("?canary=50", &version("faulty-api", "new")));

    // Under the old version the formatter traps, which is not the API plugin's failure.
    let body = json!({ "question": "hi", "stamp_fault": "trap" });
    let entry = wait_for("the rollback", || {
        server.post("/faulty/trap", &body);
        server.audited("canary rollback").pop()
    });
    assert_eq!(entry["detail"]["plugin"], "ask");
    assert_eq!(entry["detail"]["old"]["failed"], 0);
}

#[test]
fn bad_requests_and_a_tenants_own_plugins_do_not_roll_a_canary_back() {
    let server = hi().start();
    ok(server.add("", &stamp("a")));
    ok(server.add("?canary=50", &stamp("b")));
    assert_eq!(
        replies(&server, &json!({ "stamp_fault": "refuse" })),
        set(&["422"])
    );
    assert_eq!(failures_in(&server, 60), 0);

    let key = server.tenant("acme", json!({ "may_upload": true }));
    let own = ask_api("ask", "POST /ask");
    ok(server.upload(&key, "POST", "/tenant/plugins", &own));
    let trap = json!({ "stamp_fault": "trap" });
    for _ in 0..30 {
        assert_eq!(server.chat_as(&key, &ask("hi", trap.clone())).status, 500);
    }
    assert_eq!(failures_in(&server, 60), 0);

    // With new counts, so that both versions fail every request and chance plays no part.
    server.run("plugin canary stamp 49");
    assert_eq!(replies(&server, &trap), set(&["500"]));
    assert_eq!(failures_in(&server, 60), 60);
}

#[test]
fn a_request_meets_one_canary_at_most() {
    let server = hi().start();
    for (name, old, new) in [("stamp", "a", "b"), ("tail", "x", "y")] {
        ok(server.add("", &stamp_with(name, old, json!({}))));
        let new = stamp_with(name, new, json!({}));
        ok(server.add("?canary=49", &new));
    }
    let seen = replies(&server, &json!({}));
    assert!(
        seen.is_superset(&set(&["Hi[b][x]", "Hi[a][y]"])),
        "{seen:?}"
    );
    assert!(!seen.contains("Hi[b][y]"));
    let more = server.admin(
        "PUT",
        "/admin/plugins/tail/canary",
        &json!({ "percent": 51 }),
    );
    assert_contains(&refused(more, 409), "100%");

    ok(server.delete("plugins/stamp/canary"));
    ok(server.roll_back("tail", json!({})));
    assert_eq!(replies(&server, &json!({})), set(&["Hi[a][x]"]));
}
