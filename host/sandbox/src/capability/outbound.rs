//! HTTP requests to granted origins.

use std::error::Error as _;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, Method, StatusCode};
use reqwest::{Client, Url};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::address::{PrivateAddress, Resolver};
use super::{denied, over_limit};
use crate::account::MAX_CONNECTIONS;
use crate::exchange::{header_list, header_map};
use crate::instance::Warden;
use crate::{Error, Scope};

/// The header that tells a stand-in where a request was meant to go.
pub const STAND_IN_URL: &str = "x-sconce-url";

/// The requests that one instance may send.
const MAX_REQUESTS: usize = 256;
const MAX_REDIRECTS: usize = 5;
const MAX_URL_BYTES: usize = 16 << 10;
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 8;

/// One client for public addresses and one for any, so that no connection passes from a grant to
/// a narrower one. Each is made on first use, since that reads the system's certificates.
#[derive(Default)]
pub(crate) struct Clients([OnceLock<Client>; 2]);

impl Clients {
    fn get(&self, allows_private: bool) -> Result<&Client, Error> {
        let cell = &self.0[usize::from(allows_private)];
        if let Some(client) = cell.get() {
            return Ok(client);
        }
        let client = Client::builder()
            // A proxy would resolve names itself, past the check.
            .no_proxy()
            .dns_resolver(Resolver { allows_private })
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS_PER_HOST)
            .user_agent(concat!("sconce/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(explain)?;
        Ok(cell.get_or_init(|| client))
    }
}

#[derive(Default, Deserialize)]
struct Options {
    timeout_ms: Option<f64>,
    follow_redirects: Option<bool>,
}

/// A request that is ready to send.
pub(crate) struct Outgoing {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    options: Options,
}

impl Outgoing {
    /// Checks what a plugin gave. A fault never quotes it, as it may hold a secret.
    pub(crate) fn new(
        method: &str,
        url: &str,
        headers: &[(String, String)],
        body: Vec<u8>,
        options: &str,
    ) -> Result<Self, Error> {
        let method = Method::from_bytes(method.to_ascii_uppercase().as_bytes()).ok();
        let method = method
            .filter(|method| ![Method::CONNECT, Method::TRACE].contains(method))
            .ok_or_else(|| Error::invalid("that method cannot be sent"))?;
        if url.len().max(options.len()) > MAX_URL_BYTES {
            let message = format!("a URL and its options may have {MAX_URL_BYTES} bytes each");
            return Err(over_limit(message));
        }
        let url = Url::parse(url).map_err(|error| Error::invalid(format!("bad URL: {error}")))?;
        let headers = header_map(headers).map_err(Error::invalid)?;
        if headers.contains_key(HOST) {
            return Err(denied("only the host may set the header `host`"));
        }
        let options = match options {
            "" => Options::default(),
            json => serde_json::from_str(json).map_err(|_| {
                Error::invalid("`timeout_ms` must be a number, and `follow_redirects` a boolean")
            })?,
        };
        Ok(Self {
            method,
            url,
            headers,
            body: body.into(),
            options,
        })
    }

    /// Waits for the reply's headers. `earlier` counts the instance's requests before this one.
    pub(crate) async fn send(self, warden: &Warden, earlier: usize) -> Result<Reply, Error> {
        let limits = &warden.scope.sandbox.limits;
        let max_bytes = limits.fetch_bytes;
        if earlier >= MAX_REQUESTS || self.body.len() > max_bytes {
            return Err(over_limit(format!(
                "an instance may send {MAX_REQUESTS} requests, of {max_bytes} bytes each"
            )));
        }
        let asked = self.options.timeout_ms;
        let asked = asked.and_then(|ms| Duration::try_from_secs_f64(ms / 1000.0).ok());
        let time = asked.unwrap_or(Duration::MAX).min(limits.fetch_time);
        let is_granted = |url: &_| warden.plugin.grants.may_be_private(url);
        self.send_checked(&warden.scope, time, max_bytes, is_granted)
            .await
    }

