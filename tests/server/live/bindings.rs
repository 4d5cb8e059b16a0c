//! Setting and resolving bindings. What the sandbox makes of one is tested with the chains.

use serde_json::json;

use super::{hi, ok, refused, script, stamp, stamp_with};
use crate::harness::{Server, ask, assert_contains};

/// Has the models `script` and `other`, and the formatters `stamp` and `tail`.
fn two_of_each() -> Server {
    let setup = hi().args(&["script:other.json"]);
    let server = setup.file("other.json", script("Yo")).start();
    ok(server.add("", &stamp("a")));
    ok(server.add("", &stamp_with("tail", "x", json!({}))));
    server
}

#[test]
fn the_narrowest_level_chooses_and_required_plugins_add_up() {
    let mut server = two_of_each();
    let key = server.tenant("acme", json!({}));
    let all = |server: &Server| {
        let of = |model| ask("hi", json!({ "model": model }));
        let anyone = ["script", "other"].map(|model| server.chat(&of(model)).content());
        let acme = ["script", "other"].map(|model| server.chat_as(&key, &of(model)).content());
        [anyone, acme].concat().join(" ")
    };
    for (flags, expected) in [
        ("--formatters", "Hi Yo Hi Yo"),
        (
            "--model other --formatters tail,stamp",
            "Hi Yo[x][a] Hi Yo[x][a]",
        ),
        (
            "--tenant acme --formatters stamp",
            "Hi Yo[x][a] Hi[a] Yo[a]",
        ),
        (
            "--tenant acme --model other --formatters",
            "Hi Yo[x][a] Hi[a] Yo",
        ),
        ("--model other --required tail", "Hi Yo[x] Hi[a] Yo[x]"),
    ] {
        server.run(&format!("binding set {flags}"));
        assert_eq!(all(&server), expected, "after {flags}");
    }
    server.restart();
    assert_eq!(all(&server), "Hi Yo[x] Hi[a] Yo[x]");
    let resolved = server.show("bindings/resolved?tenant=acme&model=other");
    assert_eq!(
        (&resolved["formatters"], &resolved["required"]),
        (&json!([]), &json!(["tail"]))
    );
    assert_eq!(server.run("binding list").lines().count(), 5);

    server.run("binding remove --tenant acme");
    assert_eq!(all(&server), "Hi Yo[x] Hi Yo[x]");
    refused(server.delete("bindings?tenant=acme"), 404);
}

#[test]
fn a_request_picks_only_what_is_allowed() {
    let server = two_of_each();
    ok(server.bind(json!({ "formatters": [], "allowed": ["tail"] })));
    let pick = |name| json!({ "use_plugins": { "formatters": [name] } });
    assert_eq!(server.says_to(pick("tail")), "Hi[x]");
    assert_eq!(server.chat(&ask("hi", pick("stamp"))).status, 403);
}

#[test]
fn a_binding_that_cannot_mean_what_it_says_is_refused() {
    let server = two_of_each();
    for (binding, status, cause) in [
        (
            json!({ "template": "jinga" }),
            400,
            "the nearest is `jinja`",
        ),
        (
            json!({ "samplers": ["stamp"] }),
            400,
            "of the kind `formatter`",
        ),
        (json!({ "required": ["openai"] }), 400, "of the kind `api`"),
        (json!({ "allowed": ["tail", "tail"] }), 400, "there already"),
        (json!({ "require": ["tail"] }), 400, "unknown field"),
        (json!({ "model": "" }), 400, "a model's name"),
        (json!({ "tenant": "nobody" }), 404, "nobody"),
    ] {
        assert_contains(&refused(server.bind(binding), status), cause);
    }
    refused(
        server.admin("PUT", "/admin/bindings?model=other", &json!({})),
        400,
    );
    assert_eq!(server.show("bindings")["bindings"], json!([]));
    let early = ok(server.bind(json!({ "model": "later", "required": ["tail"], "allowed": null })));
    assert_eq!(early["warning"], "no model named `later` is loaded");
}

#[test]
fn a_model_fails_closed_without_a_plugin_that_it_requires() {
    let server = two_of_each();
    ok(server.bind(json!({ "model": "other", "required": ["tail"] })));
    assert_contains(
        &refused(server.delete("plugins/tail"), 409),
        "the model `other`",
    );
    ok(server.edit("tail", json!({ "enabled": false })));
    let reply = server.chat(&ask("hi", json!({ "model": "other" })));
    assert_contains(&reply.openai_error(503, "plugin_unavailable"), "`tail`");
    assert_eq!(server.says(), "Hi[a]");
    assert_contains(&server.run("binding list"), "generations are refused");
}

#[test]
fn an_alias_gets_around_neither_a_binding_nor_a_tenants_models() {
    let server = two_of_each();
    ok(server.bind(json!({ "formatters": [] })));
    ok(server.bind(json!({ "model": "other", "required": ["tail"] })));
    server.run("model alias fast script");
    let key = server.tenant("acme", json!({ "models": ["fast"] }));
    let fast = ask("hi", json!({ "model": "fast" }));
    assert_eq!(server.chat_as(&key, &fast).content(), "Hi");

    server.run("model alias fast other");
    assert_eq!(server.chat(&fast).content(), "Yo[x]");
    server
        .chat_as(&key, &fast)
        .openai_error(404, "model_not_found");
    server.run("model default fast");
    assert_eq!(server.chat_as(&key, &ask("hi", json!({}))).content(), "Hi");

    assert_contains(
        &refused(server.bind(json!({ "model": "fast" })), 400),
        "`other`",
    );
    server.run("model unload other");
    let reuse = server.admin("PUT", "/admin/aliases/other", &json!({ "model": "script" }));
    assert_contains(
        &refused(reuse, 409),
        "a binding is for a model of that name",
    );
}
