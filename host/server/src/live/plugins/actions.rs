//! What an operator or a tenant can do to a plugin. `tenant` is always the plugin's owner.

use std::sync::Arc;

use sconce_sandbox::{Grant, Manifest, PluginFile};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{
    Candidate, Location, Manner, MountSpec, PluginInfo, Record, Source, Subject, bad_plugin,
    check_mounts,
};
use crate::admin::ApiError;
use crate::live::{Live, Result};
use crate::registry::Signatures;
use crate::spelling::nearest;
use crate::tenants::Tenant;

/// Limits on a plugin's settings, beside the manifest's defaults.
const MAX_SETTINGS_BYTES: usize = 1 << 20;
const MAX_SETTINGS_DEPTH: usize = 32;

type Owner<'a> = Option<&'a Arc<Tenant>>;

/// A change to a plugin that needs no new file.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Edit {
    /// Whether it takes requests.
    pub enabled: Option<bool>,
    /// Each key replaces that setting, and `null` brings back the manifest's default.
    #[schema(value_type = Option<Object>)]
    pub settings: Option<Map<String, Value>>,
    /// Capabilities to grant, such as `key-value`. Only the operator may.
    pub grant: Option<Vec<String>>,
    /// Grants to take back.
    pub revoke: Option<Vec<String>>,
    /// Places to serve it, each in the place of any mount that is there. Only for the operator's.
    pub mount: Option<Vec<MountSpec>>,
    /// Places to serve it no more.
    #[schema(value_type = Option<Vec<String>>)]
    pub unmount: Option<Vec<Location>>,
}

/// A new version of a plugin.
pub struct Upload<'a> {
    /// The `.wasm` file.
    pub bytes: Vec<u8>,
    /// Of that file.
    pub signatures: Signatures,
    /// Where it came from, for people to read.
    pub origin: Option<String>,
    /// The percent of requests to try it on. With none, it takes them all.
    pub canary: Option<u8>,
    /// Made together with it, or not at all.
    pub edit: &'a Edit,
}

impl Edit {
    /// Whether it changes what a plugin may reach.
    pub fn touches_grants(&self) -> bool {
        self.grant.iter().chain(&self.revoke).flatten().count() > 0
    }

    fn apply(&self, record: &mut Record) -> Result<()> {
        if let Some(enabled) = self.enabled {
            record.enabled.set(enabled, &true);
        }
        for (key, value) in self.settings.iter().flatten() {
            let value = Some(value).filter(|value| !value.is_null());
            record.settings.set(key, value.cloned());
        }
        for text in self.revoke.iter().flatten() {
            let grant = canonical(text)?;
            record.grants.get(&grant).ok_or_else(|| {
                let held = Vec::from_iter(record.grants.iter().map(|(held, _)| held));
                ApiError::invalid(format!("{grant:?} is not among its grants, {held:?}"))
            })?;
            record.grants.set(&grant, None);
        }
        for text in self.grant.iter().flatten() {
            record.grants.set(&canonical(text)?, Some(true));
        }
        for at in self.unmount.iter().flatten().map(Location::to_string) {
            record.mounts.get(&at).ok_or_else(|| {
                let held = Vec::from_iter(record.mounts.iter().map(|(held, _)| held));
                ApiError::invalid(format!("{at:?} is not among its mounts, {held:?}"))
            })?;
            record.mounts.set(&at, None);
        }
        for spec in self.mount.iter().flatten() {
            record.mounts.set(&spec.at.to_string(), Some(spec.clone()));
        }
        if !record.is_active() {
            record.canary = None;
        }
        check_mounts(record)?;
        check_settings(record)
    }
}

fn canonical(grant: &str) -> Result<String> {
    let grant = grant.parse::<Grant>();
    Ok(grant
        .map_err(|error| ApiError::invalid(error.to_string()))?
        .to_string())
}

/// Refuses settings that the store could not read back, or that have grown without end.
pub fn check_settings(record: &Record) -> Result<()> {
    fn depth(value: &Value) -> usize {
        let below = match value {
            Value::Array(items) => items.iter().map(depth).max(),
            Value::Object(entries) => entries.values().map(depth).max(),
            _ => return 0,
        };
        1 + below.unwrap_or(0)
    }
    let mut bytes = 0;
    for (key, value) in record.settings.iter() {
        bytes += key.len() + value.to_string().len();
        if bytes > MAX_SETTINGS_BYTES || depth(value) > MAX_SETTINGS_DEPTH {
            return Err(ApiError::invalid(format!(
                "a plugin's settings may have {MAX_SETTINGS_BYTES} bytes of JSON in all, nested \
                 {MAX_SETTINGS_DEPTH} deep"
            )));
        }
    }
    Ok(())
}

