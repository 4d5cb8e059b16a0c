//! Loads models on one set of compute threads, within one memory budget.

use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use parking_lot::{Mutex, MutexGuard};
use sconce_sandbox::ServedModel;
use tokio::sync::oneshot;

use super::ModelSpec;
use crate::devices::{Devices, Room, Share};
use crate::model_args::ModelArgs;

pub struct Loader {
    flags: ModelArgs,
    devices: Devices,
    pub budget: usize,
    resident: Mutex<Vec<Resident>>,
    /// Held for a whole load, so that two cannot count on the same memory or name.
    pub turn: tokio::sync::Mutex<()>,
}

/// A model in memory. One that is unloaded stays while requests hold it.
struct Resident {
    name: String,
    model: Weak<ServedModel>,
    share: Share,
    is_unloaded: bool,
}

impl Loader {
    /// Starts the compute threads.
    pub fn new(flags: ModelArgs, budget: Option<usize>) -> Result<Self> {
        Ok(Self {
            devices: flags.devices()?,
            flags,
            budget: budget.unwrap_or_else(sconce_engine::free_memory),
            resident: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        })
    }

    /// How much of the budget is taken.
    pub fn used(&self) -> usize {
        self.bytes_of(|_| true)
    }

    /// How much of that is held by models that were unloaded.
    pub fn unloading(&self) -> usize {
        self.bytes_of(|resident| resident.is_unloaded)
    }

    /// Notes that new requests no longer find the model of this name.
    pub fn note_unloaded(&self, name: &str) {
        for resident in self.resident.lock().iter_mut() {
            resident.is_unloaded |= resident.name == name;
        }
    }

    fn bytes_of(&self, counts: impl Fn(&Resident) -> bool) -> usize {
        let all = self.residents();
        let counted = all.iter().filter(|resident| counts(resident));
        counted.map(|resident| resident.share.of_budget()).sum()
    }

    fn shares(&self) -> Vec<Share> {
        self.residents()
            .iter()
            .map(|resident| resident.share)
            .collect()
    }

    fn residents(&self) -> MutexGuard<'_, Vec<Resident>> {
        let mut all = self.resident.lock();
        all.retain(|resident| resident.model.strong_count() > 0);
        all
    }

    /// Returns the model and its share. It loads on a thread of its own, since that may take minutes.
    pub async fn load(&self, spec: &ModelSpec) -> Result<(Arc<ServedModel>, Share)> {
        let (began, used) = (Instant::now(), self.used());
        let (args, source) = (spec.over(&self.flags), spec.source.clone());
        let devices = self.devices.clone();
        let room = Room {
            budget: Some(self.budget.saturating_sub(used)),
            others: self.shares(),
        };
        let (sender, loaded) = oneshot::channel();
        std::thread::Builder::new()
            .name("model-loader".to_owned())
            .spawn(move || {
                sconce_engine::wait_for_dropped_engines();
                drop(sender.send(args.start(&source, &devices, &room)));
            })?;
        let loaded = loaded.await.map_err(|_| anyhow!("the load crashed"))?;
        let mut running = loaded.map_err(|error| self.explain(error, used))?;
        if let Some(name) = &spec.name {
            running.info.name.clone_from(name);
        }
        let share = running.share;
        tracing::info!(
            model = running.info.name,
            format = running.info.format,
            context_length = running.engine.context_length(),
            mib = share.bytes >> 20,
            backend = running.backend.to_string(),
            ms = began.elapsed().as_millis() as u64,
            "model loaded"
        );
        let model = ServedModel::new(running.info, running.tokenizer, running.engine);
        let model = Arc::new(model.on_device(&share.device.to_string()));
        self.resident.lock().push(Resident {
            name: model.name().to_owned(),
            model: Arc::downgrade(&model),
            share,
            is_unloaded: false,
        });
        Ok((model, share))
    }

    /// The loader and the engine know only how much memory they were left.
    fn explain(&self, error: anyhow::Error, used: usize) -> anyhow::Error {
        if !error.to_string().contains("memory") {
            return error;
        }
        let [used, unloading, budget] =
            [used, self.unloading(), self.budget].map(|bytes| ByteSize(bytes as u64));
        let mut held = format!("other models hold {used} of the {budget} that --memory allows");
        if unloading.as_u64() > 0 {
            held += &format!(
                "; {unloading} is freed when the requests from before an unload have ended"
            );
        }
        anyhow!("{error:#} ({held})")
    }
}
