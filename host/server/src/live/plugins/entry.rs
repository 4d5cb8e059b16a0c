//! From a plugin's record to its compiled versions.

use std::sync::{Arc, OnceLock};

use sconce_sandbox::{Compiled, Kind, LoadError, Models, Mount, Plugin, PluginFile, Setup};
use serde_json::{Map, Value};

use super::mounts::Mounted;
use super::record::{Record, Source, Version};
use super::{Candidate, OWN_MOUNT, Subject};
use crate::admin::ApiError;
use crate::live::canary::Contest;
use crate::live::{Live, Result};

/// A version that is compiled and configured.
#[derive(Clone)]
struct Loaded {
    digest: String,
    provisions: Provisions,
    plugin: Arc<Plugin>,
}

/// What the operator gives a version to run with.
#[derive(Clone, PartialEq)]
struct Provisions {
    settings: Map<String, Value>,
    grants: Vec<String>,
    mounts: Vec<Mount>,
}

/// A plugin's record, and what runs of it.
#[derive(Default)]
pub struct Entry {
    pub record: Record,
    /// Why it does not serve although it should.
    pub problem: Option<String>,
    /// It is a tenant's, and has not been compiled since the start.
    pub is_loading: bool,
    /// Where the operator has it served, while it serves. They keep their ports open.
    pub mounts: Vec<Mounted>,
    current: Option<Loaded>,
    canary: Option<(Loaded, Arc<Contest>)>,
    /// The previous version, so that a rollback need not wait for it.
    spare: OnceLock<Loaded>,
}

impl Entry {
    /// A plugin that takes no requests until it is changed.
    pub fn failed(record: Record, problem: String) -> Self {
        Self {
            record,
            problem: Some(problem),
            ..Self::default()
        }
    }

    /// A plugin that its tenant's requests wait for.
    pub fn loading(record: Record) -> Self {
        Self {
            record,
            is_loading: true,
            ..Self::default()
        }
    }

    /// The version that takes requests.
    pub fn plugin(&self) -> Option<&Arc<Plugin>> {
        let current = self.current.as_ref().filter(|_| self.record.is_active());
        current.map(|current| &current.plugin)
    }

    pub fn contest(&self) -> Option<&Arc<Contest>> {
        self.canary.as_ref().map(|(_, contest)| contest)
    }

    /// Whether this version is compiled and in memory.
    pub fn holds(&self, version: &Version) -> bool {
        self.find(version).is_some()
    }

    fn in_use(&self) -> impl Iterator<Item = &Loaded> {
        let canary = self.canary.iter().map(|(loaded, _)| loaded);
        self.current.iter().chain(canary)
    }

    fn loaded(&self) -> impl Iterator<Item = &Loaded> {
        self.in_use().chain(self.spare.get())
    }

    fn find(&self, version: &Version) -> Option<&Loaded> {
        self.loaded().find(|loaded| loaded.digest == version.digest)
    }
}

impl Provisions {
    fn of(subject: &Subject, record: &Record) -> Self {
        let mounts = record.mounts.iter();
        let mounts = mounts.map(|(_, spec)| spec.at.for_plugin(&subject.id.name));
        let mut mounts: Vec<_> = mounts.collect();
        if mounts.is_empty() {
            let own = subject.tenant.as_ref();
            let prefix = own.map(|own| format!("{OWN_MOUNT}/{}", own.name()));
            mounts.push(Mount {
                prefix: prefix.unwrap_or_default(),
                ..Mount::default()
            });
        }
        let settings = record.settings.iter();
        Self {
            settings: settings
                .map(|(key, to)| (key.clone(), to.clone()))
                .collect(),
            grants: record.grants.iter().map(|(text, _)| text.clone()).collect(),
            mounts,
        }
    }
}

impl Live {
    /// Compiles what a record needs, but for what `before` has. `fresh` is not in the store yet.
    pub(in crate::live) async fn load(
        &self,
        subject: &Subject,
        record: &Record,
        before: &Entry,
        fresh: Option<&Candidate>,
    ) -> Result<Entry> {
        fresh.map_or(Ok(()), |fresh| self.check_signed(fresh))?;
        let mut entry = Entry {
            record: record.clone(),
            ..Entry::default()
        };
        if let Some(spare) = record.previous().and_then(|version| before.find(version)) {
            entry.spare = spare.clone().into();
        }
        // An upload is checked even while its plugin is disabled, since someone waits to hear.
        let is_upload = fresh.is_some_and(|fresh| fresh.version.source == Source::Upload);
        let Some(current) = record.current().filter(|_| record.is_active() || is_upload) else {
            return Ok(entry);
        };
        let load = async |version| {
            self.load_version(subject, record, version, before, fresh)
                .await
        };
        let current = load(current).await?;
        if let Some(canary) = record.canary
            && let Some(version) = record.version(canary.number)
        {
            let loaded = load(version).await?;
            // Counts from other code, settings or shares would not be comparable.
            let goes_on = |contest: &&Arc<Contest>| {
                before.record.canary == Some(canary) && Arc::ptr_eq(&contest.plugin, &loaded.plugin)
            };
            let begin = || Contest::new(loaded.plugin.clone(), canary.percent);
            let contest = before.contest().filter(goes_on).cloned();
            let contest = contest.unwrap_or_else(begin);
            entry.canary = Some((loaded, contest));
        }
        let manifest = current.plugin.manifest();
        if manifest.kind != Kind::Api && record.mounts.iter().next().is_some() {
            return Err(bad_plugin(format!(
                "`{}` is of the kind `{}`, and only an API plugin can be mounted",
                manifest.name, manifest.kind
            )));
        }
        if record.is_active() {
            entry.mounts = self.mount(record, manifest)?;
        }
        entry.current = Some(current);
        Ok(entry)
    }

