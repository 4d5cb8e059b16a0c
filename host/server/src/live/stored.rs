//! The state's parts, as the store keeps them. A part with no live change is not kept at all.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sconce_sandbox::Binding;
use sconce_store::LiveWrite;
use serde::{Deserialize, Serialize};

use super::layered::{Layered, LayeredMap};
use super::plugins::{PluginId, Record};
use super::{ModelSpec, Result, Target};
use crate::tenants::Tenants;

/// How the id of every binding's record begins.
pub const BINDING_PREFIX: &str = "binding/";

const MODEL_PREFIX: &str = "model/";
const ALIASES: &str = "aliases";
const DEFAULT_MODEL: &str = "default-model";

/// Whether a record is of a model, of the aliases or of the default model.
pub fn is_of_models(record_id: &str) -> bool {
    record_id.starts_with(MODEL_PREFIX) || matches!(record_id, ALIASES | DEFAULT_MODEL)
}

/// One record.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Plugin {
        id: PluginId,
        record: Box<Record>,
    },
    Binding {
        target: Target,
        binding: Layered<Binding>,
    },
    Model {
        name: String,
        /// Models are loaded again by rising number.
        number: u64,
        /// With none, the model was unloaded.
        spec: Option<ModelSpec>,
    },
    Aliases(LayeredMap<String>),
    DefaultModel(Layered<String>),
    LastStart(LastStart),
}

/// What the last start that succeeded was given. Its faults may have arisen live since.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastStart {
    /// The plugins folder.
    pub folder: Option<PathBuf>,
    /// The plugins and models that its declarations refer to.
    pub references: BTreeSet<String>,
}

impl Stored {
    /// What to tell the store.
    pub fn write(&self, tenants: &Tenants) -> Result<LiveWrite> {
        let mut write = LiveWrite::default();
        let is_kept;
        (write.id, is_kept) = match self {
            Self::Plugin { id, record } => {
                write.owner = id.tenant.clone().unwrap_or_default();
                write.tenant_id.clone_from(&id.tenant);
                write.digests = record.digests();
                (id.record_id(), record.is_changed())
            }
            Self::Binding { target, binding } => {
                let [tenant, model] = [&target.tenant, &target.model].map(Option::as_deref);
                let owner = tenant.and_then(|name| tenants.named(name).ok());
                write.tenant_id = owner.map(|owner| owner.id().to_owned());
                let [tenant, model] = [tenant, model].map(Option::unwrap_or_default);
                let id = format!("{BINDING_PREFIX}{tenant}/{model}");
                (id, binding.is_changed())
            }
            Self::Model { name, spec, .. } => (format!("{MODEL_PREFIX}{name}"), spec.is_some()),
            Self::Aliases(aliases) => (ALIASES.to_owned(), aliases.is_changed()),
            Self::DefaultModel(name) => (DEFAULT_MODEL.to_owned(), name.is_changed()),
            Self::LastStart(last) => ("last-start".to_owned(), *last != LastStart::default()),
        };
        if is_kept {
            let value = serde_json::to_string(self).map_err(sconce_store::Error::from)?;
            write.value = Some(value);
        }
        Ok(write)
    }
}
