//! The operator's plugins at a start.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, stream};
use sconce_sandbox::{Kind, Models};

use crate::admin::ApiError;
use crate::live::declared::DeclaredPlugin;
use crate::live::folder::Scan;
use crate::live::plugins::{
    Entry, PluginId, Record, Source, Subject, check_mounts, check_settings,
};
use crate::live::{Live, State};

/// How many plugins are read and compiled at once.
const AT_ONCE: usize = 4;

/// A plugin that has been compiled, but not tried.
pub struct Pending {
    subject: Subject,
    record: Record,
    entry: Result<Entry, ApiError>,
}

impl Live {
    /// Brings the stored records up to date with this binary, these flags and this folder.
    pub(super) fn refresh(
        &self,
        records: &mut BTreeMap<PluginId, Record>,
        declared: &BTreeMap<String, DeclaredPlugin>,
        scan: &Scan,
    ) -> Result<()> {
        for name in self.built_ins.keys().chain(declared.keys()) {
            records.entry(PluginId::new(None, name)).or_default();
        }
        for (id, record) in records.iter_mut().filter(|(id, _)| id.tenant.is_none()) {
            let built_in = self.built_ins.get(&id.name);
            record.set_built_in(built_in.map(|built_in| built_in.version.clone()));
            if scan.has_lost(&id.name, record) {
                record.drop_file();
            }
            let mut declared = declared.get(&id.name).cloned().unwrap_or_default();
            if let Some(built_in) = built_in {
                declared.grant_storage(&built_in.file().manifest);
            }
            let place = declared.place.clone();
            declared.apply(record);
            if !record.is_active() {
                record.canary = None;
            }
            let checked = check_settings(record).and_then(|()| check_mounts(record));
            checked.map_err(|error| anyhow!("{place}: {error}"))?;
        }
        records.retain(|_, record| !record.is_blank());
        Ok(())
    }

    pub(super) async fn compile_all(&self, records: BTreeMap<PluginId, Record>) -> Vec<Pending> {
        let compile = async |(id, record): (PluginId, Record)| {
            let subject = Subject { id, tenant: None };
            let entry = self.load(&subject, &record, &Entry::default(), None).await;
            Pending {
                subject,
                record,
                entry,
            }
        };
        let compiling = stream::iter(records).map(compile);
        compiling.buffered(AT_ONCE).collect().await
    }

    /// Tries each plugin, and has those serve that can.
    pub(super) async fn admit_all(self: &Arc<Self>, mut all: Vec<Pending>) -> Result<()> {
        // A new binary's plugin must not take the routes of one that was serving.
        all.sort_by_key(|pending| is_built_in(&pending.record));
        let mut state = self.state();
        for mut pending in all {
            let mut outcome = self.admit(&state, &pending.subject, pending.entry).await;
            let (subject, record) = (&pending.subject, &mut pending.record);
            let plugin = subject.id.name.as_str();
            if let (Err(error), Some(_)) = (&outcome, record.canary.take()) {
                tracing::error!(plugin, cause = error.message, "canary dropped");
                let entry = self.load(subject, record, &Entry::default(), None).await;
                outcome = self.admit(&state, subject, entry).await;
            }
            match outcome {
                Ok(next) => state = next,
                // Nothing stored has a part in it, so it is the flags that cannot work.
                Err(error) if error.status == 422 && !record.is_changed() => bail!(error),
                Err(error) => {
                    tracing::error!(plugin, cause = error.message, "plugin failed");
                    let entry = Entry::failed(pending.record, error.message);
                    state.plugins.insert(pending.subject.id, Arc::new(entry));
                }
            }
        }
        self.publish(state);
        Ok(())
    }

    async fn admit(
        &self,
        state: &State,
        subject: &Subject,
        entry: Result<Entry, ApiError>,
    ) -> Result<State, ApiError> {
        let entry = entry?;
        // Only its settings can break a built-in plugin. If a built-in template cannot serve a
        // model, that model's own trial will say so.
        let may_be_broken = (entry.plugin()).is_some_and(|plugin| {
            plugin.has_settings() && plugin.manifest().kind != Kind::Template
        });
        let models = match is_built_in(&entry.record) && !may_be_broken {
            true => Models::default(),
            false => self.models(),
        };
        self.try_out(subject, &entry, &Entry::default(), &models)
            .await?;
        state.with_plugin(&subject.id, Arc::new(entry))
    }
}

fn is_built_in(record: &Record) -> bool {
    let current = record.current();
    current.is_some_and(|version| version.source == Source::BuiltIn)
}
