//! From a `.wasm` file to a plugin that is ready to instantiate.

mod binding;
mod cache;
mod chain;
mod compiled;
mod compiler;
mod contract;
mod file;
mod interrupts;
mod manifest;
mod mount;
mod routes;
mod set;

use std::sync::Arc;

use serde_json::{Map, Value};

pub use binding::{Binding, Rules};
pub(crate) use cache::CodeCache;
pub(crate) use chain::{Chain, PICK_OPTION, Pick};
pub use compiled::Compiled;
pub(crate) use compiled::Functions;
pub(crate) use compiler::Compilers;
pub use compiler::{COMPILER_COMMAND, run_compiler};
pub use contract::Contract;
pub use file::PluginFile;
pub use manifest::{Example, Kind, Manifest};
pub use mount::{Mount, MountDefaults};
pub(crate) use routes::below;
pub use routes::{Lookup, Route};
pub use set::PluginSet;

use crate::capability::Grants;
use crate::{Grant, LoadError};

/// What is decided about a plugin outside its file.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    /// Laid over the defaults in its manifest.
    pub settings: Map<String, Value>,
    /// What the operator allows it. Those that its manifest does not ask for are ignored.
    pub grants: Vec<Grant>,
    /// The tenant that it belongs to, if it is not the operator's.
    pub owner: Option<String>,
    /// Where its routes are served.
    pub mounts: Vec<Mount>,
}

/// Compiled code with its setup. It never changes: a new setup makes a new plugin, at little cost.
pub struct Plugin {
    compiled: Arc<Compiled>,
    /// What `context.config` returns.
    pub(crate) config: String,
    /// Whether its settings have one of the keys in its manifest's `only_with`.
    is_switched_on: bool,
    pub(crate) grants: Grants,
    owner: Option<String>,
    mounts: Vec<Mount>,
}

impl Plugin {
    /// Refuses a plugin that asks for a capability that it is not granted.
    pub fn new(compiled: &Arc<Compiled>, setup: Setup) -> Result<Arc<Self>, LoadError> {
        let manifest = compiled.manifest();
        let grants = Grants::new(manifest, setup.grants)?;
        for mount in &setup.mounts {
            mount.check(&manifest.name, setup.owner.is_some())?;
        }
        let mut config = manifest.config.clone();
        config.extend(setup.settings);
        let is_set = |key: &String| config.get(key).is_some_and(|value| !value.is_null());
        Ok(Arc::new(Self {
            is_switched_on: manifest.only_with.iter().any(is_set),
            compiled: compiled.clone(),
            config: Value::Object(config).to_string(),
            grants,
            owner: setup.owner,
            mounts: setup.mounts,
        }))
    }

    /// A plugin to start once and never to serve, whose capabilities are all denied.
    pub(crate) fn ungranted(compiled: &Arc<Compiled>, mount: Mount) -> Arc<Self> {
        Arc::new(Self {
            is_switched_on: false,
            compiled: compiled.clone(),
            config: Value::Object(compiled.manifest().config.clone()).to_string(),
            grants: Grants::default(),
            owner: None,
            mounts: vec![mount],
        })
    }

    /// Its code, from which to make it again with another setup.
    pub fn compiled(&self) -> &Arc<Compiled> {
        &self.compiled
    }

    /// What the plugin says of itself.
    pub fn manifest(&self) -> &Manifest {
        self.compiled.manifest()
    }

    /// The name in its manifest.
    pub fn name(&self) -> &str {
        &self.manifest().name
    }

    /// The tenant that it belongs to, if it is not the operator's.
    pub fn owner(&self) -> Option<&str> {
        self.owner.as_deref()
    }

    /// Where its routes are served.
    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    /// Whether it is a tenant's own, which the operator has not vouched for.
    pub(crate) fn is_own(&self) -> bool {
        self.owner.is_some()
    }

    /// Whether only a generation's options can give it work.
    pub(crate) fn is_dormant(&self) -> bool {
        !self.is_switched_on && !self.manifest().only_with.is_empty()
    }

    /// How many of the pool's slots an instance takes.
    pub(crate) fn slots(&self) -> usize {
        self.compiled.memories.max(1)
    }
}
