//! The route that reads a plugin's file, so that it can be reviewed before it is added.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use sconce_sandbox::{Manifest, PluginFile};
use serde::Serialize;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, Incoming, Routes};
use crate::http::App;
use crate::live::bad_plugin;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_manifest))
}

/// What a file would be if it were added.
#[derive(Serialize, ToSchema)]
struct FileReport {
    /// As the server understands it, with every default filled in.
    #[schema(value_type = Object)]
    manifest: Manifest,
    /// The SHA-256 of the file.
    digest: String,
}

/// Reads the manifest of a plugin's file. Nothing is compiled, run or kept.
#[utoipa::path(post, path = "/admin/manifest", tag = "plugins",
    request_body(description = "The `.wasm` file", content(("application/octet-stream"))),
    responses((status = 200, description = "Its manifest", body = FileReport)))]
async fn read_manifest(
    State(app): State<Arc<App>>,
    body: Incoming,
) -> Result<Json<FileReport>, ApiError> {
    let bytes = Vec::from(body.read(app.sandbox.limits().module_bytes).await?);
    let reading = tokio::task::spawn_blocking(move || {
        let digest = crate::registry::hex(&Sha256::digest(&bytes));
        let file = PluginFile::new(bytes.into(), "the file".to_owned(), app.sandbox.limits());
        let manifest = file.map_err(bad_plugin)?.manifest;
        Ok(Json(FileReport { manifest, digest }))
    });
    reading.await.map_err(|_| ApiError::interrupted())?
}
