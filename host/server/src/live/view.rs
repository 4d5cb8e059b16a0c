//! What one request gets of the state.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use sconce_sandbox::{Models, Plugin, PluginSet, Route, Rules, Watcher};

use super::Live;
use super::canary::{self, Contest, Referee};
use super::plugins::PluginId;
use super::state::{State, plugin_set};
use crate::http::Terms;
use crate::tenants::{Tenant, TenantSettings};

/// The plugins and models of one request, from its start to its end.
pub struct View {
    /// With one version of each.
    pub plugins: Arc<PluginSet>,
    /// Those that the tenant may use.
    pub models: Models,
    /// Counts the request for the canaries, if there are any.
    pub watcher: Option<Box<dyn Watcher>>,
}

/// A state, and what requests have derived from it.
#[derive(Default)]
pub struct Snapshot {
    pub state: State,
    pub models: Models,
    contests: Arc<[Arc<Contest>]>,
    operators: OnceLock<Arc<PluginSet>>,
    /// By the tenant's id.
    prepared: Mutex<HashMap<String, Arc<Prepared>>>,
}

/// One tenant's share of a snapshot.
struct Prepared {
    /// The settings that it was made for.
    settings: Arc<TenantSettings>,
    models: Models,
    stable: Arc<PluginSet>,
    /// One for each contest.
    with_canary: Vec<Arc<PluginSet>>,
    has_own_plugins: bool,
}

impl Live {
    /// Chooses for one request. It neither waits nor reads the store.
    pub fn view(&self, tenant: &Tenant) -> View {
        let snapshot = self.snapshot();
        let prepared = snapshot.prepared(tenant);
        let contests = &snapshot.contests;
        let drawn = canary::draw(contests);
        // A tenant's own plugin could tell the versions apart, and make just one of them fail.
        let counts = !contests.is_empty() && !prepared.has_own_plugins;
        let referee = || Referee::new(contests.clone(), drawn, self.canary_lost.clone());
        let plugins = drawn.map_or(&prepared.stable, |index| &prepared.with_canary[index]);
        View {
            plugins: plugins.clone(),
            models: prepared.models.clone(),
            watcher: counts.then(|| Box::new(referee()) as Box<dyn Watcher>),
        }
    }

    /// The operator's plugins that serve, under the server's and the models' bindings.
    pub fn plugins(&self) -> Arc<PluginSet> {
        self.snapshot().operators_set()
    }

    /// The terms of the mount that a request leads to, if the operator made one there.
    pub fn terms_at(&self, site: &str, method: &str, path: &str) -> Option<Arc<Terms>> {
        self.terms_of(&*self.plugins().speaker(site, method, path)?)
    }

    /// The terms of a route's mount, if the operator made it.
    pub fn terms_of(&self, route: &Route) -> Option<Arc<Terms>> {
        let plugin = Some(route.plugin()).filter(|plugin| plugin.owner().is_none())?;
        let entry = self.entry(&PluginId::new(None, plugin.name()))?;
        let mounted = entry
            .mounts
            .iter()
            .find(|each| each.mount == *route.mount());
        mounted.map(|mounted| mounted.terms.clone())
    }
}

impl Snapshot {
    pub fn new(state: State) -> Self {
        Self {
            models: state.models.serving(),
            contests: state.contests().cloned().collect(),
            operators: OnceLock::new(),
            prepared: Mutex::default(),
            state,
        }
    }

    pub fn operators_set(&self) -> Arc<PluginSet> {
        let set = self.operators.get_or_init(|| {
            let rules = self.state.bindings.rules(None);
            checked_set(self.state.serving(None, None), &rules)
        });
        set.clone()
    }

    fn prepared(&self, tenant: &Tenant) -> Arc<Prepared> {
        let settings = tenant.settings();
        let known = self.prepared.lock().get(tenant.id()).cloned();
        let fresh = known.filter(|known| Arc::ptr_eq(&known.settings, &settings));
        fresh.unwrap_or_else(|| {
            let prepared = Arc::new(self.prepare(tenant, settings));
            let id = tenant.id().to_owned();
            self.prepared.lock().insert(id, prepared.clone());
            prepared
        })
    }

    fn prepare(&self, tenant: &Tenant, settings: Arc<TenantSettings>) -> Prepared {
        let state = &self.state;
        let names = state.plugins_of(None).map(|(id, _)| id.name.clone());
        let rules = Rules {
            barred: names.filter(|name| !settings.allows_plugin(name)).collect(),
            ..state.bindings.rules(Some(tenant.name()))
        };
        let own = match settings.may_upload {
            true => state.serving(Some(tenant.id()), None),
            false => Vec::new(),
        };
        let set = |canary: Option<&Contest>| {
            checked_set([state.serving(None, canary), own.clone()].concat(), &rules)
        };
        Prepared {
            models: self.models.only(|name| settings.allows_model(name)),
            stable: set(None),
            with_canary: self.contests.iter().map(|each| set(Some(each))).collect(),
            has_own_plugins: !own.is_empty(),
            settings,
        }
    }
}

/// Every change was checked before it was published. Were that wrong, nothing would be served.
fn checked_set(plugins: Vec<Arc<Plugin>>, rules: &Rules) -> Arc<PluginSet> {
    Arc::new(plugin_set(plugins, rules).unwrap_or_else(|cause| {
        tracing::error!(%cause, "the plugins cannot serve together");
        PluginSet::default()
    }))
}
