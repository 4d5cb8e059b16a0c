//! The host's own routes, and its guards against clients.

use serde_json::json;

use crate::harness::{CHAT, Raw, Setup, ask, assert_contains, wait_for};

#[test]
fn the_probes_report_the_engine() {
    let server = Setup::hello().start();
    assert!(server.address.starts_with("127.0.0.1:"));
    assert_eq!(server.get("/health").json(), json!({ "status": "ok" }));
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
    server.wait_for_load(0, 0);
    let ready = server.get("/ready").json();
    assert_eq!(
        (&ready["ready"], &ready["models"][0]["name"]),
        (&json!(true), &json!("script"))
    );
    assert_eq!(server.stat("output_tokens"), 4);
}

#[test]
fn a_wedged_engine_is_healthy_but_not_ready() {
    let stuck = Setup::script(json!({ "step_ms": 3_600_000 }));
    let server = stuck.args(&["--stall-timeout", "100ms"]).start();
    assert_eq!(server.get("/ready").status, 200);
    let _waiting = server.begin(CHAT, &ask("hi", json!({})));
    wait_for("/ready to fail", || {
        (server.get("/ready").status == 503).then_some(())
    });
    assert_eq!(server.get("/ready").json()["models"][0]["ready"], false);
    assert_eq!(server.get("/health").status, 200);
}

#[test]
fn unknown_paths_and_methods_are_refused() {
    let server = Setup::hello().start();
    for path in [
        "/api",
        "/v1",
        "//v1/models",
        "/v1/%6dodels",
        "/v1/chat/completions/",
        "/health/",
    ] {
        assert_contains(&server.get(path).error("error", 404, "not_found"), path);
    }
    let reply = server.get(CHAT);
    reply.openai_error(405, "method_not_allowed");
    assert_eq!(reply.header("allow"), "POST");
    assert_eq!(server.post("/health", &json!({})).status, 405);
}

#[test]
fn every_response_has_an_id_of_its_own() {
    let server = Setup::hello().start();
    let mut ids: Vec<_> = ["/health", "/absent", "/v1/models", "/v1/models", CHAT]
        .map(|path| server.get(path).header("x-request-id").to_owned())
        .into();
    ids.retain(|id| id.starts_with("req_"));
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 5);
}

#[test]
fn foreign_hosts_and_origins_are_refused() {
    let server = Setup::hello().args(&["--allow-host", "proxy.test"]).start();
    let body = ask("hi", json!({})).to_string();
    let chat_with = |name, value| server.send("POST", CHAT, &[(name, value)], &body);

    assert_contains(
        &chat_with("host", "rebound.test").openai_error(403, "forbidden"),
        "--allow-host",
    );
    assert_contains(
        &chat_with("origin", "https://page.test").openai_error(403, "forbidden"),
        "Origin",
    );
    server
        .send("GET", "/ready", &[("host", "rebound.test")], "")
        .error("error", 403, "forbidden");
    assert_eq!(server.stat("prompt_tokens"), 0);

    chat_with("host", "proxy.test").openai_error(401, "invalid_api_key");
    let own_origin = format!("http://{}", server.address);
    assert_eq!(chat_with("origin", &own_origin).status, 200);
    let key = server.key("default");
    let headers = [("host", "proxy.test"), ("x-api-key", &key)];
    assert_eq!(server.send("POST", CHAT, &headers, &body).status, 200);
}

#[test]
fn a_large_body_is_refused_however_it_is_sent() {
    let server = Setup::hello().args(&["--max-body", "1KiB"]).start();
    let padded = |bytes: usize| format!("{:bytes$}", ask("hi", json!({})).to_string());
    assert_eq!(server.send("POST", CHAT, &[], &padded(1024)).status, 200);
    for body in [padded(1025), "x".repeat(8 << 20)] {
        let reply = server.send("POST", CHAT, &[], &body);
        assert_contains(&reply.openai_error(413, "body_too_large"), "1024 bytes");
    }

    let head = format!("POST {CHAT} HTTP/1.1\r\nhost: localhost\r\n");
    let chunked = format!(
        "{head}transfer-encoding: chunked\r\n\r\n401\r\n{}\r\n",
        padded(1025)
    );
    assert!(
        server
            .raw(&chunked)
            .read_until("body_too_large")
            .starts_with("HTTP/1.1 413")
    );
    let asking = format!("{head}expect: 100-continue\r\ncontent-length: 1000000000000\r\n\r\n");
    assert!(
        server
            .raw(&asking)
            .read_until("body_too_large")
            .starts_with("HTTP/1.1 413")
    );
}

