//! A response's status and headers.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::Error;

const MAX_HEADERS: usize = 64;
const MAX_HEADER_BYTES: usize = 16 << 10;

/// These frame the message or govern the connection. With them a plugin could make its body pass
/// for the response to another request.
const HOST_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A status and headers that are safe to send. The default is a bare 200.
#[derive(Default)]
pub(crate) struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
}

impl Head {
    /// Checks what a plugin gave. A fault never quotes it, as it may hold a user's text.
    pub(crate) fn new(status: u16, given: &[(String, String)]) -> Result<Self, String> {
        let status = StatusCode::from_u16(status)
            .ok()
            .filter(|_| (200..600).contains(&status))
            .ok_or_else(|| format!("a status must be from 200 to 599, not {status}"))?;
        let bytes: usize = given
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        if given.len() > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
            return Err(format!(
                "a response may have {MAX_HEADERS} headers, of {MAX_HEADER_BYTES} bytes in all"
            ));
        }
        let mut headers = HeaderMap::with_capacity(given.len());
        for (name, value) in given {
            let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
            if HOST_HEADERS.contains(&name.as_str()) {
                return Err(format!("only the host may set the header `{name}`"));
            }
            let value = HeaderValue::try_from(value)
                .map_err(|_| "a header's value has a control character")?;
            headers.append(name, value);
        }
        Ok(Self { status, headers })
    }

    /// The host's own wording of an error, for when no plugin can give one.
    pub(super) fn for_error(error: &Error) -> (Self, Vec<u8>) {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let extra: Value = serde_json::from_str(&error.extra).unwrap_or_default();
        if let Some(seconds) = extra["retry_after"].as_u64() {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        let status = StatusCode::from_u16(error.status);
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = json!({ "error": { "code": error.code, "message": error.message } });
        (Self { status, headers }, body.to_string().into_bytes())
    }

    pub(super) fn with_body<B>(self, body: B) -> http::Response<B> {
        let mut response = http::Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        response
    }
}
