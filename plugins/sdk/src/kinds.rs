//! One trait for each kind of plugin.

use crate::{
    Conversation, Delta, Error, Logits, Model, Plan, Request, Response, Result, Segment, Turn,
};

/// Serves HTTP routes. Export it with [`export_api!`](crate::export_api).
pub trait Api {
    /// Serves a request to one of the manifest's routes. An error goes to [`Api::fail`].
    fn handle(request: &Request, response: &Response) -> Result<()>;

    /// Words a failure from before the first byte, whether it is this plugin's or the host's.
    fn fail(_request: &Request, error: &Error, response: &Response) -> Result<()> {
        response.send_error(error, &error.to_json())
    }
}

/// Turns a conversation into a prompt. Export it with [`export_template!`](crate::export_template).
pub trait Template {
    /// Writes the whole prompt, or returns `None` to leave this model to the next template.
    fn render(model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>>;
}

/// Decides how tokens are drawn. Export it with [`export_sampler!`](crate::export_sampler).
pub trait Sampler: Sized + 'static {
    /// Adds stages to the plan. Returns a value only if it has work to do at each token.
    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<Self>>;

    /// Changes the logits before a token is drawn. Returns false when it need not be called again.
    fn adjust(&mut self, _turn: &Turn, _logits: &Logits) -> Result<bool> {
        Ok(false)
    }
}

/// Reshapes a reply as it comes. Export it with [`export_formatter!`](crate::export_formatter).
pub trait Formatter: Sized + 'static {
    /// Returns `None` when this turn does not concern the formatter.
    fn begin(turn: &Turn) -> Result<Option<Self>>;

    /// Takes the next deltas, and returns those that are settled.
    fn push(&mut self, turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>>;

    /// Returns whatever was held back. It is the last call.
    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        Ok(Vec::new())
    }
}

/// Does the [jobs](crate::jobs) that a plugin of any kind submits. Export it with
/// [`export_worker!`](crate::export_worker), beside the plugin's own export.
pub trait Worker {
    /// Returns a job's result. It runs again after a crash, so it must be safe to repeat.
    fn run(id: &str, input: Vec<u8>) -> Result<Vec<u8>>;
}
