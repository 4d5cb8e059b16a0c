//! The GPUs, behind a trait so that tests can make some up.

use anyhow::{Result, anyhow};
use sconce_kernels::{Backend, DeviceChoice};

/// What choosing a device needs to know of GPUs.
pub trait Gpus: Send + Sync {
    /// At least one, or why there is none.
    fn list(&self) -> Result<Vec<DeviceChoice>>;

    /// A backend for one model, which shares no handle with another's.
    fn open(&self, gpu: DeviceChoice) -> Result<Backend>;

    /// What this process could take of it now.
    fn free_bytes(&self, gpu: DeviceChoice) -> Result<usize>;
}

/// The GPUs of this machine.
pub struct Installed;

impl Gpus for Installed {
    fn list(&self) -> Result<Vec<DeviceChoice>> {
        DeviceChoice::gpus().map_err(first_line)
    }

    fn open(&self, gpu: DeviceChoice) -> Result<Backend> {
        Backend::new(gpu, None, None).map_err(first_line)
    }

    fn free_bytes(&self, gpu: DeviceChoice) -> Result<usize> {
        Ok(gpu.describe().map_err(first_line)?.free_bytes)
    }
}

/// With RUST_BACKTRACE set, candle puts a backtrace after the message.
pub fn first_line(error: sconce_kernels::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