impl Live {
    /// Adds a plugin, or a new version of one.
    pub async fn add_plugin(
        self: &Arc<Self>,
        tenant: Owner<'_>,
        new: Upload<'_>,
    ) -> Result<PluginInfo> {
        let Upload {
            bytes,
            signatures,
            origin,
            canary,
            edit,
        } = new;
        let mut candidate = self.read_upload(bytes).await?;
        candidate.version.signatures = signatures;
        candidate.version.origin = origin;
        // A tenant's own has its place already.
        candidate.version.needs_mount &= tenant.is_none();
        let subject = Subject::new(tenant, &candidate.name);
        self.check_new_mounts(&subject, edit)?;
        self.check_settings_for(&subject, &[&candidate.file().manifest], edit)?;
        let add = |record: &mut Record| {
            if record.current().is_none() {
                self.check_room(&subject)?;
            }
            edit.apply(record)?;
            record.add(candidate.version.clone(), canary, subject.history())
        };
        let entry = self.change(&subject, Manner::Adding(&candidate), add);
        Ok(PluginInfo::new(&subject, &*entry.await?))
    }

    /// Changes settings, grants, mounts or whether a plugin is enabled. A grant may come before the plugin.
    pub async fn edit_plugin(
        self: &Arc<Self>,
        tenant: Owner<'_>,
        name: &str,
        edit: &Edit,
    ) -> Result<PluginInfo> {
        let subject = Subject::new(tenant, name);
        self.check_new_mounts(&subject, edit)?;
        self.check_new_settings(&subject, edit).await?;
        let apply = |record: &mut Record| {
            // Checked at each try, since the plugin may be removed during its trial run.
            if edit.grant.iter().flatten().count() > 0 {
                Manifest::check_name(name).map_err(ApiError::invalid)?;
            } else {
                self.existing(&subject)?;
            }
            edit.apply(record)
        };
        let entry = self.change(&subject, Manner::Careful, apply);
        let entry = entry.await.map_err(|mut error| {
            if error.status == 422 && edit.revoke.iter().flatten().count() > 0 {
                error.message += ". To take back a grant that a plugin needs, disable it first";
            }
            error
        })?;
        Ok(PluginInfo::new(&subject, &entry))
    }

    /// Serves the version with the number `to`, or else the one that served before.
    pub async fn roll_back(
        self: &Arc<Self>,
        tenant: Owner<'_>,
        name: &str,
        to: Option<u32>,
    ) -> Result<PluginInfo> {
        self.act(tenant, name, |record| record.roll_back(to)).await
    }

    /// Changes a canary's share, or makes a kept version the canary.
    pub async fn set_canary(
        self: &Arc<Self>,
        name: &str,
        number: Option<u32>,
        percent: u8,
    ) -> Result<PluginInfo> {
        let set = |record: &mut Record| record.set_canary(number, percent);
        self.act(None, name, set).await
    }

    /// Promotes or aborts a canary.
    pub async fn end_canary(self: &Arc<Self>, name: &str, promote: bool) -> Result<PluginInfo> {
        let end = |record: &mut Record| record.end_canary(promote);
        self.act(None, name, end).await
    }

    /// Forgets a plugin's uploads and live changes. Returns what is left of it, if the binary or
    /// the folder has one of that name.
    pub async fn remove_plugin(
        self: &Arc<Self>,
        tenant: Owner<'_>,
        name: &str,
    ) -> Result<Option<PluginInfo>> {
        let subject = Subject::new(tenant, name);
        self.existing(&subject)?;
        let remove = |record: &mut Record| {
            let before = record.clone();
            record.reset();
            self.check_removal(&subject, &before, record)
        };
        let entry = self.change(&subject, Manner::Forgetting, remove).await?;
        let left = entry.record.current();
        Ok(left.map(|_| PluginInfo::new(&subject, &entry)))
    }

