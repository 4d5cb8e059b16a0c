//! Where operations run.

use std::{fmt, num::NonZero, sync::Arc};

use candle_core::{DType, Device, Error, Result};

use crate::{
    Check, DeviceChoice, Format, Heads, Level,
    cpu::{Cpu, Isa},
    device::{Lease, has_bf16},
    gpu::{Buffers, attention::MAX_HEAD_DIM, check},
};

/// The most compute threads, which keeps a mistyped setting from exhausting the system.
const MAX_THREADS: usize = 1024;

/// A device with the kernels and threads that compute on it. Clones share them.
#[derive(Clone)]
pub struct Backend {
    choice: DeviceChoice,
    device: Device,
    level: Level,
    tuned: Option<Arc<Cpu>>,
    mode: Mode,
    buffers: Arc<Buffers>,
    checks: Arc<[Check]>,
    /// Last, so that the buffers are freed before another model has the device.
    _lease: Arc<Lease>,
}

/// How much of the GPU's way of running a model is in use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// None of it.
    Plain,
    /// The portable operations, with the padding and the fixed inputs that graphs need.
    Padded,
    /// The fused kernels, launched one by one.
    Fused,
    /// The fused kernels, with graphs for decode steps.
    Graphs,
}

impl Backend {
    /// Opens a device. `level` defaults to the best that the CPU has, and `threads` to the physical
    /// cores that this process may use. Both concern the tuned CPU kernels alone.
    ///
    /// On CUDA this runs the [checks](Self::checks). On the CPU, asking for the portable level also
    /// pads decode steps as on CUDA, so that any machine can test that.
    pub fn new(choice: DeviceChoice, level: Option<Level>, threads: Option<usize>) -> Result<Self> {
        let lease = choice.lease()?;
        let device = lease.device.clone();
        let mode = match choice {
            DeviceChoice::Cuda(_) => Mode::Graphs,
            DeviceChoice::Cpu if level == Some(Level::Portable) => Mode::Padded,
            _ => Mode::Plain,
        };
        let available = Level::available();
        let level = match level {
            _ if !device.is_cpu() => Level::Portable,
            None => available.last().copied().unwrap_or(Level::Portable),
            Some(level) if available.contains(&level) => level,
            Some(level) => {
                return Err(Error::Msg(format!(
                    "this CPU cannot run the {level} kernels: choose one of {}",
                    Level::list(&available)
                )));
            }
        };
        let threads = threads.unwrap_or_else(usable_cores);
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Msg(format!(
                "expected 1 to {MAX_THREADS} threads, found {threads}"
            )));
        }
        let tuned = Isa::detect(level).map(|isa| Cpu::new(isa, threads));
        let backend = Self {
            choice,
            buffers: Arc::new(Buffers::new(&device, DType::F32)),
            device,
            level,
            tuned: tuned.transpose()?.map(Arc::new),
            mode,
            checks: Arc::default(),
            _lease: Arc::new(lease),
        };
        Ok(match mode {
            Mode::Graphs => backend.limited_by(check::all(&backend)),
            _ => backend,
        })
    }

    /// Runs the fused kernels' source and their graphs on the CPU, slowly.
    #[cfg(feature = "shim")]
    pub fn shim() -> Result<Self> {
        Ok(Self {
            mode: Mode::Graphs,
            ..Self::new(DeviceChoice::Cpu, Some(Level::Portable), None)?
        })
    }

    /// Gives up whatever failed its check.
    pub(crate) fn limited_by(&self, checks: Vec<Check>) -> Self {
        let failed = checks.iter().filter(|check| check.problem.is_some());
        let mode = match failed.map(|check| check.name).collect::<Vec<_>>()[..] {
            [] => self.mode,
            [check::GRAPH_REPLAY] => Mode::Fused,
            _ => Mode::Plain,
        };
        Self {
            mode,
            checks: checks.into(),
            ..self.clone()
        }
    }

    /// The backend for the operations of one model, whose weights are mostly of `format`.
    pub fn for_model(&self, format: Format, heads: Heads) -> Self {
        let mut backend = self.for_weights(format);
        if self.fused().is_some() && heads.dim > MAX_HEAD_DIM {
            tracing::warn!(
                "the fused kernels take heads of up to {MAX_HEAD_DIM}, and this model's are {}, \
                 so a slower path is used",
                heads.dim
            );
            backend.mode = Mode::Plain;
        }
        backend
    }

    /// For a model with an operation that has no fused form: on CUDA, the portable path.
    pub fn unfused(&self) -> Self {
        Self {
            mode: Mode::Plain,
            ..self.clone()
        }
    }

    /// With buffers of its own.
    pub(crate) fn for_weights(&self, format: Format) -> Self {
        let activations = match format {
            Format::F16 => DType::F16,
            Format::BF16 => DType::BF16,
            _ => DType::F32,
        };
        Self {
            buffers: Arc::new(Buffers::new(&self.device, activations)),
            ..self.clone()
        }
    }

    /// Runs the tuned kernels on any instruction set, an emulated one too.
    #[cfg(test)]
    pub(crate) fn with_isa(isa: Isa, threads: usize) -> Result<Self> {
        Ok(Self {
            tuned: Some(Arc::new(Cpu::new(isa, threads)?)),
            mode: Mode::Plain,
            ..Self::new(DeviceChoice::Cpu, Some(Level::Portable), None)?
        })
    }

    /// Where tensors for this backend's operations must live.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The kernels in use.
    pub fn level(&self) -> Level {
        self.level
    }

    /// How each fused kernel, and the replay of a graph, compared with the portable path when the
    /// device was opened. Only CUDA has any. If a kernel failed, the portable path runs.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// Whether the fused kernels run.
    pub fn runs_kernels(&self) -> bool {
        matches!(self.mode, Mode::Fused | Mode::Graphs)
    }

    /// For a model's `drop`, which may run on any thread: only one that has used a GPU can free its
    /// memory.
    pub fn prepare_to_free(&self) {
        if let Err(error) = self.device().synchronize() {
            tracing::warn!(%error, "the device failed while a model was unloaded");
        }
    }

    /// How many CPU threads compute.
    pub fn threads(&self) -> usize {
        self.tuned()
            .map_or_else(candle_core::utils::get_num_threads, |cpu| cpu.threads())
    }

    /// The format in which weights of `format` are kept. candle gets the nearest one that it
    /// computes quickly on the device.
    pub fn held_as(&self, format: Format) -> Format {
        let on_cpu = self.device.is_cpu() && !self.runs_kernels();
        match format {
            _ if self.tuned.is_some() => format,
            _ if on_cpu && lacks_neon_dot() => Format::F32,
            Format::F16 | Format::BF16 if on_cpu => Format::F32,
            Format::BF16 if !has_bf16(&self.device) => Format::F32,
            Format::Q4_1 | Format::Q5_0 | Format::Q5_1 if on_cpu => Format::Q8_0,
            _ if format.is_quantized() && format.in_candle().is_none() => Format::Q8_0,
            _ => format,
        }
    }

    /// The memory that this many weights of `format` take. On Arm, candle keeps a rearranged copy
    /// beside quantized ones.
    pub fn weight_bytes(&self, format: Format, count: usize) -> usize {
        let format = self.held_as(format);
        let doubled =
            cfg!(target_arch = "aarch64") && self.device.is_cpu() && format.is_quantized();
        count / format.block_len() * format.block_bytes() * if doubled { 2 } else { 1 }
    }

    pub(crate) fn tuned(&self) -> Option<&Arc<Cpu>> {
        self.tuned.as_ref()
    }

    /// The fixed buffers, if the fused kernels run.
    pub(crate) fn fused(&self) -> Option<&Arc<Buffers>> {
        self.runs_kernels().then_some(&self.buffers)
    }

    /// The fixed buffers, if decode steps are padded.
    pub(crate) fn padded(&self) -> Option<&Arc<Buffers>> {
        matches!(self.mode, Mode::Padded | Mode::Graphs).then_some(&self.buffers)
    }

    pub(crate) fn has_graphs(&self) -> bool {
        self.mode == Mode::Graphs
    }

    /// The type of a product's input.
    pub(crate) fn activations(&self) -> DType {
        self.fused()
            .map_or(DType::F32, |buffers| buffers.activations)
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.choice {
            DeviceChoice::Cpu => write!(f, "cpu ({}, {} threads)", self.level, self.threads()),
            gpu => gpu.fmt(f),
        }
    }
}

/// Sets how many threads candle's own CPU kernels use. By default that is candle's choice, within
/// the cgroup's quota.
///
/// # Safety
/// candle takes this from the environment alone, so the process must have no other thread yet.
#[allow(unsafe_code)]
pub unsafe fn set_portable_threads(threads: Option<usize>) {
    let default = || candle_core::utils::get_num_threads().min(usable_cores());
    let threads = threads.unwrap_or_else(default).min(MAX_THREADS);
    // SAFETY: the caller's promise.
    unsafe { std::env::set_var("RAYON_NUM_THREADS", threads.to_string()) };
}

/// candle's quantized kernels use the dot-product instruction without asking whether it is there.
fn lacks_neon_dot() -> bool {
    #[cfg(target_arch = "aarch64")]
    return !std::arch::is_aarch64_feature_detected!("dotprod");
    #[cfg(not(target_arch = "aarch64"))]
    false
}

/// Follows the affinity mask and the cgroup's quota. A core's second hardware thread adds nothing
/// to kernels that already fill its ports.
fn usable_cores() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, NonZero::get);
    allowed.min(num_cpus::get_physical()).clamp(1, MAX_THREADS)
}
