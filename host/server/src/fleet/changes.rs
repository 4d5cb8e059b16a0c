//! Bringing in what was changed through other replicas.

use std::sync::Arc;
use std::time::Duration;

use sconce_store::{Changed, Error, Result};
use tokio::time::{sleep, timeout};

use super::{Fleet, RETRY_PAUSE};
use crate::http::App;
use crate::tenants::Tenant;

/// The longest that the answer to a change waits for the other replicas, and how often it looks.
const SPREAD_TIME: Duration = Duration::from_secs(2);
const SPREAD_PAUSE: Duration = Duration::from_millis(25);

/// How far a replica has come through the numbered changes.
pub struct Progress {
    /// The last that it has read.
    pub heard: i64,
    /// For each owner whose plugins are still being loaded, what had been heard before.
    loading: Vec<i64>,
}

impl From<i64> for Progress {
    fn from(heard: i64) -> Self {
        let loading = Vec::new();
        Self { heard, loading }
    }
}

impl Progress {
    /// Every change up to this one is in force.
    pub fn applied(&self) -> i64 {
        self.loading.iter().copied().min().unwrap_or(self.heard)
    }
}

impl Fleet {
    pub(super) async fn keep_following(self: Arc<Self>, app: Arc<App>) {
        loop {
            self.has_news.notified().await;
            if !self.catch_up(&app).await {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Applies every change to tenants and keys, and begins those to plugins, which must not hold up
    /// a revocation while they compile. False if the store failed.
    pub async fn catch_up(self: &Arc<Self>, app: &Arc<App>) -> bool {
        match self.follow(app).await {
            Ok(()) => return true,
            // The beats have said so.
            Err(Error::Unreachable(_)) => {}
            Err(cause) => tracing::error!(%cause, "cannot follow the fleet's changes"),
        }
        false
    }

    /// Waits until the plugins of a tenant, or the operator's and the bindings, are as the store has
    /// them. False if the store failed.
    pub async fn catch_up_on_plugins(&self, app: &App, owner: Option<&Arc<Tenant>>) -> bool {
        let outcome = app.live.catch_up(owner).await;
        if let Err(cause) = &outcome
            && !self.store.is_down()
        {
            tracing::error!(%cause, "cannot follow the fleet's plugins");
        }
        outcome.is_ok()
    }

    /// Waits a while for every replica to apply every change so far. So a new key works, through a
    /// load balancer, as soon as it is shown.
    pub async fn wait_for_all(&self) {
        self.has_news.notify_one();
        let waiting = async {
            let change = self.store.last_change().await?;
            while self.store.replicas_behind(change).await? > 0 {
                sleep(SPREAD_PAUSE).await;
            }
            Ok::<_, Error>(())
        };
        let _ = timeout(SPREAD_TIME, waiting).await;
    }

    async fn follow(self: &Arc<Self>, app: &Arc<App>) -> Result<()> {
        let _following = self.following.lock().await;
        let last = self.store.last_change().await?;
        let mut heard = self.progress.lock().heard;
        if last == heard {
            return Ok(());
        }
        if last < heard {
            tracing::error!("the database has gone back in time; restart this replica");
            heard = 0;
        }
        let changes = self.store.changes_after(heard).await?;
        let (tenants, mut removed) = (&app.access.tenants, Vec::new());
        let followed = tenants.follow(&changes, &mut removed).await;
        for tenant in removed {
            app.live.forget_tenant(&tenant).await;
        }
        followed?;

        let mut progress = self.progress.lock();
        progress.heard = changes
            .last()
            .map_or(last, |change| change.number.max(last));
        for change in &changes {
            let owner = tenants.with_id(&change.id);
            if owner.is_none() && !change.id.is_empty() {
                continue;
            }
            let (fleet, app) = (self.clone(), app.clone());
            match change.kind {
                Changed::Live => {
                    progress.loading.push(heard);
                    tokio::spawn(fleet.load_plugins(app, owner, heard));
                }
                Changed::Upcoming => {
                    let news = heard + 1..=change.number;
                    tokio::spawn(async move {
                        app.live
                            .compile_upcoming(&fleet.id, owner.as_ref(), news)
                            .await
                    });
                }
                Changed::Tenant | Changed::Key => {}
            }
        }
        self.peers.urged.notify_one();
        Ok(())
    }

    async fn load_plugins(self: Arc<Self>, app: Arc<App>, owner: Option<Arc<Tenant>>, since: i64) {
        while !self.catch_up_on_plugins(&app, owner.as_ref()).await {
            sleep(RETRY_PAUSE).await;
        }
        let loading = &mut self.progress.lock().loading;
        if let Some(index) = loading.iter().position(|&each| each == since) {
            loading.swap_remove(index);
        }
        self.peers.urged.notify_one();
    }
}
