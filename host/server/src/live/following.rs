//! Taking over what other replicas have changed. Each owner's changes arrive together and in order,
//! and no owner's wait for another's to compile.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::layered::lay_all_over;
use super::plugins::{Entry, PluginId, Record, Subject};
use super::start::Saved;
use super::{Live, Result, State};
use crate::admin::ApiError;
use crate::tenants::Tenant;

#[derive(Default)]
pub struct Followers {
    /// By owner. Held while its plugins compile, so that each does so once.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Whether the store has what this start declares.
    pub has_started: AtomicBool,
}

impl Followers {
    pub fn forget(&self, tenant: &Tenant) {
        self.turns.lock().remove(tenant.id());
    }

    fn turn_of(&self, owner: &str) -> Arc<tokio::sync::Mutex<()>> {
        self.turns
            .lock()
            .entry(owner.to_owned())
            .or_default()
            .clone()
    }
}

impl Live {
    /// Serves what the store has for a tenant, or for the operator. It fails only if the store does:
    /// a plugin that cannot run on this replica is shown as failed here.
    pub async fn catch_up(self: &Arc<Self>, tenant: Option<&Arc<Tenant>>) -> Result<()> {
        let (store, owner) = (&self.access.store, tenant.map_or("", |tenant| tenant.id()));
        let _turn = self.followers.turn_of(owner).lock_owned().await;
        loop {
            let before = self.snapshot();
            let (before, revision) = (&before.state, store.live_revision(owner).await?);
            if revision == before.revision(owner) {
                return Ok(());
            }
            let saved = Saved::parse(store.live_records_of(owner).await?);
            let mut saved = saved.map_err(|fault| ApiError::new(500, "store_failed", fault))?;
            let is_starting = !self.followers.has_started.load(Relaxed);
            let mut loaded = Vec::new();
            for (id, record) in differing(before, tenant, saved.plugins, is_starting) {
                let subject = Subject::new(tenant, &id.name);
                let known = before.plugins.get(&id).cloned().unwrap_or_default();
                // It had its trial run where it was changed.
                match self.load(&subject, &record, &known, None).await {
                    Err(error) if error.status >= 500 => return Err(error),
                    entry => loaded.push((subject, record, entry)),
                }
            }

            let _writing = self.writing.lock().await;
            if tenant.is_some() && self.access.tenants.with_id(owner).is_none() {
                return Ok(());
            }
            let mut state = self.state();
            if state.revision(owner) != before.revision(owner) {
                continue;
            }
            if tenant.is_none() {
                lay_all_over(&mut saved.bindings.0, &state.bindings.0, is_starting);
                state.bindings = saved.bindings;
            }
            state.revisions.insert(owner.to_owned(), revision);
            self.publish(self.with_all(state, loaded));
            return Ok(());
        }
    }

    fn with_all(
        self: &Arc<Self>,
        mut state: State,
        mut loaded: Vec<(Subject, Record, Result<Entry>)>,
    ) -> State {
        // All go first, since one may have given up a route that another now has.
        for (subject, ..) in &loaded {
            state.plugins.remove(&subject.id);
        }
        loaded.retain(|(_, record, _)| !record.is_blank());
        for (subject, record, entry) in loaded {
            match entry.and_then(|entry| state.with_plugin(&subject.id, Arc::new(entry))) {
                Ok(next) => state = next,
                Err(error) => {
                    let (plugin, cause) = (&subject.id.name, error.message);
                    tracing::error!(plugin, cause, "plugin failed");
                    let entry = Arc::new(Entry::failed(record, cause));
                    state.plugins.insert(subject.id.clone(), entry);
                }
            }
            let entry = state.plugins[&subject.id].clone();
            self.keep_spare(subject, entry);
        }
        state
    }
}

/// The records that are not as `state` has them. A change that changed none, as `enable` does to a
/// plugin that failed, gives those that failed another try.
fn differing(
    state: &State,
    tenant: Option<&Arc<Tenant>>,
    mut stored: BTreeMap<PluginId, Record>,
    is_starting: bool,
) -> Vec<(PluginId, Record)> {
    for (id, _) in state.plugins_of(tenant.map(|tenant| tenant.id())) {
        stored.entry(id.clone()).or_default();
    }
    let (mut changed, mut failed) = (Vec::new(), Vec::new());
    for (id, mut record) in stored {
        let own = state.plugins.get(&id).cloned().unwrap_or_default();
        record.lay_over(&own.record, is_starting);
        if record != own.record {
            changed.push((id, record));
        } else if own.problem.is_some() {
            failed.push((id, record));
        }
    }
    if changed.is_empty() { failed } else { changed }
}
