//! Images, from a plugin's bytes or URL to the engine. URLs lead only to mocks on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{
    CHAT, Reply, Server, Setup, ask, assert_contains, merged, repository, wait_for,
};

const SHOW: &str = "/show/images";
const TILES: &str = r#"sconce_image_tiles_total{model="script"}"#;

fn file(name: &str) -> Vec<u8> {
    std::fs::read(repository("tests/fixtures/images").join(name)).unwrap()
}

fn data_url(bytes: &[u8]) -> String {
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(bytes))
}

fn image(name: &str) -> Value {
    json!({ "url": data_url(&file(name)) })
}

/// An image takes 64 tokens.
fn seeing(more: Value) -> Setup {
    let script = json!({ "images": { "tokens": 64 }, "replies": [{ "text": "A flag" }] });
    Setup::script(merged(script, more)).plugin("faulty-api")
}

fn show(server: &Server, parts: Value) -> Reply {
    server.post(SHOW, &json!({ "parts": parts }))
}

#[track_caller]
fn refusal(reply: &Reply) -> String {
    reply.error("faulty", 400, "invalid_request")
}

#[test]
fn images_are_counted_as_tokens_and_cached_by_content_for_one_tenant() {
    let server = seeing(json!({})).start();
    let [a, b] = ["a", "b"].map(|name| server.tenant(name, json!({})));
    let send = |key: &str, parts: Value| {
        let before = server.metric(TILES);
        let shown = server
            .send_as(key, "POST", SHOW, &json!({ "parts": parts }))
            .json();
        assert!(
            shown["prompt"].is_u64() && shown["counted"] == shown["prompt"],
            "{shown}"
        );
        let count = |key: &str| shown[key].as_u64().unwrap();
        (
            count("prompt"),
            count("cached"),
            server.metric(TILES) - before,
        )
    };
    let (png, gif) = (image("flag-alpha.png"), image("flag-moving.gif"));
    assert_eq!(send(&a, json!([png, "?"])), (65, 0, 1.0));
    assert_eq!(
        send(&a, json!([{ "bytes": file("flag-alpha.png") }, "?"])),
        (65, 64, 0.0)
    );
    assert_eq!(send(&a, json!([gif, "?"])), (65, 0, 1.0));
    assert_eq!(
        send(&a, json!(["Other text", gif, png, { "media": 0 }, "?"])),
        (203, 0, 0.0)
    );
    assert_eq!(send(&b, json!([png, "?"])), (65, 0, 1.0));
    let counted = r#"sconce_tenant_tokens_total{tenant="b",model="script",kind="prompt"}"#;
    assert_eq!(server.metric(counted), 65.0);
}

#[test]
fn without_the_prefix_cache_nothing_of_an_image_is_kept() {
    let server = seeing(json!({})).args(&["--no-prefix-cache"]).start();
    for _ in 0..2 {
        assert_eq!(
            show(&server, json!([image("tall.png"), { "media": 0 }])).status,
            200
        );
    }
    assert_eq!(server.metric(TILES), 2.0);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let limits = [
        "--max-images=3",
        "--max-image-size=900",
        "--max-image-pixels=2100",
    ];
    let server = seeing(json!({ "context_length": 150 }))
        .args(&limits)
        .start();
    let tall = image("tall.png");
    let mut huge = file("tall.png");
    huge[16..24].copy_from_slice(&[40_000u32.to_be_bytes(); 2].concat());
    for (parts, expected) in [
        (json!([{ "url": data_url(&huge) }]), "40000 × 40000 pixels"),
        (json!([image("wide.png")]), "at most 2100"),
        (json!([image("shapes.png")]), "limit of 900 bytes"),
        (
            json!([{ "url": data_url(b"hello") }]),
            "not a PNG, JPEG, WebP or GIF",
        ),
        (
            json!([{ "bytes": file("tall.png")[..100] }]),
            "all of it was sent",
        ),
        (json!([{ "url": "picture.png" }]), "URL is not valid"),
        (json!([tall, tall, tall, tall]), "at most 3 images"),
        (
            json!([tall, { "media": 0 }, { "media": 0 }, { "media": 0 }]),
            "at most 3 images",
        ),
        (json!([tall, { "media": 1 }]), "no file numbered 1"),
    ] {
        assert_contains(&refusal(&show(&server, parts)), expected);
    }
    let three = json!([tall, tall, tall]);
    let message = show(&server, three.clone()).error("faulty", 400, "context_length_exceeded");
    assert_contains(&message, "192 tokens with its images");
    let counted = server.post(SHOW, &json!({ "parts": three, "count_only": true }));
    assert_eq!(counted.json(), json!({ "counted": 192 }));

    let blind = Setup::hello().plugin("faulty-api").start();
    assert_contains(
        &refusal(&show(&blind, json!([tall]))),
        "script reads no images",
    );
}

