//! The contract's errors, as docs/contract.md lists them, and the errors of loading a plugin.

use serde_json::{Value, json};

use crate::Error;

/// Why a plugin, a set of them or the sandbox itself cannot be used. It is the whole message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(pub(crate) String);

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

    fn with_extra(mut self, extra: &Value) -> Self {
        self.extra = extra.to_string();
        self
    }

    /// A bad token, conversation or argument.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    pub(crate) fn invalid_option(name: &str, message: impl Into<String>) -> Self {
        Self::invalid(message).with_extra(&json!({ "param": name }))
    }

    pub(crate) fn too_long(message: String, prompt_tokens: usize, context_length: usize) -> Self {
        Self::new(400, "context_length_exceeded", message).with_extra(
            &json!({ "prompt_tokens": prompt_tokens, "context_length": context_length }),
        )
    }

    pub(crate) fn overloaded(message: impl Into<String>) -> Self {
        Self::new(503, "overloaded", message).with_extra(&json!({ "retry_after": 1 }))
    }

    pub(crate) fn plugin_failed(plugin: &str, cause: &str) -> Self {
        let message = format!("the plugin `{plugin}` failed: {cause}");
        Self::new(500, "plugin_failed", message).with_extra(&json!({ "plugin": plugin }))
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
