//! Each guard stops a tenant's own plugin and counts it, while another tenant's stream goes on.

mod crafted;
mod loading;
mod running;
mod sharing;

use serde_json::{Value, json};

use crate::harness::{CHAT, Raw, Reply, Server, Setup, ask, plugin, wait_for};

/// A server with two tenants: `rogue`, who may upload plugins, and `calm`, who is reading a stream.
pub struct Neighbours {
    pub server: Server,
    /// The rogue's key.
    pub key: String,
    calm_key: String,
    _stream: Raw,
}

impl Neighbours {
    /// The rogue uploads these packages.
    pub fn start(flags: &[&str], packages: &[&str]) -> Self {
        let server = Setup::endless().args(flags).start();
        let key = server.tenant("rogue", json!({ "may_upload": true }));
        for package in packages {
            add_own(&server, &key, &plugin(package));
        }
        let calm_key = server.tenant("calm", json!({}));
        let request = ask("forever", json!({ "stream": true }));
        let mut stream = server.begin_as(&calm_key, CHAT, &request);
        stream.read_until("\"la\"");
        Self {
            server,
            key,
            calm_key,
            _stream: stream,
        }
    }

    /// Calls the rogue's own API plugin.
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        let path = format!("/t/rogue{path}");
        self.server.send_as(&self.key, "POST", &path, body)
    }

    /// Expects `misbehave` to be counted once, under this guard, and to leave the stream running.
    #[track_caller]
    pub fn guarded<T>(&self, guard: &str, misbehave: impl FnOnce() -> T) -> T {
        let before = guard_count(&self.server, guard);
        let outcome = misbehave();
        wait_for(&format!("one more count of `{guard}`"), || {
            (guard_count(&self.server, guard) == before + 1).then_some(())
        });
        self.assert_stream_goes_on();
        outcome
    }

    #[track_caller]
    fn assert_stream_goes_on(&self) {
        let before = output_tokens(&self.server, &self.calm_key);
        wait_for("more of the other tenant's stream", || {
            (output_tokens(&self.server, &self.calm_key) > before).then_some(())
        });
    }
}

/// Uploads a tenant's own plugin.
#[track_caller]
pub fn add_own(server: &Server, key: &str, file: &[u8]) {
    let added = server.upload(key, "POST", "/tenant/plugins", file);
    assert_eq!(added.status, 201, "{}", added.body);
}

/// How often a guard has stepped in, over all plugins and tenants.
pub fn guard_count(server: &Server, guard: &str) -> u64 {
    let (page, label) = (server.get("/metrics").body, format!("guard=\"{guard}\""));
    page.lines()
        .filter(|line| line.starts_with("sconce_plugin_guards_total{") && line.contains(&label))
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
        .sum()
}

fn output_tokens(server: &Server, key: &str) -> u64 {
    let usage = server.send_as(key, "GET", "/tenant/usage", &Value::Null);
    usage.json()["total"]["output_tokens"].as_u64().unwrap()
}
