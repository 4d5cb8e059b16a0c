//! The plugins that serve together.

use std::sync::Arc;

use super::Bound;
use super::routes::Routes;
use crate::bindings::{filters, handler, policies, renderer};
use crate::{Kind, LoadError, Lookup, Plugin};

/// Plugins of every kind, in the order that they run. A set never changes: a request holds one
/// from start to end, so replacing a plugin means making another set.
#[derive(Default)]
pub struct PluginSet {
    all: Vec<Arc<Plugin>>,
    routes: Routes,
    pub(crate) apis: Vec<Arc<Bound<handler::GuestIndices>>>,
    pub(crate) templates: Vec<Arc<Bound<renderer::GuestIndices>>>,
    pub(crate) samplers: Vec<Arc<Bound<policies::GuestIndices>>>,
    pub(crate) formatters: Vec<Arc<Bound<filters::GuestIndices>>>,
}

impl PluginSet {
    /// Refuses routes that conflict with each other or take one of `host_paths`.
    pub fn new(mut plugins: Vec<Arc<Plugin>>, host_paths: &[&str]) -> Result<Self, LoadError> {
        plugins.sort_by(|left, right| {
            let by_order = left.manifest.order.total_cmp(&right.manifest.order);
            by_order.then_with(|| left.name().cmp(right.name()))
        });
        let mut set = Self::default();
        for plugin in &plugins {
            match plugin.manifest.kind {
                Kind::Api => {
                    let api = Bound::new(plugin)?;
                    for pattern in &plugin.manifest.routes {
                        set.routes.add(&api, pattern, host_paths)?;
                    }
                    set.apis.push(api);
                }
                Kind::Template => set.templates.push(Bound::new(plugin)?),
                Kind::Sampler => set.samplers.push(Bound::new(plugin)?),
                Kind::Formatter => set.formatters.push(Bound::new(plugin)?),
            }
        }
        set.all = plugins;
        Ok(set)
    }

    /// Every plugin, by rising order and then by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.all.iter()
    }

    /// Routes a request. `path` is still percent-encoded.
    pub fn find(&self, method: &str, path: &str) -> Lookup {
        self.routes.find(method, path)
    }
}
