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
pub(crate) use head::Head;
use outbox::Outbox;
pub use outbox::SharedOutbox;
pub use request::Request;

use crate::bindings::handler;
use crate::instance::{Instance, borrow};
use crate::{Error, Route, Scope};

/// How long `fail` has, with its wait for a slot, before the host words the error itself.
const FAIL_TIME: Duration = Duration::from_secs(10);

/// The status in the log when the client left before it was sent one.
const CLIENT_GONE: u16 = 499;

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
    request: Request,
    refusal: Option<Error>,
) -> http::Response<ResponseBody> {
    let outbox = Outbox::new(scope.sandbox.limits.response_bytes);
    let reader = Reader::new(outbox.clone());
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
    reader.into_response().await
}

/// However it is dropped, the response ends and the request is logged.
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
        let error = match refusal {
            Some(error) => error,
            None => {
                let limit = self.scope.sandbox.limits.wall_time;
                match timeout(limit, self.handle(request.split_off_body())).await {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => error,
                    Err(_) => {
                        let message = format!("the request passed its time limit of {limit:?}");
                        Error::new(504, "timeout", message)
                    }
                }
            }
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
        let mut instance = Instance::start(&self.scope, &self.route.api).await?;
        let (request, response) = (instance.keep(request)?, instance.keep(self.outbox.clone())?);
        let store = &mut instance.store;
        let call = instance
            .functions
            .call_handle(store, borrow(&request), borrow(&response));
        instance.warden.run(call).await?;
        self.end(instance)
    }

    async fn fail(&self, request: Request, error: &Error) -> Result<(), Error> {
        let slot = self.scope.sandbox.fail_slots.clone().acquire_owned().await;
        let slot = slot.map_err(|_| Error::interrupted())?;
        let mut instance = Instance::start_in(slot, &self.scope, &self.route.api).await?;
        let (request, response) = (instance.keep(request)?, instance.keep(self.outbox.clone())?);
        let store = &mut instance.store;
        let call = instance
            .functions
            .call_fail(store, borrow(&request), error, borrow(&response));
        instance.warden.run(call).await?;
        self.end(instance)
    }

    fn end(&self, instance: Instance<handler::Guest>) -> Result<(), Error> {
        let ended = self.outbox.end().then_some(());
        ended.ok_or_else(|| instance.warden.blame("it returned without a response"))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match &self.error {
            Some(error) => self.outbox.abort(error),
            None => self.outbox.abort(&Error::interrupted()),
        }
        // The route's pattern and the error's code, since a path or a message may quote a user.
        tracing::info!(
            id = self.scope.request_id(),
            route = self.route.pattern,
            plugin = self.route.api.plugin.name(),
            status = self.outbox.sent_status().map(|status| status.as_u16()),
            error = self.error.as_ref().map(|error| error.code.as_str()),
            prompt_tokens = self.scope.prompt_tokens.get(),
            cached_tokens = self.scope.cached_tokens.get(),
            output_tokens = self.scope.output_tokens.get(),
            ms = self.began.elapsed().as_millis() as u64,
            "request"
        );
    }
}
