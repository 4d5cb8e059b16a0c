//! From a `.wasm` file to a plugin that is ready to instantiate.

mod cache;
mod file;
mod manifest;
mod routes;
mod set;

use std::sync::Arc;

use wasmtime::Store;
use wasmtime::component::{Component, InstancePre};

pub(crate) use cache::CodeCache;
pub use file::PluginFile;
pub use manifest::{Example, Kind, Manifest};
pub use routes::{Lookup, Route};
pub use set::PluginSet;

use crate::bindings::{filters, handler, policies, renderer};
use crate::instance::Guest;
use crate::{LoadError, Sandbox, imports};

/// A compiled and linked plugin of any kind.
pub struct Plugin {
    pub(crate) manifest: Manifest,
    /// What `context.config` returns.
    pub(crate) config: String,
    pub(crate) pre: InstancePre<Guest>,
}

impl Plugin {
    /// Compiles a file, or takes its code from the cache, and links it to its kind's imports.
    pub fn compile(sandbox: &Sandbox, file: PluginFile) -> Result<Arc<Self>, LoadError> {
        let origin = file.origin();
        let component = component(sandbox, &file)
            .map_err(|error| LoadError(format!("cannot compile {origin}: {error:#}")))?;
        let kind = file.manifest.kind;
        let pre = imports::linker(&sandbox.engine, kind)
            .and_then(|linker| linker.instantiate_pre(&component))
            .map_err(|error| {
                LoadError(format!(
                    "{origin} imports something that plugins of the kind `{kind}` do not get: \
                     {error:#}"
                ))
            })?;
        Ok(Arc::new(Self {
            config: serde_json::Value::Object(file.manifest.config.clone()).to_string(),
            manifest: file.manifest,
            pre,
        }))
    }

    /// What the plugin says of itself.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub(crate) fn name(&self) -> &str {
        &self.manifest.name
    }
}

fn component(sandbox: &Sandbox, file: &PluginFile) -> wasmtime::Result<Component> {
    let compile = || Component::from_binary(&sandbox.engine, &file.component()?);
    match &sandbox.cache {
        Some(cache) => cache.get_or_compile(file.bytes(), compile),
        None => compile(),
    }
}

/// The interface that plugins of one kind export.
pub(crate) trait Export: Sized {
    /// The interface's functions in one instance.
    type Functions;

    fn find(pre: &InstancePre<Guest>) -> wasmtime::Result<Self>;

    fn load(
        &self,
        store: &mut Store<Guest>,
        instance: &wasmtime::component::Instance,
    ) -> wasmtime::Result<Self::Functions>;
}

macro_rules! export {
    ($($interface:ident),*) => {$(
        impl Export for $interface::GuestIndices {
            type Functions = $interface::Guest;

            fn find(pre: &InstancePre<Guest>) -> wasmtime::Result<Self> {
                Self::new(pre)
            }

            fn load(
                &self,
                store: &mut Store<Guest>,
                instance: &wasmtime::component::Instance,
            ) -> wasmtime::Result<Self::Functions> {
                Self::load(self, store, instance)
            }
        }
    )*};
}
export!(handler, renderer, policies, filters);

/// A plugin that is known to export the interface `E`.
pub(crate) struct Bound<E> {
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) export: E,
}

impl<E: Export> Bound<E> {
    fn new(plugin: &Arc<Plugin>) -> Result<Arc<Self>, LoadError> {
        let export = E::find(&plugin.pre).map_err(|error| {
            LoadError(format!(
                "the plugin `{}` does not export what the kind `{}` must: {error:#}",
                plugin.name(),
                plugin.manifest.kind
            ))
        })?;
        let plugin = plugin.clone();
        Ok(Arc::new(Self { plugin, export }))
    }
}
