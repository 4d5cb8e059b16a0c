//! Compares what a start declares with what the server then has.

use std::collections::BTreeSet;

use anyhow::bail;

use crate::admin::ApiError;
use crate::config::Placed;
use crate::live::models::check_alias;
use crate::live::plugins::{PluginId, check_setting, type_of};
use crate::live::{Declared, Live, Result, State};

/// One declaration that refers to a plugin, a setting or a model, and whether that is there.
struct Reference<'a> {
    /// The same from start to start, while the declaration is.
    key: String,
    place: &'a str,
    outcome: Result<()>,
}

impl Live {
    /// Refuses a new declaration that names what there is not, which is most often a misspelling.
    /// One of the `known` ones was right once, so it is only reported. Returns the next `known`.
    pub(super) fn check_references(
        &self,
        declared: &Declared,
        known: &BTreeSet<String>,
    ) -> anyhow::Result<BTreeSet<String>> {
        let mut keys = BTreeSet::new();
        for Reference {
            key,
            place,
            outcome,
        } in self.references(declared)
        {
            match outcome {
                Ok(()) => {}
                Err(cause) if known.contains(&key) => {
                    tracing::error!(place, %cause, "what is declared is gone");
                }
                Err(cause) => bail!("{place}: {cause}"),
            }
            keys.insert(key);
        }
        Ok(keys)
    }

    fn references<'a>(&self, declared: &'a Declared) -> Vec<Reference<'a>> {
        let state = self.state();
        let mut all = Vec::new();
        let mut add = |key, place, outcome| {
            all.push(Reference {
                key,
                place,
                outcome,
            });
        };
        for (name, plugin) in &declared.plugins {
            let outcome = check_plugin(&state, name);
            add(format!("plugin {name}"), &plugin.place, outcome);
            let entry = state.plugins.get(&PluginId::new(None, name));
            let readers = entry.map_or(Vec::new(), |entry| self.readers(name, entry));
            for (key, value) in &plugin.settings {
                // Not the value, which may be a secret.
                let known_by = format!("setting {name}.{key}: {}", type_of(value));
                add(known_by, &plugin.place, check_setting(&readers, key, value));
            }
        }
        for (target, Placed { place, value }) in &declared.bindings {
            let names = Vec::from_iter(value.names()).join(" ");
            let outcome = self.check_binding(&state, target, value);
            add(format!("binding of {target}: {names}"), place, outcome);
        }
        let Placed { place, value } = &declared.aliases;
        for (alias, name) in value {
            let outcome = check_alias(&state, alias).and_then(|()| check_model(&state, name));
            add(format!("alias {alias}={name}"), place, outcome);
        }
        let Placed { place, value } = &declared.default_model;
        if let Some(name) = value {
            let outcome = check_model(&state, &state.models.unalias(name.clone()));
            add(format!("default {name}"), place, outcome);
        }
        all
    }

    /// Says where the server is not as its flags and its config file would suggest.
    pub(super) fn warn_of_surprises(&self) {
        let state = self.state();
        let mut changed = Vec::new();
        for (id, entry) in state.plugins_of(None) {
            let (name, record) = (&id.name, &entry.record);
            let enabled = record.enabled.overrides();
            changed.extend(enabled.then(|| format!("whether `{name}` is enabled")));
            let keys = record.settings.overridden();
            changed.extend(keys.map(|key| format!("the setting {name}.{key}")));
            let grants = record.grants.overridden();
            changed.extend(grants.map(|grant| format!("the grant of {grant} to `{name}`")));
            let mounts = record.mounts.overridden();
            changed.extend(mounts.map(|at| format!("the mount of `{name}` at {at}")));
            for mounted in &entry.mounts {
                let (at, terms) = (mounted.spec.at.to_string(), &mounted.terms);
                let tenant = terms.tenant.as_deref();
                if let Some(Err(cause)) = tenant.map(|name| self.access.tenants.named(name)) {
                    tracing::warn!(plugin = name, at, %cause, "a mount refuses every request");
                } else if terms.cors.allows_any() && (tenant.is_some() || !self.access.needs_key())
                {
                    tracing::warn!(
                        plugin = name,
                        at,
                        "any web page can use a mount with no key"
                    );
                }
            }
        }
        let bindings = state.bindings.0.iter().filter(|(_, set)| set.overrides());
        changed.extend(bindings.map(|(target, _)| format!("the binding of {target}")));
        let aliases = state.models.aliases.overridden();
        changed.extend(aliases.map(|alias| format!("the alias `{alias}`")));
        let default = state.models.default.overrides();
        changed.extend(default.then(|| "the default model".to_owned()));
        for what in changed {
            tracing::warn!(what, "a live change overrides what is declared");
        }
        for cause in self.list_bindings().into_iter().flat_map(|set| set.warning) {
            tracing::warn!(cause, "a binding is incomplete");
        }
        if self.models().iter().next().is_none() {
            tracing::warn!("no model is loaded; load one with `sconce model load MODEL`");
        }
    }
}

fn check_plugin(state: &State, name: &str) -> Result<()> {
    let present = state.plugins_of(None);
    let present = present.filter(|(_, entry)| entry.record.current().is_some());
    let known: Vec<_> = present.map(|(id, _)| id.name.as_str()).collect();
    if known.contains(&name) {
        return Ok(());
    }
    let known = known.join(", ");
    Err(ApiError::not_found(format!(
        "there is no plugin named `{name}`; the plugins are: {known}"
    )))
}

fn check_model(state: &State, name: &str) -> Result<()> {
    let is_known = state.models.slots.iter().any(|slot| slot.name == name);
    is_known
        .then_some(())
        .ok_or_else(|| state.models.unknown(name))
}
