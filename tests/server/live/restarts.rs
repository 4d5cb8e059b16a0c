//! What a restart keeps, and how it combines with what is declared.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::json;

use super::{ask_api, hi, ok, script, stamp};
use crate::harness::{Server, ask, assert_contains, plugin, wait_for};

fn configured(text: &str) -> Server {
    let setup = hi().args(&["--config", "sconce.toml"]);
    setup.file("sconce.toml", text).start()
}

impl Server {
    fn restart_with(&mut self, config: &str) {
        self.write("sconce.toml", config);
        self.restart();
    }
}

#[test]
fn versions_settings_and_history_survive_kill_9() {
    let mut server = hi().start();
    ok(server.add("", &stamp("a")));
    ok(server.add("", &stamp("b")));
    ok(server.add("", &plugin("faulty-api")));
    ok(server.edit("faulty-api", json!({ "settings": { "changed": [2] } })));
    ok(server.edit("reasoning", json!({ "enabled": false })));
    let listing = server.show("plugins");
    server.restart();

    assert_eq!(server.show("plugins"), listing);
    assert_eq!(server.says(), "Hi[b]");
    let config = &server.post("/show/request", &json!({})).json()["config"];
    assert_eq!(*config, json!({ "kept": 1, "changed": [2] }));
    wait_for("the previous version to be compiled", || {
        (server.show("plugins/stamp")["versions"][0]["compiled"] == true).then_some(())
    });
    ok(server.roll_back("stamp", json!({})));
    server.restart();
    assert_eq!(server.says(), "Hi[a]");
}

#[cfg(unix)]
#[test]
fn kill_9_in_the_midst_of_uploads_loses_none_that_was_acknowledged() {
    let mut server = hi().start();
    let files = ["a", "b", "c"].map(stamp);
    let acknowledged = AtomicU64::new(0);
    for round in 1..=4 {
        let first = acknowledged.load(SeqCst);
        let token = format!("Bearer {}", server.admin_token());
        let headers = [("authorization", token.as_str())];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for number in first + 1.. {
                    let file = &files[number as usize % 3];
                    let Ok(reply) = server.try_send("POST", "/admin/plugins", &headers, file)
                    else {
                        break;
                    };
                    ok(reply);
                    acknowledged.store(number, SeqCst);
                }
            });
            let enough = || acknowledged.load(SeqCst) >= first + round;
            wait_for("some uploads", || enough().then_some(()));
            server.signal("KILL");
        });
        server.restart();
        let number = server.show("plugins/stamp")["number"].as_u64().unwrap();
        let known = acknowledged.swap(number, SeqCst);
        assert!(
            (known..=known + 1).contains(&number),
            "{number} after {known}"
        );
        let expected = ["Hi[a]", "Hi[b]", "Hi[c]"][number as usize % 3];
        assert_eq!(server.says(), expected);
    }
}

#[test]
fn a_live_change_holds_until_another_value_is_declared() {
    let declare = |value| format!("[plugin.stamp]\nsettings.stamp = '{value}'");
    let mut server = configured("");
    ok(server.add("", &stamp("a")));
    server.restart_with(&declare("1"));
    assert_eq!(server.says(), "Hi1");
    server.restart_with("");
    assert_eq!(server.says(), "Hi[a]");

    server.restart_with(&declare("1"));
    ok(server.edit("stamp", json!({ "settings": { "stamp": "2" } })));
    server.restart();
    assert_eq!(server.says(), "Hi2");
    let warning = server
        .logs("a live change overrides what is declared")
        .pop();
    assert_eq!(warning.unwrap()["what"], "the setting stamp.stamp");
    server.restart_with(&declare("3"));
    assert_eq!(server.says(), "Hi3");
    server.restart_with(&declare("1"));
    assert_eq!(server.says(), "Hi1");
}

#[test]
fn what_is_no_longer_declared_leaves_nothing_behind() {
    let setup = (hi().args(&["--config", "sconce.toml"]))
        .file("p/s.wasm", stamp("a"))
        .file("b.json", script("B"));
    let config = "plugins = 'p'\nalias.fast = 'script'\ndisable_plugin = 'standard'\n\
                  [[model]]\nsource = 'script:b.json'\n[[binding]]\nrequired = ['stamp']";
    let mut server = setup.file("sconce.toml", config).start();
    assert_eq!(server.says_to(json!({ "model": "fast" })), "Hi[a]");

    server.restart_with("");
    let fresh = hi().start();
    for path in ["plugins", "bindings"] {
        assert_eq!(server.show(path), fresh.show(path));
    }
    let models = server.show("models");
    assert_eq!(models["models"].as_array().unwrap().len(), 1);
    assert_eq!(models["aliases"], json!({}));
}

#[test]
fn a_stored_plugin_that_no_longer_loads_fails_closed_and_the_server_starts() {
    let mut server = configured("");
    ok(server.load(json!({ "source": "script:script.json", "name": "bound" })));
    ok(server.add("", &stamp("a")));
    ok(server.bind(json!({ "model": "bound", "required": ["stamp"] })));
    server.restart_with("[plugin.stamp]\nsettings.at_begin = 'trap'");

    assert_eq!(server.show("plugins/stamp")["state"], "failed");
    assert_contains(&server.run("plugin list"), "stamp has failed");
    let bound = server.chat(&ask("hi", json!({ "model": "bound" })));
    bound.openai_error(503, "plugin_unavailable");
    assert_eq!(server.says_to(json!({ "model": "script" })), "Hi");
    server.run("plugin configure stamp at_begin=null");
    assert_eq!(server.says_to(json!({ "model": "bound" })), "Hi[a]");
}

#[test]
fn no_live_change_keeps_the_same_config_from_starting_again() {
    let mut server = configured("");
    ok(server.add("", &stamp("a")));
    ok(server.load(json!({ "source": "script:script.json", "name": "b" })));
    let config = "default_model = 'b'\nalias.fast = 'b'\nplugin.stamp.enabled = true\n\
                  binding.formatters = ['stamp']";
    server.restart_with(config);
    server.run("plugin remove stamp");
    server.run("model unload b");
    for _ in 0..2 {
        server.restart();
        assert_eq!(server.logs("what is declared is gone").len(), 4);
        assert_eq!(server.says(), "Hi");
    }
}

#[test]
fn a_built_in_plugin_that_is_new_to_a_start_takes_no_route_from_a_stored_one() {
    let mut server = configured("disable_plugin = ['openai']");
    ok(server.add("", &ask_api("rival", "POST /v1/chat/completions")));
    server.restart_with("");
    assert_eq!(server.chat(&json!({ "question": "hi" })).status, 200);
    assert_contains(
        &server.show("plugins/openai")["problem"].to_string(),
        "`rival`",
    );
    server.run("plugin remove rival");
    server.run("plugin enable openai");
    assert_eq!(server.says(), "Hi");
}

#[test]
fn a_stored_model_that_no_longer_loads_is_listed_and_the_server_starts() {
    let mut server = hi().file("b.json", script("B")).start();
    let spec = json!({ "source": "script:b.json" });
    ok(server.load(spec.clone()));
    server.run("model unload script");
    std::fs::remove_file(server.path("b.json")).unwrap();
    server.restart();

    // A start always loads the models that it names.
    assert_eq!(server.says(), "Hi");
    assert_eq!(server.get("/ready").status, 200);
    assert_contains(&server.run("model list"), "b has failed");
    server.write("b.json", script("B"));
    ok(server.load(spec));
    assert_eq!(server.says_to(json!({ "model": "b" })), "B");
    assert_eq!(server.show("models")["models"].as_array().unwrap().len(), 2);
}
