//! A model's fixed buffers. Every step uses the same ones, so a graph can record their addresses.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use candle_core::{DType, Device, Result, Shape, Tensor};
use parking_lot::Mutex;

/// A buffer's length doubles from the first of these to the second, and then grows by the second.
const SMALLEST: usize = 1 << 12;
const LARGEST_STEP: usize = 1 << 24;

/// What a buffer is for. A result lasts until the next one that is put in its slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Residual,
    Positions,
    /// The angles of the [`Rope`](crate::Rope) with this number.
    Turns(usize),
    Table,
    Normed,
    Product,
    Parts,
    Attended,
    Gated,
}

pub(crate) struct Buffers {
    device: Device,
    /// The type that the model's products take, which the kernels before them write.
    pub activations: DType,
    /// Whether any of its products is one of candle's quantized ones.
    pub quantized: AtomicBool,
    /// How many tables have been put in [`Slot::Table`].
    pub tables: AtomicU64,
    held: Mutex<HashMap<(Slot, DType), Tensor>>,
    moves: AtomicU64,
}

impl Buffers {
    pub fn new(device: &Device, activations: DType) -> Self {
        Self {
            device: device.clone(),
            activations,
            quantized: AtomicBool::new(false),
            tables: AtomicU64::new(0),
            held: Mutex::default(),
            moves: AtomicU64::new(0),
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// How often a buffer has been replaced by a larger one, which outdates every graph.
    pub fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }

    /// The front of a buffer, with whatever it held.
    pub fn take(&self, slot: Slot, dtype: DType, shape: impl Into<Shape>) -> Result<Tensor> {
        let (shape, mut held) = (shape.into(), self.held.lock());
        let (key, len) = ((slot, dtype), shape.elem_count());
        if held.get(&key).is_none_or(|held| held.elem_count() < len) {
            if held.remove(&key).is_some() {
                self.moves.fetch_add(1, Relaxed);
            }
            let step = len.next_power_of_two().clamp(SMALLEST, LARGEST_STEP);
            let buffer = Tensor::zeros(len.max(1).next_multiple_of(step), dtype, &self.device)?;
            held.insert(key, buffer);
        }
        held[&key].narrow(0, 0, len)?.reshape(shape)
    }

    /// A copy of `values` at the front of a buffer.
    pub fn hold(&self, slot: Slot, values: &Tensor) -> Result<Tensor> {
        let buffer = self.take(slot, values.dtype(), values.shape())?;
        buffer.slice_set(&values.to_device(&self.device)?, 0, 0)?;
        Ok(buffer)
    }
}

#[cfg(feature = "cuda")]
impl Drop for Buffers {
    /// A model's buffers outlast its weights and pages, so this releases those too.
    fn drop(&mut self) {
        let Device::Cuda(device) = &self.device else {
            return;
        };
        // Freeing needs the context, which this binds to the thread.
        let idle = self.device.synchronize();
        self.held.get_mut().clear();
        if let Err(error) = idle.and(super::cuda::release_unused(device.cuda_stream().context())) {
            tracing::warn!(%error, "the GPU's memory could not be released");
        }
    }
}
