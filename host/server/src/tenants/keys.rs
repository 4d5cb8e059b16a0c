//! API keys, and whom a request runs for.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use sconce_sandbox::Error;
use sconce_store::{KeyRecord, digest, now};
use tokio_util::sync::CancellationToken;

use super::{Tenant, Tenants, looks_secret};
use crate::admin::ApiError;

/// Revoked ones included, since they stay listed.
const MAX_KEYS: usize = 1_000_000;
const MAX_LABEL_CHARS: usize = 200;

/// A key, known by its digest.
pub struct Key {
    /// As it was when the key was made or loaded.
    pub record: KeyRecord,
    /// Whose it is.
    pub tenant: Arc<Tenant>,
    revoked_at: OnceLock<i64>,
    /// What its running requests listen to.
    revocation: CancellationToken,
}

impl Key {
    pub(super) fn new(record: KeyRecord, tenant: Arc<Tenant>) -> Arc<Self> {
        Arc::new(Self {
            revoked_at: record.revoked_at.map(OnceLock::from).unwrap_or_default(),
            revocation: CancellationToken::new(),
            record,
            tenant,
        })
    }

    /// In seconds since the Unix epoch; `None` while the key works.
    pub fn revoked_at(&self) -> Option<i64> {
        self.revoked_at.get().copied()
    }

    /// Returns when it was first revoked.
    pub(super) fn revoke(&self, at: i64) -> i64 {
        let at = *self.revoked_at.get_or_init(|| at);
        self.revocation.cancel();
        at
    }
}

/// Whom a request runs for, and on what authority.
#[derive(Clone)]
pub struct Identity {
    /// The tenant.
    pub tenant: Arc<Tenant>,
    key: Option<Arc<Key>>,
}

impl Identity {
    /// For a request that brought no key.
    pub fn keyless(tenant: Arc<Tenant>) -> Self {
        Self { tenant, key: None }
    }

    /// Waits until the request's key is revoked, and gives the error to end it with.
    pub async fn revoked(&self) -> Error {
        match &self.key {
            Some(key) => key.revocation.cancelled().await,
            None => std::future::pending().await,
        }
        revocation()
    }

    /// Fails once the request's key is revoked.
    pub(super) fn check(&self) -> Result<(), Error> {
        let revoked_at = self.key.as_ref().and_then(|key| key.revoked_at());
        revoked_at.map_or(Ok(()), |_| Err(revocation()))
    }
}

fn revocation() -> Error {
    let message = "the API key has been revoked; ask the operator for another";
    Error::new(401, "invalid_api_key", message)
}

impl Tenants {
    /// The holder of the first of these secrets that is a working key.
    pub fn holder_of(&self, secrets: &[&[u8]]) -> Option<Identity> {
        let keys = self.keys.read();
        let mut known = secrets
            .iter()
            .filter_map(|secret| keys.get(&digest(secret)));
        let key = known.find(|key| key.revoked_at().is_none())?;
        Some(Identity {
            tenant: key.tenant.clone(),
            key: Some(key.clone()),
        })
    }

    /// The keys of one tenant or of all, the oldest first.
    pub fn keys(&self, tenant: Option<&Tenant>) -> Vec<Arc<Key>> {
        let mut keys: Vec<_> = self.keys.read().values().cloned().collect();
        keys.retain(|key| tenant.is_none_or(|tenant| key.tenant.id() == tenant.id()));
        keys.sort_by_cached_key(|key| (key.record.created_at, key.record.id.clone()));
        keys
    }

    /// Makes a key. The text that is returned beside it is the only copy.
    pub async fn add_key(&self, tenant: &str, label: &str) -> Result<(Arc<Key>, String), ApiError> {
        if label.chars().count() > MAX_LABEL_CHARS
            || label.contains(char::is_control)
            || looks_secret(label)
        {
            return Err(ApiError::invalid(format!(
                "a label must be one line of at most {MAX_LABEL_CHARS} characters, with no key in it"
            )));
        }
        let _changing = self.changing.lock().await;
        let tenant = self.named(tenant)?;
        if self.keys.read().len() >= MAX_KEYS {
            let message = format!("a server may have {MAX_KEYS} keys; remove some tenants first");
            return Err(ApiError::conflict(message));
        }
        let (record, secret) = self.store.add_key(tenant.id(), label).await?;
        let key = Key::new(record, tenant);
        self.keys.write().insert(key.record.digest, key.clone());
        self.has_issued_keys.store(true, Ordering::Release);
        Ok((key, secret))
    }

    /// The key with this id. The key itself will do too, since that is what one finds in a leak.
    pub fn key(&self, id_or_secret: &str) -> Result<Arc<Key>, ApiError> {
        let keys = self.keys.read();
        let found = keys.get(&digest(id_or_secret.as_bytes()));
        let found = found.or_else(|| keys.values().find(|key| key.record.id == id_or_secret));
        let unknown =
            || ApiError::not_found("there is no such key; `sconce key list` shows the ids");
        found.cloned().ok_or_else(unknown)
    }

    /// Refuses a key from now on, and ends its running requests.
    pub async fn revoke_key(&self, key: &Key) -> Result<(), ApiError> {
        // Memory first, for once: a full disk must not keep a leaked key working.
        let stored = self
            .store
            .revoke_key(&key.record.id, key.revoke(now()))
            .await;
        stored.map_err(|error| {
            let mut error = ApiError::from(error);
            error.message += match self.store.is_shared() {
                true => {
                    ". Until then only this replica refuses the key, and only until it restarts"
                }
                false => ". Until then the key is refused, but a restart would bring it back",
            };
            error
        })
    }
}
