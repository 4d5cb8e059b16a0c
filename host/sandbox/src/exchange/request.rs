//! A request, as a plugin may see it.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};

/// The headers in which clients send secrets.
const CREDENTIALS: [&str; 6] = [
    "api-key",
    "authorization",
    "cookie",
    "proxy-authorization",
    "x-api-key",
    "x-goog-api-key",
];

/// What the client sent, less its credentials.
#[derive(Clone)]
pub struct Request {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
}

impl Request {
    /// Takes the whole body, so that a slow sender never holds an instance.
    pub fn new(parts: Parts, body: Bytes) -> Self {
        let mut headers = parts.headers;
        for name in CREDENTIALS {
            headers.remove(name);
        }
        Self {
            method: parts.method,
            uri: parts.uri,
            headers,
            body,
        }
    }

    /// Moves the body into a copy of the request.
    pub(super) fn split_off_body(&mut self) -> Self {
        let body = std::mem::take(&mut self.body);
        Self {
            body,
            ..self.clone()
        }
    }

    pub(crate) fn method(&self) -> &str {
        self.method.as_str()
    }

    pub(crate) fn path(&self) -> &str {
        self.uri.path()
    }

    pub(crate) fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    pub(crate) fn headers(&self) -> Vec<(String, String)> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let headers = self.headers.iter();
        headers
            .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
            .collect()
    }

    pub(crate) fn read(&mut self, most: usize) -> Vec<u8> {
        if most >= self.body.len() {
            // Taken, not split, so that the buffer is freed while the reply goes on.
            return std::mem::take(&mut self.body).into();
        }
        self.body.split_to(most).to_vec()
    }
}
