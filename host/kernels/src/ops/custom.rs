//! Presents kernels over slices to candle as custom operations.

use candle_core::{CpuStorage, CustomOp1, InplaceOp1, Layout, Result, Shape, Tensor, bail};

/// Fails unless `x` is a matrix of this width. Returns its number of rows.
pub fn rows_of(x: &Tensor, width: usize) -> Result<usize> {
    match x.dims() {
        &[rows, found] if found == width => Ok(rows),
        found => bail!("expected rows of {width} values, found the shape {found:?}"),
    }
}

/// The tensor of `shape` that `kernel` computes from the values of `x`.
pub fn map(
    x: &Tensor,
    shape: (usize, usize),
    kernel: impl Fn(&[f32]) -> Vec<f32>,
) -> Result<Tensor> {
    x.contiguous()?.apply_op1_no_bwd(&Map(shape, kernel))
}

/// Changes the values of `x`, which must be contiguous, and of any tensor that shares them.
pub fn update(x: &Tensor, kernel: impl Fn(&mut [f32])) -> Result<()> {
    x.inplace_op1(&Update(kernel))
}

/// Lends the values of `x`.
pub fn read<T>(x: &Tensor, kernel: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let x = x.contiguous()?;
    let (storage, layout) = x.storage_and_layout();
    let candle_core::Storage::Cpu(storage) = &*storage else {
        bail!("expected a tensor on the CPU");
    };
    Ok(kernel(&storage.as_slice()?[range(layout)?]))
}

fn range(layout: &Layout) -> Result<std::ops::Range<usize>> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(start..end),
        None => bail!("expected a contiguous tensor"),
    }
}

struct Map<K>((usize, usize), K);

impl<K: Fn(&[f32]) -> Vec<f32>> CustomOp1 for Map<K> {
    fn name(&self) -> &'static str {
        "sconce-map"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let values = self.1(&storage.as_slice()?[range(layout)?]);
        Ok((CpuStorage::F32(values), self.0.into()))
    }
}

struct Update<K>(K);

impl<K: Fn(&mut [f32])> InplaceOp1 for Update<K> {
    fn name(&self) -> &'static str {
        "sconce-update"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let CpuStorage::F32(values) = storage else {
            bail!("expected a tensor of f32");
        };
        self.0(&mut values[range(layout)?]);
        Ok(())
    }
}