#[test]
fn decoding_counts_against_the_tenant_s_memory() {
    let server = seeing(json!({})).args(&["--tenant-memory=100MiB"]).start();
    // A GIF's first frame may be far smaller than the screen that it declares.
    let mut large = file("flag-moving.gif");
    large[6..10].copy_from_slice(&[4000u16.to_le_bytes(); 2].concat());
    show(&server, json!([{ "bytes": large }])).error("faulty", 503, "overloaded");
    assert_eq!(show(&server, json!([image("flag-moving.gif")])).status, 200);
}

#[test]
fn others_are_served_while_the_tower_works_and_a_client_that_leaves_is_counted() {
    // An image takes minutes.
    let server = seeing(json!({ "step_ms": 5, "images": { "steps": 60_000 } })).start();
    let [a, b] = ["a", "b"].map(|name| server.tenant(name, json!({})));
    let waiting = server.begin_as(&a, SHOW, &json!({ "parts": [image("tall.png"), "?"] }));
    let counted = r#"sconce_tenant_tokens_total{tenant="a",model="script",kind="prompt"}"#;
    wait_for("the tower to start", || {
        (server.metric(counted) == 5.0).then_some(())
    });
    for key in [&a, &b] {
        assert_eq!(
            server
                .send_as(key, "POST", CHAT, &ask("hi", json!({})))
                .content(),
            "A flag"
        );
    }
    server.wait_for_load(1, 0);
    drop(waiting);
    server.wait_for_load(0, 0);
    assert_eq!(server.metric(TILES), 0.0);
}

#[test]
fn one_image_does_not_wait_for_a_request_of_many_whoever_sent_it() {
    let server = seeing(json!({ "step_ms": 5, "images": { "steps": 40 } })).start();
    let [a, b] = ["a", "b"].map(|name| server.tenant(name, json!({})));
    let distinct = |mark| json!({ "url": data_url(&[file("tall.png"), vec![mark]].concat()) });
    let many: Vec<_> = (0..120).map(distinct).collect();
    let _slow = server.begin_as(&a, SHOW, &json!({ "parts": many }));
    server.wait_for_load(1, 0);
    for key in [&a, &b] {
        let reply = server.send_as(key, "POST", SHOW, &json!({ "parts": [distinct(255)] }));
        assert_eq!(reply.json()["prompt"], 4);
    }
    // The long request had as many turns, and is far from done.
    assert!((3.0..100.0).contains(&server.metric(TILES)));
}

/// Answers `/to/LOCATION` with a redirect, `/endless` and `/stall` with bodies that never end,
/// `/flag` with an image, and anything else with a 404.
struct Mock {
    port: u16,
    connections: Arc<AtomicUsize>,
}

impl Mock {
    fn start() -> Self {
        let (port, connections) = crate::harness::mock::listen(answer);
        Self { port, connections }
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

fn answer(mut stream: &TcpStream) -> std::io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request)? > "\r\n".len() {}
    let path = request.split(' ').nth(1).unwrap_or("/");
    let (status, location) = match path.strip_prefix("/to/") {
        Some(location) => (302, location),
        None if ["/flag", "/endless", "/stall"].contains(&path) => (200, ""),
        None => (404, ""),
    };
    write!(
        stream,
        "HTTP/1.1 {status} Mock\r\nconnection: close\r\nlocation: {location}\r\n\r\n"
    )?;
    match path {
        "/endless" => loop {
            stream.write_all(&[b'x'; 1 << 14])?;
        },
        "/stall" => reader.read_line(&mut String::new()).map(drop),
        _ => stream.write_all(&file("flag-alpha.png")),
    }
}

