//! Whole bodies, in and out.

use percent_encoding::percent_decode_str;

use crate::{Error, Object, Request, Response, Result, Route, Value, json};

/// The most that one `read` asks for.
const READ_BYTES: u32 = 1 << 20;

/// A longer body goes in pieces, well within the host's limit on one call.
const WRITE_BYTES: usize = 16 << 20;

impl Request {
    /// The method and path, for matching against the manifest's routes.
    pub fn route(&self) -> Route {
        Route::new(self.method(), self.path())
    }

    /// The header of this name, which must be in lower case. Repeats are joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        let named = self.headers().into_iter().filter(|(key, _)| key == name);
        (named.map(|(_, value)| value)).reduce(|all, value| all + ", " + &value)
    }

    /// The query's parameters, decoded, for [`Fields`](crate::Fields) to read. Each is a string,
    /// and the last of a name wins.
    pub fn parameters(&self) -> Object {
        let decode = |text: &str| {
            let spaced = text.replace('+', " ");
            percent_decode_str(&spaced).decode_utf8_lossy().into_owned()
        };
        let query = self.query();
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs
            .map(|(name, value)| (decode(name), decode(value).into()))
            .collect()
    }

    /// The rest of the body. The host has already refused one that is over its size limit.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            match self.read(READ_BYTES)? {
                more if more.is_empty() => return Ok(body),
                more => body.extend(more),
            }
        }
    }

    /// The body as a JSON object, whatever its content type says, since curl's default is a form.
    pub fn json(&self) -> Result<Object> {
        json::from_client(&self.bytes()?, "the request body")
    }
}

impl Response {
    /// Sends a whole JSON response.
    pub fn send_json(&self, status: u16, body: &Value) -> Result<()> {
        self.send_json_text(status, &body.to_string())
    }

    /// Sends a whole JSON response that is already written out.
    pub fn send_json_text(&self, status: u16, body: &str) -> Result<()> {
        self.send_with(status, Vec::new(), body)
    }

    /// Sends `body` with the error's status, and with `Retry-After` if the error says when.
    pub fn send_error(&self, error: &Error, body: &Value) -> Result<()> {
        self.send_with(error.status, error.headers(), &body.to_string())
    }

    /// Answers with a stream that `produce` writes, such as lines of JSON.
    ///
    /// A failure before the first byte is returned, so that it gets a real status. A later one ends
    /// the stream with what `failure` makes of it, and so does the host if it stops this plugin.
    pub fn stream(
        &self,
        content_type: &str,
        failure: impl Fn(&Error) -> String,
        produce: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.stream_with(content_type, Vec::new(), failure, produce)
    }

    /// As [`Response::stream`], with further headers.
    pub fn stream_with(
        &self,
        content_type: &str,
        mut headers: Vec<(String, String)>,
        failure: impl Fn(&Error) -> String,
        produce: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        add_if_absent(&mut headers, "content-type", content_type);
        add_if_absent(&mut headers, "cache-control", "no-cache");
        self.start(200, &headers)?;
        self.on_abort(failure(&Error::stopped()).as_bytes());

        let Err(error) = produce() else { return Ok(()) };
        // Only the host knows whether a keep-alive has gone out, and `start` is how to ask.
        if self.start(error.status, &[]).is_ok() {
            return Err(error);
        }
        self.finish(failure(&error).as_bytes())
    }

    /// As [`Response::send_json_text`], with further headers.
    pub fn send_with(
        &self,
        status: u16,
        mut headers: Vec<(String, String)>,
        body: &str,
    ) -> Result<()> {
        add_if_absent(&mut headers, "content-type", "application/json");
        self.start(status, &headers)?;
        let mut pieces = body.as_bytes().chunks(WRITE_BYTES);
        let last = pieces.next_back().unwrap_or_default();
        pieces.try_for_each(|piece| self.write(piece))?;
        self.finish(last)
    }
}

fn add_if_absent(headers: &mut Vec<(String, String)>, name: &str, value: &str) {
    if !(headers.iter()).any(|(given, _)| given.eq_ignore_ascii_case(name)) {
        headers.push((name.to_owned(), value.to_owned()));
    }
}