#[test]
fn oversized_and_malformed_heads_are_refused() {
    let server = Setup::hello().start();
    let long = format!(
        "GET /health HTTP/1.1\r\nx-long: {}\r\n\r\n",
        "x".repeat(66_000)
    );
    assert!(
        server
            .raw(&long)
            .read_until("\r\n")
            .starts_with("HTTP/1.1 431")
    );
    assert!(
        server
            .raw("not http at all\r\n\r\n")
            .read_to_end()
            .starts_with("HTTP/1.1 400")
    );
}

#[test]
fn slow_senders_are_cut_off() {
    let server = Setup::hello().args(&["--read-timeout", "500ms"]).start();
    let mut silent = server.raw("");
    let mut half_a_head = server.raw("GET /health HTTP/1.1\r\nhost: loc");
    let mut half_a_body = server.raw(&format!(
        "POST {CHAT} HTTP/1.1\r\ncontent-length: 9\r\n\r\n{{"
    ));
    assert_eq!(silent.read_to_end(), "");
    assert_eq!(half_a_head.read_to_end(), "");
    let received = half_a_body.read_to_end();
    assert!(
        received.starts_with("HTTP/1.1 408") && received.contains("body_timeout"),
        "{received}"
    );
}

#[test]
fn a_connection_serves_one_request_after_another() {
    let server = Setup::hello().start();
    let body = ask("hi", json!({ "stream": true })).to_string();
    let mut client = server.raw(&format!(
        "POST {CHAT} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    ));
    client.read_until("[DONE]\n\n\r\n0\r\n\r\n");
    client.write("GET /health HTTP/1.1\r\n\r\n");
    client.read_until("{\"status\":\"ok\"}");
}

#[test]
fn a_connection_past_the_limit_waits_for_a_request_that_is_being_served() {
    let server = Setup::endless()
        .args(&["--max-connections=1", "--no-prompt-lookup"])
        .start();
    // It lasts 2 s or more, which is longer than an idle connection would be left alone.
    let fields = json!({ "stream": true, "max_tokens": 400 });
    let mut stream = server.begin(CHAT, &ask("forever", fields));
    stream.read_until("\"la\"");
    assert!(server.stat("output_tokens") > 390);
    assert_contains(&stream.read_to_end(), "[DONE]");
}

#[test]
fn connections_that_bring_no_request_make_way_for_one_that_does() {
    let server = Setup::hello()
        .args(&["--max-connections=4", "--read-timeout=1h"])
        .start();
    let key = server.tenant("a", json!({}));
    let holders: [&dyn Fn() -> Raw; 4] = [
        &|| server.raw(""),
        &|| server.raw("GET /health HTTP/1.1\r\n\r\n"),
        &|| server.promise(&key, CHAT, 100),
        &|| server.promise(&key, "/tenant/plugins/a/rollback", 100),
    ];
    for hold in holders {
        let _all = [(); 4].map(|()| hold());
        assert_eq!(server.chat_as(&key, &ask("hi", json!({}))).status, 200);
    }
}

#[test]
fn connections_leave_descriptors_for_the_rest_of_the_server() {
    const TOO_FEW: &str = "too few file descriptors for --max-connections; raise `ulimit -n`";
    let mut server = Setup::hello()
        .args(&["--max-connections=200", "--read-timeout=1h"])
        .start();
    server.restart_under("ulimit -S -n 128");
    assert_eq!(server.logs(TOO_FEW).len(), 0);

    server.restart_under("ulimit -n 160");
    assert_eq!(server.logs(TOO_FEW)[0]["connections"], 120);
    let _crowd = [(); 160].map(|()| server.raw(""));
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
    assert_eq!(server.logs("cannot accept a connection").len(), 0);
}
