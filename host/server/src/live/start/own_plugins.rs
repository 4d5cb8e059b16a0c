//! Tenants' own plugins at a start. They load while the server serves, since after an upgrade each
//! needs the compiler again, and a tenant can choose how long that takes.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::live::Live;
use crate::live::plugins::{Entry, Subject};
use crate::tenants::Tenant;

/// How many tenants have a file in memory at once.
const AT_ONCE: usize = 4;

impl Live {
    /// Returns once none of a tenant's plugins is loading, so that no request runs without one.
    pub async fn wait_for_own_plugins(&self, tenant: &Tenant) {
        loop {
            let published = self.published.notified();
            if !tenant.settings().may_upload || self.next_to_load(tenant).is_none() {
                return;
            }
            published.await;
        }
    }

    /// Has every plugin that is loading serve or fail.
    pub(super) async fn load_own_plugins(self: Arc<Self>) {
        let load = |tenant| self.load_plugins_of(tenant);
        let tenants = stream::iter(self.access.tenants.all());
        tenants.for_each_concurrent(AT_ONCE, load).await;
    }

    /// Each had its trial run when it came.
    async fn load_plugins_of(&self, tenant: Arc<Tenant>) {
        while let Some((name, waiting)) = self.next_to_load(&tenant) {
            let subject = Subject::new(Some(&tenant), &name);
            let loaded = self.load(&subject, &waiting.record, &waiting, None).await;

            let _writing = self.writing.lock().await;
            let (mut state, id) = (self.state(), subject.id);
            if !(state.plugins.get(&id)).is_some_and(|now| Arc::ptr_eq(now, &waiting)) {
                continue;
            }
            match loaded.and_then(|entry| state.with_plugin(&id, Arc::new(entry))) {
                Ok(next) => state = next,
                Err(error) => {
                    let (tenant, cause) = (tenant.name(), error.message);
                    tracing::error!(plugin = name, tenant, cause, "plugin failed");
                    let entry = Entry::failed(waiting.record.clone(), cause);
                    state.plugins.insert(id, Arc::new(entry));
                }
            }
            self.publish(state);
        }
    }

    fn next_to_load(&self, tenant: &Tenant) -> Option<(String, Arc<Entry>)> {
        let snapshot = self.snapshot();
        let mut own = snapshot.state.plugins_of(Some(tenant.id()));
        let (id, entry) = own.find(|(_, entry)| entry.is_loading)?;
        Some((id.name.clone(), entry.clone()))
    }
}
