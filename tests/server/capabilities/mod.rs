//! A plugin has what its manifest asks for and the operator grants, and no more.

mod files;
mod outbound;
mod storage;

use serde_json::{Value, json};

use crate::harness::{Reply, Server, Setup, assert_contains, plugin, with_manifest};

/// The test plugin, as `reach`, with a manifest that asks for one capability.
fn asking_for(capability: &str) -> Vec<u8> {
    let manifest = json!({
        "name": "reach", "version": "1", "kind": "api",
        "routes": ["POST /reach/{what}"], "capabilities": [capability],
    });
    with_manifest(&plugin("faulty-api"), &manifest)
}

fn setup(capability: &str, grants: &[&str]) -> Setup {
    let setup = Setup::hello().plugin_file("reach.wasm", asking_for(capability));
    let grant = |setup: Setup, grant| setup.args(&["--grant", &format!("reach={grant}")]);
    grants.iter().fold(setup, grant)
}

fn reach(server: &Server, what: &str, body: Value) -> Reply {
    server.post(&format!("/reach/{what}"), &body)
}

#[test]
fn a_plugin_that_asks_for_what_is_not_granted_is_refused_with_the_fix() {
    let server = Setup::hello().start();
    std::fs::write(server.path("reach.wasm"), asking_for("key-value")).unwrap();
    let refused = server.cli(&["plugin", "add", "reach.wasm"]);
    assert_contains(
        &refused.stderr,
        "`--grant key-value` on `sconce plugin add`",
    );
    assert_contains(&refused.stderr, "`sconce plugin grant reach key-value`");

    let granted = server.cli(&["plugin", "grant", "reach", "key-value"]);
    assert!(granted.ok, "{}", granted.stderr);
    assert!(server.cli(&["plugin", "add", "reach.wasm"]).ok);
    assert_eq!(reach(&server, "set", json!({ "key": "a" })).status, 200);
}

#[test]
fn a_grant_that_the_manifest_does_not_ask_for_gives_nothing() {
    let server = setup("key-value", &["key-value", "files=docs:/"]).start();
    reach(&server, "entries", json!({ "folder": "docs" })).error(
        "faulty",
        403,
        "capability_denied",
    );
}
