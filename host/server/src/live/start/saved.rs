//! What the store has from earlier runs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use crate::access::Access;
use crate::live::bindings::Bindings;
use crate::live::layered::{Layered, LayeredMap};
use crate::live::models::Slot;
use crate::live::plugins::{PluginId, Record};
use crate::live::stored::{BINDING_PREFIX, LastStart};
use crate::live::{State, Stored};

#[derive(Default)]
pub struct Saved {
    pub plugins: BTreeMap<PluginId, Record>,
    pub bindings: Bindings,
    /// In the order of loading, and none loaded yet.
    pub models: Vec<Slot>,
    pub aliases: LayeredMap<String>,
    pub default_model: Layered<String>,
    pub last_start: LastStart,
}

impl Saved {
    pub async fn read(access: &Access) -> Result<Self> {
        let records = access.store.live_records().await;
        let mut saved = Self::default();
        for (id, value) in records.context("cannot read the live changes")? {
            match serde_json::from_str(&value) {
                Ok(stored) => saved.add(stored),
                // It may require a plugin, and to serve without it would be to fail open.
                Err(cause) if id.starts_with(BINDING_PREFIX) => {
                    bail!("the store's record {id} is damaged ({cause}); restore it from a backup")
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

    /// Makes the store agree with the state that a start arrived at. Most starts write nothing.
    pub async fn update(access: &Access, state: &State, start: LastStart) -> Result<()> {
        let mut stale = BTreeMap::from_iter(access.store.live_records().await?);
        for stored in records(state).chain([Stored::LastStart(start)]) {
            let write = stored.write(&access.tenants)?;
            if stale.remove(&write.id) != write.value {
                access.store.write_live(write).await?;
            }
        }
        // A damaged record is left for a later release, or a person, to make sense of.
        stale.retain(|_, value| serde_json::from_str::<Stored>(value).is_ok());
        for id in stale.into_keys() {
            let removal = sconce_store::LiveWrite {
                id,
                ..Default::default()
            };
            access.store.write_live(removal).await?;
        }
        Ok(())
    }
}

fn records(state: &State) -> impl Iterator<Item = Stored> {
    let plugins = state.plugins.iter().map(|(id, entry)| Stored::Plugin {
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
    plugins.chain(bindings).chain(models).chain([
        Stored::Aliases(shelf.aliases.clone()),
        Stored::DefaultModel(shelf.default.clone()),
    ])
}
