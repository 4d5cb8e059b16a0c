//! The calls to CUDA: all that cannot be tested without a GPU.
//!
//! Each thread has a stream of its own, so a graph records the work of one engine alone. Tensors
//! that pass to another thread need [`Device::synchronize`] first.

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use candle_core::{
    CudaDevice, DType, Device, Error, Result, Storage, Tensor, bail,
    cuda::{
        WrapErr,
        cudarc::{
            cublas::{self, sys::cudaDataType},
            driver::{CudaContext, CudaGraph, DevicePtr, LaunchConfig, PushKernelArg, result, sys},
        },
    },
};
use half::{bf16, f16};
use parking_lot::Mutex;

use super::{Driver, Value, Work, launch::first_address};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// Held while recording, and while opening a device, which may wait for the whole GPU and so spoil
/// another thread's recording.
static QUIET: Mutex<()> = Mutex::new(());

pub(crate) fn open(ordinal: usize) -> Result<Device> {
    let _quiet = QUIET.lock();
    let device = Device::new_cuda(ordinal)?;
    let cuda = device.as_cuda_device()?;
    // SAFETY: threads synchronize before they pass tensors on.
    unsafe { cuda.disable_event_tracking() };
    // Otherwise freed memory goes back at each wait, and every step pays to map it again.
    if let Some(pool) = pool(cuda.cuda_stream().context())? {
        let mut threshold = u64::MAX;
        let setting = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: this setting is a `u64`.
        unsafe { result::mem_pool::set_attribute(pool, setting, (&raw mut threshold).cast()) }
            .w()?;
    }
    Ok(device)
}

/// Lets other processes have the memory that was freed.
pub(crate) fn release_unused(context: &Arc<CudaContext>) -> Result<()> {
    context.per_thread_stream().synchronize().w()?;
    match pool(context)? {
        // SAFETY: a device's own pool is never destroyed.
        Some(pool) => unsafe { result::mem_pool::trim_to(pool, 0) }.w(),
        None => Ok(()),
    }
}

fn pool(context: &CudaContext) -> Result<Option<sys::CUmemoryPool>> {
    // SAFETY: the context keeps its device valid.
    let pool = || unsafe { result::device::get_default_mem_pool(context.cu_device()) };
    context.has_async_alloc().then(pool).transpose().w()
}

impl Driver for CudaDevice {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (stream, (storage, _)) = (self.cuda_stream(), tensor.storage_and_layout());
        let Storage::Cuda(storage) = &*storage else {
            bail!("expected a tensor on the GPU");
        };
        Ok(match tensor.dtype() {
            DType::U32 => storage.as_cuda_slice::<u32>()?.device_ptr(&stream).0,
            DType::F32 => storage.as_cuda_slice::<f32>()?.device_ptr(&stream).0,
            DType::F16 => storage.as_cuda_slice::<f16>()?.device_ptr(&stream).0,
            DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(&stream).0,
            other => bail!("no kernel takes {other:?}"),
        })
    }

    unsafe fn launch(
        &self,
        name: &str,
        grid: [u32; 3],
        threads: u32,
        values: &[Value],
    ) -> Result<()> {
        self.cuda_stream().context().bind_to_thread().w()?;
        let function = self.get_or_load_custom_func(name, "sconce", PTX)?;
        let mut call = function.builder();
        // The driver reads as many bytes of each as the kernel declares.
        for value in values {
            call.arg(&value.words);
        }
        let config = LaunchConfig {
            grid_dim: grid.into(),
            block_dim: (threads, 1, 1),
            shared_mem_bytes: 0,
        };
        // SAFETY: the caller's promise.
        unsafe { call.launch(config) }.w().map(drop)
    }

    // candle's own product cannot write into a fixed buffer, add to it, or give `f32` from `bf16`.
    unsafe fn product(&self, x: &Tensor, weights: &Tensor, out: &Tensor, add: bool) -> Result<()> {
        let side = |tensor: &Tensor, dim| i32::try_from(tensor.dim(dim)?).map_err(Error::wrap);
        let (rows, inputs, outputs) = (side(x, 0)?, side(x, 1)?, side(weights, 0)?);
        let input_type = match x.dtype() {
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F16 => cudaDataType::CUDA_R_16F,
            _ => cudaDataType::CUDA_R_32F,
        };
        let (one, kept) = (1f32, f32::from(add));
        self.cuda_stream().context().bind_to_thread().w()?;
        // cuBLAS reads by columns, so it sees each matrix transposed: outᵀ = weights × xᵀ.
        // SAFETY: the caller's promise.
        unsafe {
            cublas::result::gemm_ex(
                *self.cublas_handle().handle(),
                cublas::sys::cublasOperation_t::CUBLAS_OP_T,
                cublas::sys::cublasOperation_t::CUBLAS_OP_N,
                outputs,
                rows,
                inputs,
                (&raw const one).cast(),
                first_address(weights)? as _,
                input_type,
                inputs,
                first_address(x)? as _,
                input_type,
                inputs,
                (&raw const kept).cast(),
                first_address(out)? as _,
                cudaDataType::CUDA_R_32F,
                outputs,
                cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .w()
    }

    unsafe fn record(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Work> {
        let (_quiet, stream) = (QUIET.lock(), self.cuda_stream());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        stream.begin_capture(mode).w()?;
        // However the work ends, so must the capture. An error that cudarc has kept from a drop
        // would stop that, so it is taken first.
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let dropped = stream.context().check_err();
        let graph = stream.end_capture(sys::CUgraphInstantiate_flags_enum(0));
        outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        let Some(graph) = dropped.and(graph).w()?.map(Graph) else {
            bail!("CUDA recorded no graph");
        };
        Ok(Box::new(move || graph.launch()))
    }
}

struct Graph(CudaGraph);

// SAFETY: a graph may be used from any thread, by one at a time.
unsafe impl Send for Graph {}

impl Graph {
    fn launch(&self) -> Result<()> {
        self.0.launch().w()
    }
}
