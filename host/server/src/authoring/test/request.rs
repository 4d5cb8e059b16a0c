//! What is sent to the server. A chat is a request to the driver, in plugins/driver.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::report::shortened;
use super::strict::{items, only_keys};

const DRIVER: &str = "/sconce-driver/chat";

#[derive(Clone, PartialEq)]
pub struct Request {
    pub method: String,
    /// With any query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Body,
}

#[derive(Clone, PartialEq)]
pub enum Body {
    Json(Value),
    Bytes(Vec<u8>),
}

#[derive(Deserialize)]
struct Written {
    method: Option<String>,
    path: String,
    headers: Option<BTreeMap<String, String>>,
    json: Option<Value>,
    text: Option<String>,
}

impl Request {
    pub fn new(method: &str, path: &str, body: Body) -> Self {
        Self {
            method: method.to_uppercase(),
            path: path.to_owned(),
            headers: BTreeMap::new(),
            body,
        }
    }

    /// With no `messages`, a user says hello.
    pub fn chat(mut chat: Value) -> Self {
        if chat["messages"].is_null() {
            chat["messages"] = json!([{ "role": "user", "content": "Hello" }]);
        }
        Self::new("POST", DRIVER, Body::Json(chat))
    }

    /// A step's `request`.
    pub fn written(value: Value) -> Result<Self> {
        let keys = ["method", "path", "headers", "json", "text"];
        only_keys(&value, "`request`", &keys)?;
        let written: Written = serde_path_to_error::deserialize(value).context("in `request`")?;
        ensure!(written.path.starts_with('/'), "`path` must begin with /");
        let (method, body) = match (written.json, written.text) {
            (Some(_), Some(_)) => bail!("a request has `json` or `text`, and not both"),
            (Some(json), None) => ("POST", Body::Json(json)),
            (None, Some(text)) => ("POST", Body::Bytes(text.into())),
            (None, None) => ("GET", Body::Bytes(Vec::new())),
        };
        let method = written.method.as_deref().unwrap_or(method);
        ensure!(
            method.parse::<reqwest::Method>().is_ok(),
            "{method:?} is no method"
        );
        Ok(Self {
            headers: written.headers.unwrap_or_default(),
            ..Self::new(method, &written.path, body)
        })
    }

    /// A step's `chat`. The driver takes anything, so slips are refused here.
    pub fn written_chat(chat: Value) -> Result<Self> {
        let keys = ["messages", "tools", "variables", "options", "model"];
        only_keys(&chat, "`chat`", &keys)?;
        let tools = items(&chat["tools"], "`tools`")?;
        let objects = [&chat["variables"], &chat["options"]];
        ensure!(
            (tools.iter().chain(objects)).all(|one| one.is_object() || one.is_null()),
            "`variables`, `options` and each of `tools` must be objects"
        );
        let messages = items(&chat["messages"], "`messages`")?;
        messages.iter().try_for_each(check_message)?;
        Ok(Self::chat(chat))
    }

    /// Has a chat's answer hold the prompt, or the tokens drawn, too.
    pub fn showing(mut self, prompt: bool, tokens: bool) -> Self {
        let [prompt, tokens] = [(prompt, "prompt"), (tokens, "tokens")]
            .map(|(is_wanted, name)| if is_wanted { name } else { "" });
        self.path = format!("{DRIVER}?{prompt}&{tokens}");
        self
    }

    pub fn is_chat(&self) -> bool {
        self.path.starts_with(DRIVER)
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> &Value {
        match &self.body {
            Body::Json(json) => json,
            Body::Bytes(_) => &Value::Null,
        }
    }

    /// The same, with another body.
    pub fn with(&self, json: Value) -> Self {
        Self {
            headers: self.headers.clone(),
            ..Self::new(&self.method, &self.path, Body::Json(json))
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        match &self.body {
            Body::Json(json) => json.to_string().into(),
            Body::Bytes(bytes) => bytes.clone(),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let body = shortened(&String::from_utf8_lossy(&self.bytes()));
        match self.is_chat() {
            true => write!(formatter, "chat {body}"),
            false => write!(
                formatter,
                "{} {} {body}",
                self.method,
                shortened(&self.path)
            ),
        }
    }
}

fn check_message(message: &Value) -> Result<()> {
    only_keys(message, "a message", &["role", "content", "extra"])?;
    ensure!(message["role"].is_string(), "a message needs a `role`");
    if message["content"].is_string() {
        return Ok(());
    }
    for part in items(&message["content"], "a `content` that is no string")? {
        let kinds = ["text", "reasoning", "tool_call", "image", "other"];
        only_keys(part, "a part", &kinds)?;
        let entries = Vec::from_iter(part.as_object().into_iter().flatten());
        let [(kind, value)] = entries[..] else {
            bail!("a part has exactly one of {kinds:?}");
        };
        match kind.as_str() {
            "tool_call" => {
                only_keys(
                    value,
                    "a `tool_call`",
                    &["id", "name", "arguments", "extra"],
                )?;
                let arguments = &value["arguments"];
                let is_sound = arguments.is_object() || arguments.is_null();
                ensure!(is_sound, "a call's `arguments` must be an object");
            }
            "other" => ensure!(value["type"].is_string(), "`other` needs a `type`"),
            _ => ensure!(value.is_string(), "a part's `{kind}` must be a string"),
        }
    }
    Ok(())
}
