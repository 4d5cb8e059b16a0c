//! What the store has from earlier runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use sconce_store::LiveWrite;

use crate::admin::ApiError;
use crate::live::bindings::Bindings;
use crate::live::layered::{Layered, LayeredMap};
use crate::live::models::Slot;
use crate::live::plugins::{PluginId, Record};
use crate::live::stored::{BINDING_PREFIX, LastStart};
use crate::live::{Live, State, Stored};

#[derive(Default)]
pub struct Saved {
    pub plugins: BTreeMap<PluginId, Record>,
    pub bindings: Bindings,
    /// In the order of loading, and none loaded yet.
    pub models: Vec<Slot>,
    pub aliases: LayeredMap<String>,
    pub default_model: Layered<String>,
    pub last_start: LastStart,
    /// As in a [`State`].
    pub revisions: BTreeMap<String, i64>,
}

impl Saved {
    pub fn parse(records: Vec<(String, String)>) -> Result<Self, String> {
        let mut saved = Self::default();
        for (id, value) in records {
            match serde_json::from_str(&value) {
                Ok(stored) => saved.add(stored),
                // It may require a plugin, and to serve without it would be to fail open.
                Err(cause) if id.starts_with(BINDING_PREFIX) => {
                    return Err(format!(
                        "the store's record {id} is damaged ({cause}); restore it from a backup"
                    ));
                }
                Err(cause) => tracing::error!(id, %cause, "a stored record is damaged"),
            }
        }
        saved.models.sort_by_key(|slot| slot.number);
        Ok(saved)
    }

    fn add(&mut self, stored: Stored) {
        match stored {
            Stored::Plugin { id, record } => drop(self.plugins.insert(id, *record)),
            Stored::Binding { target, binding } => drop(self.bindings.0.insert(target, binding)),
            Stored::Model { name, number, spec } => self.models.extend(spec.map(|spec| Slot {
                name,
                spec,
                number: Some(number),
                model: Err("it is not loaded yet".to_owned()),
            })),
            Stored::Aliases(aliases) => self.aliases = aliases,
            Stored::DefaultModel(name) => self.default_model = name,
            Stored::LastStart(last) => self.last_start = last,
        }
    }
}

impl Live {
    pub(super) async fn read_saved(&self) -> Result<Saved> {
        let (store, unreadable) = (&self.access.store, "cannot read the live changes");
        // First, so that a change between the two reads is followed later.
        let revisions = store.live_revisions().await.context(unreadable)?;
        let mut records = store.live_records().await.context(unreadable)?;
        records.retain(|(id, _)| self.keeps(id));
        let mut saved = Saved::parse(records).map_err(|fault| anyhow!(fault))?;
        saved.revisions.extend(revisions);
        Ok(saved)
    }

    /// Makes the store agree with the state that a start arrived at. Most starts write nothing.
    pub(super) async fn update_saved(self: &Arc<Self>, start: LastStart) -> Result<(), ApiError> {
        loop {
            let writing = self.writing.lock().await;
            let mut state = self.state();
            let outcome = self.write_differences(&mut state, start.clone()).await;
            self.publish(state);
            match outcome {
                Err(error) if error.is_stale() => drop(writing),
                outcome => return outcome,
            }
            self.catch_up(None).await?;
        }
    }

    /// Tenants' own plugins have nothing declared, so only the operator's records can differ.
    async fn write_differences(&self, state: &mut State, start: LastStart) -> Result<(), ApiError> {
        let mut left = BTreeMap::from_iter(self.access.store.live_records_of("").await?);
        let mut all = records(state);
        all.push(Stored::LastStart(start));
        for stored in all {
            let write = stored.write(&self.access.tenants)?;
            if left.remove(&write.id) != write.value {
                self.write(state, write).await?;
            }
        }
        // A damaged record is left for a later release, or a person, to make sense of.
        left.retain(|_, value| serde_json::from_str::<Stored>(value).is_ok());
        for id in left.into_keys() {
            let removal = LiveWrite {
                id,
                ..LiveWrite::default()
            };
            self.write(state, removal).await?;
        }
        Ok(())
    }
}

fn records(state: &State) -> Vec<Stored> {
    let plugins = state.plugins_of(None).map(|(id, entry)| Stored::Plugin {
        id: id.clone(),
        record: Box::new(entry.record.clone()),
    });
    let bindings = state.bindings.0.clone().into_iter();
    let bindings = bindings.map(|(target, binding)| Stored::Binding { target, binding });
    let shelf = &state.models;
    let models = shelf.slots.iter().filter_map(|slot| {
        let (name, spec) = (slot.name.clone(), Some(slot.spec.clone()));
        slot.number
            .map(|number| Stored::Model { name, number, spec })
    });
    let names = [
        Stored::Aliases(shelf.aliases.clone()),
        Stored::DefaultModel(shelf.default.clone()),
    ];
    plugins.chain(bindings).chain(models).chain(names).collect()
}
