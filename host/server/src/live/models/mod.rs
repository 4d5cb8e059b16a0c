//! Models: loaded, named and unloaded while the others serve.

mod loader;
mod shelf;
mod spec;

use std::sync::Arc;

use sconce_sandbox::{Models, ServedModel};
use serde::Serialize;
use utoipa::ToSchema;

pub use loader::Loader;
pub use shelf::{Shelf, Slot};
pub use spec::{ModelSpec, check_model_name};

use super::{Live, Result, State, Stored};
use crate::admin::ApiError;

/// The most aliases. A tenant's view of the models copies them.
const MAX_ALIASES: usize = 1024;

/// A model, as the admin API shows it.
#[derive(Serialize, ToSchema)]
pub struct ModelReport {
    /// What requests call it.
    pub name: String,
    /// `serving`, or `failed` for a stored model that did not load at the start.
    state: &'static str,
    /// Whether it serves the requests that name no model.
    default: bool,
    aliases: Vec<String>,
    /// The type that most of its weights are in.
    format: Option<String>,
    context_length: Option<usize>,
    /// Where it computes: `cpu`, `cuda:N` or `metal`.
    device: Option<String>,
    /// The bytes that its weights and its KV cache take there.
    memory: Option<usize>,
    /// What it was loaded with.
    spec: ModelSpec,
    problem: Option<String>,
}

/// All models, and the memory that they share.
#[derive(Serialize, ToSchema)]
pub struct ModelList {
    models: Vec<ModelReport>,
    /// Every alias and its model's name, whether or not that model is loaded.
    aliases: std::collections::BTreeMap<String, String>,
    /// In bytes.
    memory_budget: usize,
    memory_used: usize,
    /// The part of that which unloaded models hold, until the requests from before have ended.
    memory_unloading: usize,
}

impl Live {
    /// Every model, in the order of loading.
    pub fn list_models(&self) -> ModelList {
        let snapshot = self.snapshot();
        let shelf = &snapshot.state.models;
        let describe = |slot| report(shelf, &snapshot.models, slot);
        let aliases = shelf.aliases.iter();
        ModelList {
            models: shelf.slots.iter().map(describe).collect(),
            aliases: aliases
                .map(|(from, to)| (from.clone(), to.clone()))
                .collect(),
            memory_budget: self.loader.budget,
            memory_used: self.loader.used(),
            memory_unloading: self.loader.unloading(),
        }
    }

    /// Loads a model, tries its template, and has it serve now and after a restart.
    pub async fn load_model(&self, mut spec: ModelSpec) -> Result<ModelReport> {
        // The next start may be in another folder.
        spec.anchor(&std::env::current_dir().unwrap_or_default());
        let _turn = self.loader.turn.lock().await;
        let mut slot = self.open_model(spec).await?;
        self.probe_model(&slot).await?;

        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let shelf = &mut state.models;
        shelf.check_free(&slot.name)?;
        let last = shelf.slots.iter().filter_map(|slot| slot.number).max();
        let number = last.unwrap_or_default() + 1;
        slot.number = Some(number);
        shelf.slots.retain(|failed| failed.name != slot.name);
        shelf.slots.push(slot.clone());
        let report = report(shelf, &shelf.serving(), &slot);
        let (name, spec) = (slot.name, Some(slot.spec));
        self.commit(state, &Stored::Model { name, number, spec })
            .await?;
        Ok(report)
    }

    /// New requests no longer find the model. It is freed when those that can have ended.
    pub async fn unload_model(&self, name: &str) -> Result<()> {
        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let shelf = &mut state.models;
        let name = shelf.unalias(name.to_owned());
        let index = shelf.slots.iter().position(|slot| slot.name == name);
        let slot = shelf
            .slots
            .remove(index.ok_or_else(|| shelf.unknown(&name))?);
        match slot.number {
            Some(number) => {
                let (name, spec) = (slot.name, None);
                self.commit(state, &Stored::Model { name, number, spec })
                    .await?;
            }
            None => self.publish(state),
        }
        self.loader.note_unloaded(&name);
        tracing::info!(model = name, "model unloaded");
        Ok(())
    }

