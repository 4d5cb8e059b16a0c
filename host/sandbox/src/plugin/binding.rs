//! What an operator says about which plugins serve a model.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};

/// The plugins that serve a model, by name. A kind that is left out is served by every plugin of
/// that kind, in order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binding {
    /// The one template.
    pub template: Option<String>,
    /// In the order that their stages run.
    pub samplers: Option<Vec<String>>,
    /// In the order that the reply passes through them.
    pub formatters: Option<Vec<String>>,
    /// The operator's plugins that always run. With any, the ways around them are refused.
    #[serde(deserialize_with = "null_as_empty")]
    pub required: Vec<String>,
    /// What a request may pick, beside the bound plugins and its tenant's own.
    #[serde(deserialize_with = "null_as_empty")]
    pub allowed: Vec<String>,
}

impl Binding {
    /// This binding laid over a wider one. It can add to what that requires and allows, and can
    /// take nothing from either.
    #[must_use]
    pub fn over(&self, base: &Self) -> Self {
        let union = |base: &[String], more: &[String]| {
            let new = more.iter().filter(|name| !base.contains(name));
            base.iter().chain(new).cloned().collect()
        };
        Self {
            template: self.template.as_ref().or(base.template.as_ref()).cloned(),
            samplers: self.samplers.as_ref().or(base.samplers.as_ref()).cloned(),
            formatters: (self.formatters.as_ref())
                .or(base.formatters.as_ref())
                .cloned(),
            required: union(&base.required, &self.required),
            allowed: union(&base.allowed, &self.allowed),
        }
    }

    /// Every plugin that it mentions.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        (self.template.iter())
            .chain(self.samplers.iter().flatten())
            .chain(self.formatters.iter().flatten())
            .chain(&self.required)
            .chain(&self.allowed)
            .map(String::as_str)
    }
}

fn null_as_empty<'de, D: Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(source).map(Option::unwrap_or_default)
}

/// How one tenant may use a set's plugins. The default binds nothing and bars nothing.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// For a model that `models` lacks.
    pub default: Binding,
    /// By the model's own name. Each is whole, and takes nothing from `default`.
    pub models: BTreeMap<String, Binding>,
    /// The operator's plugins that the tenant may not use. A required one runs all the same.
    pub barred: BTreeSet<String>,
}
