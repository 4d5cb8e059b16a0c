//! In a fleet, all replicas compile a large upload at once, before it is added. Each then has it
//! in its cache, and none serves it seconds after the first.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use sconce_sandbox::Compiled;
use sconce_store::UpcomingFile;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Candidate, Source, Subject};
use crate::fleet::Fleet;
use crate::live::{Live, Result};
use crate::tenants::Tenant;

/// A smaller file compiles in a fraction of a second.
const LARGE_BYTES: usize = 512 << 10;

/// The longest that a replica waits for the others once it is ready itself, and how often it looks.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);

impl Live {
    /// Runs `loading`, while the other replicas compile the file that it brings.
    pub(super) async fn along_with_the_fleet<T>(
        &self,
        subject: &Subject,
        fresh: Option<&Candidate>,
        loading: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let is_large_upload = |new: &&Candidate| {
            new.version.source == Source::Upload && new.file().bytes().len() >= LARGE_BYTES
        };
        let (Some(fleet), Some(new)) = (&self.access.fleet, fresh.filter(is_large_upload)) else {
            return loading.await;
        };
        self.check_signed(new)?;
        let file = UpcomingFile {
            signatures: json!(new.version.signatures).to_string(),
            bytes: new.file().bytes().to_vec(),
        };
        let (store, replicas) = (&self.access.store, fleet.peers.replicas());
        let owner = subject.id.tenant.as_deref().unwrap_or_default();
        let (announced, loaded) =
            tokio::join!(store.announce_file(&fleet.id, owner, file), loading);
        // It only saves time, and a fault of the store shows when the change is written.
        if let Ok(number) = announced {
            if loaded.is_ok() {
                let _ = timeout(PATIENCE, self.wait_for_others(fleet, number, replicas)).await;
            }
            let _ = store.withdraw_file(number).await;
        }
        loaded
    }

    /// It does not count on a replica that has come or gone since the announcement.
    async fn wait_for_others(&self, fleet: &Fleet, number: i64, replicas_then: u64) {
        while let Ok(Some(ready)) = self.access.store.replicas_ready_for(number).await
            && ready as u64 + 1 < replicas_then.min(fleet.peers.replicas())
        {
            sleep(PAUSE).await;
        }
    }

    /// Compiles, into the cache, the files that other replicas announced for an owner in `changes`.
    /// It holds no lock, so that a rollback or a revoked grant need not wait for it.
    pub async fn compile_upcoming(
        &self,
        replica: &str,
        tenant: Option<&Arc<Tenant>>,
        changes: RangeInclusive<i64>,
    ) -> Result<()> {
        let (store, owner) = (&self.access.store, tenant.map_or("", |tenant| tenant.id()));
        for (number, file) in store.upcoming_files(replica, owner, changes).await? {
            let withdrawal = async {
                while let Ok(Some(_)) = store.replicas_ready_for(number).await {
                    sleep(PAUSE).await;
                }
            };
            tokio::select! {
                // A fault is met again, and reported, if the plugin is added.
                _ = self.compile_ahead(tenant, file) => store.mark_ready_for(number).await?,
                () = withdrawal => {}
            }
        }
        Ok(())
    }

    async fn compile_ahead(&self, tenant: Option<&Arc<Tenant>>, file: UpcomingFile) -> Result<()> {
        let mut new = self.read_upload(file.bytes).await?;
        new.version.signatures = serde_json::from_str(&file.signatures).unwrap_or_default();
        self.check_signed(&new)?;
        let payer = tenant.map(|tenant| tenant.account());
        let compiled = Compiled::new(&self.sandbox, new.file().clone(), payer).await;
        compiled.map(drop).map_err(super::bad_plugin)
    }
}
