//! The plugins that serve together.

use std::sync::Arc;

use super::Pick;
use super::routes::Routes;
use crate::{Error, Kind, LoadError, Lookup, Plugin, Route, Rules};

/// One tenant's plugins of every kind, and the rules for them. A set never changes: a request
/// holds one from start to end, so replacing a plugin means making another set.
#[derive(Default)]
pub struct PluginSet {
    all: Vec<Arc<Plugin>>,
    routes: Routes,
    pub(super) rules: Rules,
    /// What one generation may take, on whichever model has the longest chain.
    pub(crate) generation_slots: usize,
}

impl PluginSet {
    /// Refuses routes that conflict with each other, or lie at or below one of `host_paths`.
    /// `plugins` may have a name twice: once as the operator's, and once as the tenant's own.
    pub fn new(
        mut plugins: Vec<Arc<Plugin>>,
        host_paths: &[&str],
        rules: &Rules,
    ) -> Result<Self, LoadError> {
        plugins.sort_by(|left, right| {
            let by_order = left.manifest().order.total_cmp(&right.manifest().order);
            by_order.then_with(|| left.name().cmp(right.name()))
        });
        let mut routes = Routes::default();
        for plugin in &plugins {
            routes.add(plugin, host_paths)?;
        }
        let mut set = Self {
            all: plugins,
            routes,
            rules: rules.clone(),
            generation_slots: 0,
        };
        let bindings = rules.models.values().chain([&rules.default]);
        let chains = bindings.flat_map(|binding| set.chain_for(binding, &Pick::default()));
        set.generation_slots = chains.map(|chain| chain.slots()).max().unwrap_or(0);
        Ok(set)
    }

    /// Every plugin, by rising order and then by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.all.iter()
    }

    /// Routes a request. `path` has its mount, and is still percent-encoded.
    pub fn find(&self, site: &str, method: &str, path: &str) -> Lookup {
        self.routes.find(site, method, path)
    }

    /// The route whose plugin speaks for a request, even one that it does not serve: that of the
    /// path, or on a mount's own port any.
    pub fn speaker(&self, site: &str, method: &str, path: &str) -> Option<Arc<Route>> {
        let of_the_port = || self.routes.first_on(site).filter(|_| !site.is_empty());
        self.find(site, method, path).route().or_else(of_the_port)
    }

    /// The plugin of this name, the tenant's own or the operator's, if it may run jobs now.
    pub fn worker(&self, name: &str, is_own: bool) -> Option<&Arc<Plugin>> {
        let mut named = self.iter().filter(|plugin| plugin.name() == name);
        let plugin = named.find(|plugin| plugin.is_own() == is_own)?;
        let may_run = plugin.grants.jobs().is_ok() && self.check_allowed(plugin).is_ok();
        may_run.then_some(plugin)
    }

    pub(super) fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Plugin>> {
        self.iter().filter(move |one| one.manifest().kind == kind)
    }

    /// Refuses an API plugin that the tenant is barred from.
    pub(crate) fn check_allowed(&self, api: &Plugin) -> Result<(), Error> {
        if api.is_own() || !self.rules.barred.contains(api.name()) {
            return Ok(());
        }
        let message = format!("this tenant may not use the plugin `{}`", api.name());
        Err(Error::new(403, "plugin_not_allowed", message))
    }
}