    /// Gives a trial run to each version of `entry` that has not had one in `before`.
    pub(in crate::live) async fn try_out(
        &self,
        subject: &Subject,
        entry: &Entry,
        before: &Entry,
        models: &Models,
    ) -> Result<()> {
        for Loaded { plugin, .. } in entry.in_use() {
            let mut tried = before.loaded();
            if !tried.any(|tried| Arc::ptr_eq(&tried.plugin, plugin)) {
                self.trial(subject, plugin, models.clone()).await?;
            }
        }
        Ok(())
    }

    /// Readies the previous version of an operator's plugin, in the background.
    pub(in crate::live) fn keep_spare(self: &Arc<Self>, subject: Subject, entry: Arc<Entry>) {
        let record = &entry.record;
        let previous = record.previous().filter(|version| !entry.holds(version));
        let wanted = previous.filter(|_| subject.tenant.is_none() && record.is_active());
        let Some(version) = wanted.cloned() else {
            return;
        };
        let live = self.clone();
        tokio::spawn(async move {
            let loading = live.load_version(&subject, &entry.record, &version, &entry, None);
            // A rollback would meet any fault again, and report it.
            if let Ok(loaded) = loading.await
                && let Ok(()) = live.trial(&subject, &loaded.plugin, live.models()).await
            {
                entry.spare.get_or_init(|| loaded);
            }
        });
    }

    /// A version's file, from the binary or from the store.
    pub(super) async fn file(&self, subject: &Subject, version: &Version) -> Result<PluginFile> {
        let built_in = self.built_ins.get(&subject.id.name);
        if let Some(built_in) = built_in.filter(|_| version.source == Source::BuiltIn) {
            return Ok(built_in.file().clone());
        }
        let origin = format!("version {} of `{}`", version.number, subject.id.name);
        let record_id = subject.id.record_id();
        let bytes = self
            .access
            .store
            .plugin_file(&record_id, &version.digest)
            .await?;
        let lost = || bad_plugin(format!("the store has lost {origin}; add the file again"));
        let bytes = bytes.ok_or_else(lost)?;
        PluginFile::new(bytes.into(), origin, self.sandbox.limits()).map_err(bad_plugin)
    }

    async fn load_version(
        &self,
        subject: &Subject,
        record: &Record,
        version: &Version,
        before: &Entry,
        fresh: Option<&Candidate>,
    ) -> Result<Loaded> {
        let provisions = Provisions::of(subject, record);
        let tenant = subject.tenant.as_deref();
        let compiled = match before.find(version) {
            Some(known) if known.provisions == provisions => return Ok(known.clone()),
            Some(known) => known.plugin.compiled().clone(),
            None => {
                let file = match fresh.filter(|fresh| fresh.version.digest == version.digest) {
                    Some(fresh) => fresh.file().clone(),
                    None => self.trusted_file(subject, version).await?,
                };
                let payer = tenant.map(|tenant| tenant.account());
                let compiled = Compiled::new(&self.sandbox, file, payer).await;
                compiled.map_err(|error| self.refusal(subject, &error))?
            }
        };
        let grants: Result<_, LoadError> =
            provisions.grants.iter().map(|text| text.parse()).collect();
        let setup = Setup {
            settings: provisions.settings.clone(),
            grants: grants.map_err(bad_plugin)?,
            owner: tenant.map(|tenant| tenant.name().to_owned()),
            mounts: provisions.mounts.clone(),
        };
        let plugin = Plugin::new(&compiled, setup);
        Ok(Loaded {
            plugin: plugin.map_err(|error| self.refusal(subject, &error))?,
            digest: version.digest.clone(),
            provisions,
        })
    }

    async fn trial(&self, subject: &Subject, plugin: &Arc<Plugin>, models: Models) -> Result<()> {
        let scope = self.trial_scope(subject.tenant.as_deref(), models);
        let outcome = sconce_sandbox::trial(&scope, plugin).await;
        outcome.map_err(|error| self.refusal(subject, &error))
    }

    /// Counts the guard that stopped a plugin, if one did.
    fn refusal(&self, subject: &Subject, error: &LoadError) -> ApiError {
        if let Some(guard) = error.guard() {
            let tenant = subject.tenant.as_deref();
            self.access
                .metrics
                .guard_fired(&subject.id.name, guard, tenant);
        }
        bad_plugin(error)
    }
}

/// The file is at fault.
pub fn bad_plugin(cause: impl ToString) -> ApiError {
    ApiError::new(422, "bad_plugin", cause.to_string())
}
