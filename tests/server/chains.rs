//! A request's pick among plugins, and the ways around a required one.

use serde_json::{Value, json};

use crate::guards::{add_own, guard_count};
use crate::harness::{
    Server, Setup, ask, assert_contains, merged, plugin, wait_for, with_manifest,
};

const PLAIN: &str = "Hello there, world";
const REDACTED: &str = "Hello *****, world";

/// A formatter that always does this. Loud text escapes `redact`, so the order shows.
fn formatter(name: &str, behaviour: &str, order: i32) -> Vec<u8> {
    let manifest = json!({
        "name": name, "version": "1", "kind": "formatter", "order": order,
        "config": { "formatter": { "fault": behaviour, "step": 99 } },
    });
    with_manifest(&plugin("faulty-formatter"), &manifest)
}

/// Returns a server and the key of a tenant with these settings.
fn start(binding: Value, settings: Value) -> (Server, String) {
    let server = Setup::hello()
        .plugin("faulty-api")
        .plugin("example-ask-api")
        .plugin_file("redact.wasm", formatter("redact", "redact", 0))
        .plugin_file("shout.wasm", formatter("shout", "shout", 1))
        .start();
    bind(&server, binding);
    let key = server.tenant("a", merged(json!({ "may_upload": true }), settings));
    (server, key)
}

#[track_caller]
fn bind(server: &Server, binding: Value) {
    let bound = server.admin("PUT", "/admin/bindings", &binding);
    assert_eq!(bound.status, 200, "{}", bound.body);
}

fn picking(formatters: &[&str]) -> Value {
    ask("hi", json!({ "use_plugins": { "formatters": formatters } }))
}

#[test]
fn a_request_picks_among_the_plugins_that_it_is_allowed() {
    let (server, key) = start(json!({ "formatters": ["redact"] }), json!({}));
    let chat = |request: &Value| server.chat_as(&key, request);
    assert_eq!(
        chat(&ask("hi", json!({ "use_plugins": null }))).content(),
        REDACTED
    );
    assert_eq!(chat(&picking(&[])).content(), PLAIN);
    let refusals = ["shout", "absent", "standard"]
        .map(|name| chat(&picking(&[name])).openai_error(403, "plugin_not_allowed"));
    assert!(
        refusals
            .iter()
            .all(|message| message.ends_with("it may use: [redact]"))
    );
    for wrong in [
        json!("redact"),
        json!([]),
        json!({ "formatter": [] }),
        json!({ "template": 1 }),
    ] {
        let refused = chat(&ask("hi", json!({ "use_plugins": wrong })));
        assert_contains(
            &refused.openai_error(400, "invalid_request"),
            "`use_plugins` must be",
        );
    }

    bind(
        &server,
        json!({ "formatters": ["redact"], "allowed": ["shout"] }),
    );
    assert_eq!(
        chat(&picking(&["redact", "shout"])).content(),
        "HELLO *****, WORLD"
    );
    assert_eq!(
        chat(&picking(&["shout", "redact", "shout"])).content(),
        "HELLO THERE, WORLD"
    );
    let question = json!({ "question": "hi", "use_plugins": { "formatters": ["shout"] } });
    assert_contains(
        &server.send_as(&key, "POST", "/ask", &question).body,
        "THERE",
    );
}

#[test]
fn a_barred_plugin_neither_runs_nor_can_be_picked_unless_it_is_required() {
    let allowed = json!({ "plugins": ["openai", "jinja", "standard"] });
    let (server, key) = start(json!({ "allowed": ["shout"] }), allowed);
    assert_eq!(server.chat_as(&key, &ask("hi", json!({}))).content(), PLAIN);
    (server.chat_as(&key, &picking(&["shout"]))).openai_error(403, "plugin_not_allowed");
    (server.send_as(&key, "POST", "/faulty/none", &json!({}))).error(
        "faulty",
        403,
        "plugin_not_allowed",
    );

    bind(&server, json!({ "required": ["redact"] }));
    assert_eq!(
        server.chat_as(&key, &ask("hi", json!({}))).content(),
        REDACTED
    );
}

