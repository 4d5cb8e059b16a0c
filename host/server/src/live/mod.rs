//! All that can change while the server runs: plugins, bindings and models. docs/live.md is the
//! manual.
//!
//! A [`State`] never changes. A change does its slow work first, such as compiling, with no lock.
//! Then it takes [`Live::writing`], checks itself against the state of that moment, writes to the
//! store, and publishes a new state. Requests finish on the [`View`] that they began with.

mod bindings;
mod canary;
mod declared;
mod folder;
mod layered;
mod models;
mod pace;
mod plugins;
mod start;
mod state;
mod stored;
mod view;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use sconce_sandbox::{Models, Sandbox, Scope, Unmetered};
use tokio::sync::Notify;

pub use bindings::{BindingInfo, BindingSpec, Target};
pub use declared::{Declared, LiveArgs, setting};
pub use folder::FileProblem;
pub use models::{ModelList, ModelReport, ModelSpec};
pub use plugins::{Edit, Location, MountSpec, PluginDetail, PluginInfo, Upload, built_ins};
pub use view::View;

use crate::access::Access;
use crate::http::Ports;
use crate::tenants::Tenant;
use state::State;
use stored::Stored;
use view::Snapshot;

type Result<T, E = crate::admin::ApiError> = std::result::Result<T, E>;

/// The plugins, bindings and models that serve, and the ways to change them.
pub struct Live {
    sandbox: Arc<Sandbox>,
    access: Arc<Access>,
    built_ins: plugins::BuiltIns,
    loader: models::Loader,
    ports: Ports,
    pace: pace::Pace,
    /// The most plugins that one tenant may have.
    max_own_plugins: usize,
    /// Pays for the trial runs of the operator's plugins and models.
    operator: Arc<Unmetered>,
    snapshot: RwLock<Arc<Snapshot>>,
    /// Held from a change's last check until it is published.
    writing: tokio::sync::Mutex<()>,
    /// Wakes those that wait for another state.
    published: Notify,
    canary_lost: Arc<Notify>,
    /// Tells the folder's watcher that a file which was refused may fit now.
    retry_folder: Notify,
    folder_problems: Mutex<Vec<FileProblem>>,
}

impl Live {
    /// Every model that serves, the default first.
    pub fn models(&self) -> Models {
        self.snapshot().models.clone()
    }

    /// Drops the plugins and bindings of a tenant that the store has removed.
    pub async fn forget_tenant(&self, tenant: &Tenant) {
        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let theirs = |id: &plugins::PluginId| id.tenant.as_deref() == Some(tenant.id());
        state.plugins.retain(|id, _| !theirs(id));
        state.bindings.forget(tenant.name());
        self.pace.forget(tenant);
        self.publish(state);
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.read().clone()
    }

    /// A copy to make the next state from.
    fn state(&self) -> State {
        self.snapshot().state.clone()
    }

    fn publish(&self, state: State) {
        let next = Arc::new(Snapshot::new(state));
        // The last one may hold a model, which is slow to drop, so it outlives the lock.
        let _last = std::mem::replace(&mut *self.snapshot.write(), next);
        self.published.notify_waiters();
    }

    /// Publishes a state once the store has the one record in which it differs.
    async fn commit(&self, state: State, changed: &Stored) -> Result<()> {
        self.access
            .store
            .write_live(changed.write(&self.access.tenants)?)
            .await?;
        self.publish(state);
        Ok(())
    }

    /// Where a trial runs. A tenant pays for its own, and sees only its own models in it.
    fn trial_scope(&self, tenant: Option<&Tenant>, models: Models) -> Arc<Scope> {
        let snapshot = self.snapshot();
        let (payer, models) = match tenant {
            Some(tenant) => {
                let settings = tenant.settings();
                // By its id, which is what its key-value data is kept under.
                let payer = Unmetered::new(tenant.id(), tenant.account().clone());
                (payer, models.only(|name| settings.allows_model(name)))
            }
            None => (self.operator.clone(), models),
        };
        let plugins = snapshot.operators_set();
        Scope::new(self.sandbox.clone(), plugins, models, payer, "trial", None)
    }
}
