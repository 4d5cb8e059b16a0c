//! One HTTP exchange with an API plugin.

mod body;
mod head;
mod outbox;
mod request;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use body::Reader;
pub use body::ResponseBody;
pub(crate) use head::{Head, header_list, header_map};
use outbox::Outbox;
pub use outbox::SharedOutbox;
pub use request::{KEY_HEADERS, Request};

use crate::account::MemoryLease;
use crate::bindings::handler;
use crate::instance::{Instance, Warden, borrow};
use crate::{Error, Guard, RequestEnd, Route, Scope};

/// How long `fail` has, with its wait for a slot, before the host words the error itself.
const FAIL_TIME: Duration = Duration::from_secs(10);

/// The status in the log when the client left before it was sent one.
const CLIENT_GONE: u16 = 499;

type Api = Instance<handler::Guest>;

/// Has a route's plugin answer a request. Dropping the future or the body cancels all its work.
pub async fn serve(
    scope: Arc<Scope>,
    route: Arc<Route>,
    request: Request,
) -> http::Response<ResponseBody> {
    respond(scope, route, request, None).await
}

/// Has a route's plugin word the host's refusal of a request.
pub async fn refuse(
    scope: Arc<Scope>,
    route: Arc<Route>,
    request: Request,
    error: Error,
) -> http::Response<ResponseBody> {
    respond(scope, route, request, Some(error)).await
}

/// An error in the host's own words, for a request that leads to no plugin.
pub fn plain_error(error: &Error) -> http::Response<ResponseBody> {
    let (head, body) = Head::for_error(error);
    head.with_body(ResponseBody::whole(body.into()))
}

async fn respond(
    scope: Arc<Scope>,
    route: Arc<Route>,
    mut request: Request,
    refusal: Option<Error>,
) -> http::Response<ResponseBody> {
    request.mount.clone_from(&route.mount.prefix);
    if let Some(recorder) = scope.recorder() {
        recorder.routed(&route.pattern, &route.mount.prefix, &route.api);
    }
    let memory = MemoryLease::new(scope.account());
    let outbox = Outbox::new(scope.sandbox.limits.response_bytes, memory);
    let reader = Reader::new(outbox.clone());
    let is_own = route.api.is_own();
    let mut exchange = Exchange {
        scope,
        route,
        outbox: outbox.clone(),
        began: Instant::now(),
        error: None,
    };
    // In a task of its own, the plugin's deadline holds even while the connection is stalled.
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = outbox.abandoned() => exchange.abandon(),
            () = exchange.run(request, refusal) => {}
        }
    });
    let mut response = reader.into_response().await;
    if is_own {
        head::confine(response.headers_mut());
    }
    response
}

/// However it is dropped, the response ends and the request is logged and reported.
struct Exchange {
    scope: Arc<Scope>,
    route: Arc<Route>,
    outbox: SharedOutbox,
    began: Instant,
    /// Why the host stepped in, if it did.
    error: Option<Error>,
}

impl Exchange {
    async fn run(&mut self, mut request: Request, refusal: Option<Error>) {
        let outcome = match refusal {
            Some(error) => Err(error),
            None => self.handle(request.split_off_body()).await,
        };
        let Err(error) = outcome else {
            return;
        };
        self.error = Some(error.clone());
        if self.outbox.start_over() {
            // If this fails too, it has been logged, and the drop sends the first error.
            let _ = timeout(FAIL_TIME, self.fail(request, &error)).await;
        }
    }

    fn abandon(mut self) {
        self.error = Some(Error::new(CLIENT_GONE, "client_gone", "the client left"));
    }

    async fn handle(&self, request: Request) -> Result<(), Error> {
        let call = |warden| async move { self.call_handle(&warden, request).await };
        self.scope.attend(&self.route.api, call).await
    }

    async fn call_handle(&self, warden: &Arc<Warden>, request: Request) -> Result<(), Error> {
        let mut instance = Api::start_under(warden.clone()).await?;
        let (request, response) = (instance.keep(request)?, instance.keep(self.outbox.clone())?);
        let store = &mut instance.store;
        let call = instance
            .functions
            .call_handle(store, borrow(&request), borrow(&response));
        warden.run(call).await?;
        self.end(warden)
    }

    async fn fail(&self, request: Request, error: &Error) -> Result<(), Error> {
        let account = self.scope.account();
        let _tenants_share = account.fail_slots.acquire().await;
        account.throttle.pay_off().await;
        let _slot = self.scope.sandbox.fail_slots.acquire().await;
        account.throttle.run(self.call_fail(request, error)).await
    }

    async fn call_fail(&self, request: Request, error: &Error) -> Result<(), Error> {
        let warden = Warden::new(&self.scope, &self.route.api);
        warden.hand_over(error);
        let mut instance = Api::start_outside_pool(warden.clone()).await?;
        let (request, response) = (instance.keep(request)?, instance.keep(self.outbox.clone())?);
        let store = &mut instance.store;
        let call = instance
            .functions
            .call_fail(store, borrow(&request), error, borrow(&response));
        warden.run(call).await?;
        self.end(&warden)
    }

    fn end(&self, warden: &Warden) -> Result<(), Error> {
        if !self.outbox.end() {
            return Err(warden.blame(Guard::Contract, "it returned without a response"));
        }
        warden.answered(self.status());
        Ok(())
    }

    fn status(&self) -> u16 {
        let sent = self.outbox.sent_status();
        sent.map_or(CLIENT_GONE, |status| status.as_u16())
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.scope.slots.release();
        match &self.error {
            Some(error) => self.outbox.abort(error),
            None => self.outbox.abort(&Error::interrupted()),
        }
        let work = self.scope.work.lock().clone();
        let end = RequestEnd {
            plugin: &self.route.api,
            route: &self.route.pattern,
            status: self.status(),
            error: self.error.as_ref(),
            model: work.first_model.as_deref(),
            usage: work.usage,
            queued: work.first_queued,
            first_token: work.first_token_at.map(|at| at - self.began),
            elapsed: self.began.elapsed(),
        };
        self.scope.tenant.request_ended(&end);
        if let Some(recorder) = self.scope.recorder() {
            recorder.ended(end.status, end.error);
        }
        // The route's pattern and the error's code, since a path or a message may quote a user.
        tracing::info!(
            id = self.scope.request_id(),
            tenant = self.scope.tenant_name(),
            route = end.route,
            plugin = end.plugin.name(),
            status = end.status,
            error = end.error.map(|error| error.code.as_str()),
            prompt_tokens = end.usage.prompt_tokens,
            cached_tokens = end.usage.cached_tokens,
            output_tokens = end.usage.output_tokens,
            ms = end.elapsed.as_millis() as u64,
            "request"
        );
    }
}
