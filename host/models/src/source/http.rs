//! Requests to the hub, which block and have time limits. The token goes to the hub's own origin
//! and no other, so redirects are followed here.

use std::error::Error as _;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, LOCATION, RANGE};
use reqwest::{Client, Method, Response, Url, redirect};
use tokio::runtime::Runtime;

use super::hub::Hub;
use crate::error::{Problem, shortened};

const MAX_REDIRECTS: usize = 10;

/// On a redirect to a large file, the hub gives that file's hash and size in these.
pub(super) const LINKED_ETAG: &str = "x-linked-etag";
pub(super) const LINKED_SIZE: &str = "x-linked-size";

pub(super) struct Http<'a> {
    hub: &'a Hub,
    endpoint: Url,
    client: Client,
    runtime: Runtime,
}

impl<'a> Http<'a> {
    pub fn new(hub: &'a Hub) -> Result<Self, Problem> {
        let endpoint = Url::parse(&hub.endpoint).ok();
        let endpoint = endpoint.filter(|url| matches!(url.scheme(), "http" | "https"));
        let unusable = |cause| format!("cannot set up a connection: {cause}");
        let is_plain = |token: &String| token.bytes().all(|byte| byte.is_ascii_graphic());
        if !hub.token.iter().all(is_plain) {
            return Err("HF_TOKEN has characters that no token has; copy it again".into());
        }
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent(concat!("sconce/", env!("CARGO_PKG_VERSION")));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            hub,
            endpoint: endpoint.ok_or("HF_ENDPOINT is not an http or https URL")?,
            client: client
                .build()
                .map_err(|error| unusable(root_cause(&error)))?,
            runtime: runtime.map_err(|error| unusable(error.to_string()))?,
        })
    }

    /// Asks for a path of the hub, from byte `start` on. `patience` is for each redirect.
    pub fn send(
        &self,
        method: &Method,
        path: &str,
        start: u64,
        patience: Duration,
    ) -> Result<Response, Problem> {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.request(method.clone(), url.clone());
            request = request.header(ACCEPT_ENCODING, "identity");
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            if let Some(token) = self.hub.token.as_ref().filter(|_| self.is_hub(&url)) {
                request = request.bearer_auth(token);
            }
            let response = self.within(patience, async { request.send().await });
            let response = response.ok_or_else(|| unreachable(&url, &silence(patience)))?;
            let response = response.map_err(|error| unreachable(&url, &root_cause(&error)))?;
            let says_enough = method == Method::HEAD && header(&response, LINKED_SIZE).is_some();
            let location = header(&response, LOCATION.as_str());
            match location.filter(|_| response.status().is_redirection() && !says_enough) {
                Some(next) => url = url.join(next).map_err(|_| "a redirect names no URL")?,
                None => return Ok(response),
            }
        }
        Err(format!(
            "the hub redirected more than {MAX_REDIRECTS} times"
        ))
    }

    /// The next piece of a body, or `None` at its end.
    pub fn read(&self, response: &mut Response) -> Result<Option<Vec<u8>>, Problem> {
        let patience = self.hub.stall_timeout;
        match self.within(patience, response.chunk()) {
            Some(Ok(piece)) => Ok(piece.map(Vec::from)),
            Some(Err(error)) => Err(format!(
                "the answer from {} was cut off ({})",
                address(response.url()),
                root_cause(&error)
            )),
            None => Err(unreachable(response.url(), &silence(patience))),
        }
    }

    pub fn is_hub(&self, url: &Url) -> bool {
        url.origin() == self.endpoint.origin()
    }

    /// The hub's address, less any password in it.
    pub fn origin(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }

    fn within<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Option<T> {
        (self.runtime).block_on(async { tokio::time::timeout(patience, work).await.ok() })
    }
}

fn unreachable(url: &Url, cause: &str) -> Problem {
    let address = address(url);
    format!("cannot reach {address} ({cause}); check the network, or give a local folder or file")
}

/// The host and port, less any password.
fn address(url: &Url) -> &str {
    url.authority().rsplit('@').next().unwrap_or_default()
}

pub(super) fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn silence(patience: Duration) -> String {
    format!("no data for {patience:?}")
}

/// The error itself would repeat the URL, with any secret in it.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(
        || "the request failed".to_owned(),
        |cause| shortened(&cause.to_string()),
    )
}
