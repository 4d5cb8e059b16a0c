//! The devices of this machine, and their memory.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "metal")]
mod metal;

use std::{fmt, str::FromStr};

use candle_core::{Device, Error, Result};
use parking_lot::Mutex;

/// A device, as an operator names it.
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

/// What a GPU's driver says about it.
#[derive(Debug, Clone)]
pub struct Gpu {
    /// Its maker's name for it.
    pub name: String,
    /// All of its memory.
    pub total_bytes: usize,
    /// What this process could take now.
    pub free_bytes: usize,
}

/// CUDA devices that nothing uses now. Destroying one waits for the whole GPU, which spoils another
/// model's recording of a graph, and candle would keep its scratch memory for ever anyway.
static IDLE: Mutex<Vec<(DeviceChoice, Device)>> = Mutex::new(Vec::new());

/// An open device, which is used again once this is dropped.
pub(crate) struct Lease {
    choice: DeviceChoice,
    pub device: Device,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.device.is_cuda() {
            IDLE.lock().push((self.choice, self.device.clone()));
        }
    }
}

/// Whether candle has kernels for `bf16` there, which on CUDA takes compute capability 8.0.
pub(crate) fn has_bf16(device: &Device) -> bool {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => {
            let capability = device.cuda_stream().context().compute_capability();
            capability.is_ok_and(|(major, _)| major >= 8)
        }
        _ => true,
    }
}

impl DeviceChoice {
    /// The GPUs that this build can see. With none, the error says why.
    pub fn gpus() -> Result<Vec<Self>> {
        #[cfg(feature = "cuda")]
        return Ok((0..cuda::count()?).map(Self::Cuda).collect());
        #[cfg(not(feature = "cuda"))]
        match cfg!(feature = "metal") {
            true => Ok(vec![Self::Metal]),
            false => Err(Error::Msg("this build has no GPU support".to_owned())),
        }
    }

    /// Asks a GPU's driver about it.
    pub fn describe(self) -> Result<Gpu> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => cuda::describe(ordinal),
            #[cfg(feature = "metal")]
            Self::Metal => metal::describe(),
            _ => Err(self.unsupported()),
        }
    }

    /// Whether what it holds takes from the machine's main memory.
    pub fn shares_main_memory(self) -> bool {
        !matches!(self, Self::Cuda(_))
    }

    pub(crate) fn lease(self) -> Result<Lease> {
        let idle = IDLE.lock().extract_if(.., |idle| idle.0 == self).next();
        Ok(Lease {
            choice: self,
            device: idle.map_or_else(|| self.open(), |(_, device)| Ok(device))?,
        })
    }

    fn open(self) -> Result<Device> {
        match self {
            Self::Cpu => Ok(Device::Cpu),
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => cuda::open(ordinal),
            #[cfg(feature = "metal")]
            Self::Metal => metal::open(),
            #[cfg(not(all(feature = "cuda", feature = "metal")))]
            _ => Err(self.unsupported()),
        }
    }

    fn unsupported(self) -> Error {
        let feature = match self {
            Self::Cpu => return Error::Msg("the CPU is not a GPU".to_owned()),
            Self::Cuda(_) => "cuda",
            Self::Metal => "metal",
        };
        Error::Msg(format!(
            "this build cannot use the device {self}: build it with `--features {feature}`"
        ))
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

/// Whether machine code for the CUDA capability `built`, such as 86, runs on a GPU of `found`.
/// From 90 on, candle compiles for the one capability alone.
#[cfg(any(feature = "cuda", test))]
fn code_runs_on(built: i32, found: i32) -> bool {
    found == built || (built < 90 && found > built && found / 10 == built / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_code_runs_on_later_gpus_of_its_generation_alone() {
        for (built, found) in [(80, 80), (80, 89), (90, 90), (120, 120)] {
            assert!(code_runs_on(built, found), "{built} {found}");
        }
        for (built, found) in [(86, 80), (80, 90), (90, 89), (90, 100), (100, 103)] {
            assert!(!code_runs_on(built, found), "{built} {found}");
        }
    }
}
