//! The tenants, their keys and what they use.
//!
//! All of it is in memory, so a request never waits for the store. A change is written to the
//! store first, and then made here. In a fleet, `following` brings in other replicas' changes.

mod bucket;
mod following;
mod keys;
mod ledger;
mod leftovers;
mod peers;
mod quota;
mod settings;
mod tenant;
mod visit;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;
use sconce_sandbox::Sandbox;
use sconce_store::{DEFAULT_TENANT, KEY_PREFIX, KeyDigest, Store, TenantRecord};
use serde_json::{Map, Value, json};

pub use bucket::Bucket;
pub use keys::{Identity, Key};
pub use ledger::{Ledger, today};
pub use leftovers::store_leftovers;
pub use peers::{Peers, Report};
pub use settings::TenantSettings;
pub use tenant::{Place, Tenant};
pub use visit::Visit;

use crate::admin::ApiError;
use crate::data_folder::TOKEN_PREFIX;

const MAX_TENANTS: usize = 100_000;
const MAX_NAME_CHARS: usize = 64;

/// Stands for the tenant of a request that has none. No real one can have this name.
const STRANGER: &str = "-";

/// Every tenant and every key.
pub struct Tenants {
    store: Store,
    sandbox: Arc<Sandbox>,
    ledger: Arc<Ledger>,
    by_name: RwLock<BTreeMap<String, Arc<Tenant>>>,
    by_id: RwLock<HashMap<String, Arc<Tenant>>>,
    keys: RwLock<HashMap<KeyDigest, Arc<Key>>>,
    has_issued_keys: AtomicBool,
    stranger: Arc<Tenant>,
    /// Only in a fleet.
    peers: Option<Arc<Peers>>,
    /// Held through a change, so that memory follows the store in the same order.
    changing: tokio::sync::Mutex<()>,
}

impl Tenants {
    /// Reads the tenants, their keys, and what they have used this month.
    pub async fn load(
        store: Store,
        sandbox: Arc<Sandbox>,
        peers: Option<Arc<Peers>>,
    ) -> sconce_store::Result<Self> {
        let stranger = TenantRecord {
            id: STRANGER.to_owned(),
            name: STRANGER.to_owned(),
            settings: Value::Null,
            created_at: 0,
        };
        let tenants = Self {
            ledger: Ledger::start(store.clone()),
            by_name: RwLock::default(),
            by_id: RwLock::default(),
            keys: RwLock::default(),
            has_issued_keys: store.has_issued_keys().await?.into(),
            stranger: Tenant::new(stranger, TenantSettings::default(), &sandbox, None),
            changing: tokio::sync::Mutex::default(),
            peers,
            store,
            sandbox,
        };
        for record in tenants.store.tenants().await? {
            tenants.take_tenant(record)?;
        }
        for record in tenants.store.keys().await? {
            tenants.take_key(record);
        }
        tenants.count_month(true).await?;
        Ok(tenants)
    }

    /// Every tenant, by name.
    pub fn all(&self) -> Vec<Arc<Tenant>> {
        self.by_name.read().values().cloned().collect()
    }

    /// The tenant of this name.
    pub fn named(&self, name: &str) -> Result<Arc<Tenant>, ApiError> {
        self.by_name.read().get(name).cloned().ok_or_else(|| {
            ApiError::not_found(format!(
                "there is no tenant named {name:?}; `sconce tenant list` shows them, and \
                 `sconce tenant add` makes one"
            ))
        })
    }

    /// The tenant with this id, unless it has been removed.
    pub fn with_id(&self, id: &str) -> Option<Arc<Tenant>> {
        self.by_id.read().get(id).cloned()
    }

    /// The tenant that requests with no key run for, where they are allowed.
    pub fn anonymous(&self) -> Arc<Tenant> {
        self.by_name.read()[DEFAULT_TENANT].clone()
    }

    /// Who pays for wording the refusal of a request that has no tenant.
    pub fn stranger(&self) -> &Arc<Tenant> {
        &self.stranger
    }

    /// What the tenants have used.
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Whether a key was ever made.
    pub fn has_issued_keys(&self) -> bool {
        self.has_issued_keys.load(Ordering::Acquire)
    }

    /// Makes a tenant, with no keys yet.
    pub async fn add(&self, name: &str, settings: TenantSettings) -> Result<Arc<Tenant>, ApiError> {
        check_name(name)?;
        let _changing = self.changing.lock().await;
        if self.named(name).is_ok() {
            return Err(ApiError::conflict(format!(
                "there is already a tenant named `{name}`; change it with `sconce tenant set`, or \
                 choose another name"
            )));
        }
        if self.by_name.read().len() >= MAX_TENANTS {
            let message = format!("a server may have {MAX_TENANTS} tenants; remove some first");
            return Err(ApiError::conflict(message));
        }
        let record = self.store.add_tenant(name, json!(settings)).await?;
        Ok(self.take_tenant(record)?)
    }

    /// Changes some of a tenant's settings, as [`TenantSettings::changed`] does.
    pub async fn change(
        &self,
        name: &str,
        changes: &Map<String, Value>,
    ) -> Result<Arc<Tenant>, ApiError> {
        let _changing = self.changing.lock().await;
        let tenant = self.named(name)?;
        // Only those keys are written, since another replica may be changing others.
        let checked = json!(tenant.settings().changed(changes)?);
        let changes = changes
            .keys()
            .map(|key| (key.clone(), checked[key].clone()));
        let stored = self
            .store
            .change_tenant(tenant.id(), Map::from_iter(changes));
        let settings = serde_json::from_value(stored.await?);
        tenant.replace_settings(settings.map_err(sconce_store::Error::from)?);
        Ok(tenant)
    }

    /// Removes a tenant and its keys, which ends its running requests.
    pub async fn remove(&self, name: &str) -> Result<Arc<Tenant>, ApiError> {
        if name == DEFAULT_TENANT {
            return Err(ApiError::conflict(
                "the tenant `default` cannot be removed; to shut it out, revoke its keys and do \
                 not serve with --auth optional",
            ));
        }
        let _changing = self.changing.lock().await;
        let tenant = self.named(name)?;
        self.store.remove_tenant(tenant.id()).await?;
        self.forget(&tenant);
        Ok(tenant)
    }
}

/// Whether someone has pasted a key or the admin token where it would be kept in the clear.
fn looks_secret(text: &str) -> bool {
    text.contains(KEY_PREFIX) || text.contains(TOKEN_PREFIX)
}

/// A name goes into paths, logs and labels as it is.
fn check_name(name: &str) -> Result<(), ApiError> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() > MAX_NAME_CHARS
        || !name.starts_with(is_plain)
        || !name.chars().all(|c| is_plain(c) || c == '-' || c == '_')
    {
        return Err(ApiError::invalid(format!(
            "a tenant's name must be 1 to {MAX_NAME_CHARS} of a-z, 0-9, `-` and `_`, and begin \
             with a letter or a digit"
        )));
    }
    if looks_secret(name) {
        let message = "that looks like a key or a token, and names are not secret; choose another";
        return Err(ApiError::invalid(message));
    }
    Ok(())
}
