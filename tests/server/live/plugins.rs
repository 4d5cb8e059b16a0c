//! The admin API and the commands for plugins.

use serde_json::{Value, json};

use super::{ask_api, hi, ok, refused, stamp, stamp_with, variant};
use crate::harness::{CHAT, Setup, ask, assert_contains, plugin, wait_for};

#[test]
fn the_commands_take_a_plugin_through_its_life() {
    let setup = hi().file("a.wasm", stamp("a")).file("b.wasm", stamp("b"));
    let server = setup.start();
    let add = |file| format!("plugin add {}", server.path(file).display());
    for (command, printed, reply) in [
        (&*add("a.wasm"), "stamp a (number 1, upload)", "Hi[a]"),
        (&add("a.wasm"), "number 1", "Hi[a]"),
        (&add("b.wasm"), "stamp b (number 2", "Hi[b]"),
        (r#"plugin configure stamp stamp="!""#, "serving", "Hi!"),
        ("plugin inspect stamp", r#"{"stamp":"!"}"#, "Hi!"),
        ("plugin configure stamp stamp=null", "serving", "Hi[b]"),
        ("plugin disable stamp", "is disabled", "Hi"),
        ("plugin list", "disabled", "Hi"),
        ("plugin enable stamp", "is serving", "Hi[b]"),
        ("plugin rollback stamp", "stamp a", "Hi[a]"),
        ("plugin canary stamp 5% --number 2", "b at 5%", ""),
        ("plugin abort stamp", "is serving.", "Hi[a]"),
        (&(add("b.wasm") + " --canary 10"), "b at 10%", ""),
        ("plugin promote stamp", "stamp b (number 3", "Hi[b]"),
        ("plugin rollback stamp --to 1", "stamp a", "Hi[a]"),
        ("plugin remove stamp", "Removed", "Hi"),
    ] {
        assert_contains(&server.run(command), printed);
        if !reply.is_empty() {
            assert_eq!(server.says(), reply, "after {command}");
        }
    }
    let output = server.cli(&["plugin", "disable", "opnai"]);
    assert!(!output.ok);
    assert_contains(&output.stderr, "the nearest is `openai`");
}

#[test]
fn a_bad_version_or_setting_leaves_the_old_one_serving() {
    let server = hi().start();
    let good = stamp("a");
    ok(server.add("", &good));
    let trapping = stamp_with("stamp", "trap", json!({ "at_begin": "trap" }));
    let posing = variant("faulty-sampler", "stamp", "formatter", json!({}));
    let other_kind = variant("faulty-sampler", "stamp", "sampler", json!({}));
    for (file, status, cause) in [
        (&b""[..], 422, "not a WebAssembly file"),
        (&good[..good.len() / 2], 422, "cut short"),
        (&posing, 422, "does not export"),
        (&trapping, 422, "in a trial run"),
        (&other_kind, 409, "of the kind `sampler`"),
    ] {
        assert_contains(&refused(server.add("", file), status), cause);
        assert_eq!(server.says(), "Hi[a]");
    }
    let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
    for (settings, status, cause) in [
        (json!({ "at_begin": "trap" }), 422, "in a trial run"),
        (json!({ "at_begin": 7 }), 422, "bad plugin setting"),
        (json!({ "stamp": 7 }), 400, "must be a string"),
        (json!({ "deep": deep }), 400, "nested"),
    ] {
        let reply = server.edit("stamp", json!({ "settings": settings }));
        assert_contains(&refused(reply, status), cause);
    }
    let plugin = server.show("plugins/stamp");
    assert_eq!(plugin["versions"].as_array().unwrap().len(), 1);
    assert_eq!(plugin["settings"], json!({}));
    assert_eq!(server.says(), "Hi[a]");
    refused(server.roll_back("stamp", json!({})), 409);
    refused(server.roll_back("stamp", json!({ "to": 9 })), 404);
}

#[test]
fn a_route_conflict_is_refused_by_name_whichever_change_would_make_it() {
    let server = hi().start();
    let rival = ask_api("rival", "POST /v1/chat/completions");
    let message = refused(server.add("", &rival), 409);
    assert_contains(&message, "of the plugin `rival`");
    assert_contains(&message, "of the plugin `openai`");
    assert_eq!(server.says(), "Hi");

    ok(server.edit("openai", json!({ "enabled": false })));
    ok(server.add("", &rival));
    let enable = || server.edit("openai", json!({ "enabled": true }));
    assert_contains(&refused(enable(), 409), "`rival`");
    ok(server.add("", &ask_api("rival", "POST /ask")));
    ok(enable());
    assert_contains(
        &refused(server.roll_back("rival", json!({})), 409),
        "`openai`",
    );
    assert_contains(&refused(server.add("?canary=5", &rival), 409), "`openai`");

    let squatter = ask_api("rival", "POST /t/acme/ask");
    assert_contains(&refused(server.add("", &squatter), 422), "server's own");
}

#[test]
fn an_upgrade_gets_no_capability_that_was_not_granted() {
    let server = hi().start();
    ok(server.add("", &stamp("a")));
    let keys = json!({ "capabilities": ["key-value"], "config": { "stamp": "[kv]" } });
    let needy = variant("faulty-stamp", "stamp", "formatter", keys);
    assert_contains(&refused(server.add("", &needy), 422), "key-value");
    assert_eq!(server.says(), "Hi[a]");

    server.run("plugin grant stamp key-value");
    ok(server.add("", &needy));
    assert_eq!(server.says(), "Hi[kv]");
    let revoke = || server.edit("stamp", json!({ "revoke": ["key-value"] }));
    assert_contains(&refused(revoke(), 422), "disable it first");
    ok(server.roll_back("stamp", json!({})));
    ok(revoke());
    refused(server.roll_back("stamp", json!({ "to": 2 })), 422);

    server.write("needy.wasm", needy);
    let file = server.path("needy.wasm");
    server.run(&format!(
        "plugin add {} --grant key-value --set stamp=\"?\"",
        file.display()
    ));
    assert_eq!(server.says(), "Hi?");
    ok(server.delete("plugins/stamp"));
    assert_eq!(ok(server.add("", &stamp("a")))["grants"], json!([]));
}

#[test]
fn a_built_in_plugin_is_replaced_and_restored_like_any_other() {
    let server = Setup::replies(json!([{ "echo": true }])).start();
    let (shipped, replaced) = ("user: hi<|end|>assistant:", "user: hi\nassistant:");
    let plain = variant("example-plain-template", "jinja", "template", json!({}));
    assert_contains(&refused(server.delete("plugins/jinja"), 409), "built in");

    ok(server.add("", &plain));
    assert_eq!(server.says(), replaced);
    assert_eq!(
        ok(server.roll_back("jinja", json!({})))["source"],
        "built-in"
    );
    assert_eq!(server.says(), shipped);

    ok(server.add("", &plain));
    ok(server.edit("jinja", json!({ "enabled": false })));
    server
        .chat(&ask("hi", json!({})))
        .openai_error(400, "no_template");
    assert_eq!(ok(server.delete("plugins/jinja"))["state"], "serving");
    assert_eq!(server.says(), shipped);
}

#[test]
fn the_history_is_bounded_and_the_last_version_stays_compiled() {
    let server = hi().start();
    for version in ["a", "b", "c"].repeat(4) {
        ok(server.add("", &stamp(version)));
    }
    let versions = server.show("plugins/stamp")["versions"].take();
    let versions = versions.as_array().unwrap();
    let numbers: Vec<_> = versions.iter().map(|each| each["number"].clone()).collect();
    assert_eq!(numbers, Vec::from_iter((3..=12).map(Value::from)));
    let compiled = |index: usize| versions[index]["compiled"].as_bool().unwrap();
    assert_eq!([7, 8, 9].map(compiled), [false, true, true]);
    for expected in ["Hi[b]", "Hi[a]", "Hi[c]"] {
        ok(server.roll_back("stamp", json!({})));
        assert_eq!(server.says(), expected);
    }
}

#[test]
fn a_request_finishes_on_plugins_that_were_removed_under_it() {
    let server = Setup::endless().start();
    ok(server.add("", &stamp("a")));
    let mut running = server.begin(CHAT, &ask("forever", json!({ "stream": true })));
    running.read_until("la[a]");
    ok(server.delete("plugins/stamp"));
    ok(server.edit("openai", json!({ "enabled": false })));
    assert_eq!(server.chat(&ask("hi", json!({}))).status, 404);
    running.read_repeats("la[a]", server.stat("output_tokens") + 10);
}

#[test]
fn changes_made_at_once_are_all_kept() {
    let server = hi().start();
    ok(server.add("", &plugin("faulty-api")));
    std::thread::scope(|scope| {
        for number in 0..8 {
            let edit = json!({ "settings": { format!("key{number}"): number } });
            scope.spawn(|| ok(server.edit("faulty-api", edit)));
        }
    });
    let config = &server.post("/show/request", &json!({})).json()["config"];
    (0..8).for_each(|number| assert_eq!(config[format!("key{number}")], number));
}

#[test]
fn a_change_that_a_removal_overtakes_leaves_nothing_behind() {
    let server = hi().args(&["--plugin-cpu=1s"]).start();
    ok(server.add("", &stamp("a")));
    std::thread::scope(|scope| {
        let slow = json!({ "settings": { "at_begin": "loop" } });
        let change = scope.spawn(|| server.edit("stamp", slow));
        let is_on_trial = || server.metric("sconce_plugin_instances") > 0.0;
        wait_for("its trial run", || {
            (is_on_trial() || change.is_finished()).then_some(())
        });
        ok(server.delete("plugins/stamp"));
    });
    assert!(!server.run("plugin list").contains("stamp"));
}

#[test]
fn the_audit_log_names_a_setting_but_not_its_value() {
    let server = hi().start();
    ok(server.add("?settings=%7B%22token%22:%22hunter2%22%7D", &stamp("a")));
    assert_eq!(server.show("plugins/stamp")["settings"]["token"], "hunter2");
    let detail = &server.audited("POST /admin/plugins")[0]["detail"];
    assert_eq!(detail["plugin"], "stamp");
    assert_eq!(detail["settings"], json!(["token"]));
    let everywhere = format!("{}{}", server.show("audit"), server.stderr());
    assert!(!everywhere.contains("hunter2"));
}
