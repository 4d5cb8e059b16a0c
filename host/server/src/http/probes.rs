//! What a load balancer asks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::App;

/// The process is up.
pub async fn health() -> Json<Value> {
    Json(json!({ "status": "ok" }))
}

/// Every engine is able to work, the server is not about to stop, and this is its load.
pub async fn ready(State(app): State<Arc<App>>) -> (StatusCode, Json<Value>) {
    let draining = app.is_draining.load(Relaxed);
    let mut all_ready = !draining;
    let mut models = Vec::new();
    for model in app.live.models().iter() {
        let ready = model.engine().is_ready();
        all_ready &= ready;
        models
            .push(json!({ "name": model.name(), "ready": ready, "stats": model.engine().stats() }));
    }
    let status = if all_ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    (
        status,
        Json(json!({ "ready": all_ready, "draining": draining, "models": models })),
    )
}
