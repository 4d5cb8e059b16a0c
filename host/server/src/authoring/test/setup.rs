//! What surrounds the plugin for one case.

use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};

use super::outside::Canned;
use super::strict;

/// The name of a model whose script has none.
pub const MODEL: &str = "script";

const TEMPLATE: &str =
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}assistant:";

/// The model itself skips keys that it does not know, which would hide a misspelt one.
const OF_A_SCRIPT: [&str; 10] = [
    "name",
    "context_length",
    "tasks",
    "embedding_length",
    "chat_template",
    "generation_config",
    "step_ms",
    "images",
    "markers",
    "replies",
];
const OF_A_REPLY: [&str; 5] = ["when", "text", "tokens", "echo", "repeat"];

#[derive(Clone, PartialEq)]
pub struct Setup {
    /// Scripts, each with a `name`, `context_length`, `markers` and `replies`. The first is the
    /// default model.
    pub models: Vec<Value>,
    pub settings: Map<String, Value>,
    /// Beside what the manifest requires.
    pub grants: Vec<String>,
    pub http: Vec<Canned>,
}

impl Setup {
    /// With the default script.
    pub fn new(settings: Map<String, Value>, grants: Vec<String>) -> Self {
        Self {
            models: vec![default_script()],
            settings,
            grants,
            http: Vec::new(),
        }
    }

    /// Whether a case wrote what a model says.
    pub fn has_own_replies(&self) -> bool {
        (self.models.iter()).any(|script| script["replies"] != default_script()["replies"])
    }

    /// The same, with one key of every script replaced.
    pub fn with(&self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.changing(|script| script[key] = value.clone())
    }

    /// The same, with every script changed.
    pub fn changing(&self, change: impl FnMut(&mut Value)) -> Self {
        let mut setup = self.clone();
        setup.models.iter_mut().for_each(change);
        setup
    }
}

fn default_script() -> Value {
    json!({
        "name": MODEL,
        "context_length": 4096,
        "markers": ["<|end|>"],
        "chat_template": TEMPLATE,
        "replies": [{ "text": "Hello there, world" }],
    })
}

/// Checks scripts as a case has them, and lays each over the default one.
pub fn scripts(written: &[Value]) -> Result<Vec<Value>> {
    ensure!(!written.is_empty(), "`models` is empty");
    let mut scripts: Vec<Value> = Vec::new();
    for one in written {
        strict::only_keys(one, "a model", &OF_A_SCRIPT)?;
        for reply in strict::items(&one["replies"], "`replies`")? {
            strict::only_keys(reply, "a model's reply", &OF_A_REPLY)?;
        }
        let mut script = default_script();
        for key in OF_A_SCRIPT.into_iter().filter(|&key| !one[key].is_null()) {
            script[key] = one[key].clone();
        }
        let name = &script["name"];
        ensure!(
            name.is_string() && scripts.iter().all(|other| other["name"] != *name),
            "each model needs a `name` of its own"
        );
        scripts.push(script);
    }
    Ok(scripts)
}
