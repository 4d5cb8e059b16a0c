//! A server's OpenAI routes.

use anyhow::{Context, Error, Result, anyhow, ensure};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::MAX_TEXT_BYTES;
use super::events::Events;
use crate::cli::{KEY_VARIABLE, base_url, http_client, printable};

/// The user pressed Ctrl-C.
#[derive(Debug)]
pub struct Stopped;

impl std::fmt::Display for Stopped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("stopped")
    }
}

impl std::error::Error for Stopped {}

/// The way to one server. Each call waits, and fails with [`Stopped`] on Ctrl-C.
pub struct Endpoint {
    http: reqwest::Client,
    runtime: Runtime,
    /// Up to its `/v1`.
    url: Url,
    key: Option<String>,
    catches_interrupts: bool,
}

impl Endpoint {
    /// `url` may end in `/v1`, as OpenAI's clients have it.
    pub fn new(url: &str, key: Option<String>, is_local: bool) -> Result<Self> {
        let key = key.map(|key| key.trim().to_owned());
        ensure!(
            key.iter().all(|key| HeaderValue::try_from(key).is_ok()),
            "the key has a line break or another control character; copy it again"
        );
        let url = base_url(url).ok();
        let mut url =
            url.context("the server's address must be a URL, such as http://127.0.0.1:8080")?;
        let root = url.path().trim_end_matches('/');
        let path = format!("{}/v1", root.strip_suffix("/v1").unwrap_or(root));
        url.set_path(&path);
        // Its thread closes a stopped reply's connection, while this one waits for the next line.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        Ok(Self {
            http: http_client(&url, is_local).context("cannot make an HTTP client")?,
            runtime,
            url,
            key,
            catches_interrupts: false,
        })
    }

    /// From now on, Ctrl-C ends a call and not the program.
    pub fn catch_interrupts(&mut self) -> Result<()> {
        let _inside = self.runtime.enter();
        // The handler outlives its stream.
        drop(signal(SignalKind::interrupt())?);
        self.catches_interrupts = true;
        Ok(())
    }

    /// The names and aliases of the models that this key may use.
    pub fn models(&self) -> Result<Vec<String>> {
        let list = self.wait(async {
            let response = self.send(self.request(Method::GET, "models")).await?;
            Ok(body(self.accepted(response).await?).await)
        })?;
        let models = list["data"].as_array().into_iter().flatten();
        let name = |model: &Value| model["id"].as_str().map(str::to_owned);
        Ok(models.filter_map(name).collect())
    }

    /// Streams a chat completion, and hands over each chunk as it comes.
    pub fn chat(&self, request: &Value, mut take: impl FnMut(&Value) -> Result<()>) -> Result<()> {
        let request = self.request(Method::POST, "chat/completions").json(request);
        self.wait(async {
            let mut response = self.accepted(self.send(request).await?).await?;
            let mut events = Events::default();
            while let Ok(Some(bytes)) = response.chunk().await {
                for data in events.take(&bytes)? {
                    if data == "[DONE]" {
                        return Ok(());
                    }
                    let chunk: Value = serde_json::from_str(&data)
                        .context("the server sent an event that is not JSON")?;
                    if let Some(message) = error_message(&chunk) {
                        return Err(anyhow!(message));
                    }
                    take(&chunk)?;
                }
            }
            Err(anyhow!("the server's reply broke off before its end"))
        })
    }

    fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{route}", self.url.path()));
        let request = self.http.request(method, url);
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let (server, error) = (self.origin(), Error::from(error));
            let cause = error.root_cause();
            anyhow!("no answer from the server at {server}: {cause}; check that it is running")
        })
    }

    /// A refusal is an error, in the server's words.
    async fn accepted(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let refusal = body(response).await;
        let message = error_message(&refusal);
        let message = message.unwrap_or_else(|| format!("{} answered {status}", self.origin()));
        let is_about_model = refusal["error"]["code"] == "model_not_found";
        Err(match status {
            StatusCode::UNAUTHORIZED => {
                anyhow!("{message}; give a key in {KEY_VARIABLE}, or with --api-key")
            }
            StatusCode::NOT_FOUND if !is_about_model => {
                anyhow!("{message}; check the address, and that the `openai` plugin serves there")
            }
            _ => anyhow!(message),
        })
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                Ok(()) = tokio::signal::ctrl_c(), if self.catches_interrupts => Err(Stopped.into()),
                outcome = call => outcome,
            }
        })
    }
}

/// Fails unless a name is among a server's models.
pub fn check_model(name: &str, models: &[String]) -> Result<()> {
    ensure!(
        models.iter().any(|model| model == name),
        printable(&format!(
            "the server has no model named `{name}`; it has [{}]",
            models.join(", ")
        ))
    );
    Ok(())
}

/// `null` if it is not JSON.
async fn body(mut response: Response) -> Value {
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_TEXT_BYTES
        && let Ok(Some(piece)) = response.chunk().await
    {
        bytes.extend_from_slice(&piece);
    }
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn error_message(answer: &Value) -> Option<String> {
    let error = &answer["error"];
    error["message"].as_str().or(error.as_str()).map(printable)
}
