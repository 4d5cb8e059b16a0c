//! Where operations run.

use std::{fmt, num::NonZero, str::FromStr, sync::Arc};

use candle_core::{Device, Error, Result};

use crate::{
    Format, Level,
    cpu::{Cpu, Isa},
};

/// The most compute threads, which keeps a mistyped setting from exhausting the system.
pub const MAX_THREADS: usize = 1024;

/// The device that an operator asks for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The CPU.
    #[default]
    Cpu,
    /// An NVIDIA GPU, by its ordinal.
    Cuda(usize),
    /// An Apple GPU.
    Metal,
}

impl DeviceChoice {
    fn open(self) -> Result<Device> {
        let (built, feature) = match self {
            Self::Cpu => return Ok(Device::Cpu),
            Self::Cuda(_) => (cfg!(feature = "cuda"), "cuda"),
            Self::Metal => (cfg!(feature = "metal"), "metal"),
        };
        if !built {
            return Err(Error::Msg(format!(
                "this build cannot use the device {self}: build it with `--features {feature}`"
            )));
        }
        match self {
            Self::Cuda(ordinal) => Device::new_cuda(ordinal),
            _ => Device::new_metal(0),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Metal => f.write_str("metal"),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "metal" => Ok(Self::Metal),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| "expected cpu, cuda, cuda:N or metal".to_owned()),
        }
    }
}

/// A device with the kernels and threads that compute on it. Clones share them.
#[derive(Clone)]
pub struct Backend {
    choice: DeviceChoice,
    device: Device,
    level: Level,
    tuned: Option<Arc<Cpu>>,
}

impl Backend {
    /// Opens a device. `level` defaults to the best that the CPU has, and `threads` to the physical
    /// cores that this process may use. Both concern the tuned CPU kernels alone.
    pub fn new(choice: DeviceChoice, level: Option<Level>, threads: Option<usize>) -> Result<Self> {
        let device = choice.open()?;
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
        Ok(Self {
            choice,
            device,
            level,
            tuned: tuned.transpose()?.map(Arc::new),
        })
    }

    /// Runs the tuned kernels on any instruction set, an emulated one too.
    #[cfg(test)]
    pub(crate) fn with_isa(isa: Isa, threads: usize) -> Result<Self> {
        Ok(Self {
            tuned: Some(Arc::new(Cpu::new(isa, threads)?)),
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

    /// How many CPU threads compute.
    pub fn threads(&self) -> usize {
        self.tuned()
            .map_or_else(candle_core::utils::get_num_threads, |cpu| cpu.threads())
    }

    /// The format in which weights of `format` are kept. candle gets the nearest one that it
    /// computes quickly on the device.
    pub fn held_as(&self, format: Format) -> Format {
        let on_cpu = self.device.is_cpu();
        match format {
            _ if self.tuned.is_some() => format,
            _ if on_cpu && lacks_neon_dot() => Format::F32,
            Format::F16 | Format::BF16 if on_cpu => Format::F32,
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
