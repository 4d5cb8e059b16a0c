//! A bad setting is refused when it is given, and never left for a request to meet.

use serde_json::json;

use super::{hi, ok, refused, variant};
use crate::harness::assert_contains;

/// The formatter `stamp`, with just these settings.
fn stamp_taking(config: serde_json::Value) -> Vec<u8> {
    variant(
        "faulty-stamp",
        "stamp",
        "formatter",
        json!({ "config": config }),
    )
}

#[test]
fn a_misspelt_key_or_a_wrong_type_is_refused_live() {
    let server = hi().start();
    ok(server.edit("ollama", json!({ "enabled": false })));
    for (name, settings, cause) in [
        (
            "standard",
            json!({ "temprature": 0 }),
            r#"no setting "temprature"; the nearest is "temperature""#,
        ),
        ("standard", json!({ "temprature": null }), "no setting"),
        (
            "ollama",
            json!({ "truncat": true }),
            r#"the nearest is "truncate""#,
        ),
        ("rerank", json!({ "model": "a" }), "it has none at all"),
        (
            "openai",
            json!({ "keep_alive_ms": "secret" }),
            "must be a number, but is a string",
        ),
        (
            "gpt4all",
            json!({ "max_tokens": [7] }),
            "must be a number, but is a list",
        ),
    ] {
        let message = refused(server.edit(name, json!({ "settings": settings })), 400);
        assert_contains(&message, cause);
        assert!(!message.contains("secret"), "{message}");
        assert_eq!(
            server.show(&format!("plugins/{name}"))["settings"],
            json!({})
        );
    }
    // Its other settings are the defaults of options, which may be any sampler's.
    server.run("plugin configure gpt4all dry_multiplier=0.8");
    server.run("plugin configure standard temperature=0.5 seed=1");
    assert_eq!(server.says(), "Hi");
}

#[test]
fn a_setting_may_outlive_the_version_that_read_it() {
    let mut server = hi().start();
    let old = stamp_taking(json!({ "stamp": "!", "old": null }));
    let new = stamp_taking(json!({ "stamp": "?", "new": null }));
    let set = |key| format!("?settings=%7B%22{key}%22:1%7D");
    assert_contains(&refused(server.add(&set("new"), &old), 400), "no setting");
    ok(server.add(&set("old"), &old));

    ok(server.add("?canary=1", &new));
    server.run("plugin configure stamp old=2 new=2");
    server.run("plugin promote stamp");
    server.restart();
    assert_eq!(server.says(), "Hi?");

    // One that does not serve is held to its file.
    server.run("plugin disable stamp");
    refused(
        server.edit("stamp", json!({ "settings": { "old": 3 } })),
        400,
    );
    server.run("plugin configure stamp old=null");
    assert_eq!(
        server.show("plugins/stamp")["settings"],
        json!({ "new": 2 })
    );
}

#[test]
fn a_bad_setting_is_found_before_the_option_that_needs_it() {
    let server = hi().start();
    let reply = server.edit("dry", json!({ "settings": { "dry_base": -1 } }));
    assert_contains(&refused(reply, 422), "`dry_base` must be a number from 0");
    assert_eq!(server.says_to(json!({ "dry_multiplier": 0.8 })), "Hi");

    // A plugin that counts on its option is not blamed for the lack of it.
    let keys = json!({ "only_with": ["stamped"], "config": { "at_begin": "trap", "stamp": "" } });
    ok(server.add("", &variant("faulty-stamp", "stamp", "formatter", keys)));
    server.run(r#"plugin configure stamp stamp="!""#);
}

#[test]
fn a_bad_setting_fails_the_start() {
    for (setting, cause) in [
        (r#"redact.patterns=["("]"#, "bad plugin setting"),
        (r#"tools.syntax="morse""#, "bad plugin setting"),
        ("standard.top_p=2", "`top_p` must be a number from 0 to 1"),
        (
            "redact.word=[]",
            r#"--plugin-config: `redact` has no setting "word""#,
        ),
        ("openai.store_seconds=true", "must be a number"),
    ] {
        assert_contains(&hi().args(&["--plugin-config", setting]).refusal(), cause);
    }
}
