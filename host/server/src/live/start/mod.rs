//! The first state: what the store has, under what this start declares.
//!
//! What is newly declared must work, or the start fails. The rest need not, so that a server can
//! always be started again as it was: a fault there is reported, and the server does without.

mod checks;
mod own_plugins;
mod plugins;
mod saved;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use sconce_sandbox::{Binding, Sandbox, Unmetered};

use super::bindings::Bindings;
use super::folder::{FileProblem, Scan};
use super::models::{Loader, Shelf, Slot};
use super::pace::Pace;
use super::plugins::{Entry, Subject, built_ins};
use super::stored::LastStart;
use super::{Declared, Live, ModelSpec, Target};
use crate::access::Access;
use crate::config::Placed;
use crate::http::Ports;
use crate::model_args::ModelArgs;
use saved::Saved;

impl Live {
    /// Loads what is the operator's, and starts the tasks that load tenants' plugins and that
    /// follow the folder and the canaries.
    pub async fn start(
        sandbox: Arc<Sandbox>,
        access: Arc<Access>,
        ports: Ports,
        model_args: ModelArgs,
        declared: Declared,
    ) -> Result<Arc<Self>> {
        let live = Arc::new(Self {
            built_ins: built_ins(sandbox.limits())?,
            trusted_keys: declared.trusted_keys.clone(),
            loader: Loader::new(model_args, declared.memory)?,
            pace: Pace::new(declared.tenant_plugin_changes),
            max_own_plugins: declared.tenant_plugins,
            operator: Unmetered::new(sconce_store::DEFAULT_TENANT, sandbox.account()),
            sandbox,
            access,
            ports,
            snapshot: Default::default(),
            writing: Default::default(),
            published: Default::default(),
            canary_lost: Default::default(),
            retry_folder: Default::default(),
            folder_problems: Default::default(),
        });
        live.restore(&declared).await?;
        live.warn_of_surprises();

        for (id, entry) in live.state().plugins_of(None) {
            live.keep_spare(Subject::new(None, &id.name), entry.clone());
        }
        tokio::spawn(live.clone().load_own_plugins());
        tokio::spawn(live.clone().abort_lost_canaries());
        if let Some(folder) = declared.folder {
            tokio::spawn(live.clone().follow_folder(folder));
        }
        Ok(live)
    }

    async fn restore(self: &Arc<Self>, declared: &Declared) -> Result<()> {
        let mut saved = Saved::read(&self.access).await?;
        let folder = declared.folder.as_deref();
        let scan = folder.map(|folder| Scan::read(folder, self.sandbox.limits()));
        let scan = scan.transpose().map_err(|fault| anyhow!(fault))?;
        let scan = scan.unwrap_or_default();
        // A folder that has served before may hold a file that was refused while it did.
        let folder = folder.map(std::path::absolute).transpose()?;
        let check_files = |problems: &[FileProblem]| match problems.first() {
            Some(first) if folder != saved.last_start.folder => Err(anyhow!("{}", first.problem)),
            _ => Ok(()),
        };
        check_files(&scan.problems)?;

        self.refresh(&mut saved.plugins, &declared.plugins, &scan)?;
        let records = saved.plugins.into_iter();
        let (own, operators): (BTreeMap<_, _>, _) =
            records.partition(|(id, _)| id.tenant.is_some());
        let (pending, mut shelf) = tokio::try_join!(
            async { Ok(self.compile_all(operators).await) },
            self.open_declared(&declared.models),
        )?;
        shelf.aliases = saved.aliases;
        shelf.default = saved.default_model;
        let mut state = self.state();
        let loading = |(id, record)| (id, Arc::new(Entry::loading(record)));
        state.plugins.extend(own.into_iter().map(loading));
        state.models = shelf;
        state.bindings = declare_bindings(saved.bindings, &declared.bindings);
        self.publish(state);

        self.admit_all(pending).await?;
        let problems = self.apply_scan(&scan).await;
        check_files(&problems)?;
        self.report_files(problems);
        for (slot, model) in self.state().models.slots.iter().zip(&declared.models) {
            let outcome = self.probe_model(slot).await;
            outcome.map_err(|error| placed(&model.place, error))?;
        }
        self.open_stored(saved.models).await;
        self.declare_names(declared);

        let references = self.check_references(declared, &saved.last_start.references)?;
        let start = LastStart { folder, references };
        if let Err(cause) = Saved::update(&self.access, &self.state(), start).await {
            tracing::warn!(%cause, "cannot store what this start declares");
        }
        Ok(())
    }

    async fn open_declared(&self, models: &[Placed<ModelSpec>]) -> Result<Shelf> {
        let mut shelf = Shelf::default();
        for Placed { place, value } in models {
            let slot = self.open_model(value.clone()).await;
            let slot = slot.and_then(|slot| shelf.check_free(&slot.name).map(|()| slot));
            shelf
                .slots
                .push(slot.map_err(|error| placed(place, error))?);
        }
        Ok(shelf)
    }

    /// Loads the models that were loaded live, but for those that a declared one has replaced.
    async fn open_stored(&self, stored: Vec<Slot>) {
        for mut slot in stored {
            let mut state = self.state();
            if state.models.find(&slot.name).is_some() {
                continue;
            }
            // Its bindings and tenants know it by this name, whatever its files say now.
            slot.spec.name = Some(slot.name.clone());
            let opening = async {
                let opened = self.open_model(slot.spec.clone()).await?;
                self.probe_model(&opened).await.map(|()| opened.model)
            };
            slot.model = opening.await.unwrap_or_else(|error| {
                tracing::error!(model = slot.name, cause = error.message, "model failed");
                Err(error.message)
            });
            state.models.slots.push(slot);
            self.publish(state);
        }
    }

    /// Applies the declared aliases and default, now that the models' names are known.
    fn declare_names(&self, declared: &Declared) {
        let mut state = self.state();
        let shelf = &mut state.models;
        shelf.aliases.declare(declared.aliases.value.clone());
        for slot in &shelf.slots {
            // A model that is newly declared takes its name from a stored alias.
            shelf.aliases.set(&slot.name, None);
        }
        let first = shelf.slots.first().filter(|slot| slot.number.is_none());
        let named = declared.default_model.value.clone();
        let default = named.map(|name| shelf.unalias(name));
        let default = default.or_else(|| Some(first?.name.clone()));
        shelf.default.declare(default);
        self.publish(state);
    }
}

fn declare_bindings(mut saved: Bindings, declared: &BTreeMap<Target, Placed<Binding>>) -> Bindings {
    for target in declared.keys() {
        saved.0.entry(target.clone()).or_default();
    }
    saved.0.retain(|target, binding| {
        binding.declare(declared.get(target).map(|placed| placed.value.clone()));
        !binding.is_empty()
    });
    saved
}

fn placed(place: &str, error: impl std::fmt::Display) -> anyhow::Error {
    match place {
        "" => anyhow!("{error}"),
        place => anyhow!("{place}: {error}"),
    }
}
