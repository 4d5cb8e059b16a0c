//! Runs the kernels' own source on the CPU, for tests.

use std::{
    cell::RefCell,
    ffi::{CStr, CString, c_char},
};

use candle_core::{CpuStorage, DType, Error, Result, Storage, Tensor, bail};

use super::{Driver, Value, Work};

unsafe extern "C" {
    fn sconce_shim_launch(
        name: *const c_char,
        grid: &[u32; 3],
        threads: u32,
        values: *const Value,
        count: usize,
    ) -> *const c_char;
}

thread_local! {
    /// The graph that this thread is recording.
    static RECORDING: RefCell<Option<Vec<Work>>> = const { RefCell::new(None) };
}

pub(super) struct Shim;

impl Driver for Shim {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        Ok(match &*tensor.storage_and_layout().0 {
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::F16(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as u64,
            _ => bail!("no kernel takes {:?}", tensor.dtype()),
        })
    }

    unsafe fn launch(
        &self,
        name: &str,
        grid: [u32; 3],
        threads: u32,
        values: &[Value],
    ) -> Result<()> {
        let (name, values) = (CString::new(name).map_err(Error::wrap)?, values.to_vec());
        self.run(Box::new(move || {
            // SAFETY: the caller's promise, and a fault is a static string.
            unsafe {
                let (first, count) = (values.as_ptr(), values.len());
                let fault = sconce_shim_launch(name.as_ptr(), &grid, threads, first, count);
                if !fault.is_null() {
                    bail!("the kernel {name:?} failed: {:?}", CStr::from_ptr(fault));
                }
            }
            Ok(())
        }))
    }

    unsafe fn product(&self, x: &Tensor, weights: &Tensor, out: &Tensor, add: bool) -> Result<()> {
        let (x, weights, out) = (x.clone(), weights.clone(), out.clone());
        self.run(Box::new(move || {
            let weights = weights.to_dtype(DType::F32)?;
            let product = x.to_dtype(DType::F32)?.matmul(&weights.t()?)?;
            out.slice_set(&if add { (product + &out)? } else { product }, 0, 0)
        }))
    }

    fn run(&self, work: Work) -> Result<()> {
        if RECORDING.with_borrow(Option::is_none) {
            return work();
        }
        RECORDING.with_borrow_mut(|graph| graph.get_or_insert_default().push(work));
        Ok(())
    }

    unsafe fn record(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Work> {
        RECORDING.set(Some(Vec::new()));
        let outcome = work();
        let graph = RECORDING.take().unwrap_or_default();
        outcome?;
        Ok(Box::new(move || graph.iter().try_for_each(|work| work())))
    }
}
