//! Adding, replacing and removing plugins, with the same binary.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Setup, ask, assert_contains, merged, plugin, with_manifest};

fn echo() -> Setup {
    Setup::replies(json!([{ "echo": true }]))
}

fn manifest(name: &str, kind: &str, keys: Value) -> Value {
    merged(json!({ "name": name, "version": "1", "kind": kind }), keys)
}

#[test]
fn with_the_api_plugin_removed_the_chat_route_is_a_404() {
    let server = Setup::hello().args(&["--disable-plugin", "openai"]).start();
    server
        .chat(&ask("hi", json!({})))
        .error("error", 404, "not_found");
    assert_eq!(server.get("/v1/models").status, 404);
    assert_eq!(server.get("/ready").status, 200);
    assert!(!server.stdout().contains("curl"));
}

#[test]
fn with_the_others_removed_the_host_has_no_template_and_no_sampling() {
    let server = Setup::hello().args(&["--disable-plugin", "jinja"]).start();
    server
        .chat(&ask("hi", json!({})))
        .openai_error(400, "no_template");

    let coin = json!([{ "tokens": [{ "logits": { "a": 0.1, "b": 0.0 } }], "repeat": true }]);
    let server = Setup::replies(coin)
        .args(&["--disable-plugin", "standard"])
        .start();
    let reply = server.chat(&ask("hi", json!({ "temperature": 0, "max_tokens": 100 })));
    assert_contains(&reply.content(), "b");
}

#[test]
fn a_dropped_in_template_changes_the_reply() {
    let request = ask("hi", json!({}));
    assert_eq!(
        echo().start().chat(&request).content(),
        "user: hi<|end|>assistant:"
    );
    let server = echo().plugin("example-plain-template").start();
    assert_eq!(server.chat(&request).content(), "user: hi\nassistant:");
}

#[test]
fn a_dropped_in_sampler_changes_the_reply() {
    let logits = json!({ "a": 3.0, "b": 2.0, "c": 1.0 });
    let model = || Setup::replies(json!([{ "tokens": [{ "logits": logits }], "repeat": true }]));
    let request = ask("hi", json!({ "no_repeat_ngram_size": 2, "max_tokens": 6 }));
    assert_eq!(model().start().chat(&request).content(), "aaaaaa");
    assert_eq!(
        model()
            .plugin("example-no-repeat")
            .start()
            .chat(&request)
            .content(),
        "aabaca"
    );
}

#[test]
fn two_policies_chain() {
    let logits = json!({ "a": 3.0, "b": 2.0, "c": 1.0 });
    let model = Setup::replies(json!([{ "tokens": [{ "logits": logits }], "repeat": true }]));
    let server = model
        .plugin("example-no-repeat")
        .plugin("faulty-sampler")
        .start();
    let fields = json!({ "no_repeat_ngram_size": 2, "sampler": { "fault": "stop", "step": 4 } });
    assert_eq!(server.chat(&ask("hi", fields)).content(), "aaba");
}

#[test]
fn a_dropped_in_api_serves_beside_the_built_in_one() {
    let server = Setup::hello().plugin("example-ask-api").start();
    let reply = server.post("/ask", &json!({ "question": "hi", "max_tokens": 1 }));
    assert_eq!(reply.body, "data: Hello\n\nevent: done\ndata: length\n\n");
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 200);
}

#[test]
fn a_plugin_replaces_the_built_in_one_of_its_name() {
    let template = plugin("example-plain-template");
    let prompt_with = |name| {
        // At this order it comes after the built-in template, if that is still there.
        let renamed = with_manifest(
            &template,
            &manifest(name, "template", json!({ "order": 200 })),
        );
        echo()
            .plugin_file("any.wasm", renamed)
            .start()
            .chat(&ask("hi", json!({})))
            .content()
    };
    assert_eq!(prompt_with("other"), "user: hi<|end|>assistant:");
    assert_eq!(prompt_with("jinja"), "user: hi\nassistant:");
}

#[test]
fn a_component_loads_as_a_core_module_does_and_other_files_are_skipped() {
    let encoder = wit_component::ComponentEncoder::default();
    let component = encoder
        .module(&plugin("example-plain-template"))
        .unwrap()
        .encode()
        .unwrap();
    let setup = echo()
        .plugin_file("t.wasm", component)
        .plugin_file("notes.txt", "x");
    let server = setup.plugin_file("._t.wasm", "x").start();
    assert_eq!(
        server.chat(&ask("hi", json!({}))).content(),
        "user: hi\nassistant:"
    );
}

