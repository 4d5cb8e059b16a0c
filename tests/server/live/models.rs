//! Loading, naming and unloading models.

use serde_json::{Value, json};

use super::{hi, ok, refused, script};
use crate::harness::{CHAT, Reply, Server, Setup, ask, assert_contains, repository, wait_for};

impl Server {
    pub(super) fn load(&self, spec: Value) -> Reply {
        self.admin("POST", "/admin/models", &spec)
    }

    fn memory_used(&self) -> u64 {
        self.show("models")["memory_used"].as_u64().unwrap()
    }
}

#[test]
fn a_server_starts_with_no_model_and_the_commands_give_it_some() {
    let mut server = (Setup::model("--threads=1"))
        .file("a.json", script("A"))
        .file("b.json", script("B"))
        .start();
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 404);
    let [a, b] = ["a.json", "b.json"].map(|file| server.path(file).display().to_string());
    server.run(&format!("model load script:{a}"));
    server.run(&format!(
        "model load script:{b} --name org/b --kv-memory 1MiB"
    ));
    assert_eq!(server.says(), "A");
    server.run("model alias fast org/b");
    server.run("model default fast");
    server.restart();

    assert_eq!(server.says(), "B");
    assert_eq!(server.says_to(json!({ "model": "fast" })), "B");
    let listing = server.run("model list");
    let row = listing.lines().nth(2).unwrap().split_whitespace();
    let expected = "org/b serving true fast script 1024 cpu 1.0 MiB";
    assert_eq!(Vec::from_iter(row).join(" "), expected);

    server.run("model unload org/b");
    for _ in 0..2 {
        assert_eq!(server.says(), "A");
        let gone = server.chat(&ask("hi", json!({ "model": "fast" })));
        gone.openai_error(404, "model_not_found");
        server.restart();
    }
    server.run("model unalias fast");
    assert_eq!(server.show("models")["aliases"], json!({}));
}

#[test]
fn a_load_that_cannot_work_changes_nothing() {
    let broken = json!({ "chat_template": "{% for %}" }).to_string();
    let server = hi().file("broken.json", broken).start();
    server.run("model alias fast script");
    let (used, good) = (server.memory_used(), "script:script.json");
    for (spec, status, cause) in [
        (json!({ "source": "./absent.gguf" }), 422, "no such file"),
        (json!({ "source": "script:broken.json" }), 422, "is broken"),
        (json!({ "source": good }), 409, "two models are named"),
        (
            json!({ "source": good, "name": "fast" }),
            409,
            "is an alias",
        ),
        (json!({ "source": good, "name": "a\nb" }), 400, "control"),
        (json!({ "source": good, "quantize": "q3" }), 400, "q8_0"),
        (
            json!({ "source": good, "context_length": 0 }),
            422,
            "context length",
        ),
    ] {
        assert_contains(&refused(server.load(spec), status), cause);
    }
    let alias = |name, to| {
        server.admin(
            "PUT",
            &format!("/admin/aliases/{name}"),
            &json!({ "model": to }),
        )
    };
    refused(alias("script", "script"), 409);
    assert_contains(
        &refused(alias("x", "scrpt"), 404),
        "the nearest is `script`",
    );
    assert_eq!((server.says().as_str(), server.memory_used()), ("Hi", used));
}

#[test]
fn each_model_has_settings_of_its_own() {
    let server = hi().args(&["--context-length=64"]).start();
    let tiny = repository("tests/fixtures/tiny-llama");
    let load = |name: &str, settings: Value| {
        let spec = json!({ "source": tiny, "name": name, "kv_memory": "1MiB" });
        ok(server.load(crate::harness::merged(spec, settings)))
    };
    let plain = load("plain", json!({}));
    let small = load("small", json!({ "quantize": "q8_0", "context_length": 48 }));
    let drafted = load("drafted", json!({ "draft": tiny }));
    assert_eq!(
        (&plain["context_length"], &small["context_length"]),
        (&json!(64), &json!(48))
    );
    assert_eq!(small["format"], "q8_0");
    let [small, plain, drafted] = [small, plain, drafted].map(|model| model["memory"].as_u64());
    assert!(
        small < plain && plain < drafted,
        "{small:?} {plain:?} {drafted:?}"
    );
    let reply = |model| server.says_to(json!({ "model": model, "max_tokens": 8 }));
    assert_eq!(reply("plain"), reply("drafted"));
}

#[test]
fn an_unloaded_model_serves_its_running_requests_and_then_frees_its_memory() {
    let flags = ["--memory=30MiB", "--kv-memory=20MiB"];
    let setup = Setup::endless().args(&flags).file("b.json", script("B"));
    let server = setup.start();
    let load = || server.load(json!({ "source": "script:b.json" }));
    assert_contains(
        &refused(load(), 422),
        "of the 30.0 MiB that --memory allows",
    );

    let fields = json!({ "stream": true });
    let mut running = server.begin(CHAT, &ask("forever", fields));
    running.read_until("\"la\"");
    ok(server.delete("models/script"));
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 404);
    assert_eq!(server.memory_used(), 20 << 20);
    for text in [refused(load(), 422), server.run("model list")] {
        assert_contains(&text, "20.0 MiB is freed when the requests from before");
    }

    running.read_repeats("\"la\"", 100);
    drop(running);
    wait_for("the memory", || (server.memory_used() == 0).then_some(()));
    ok(load());
    assert_eq!(server.says(), "B");
}

#[test]
fn all_else_goes_on_while_a_model_loads() {
    // A hub of the test's own, which holds the download until it is dropped.
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = (hi().env(
        "HF_ENDPOINT",
        format!("http://{}", hub.local_addr().unwrap()),
    ))
    .env("HF_HUB_CACHE", "hub")
    .env("HF_HUB_OFFLINE", "0")
    .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    .env("NO_PROXY", "127.0.0.1")
    .start();
    std::thread::scope(|scope| {
        let loading = scope.spawn(|| server.load(json!({ "source": "nobody/slow" })));
        let download = hub.accept().unwrap();
        ok(server.add("", &super::stamp("a")));
        server.run("model alias fast script");
        assert_eq!(server.says_to(json!({ "model": "fast" })), "Hi[a]");
        assert!(!loading.is_finished());
        drop((download, hub));
        assert_contains(&refused(loading.join().unwrap(), 422), "nobody/slow");
    });
}
