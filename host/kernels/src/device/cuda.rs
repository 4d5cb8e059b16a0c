//! Finds and opens NVIDIA GPUs.

use std::sync::Arc;

use candle_core::cuda_backend::cudarc::driver::{CudaContext, DriverError};
use candle_core::{Device, Error, Result, Tensor};

use super::{Gpu, code_runs_on};
use crate::gpu;

/// At least one.
pub fn count() -> Result<usize> {
    match CudaContext::device_count().map_err(driver_error)? {
        ..=0 => Err(Error::Msg("the CUDA driver finds no GPU".to_owned())),
        count => Ok(count as usize),
    }
}

pub fn describe(ordinal: usize) -> Result<Gpu> {
    let context = context(ordinal)?;
    gpu::cuda::release_unused(&context)?;
    let (free_bytes, total_bytes) = context.mem_get_info().map_err(driver_error)?;
    Ok(Gpu {
        name: context.name().map_err(driver_error)?,
        total_bytes,
        free_bytes,
    })
}

/// Refuses a GPU that cannot run this build's code, since candle does not check every launch.
pub fn open(ordinal: usize) -> Result<Device> {
    let context = context(ordinal)?;
    let (major, minor) = context.compute_capability().map_err(driver_error)?;
    let found = major * 10 + minor;
    let unfit = |cause: String| {
        Error::Msg(format!(
            "cuda:{ordinal} cannot run this build's kernels: build with CUDA_COMPUTE_CAP={found} \
             and a toolkit no newer than the driver ({cause})"
        ))
    };
    let built = option_env!("CUDA_COMPUTE_CAP").and_then(|text| text.parse().ok());
    if let Some(built) = built.filter(|&built| !code_runs_on(built, found)) {
        return Err(unfit(format!("they are for capability {built}")));
    }
    let device = gpu::cuda::open(ordinal)?;
    let trial = Tensor::new(&[1f32], &device)?.affine(2.0, 0.0);
    let trial = trial.and_then(|doubled| doubled.to_vec1::<f32>());
    trial.map_err(|error| unfit(error.to_string()))?;
    Ok(device)
}

fn context(ordinal: usize) -> Result<Arc<CudaContext>> {
    let last = count()? - 1;
    if ordinal > last {
        return Err(Error::Msg(format!(
            "there is no device cuda:{ordinal}: the last is cuda:{last}"
        )));
    }
    CudaContext::new(ordinal).map_err(driver_error)
}

fn driver_error(error: DriverError) -> Error {
    Error::Msg(format!("the CUDA driver reports {:?}", error.0))
}
