//! Closes the ways around a required plugin: whatever shows the model's output before the
//! formatters have seen it, or leaves them out.

use serde_json::Value;

use super::options::RESERVED_PREFIX;
use crate::Error;
use crate::plugin::Chain;

/// Scores spell out each token, and where a reply stops tells which token was drawn.
const REVEALING_OPTIONS: [&str; 3] = ["logprobs", "prompt_logprobs", "stop_tokens"];

/// Refuses nothing unless the binding requires a plugin.
#[derive(Clone)]
pub(super) struct Seal(Option<String>);

impl Seal {
    pub(super) fn of(chain: &Chain) -> Self {
        Self(chain.required.clone())
    }

    /// `what` is the subject of "cannot be used".
    pub(super) fn forbid(&self, what: &str) -> Result<(), Error> {
        let Some(plugin) = &self.0 else {
            return Ok(());
        };
        let message = format!(
            "{what} cannot be used with this model, since the operator requires the plugin \
             `{plugin}`, which that would bypass"
        );
        Err(Error::new(403, "plugin_required", message))
    }

    /// For an option from a client or from a tenant's own plugin.
    pub(super) fn check_option(&self, key: &str, value: &Value) -> Result<(), Error> {
        let is_set = !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
        if key.starts_with(RESERVED_PREFIX) {
            self.forbid(&format!("an option that starts with `{RESERVED_PREFIX}`"))
        } else if is_set && REVEALING_OPTIONS.contains(&key) {
            let refusal = self.forbid(&format!("`{key}`"));
            refusal.map_err(|error| error.with_param(key))
        } else {
            Ok(())
        }
    }
}
