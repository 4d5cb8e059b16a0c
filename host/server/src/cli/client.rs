//! Finds the server, and calls it.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Url, redirect};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::table::{printable, printable_json};
use crate::data_folder::{self, TOKEN_VARIABLE, variable};

/// Names a server, for the commands.
pub const URL_VARIABLE: &str = "SCONCE_URL";

/// Has a tenant's key, for the commands.
pub const KEY_VARIABLE: &str = "SCONCE_API_KEY";

/// An answer has no time limit, since loading a model may take many minutes.
const CONNECT_TIME: Duration = Duration::from_secs(10);

/// The flags of every command that calls the server.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The running server's data folder [default: SCONCE_URL with SCONCE_ADMIN_TOKEN, else
    /// SCONCE_DATA_DIR, else `sconce` in the user's data folder]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Print the server's answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Connection {
    /// The way to the server that is using a data folder.
    pub fn to(data_dir: PathBuf) -> Self {
        let (data_dir, json) = (Some(data_dir), false);
        Self { data_dir, json }
    }

    /// Whether the user named a server, and so would not have another in its place.
    pub fn is_named(&self) -> bool {
        self.data_dir.is_some() || variable(URL_VARIABLE).is_some()
    }

    /// Whether `--json` was given.
    pub fn prints_json(&self) -> bool {
        self.json
    }

    /// As [`Client::show`], for a command that needs no server.
    pub fn show<T: Display>(&self, answer: &Value, text: impl FnOnce(&Value) -> T) -> Result<()> {
        show(self.json, answer, text)
    }

    /// Finds the server and the credential. Nothing is sent yet.
    pub fn connect(&self) -> Result<Client> {
        let remote = variable(URL_VARIABLE).filter(|_| self.data_dir.is_none());
        let is_local = remote.is_none();
        // A data folder's token is never sent to an address that came from elsewhere.
        let (url, secret, is_tenant) = match (
            remote,
            variable(TOKEN_VARIABLE),
            variable(KEY_VARIABLE),
        ) {
            (Some(url), Some(token), _) => (url, token, false),
            (Some(url), None, Some(key)) => (url, key, true),
            (Some(_), None, None) => bail!(
                "{URL_VARIABLE} is set, so set {TOKEN_VARIABLE} too (or {KEY_VARIABLE}, to act as \
                 a tenant), or name the server's folder with --data-dir"
            ),
            (None, ..) => {
                let folder = data_folder::locate(self.data_dir.clone())?;
                let (url, token) = data_folder::find_server(&folder)?;
                (url, token, false)
            }
        };
        ensure!(
            HeaderValue::try_from(&secret).is_ok(),
            "the token or key has a line break or another control character; copy it again"
        );
        let url = base_url(&url)?;
        Ok(Client {
            http: http_client(&url, is_local).context("cannot make an HTTP client")?,
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
            prints_json: self.json,
            url,
            secret,
            is_tenant,
        })
    }
}

/// A server's address, as people write it.
pub fn base_url(text: &str) -> Result<Url> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .with_context(|| format!("{URL_VARIABLE} must be a URL, such as http://127.0.0.1:8080"))
}

/// `is_local` says that the address came from a data folder.
pub fn http_client(url: &Url, is_local: bool) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIME)
        .redirect(redirect::Policy::none());
    if is_local || matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Reading the system's certificates is slow, and fails where there are none.
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

/// Prints a result: as JSON, or as `text` words it.
pub fn show<T: Display>(
    as_json: bool,
    answer: &Value,
    text: impl FnOnce(&Value) -> T,
) -> Result<()> {
    print(&match as_json {
        true => printable_json(&format!("{answer:#}")),
        false => text(answer).to_string(),
    })
}

/// Writes whole lines to stdout.
pub fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// The way to one server, as its operator or as one of its tenants.
pub struct Client {
    http: reqwest::Client,
    runtime: Runtime,
    url: Url,
    secret: String,
    is_tenant: bool,
    prints_json: bool,
}

