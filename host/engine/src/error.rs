//! Why the engine refused or failed a request.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Its text is the whole message for a person.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    /// The request, a stage or an argument is at fault.
    #[error("{0}")]
    Invalid(String),

    /// The prompt leaves no room for a reply.
    #[error(
        "the prompt has {prompt_tokens} tokens, and the context holds {context_length} for \
         prompt and reply together: shorten the prompt"
    )]
    ContextLength {
        /// The length of the prompt.
        prompt_tokens: usize,
        /// The most tokens in a sequence.
        context_length: usize,
    },

    /// Too many requests are waiting.
    #[error("the queue is full, with {limit} requests waiting: try again shortly")]
    QueueFull {
        /// The length of the queue.
        limit: usize,
    },

    /// The model could not compute this request.
    #[error("the model failed: {0}")]
    Model(String),

    /// The engine cannot start with these settings.
    #[error("{0}")]
    Config(String),

    /// The engine is gone.
    #[error("the engine has stopped")]
    Stopped,
}

impl Error {
    /// A failure to compute. CUDA and cuBLAS name a lack of memory by a code, and no fix.
    pub(crate) fn model(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        if cause.contains("OUT_OF_MEMORY") || cause.contains("ALLOC_FAILED") {
            return Self::Model(format!(
                "the GPU ran out of memory: try again, or serve with less KV memory or smaller \
                 batches ({cause})"
            ));
        }
        Self::Model(cause)
    }
}

/// Runs a model's code, whose panic must not end the engine.
pub(crate) fn guarded<T>(run: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(run))
        .unwrap_or_else(|_| Err(Error::model("it panicked, and the server's log says where")))
}

pub(crate) fn check_tokens<'a>(
    tokens: impl IntoIterator<Item = &'a u32>,
    vocab_size: usize,
) -> Result<(), Error> {
    match tokens
        .into_iter()
        .find(|&&token| token as usize >= vocab_size)
    {
        Some(token) => Err(Error::Invalid(format!(
            "expected token ids below {vocab_size}, found {token}"
        ))),
        None => Ok(()),
    }
}
