//! Chooses the device for each model, and how much of a GPU's memory it gets.

mod gpus;
mod need;
#[cfg(test)]
mod tests;

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use sconce_kernels::{Backend, DeviceChoice, Level};

pub use gpus::{Gpus, Installed, first_line};
pub use need::Need;

/// The value of `--device`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// The first GPU that the model fits, or else the CPU.
    Auto,
    Only(DeviceChoice),
}

impl FromStr for Wanted {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        let device = text.parse().map(Self::Only);
        device.map_err(|_| "expected auto, cpu, cuda, cuda:N or metal")
    }
}

/// What a loaded model takes.
#[derive(Debug, Clone, Copy)]
pub struct Share {
    pub device: DeviceChoice,
    /// Its weights, its draft's, and its KV cache when that is full.
    pub bytes: usize,
    /// What it needs on a GPU during a step. Between steps, that looks free.
    workspace: usize,
}

impl Share {
    /// What counts against `--memory`.
    pub fn of_budget(&self) -> usize {
        match self.device.shares_main_memory() {
            true => self.bytes,
            false => 0,
        }
    }
}

/// What a new model must fit beside.
#[derive(Default)]
pub struct Room {
    /// What is left of the budget for main memory, if there is one.
    pub budget: Option<usize>,
    /// The models that are loaded.
    pub others: Vec<Share>,
}

impl Room {
    /// What is left of the budget, if it covers this device.
    pub fn budget_on(&self, device: DeviceChoice) -> Option<usize> {
        self.budget.filter(|_| device.shares_main_memory())
    }

    /// What a new model may still take of a GPU, once it has `taken` so much.
    fn free_on(&self, gpu: DeviceChoice, gpus: &dyn Gpus, taken: usize) -> Result<usize> {
        let neighbours = self.others.iter().filter(|other| other.device == gpu);
        let promised = neighbours.map(|other| other.workspace).sum();
        let free = gpus.free_bytes(gpu)?.saturating_sub(promised);
        let budget = self.budget_on(gpu).unwrap_or(usize::MAX);
        Ok(free.min(budget.saturating_sub(taken)))
    }
}

/// The devices that models may be put on. Clones share the compute threads.
#[derive(Clone)]
pub struct Devices {
    wanted: Wanted,
    cpu: Backend,
    gpus: Arc<dyn Gpus>,
}

/// Where one model goes.
pub struct Placement {
    pub device: DeviceChoice,
    pub backend: Backend,
    /// Why it goes there.
    reason: String,
    on_gpu: Option<(Need, Arc<dyn Gpus>)>,
}

impl Devices {
    /// Starts the compute threads. A GPU that is asked for by name must be there.
    pub fn new(wanted: Wanted, level: Option<Level>, threads: Option<usize>) -> Result<Self> {
        if let Wanted::Only(gpu @ (DeviceChoice::Cuda(_) | DeviceChoice::Metal)) = wanted {
            Installed.free_bytes(gpu)?;
        }
        Ok(Self {
            wanted,
            cpu: Backend::new(DeviceChoice::Cpu, level, threads).map_err(first_line)?,
            gpus: Arc::new(Installed),
        })
    }

    /// Chooses a model's device, and logs which and why. `need_on` says what the model would take
    /// on a device, or that it uses none.
    pub fn place(
        &self,
        model: &str,
        room: &Room,
        need_on: impl Fn(DeviceChoice, &Backend) -> Option<Need>,
    ) -> Result<Placement> {
        let on_cpu = |reason: &str| Placement {
            device: DeviceChoice::Cpu,
            backend: self.cpu.clone(),
            reason: reason.to_owned(),
            on_gpu: None,
        };
        let mut passed_over = Vec::new();
        let placement = match self.wanted {
            Wanted::Only(DeviceChoice::Cpu) => on_cpu("it was asked for"),
            _ if need_on(DeviceChoice::Cpu, &self.cpu).is_none() => {
                on_cpu("the model runs nowhere else")
            }
            Wanted::Only(gpu) => (self.try_gpu(gpu, room, &need_on))
                .with_context(|| format!("cannot load {model} on {gpu}"))?,
            Wanted::Auto => match self.gpus.list() {
                Ok(gpus) => (gpus.into_iter())
                    .find_map(|gpu| {
                        let tried = self.try_gpu(gpu, room, &need_on);
                        let note = |error| passed_over.push(format!("{gpu}: {error}"));
                        tried.map_err(note).ok()
                    })
                    .unwrap_or_else(|| on_cpu(&passed_over.join(". "))),
                Err(none) => on_cpu(&none.to_string()),
            },
        };
        let (device, reason) = (placement.device.to_string(), &placement.reason);
        match placement.on_gpu.is_none() && !passed_over.is_empty() {
            true => tracing::warn!(model, device, reason, "device chosen"),
            false => tracing::info!(model, device, reason, "device chosen"),
        }
        Ok(placement)
    }

    fn try_gpu(
        &self,
        gpu: DeviceChoice,
        room: &Room,
        need_on: impl Fn(DeviceChoice, &Backend) -> Option<Need>,
    ) -> Result<Placement> {
        // Opening a GPU takes some of its memory, so that comes before the measuring.
        let backend = self.gpus.open(gpu)?;
        let need = need_on(gpu, &backend).ok_or_else(|| anyhow!("the model uses no device"))?;
        let free = room.free_on(gpu, &*self.gpus, 0)?;
        let reason = format!("the model needs {need}, and {} are free", size(free));
        ensure!(
            need.least() <= free,
            "{reason}; quantize it, ask for a shorter context or a smaller KV cache, or unload \
             another model"
        );
        Ok(Placement {
            device: gpu,
            backend,
            reason,
            on_gpu: Some((need, self.gpus.clone())),
        })
    }
}

impl Placement {
    /// The default size of the KV cache on a GPU. Call it once the weights are there, since they
    /// take more than their sum. On the CPU the engine decides.
    pub fn kv_bytes(&self, room: &Room) -> Result<Option<usize>> {
        let Some((need, gpus)) = &self.on_gpu else {
            return Ok(None);
        };
        let free = room.free_on(self.device, &**gpus, need.weights)?;
        Ok(Some(need.kv_bytes(free)))
    }

    /// What the model takes, if its weights and its KV cache come to `bytes`.
    pub fn share(&self, bytes: usize) -> Share {
        Share {
            device: self.device,
            bytes,
            workspace: self.on_gpu.as_ref().map_or(0, |(need, _)| need.workspace),
        }
    }
}

fn size(bytes: usize) -> ByteSize {
    ByteSize(bytes as u64)
}
