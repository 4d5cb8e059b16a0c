//! Serves the web console's files, and keeps plugins' pages out of its origin.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::admin::ApiError;
use crate::http::{App, Site};

/// Where it is served. Its own links are all relative, so a proxy may put a prefix before this.
pub const PATH: &str = "/console/";

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed![
    "index.html" "icon.svg" "main.js"
    "lib/api.js" "lib/dom.js" "lib/format.js" "lib/session.js"
    "metrics/chart.js" "metrics/page.js" "metrics/samples.js" "metrics/watch.js"
    "models/dialogs.js" "models/page.js"
    "playground/chat.js" "playground/composer.js" "playground/conversation.js"
    "playground/options.js" "playground/page.js" "playground/trace.js" "playground/turns.js"
    "plugins/add.js" "plugins/detail.js" "plugins/grants.js" "plugins/list.js" "plugins/logs.js"
    "plugins/parts.js" "plugins/settings.js" "plugins/versions.js"
    "styles/base.css" "styles/charts.css" "styles/controls.css" "styles/data.css"
    "styles/playground.css" "styles/shell.css" "styles/trace.css"
    "tenants/detail.js" "tenants/keys.js" "tenants/list.js" "tenants/settings.js" "tenants/usage.js"
    "ui/dialog.js" "ui/form.js" "ui/icons.js" "ui/notices.js" "ui/parts.js" "ui/sign-in.js"
    "ui/view.js"
];

/// With no Trusted Types policy, the browser refuses every way of turning a string into markup.
const CONSOLE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

/// Without `allow-same-origin`, a page has an origin of its own.
const OTHERS_POLICY: &str = "sandbox allow-downloads allow-forms allow-popups allow-scripts";

/// They need no key, since the files are the same on every server.
pub fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/console", get(async || Redirect::temporary("console/")))
        .route(PATH, get(file))
        .route("/console/{*name}", get(file))
}

async fn file(uri: Uri) -> Result<impl IntoResponse, ApiError> {
    let name = match uri.path().strip_prefix(PATH) {
        None | Some("") => "index.html",
        Some(name) => name,
    };
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| {
        ApiError::not_found(format!("the console has no such file; it is at {PATH}"))
    })?;
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        ("content-type", content_type),
        ("content-security-policy", CONSOLE_POLICY),
        ("cross-origin-opener-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        // The files of two releases must not mix.
        ("cache-control", "no-store"),
    ];
    Ok((headers, *text))
}

/// Sandboxes all else on the console's port. A plugin's page could otherwise script the console's
/// window, or stand in for it with a service worker, and so learn the admin token.
pub async fn keep_apart(request: Request, next: Next) -> Response {
    let shares_origin = request.extensions().get().is_none_or(Site::is_main);
    let is_console = request.method().is_safe() && request.uri().path().starts_with(PATH);
    let mut response = next.run(request).await;
    // A refusal may be in a plugin's words.
    if shares_origin && !(is_console && response.status().is_success()) {
        // A browser obeys every policy, so a plugin's own can only add to this one.
        let policy = HeaderValue::from_static(OTHERS_POLICY);
        let headers = response.headers_mut();
        headers.append(header::CONTENT_SECURITY_POLICY, policy);
    }
    response
}
