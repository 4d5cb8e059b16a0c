//! Plugins: the one way in which any of them changes.

mod actions;
mod entry;
mod files;
mod mounts;
mod record;
mod report;
mod settings;
mod trust;
mod upcoming;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use actions::{Edit, Upload, check_settings};
pub use entry::{Entry, bad_plugin};
pub use files::{BuiltIns, Candidate, built_ins};
pub use mounts::{Location, MountSpec, check_mounts};
pub use record::{FolderFile, Record, Source};
pub use report::{PluginDetail, PluginInfo};
pub use settings::{check_setting, type_of};

use super::{Live, Result, State, Stored};
use crate::tenants::Tenant;

/// A tenant's own API plugins are served below this path and the tenant's name.
pub const OWN_MOUNT: &str = "/t";

/// The operator's plugins sort first, and each tenant's together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PluginId {
    /// The id of the tenant whose own plugin it is.
    pub tenant: Option<String>,
    pub name: String,
}

impl PluginId {
    pub fn new(tenant: Option<&str>, name: &str) -> Self {
        let (tenant, name) = (tenant.map(str::to_owned), name.to_owned());
        Self { tenant, name }
    }

    /// What the store knows it by.
    pub fn record_id(&self) -> String {
        let tenant = self.tenant.as_deref().unwrap_or_default();
        format!("plugin/{tenant}/{}", self.name)
    }
}

/// The plugin that a change is about.
#[derive(Clone)]
pub struct Subject {
    pub id: PluginId,
    pub tenant: Option<Arc<Tenant>>,
}

impl Subject {
    pub fn new(tenant: Option<&Arc<Tenant>>, name: &str) -> Self {
        Self {
            id: PluginId::new(tenant.map(|tenant| tenant.id()), name),
            tenant: tenant.cloned(),
        }
    }

    /// How many of its versions are kept.
    pub fn history(&self) -> usize {
        if self.tenant.is_some() { 3 } else { 10 }
    }
}

/// What a change brings, and what becomes of it if its outcome does not load.
#[derive(Clone, Copy)]
pub enum Manner<'a> {
    /// It is refused, and all stays as it was.
    Careful,
    /// The same, and it brings a file.
    Adding(&'a Candidate),
    /// It takes a version away, which must go even if the one beneath it cannot serve.
    Removing,
    /// The same, and if no version is left, the plugin's key-value data goes too.
    Forgetting,
}

impl<'a> Manner<'a> {
    /// The file that is not in the store yet.
    fn fresh(self) -> Option<&'a Candidate> {
        match self {
            Self::Adding(candidate) => Some(candidate),
            Self::Careful | Self::Removing | Self::Forgetting => None,
        }
    }
}

impl Live {
    /// Edits a plugin's record, and has the outcome serve once it is compiled, tried and stored.
    /// `edit` runs again if the plugin was changed meanwhile.
    pub(super) async fn change(
        self: &Arc<Self>,
        subject: &Subject,
        manner: Manner<'_>,
        edit: impl Fn(&mut Record) -> Result<()>,
    ) -> Result<Arc<Entry>> {
        let id = &subject.id;
        loop {
            let known = self.entry(id);
            let before = known.clone().unwrap_or_default();
            let mut record = before.record.clone();
            edit(&mut record)?;
            let prepared = async {
                let entry = self.load(subject, &record, &before, manner.fresh()).await?;
                let models = self.models();
                self.try_out(subject, &entry, &before, &models).await?;
                Ok(Arc::new(entry))
            };
            let prepared = self.along_with_the_fleet(subject, manner.fresh(), prepared);
            let prepared = prepared.await;

            let writing = self.writing.lock().await;
            let mut state = self.state();
            if state.plugins.get(id).map(Arc::as_ptr) != known.as_ref().map(Arc::as_ptr) {
                continue;
            }
            match prepared.and_then(|entry| state.with_plugin(id, entry)) {
                Ok(next) => state = next,
                Err(error) if matches!(manner, Manner::Removing | Manner::Forgetting) => {
                    tracing::error!(plugin = id.name, cause = error.message, "plugin failed");
                    let entry = Entry::failed(record.clone(), error.message);
                    state.plugins.insert(id.clone(), Arc::new(entry));
                }
                Err(error) => return Err(error),
            }
            let entry = state.plugins[id].clone();
            if record.is_blank() {
                state.plugins.remove(id);
            }
            match self.save(&mut state, subject, record, manner).await {
                Err(error) if error.is_stale() => {
                    drop((writing, state, entry));
                    self.catch_up(subject.tenant.as_ref()).await?;
                    continue;
                }
                saved => saved?,
            }
            self.publish(state);
            self.keep_spare(subject.clone(), entry.clone());
            if subject.tenant.is_none() && !self.folder_problems.lock().is_empty() {
                self.retry_folder.notify_one();
            }
            return Ok(entry);
        }
    }

    pub(super) fn entry(&self, id: &PluginId) -> Option<Arc<Entry>> {
        self.snapshot().state.plugins.get(id).cloned()
    }

    async fn save(
        &self,
        state: &mut State,
        to: &Subject,
        record: Record,
        manner: Manner<'_>,
    ) -> Result<()> {
        if let Some(tenant) = &to.tenant {
            // It may have been removed while its plugin compiled.
            self.access.tenants.named(tenant.name())?;
        }
        let is_forgotten = matches!(manner, Manner::Forgetting) && record.current().is_none();
        let (id, record) = (to.id.clone(), Box::new(record));
        let mut write = Stored::Plugin { id, record }.write(&self.access.tenants)?;
        let file = |new: &Candidate| (new.version.digest.clone(), new.file().bytes().to_vec());
        write.file = manner.fresh().map(file);
        write.drops_values_of = is_forgotten.then(|| to.id.name.clone());
        self.write(state, write).await
    }
}