    /// `may_be_private` refuses a URL, or says if its host may have a private address. It is asked
    /// again at each redirect.
    pub(crate) async fn send_checked(
        mut self,
        scope: &Scope,
        time: Duration,
        max_bytes: usize,
        may_be_private: impl Fn(&Url) -> Result<bool, Error>,
    ) -> Result<Reply, Error> {
        let connections = scope.account().connections.clone();
        let place = connections.try_acquire_owned().map_err(|_| {
            Error::overloaded(format!(
                "this tenant's plugins have their limit of {MAX_CONNECTIONS} outbound requests \
                 open; try again shortly"
            ))
        })?;
        let deadline = Instant::now() + time;
        for _ in 0..=MAX_REDIRECTS {
            let allows_private = may_be_private(&self.url)?;
            let (client, method) = (
                scope.sandbox.clients.get(allows_private)?,
                self.method.clone(),
            );
            let request = match scope.sandbox.limits.outbound_stand_in {
                None => client.request(method, self.url.clone()),
                Some(address) => client
                    .request(method, format!("http://{address}/"))
                    .header(STAND_IN_URL, self.url.as_str()),
            };
            let request = request
                .headers(self.headers.clone())
                .body(self.body.clone())
                .timeout(deadline.saturating_duration_since(Instant::now()));
            let response = request.send().await.map_err(explain)?;
            if !self.follow(&response) {
                return Ok(Reply {
                    response,
                    unread: Bytes::new(),
                    received_bytes: 0,
                    max_bytes,
                    _place: place,
                });
            }
        }
        let message = format!("the request was redirected more than {MAX_REDIRECTS} times");
        Err(over_limit(message))
    }

    /// Becomes the request that a redirect asks for, if this is one to follow.
    fn follow(&mut self, response: &reqwest::Response) -> bool {
        let status = response.status();
        let location = response.headers().get(LOCATION);
        let Some(next) = location.and_then(|value| self.url.join(value.to_str().ok()?).ok()) else {
            return false;
        };
        let is_redirect = matches!(status.as_u16(), 301..=303 | 307 | 308);
        if !is_redirect || self.options.follow_redirects == Some(false) {
            return false;
        }
        if next.origin() != self.url.origin() {
            // Any other header may be a secret that was meant for the first origin alone.
            let kept = [ACCEPT, CONTENT_TYPE, USER_AGENT].into_iter();
            let kept = kept.filter_map(|name| Some((name.clone(), self.headers.remove(name)?)));
            self.headers = kept.collect();
        }
        let becomes_get = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.headers.remove(CONTENT_TYPE);
        }
        self.url = next;
        true
    }
}

/// What a `reply` handle holds. Dropping it closes the connection.
pub struct Reply {
    response: reqwest::Response,
    unread: Bytes,
    received_bytes: usize,
    max_bytes: usize,
    _place: OwnedSemaphorePermit,
}

impl Reply {
    pub(crate) fn status(&self) -> u16 {
        self.response.status().as_u16()
    }

    pub(crate) fn headers(&self) -> Vec<(String, String)> {
        header_list(self.response.headers())
    }

    pub(crate) async fn read(&mut self, most: usize) -> Result<Vec<u8>, Error> {
        while self.unread.is_empty() && self.received_bytes <= self.max_bytes {
            let Some(chunk) = self.response.chunk().await.map_err(explain)? else {
                break;
            };
            self.received_bytes += chunk.len();
            self.unread = chunk;
        }
        if self.received_bytes > self.max_bytes {
            let limit = self.max_bytes;
            return Err(over_limit(format!(
                "the reply is over the limit of {limit} bytes"
            )));
        }
        Ok(self.unread.split_to(most.min(self.unread.len())).into())
    }
}

fn explain(error: reqwest::Error) -> Error {
    if error.is_timeout() {
        return Error::new(
            504,
            "upstream_timeout",
            "an outbound request passed its time limit",
        );
    }
    // The URL may hold a secret, and this message may reach a client.
    let error = error.without_url();
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match root.unwrap_or(&error) {
        cause if cause.is::<PrivateAddress>() => denied(cause.to_string()),
        cause => Error::new(
            502,
            "upstream_failed",
            format!("an outbound request failed: {cause}"),
        ),
    }
}