    /// Aborts each canary that loses, for as long as the server runs.
    pub(in crate::live) async fn abort_lost_canaries(self: Arc<Self>) {
        loop {
            self.canary_lost.notified().await;
            let contests: Vec<_> = self.snapshot().state.contests().cloned().collect();
            for contest in contests.iter().filter(|contest| contest.has_lost()) {
                let subject = Subject::new(None, contest.plugin.name());
                let abort = |record: &mut Record| {
                    // The operator may have been quicker, and begun another.
                    let entry = self.existing(&subject)?;
                    if entry.contest().is_some_and(|now| Arc::ptr_eq(now, contest)) {
                        record.canary = None;
                    }
                    Ok(())
                };
                let outcome = self.change(&subject, Manner::Removing, abort).await;
                let (plugin, score) = (contest.plugin.name(), contest.score());
                let version = contest.plugin.manifest().version.as_str();
                let detail = json!({
                    "plugin": plugin, "version": version, "old": score.old, "new": score.new,
                });
                let not_stored = outcome.err().map(|error| error.message);
                tracing::warn!(plugin, version, ?score, not_stored, "canary rolled back");
                self.access.audit.system("canary rollback", detail).await;
            }
        }
    }

    async fn act(
        self: &Arc<Self>,
        tenant: Owner<'_>,
        name: &str,
        edit: impl Fn(&mut Record) -> Result<()>,
    ) -> Result<PluginInfo> {
        let subject = Subject::new(tenant, name);
        self.existing(&subject)?;
        let entry = self.change(&subject, Manner::Careful, edit).await?;
        Ok(PluginInfo::new(&subject, &entry))
    }

    pub(super) async fn read_upload(&self, bytes: Vec<u8>) -> Result<Candidate> {
        let sandbox = self.sandbox.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let file = PluginFile::new(bytes.into(), "the file".to_owned(), sandbox.limits());
            file.map(|file| Candidate::new(file, Source::Upload))
        });
        reading.await.map_err(bad_plugin)?.map_err(bad_plugin)
    }

    pub(super) fn existing(&self, subject: &Subject) -> Result<Arc<super::Entry>> {
        self.entry(&subject.id).ok_or_else(|| {
            let snapshot = self.snapshot();
            let known = snapshot.state.plugins_of(subject.id.tenant.as_deref());
            let name = &subject.id.name;
            let nearest = nearest(name, known.map(|(id, _)| id.name.as_str()));
            let hint = nearest.map_or(String::new(), |near| format!("; the nearest is `{near}`"));
            ApiError::not_found(format!("there is no plugin named `{name}`{hint}"))
        })
    }

    fn check_new_mounts(&self, subject: &Subject, edit: &Edit) -> Result<()> {
        for spec in edit.mount.iter().flatten() {
            if subject.tenant.is_some() {
                let message = "a tenant's own plugin is served under /t/TENANT, and has no mounts";
                return Err(ApiError::invalid(message));
            }
            if let Some(name) = spec.tenant() {
                self.access.tenants.named(name)?;
            }
        }
        Ok(())
    }

    fn check_room(&self, subject: &Subject) -> Result<()> {
        let Some(tenant) = subject.id.tenant.as_deref() else {
            return Ok(());
        };
        let snapshot = self.snapshot();
        let own = snapshot.state.plugins_of(Some(tenant));
        let count = own.filter(|(_, entry)| entry.record.current().is_some());
        let most = self.max_own_plugins;
        if count.count() >= most {
            return Err(ApiError::conflict(format!(
                "a tenant may have {most} plugins of its own; remove one first"
            )));
        }
        Ok(())
    }

    fn check_removal(&self, subject: &Subject, before: &Record, after: &Record) -> Result<()> {
        let name = &subject.id.name;
        let fault = match (before.current().map(|version| version.source), &before.file) {
            (Some(Source::Folder), Some(file)) => format!(
                "`{name}` comes from {:?} in the plugins folder; delete that file, or disable it",
                file.name
            ),
            (Some(Source::BuiltIn), _) if before == after => {
                format!("`{name}` is built in, so it can be disabled but not removed")
            }
            (Some(_), _) if subject.tenant.is_none() && after.current().is_none() => {
                let Some(target) = self.snapshot().state.bindings.requiring(name) else {
                    return Ok(());
                };
                format!("the binding of {target} requires `{name}`; change that binding first")
            }
            _ => return Ok(()),
        };
        Err(ApiError::conflict(fault))
    }
}
