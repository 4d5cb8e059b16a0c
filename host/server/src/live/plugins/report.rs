//! Plugins, as the admin API shows them.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::record::Version;
use super::{Entry, MountSpec, OWN_MOUNT, Source, Subject};
use crate::admin::timestamp;
use crate::data_folder::reachable;
use crate::live::canary::Score;
use crate::live::{Live, Result};
use crate::tenants::Tenant;

/// Whether a plugin takes requests.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum PluginState {
    /// It does.
    Serving,
    /// Someone said that it should not.
    Disabled,
    /// It serves only where it is mounted, and has no mount.
    Unmounted,
    /// It should, and `problem` says why it cannot.
    Failed,
    /// It has settings or grants, but no file.
    Absent,
    /// It is a tenant's own, and that tenant may no longer have any.
    Suspended,
    /// It is a tenant's own, and that tenant's requests wait while it is compiled after a start.
    Loading,
}

/// A plugin in brief.
#[derive(Serialize, ToSchema)]
pub struct PluginInfo {
    /// The manifest's.
    pub name: String,
    /// The tenant whose own plugin it is.
    pub tenant: Option<String>,
    state: PluginState,
    /// `api`, `template`, `sampler` or `formatter`.
    kind: Option<String>,
    /// The manifest's `version` of the version that serves.
    pub version: Option<String>,
    /// The server's number for that version.
    pub number: Option<u32>,
    source: Option<Source>,
    /// The SHA-256 of its file.
    pub digest: Option<String>,
    /// What a tenant's own routes begin with.
    mount: Option<String>,
    /// Where the operator has it served. With none, that is the root.
    pub mounts: Vec<MountInfo>,
    /// What the operator has granted it.
    pub grants: Vec<String>,
    /// The version on trial.
    pub canary: Option<CanaryInfo>,
    problem: Option<String>,
}

/// A mount. While it serves, it shows the defaults that it has from the manifest.
#[derive(Serialize, ToSchema)]
pub struct MountInfo {
    #[serde(flatten)]
    pub spec: MountSpec,
    /// The host and port that it listens on, if it has a port of its own and serves.
    pub address: Option<String>,
}

/// A version on trial, and how it has done since its share was set or the server started.
#[derive(Serialize, ToSchema)]
pub struct CanaryInfo {
    number: u32,
    version: String,
    digest: String,
    percent: u8,
    #[serde(flatten)]
    score: Score,
}

/// A plugin in full.
#[derive(Serialize, ToSchema)]
pub struct PluginDetail {
    #[serde(flatten)]
    info: PluginInfo,
    /// The manifest of the version that serves, with its default settings. Of a plugin that does
    /// not serve, only the operator gets it.
    #[schema(value_type = Option<Object>)]
    manifest: Option<Value>,
    /// The version of the plugin contract that it was built for, whenever there is a `manifest`.
    contract: Option<String>,
    /// The settings that replace those defaults.
    #[schema(value_type = Object)]
    settings: Map<String, Value>,
    /// The kept versions, oldest first.
    versions: Vec<VersionInfo>,
    /// The number of the version that a rollback brings back.
    previous: Option<u32>,
}

/// A kept version.
#[derive(Serialize, ToSchema)]
pub struct VersionInfo {
    number: u32,
    version: String,
    source: Source,
    digest: String,
    added_at: Option<String>,
    /// Whether its code is in memory, ready to serve.
    compiled: bool,
}

impl PluginInfo {
    pub(super) fn new(subject: &Subject, entry: &Entry) -> Self {
        let (record, tenant) = (&entry.record, subject.tenant.as_deref());
        let current = record.current();
        let state = match current {
            None => PluginState::Absent,
            Some(_) if !record.is_enabled() => PluginState::Disabled,
            Some(_) if !record.is_active() => PluginState::Unmounted,
            Some(_) if entry.problem.is_some() => PluginState::Failed,
            Some(_) if tenant.is_some_and(|own| !own.settings().may_upload) => {
                PluginState::Suspended
            }
            Some(_) if entry.is_loading => PluginState::Loading,
            Some(_) => PluginState::Serving,
        };
        let contest = entry.contest().filter(|contest| !contest.has_lost());
        let canary = record.canary.zip(contest).and_then(|(canary, contest)| {
            let version = record.version(canary.number)?;
            Some(CanaryInfo {
                number: canary.number,
                version: version.label.clone(),
                digest: version.digest.clone(),
                percent: canary.percent,
                score: contest.score(),
            })
        });
        let mounts = record.mounts.iter().map(|(_, spec)| {
            let mounted = entry.mounts.iter().find(|each| each.spec.at == spec.at);
            let port = mounted.and_then(|mounted| mounted.port.as_ref());
            MountInfo {
                spec: mounted.map_or(spec, |mounted| &mounted.spec).clone(),
                address: port.map(|port| reachable(port.address).to_string()),
            }
        });
        Self {
            mounts: mounts.collect(),
            name: subject.id.name.clone(),
            tenant: tenant.map(|tenant| tenant.name().to_owned()),
            state,
            kind: current.map(|version| version.kind.to_string()),
            version: current.map(|version| version.label.clone()),
            number: current.map(|version| version.number),
            source: current.map(|version| version.source),
            digest: current.map(|version| version.digest.clone()),
            mount: tenant.map(|tenant| format!("{OWN_MOUNT}/{}", tenant.name())),
            grants: record.grants.iter().map(|(text, _)| text.clone()).collect(),
            canary,
            problem: entry.problem.clone(),
        }
    }
}

impl Live {
    /// The plugins of a tenant or of the operator, by name.
    pub fn list_plugins(&self, tenant: Option<&Arc<Tenant>>) -> Vec<PluginInfo> {
        let snapshot = self.snapshot();
        let entries = snapshot.state.plugins_of(tenant.map(|tenant| tenant.id()));
        entries
            .map(|(id, entry)| PluginInfo::new(&Subject::new(tenant, &id.name), entry))
            .collect()
    }

    /// All that is known of one plugin. The manifest of one that does not serve costs a read of its
    /// whole file, and is left out unless `reads_file`.
    pub async fn inspect(
        &self,
        tenant: Option<&Arc<Tenant>>,
        name: &str,
        reads_file: bool,
    ) -> Result<PluginDetail> {
        let subject = Subject::new(tenant, name);
        let entry = self.existing(&subject)?;
        let record = &entry.record;
        let contents = match (entry.plugin(), record.current()) {
            (Some(plugin), _) => Some((plugin.manifest().clone(), plugin.compiled().contract())),
            (None, Some(version)) if reads_file => {
                let file = self.file(&subject, version).await.ok();
                file.map(|file| (file.manifest, file.contract))
            }
            (None, _) => None,
        };
        let (manifest, contract) = contents.unzip();
        let describe = |version: &Version| VersionInfo {
            number: version.number,
            version: version.label.clone(),
            source: version.source,
            digest: version.digest.clone(),
            added_at: version.added_at.map(timestamp),
            compiled: entry.holds(version),
        };
        let settings = record.settings.iter();
        Ok(PluginDetail {
            info: PluginInfo::new(&subject, &entry),
            manifest: manifest.and_then(|manifest| serde_json::to_value(manifest).ok()),
            contract: contract.flatten().map(|contract| contract.to_string()),
            settings: settings
                .map(|(key, to)| (key.clone(), to.clone()))
                .collect(),
            versions: record.versions().iter().map(describe).collect(),
            previous: record.previous().map(|version| version.number),
        })
    }
}
