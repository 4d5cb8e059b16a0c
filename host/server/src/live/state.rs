//! Everything that serves at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use sconce_sandbox::{LoadError, Plugin, PluginSet, Rules};

use super::Result;
use super::bindings::Bindings;
use super::canary::Contest;
use super::models::Shelf;
use super::plugins::{Entry, OWN_MOUNT, PluginId, bad_plugin};
use crate::admin::ApiError;
use crate::http::HOST_PATHS;

/// Some requests must stay with the old versions, or there is nothing to compare with.
const MAX_CANARY_PERCENT: u32 = 99;

/// Cheap to clone, since it shares the compiled plugins and the models.
#[derive(Clone, Default)]
pub struct State {
    pub plugins: BTreeMap<PluginId, Arc<Entry>>,
    pub bindings: Bindings,
    pub models: Shelf,
    /// How far it follows the store, by the id of a tenant or, for the operator, by an empty one.
    pub revisions: BTreeMap<String, i64>,
}

impl State {
    pub fn revision(&self, owner: &str) -> i64 {
        self.revisions.get(owner).copied().unwrap_or(0)
    }

    /// The plugins of a tenant, by its id, or of the operator.
    pub fn plugins_of<'a>(
        &'a self,
        tenant: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a PluginId, &'a Arc<Entry>)> {
        let first = PluginId::new(tenant, "");
        let from_first = self.plugins.range(first..);
        from_first.take_while(move |(id, _)| id.tenant.as_deref() == tenant)
    }

    /// The canaries at work. Only the operator has any.
    pub fn contests(&self) -> impl Iterator<Item = &Arc<Contest>> {
        let entries = self.plugins_of(None);
        entries.filter_map(|(_, entry)| entry.contest())
    }

    /// One owner's plugins that take requests, with a canary in the place of its old version.
    pub fn serving(&self, tenant: Option<&str>, canary: Option<&Contest>) -> Vec<Arc<Plugin>> {
        let choose = |(id, entry): (&PluginId, &Arc<Entry>)| match canary {
            Some(canary) if canary.plugin.name() == id.name => Some(canary.plugin.clone()),
            _ => entry.plugin().cloned(),
        };
        self.plugins_of(tenant).filter_map(choose).collect()
    }

    /// This state with one plugin changed, if every request could then be served.
    pub fn with_plugin(&self, id: &PluginId, entry: Arc<Entry>) -> Result<Self> {
        let canary = entry.contest().map(|contest| &contest.plugin);
        for plugin in entry.plugin().into_iter().chain(canary) {
            let alone = plugin_set(vec![plugin.clone()], &Rules::default());
            alone.map_err(bad_plugin)?;
        }
        let mut next = self.clone();
        next.plugins.insert(id.clone(), entry);

        let percent: u32 = next.contests().map(|each| u32::from(each.percent)).sum();
        if percent > MAX_CANARY_PERCENT {
            return Err(ApiError::conflict(format!(
                "the canaries would take {percent}% of requests, and together they may take \
                 {MAX_CANARY_PERCENT}%; lower a share, or promote or abort a canary"
            )));
        }
        let canaries = next.contests().filter(|_| id.tenant.is_none());
        for canary in canaries.map(|each| Some(&**each)).chain([None]) {
            let plugins = next.serving(id.tenant.as_deref(), canary);
            plugin_set(plugins, &Rules::default())
                .map_err(|error| ApiError::conflict(error.to_string()))?;
        }
        Ok(next)
    }
}

/// A set whose routes stay off the host's paths and off those of tenants' own plugins.
pub fn plugin_set(plugins: Vec<Arc<Plugin>>, rules: &Rules) -> Result<PluginSet, LoadError> {
    PluginSet::new(plugins, &[HOST_PATHS, &[OWN_MOUNT]].concat(), rules)
}
