//! Opens Apple's GPU.

use candle_core::{Device, Error, Result};

use super::Gpu;

pub fn describe() -> Result<Gpu> {
    let device = open()?;
    let metal = device.as_metal_device()?.metal_device();
    let total_bytes = metal.recommended_max_working_set_size();
    Ok(Gpu {
        name: metal.architecture_name(),
        total_bytes,
        free_bytes: total_bytes.saturating_sub(metal.current_allocated_size()),
    })
}

/// candle panics where there is no GPU, as in some virtual machines.
pub fn open() -> Result<Device> {
    std::panic::catch_unwind(|| Device::new_metal(0))
        .unwrap_or_else(|_| Err(Error::Msg("Metal finds no GPU".to_owned())))
}
