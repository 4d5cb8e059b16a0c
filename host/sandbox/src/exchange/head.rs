//! A response's status and headers.

use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;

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

/// What a tenant's own plugin may set. Many others, such as cookies and CORS, act on the whole
/// origin, which it shares with the operator and the other tenants.
const TENANT_HEADERS: [&str; 12] = [
    "allow",
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-range",
    "content-type",
    "etag",
    "last-modified",
    "location",
    "retry-after",
    "vary",
];

/// Parts of the `x-` headers with which a proxy is told to serve something else.
const PROXY_COMMANDS: [&str; 4] = ["x-accel-", "reproxy", "send-file", "sendfile"];

/// A status and headers that are safe to send. The default is a bare 200.
#[derive(Default)]
pub(crate) struct Head {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
}

impl Head {
    /// Checks what a plugin gave. A fault never quotes it, as it may hold a user's text.
    pub(crate) fn new(
        status: u16,
        given: &[(String, String)],
        is_own: bool,
    ) -> Result<Self, String> {
        let status = StatusCode::from_u16(status)
            .ok()
            .filter(|_| (200..600).contains(&status))
            .ok_or_else(|| format!("a status must be from 200 to 599, not {status}"))?;
        let headers = header_map(given)?;
        if is_own && !headers.keys().all(|name| tenant_may_set(name.as_str())) {
            return Err(format!(
                "a tenant's plugin may set only the headers {}, and most that start with `x-`",
                TENANT_HEADERS.join(", ")
            ));
        }
        Ok(Self { status, headers })
    }

    /// The host's own wording of an error, for when no plugin can give one.
    pub(super) fn for_error(error: &Error) -> (Self, Vec<u8>) {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(seconds) = error.retry_after() {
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

/// Checks the headers that a plugin gave, for a response or for an outbound request.
pub(crate) fn header_map(given: &[(String, String)]) -> Result<HeaderMap, String> {
    let bytes: usize = given
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    if given.len() > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
        return Err(format!(
            "there may be {MAX_HEADERS} headers, of {MAX_HEADER_BYTES} bytes in all"
        ));
    }
    let mut headers = HeaderMap::with_capacity(given.len());
    for (name, value) in given {
        let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
        if HOST_HEADERS.contains(&name.as_str()) {
            return Err(format!("only the host may set the header `{name}`"));
        }
        let value =
            HeaderValue::try_from(value).map_err(|_| "a header's value has a control character")?;
        headers.append(name, value);
    }
    Ok(headers)
}

/// Headers as a plugin reads them.
pub(crate) fn header_list(headers: &HeaderMap) -> Vec<(String, String)> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let headers = headers.iter();
    headers
        .map(|(name, value)| (name.to_string(), text(value.as_bytes())))
        .collect()
}

fn tenant_may_set(name: &str) -> bool {
    let commands_proxy = PROXY_COMMANDS.iter().any(|part| name.contains(part));
    TENANT_HEADERS.contains(&name)
        || name == "x-accel-buffering"
        || (name.starts_with("x-") && !commands_proxy)
}

/// Gives a tenant's page no scripts and an origin of its own, so that it cannot act as the server.
pub(super) fn confine(headers: &mut HeaderMap) {
    headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}
