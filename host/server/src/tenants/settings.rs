//! What an operator sets for a tenant.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::admin::ApiError;
use crate::spelling;

const MAX_WEIGHT: u64 = 1000;
const MAX_NAMES: usize = 1000;
const MAX_NAME_BYTES: usize = 256;

/// The largest whole number that every JSON reader keeps exactly.
const MAX_LIMIT: u64 = (1 << 53) - 1;

/// What a tenant may use. A limit that is `null` is no limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TenantSettings {
    /// The models that it may use; `null` is all of them.
    pub models: Option<Vec<String>>,
    /// The operator's plugins that it may use; `null` is all of them.
    pub plugins: Option<Vec<String>>,
    /// Requests in a minute.
    pub requests_per_minute: Option<u64>,
    /// Prompt and output tokens in a minute.
    pub tokens_per_minute: Option<u64>,
    /// Requests at once, queued ones included.
    pub concurrent_requests: Option<u64>,
    /// The KV cache that its running sequences may hold on each model.
    pub kv_bytes: Option<u64>,
    /// Prompt and output tokens in a calendar month, in UTC.
    pub monthly_tokens: Option<u64>,
    /// Its share of a busy model, against other tenants' weights: 1 to 1000.
    pub weight: u32,
    /// Whether it may upload plugins of its own.
    pub may_upload: bool,
    /// Whether it may ask for traces of its requests, and read them.
    pub may_trace: bool,
    /// Whether all of its requests and jobs are traced, asked or not.
    pub trace_all: bool,
}

impl Default for TenantSettings {
    fn default() -> Self {
        Self {
            models: None,
            plugins: None,
            requests_per_minute: None,
            tokens_per_minute: None,
            concurrent_requests: None,
            kv_bytes: None,
            monthly_tokens: None,
            weight: 1,
            may_upload: false,
            may_trace: true,
            trace_all: false,
        }
    }
}

impl TenantSettings {
    /// By the model's own name, not an alias.
    pub fn allows_model(&self, name: &str) -> bool {
        allows(self.models.as_deref(), name)
    }

    /// For one of the operator's plugins.
    pub fn allows_plugin(&self, name: &str) -> bool {
        allows(self.plugins.as_deref(), name)
    }

    /// These settings with some replaced. A `null` brings back the default.
    pub fn changed(&self, changes: &Map<String, Value>) -> Result<Self, ApiError> {
        let (mut settings, defaults) = (json!(self), json!(Self::default()));
        for (key, value) in changes {
            // Unlike a request's, a misspelt limit cannot be ignored: it would not be enforced.
            let default = defaults.get(key).ok_or_else(|| unknown(key, &defaults))?;
            settings[key] = match value {
                Value::Null => default.clone(),
                value => checked(key, value)?,
            };
        }
        serde_json::from_value(settings).map_err(|error| ApiError::invalid(error.to_string()))
    }
}

fn allows(names: Option<&[String]>, name: &str) -> bool {
    names.is_none_or(|names| names.iter().any(|allowed| allowed == name))
}

fn unknown(key: &str, defaults: &Value) -> ApiError {
    let key: String = key.chars().take(64).collect();
    let known = defaults.as_object().into_iter().flat_map(Map::keys);
    let nearest = spelling::nearest(&key, known.map(String::as_str)).unwrap_or_default();
    ApiError::invalid(format!(
        "a tenant has no setting {key:?}; the nearest is `{nearest}`"
    ))
}

fn checked(key: &str, value: &Value) -> Result<Value, ApiError> {
    let number = |least: u64, most: u64| {
        // Some writers of JSON make 1e6 or 1000000.0 of a whole number.
        let whole = value.as_f64().filter(|number| number.fract() == 0.0);
        let fitting = whole.filter(|number| (least as f64..=most as f64).contains(number));
        let expected = format!("a whole number from {least} to {most}");
        fitting.map(|number| json!(number as u64)).ok_or(expected)
    };
    let is_name = |name: &Value| {
        let fits = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
        name.as_str().is_some_and(fits)
    };
    let checked = match (key, value) {
        ("models" | "plugins", Value::Array(names))
            if names.len() <= MAX_NAMES && names.iter().all(is_name) =>
        {
            Ok(value.clone())
        }
        ("models" | "plugins", _) => Err(format!(
            "a list of at most {MAX_NAMES} names, each of 1 to {MAX_NAME_BYTES} bytes"
        )),
        ("may_upload" | "may_trace" | "trace_all", Value::Bool(_)) => Ok(value.clone()),
        ("may_upload" | "may_trace" | "trace_all", _) => Err("true or false".to_owned()),
        ("weight", _) => number(1, MAX_WEIGHT),
        ("monthly_tokens", _) => number(0, MAX_LIMIT),
        _ => number(1, MAX_LIMIT),
    };
    checked.map_err(|expected| ApiError::invalid(format!("`{key}` must be {expected}, or null")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(settings: &TenantSettings, changes: Value) -> Result<TenantSettings, String> {
        let changed = settings.changed(changes.as_object().unwrap());
        changed.map_err(|error| error.message)
    }

    #[test]
    fn a_change_keeps_the_rest_and_null_brings_back_the_default() {
        let first = json!({ "weight": 3, "monthly_tokens": 1e6, "models": [] });
        let first = change(&TenantSettings::default(), first).unwrap();
        assert!(!first.allows_model("any") && first.allows_plugin("any"));
        let second = change(&first, json!({ "weight": null, "models": null })).unwrap();
        let expected = TenantSettings {
            monthly_tokens: Some(1_000_000),
            ..TenantSettings::default()
        };
        assert_eq!(second, expected);
    }

    #[test]
    fn a_mistake_names_the_setting() {
        for (changes, expected) in [
            (json!({ "request_per_min": 1 }), "`requests_per_minute`"),
            (
                json!({ "weight": 0 }),
                "`weight` must be a whole number from 1",
            ),
            (json!({ "kv_bytes": -1 }), "`kv_bytes` must be"),
            (
                json!({ "tokens_per_minute": 0.5 }),
                "`tokens_per_minute` must",
            ),
            (json!({ "monthly_tokens": 1e30 }), "`monthly_tokens` must"),
            (json!({ "models": "a" }), "`models` must be a list"),
            (json!({ "plugins": [1] }), "`plugins` must be a list"),
            (json!({ "may_upload": "yes" }), "must be true or false"),
        ] {
            let message = change(&TenantSettings::default(), changes).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
