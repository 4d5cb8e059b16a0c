//! Server-sent events.

use crate::{Error, Response, Result};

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
    /// Answers with a stream whose events `produce` writes to `response`.
    ///
    /// A failure before the first byte is returned, so that it gets a real status. A later one ends
    /// the stream with the `failure` event, and so does the host if it has to stop this plugin.
    pub fn send(&self, response: &Response, produce: impl FnOnce() -> Result<()>) -> Result<()> {
        let headers = [
            ("content-type", "text/event-stream; charset=utf-8"),
            ("cache-control", "no-cache"),
            // nginx would hold the events back.
            ("x-accel-buffering", "no"),
        ];
        response.start(
            200,
            &headers.map(|(name, value)| (name.to_owned(), value.to_owned())),
        )?;
        response.keep_alive(b": keep-alive\n\n", self.keep_alive_ms);
        let stopped = Error::internal("the server had to stop this reply; its log has the cause");
        response.on_abort((self.failure)(&stopped).as_bytes());

        let Err(error) = produce() else { return Ok(()) };
        // Only the host knows whether a keep-alive has gone out, and `start` is how to ask.
        if response.start(error.status, &[]).is_ok() {
            return Err(error);
        }
        response.finish((self.failure)(&error).as_bytes())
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
