//! Stands in for every server that a plugin calls, so that no test reaches a network.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Response};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use sconce_sandbox::STAND_IN_URL;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::header_object;

/// An entry of a case's `http`.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Canned {
    url: String,
    when: Option<String>,
    status: Option<u16>,
    headers: Option<BTreeMap<String, String>>,
    json: Option<Value>,
    text: Option<String>,
}

impl Canned {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.json.is_none() || self.text.is_none(),
            "an answer in `http` has `json` or `text`, and not both"
        );
        ensure!(
            self.response().is_ok(),
            "an answer in `http` has a bad status or header"
        );
        Ok(())
    }

    fn response(&self) -> axum::http::Result<Response<Body>> {
        let mut response = Response::builder().status(self.status.unwrap_or(200));
        for (name, value) in self.headers.iter().flatten() {
            response = response.header(name, value);
        }
        let has_type = (response.headers_ref()).is_some_and(|all| all.contains_key("content-type"));
        if self.json.is_some() && !has_type {
            response = response.header("content-type", "application/json");
        }
        let json = self.json.as_ref().map(Value::to_string);
        response.body(json.or(self.text.clone()).unwrap_or_default().into())
    }
}

/// What the plugin has sent.
#[derive(Default)]
pub struct Sent {
    /// As `expect` sees them.
    pub requests: Vec<Value>,
    /// The method and URL of the first that had no answer.
    pub unanswered: Option<String>,
}

#[derive(Clone, Default)]
pub struct Outside(Arc<Mutex<(Vec<Canned>, Sent)>>);

impl Outside {
    /// Listens on loopback for as long as the runtime lives.
    pub async fn listen(&self) -> std::io::Result<SocketAddr> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let routes = axum::Router::new().fallback(answer);
        let routes = routes.layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, routes.with_state(self.clone())).into_future());
        Ok(address)
    }

    pub fn answer_with(&self, canned: &[Canned]) {
        self.0.lock().0 = canned.to_vec();
    }

    /// Since the last call.
    pub fn take_sent(&self) -> Sent {
        std::mem::take(&mut self.0.lock().1)
    }
}

async fn answer(
    State(outside): State<Outside>,
    method: Method,
    mut headers: HeaderMap,
    body: Bytes,
) -> Response<Body> {
    headers.remove("host");
    let url = headers.remove(STAND_IN_URL);
    let url = (url.as_ref().and_then(|url| url.to_str().ok())).unwrap_or_default();
    let text = String::from_utf8_lossy(&body);
    let (canned, sent) = &mut *outside.0.lock();
    sent.requests.push(json!({
        "method": method.as_str(),
        "url": url,
        "headers": header_object(&headers),
        "json": text.parse::<Value>().ok(),
        "text": text,
    }));
    let fits = |one: &&Canned| {
        let when = one.when.as_deref().unwrap_or_default();
        url.starts_with(&one.url) && (url.contains(when) || text.contains(when))
    };
    let response = canned.iter().find(fits).and_then(|one| one.response().ok());
    response.unwrap_or_else(|| {
        (sent.unanswered).get_or_insert_with(|| format!("{method} {url}"));
        axum::http::StatusCode::BAD_GATEWAY.into_response()
    })
}
