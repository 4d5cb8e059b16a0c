//! What a handler can ask for. Each fails with an [`ApiError`].

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ApiError;
use crate::http::{App, Unread};
use crate::tenants::{Identity, Tenant};

const MAX_JSON_BYTES: usize = 1 << 20;

/// How much of a parser's message is repeated, since it may quote the input.
const MAX_FAULT_CHARS: usize = 500;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Who sent the request.
#[derive(Clone)]
pub enum Caller {
    /// The holder of the admin token, under `/admin/`.
    Admin,
    /// A tenant, under `/tenant/`.
    Tenant(Arc<Tenant>),
}

impl Caller {
    pub(super) fn of(identity: Option<&Identity>) -> Self {
        identity.map_or(Self::Admin, |identity| {
            Self::Tenant(identity.tenant.clone())
        })
    }

    /// `None` for the operator.
    pub fn tenant(&self) -> Option<&Arc<Tenant>> {
        match self {
            Self::Admin => None,
            Self::Tenant(tenant) => Some(tenant),
        }
    }
}

/// The detail of this request's entry in the audit log.
#[derive(Clone, Default)]
pub struct Note(Arc<Mutex<Option<Value>>>);

impl Note {
    /// `detail` is an object, with nothing in it that may be a secret.
    pub fn set(&self, detail: Value) {
        *self.0.lock() = Some(detail);
    }

    pub(super) fn take(&self) -> Value {
        self.0.lock().take().unwrap_or_else(|| json!({}))
    }
}

/// The request's body, not yet read.
#[derive(Clone)]
pub struct Incoming {
    app: Arc<App>,
    /// `None` for the operator.
    sender: Option<Identity>,
    body: Arc<Mutex<Option<Unread>>>,
}

impl Incoming {
    pub(super) fn new(app: Arc<App>, sender: Option<Identity>, body: Unread) -> Self {
        let body = Arc::new(Mutex::new(Some(body)));
        Self { app, sender, body }
    }

    /// Reads it whole, within the limits on slow senders and on memory.
    pub async fn read(self, max_bytes: usize) -> Result<Bytes, ApiError> {
        let body = self.body.lock().take().ok_or_else(ApiError::interrupted)?;
        let bodies = &self.app.access.bodies;
        Ok(bodies.read(body, self.sender.as_ref(), max_bytes).await?)
    }
}

/// Those three are left on the request by the guard.
macro_rules! from_extensions {
    ($($kind:ty),*) => {$(
        impl<S: Sync> FromRequestParts<S> for $kind {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
                parts.extensions.get().cloned().ok_or_else(ApiError::interrupted)
            }
        }
    )*};
}
from_extensions!(Caller, Note, Incoming);

/// The variable parts of the path.
pub struct PathParams<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(params)) => Ok(Self(params)),
            Err(fault) => Err(malformed("path", &fault.body_text())),
        }
    }
}

/// The query.
pub struct QueryParams<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(params)) => Ok(Self(params)),
            Err(fault) => Err(malformed("query", &fault.body_text())),
        }
    }
}

/// A body of JSON, whatever its content type says. An empty one is `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let incoming = Incoming::from_request_parts(&mut request.into_parts().0, state).await?;
        let bytes = incoming.read(MAX_JSON_BYTES).await?;
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let text = if text.trim_ascii().is_empty() {
            b"{}"
        } else {
            text
        };
        // As a value first, which bounds the nesting of fields that `T` would skip.
        let value = serde_json::from_slice::<Value>(text);
        let value = value.map_err(|fault| malformed("JSON", &fault.to_string()))?;
        let parsed = serde_path_to_error::deserialize(value);
        parsed
            .map(Self)
            .map_err(|fault| malformed("JSON", &fault.to_string()))
    }
}

fn malformed(part: &str, fault: &str) -> ApiError {
    let fault: String = fault.chars().take(MAX_FAULT_CHARS).collect();
    ApiError::invalid(format!(
        "the request's {part} is not what this route takes: {fault}; /admin/openapi.json describes it"
    ))
}
