//! Requests that are too large, too deep or too slow, on the host's routes and on plugins'.

use serde_json::json;

use crate::harness::{CHAT, Setup, ask, assert_contains, wait_for};

const HELD: &str = "sconce_request_body_bytes";

#[test]
fn the_hosts_routes_refuse_what_is_too_large_or_too_deep() {
    let server = Setup::hello().args(&["--plugin-file-size", "4MiB"]).start();
    let (token, key) = (
        server.admin_token(),
        server.tenant("a", json!({ "may_upload": true })),
    );
    let large = vec![b' '; 5 << 20];
    for (secret, path, limit) in [
        (&token, "/admin/tenants", "1048576"),
        (&token, "/admin/plugins", "4194304"),
        (&key, "/tenant/plugins", "4194304"),
    ] {
        let sent = server.upload(secret, "POST", path, &large);
        assert_contains(&sent.error("error", 413, "body_too_large"), limit);
        let promised = server.promise(secret, path, 1 << 40).read_until("\r\n");
        assert!(promised.starts_with("HTTP/1.1 413"), "{promised}");
        assert_eq!(server.upload("wrong", "POST", path, &large).status, 401);
    }

    let head = format!("POST /admin/keys HTTP/1.1\r\nx-api-key: {token}\r\n");
    let mut chunked = server.raw(&format!("{head}transfer-encoding: chunked\r\n\r\n"));
    chunked.write(&format!("10000\r\n{}\r\n", " ".repeat(0x10000)).repeat(17));
    assert!(chunked.read_until("\r\n").starts_with("HTTP/1.1 413"));
    for headers in [
        "x: y\r\n".repeat(101),
        format!("x: {}\r\n", "y".repeat(66_000)),
    ] {
        let reply = server
            .raw(&format!("{head}{headers}\r\n"))
            .read_until("\r\n");
        assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");
    }

    let deep = format!(
        r#"{{"tenant":"a","x":{}{}}}"#,
        "[".repeat(200_000),
        "]".repeat(200_000)
    );
    let reply = server.upload(&token, "POST", "/admin/keys", deep.as_bytes());
    assert_contains(
        &reply.error("error", 400, "invalid_request"),
        "recursion limit",
    );
    assert_eq!(
        server.upload(&key, "POST", CHAT, deep.as_bytes()).status,
        400
    );
    assert_eq!(server.metric(HELD), 0.0);
}

#[test]
fn a_slow_sender_is_cut_off_and_holds_up_no_other_change() {
    let server = Setup::hello().args(&["--read-timeout", "1s"]).start();
    let token = server.admin_token();
    let slow = ["/admin/tenants", "/admin/plugins"].map(|path| {
        let mut request = server.promise(&token, path, 100);
        request.write("{");
        request
    });
    server.tenant("a", json!({}));
    for mut request in slow {
        let reply = request.read_to_end();
        assert!(
            reply.starts_with("HTTP/1.1 408") && reply.contains("body_timeout"),
            "{reply}"
        );
    }
}

#[test]
fn bodies_share_a_bounded_memory_and_no_tenant_takes_it_all() {
    const MIB: usize = 1 << 20;
    let server = Setup::hello()
        .args(&["--max-body", "1MiB", "--body-memory", "8MiB"])
        .start();
    let (greedy, other) = (
        server.tenant("greedy", json!({})),
        server.tenant("other", json!({})),
    );
    let _promises: Vec<_> = (0..20)
        .map(|_| server.promise(&greedy, CHAT, MIB))
        .collect();
    let almost_all = " ".repeat(MIB - 1);
    let hold = |count: usize| {
        let mut request = server.promise(&greedy, CHAT, MIB);
        request.write(&almost_all);
        let held = || server.metric(HELD) >= (count * (MIB - 1)) as f64;
        wait_for("the body to be read", || held().then_some(()));
        request
    };
    let holding: Vec<_> = (1..=4).map(hold).collect();

    let hi = ask("hi", json!({})).to_string();
    let large = hi.clone() + &almost_all[hi.len()..];
    let refused = server.upload(&greedy, "POST", CHAT, large.as_bytes());
    assert_contains(&refused.openai_error(503, "overloaded"), "its share");
    assert_eq!(refused.header("retry-after"), "1");
    assert!(server.metric(HELD) <= (4 * MIB) as f64);
    assert_eq!(
        server.upload(&other, "POST", CHAT, large.as_bytes()).status,
        200
    );
    assert_eq!(
        server
            .admin("PATCH", "/admin/tenants/other", &json!({ "weight": 2 }))
            .status,
        200
    );

    drop(holding);
    wait_for("the memory to be freed", || {
        (server.metric(HELD) == 0.0).then_some(())
    });
    assert_eq!(
        server
            .upload(&greedy, "POST", CHAT, large.as_bytes())
            .status,
        200
    );
}

#[test]
fn a_memory_too_small_for_one_body_is_refused_at_the_start() {
    let message = Setup::hello().args(&["--body-memory", "16MiB"]).refusal();
    assert_contains(&message, "--max-body");
}
