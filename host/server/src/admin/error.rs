//! The one shape of the host's own errors.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

const STALE: &str = "changed_meanwhile";

/// Why a request was refused, or failed.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ApiError {
    /// The response's status.
    #[serde(skip)]
    pub status: u16,
    /// For programs, such as `not_found`.
    pub code: String,
    /// For people: the cause, and what to do.
    pub message: String,
    /// The seconds for a `Retry-After`.
    #[serde(skip)]
    retry_after: Option<u64>,
}

/// The body of every response that is not a success.
#[derive(Serialize, ToSchema)]
pub struct ErrorBody {
    error: ApiError,
}

impl ApiError {
    /// An error of any kind.
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.into(),
            retry_after: None,
        }
    }

    /// The request is malformed, or asks for what makes no sense.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    /// The caller is known, and may not do this.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(403, "forbidden", message)
    }

    /// What the request names does not exist.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(404, "not_found", message)
    }

    /// The request is sound, but something that exists is in its way.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(409, "conflict", message)
    }

    /// Whether another replica's change came first, so that this one should be made again.
    pub fn is_stale(&self) -> bool {
        self.code == STALE
    }

    /// One of the host's own tasks ended without an answer.
    pub fn interrupted() -> Self {
        let message = "the server stopped working on this request; its log has the cause";
        Self::new(500, "internal_error", message)
    }
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl From<sconce_store::Error> for ApiError {
    fn from(error: sconce_store::Error) -> Self {
        let message = error.to_string();
        match error {
            sconce_store::Error::Full(_) => Self::new(507, "storage_full", message),
            sconce_store::Error::Duplicate | sconce_store::Error::Gone => Self::conflict(message),
            sconce_store::Error::Stale => Self::new(409, STALE, message),
            sconce_store::Error::Unreachable(_) => Self {
                retry_after: Some(5),
                ..Self::new(503, "store_unreachable", message)
            },
            _ => Self::new(500, "store_failed", message),
        }
    }
}

impl From<sconce_sandbox::Error> for ApiError {
    fn from(error: sconce_sandbox::Error) -> Self {
        Self {
            retry_after: error.retry_after(),
            ..Self::new(error.status, &error.code, error.message)
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let retry_after = self
            .retry_after
            .map(|seconds| [(header::RETRY_AFTER, seconds)]);
        let body = Json(ErrorBody {
            error: self.clone(),
        });
        let mut response = (status, retry_after, body).into_response();
        // For the audit log.
        response.extensions_mut().insert(self);
        response
    }
}
