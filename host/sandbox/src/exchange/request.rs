//! A request, as a plugin may see it.

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};

use super::header_list;
use crate::plugin::below;

/// Where clients put a bare key. The host reads these, and no plugin sees them.
pub const KEY_HEADERS: [&str; 3] = ["x-api-key", "api-key", "x-goog-api-key"];

/// The other headers in which clients send secrets.
const CREDENTIALS: [&str; 3] = ["authorization", "cookie", "proxy-authorization"];

/// The parameters in which they do, where a protocol allows a key in the URL.
const CREDENTIAL_PARAMETERS: [&str; 4] = ["access_token", "api-key", "api_key", "key"];

/// What the client sent, less its credentials.
#[derive(Clone)]
pub struct Request {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
    /// The prefix of its route.
    pub(crate) mount: String,
}

impl Request {
    /// Takes the whole body, so that a slow sender never holds an instance.
    pub fn new(parts: Parts, body: Bytes) -> Self {
        let mut headers = parts.headers;
        for name in KEY_HEADERS.into_iter().chain(CREDENTIALS) {
            headers.remove(name);
        }
        Self {
            method: parts.method,
            uri: parts.uri,
            headers,
            body,
            mount: String::new(),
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

    /// Below the mount, unless it is being refused for lying elsewhere.
    pub(crate) fn path(&self) -> &str {
        below(&self.mount, self.uri.path()).unwrap_or(self.uri.path())
    }

    pub(crate) fn query(&self) -> String {
        let is_secret = |pair: &str| {
            let (name, _) = pair.split_once('=').unwrap_or_default();
            CREDENTIAL_PARAMETERS
                .iter()
                .any(|secret| name.eq_ignore_ascii_case(secret))
        };
        let pairs = self.uri.query().unwrap_or_default().split('&');
        pairs
            .filter(|pair| !is_secret(pair))
            .collect::<Vec<_>>()
            .join("&")
    }

    pub(crate) fn headers(&self) -> Vec<(String, String)> {
        header_list(&self.headers)
    }

    pub(crate) fn read(&mut self, most: usize) -> Vec<u8> {
        if most >= self.body.len() {
            // Taken, not split, so that the buffer is freed while the reply goes on.
            return std::mem::take(&mut self.body).into();
        }
        self.body.split_to(most).to_vec()
    }
}
