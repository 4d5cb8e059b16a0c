//! The throwaway server, with the plugin in it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sconce_sandbox::{Capability, Grant, Kind, Manifest, PluginFile};
use serde_json::{Map, Value, json};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::answer::{Answer, header_object};
use super::outside::Outside;
use super::request::{Body, Request};
use super::setup::Setup;
use crate::authoring::server::OwnServer;
use crate::cli::{Client, printable};

const DRIVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sconce_driver.wasm"));
const TENANT: &str = "test";

/// It only turns a hang into a failure. What takes too long to compute is stopped by the server.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A scripted model's cache is only counted, at 1 KiB a token, and never takes the memory.
const KV_BYTES_PER_TOKEN: u64 = 2 << 10;
const LEAST_KV_BYTES: u64 = 256 << 20;

pub struct Stage {
    pub manifest: Manifest,
    admin: Client,
    /// Where the plugin's routes are.
    url: String,
    key: String,
    http: reqwest::Client,
    outside: Outside,
    /// What the server has now.
    models: Vec<Value>,
    settings: Map<String, Value>,
    grants: BTreeSet<String>,
    last_line: Cell<u64>,
    runtime: Runtime,
    server: OwnServer,
}

impl Stage {
    /// Adds the plugin with the settings and grants of `base`. There is no model yet.
    pub fn start(file: &PluginFile, base: &Setup) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let outside = Outside::default();
        let server = start_server(&runtime.block_on(outside.listen())?.to_string())?;
        fs::create_dir(server.folder().join("empty"))?;
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            // A refusal may close a connection just as it is used again.
            .pool_max_idle_per_host(0)
            .timeout(PATIENCE);
        let mut stage = Self {
            manifest: file.manifest.clone(),
            admin: server.client()?,
            url: server.url.clone(),
            key: String::new(),
            http: http.build()?,
            outside,
            models: Vec::new(),
            settings: base.settings.clone(),
            grants: BTreeSet::new(),
            last_line: Cell::new(0),
            runtime,
            server,
        };
        stage.grants = stage.grants_for(base)?;
        stage.add(file).map_err(|error| {
            let lines = stage.log(0, None);
            let lines = lines.iter().filter_map(|line| line["text"].as_str());
            let lines = lines.flat_map(str::lines);
            let log = String::from_iter(lines.map(|line| format!("\n  {}", printable(line))));
            anyhow!("{} does not load: {error:#}{log}", file.origin())
        })?;
        Ok(stage)
    }

    fn add(&mut self, file: &PluginFile) -> Result<()> {
        let (admin, manifest) = (&self.admin, &self.manifest);
        if manifest.kind == Kind::Api {
            // It may want their routes.
            let all = admin.get(&["plugins"]).send()?;
            let all = all["plugins"].as_array().into_iter().flatten();
            let apis = all.filter(|one| one["kind"] == "api" && one["name"] != *manifest.name);
            for name in apis.filter_map(|one| one["name"].as_str()) {
                let off = json!({ "enabled": false });
                admin.patch(&["plugins", name]).json(&off).send()?;
            }
        }
        admin.post(&["plugins"]).bytes(DRIVER.to_vec()).send()?;
        let needs_mount = manifest.mount.required == Some(true);
        let added = (admin.post(&["plugins"]))
            .query("settings", Some(json!(self.settings)))
            .query("grants", Some(json!(self.grants)))
            .query("mounts", needs_mount.then(|| json!([{ "at": ":0" }])))
            .bytes(file.bytes().to_vec())
            .send()?;
        if let Some(address) = added["mounts"][0]["address"].as_str() {
            self.url = format!("http://{address}");
        }
        if manifest.kind == Kind::Template {
            let binding = json!({ "template": manifest.name });
            admin.put(&["bindings"]).json(&binding).send()?;
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// As [`Stage::change`], with a new tenant. So storage is empty, and all earlier work ends.
    pub fn begin(&mut self, setup: &Setup) -> Result<()> {
        let admin = &self.admin;
        if !std::mem::take(&mut self.key).is_empty() {
            admin.delete(&["tenants", TENANT]).send()?;
        }
        let (tenant, key) = (json!({ "name": TENANT }), json!({ "tenant": TENANT }));
        admin.post(&["tenants"]).json(&tenant).send()?;
        let key = admin.post(&["keys"]).json(&key).send()?;
        self.key = key["key"].as_str().context("there is no key")?.to_owned();
        self.outside.take_sent();
        self.change(setup)
    }

    /// Gives the plugin these surroundings.
    pub fn change(&mut self, setup: &Setup) -> Result<()> {
        self.outside.answer_with(&setup.http);
        let grants = self.grants_for(setup)?;
        let is_same_plugin = grants == self.grants && setup.settings == self.settings;
        if is_same_plugin && setup.models == self.models {
            return Ok(());
        }
        // First, so that no trial run has one case's settings and another's model.
        while let Some(script) = self.models.pop() {
            let name = script["name"].as_str().unwrap_or_default();
            self.admin.delete(&["models", name]).send()?;
        }
        if !is_same_plugin {
            let old = self.settings.keys().map(|key| (key.clone(), Value::Null));
            let edit = json!({
                "settings": Map::from_iter(old.chain(setup.settings.clone())),
                "grant": &grants - &self.grants,
                "revoke": &self.grants - &grants,
            });
            let edit = self.admin.patch(&["plugins", self.name()]).json(&edit);
            edit.send().context("the settings or grants are refused")?;
            (self.settings, self.grants) = (setup.settings.clone(), grants);
        }
        setup.models.iter().try_for_each(|script| self.load(script))
    }

    fn load(&mut self, script: &Value) -> Result<()> {
        let path = self.server.folder().join("model.json");
        fs::write(&path, script.to_string())?;
        let tokens = script["context_length"].as_u64().unwrap_or(0);
        let spec = json!({
            "source": format!("script:{}", path.display()),
            "kv_memory": tokens.saturating_mul(KV_BYTES_PER_TOKEN).max(LEAST_KV_BYTES),
        });
        let loaded = self.admin.post(&["models"]).json(&spec).send();
        loaded.map_err(|error| {
            let cause = (error.to_string()).replace(&path.display().to_string(), "its script");
            anyhow!("the model {} does not load: {cause}", script["name"])
        })?;
        self.models.push(script.clone());
        Ok(())
    }

    /// Those of the setup, and one for each required capability that they leave unmet.
    fn grants_for(&self, setup: &Setup) -> Result<BTreeSet<String>> {
        let mut grants = BTreeSet::new();
        for text in &setup.grants {
            grants.insert(text.parse::<Grant>()?.to_string());
        }
        for capability in &self.manifest.capabilities {
            let has = |start: &str| grants.iter().any(|grant| grant.starts_with(start));
            let grant = match capability {
                Capability::Files(name) if has(&format!("files={name}:")) => continue,
                Capability::Files(name) => {
                    format!("files={name}:{}/empty", self.server.folder().display())
                }
                Capability::Http(None) if has("http") => continue,
                Capability::Http(None) => "http=https://nowhere.invalid".to_owned(),
                Capability::Http(Some(origin)) if has(&format!("http={origin}")) => continue,
                // It fits an origin of any kind, and all lead to the stand-in.
                Capability::Http(Some(origin)) => format!("http-private={origin}"),
                plain => plain.to_string(),
            };
            grants.insert(grant);
        }
        Ok(grants)
    }

    /// Sends a request, and reads all of its response.
    pub fn send(&self, request: &Request) -> Result<Answer> {
        let exchange = async {
            let mut response = self.prepare(request).send().await?;
            let head = (response.status(), header_object(response.headers()));
            let mut body = Vec::new();
            loop {
                match response.chunk().await {
                    Ok(Some(more)) => body.extend_from_slice(&more),
                    Err(error) if error.is_timeout() => return Err(error),
                    // The server breaks off the response of a plugin that fails, as the trace says.
                    Ok(None) | Err(_) => return Ok((head, body)),
                }
            }
        };
        let ((status, headers), body) = self.runtime.block_on(exchange).map_err(|error| {
            let cause = match error.is_timeout() {
                true => format!("it took over {PATIENCE:?}"),
                false => anyhow::Error::from(error).root_cause().to_string(),
            };
            anyhow!("there was no answer to {request}: {cause}")
        })?;
        let id = headers["x-request-id"].as_str().unwrap_or_default();
        let trace = self.admin.get(&["traces", id]).query("wait", Some(2));
        let trace = trace.query("brief", Some(true));
        Ok(Answer {
            status: status.as_u16(),
            // A path that no plugin serves has none.
            trace: match status.as_u16() {
                404 | 405 | 413 => trace.send().unwrap_or_default(),
                _ => trace.send()?,
            },
            headers,
            text: String::from_utf8_lossy(&body).into_owned(),
            sent: self.outside.take_sent(),
        })
    }

    /// Sends a request, and reads on until the task is aborted.
    pub fn send_and_stay(&self, request: &Request) -> JoinHandle<()> {
        let request = self.prepare(request);
        self.runtime.spawn(async move {
            if let Ok(mut response) = request.send().await {
                while let Ok(Some(_)) = response.chunk().await {}
            }
        })
    }

    fn prepare(&self, request: &Request) -> reqwest::RequestBuilder {
        let base = match request.is_chat() {
            true => &self.server.url,
            false => &self.url,
        };
        let method = request.method.parse().unwrap_or_default();
        let mut builder = self.http.request(method, format!("{base}{}", request.path));
        let mut names = request.headers.keys();
        let has_type = names.any(|name| name.eq_ignore_ascii_case("content-type"));
        if matches!(request.body, Body::Json(_)) && !has_type {
            builder = builder.header("content-type", "application/json");
        }
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let builder = builder.header("x-sconce-trace", "1");
        builder.bearer_auth(&self.key).body(request.bytes())
    }

    /// The newest request, as `/admin/traces` lists it.
    pub fn newest_request(&self) -> Result<Value> {
        let list = self.admin.get(&["traces"]).query("limit", Some(1));
        Ok(list.send()?["traces"][0].take())
    }

    /// The sequences that are running, and the tokens drawn so far, over all models.
    pub fn engine_load(&self) -> Result<(u64, u64)> {
        let ready = format!("{}/ready", self.server.url);
        let ready = async { self.http.get(ready).send().await?.json().await };
        let ready: Value = self.runtime.block_on(ready)?;
        let models = ready["models"].as_array().into_iter().flatten();
        let figure = |key| (models.clone()).filter_map(move |one| one["stats"][key].as_u64());
        Ok((figure("running").sum(), figure("output_tokens").sum()))
    }

    /// The number of the plugin's last log line so far.
    pub fn log_mark(&self) -> Result<u64> {
        let page = self.log_page(self.last_line.get())?;
        self.last_line.set(page["last"].as_u64().unwrap_or(0));
        Ok(self.last_line.get())
    }

    /// The plugin's log after a mark, of one request or of all.
    pub fn log(&self, mark: u64, request_id: Option<&str>) -> Vec<Value> {
        let page = self.log_page(mark).unwrap_or_default();
        let lines = page["lines"].as_array().into_iter().flatten();
        let lines = lines.filter(|line| request_id.is_none_or(|id| line["request_id"] == id));
        lines.cloned().collect()
    }

    fn log_page(&self, after: u64) -> Result<Value> {
        let logs = self.admin.get(&["plugins", self.name(), "logs"]);
        logs.query("after", Some(after)).send()
    }
}

/// With the default limits, since those are what the plugin must live within.
fn start_server(stand_in: &str) -> Result<OwnServer> {
    let flags = "--port 0 --device cpu --threads 1 --memory 1TiB --outbound-stand-in";
    let flags: Vec<OsString> = flags.split(' ').chain([stand_in]).map(Into::into).collect();
    let mut log: File = tempfile::tempfile().context("cannot make a temporary file")?;
    OwnServer::start(&flags, log.try_clone()?.into(), "error").map_err(|error| {
        let mut text = String::new();
        let _ = log.rewind().and_then(|()| log.read_to_string(&mut text));
        anyhow!("{error:#}: {}", text.trim())
    })
}
