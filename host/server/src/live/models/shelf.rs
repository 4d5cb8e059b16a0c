//! The models of a state, and the names that lead to them.

use std::sync::Arc;

use sconce_sandbox::{Models, ServedModel};

use super::ModelSpec;
use crate::admin::ApiError;
use crate::devices::Share;
use crate::live::Result;
use crate::live::layered::{Layered, LayeredMap};
use crate::spelling::nearest;

/// A model that serves, or a stored one that should.
#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub spec: ModelSpec,
    /// Orders the stored models. One that the start declared has none, and is not stored.
    pub number: Option<u64>,
    /// The model and its share, or why it did not load.
    pub model: Result<(Arc<ServedModel>, Share), String>,
}

#[derive(Clone, Default)]
pub struct Shelf {
    /// In the order of loading.
    pub slots: Vec<Slot>,
    /// An alias outlasts its model, so that unloading and loading again keeps it.
    pub aliases: LayeredMap<String>,
    /// While this one is not loaded, the first is the default.
    pub default: Layered<String>,
}

impl Shelf {
    /// What requests may use.
    pub fn serving(&self) -> Models {
        let loaded = self.slots.iter().flat_map(|slot| &slot.model);
        let mut models: Vec<_> = loaded.map(|(model, _)| model.clone()).collect();
        models.sort_by_key(|model| Some(model.name()) != self.default.value.as_deref());
        let aliases = self.aliases.iter();
        let aliases = aliases.map(|(alias, name)| (alias.clone(), name.clone()));
        Models::new(models, aliases.collect())
    }

    /// The model that serves under this name of its own.
    pub fn find(&self, name: &str) -> Option<&Slot> {
        let mut slots = self.slots.iter();
        slots.find(|slot| slot.name == name && slot.model.is_ok())
    }

    /// What an alias leads to. Any other name stays as it is.
    pub fn unalias(&self, name: String) -> String {
        self.aliases.get(&name).cloned().unwrap_or(name)
    }

    /// The own name of the model that serves under this name or alias.
    pub fn real_name(&self, name: &str) -> Result<String> {
        let real = self.unalias(name.to_owned());
        let slot = self.find(&real).ok_or_else(|| self.unknown(name))?;
        Ok(slot.name.clone())
    }

    pub fn unknown(&self, name: &str) -> ApiError {
        let aliases = self.aliases.iter().map(|(alias, _)| alias);
        let known = self.slots.iter().map(|slot| &slot.name).chain(aliases);
        let others = known.map(String::as_str).filter(|known| *known != name);
        let nearest = nearest(name, others);
        let hint = nearest.map_or(String::new(), |near| format!("; the nearest is `{near}`"));
        ApiError::not_found(format!("no model named `{name}` is loaded{hint}"))
    }

    /// Refuses a name for a new model if requests already mean something else by it.
    pub fn check_free(&self, name: &str) -> Result<()> {
        if self.find(name).is_some() {
            return Err(ApiError::conflict(format!(
                "two models are named `{name}`, so requests could not tell them apart; give the \
                 second another name, or do without one of them"
            )));
        }
        if self.aliases.get(name).is_some() {
            return Err(ApiError::conflict(format!(
                "`{name}` is an alias; remove it, or give the model another name"
            )));
        }
        Ok(())
    }
}
