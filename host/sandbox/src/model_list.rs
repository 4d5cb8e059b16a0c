//! The models that a request may use, under their names and aliases.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ServedModel;

/// A list that never changes, and is cheap to clone.
#[derive(Clone, Default)]
pub struct Models {
    models: Arc<[Arc<ServedModel>]>,
    aliases: Arc<BTreeMap<String, String>>,
}

impl Models {
    /// The default model comes first. `aliases` maps each to a name; those that lead nowhere, or
    /// would hide a model, are left out.
    pub fn new(models: Vec<Arc<ServedModel>>, mut aliases: BTreeMap<String, String>) -> Self {
        let exists = |name: &str| models.iter().any(|model| model.name() == name);
        aliases.retain(|alias, name| exists(name) && !exists(alias));
        Self {
            models: models.into(),
            aliases: Arc::new(aliases),
        }
    }

    /// The models whose own name is allowed, with their aliases.
    pub fn only(&self, allows: impl Fn(&str) -> bool) -> Self {
        let models = self.iter().filter(|model| allows(model.name()));
        Self::new(models.cloned().collect(), (*self.aliases).clone())
    }

    /// The default one first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<ServedModel>> {
        self.models.iter()
    }

    /// By name or alias.
    pub fn find(&self, name: &str) -> Option<&Arc<ServedModel>> {
        let name = self.aliases.get(name).map_or(name, String::as_str);
        self.iter().find(|model| model.name() == name)
    }

    /// The models' names, and then the aliases.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.iter().map(|model| model.name());
        names.chain(self.aliases.keys().map(String::as_str))
    }

    /// A `describe` object for each name, so that every protocol lists aliases too.
    pub(crate) fn descriptions(&self) -> Vec<String> {
        let describe = |name| Some(self.find(name)?.describe_as(name));
        self.names().filter_map(describe).collect()
    }
}