    /// Points an alias at a model, in one step even if it pointed at another. Returns the model's
    /// own name.
    pub async fn set_alias(&self, alias: &str, model: &str) -> Result<String> {
        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let model = state.models.real_name(model)?;
        check_alias(&state, alias)?;
        let aliases = &mut state.models.aliases;
        aliases.set(alias, Some(model.clone()));
        if aliases.iter().count() > MAX_ALIASES {
            let message = format!("there may be {MAX_ALIASES} aliases; remove one first");
            return Err(ApiError::conflict(message));
        }
        let changed = Stored::Aliases(aliases.clone());
        self.commit(state, &changed).await.map(|()| model)
    }

    /// Removes an alias, and leaves its model.
    pub async fn remove_alias(&self, alias: &str) -> Result<()> {
        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let aliases = &mut state.models.aliases;
        if aliases.get(alias).is_none() {
            return Err(ApiError::not_found(format!("there is no alias `{alias}`")));
        }
        aliases.set(alias, None);
        let changed = Stored::Aliases(aliases.clone());
        self.commit(state, &changed).await
    }

    /// Chooses the model for requests that name none, and returns its own name.
    pub async fn set_default_model(&self, model: &str) -> Result<String> {
        let _writing = self.writing.lock().await;
        let mut state = self.state();
        let model = state.models.real_name(model)?;
        state.models.default.value = Some(model.clone());
        let changed = Stored::DefaultModel(state.models.default.clone());
        self.commit(state, &changed).await.map(|()| model)
    }

    /// Loads a model that does not serve yet.
    pub(super) async fn open_model(&self, spec: ModelSpec) -> Result<Slot> {
        if let Some(name) = &spec.name {
            check_model_name(name)?;
            self.snapshot().state.models.check_free(name)?;
        }
        let loaded = self.loader.load(&spec).await;
        let (model, share) = loaded.map_err(|error| bad_model(format!("{error:#}")))?;
        check_model_name(model.name())?;
        Ok(Slot {
            name: model.name().to_owned(),
            spec,
            number: None,
            model: Ok((model, share)),
        })
    }

    /// Renders a short conversation for a model.
    pub(super) async fn probe_model(&self, slot: &Slot) -> Result<()> {
        let Ok((model, _)) = &slot.model else {
            return Ok(());
        };
        let alone = Models::new(vec![model.clone()], Default::default());
        let outcome = sconce_sandbox::probe_model(&self.trial_scope(None, alone), model).await;
        outcome.map_err(|error| bad_model(error.to_string()))
    }
}

/// Refuses an alias that would hide a model, or take requests away from a binding.
pub(super) fn check_alias(state: &State, alias: &str) -> Result<()> {
    check_model_name(alias)?;
    let fault = if state.models.slots.iter().any(|slot| slot.name == alias) {
        "a model has that name"
    } else if state.bindings.name_model(alias) {
        "a binding is for a model of that name, and would not cover the alias"
    } else {
        return Ok(());
    };
    let message = format!("`{alias}` cannot be an alias: {fault}");
    Err(ApiError::conflict(message))
}

fn bad_model(message: String) -> ApiError {
    ApiError::new(422, "bad_model", message)
}

fn report(shelf: &Shelf, serving: &Models, slot: &Slot) -> ModelReport {
    let loaded = slot.model.as_ref().ok();
    let model: Option<&Arc<ServedModel>> = loaded.map(|(model, _)| model);
    let aliases = shelf.aliases.iter().filter(|(_, to)| **to == slot.name);
    let default = serving.iter().next();
    ModelReport {
        name: slot.name.clone(),
        state: if model.is_some() { "serving" } else { "failed" },
        default: default.is_some_and(|default| default.name() == slot.name),
        aliases: aliases.map(|(alias, _)| alias.clone()).collect(),
        format: model.map(|model| model.info().format.clone()),
        context_length: model.map(|model| model.engine().context_length()),
        device: loaded.map(|(_, share)| share.device.to_string()),
        memory: loaded.map(|(_, share)| share.bytes),
        spec: slot.spec.clone(),
        problem: slot.model.clone().err(),
    }
}
