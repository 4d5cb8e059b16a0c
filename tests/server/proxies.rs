//! Serving behind a proxy, a tunnel or a load balancer.

use serde_json::json;

use crate::harness::{CHAT, Setup, ask, assert_contains, wait_for};

#[test]
fn a_forwarded_request_gets_no_trust_for_coming_from_loopback() {
    let body = ask("hi", json!({})).to_string();
    let signs = [
        ("x-forwarded-for", "127.0.0.1"),
        ("X-Forwarded-Host", "localhost"),
        ("x-forwarded-proto", "https"),
        ("x-real-ip", "192.0.2.1"),
        ("cf-connecting-ip", "192.0.2.1"),
        ("forwarded", "for=192.0.2.1"),
        ("via", "1.1 gateway"),
        ("host", "tunnel.test"),
    ];
    let server = Setup::hello().args(&["--allow-host=tunnel.test"]).start();
    for sign in signs {
        let reply = server.send("POST", CHAT, &[sign], &body);
        assert_contains(&reply.openai_error(401, "invalid_api_key"), "a tunnel");
        assert_eq!(server.send("GET", "/tenant", &[sign], "").status, 401);
    }
    assert_eq!(server.send("POST", CHAT, &[], &body).status, 200);

    let open = Setup::hello().args(&["--auth=optional"]).start();
    assert_eq!(open.send("POST", CHAT, &[signs[0]], &body).status, 200);
    let behind = Setup::hello().args(&["--trusted-proxy=127.0.0.1"]).start();
    assert_eq!(behind.send("POST", CHAT, &[], &body).status, 401);
}

#[test]
fn only_a_trusted_proxy_is_believed() {
    let forwarded = [
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-host", "llm.test"),
        ("origin", "https://llm.test"),
    ];
    for (range, address, status) in [
        ("127.0.0.0/8", "192.0.2.1", 401),
        ("10.0.0.0/8", "127.0.0.1", 403),
    ] {
        let server = Setup::hello().args(&["--trusted-proxy", range]).start();
        let reply = server.send("GET", "/admin/tenants", &forwarded, "");
        assert_eq!(reply.status, status);
        let audit = server.admin("GET", "/admin/audit", &json!({})).json();
        assert_eq!(audit["entries"][0]["address"], address);
    }
}

#[test]
fn a_draining_server_is_not_ready_and_still_serves() {
    let mut server = Setup::endless().args(&["--drain-delay=1h"]).start();
    let fields = json!({ "stream": true, "max_tokens": 300 });
    let mut stream = server.begin(CHAT, &ask("forever", fields));
    stream.read_until("\"la\"");
    server.signal("TERM");
    let draining = || Some(server.get("/ready")).filter(|reply| reply.status == 503);
    assert_eq!(wait_for("the drain", draining).json()["draining"], true);
    let reply = server.chat(&ask("hi", json!({})));
    assert_eq!(reply.content(), "Hello there, world");
    assert_eq!(reply.header("connection"), "close");

    server.signal("TERM");
    assert_contains(&stream.read_to_end(), "[DONE]");
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_drain_ends_by_itself_and_an_interrupt_skips_it() {
    for (delay, signal) in [("--drain-delay=100ms", "TERM"), ("--drain-delay=1h", "INT")] {
        let mut server = Setup::hello().args(&[delay]).start();
        server.signal(signal);
        assert!(server.wait_for_exit().success());
    }
}

#[test]
fn a_thousand_streams_are_held_and_then_let_go() {
    const STREAMS: u64 = 1000;
    let server = Setup::script(json!({
        "step_ms": 200,
        "replies": [{ "tokens": ["la"], "repeat": true }],
    }));
    let server = (server.args(&["--max-running=1000", "--no-prompt-lookup"])).start();
    let request = ask("sing", json!({ "stream": true }));
    let mut streams: Vec<_> = (0..STREAMS).map(|_| server.begin(CHAT, &request)).collect();
    server.wait_for_load(STREAMS, 0);
    for stream in &mut streams {
        stream.read_repeats("\"la\"", 3);
    }
    drop(streams);
    server.wait_for_load(0, 0);
    let is_empty = || (server.metric("sconce_plugin_instances") == 0.0).then_some(());
    wait_for("the instances to end", is_empty);
}
