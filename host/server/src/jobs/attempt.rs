//! One attempt at a job: whether it may start, and what its outcome means for the job.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sconce_sandbox::{Error, Guard, Plugin, Scope, run_job};
use sconce_store::{Claimed, Ending, LEASE, Store, ValueSpace};
use tokio_util::sync::CancellationToken;

use super::Queues;
use super::queues::encode;
use crate::http::{App, RequestId};
use crate::tenants::{Tenant, Visit};

/// How long a queue rests when nothing says for how long, and the longest that it ever does.
pub const SHORT_REST: Duration = Duration::from_secs(1);
const LONG_REST: Duration = Duration::from_secs(10);

/// The plugins and models that one attempt runs with.
pub struct Attempt {
    scope: Arc<Scope>,
    plugin: Arc<Plugin>,
}

impl Attempt {
    /// `None` if the queue's plugin does not serve now. Its jobs wait, as that may change.
    pub fn prepare(app: &App, tenant: &Arc<Tenant>, space: &ValueSpace) -> Option<Self> {
        let view = app.live.view(tenant);
        let (name, is_own) = space.plugin();
        let plugin = view.plugins.worker(name, is_own)?.clone();
        let (visit, id) = (Visit::for_job(&app.access, tenant), RequestId::new());
        let (sandbox, plugins) = (app.sandbox.clone(), view.plugins);
        let scope = Scope::new(sandbox, plugins, view.models, visit, &id.0, view.watcher);
        scope.trace_with(app.observer.recorder(&id.0, tenant, None, Instant::now()));
        Some(Self { scope, plugin })
    }

    /// Runs a job and stores how that ended. Returns how long its queue should rest.
    pub async fn run(
        self,
        queues: &Queues,
        space: &ValueSpace,
        job: Claimed,
        stopping: &CancellationToken,
    ) -> Option<Duration> {
        let running = run_job(&self.scope, &self.plugin, &job.id, &job.input, job.attempts);
        let outcome = tokio::select! {
            outcome = stopping.run_until_cancelled(running) => outcome,
            () = hold_lease(&queues.store, space, &job) => return None,
        };
        drop(self);
        let rest = outcome
            .as_ref()
            .and_then(|outcome| rest_for(outcome.as_ref().err()?, &queues.store));
        let may_retry = job.attempts < queues.limits.job_attempts.into();
        let ending = match outcome {
            Some(Ok(result)) => Ending::Done(result),
            Some(Err(_)) if rest.is_some() => Ending::Postpone,
            Some(Err(error)) if may_retry && is_crash(&error) => Ending::Retry,
            Some(Err(error)) => Ending::Failed(encode(&error)),
            None => Ending::Interrupt,
        };
        // This outlasts a full disk or an outage, and tries more often than a lease lasts.
        let mut has_warned = false;
        while let Err(cause) = queues.store.end_job(space, &job, &ending).await {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%cause, "cannot store a job's outcome");
            }
            let pause = stopping.run_until_cancelled(tokio::time::sleep(SHORT_REST));
            pause.await?;
        }
        rest
    }
}

/// Returns if the job is removed, or is given to another replica. Through an outage the job goes on.
async fn hold_lease(store: &Store, space: &ValueSpace, job: &Claimed) {
    if !store.is_shared() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(LEASE / 5).await;
        if let Ok(false) = store.renew_job(space, job).await {
            return;
        }
    }
}

fn rest_for(error: &Error, store: &Store) -> Option<Duration> {
    // An outage is not the job's fault.
    if error.code == "storage_failed" && store.is_down() {
        return Some(SHORT_REST);
    }
    let seconds = error.retry_after()?;
    Some(Duration::from_secs(seconds).clamp(SHORT_REST, LONG_REST))
}

/// A job's time may run out while it waits behind requests.
fn is_crash(error: &Error) -> bool {
    error.guard() == Some(Guard::Trap) || error.code == "timeout"
}
