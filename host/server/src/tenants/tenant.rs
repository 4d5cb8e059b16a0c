//! One tenant, for as long as it exists.

use std::sync::Arc;

use jiff::civil::Date;
use parking_lot::{Mutex, RwLock};
use sconce_sandbox::{Account, Error, Sandbox};
use sconce_store::TenantRecord;

use super::quota::{Quota, Used};
use super::{Peers, TenantSettings, today};
use crate::metrics::Metrics;

/// A tenant's settings, and all that is counted for it. A later one of its name shares none of it.
pub struct Tenant {
    id: String,
    name: String,
    /// In seconds since the Unix epoch.
    pub created_at: i64,
    /// The series that name it.
    pub metrics: Metrics,
    /// Held while it reads the store, so that a flood of its reads is one read ahead of others.
    pub reading: tokio::sync::Mutex<()>,
    settings: RwLock<Arc<TenantSettings>>,
    account: Arc<Account>,
    pub(super) quota: Mutex<Quota>,
    /// Only in a fleet.
    peers: Option<Arc<Peers>>,
}

/// One of a tenant's concurrent requests, until it is dropped.
pub struct Place(Arc<Tenant>);

impl Tenant {
    pub(super) fn new(
        record: TenantRecord,
        settings: TenantSettings,
        sandbox: &Arc<Sandbox>,
        peers: Option<Arc<Peers>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id: record.id,
            name: record.name,
            created_at: record.created_at,
            metrics: Metrics::for_tenant(),
            reading: tokio::sync::Mutex::default(),
            settings: RwLock::new(Arc::new(settings)),
            account: sandbox.account(),
            quota: Mutex::default(),
            peers,
        })
    }

    /// Never used again. Whatever belongs to the tenant is kept under it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What people call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// As they are now.
    pub fn settings(&self) -> Arc<TenantSettings> {
        self.settings.read().clone()
    }

    /// What its plugins' computing is charged to.
    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Its requests that have been admitted and not yet answered in full.
    pub fn running_requests(&self) -> u64 {
        self.quota.lock().running
    }

    /// The tokens that count against this month's budget.
    pub fn tokens_this_month(&self) -> u64 {
        self.quota.lock().month_tokens(today())
    }

    /// In a fleet, holds back a burst of requests until the other replicas know of it.
    pub async fn before_request(&self) {
        let is_ahead = |replicas| {
            let settings = self.settings();
            self.quota.lock().has_untold_requests(&settings, replicas)
        };
        if let Some(peers) = &self.peers {
            peers.wait_while(is_ahead).await;
        }
    }

    /// The same for a burst of tokens, unless there are none left anyway.
    pub(super) async fn before_generation(&self) {
        let is_ahead = |replicas| {
            let (settings, pending) = (self.settings(), self.account.pending_tokens());
            let mut quota = self.quota.lock();
            quota.has_untold_tokens(&settings, pending, replicas)
                && quota
                    .check_tokens(&settings, pending, None, today())
                    .is_ok()
        };
        if let Some(peers) = &self.peers {
            peers.wait_while(is_ahead).await;
        }
    }

    /// Admits a request, within the limits on requests a minute and at once.
    pub fn begin_request(self: &Arc<Self>) -> Result<Place, Error> {
        self.quota.lock().begin_request(&self.settings())?;
        self.share(Used {
            requests: 1,
            tokens: 0,
        });
        Ok(Place(self.clone()))
    }

    /// Counts work that was done. It fails, having counted it, if the budget did not cover it.
    pub(super) fn spend(&self, tokens: u64, today: Date) -> Result<(), Error> {
        self.share(Used {
            requests: 0,
            tokens,
        });
        let settings = self.settings();
        self.quota.lock().spend(&settings, tokens, today)
    }

    fn share(&self, used: Used) {
        if let Some(peers) = &self.peers {
            peers.note(self, used);
        }
    }

    /// Refuses if the limits on tokens would leave none after `pending` more. `taken` is what the
    /// request has used so far, if it has begun to generate.
    pub fn check_tokens(&self, pending: u64, taken: Option<u64>) -> Result<(), Error> {
        let settings = self.settings();
        self.quota
            .lock()
            .check_tokens(&settings, pending, taken, today())
    }

    /// Whether its limits on tokens let a job start beside `running` others.
    pub fn has_room_for_job(&self, running: usize) -> bool {
        let has_tokens = self.check_tokens(0, None).is_ok();
        has_tokens
            && self
                .quota
                .lock()
                .has_room_for_job(&self.settings(), running)
    }

    pub(super) fn replace_settings(&self, settings: TenantSettings) {
        if *self.settings() != settings {
            *self.settings.write() = Arc::new(settings);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.quota.lock().running -= 1;
    }
}