impl Client {
    /// Whether paths are below `/tenant`, and not `/admin`.
    pub fn is_tenant(&self) -> bool {
        self.is_tenant
    }

    /// Whether `--json` was given.
    pub fn prints_json(&self) -> bool {
        self.prints_json
    }

    /// The server's address, with no `/` at its end.
    pub fn url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// Each part of `path` is one segment, whatever it holds.
    pub fn get(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::GET, path)
    }

    /// See [`Client::get`].
    pub fn post(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::POST, path)
    }

    /// See [`Client::get`].
    pub fn put(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::PUT, path)
    }

    /// See [`Client::get`].
    pub fn patch(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::PATCH, path)
    }

    /// See [`Client::get`].
    pub fn delete(&self, path: &[&str]) -> Call<'_> {
        self.call(Method::DELETE, path)
    }

    /// Prints an answer: as it is with `--json`, and otherwise as `text` words it.
    pub fn show<T: Display>(&self, answer: &Value, text: impl FnOnce(&Value) -> T) -> Result<()> {
        show(self.prints_json, answer, text)
    }

    fn call(&self, method: Method, path: &[&str]) -> Call<'_> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let scope = if self.is_tenant { "tenant" } else { "admin" };
            segments.pop_if_empty().push(scope).extend(path);
        }
        Call {
            client: self,
            // A URL drops such a segment, and would then name something else.
            is_sound: !path.iter().any(|part| matches!(*part, "" | "." | "..")),
            method,
            url,
            body: None,
        }
    }
}

/// A request that is being put together.
#[must_use]
pub struct Call<'a> {
    client: &'a Client,
    is_sound: bool,
    method: Method,
    url: Url,
    body: Option<(&'static str, Vec<u8>)>,
}

impl Call<'_> {
    /// Adds a parameter, if it has a value.
    pub fn query(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.url
                .query_pairs_mut()
                .append_pair(name, &value.to_string());
        }
        self
    }

    /// Gives it a body of JSON.
    pub fn json(mut self, body: &Value) -> Self {
        self.body = Some(("application/json", body.to_string().into()));
        self
    }

    /// Gives it a file as its body.
    pub fn bytes(mut self, body: Vec<u8>) -> Self {
        self.body = Some(("application/octet-stream", body));
        self
    }

    /// The answer, which is `null` if it has no body. A refusal is an error, in the server's words.
    pub fn send(self) -> Result<Value> {
        ensure!(self.is_sound, "a name cannot be empty, `.` or `..`");
        let client = self.client;
        let mut request = client
            .http
            .request(self.method, self.url)
            .bearer_auth(&client.secret);
        if let Some((kind, body)) = self.body {
            request = request.header(CONTENT_TYPE, kind).body(body);
        }
        let exchange = async {
            let response = request.send().await?;
            anyhow::Ok((response.status(), response.bytes().await?))
        };
        let server = client.url.origin().ascii_serialization();
        let (status, body) = client.runtime.block_on(exchange).map_err(|error| {
            let cause = error.root_cause();
            anyhow!("no answer from the server at {server}: {cause}; check that it is running")
        })?;
        let answer = match body.is_empty() {
            true => Ok(Value::Null),
            false => serde_json::from_slice(&body),
        };
        let error = match answer {
            Ok(answer) if status.is_success() => return Ok(answer),
            answer => answer
                .unwrap_or_default()
                .get("error")
                .cloned()
                .unwrap_or_default(),
        };
        match error["message"].as_str() {
            Some(_) if client.is_tenant && error["code"] == "no_such_route" => bail!(
                "a tenant's key cannot do this; set {TOKEN_VARIABLE}, or name the server's folder \
                 with --data-dir"
            ),
            Some(message) => bail!("{}", printable(message)),
            None => {
                bail!("{server} answered {status}, and not as Sconce does; check {URL_VARIABLE}")
            }
        }
    }
}
