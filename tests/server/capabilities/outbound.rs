//! Outbound HTTP, to mocks on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::{reach, setup};
use crate::harness::{Reply, Server, assert_contains, merged};

/// Answers `/STATUS/LOCATION` with a redirect, `/again` with one to itself, `/endless` and
/// `/stall` with bodies that never end, and anything else with the request that it got.
struct Mock {
    origin: String,
    connections: Arc<AtomicUsize>,
}

impl Mock {
    fn start() -> Self {
        let (port, connections) = crate::harness::mock::listen(answer);
        let origin = format!("http://127.0.0.1:{port}");
        Self {
            origin,
            connections,
        }
    }

    fn grant(&self) -> String {
        format!("http-private={}", self.origin)
    }

    fn fetch(&self, server: &Server, path: &str, fields: Value) -> Reply {
        let url = json!({ "url": format!("{}{path}", self.origin) });
        reach(server, "fetch", merged(url, fields))
    }
}

fn answer(mut stream: &TcpStream) -> std::io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request)? > "\r\n".len() {}
    let length = request
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.by_ref().take(length).read_to_string(&mut request)?;

    let path = request.split(' ').nth(1).unwrap_or("/");
    let (status, location) = match path[1..].split_once('/') {
        Some(redirect) => redirect,
        None if path == "/again" => ("302", path),
        None => ("200", ""),
    };
    write!(
        stream,
        "HTTP/1.1 {status} Mock\r\nconnection: close\r\nlocation: {location}\r\n\r\n"
    )?;
    match path {
        "/endless" => loop {
            stream.write_all(&[b'x'; 1 << 14])?;
        },
        "/stall" => {
            stream.write_all(b"first piece")?;
            reader.read_line(&mut String::new()).map(drop)
        }
        _ => stream.write_all(request.as_bytes()),
    }
}

#[test]
fn a_request_reaches_a_granted_origin_directly_and_its_reply_streams() {
    let (mock, proxy) = (Mock::start(), Mock::start());
    let mut setup = setup("http", &[&mock.grant()]);
    for (name, value) in [
        ("http_proxy", &*proxy.origin),
        ("HTTP_PROXY", &proxy.origin),
        ("no_proxy", ""),
        ("NO_PROXY", ""),
    ] {
        setup = setup.env(name, value);
    }
    let server = setup.start();
    let fields = json!({ "method": "post", "headers": { "X-Token": "t" }, "body": "sent" });
    let echo = mock.fetch(&server, "/echo?a=1", fields).body;
    assert!(
        echo.starts_with("POST /echo?a=1 ") && echo.ends_with("\r\n\r\nsent"),
        "{echo}"
    );
    assert_contains(&echo, "x-token: t");
    assert_eq!(proxy.connections.load(SeqCst), 0);

    let stalled = json!({ "url": format!("{}/stall", mock.origin), "stream": true });
    server
        .begin("/reach/fetch", &stalled)
        .read_until("first piece");
}

#[test]
fn each_redirect_is_checked_and_secrets_stay_with_their_origin() {
    let [first, second, other] = [(); 3].map(|()| Mock::start());
    let server = setup("http", &[&first.grant(), &second.grant()]).start();
    let post = json!({ "method": "POST", "headers": { "x-token": "hush" }, "body": "sent" });
    let redirected = |status, to: &Mock| {
        first.fetch(
            &server,
            &format!("/{status}/{}/echo", to.origin),
            post.clone(),
        )
    };

    let same = redirected(307, &first).body;
    assert!(same.starts_with("POST /echo") && same.contains("hush") && same.ends_with("sent"));
    let across = redirected(303, &second).body;
    assert!(
        across.starts_with("GET /echo") && !across.contains("hush") && !across.contains("sent")
    );

    redirected(302, &other).error("faulty", 403, "capability_denied");
    other
        .fetch(&server, "/echo", json!({}))
        .error("faulty", 403, "capability_denied");
    assert_eq!(other.connections.load(SeqCst), 0);

    let endless = first.fetch(&server, "/again", json!({}));
    assert_contains(
        &endless.error("faulty", 400, "capability_limit"),
        "more than 5 times",
    );
    let unfollowed = json!({ "url": format!("{}/again", first.origin), "follow_redirects": false });
    server
        .begin("/reach/fetch", &unfollowed)
        .read_until("HTTP/1.1 302");
}

#[test]
fn a_name_that_leads_to_a_private_address_needs_a_grant_that_says_so() {
    let mut mock = Mock::start();
    mock.origin = mock.origin.replace("127.0.0.1", "localhost");
    let server = setup("http", &[&format!("http={}", mock.origin)]).start();
    let refused = mock.fetch(&server, "/echo", json!({}));
    assert_contains(
        &refused.error("faulty", 403, "capability_denied"),
        "http-private",
    );
    assert_eq!(mock.connections.load(SeqCst), 0);

    let server = setup("http", &[&mock.grant()]).start();
    assert_eq!(mock.fetch(&server, "/echo", json!({})).status, 200);
}

#[test]
fn size_time_headers_and_open_requests_are_limited() {
    let mock = Mock::start();
    let setup = setup("http", &[&mock.grant()]);
    let server = setup.args(&["--plugin-fetch-size=64KiB"]).start();
    for (path, fields, status, code) in [
        ("/endless", json!({}), 400, "capability_limit"),
        (
            "/echo",
            json!({ "body": "x".repeat(70_000) }),
            400,
            "capability_limit",
        ),
        (
            "/stall",
            json!({ "timeout_ms": 200 }),
            504,
            "upstream_timeout",
        ),
        (
            "/echo",
            json!({ "headers": { "Host": "a" } }),
            403,
            "capability_denied",
        ),
        (
            "/echo",
            json!({ "headers": { "a": "b\r\nc: d" } }),
            400,
            "invalid_request",
        ),
        (
            "/echo",
            json!({ "method": "CONNECT" }),
            400,
            "invalid_request",
        ),
    ] {
        mock.fetch(&server, path, fields)
            .error("faulty", status, code);
    }
    let hoard = reach(
        &server,
        "hoard-replies",
        json!({ "url": format!("{}/stall", mock.origin) }),
    );
    assert_contains(
        &hoard.error("faulty", 503, "overloaded"),
        "64 outbound requests",
    );
}