#[test]
fn a_url_is_fetched_only_from_a_listed_host_at_every_redirect() {
    let [listed, second, unlisted] = [(); 3].map(|()| Mock::start());
    let fetch = |server: &Server, url: &str| show(server, json!([{ "url": url }]));
    let closed = seeing(json!({})).start();
    assert_contains(
        &refusal(&fetch(&closed, &unlisted.url("/flag"))),
        "--image-host",
    );

    // The name is listed as a public one, and leads to loopback.
    let by_name = format!("http://localhost:{}", unlisted.port);
    let config = format!(
        "private_image_host = [{:?}, {:?}]\nimage_host = [{by_name:?}]\n\
         max_image_size = '1MiB'\nimage_fetch_time = '2s'",
        listed.url(""),
        second.url(""),
    );
    let setup = seeing(json!({})).file("sconce.toml", config);
    let server = setup.args(&["--config", "sconce.toml"]).start();
    let through = |url: &str| listed.url(&format!("/to/{url}"));
    for url in [listed.url("/flag"), through(&second.url("/flag"))] {
        assert_eq!(fetch(&server, &url).json()["prompt"], 64);
    }
    for (url, expected) in [
        (unlisted.url("/flag"), "does not fetch from"),
        (through(&unlisted.url("/flag")), "does not fetch from"),
        (
            format!("file://{}", server.path("script.json").display()),
            "does not fetch from",
        ),
        (through(&format!("{by_name}/flag")), "private address"),
        (listed.url("/secret?key=hush"), "status 404"),
        (listed.url("/endless"), "limit of 1048576 bytes"),
        (listed.url("/stall"), "time limit"),
    ] {
        let message = refusal(&fetch(&server, &url));
        assert!(
            message.contains(expected) && !message.contains("hush"),
            "{url}: {message}"
        );
    }
    assert_eq!(unlisted.connections.load(SeqCst), 0);

    let public = format!("image_host = [{:?}]", listed.url(""));
    let setup = seeing(json!({})).file("sconce.toml", public);
    assert_contains(
        &setup.args(&["--config", "sconce.toml"]).refusal(),
        "not public",
    );
}

#[test]
fn a_chat_about_two_images_gets_the_reference_s_tokens_from_each_family() {
    let text = |text| json!({ "type": "text", "text": text });
    let picture = |name| json!({ "type": "image_url", "image_url": image(name) });
    let (tall, wide) = (picture("tall.png"), picture("wide.png"));
    for (model, content) in [
        (
            "tiny-smolvlm",
            json!([text("Is "), tall, text(" like\n"), wide, text("?")]),
        ),
        (
            "tiny-minicpm-v",
            json!([text("Is"), tall, text("like"), wide]),
        ),
    ] {
        let folder = repository("tests/fixtures").join(model);
        let cases = std::fs::read(folder.join("reference.json")).unwrap();
        let expected = &serde_json::from_slice::<Value>(&cases).unwrap()[1];
        let server = Setup::model(folder).args(&["--threads", "1"]).start();
        let messages = json!([{ "role": "user", "content": content }]);
        let fields = json!({ "messages": messages, "max_tokens": 8, "logprobs": true });
        for is_cached in [false, true] {
            let reply = server.chat(&ask("", fields.clone()));
            let (scores, usage) = (
                reply.choice()["logprobs"]["content"].take(),
                &reply.json()["usage"],
            );
            assert_eq!(
                usage["prompt_tokens"],
                expected["ids"].as_array().unwrap().len()
            );
            assert_eq!(
                usage["prompt_tokens_details"]["cached_tokens"] != 0,
                is_cached
            );
            for step in 0..8 {
                let found = scores[step]["logprob"].as_f64().expect(&reply.body);
                let gap = found - expected["reply"][step][1].as_f64().unwrap();
                assert!(gap.abs() < 0.01, "{model}, step {step}: {gap}");
            }
        }
    }
    let blind = Setup::hello().start();
    let messages = json!([{ "role": "user", "content": [tall] }]);
    let reply = blind.chat(&ask("", json!({ "messages": messages })));
    assert_contains(
        &reply.openai_error(400, "invalid_request"),
        "reads no images",
    );
}
