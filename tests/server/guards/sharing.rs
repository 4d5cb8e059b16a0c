//! What a tenant's requests use up together: time, memory, instances and tokens.

use serde_json::json;

use super::{Neighbours, add_own, output_tokens};
use crate::harness::{CHAT, Setup, ask, assert_contains, plugin, wait_for};

#[test]
fn a_tenant_that_keeps_computing_is_throttled_and_its_neighbour_is_not() {
    for fault in ["loop", "tokenize"] {
        let pair = Neighbours::start(&["--plugin-cpu=1h", "--tenant-cpu=5"], &["faulty-api"]);
        let throttled = |tenant| {
            let series = "sconce_tenant_plugin_throttled_seconds_total";
            (pair.server).metric(&format!("{series}{{tenant=\"{tenant}\"}}"))
        };
        // Nobody is held back unless another tenant is generating.
        let third_key = pair.server.tenant("third", json!({}));
        let _third = (pair.server).begin_as(&third_key, CHAT, &ask("forever", json!({})));
        pair.server.wait_for_load(2, 0);
        let path = format!("/t/rogue/faulty/{fault}");
        let _busy = [(); 8].map(|()| pair.server.begin_as(&pair.key, &path, &json!({})));
        wait_for("the throttle", || (throttled("rogue") > 0.0).then_some(()));

        let reply = pair.server.chat_as(&pair.calm_key, &ask("hi", json!({})));
        assert_eq!(reply.content(), "Hello there, world");
        pair.assert_stream_goes_on();
        assert_eq!(throttled("calm"), 0.0);
    }
}

#[test]
fn a_tenants_instances_share_one_budget_of_memory() {
    let pair = Neighbours::start(&["--tenant-memory=32MiB"], &["faulty-api"]);
    let reply = pair.guarded("memory", || pair.post("/faulty/memory", &json!({})));
    assert_contains(&reply.error("faulty", 503, "overloaded"), "33554432 bytes");
    let bulky = json!({ "prompt": "hi", "unread": "x".repeat(1 << 20) });
    let reply = pair.post("/show/events", &bulky);
    assert_contains(&reply.error("faulty", 503, "overloaded"), "33554432 bytes");
    assert_eq!(pair.post("/faulty/none", &json!({})).body, "survived");
}

#[test]
fn a_response_that_is_not_read_counts_as_its_tenants_memory() {
    let pair = Neighbours::start(
        &["--tenant-memory=64MiB", "--write-timeout=1h"],
        &["faulty-api"],
    );
    let begin = || (pair.server).begin_as(&pair.key, "/t/rogue/faulty/big-body", &json!({}));
    let mut unread = begin();
    assert!(unread.read_until("\r\n").starts_with("HTTP/1.1 200"));
    let reply = pair.guarded("memory", || pair.post("/faulty/big-body", &json!({})));
    assert_contains(&reply.error("faulty", 503, "overloaded"), "67108864 bytes");

    drop(unread);
    wait_for("the memory to be free", || {
        (begin().read_until("\r\n").starts_with("HTTP/1.1 200")).then_some(())
    });
}

#[test]
fn events_that_are_not_read_count_as_their_tenants_memory() {
    let setup = Setup::endless().plugin("faulty-api");
    let server = setup.args(&["--tenant-memory=6MiB"]).start();
    let mut body = json!({ "prompt": "forever", "max_tokens": 400 });
    assert_eq!(server.post("/faulty/many-at-once", &body).body, "survived");
    body["logprobs"] = 20.into();
    let reply = server.post("/faulty/many-at-once", &body);
    assert_contains(&reply.error("faulty", 503, "overloaded"), "6291456 bytes");
}

#[test]
fn a_crowd_of_one_tenants_requests_leaves_instances_for_another() {
    let flags = ["--plugin-instances=64", "--max-running=128"];
    let server = Setup::endless().args(&flags).start();
    let [crowd, single] = ["crowd", "single"].map(|name| server.tenant(name, json!({})));
    let request = ask("forever", json!({}));
    let held: Vec<_> = (0..100)
        .map(|_| server.begin_as(&crowd, CHAT, &request))
        .collect();
    // Each takes four slots, and the tenant must leave one free for each four that it holds.
    wait_for("the refusals", || {
        (server.logs("request").len() == 88).then_some(())
    });
    server.wait_for_load(12, 0);

    let refused = server.chat_as(&crowd, &request);
    assert_contains(&refused.openai_error(503, "overloaded"), "its share");
    assert_eq!(refused.header("retry-after"), "1");
    let reply = server.chat_as(&single, &ask("hi", json!({})));
    assert_eq!(reply.content(), "Hello there, world");

    drop(held);
    wait_for("every slot to be free", || {
        (server.metric("sconce_plugin_instances") == 0.0).then_some(())
    });
}

#[test]
fn a_token_limit_bites_on_many_generations_in_one_request() {
    // Slow steps keep the engine from running far ahead while a loaded machine stalls the plugin.
    for (fault, max_tokens, step_ms) in [("many-in-turn", 20, 5), ("many-at-once", 100_000, 50)] {
        let replies = json!([{ "tokens": ["la"], "repeat": true }]);
        let script = json!({ "step_ms": step_ms, "context_length": 400_000, "replies": replies });
        let server = Setup::script(script).plugin("faulty-api").start();
        let key = server.tenant(fault, json!({ "tokens_per_minute": 600 }));
        let body = json!({ "prompt": "forever", "max_tokens": max_tokens });
        let reply = server.send_as(&key, "POST", &format!("/faulty/{fault}"), &body);
        reply.error("faulty", 429, "rate_limit_exceeded");
        server.wait_for_load(0, 0);
        let drawn = output_tokens(&server, &key);
        assert!((100..5000).contains(&drawn), "{fault}: {drawn}");
    }
}

#[test]
fn tokens_that_a_plugin_never_read_are_counted() {
    let server = Setup::endless().args(&["--plugin-cpu=1h"]).start();
    let key = server.tenant("a", json!({ "may_upload": true }));
    add_own(&server, &key, &plugin("faulty-formatter"));
    let stuck = json!({ "max_tokens": 30, "formatter": { "fault": "loop", "step": 0 } });
    let client = server.begin_as(&key, CHAT, &ask("forever", stuck));
    wait_for("the engine to finish", || {
        (server.stat("output_tokens") == 30).then_some(())
    });
    server.wait_for_load(0, 0);
    drop(client);
    wait_for("all of it to be counted", || {
        (output_tokens(&server, &key) == 30).then_some(())
    });
}
