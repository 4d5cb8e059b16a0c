//! The way to the host's store, which key-value data and jobs share.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::over_limit;
use crate::{Error, Plugin, Scope};

const MAX_KEY_BYTES: usize = 512;

/// What a tenant pays for each call, since the store works on threads that are not metered.
const CALL_COST: Duration = Duration::from_micros(250);

/// What a store answers. An error is the cause, for the log.
pub type Stored<'a, T> = BoxFuture<'a, Result<T, String>>;

/// One plugin's keys for one tenant. The host fills it in, and a plugin cannot name another.
#[derive(Debug, Clone)]
pub struct Space {
    /// The tenant that the request runs for, by the name of its [`Tenancy::owner`](crate::Tenancy).
    pub tenant: String,
    /// The plugin's name.
    pub plugin: String,
    /// Keeps a tenant's own plugin apart from the operator's of the same name.
    pub own: bool,
}

/// A plugin's way to its space.
pub(crate) struct Storage {
    pub(super) scope: Arc<Scope>,
    space: Space,
}

impl Storage {
    /// For a caller that has checked its own grant.
    pub(super) fn new(scope: &Arc<Scope>, plugin: &Plugin) -> Self {
        let space = Space {
            tenant: scope.owner.name.clone(),
            plugin: plugin.name().to_owned(),
            own: plugin.is_own(),
        };
        let scope = scope.clone();
        Self { scope, space }
    }

    /// In a task of its own, since a throttled plugin must not hold the store's connection.
    pub(super) async fn in_space<T, F>(self, call: impl FnOnce(Space) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, String>> + Send + 'static,
    {
        let account = self.scope.account();
        let place = account.storage_calls.clone().acquire_owned().await;
        account.throttle.charge(CALL_COST);
        let call = call(self.space);
        let answer = tokio::spawn(async move {
            let _place = place;
            call.await
        });
        let answer = answer.await.map_err(|_| Error::interrupted())?;
        answer.map_err(|cause| {
            let id = self.scope.request_id();
            tracing::warn!(id, cause, "a plugin's storage failed");
            let message = "the server's storage failed; its log has the cause";
            Error::new(503, "storage_failed", message)
        })
    }
}

pub(super) fn check_key(key: &str) -> Result<(), Error> {
    if key.len() > MAX_KEY_BYTES || key.contains('\0') {
        let message = format!("a key or an id may have at most {MAX_KEY_BYTES} bytes, and no NUL");
        return Err(over_limit(message));
    }
    Ok(())
}
