//! Tenants' own plugins.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use super::{ask_api, hi, ok, refused, stamp, stamp_with, variant};
use crate::harness::{Reply, Server, Setup, ask, assert_contains, plugin};

impl Server {
    fn uploader(&self, name: &str) -> String {
        self.tenant(name, json!({ "may_upload": true }))
    }

    fn add_as(&self, key: &str, file: &[u8]) -> Reply {
        self.upload(key, "POST", "/tenant/plugins", file)
    }

    #[track_caller]
    fn says_as(&self, key: &str) -> String {
        self.chat_as(key, &ask("hi", json!({}))).content()
    }
}

#[test]
fn all_four_kinds_run_for_their_tenant_alone() {
    let mut server = Setup::replies(json!([{ "echo": true }])).start();
    let (own, other) = (server.uploader("acme"), server.uploader("other"));
    for package in [
        "example-plain-template",
        "faulty-sampler",
        "faulty-formatter",
    ] {
        ok(server.add_as(&own, &plugin(package)));
    }
    let api = ok(server.add_as(&own, &ask_api("ask", "POST /ask")));
    assert_eq!(api["mount"], "/t/acme");
    server.restart();

    let fields = json!({
        "formatter": { "fault": "shout" },
        "sampler": { "fault": "stop", "step": 12 },
    });
    let request = ask("hi", fields);
    assert_eq!(server.chat_as(&own, &request).content(), "USER: HI\nASS");
    assert_eq!(
        server.chat_as(&other, &request).content(),
        "user: hi<|end|>assistant:"
    );
    let status = |key, path| {
        server
            .send_as(key, "POST", path, &json!({ "question": "hi" }))
            .status
    };
    assert_eq!(status(&own, "/t/acme/ask"), 200);
    for (key, path) in [
        (&own, "/ask"),
        (&other, "/t/acme/ask"),
        (&other, "/t/other/ask"),
    ] {
        assert_eq!(status(key, path), 404, "{path}");
    }
}

#[test]
fn a_start_does_not_wait_for_a_tenants_plugins_but_that_tenants_requests_do() {
    let setup = hi().only_built_ins(&[]).env("SCONCE_CACHE_DIR", "cache");
    let mut server = setup.start();
    let (key, other) = (server.uploader("acme"), server.uploader("other"));
    ok(server.add_as(&key, &plugin("example-ask-api")));
    // A pipe in the place of its compiled code holds up the load for as long as the test likes.
    let mut cached = server.path("cache/compiled-uploads").read_dir().unwrap();
    let pipe = cached.next().unwrap().unwrap().path();
    let code = std::fs::read(&pipe).unwrap();
    std::fs::remove_file(&pipe).unwrap();
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    server.restart();

    let mut waiting = server.begin_as(&key, "/t/acme/ask", &json!({}));
    assert_eq!(server.chat_as(&other, &json!({})).status, 404);
    assert_eq!(server.show("plugins/ask?tenant=acme")["state"], "loading");
    let mut writer = std::fs::File::create(&pipe).unwrap();
    std::fs::remove_file(&pipe).unwrap();
    writer.write_all(&code).unwrap();
    drop(writer);
    assert_contains(&waiting.read_to_end(), "`question`");
}

#[test]
fn a_tenant_manages_its_own_plugins_and_nobody_elses() {
    let server = hi().start();
    let (own, other) = (server.uploader("acme"), server.uploader("other"));
    ok(server.add_as(&own, &stamp("a")));
    ok(server.add_as(&own, &stamp("b")));
    let send = |key, method, path: &str, body| {
        server.send_as(key, method, &format!("/tenant/plugins{path}"), &body)
    };
    for (key, method, path, status) in [
        (&other, "GET", "/stamp", 404),
        (&other, "DELETE", "/stamp", 404),
        (&other, "DELETE", "/stamp?tenant=acme", 403),
        (&other, "GET", "?tenant=acme", 403),
        (&own, "GET", "/openai", 404),
        (&own, "PATCH", "/openai", 404),
        (&own, "POST", "/stamp/canary/promote", 404),
    ] {
        refused(send(key, method, path, Value::Null), status);
    }
    assert_eq!(
        ok(send(&other, "GET", "", Value::Null))["plugins"],
        json!([])
    );

    ok(send(&own, "POST", "/stamp/rollback", Value::Null));
    assert_eq!(server.says_as(&own), "Hi[a]");
    ok(send(
        &own,
        "PATCH",
        "/stamp",
        json!({ "settings": { "stamp": "!" } }),
    ));
    assert_eq!(
        [server.says_as(&own), server.says_as(&other)],
        ["Hi!", "Hi"]
    );
    server.run("plugin disable stamp --tenant acme");
    assert_eq!(server.says_as(&own), "Hi");
    // Only the operator can make the server read a whole file from the store.
    assert!(ok(send(&own, "GET", "/stamp", Value::Null))["manifest"].is_null());
    assert!(server.show("plugins/stamp?tenant=acme")["manifest"].is_object());
    assert_eq!(send(&own, "DELETE", "/stamp", Value::Null).status, 204);
}

