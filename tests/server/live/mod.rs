//! Changing a server while it serves.

mod bindings;
mod canary;
mod config;
mod folder;
mod models;
mod own_plugins;
mod plugins;
mod restarts;
mod settings;
mod swaps;

use serde_json::{Value, json};

use crate::harness::{Reply, Server, Setup, ask, merged, plugin, with_manifest};

/// Serves a model that says "Hi" in one token, to callers with a key or without.
fn hi() -> Setup {
    Setup::replies(json!([{ "tokens": ["Hi"] }])).args(&["--auth", "optional"])
}

/// A scripted model's file that says this in one token.
fn script(says: &str) -> String {
    let replies = json!([{ "tokens": [says] }]);
    json!({ "chat_template": crate::harness::TEMPLATE, "replies": replies }).to_string()
}

/// A package's file under another manifest. Each distinct one costs a compile, so tests share them.
fn variant(package: &str, name: &str, kind: &str, keys: Value) -> Vec<u8> {
    let manifest = json!({ "name": name, "version": "1", "kind": kind });
    with_manifest(&plugin(package), &merged(manifest, keys))
}

/// A formatter that puts `[VERSION]` after each piece of text, with `config` as further settings.
fn stamp_with(name: &str, version: &str, config: Value) -> Vec<u8> {
    let config = merged(json!({ "stamp": format!("[{version}]") }), config);
    let keys = json!({ "version": version, "config": config, "open_config": true });
    variant("faulty-stamp", name, "formatter", keys)
}

/// A version of the formatter `stamp`.
fn stamp(version: &str) -> Vec<u8> {
    stamp_with("stamp", version, json!({}))
}

/// The `ask-api` example, under this name and route.
fn ask_api(name: &str, route: &str) -> Vec<u8> {
    variant("example-ask-api", name, "api", json!({ "routes": [route] }))
}

/// The body of a success.
#[track_caller]
fn ok(reply: Reply) -> Value {
    assert!((200..300).contains(&reply.status), "{}", reply.body);
    serde_json::from_str(&reply.body).unwrap_or_default()
}

/// The message of one of the admin API's errors.
#[track_caller]
fn refused(reply: Reply, status: u16) -> String {
    assert_eq!(reply.status, status, "{}", reply.body);
    reply.json()["error"]["message"].as_str().unwrap().into()
}

impl Server {
    /// `query` is empty, or begins with `?`.
    fn add(&self, query: &str, file: &[u8]) -> Reply {
        let path = format!("/admin/plugins{query}");
        self.upload(&self.admin_token(), "POST", &path, file)
    }

    fn edit(&self, name: &str, edit: Value) -> Reply {
        self.admin("PATCH", &format!("/admin/plugins/{name}"), &edit)
    }

    fn roll_back(&self, name: &str, body: Value) -> Reply {
        self.admin("POST", &format!("/admin/plugins/{name}/rollback"), &body)
    }

    fn bind(&self, binding: Value) -> Reply {
        self.admin("PUT", "/admin/bindings", &binding)
    }

    /// `path` is below `/admin/`.
    fn delete(&self, path: &str) -> Reply {
        self.admin("DELETE", &format!("/admin/{path}"), &Value::Null)
    }

    /// `path` is below `/admin/`.
    #[track_caller]
    fn show(&self, path: &str) -> Value {
        ok(self.admin("GET", &format!("/admin/{path}"), &Value::Null))
    }

    /// The reply to a plain chat.
    #[track_caller]
    fn says(&self) -> String {
        self.says_to(json!({}))
    }

    #[track_caller]
    fn says_to(&self, fields: Value) -> String {
        self.chat(&ask("hi", fields)).content()
    }

    /// What a command printed. Its words have no spaces.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        let output = self.cli(&Vec::from_iter(line.split(' ')));
        assert!(output.ok, "{line}: {}", output.stderr);
        output.stdout
    }

    /// The entries of the audit log with this action.
    fn audited(&self, action: &str) -> Vec<Value> {
        let entries = self.show("audit")["entries"].take();
        let entries = entries.as_array().unwrap().iter().cloned();
        entries.filter(|entry| entry["action"] == action).collect()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }
}
