//! A plugin's machine code, linked to its kind's imports and checked for its exports.

use std::sync::Arc;

use wasmtime::Store;
use wasmtime::component::{Component, Instance, InstancePre};

use super::CodeCache;
use crate::bindings::{filters, handler, policies, renderer, worker};
use crate::instance::Guest;
use crate::{
    Account, Capability, Contract, Kind, LoadError, Manifest, PluginFile, Sandbox, imports,
};

/// All that follows from a plugin's file alone.
pub struct Compiled {
    manifest: Manifest,
    contract: Option<Contract>,
    pub(crate) pre: InstancePre<Guest>,
    exports: Exports,
    worker: Option<worker::GuestIndices>,
    pub(super) memories: usize,
}

impl Compiled {
    /// Takes a file's code from the cache, or has a child process compile it. `uploader` is the
    /// tenant that pays for that, and `None` is the operator.
    pub async fn new(
        sandbox: &Arc<Sandbox>,
        file: PluginFile,
        uploader: Option<&Arc<Account>>,
    ) -> Result<Arc<Self>, LoadError> {
        let file = Arc::new(file);
        let cached = blocking(sandbox, &file, |sandbox, file| {
            let code = sandbox.cache.as_ref()?.read(file.bytes())?;
            Some(Self::link(sandbox, file, &load(sandbox, &code).ok()?))
        });
        if let Some(linked) = cached.await? {
            return linked;
        }
        let code = sandbox.compilers.compile(&file, uploader).await?;
        let folder = match uploader {
            Some(_) => CodeCache::TENANTS,
            None => CodeCache::OPERATOR,
        };
        let linked = blocking(sandbox, &file, move |sandbox, file| {
            let component = load(sandbox, &code).map_err(|error| {
                LoadError::new(format!("cannot load {}: {error:#}", file.origin()))
            })?;
            if let Some(cache) = &sandbox.cache {
                cache.write(folder, file.bytes(), &code);
            }
            Self::link(sandbox, file, &component)
        });
        linked.await?
    }

    /// What the plugin says of itself.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The version of the contract that it was built for.
    pub fn contract(&self) -> Option<Contract> {
        self.contract
    }

    fn link(
        sandbox: &Sandbox,
        file: &PluginFile,
        component: &Component,
    ) -> Result<Arc<Self>, LoadError> {
        let (origin, Manifest { name, kind, .. }) = (file.origin(), &file.manifest);
        let pre = imports::linker(&sandbox.engine, *kind)
            .and_then(|linker| linker.instantiate_pre(component))
            .map_err(|error| {
                LoadError::new(format!(
                    "{origin} imports something that plugins of the kind `{kind}` do not get: \
                     {error:#}"
                ))
            })?;
        let exports = Exports::find(*kind, &pre).map_err(|error| {
            LoadError::new(format!(
                "the plugin `{name}` does not export what the kind `{kind}` must: {error:#}"
            ))
        })?;
        let worker = worker::GuestIndices::new(&pre);
        if let Err(error) = &worker
            && file
                .manifest
                .asked()
                .any(|asked| *asked == Capability::Jobs)
        {
            return Err(LoadError::new(format!(
                "the plugin `{name}` asks for `jobs`, so it must export `worker`: {error:#}"
            )));
        }
        let resources = component.resources_required();
        Ok(Arc::new(Self {
            manifest: file.manifest.clone(),
            contract: file.contract,
            pre,
            exports,
            worker: worker.ok(),
            memories: resources.map_or(1, |resources| resources.num_memories as usize),
        }))
    }
}

/// Hashing and mapping a large file would hold up the streams on this thread.
async fn blocking<T: Send + 'static>(
    sandbox: &Arc<Sandbox>,
    file: &Arc<PluginFile>,
    work: impl FnOnce(&Sandbox, &PluginFile) -> T + Send + 'static,
) -> Result<T, LoadError> {
    let (sandbox, shared) = (sandbox.clone(), file.clone());
    let done = tokio::task::spawn_blocking(move || work(&sandbox, &shared)).await;
    done.map_err(|error| LoadError::new(format!("cannot load {}: {error}", file.origin())))
}

/// `code` must come from [`super::Compilers`] or from the cache.
#[allow(unsafe_code)]
fn load(sandbox: &Sandbox, code: &[u8]) -> wasmtime::Result<Component> {
    // SAFETY: this is what `Engine::precompile_component` wrote in our own child process. It came
    // down a pipe, or from a folder that is private to this user with its checksum intact.
    unsafe { Component::deserialize(&sandbox.engine, code) }
}

/// The functions that an instance of one kind exports.
pub(crate) trait Functions: Sized {
    fn load(
        compiled: &Compiled,
        store: &mut Store<Guest>,
        instance: &Instance,
    ) -> wasmtime::Result<Self>;
}

impl Functions for worker::Guest {
    fn load(
        compiled: &Compiled,
        store: &mut Store<Guest>,
        instance: &Instance,
    ) -> wasmtime::Result<Self> {
        match &compiled.worker {
            Some(indices) => indices.load(store, instance),
            None => wasmtime::bail!("it does not export `worker`"),
        }
    }
}

macro_rules! exports {
    ($($kind:ident: $interface:ident),*) => {
        /// Where a component has the interface of its kind.
        pub(crate) enum Exports {
            $($kind($interface::GuestIndices)),*
        }

        impl Exports {
            fn find(kind: Kind, pre: &InstancePre<Guest>) -> wasmtime::Result<Self> {
                match kind {
                    $(Kind::$kind => $interface::GuestIndices::new(pre).map(Self::$kind)),*
                }
            }
        }

        $(impl Functions for $interface::Guest {
            fn load(
                compiled: &Compiled,
                store: &mut Store<Guest>,
                instance: &Instance,
            ) -> wasmtime::Result<Self> {
                match &compiled.exports {
                    Exports::$kind(indices) => indices.load(store, instance),
                    _ => wasmtime::bail!("it is not of the kind `{}`", Kind::$kind),
                }
            }
        })*
    };
}
exports!(Api: handler, Template: renderer, Sampler: policies, Formatter: filters);