#[test]
fn own_plugins_shadow_no_route_and_displace_no_required_plugin() {
    let server = hi().start();
    let key = server.uploader("acme");
    ok(server.add("", &stamp("a")));
    ok(server.add_as(&key, &ask_api("openai", "POST /v1/chat/completions")));
    ok(server.add_as(&key, &stamp("b")));
    assert_eq!([server.says_as(&key), server.says()], ["Hi[b]", "Hi[a]"]);
    ok(server.bind(json!({ "required": ["stamp"] })));
    assert_eq!(server.says_as(&key), "Hi[a]");

    ok(server.add_as(&key, &stamp_with("tail", "x", json!({}))));
    let own_required = server.bind(json!({ "tenant": "acme", "required": ["tail"] }));
    assert_contains(&refused(own_required, 400), "no such plugin");
    let clash = server.add_as(&key, &ask_api("rival", "POST /v1/chat/completions"));
    assert_contains(&refused(clash, 409), "`openai`");
}

#[test]
fn only_the_operator_allows_uploads_and_gives_grants() {
    let server = hi().start();
    let key = server.tenant("acme", json!({}));
    assert_contains(
        &refused(server.add_as(&key, &stamp("a")), 403),
        "--may-upload",
    );
    server.run("tenant set acme --may-upload");

    let keys = json!({ "capabilities": ["key-value"], "config": { "stamp": "[kv]" } });
    let needy = variant("faulty-stamp", "stamp", "formatter", keys);
    server.run("plugin grant stamp key-value");
    refused(server.add_as(&key, &needy), 422);
    let self_granted = "/tenant/plugins?grants=%5B%22key-value%22%5D";
    refused(server.upload(&key, "POST", self_granted, &needy), 403);
    let grant = json!({ "grant": ["key-value"] });
    refused(
        server.send_as(&key, "PATCH", "/tenant/plugins/stamp", &grant),
        403,
    );
    server.run("plugin grant stamp key-value --tenant acme");
    ok(server.add_as(&key, &needy));
    assert_eq!(server.says_as(&key), "Hi[kv]");

    server.run("tenant set acme --may-upload=false");
    assert_eq!(server.says_as(&key), "Hi");
    assert_eq!(
        server.show("plugins/stamp?tenant=acme")["state"],
        "suspended"
    );
}

#[test]
fn a_tenants_plugins_are_limited_in_count_and_rate() {
    let flags = ["--tenant-plugins=1", "--tenant-plugin-changes=4"];
    let server = hi().args(&flags).start();
    let (key, other) = (server.uploader("acme"), server.uploader("other"));
    ok(server.add_as(&key, &stamp("a")));
    let second = server.add_as(&key, &ask_api("ask", "POST /ask"));
    assert_contains(&refused(second, 409), "may have 1 plugins");
    ok(server.add_as(&key, &stamp("b")));
    refused(server.add_as(&key, b"junk"), 422);

    let fifth = server.add_as(&key, &stamp("a"));
    assert!((1..=61).contains(&fifth.header("retry-after").parse().unwrap()));
    refused(fifth, 429);
    ok(server.add_as(&other, &stamp("a")));
    ok(server.add("?tenant=acme", &stamp("c")));
    assert_eq!(server.says_as(&key), "Hi[c]");
}

#[test]
fn a_tenant_cannot_fill_the_audit_log_with_the_keys_of_its_settings() {
    let server = hi().start();
    let key = server.uploader("acme");
    ok(server.add_as(&key, &stamp("a")));
    let keys = (0..900).map(|number| (format!("{number:1000}"), Value::Null));
    let edit = json!({ "settings": Value::from_iter(keys) });
    ok(server.send_as(&key, "PATCH", "/tenant/plugins/stamp", &edit));
    let entry = server.audited("PATCH /tenant/plugins/stamp")[0].to_string();
    assert!(
        entry.len() < 3000 && entry.contains("(880 more)"),
        "{entry}"
    );
}

#[test]
fn plugins_and_bindings_go_with_their_tenant() {
    let mut server = hi().start();
    let key = server.uploader("acme");
    ok(server.add_as(&key, &stamp("a")));
    ok(server.bind(json!({ "tenant": "acme", "formatters": ["stamp"] })));
    ok(server.delete("tenants/acme"));
    let key = server.uploader("acme");
    for _ in 0..2 {
        assert_eq!(server.says_as(&key), "Hi");
        assert_eq!(server.show("plugins?tenant=acme")["plugins"], json!([]));
        assert_eq!(server.show("bindings")["bindings"], json!([]));
        server.restart();
    }
}
