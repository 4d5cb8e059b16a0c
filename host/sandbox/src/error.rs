//! The contract's errors, as docs/contract.md lists them, and the errors of loading a plugin.

use serde_json::{Value, json};

use crate::{Error, Guard};

/// Why a plugin, a set of them or the sandbox itself cannot be used. It is the whole message.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct LoadError {
    message: String,
    guard: Option<Guard>,
}

impl LoadError {
    pub(crate) fn new(message: String) -> Self {
        let guard = None;
        Self { message, guard }
    }

    pub(crate) fn stopped_by(self, guard: Option<Guard>) -> Self {
        Self { guard, ..self }
    }

    /// The guard that stopped the plugin's compile or its trial run, if one did.
    pub fn guard(&self) -> Option<Guard> {
        self.guard
    }
}

impl Error {
    /// An error with nothing in `extra`.
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.into(),
            extra: "{}".to_owned(),
        }
    }

    /// Replaces `extra`.
    #[must_use]
    pub fn with_extra(mut self, extra: &Value) -> Self {
        self.extra = extra.to_string();
        self
    }

    /// Makes `extra` say when to try again.
    #[must_use]
    pub fn with_retry_after(self, seconds: u64) -> Self {
        self.with_extra(&json!({ "retry_after": seconds }))
    }

    pub(crate) fn with_param(self, name: &str) -> Self {
        self.with_extra(&json!({ "param": name }))
    }

    /// The seconds to wait, if `extra` has them.
    pub fn retry_after(&self) -> Option<u64> {
        serde_json::from_str::<Value>(&self.extra).ok()?["retry_after"].as_u64()
    }

    /// The guard that `extra` names.
    pub fn guard(&self) -> Option<Guard> {
        let extra: Value = serde_json::from_str(&self.extra).ok()?;
        let named = |guard: &Guard| extra["guard"] == guard.name();
        Guard::ALL.into_iter().find(named)
    }

    /// A bad token, conversation or argument.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    pub(crate) fn invalid_option(name: &str, message: impl Into<String>) -> Self {
        Self::invalid(message).with_param(name)
    }

    pub(crate) fn too_long(message: String, prompt_tokens: usize, context_length: usize) -> Self {
        Self::new(400, "context_length_exceeded", message).with_extra(
            &json!({ "prompt_tokens": prompt_tokens, "context_length": context_length }),
        )
    }

    /// The server has no room now, and may have in a second.
    pub fn overloaded(message: impl Into<String>) -> Self {
        Self::new(503, "overloaded", message).with_retry_after(1)
    }

    pub(crate) fn plugin_failed(plugin: &str, guard: Guard, cause: &str) -> Self {
        let message = format!("the plugin `{plugin}` failed: {cause}");
        Self::new(500, "plugin_failed", message)
            .with_extra(&json!({ "plugin": plugin, "guard": guard.name() }))
    }

    /// One of the host's own tasks ended without an answer.
    pub(crate) fn interrupted() -> Self {
        let message = "the server stopped working on this request; its log has the cause";
        Self::new(500, "model_failed", message)
    }
}

impl From<sconce_engine::Error> for Error {
    fn from(error: sconce_engine::Error) -> Self {
        use sconce_engine::Error as Engine;
        let message = error.to_string();
        match error {
            Engine::Invalid(_) => Self::invalid(message),
            Engine::ContextLength {
                prompt_tokens,
                context_length,
            } => Self::too_long(message, prompt_tokens, context_length),
            Engine::QueueFull { .. } => Self::overloaded(message),
            _ => Self::new(500, "model_failed", message),
        }
    }
}
