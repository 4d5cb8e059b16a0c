//! From a request to the plugin that answers it, or that words its refusal.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use sconce_sandbox::{Error, Lookup, Models, Recorder, Route, Scope, Tenancy};

use super::{App, Area, RequestId, Sender, Serving, Site, Terms, Unread, credentials};
use crate::admin::ApiError;
use crate::live::View;
use crate::tenants::{Place, Visit};

/// Serves every request that none of the host's routes takes.
pub async fn to_plugin(State(app): State<Arc<App>>, request: Request) -> Response {
    if matches!(Area::of(request.extensions()), Area::Admin | Area::Tenant) {
        let message = "the server has no such route; /admin/openapi.json lists those that it has";
        return ApiError::new(404, "no_such_route", message).into_response();
    }
    let tied = Terms::of(request.extensions()).tenant.as_deref();
    let sender = Sender::of(request.extensions());
    let visit = match app
        .access
        .identify(&credentials(request.headers()), sender, tied)
    {
        Ok(identity) => Visit::new(&app.access, identity),
        Err(error) => return refuse_stranger(&app, request, error).await,
    };
    app.live.wait_for_own_plugins(visit.tenant()).await;
    let (call, body) = Call::new(&app, visit, request);
    match call.lookup() {
        Lookup::Found(route) if call.strays_from_its_tie(&route) => {
            let message = "this mount has just changed; send the request again";
            call.refuse(Error::overloaded(message)).await
        }
        Lookup::Found(route) => match call.admit(body).await {
            Ok((place, body)) => call.serve(route, place, body).await,
            Err(error) => call.refuse(error).await,
        },
        Lookup::WrongMethod { allowed, .. } => {
            let message = format!("this path takes only {allowed}");
            let mut response = call
                .refuse(Error::new(405, "method_not_allowed", message))
                .await;
            let allowed = HeaderValue::try_from(allowed).expect("methods are letters");
            response.headers_mut().insert(header::ALLOW, allowed);
            response
        }
        Lookup::NotFound => {
            let message = format!("no plugin serves {}", call.quote());
            call.refuse(Error::new(404, "not_found", message)).await
        }
    }
}

/// Refuses a request that is not known to be any tenant's.
pub async fn refuse_stranger(app: &App, request: Request, error: Error) -> Response {
    let (call, _body) = Call::new(app, Visit::of_stranger(&app.access), request);
    call.refuse(error).await
}

/// A request, with the plugins and models that it keeps to its end.
struct Call<'a> {
    app: &'a App,
    id: Arc<str>,
    parts: Parts,
    visit: Arc<Visit>,
    view: View,
    began: Instant,
}

impl<'a> Call<'a> {
    fn new(app: &'a App, visit: Arc<Visit>, request: Request) -> (Self, Unread) {
        let id = RequestId::of(&request);
        let (parts, body) = request.into_parts();
        let body = Unread::new(&parts.headers, body);
        let call = Self {
            view: app.live.view(visit.tenant()),
            began: Instant::now(),
            app,
            id,
            parts,
            visit,
        };
        (call, body)
    }

    fn lookup(&self) -> Lookup {
        let (method, path) = (self.parts.method.as_str(), self.parts.uri.path());
        match Area::of(&self.parts.extensions) {
            Area::Plugins => {
                self.view
                    .plugins
                    .find(&Site::of(&self.parts.extensions).0, method, path)
            }
            _ => Lookup::NotFound,
        }
    }

    /// The request's terms came from the plugins that served a moment ago, and a canary may have
    /// other routes. Being let in by one mount must never lead to another.
    fn strays_from_its_tie(&self, route: &Route) -> bool {
        let terms = self.app.live.terms_of(route);
        let tied = terms.as_ref().and_then(|terms| terms.tenant.as_ref());
        let admitted = Terms::of(&self.parts.extensions).tenant.as_ref();
        tied != admitted && tied.map(String::as_str) != Some(self.visit.name())
    }

    /// Holds the request against its tenant's limits, and only then reads its body.
    async fn admit(&self, body: Unread) -> Result<(Place, Bytes), Error> {
        self.visit.tenant().before_request().await;
        // One with no tokens left may still collect and cancel. Each generation is checked anyway.
        let place = self.visit.tenant().begin_request()?;
        let (bodies, limit) = (&self.app.access.bodies, self.app.limits.body_bytes);
        let body = bodies
            .read(body, Some(self.visit.identity()), limit)
            .await?;
        Ok((place, body))
    }

    /// `None` unless the request is to be traced.
    fn recorder(&self) -> Option<Arc<Recorder>> {
        let (observer, tenant) = (&self.app.observer, self.visit.tenant());
        observer.recorder(&self.id, tenant, Some(&self.parts), self.began)
    }

    async fn serve(self, route: Arc<Route>, place: Place, body: Bytes) -> Response {
        let recorder = self.recorder();
        let View {
            plugins,
            models,
            watcher,
        } = self.view;
        let sandbox = self.app.sandbox.clone();
        let scope = Scope::new(sandbox, plugins, models, self.visit, &self.id, watcher);
        scope.trace_with(recorder);
        let held = (place, Serving::of(&self.parts.extensions));
        let request = sconce_sandbox::Request::new(self.parts, body);
        let mut response = sconce_sandbox::serve(scope, route, request).await;
        if response.body().size_hint().exact().is_none() {
            // nginx, and the proxies built on it, would otherwise hold a stream back.
            let buffering = response.headers_mut().entry("x-accel-buffering");
            buffering.or_insert(HeaderValue::from_static("no"));
        }
        // The place goes with the body, so it is free before the client can send its next request.
        let hold = move |error| {
            let _held = &held;
            error
        };
        response.map(|body| Body::new(body.map_err(hold)))
    }

    /// Has the plugin that owns the path or the port word the error, if there is one.
    async fn refuse(self, error: Error) -> Response {
        self.visit.count_refusal(&error);
        let recorder = self.recorder();
        let retry_after = error.retry_after();
        let (Site(site), method) = (Site::of(&self.parts.extensions), self.parts.method.as_str());
        let speaker = (self.view.plugins).speaker(site, method, self.parts.uri.path());
        let is_for_plugins = Area::of(&self.parts.extensions) == Area::Plugins;
        let mut response = match speaker.filter(|_| is_for_plugins) {
            Some(route) => {
                // With no models, so that wording a refusal cannot serve the request after all.
                let (sandbox, models) = (self.app.sandbox.clone(), Models::default());
                let scope = Scope::new(
                    sandbox,
                    self.view.plugins,
                    models,
                    self.visit,
                    &self.id,
                    None,
                );
                scope.trace_with(recorder);
                let request = sconce_sandbox::Request::new(self.parts, Bytes::new());
                sconce_sandbox::refuse(scope, route, request, error).await
            }
            None => {
                tracing::info!(
                    id = &*self.id,
                    tenant = self.visit.name(),
                    route = self.quote(),
                    status = error.status,
                    error = error.code,
                    "request"
                );
                if let Some(recorder) = recorder {
                    recorder.ended(error.status, Some(&error));
                }
                sconce_sandbox::plain_error(&error)
            }
        };
        if let Some(seconds) = retry_after {
            let header = response.headers_mut().entry(header::RETRY_AFTER);
            header.or_insert(seconds.into());
        }
        response.map(Body::new)
    }

    /// The method and the path. The query is left out, since it may hold a prompt or a key.
    fn quote(&self) -> String {
        let request = format!("{} {}", self.parts.method, self.parts.uri.path());
        self.app.access.audit.hide(&request)
    }
}