#[test]
fn a_required_formatter_refuses_scores_and_raw_completions() {
    let (server, key) = start(json!({ "required": ["redact"] }), json!({}));
    for fields in [json!({ "logprobs": true }), json!({ "stop_tokens": [1] })] {
        let refused = server.chat_as(&key, &ask("hi", fields));
        assert_contains(&refused.openai_error(403, "plugin_required"), "`redact`");
    }
    for (path, body, key_of_error) in [
        (
            "/ask",
            json!({ "question": "hi", "prompt_logprobs": 0 }),
            "error",
        ),
        ("/show/events", json!({ "prompt": "hi" }), "faulty"),
    ] {
        (server.send_as(&key, "POST", path, &body)).error(key_of_error, 403, "plugin_required");
    }
    wait_for("each to be counted", || {
        (guard_count(&server, "required") == 4).then_some(())
    });
    let harmless = ask("hi", json!({ "logprobs": false, "stop_tokens": [] }));
    assert_eq!(server.chat_as(&key, &harmless).status, 200);
}

#[test]
fn nothing_comes_before_a_required_formatter_or_takes_its_place() {
    let binding = json!({ "required": ["redact"], "formatters": [], "allowed": ["shout"] });
    let (server, key) = start(binding, json!({}));
    let content = |request: &Value| server.chat_as(&key, request).content();
    assert_eq!(content(&picking(&[])), REDACTED);
    assert_eq!(
        content(&picking(&["shout", "redact"])),
        "HELLO *****, WORLD"
    );

    add_own(&server, &key, &formatter("redact", "none", 0));
    assert_eq!(content(&picking(&["redact"])), REDACTED);
    add_own(&server, &key, &formatter("early", "shout", -1000));
    bind(
        &server,
        json!({ "required": ["redact"], "formatters": ["redact"] }),
    );
    assert_eq!(
        content(&picking(&["early", "redact"])),
        "HELLO *****, WORLD"
    );
    bind(&server, json!({ "required": ["redact"] }));
    assert_eq!(content(&ask("hi", json!({}))), "HELLO *****, WORLD");
}

#[test]
fn a_tenants_own_plugins_cannot_see_past_a_required_formatter() {
    let (server, key) = start(json!({ "required": ["redact"] }), json!({}));
    add_own(&server, &key, &plugin("faulty-sampler"));
    add_own(&server, &key, &plugin("faulty-formatter"));
    for (fields, cause) in [
        (
            json!({ "sampler": { "fault": "none" } }),
            "step-by-step sampler",
        ),
        (
            json!({ "formatter": { "fault": "ask-scores" } }),
            "`logprobs`",
        ),
        (
            json!({ "formatter": { "fault": "set-options" } }),
            "`sconce:`",
        ),
    ] {
        let refused = server.chat_as(&key, &ask("hi", fields));
        assert_contains(&refused.openai_error(403, "plugin_required"), cause);
    }
    assert_eq!(
        server.chat_as(&key, &ask("hi", json!({}))).content(),
        "HELLO *****, WORLD"
    );
}

#[test]
fn a_required_template_is_the_only_one() {
    let server = Setup::replies(json!([{ "echo": true }])).start();
    let key = server.tenant("a", json!({ "may_upload": true }));
    add_own(&server, &key, &plugin("example-plain-template"));
    let chat = |template: Option<&str>| {
        server.chat_as(
            &key,
            &ask("hi", json!({ "use_plugins": { "template": template } })),
        )
    };
    let own = chat(None).content();
    let operators = chat(Some("jinja")).content();
    assert_ne!(own, operators);

    bind(&server, json!({ "required": ["jinja"] }));
    assert_eq!(chat(None).content(), operators);
    chat(Some("plain-template")).openai_error(403, "plugin_not_allowed");
}
