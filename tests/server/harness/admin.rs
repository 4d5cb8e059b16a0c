//! The operator's ways to a server, and a tenant's.

use std::process::Command;

use serde_json::{Value, json};

use super::{CHAT, Raw, Reply, Server, merged};

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    pub ok: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Server {
    pub fn admin_token(&self) -> String {
        let token = std::fs::read_to_string(self.path("data/admin-token"));
        token.unwrap().trim().to_owned()
    }

    /// Calls the admin API. A body of `null` is none.
    pub fn admin(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.send_as(&self.admin_token(), method, path, body)
    }

    /// Sends a request with a key or a token. A body of `null` is none.
    pub fn send_as(&self, key: &str, method: &str, path: &str, body: &Value) -> Reply {
        let body = Some(body).filter(|body| !body.is_null());
        let body = body.map(Value::to_string).unwrap_or_default();
        self.upload(key, method, path, body.as_bytes())
    }

    pub fn upload(&self, key: &str, method: &str, path: &str, body: &[u8]) -> Reply {
        let headers = [("authorization", &*format!("Bearer {key}"))];
        self.try_send(method, path, &headers, body).unwrap()
    }

    pub fn chat_as(&self, key: &str, body: &Value) -> Reply {
        self.send_as(key, "POST", CHAT, body)
    }

    /// Sends a whole request with a key, and leaves its response unread.
    pub fn begin_as(&self, key: &str, path: &str, body: &Value) -> Raw {
        let body = body.to_string();
        let mut raw = self.promise(key, path, body.len());
        raw.write(&body);
        raw
    }

    /// Sends the head of a request with a key, and none of its body.
    pub fn promise(&self, key: &str, path: &str, length: usize) -> Raw {
        self.raw(&format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
             authorization: Bearer {key}\r\ncontent-length: {length}\r\n\r\n"
        ))
    }

    /// Adds a tenant, and returns a key of its.
    #[track_caller]
    pub fn tenant(&self, name: &str, settings: Value) -> String {
        let tenant = merged(json!({ "name": name }), settings);
        let added = self.admin("POST", "/admin/tenants", &tenant);
        assert_eq!(added.status, 201, "{}", added.body);
        self.key(name)
    }

    /// Makes a key for a tenant.
    #[track_caller]
    pub fn key(&self, tenant: &str) -> String {
        let made = self.admin("POST", "/admin/keys", &json!({ "tenant": tenant }));
        made.json()["key"].as_str().expect(&made.body).to_owned()
    }

    /// The value of one series in `/metrics`, with the admin token. It is 0 until it has counted.
    pub fn metric(&self, series: &str) -> f64 {
        let page = self.admin("GET", "/metrics", &Value::Null).body;
        let mut values = page.lines().filter_map(|line| line.rsplit_once(' '));
        let found = values.find(|(name, _)| *name == series);
        found.map_or(0.0, |(_, value)| value.parse().unwrap())
    }

    /// Runs a command in the server's working folder. It finds the server by its data folder.
    pub fn cli(&self, args: &[&str]) -> Output {
        self.cli_with(&[], args)
    }

    /// As [`Server::cli`], with more environment variables.
    pub fn cli_with(&self, variables: &[(&str, &str)], args: &[&str]) -> Output {
        let output = Command::new(env!("CARGO_BIN_EXE_sconce"))
            .current_dir(self.path(""))
            .env("SCONCE_DATA_DIR", self.path("data"))
            .env_remove("SCONCE_URL")
            .env_remove("SCONCE_ADMIN_TOKEN")
            .env_remove("SCONCE_API_KEY")
            .envs(variables.iter().copied())
            .args(args)
            .output()
            .unwrap();
        Output {
            ok: output.status.success(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}
