//! What a plugin says of itself. docs/contract.md describes each key.

use std::fmt;

use sconce_models::Task;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Capability, MountDefaults};

const MAX_MANIFEST_BYTES: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1024;

/// The most entries in a list, and the length of each route.
const MAX_ENTRIES: usize = 256;
const MAX_ROUTE_BYTES: usize = 512;

/// The router cannot hold many more.
const MAX_PLACEHOLDERS: usize = 16;

/// The world that a plugin implements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Serves HTTP routes.
    Api,
    /// Turns a conversation into a prompt.
    Template,
    /// Decides how tokens are drawn.
    Sampler,
    /// Turns a model's output into text, reasoning and tool calls.
    Formatter,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Api => "api",
            Self::Template => "template",
            Self::Sampler => "sampler",
            Self::Formatter => "formatter",
        })
    }
}

/// A request that shows an API plugin at work.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Example {
    /// Where to send it.
    pub path: String,
    /// JSON to `POST`. With none, the request is a `GET`.
    pub body: Option<Value>,
    /// What it asks of the default model. With none, to generate.
    pub task: Option<Task>,
}

/// The `sconce-manifest` section of a plugin.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// Unique among one owner's plugins.
    pub name: String,
    /// The plugin's own version.
    pub version: String,
    /// The world that it implements.
    pub kind: Kind,
    /// One line.
    #[serde(default)]
    pub description: String,
    /// Such as `POST /v1/chat/completions`.
    #[serde(default)]
    pub routes: Vec<String>,
    /// What it needs of a mount.
    #[serde(default)]
    pub mount: MountDefaults,
    /// Plugins of one kind run by rising order, then by name.
    #[serde(default)]
    pub order: f64,
    /// A sampler or a formatter that lists keys here is asked to begin only if one of them is among
    /// the generation's options or its own settings.
    #[serde(default)]
    pub only_with: Vec<String>,
    /// Its settings, with their defaults.
    #[serde(default)]
    pub config: Map<String, Value>,
    /// Whether it takes settings that `config` does not list. With no `config`, it does by default.
    #[serde(default)]
    pub open_config: bool,
    /// What the server prints for a new user to try.
    #[serde(default, rename = "example")]
    pub examples: Vec<Example>,
    /// What it needs beyond its world.
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    /// What it can use if it is granted, and loads without.
    #[serde(default)]
    pub optional_capabilities: Vec<Capability>,
}

impl Manifest {
    /// Every capability that it needs or can use.
    pub fn asked(&self) -> impl Iterator<Item = &Capability> {
        self.capabilities.iter().chain(&self.optional_capabilities)
    }

    /// Reads the JSON of a `plugin.json`.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_MANIFEST_BYTES {
            return Err(format!("it is over {MAX_MANIFEST_BYTES} bytes"));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let mut keys: Map<String, Value> =
            serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        keys.retain(|_, value| !value.is_null());
        let lists_no_settings = !keys.contains_key("config");
        keys.entry("open_config")
            .or_insert(lists_no_settings.into());
        if let Some(lone) = keys.get_mut("example").filter(|value| !value.is_array()) {
            *lone = Value::Array(vec![lone.take()]);
        }
        let manifest = Self::deserialize(Value::Object(keys)).map_err(|error| error.to_string())?;
        manifest.check()?;
        Ok(manifest)
    }

    /// Refuses what could not be a plugin's name.
    pub fn check_name(name: &str) -> Result<(), String> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(format!(
                "`name` must be 1 to {MAX_NAME_BYTES} of a-z, 0-9 and -, but is {name:?}"
            ));
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        Self::check_name(&self.name)?;
        let printable = self.version.bytes().all(|byte| byte.is_ascii_graphic());
        if !(1..=MAX_NAME_BYTES).contains(&self.version.len()) || !printable {
            return Err(format!(
                "`version` must be 1 to {MAX_NAME_BYTES} ASCII characters with no spaces"
            ));
        }
        if self.description.len() > MAX_DESCRIPTION_BYTES {
            return Err(format!(
                "`description` is over {MAX_DESCRIPTION_BYTES} bytes"
            ));
        }
        let lists = [
            self.routes.len(),
            self.asked().count(),
            self.only_with.len(),
        ];
        if lists.iter().any(|&entries| entries > MAX_ENTRIES) {
            return Err(format!(
                "`routes`, `capabilities` and `only_with` may have {MAX_ENTRIES} entries each"
            ));
        }
        let too_long = |route: &String| {
            route.len() > MAX_ROUTE_BYTES || route.matches('{').count() > MAX_PLACEHOLDERS
        };
        if self.routes.iter().any(too_long) {
            return Err(format!(
                "a route may have {MAX_ROUTE_BYTES} bytes and {MAX_PLACEHOLDERS} placeholders"
            ));
        }
        match (self.kind, self.routes.is_empty()) {
            (Kind::Api, true) => Err("an `api` plugin must list its `routes`".to_owned()),
            (Kind::Api, false) | (_, true) => Ok(()),
            (kind, false) => Err(format!("a `{kind}` plugin cannot have `routes`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_unknown_keys_and_a_bom_change_nothing() {
        let text = "\u{feff}{\"name\":\"a-1\",\"version\":\"1\",\"kind\":\"sampler\",\r\n\
                    \"order\":null,\"routes\":null,\"config\":null,\"new\":[1]}";
        let manifest = Manifest::parse(text.as_bytes()).unwrap();
        assert_eq!((manifest.name.as_str(), manifest.order), ("a-1", 0.0));
        assert!(manifest.config.is_empty() && manifest.open_config);
    }

    #[test]
    fn faults_are_named() {
        for (keys, expected) in [
            (r#""name":"A","kind":"sampler""#, "`name` must be"),
            (r#""name":"","kind":"sampler""#, "`name` must be"),
            (r#""name":"a""#, "missing field `kind`"),
            (r#""name":"a","kind":"tool""#, "unknown variant `tool`"),
            (r#""name":"a","kind":"api""#, "must list its `routes`"),
            (
                r#""name":"a","kind":"sampler","routes":["GET /"]"#,
                "cannot have",
            ),
            (
                r#""name":"a","kind":"sampler","capabilities":["net"]"#,
                "\"net\"",
            ),
        ] {
            let text = format!(r#"{{"version":"1",{keys}}}"#);
            let error = Manifest::parse(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }
}
