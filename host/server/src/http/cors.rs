//! The other origins whose web pages may call the server.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::uri::Uri;
use axum::http::{HeaderName, header};
use axum::middleware::Next;
use axum::response::Response;
use tower::Service;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, Cors};

use super::{Area, REQUEST_ID, Terms};

/// How long a browser may remember a preflight.
const PREFLIGHT_TIME: Duration = Duration::from_secs(600);

/// What a page may read of a response, beyond the few headers that it always may.
const EXPOSED: [HeaderName; 3] = [REQUEST_ID, header::RETRY_AFTER, header::WWW_AUTHENTICATE];

const ANY: &str = "*";

/// The values of `--cors-origin`, or a mount's own.
#[derive(Clone)]
pub struct CorsOrigins {
    origins: Arc<[String]>,
    credentials: bool,
}

impl CorsOrigins {
    /// Each has been through [`CorsOrigins::parse`].
    pub fn new(origins: &[String]) -> Self {
        Self {
            origins: origins.into(),
            credentials: false,
        }
    }

    /// Sets whether their pages may send cookies. Neither the host nor a plugin reads any.
    pub fn with_credentials(self, credentials: bool) -> Self {
        Self {
            credentials,
            ..self
        }
    }

    /// An origin as a person writes it, in the form that a browser sends.
    pub fn parse(text: &str) -> Result<String, &'static str> {
        const EXPECTED: &str =
            "expected `*`, or a scheme and a host with no path, such as https://app.example.com";
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        if text == ANY {
            return Ok(text);
        }
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or(EXPECTED)?;
        if text != format!("{scheme}://{authority}") || text.contains(['*', '@']) {
            return Err(EXPECTED);
        }
        Ok(match (scheme, authority.port_u16()) {
            ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{}", authority.host()),
            _ => text,
        })
    }

    /// Whether `*` was given.
    pub fn allows_any(&self) -> bool {
        self.origins.iter().any(|allowed| allowed == ANY)
    }

    /// Whether a page of this origin may call this area.
    pub(super) fn allows(&self, origin: &str, area: Area) -> bool {
        let matches = |allowed: &String| allowed == ANY || allowed.eq_ignore_ascii_case(origin);
        !matches!(area, Area::Admin | Area::Metrics) && self.origins.iter().any(matches)
    }
}

/// Answers preflights and marks responses, if the request's terms allow any origin.
pub async fn apply(request: Request, next: Next) -> Response {
    let cors = Terms::of(request.extensions()).cors.clone();
    if cors.origins.is_empty() {
        return next.run(request).await;
    }
    let (credentials, area) = (cors.credentials, Area::of(request.extensions()));
    let allowed = AllowOrigin::predicate(move |origin, _| {
        let origin = origin.to_str();
        origin.is_ok_and(|origin| cors.allows(origin, area))
    });
    let mut service = Cors::new(next)
        .allow_origin(allowed)
        .allow_credentials(credentials)
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(EXPOSED)
        .max_age(PREFLIGHT_TIME);
    let Ok(response) = service.call(request).await;
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_taken_as_people_write_it() {
        for (written, sent) in [
            ("HTTPS://App.test:443/", "https://app.test"),
            ("http://localhost:5173", "http://localhost:5173"),
            ("http://[::1]:80", "http://[::1]"),
            ("chrome-extension://abc", "chrome-extension://abc"),
        ] {
            assert_eq!(CorsOrigins::parse(written).as_deref(), Ok(sent));
        }
        for wrong in ["app.test", "https://a.test/x", "https://*.test", "null", ""] {
            assert!(CorsOrigins::parse(wrong).is_err(), "{wrong}");
        }
    }
}