#[test]
fn a_bad_file_is_refused_by_name() {
    let good = plugin("example-no-repeat");
    let with = |keys| with_manifest(&good, &manifest("bad", "sampler", keys));
    for (bytes, cause) in [
        (
            b"version https://git-lfs".to_vec(),
            "not a WebAssembly file",
        ),
        (b"\0asm\x01\0\0\0".to_vec(), "no `sconce-manifest` section"),
        (good[..good.len() / 2].to_vec(), "cut short"),
        (with(json!({ "name": "Bad Name" })), "`name` must be"),
        (with(json!({ "capabilities": ["sockets"] })), "\"sockets\""),
    ] {
        let message = Setup::hello().plugin_file("bad.wasm", bytes).refusal();
        assert_contains(&message, "bad.wasm");
        assert_contains(&message, cause);
    }
    let large = Setup::hello().plugin_file("big.wasm", vec![0; 11 << 20]);
    assert_contains(
        &large.args(&["--plugin-file-size", "10MiB"]).refusal(),
        "big.wasm is over the limit",
    );

    let twice = Setup::hello()
        .plugin_file("a.wasm", &good)
        .plugin_file("b.wasm", &good);
    assert_contains(
        &twice.refusal(),
        "a.wasm and plugins/b.wasm are both the plugin `no-repeat`",
    );
}

#[test]
fn a_plugin_gets_only_the_imports_of_its_kind_and_must_have_its_exports() {
    for kind in ["template", "sampler", "formatter"] {
        let posing = with_manifest(&plugin("faulty-api"), &manifest("poser", kind, json!({})));
        let message = Setup::hello().plugin_file("poser.wasm", posing).refusal();
        assert_contains(
            &message,
            &format!("plugins of the kind `{kind}` do not get"),
        );
    }
    let posing = with_manifest(
        &plugin("faulty-sampler"),
        &manifest("poser", "formatter", json!({})),
    );
    let message = Setup::hello().plugin_file("poser.wasm", posing).refusal();
    assert_contains(
        &message,
        "`poser` does not export what the kind `formatter` must",
    );
}

#[test]
fn conflicting_and_malformed_routes_are_refused_by_name() {
    for (route, cause) in [
        (
            "POST /v1/chat/completions",
            "conflicts with `POST /v1/chat/completions` of the plugin `openai`",
        ),
        (
            "GET /v1/models/{*name}",
            "conflicts with `GET /v1/models/{*id}` of the plugin `openai`",
        ),
        ("GET /health", "one of the server's own"),
        ("/ask", "must be a method and a path"),
        ("GET /image-{id}", "not a whole segment"),
        ("GET /{*rest}/more", "is malformed"),
    ] {
        let rival = manifest("rival", "api", json!({ "routes": [route] }));
        let rival = with_manifest(&plugin("example-ask-api"), &rival);
        let message = Setup::hello().plugin_file("rival.wasm", rival).refusal();
        assert_contains(&message, &format!("`{route}` of the plugin `rival`"));
        assert_contains(&message, cause);
    }
}

#[test]
fn a_flag_that_names_no_plugin_is_refused() {
    for flag in ["--disable-plugin=opnai", "--plugin-config=opnai.a=1"] {
        let message = Setup::hello().args(&[flag]).refusal();
        let (_, known) = message
            .split_once("`opnai`; the plugins are: ")
            .expect(&message);
        for name in ["jinja, ", "openai, ", "reasoning, ", "standard, "] {
            assert_contains(known, name);
        }
    }
    assert_contains(
        &Setup::hello().args(&["--plugins", "absent"]).refusal(),
        "folder absent",
    );
}

#[test]
fn compiled_code_is_reused_and_a_damaged_or_unwritable_cache_is_harmless() {
    let cache = TempDir::new().unwrap();
    let serve_with = |cache: &std::path::Path| {
        let setup = Setup::hello()
            .only_built_ins(&[])
            .env("SCONCE_CACHE_DIR", cache)
            .plugin("faulty-api");
        assert_eq!(
            setup.start().post("/faulty/none", &json!({})).body,
            "survived"
        );
    };
    serve_with(cache.path());
    let entries = fs::read_dir(cache.path().join("compiled")).unwrap();
    let entries: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    let [entry] = &entries[..] else {
        panic!("expected one entry: {entries:?}")
    };
    // Writing an entry again would put a new file in its place.
    let (whole, inode) = (fs::read(entry).unwrap(), entry.metadata().unwrap().ino());

    serve_with(cache.path());
    assert_eq!(entry.metadata().unwrap().ino(), inode);

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [flipped, whole[..10].to_vec()] {
        fs::write(entry, &damaged).unwrap();
        serve_with(cache.path());
        assert!(
            fs::read(entry).unwrap() != damaged,
            "the damaged entry was kept"
        );
    }

    // Nothing can be made below a file, even by root.
    serve_with(entry);
}
