//! Server-sent events.

use crate::{Error, Response, Result};

/// The content type of a stream of events.
pub const CONTENT_TYPE: &str = "text/event-stream; charset=utf-8";

/// A comment, which clients skip.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

/// How a stream stays alive and how it fails.
#[derive(Clone, Copy, Debug)]
pub struct EventStream {
    /// A comment is sent after this long a silence, so that proxies keep the line open. 0 is never.
    pub keep_alive_ms: u32,
    /// The whole event that reports a failure after the first byte.
    pub failure: fn(&Error) -> String,
}

impl Default for EventStream {
    fn default() -> Self {
        Self {
            keep_alive_ms: 15_000,
            failure: |error| named("error", &error.to_json().to_string()),
        }
    }
}

impl EventStream {
    /// Answers with a stream whose events `produce` writes, as [`Response::stream`] does.
    pub fn send(&self, response: &Response, produce: impl FnOnce() -> Result<()>) -> Result<()> {
        response.stream(CONTENT_TYPE, self.failure, || {
            response.keep_alive(KEEP_ALIVE, self.keep_alive_ms);
            produce()
        })
    }
}

/// An event with no name. Each line of `text` gets its own field, so no text can end the event.
pub fn data(text: &str) -> String {
    let lines = text
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\n', "\ndata: ");
    format!("data: {lines}\n\n")
}

/// An event with a name.
pub fn named(name: &str, text: &str) -> String {
    format!("event: {}\n{}", name.replace(['\r', '\n'], " "), data(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_forge_an_event() {
        assert_eq!(
            data("a\n\nevent: b\r\nc\rd"),
            "data: a\ndata: \ndata: event: b\ndata: c\ndata: d\n\n"
        );
        assert_eq!(named("a\nb", "{}"), "event: a b\ndata: {}\n\n");
    }
}
