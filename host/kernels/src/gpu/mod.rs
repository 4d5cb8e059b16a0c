//! The fused kernels, and the host's side of running them.
//!
//! Their source is in `cu/`. A [`Driver`] runs it: CUDA on a GPU, and in tests the shim on the CPU.
//! Everything else here is the same code for both.

pub(crate) mod attention;
mod buffers;
pub(crate) mod check;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod launch;
pub(crate) mod product;
pub(crate) mod rowwise;
#[cfg(feature = "shim")]
mod shim;

use candle_core::{Device, Result, Tensor, bail};

pub(crate) use buffers::{Buffers, Slot};
pub(crate) use launch::{Arg, Value, launch};

/// Work for a device that can be done again and again.
pub(crate) type Work = Box<dyn Fn() -> Result<()> + Send>;

/// What differs between a GPU and the shim.
pub(crate) trait Driver {
    /// Where a tensor's storage begins.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    /// Queues a kernel.
    ///
    /// # Safety
    /// As for [`launch()`].
    unsafe fn launch(
        &self,
        name: &str,
        grid: [u32; 3],
        threads: u32,
        values: &[Value],
    ) -> Result<()>;

    /// Writes or adds `x × weightsᵀ` to `out`.
    ///
    /// # Safety
    /// The three are contiguous matrices whose shapes agree. `out` is `f32`, and the others share
    /// a type of float.
    unsafe fn product(&self, x: &Tensor, weights: &Tensor, out: &Tensor, add: bool) -> Result<()>;

    /// Does work that uses candle's own kernels, in such a way that a graph can record it.
    fn run(&self, work: Work) -> Result<()> {
        work()
    }

    /// Records what `work` would have the device do, as a graph.
    ///
    /// # Safety
    /// A graph has the addresses of tensors, and does not keep them alive. It may run only while
    /// they are.
    unsafe fn record(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Work>;
}

pub(crate) fn driver(device: &Device) -> Result<&dyn Driver> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(device) => Ok(device),
        #[cfg(feature = "shim")]
        Device::Cpu => Ok(&shim::Shim),
        other => bail!("the fused kernels cannot run on {:?}", other.location()),
    }
}
